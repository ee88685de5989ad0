"""Chooses what a model sees in place of a placeholder: a number, a person's name, or a name such as ZX1.

A model translates `17 files were deleted` well, and takes the start of `ZX1 files were deleted` for a product's name.
"""

import itertools
from collections.abc import Iterator

import regex

# They stay as they are in most languages that use Latin letters.
NAMES = ("Martin", "David", "Robert", "Daniel", "Simon", "Oscar")
NEUTRAL = regex.compile(r"ZX\d++")
SINGULAR = ", singular}"
"""Ends a number's placeholder where the words around it must agree with 1."""
# They are written in digits, take the plural, and do not read as a day of the month or an hour.
_NUMBERS = [str(number) for number in (37, 58, 46, 69, 85, 97, 48, 76, 39, 57, 68, 87)]

_NUMBER_FORMAT = regex.compile(
    r"^#$|^(?:%(?:\d+\$|\(\w+\))?[-+#0\d.]*(?:hh|ll|[hlz])?[difu])|:[,.\d]*[dfn]\}|,\s?number"
)
_NAME_PARTS = regex.compile(r"\p{Lu}?\p{Ll}+|\p{Lu}+(?!\p{Ll})")
_COUNTS = regex.compile(
    r"n|num(?:ber)?|count|total|amount|sum|size|length|limit|max(?:imum)?|min(?:imum)?|quantity|qty|percent(?:age)?"
    r"|price|age|(?:second|minute|hour|day|week|month|year)s"
)
_PEOPLE = regex.compile(
    r"user(?:name)?|author|person|sender|recipient|owner|member|friend|actor|(?:first|last|nick)(?:name)?"
)
# What English counts after a placeholder that does not say what it holds.
_COUNTED = regex.compile(
    r"(?i) (?:(?:new|more|unread|selected|other) )?(?:people|entries|(?:file|folder|item|result|message|comment|user"
    r"|member|page|row|record|error|warning|photo|image|point|character|word|byte|second|minute|hour|day|week|month"
    r"|year)s)\b"
)


class StandIns:
    """Hands out stand-ins that do not occur in one sentence."""

    def __init__(self, sentence: str, has_names: bool) -> None:
        self._sentence, lowered = sentence, sentence.lower()
        taken = set(NEUTRAL.findall(sentence))
        self._neutral = (name for number in itertools.count(1) if (name := f"ZX{number}") not in taken)
        self._numbers = (number for number in _NUMBERS if number not in sentence)
        self._one = iter([] if "1" in sentence else ["1"])
        self._names = (name for name in NAMES if has_names and name.lower() not in lowered)

    def take(self, placeholder: str, end: int) -> str:
        """Gives a stand-in for the placeholder that ends at `end` of the sentence."""
        return next(self._kind(placeholder, end), None) or next(self._neutral)

    def _kind(self, placeholder: str, end: int) -> Iterator[str]:
        if placeholder.endswith(SINGULAR):
            return self._one
        is_variable = placeholder[0] in "{%$:["
        words = [word.lower() for word in _NAME_PARTS.findall(placeholder[:80]) if word != "s"] if is_variable else []
        if _NUMBER_FORMAT.search(placeholder[:80]) or (words and _COUNTS.fullmatch(words[-1])):
            return self._numbers
        if is_variable and _COUNTED.match(self._sentence, end):
            return self._numbers
        people = [word for word in words if word != "name"]
        if placeholder[0] == "@" or (words and all(map(_PEOPLE.fullmatch, people))):
            return self._names
        return self._neutral
