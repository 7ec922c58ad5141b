"""The chief's tasks, and which of them hold the copy of a `ps`. Pure."""

from __future__ import annotations

import enum
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple


class Peer(NamedTuple):
    """A slot, as the agent last described it."""

    # JOB/INDEX.
    name: str
    address: str = ""
    node: str = ""
    engine: str = ""
    incarnation: int = 0
    is_serving: bool = False
    # It is about to be stopped.
    is_draining: bool = False

    @property
    def is_ps(self) -> bool:
        """Whether it holds variables. Any other is a worker."""
        return self.name.startswith("ps/")

    @property
    def number(self) -> int:
        """Its index in its job."""
        return int(self.name.partition("/")[2])

    @property
    def device(self) -> str:
        """Its processor, as TensorFlow names it."""
        return f"/job:{self.name.partition('/')[0]}/replica:0/task:{self.number}/device:CPU:0"


class Standing(enum.Enum):
    """Whether a task still has what the chief has put there."""

    UP = enum.auto()
    # It is about to be asked.
    SUSPECT = enum.auto()
    # It does not answer, but may again.
    DOWN = enum.auto()
    GONE = enum.auto()


@dataclass(eq=False)
class Host:
    """One server process, for as long as it keeps the chief's tensors and variables."""

    peer: Peer
    standing: Standing = Standing.SUSPECT
    # A tensor that it keeps. If that is still there, so is all else.
    sentinel: Any = None
    steps_running: int = 0

    @property
    def is_up(self) -> bool:
        """Whether it is known to answer."""
        return self.standing is Standing.UP

    @property
    def is_alive(self) -> bool:
        """Whether nothing is known against it."""
        return self.standing in (Standing.UP, Standing.SUSPECT)

    @property
    def is_usable(self) -> bool:
        """Whether it may be given steps and copies."""
        return self.is_alive and not self.peer.is_draining


def holders_for(ps: Peer, hosts: Iterable[Host]) -> list[Host]:
    """Where a `ps` is copied to: the next `ps`, or else two workers, since one may be lost with it.

    Other nodes come first. Low indexes come before high ones, which are the first to be scaled away.
    """

    def preference(host: Host) -> tuple[bool, bool, bool, int]:
        peer = host.peer
        return peer.node == ps.node, not peer.is_ps, peer.number < ps.number, peer.number

    fit = sorted((each for each in hosts if each.is_usable and each.peer.name != ps.name), key=preference)
    return fit[: 1 if fit and fit[0].peer.is_ps else 2]
