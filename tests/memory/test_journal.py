"""The journal, and the file in which a state travels."""

import io

import pytest

from eagerfleet_hooks.training import journal, state_file
from eagerfleet_hooks.training.journal import CannotReplayError, Entry, Journal, Mark, Site

STEP, CHECK = Site("step", (0, 1), is_training=True), Site("check")
END = Mark(103, 3)


def three_steps(loads=(0, 0), fingerprints=(100, 101, 102)):
    marks = [Mark(each, step, None if step else loads) for step, each in enumerate(fingerprints)]
    return Journal(entry for mark in marks for entry in (Entry(STEP, ((1, b"\0\xff"),), before=mark), Entry(CHECK)))


@pytest.mark.parametrize(
    ("known", "start", "left"),
    [
        (three_steps(), Mark(100, 0, (0, 0)), 6),
        (three_steps(), Mark(999, 0, (0, 0)), 6),
        (three_steps(), Mark(102, 2, (4, 1)), 2),
        (three_steps(), Mark(101, 0, (4, 1)), 4),
        (three_steps(), Mark(103, 3, (4, 1)), 0),
        (three_steps(fingerprints=(7, 7, 7)), Mark(7, 1, (4, 1)), 4),
    ],
    ids=["start", "unseeded start", "checkpoint", "without its optimizer", "latest step", "unchanged weights"],
)
def test_a_script_is_placed_by_its_weights(known, start, left):
    assert len(known.after(start, END)) == left


@pytest.mark.parametrize(
    ("known", "start"),
    [
        (three_steps(), Mark(999, 0, (4, 0))),
        (three_steps(loads=(4, 1)), Mark(999, 0, (4, 1))),
        (three_steps(fingerprints=(7, 7, 7)), Mark(7, 0, (4, 1))),
    ],
    ids=["other weights assigned", "another checkpoint", "ambiguous"],
)
def test_in_doubt_it_is_not_placed(known, start):
    with pytest.raises(CannotReplayError, match="not those of one step"):
        known.after(start, END)


def test_a_full_journal_drops_its_oldest_entries_and_says_so(monkeypatch):
    known = three_steps()
    monkeypatch.setattr(journal, "MAX_BYTES", 4 * journal.ENTRY_BYTES)
    known.add(Entry(CHECK))
    assert len(known.after(Mark(102, 2, (4, 1)), END)) == 3
    with pytest.raises(CannotReplayError, match="full"):
        known.after(Mark(100, 0, (0, 0)), END)


def test_a_state_comes_back_whole_and_any_damage_is_noticed():
    state, file = (
        state_file.State("worker-1", 3, 3, 42, END, three_steps(), {0: memoryview(b"abc"), 1: memoryview(b"")}),
        io.BytesIO(),
    )
    state_file.write(state, file.write)
    data = file.getvalue()
    back = state_file.read(memoryview(data))
    assert (vars(back) | {"journal": 0}, back.journal.entries) == (vars(state) | {"journal": 0}, state.journal.entries)
    for at in range(len(data)):
        for damaged in (data[:at], data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]):
            with pytest.raises(CannotReplayError):
                state_file.read(memoryview(damaged))
