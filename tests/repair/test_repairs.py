"""A lost `ps` is refilled while its chief lives."""

import re
import signal
import sys

import pytest

from tests.support.local import find_task
from tests.support.memory import OLDEST

pytestmark = pytest.mark.slow

MUTABLE_TABLE = """
with tf.device("/job:ps/task:0"):
    seen = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, -1)
    large = tf.Variable(tf.zeros([10 << 20]))
@tf.function
def note(iterator):
    seen.insert(next(iterator), tf.constant(5, tf.int64))
    large.scatter_add(tf.IndexedSlices([1.0, 2.0], [0, (10 << 20) - 1]))
steps(1, note)
"""
DEATH_AT_UPDATE = """
import psutil
from tensorflow.python.eager import context
victims, update = [psutil.Process({pid})], context.Context.update_server_def
def update_after_a_death(*arguments):
    while victims:
        victims[0].kill()
        victims.pop().wait(30)
    update(*arguments)
context.Context.update_server_def = update_after_a_death
None
"""


def pause_until_copied(job):
    """A step does not begin while a copy is older than `maxRollback`."""
    job.ask("time.sleep(0.2)\ncoordinator.schedule(tf.function(lambda: rate + 0)).fetch().item()")


@pytest.mark.parametrize(
    ("engine", "python"),
    [("numpy", sys.executable), ("stock", sys.executable), pytest.param("stock", OLDEST, marks=pytest.mark.soak)],
    ids=str,
)
def test_variables_and_tables_come_back_as_they_were_copied(start, engine, python):
    job = start(engine, python=python, maxRollback="100ms")
    assert job.ask("steps(30)\nvalues()") == [30] * 4
    if engine == "stock":
        job.ask(MUTABLE_TABLE)
    for expected, name in ((40, "ps/0"), (50, "ps/1"), (60, "ps/0")):
        job.ask("steps(10)")
        pause_until_copied(job)
        failure = job.lose(name)
        assert (failure["resumedFrom"], failure["secondsRolledBack"] < 1) == ("Memory", True)
        assert job.ask("values()") == [expected] * 4
    if engine == "stock":
        assert job.ask("[int(seen.lookup('one')), *large.numpy()[[0, 1, -1]].tolist()]") == [5, 1, 0, 2]
    gradient = "with tf.GradientTape() as tape:\n    loss = rate * rate + tf.function(lambda: 3 * rate)()\n"
    assert job.ask(gradient + "float(tape.gradient(loss, rate))") == 5
    assert (job.ask("saved(manager.save())"), job.restarts) == ([60], 0)


def test_what_is_lost_is_reported_and_what_the_script_has_seen_or_set_stays(start):
    job = start()
    job.ask("steps(5)")
    kill = "os.kill({}, 9)"
    for read in ("int(counter.numpy())", "int(coordinator.schedule(step, args=(iterator,)).fetch())"):
        status = job.cluster.ready()
        pid, known = find_task(status, "ps/0")["enginePid"], len(status["failures"])
        # The chief does the killing, so that no copy is made in between.
        seen, before = job.ask(f"steps(20)\nrate.assign_add(1)\nseen = [{read}, values()]\n{kill.format(pid)}\nseen")
        failure, after = job.resumption("ps/0", known), job.ask("values()")
        assert job.ask("[int(counter.numpy()), float(rate)]") == [seen, known + 2]
        # The first part of each variable is on the other `ps`.
        assert (after[0], after[2]) == (before[0], before[2])
        assert before[1] - failure["stepsRedone"] <= after[1] <= before[1]
        assert (failure["secondsRolledBack"] > 0) >= (after[1] < before[1])
    assert job.restarts == 0


@pytest.mark.parametrize("engine", ["numpy", pytest.param("stock", marks=pytest.mark.soak)])
def test_a_planned_stop_loses_no_update(start, engine):
    job = start(engine)
    job.ask("steps(1)")
    result = job.tell(
        "done = 1\nwhile not (WORK / 'enough').exists():\n    steps(10)\n    done += 10\n[done, values()]"
    )
    for name, stop in (("ps/0", job.cluster.replace), ("ps/1", lambda name: job.cluster.kill(name, signal.SIGTERM))):
        old = find_task(job.cluster.ready(), name)
        stop(name)
        job.cluster.recovered(old)
    status = job.cluster.wait(lambda status: all("resumedFrom" in each for each in status["failures"]))
    (job.folder / "enough").touch()
    done, values = result()
    assert (values, job.restarts) == ([done] * 4, 0)
    assert [(each["secondsRolledBack"], each["stepsRedone"]) for each in status["failures"]] == [(0, 0)] * 2


def test_reads_and_saves_wait_out_a_repair(start):
    job = start(maxRollback="100ms")
    job.ask("steps(3)")
    pause_until_copied(job)
    loop = "found = []\nwhile not (WORK / 'enough').exists():\n    found += [*values(), *saved(manager.save())]\n"
    result = job.tell(loop + "sorted(set(found))")
    for name in ("ps/0", "ps/1", "ps/0", "ps/1"):
        job.cluster.ready()
        job.cluster.recovered(job.cluster.kill(name, process="enginePid"))
    (job.folder / "enough").touch()
    assert (result(), job.restarts) == ([3], 0)


def test_a_lone_ps_is_lost_together_with_a_worker_that_held_its_copy(start):
    job = start(ps=1, workers=2, maxRollback="100ms")
    for expected, worker in ((10, "worker/0"), (20, "worker/1")):
        job.ask("steps(10)")
        pause_until_copied(job)
        assert job.lose("ps/0", worker)["resumedFrom"] == "Memory"
        assert job.ask("values()") == [expected] * 2
    assert job.restarts == 0


def test_a_numpy_task_sends_only_the_rows_that_changed_and_not_through_the_chief(start):
    job = start(maxRollback="100ms")
    job.ask(
        """
with tf.device("/job:ps/task:0"):
    large = tf.Variable(tf.zeros([1 << 20, 16]))
touch = tf.function(lambda _: large.scatter_add(tf.IndexedSlices(tf.ones([1, 16]), [9])) is None)
steps(1, touch)
"""
    )
    pause_until_copied(job)
    traffic = job.bytes_received()
    assert traffic["ps/1"] > 64 << 20 > 8 * traffic["chief/0"]
    for _ in range(3):
        job.ask("steps(1, touch)")
        pause_until_copied(job)
    assert job.bytes_received()["ps/1"] - traffic["ps/1"] < 4 << 20
    job.lose("ps/0")
    assert job.ask("[float(large[9, 0]), float(tf.reduce_sum(large))]") == [4, 64]


def test_without_a_copy_the_script_starts_from_its_checkpoint_and_the_log_says_why(start):
    job = start("stock")
    job.ask("steps(4)\nmanager.save()\nsteps(4)")
    pids = [find_task(job.cluster.ready(), name)["enginePid"] for name in ("ps/0", "ps/1")]
    job.ask(f"[os.kill(pid, 9) for pid in {pids}]")
    job.cluster.wait_for_line(r"FellBack: .* no whole copy of ps/\d: the task that held it was lost too")
    job.cluster.wait(lambda status: find_task(status, "chief/0")["restarts"])
    assert job.ask("values()") == [4] * 4

    job.ask('with tf.device("/job:ps/task:1"):\n    queue = tf.queue.FIFOQueue(1, tf.int32)\nsteps(1)')
    message = job.cluster.wait(lambda status: status["memory"]["reason"] == "Unable")["memory"]["message"]
    assert re.search("ps/1 has a resource that cannot be copied, made by FIFOQueue", message)
    job.cluster.recovered(job.cluster.kill("ps/1", process="enginePid"))
    assert (job.ask("values()"), job.restarts) == ([4] * 4, 2)


def test_a_step_that_needs_a_lost_tensor_falls_back(start):
    job = start()
    job.ask('with tf.device("/job:ps/task:0"):\n    noise = tf.random.normal([1 << 10])\nsteps(4)\nmanager.save()')
    assert job.ask("noisy = tf.function(lambda _: rate + noise)\nsteps(1, noisy)") is None
    job.lose("ps/0")
    job.tell("steps(1, noisy)")
    job.cluster.wait_for_line("FellBack: .* a tensor that was on a lost `ps`")
    assert (job.ask("values()"), job.restarts) == ([4] * 4, 1)


def test_the_scripts_own_errors_reach_it(start):
    job = start()
    failing = "steps(3, tf.function(lambda _: tf.debugging.check_numerics(rate / 0, 'no')))"
    assert job.ask(failing) == "InvalidArgumentError"
    finite = """
short = iter(coordinator.create_per_worker_dataset(
    lambda: strategy.distribute_datasets_from_function(lambda _: tf.data.Dataset.from_tensors("one").repeat(2))))
[coordinator.schedule(step, args=(short,)) for _ in range(3)]
coordinator.join()
"""
    assert (job.ask(finite), job.ask("values()")) == ("OutOfRangeError", [2] * 4)


def test_a_worker_that_dies_during_a_repair_and_has_no_successor_holds_nothing_up(start):
    job = start(workers=2, maxRollback="100ms")
    job.ask("steps(10)")
    pause_until_copied(job)
    job.ask(DEATH_AT_UPDATE.format(pid=find_task(job.cluster.ready(), "worker/1")["enginePid"]))
    (job.folder / "no-servers").touch()
    assert job.lose("ps/0")["resumedFrom"] == "Memory"
    assert job.ask("steps(10)\n[victims, values()]") == [[], [20] * 4]
    (job.folder / "no-servers").unlink()
    job.cluster.ready()
    assert (job.ask("steps(10)\nvalues()"), job.restarts) == ([30] * 4, 0)
