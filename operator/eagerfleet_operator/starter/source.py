"""Packs a source folder for a Secret, without what git ignores."""

import gzip
import io
import os
import subprocess
import tarfile
import tempfile
from pathlib import Path

from eagerfleet import Error
from eagerfleet_operator.spec.documents import BadInputError

# A Secret holds 1 MiB. No text shrinks from the second limit to the first, so more is not even read.
MAX_PACKED_BYTES, MAX_BYTES = 1_000_000, 64 << 20
LARGEST_NAMED = 5
GIT_SECONDS = 60.0


def pack(folder: Path) -> bytes:
    """A gzipped tar file, whose bytes depend only on the files' names, content and executable bits."""
    sizes = {file: file.lstat().st_size for file in files_in(folder)}
    if not sizes:
        raise BadInputError(f"{folder}: it has no file that git does not ignore")
    if sum(sizes.values()) > MAX_BYTES:
        raise _too_large(folder, sizes, f"its files have {sum(sizes.values()) >> 20} MiB")
    plain = io.BytesIO()
    with tarfile.open(fileobj=plain, mode="w") as archive:
        for file in sorted(sizes):
            archive.add(file, str(file.relative_to(folder)), recursive=False, filter=_anonymous)
    packed = gzip.compress(plain.getvalue(), mtime=0)
    if len(packed) > MAX_PACKED_BYTES:
        raise _too_large(folder, sizes, f"packed, it has {len(packed):,} bytes")
    return packed


def files_in(folder: Path) -> list[Path]:
    """Those that git tracks or would add. A folder outside any repository can have a .gitignore too."""
    with tempfile.TemporaryDirectory() as empty:
        options = []
        if _git(folder, "rev-parse", "--is-inside-work-tree", may_fail=True).strip() != b"true":
            _git(Path(empty), "init", "--quiet", "--bare")
            options = [f"--git-dir={empty}", "--work-tree=."]
        listed = _git(folder, *options, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    found = []
    for path in {folder / os.fsdecode(name) for name in listed.split(b"\0") if name}:
        if path.is_symlink() or path.is_file():
            found.append(path)
        # A repository within this one is listed as a whole.
        elif (path / ".git").exists():
            found += files_in(path)
    return found


def _git(folder: Path, *arguments: str, may_fail: bool = False) -> bytes:
    try:
        done = subprocess.run(["git", *arguments], cwd=folder, capture_output=True, timeout=GIT_SECONDS)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Error(f"`submit` needs git, to leave out what that ignores: {error}") from None
    complaint = done.stderr.decode(errors="replace").strip()
    # A repository that git refuses to read may ignore files by rules that we would miss.
    if done.returncode and not (may_fail and not any((each / ".git").exists() for each in (folder, *folder.parents))):
        raise Error(f"git cannot list {folder}: {complaint}")
    return done.stdout


def _anonymous(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    entry.mode = 0o777 if entry.mode & 0o100 else 0o666
    entry.mtime = entry.uid = entry.gid = 0
    entry.uname = entry.gname = ""
    return entry


def _too_large(folder: Path, sizes: dict[Path, int], fact: str) -> BadInputError:
    largest = sorted(sizes, key=sizes.__getitem__, reverse=True)[:LARGEST_NAMED]
    return BadInputError(
        f"{folder}: {fact}, and at most {MAX_PACKED_BYTES:,} can be shipped. The largest files are:",
        *(f"  {sizes[file]:>13,}  {file.relative_to(folder)}" for file in largest),
        "Add them to .gitignore, or build them into the job's image.",
    )
