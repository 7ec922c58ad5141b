"""Runs the commands of docs/first-job.md as a reader would."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from tests.support.kube import ROOT
from tests.support.local import EAGERFLEET

_LOCAL, _, _ON_KUBERNETES = (ROOT / "docs/first-job.md").read_text().partition("## 4.")
LOCAL, ON_KUBERNETES = (re.findall(r"(?m)^\$ (.*)", part) for part in (_LOCAL, _ON_KUBERNETES))


def follow(commands, folder, **env):
    """What each command printed. All must succeed."""
    shutil.copy(ROOT / "examples/mirrored/train.py", folder)
    env = os.environ | env | {"PATH": f"{Path(EAGERFLEET).parent}{os.pathsep}{os.environ['PATH']}"}
    return [
        subprocess.check_output(["bash", "-c", each], cwd=folder, env=env, text=True, timeout=400) for each in commands
    ]
