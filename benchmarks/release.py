"""This tree beside an earlier release. Each runs its own benchmarks, and they take turns.

python -m benchmarks.release COMMIT tasks local start ops ps scale
tools/on-cluster python -m benchmarks.release COMMIT pods
"""

import json
import os
import re
import shutil
import statistics
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

from benchmarks.figures import BUILD
from tests.support.kube import SYSTEM

ROOT = BUILD.parent
PYTHON = ".venv/bin/python -m"
UNINSTALL = f"helm uninstall -n {SYSTEM} eagerfleet --wait; kubectl delete crd clusters.eagerfleet.dev"
# The command, the file that it leaves in build/, and the number of rounds. Short times differ most between processes.
PARTS = {
    "tasks": (f"{PYTHON} benchmarks.between_tasks", "between_tasks", 3),
    "local": (f"{PYTHON} benchmarks.recovery local", "recovery", 2),
    "start": (f"{PYTHON} benchmarks.eager start", None, 8),
    "ops": (f"{PYTHON} benchmarks.eager ops", None, 2),
    "ps": (f"{PYTHON} benchmarks.eager ps", None, 8),
    "pods": (f"{UNINSTALL}; {PYTHON} benchmarks.recovery pods", "recovery", 1),
    "scale": (f"NODES=0 tools/on-cluster {PYTHON} benchmarks.scale", "scale", 1),
}


def check_out(commit: str) -> Path:
    tree = BUILD / commit
    if not tree.exists():
        tree.mkdir(parents=True)
        subprocess.run(f"git archive {commit} | tar -x -C {tree}", shell=True, cwd=ROOT, check=True)
    shutil.copy(ROOT / "benchmarks" / "between_tasks.py", tree / "benchmarks")
    subprocess.run(["make", ".venv/installed"], cwd=tree, check=True)
    return tree


def measure(tree: Path, command: str, name: str | None) -> dict[str, list[float]]:
    if name:
        (tree / "build" / f"{name}.json").unlink(missing_ok=True)
    env = os.environ | (
        {"IMAGE": os.environ["RELEASE_IMAGE"]} if tree != ROOT and "RELEASE_IMAGE" in os.environ else {}
    )
    # An installed package has its bytecode.
    env.pop("PYTHONDONTWRITEBYTECODE", None)
    printed = subprocess.run(
        command, shell=True, cwd=tree, env=env, check=True, stdout=subprocess.PIPE, text=True
    ).stdout
    if not name:
        return {
            row: [float(ours)] for row, ours in re.findall(r"^\| (.+?) \| [^|]+ \| ([\d.]+) ", printed, re.MULTILINE)
        }
    rows = json.loads((tree / "build" / f"{name}.json").read_text())
    return {row: sides["ours"] for row, sides in rows.items() if "ours" in sides}


def main(commit: str, parts: list[str]) -> None:
    trees = [check_out(commit), ROOT]
    print(f"| Case | {commit} | Now | Ratio |\n|---|---|---|---|")
    for command, name, rounds in (PARTS[part] for part in parts):
        samples = defaultdict(lambda: defaultdict(list))
        # There and back, so that a drift in the machine's speed weighs on both alike.
        for tree in rounds * (*trees, *reversed(trees)):
            for row, values in measure(tree, command, name).items():
                samples[row][tree] += values
        for row, by_tree in samples.items():
            then, now = (statistics.median(by_tree[tree]) for tree in trees)
            print(f"| {row} | {then:.4g} | {now:.4g} | {f'{now / then:.2f}' if then else ''} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
