"""What the rest of the Cluster is shown of the record."""

import hashlib
import json
from dataclasses import fields
from functools import lru_cache

from eagerfleet_operator.spec.model import MAX_TASKS, Coordinator, Spec, seconds
from eagerfleet_operator.state.record import COORDINATOR, Record, Slot
from eagerfleet_proto.control.membership import Membership
from eagerfleet_proto.stubs import control_pb2 as pb

_SHOWN = [field.name for field in fields(Slot) if field.name in pb.Slot.DESCRIPTOR.fields_by_name]


@lru_cache(2 * MAX_TASKS)
def _shown(slot: Slot) -> pb.Slot:
    return pb.Slot(**{name: getattr(slot, name) for name in _SHOWN})


def membership_of(record: Record) -> Membership:
    spec, jobs = record.spec, {}
    for slot in record.slots:
        if slot.job not in jobs:
            job = spec.jobs.get(slot.job)
            is_unlisted = bool(job) and not spec.is_listed(slot.job)
            # A job that has left the spec keeps its slots only to hand variables over.
            jobs[slot.job] = pb.Job(name=slot.job, engine=job.engine if job else "numpy", is_unlisted=is_unlisted)
        jobs[slot.job].size += 1
    settings = pb.Settings(
        failure_timeout=seconds(spec.failure_timeout),
        backoff_limit=spec.backoff_limit,
        restarts_together=spec.restart_scope == "Cluster",
    )
    return Membership(record.uid, record.epoch, jobs, {slot.task: _shown(slot) for slot in record.slots}, settings)


def admitted(record: Record) -> list[str]:
    """The members that the coordinator serves. Any other is fenced, and exits."""
    finished = {slot.member for slot in record.slots if slot.is_finished}
    members = () if record.outcome else record.members
    return [member.name for member in members if member.job != COORDINATOR and member.name not in finished]


def template_of(spec: Spec, job: str) -> str:
    """Changes whenever the job's running members no longer fit the spec.

    Defaults are left out, so that a release which adds a field rolls nothing.
    """
    sizes = {"replicas", "spares", "in_tf_config"}
    model = spec.coordinator or Coordinator() if job == COORDINATOR else spec.jobs[job]
    shape = model.model_dump(mode="json", exclude=sizes, exclude_defaults=True)
    if shape.get("engine") == "command":
        shape["is_stable"] = spec.is_stable
    return hashlib.sha256(json.dumps(shape, sort_keys=True).encode()).hexdigest()[:10]
