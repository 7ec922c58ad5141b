"""Turns a file into plain documents, as kubectl reads it, within limits."""

import codecs
import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from eagerfleet_operator.spec import scalars, syntax

MAX_FILE_BYTES = 1 << 20
MAX_VALUES = 200_000

_SURROGATE = re.compile("[\ud800-\udfff]")


class BadInputError(Exception):
    """A file or an argument from the user is wrong. Its message has one line for each fault."""

    def __init__(self, *faults: str) -> None:
        super().__init__("\n".join(faults))
        self.faults = faults


class _Builder:
    """Builds values from trees. It counts what aliases expand to, which a YAML loader does not."""

    def __init__(self) -> None:
        self.duplicates: list[str] = []
        self._values = 0
        self._characters = 0

    def build(self, node: Any, path: str = "", depth: int = 0) -> Any:
        self._values += 1
        self._characters += len(node) if isinstance(node, str) else 0
        if self._values > MAX_VALUES or self._characters > 4 * MAX_FILE_BYTES:
            raise BadInputError(f"expands to more than {MAX_VALUES} values or {4 * MAX_FILE_BYTES} characters")
        if depth > syntax.MAX_DEPTH:
            raise BadInputError(f"nested more than {syntax.MAX_DEPTH} deep")
        if isinstance(node, syntax.Pairs):
            return self._mapping(node, path, depth)
        if isinstance(node, list):
            return [self.build(item, f"{path}[{number}]", depth + 1) for number, item in enumerate(node)]
        if isinstance(node, str):
            return _SURROGATE.sub("\ufffd", node)
        try:
            return scalars.as_sent(node) if isinstance(node, float) else node
        except ValueError as error:
            raise BadInputError(f"{_printable(path)}: {error}") from None

    def _mapping(self, node: syntax.Pairs, path: str, depth: int) -> dict[str, Any]:
        result: dict[str, Any] = {}
        own = set()
        for key, value, line in node.items:
            if key is syntax.MERGE:
                built = self.build(value, path, depth + 1)
                # Unlike the standard, kubectl lets a merge override the keys above it.
                for source in reversed(built) if isinstance(built, list) else [built]:
                    if not isinstance(source, dict):
                        raise BadInputError(f"line {line}: `<<` merges mappings only")
                    result |= source
                continue
            # kubectl would round any other fraction, or spell it another way.
            if isinstance(key, float) and float(f"{key:g}") == key:
                key = f"{key:g}"
            if not isinstance(key, str | int):
                raise BadInputError(f"line {line}: a key must be plain text; put it in quotes")
            name = self.build(key) if isinstance(key, str) else json.dumps(key)
            inner = f"{path}.{name}".removeprefix(".")
            if name in own:
                self.duplicates.append(f"{_printable(inner)}: duplicate key" + (f", on line {line}" if line else ""))
            own.add(name)
            result[name] = self.build(value, inner, depth + 1)
        return result


def _printable(path: str) -> str:
    return path if path.isprintable() else json.dumps(path)


def read_documents(file: Path) -> list[Any]:
    """Reads the YAML or JSON documents of a file, or of standard input for `-`."""
    try:
        with sys.stdin.buffer if str(file) == "-" else file.open("rb") as stream:
            return parse_documents(stream.read(MAX_FILE_BYTES + 1))
    except OSError as error:
        raise BadInputError(f"cannot read it: {error.strerror}") from None


def parse_documents(data: bytes) -> list[Any]:
    """Parses YAML or JSON into plain values. Empty documents are left out, and a `List` gives its items."""
    if len(data) > MAX_FILE_BYTES:
        raise BadInputError(f"larger than {MAX_FILE_BYTES >> 20} MiB")
    try:
        trees = syntax.parse(_decoded(data))
    except syntax.BrokenSyntaxError as error:
        raise BadInputError(str(error)) from None
    builder = _Builder()
    documents = [builder.build(tree) for tree in trees]
    if builder.duplicates:
        raise BadInputError(*builder.duplicates)
    return list(_unwrapped(documents))


def _decoded(data: bytes) -> str:
    complaint = "not UTF-8 text, nor UTF-16 with a byte-order mark"
    try:
        text = data.decode("utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")
    except UnicodeDecodeError as error:
        raise BadInputError(f"{complaint}: position {error.start}: {error.reason}") from None
    if "\0" in text:
        raise BadInputError(f"{complaint}: it holds a NUL character")
    return text


def _unwrapped(documents: list[Any]) -> Iterator[Any]:
    for document in documents:
        is_list = isinstance(document, dict) and str(document.get("kind")).endswith("List")
        if is_list and isinstance(document.get("items"), list):
            yield from _unwrapped(document["items"])
        elif document is not None:
            yield document
