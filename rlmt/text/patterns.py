"""Defines the patterns for what in a text is not language: markup, placeholders and addresses.

Requests are searched with these patterns, so every repetition is possessive, bounded, or ends at the next opening.
"""

import re

import regex

UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
"""A character of a script that puts no spaces between words."""

_ATTRIBUTES = r"""(?:\s*+[^\s"'<>/=]++(?:\s*+=\s*+(?:"[^"]*+"|'[^']*+'|[^\s"'<>]++))?){0,64}+\s*+/?>"""
_TAG = rf"</?(?P<name>[A-Za-z][\w:.-]*+|\d++(?=/?>)){_ATTRIBUTES}"
_NOT_FOR_TRANSLATION = (
    r"""(?=(?:script|style|code|kbd|samp|pre)[\s>]|[^<>]*?\s(?:translate=["']?no\b|class=[^=<>]*?\bnotranslate\b))"""
)
_VERBATIM_ELEMENT = (
    rf"(?i:<{_NOT_FOR_TRANSLATION}(?P<element>[a-z][\w:-]*+){_ATTRIBUTES}"
    r"(?s:(?!<(?P=element)[\s>]).)*?</(?P=element)\s*+>)"
)
_COMMENT = r"<!--(?s:(?!<!--).)*?-->|<[!?][A-Za-z][^<>]*+>"
# The frame of an ICU message, `{n, plural, one {# file} other {# files}}`, whose branches are texts of their own.
_MESSAGE_FRAME = (
    r"\{\s*+\w++\s*+,\s*+(?:plural|select|selectordinal)\s*+,[^{}\n]*+\{"
    r"|\}\s*+(?:=\d++|\w++)\s*+\{|\}\s*+\}"
)
_CONVERSION = r"[-+#0]*+\d*+(?:\.\d++)?(?:hh|ll|[hlz])?[sdifuxXeEgGcr@]"
_SEQUENTIAL = rf"(?<!\d)%{_CONVERSION}|%{_CONVERSION}(?!\w)|\{{(?::[^{{}}\s]*+)?\}}"
_URL_CHARACTER = rf"""[^\s<>"()\[\]“”„«»\p{{Extended_Pictographic}}\u3000-\u303f\uff00-\uffef{UNSPACED}]"""
_VALUE = "|".join(
    [
        r"\{\{\{[^{}\n]*+\}\}\}|\{\{[^{}\n]*+\}\}|\{%[^{}\n]*%\}|<%[^<>\n]*%>",
        r"[$%#]?\{(?:[^{}\s]++|\s?\w++\s?|\s?\$[\w-]++\s?|\w++,\s?(?:number|date|time)[^{}\n]*+)\}",
        rf"%(?:\d++\$|\(\w++\)){_CONVERSION}|%[A-Z_]{{2,}}+%|%%|(?<!\w)%\d(?![\d$.,]*+[\dsdf])",
        r"(?<!\w)\$[A-Za-z_]\w++|(?<=\{[^{}\n]{0,80})#|(?<!`)`[^`\s][^`\n]*+`(?!`)",
        r"&(?:[A-Za-z]\w{1,31}+|#\d{1,7}+|#[xX]\p{AHex}{1,6}+);",
        r"""\b[A-Za-z]:\\[^\s<>"]*[\w\\]|\\[nrt]|\x1b\[[\d;]*+m""",
        rf"(?<![A-Za-z0-9])(?i:(?:https?|s?ftp|file|ssh|git|s3|wss?)://|mailto:|www\.)"
        rf"(?:{_URL_CHARACTER}|\({_URL_CHARACTER}*+\))+(?<![.,;:!?'’])",
        r"(?<![A-Za-z0-9._+-])[A-Za-z0-9._+-]++@[A-Za-z0-9-]++(?:\.[A-Za-z0-9-]++)++",
        r"(?<![A-Za-z0-9+/=_])[A-Za-z0-9+/=_]{64,}+",  # A key or a checksum.
    ]
)

PROTECTED = regex.compile(
    rf"(?P<value>{_VERBATIM_ELEMENT})|(?P<tag>{_TAG}|{_COMMENT})|(?P<frame>{_MESSAGE_FRAME})"
    rf"|(?P<value>{_VALUE})|(?P<sequential>{_SEQUENTIAL})",
    regex.V1,
)
"""Matches as a `tag`, a `value`, a `sequential` value that is filled in by its position, or a message's `frame`."""

may_be_protected = re.compile(r"[<{}%$#`&\\@\x1b]|://|(?i:mailto:|www\.)|[A-Za-z0-9+/=_]{64}").search
"""Every match of `PROTECTED` holds one of these, and this search is ten times as fast."""

_BLOCK = regex.compile(
    r"(?i)</?(?:address|article|aside|blockquote|body|br|button|caption|d[dlt]|details|div|fieldset|fig(?:caption|ure)"
    r"|footer|form|h[1-6r]|head(?:er)?|html|label|legend|li|main|nav|[ou]l|option|p|pre|script|section|select|style"
    r"|summary|table|t(?:body|[dhr]|foot|head)|textarea|title)[\s/>]"
)


def ends_sentence(part: regex.Match[str]) -> bool:
    """Returns whether no sentence runs across this match of `PROTECTED`, as none does across `<p>` or `<br>`."""
    return bool(part["frame"] or _BLOCK.match(part[0]))


def has_words(text: str) -> bool:
    return any(map(str.isalpha, text))
