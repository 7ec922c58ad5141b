"""A context that follows the membership, while tasks come and go."""

from dataclasses import replace

import pytest

import eagerfleet as ef
from eagerfleet_proto.control.membership import Task
from eagerfleet_proto.stubs.control_pb2 import Job, Slot
from eagerfleet_runtime.reservation import Reservation
from tests.client.support import T0, T1, T2, Steered, cpu, gauge, in_background, refused
from tests.support.tls import CLIENT_TOKEN
from tests.support.waiting import eventually


@pytest.fixture
def engines():
    with Steered(worker=2) as engines:
        yield engines


def test_a_replacement_loses_only_what_that_task_held(engines):
    with engines.connect() as ctx:
        kept, lost = ctx.variable(1, device=T0), ctx.variable(2, device=T1)
        double = ctx.function(lambda x: x + x)
        with ctx.device(T1):
            assert double(kept.read()).numpy() == 2
        engines["worker/1"].kill()
        engines.vacate("worker/1", "it was evicted")
        with pytest.raises(ef.TaskLostError) as caught:
            lost.numpy()
        assert (caught.value.task, caught.value.reason) == ("/job:worker/replica:0/task:1", "it was evicted")
        assert (ctx.check_alive(T0, timeout=60), ctx.check_alive(T1)) == (True, False)

        waiting = in_background(lambda: ctx.constant(kept, device=T1))
        epoch = engines.replace("worker/1").epoch
        assert ctx.wait_for_epoch(epoch) == ctx.epoch == epoch
        assert waiting.result(60).numpy() == 1
        with ctx.device(T1):
            assert double(kept.read()).numpy() == 2
        assert ctx.constant(waiting.result() + 1, device=T0).numpy() == 2
        with pytest.raises(ef.TaskLostError):
            lost.assign(3)


def test_whoever_waits_on_a_frozen_task_is_freed_by_the_membership(engines):
    with engines.connect() as ctx:
        a, w = ctx.constant(1, device=T1), ctx.variable(1, device=T1)
        ctx.constant(0, device=T0)
        engines["worker/1"].freeze()

        def call_from_the_other_task():
            with ctx.device(T0):
                return ctx.function(lambda: w + 1)()

        waiters = [
            in_background(work) for work in (a.numpy, lambda: ctx.constant(a, device=T0), call_from_the_other_task)
        ]
        fresh = in_background(lambda: ctx.constant(5, device=T1))
        assert ctx.check_health(T1, timeout=0.2) is ef.Health.SILENT
        assert not any(waiter.done() for waiter in waiters)
        engines.replace("worker/1")
        for waiter in waiters:
            assert isinstance(waiter.exception(60), ef.TaskLostError)
        assert fresh.result(60).numpy() == 5


def test_a_restart_in_place_needs_no_new_epoch_and_a_late_one_costs_nothing(engines):
    with engines.connect() as ctx:
        old, epoch = ctx.constant(1, device=T1), ctx.epoch
        engines["worker/1"].kill()
        waiting = in_background(lambda: ctx.constant(2, device=T1))
        engines["worker/1"].start()
        engines.tell(engines.membership, "worker/1")
        new = waiting.result(60)
        with pytest.raises(ef.TaskLostError, match="restarted"):
            old.numpy()
        assert ctx.epoch == epoch

        engines.announce(engines.next_epoch({"worker/1": {"incarnation": 0, "loss": "it crashed"}}))
        ctx.wait_for_epoch(engines.publish().epoch)
        assert ctx.constant(new + 1, device=T0).numpy() == 3


def test_scaling_adds_and_removes_tasks(engines):
    with engines.connect() as ctx:
        ctx.wait_for_epoch(engines.scale(worker=3).epoch)
        assert len(ctx.tasks("worker")) == 3
        a = ctx.constant(ctx.constant(7, device=T0), device=T2)
        assert a.numpy() == 7
        ctx.wait_for_epoch(engines.scale(worker=2).epoch)
        with pytest.raises(ef.TaskLostError, match="removed"):
            a.numpy()
        with refused("INVALID_ARGUMENT", "not in the cluster"):
            ctx.check_alive(T2)


def test_waits_end_at_the_timeout(engines):
    engines.vacate("worker/1", "it ran out of memory")
    with engines.connect() as ctx, pytest.raises(ef.DeadlineExceededError):
        ctx.wait_for_epoch(ctx.epoch + 1, timeout=0.05)

    def connect_briefly():
        try:
            return engines.connect(timeout=0.3)
        except ef.Error:
            return None

    with eventually(connect_briefly) as ctx, pytest.raises(ef.TaskLostError, match="out of memory; no successor"):
        ctx.constant(1, device=T1)
    with Reservation("127.0.0.1") as silent, pytest.raises(ef.Error, match="no coordinator"):
        ef.connect(address=f"127.0.0.1:{silent.port}", token=CLIENT_TOKEN, timeout=0.1)


def test_an_op_goes_by_each_tasks_own_engine_during_a_roll(engines):
    rolled = engines.next_epoch({"worker/0": {"engine": "command"}, "worker/1": {"engine": "numpy"}})
    engines.announce(replace(rolled, jobs={"worker": Job(name="worker", engine="command", size=2)}))
    with engines.connect() as ctx:
        assert (ctx.constant(1) + 1).device == cpu(T1)


def test_only_the_tasks_in_use_are_called_in_a_large_cluster(engines):
    membership = engines.membership
    jobs = {**membership.jobs, "chief": Job(name="chief", engine="command", size=1)}
    jobs["idle"] = Job(name="idle", engine="numpy", size=4000)
    slots = {Task("idle", index): Slot(job="idle", index=index) for index in range(4000)}
    slots[Task("chief", 0)] = Slot(job="chief", member="chief-1", incarnation=1)
    engines.announce(replace(membership, epoch=membership.epoch + 1, jobs=jobs, slots={**membership.slots, **slots}))
    with engines.connect() as ctx:
        assert (ctx.constant(1) + 1).numpy() == 2
        assert [gauge(engines[name], "contexts") for name in ("worker/0", "worker/1")] == [1, 0]
        assert ctx.check_alive("/job:chief/task:0")
        with refused("INVALID_ARGUMENT", "serves no ops"):
            ctx.constant(1, device="/job:chief/task:0")
        with pytest.raises(ef.Error, match="follows its Cluster"):
            ctx.set_server_def(engines.cluster)
