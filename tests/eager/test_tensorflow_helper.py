import json
import os
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc
import pytest

import eagerfleet as ef
import eagerfleet.tensorflow
from eagerfleet_proto import rpc
from eagerfleet_proto.control.membership import Membership, Task
from eagerfleet_proto.stubs.control_pb2 import Notice
from eagerfleet_runtime.reservation import Reservation
from tests.eager.stock import QUIET, ROOT
from tests.eager.wire import device, metric
from tests.support.engines import Engines
from tests.support.local import LocalCluster, is_ready
from tests.support.tls import CLIENT_TOKEN, listen
from tests.support.waiting import eventually


def test_the_helper_does_not_import_tensorflow_until_it_connects():
    code = "import sys, eagerfleet.tensorflow; sys.exit('tensorflow' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], timeout=120).returncode == 0


def test_a_connection_that_fails_says_why_and_can_be_tried_again():
    nobody = Reservation("127.0.0.1")
    for _ in range(2):
        with pytest.raises(ef.Error, match="no coordinator answered"):
            eagerfleet.tensorflow.connect(address=f"127.0.0.1:{nobody.port}", token=CLIENT_TOKEN, timeout=0.1)
    nobody.close()


@pytest.mark.slow
def test_the_example_in_the_docs_runs(tmp_path):
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/tensorflow-client.md").read_text(), re.DOTALL)
    with LocalCluster(tmp_path, {"worker": {"replicas": 2}}) as cluster:
        environment = os.environ | QUIET | cluster.env
        assert subprocess.check_output([sys.executable, "-c", example], env=environment, timeout=300) == b"2.0\n"


@contextmanager
def following(environment):
    """Gives a function that has the program step on every task, once it has reached an epoch."""
    command = [sys.executable, "-m", "tests.eager.programs.following"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=ROOT, env=os.environ | QUIET | environment, **pipes) as client:

        def step(epoch):
            print(epoch, file=client.stdin, flush=True)
            return json.loads(client.stdout.readline())

        try:
            yield step
            client.stdin.close()
            assert client.wait(120) == 0
        finally:
            client.kill()


def on_workers(*values):
    return [[device(f"worker/{index}"), value] for index, value in enumerate(values)]


@pytest.mark.slow
def test_tensorflow_follows_restarts_replacements_and_scaling(tmp_path):
    with LocalCluster(tmp_path, {"worker": {"replicas": 2}}) as cluster, following(cluster.env) as step:

        def after_killing(name, process):
            return cluster.recovered(cluster.kill(name, process=process))["epoch"]

        def after_scaling(size):
            cluster.scale("worker", size)
            return cluster.wait(lambda status: is_ready(status) and len(status["tasks"]) == size)["epoch"]

        assert step(cluster.ready()["epoch"]) == on_workers(10, 20)
        assert step(after_killing("worker/1", "enginePid")) == on_workers(30, 40)
        assert step(after_killing("worker/1", "pid")) == on_workers(50, 60)
        assert step(after_scaling(3)) == on_workers(70, 80, 90)
        assert step(after_scaling(2)) == on_workers(100, 110)
        assert step(after_killing("worker/0", "pid")) == "InvalidArgumentError"


@contextmanager
def relay(fleet):
    """A coordinator for the fleet. Under `eagerfleet run` a frozen task is killed, which would hide the point."""

    def follow(_, call):
        while call.is_active():
            yield Notice(update=fleet.membership.changes_since(Membership()))
            time.sleep(0.05)

    with ThreadPoolExecutor(4) as pool:
        server = grpc.server(pool, [rpc.FOLLOW.served_by(follow)], options=rpc.SERVER_OPTIONS)
        address = listen(server)
        server.start()
        try:
            yield {"EAGERFLEET_ADDRESS": address, "EAGERFLEET_TOKEN": CLIENT_TOKEN}
        finally:
            server.stop(0).wait()


@pytest.mark.slow
def test_tensorflow_gets_past_tasks_that_stay_frozen():
    with Engines(worker=3) as fleet, relay(fleet) as environment, following(environment) as step:
        assert step(1) == on_workers(10, 20, 30)
        fleet["worker/1"].freeze()
        assert step(fleet.replace("worker/1").epoch) == on_workers(40, 50, 60)
        fleet.holders.pop(Task("worker", 2)).freeze()
        assert step(fleet.publish().epoch) == on_workers(70, 80)
        fleet["worker/1"].freeze()
        with ThreadPoolExecutor(1) as pool:
            calls = metric(fleet["worker/0"], "function_calls_total")
            stuck = pool.submit(step, 1)
            eventually(lambda: metric(fleet["worker/0"], "function_calls_total") > calls)
            fleet.publish(vacant=["worker/1"])
            assert stuck.result(120).endswith("Error")
        results = step(fleet.replace("worker/1").epoch)
        # The steps that failed may have counted.
        assert results in [on_workers(count, count + 10) for count in (90, 100, 110)]
