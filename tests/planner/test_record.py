import gzip
import json
import random
from dataclasses import replace
from pathlib import Path

import pytest

from eagerfleet_operator.spec.model import MAX_TASKS
from eagerfleet_operator.state.record import Member, Slot, UnreadableRecordError, pack, unpack
from eagerfleet_operator.state.view import template_of

FORMAT_1 = Path(__file__).with_name("record-format-1.json").read_bytes()


def test_format_1_opens_whole():
    stored, again = json.loads(FORMAT_1), json.loads(gzip.decompress(pack(unpack(gzip.compress(FORMAT_1)))))
    assert again == stored


def test_the_members_of_format_1_are_not_rolled():
    record = unpack(gzip.compress(FORMAT_1))
    assert [member.template for member in record.members] == [
        template_of(record.spec, each.job) for each in record.members
    ]


def test_the_largest_record_fits_a_config_map():
    chance, names = random.Random(0), [f"{'n' * 28}-{'j' * 16}-ab12-{100_000 + n}" for n in range(MAX_TASKS)]
    hosts = [f"10.{chance.randrange(256)}.{chance.randrange(256)}.{chance.randrange(256)}" for _ in names]
    members = tuple(
        Member(name, "worker", "0123456789", chance.random() * 2e9, n, agent_address=f"{hosts[n]}:7471")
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
    assert len(pack(replace(unpack(gzip.compress(FORMAT_1)), members=members, slots=slots))) < 1 << 19


@pytest.mark.parametrize(
    ("data", "complaint"),
    [
        (b"", "damaged"),
        (b"junk", "damaged"),
        (gzip.compress(FORMAT_1)[:-20], "damaged"),
        (gzip.compress(b'{"format": 1, "record": {}}'), "damaged"),
        (gzip.compress(b'{"format": 2}'), "format 2"),
    ],
    ids=range(5),
)
def test_what_cannot_be_read_is_refused(data, complaint):
    with pytest.raises(UnreadableRecordError, match=complaint):
        unpack(data)
