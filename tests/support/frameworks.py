"""Runs the PyTorch and JAX scripts in benchmarks/workloads/, in an environment without eagerfleet."""

from pathlib import Path

from tests.support.waiting import eventually

ROOT = Path(__file__).parents[2]
ENVIRONMENT = ROOT / ".venv-frameworks"
SCRIPTS = {"pytorch": ROOT / "benchmarks/workloads/ddp.py", "jax": ROOT / "benchmarks/workloads/jax_mp.py"}
# DistributedDataParallel imports the second when it is first used.
PRELOADS = {"pytorch": ["torch", "torch._dynamo"], "jax": ["jax"]}
STEP = r"STEP (?P<step>\d+) rank (?P<rank>\d+) of (?P<size>\d+) pid (?P<pid>\d+) x (?P<x>\S+)"


def job(framework, folder, **more):
    command = [str(ENVIRONMENT / "bin/python"), str(SCRIPTS[framework])]
    env = {"WORK": str(folder), "JAX_PLATFORMS": "cpu"}
    return {"command": command, "env": env, "preload": PRELOADS[framework], "gracePeriod": "1s", **more}


def await_steps(cluster, size, past=0):
    """Waits until each rank of a world of that size has made a new step beyond `past`."""
    known = len(cluster.matches(STEP))

    def ranks():
        new = cluster.matches(STEP)[known:]
        return {int(each["rank"]) for each in new if int(each["size"]) == size and int(each["step"]) > past}

    eventually(lambda: ranks() == set(range(size)), 240, f"steps of {size} ranks", pause=0.1)
