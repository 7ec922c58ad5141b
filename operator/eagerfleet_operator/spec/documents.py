"""Turns a file into plain documents, as kubectl reads it, within limits."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

MAX_FILE_BYTES = 1 << 20
MAX_DEPTH = 64
MAX_VALUES = 200_000

_TAG = "tag:yaml.org,2002:"


class BadInputError(Exception):
    """A file or an argument from the user is wrong. Its message has one line for each fault."""

    def __init__(self, *faults: str) -> None:
        super().__init__("\n".join(faults))
        self.faults = faults


class _Loader(yaml.SafeLoader):
    """Limits nesting, and skips the tabs and byte-order marks that kubectl accepts between tokens."""

    depth = 0

    def scan_to_next_token(self) -> None:
        super().scan_to_next_token()
        while self._is_at_padding():
            self.forward()
            super().scan_to_next_token()

    def _is_at_padding(self) -> bool:
        if self.peek() == "\t":
            # JSON may be indented with tabs. Only the indentation of a YAML block may not.
            return bool(self.flow_level) or self.indent < 0 or not self.allow_simple_key
        # Files that were concatenated keep their byte-order marks.
        return bool(self.peek() == "\ufeff" and self.column == 0)

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise BadInputError(f"line {self.line + 1}: nested more than {MAX_DEPTH} deep")
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node


class _Builder:
    """Builds values from nodes. It counts what aliases expand to, which a YAML loader does not."""

    def __init__(self, loader: _Loader) -> None:
        self.duplicates: list[str] = []
        self._loader = loader
        self._values = 0
        self._characters = 0

    def build(self, node: yaml.Node, path: str = "", depth: int = 0) -> Any:
        self._values += 1
        self._characters += len(node.value) if isinstance(node, yaml.ScalarNode) else 0
        if self._values > MAX_VALUES or self._characters > 4 * MAX_FILE_BYTES:
            raise BadInputError(f"expands to more than {MAX_VALUES} values or {4 * MAX_FILE_BYTES} characters")
        if depth > MAX_DEPTH:
            raise BadInputError(f"line {node.start_mark.line + 1}: nested more than {MAX_DEPTH} deep")
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, path, depth)
        if isinstance(node, yaml.SequenceNode):
            return [self.build(item, f"{path}[{number}]", depth + 1) for number, item in enumerate(node.value)]
        return self._scalar(node)

    def _mapping(self, node: yaml.MappingNode, path: str, depth: int) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key, value in node.value:
            where = f"line {key.start_mark.line + 1}"
            if key.tag == f"{_TAG}merge":
                built = self.build(value, path, depth + 1)
                for source in built if isinstance(built, list) else [built]:
                    if not isinstance(source, dict):
                        raise BadInputError(f"{where}: `<<` merges mappings only")
                    merged = source | merged
                continue
            if not isinstance(key, yaml.ScalarNode):
                raise BadInputError(f"{where}: a key must be plain text")
            name = self.build(key)
            name = name if isinstance(name, str) else json.dumps(name)
            inner = f"{path}.{name}".removeprefix(".")
            if name in own:
                self.duplicates.append(f"{inner}: duplicate key, on {where}")
            own[name] = self.build(value, inner, depth + 1)
        return merged | own

    def _scalar(self, node: Any) -> Any:
        kind, text = node.tag.removeprefix(_TAG), node.value
        if kind == "str" and node.style is None and text in ("y", "Y", "n", "N"):
            return text in ("y", "Y")
        # Kubernetes has no dates, and no numbers in base 60.
        if kind in ("str", "timestamp", "value", "merge") or (kind in ("int", "float") and ":" in text):
            return text
        try:
            if kind in ("null", "bool", "int", "float"):
                value = self._loader.construct_object(node)
                return int(value) if kind == "float" and (value.is_integer() or value - value != 0) else value
        except (ValueError, KeyError, OverflowError, IndexError):
            pass
        raise BadInputError(f"line {node.start_mark.line + 1}: cannot read {text[:40]!r} as {kind}")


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
        loader = _Loader(data)
        builder = _Builder(loader)
        documents = []
        while loader.check_node() and (node := loader.get_node()):
            documents.append(builder.build(node))
    except yaml.reader.ReaderError as error:
        raise BadInputError(
            f"not UTF-8 text, nor UTF-16 with a byte-order mark: position {error.position}: {error.reason}"
        ) from None
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        where = f"line {mark.line + 1}, column {mark.column + 1}: " if mark else ""
        raise BadInputError(f"{where}broken YAML: {', '.join(filter(None, [error.context, error.problem]))}") from None
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        raise BadInputError(f"broken YAML: {' '.join(str(error).split())}") from None
    if builder.duplicates:
        raise BadInputError(*builder.duplicates)
    return list(_unwrapped(documents))


def _unwrapped(documents: list[Any]) -> Iterator[Any]:
    for document in documents:
        is_list = isinstance(document, dict) and str(document.get("kind")).endswith("List")
        if is_list and isinstance(document.get("items"), list):
            yield from _unwrapped(document["items"])
        elif document is not None:
            yield document
