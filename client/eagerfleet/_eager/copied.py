"""A variable with copies, from the client's side: each op goes to the task that leads it now, until one answers."""

import itertools
import secrets
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary

from eagerfleet._eager import remote
from eagerfleet._eager.dispatch import Dispatcher
from eagerfleet._eager.fleet import Fleet
from eagerfleet._eager.lanes import Pending
from eagerfleet._eager.link import OUTAGES, UNKNOWN_CONTEXT, Link
from eagerfleet._eager.op import Op
from eagerfleet._eager.tensor import LOCAL, Tensor
from eagerfleet._eager.variable import Variable
from eagerfleet._errors import DeadlineExceededError, Error, OpError, TaskLostError, VariableLostError, reported
from eagerfleet_proto.control import copies_rpc
from eagerfleet_proto.control.membership import Membership, Task
from eagerfleet_proto.status import Code
from eagerfleet_proto.tensorflow import eager_rpc, tensors
from eagerfleet_proto.tensorflow.names import cpu_of
from eagerfleet_proto.tensorflow.tensors import Array
from eagerfleet_runtime.timing import Deadline

# How long to wait for this client's membership, when a task names a leader that it does not show.
CATCH_UP_SECONDS = 0.05

# The uids of the variables whose loss each context has been told of, by home and name. It may make those anew.
_known_losses: WeakKeyDictionary[Fleet, dict[tuple[Task, str | None], int]] = WeakKeyDictionary()


class CopiedVariable(Variable):
    """A variable that several `numpy` tasks hold, so that it survives the loss of one."""

    def __init__(self, dispatcher: Dispatcher, initial: Tensor, name: str | None, copies: int) -> None:
        device = dispatcher.place([])
        super().__init__(dispatcher, initial, name or f"variable_{secrets.token_hex(8)}", str(device))
        self._fleet = self.dispatcher.fleet
        if not self._fleet.terms.is_followed:
            raise Error("copies need a context that follows its Cluster: use eagerfleet.connect()")
        if device.owner is None or device != cpu_of(device.owner):
            raise OpError(Code.INVALID_ARGUMENT, f"copies are kept on the CPUs of `numpy` tasks, not on {device}")
        self._home = self._leader = device.owner
        self._attrs: dict[str, Any] = {"home": str(self._home), "shared_name": self.name}
        self._client = secrets.randbits(63)
        self._sequence = itertools.count(1)
        # The holders remember only a client's last number, so it has one update under way at a time.
        self._updating = threading.Lock()
        self._losses = _known_losses.setdefault(self._fleet, {})
        lost = self._losses.get((self._home, self.name), 0)
        (uid,) = self._ask(copies_rpc.OPEN_OP, [self._fetched(initial)], copies=copies, client=self._client, uid=lost)
        self._attrs["uid"] = int(uid)
        self._losses.pop((self._home, self.name), None)

    def delete(self) -> None:
        """Frees all copies, once this context's async ops have run."""
        self.dispatcher.lanes.wait()
        with suppress(VariableLostError):
            self._ask(copies_rpc.DELETE_OP, [])

    def _read(self, *, inline: bool) -> Tensor:
        """The value comes to the client: on a task, it could be lost before the op that it was read for."""
        self._refuse_tracing()
        content: Array | Pending
        if self.dispatcher.scope.is_async:
            lanes = self.dispatcher.lanes
            outputs = lanes.submit(self._home, (), lambda: self._ask(copies_rpc.READ_OP, []), has_outputs=True)
            content = Pending(lanes, outputs, 0)
        else:
            content = self._ask(copies_rpc.READ_OP, [])[0]
        value = Tensor(self.dispatcher, self.dtype, LOCAL, content)
        for tape in self.dispatcher.scope.tapes:
            tape.record(Op("ReadVariableOp", {}, [self.dtype]), [self], [value])
        return value

    def _update(self, op: str, value: Tensor) -> None:
        def work() -> list[Array]:
            inputs = [self._fetched(plain)]
            deadline = Deadline(self._fleet.terms.timeout)
            if not self._updating.acquire(timeout=deadline.left):
                raise DeadlineExceededError(f"{self!r} was busy with other threads' updates for {deadline.seconds:g} s")
            try:
                attrs = {"update": op, "client": self._client, "sequence": next(self._sequence)}
                return self._ask(copies_rpc.UPDATE_OP, inputs, deadline, **attrs)
            finally:
                self._updating.release()

        self._refuse_tracing()
        plain = self.dispatcher.off_custom_device(value)
        if self.dispatcher.scope.is_async:
            self.dispatcher.lanes.submit(self._home, (), work, has_outputs=False)
        else:
            work()

    def _fetched(self, tensor: Tensor) -> Array:
        """An op can be sent again only if its input is not lost with the task that it was first sent to."""
        value = self.dispatcher.input_of(tensor)
        return value.fetch() if isinstance(value, remote.Handle) else value

    def _refuse_tracing(self) -> None:
        if self.dispatcher.scope.trace is not None:
            raise Error(f"{self!r} has copies, so a traced function cannot use it: pass it `variable.read()`")

    def _ask(self, name: str, inputs: Sequence[Array], deadline: Deadline | None = None, **attrs: Any) -> list[Array]:
        fleet = self._fleet
        deadline = deadline or Deadline(fleet.terms.timeout)
        is_repeat, obstacle = False, "no `numpy` task runs"
        while not deadline.has_passed:
            membership = fleet.membership
            op = Op(name, self._attrs | attrs | {"epoch": membership.epoch, "is_repeat": is_repeat}, ())
            task = self._choose(membership)
            try:
                if task is not None and (link := fleet.running_link(task, deadline)):
                    is_repeat = True
                    outputs = _evaluate(link, op, inputs, deadline)
                    self._leader = task
                    return outputs
            except TaskLostError as error:
                obstacle = str(error)
                continue
            except OpError as error:
                if error.code == Code.DATA_LOSS:
                    raise self._lost(name, error) from None
                if error.code in (*OUTAGES, Code.DEADLINE_EXCEEDED):
                    obstacle = f"{task} does not answer: {error.message}"
                    self._catch_up(membership)
                    continue
                if (leader := copies_rpc.referred_task(error.code, error.message)) is None:
                    raise
                self._leader, obstacle = leader, error.message
            if not _runs(membership, self._leader):
                self._catch_up(membership)
        raise DeadlineExceededError(
            f"{self!r} was out of reach for {fleet.terms.timeout:g} s, and an update may yet be applied: {obstacle}"
        )

    def _catch_up(self, stale: Membership) -> None:
        self._fleet.wait(lambda membership: membership is not stale, Deadline(CATCH_UP_SECONDS))

    def _choose(self, membership: Membership) -> Task | None:
        """The leader, if it runs. Any other task knows it or can find it, and the one after the home most often."""
        if _runs(membership, self._leader):
            return self._leader
        running = (task for task in membership.slots if _runs(membership, task))
        return min(running, key=lambda task: (task.job != self._home.job, task < self._home, task), default=None)

    def _lost(self, op: str, error: OpError) -> VariableLostError:
        if op == copies_rpc.OPEN_OP:
            return VariableLostError(f"{self!r} was not made anew: {error.message}")
        if op != copies_rpc.DELETE_OP:
            self._losses[self._home, self.name] = self._attrs["uid"]
        return VariableLostError(f"all copies of {self!r} are gone: their tasks were lost, or it was deleted")


def _evaluate(link: Link, op: Op, inputs: Sequence[Array], deadline: Deadline) -> list[Array]:
    """Runs an op within the deadline. Other ops may take `op_timeout`, and wait to hear what became of their task."""
    if sum(value.nbytes for value in inputs) >= eager_rpc.MAX_MESSAGE_BYTES:
        raise OpError(Code.RESOURCE_EXHAUSTED, f"{op.name}: one message holds less than 2 GiB of inputs")
    request = link.new_request()
    operation = request.queue.add().operation
    operation.CopyFrom(op.message)
    operation.id, operation.device = eager_rpc.INLINE_OP_ID, str(cpu_of(link.task))
    for value in inputs:
        tensors.encode(value, operation.op_inputs.add().tensor)
    try:
        response = link._call(eager_rpc.ENQUEUE, request, deadline, waits=False)
    except OpError as error:
        if UNKNOWN_CONTEXT in error.message:
            link.probe(deadline, waits=False)
        raise
    with reported():
        return [tensors.decode_array(tensor) for tensor in response.queue_response[-1].tensor]


def _runs(membership: Membership, task: Task) -> bool:
    slot = membership.slots.get(task)
    return slot is not None and slot.incarnation != 0 and membership.engine(task) == "numpy"
