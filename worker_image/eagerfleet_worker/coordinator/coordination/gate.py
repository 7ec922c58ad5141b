"""The checks before every coordination call: its token, the limits on open calls, and a recovered table."""

import secrets
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

import grpc

from eagerfleet_proto.control import coordination_rpc, tokens
from eagerfleet_proto.rpc import Method, Received, Sent
from eagerfleet_proto.status import Code
from eagerfleet_worker.common.refusal import NotNow, Refusal
from eagerfleet_worker.coordinator.coordination.store import Store

MAX_CALLS = 16384
MAX_CALLS_PER_TOKEN = 1024


@dataclass(frozen=True)
class Caller:
    """Who makes a call: the subject of its token, and the metadata described in `coordination_rpc`."""

    subject: str
    ticket: int
    # The seconds since the first attempt, or zero if this is it.
    age: float
    # Zero if it was not given.
    incarnation: int
    jobs: tuple[str, ...]


class Gate:
    """Authenticates and counts calls, so that the handlers behind it need not."""

    def __init__(self, key: str, store: Store, admit: Callable[[Caller], object]) -> None:
        self._key = key
        self._store = store
        self._admit = admit
        self._calls: Counter[str] = Counter()
        self._total = 0

    def handler(
        self, method: Method[Sent, Received], answer: Callable[[Caller, Sent], Awaitable[Received]]
    ) -> grpc.GenericRpcHandler:
        """Wraps `answer` in the checks, and turns its refusals into gRPC statuses."""

        async def serve(request: Sent, context: grpc.aio.ServicerContext[Any, Any]) -> Received:
            try:
                caller = self._identify(dict(context.invocation_metadata() or ()))
                return await self._run(caller, lambda: answer(caller, request))
            except Refusal as refusal:
                verdict = ((coordination_rpc.VERDICT, refusal.lost_task),)
                await context.abort(grpc.StatusCode[refusal.code.name], refusal.message, verdict)
            except NotNow as reason:
                await context.abort(grpc.StatusCode.UNAVAILABLE, str(reason))

        return method.served_by(serve)

    def _identify(self, metadata: dict[str, Any]) -> Caller:
        subject = tokens.verify(self._key, tokens.proof_sent(metadata.items()))
        if subject is None:
            raise Refusal(Code.UNAUTHENTICATED, "the call needs this Cluster's token")
        return Caller(
            subject,
            ticket=_number(metadata, coordination_rpc.TICKET) or secrets.randbits(64),
            age=_number(metadata, coordination_rpc.AGE) / 1000,
            incarnation=_number(metadata, coordination_rpc.INCARNATION),
            jobs=tuple(filter(None, metadata.get(coordination_rpc.JOBS, "").split(","))),
        )

    async def _run(self, caller: Caller, answer: Callable[[], Awaitable[Received]]) -> Received:
        if self._total >= MAX_CALLS or self._calls[caller.subject] >= MAX_CALLS_PER_TOKEN:
            message = f"too many calls are waiting: the limits are {MAX_CALLS_PER_TOKEN} a token and {MAX_CALLS} in all"
            raise Refusal(Code.RESOURCE_EXHAUSTED, message)
        self._total += 1
        self._calls[caller.subject] += 1
        try:
            await self._store.ready()
            self._admit(caller)
            return await answer()
        finally:
            self._total -= 1
            self._calls[caller.subject] -= 1
            if not self._calls[caller.subject]:
                del self._calls[caller.subject]


def _number(metadata: dict[str, Any], name: str) -> int:
    text = metadata.get(name, "0")
    if not (text.isdecimal() and len(text) <= 20 and int(text) < 1 << 64):
        raise Refusal(Code.INVALID_ARGUMENT, f"{name} must be a 64-bit number")
    return int(text)
