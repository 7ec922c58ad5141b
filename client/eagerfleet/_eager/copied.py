"""A variable with copies, from the client's side: each op goes to the task that leads it now, until one answers."""

import itertools
import secrets
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from eagerfleet._eager import remote
from eagerfleet._eager.dispatch import Dispatcher
from eagerfleet._eager.lanes import Pending
from eagerfleet._eager.link import OUTAGES
from eagerfleet._eager.op import Op
from eagerfleet._eager.tensor import LOCAL, Tensor
from eagerfleet._eager.variable import Variable
from eagerfleet._errors import DeadlineExceededError, Error, OpError, TaskLostError, VariableLostError
from eagerfleet_proto.control import copies_rpc
from eagerfleet_proto.control.membership import Membership, Task
from eagerfleet_proto.status import Code
from eagerfleet_proto.tensorflow.names import cpu_of
from eagerfleet_proto.tensorflow.tensors import Array
from eagerfleet_runtime.timing import Deadline

# How long to wait for this client's membership, when a task names a leader that it does not show.
CATCH_UP_SECONDS = 0.05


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
        value = self._fetched(initial)
        self._attrs["uid"] = int(self._ask(copies_rpc.OPEN_OP, [value], copies=copies, client=self._client)[0])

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
            with self._updating:
                sequence = next(self._sequence)
                return self._ask(copies_rpc.UPDATE_OP, inputs, update=op, client=self._client, sequence=sequence)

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

    def _ask(self, name: str, inputs: Sequence[Array], **attrs: Any) -> list[Array]:
        fleet = self._fleet
        deadline = Deadline(fleet.terms.timeout)
        is_repeat, obstacle = False, "no `numpy` task runs"
        while not deadline.has_passed:
            membership = fleet.membership
            op = Op(name, self._attrs | attrs | {"epoch": membership.epoch, "is_repeat": is_repeat}, ())
            task = self._choose(membership)
            try:
                if task is not None and (link := fleet.running_link(task, deadline)):
                    is_repeat = True
                    outputs = remote.evaluate(link, op, inputs, cpu_of(task))
                    self._leader = task
                    return outputs
            except TaskLostError as error:
                obstacle = str(error)
                continue
            except OpError as error:
                obstacle = self._follow(error)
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

    def _follow(self, error: OpError) -> str:
        """Takes the way that an error points to, or raises it."""
        if error.code == Code.DATA_LOSS:
            raise VariableLostError(
                f"all copies of {self!r} are gone: their tasks were lost, or it was deleted"
            ) from None
        if task := copies_rpc.referred_task(error.code, error.message):
            self._leader = task
        elif error.code not in OUTAGES:
            raise error
        return error.message


def _runs(membership: Membership, task: Task) -> bool:
    slot = membership.slots.get(task)
    return slot is not None and slot.incarnation != 0 and membership.engine(task) == "numpy"
