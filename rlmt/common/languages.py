"""Validates, names and matches language codes, in all the forms in which users write them."""

from functools import lru_cache
from typing import Annotated

import langcodes
from pydantic import AfterValidator

from rlmt.common.errors import UserError
from rlmt.common.section import Section

# Spaces do not mark words in these scripts, and sacreBLEU's word splitters for them need a download.
_BY_CHARACTER = {"Jpan", "Kore", "Thai", "Laoo", "Khmr", "Mymr", "Tibt", "Lana", "Yiii"}


def is_language(code: str) -> bool:
    """Returns whether `code` is a valid BCP 47 tag that names a language."""
    return code.isascii() and langcodes.tag_is_valid(code) and langcodes.get(code).language is not None


def _known(code: str) -> str:
    if not is_language(code):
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
    """Builds a pair from two codes that a user typed, and raises `UserError` for an invalid one."""
    try:
        return LanguagePair(source=_known(source), target=_known(target))
    except ValueError as error:
        raise UserError(str(error)) from None


def base_language(code: str) -> str:
    """Returns the bare language of a code: `de` for `de-AT`, `deu` or `deu_Latn`."""
    return str(langcodes.get(code).prefer_macrolanguage().language)


def english_name(code: str) -> str:
    return langcodes.get(code).language_name("en")


def script(code: str) -> str:
    """Returns the ISO 15924 script that the language is usually written in, such as `Laoo`."""
    return str(langcodes.get(code).maximize().script)


def same_language(first: str, second: str) -> bool:
    """Returns whether two valid codes name one language, whatever their scripts and regions."""
    bases = {base_language(first), base_language(second)}
    # Software says `no` and `nb` for the same written Norwegian.
    return len(bases) == 1 or bases == {"no", "nb"}


@lru_cache(maxsize=4096)
def closeness(first: str, second: str, any_region: bool = False) -> int:
    """Scores how well two tags match. 0 is no match, and a higher score is a closer one.

    Language and script must agree: `en` matches `eng` and `en-US`, but `zh` does not match `zh-TW`. Two different
    regions match only with `any_region`: a `pt-PT` model may answer a `pt-BR` request, but is not trained on such text.
    """
    if not (is_language(first) and is_language(second) and same_language(first, second)):
        return 0
    regions = {langcodes.get(first).territory, langcodes.get(second).territory}
    agreement = 3 if len(regions) == 1 else 2 if None in regions else int(any_region)
    if not agreement or script(first) != script(second):
        return 0
    return 2 * agreement + (base_language(first) == base_language(second))


def bleu_tokenizer(language: str) -> str:
    """Returns the name of the sacreBLEU tokenizer that suits text in this language."""
    written_in = script(language)
    if written_in in ("Hans", "Hant", "Hani"):
        return "zh"
    return "char" if written_in in _BY_CHARACTER else "13a"
