"""A context that the program steers by ServerDefs."""

import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import grpc
import pytest

import eagerfleet as ef
from eagerfleet_proto.control.membership import Task
from eagerfleet_proto.stubs import tf_eager_pb2 as pb
from eagerfleet_proto.tensorflow import eager_rpc, serverdef
from eagerfleet_runtime.reservation import Reservation
from tests.client.support import T0, T1, T2, gauge, in_background, refused
from tests.support.engines import Engines
from tests.support.waiting import eventually


@pytest.fixture
def engines():
    with Engines(worker=2) as engines:
        yield engines


@pytest.fixture
def context_on():
    with ExitStack() as stack:

        def make(server_def, **options):
            context = stack.enter_context(ef.Context())
            context.set_server_def(server_def, **options)
            return context

        yield make


def contexts(engines):
    return [gauge(engine, "contexts") for engine in engines.holders.values()]


def view_of(engine, ctx):
    with grpc.insecure_channel(engine.address, eager_rpc.CHANNEL_OPTIONS) as channel:
        return eager_rpc.KEEP_ALIVE.on(channel)(pb.KeepAliveRequest(context_id=ctx.id), 60).context_view_id


def test_a_late_task_joins_and_a_missing_one_leaves_nothing_behind(engines, context_on):
    engines["worker/1"].kill()
    with pytest.raises(ef.DeadlineExceededError, match="task:1 did not answer"):
        context_on(engines.cluster, init_timeout=1)
    eventually(lambda: gauge(engines["worker/0"], "contexts") == 0)

    joining = in_background(context_on, engines.cluster)
    eventually(lambda: gauge(engines["worker/0"], "contexts") == 1)
    engines.restart("worker/1")
    assert joining.result(60).constant(1, device=T1).numpy() == 1
    assert contexts(engines) == [1, 1]


def test_a_failed_call_is_repeated_as_often_as_asked(context_on):
    calls = []

    def refuse(request, call):
        calls.append(request)
        call.abort(grpc.StatusCode.UNAVAILABLE, "not now")

    server = grpc.server(ThreadPoolExecutor(1), [eager_rpc.GET_STATUS.served_by(refuse)])
    address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    try:
        with refused("UNAVAILABLE", "task:0 did not join: not now"):
            context_on({"worker": [address]}, retries=4)
    finally:
        server.stop(None).wait()
    assert len(calls) == 5


def test_an_update_adds_replaces_and_removes_tasks(engines, context_on):
    ctx = context_on(engines.cluster)
    kept, lost, double = ctx.variable(1, device=T0), ctx.constant(2, device=T1), ctx.function(lambda x: x + x)
    assert double(lost).numpy() == 4
    before = (ctx.id, ctx.epoch, view_of(engines["worker/0"], ctx))

    engines.scale(worker=3)
    engines.restart("worker/1")
    ctx.update_server_def(engines.cluster)
    assert ctx.id == before[0] and ctx.epoch > before[1] and view_of(engines["worker/0"], ctx) > before[2]
    for task in (T1, T2):
        with ctx.device(task):
            doubled = double(kept.read())
            assert doubled.numpy() == 2
    with pytest.raises(ef.TaskLostError, match="task:1"):
        lost.numpy()

    with Reservation("127.0.0.1") as silent, pytest.raises(ef.DeadlineExceededError):
        ctx.update_server_def({"worker": [f"127.0.0.1:{silent.port}"]}, init_timeout=0.1)
    assert doubled.numpy() == 2
    ctx.update_server_def({"worker": engines.cluster["worker"][:2]})
    eventually(lambda: contexts(engines) == [1, 1, 0])
    with pytest.raises(ef.TaskLostError, match="removed"):
        doubled.numpy()
    assert kept.numpy() == 1


@pytest.mark.slow
def test_an_update_reaches_stock_servers(stock_cluster, context_on):
    ctx = context_on({"worker": stock_cluster["worker"][:1]})
    kept = ctx.variable(1, device=T0)
    for _ in range(2):
        ctx.update_server_def(stock_cluster)
        kept.assign_add(ctx.constant(kept, device=T1))
        ctx.update_server_def({"worker": stock_cluster["worker"][:1]})
    assert kept.numpy() == 4
    assert ctx.check_health(T0, timeout=60) is ef.Health.HEALTHY


def test_the_context_of_a_silent_client_is_collected(engines, context_on):
    for_ever = context_on(engines.cluster, keep_alive=0).constant(1, device=T0)
    program = f"""if True:
        import eagerfleet as ef
        (ctx := ef.Context()).set_server_def({engines.cluster}, keep_alive=1)
        input("connected\\n")
    """
    with subprocess.Popen([sys.executable, "-uc", program], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as client:
        assert client.stdout.readline()
        client.send_signal(signal.SIGKILL)
    eventually(lambda: contexts(engines) == [1, 1])
    assert for_ever.numpy() == 1


def test_an_idle_client_keeps_its_context_alive(context_on):
    pings = []
    device = {"name": "/job:worker/replica:0/task:0/device:CPU:0"}
    handlers = [
        eager_rpc.GET_STATUS.served_by(lambda *_: pb.GetStatusResponse(device_attributes=[device])),
        eager_rpc.CREATE_CONTEXT.served_by(lambda *_: pb.CreateContextResponse(device_attributes=[device])),
        eager_rpc.ENQUEUE.served_by(lambda request, _: pings.append(request.context_id) or pb.EnqueueResponse()),
    ]
    server = grpc.server(ThreadPoolExecutor(1), handlers)
    address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    try:
        ctx = context_on({"worker": [address]}, keep_alive=1)
        eventually(lambda: pings.count(ctx.id) >= 2)
    finally:
        server.stop(None).wait()


def test_other_contexts_go_on_unless_they_are_cleared(engines, context_on):
    first = context_on(engines.cluster)
    held = first.constant(1, device=T0)
    context_on(engines.cluster)
    assert held.numpy() == 1
    context_on(engines.cluster, clear_existing_contexts=True)
    assert contexts(engines) == [1, 1]
    with pytest.raises(ef.TaskLostError, match="cleared"):
        held.numpy()
    assert first.constant(2, device=T0).numpy() == 2


def test_a_local_only_reset_creates_no_remote_context(engines, context_on):
    ctx = context_on(engines.cluster)
    old_id = ctx.id
    ctx.set_server_def(engines.cluster, local_only=True)
    eventually(lambda: contexts(engines) == [0, 0])
    assert ctx.id != old_id
    assert ctx.constant(1, device=T1).numpy() == 1
    assert contexts(engines) == [0, 1]


def test_contexts_share_variables_by_name_unless_isolated(engines, context_on):
    single_host = serverdef.single_host_server_def(engines.addresses, Task("worker", 1), Task("me", 0), "localhost:1")
    first, second = context_on(engines.cluster), context_on(single_host.SerializeToString())
    assert second.tasks() == ["/job:worker/replica:0/task:1"]
    first.variable(1, name="w", device=T1)
    assert second.variable(0, name="w", device=T1).numpy() == 1
    single_host.default_session_config.isolate_session_state = True
    for isolated in (context_on(single_host), context_on(engines.cluster, isolate=True)):
        assert isolated.variable(0, name="w", device=T1).numpy() == 0


def test_sharing_survives_a_replacement(engines, context_on):
    both = [context_on(engines.cluster) for _ in range(2)]
    kept = [ctx.variable(index + 5, name="kept", device=T0) for index, ctx in enumerate(both)]
    both[0].variable(1, name="w", device=T1)
    engines.replace("worker/1")
    for ctx in both:
        ctx.update_server_def(engines.cluster)
    assert [variable.numpy() for variable in kept] == [5, 5]
    assert [ctx.variable(index + 8, name="w", device=T1).numpy() for index, ctx in enumerate(both)] == [8, 8]


def test_the_health_check_tells_four_cases_apart(engines, context_on):
    ctx = context_on(engines.cluster)
    assert ctx.check_health(T1, timeout=60) is ef.Health.HEALTHY
    engines["worker/1"].freeze()
    assert ctx.check_health(T1, timeout=1.2) is ef.Health.SILENT
    engines["worker/1"].kill()
    assert ctx.check_health(T1, timeout=60) is ef.Health.DOWN
    assert not ctx.check_alive(T1)
    with refused("UNAVAILABLE", "task:1"):
        ctx.constant(1, device=T1)
    engines.restart("worker/1")
    assert ctx.check_health(T1, timeout=60) is ef.Health.RESTARTED
    assert ctx.check_alive(T1, timeout=60)
    with refused("INVALID_ARGUMENT", "not in the cluster"):
        ctx.check_alive(T2)


def test_an_op_on_a_frozen_task_ends_at_the_op_timeout(engines):
    with ef.Context(op_timeout=0.2) as ctx:
        ctx.set_server_def(engines.cluster)
        engines["worker/1"].freeze()
        with refused("DEADLINE_EXCEEDED", "task:1"):
            ctx.constant(1, device=T1)
        engines["worker/1"].thaw()


@pytest.mark.parametrize(
    "bad", [b"\xff", 7, {"worker": "localhost:1"}, {"worker": ["nowhere"]}, {"a-b": ["localhost:1"]}]
)
def test_a_bad_server_def_is_refused(bad):
    with ef.Context() as ctx, refused("INVALID_ARGUMENT"):
        ctx.set_server_def(bad)
