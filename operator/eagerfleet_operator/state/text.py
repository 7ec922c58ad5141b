"""Makes text that comes from a task safe to store and to print."""

import re

from eagerfleet_proto.control import tokens

# Colours, cursor movements and window titles. They mean nothing outside the terminal that they were written for.
_SEQUENCES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)|\x08")
# All other control characters but the tab and the line break, and those that reverse the direction of text.
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """Without terminal sequences, and with other control characters written as escapes."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], _SEQUENCES.sub("", text))


def recordable(text: str) -> str:
    """Printable, and with any token masked."""
    return tokens.SIGNATURE.sub("***", printable(text.replace("\r\n", "\n").replace("\r", "\n")))
