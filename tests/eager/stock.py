"""Runs programs that use stock TensorFlow, each in a process of its own."""

import json
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
QUIET = {"TF_CPP_MIN_LOG_LEVEL": "2"}


def run_against(fleet, module, *arguments):
    """The lines that the program prints, once it has succeeded."""
    environment = os.environ | QUIET | {"CLUSTER": json.dumps(fleet.cluster), "LIMIT_S": "500", "CASE_S": "120"}
    command = [sys.executable, "-m", module, *map(str, arguments)]
    done = subprocess.run(command, cwd=ROOT, env=environment, stdout=subprocess.PIPE, text=True, timeout=550)
    assert done.returncode == 0, done.stdout
    return done.stdout.splitlines()
