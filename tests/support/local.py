"""A Cluster under `eagerfleet run`, driven as a user would drive it."""

import json
import os
import re
import signal
import subprocess
import sys
import threading
from pathlib import Path

import psutil

import eagerfleet as ef
from eagerfleet.lowlevel.cluster import Endpoint, ask
from eagerfleet_proto.stubs.control_pb2 import Request
from tests.support.waiting import eventually

EAGERFLEET = str(Path(sys.executable).with_name("eagerfleet"))
GAUGES = {"cpu", "memoryBytes", "idleSeconds"}


def manifest(jobs, name="test", **spec):
    metadata = {"name": name}
    return {"apiVersion": "eagerfleet.dev/v1", "kind": "Cluster", "metadata": metadata, "spec": {"jobs": jobs, **spec}}


def find_task(status, name):
    return next((task for task in status["tasks"] if f"{task['job']}/{task['index']}" == name), None)


def is_ready(status):
    return status["phase"] == "Ready" and all(task["epoch"] == status["epoch"] for task in status["tasks"])


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Remote:
    """A Cluster that is reached through its coordinator."""

    def __init__(self, address, token):
        self.address, self.token, self.endpoint = address, token, Endpoint(address, token)

    def connect(self, **options):
        return ef.connect(address=self.address, token=self.token, **options)

    def _ask(self, **kind):
        return ask(self.endpoint, Request(**kind), timeout=60)

    def status(self):
        """Without the tasks' gauges, so that two statuses are equal if nothing has happened between them."""
        status = self._ask(status={})
        return status | {"tasks": [{key: task[key] for key in task.keys() - GAUGES} for task in status["tasks"]]}

    def scale(self, job, replicas):
        self._ask(scale={"job": job, "replicas": replicas})

    def replace(self, name):
        job, index = name.split("/")
        self._ask(replace={"job": job, "index": int(index)})

    def wait(self, condition, timeout=120):
        """The first status that meets `condition`."""
        seen = []

        def check():
            seen[:] = [self.status()]
            return condition(seen[0])

        try:
            eventually(check, timeout, pause=0.05)
        except AssertionError as error:
            raise AssertionError(f"{error}; the last status was {seen}") from None
        return seen[0]

    def ready(self, timeout=120):
        """Waits until all tasks are ready and hold the present epoch, and all spares are warm."""
        return self.wait(
            lambda status: (
                is_ready(status) and all(job["sparesReady"] == job["spares"] for job in status["jobs"].values())
            ),
            timeout,
        )

    def kill(self, name, number=signal.SIGKILL, process="pid"):
        """Signals a task's agent ("pid") or its engine ("enginePid"), and returns the task as it was."""
        task = find_task(self.wait(lambda status: (find_task(status, name) or {}).get(process)), name)
        os.kill(task[process], number)
        return task

    def recovered(self, old, timeout=120):
        """Waits until the Cluster is Ready with another incarnation of the task `old`."""
        name = f"{old['job']}/{old['index']}"
        return self.wait(
            lambda status: is_ready(status) and find_task(status, name)["incarnation"] != old["incarnation"], timeout
        )

    def coordinator(self):
        return psutil.Process(self.wait(lambda status: status["coordinator"]["pid"])["coordinator"]["pid"])


class Output:
    """`lines`, which the thread `_reader` adds to."""

    def matches(self, pattern):
        return [match for line in list(self.lines) if (match := re.search(pattern, line))]

    def wait_for_line(self, pattern, timeout=120, count=1):
        eventually(lambda: len(self.matches(pattern)) >= count or not self._reader.is_alive(), timeout, pattern)
        found = self.matches(pattern)
        assert len(found) >= count, f"the output ended without {pattern!r}"
        return found[count - 1]


class LocalCluster(Remote, Output):
    def __init__(self, directory, jobs, *, options=(), **spec):
        self.directory = Path(directory)
        file = self.directory / "cluster.json"
        file.write_text(json.dumps(manifest(jobs, **spec)))
        self.lines = []
        self.process = subprocess.Popen(
            [EAGERFLEET, "run", *options, file],
            env=os.environ | {"TMPDIR": str(directory)},
            stdin=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
        )
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()
        env_file = Path(self.wait_for_line(r"source (\S+\.env)")[1])
        self.env = dict(re.findall(r"export (\w+)=(\S+)", env_file.read_text()))
        super().__init__(self.env["EAGERFLEET_ADDRESS"], self.env["EAGERFLEET_TOKEN"])

    def __enter__(self):
        return self

    def __exit__(self, *_):
        # The second ends the grace period.
        self.process.terminate()
        self.process.send_signal(signal.SIGINT)
        self.end()

    def _read(self):
        with self.process.stderr:
            for line in self.process.stderr:
                self.lines.append(line.rstrip("\n"))
                print(line, end="")

    def end(self, timeout=120):
        """The exit code of `run`, once all its output is read."""
        try:
            return self.process.wait(timeout)
        finally:
            self.process.kill()
            self._reader.join(30)

    def cli(self, *arguments, **options):
        return subprocess.run(
            [EAGERFLEET, *arguments],
            env=os.environ | self.env,
            capture_output=True,
            timeout=120,
            **{"text": True} | options,
        )

    def processes(self):
        """All that `run` has started, and that lives."""
        return [process for process in psutil.Process(self.process.pid).children(recursive=True) if is_alive(process)]
