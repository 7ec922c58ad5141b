"""The group of a `command` task: forms it through the coordinator, and ends it when its job changes."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable
from typing import Literal, Self

from numpy.typing import ArrayLike

from eagerfleet._cluster.endpoint import Endpoint, find_endpoint
from eagerfleet._cluster.follower import Follower
from eagerfleet._coordination.calls import CoordinatorCalls, deadline_after
from eagerfleet._coordination.client import call
from eagerfleet._errors import DeadlineExceededError, Error, MembershipChanged
from eagerfleet._group.collectives import LEFT, Array, Collectives
from eagerfleet._group.linking import Credentials, Linker
from eagerfleet._group.mesh import Mesh
from eagerfleet._group.recycler import Recycler
from eagerfleet_proto.control import tokens
from eagerfleet_proto.control.coordination_rpc import JOIN
from eagerfleet_proto.control.membership import Membership, Task
from eagerfleet_proto.stubs.coordination_pb2 import JoinRequest, Lineup
from eagerfleet_runtime.timing import Backoff, Deadline

DEFAULT_TIMEOUT = 600.0
MIN_LINKING_SECONDS = 5.0


def join(*, timeout: float = DEFAULT_TIMEOUT) -> Group:
    """Forms a group with the other tasks of this `command` job, and waits until all have joined.

    `timeout` bounds that wait, each `regroup()`, and how long a collective waits for a member that does nothing.
    """
    endpoint, host = find_endpoint(), os.environ.get("EAGERFLEET_HOST")
    if not host or not tokens.is_member(tokens.subject_of(endpoint.token)):
        raise Error("join() works only inside a `command` task; from outside, use connect()")
    return Group(endpoint, host, timeout)


def find_change(lineup: Lineup, membership: Membership) -> str:
    """Why the group no longer matches its job, if it does not."""
    if membership.epoch <= lineup.epoch:
        return ""
    for peer in lineup.peers:
        task = Task(lineup.job, peer.index)
        slot = membership.slots.get(task)
        if slot is None or slot.is_leaving:
            return f"{task} was scaled away"
        # A finished member's data may still be in transit. Its closed sockets end the group after that.
        if slot.incarnation != peer.incarnation and not slot.is_finished:
            return f"{task} was lost: {slot.loss or 'it was restarted'}"
    indices = {peer.index for peer in lineup.peers}
    for task in membership.tasks(lineup.job):
        slot = membership.slots[task]
        if not (task.number in indices or slot.is_leaving or slot.is_finished):
            return f"{task} was added"
    return ""


class Group:
    """The tasks of one job, connected to each other for collective calls. `join` makes one.

    All members make the same calls in the same order; only `abort` and `close` may come from other threads. A call
    returns its whole result in a new array, or raises. It changes its input only if told to.
    """

    def __init__(self, endpoint: Endpoint, host: str, timeout: float) -> None:
        if not timeout > 0:
            raise ValueError(f"{timeout} is not a timeout")
        self._host = host
        self._timeout = timeout
        self._member = tokens.subject_of(endpoint.token)
        self._lock = threading.Lock()
        self._is_closed = False
        self._failure = ""
        # Runs at the normal end of the `with` block. A finished `Elastic` sets it, to keep its state available.
        self._before_leaving: Callable[[], None] | None = None
        self._membership = Membership()
        self._lineup = Lineup()
        self._collectives = Collectives(Mesh(0, ["this task"], {}, timeout))
        self._calls = CoordinatorCalls(endpoint)
        self._follower = Follower(endpoint, self._on_membership, self._on_follower_failure)
        try:
            self.regroup()
        except BaseException:
            self.close()
            raise

    @property
    def rank(self) -> int:
        """This member's position, from 0, in the order of task indices. `regroup` may change it."""
        return self._collectives.mesh.rank

    @property
    def size(self) -> int:
        """The number of members. `regroup` may change it."""
        return self._collectives.mesh.size

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is not None:
            # Peers that wait to leave must expect a successor, so this is not announced as leaving.
            self._leave(f"stopped with {kind.__name__}")
        try:
            if kind is None and self._before_leaving and not self._is_closed:
                self._before_leaving()
        finally:
            self.close()

    def all_reduce(
        self, array: ArrayLike, op: Literal["sum", "mean", "prod", "min", "max"] = "sum", *, in_place: bool = False
    ) -> Array:
        """Combines all members' arrays, element by element. Every member gets the same bits.

        With `in_place` the result overwrites `array`. If that call fails, the array may hold a part of the result.
        """
        return self._collectives.all_reduce(array, op, in_place=in_place)

    def broadcast(self, array: ArrayLike, root: int = 0) -> Array:
        """The root's array. The others pass one of the same shape and type."""
        return self._collectives.broadcast(array, root)

    def all_gather(self, array: ArrayLike) -> Array:
        """The members' arrays, stacked by rank along a new first axis."""
        return self._collectives.all_gather(array)

    def barrier(self) -> None:
        """Waits until every member has called it."""
        self._collectives.barrier()

    def send(self, array: ArrayLike, to: int, key: str = "") -> None:
        """Sends an array to the member of rank `to`. For a large array, it waits until that member reads it."""
        self._collectives.send(array, to, key)

    def receive(self, source: int, key: str = "") -> Array:
        """The oldest array that `source` has sent under `key`."""
        return self._collectives.receive(source, key)

    def check(self) -> None:
        """Raises MembershipChanged if the group is known to have ended. It sends nothing."""
        self._collectives.mesh.check()

    def abort(self, reason: str = "") -> None:
        """Makes all members' calls raise MembershipChanged until they regroup."""
        mesh = self._collectives.mesh
        mesh.sever(f"{mesh.names[mesh.rank]} aborted the group" + (f": {reason}" if reason else ""))

    def regroup(self, *, timeout: float | None = None) -> None:
        """Leaves this group, and waits for the next whole one. Rank and size may change."""
        self._leave("has regrouped")
        deadline = deadline_after(self._timeout if timeout is None else timeout)
        backoff = Backoff(0.01, 0.1)
        while not self._failure:
            try:
                return self._form(deadline)
            except MembershipChanged as change:
                if deadline.has_passed:
                    raise DeadlineExceededError(f"no group formed in time: {change}") from None
            time.sleep(min(backoff.next(), deadline.left))
        raise Error(self._failure)

    def close(self) -> None:
        """Leaves the group for good. The other members' calls that need this one raise MembershipChanged."""
        with self._lock:
            self._is_closed = True
        self._leave(LEFT)
        self._calls.close()
        self._follower.close()

    def _leave(self, how: str) -> None:
        mesh = self._collectives.mesh
        mesh.close(f"{mesh.names[mesh.rank]} {how}")

    def _form(self, deadline: Deadline) -> None:
        with Linker(self._host) as linker:
            lineup = call(self._calls, JOIN, JoinRequest(address=linker.address), deadline)
            membership = self._follower.wait(lambda seen: seen.epoch >= lineup.epoch, deadline.left)
            if membership is None or self._member not in membership.holders:
                raise MembershipChanged("the membership does not show this task")
            tasks = [Task(lineup.job, peer.index) for peer in lineup.peers]
            rank = tasks.index(membership.holders[self._member])
            # A member may never have got the lineup, if the coordinator died while handing it out.
            linking = Deadline(max(membership.settings.failure_timeout, MIN_LINKING_SECONDS))

            def check() -> None:
                if change := find_change(lineup, self._membership):
                    raise MembershipChanged(change)
                if self._is_closed or linking.has_passed or deadline.has_passed:
                    raise MembershipChanged("some members did not connect")

            lower = {peer: lineup.peers[peer].address for peer in range(rank)}
            links = linker.link(Credentials(self._follower.peer_key, lineup.id), rank, len(tasks), lower, check)
        mesh = Mesh(rank, [str(task) for task in tasks], links, self._timeout)
        with self._lock:
            self._lineup, self._collectives = lineup, Collectives(mesh, Recycler().empty)
            change = (
                "the group is closed" if self._is_closed else self._failure or find_change(lineup, self._membership)
            )
        if change:
            mesh.close(change)
            raise MembershipChanged(change)

    def _on_membership(self, membership: Membership) -> None:
        with self._lock:
            self._membership = membership
            if change := find_change(self._lineup, membership):
                self._collectives.mesh.sever(change)

    def _on_follower_failure(self, error: Error) -> None:
        """Ends the group, which would no longer hear of lost members. `regroup` then raises the error."""
        with self._lock:
            self._failure = str(error)
            self._collectives.mesh.sever(self._failure)
