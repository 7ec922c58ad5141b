"""Lets the interpreter that we inject into a user's image import what that image has installed."""

import importlib
import json
import os
import shutil
import subprocess
import sys

ASKING_SECONDS = 20
_QUESTION = "import json, sys; print(json.dumps([sys.version_info[:2], sys.path]))"


def add_to_path() -> None:
    """Appends PYTHONPATH, and the packages of the image's Python if that is of our version. Ours come first."""
    # A namespace package, which an ordinary one of that name would displace from anywhere on the path.
    importlib.import_module("google")
    folders = [*os.environ.get("PYTHONPATH", "").split(os.pathsep), *_installed()]
    sys.path.extend(folder for folder in dict.fromkeys(folders) if folder)


def _installed() -> list[str]:
    python = shutil.which("python3") or shutil.which("python")
    if python is None:
        return []
    try:
        answer = subprocess.run([python, "-c", _QUESTION], capture_output=True, check=True, timeout=ASKING_SECONDS)
        version, folders = json.loads(answer.stdout.splitlines()[-1])
    except (OSError, subprocess.SubprocessError, ValueError, IndexError) as error:
        print(f"cannot ask {python} for its packages, so they cannot be imported: {error}", file=sys.stderr)
        return []
    return list(folders) if tuple(version) == sys.version_info[:2] else []
