"""Workers come and go while their chief lives."""

import pytest

from tests.support.local import find_task

pytestmark = pytest.mark.slow


def workers_at_work(job):
    """Those that print, when each step prints."""
    known = len(job.cluster.lines)
    job.ask("steps(40, tf.function(lambda iterator: tf.print('at work', step(iterator)) is None))")
    job.cluster.wait(lambda _: sum("at work" in line for line in job.cluster.lines[known:]) == 40)
    return {line.partition("]")[0][1:] for line in job.cluster.lines[known:] if "at work" in line}


def test_new_workers_get_their_datasets_and_tables_and_take_steps(start):
    job = start()
    assert workers_at_work(job) == {"worker/0"}
    for size in (3, 1, 2):
        job.cluster.scale("worker", size)
        job.cluster.ready()
        assert workers_at_work(job) == {f"worker/{index}" for index in range(size)}
        assert job.ask("strategy.extended._num_workers") == size
    assert (job.ask("values()"), job.restarts) == ([160] * 4, 0)

    job.ask("manager.save()")
    job.cluster.scale("ps", 1)
    job.cluster.wait(lambda status: find_task(status, "chief/0")["restarts"])
    assert job.ask("values()") == [160] * 2


def test_a_script_that_goes_by_its_workers_indexes_restarts_for_a_resize(start):
    job = start()
    index = "tf.function(tf.distribute.coordinator.experimental_get_current_worker_index)"
    assert job.ask(f"int(coordinator.schedule({index}).fetch())") == 0
    # A repair shows that the operator has heard the chief since.
    job.lose("ps/0")
    job.cluster.scale("worker", 2)
    job.cluster.wait(lambda status: find_task(status, "chief/0")["restarts"] == 1)
