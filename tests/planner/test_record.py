"""The stored record. The files of format 1 were written by the release 695a00d, each with the status it showed."""

import gzip
import json
import random
import re
from dataclasses import fields, replace
from pathlib import Path

import pytest

from eagerfleet_operator.planner import plan
from eagerfleet_operator.report.summary import summarise
from eagerfleet_operator.spec.model import MAX_TASKS, Job
from eagerfleet_operator.state.clock import shifted
from eagerfleet_operator.state.launch import Launch, launch_of
from eagerfleet_operator.state.members import Member, Slot
from eagerfleet_operator.state.observed import Observed, Pod
from eagerfleet_operator.state.record import RestartPhase
from eagerfleet_operator.state.storage import FORMAT, UnreadableRecordError, pack, unpack
from eagerfleet_proto.control.version import PROTOCOL
from tests.planner.world import World

HERE = Path(__file__).parent
FORMAT_1 = (HERE / "record-format-1.json").read_bytes()
PHASES = {file.stem: json.loads(file.read_text()) for file in sorted((HERE / "format-1").glob("*.json"))}
STORED = {"every-field": json.loads(FORMAT_1)} | {name: each["stored"] for name, each in PHASES.items()}


def opened(name):
    return unpack(gzip.compress(json.dumps(STORED[name]).encode()))


def as_format_1(record):
    """All that format 1 held, worked out again from the migrated record."""
    new = json.loads(gzip.decompress(pack(record)))["record"]
    state = new.pop("state")
    assert not any(
        new.pop(name) for name in ("group_failed_at", "versions", "shunned_nodes", "changes", "sizes", "is_queued")
    )
    assert new["spec"].pop("framework") == "tensorflow"
    assert not any(new.pop("resume").values())
    assert (new["spec"].pop("recoverFrom"), new["spec"].pop("trackSteps")) == ("Checkpoint", False)
    assert not any(each.pop(name) for each in new["failures"] for name in ("ends_attempt", "node", "stacks"))
    assert all(job.pop("restartPolicy") == "OnFailure" for job in new["spec"]["jobs"].values())
    assert not any(new.pop("ledger").values())
    for name in ("protocol", "restart", "launches"):
        del new[name]
    new["setbacks"] = {job: [each["times"], each["cause"]] for job, each in new.pop("start_failures").items()}
    for member in new["members"]:
        del member["state"]
        member["template"] = member.pop("launch")
        if "target_index" in member:
            member["aim"] = member.pop("target_index")
    for slot in new["slots"]:
        assert not any(
            slot.pop(name)
            for name in (
                "successor",
                "successor_incarnation",
                "successor_address",
                "pauses_lifted",
                "has_had_state",
                "has_stepped",
            )
        )
        starts = slot.pop("starts")
        slot |= {"restarts": max(starts - 1, 0), "has_run": starts > 0}
        if "fatal_failure" in slot:
            slot["verdict"] = slot.pop("fatal_failure")
    if state.pop("name") == "Ended":
        return new | {"outcome": state}
    return new | {"led_at" if key == "finished_at" else key: state[key] for key in state.keys() - {"was_running"}}


def without(value, names):
    if isinstance(value, dict):
        return {key: without(each, names) for key, each in value.items() if key not in names}
    return [without(each, names) for each in value] if isinstance(value, list) else value


@pytest.mark.parametrize("name", STORED)
def test_format_1_opens_whole(name):
    old, record = STORED[name]["record"], opened(name)
    # These now follow from a reason, a launch, the restart or the state, and are checked below.
    expected = without(old, {"is_own", "is_pinned", "is_held", "has_been_whole"})
    expected["slots"] = without(expected["slots"], {"attempt"})
    # Nothing reads the times of earlier states once a later one has been reached.
    superseded = {"started_at", "led_at"} if "outcome" in old else {"started_at"} if "led_at" in old else set()
    assert without(as_format_1(record), {"exception"}) == without(expected, superseded)
    assert [each.cause.is_own for each in record.failures] == [each["cause"]["is_own"] for each in old["failures"]]
    assert [record.launches[each.launch].runs_entrypoint for each in record.members] == [
        each["is_pinned"] for each in old["members"]
    ]
    assert unpack(pack(record)) == record


def test_each_phase_of_format_1_becomes_its_named_state():
    assert {name: opened(name).state.name for name in PHASES} == {
        "pending": "Starting",
        "pending-start-failed": "Starting",
        "ready": "Running",
        "rolling": "Running",
        "degraded-braking": "Running",
        "degraded-node-lost": "Running",
        "degraded-restarting": "Running",
        "finishing": "Finishing",
        "suspended": "Suspended",
        "succeeded": "Ended",
        "failed": "Ended",
    }
    restart = opened("degraded-restarting").restart
    assert (restart.attempt, restart.phase) == (3, RestartPhase.STOPPING)


@pytest.mark.parametrize("name", PHASES)
def test_a_cluster_of_format_1_keeps_its_status_and_is_left_alone_while_it_runs(name):
    record, old = opened(name), PHASES[name]["status"]
    observed = Observed(record, pods={member.name: Pod() for member in record.members})
    status = summarise(2000, observed).to_json()
    assert (status["epoch"], status["failures"]) == (old["epoch"], old["failures"])
    if old["phase"] in ("Suspended", "Succeeded", "Failed"):
        assert status == old
    else:
        assert (status["phase"], status["reason"]) == ("Unknown", "UpgradeNeeded")
        decided = plan(1e10, record.spec, observed)
        assert (decided.record is record, decided.actions) == (True, ())


@pytest.mark.parametrize("name", [name for name in PHASES if name not in ("succeeded", "failed", "finishing")])
def test_suspending_and_resuming_upgrades_a_cluster_of_format_1(name):
    record = opened(name)
    document = record.spec.to_json()
    world = World(document.pop("jobs"), **document | {"suspend": True})
    world.record = record
    world.restart_operator()
    assert world.run(3).status.reason == "Suspended"
    world.edit(suspend=False)
    assert (world.until_ready().record.protocol, world.record.default_image) == (PROTOCOL, world.image)
    assert world.record.epoch > record.epoch


def test_the_members_of_format_1_are_not_rolled():
    record = opened("every-field")
    assert [each.launch for each in record.members] == [
        launch_of(record.spec, each.job).digest for each in record.members
    ]


def test_every_field_of_a_job_is_either_part_of_its_launch_or_known_to_roll_nothing():
    assert Job.model_fields.keys() - {each.name for each in fields(Launch)} == {
        "min_replicas",
        "replicas",
        "spares",
        "in_tf_config",
        "restart_policy",
    }


def test_the_largest_record_fits_a_config_map():
    chance, names = random.Random(0), [f"{'n' * 28}-{'j' * 16}-ab12-{100_000 + n}" for n in range(MAX_TASKS)]
    hosts = [f"10.{chance.randrange(256)}.{chance.randrange(256)}.{chance.randrange(256)}" for _ in names]
    members = tuple(
        Member(name, "worker", "0123456789", chance.random() * 2e9, target_index=n, agent_address=f"{hosts[n]}:7471")
        for n, name in enumerate(names)
    )
    slots = tuple(
        Slot(
            "worker",
            n,
            name,
            f"{hosts[n]}:2222",
            f"{hosts[n]}:7471",
            f"node-{chance.getrandbits(64):x}",
            chance.getrandbits(63),
        )
        for n, name in enumerate(names)
    )
    assert len(pack(replace(opened("every-field"), members=members, slots=slots))) < 1 << 19


@pytest.mark.parametrize(
    ("data", "complaint"),
    [
        (b"", "damaged"),
        (b"junk", "damaged"),
        (gzip.compress(FORMAT_1)[:-20], "damaged"),
        (gzip.compress(b'{"format": 1, "record": {}}'), "damaged"),
        (gzip.compress(b'{"format": 2, "record": {}}'), "damaged"),
        (gzip.compress(b'{"format": %d}' % (FORMAT + 1)), f"format {FORMAT + 1}"),
    ],
    ids=range(6),
)
def test_what_cannot_be_read_is_refused(data, complaint):
    with pytest.raises(UnreadableRecordError, match=complaint):
        unpack(data)


@pytest.mark.parametrize("name", STORED)
def test_setting_the_clock_moves_every_time_in_a_record_and_nothing_else(name):
    def numbers(record):
        return [
            float(each)
            for each in re.findall(r"(?<=[=( ])\d+\.\d+(?=[,)}])", re.sub(r"recovery_seconds=[\d.]+", "", repr(record)))
        ]

    record = replace(opened(name), group_failed_at=(1.0,))
    assert numbers(shifted(record, 3600)) == pytest.approx([each + 3600 for each in numbers(record)])
