"""Installed outside the checkout, with nothing but what the package declares."""

import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
UV = Path(sys.executable).with_name("uv")


@pytest.mark.slow
def test_the_demo_runs_from_a_wheel(tmp_path):
    def call(*command):
        return subprocess.run(command, cwd=tmp_path, check=True, stdout=subprocess.PIPE, text=True).stdout

    call(UV, "build", "-q", "--wheel", "--python", sys.executable, "--out-dir", tmp_path, ROOT)
    call(UV, "venv", "-q", "--python", sys.executable, "venv")
    call(
        UV,
        "pip",
        "install",
        "-q",
        "--compile-bytecode",
        "--python",
        "venv/bin/python",
        "-c",
        ROOT / "constraints.txt",
        *tmp_path.glob("*.whl"),
    )
    assert "Recovered" in call("venv/bin/eagerfleet", "demo")
