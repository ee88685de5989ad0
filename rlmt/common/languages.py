"""Validates, names and matches language codes, in all the forms in which users write them."""

from functools import lru_cache
from typing import Annotated

import langcodes
from langcodes.data_dicts import LANGUAGE_ALPHA3, LIKELY_SUBTAGS, MACROLANGUAGES
from pydantic import AfterValidator

from rlmt.common.errors import UserError
from rlmt.common.section import Section

# Spaces do not mark words in these scripts, and sacreBLEU's word splitters for them need a download.
_BY_CHARACTER = {"Jpan", "Kore", "Thai", "Laoo", "Khmr", "Mymr", "Tibt", "Lana", "Yiii"}
# Pairs of codes for one written language. Software says `no` for Bokmål. NLLB and FLORES have another variety of
# Pashto, Quechua and Fula than the one that CLDR takes these macrolanguages to mean.
_SYNONYMS = ({"no", "nb"}, {"ps", "pbt"}, {"qu", "quy"}, {"ff", "fuv"})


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
    tag = langcodes.get(code)
    # Of a variety that CLDR lacks, such as Mesopotamian Arabic, langcodes would say that it is in Latin letters.
    if tag.language not in LIKELY_SUBTAGS and tag.language in MACROLANGUAGES:
        tag = tag.update_dict({"language": MACROLANGUAGES[tag.language]})
    written_in = str(tag.maximize().script)
    # NLLB and FLORES call Korean's script Hangul, and CLDR Hangul with Han.
    return "Kore" if written_in == "Hang" else written_in


def same_language(first: str, second: str) -> bool:
    """Returns whether two valid codes name one language, whatever their scripts and regions."""
    are_synonyms = {langcodes.get(first).language, langcodes.get(second).language} in _SYNONYMS
    return are_synonyms or base_language(first) == base_language(second)


def _as_written(code: str) -> str:
    """Returns the code's own three letters. langcodes would replace some by others, such as Twi's by Akan's."""
    language = str(langcodes.get(code, normalize=False).language)
    return LANGUAGE_ALPHA3.get(language, language)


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
    return 3 * agreement + (base_language(first) == base_language(second)) + (_as_written(first) == _as_written(second))


def bleu_tokenizer(language: str) -> str:
    """Returns the name of the sacreBLEU tokenizer that suits text in this language."""
    written_in = script(language)
    if written_in in ("Hans", "Hant", "Hani"):
        return "zh"
    return "char" if written_in in _BY_CHARACTER else "13a"
