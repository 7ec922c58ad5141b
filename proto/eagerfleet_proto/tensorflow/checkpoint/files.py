"""Files on any file system that fsspec knows."""

import contextlib
import errno
import os
import uuid
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO, TypeAlias

from eagerfleet_proto.status import Code, StatusError, invalid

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
        raise StatusError(code, f"{path}: {error.strerror or type(error).__name__}") from error


class Files:
    """The files whose paths are `prefix` and a suffix."""

    def __init__(self, prefix: str | os.PathLike[str], guard: Guard | None = None) -> None:
        self.prefix = os.fspath(prefix).removeprefix("file://")
        self._guard = guard
        self._local = "://" not in self.prefix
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
            return fsspec.url_to_fs(path)  # type: ignore[no-any-return]
        except (ImportError, ValueError) as error:
            raise StatusError(Code.UNIMPLEMENTED, f"No file system serves {path}: {error}") from error

    def exists(self, suffix: str) -> bool:
        """Whether there is a file or a directory with that suffix."""
        system, path = self._locate(suffix)
        return bool(system.exists(path))

    def size(self, suffix: str) -> int:
        """The file's length in bytes."""
        system, path = self._locate(suffix)
        with _as_status(path):
            return int(system.size(path))

    def read(self, suffix: str, offset: int, size: int) -> bytes:
        """Up to `size` bytes of a file, from `offset`."""
        system, path = self._locate(suffix)
        if self._local and os.path.exists(path) and not os.path.isfile(path):
            raise StatusError(Code.FAILED_PRECONDITION, f"{path} is not a regular file")
        with _as_status(path):
            return bytes(system.cat_file(path, offset, offset + size)) if size else b""

    @contextlib.contextmanager
    def staging(self) -> Iterator[str]:
        """Gives a unique suffix for a temporary file, and removes that file afterwards."""
        suffix = f".tmp-{uuid.uuid4().hex}"
        try:
            yield suffix
        finally:
            self.remove(suffix)

    @contextlib.contextmanager
    def create(self, suffix: str) -> Iterator[BinaryIO]:
        """Opens a new file for writing, and makes its directory. A local file is synced when the block ends."""
        system, path = self._locate(suffix)
        with _as_status(path):
            system.makedirs(path.rpartition("/")[0] or "/", exist_ok=True)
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
        with _as_status(path):
            system.makedirs(new_path.rpartition("/")[0] or "/", exist_ok=True)
            if self._local:
                os.replace(path, new_path)
            else:
                system.cp_file(path, new_path)
                system.rm_file(path)

    def duplicate(self, suffix: str, new_suffix: str) -> None:
        """Gives a file a second name, by a hard link where that is possible, and otherwise by a copy."""
        with self.staging() as staged:
            (system, path), (_, staged_path) = self._locate(suffix), self._locate(staged)
            with _as_status(path):
                try:
                    (os.link if self._local else system.cp_file)(path, staged_path)
                except OSError:  # Not every volume has hard links.
                    system.cp_file(path, staged_path)
            self.move(staged, self, new_suffix)

    def remove(self, suffix: str) -> None:
        """Deletes a file that is no longer needed. A failure only leaves it there, so it is ignored."""
        with contextlib.suppress(OSError, StatusError):
            system, path = self._locate(suffix)
            system.rm_file(path)

    def remove_directory_if_empty(self) -> None:
        """Removes the prefix's directory if it is empty, and the guard allows files beside it."""
        if self._local:
            with contextlib.suppress(OSError, StatusError):
                directory = os.path.dirname(self.prefix)
                Files(directory, self._guard)._locate(".tmp")
                os.rmdir(directory)
