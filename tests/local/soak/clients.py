"""Clients that work without pause, and check every answer against what they know it must be."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np

import eagerfleet as ef
from tests.support.waiting import eventually

# A call that takes longer has hung.
PATIENCE = 120
PAUSE = 0.03
ONES = np.ones(10_000, np.int64)


def count_in(variable):
    value = variable.numpy()
    assert (value == value[0]).all(), "a variable is torn"
    return int(value[0])


class Clients(ExitStack):
    def __init__(self, cluster):
        super().__init__()
        self._cluster, self._is_over = cluster, threading.Event()
        # Set while more tasks are harmed than two copies are meant to survive.
        self.may_lose_two_copies = False
        self.losses = 0
        self._begun, self._added = [0, 0], [0, 0]
        work = [self._add(0), self._add(1), self._add_alone(), self._make_and_delete(), *map(self._write_keys, "ab")]
        self.turns = [0] * len(work)
        pool = self.enter_context(ThreadPoolExecutor(len(work)))
        self.callback(self._is_over.set)
        self._running = [pool.submit(self._run, *each) for each in enumerate(work)]

    def _run(self, number, turns):
        for _ in turns:
            self.turns[number] += 1
            if self._is_over.wait(PAUSE):
                turns.close()

    def check(self):
        for each in self._running:
            if each.done():
                each.result()

    def await_progress(self):
        """Returns once each client has begun and finished a turn."""
        goals = [turns + 2 for turns in self.turns]
        eventually(lambda: self.check() or all(map(int.__ge__, self.turns, goals)), PATIENCE + 10, "clients to go on")

    def _connect(self):
        return self._cluster.connect(timeout=PATIENCE)

    def _add(self, number):
        with self._connect() as context:
            total = context.variable(0 * ONES, name="shared", device="/job:ps/task:0", copies=3)
            while True:
                self._begun[number] += 1
                total.assign_add(ONES)
                self._added[number] += 1
                assert sum(self._added) <= count_in(total) <= sum(self._begun), "an update was lost or doubled"
                yield

    def _add_alone(self):
        with self._connect() as context:
            added, total = 0, None
            while True:
                try:
                    if total is None:
                        total = context.variable(added * ONES, name="own", device="/job:ps/task:1", copies=2)
                    total.assign_add(ONES)
                    added += 1
                    assert count_in(total) == added, "an update was lost or doubled"
                except ef.VariableLostError:
                    if not self.may_lose_two_copies:
                        raise
                    self.losses, total = self.losses + 1, None
                yield

    def _make_and_delete(self):
        with self._connect() as context:
            for turn in itertools.count():
                variable = context.variable(turn, name="brief", device=f"/job:ps/task:{turn % 3}", copies=3)
                assert variable.numpy() == turn, "a deleted variable came back"
                variable.delete()
                self._is_over.wait(3 * PAUSE)
                yield

    def _write_keys(self, directory):
        with ef.coordinate(address=self._cluster.address, token=self._cluster.token) as keys:
            expected = {}
            for turn in itertools.count():
                for key, overwrite in ((f"{directory}/{turn}", False), (f"{directory}/latest", True)):
                    keys.insert(key, str(turn), overwrite=overwrite, timeout=PATIENCE)
                    expected[key] = b"%d" % turn
                keys.delete(f"{directory}/{turn - 20}", timeout=PATIENCE)
                expected.pop(f"{directory}/{turn - 20}", None)
                assert keys.list(directory, timeout=PATIENCE) == expected, "the keys are wrong"
                self._is_over.wait(PAUSE)
                yield
