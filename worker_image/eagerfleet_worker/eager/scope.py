"""Futures that fail with a status, and cancellation, which spreads from a call to all the work under it."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from google.protobuf.message import DecodeError

from eagerfleet_proto.status import Code, StatusError, invalid
from eagerfleet_worker.eager import threads

T = TypeVar("T")
U = TypeVar("U")

log = logging.getLogger(__name__)


def copy_of(error: StatusError) -> StatusError:
    """An error that is kept must not be one that is raised: its traceback would keep the tensors in every frame."""
    return StatusError(error.code, error.message)


def as_status(error: Exception) -> StatusError:
    if isinstance(error, StatusError):
        return copy_of(error)
    if isinstance(error, DecodeError):
        return invalid(f"The request cannot be read: {error}")
    if isinstance(error, MemoryError):
        return StatusError(Code.RESOURCE_EXHAUSTED, "The task is out of memory")
    log.error("unexpected failure", exc_info=error)
    return StatusError(Code.INTERNAL, f"{type(error).__name__}: {error}")


def succeed(future: Future[T], result: T) -> None:
    """Does nothing if the future is settled already, as does `fail`."""
    with suppress(InvalidStateError):
        future.set_result(result)


def fail(future: Future[Any], error: StatusError) -> None:
    with suppress(InvalidStateError):
        future.set_exception(copy_of(error))


def settle(future: Future[T], compute: Callable[[], T]) -> None:
    try:
        result = compute()
    except Exception as error:
        fail(future, as_status(error))
    else:
        succeed(future, result)


def failure_of(future: Future[Any]) -> StatusError | None:
    error = future.exception()
    assert error is None or isinstance(error, StatusError)
    return error


class Scope:
    __slots__ = ("_callbacks", "error")

    def __init__(self) -> None:
        self.error: StatusError | None = None
        self._callbacks: dict[object, Callable[[StatusError], object]] = {}

    def check(self) -> None:
        if self.error:
            raise copy_of(self.error)

    def cancel(self, error: StatusError) -> None:
        """The first error stands."""
        self.error = self.error or copy_of(error)
        for token in list(self._callbacks):
            if callback := self._callbacks.pop(token, None):
                callback(self.error)

    def on_cancel(self, callback: Callable[[StatusError], object]) -> Callable[[], object]:
        """Calls back at once if the scope is cancelled already. Returns what withdraws the callback."""
        token = object()
        self._callbacks[token] = callback
        if self.error and self._callbacks.pop(token, None):
            callback(self.error)
        return lambda: self._callbacks.pop(token, None)

    def bind(self, future: Future[T]) -> Future[T]:
        """Makes the future fail when the scope is cancelled."""
        withdraw = self.on_cancel(lambda error: fail(future, error))
        future.add_done_callback(lambda _: withdraw())
        return future

    def wait(self, future: Future[T], timeout: float | None = None) -> T:
        """The future's result. Raises if the scope is cancelled or the time is up, and leaves the future as it is."""
        if not future.done():
            woken = threading.Event()
            withdraw = self.on_cancel(lambda _: woken.set())
            future.add_done_callback(lambda _: woken.set())
            threads.step_aside()
            woken.wait(timeout)
            withdraw()
            if not future.done():
                self.check()
                raise StatusError(Code.DEADLINE_EXCEEDED, f"No answer came within {timeout:g} s")
        if isinstance(error := future.exception(), StatusError):
            raise copy_of(error)
        return future.result()


def then(future: Future[T], convert: Callable[[T], U]) -> Future[U]:
    converted: Future[U] = Future()

    def on_done(done: Future[T]) -> None:
        if error := failure_of(done):
            fail(converted, error)
        else:
            settle(converted, lambda: convert(done.result()))

    future.add_done_callback(on_done)
    return converted


def gather(futures: Sequence[Future[T]]) -> Future[list[T]]:
    """All the results, or the first failure. There must be at least one future."""
    gathered: Future[list[T]] = Future()
    results: dict[int, T] = {}
    count = len(futures)

    def on_done(index: int, done: Future[T]) -> None:
        if error := failure_of(done):
            fail(gathered, error)
            return
        results[index] = done.result()
        if len(results) == count:
            succeed(gathered, [results[each] for each in range(count)])

    for index, future in enumerate(futures):
        future.add_done_callback(partial(on_done, index))
    return gathered
