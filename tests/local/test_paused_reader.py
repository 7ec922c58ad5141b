"""`eagerfleet run FILE 2>&1 | less`: a reader that pauses stops nothing, loses nothing, and gets nothing killed."""

import contextlib
import json
import os
import re
import signal
import subprocess

import pytest

from eagerfleet_runtime.outlet import MAX_BACKLOG_BYTES
from tests.support.local import EAGERFLEET, Remote, find_task, manifest
from tests.support.waiting import eventually

LINES = (MAX_BACKLOG_BYTES + (4 << 20)) // 10_000
# Prints more than `run` queues. A file appears once one line has had to wait for twice the progress timeout.
TALKER = f"""
import sys, threading
for number in range({LINES}):
    # No alarm: a signal cuts a blocked write short, and unbuffered Python drops the rest.
    timer = threading.Timer(2, lambda: open(sys.argv[1], "w").close())
    timer.start()
    print("line", number, "x" * 10_000)
    timer.cancel()
"""


@contextlib.contextmanager
def unread(folder):
    """Runs the talker with nobody reading, until it has been kept waiting."""
    job = {"command": ["python", "-c", TALKER, str(folder / "blocked")], "progressTimeout": "1s"}
    (folder / "cluster.json").write_text(json.dumps(manifest({"worker": job, "ps": {"spares": 1}})))
    command, env = [EAGERFLEET, "run", folder / "cluster.json"], os.environ | {"TMPDIR": str(folder)}
    with subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True) as process:
        try:
            eventually((folder / "blocked").exists)
            yield process, Remote(*re.findall(r"=(\S+)", next(folder.glob("*/cluster.env")).read_text()))
        finally:
            process.kill()


def test_repairs_go_on_and_every_line_arrives(tmp_path):
    with unread(tmp_path) as (process, cluster):
        before = cluster.ready()
        after = cluster.recovered(cluster.kill("ps/0"))
        assert [failure["task"] for failure in after["failures"]] == ["ps/0"]
        assert find_task(after, "worker/0")["incarnation"] == find_task(before, "worker/0")["incarnation"]
        numbers = re.findall(r"^\[worker/0\] line (\d+) x{10000}$", process.stderr.read(), re.MULTILINE)
        assert (process.wait(60), numbers) == (0, [str(number) for number in range(LINES)])


@pytest.mark.slow
def test_a_signal_ends_it(tmp_path):
    with unread(tmp_path) as (process, _):
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 128 + signal.SIGINT
