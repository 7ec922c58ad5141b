"""A bug in the client's background work is logged and raised. It never leaves a caller waiting."""

import pytest

import eagerfleet as ef
from eagerfleet._eager.link import Link
from eagerfleet_proto.control.membership import Membership
from tests.client.support import T0, T1, Steered, in_background
from tests.support.waiting import eventually


def bug(*_, **__):
    raise ZeroDivisionError("a planted bug")


def was_logged(caplog):
    return any(record.exc_info and record.exc_info[0] is ZeroDivisionError for record in caplog.records)


def test_a_failed_thread_ends_the_calls_under_way_and_all_later_ones(monkeypatch, caplog):
    with Steered(worker=2) as engines, engines.connect() as ctx:
        held = ctx.constant(1, device=T1)
        engines["worker/1"].freeze()
        waiters = [in_background(held.numpy), in_background(ctx.wait_for_epoch, ctx.epoch + 1, 600)]
        monkeypatch.setattr(Link, "tidy", bug)
        for error in [waiter.exception(60) for waiter in waiters]:
            assert type(error) is ef.Error
            assert "internal error: ZeroDivisionError('a planted bug')" in str(error)
        with pytest.raises(ef.Error, match="a planted bug"):
            ctx.constant(1, device=T0)
        eventually(lambda: was_logged(caplog))


def test_a_bug_in_the_follower_fails_the_context_and_a_new_connection(monkeypatch, caplog):
    with Steered(worker=1) as engines, engines.connect() as ctx:
        waiter = in_background(ctx.wait_for_epoch, ctx.epoch + 1, 600)
        monkeypatch.setattr(Membership, "apply", bug)
        engines.announce(engines.next_epoch({}))
        assert "internal error: ZeroDivisionError('a planted bug')" in str(waiter.exception(60))
        assert was_logged(caplog)
        with pytest.raises(ef.Error, match="a planted bug"):
            ctx.constant(1, device=T0)
        with pytest.raises(ef.Error, match="a planted bug"):
            engines.connect(timeout=600)


def test_a_bug_in_an_async_op_is_logged_and_raised(numpy_ctx, monkeypatch, caplog):
    a = numpy_ctx.constant([1, 2], device=T0)
    monkeypatch.setattr(Link, "send", bug)
    with pytest.raises(ZeroDivisionError), numpy_ctx.async_scope():
        a.reshape([2, 1])
    assert was_logged(caplog)


def test_a_bug_while_tasks_join_is_not_reported_as_a_timeout(shared_engines, monkeypatch):
    monkeypatch.setattr(Link, "open", bug)
    with ef.Context() as ctx, pytest.raises(ZeroDivisionError):
        ctx.set_server_def(shared_engines.cluster)
