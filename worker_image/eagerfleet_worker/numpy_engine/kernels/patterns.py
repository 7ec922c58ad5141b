"""TensorFlow's regular expressions, which are RE2's, as far as Python's engine gives the same answers."""

import re
from collections.abc import Callable

from eagerfleet_proto.status import invalid
from eagerfleet_worker.numpy_engine.kernels.registry import require, unimplemented

# An escape, a class, or the start of a repeat that has no lower bound.
_PIECE = re.compile(r"\\x\{[0-9a-fA-F]{1,6}\}|\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|\{(?=,)|\$", re.DOTALL)
_OUTSIDE_CLASSES = {r"\s": r"[\t\n\f\r ]", r"\S": r"[^\t\n\f\r ]", r"\z": r"\Z", "{": r"\{"}
_IN_CLASSES = {r"\s": r"\t\n\f\r ", r"\S": r"\S\v"}


def matcher(pattern: str) -> Callable[[bytes], bool]:
    """A function that tells whether a whole string matches."""
    # Python's engine backtracks, and such patterns can hold it, and with it the whole task, for hours.
    syntax = re.sub(r"\\[^pPQC]", "_", pattern)
    if re.search(r"\)[*+{]|\[\[:|\\", syntax) or len(re.findall(r"[*+?{|]", syntax)) > 4:
        raise unimplemented(f"patterns with repeated groups, named classes or over four choices, such as {pattern!r}")
    bare = _PIECE.sub("_", pattern)
    if re.search(r"\(\?[a-z]*i", bare) and not pattern.isascii():
        raise unimplemented("patterns that ignore the case of letters beyond ASCII")
    require(not re.search(r"\(\?(<?[=!]|[>#(]|P=)|[*+?}]\+", bare), f"Invalid pattern {pattern!r}: RE2 lacks that")
    is_multiline = bool(re.search(r"\(\?[a-z]*m", bare))
    try:
        compiled = re.compile(_PIECE.sub(lambda piece: _translated(piece[0], is_multiline), pattern), re.ASCII)
    except re.error as error:
        raise invalid(f"Invalid pattern {pattern!r}: {error}") from None

    def matches(text: bytes) -> bool:
        try:
            return bool(compiled.fullmatch(text.decode()))
        except UnicodeDecodeError:
            return False

    return matches


def _translated(piece: str, is_multiline: bool) -> str:
    if piece == "$":
        return piece if is_multiline else r"\Z"
    if piece.startswith("["):
        return re.sub(r"\\.", lambda escape: _IN_CLASSES.get(escape[0], escape[0]), piece)
    if piece.startswith(r"\x{"):
        return rf"\U{piece[3:-1]:0>8}"
    require(not re.fullmatch(r"\\[1-9]", piece), "Invalid pattern: RE2 has no back references")
    return _OUTSIDE_CLASSES.get(piece, piece)
