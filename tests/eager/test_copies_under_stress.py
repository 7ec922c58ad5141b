"""The engines that hold a variable's copies, when memory is short or a peer is frozen."""

import resource
import sys

import numpy as np
import psutil
import pytest

from benchmarks.copies_memory import measure
from tests.client.support import T0, Steered
from tests.support.waiting import eventually

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="limits and reads the memory of another process")


def test_a_holder_needs_three_times_the_size_during_an_update_and_frees_it():
    with Steered(ps=2) as engines, engines.connect() as ctx:
        stages = measure(ctx, [engines[name].process.pid for name in ("ps/0", "ps/1")], 40 << 20)
    assert max(stages["At the peak"]) < 3.5
    assert max(stages["Between calls"]) < 1.5
    assert max(stages["After delete"]) < 0.5


@pytest.mark.slow
def test_copies_are_restored_after_a_passing_shortage_of_memory(capfd):
    log = []

    def has_failed():
        log.append(capfd.readouterr().err)
        return "moving copies failed" in "".join(log)

    with Steered(worker=3) as engines, engines.connect(timeout=60) as ctx:
        # Strings, since numbers are sent without a copy and so without a large allocation.
        text = b"x" * (80 << 20)
        large = ctx.variable(np.array(text, object), name="large", device=T0, copies=2)
        small = ctx.variable(7, name="small", device=T0, copies=2)
        engines.settle()
        leader = psutil.Process(engines["worker/0"].process.pid)
        limits = leader.rlimit(resource.RLIMIT_AS)
        leader.rlimit(resource.RLIMIT_AS, (leader.memory_info().vms + (30 << 20), limits[1]))
        engines["worker/1"].kill()
        engines.vacate("worker/1")
        eventually(has_failed)
        assert engines["worker/0"].settled < engines.membership.epoch

        leader.rlimit(resource.RLIMIT_AS, limits)
        eventually(lambda: engines["worker/0"].settled == engines.membership.epoch)
        engines["worker/0"].kill()
        engines.vacate("worker/0")
        assert (small.numpy(), large.numpy() == text) == (7, True)
