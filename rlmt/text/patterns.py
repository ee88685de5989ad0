"""Defines the patterns for what in a text is not language: markup, placeholders and addresses.

Requests are searched with these patterns, so every repetition is possessive, bounded, or ends at the next opening.
"""

import re
from collections.abc import Iterable

import regex

UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
"""A character of a script that puts no spaces between words."""

_ATTRIBUTES = r"""(?:\s*+[^\s"'<>/=]++(?:\s*+=\s*+(?:"[^"]*+"|'[^']*+'|[^\s"'<>]++))?){0,64}+\s*+/?>"""
_TAG = rf"</?(?P<name>[A-Za-z][\w:.-]*+|\d++(?=/?>)){_ATTRIBUTES}"
_MARKED_NOT_FOR_TRANSLATION = r"""(?=[^<>]*?\s(?:translate=["']?no\b|class=[^=<>]*?\bnotranslate\b))"""


def _content(depth: int) -> str:
    """Returns the pattern for an element's content, with up to `depth` levels of elements of its own name."""
    nested = rf"|<(?P=element)(?=[\s>])[^<>]*+>{_content(depth - 1)}</(?P=element)\s*+>" if depth else ""
    # The limit on pieces keeps a row of unclosed elements from each being read to the end of the text.
    return rf"(?:[^<]++|<(?!/?(?P=element)[\s>]){nested}){{0,400}}+"


_VERBATIM_ELEMENT = (
    rf"(?i:<(?P<element>script|style|code|kbd|samp|pre)(?=[\s>]){_ATTRIBUTES}"
    r"(?s:(?!<(?P=element)[\s>]).)*?</(?P=element)\s*+>"
    rf"|<{_MARKED_NOT_FOR_TRANSLATION}(?P<element>[a-z][\w:.-]*+){_ATTRIBUTES}(?<!/>){_content(3)}</(?P=element)\s*+>)"
)
_COMMENT = (
    r"<!--(?s:(?!<!--).)*?-->|<!DOCTYPE[^<>\[]*+\[(?s:(?!<!DOCTYPE).)*?\]\s*+>|<[!?][A-Za-z][^<>]*+>"
    r"|<!\[CDATA\[|\]\]>"
)
# Markdown's links, images and strong emphasis, and the marks that Weblate puts for tags.
_OTHER_TAG = (
    r"!?\[(?=[^\[\]\n]{1,300}+\]\([^()\n]{0,2000}+\))|(?<=\[[^\[\]\n]{1,300})\]\([^()\n]{0,2000}+\)"
    r"|(?<![\w*])\*\*(?=[^\s*][^*\n]{0,300}+\*\*)|(?<=\*\*[^*\n]{0,300}[^\s*])\*\*(?![\w*])|\[X\d++X\]"
)
# The frame of an ICU message, `{n, plural, one {# file} other {# files}}`, whose branches are texts of their own.
_MESSAGE_FRAME = (
    r"\{\s*+\w++\s*+,\s*+(?:plural|select|selectordinal)\s*+,[^{}\n]*+\{"
    r"|\}\s*+(?:=\d++|\w++)\s*+\{|\}\s*+\}"
)
_CONVERSION = r"[-+#0]*+\d*+(?:\.\d++)?(?:hh|ll|[hlz])?[sdifuxXeEgGcr@]"
_SEQUENTIAL = rf"(?<!\d)%{_CONVERSION}|%{_CONVERSION}(?!\w)|\{{(?::[^{{}}\s]*+)?\}}"
_URL_CHARACTER = rf"""[^\s<>"()\[\]“”„«»\p{{Extended_Pictographic}}\u3000-\u303f\uff00-\uffef{UNSPACED}]"""
# Of domains and files. Those that are also words, such as `it` and `no`, would hide sentences that lack a space.
_ENDINGS = (
    "com|org|net|edu|gov|info|io|dev|app|eu|uk|de|fr|nl|ch|cn|jp|ru|pdf|txt|md|rtf|docx?|xlsx?|pptx?|od[tsp]|csv|tsv|json"
    "|xml|ya?ml|toml|ini|cfg|conf|log|html?|css|js|ts|py|sh|exe|dll|zip|tar|gz|iso|png|jpe?g|gif|svg|mp[34]|wav|po|tmx"
)
_VALUE = "|".join(
    [
        r"\{\{\{[^{}\n]*+\}\}\}|\{\{[^{}\n]*+\}\}|\{%[^{}\n]*%\}|<%[^<>\n]*%>",
        r"[$%#]?\{(?:[^{}\s]++|\s?\w++(?: \w++){0,2}+\s?|\s?\$[\w-]++\s?|\w++,\s?(?:number|date|time)[^{}\n]*+)\}",
        rf"%(?:\d++\$|\(\w++\)){_CONVERSION}|(?<!\d)%[A-Za-z_]\w++%(?![\w(])|%[A-Z_]{{2,}}+%|%%|(?<!\w)%\d(?![\d$.,]*+[\dsdf])",
        r"\[\[[^\[\]\n]{1,80}+\]\]|\$t\([^()\n]{1,200}+\)|(?<![\w$])\$[1-9](?![\w,.]?\d|\w|[ -](?:[mb]|tr)illion)",
        # A named parameter or an emoji's code, a mention, and a hashtag.
        r"""(?<![^\s("'“„]):[a-z][a-z0-9_]++:?|(?<![^\s(])(?:@[A-Za-z_](?:\w|[.@-]\w)*+|#[A-Za-z]\w++#?)""",
        r"(?<!\w)\$[A-Za-z_]\w++|(?<=\{[^{}\n]{0,80})#|(?<!`)`[^`\s][^`\n]*+`(?!`)",
        r"&(?:[A-Za-z]\w{1,31}+|#\d{1,7}+|#[xX]\p{AHex}{1,6}+);",
        r"""\b[A-Za-z]:\\[^\s<>"]*[\w\\]|\\[nrt]|\x1b\[[\d;]*+m""",
        rf"(?<![A-Za-z0-9])(?i:(?:https?|s?ftp|file|ssh|git|s3|wss?)://|mailto:|www\.)"
        rf"(?:{_URL_CHARACTER}|\({_URL_CHARACTER}*+\))+(?<![.,;:!?'’])",
        r"(?<![A-Za-z0-9._+-])[A-Za-z0-9._+-]++@[A-Za-z0-9-]++(?:\.[A-Za-z0-9-]++)++",
        # A path, a file or a domain, and a name in snake case.
        r"(?<![^\s(\"'“„])(?:~|\.\.?)?/[A-Za-z._][\w.-]*+(?:/[\w.-]*[\w])++/?",
        rf"(?<![A-Za-z0-9_./-])(?:[A-Za-z0-9_-]++[./]){{1,16}}(?<=\.)(?:{_ENDINGS})(?![A-Za-z0-9])"
        rf"(?:/{_URL_CHARACTER}*(?<![.,;:!?'’]))?",
        r"(?<![A-Za-z0-9_])[A-Za-z][A-Za-z0-9]{2,}+(?:_(?:[A-Za-z0-9]++_)*+(?:[a-z0-9]{3,}+|[A-Z0-9]++|id))"
        r"(?<![A-Z][a-z]+_[a-z]+)(?![A-Za-z0-9_])",
        r"(?<![A-Za-z0-9+/=_])[A-Za-z0-9+/=_]{64,}+",  # A key or a checksum.
    ]
)

PROTECTED = regex.compile(
    rf"(?P<value>{_VERBATIM_ELEMENT})|(?P<tag>{_TAG}|{_COMMENT}|{_OTHER_TAG})|(?P<frame>{_MESSAGE_FRAME})"
    rf"|(?P<value>{_VALUE})|(?P<sequential>{_SEQUENTIAL})",
    regex.V1,
)
"""Matches as a `tag`, a `value`, a `sequential` value that is filled in by its position, or a message's `frame`."""

may_be_protected = re.compile(r"[<{}%$#`&\\@\x1b\[\]*/_]|[.:]\S|(?i:mailto:|www\.)|[A-Za-z0-9+=]{64}").search
"""Every match of `PROTECTED` holds one of these, and this search is ten times as fast."""

READERS_ATTRIBUTE = regex.compile(r"""(?i)(?<=\s(?:alt|title|placeholder|aria-label)\s*=\s*)(?:"[^"]*+"|'[^']*+')""")
"""Matches the quoted value of an attribute that people read."""

_VOID_ELEMENTS = ("br", "hr", "img", "input", "wbr")
_BLOCK = regex.compile(
    r"(?i)</?(?:address|article|aside|blockquote|body|br|button|caption|d[dlt]|details|div|fieldset|fig(?:caption|ure)"
    r"|footer|form|h[1-6r]|head(?:er)?|html|label|legend|li|main|nav|[ou]l|option|p|pre|script|section|select|style"
    r"|summary|table|t(?:body|[dhr]|foot|head)|textarea|title)[\s/>]|<!DOCTYPE|<\?xml|<!\[CDATA\[|\]\]>"
)


def ends_sentence(part: regex.Match[str]) -> bool:
    """Returns whether no sentence runs across this match of `PROTECTED`, as none does across `<p>` or `<br>`."""
    return bool(part["frame"] or _BLOCK.match(part[0]))


def element_of(part: regex.Match[str]) -> str:
    """Returns `b` for `<b>`, `/b` for `</b>`, and nothing for a match that opens or closes nothing."""
    tag, name = part["tag"], (part["name"] or "").lower()
    if not tag or tag.endswith("/>") or tag.startswith(("<!", "<?", "]]")) or name in _VOID_ELEMENTS:
        return ""
    if name:
        return f"/{name}" if tag.startswith("</") else name
    if tag in ("[", "![") or tag.startswith("]"):
        return "/link" if tag.startswith("]") else "link"
    # `**` and Weblate's marks look alike at both ends, and a closing one leans on the word before it.
    before = part.string[max(0, part.start() - 1) : part.start()]
    return "/" * bool(before.strip(" ([“„\"'")) + tag[:2]


def unpaired(elements: Iterable[str]) -> list[str]:
    """Returns the results of `element_of` that are left once those that close each other are taken out."""
    stack: list[str] = []
    for element in filter(None, elements):
        if stack and element == f"/{stack[-1]}":
            stack.pop()
        else:
            stack.append(element)
    return stack


def has_words(text: str) -> bool:
    return any(map(str.isalpha, text))
