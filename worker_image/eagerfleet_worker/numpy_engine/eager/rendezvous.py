"""Where the tensors sent from this task wait for their receivers, and receivers for their tensors."""

import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from eagerfleet_proto.status import Code, StatusError, invalid
from eagerfleet_proto.tensorflow.tensors import Value
from eagerfleet_worker.numpy_engine.concurrency.promise import Promise

T = TypeVar("T")
# None is what a branch sends when it is not taken.
Sent = Value | None
Receiver = tuple[Promise[Any], Callable[[Sent], Any]]


@dataclass
class _Step:
    # None while the step is known only from receivers that came early.
    owner: object = None
    error: StatusError | None = None
    values: dict[str, deque[Sent]] = field(default_factory=dict)
    receivers: dict[str, deque[Receiver]] = field(default_factory=dict)


def check_sender(key: str, incarnation: int) -> None:
    """Refuses a key that is malformed, or that names an earlier incarnation of this task as the sender."""
    parts = key.split(";")
    if len(parts) != 5 or not all(parts):
        raise invalid(f"Invalid rendezvous key: {key}")
    if parts[1] != f"{incarnation:016x}":
        raise StatusError(
            Code.ABORTED,
            f"RecvTensor expects a different device incarnation: {parts[1]} vs. {incarnation:016x}. "
            f"The task of {parts[0]} has been restarted or replaced",
        )


def _pop(queues: dict[str, deque[T]], key: str) -> T:
    item = queues[key].popleft()
    if not queues[key]:
        del queues[key]
    return item


class Rendezvous:
    """Matches sends with receives, by step and key. A step is one run of a function, or a context's single ops."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._steps: dict[int, _Step] = {}

    def __len__(self) -> int:
        return len(self._steps)

    def open(self, step_id: int, owner: object) -> None:
        """Starts a step. Its `owner` can later end all its steps with `close_all`."""
        with self._lock:
            self._steps.setdefault(step_id, _Step()).owner = owner

    def send(self, step_id: int, key: str, value: Sent) -> None:
        """Hands a tensor to its receiver, or keeps it until one comes. It is dropped if the step has ended."""
        with self._lock:
            step = self._steps.get(step_id)
            if not step or step.error or step.owner is None:
                return
            if key not in step.receivers:
                step.values.setdefault(key, deque()).append(value)
                return
            promise, convert = _pop(step.receivers, key)
        promise.settle(convert, value)

    def receive(self, step_id: int, key: str, convert: Callable[[Sent], T]) -> Promise[T]:
        """A promise of the next tensor under the key, converted. Failing the promise gives up the wait."""
        promise: Promise[T] = Promise()
        with self._lock:
            step = self._steps.get(step_id) or self._steps.setdefault(step_id, _Step())
            if step.error:
                promise.fail(step.error)
                return promise
            if key not in step.values:
                step.receivers.setdefault(key, deque()).append((promise, convert))
                promise.add_done_callback(lambda done: self._withdraw(step_id, key, (done, convert)))
                return promise
            value = _pop(step.values, key)
        promise.settle(convert, value)
        return promise

    def _withdraw(self, step_id: int, key: str, receiver: Receiver) -> None:
        with self._lock:
            step = self._steps.get(step_id)
            if not step or receiver not in step.receivers.get(key, ()):
                return
            step.receivers[key].remove(receiver)
            if not step.receivers[key]:
                del step.receivers[key]
            if step.owner is None and not step.receivers:
                del self._steps[step_id]

    def abort(self, step_id: int, error: StatusError) -> None:
        """Fails the step's receivers, now and later. A cancelled step is removed, since nobody may close it."""
        with self._lock:
            step = self._steps.pop(step_id, None)
            if step and step.owner is not None and error.code != Code.CANCELLED:
                self._steps[step_id] = _Step(step.owner, step.error or error)
        for receivers in step.receivers.values() if step else ():
            for promise, _ in receivers:
                promise.fail(error)

    def close(self, step_id: int) -> None:
        """Removes a step, with the tensors that nobody received."""
        self.abort(step_id, StatusError(Code.CANCELLED, f"Step {step_id} has ended"))

    def close_all(self, owner: object, error: StatusError) -> None:
        """Fails and removes all steps of one owner."""
        with self._lock:
            owned = [step_id for step_id, step in self._steps.items() if step.owner is owner]
        for step_id in owned:
            self.abort(step_id, error)
            self.close(step_id)
