"""Reads a document so that no field can be overlooked: whatever is not taken is reported."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from eagerfleet_operator.spec.validation import suggestion

T = TypeVar("T")

_EXPECTED = {str: "text", int: "a whole number", bool: "true or false", list: "a list", dict: "a mapping"}


@dataclass
class Findings:
    """The faults and warnings of one document, and each mapping of it that was opened."""

    kind: str
    faults: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    opened: list["Fields"] = field(default_factory=list)


class Fields:
    """One mapping of the document. A null counts as absent, and a value of the wrong kind as a fault."""

    def __init__(self, values: dict[str, Any], path: str, findings: Findings) -> None:
        self.path = path
        # Of the whole document.
        self.kind = findings.kind
        self._left = dict(values)
        self._asked: list[str] = []
        self._findings = findings
        findings.opened.append(self)

    def __contains__(self, key: str) -> bool:
        return self._left.get(key) is not None

    def untaken(self) -> list[str]:
        """The keys that nobody has read yet."""
        return list(self._left)

    def path_of(self, key: str) -> str:
        """Where a key is in the document, for a message."""
        return ".".join(filter(None, [self.path, key if key.isprintable() else json.dumps(key)]))

    def warn(self, key: str, message: str) -> None:
        """Adds a warning about a key."""
        self._findings.warnings.append(f"{self.path_of(key)}: {message}")

    def refuse(self, key: str, message: str) -> None:
        """Adds a fault, which stops the conversion."""
        self._findings.faults.append(f"{self.path_of(key)}: {message}")

    def take(self, key: str, kind: type[T], *, required: bool = False) -> T | None:
        """Reads a value of that type. None if it is absent or of another type."""
        self._asked.append(key)
        value = self._left.pop(key, None)
        if type(value) is kind:
            return value
        if value is not None:
            self.refuse(key, f"expected {_EXPECTED[kind]}, got {json.dumps(value)[:60]}")
        elif required:
            near = suggestion(key, self._left).replace("did you mean", "is it misspelt as")
            self.refuse(key, f"is required{near}")
        return None

    def count(self, key: str) -> int | None:
        """Reads a whole number that is not negative."""
        value = self.take(key, int)
        if value is not None and value < 0:
            self.refuse(key, f"must not be negative, got {value}")
            return None
        return value

    def one_of(self, key: str, choices: Sequence[str]) -> str | None:
        """Reads one of these words."""
        value = self.take(key, str)
        if value and value not in choices:
            self.refuse(key, f"expected one of {', '.join(choices)}, got {value[:60]!r}{suggestion(value, choices)}")
            return None
        return value or None

    def drop(self, key: str, reason: str) -> None:
        """Warns, if the key is there, that it has no counterpart."""
        self._asked.append(key)
        if self._left.pop(key, None) is not None:
            self.warn(key, f"dropped: {reason}")

    def inner(self, key: str, *, required: bool = False) -> "Fields":
        """Opens a nested mapping. One that is absent reads as empty."""
        return Fields(self.take(key, dict, required=required) or {}, self.path_of(key), self._findings)

    def items(self, key: str) -> Iterator["Fields"]:
        """Opens each mapping of a list."""
        for number, item in enumerate(self.take(key, list) or ()):
            yield Fields({f"{key}[{number}]": item}, self.path, self._findings).inner(f"{key}[{number}]", required=True)

    def warn_of_the_rest(self) -> None:
        """Warns of every key that nobody has read."""
        for key in self._left:
            self.warn(key, f"dropped: a {self.kind} has no such field{suggestion(key, self._asked)}")
