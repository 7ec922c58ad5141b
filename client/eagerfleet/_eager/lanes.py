"""Async mode: each task has a lane, a thread that runs its ops in the order in which they were made."""

import logging
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass

from eagerfleet._eager.link import CLOSED
from eagerfleet._eager.remote import Input
from eagerfleet._eager.tensor import Content
from eagerfleet._errors import Error
from eagerfleet_proto.control.membership import Task
from eagerfleet_proto.tensorflow.tensors import Array

log = logging.getLogger(__name__)

MAX_PENDING_OPS = 4096


class Lanes:
    """The queues of one context's async ops, and the first error among them that has not been raised yet."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._room = threading.Semaphore(MAX_PENDING_OPS)
        self._threads: dict[Task, ThreadPoolExecutor] = {}
        # The end of the latest op that touches each task.
        self._tails: dict[Task, Future[None]] = {}
        self._error: BaseException | None = None
        self._has_no_reader = False
        self._is_closed = False

    def submit(
        self, task: Task, others: Iterable[Task], work: Callable[[], Sequence[Input]], *, has_outputs: bool
    ) -> Future[Sequence[Input]]:
        """Runs `work` after all the earlier ops on `task` and on `others`, and before the later ones."""
        outputs: Future[Sequence[Input]] = Future()
        touched = {task, *others}

        def run() -> None:
            try:
                wait(earlier)
                outputs.set_result(work())
            except Exception as error:
                # Only the first error is sure to be raised, so a bug must leave a trace of its own.
                if not isinstance(error, Error):
                    log.exception("an async op on %s failed unexpectedly", task)
                with self._lock:
                    if self._error is None:
                        self._error, self._has_no_reader = error, not has_outputs
                outputs.set_exception(error)
            finally:
                self._room.release()

        self._room.acquire()
        with self._lock:
            if self._is_closed:
                self._room.release()
                raise Error(CLOSED)
            earlier = [self._tails[each] for each in touched if each in self._tails]
            if task not in self._threads:
                self._threads[task] = ThreadPoolExecutor(1, f"eagerfleet-{task}")
            self._tails |= dict.fromkeys(touched, self._threads[task].submit(run))
        return outputs

    def result(self, outputs: Future[Sequence[Input]]) -> Sequence[Input]:
        """Waits for an op on behalf of a user's read. An error raised here is not raised again by `drain`."""
        if (error := outputs.exception()) is not None:
            with self._lock:
                self._error = None if error is self._error else self._error
        return outputs.result()

    def raise_unread_error(self) -> None:
        """Raises the error of an op without outputs, which has no tensor through which to report it."""
        if self._has_no_reader:
            self._raise_error()

    def wait(self) -> None:
        """Waits for all ops submitted so far, without raising their errors."""
        wait(list(self._tails.values()))

    def drain(self) -> None:
        """Waits for all ops submitted so far, and raises the first error that no read has raised."""
        self.wait()
        self._raise_error()

    def close(self) -> None:
        """Refuses new ops, and lets each thread end once its queue is empty."""
        with self._lock:
            self._is_closed = True
        for thread in self._threads.values():
            thread.shutdown(wait=False)

    def _raise_error(self) -> None:
        with self._lock:
            error, self._error, self._has_no_reader = self._error, None, False
        if error is not None:
            raise error


@dataclass(frozen=True)
class Pending(Content):
    """One output of an op that may not have run yet."""

    lanes: Lanes
    outputs: Future[Sequence[Input]]
    index: int

    @property
    def has_shape(self) -> bool:
        """Whether the op has succeeded, so that `shape` would not wait."""
        return self.outputs.done() and self.outputs.exception() is None

    @property
    def shape(self) -> tuple[int, ...]:
        """Waits for the op, and gives this output's shape."""
        return self.lanes.result(self.outputs)[self.index].shape

    def fetch(self) -> Array:
        """Waits for the op, and brings this output to the client."""
        value = self.lanes.result(self.outputs)[self.index]
        return value.fetch() if isinstance(value, Content) else value
