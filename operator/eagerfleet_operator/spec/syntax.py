"""Parses YAML and JSON into trees, in which keys are not yet merged and an alias is the node that it names."""

import functools
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import yaml

from eagerfleet_operator.spec import scalars

MAX_DEPTH = 64
# Stands for the key `<<`.
MERGE = object()

_SEPARATOR = re.compile(r"^---(.*)\n", re.MULTILINE)
_JSON_SPACE = re.compile(r"[ \t\r\n]*")


class BrokenSyntaxError(Exception):
    """The text is not a series of documents that kubectl would read whole."""


@dataclass
class Pairs:
    """A mapping as it is written: each key and value, with the key's line if that is known."""

    items: list[tuple[Any, Any, int | None]] = field(default_factory=list)


def parse(text: str) -> list[Any]:
    """The tree of each document: Pairs, lists and scalars."""
    if text.lstrip().startswith("{"):
        try:
            return list(_json_documents(text))
        except (ValueError, RecursionError):
            pass  # YAML may begin with a brace too.
    return [_YamlDocument(part, line).tree() for part, line in _split(text)]


def _json_documents(text: str) -> Iterator[Any]:
    def refuse(word: str) -> None:
        raise ValueError(word)

    decoder = json.JSONDecoder(
        object_pairs_hook=lambda pairs: Pairs([(key, value, None) for key, value in pairs]), parse_constant=refuse
    )
    position = 0
    while (space := _JSON_SPACE.match(text, position)) and space.end() < len(text):
        tree, position = decoder.raw_decode(text, space.end())
        yield tree


def _split(text: str) -> Iterator[tuple[str, int]]:
    """Each part and its first line. kubectl cuts a file at `---` before it parses anything."""
    text, start, line = text.removesuffix("\n") + "\n", 0, 1
    for separator in _SEPARATOR.finditer(text):
        yield text[start : separator.start()], line
        line += text.count("\n", start, separator.start())
        if separator[1].partition("#")[0].strip():
            raise BrokenSyntaxError(f"line {line}: broken YAML: only a comment may follow `---`")
        start, line = separator.end(), line + 1
    yield text[start:], line


class _YamlDocument:
    """Uses libyaml, of which kubectl's parser is a port. PyYAML's own differs, above all on tabs."""

    def __init__(self, text: str, first_line: int) -> None:
        self._events = yaml.parse(text, yaml.CSafeLoader)
        self._text, self._first_line = text, first_line
        self._anchors: dict[str | None, Any] = {}

    def tree(self) -> Any:
        try:
            next(self._events)
            if isinstance(next(self._events), yaml.StreamEndEvent):
                return None
            tree = self._node(next(self._events), 1)
            next(self._events)
            if not isinstance(event := next(self._events), yaml.StreamEndEvent):
                raise self._error(event, "kubectl would ignore the rest: put `---` alone on a line that ends in LF")
            return tree
        except yaml.reader.ReaderError as error:
            line = self._first_line + self._text.encode().count(b"\n", 0, error.position)
            raise BrokenSyntaxError(f"line {line}: broken YAML: {error.reason}") from None
        except yaml.MarkedYAMLError as error:
            mark = error.problem_mark or error.context_mark
            where = f"line {self._first_line + mark.line}, column {mark.column + 1}: " if mark else ""
            problem = ", ".join(filter(None, [error.context, error.problem]))
            if "\ufeff" in self._text[1:]:
                problem += "; a byte-order mark may stand only at the start of a document"
            raise BrokenSyntaxError(f"{where}broken YAML: {problem}") from None
        except UnicodeError:
            raise BrokenSyntaxError("broken YAML: a tag is not UTF-8") from None

    def _node(self, event: Any, depth: int, *, is_key: bool = False, in_brackets: bool = False) -> Any:
        if depth > MAX_DEPTH:
            raise self._error(event, f"nested more than {MAX_DEPTH} deep")
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise self._error(event, f"broken YAML: no anchor is named {event.anchor!r:.40}")
            return self._anchors[event.anchor]
        if isinstance(event, yaml.ScalarEvent):
            if in_brackets and not event.style and "?" in event.value:
                raise self._error(event, "broken YAML: between brackets, text with a `?` needs quotes")
            self._anchors[event.anchor] = value = self._scalar(event)
            is_merge = is_key and value == "<<" and (event.implicit[0] or event.tag == "tag:yaml.org,2002:merge")
            return MERGE if is_merge else value
        node: Any = Pairs() if isinstance(event, yaml.MappingStartEvent) else []
        self._anchors[event.anchor] = node
        child = functools.partial(self._node, depth=depth + 1, in_brackets=event.flow_style)
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            if isinstance(node, Pairs):
                node.items.append((child(event, is_key=True), child(next(self._events)), self._line(event)))
            else:
                node.append(child(event))
        return node

    def _scalar(self, event: yaml.ScalarEvent) -> scalars.Scalar:
        try:
            return scalars.resolve(event.value, event.tag, is_plain=not event.style)
        except ValueError as error:
            raise self._error(event, f"cannot read {event.value[:40]!r}: {error}") from None

    def _line(self, event: Any) -> int:
        return int(self._first_line + event.start_mark.line)

    def _error(self, event: Any, message: str) -> BrokenSyntaxError:
        return BrokenSyntaxError(f"line {self._line(event)}: {message}")
