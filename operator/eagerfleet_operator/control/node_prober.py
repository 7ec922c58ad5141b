"""Finds dead nodes, by having several observers knock at those on which no member is heard in time."""

import asyncio
import contextlib
import enum
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import grpc

from eagerfleet_operator.state.members import Member
from eagerfleet_operator.state.observed import Pod
from eagerfleet_operator.state.record import Record
from eagerfleet_proto import rpc
from eagerfleet_proto.control import contact, ports, tokens
from eagerfleet_proto.stubs.control_pb2 import KnockRequest
from eagerfleet_runtime import tls
from eagerfleet_runtime.authority import Authority
from eagerfleet_runtime.knock import knock
from eagerfleet_runtime.tasks import Background, background, woken

MAX_NODES = 64
MAX_TARGETS = 2
MAX_WITNESSES = 3


class Verdict(enum.Enum):
    """What knocking at a node found."""

    LIVE = enum.auto()
    # We got no answer, and no witness could be asked. The fault may be in our own network.
    SILENT = enum.auto()
    DEAD = enum.auto()


@dataclass(frozen=True, slots=True)
class Suspicion:
    """Where to knock for one node, and the members on other nodes that are to knock too."""

    addresses: tuple[str, ...]
    witnesses: tuple[Member, ...]


def suspicions(
    record: Record, pods: Mapping[str, Pod], late: Collection[str], punctual: Collection[str]
) -> dict[str, Suspicion]:
    """By node. `late` and `punctual` name members, of which those that the operator has no news of are in neither."""
    if not late and not record.lost_nodes:
        return {}
    by_node = defaultdict(list)
    for member in record.members:
        pod = pods.get(member.name)
        if member.agent_address and not member.is_stopping and pod and pod.node and not pod.ending:
            by_node[pod.node].append(member)
    suspects = [
        node
        for node, members in by_node.items()
        if not any(each.name in punctual for each in members)
        and (node in record.lost_nodes or any(each.name in late for each in members))
    ]
    agents = {
        node: member
        for node in sorted(by_node.keys() - set(suspects))
        for member in by_node[node]
        if not member.is_coordinator and member.name not in late
    }
    witnesses = tuple(agents.values())[:MAX_WITNESSES]
    return {node: Suspicion(_addresses(by_node[node]), witnesses) for node in suspects[:MAX_NODES]}


def _addresses(members: list[Member]) -> tuple[str, ...]:
    """A port that listens, which no firewall blocks, and a closed one, whose queue a frozen process cannot fill."""
    listening = [each.agent_address for each in members[:MAX_TARGETS]]
    return (*listening, *(rpc.join_address(rpc.split_address(each)[0], ports.CLOSED) for each in listening))


class NodeProber:
    """Knocks at suspect nodes again and again, and wakes the loop when a verdict changes."""

    def __init__(self, authority: Authority, changed: asyncio.Event, tasks: Background) -> None:
        self._authority = authority
        self._changed = changed
        self._tasks = tasks
        self._suspicions: Mapping[str, Suspicion] = {}
        self._timeout = 0.0
        self._verdicts: dict[str, Verdict] = {}
        self._probes: dict[str, asyncio.Task[None]] = {}

    def watch(self, nodes: Mapping[str, Suspicion], node_timeout: float) -> None:
        """Probes these nodes, and forgets all others."""
        self._suspicions, self._timeout = nodes, node_timeout
        for node in self._probes.keys() - nodes.keys():
            self._probes.pop(node).cancel()
            self._verdicts.pop(node, None)
        for node in nodes.keys() - self._probes.keys():
            self._probes[node] = self._tasks.start(self._probe(node))

    def those(self, verdict: Verdict) -> frozenset[str]:
        """The nodes with that verdict."""
        return frozenset(node for node, found in self._verdicts.items() if found is verdict)

    async def _probe(self, node: str) -> None:
        while True:
            verdict = await self._judge(self._suspicions[node], contact.KNOCK * self._timeout)
            if verdict is not self._verdicts.get(node):
                self._verdicts[node] = verdict
                self._changed.set()
            await asyncio.sleep(self._timeout / 10)

    async def _judge(self, suspicion: Suspicion, seconds: float) -> Verdict:
        heard: list[bool] = []
        has_news = asyncio.Event()

        async def ask(witness: Member) -> None:
            token = self._authority.token(witness.name)
            request = KnockRequest(addresses=suspicion.addresses, seconds=seconds)
            with contextlib.suppress(grpc.aio.AioRpcError):
                async with tls.aio_channel(witness.agent_address, token, witness.name) as channel:
                    answer = await rpc.KNOCK.on(channel)(request, metadata=tokens.bearer(token), timeout=2 * seconds)
                heard.append(answer.is_answered)
                has_news.set()

        async with background() as calls:

            async def ask_all() -> None:
                # A node that lives answers at once, and nobody else need be troubled.
                await asyncio.sleep(seconds / 32)
                for witness in suspicion.witnesses:
                    calls.start(ask(witness))

            calls.start(ask_all())
            if await knock(suspicion.addresses, seconds):
                return Verdict.LIVE
            await woken(has_news, seconds if suspicion.witnesses else 0)
        return Verdict.LIVE if any(heard) else Verdict.DEAD if heard else Verdict.SILENT
