"""Spares a script that resumes most of Python's garbage collection, until its first new step.

Building and tracing a model make millions of objects that stay, and each full collection would visit them all.
"""

from __future__ import annotations

import gc
import os

from eagerfleet_hooks import channel

YOUNG_OBJECTS = 100_000

_usual: list[tuple[int, int, int]] = []


def is_resuming() -> bool:
    """Whether all workers of the group have a state. With `preload` that is known only after the imports."""
    return channel.RESUMES in os.environ


def begin() -> None:
    """Collects seldom from now on."""
    if is_resuming() and not _usual and 0 < gc.get_threshold()[0] < YOUNG_OBJECTS:
        _usual.append(gc.get_threshold())
        gc.set_threshold(YOUNG_OBJECTS)


def end() -> None:
    """Collects as usual again, unless the script has chosen otherwise meanwhile."""
    if _usual and gc.get_threshold()[0] == YOUNG_OBJECTS:
        gc.set_threshold(*_usual.pop())
