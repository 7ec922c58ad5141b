"""The tasks of one context: which there are, and a link to each that it has used."""

from __future__ import annotations

import enum
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import grpc

from eagerfleet._eager.link import CLOSED, OUTAGES, Link, Terms, close_links, retry_backoff
from eagerfleet._errors import DeadlineExceededError, Error, OpError, TaskLostError
from eagerfleet_proto import rpc
from eagerfleet_proto.control.membership import Membership, Task
from eagerfleet_proto.status import Code
from eagerfleet_proto.stubs.control_pb2 import Job, Slot
from eagerfleet_proto.stubs.tf_eager_pb2 import GetStatusRequest
from eagerfleet_proto.tensorflow import eager_rpc, serverdef
from eagerfleet_proto.tensorflow.names import DeviceName
from eagerfleet_runtime.threads import spawn
from eagerfleet_runtime.timing import Deadline

TIDY_SECONDS = 0.1
MAX_PARALLEL_OPENS = 256
REMOVED = "it was removed from the cluster"


class Health(enum.Enum):
    """The result of `Context.check_health`. Each value is the status code that TensorFlow's own check gives."""

    HEALTHY = Code.OK
    DOWN = Code.UNAVAILABLE
    SILENT = Code.DEADLINE_EXCEEDED
    RESTARTED = Code.FAILED_PRECONDITION


def membership_of(addresses: Mapping[Task, str], epoch: int) -> Membership:
    """Addresses from a ServerDef, as a membership in which every task is taken to run."""
    jobs = {task.job: Job(name=task.job, size=task.number + 1) for task in sorted(addresses)}
    slots = {task: Slot(address=address, incarnation=1) for task, address in addresses.items()}
    return Membership(epoch=epoch, jobs=jobs, slots=slots)


class Fleet:
    """One context's view of the membership, with a link to each task in use.

    A task is dialled when it is first used, so a context costs nothing on the other tasks.
    """

    def __init__(self, terms: Terms) -> None:
        self.terms = terms
        self.membership = Membership()
        self._links: dict[Task, Link] = {}
        self._changed = threading.Condition()
        self._closed = threading.Event()
        self._why_closed = ""
        spawn("eagerfleet-upkeep", self._keep_tidy, on_failure=self.fail)

    @property
    def addresses(self) -> dict[Task, str]:
        """The address of each task that serves ops."""
        membership = self.membership
        known = serverdef.direct_addresses(membership)
        return {task: address for task, address in known.items() if membership.engine(task) != "command"}

    @property
    def links(self) -> list[Link]:
        """A snapshot of the links, which is safe to iterate while they change."""
        return list(self._links.values())

    def check_open(self) -> None:
        """Raises Error if the fleet was closed, or has failed."""
        if self._closed.is_set():
            raise Error(self._why_closed)

    def wait(self, condition: Callable[[Membership], object], deadline: Deadline) -> bool:
        """Waits until the membership meets `condition`. False at the deadline; raises if the fleet closes."""
        with self._changed:
            self._changed.wait_for(lambda: self._closed.is_set() or condition(self.membership), deadline.left)
            self.check_open()
            return bool(condition(self.membership))

    def slot(self, task: Task) -> Slot:
        """The task's entry in the membership. Raises OpError for a task that is not in it."""
        membership = self.membership
        if (slot := membership.slots.get(task)) is None:
            jobs = ", ".join(f"{job.size} of {name}" for name, job in sorted(membership.jobs.items()))
            raise OpError(Code.INVALID_ARGUMENT, f"{task.tf_name} is not in the cluster, which has {jobs or 'no task'}")
        return slot

    def first_task(self, name: DeviceName) -> Task:
        """The first task that serves ops and fits a partial name."""
        membership = self.membership
        for job in sorted(membership.jobs, key=lambda job: (job != "worker", job)):
            if name.job in (None, job):
                for number in range(membership.jobs[job].size):
                    task = Task(job, number)
                    is_match = name.task in (None, number) and task in membership.slots
                    # A job that is asked for by name is not skipped, so that the op's error names its task.
                    if is_match and (name.job == job or membership.engine(task) != "command"):
                        return task
        raise OpError(Code.INVALID_ARGUMENT, f"no task that serves ops matches {str(name) or 'any device'}")

    def link(self, task: Task, deadline: Deadline | None = None) -> Link:
        """An open link to the task's engine. Waits for a successor while the slot has none."""
        link = self._links.get(task)
        if link is not None and link.devices and not link.loss:
            return link
        deadline = Deadline(self.terms.timeout) if deadline is None else deadline
        backoff = retry_backoff()
        while True:
            link = self._dial(task, deadline)
            with suppress(TaskLostError):
                if self._open(link, deadline):
                    return link
                self._closed.wait(min(backoff.next(), deadline.left))

    def running_link(self, task: Task, deadline: Deadline) -> Link | None:
        """Like `link`, but returns None where that would wait for a successor."""
        with self._changed:
            if not self.membership.slots.get(task, Slot()).incarnation:
                return None
            link = self._dial(task, deadline)
        return link if link.devices or self._open(link, deadline) else None

    def adopt(self, membership: Membership) -> None:
        """Switches to a newer membership, and ends the links to tasks that it replaces or removes. Never blocks."""
        with self._changed:
            self.membership = membership
            for link in self.links:
                old, new = link.slot, membership.slots.get(link.task)
                if new is None or (new.member, new.address) != (old.member, old.address):
                    self._links.pop(link.task).end(REMOVED if new is None else new.loss or "it was replaced")
                elif new.incarnation != old.incarnation:
                    link.slot = new
                    spawn("eagerfleet-probe", partial(_end_if_stale, link, new.loss), on_failure=self.fail)
            self._changed.notify_all()

    def impose(
        self, addresses: Mapping[Task, str], deadline: Deadline, retries: int, *, clears_others: bool = False
    ) -> None:
        """Switches to the tasks of a ServerDef, and opens the context on each. If one fails, nothing changes."""
        membership = membership_of(addresses, self.membership.epoch + 1)
        joined: dict[Task, Link] = {}

        def join(task: Task) -> None:
            if (link := self._links.get(task)) and link.devices and link.slot.address == addresses[task]:
                with suppress(TaskLostError):
                    _retry(lambda: link.probe(deadline, waits=True), retries, deadline)
                    return
            fresh = joined[task] = Link(task, membership.slots[task], self.terms)
            _retry(lambda: fresh.open(deadline, addresses, clears_others=clears_others), retries, deadline)

        with ThreadPoolExecutor(MAX_PARALLEL_OPENS) as pool:
            outcomes = {task: pool.submit(join, task) for task in sorted(addresses)}
        if failures := {task: error for task, outcome in outcomes.items() if (error := outcome.exception())}:
            close_links(list(joined.values()), CLOSED)
            raise _not_joined(failures, deadline.seconds)
        with self._changed:
            outgoing = [link for link in self.links if link.task in joined or link.task not in addresses]
            self._links = {link.task: link for link in self.links if link not in outgoing} | joined
            self.membership = membership
            self._changed.notify_all()
        # A server that only changed its name or its address has just been given this context again.
        for link in outgoing:
            if link.task in addresses or link.slot.address in addresses.values():
                link.end("it was replaced")
        close_links(outgoing, REMOVED)
        for link in self.links:
            link.meet((), addresses)

    def health(self, task: Task, timeout: float) -> Health:
        """Probes a task on a new connection. A `command` task is judged by the membership alone."""
        slot = self.slot(task)
        if not slot.incarnation or slot.is_finished:
            return Health.DOWN
        if self.membership.engine(task) == "command":
            return Health.HEALTHY
        # A new connection gives up after this long, which would make a silent task look like one that is down.
        options = dict(eager_rpc.CHANNEL_OPTIONS) | {rpc.CONNECT_TIMEOUT: int(timeout * 1000) + 60_000}
        try:
            with grpc.insecure_channel(self.terms.route(slot.address), list(options.items())) as channel:
                status = eager_rpc.GET_STATUS.on(channel)(GetStatusRequest(), timeout)
        except grpc.RpcError as error:
            return Health.SILENT if error.code() == grpc.StatusCode.DEADLINE_EXCEEDED else Health.DOWN
        link = self._links.get(task)
        known = {device.incarnation for device in link.devices.values()} if link else set()
        is_same = not known or not known.isdisjoint(device.incarnation for device in status.device_attributes)
        return Health.HEALTHY if is_same else Health.RESTARTED

    def fail(self, error: Exception) -> None:
        """Closes the fleet because background work that it depends on has failed. Later calls name the error."""
        self.close(f"{CLOSED}: {error}" if isinstance(error, Error) else f"{CLOSED} after an internal error: {error!r}")

    def close(self, why: str = CLOSED) -> None:
        """Frees the context on every task. Calls that are under way, and later ones, raise Error."""
        with self._changed:
            self._why_closed = self._why_closed or why
            self._closed.set()
            links, self._links = self.links, {}
            self._changed.notify_all()
        close_links(links, self._why_closed)

    def _dial(self, task: Task, deadline: Deadline) -> Link:
        with self._changed:
            self.wait(
                lambda now: task not in now.slots or now.slots[task].incarnation or self._runs_command(task), deadline
            )
            slot = self.slot(task)
            if self._runs_command(task):
                raise OpError(Code.INVALID_ARGUMENT, f"{task.tf_name} runs a command, and serves no ops")
            if not slot.incarnation and slot.loss:
                raise TaskLostError(task.tf_name, f"{slot.loss}; no successor came in {self.terms.timeout:g} s")
            if not slot.incarnation:
                raise DeadlineExceededError(f"{task.tf_name} did not start in {self.terms.timeout:g} s")
            if task not in self._links or self._links[task].loss:
                self._links[task] = Link(task, slot, self.terms)
            return self._links[task]

    def _runs_command(self, task: Task) -> bool:
        return self.membership.engine(task) == "command"

    def _open(self, link: Link, deadline: Deadline) -> bool:
        """False if the connection broke, and another try may do better."""
        try:
            link.open(deadline, {} if self.terms.is_followed else self.addresses)
        except OpError as error:
            if deadline.has_passed or error.code == Code.DEADLINE_EXCEEDED:
                raise _not_joined({link.task: error}, self.terms.timeout) from None
            if error.code not in OUTAGES:
                raise
            return False
        return True

    def _keep_tidy(self) -> None:
        while not self._closed.wait(TIDY_SECONDS):
            for link in self.links:
                link.tidy()


def _end_if_stale(link: Link, loss: str) -> None:
    """Ends a link to an engine that has restarted. It asks first, as the link may be to the new engine."""
    try:
        link.probe(Deadline(link.terms.timeout), waits=False)
    except Error:
        link.end(loss or "it restarted")


def _retry(attempt: Callable[[], None], retries: int, deadline: Deadline) -> None:
    backoff = retry_backoff()
    for _ in range(retries):
        with suppress(OpError):
            return attempt()
        time.sleep(min(backoff.next(), deadline.left))
    return attempt()


def _not_joined(failures: Mapping[Task, BaseException], timeout: float) -> BaseException:
    """The error to raise for tasks that did not join. An unexpected one is passed on, not reported as a timeout."""
    for error in failures.values():
        if not isinstance(error, Error):
            return error
    names = ", ".join(task.tf_name for task in failures)
    for error in failures.values():
        if isinstance(error, OpError) and error.code != Code.DEADLINE_EXCEEDED:
            return OpError(error.code, f"{names} did not join: {error.message}")
    return DeadlineExceededError(f"{names} did not answer in {timeout:g} s")
