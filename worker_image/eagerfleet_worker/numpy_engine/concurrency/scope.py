"""Cancellation, which spreads from a context or a call to all the work under it."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable
from typing import TypeVar

from eagerfleet_proto.status import Code, StatusError
from eagerfleet_worker.numpy_engine.concurrency import threads
from eagerfleet_worker.numpy_engine.concurrency.promise import Promise, copy_of

T = TypeVar("T")

log = logging.getLogger(__name__)


class Scope:
    """A cancellation token, which work can poll, wait on or register callbacks with."""

    __slots__ = ("_callbacks", "error")

    def __init__(self) -> None:
        self.error: StatusError | None = None
        self._callbacks: dict[object, Callable[[StatusError], object]] = {}

    def check(self) -> None:
        """Raises the error if the scope has been cancelled."""
        if self.error:
            raise copy_of(self.error)

    def cancel(self, error: StatusError) -> None:
        """Cancels all work in the scope. If that happens twice, the first error stands."""
        self.error = self.error or copy_of(error)
        for token in list(self._callbacks):
            if callback := self._callbacks.pop(token, None):
                try:
                    callback(self.error)
                except Exception:
                    # The rest of the work must still be cancelled.
                    log.exception("a callback of a cancellation failed")

    def on_cancel(self, callback: Callable[[StatusError], object]) -> Callable[[], object]:
        """Calls back at once if the scope is cancelled already. Returns what withdraws the callback."""
        token = object()
        self._callbacks[token] = callback
        if self.error and self._callbacks.pop(token, None):
            callback(self.error)
        return lambda: self._callbacks.pop(token, None)

    def bind(self, promise: Promise[T]) -> Promise[T]:
        """Makes the promise fail when the scope is cancelled."""
        withdraw = self.on_cancel(promise.fail)
        promise.add_done_callback(lambda _: withdraw())
        return promise

    def wait(self, promise: Promise[T], timeout: float | None = None) -> T:
        """The promise's result. Raises if the scope is cancelled or the time is up, and leaves the promise as it is."""
        if not promise.done():
            woken = threading.Event()
            withdraw = self.on_cancel(lambda _: woken.set())
            promise.add_done_callback(lambda _: woken.set())
            threads.step_aside()
            woken.wait(timeout)
            withdraw()
            if not promise.done():
                self.check()
                raise StatusError(Code.DEADLINE_EXCEEDED, f"No answer came within {timeout:g} s")
        return promise.result()
