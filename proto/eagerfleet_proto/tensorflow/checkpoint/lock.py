"""The lock on a checkpoint's prefix. It is never taken from its holder, who may be frozen and go on later."""

import contextlib
import fcntl
import logging
import os
import time
import uuid
from collections.abc import Iterator

from eagerfleet_proto.tensorflow.checkpoint.files import Files

log = logging.getLogger(__name__)

LOCK = ".lock"
WAIT_SECONDS = 5.0


@contextlib.contextmanager
def locked(files: Files) -> Iterator[bool]:
    """Tries to hold the lock throughout the block, and says whether it does."""
    files.make_directory()
    with contextlib.ExitStack() as stack:
        path = files.local_path(LOCK)
        has_lock = _flock(path, stack) if path else None
        yield _mark(files, stack) if has_lock is None else has_lock


def _flock(path: str, stack: contextlib.ExitStack) -> bool | None:
    """The kernel's lock, which ends with its process. None if the volume has no such locks."""
    end = time.monotonic() + WAIT_SECONDS
    while True:
        with contextlib.ExitStack() as attempt:
            try:
                descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
            except OSError:  # It may be another user's.
                return False
            attempt.callback(os.close, descriptor)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                pass
            except OSError:
                _unlink(path)
                return None
            else:
                # The holder before may have removed the file since it was opened.
                if _is_at(descriptor, path):
                    attempt.callback(_unlink, path)
                    stack.push(attempt.pop_all())
                    return True
        if time.monotonic() >= end:
            return False
        time.sleep(0.005)


def _is_at(descriptor: int, path: str) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), os.stat(path))
    except OSError:
        return False


def _unlink(path: str) -> None:
    with contextlib.suppress(OSError):
        os.unlink(path)


def _mark(files: Files, stack: contextlib.ExitStack) -> bool:
    """Each writer leaves a mark and then looks for others, so at most one finds itself alone."""
    mark = f"{LOCK}-{uuid.uuid4().hex}"
    stack.callback(files.remove, mark)
    with files.create(mark):
        pass
    others = set(files.suffixes(f"{LOCK}-")) - {mark}
    if others:
        log.warning(
            "another writer is saving %s, or died while it did, so the data files get unusual names. "
            "If none is running, delete %s",
            files.prefix,
            ", ".join(files.prefix + other for other in sorted(others)),
        )
    return not others
