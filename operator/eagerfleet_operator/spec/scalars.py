"""What a YAML scalar means to kubectl, whose parser follows neither YAML 1.1 nor 1.2."""

import base64
import math
import re

Scalar = str | int | float | bool | None

_TAG = "tag:yaml.org,2002:"
_WORDS: dict[str, Scalar] = {
    spelling: value
    for words, value in [
        (("y", "yes", "on", "true"), True),
        (("n", "no", "off", "false"), False),
        (("", "~", "null"), None),
    ]
    for word in words
    for spelling in (word, word.capitalize(), word.upper())
}
_NOT_FINITE = re.compile(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)")
_INTEGERS = [
    (re.compile(r"([-+]?)0[xX]([0-9a-fA-F]+)"), 16),
    (re.compile(r"([-+]?)0[bB]([01]+)"), 2),
    (re.compile(r"0b([-+])([01]+)"), 2),
    (re.compile(r"([-+]?)0[oO]?([0-7]+)"), 8),
    (re.compile(r"([-+]?)(0|[1-9][0-9]{0,19})"), 10),
]
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_DIGITS = r"[0-9]+(_[0-9]+)*"
_FRACTION = re.compile(rf"\.{_DIGITS}([eE][-+]?{_DIGITS})?")
_TAGGED_TYPES = {"null": (type(None),), "bool": (bool,), "int": (int,), "float": (int, float)}


def resolve(text: str, tag: str | None, *, is_plain: bool) -> Scalar:
    """The scalar's value. Dates and numbers in base 60 are text. Raises ValueError where kubectl fails."""
    if tag is None:
        return _plain(text) if is_plain else text
    kind = tag.removeprefix(_TAG)
    if kind == "binary":
        return base64.b64decode("".join(text.splitlines()), validate=True).decode(errors="replace")
    if kind not in _TAGGED_TYPES:
        return text
    if type(value := _plain(text)) not in _TAGGED_TYPES[kind]:
        raise ValueError(f"it is no {kind}")
    return value


def as_sent(number: float) -> int | float:
    """A number as the API server gets it: in JSON, where a whole one has no fraction."""
    if not math.isfinite(number):
        raise ValueError("JSON has no such number")
    return int(number) if number == int(number) and -(2**63) <= number < 2**63 else float(number)


def _plain(text: str) -> Scalar:
    if text in _WORDS:
        return _WORDS[text]
    if _NOT_FINITE.fullmatch(text):
        raise ValueError("JSON has no such number; put it in quotes")
    if text[0] not in "+-0123456789" and not _FRACTION.fullmatch(text):
        return text
    bare = text.replace("_", "")
    for pattern, base in _INTEGERS:
        if (match := pattern.fullmatch(bare)) and -(2**63) <= (whole := int(match[1] + match[2], base)) < 2**64:
            return whole
    if _FLOAT.fullmatch(bare) and math.isfinite(number := float(bare)):
        return number
    return text
