"""Language codes as users write them."""

from functools import cache
from typing import Annotated

import langcodes
from pydantic import AfterValidator

from rlmt.common.errors import UserError
from rlmt.common.section import Section

# Spaces do not mark words in these scripts, and sacreBLEU's word splitters for them need a download.
_BY_CHARACTER = {"Jpan", "Kore", "Thai", "Laoo", "Khmr", "Mymr", "Tibt", "Lana", "Yiii"}


def _known(code: str) -> str:
    if not langcodes.tag_is_valid(code) or langcodes.get(code).language is None:
        raise ValueError(f"'{code}' is not a language code (examples: en, de, lo, zh-TW)")
    return code


LanguageCode = Annotated[str, AfterValidator(_known)]


class LanguagePair(Section):
    source: LanguageCode
    """Language to translate from: a BCP 47 code such as `en` or `zh-TW`."""
    target: LanguageCode
    """Language to translate into."""

    def __str__(self) -> str:
        return f"{self.source}-{self.target}"


def language_pair(source: str, target: str) -> LanguagePair:
    """The pair given on a command line."""
    try:
        return LanguagePair(source=_known(source), target=_known(target))
    except ValueError as error:
        raise UserError(str(error)) from None


def base_language(code: str) -> str:
    """`de` for `de-AT`, `deu` or `deu_Latn`."""
    return str(langcodes.get(code).prefer_macrolanguage().language)


def english_name(code: str) -> str:
    return langcodes.get(code).language_name("en")


def script(code: str) -> str:
    """The ISO 15924 script that the language is usually written in, such as `Laoo`."""
    return str(langcodes.get(code).maximize().script)


@cache
def closeness(wanted: str, found: str) -> int:
    """0 if the tag `found` is not the language `wanted`, 2 if it is exactly that, 1 if one is more specific."""
    if not langcodes.tag_is_valid(found):
        return 0
    ours, theirs = langcodes.get(wanted), langcodes.get(found)
    # Software says `no` and `nb` for the same written Norwegian.
    bases = {base_language(wanted), base_language(found)}
    if (len(bases) > 1 and bases != {"no", "nb"}) or script(wanted) != script(found):
        return 0
    if ours.territory and theirs.territory and ours.territory != theirs.territory:
        return 0
    return 2 if ours.territory == theirs.territory else 1


def bleu_tokenizer(language: str) -> str:
    """The name of the sacreBLEU tokenizer that suits text in this language."""
    written_in = script(language)
    if written_in in ("Hans", "Hant", "Hani"):
        return "zh"
    return "char" if written_in in _BY_CHARACTER else "13a"
