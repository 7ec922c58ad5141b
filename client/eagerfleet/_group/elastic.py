"""Steps on a replicated state that go on through the loss of members."""

import zlib
from collections.abc import Callable, Iterator, Mapping
from types import MappingProxyType

import numpy as np
from numpy.typing import ArrayLike

from eagerfleet._errors import CollectiveError, MembershipChanged
from eagerfleet._group.collectives import Array
from eagerfleet._group.group import Group

State = Mapping[str, Array]
Step = Callable[[int, State], Mapping[str, ArrayLike]]


class Elastic:
    """A state that every member holds alike, and the number of steps that made it.

    A step counts if any survivor finished it. After a change the members compare step numbers, and whoever is behind,
    or new, takes the state from one who is ahead. So a step needs no vote, and costs nothing while all is well.
    """

    def __init__(self, group: Group, state: Mapping[str, ArrayLike], step: int = 0) -> None:
        """`state` and `step` are used only if no peer is under way. Then the highest step wins, and the lowest rank."""
        self.state = _freeze(state)
        self.step = step
        self._group = group
        self._layout = _layout(self.state)
        # The last group that agreed on the state. Before the first, it is only this member's proposal.
        self._agreed_in = b""
        # The furthest `until` that a member was running to then.
        self._horizon = 0

    def run(self, take_step: Step, until: int) -> Iterator[int]:
        """Calls `take_step(step, state)` for the next state, and yields `self.step` after each step that counted.

        Ends when all members have reached `until`; or at once, for a newcomer whose peers have all finished.
        """
        group, goes_on = self._group, True
        while goes_on:
            before = self.step if self._agreed_in else None
            try:
                if self._agreed_in != group._lineup.id:
                    goes_on = self._agree(until)
                elif self.step < until:
                    self._advance(take_step)
                else:
                    # Nobody leaves while another may still need the state, unless the others have gone ahead already.
                    if self._horizon <= until:
                        group.barrier()
                    goes_on = False
            except MembershipChanged:
                group.regroup()
            if before is not None and self.step > before:
                yield self.step

    def _advance(self, take_step: Step) -> None:
        self._group.check()
        state = _freeze(take_step(self.step, self.state))
        if _layout(state) != self._layout:
            was, now = _describe(self.state), _describe(state)
            raise CollectiveError(f"step {self.step} turned the state from {was} into {now}")
        self.state, self.step = state, self.step + 1

    def _agree(self, until: int) -> bool:
        """False if the work was finished by others, and the state has gone with them."""
        group, described = self._group, _describe(self.state)
        offer = np.array([bool(self._agreed_in), self.step, until, zlib.crc32(described.encode())], np.int64)
        offers = group.all_gather(offer)
        if (offers[:, 3] != offer[3]).any():
            raise CollectiveError(f"the members' states differ in names, types or shapes; this one has {described}")
        standings = offers[:, :2].tolist()
        is_under_way, step = best = max(standings)
        if not is_under_way and group._lineup.has_finished_tasks:
            return False
        if not is_under_way or min(standings) != best:
            root = standings.index(best)
            self.state = _freeze({name: group.broadcast(self.state[name], root) for name in sorted(self.state)})
        self.step, self._agreed_in, self._horizon = step, group._lineup.id, int(offers[:, 2].max())
        return True


def _freeze(state: Mapping[str, ArrayLike]) -> State:
    """Read-only views: a step that is cut short must leave the state as it was."""
    views = {name: np.asarray(value).view() for name, value in state.items()}
    for view in views.values():
        view.flags.writeable = False
    return MappingProxyType(views)


def _layout(state: State) -> dict[str, object]:
    return {name: (array.dtype, array.shape) for name, array in state.items()}


def _describe(state: State) -> str:
    return ", ".join(f"{name}: {state[name].dtype}{list(state[name].shape)}" for name in sorted(state))
