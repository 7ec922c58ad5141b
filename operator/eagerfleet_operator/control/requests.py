"""Users' requests for status, a resize or a replacement, which the coordinator relays."""

import json
from collections.abc import Callable, Mapping
from typing import Any

from eagerfleet_operator.control.backend import Backend, BackendError
from eagerfleet_operator.control.link import Link
from eagerfleet_operator.spec.documents import BadInputError
from eagerfleet_operator.spec.validation import check_scale
from eagerfleet_operator.state.record import Record
from eagerfleet_proto.control.membership import Task
from eagerfleet_proto.stubs.control_pb2 import Activity, Answer, Request


class Requests:
    """Carries requests out before a pass, and answers them after it, so that an answer reflects its request."""

    def __init__(self, backend: Backend) -> None:
        # Members that a user wants replaced, until the record says so.
        self.unwanted: set[str] = set()
        self._backend = backend
        self._unanswered: list[tuple[Link, Request]] = []

    async def take(self, link: Link, record: Record) -> None:
        """Carries out or refuses those that have arrived."""
        self.unwanted &= {slot.member for slot in record.slots if not slot.is_replacement_asked}
        while link.requests:
            request = link.requests.popleft()
            try:
                await self._carry_out(request, record)
                self._unanswered.append((link, request))
            except (BadInputError, BackendError) as error:
                link.answer(Answer(id=request.id, refusal=str(error)))

    def answer(self, status: Callable[[Mapping[str, Activity]], dict[str, Any]]) -> None:
        """Answers those that were carried out."""
        while self._unanswered:
            link, request = self._unanswered.pop()
            link.answer(
                Answer(
                    id=request.id,
                    json=json.dumps(status(request.status.activities) if request.HasField("status") else {}),
                )
            )

    async def _carry_out(self, request: Request, record: Record) -> None:
        if request.HasField("status"):
            return
        if record.outcome:
            raise BadInputError(f"the Cluster has {record.outcome.phase.lower()} already")
        if request.HasField("scale"):
            check_scale(self._backend.spec, request.scale.job, request.scale.replicas)
            await self._backend.scale(request.scale.job, request.scale.replicas)
        elif request.HasField("replace"):
            task = Task(request.replace.job, request.replace.index)
            slot = next((slot for slot in record.slots if slot.task == task), None)
            if not slot or slot.is_finished:
                raise BadInputError(f"{task} has finished" if slot else f"the Cluster has no task {task}")
            if slot.member:
                self.unwanted.add(slot.member)
        else:
            raise BadInputError("this operator does not know the request")
