"""The real service and keepers on real servers, with the test deciding on membership and on the order of faults."""

import asyncio
import functools
from contextlib import AsyncExitStack
from dataclasses import replace

import grpc
import pytest

from eagerfleet_proto import rpc
from eagerfleet_proto.control import coordination_rpc as methods
from eagerfleet_proto.control import tokens
from eagerfleet_proto.control.membership import Task
from eagerfleet_proto.control.table_copy import TableCopy
from eagerfleet_proto.stubs import coordination_pb2 as pb
from eagerfleet_proto.stubs import tf_coordination_pb2 as tf_pb
from eagerfleet_proto.stubs.control_pb2 import Job, KeeperCall, Ledger, Settings, Slot
from eagerfleet_runtime import tls
from eagerfleet_runtime.tasks import background, cancel
from eagerfleet_worker.agent.service import Service as AgentService
from eagerfleet_worker.coordinator.coordination import gate
from eagerfleet_worker.coordinator.coordination.barriers import Barriers
from eagerfleet_worker.coordinator.coordination.operator_line import OperatorLine
from eagerfleet_worker.coordinator.coordination.service import Coordination
from eagerfleet_worker.coordinator.coordination.store import SEARCHED
from eagerfleet_worker.coordinator.coordination.table import Table
from tests.coordination.memberships import changed, workers
from tests.support.tls import AUTHORITY, CLIENT_TOKEN, KEY, listen


def stock_method(name, request, response=tf_pb.Empty):
    return rpc.Method(methods.TENSORFLOW_SERVICE + name, request, response)


REGISTER = stock_method("RegisterTask", tf_pb.RegisterTaskRequest, tf_pb.LeaderResponse)
MEET = stock_method("WaitForAllTasks", tf_pb.WaitForAllTasksRequest, tf_pb.LeaderResponse)
HEARTBEAT = stock_method("Heartbeat", tf_pb.HeartbeatRequest, tf_pb.LeaderResponse)
POLL = stock_method("PollForError", tf_pb.TaskRequest)
SHUT_DOWN = stock_method("ShutdownTask", tf_pb.TaskRequest)
REPORT = stock_method("ReportErrorToService", tf_pb.ReportErrorRequest)
STOCK_BARRIER = stock_method("Barrier", tf_pb.BarrierRequest, tf_pb.BarrierResponse)
CANCEL = stock_method("CancelBarrier", tf_pb.CancelBarrierRequest)


class Switch(grpc.aio.ServerInterceptor):
    """Counts a server's calls, and holds them while it is off."""

    def __init__(self):
        self.calls, self.on = 0, asyncio.Event()
        self.on.set()

    async def intercept_service(self, continuation, details):
        self.calls += 1
        await self.on.wait()
        return await continuation(details)


class Server:
    async def start(self, stack, handlers, name=tls.COORDINATOR):
        self.switch = Switch()
        server = grpc.aio.server(handlers=handlers, interceptors=[self.switch], options=rpc.SERVER_OPTIONS)
        self.address = listen(server, name)
        await server.start()
        stack.push_async_callback(server.stop, None)
        stack.callback(self.switch.on.set)
        self.channel = await stack.enter_async_context(tls.aio_channel(self.address, CLIENT_TOKEN, name))
        return self

    async def call(self, method, subject="client", *, ticket=0, incarnation=0, signed_with=KEY, **fields):
        """The answer, or the error."""
        metadata = [(methods.TICKET, str(ticket)), (methods.INCARNATION, str(incarnation))]
        metadata += tokens.bearer(tokens.proof(signed_with, subject)) if subject else ()
        try:
            return await method.on(self.channel)(method.request(**fields), metadata=tuple(metadata), timeout=60)
        except grpc.RpcError as error:
            return error

    async def keys(self):
        return dict((await self.call(methods.LIST)).values)

    def arrive(self, index, **fields):
        fields = {"name": "b", "timeout": 60} | fields
        return asyncio.create_task(self.call(methods.BARRIER, f"member-{index}", **fields))

    def stock(self, method, index, **fields):
        source = "error_origin" if method is REPORT else "source_task"
        fields[source] = tf_pb.Task(job_name="worker", task_id=index)
        return asyncio.create_task(self.call(method, f"member-{index}", **fields))

    async def connect(self, index):
        await self.stock(REGISTER, index)
        return await self.stock(MEET, index, device_info=tf_pb.DeviceInfo(device=[b"%d" % index]))

    async def has_arrivals(self, count):
        await until(lambda: (found := self.service._hub.barriers.open.get("b")) and len(found.arrived) == count)


class Stage:
    def __init__(self, stack):
        self._stack = stack
        self.recorded, self.operators_copy = Ledger(), TableCopy()

    def operator(self):
        line = self.line = OperatorLine()

        def answer():
            news = line.take_news()
            if news.HasField("ledger"):
                self.recorded = news.ledger
                line.hear_record(news.ledger)
            if news.HasField("keepers"):
                self.relied_on = news.keepers.members
            if kind := (call := news.keeper_call).WhichOneof("kind"):
                kept = getattr(self.operators_copy, kind)(getattr(call, kind))
                line.hear_answer(KeeperCall(id=call.id, answer=kept))

        line.on_news = answer
        line.hear_record(self.recorded)
        return line

    async def keeper(self, member):
        return await Server().start(self._stack, AgentService(AUTHORITY.token(member)).handlers(), member)

    async def cluster(self, size=3):
        self.keepers = [await self.keeper(f"member-{index}") for index in range(size)]
        self.membership = workers(size, lambda index: self.keepers[index].address)
        return await self.coordinator()

    async def coordinator(self):
        service = Coordination(KEY, self.operator(), await self._stack.enter_async_context(background()))
        self.latest = await Server().start(self._stack, service.handlers())
        self._stack.push_async_callback(service.close)
        self.latest.service = service
        service.on_membership(self.membership)
        return self.latest

    async def successor(self):
        await self.latest.service.close()
        return await self.coordinator()

    def change(self, index, **fields):
        self.membership = changed(self.membership, index, **fields)
        self.latest.service.on_membership(self.membership)


def staged(test):
    async def run(**arguments):
        async with AsyncExitStack() as stack:
            await test(**arguments | {"stage": Stage(stack)})

    return functools.wraps(test)(lambda **arguments: asyncio.run(run(**arguments)))


@pytest.fixture
def stage():
    """`staged` makes the real one, inside the test's event loop."""


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.005)


def code(answer):
    return answer.code().name if isinstance(answer, grpc.RpcError) else "OK"


@staged
async def test_every_call_needs_this_clusters_token(stage):
    coordinator = await stage.cluster()
    ours = [method for method in vars(methods).values() if "Coordination/" in getattr(method, "path", "")]
    assert methods.JOIN in ours
    for method in [*ours, HEARTBEAT]:
        assert code(await coordinator.call(method, None)) == "UNAUTHENTICATED"
        assert code(await coordinator.call(method, signed_with="another Cluster's key")) == "UNAUTHENTICATED"
        assert code(await coordinator.call(method, "spare-7")) == "PERMISSION_DENIED"


@staged
async def test_a_member_speaks_only_for_its_present_slot(stage):
    coordinator = await stage.cluster()
    assert code(await coordinator.arrive(0, task="worker/1")) == "PERMISSION_DENIED"
    assert (
        code(await coordinator.call(methods.REPORT_ERROR, "member-0", task="worker/1", code=2)) == "PERMISSION_DENIED"
    )
    assert code(await coordinator.call(methods.JOIN)) == "PERMISSION_DENIED"
    assert code(await coordinator.call(methods.NOTE_VARIABLE)) == "PERMISSION_DENIED"
    stage.change(0, member="")
    assert code(await coordinator.call(methods.LIST, "member-0")) == "PERMISSION_DENIED"


@staged
async def test_a_keeper_answers_only_to_its_own_token(stage):
    await stage.cluster()
    for subject in (None, "client", "member-1"):
        assert code(await stage.keepers[0].call(methods.CLAIM, subject)) == "UNAUTHENTICATED"
        assert code(await stage.keepers[0].call(methods.KEEP, subject)) == "UNAUTHENTICATED"


@staged
async def test_a_key_is_acknowledged_only_once_two_agents_hold_it(stage):
    coordinator = await stage.cluster()
    await coordinator.keys()
    for keeper in stage.keepers[1:]:
        keeper.switch.on.clear()
    inserting = asyncio.create_task(coordinator.call(methods.INSERT, key="a", value=b"1"))
    assert not (await asyncio.wait([inserting], timeout=0.3))[0]
    stage.keepers[2].switch.on.set()
    assert code(await inserting) == "OK"

    stage.keepers[1].switch.on.set()
    await coordinator.service.close()
    stage.change(0, member="")
    assert await (await stage.coordinator()).keys() == {"a": b"1"}


@staged
async def test_a_key_waits_for_the_holder_of_a_vacant_slot_and_reads_and_barriers_do_not(stage):
    coordinator = await stage.cluster(2)
    await coordinator.call(methods.INSERT, key="old")
    waiting = coordinator.arrive(0)
    await coordinator.has_arrivals(1)
    stage.change(1, member="", incarnation=0, loss="evicted")
    assert (await waiting).details() == "worker/1 was lost: evicted"
    assert await coordinator.keys() == {"old": b""}
    inserting = asyncio.create_task(coordinator.call(methods.INSERT, key="new"))
    assert not (await asyncio.wait([inserting], timeout=0.2))[0]
    stage.change(1, member="member-7", agent_address=(await stage.keeper("member-7")).address)
    assert code(await inserting) == "OK"
    await coordinator.service.close()
    stage.change(0, member="")
    stage.change(0, member="member-8", agent_address=(await stage.keeper("member-8")).address)
    assert sorted(await (await stage.coordinator()).keys()) == ["new", "old"]


@staged
async def test_a_keeper_that_may_lack_the_latest_writes_does_not_pass_for_all(stage):
    coordinator = await stage.cluster(5)
    await coordinator.call(methods.INSERT, key="a", value=b"old")
    stage.keepers[2].switch.on.clear()
    await coordinator.call(methods.INSERT, key="a", value=b"new", overwrite=True)
    await coordinator.service.close()
    stage.keepers[2].switch.on.set()
    for index in (0, 1):
        stage.change(index, member="")
    for _ in range(2):
        coordinator = await stage.successor()
        assert code(await coordinator.call(methods.TRY_GET, key="a")) == "DATA_LOSS"
    await coordinator.call(methods.RESET_LOST)
    assert await (await stage.successor()).keys() == {}


@staged
async def test_former_keepers_do_not_pass_for_the_present_ones(stage):
    await stage.cluster(6)
    whole = stage.membership
    for index in range(3):
        stage.change(index, member="")
    coordinator = await stage.successor()
    await coordinator.call(methods.INSERT, key="a", value=b"old")
    stage.membership = replace(whole, epoch=10)
    coordinator.service.on_membership(stage.membership)
    await until(lambda: len(coordinator.service._hub.store._copies) == 3)
    await coordinator.call(methods.INSERT, key="a", value=b"new", overwrite=True)
    await coordinator.service.close()
    for index in range(3):
        stage.change(index, member="")
    assert code(await (await stage.coordinator()).call(methods.TRY_GET, key="a")) == "DATA_LOSS"


@staged
async def test_a_retried_write_does_not_undo_a_later_one(stage):
    coordinator = await stage.cluster()
    writes = [
        (methods.INSERT, {"key": "overwritten", "value": b"first", "overwrite": True}),
        (methods.INSERT, {"key": "deleted"}),
        (methods.DELETE, {"key": "inserted"}),
    ]
    for ticket, (method, fields) in enumerate(writes, 1):
        await coordinator.call(method, ticket=ticket, **fields)
    await coordinator.call(methods.INSERT, key="overwritten", value=b"later", overwrite=True)
    await coordinator.call(methods.DELETE, key="deleted")
    await coordinator.call(methods.INSERT, key="inserted")
    coordinator = await stage.successor()
    for ticket, (method, fields) in enumerate(writes, 1):
        assert code(await coordinator.call(method, ticket=ticket, **fields)) == "OK"
    assert await coordinator.keys() == {"overwritten": b"later", "inserted": b""}


@staged
async def test_keys_move_on_as_every_keeper_and_the_coordinator_are_replaced(stage):
    coordinator = await stage.cluster(2)
    for index in range(4):
        await coordinator.call(methods.INSERT, key=str(index), value=bytes(methods.MAX_VALUE_BYTES))
        await coordinator.call(methods.DELETE, key=str(index - 3))
        member = f"member-{index + 10}"
        stage.change(index % 2, member=member, agent_address=(await stage.keeper(member)).address)
        coordinator = await stage.successor()
    assert sorted(await coordinator.keys()) == ["1", "2", "3"]


@staged
async def test_a_new_coordinator_goes_on_without_one_silent_agent(stage):
    coordinator = await stage.cluster()
    await coordinator.call(methods.INSERT, key="a")
    stage.keepers[0].switch.on.clear()
    stage.membership = replace(stage.membership, settings=Settings(failure_timeout=0.01))
    assert await (await stage.successor()).keys() == {"a": b""}


@staged
async def test_a_replaced_coordinator_that_still_runs_acknowledges_nothing_behind_its_successor(stage):
    old = await stage.cluster(2)
    await old.call(methods.INSERT, key="a")
    new = await stage.coordinator()
    await new.call(methods.INSERT, key="b")
    assert code(await old.call(methods.INSERT, key="b", value=b"other")) == "UNAVAILABLE"
    assert await new.keys() == {"a": b"", "b": b""}


@staged
async def test_a_replaced_coordinator_that_still_runs_answers_no_read_with_an_old_value(stage):
    old = await stage.cluster(2)
    await old.call(methods.INSERT, key="a", value=b"old")
    new = await stage.coordinator()
    await new.call(methods.INSERT, key="a", value=b"new", overwrite=True)
    assert code(await old.call(methods.GET, key="a")) == "UNAVAILABLE"


@pytest.mark.parametrize("size", [2, 3, 4])
@staged
async def test_a_keeper_that_was_let_go_does_not_count_when_another_is_lost_with_the_coordinator(stage, size):
    coordinator = await stage.cluster(size)
    await coordinator.call(methods.INSERT, key="a")
    for keeper in stage.keepers:
        keeper.switch.on.clear()
    stage.line.hear_departing(["member-1"])
    assert "member-1" in stage.relied_on
    for keeper in stage.keepers:
        keeper.switch.on.set()
    await until(lambda: "member-1" not in stage.relied_on)
    await coordinator.service.close()
    for index in (0, 1):
        member = f"member-{index + 10}"
        address = (await stage.keeper(member)).address
        stage.membership = changed(stage.membership, index, member=member, agent_address=address)
    assert await (await stage.coordinator()).keys() == {"a": b""}


@staged
async def test_few_of_a_thousand_agents_are_dialled(stage):
    keepers = [await stage.keeper(f"member-{index}") for index in range(SEARCHED)]
    others = await stage.keeper("any other")
    stage.membership = workers(1000, lambda index: keepers[index].address if index < SEARCHED else others.address)
    coordinator = await stage.coordinator()
    arrivals = [coordinator.arrive(index) for index in range(999)]
    await coordinator.has_arrivals(999)
    stage.change(999, incarnation=0, loss="evicted")
    assert {answer.details() for answer in await asyncio.gather(*arrivals)} == {"worker/999 was lost: evicted"}
    assert others.switch.calls == 0


@staged
async def test_retries_at_the_next_coordinator_get_the_answer_that_was_lost(stage):
    coordinator = await stage.cluster()
    await coordinator.call(methods.INSERT, key="a", ticket=9)
    await asyncio.gather(*(coordinator.arrive(index, ticket=index + 1) for index in range(3)))
    coordinator = await stage.successor()
    assert code(await coordinator.call(methods.INSERT, key="a", ticket=9)) == "OK"
    assert code(await coordinator.arrive(1, ticket=2)) == "OK"
    assert code(await coordinator.arrive(1, ticket=5, timeout=0)) == "DEADLINE_EXCEEDED"


@staged
async def test_a_task_that_comes_after_a_loss_is_told_once_and_the_successor_never(stage):
    coordinator = await stage.cluster()
    early = coordinator.arrive(0)
    await coordinator.has_arrivals(1)
    stage.change(2, incarnation=99, loss="killed")
    assert (await early).details() == (await coordinator.arrive(1)).details() == "worker/2 was lost: killed"
    assert [code(answer) for answer in await asyncio.gather(*map(coordinator.arrive, [2, 1, 0]))] == ["OK"] * 3


@staged
async def test_a_command_that_is_ahead_of_its_commit_does_not_arrive_as_its_predecessor(stage):
    coordinator = await stage.cluster(2)
    successor = coordinator.arrive(1, incarnation=99)
    await until(lambda: coordinator.switch.calls)
    assert "waiting for worker/1" in (await coordinator.arrive(0, timeout=0.1)).details()
    stage.change(1, incarnation=99)
    assert [code(await coordinator.arrive(0)), code(await successor)] == ["OK", "OK"]


@staged
async def test_a_finished_task_fails_a_barrier_at_once(stage):
    coordinator = await stage.cluster()
    stage.change(2, incarnation=0, is_finished=True)
    assert (await coordinator.arrive(0)).details() == "worker/2 was lost: it has finished"


@staged
async def test_task_states_follow_the_membership(stage):
    coordinator = await stage.cluster(4)
    stage.change(1, incarnation=0)
    stage.change(2, incarnation=0, is_finished=True)
    stage.change(3, incarnation=0, loss="evicted")
    states = [pb.TaskState.State.Name(each.state) for each in (await coordinator.call(methods.STATES)).states]
    assert states == ["CONNECTED", "UNINITIALIZED", "DISCONNECTED", "ERROR"]


@staged
async def test_waiters_are_bounded_in_all(stage, monkeypatch):
    monkeypatch.setattr(gate, "MAX_CALLS", 1)
    coordinator = await stage.cluster()
    callers = ("member-0", "member-1")
    waiters = [asyncio.create_task(coordinator.call(methods.GET, each, key="a", timeout=60)) for each in callers]
    assert code(await next(asyncio.as_completed(waiters))) == "RESOURCE_EXHAUSTED"
    await cancel(*waiters)


@staged
async def test_waiters_are_bounded_for_each_token(stage, monkeypatch):
    monkeypatch.setattr(gate, "MAX_CALLS_PER_TOKEN", 3)
    coordinator = await stage.cluster()
    waiters = [asyncio.create_task(coordinator.call(methods.GET, "member-0", key="a", timeout=60)) for _ in range(4)]
    assert code(await next(asyncio.as_completed(waiters))) == "RESOURCE_EXHAUSTED"
    await coordinator.call(methods.INSERT, "member-1", key="a")
    assert sorted(map(code, await asyncio.gather(*waiters))) == ["OK", "OK", "OK", "RESOURCE_EXHAUSTED"]
    assert code(await coordinator.call(methods.LIST, "member-0")) == "OK"


@staged
async def test_a_stock_task_hears_of_a_lost_peer_even_from_the_next_coordinator(stage):
    coordinator = await stage.cluster()
    met = await asyncio.gather(*map(coordinator.connect, range(3)))
    assert met[0].device_info.device == [b"0", b"1", b"2"]
    coordinator = await stage.successor()
    assert (await coordinator.stock(HEARTBEAT, 0)).leader_incarnation == met[0].leader_incarnation

    await coordinator.stock(SHUT_DOWN, 1)
    stage.change(1, incarnation=0)
    assert code(await coordinator.stock(HEARTBEAT, 0)) == "OK"
    polling = coordinator.stock(POLL, 0)
    stage.change(2, incarnation=0, loss="evicted")
    for failure in (await polling, await coordinator.stock(HEARTBEAT, 0)):
        assert (code(failure), failure.details()) == ("UNAVAILABLE", "/job:worker/replica:0/task:2 was lost: evicted")


@staged
async def test_stock_tasks_that_restart_one_after_the_other_meet_again(stage):
    coordinator = await stage.cluster(2)
    await asyncio.gather(*map(coordinator.connect, range(2)))
    stage.change(0, incarnation=98)
    first = asyncio.create_task(coordinator.connect(0))
    await until(lambda: coordinator.service._hub.barriers.open)
    stage.change(1, incarnation=99)
    assert [code(await coordinator.connect(1)), code(await first)] == ["OK", "OK"]
    assert [code(await coordinator.stock(HEARTBEAT, index)) for index in range(2)] == ["OK", "OK"]


@staged
async def test_a_stock_task_cancels_a_barrier_and_reports_an_error(stage):
    coordinator = await stage.cluster(2)
    await asyncio.gather(*map(coordinator.connect, range(2)))
    waiting = coordinator.stock(STOCK_BARRIER, 0, barrier_id="b", barrier_timeout_in_ms=60_000)
    await coordinator.has_arrivals(1)
    await coordinator.stock(CANCEL, 1, barrier_id="b")
    assert code(await waiting) == "CANCELLED"
    await coordinator.stock(REPORT, 1, error_code=15, error_message="bad batch")
    assert (await coordinator.stock(HEARTBEAT, 0)).details() == "worker/1 reported DATA_LOSS: bad batch"


@staged
async def test_stock_tasks_do_not_wait_for_a_job_that_has_yet_to_roll_to_a_command(stage):
    coordinator = await stage.cluster(1)
    jobs = {**stage.membership.jobs, "ps": Job(name="ps", engine="command", size=1)}
    slots = {**stage.membership.slots, Task("ps", 0): Slot(job="ps", engine="numpy", incarnation=7)}
    slots[Task("ps", 0)].MergeFrom(Slot(member="member-9", agent_address=(await stage.keeper("member-9")).address))
    coordinator.service.on_membership(replace(stage.membership, epoch=2, jobs=jobs, slots=slots))
    assert (await coordinator.connect(0)).device_info.device == [b"0"]


@pytest.mark.parametrize(("owner", "name"), [(Table, "entries_at"), (Barriers, "expire")])
def test_an_error_in_background_work_is_logged_and_ends_the_coordinator(owner, name, monkeypatch, caplog):
    @staged
    async def run(stage):
        coordinator = await stage.cluster()
        await coordinator.keys()
        monkeypatch.setattr(owner, name, lambda *_: 1 / 0)
        await coordinator.arrive(0, timeout=0)
        await until(lambda: False)

    with pytest.raises(ZeroDivisionError):
        run()
    assert "ZeroDivisionError" in caplog.text
