"""Results that come later, or fail with a status."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from functools import partial
from typing import Generic, TypeVar

from google.protobuf.message import DecodeError

from eagerfleet_proto.status import Code, StatusError, invalid

T = TypeVar("T")
U = TypeVar("U")

log = logging.getLogger(__name__)


def copy_of(error: StatusError) -> StatusError:
    """The error without its traceback. Store only such copies: a traceback keeps every frame's tensors alive."""
    return StatusError(error.code, error.message)


def as_status(error: Exception) -> StatusError:
    """The status to send a caller for any exception. One that points to a bug is logged too."""
    if isinstance(error, StatusError):
        return copy_of(error)
    if isinstance(error, DecodeError):
        return invalid(f"The request cannot be read: {error}")
    if isinstance(error, MemoryError):
        return StatusError(Code.RESOURCE_EXHAUSTED, "The task is out of memory")
    log.error("unexpected failure", exc_info=error)
    return StatusError(Code.INTERNAL, f"{type(error).__name__}: {error}")


class Promise(Generic[T]):
    """A future without locks, since every tensor that travels needs several. The first outcome stands."""

    __slots__ = ("_callbacks", "_outcomes")

    def __init__(self) -> None:
        self._outcomes: list[T | StatusError] = []
        self._callbacks: list[Callable[[Promise[T]], object]] = []

    def done(self) -> bool:
        """Whether it has succeeded or failed."""
        return bool(self._outcomes)

    def failure(self) -> StatusError | None:
        """The error, or None if it has succeeded or is still open."""
        return self._outcomes[0] if self._outcomes and isinstance(self._outcomes[0], StatusError) else None

    def result(self) -> T:
        """The result, or raises the error. It does not wait: the promise must be done."""
        if isinstance(outcome := self._outcomes[0], StatusError):
            raise copy_of(outcome)
        return outcome

    def succeed(self, result: T) -> None:
        """Sets the result, and runs the callbacks in this thread."""
        self._outcomes.append(result)
        self._call_back()

    def fail(self, error: StatusError) -> None:
        """Sets the error, and runs the callbacks in this thread."""
        self._outcomes.append(copy_of(error))
        self._call_back()

    def settle(self, compute: Callable[[U], T], argument: U) -> None:
        """Succeeds with `compute(argument)`, or fails with what that raises."""
        try:
            result = compute(argument)
        except Exception as error:
            self.fail(as_status(error))
        else:
            self.succeed(result)

    def add_done_callback(self, callback: Callable[[Promise[T]], object]) -> None:
        """Has `callback` called once with this promise when it is done, which may be now."""
        self._callbacks.append(callback)
        if self._outcomes:
            self._call_back()

    def _call_back(self) -> None:
        while self._callbacks:
            try:
                callback = self._callbacks.pop(0)
            except IndexError:  # Another thread took the last one.
                return
            try:
                callback(self)
            except Exception:
                # Whoever settled the promise is not to blame, and the other callbacks have waiters of their own.
                log.exception("a callback of a promise failed")

    def then(self, convert: Callable[[T], U]) -> Promise[U]:
        """A promise of the converted result. A failure passes through unchanged."""
        converted: Promise[U] = Promise()

        def on_done(done: Promise[T]) -> None:
            if error := done.failure():
                converted.fail(error)
            else:
                converted.settle(convert, done.result())

        self.add_done_callback(on_done)
        return converted


def gather(promises: Sequence[Promise[T]]) -> Promise[list[T]]:
    """All the results, or the first failure. There must be at least one promise."""
    gathered: Promise[list[T]] = Promise()
    results: dict[int, T] = {}
    count = len(promises)

    def on_done(index: int, done: Promise[T]) -> None:
        if error := done.failure():
            gathered.fail(error)
            return
        results[index] = done.result()
        if len(results) == count:
            gathered.succeed([results[each] for each in range(count)])

    for index, promise in enumerate(promises):
        promise.add_done_callback(partial(on_done, index))
    return gathered
