import itertools
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.local import find_task
from tests.support.waiting import eventually

PUPPET = Path(__file__).with_name("scripts") / "puppet.py"
SERVER = """
import os, time, tensorflow as tf
while os.path.exists(os.environ["WORK"] + "/no-servers"):
    time.sleep(0.05)
resolver = tf.distribute.cluster_resolver.TFConfigClusterResolver()
tf.distribute.Server(resolver.cluster_spec(), resolver.task_type, resolver.task_id).join()
"""


class Job:
    """A Cluster whose chief is scripts/puppet.py."""

    def __init__(self, cluster, folder):
        self.cluster, self.folder, self._numbers = cluster, folder, itertools.count()

    def tell(self, code):
        """Returns, once the chief has begun with it, what waits for the value of the last line."""
        number = next(self._numbers)
        (draft := self.folder / "order").write_text(code)
        draft.replace(self.folder / f"order-{number}")
        self._await(f"taken-{number}")
        return lambda: json.loads(self._await(f"answer-{number}").read_text())

    def _await(self, name):
        file, crash = self.folder / name, r"Exited: chief/0.*"
        eventually(lambda: file.exists() or self.cluster.matches(crash), what=name)
        assert not self.cluster.matches(crash)
        return file

    def ask(self, code):
        return self.tell(code)()

    def lose(self, *names):
        """Kills these tasks at once, and returns the first one's failure when training has resumed."""
        known = len(self.cluster.ready()["failures"])
        for name in names:
            self.cluster.kill(name, process="enginePid")
        return self.resumption(names[0], known)

    def resumption(self, name, known):
        def failure(status):
            return next((each for each in status["failures"][known:] if each["task"] == name), {})

        self.cluster.wait(failure)
        self.ask("coordinator.schedule(tf.function(lambda: rate + 0)).fetch().item()")
        return failure(self.cluster.wait(lambda status: "resumedFrom" in failure(status)))

    def bytes_received(self):
        """Over the TCP connections that each task's program has open."""
        sockets = subprocess.check_output(["ss", "-tipOH"], text=True)
        found = re.findall(r"pid=(\d+),.* bytes_received:(\d+)", sockets)
        return {
            f"{task['job']}/{task['index']}": sum(int(count) for pid, count in found if int(pid) == task["enginePid"])
            for task in self.cluster.status()["tasks"]
        }

    @property
    def restarts(self):
        return find_task(self.cluster.status(), "chief/0")["restarts"]


@pytest.fixture
def start(run, tmp_path):
    def start(engine="numpy", ps=2, workers=1, python=sys.executable, **spec):
        env = {"WORK": str(tmp_path), "TF_CPP_MIN_LOG_LEVEL": "2"}
        stock = {"command": [python, "-c", SERVER], "preload": ["tensorflow"], "env": env}
        jobs = {
            "chief": stock | {"command": [python, str(PUPPET)]},
            "ps": ({"fileRoots": [str(tmp_path)]} if engine == "numpy" else stock) | {"replicas": ps},
            "worker": stock | {"replicas": workers},
        }
        return Job(run(jobs, **{"recoverFrom": "Memory"} | spec), tmp_path)

    return start
