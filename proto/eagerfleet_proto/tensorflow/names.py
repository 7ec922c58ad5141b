"""Device names, whole and partial, read as TensorFlow reads them."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Any, NamedTuple

from eagerfleet_proto.control.membership import Task

MAX_NAME_LENGTH = 1024
_WORD = r"[A-Za-z][A-Za-z0-9_]*|\*"
_NUMBER = r"[0-9]{1,9}|\*"
_PART = re.compile(
    rf"job:(?P<job>{_WORD})|replica:(?P<replica>{_NUMBER})|task:(?P<task>{_NUMBER})"
    rf"|device:(?P<type>{_WORD})(?::(?P<number>{_NUMBER}))?"
    rf"|(?P<old_type>cpu|CPU|gpu|GPU):(?P<old_number>{_NUMBER})"
)


class DeviceName(NamedTuple):
    """A whole or partial device name. A part that is None matches any device."""

    job: str | None = None
    replica: int | None = None
    task: int | None = None
    type: str | None = None
    number: int | None = None

    def __str__(self) -> str:
        parts = zip(("job", "replica", "task"), self, strict=False)
        text = "".join(f"/{label}:{value}" for label, value in parts if value is not None)
        if self.type is None and self.number is None:
            return text
        return f"{text}/device:{self.type or '*'}:{'*' if self.number is None else self.number}"

    @property
    def is_full(self) -> bool:
        """Whether every part is given, so that the name means exactly one device."""
        return None not in self

    @property
    def owner(self) -> Task | None:
        """The task that the name is on, if it says."""
        return None if self.job is None or self.task is None else Task(self.job, self.task)

    def within(self, outer: DeviceName) -> DeviceName:
        """This name, with its open parts taken from `outer`, as in nested device scopes."""
        parts: list[Any] = [theirs if ours is None else ours for ours, theirs in zip(self, outer, strict=True)]
        return DeviceName(*parts)

    def matches(self, device: DeviceName) -> bool:
        """Whether `device` has every part that this name gives."""
        return all(ours is None or ours == theirs for ours, theirs in zip(self, device, strict=True))


def cpu_of(task: Task) -> DeviceName:
    """The full name of a task's first CPU, which every task has."""
    return DeviceName(task.job, 0, task.number, "CPU", 0)


@lru_cache(maxsize=4096)
def parse_device(text: str) -> DeviceName:
    """Reads `/job:ps/replica:0/task:1/device:CPU:0`, any of its parts, and the old `/cpu:0`. Raises ValueError."""
    if len(text) > MAX_NAME_LENGTH:
        raise ValueError(f"a device name has at most {MAX_NAME_LENGTH} characters, not {len(text)}")
    found: dict[str, str] = {}
    for part in filter(None, text.split("/")):
        if not (match := _PART.fullmatch(part)):
            raise ValueError(f"{text!r} is not a device name, such as /job:worker/task:0/device:CPU:0")
        for label, value in match.groupdict().items():
            if value is not None:
                found[label.removeprefix("old_")] = value.upper() if label == "old_type" else value
    given = {label: value for label, value in found.items() if value != "*"}
    replica, task, number = (int(given[label]) if label in given else None for label in ("replica", "task", "number"))
    kind = given.get("type")
    return DeviceName(given.get("job"), replica, task, kind.upper() if kind in ("cpu", "gpu") else kind, number)
