"""`eagerfleet init` on the scripts that the project has, and on odd ones."""

import subprocess

import pytest

from eagerfleet_operator.spec.documents import parse_documents
from eagerfleet_operator.spec.validation import check_cluster
from tests.support.kube import ROOT
from tests.support.local import EAGERFLEET


def init(script, folder=ROOT):
    return subprocess.run([EAGERFLEET, "init", "--", script], cwd=folder, capture_output=True, timeout=60)


def cluster_for(script, folder=ROOT):
    return check_cluster(*parse_documents(init(script, folder).stdout))


def test_a_mirrored_script_restarts_as_one():
    spec = cluster_for("examples/mirrored/train.py").spec
    assert (spec.restart_scope, spec.recover_from, list(spec.jobs)) == ("Cluster", "Memory", ["worker"])
    assert (spec.jobs["worker"].replicas, list(spec.jobs["worker"].preload)) == (2, ["tensorflow", "keras"])


@pytest.mark.parametrize(
    ("script", "engine"),
    [("benchmarks/workloads/recsys.py", "command"), ("examples/parameter-server/train.py", "tensorflow")],
)
def test_servers_run_the_script_only_if_it_serves(script, engine):
    spec = cluster_for(script).spec
    assert spec.restart_scope == "Task"
    assert {name: job.engine for name, job in spec.jobs.items()} == {"chief": "command", "ps": engine, "worker": engine}


@pytest.mark.parametrize("name", ["My Train: #1.py", "-2.py", "訓練😀.py", "a" * 200 + ".py"])
def test_the_script_is_not_run_and_its_name_stays_text(tmp_path, name):
    text = "\ufeff# MultiWorkerMirroredStrategy\r\nopen('ran', 'w')\r\n"
    (tmp_path / name).write_bytes(text.encode())
    (job,) = cluster_for(name, tmp_path).spec.jobs.values()
    assert (job.replicas, tmp_path / job.command[1]) == (1, tmp_path / name)
    assert not (tmp_path / "ran").exists()


def test_nothing_is_preloaded_ahead_of_the_variables_that_it_reads(tmp_path):
    (tmp_path / "a.py").write_text("import os\nos.environ['TF_USE_LEGACY_KERAS'] = '1'\nimport tensorflow\n")
    assert not cluster_for("a.py", tmp_path).spec.jobs["worker"].preload


@pytest.mark.parametrize(("name", "cause"), [("README.md", b"not a Python script"), ("none.py", b"No such file")])
def test_what_is_no_script_is_refused(name, cause):
    done = init(name)
    assert (done.returncode, cause in done.stderr) == (2, True)


@pytest.mark.parametrize(("script", "framework"), [("ddp.py", "pytorch"), ("jax_mp.py", "jax")])
def test_other_frameworks_are_told_by_how_they_join(script, framework):
    assert cluster_for(f"benchmarks/workloads/{script}").spec.framework == framework
