"""Files on any file system that fsspec knows."""

import contextlib
import errno
import os
import shutil
import stat
import sys
import uuid
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

import numpy as np

from eagerfleet_proto.status import Code, StatusError, invalid
from eagerfleet_proto.tensorflow.tensors import check_size

# Is shown the path of each file before it is touched, and raises to refuse it.
Guard: TypeAlias = Callable[[str], None]

_CODES: dict[type[OSError], Code] = {
    FileNotFoundError: Code.NOT_FOUND,
    PermissionError: Code.PERMISSION_DENIED,
    IsADirectoryError: Code.FAILED_PRECONDITION,
    NotADirectoryError: Code.FAILED_PRECONDITION,
    FileExistsError: Code.FAILED_PRECONDITION,
}


@contextlib.contextmanager
def _as_status(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        # Never UNAVAILABLE or ABORTED, which TensorFlow takes for a lost task.
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        code = Code.RESOURCE_EXHAUSTED if is_full else _CODES.get(type(error), Code.UNKNOWN)
        raise StatusError(code, f"{path}: {error.strerror or f'{type(error).__name__}: {error}'}") from error


@contextlib.contextmanager
def _calling_a_store(path: str) -> Iterator[None]:
    """A store's library has errors of its own, such as for missing credentials."""
    try:
        with _as_status(path):
            yield
    except (StatusError, MemoryError):
        raise
    except Exception as error:
        raise StatusError(Code.UNKNOWN, f"{path}: {type(error).__name__}: {error}") from error


def _sync_directory(path: str) -> None:
    """Makes the names in a directory outlast the machine, where the volume can do that."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.ENOSYS, errno.EACCES):
            raise


class OpenFile:
    """A local file that keeps its content when its name goes to another. Dropping this closes it."""

    def __init__(self, path: str) -> None:
        self._path = path
        with _as_status(path):
            # Opening a named pipe would wait for its writer.
            self._descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
            weakref.finalize(self, os.close, self._descriptor)
            self._status = os.fstat(self._descriptor)
        if not stat.S_ISREG(self._status.st_mode):
            raise StatusError(Code.FAILED_PRECONDITION, f"{path} is not a regular file")
        self.size = self._status.st_size

    def read(self, offset: int, size: int) -> bytes:
        """Up to `size` bytes, from `offset`."""
        chunks = []
        with _as_status(self._path):
            while size > 0 and (chunk := os.pread(self._descriptor, size, offset)):
                chunks.append(chunk)
                offset, size = offset + len(chunk), size - len(chunk)
        return b"".join(chunks)

    def has_its_name(self) -> bool:
        """Whether the path still leads to this file."""
        with _as_status(self._path):
            return os.path.samestat(self._status, os.stat(self._path))


class Files:
    """The files whose paths are `prefix` and a suffix."""

    def __init__(self, prefix: str | os.PathLike[str], guard: Guard | None = None) -> None:
        self.prefix = os.fspath(prefix).removeprefix("file://")
        self._guard = guard
        self._local = "://" not in self.prefix
        self._reporting = _as_status if self._local else _calling_a_store
        if "\0" in self.prefix:
            raise invalid(f"The path {self.prefix!r} holds a null byte")

    def _locate(self, suffix: str) -> tuple[Any, str]:
        import fsspec  # It takes longer to import than the rest of a task takes to start.

        path = self.prefix + suffix
        if self._guard:
            self._guard(path)
        if self._local:
            return fsspec.filesystem("file"), os.path.join(os.getcwd(), path)
        try:
            system, path = fsspec.url_to_fs(path)
        except (ImportError, ValueError) as error:
            python = f"Python {sys.version_info.major}.{sys.version_info.minor}"
            message = f"No file system serves {path}: {error}. This process imports only packages for {python}."
            raise StatusError(Code.UNIMPLEMENTED, message) from error
        # A listing that it remembers would hide what other processes have saved since.
        system.invalidate_cache(path)
        system.invalidate_cache(path.rpartition("/")[0])
        return system, path

    def local_path(self, suffix: str) -> str | None:
        """The file's absolute path, unless the prefix is a URL."""
        return self._locate(suffix)[1] if self._local else None

    def open(self, suffix: str) -> OpenFile | None:
        """Opens a local file for reading. A file at a URL cannot be held on to."""
        return OpenFile(path) if (path := self.local_path(suffix)) else None

    def exists(self, suffix: str) -> bool:
        """Whether there is a file or a directory with that suffix."""
        system, path = self._locate(suffix)
        with self._reporting(path):
            return bool(system.exists(path))

    def suffixes(self, start: str) -> list[str]:
        """The suffixes of all files whose suffix begins with `start`."""
        system, path = self._locate(start)
        directory, _, wanted = path.rpartition("/")
        with self._reporting(path):
            names = [name.rpartition("/")[2] for name in system.ls(directory or "/", detail=False)]
        return [start + name.removeprefix(wanted) for name in names if name.startswith(wanted)]

    def size(self, suffix: str) -> int:
        """The file's length in bytes."""
        system, path = self._locate(suffix)
        with self._reporting(path):
            return int(system.size(path))

    def read(self, suffix: str, offset: int, size: int) -> bytes:
        """Up to `size` bytes of a file, from `offset`."""
        if file := self.open(suffix):
            return file.read(offset, size)
        system, path = self._locate(suffix)
        with self._reporting(path):
            # By name, because the second argument of s3fs's method is a version.
            return bytes(system.cat_file(path, start=offset, end=offset + size)) if size else b""

    def read_all(self, suffix: str) -> bytes:
        """One whole version of a file, even while it is being replaced. It must fit in memory."""
        file = self.open(suffix)
        size = check_size([file.size if file else self.size(suffix)], np.dtype(np.uint8))
        if file:
            return file.read(0, size)
        system, path = self._locate(suffix)
        with self._reporting(path):
            return bytes(system.cat_file(path))

    @contextlib.contextmanager
    def staging(self) -> Iterator[str]:
        """Gives a unique suffix for a temporary file, and removes that file afterwards."""
        suffix = f".tmp-{uuid.uuid4().hex}"
        try:
            yield suffix
        finally:
            self.remove(suffix)

    def make_directory(self) -> None:
        """Makes the prefix's directory, and those above it."""
        system, path = self._locate(".tmp")
        directory, missing = path.rpartition("/")[0] or "/", []
        with self._reporting(directory):
            if self._local:
                missing = [each for each in Path(path).parents if not each.exists()]
            system.makedirs(directory, exist_ok=True)
            for each in missing:
                _sync_directory(str(each.parent))

    @contextlib.contextmanager
    def create(self, suffix: str) -> Iterator[BinaryIO]:
        """Opens a new file for writing, and makes its directory. A local file is synced when the block ends."""
        system, path = self._locate(suffix)
        with self._reporting(path):
            self.make_directory()
            with system.open(path, "wb") as file:
                yield file
                if self._local:
                    file.flush()
                    os.fsync(file.fileno())

    def replace(self, suffix: str, content: bytes) -> None:
        """Writes a whole file, so that a reader sees the old content or the new."""
        self._locate(suffix)
        with self.staging() as staged:
            with self.create(staged) as file:
                file.write(content)
            self.move(staged, self, suffix)

    def move(self, suffix: str, target: "Files", new_suffix: str) -> None:
        """Renames a file, so that the target holds either its old content or the whole of the new."""
        (system, path), (target_system, new_path) = self._locate(suffix), target._locate(new_suffix)
        if type(system) is not type(target_system):
            raise invalid(f"{path} and {new_path} are on different file systems")
        with self._reporting(path):
            target.make_directory()
            if self._local:
                os.replace(path, new_path)
                _sync_directory(os.path.dirname(new_path))
            else:
                system.cp_file(path, new_path)
                system.rm_file(path)

    def duplicate(self, suffix: str, new_suffix: str) -> None:
        """Gives a file a second name, by a hard link where that is possible, and otherwise by a copy."""
        with self.staging() as staged:
            (system, path), (_, staged_path) = self._locate(suffix), self._locate(staged)
            with self._reporting(path):
                if not self._local:
                    system.cp_file(path, self._locate(new_suffix)[1])
                    return
                try:
                    os.link(path, staged_path)
                except OSError:  # Not every volume has hard links.
                    with open(path, "rb") as source, self.create(staged) as copy:
                        shutil.copyfileobj(source, copy)
            self.move(staged, self, new_suffix)

    def remove(self, suffix: str) -> None:
        """Deletes a file that is no longer needed. A failure only leaves it there, so it is ignored."""
        with contextlib.suppress(StatusError):
            system, path = self._locate(suffix)
            with self._reporting(path):
                system.rm_file(path)

    def remove_directory_if_empty(self) -> None:
        """Removes the prefix's directory if it is empty, and the guard allows files beside it."""
        if self._local:
            with contextlib.suppress(OSError, StatusError):
                directory = os.path.dirname(self.prefix)
                Files(directory, self._guard)._locate(".tmp")
                os.rmdir(directory)
