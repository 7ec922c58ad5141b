"""Draws faults and planned changes for a local Cluster, and knows when it has got over them."""

import json
import signal
import sys
import time
from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path

import psutil

from eagerfleet_proto.control import restart_budget
from tests.support.local import is_ready, manifest

SPEC = {"failureTimeout": "2s", "backoffLimit": 1000}
# On either side of the failure timeout.
FREEZES = (0.2, 1.0, 3.0)
SIZES = {"ps": (3, 4), "worker": (2, 3)}
# With more of a task's own failures than this, the soak would only wait out its back-off.
MAX_OWN_FAILURES = restart_budget.FREE_RESTARTS + 2


def jobs_for(directory):
    command = [sys.executable, str(Path(__file__).with_name("group_member.py")), str(directory)]
    return {
        "ps": {"replicas": 3, "spares": 1, "env": {"VERSION": "0"}},
        "worker": {"replicas": 2, "command": command, "env": {"VERSION": "0"}},
    }


class Faults:
    def __init__(self, cluster, chance):
        self._cluster, self._chance = cluster, chance
        self.jobs = jobs_for(cluster.directory)
        self.drawn = Counter()
        # Without the planned changes.
        self.count = 0
        self._own_failures = defaultdict(list)
        # The processes that have to be gone, and the frozen ones with the time of their thaw.
        self._doomed, self._frozen = [], []

    def draw(self, status):
        """One or two faults, and a planned change in every third round. Each is a name, a task and what does it."""
        chance, tasks = self._chance, status["tasks"]
        faults = [self._fault(task, status) for task in chance.sample(tasks, chance.choice([1, 2, 2]))]
        self.count += len(faults)
        if chance.random() < 1 / 3:
            faults.insert(chance.choice([0, 0, 1]), self._change(chance.choice(tasks)))
        self.drawn.update(name for name, _, _ in faults)
        return faults

    def _fault(self, task, status):
        number = self._chance.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGSTOP])
        target = self._chance.choice(["agent"] * 4 + ["engine"] * 3 + ["coordinator"] * 2 + ["spare", "operator"])
        if target == "engine":
            failures = self._own_failures[task["job"], task["index"]]
            if len(restart_budget.recent(failures, time.time())) < MAX_OWN_FAILURES:
                failures.append(time.time())
            else:
                target = "agent"
        number = signal.SIGSTOP if target == "operator" else number
        pid = {
            "agent": task["pid"],
            "engine": task["enginePid"],
            "coordinator": status["coordinator"]["pid"],
            "spare": status["spares"][0]["pid"],
            "operator": self._cluster.process.pid,
        }[target]
        victim, seconds = psutil.Process(pid), self._chance.choice(FREEZES)
        harmed = task if target in ("agent", "engine") else None
        return f"{number.name} {target}", harmed, lambda: self._signal(victim, number, seconds)

    def _signal(self, victim, number, seconds):
        with suppress(psutil.NoSuchProcess):
            victim.send_signal(number)
        if number == signal.SIGSTOP:
            self._frozen.append((time.monotonic() + seconds, victim))
        else:
            self._doomed.append(victim.pid)

    def _change(self, task):
        kind, job = self._chance.choice(["roll", "resize", "resize", "replace", "replace"]), self.jobs[task["job"]]

        def carry_out():
            if kind == "replace":
                self.thaw()
                self._cluster.replace(f"{task['job']}/{task['index']}")
                self._doomed.append(task["pid"])
                return
            if kind == "roll":
                job["env"]["VERSION"] = str(int(job["env"]["VERSION"]) + 1)
            else:
                job["replicas"] = sum(SIZES[task["job"]]) - job["replicas"]
            self.apply()

        return f"{kind} {task['job']}", None, carry_out

    def apply(self):
        edited = self._cluster.directory / "edited.json"
        edited.write_text(json.dumps(manifest(self.jobs, **SPEC)))
        edited.replace(self._cluster.directory / "cluster.json")

    def thaw(self):
        """Lets each freeze last its time."""
        while self._frozen:
            self._frozen.sort(key=lambda each: -each[0])
            end, victim = self._frozen.pop()
            time.sleep(max(end - time.monotonic(), 0))
            with suppress(psutil.NoSuchProcess):
                victim.resume()

    def is_over(self, status):
        """Whether the Cluster is whole, as its manifest asks, and without any of the processes that had to go."""
        members = [*status["tasks"], *status["spares"], status["coordinator"]]
        pids = {member.get(name) for member in members for name in ("pid", "enginePid")}
        is_whole = is_ready(status) and status["jobs"]["ps"]["sparesReady"] == len(status["spares"]) == 1
        sizes = {name: job["replicas"] for name, job in self.jobs.items()}
        if not is_whole or Counter(task["job"] for task in status["tasks"]) != sizes or pids & set(self._doomed):
            return False
        try:
            versions = [(each["job"], psutil.Process(each["pid"]).environ()["VERSION"]) for each in members[:-1]]
        except (psutil.Error, KeyError):
            return False
        if any(self.jobs[job]["env"]["VERSION"] != version for job, version in versions):
            return False
        self._doomed.clear()
        return True
