"""From a killed PyTorch worker to the next step, beside torchrun.

make .venv-frameworks/installed && python -m benchmarks.torchrun
"""

import contextlib
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

from benchmarks.figures import Figures
from tests.support import frameworks
from tests.support.local import LocalCluster, Output
from tests.support.waiting import eventually

SAMPLES = 5


class Torchrun(Output):
    """One agent with both workers, which needs no rendezvous with another, and looks at them every 10 ms.

    It forks them from itself, so that they need not import torch.
    """

    def __init__(self, folder: str) -> None:
        options = [
            "--standalone",
            "--local-addr=127.0.0.1",
            "--nproc-per-node=2",
            "--max-restarts=99",
            "--monitor-interval=0.01",
            "--run-path",
            "--start-method=fork",
        ]
        command = [frameworks.ENVIRONMENT / "bin/torchrun", *options, frameworks.SCRIPTS["pytorch"]]
        env = os.environ | {"WORK": folder, "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"}
        self.lines, self.process = [], subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True)
        self._reader = threading.Thread(target=lambda: [self.lines.append(line) for line in self.process.stdout])
        self._reader.start()

    def close(self) -> None:
        self.process.terminate()
        self.process.wait(60)


def seconds_to_next_step(output: Output, kill: object) -> float:
    frameworks.await_steps(output, 2, past=21)
    steps = output.matches(frameworks.STEP)
    old, known = {each["pid"] for each in steps}, len(output.lines)
    began = time.perf_counter()
    kill(int(next(each["pid"] for each in reversed(steps) if each["rank"] == "1")))

    def has_stepped() -> bool:
        return any(
            (step := re.search(frameworks.STEP, line)) and step["pid"] not in old for line in output.lines[known:]
        )

    eventually(has_stepped, 120, pause=0.005)
    return time.perf_counter() - began


def main() -> None:
    figures = Figures("torchrun")
    with contextlib.redirect_stdout(sys.stderr):
        with tempfile.TemporaryDirectory() as folder, contextlib.closing(Torchrun(folder)) as peer:
            for _ in range(SAMPLES):
                seconds = seconds_to_next_step(peer, lambda pid: os.kill(pid, signal.SIGKILL))
                for row in ("The worker's process killed", "Its whole task killed"):
                    figures.add(row, "baseline", seconds)
        with tempfile.TemporaryDirectory() as folder:
            job = frameworks.job("pytorch", Path(folder), replicas=2, spares=1)
            with LocalCluster(folder, {"worker": job}, framework="pytorch") as ours:
                for row, process in (("Its whole task killed", "pid"), ("The worker's process killed", "enginePid")):
                    for _ in range(SAMPLES):
                        victim = ours.ready()["tasks"][1]
                        figures.add(
                            row,
                            "ours",
                            seconds_to_next_step(ours, lambda _, pid=victim[process]: os.kill(pid, signal.SIGKILL)),
                        )
    figures.print()


if __name__ == "__main__":
    main()
