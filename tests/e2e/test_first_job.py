"""`init` and `submit` on real kubelets, and what can be seen of the job from outside."""

import json
import math
import os
import re
import subprocess

import pytest

from tests.support import prometheus, walkthrough
from tests.support.kube import PATIENCE, KubeCluster, get, kubectl
from tests.support.local import EAGERFLEET, manifest
from tests.support.waiting import eventually

STEPPER = """
import itertools, os, time, eagerfleet
print("first version in", os.environ["HOSTNAME"])
for step in itertools.count(1):
    print(f"\\rbatch {step}", end="", flush=True)
    eagerfleet.beat(step)
    time.sleep(0.1)
"""


@pytest.fixture(scope="module")
def monitor(tmp_path_factory):
    if not os.environ.get("IN_LAB"):
        pytest.skip("scrapes a pod's address, which only the lab routes to")
    with prometheus.scraping(tmp_path_factory.mktemp("prometheus")) as started:
        yield started


@pytest.fixture
def folder(tmp_path, namespace, monkeypatch):
    """An empty one, for a user whose context is the namespace."""
    (config := tmp_path / "kubeconfig").write_text(kubectl("config", "view", "--flatten").stdout)
    monkeypatch.setenv("KUBECONFIG", str(config))
    kubectl("config", "set-context", "--current", "--namespace", namespace)
    (tmp_path / "work").mkdir()
    return tmp_path / "work"


def test_the_walkthrough_takes_a_script_to_succeeded_under_prometheus(monitor, namespace, folder):
    _, logs, table, explanation = walkthrough.follow(
        walkthrough.ON_KUBERNETES, folder, IMAGE=os.environ["TENSORFLOW_IMAGE"]
    )
    assert "[worker/0] done" in logs
    assert re.search(r"STEP +STEP TIME +GOODPUT.*\ntrain +Succeeded .* 200 ", table)
    assert explanation.startswith("train is Succeeded")
    eventually(lambda: monitor.values(prometheus.dashboard_queries(namespace)[0]) == [200], pause=0.3)
    for query in (*prometheus.dashboard_queries(namespace), *prometheus.alerts().values()):
        assert all(value >= 0 or math.isnan(value) for value in monitor.values(query))


def test_a_submitted_job_can_be_seen_into_and_replaced_as_a_whole(monitor, namespace, folder):
    job = {"command": ["python3", "train.py"], "spares": 1, "gracePeriod": "1s"}
    (folder / "cluster.json").write_text(json.dumps(manifest({"worker": job}, backoffLimit=1)))
    (folder / "train.py").write_text(STEPPER)
    submit = [EAGERFLEET, "submit", "cluster.json"]
    with subprocess.Popen(submit, cwd=folder, stdout=subprocess.DEVNULL) as first, KubeCluster(namespace) as cluster:
        try:
            eventually(lambda: get("efc"), PATIENCE)
            cluster.ready()
            cluster.stored(lambda status: status.get("progress", {}).get("stepSeconds"))
        finally:
            first.terminate()
        eventually(lambda: re.search(r"\[worker/0\] batch \d+\n", cluster.cli("logs")), pause=0.5)
        eventually(lambda: "/workspace/train.py:7 in <module>" in cluster.cli("stacks"), pause=0.5)

        (folder / "train.py").write_text("raise KeyError('second version')")
        old = cluster.kill("worker/0")
        cluster.recovered(old)
        assert f"first version in {old['pod']}" in cluster.cli("logs", "--previous")
        assert "step 0" in cluster.event("StartedOver")
        eventually(lambda: "first version" in cluster.cli("logs", "--task", "worker/0"), pause=0.5)
        for query in prometheus.dashboard_queries(namespace):
            eventually(lambda query=query: any(map(math.isfinite, monitor.values(query))), what=query, pause=0.3)

        second = subprocess.run(submit, cwd=folder, capture_output=True, text=True, timeout=PATIENCE)
        assert (second.returncode, "first version" in second.stdout) == (1, False)
        assert second.stderr.splitlines()[-1].startswith(
            "worker/0: KeyError: 'second version' (at /workspace/train.py:1"
        )
        assert len([each for each in get("secrets") if "-source-" in each["metadata"]["name"]]) == 1

        def firing():
            return {
                each["labels"]["alertname"]
                for each in monitor.get("alerts")["alerts"]
                if each["labels"].get("namespace") == namespace
            }

        eventually(lambda: firing() >= {"EagerfleetTrainingStartedOver", "EagerfleetClusterFailed"}, pause=0.3)
        (group,) = monitor.get("rules")["groups"]
        assert {rule["name"]: rule["health"] for rule in group["rules"]} == dict.fromkeys(prometheus.alerts(), "ok")
        # Only an operator with `watchNamespaces` has the last.
        known = {*monitor.get("label/__name__/values"), "eagerfleet_namespace_watched"}
        assert set(re.findall(r"eagerfleet_\w+", " ".join(prometheus.alerts().values()))) <= known
