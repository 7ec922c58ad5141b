"""Members, which are pods or local processes, and the slots that they hold."""

import enum
from dataclasses import dataclass, replace
from typing import Self

from eagerfleet_operator.state.launch import COORDINATOR
from eagerfleet_operator.state.reasons import Cause
from eagerfleet_operator.state.training import Following
from eagerfleet_proto.control.membership import Task


class MemberState(enum.StrEnum):
    """The states of a member before it is `Stopping`. It passes through them in order, unless its job shrinks."""

    # Its agent has not been heard yet.
    STARTING = "Starting"
    # It has registered, and can be given a slot once it is warm.
    STANDBY = "Standby"
    # It holds a slot, or serves as the coordinator.
    HOLDING = "Holding"


@dataclass(frozen=True, slots=True)
class Stopping:
    """A member's last state. The coordinator refuses it, and its pod is deleted, with until `deadline` to exit."""

    cause: Cause
    deadline: float


@dataclass(frozen=True, slots=True)
class Member:
    """One pod or process. Its name is never used twice."""

    name: str
    job: str
    # The digest of its `Launch`.
    launch: str
    created_at: float
    state: MemberState | Stopping = MemberState.STARTING
    # The slot that it was created for, if any.
    target_index: int | None = None
    # The attempt in which it was seated.
    attempt: int = 0
    # Nodes that are lost or about to go, which its pod must keep off.
    avoids: tuple[str, ...] = ()
    # Empty until it has registered.
    agent_address: str = ""
    # That of the server which it ran in a slot that its job has given up. It is no good for any other.
    former_incarnation: int | None = None

    @property
    def is_coordinator(self) -> bool:
        """Whether it runs the coordinator, and not an agent."""
        return self.job == COORDINATOR

    @property
    def is_stopping(self) -> bool:
        """Whether it has been retired."""
        return isinstance(self.state, Stopping)

    @property
    def is_standby(self) -> bool:
        """Whether it is a spare, or on its way to a slot."""
        return self.state in (MemberState.STARTING, MemberState.STANDBY) and not self.is_coordinator

    def registered(self, address: str) -> Self:
        """After it was first heard."""
        state = MemberState.HOLDING if self.is_coordinator else MemberState.STANDBY
        return replace(self, state=state, agent_address=address)


@dataclass(frozen=True, slots=True)
class Grace:
    """The time between telling a slot's command to stop, and knowing that it has. No other may start meanwhile."""

    cause: Cause
    # The first epoch that tells its agent.
    epoch: int
    # When it is killed. None until its agent has heard of this, or its pod is being deleted.
    deadline: float | None = None
    # There is no time to save, and its agent cannot be relied on to kill it, so its pod is deleted.
    is_forced: bool = False
    is_over: bool = False


@dataclass(frozen=True, slots=True)
class Drain:
    """The time in which a chief finishes with a task that is about to be stopped."""

    # The first epoch that tells the chief.
    epoch: int
    deadline: float


@dataclass(frozen=True, slots=True)
class Slot:
    """A job's index, and the member that holds it. `Slot` in control.proto explains the fields that agents see."""

    job: str
    index: int
    member: str = ""
    address: str = ""
    agent_address: str = ""
    node: str = ""
    incarnation: int = 0
    loss: str = ""
    stable_port: int = 0
    is_leaving: bool = False
    is_finished: bool = False
    failed_at: tuple[float, ...] = ()
    exits_counted: int = 0
    pauses_lifted: int = 0
    # The standby that is being given the holder's copies of variables.
    successor: str = ""
    successor_incarnation: int = 0
    successor_address: str = ""
    # How often an engine has started in this slot, in any member.
    starts: int = 0
    # The first epoch that named this incarnation.
    started_epoch: int = 0
    vacant_since: float | None = None
    is_replacement_asked: bool = False
    grace: Grace | None = None
    drain: Drain | None = None
    # Of this incarnation, if it is such a chief.
    following: Following | None = None
    # A program in this slot has held an `Elastic` state.
    has_had_state: bool = False
    # The first step of this incarnation has been accounted for.
    has_stepped: bool = False
    # A failure that ends the Cluster, unless it turns out that another task's loss caused it.
    fatal_failure: Cause | None = None

    @property
    def task(self) -> Task:
        """Its job and index."""
        return Task(self.job, self.index)

    @property
    def restarts(self) -> int:
        """The starts after the first."""
        return max(self.starts - 1, 0)

    @property
    def is_stopping(self) -> bool:
        """Whether its command has been told to stop."""
        return self.grace is not None

    @property
    def is_being_killed(self) -> bool:
        """Whether its holder has been given up, and only the end of its pod is awaited."""
        return self.grace is not None and self.grace.is_forced

    @property
    def has_stopped(self) -> bool:
        """Whether it has no holder, or one whose command has ended for the present."""
        return not self.member or self.is_finished or (self.grace is not None and self.grace.is_over)

    @property
    def is_active(self) -> bool:
        """Whether it should have a running task."""
        return not self.is_finished and not self.is_leaving

    def seated(self, member: Member, node: str, exits_so_far: int) -> Self:
        """With a new holder. The exits that the member had as a standby are not charged to the slot."""
        return replace(
            self,
            member=member.name,
            agent_address=member.agent_address,
            node=node,
            exits_counted=exits_so_far,
            vacant_since=None,
        )

    def succeeded_by(self, member: str = "", incarnation: int = 0, address: str = "") -> Self:
        """With this successor named, or with none."""
        return replace(self, successor=member, successor_incarnation=incarnation, successor_address=address)

    def vacated(self, loss: str, now: float) -> Self:
        """Without its holder."""
        if self.is_finished:
            return replace(self, member="")
        return replace(
            self.stopped(loss),
            member="",
            agent_address="",
            node="",
            exits_counted=0,
            pauses_lifted=0,
            vacant_since=now,
            is_replacement_asked=False,
            drain=None,
            grace=None,
        )

    def started(self, incarnation: int, epoch: int) -> Self:
        """With a new start of its engine, which `epoch` will announce."""
        fresh = replace(self, has_stepped=False, following=None)
        return replace(fresh, incarnation=incarnation, starts=self.starts + 1, started_epoch=epoch)

    def stopped(self, loss: str) -> Self:
        """With no engine running."""
        return replace(self, incarnation=0, loss=loss, following=None)

    def finished(self) -> Self:
        """After its command has exited 0."""
        return replace(self.stopped("its command finished"), is_finished=True, grace=None)

    def charged(self, failed_at: tuple[float, ...], fatal_failure: Cause | None) -> Self:
        """With these failures counted against its budget."""
        return replace(self, failed_at=failed_at, fatal_failure=fatal_failure)
