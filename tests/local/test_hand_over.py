"""Planned changes under a variable with copies, with real processes: they use up none of the faults it survives."""

import json
import os
import signal

from tests.client.support import adding
from tests.support.local import find_task, manifest

HOME = "/job:ps/task:0"


def roll(cluster, jobs, **spec):
    edited = cluster.directory / "edited.json"
    edited.write_text(json.dumps(manifest(jobs, **spec)))
    edited.replace(cluster.directory / "cluster.json")


def test_a_roll_keeps_the_variable_even_on_the_last_task(run):
    cluster = run({"ps": {"replicas": 2}}, options=["--watch"])
    cluster.ready()
    with adding(cluster.connect, HOME, clients=2) as wait_for_progress:
        cluster.scale("ps", 1)
        old = find_task(cluster.wait(lambda status: len(status["tasks"]) == 1), "ps/0")
        roll(cluster, {"ps": {"replicas": 1, "env": {"VERSION": "2"}}})
        cluster.recovered(old)
        wait_for_progress()


def test_the_other_holder_may_freeze_and_die_during_a_replacement(run):
    cluster = run({"ps": {"replicas": 2, "spares": 1}}, failureTimeout="5m")
    first = cluster.ready()
    with cluster.connect() as context:
        total = context.variable(41, device=HOME, copies=2)
        other = cluster.kill("ps/1", signal.SIGSTOP, "enginePid")
        cluster.replace("ps/0")
        cluster.wait(lambda status: status["epoch"] > first["epoch"])
        os.kill(other["enginePid"], signal.SIGKILL)
        total.assign_add(1)
        cluster.recovered(find_task(first, "ps/0"))
        assert total.numpy() == 42
