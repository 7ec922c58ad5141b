"""Finds the exception that ended a Python program in its output. Pure."""

import re

from eagerfleet_proto.control.frames import place_of

MAX_BYTES = 400
# What follows it must be little, or the program has got over it. TensorFlow's messages can run to pages.
MAX_LINES_AFTER = 200

_TRACEBACK = re.compile(
    r"^(?P<before>.*\n)?(?:Traceback \(most recent call last\):\n|(?=  File \".*\n.*\n.*\n\w*Error: ))"
    r"(?P<frames>(?:[ \t].*\n)+)(?P<exception>\S.*)",
    re.MULTILINE,
)
_FRAME = re.compile(r'^  File "(.*)", line (\d+)(?:, in (.*))?', re.MULTILINE)
# Python says these of errors that do not end the program.
_SURVIVED = ("Exception ignored", "Exception in thread", "Error in atexit")


def exception_in(output: str) -> str:
    """Its first line, and where in the user's own code it was raised. Empty if there is none."""
    found = [each for each in _TRACEBACK.finditer(output) if not (each["before"] or "").startswith(_SURVIVED)]
    if not found or output.count("\n", found[-1].end()) > MAX_LINES_AFTER:
        return ""
    frames = [f"{file}:{line} in {name or '<module>'}" for file, line, name in _FRAME.findall(found[-1]["frames"])]
    exception, place = _cut(found[-1]["exception"].strip()), _cut(place_of(frames))
    return f"{exception} (at {place})" if place else exception


def _cut(text: str) -> str:
    return text.encode()[: MAX_BYTES // 2].decode(errors="ignore")
