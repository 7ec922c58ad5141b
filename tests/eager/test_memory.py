import numpy as np
import psutil
import pytest

from eagerfleet_proto.stubs import tf_eager_pb2 as pb
from eagerfleet_worker.numpy_engine.kernels import ANONYMOUS
from tests.eager.wire import A, B, Session, const, function, metric, node, refused
from tests.support.waiting import eventually

F8 = np.dtype("f8")
OPS_PER_CONTEXT = 100


def live(fleet):
    """One context, which leaves a megabyte in each place that can hold it, and drops 6 MB of handles itself."""
    megabyte = np.ones(1 << 17)
    with Session(fleet) as session:
        x = session.keep(A, "Identity", megabyte[:8192])
        ops = [session.op("Neg", x) for _ in range(OPS_PER_CONTEXT)]
        drops = [pb.QueueItem(handle_to_decref=session.handle(A, op)) for op in ops]
        assert len(list(session.stream(A, *ops, *drops))) == 2 * OPS_PER_CONTEXT
        variable = session.variable(A, ANONYMOUS, megabyte)
        nodes = [const("c", megabyte), node("y", "AddV2", "x", "c:output:0", on=B, T=F8)]
        session.register(A, function("f", {"x": F8}, nodes, {"y:z:0": F8}))
        value = session.keep(A, "ReadVariableOp", variable, dtype=F8)
        session.keep(A, "f", value)
        session.keep(A, "_Send", value, **session.meeting(A, B))
        with refused("INVALID_ARGUMENT"):
            session.keep(A, "f", x)


@pytest.mark.parametrize("contexts", [60, pytest.param(1000, marks=pytest.mark.soak)])
def test_memory_is_flat(own_fleet, contexts):
    def resident():
        return np.array([psutil.Process(own_fleet[task].process.pid).memory_info().rss >> 20 for task in (A, B)])

    for _ in range(20):
        live(own_fleet)
    before = resident()
    for _ in range(contexts):
        live(own_fleet)
    print(f"MiB before {before}, after {resident()}")
    assert (resident() - before).max() < 40
    for task in (A, B):
        eventually(lambda task=task: not any(metric(own_fleet[task], each) for each in ("contexts", "steps")))
