"""The interpreter that is injected into users' images. This environment stands for such an image."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import eagerfleet as ef

pytestmark = pytest.mark.slow

AS_THE_ENGINE = "import eagerfleet_worker.numpy_engine.eager.engine, eagerfleet as ef"


@pytest.fixture(scope="module")
def injected(tmp_path_factory):
    root = tmp_path_factory.mktemp("bundle")
    subprocess.run([sys.executable, Path(__file__).parents[2] / "worker_image/bundle.py", root], check=True)
    subprocess.run(["cp", "-R", f"{root}/numpy/.", root / "agent"], check=True)
    python = [root / "agent/lib/ld.so", "--library-path", root / "agent/lib", root / "agent/python"]

    def run(program, **env):
        env = os.environ | {"PATH": os.path.dirname(sys.executable)} | env
        return subprocess.run([*python, "-c", program], env=env, capture_output=True, text=True, timeout=120)

    return run


def test_the_engine_saves_to_a_url_with_the_package_of_the_image(injected, s3):
    done = injected(f"{AS_THE_ENGINE}; ef.save_checkpoint('{s3}/model', {{'step': 3}})")
    assert done.returncode == 0, done.stderr
    assert ef.CheckpointReader(f"{s3}/model").read("step") == 3


def test_the_engine_finds_kernels_on_pythonpath_and_keeps_its_own_packages(injected, tmp_path):
    (tmp_path / "my_kernels.py").write_text("print('loaded')")
    for name in ("google", "numpy"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "__init__.py").write_text("raise SystemExit('displaced')")
    assert injected(f"{AS_THE_ENGINE}, my_kernels", PYTHONPATH=str(tmp_path), PATH="").stdout == "loaded\n"
    assert "No module named" in injected("import eagerfleet_worker.agent, my_kernels", PYTHONPATH=str(tmp_path)).stderr


def test_the_packages_of_another_version_of_python_are_refused_with_the_reason(injected, s3, tmp_path):
    (tmp_path / "python3").write_text(f"#!/bin/sh\necho '[[3, 8], {json.dumps(sys.path)}]'")
    (tmp_path / "python3").chmod(0o755)
    done = injected(f"{AS_THE_ENGINE}; ef.CheckpointReader('{s3}/model')", PATH=str(tmp_path))
    assert "only packages for Python 3." in done.stderr
