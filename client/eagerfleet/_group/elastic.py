"""Training steps on a replicated state, which go on when members are lost or added."""

import logging
import threading
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from types import MappingProxyType

import numpy as np
from numpy.typing import ArrayLike

from eagerfleet._cluster.agent import report_state
from eagerfleet._cluster.beat import beat
from eagerfleet._errors import CollectiveError, Error, MembershipChanged, StateLostError
from eagerfleet._group.collectives import LEFT, Array
from eagerfleet._group.group import Group
from eagerfleet_runtime.threads import spawn
from eagerfleet_runtime.timing import Deadline

log = logging.getLogger(__name__)

BEAT_SECONDS = 0.1

State = Mapping[str, Array]
Step = Callable[[int, State], Mapping[str, ArrayLike]]


class Elastic:
    """A state that every member of a group holds alike, and the number of steps that made it.

    A step counts if any survivor finished it. After a change the members compare step numbers, and whoever is behind,
    or new, takes the state from one who is ahead. So a step needs no vote, and costs nothing while all is well.

    After a run, the end of the group's `with` block waits for all members. If one is lost while it saves the result,
    its successor therefore still gets the final state.
    """

    def __init__(self, group: Group, state: Mapping[str, ArrayLike], step: int = 0) -> None:
        """`state` and `step` are used only if no peer is under way. Then the highest step wins, and the lowest rank."""
        self.step = step
        self._state = _freeze({name: np.array(value) for name, value in state.items()})
        self._group = group
        self._layout = _layout(self._state)
        # The id of the last group that agreed on the state. Until one has, the state is only this member's proposal.
        self._agreed_in = b""
        # The highest `until` that any member had at that agreement.
        self._horizon = 0
        self._is_state_lost = False
        # Whether a step was started and not finished. The peers may have finished it, and be a step ahead.
        self._is_in_step = False

    @property
    def state(self) -> State:
        """The arrays after `step` steps, read-only. Raises StateLostError if the run was finished without this task."""
        if self._is_state_lost:
            raise StateLostError(
                "the tasks that finished this run have exited, and its final state went with them: "
                "save it inside the group's `with` block, where they keep it for a successor"
            )
        return self._state

    def run(self, take_step: Step, until: int) -> Iterator[int]:
        """Calls `take_step(step, state)` for the next state, and yields `self.step` after each step that counted.

        Ends when all members have reached `until`; or at once, for a newcomer whose peers have finished and exited.
        """
        group, goes_on = self._group, True
        group._before_leaving = None
        if self._is_in_step and self._agreed_in == group._lineup.id:
            group.abort(f"its step {self.step} failed")
        while goes_on:
            before = self.step if self._agreed_in else None
            try:
                if self._agreed_in != group._lineup.id:
                    goes_on = self._agree(until)
                elif self.step < until:
                    self._advance(take_step)
                else:
                    # A peer may still need the state. One with a higher `until` has it, and is at its next step.
                    if self._horizon <= until:
                        group.barrier()
                        group._before_leaving = partial(self._stay_for_successors, until)
                    goes_on = False
            except MembershipChanged:
                group.regroup()
            if before is not None and self.step > before:
                yield self.step

    def _advance(self, take_step: Step) -> None:
        self._group.check()
        self._is_in_step = True
        state = _freeze(take_step(self.step, self._state))
        if _layout(state) != self._layout:
            was, now = _describe(self._state), _describe(state)
            raise CollectiveError(f"step {self.step} turned the state from {was} into {now}")
        self._state, self.step, self._is_in_step = state, self.step + 1, False

    def _agree(self, until: int) -> bool:
        """Brings all members to the furthest state. False if others finished the run, and took the state with them."""
        group, described = self._group, _describe(self._state)
        offer = np.array([bool(self._agreed_in), self.step, until, zlib.crc32(described.encode())], np.int64)
        offers = group.all_gather(offer)
        if (offers[:, 3] != offer[3]).any():
            raise CollectiveError(f"the members' states differ in names, types or shapes; this one has {described}")
        standings, horizon = offers[:, :2].tolist(), int(offers[:, 2].max())
        is_under_way, step = best = max(standings)
        # A state that was given at the last step, as from a final checkpoint, needs no peer.
        self._is_state_lost = not is_under_way and group._lineup.has_finished_tasks and step < horizon
        if self._is_state_lost:
            return False
        if not is_under_way or min(standings) != best:
            root = standings.index(best)
            self._state = _freeze({name: group.broadcast(self._state[name], root) for name in sorted(self._state)})
        self.step, self._agreed_in, self._horizon, self._is_in_step = step, group._lineup.id, horizon, False
        # A planned replacement of a peer waits for this.
        report_state()
        return True

    def _stay_for_successors(self, until: int) -> None:
        """Hands the final state to any successor until all members are leaving. Our work is done, so it never fails."""
        group = self._group
        deadline = Deadline(group._timeout)
        try:
            with _beating():
                while True:
                    try:
                        return self._leave_together(until)
                    except MembershipChanged as change:
                        if str(change).endswith(LEFT):
                            return None
                    group.regroup(timeout=deadline.left)
        except CollectiveError:
            log.debug("leaving the group, in which another member goes on working")
        except Error as error:
            log.warning("no longer keeping the final state for a successor: %s", error)

    def _leave_together(self, until: int) -> None:
        """Makes the calls that a successor's `run` makes, if there is one, and then waits for it to leave."""
        group = self._group
        if self._agreed_in != group._lineup.id:
            self._agree(until)
            if self._horizon > until:
                return
            group.barrier()
        group._collectives.leave()


@contextmanager
def _beating() -> Iterator[None]:
    """Reports progress throughout a bounded wait for peers, so that a `progressTimeout` does not end it."""
    is_over = threading.Event()

    def keep_beating() -> None:
        while not is_over.wait(BEAT_SECONDS):
            beat()

    # Without beats the task is restarted as hung, so a failure here leaves nobody waiting.
    spawn("eagerfleet-beat", keep_beating, on_failure=lambda _: None)
    try:
        yield
    finally:
        is_over.set()


def _freeze(state: Mapping[str, ArrayLike]) -> State:
    """Read-only views: a step that is cut short must leave the state as it was."""
    return MappingProxyType({name: _frozen(np.asarray(value)) for name, value in state.items()})


def _frozen(array: Array) -> Array:
    if array.flags.writeable and not array.flags.owndata:
        # It may be part of a buffer that the next step writes to.
        array = array.copy()
    array.flags.writeable = False
    return array.view()


def _layout(state: State) -> dict[str, object]:
    return {name: (array.dtype, array.shape) for name, array in state.items()}


def _describe(state: State) -> str:
    return ", ".join(f"{name}: {state[name].dtype}{list(state[name].shape)}" for name in sorted(state))
