"""The journal that tests/conformance/polite.py writes."""

import os
from pathlib import Path
from typing import NamedTuple

from tests.support.waiting import eventually

POLITE = Path(__file__).parents[1] / "conformance" / "polite.py"


class Entry(NamedTuple):
    task: str
    what: str
    step: str
    version: str
    time: str


class Journal:
    def __init__(self, folder):
        self.env = {"WORK": str(folder)}
        self._file = folder / "journal"
        self._file.touch()
        os.chmod(self._file, 0o666)

    def entries(self, what=None, task=None):
        entries = [Entry(*line.split()) for line in self._file.read_text().splitlines()]
        return [each for each in entries if what in (None, each.what) and task in (None, each.task)]

    def wait(self, what, count, timeout=120):
        eventually(lambda: len(self.entries(what)) >= count, timeout, f"{count} times {what}")

    def restarts(self):
        """By task. Checks that each run began only after the last had saved, and from that step."""
        found = {}
        for task in {each.task for each in self.entries()}:
            entries = self.entries(task=task)
            assert [each.what for each in entries] == (["resumed", "told", "saved"] * len(entries))[: len(entries)]
            starts, saves = entries[3::3], entries[2::3]
            assert [each.step for each in starts] == [each.step for each in saves[: len(starts)]]
            found[task] = len(starts)
        return found
