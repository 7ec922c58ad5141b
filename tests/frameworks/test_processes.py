"""The variables and processes of `pytorch` and `jax` jobs, with programs that need neither."""

import json
import signal
import sys

import pytest

from tests.support.waiting import eventually

SHOW = "import json, os; os.write(1, f'ENV {json.dumps(dict(os.environ))}\\n'.encode())"
WAIT = """
import os, signal, sys, time
def say(word): os.write(1, f"{word} {os.environ['RANK']} {os.getpid()}\\n".encode())
def save(*_): time.sleep(0.3 * int(os.environ["LOCAL_RANK"])); say("saved"); sys.exit()
signal.signal(signal.SIGTERM, save)
signal.signal(signal.SIGUSR1, lambda *_: os.environ["LOCAL_RANK"] == "1" and sys.exit(7))
say("waiting")
time.sleep(600)
"""


def variables(cluster):
    assert cluster.end() == 0
    found = [json.loads(each[1]) for each in cluster.matches(r"ENV (.*)")]
    return sorted(found, key=lambda each: int(each["RANK"]))


def test_ranks_count_through_all_processes_from_the_master_on(run):
    show = {"command": [sys.executable, "-c", SHOW]}
    jobs = {"worker": show | {"replicas": 2, "processesPerTask": 2}, "master": show, "ps": {}}
    found = variables(run(jobs, framework="pytorch"))
    names = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "GROUP_RANK", "PET_NNODES")
    assert ["".join(each[name] for name in names) for each in found] == [
        "050103",
        "150213",
        "251213",
        "350223",
        "451223",
    ]
    assert len({(each["MASTER_ADDR"], each["MASTER_PORT"]) for each in found}) == 1
    assert not any("TF_CONFIG" in each for each in found)


def test_jax_is_told_where_its_coordinator_is_and_grpc_goes_round_a_proxy(run):
    env = {"http_proxy": "http://proxy.invalid:1", "no_proxy": ".svc"}
    first, second = variables(
        run({"worker": {"command": [sys.executable, "-c", SHOW], "replicas": 2, "env": env}}, framework="jax")
    )
    assert second["JAX_COORDINATOR_ADDRESS"] == f"{first['MASTER_ADDR']}:{first['MASTER_PORT']}"
    assert (second["JAX_NUM_PROCESSES"], second["JAX_PROCESS_ID"]) == ("2", "1")
    assert {".svc", first["MASTER_ADDR"]} <= set(second["no_grpc_proxy"].split(","))


@pytest.mark.parametrize("preload", [[], ["json"]])
def test_each_process_has_its_grace_and_one_that_fails_restarts_all(run, preload):
    job = {"command": [sys.executable, "-c", WAIT], "processesPerTask": 2, "preload": preload}
    cluster = run({"worker": job}, framework="pytorch")
    cluster.wait_for_line("waiting", count=2)
    eventually(lambda: "<string>:8 in <module>" in cluster.cli("stacks").stdout)
    cluster.kill("worker/0", signal.SIGUSR1)
    cluster.wait_for_line("waiting", count=4)
    (failure,) = cluster.wait(lambda status: status["failures"])["failures"]
    assert (failure["reason"], "code 7" in failure["message"], cluster.matches("saved")) == ("Exited", True, [])
    cluster.kill("worker/0", signal.SIGTERM)
    cluster.wait_for_line("waiting", count=6)
    assert sorted(each[1] for each in cluster.matches(r"saved (\d)")) == ["0", "1"]
