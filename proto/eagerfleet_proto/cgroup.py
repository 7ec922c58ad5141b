"""What Linux's memory controller says of this process, on cgroup v1 and v2.

Only an unprivileged container has its own group at the top of /sys/fs/cgroup, so the group is looked up.
"""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

PROC = Path("/proc/self")


def memory_limits() -> list[int]:
    """The limits, in bytes, of this process's group and of the groups above it."""
    texts = _contents("memory.max", "memory.limit_in_bytes")
    return [int(text) for text in texts if text.strip().isdigit()]


def oom_kills() -> int:
    """How many processes of this process's group the kernel has killed for memory."""
    counts = re.search(r"^oom_kill (\d+)$", next(_contents("memory.events", "memory.oom_control"), ""), re.MULTILINE)
    return int(counts[1]) if counts else 0


def _contents(*names: str) -> Iterator[str]:
    for folder in _folders():
        for name in names:
            with contextlib.suppress(OSError):
                yield (folder / name).read_text()


def _folders() -> Iterator[Path]:
    """This process's group and those above it, nearest first, as far as they are mounted."""
    groups: dict[str, PurePosixPath] = {}
    for line in _lines("cgroup"):
        _, controllers, path = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            groups["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    for line in _lines("mountinfo"):
        mount, _, source = line.partition(" - ")
        kind, *_, options = source.split(" ")
        if kind not in groups or (kind == "cgroup" and "memory" not in options.split(",")):
            continue
        root, mount_point = map(_unescaped, mount.split(" ")[3:5])
        if groups[kind].is_relative_to(root) and ".." not in (below := groups[kind].relative_to(root)).parts:
            yield from (Path(mount_point, each) for each in (below, *below.parents))


def _lines(name: str) -> list[str]:
    try:
        return (PROC / name).read_text(errors="surrogateescape").split("\n")[:-1]
    except OSError:
        return []


def _unescaped(path: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), path)
