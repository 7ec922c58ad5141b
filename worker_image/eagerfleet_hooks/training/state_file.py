"""The format in which a state leaves its process. It holds data only, so reading it runs no code.

It is MAGIC, the format's number and the length of a manifest; that manifest, in JSON; the bytes of each variable in
turn; and a CRC-32 of all the rest. Numbers are little-endian.
"""

from __future__ import annotations

import base64
import json
import struct
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Callable

from eagerfleet_hooks.training.journal import CannotReplayError, Entry, Journal, Mark, Site

MAGIC, FORMAT = b"EFSTATE\n", 1
HEADER, CHECKSUM = struct.Struct("<8sIQ"), struct.Struct("<I")


@dataclass
class State:
    """One worker at its last whole step."""

    task: str
    # How many calls that all workers share it has made, and the step that the script would call this.
    position: int
    step: int
    # Of the weights that all workers have alike.
    digest: int
    end: Mark
    journal: Journal
    # The bytes of each variable, by its number.
    values: dict[int, memoryview]


def write(state: State, put: Callable[[Any], object]) -> None:
    """Hands the file to `put`, piece by piece."""
    sites = {site: number for number, site in enumerate(dict.fromkeys(each.site for each in state.journal.entries))}
    manifest = {
        **{name: getattr(state, name) for name in ("task", "position", "step", "digest", "end")},
        "isCut": state.journal.is_cut,
        "sites": list(sites),
        "entries": [[sites[each.site], *each[1:]] for each in state.journal.entries],
        "sizes": [[number, value.nbytes] for number, value in state.values.items()],
    }
    text = json.dumps(manifest, default=lambda data: base64.b64encode(data).decode()).encode()
    checksum = 0
    for piece in (memoryview(HEADER.pack(MAGIC, FORMAT, len(text)) + text), *state.values.values()):
        checksum = zlib.crc32(piece, checksum)
        put(piece)
    put(CHECKSUM.pack(checksum))


def read(data: memoryview) -> State:
    """The inverse of `write`. The values are views of `data`."""
    if len(data) < HEADER.size + CHECKSUM.size or data[: len(MAGIC)] != MAGIC:
        raise CannotReplayError("the state's file is no such file")
    _, number, length = HEADER.unpack_from(data)
    if number != FORMAT:
        raise CannotReplayError(f"the state has format {number}, and these hooks know {FORMAT}")
    if CHECKSUM.unpack(data[-CHECKSUM.size :])[0] != zlib.crc32(data[: -CHECKSUM.size]):
        raise CannotReplayError("the state is damaged")
    at = HEADER.size + length
    manifest, values = json.loads(bytes(data[HEADER.size : at])), {}
    for variable, size in manifest["sizes"]:
        values[variable], at = data[at : at + size], at + size
    sites = [Site(key, tuple(variables), *flags) for key, variables, *flags in manifest["sites"]]
    journal = Journal(_entries(manifest["entries"], sites), is_cut=manifest["isCut"])
    return State(
        manifest["task"],
        manifest["position"],
        manifest["step"],
        manifest["digest"],
        _mark(*manifest["end"]),
        journal,
        values,
    )


def _entries(rows: list[Any], sites: list[Site]) -> Iterable[Entry]:
    for site, results, arguments, small, draws, is_end, before, obstacle in rows:
        decoded = tuple((kind, base64.b64decode(text)) for kind, text in results)
        yield Entry(
            sites[site],
            decoded,
            arguments,
            base64.b64decode(small),
            tuple(draws),
            is_end,
            before and _mark(*before),
            obstacle,
        )


def _mark(fingerprint: int, counter: int | None, loads: list[int] | None) -> Mark:
    return Mark(fingerprint, counter, (loads[0], loads[1]) if loads else None)
