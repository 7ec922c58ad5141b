"""What the coordinator, the agents and the clients are shown of the record."""

import zlib
from dataclasses import asdict, fields
from functools import lru_cache

from eagerfleet_operator.spec.model import MAX_TASKS, seconds
from eagerfleet_operator.state import roles
from eagerfleet_operator.state.launch import Launch, launch_of
from eagerfleet_operator.state.members import Slot
from eagerfleet_operator.state.record import Record, RestartPhase
from eagerfleet_proto.control.membership import Membership
from eagerfleet_proto.stubs import control_pb2 as pb

_SHOWN = [field.name for field in fields(Slot) if field.name in pb.Slot.DESCRIPTOR.fields_by_name]


def membership_of(record: Record) -> Membership:
    """The record's epoch, as it is sent to the coordinator."""
    spec, restart = record.spec, record.restart
    wanted = {name: launch_of(spec, name) for name in spec.jobs}
    running = {member.name: record.launches[member.launch] for member in record.members}
    group = {name for name in spec.jobs if roles.is_in_group(spec, name)}
    lacks_address = any(not slot.address and slot.is_active and spec.is_listed(slot.job) for slot in record.slots)
    jobs: dict[str, pb.Job] = {}
    slots = {}
    for slot in record.slots:
        # A job that has left the spec keeps its slots only while variables are handed over.
        launch = running.get(slot.member) or record.version_of(slot.job) or wanted.get(slot.job) or Launch()
        if slot.job not in jobs:
            jobs[slot.job] = pb.Job(
                name=slot.job,
                engine=wanted.get(slot.job, launch).engine,
                is_unlisted=slot.job in wanted and not spec.is_listed(slot.job),
                never_restarts=slot.job in wanted and spec.jobs[slot.job].restart_policy == "Never",
                stops_last=roles.stops_last(spec, slot.job),
                more_processes=(record.version_of(slot.job) or launch).processes_per_task - 1,
            )
        job = jobs[slot.job]
        job.size += 1
        attempt, is_held = 0, False
        if launch.is_command:
            attempt = restart.attempt if slot.job in group else 0
            waits_for_group = slot.job in group and restart.phase is not RestartPhase.RUNNING
            # A direct TF_CONFIG can be written only once every slot has an address.
            waits_for_addresses = lacks_address and not launch.is_stable
            is_held = (waits_for_group or waits_for_addresses) and not slot.incarnation and not slot.is_finished
        slots[slot.task] = _shown(slot, attempt, is_held, "" if launch.engine == job.engine else launch.engine)
    settings = pb.Settings(
        failure_timeout=seconds(spec.failure_timeout),
        node_timeout=seconds(spec.node_timeout or "0s"),
        resume=_resume(record) if lineage_of(record) else None,
        max_rollback=spec.max_rollback_seconds,
        backoff_limit=spec.backoff_limit,
        restarts_together=spec.restart_scope == "Cluster",
        resets=record.ledger.resets,
    )
    return Membership(record.uid, record.epoch, jobs, slots, settings)


def lineage_of(record: Record) -> str:
    """Changes whenever a held state might no longer fit the group. Empty if the group holds none."""
    spec = record.spec
    versions = [
        (name, record.size_of(name), record.version_of(name))
        for name in spec.jobs
        if roles.restarts_together(spec, name)
    ]
    if not any(version and version.holds_state for *_, version in versions):
        return ""
    shape = sorted((name, size, version.digest) for name, size, version in versions if version)
    return f"{zlib.crc32(repr(shape).encode()):08x}"


def _resume(record: Record) -> pb.Resume:
    resume, lineage, folder = record.resume, lineage_of(record), record.spec.state_folder
    return pb.Resume(
        lineage=lineage,
        state=pb.HeldState(**asdict(resume.state)) if resume.state else None,
        donor=resume.donor,
        donor_address=next((each.agent_address for each in record.members if each.name == resume.donor), ""),
        is_for_all=resume.is_for_all,
        relay=resume.relay,
        folder=f"{folder.rstrip('/')}/{record.name}-{record.uid}-{lineage}" if folder else "",
        reads_folder=bool(folder) and not resume.state and not resume.fell_back,
        writes_folder=not record.is_active,
    )


def admitted(record: Record) -> list[str]:
    """The members that the coordinator serves. Any other is fenced: its calls are refused, and it exits."""
    if record.outcome:
        return []
    finished = {slot.member for slot in record.slots if slot.is_finished}
    return [
        member.name
        for member in record.members
        if not member.is_coordinator and not member.is_stopping and member.name not in finished
    ]


# Unchanged slots stay the same object, which makes epochs quick to compare.
@lru_cache(2 * MAX_TASKS)
def _shown(slot: Slot, attempt: int, is_held: bool, engine: str) -> pb.Slot:
    stored = {name: getattr(slot, name) for name in _SHOWN}
    stored |= {"is_stopping": slot.is_stopping, "is_draining": slot.drain is not None}
    return pb.Slot(attempt=attempt, is_held=is_held, engine=engine, **stored)
