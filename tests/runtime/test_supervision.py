"""No thread or task fails unseen, or outlives its owner."""

import asyncio
import os
import queue
import subprocess
import sys

import pytest

from eagerfleet_runtime import outlet
from eagerfleet_runtime.tasks import background, forever, keep_running, race
from eagerfleet_runtime.threads import INTERNAL_ERROR_CODE, spawn
from eagerfleet_runtime.timing import Backoff, Deadline


async def fail():
    raise KeyError("planted")


def test_a_thread_that_fails_is_logged_and_tells_its_owner(caplog):
    failures = queue.Queue()
    spawn("mover", lambda: 1 / 0, on_failure=failures.put)
    assert isinstance(failures.get(timeout=60), ZeroDivisionError)
    assert "'mover' failed" in caplog.text


def test_a_thread_that_a_process_cannot_do_without_ends_it_after_its_traceback():
    program = """
import time
from eagerfleet_runtime import logs, threads
logs.configure()
threads.spawn("vital", lambda: 1 / 0, on_failure=threads.exit_process)
time.sleep(60)
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (result.returncode, "ZeroDivisionError" in result.stderr) == (INTERNAL_ERROR_CODE, True)


def test_a_task_that_fails_is_logged_and_fails_its_owner_and_its_siblings_end(caplog):
    async def owner():
        async with background() as tasks:
            siblings.append(tasks.start(forever()))
            tasks.start(fail())
            await forever()

    siblings = []
    with pytest.raises(KeyError, match="planted"):
        asyncio.run(owner())
    assert siblings[0].cancelled()
    assert "'fail' failed" in caplog.text


def test_the_error_of_a_race_s_loser_is_logged(caplog):
    async def fail_when_cancelled():
        try:
            await forever()
        finally:
            await fail()

    assert asyncio.run(race(fail_when_cancelled(), asyncio.sleep(0, "won"))) == "won"
    assert "planted" in caplog.text


def test_endless_work_starts_again_after_each_error(caplog):
    async def main():
        starts = asyncio.Queue()

        async def work():
            starts.put_nowait(None)
            await fail()

        async def three_starts():
            return [await starts.get() for _ in range(3)]

        await race(keep_running("the work", work, Backoff(0.001, 0.001)), three_starts())

    asyncio.run(main())
    assert caplog.text.count("the work failed") >= 3


def test_pauses_grow_to_a_bound_and_deadlines_pass():
    backoff = Backoff(1, 5)
    assert [backoff.next() for _ in range(5)] == [1, 2, 4, 5, 5]
    backoff.reset()
    assert backoff.next() == 1
    assert (Deadline(0).has_passed, Deadline(-1).left, Deadline(60).has_passed) == (True, 0, False)


def test_output_that_nobody_reads_blocks_nothing_and_is_bounded_and_says_what_it_dropped(monkeypatch):
    monkeypatch.setattr(outlet, "MAX_BACKLOG_BYTES", 100_000)
    reading, writing = os.pipe()
    output = outlet.Outlet(writing)
    for number in range(1000):
        output.offer(f"{number:999}")
    assert output.is_full
    assert not output.flush(0)
    output.write("kept")
    with open(reading) as lines:
        numbers = [int(line) for line in iter(lines.readline, "kept\n")]
        assert output.flush(60)
        output.offer("more")
        assert numbers == sorted(numbers)
        assert len(numbers) < 300
        assert lines.readline().startswith(f"{1000 - len(numbers)} log lines were dropped")
        assert lines.readline() == "more\n"
    os.close(writing)
