"""What `eagerfleet submit` ships, and what it says before it reaches a cluster."""

import io
import json
import os
import random
import subprocess
import tarfile

import pytest

from eagerfleet_operator.starter.source import pack
from tests.support.local import EAGERFLEET, manifest


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "cluster.json").write_text(json.dumps(manifest({"worker": {"command": ["python", "train.py"]}})))
    (tmp_path / "train.py").write_text("print(1)")
    return tmp_path


def submit(folder):
    env = os.environ | {"KUBECONFIG": str(folder / "none")}
    command = [EAGERFLEET, "submit", "cluster.json"]
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=60)


@pytest.mark.parametrize("is_repository", [False, True])
def test_what_git_ignores_stays_behind(folder, is_repository):
    if is_repository:
        subprocess.run(["git", "init", "-q"], cwd=folder, check=True)
    (folder / ".gitignore").write_text(".env\ndata/\n")
    for name in (".env", "data/rows", "lib/é t.py"):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text("x")
    packed = pack(folder)
    with tarfile.open(fileobj=io.BytesIO(packed)) as archive:
        assert sorted(archive.getnames()) == [".gitignore", "cluster.json", "lib/é t.py", "train.py"]
    os.utime(folder / "train.py", (1, 1))
    assert pack(folder) == packed


def test_too_much_is_refused_with_the_largest_files(folder):
    (folder / "weights.bin").write_bytes(random.Random(0).randbytes(1_100_000))
    done = submit(folder)
    assert done.returncode == 2
    assert "1,100,000  weights.bin" in done.stderr.partition("The largest files are:\n")[2].splitlines()[0]


def test_without_a_cluster_it_says_what_to_install(folder):
    done = submit(folder)
    assert (done.returncode, "kind or minikube" in done.stderr) == (1, True)
