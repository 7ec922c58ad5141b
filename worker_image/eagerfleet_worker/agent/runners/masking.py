"""Takes secrets out of the output that the agent reports, which ends up in the Cluster's status."""

import contextlib
import itertools
import json
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from urllib.parse import quote

from eagerfleet_proto.control import tokens, variables
from eagerfleet_proto.stubs.control_pb2 import SecretSources

MASK = "***"
# Masking `1` or `yes` would only garble the text.
MIN_LENGTH = 4
MAX_FILES = 256
MAX_FILE_BYTES = 64 << 10

_SECRET_NAME = re.compile(r"(^|_)(TOKEN|SECRET|PASSWORD|PASSWD|PASS|KEY|APIKEY|CREDENTIALS?)($|_)", re.IGNORECASE)
# Set by the image or the kubelet, and so common in tracebacks that they must stay readable.
_ORDINARY_NAME = re.compile(r"PATH|HOME|HOSTNAME|LANG|LC_\w+|PWD|TERM|PYTHON\w+|LD_\w+|KUBERNETES_\w+|EAGERFLEET_\w+")
# A part of a longer secret that a program may print by itself, such as a line of a key or the password in a URL.
_PIECE = re.compile(r"[\w+/-]{16,}|(?<=:)[^:/@\s]+(?=@)")


def masked(text: str, sources: SecretSources, env: Mapping[str, str]) -> str:
    """The text with each secret replaced, in any of its usual spellings."""
    values = {each.strip() for each in (*_from_variables(sources, env), *_from_files(sources))}
    values |= {piece for value in values for piece in _PIECE.findall(value)}
    # A token begins with its member's name, which is the pod's.
    values.discard(tokens.subject_of(env.get(variables.TOKEN, "")))
    spellings = {form for each in values for form in (each, repr(each)[1:-1], json.dumps(each)[1:-1], _quoted(each))}
    for spelling in sorted(spellings, key=len, reverse=True):
        if len(spelling) >= MIN_LENGTH:
            text = text.replace(spelling, MASK)
    return text


def _quoted(value: str) -> str:
    return quote(value, safe="", errors="replace")


def _from_variables(sources: SecretSources, env: Mapping[str, str]) -> Iterator[str]:
    for name, value in env.items():
        # `envFrom` does not say which names it brings, so any that nothing else explains may be one of them.
        is_unexplained = name not in sources.plain_variables and not _ORDINARY_NAME.fullmatch(name)
        if (
            name in sources.variables
            or _SECRET_NAME.search(name)
            or (is_unexplained and name.startswith(tuple(sources.prefixes)))
        ):
            yield value


def _from_files(sources: SecretSources) -> Iterator[str]:
    """Read anew each time, since the kubelet updates them."""
    for path in itertools.islice(_files(sources), MAX_FILES):
        with contextlib.suppress(OSError), path.open(errors="replace") as file:
            yield file.read(MAX_FILE_BYTES)


def _files(sources: SecretSources) -> Iterator[Path]:
    for mount in sources.paths:
        found = [Path(folder, name) for folder, _, names in os.walk(mount) for name in names]
        yield from filter(Path.is_file, [Path(mount), *found])
