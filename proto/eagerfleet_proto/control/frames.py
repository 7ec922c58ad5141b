"""What the frames of a Python stack say. Each is `FILE:LINE in FUNCTION`, and the outermost comes first."""

import re
from collections.abc import Sequence

MAX_TASKS_AT_ONCE, MAX_SAMPLING_SECONDS = 256, 5.0

_LIBRARY = re.compile(
    r"/(?:site|dist)-packages/(\w+)|/(eagerfleet_hooks|eagerfleet)/_?\w+(?:/\w+)?\.py|/lib/(python)3|^<(frozen)"
)
# Calls in which a task waits for its peers, if any of them is late.
_WAITING = re.compile(r"/tensorflow/python/(eager/execute|ops/gen_\w+)\.py|/eagerfleet/_group/|/torch/distributed/")


def library_of(frame: str) -> str:
    """The package that the frame belongs to. Empty for the user's own code."""
    found = _LIBRARY.search(frame)
    return next(filter(None, found.groups())) if found else ""


def place_of(frames: Sequence[str]) -> str:
    """The innermost frame of the user's own code, or else the innermost of all."""
    return next((each for each in reversed(frames) if not library_of(each)), frames[-1] if frames else "")


def is_waiting(frames: Sequence[str]) -> bool:
    """Whether the stack is in a call that its peers have to join."""
    return bool(frames and _WAITING.search(frames[-1]))
