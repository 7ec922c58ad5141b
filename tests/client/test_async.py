import pytest

from tests.client.support import T0, T1, Steered, refused


def test_ops_return_at_once_and_keep_their_order():
    with Steered(worker=2) as engines, engines.connect() as ctx:
        w = ctx.variable(1, device=T1)
        engines["worker/1"].freeze()
        with ctx.async_scope():
            for _ in range(20):
                w.assign(ctx.constant(w, device=T0) * 2)
            last = w.read()
            engines["worker/1"].thaw()
        assert last.numpy() == 2**20


def test_an_error_poisons_only_what_depends_on_it(ctx):
    with ctx.async_scope():
        a = ctx.constant([1, 2], device=T0)
        bad = a.reshape([3])
        with ctx.device(T1):
            poisoned, good = bad + 1, a + 1
        assert good.numpy().tolist() == [2, 3]
        with refused("INVALID_ARGUMENT", "[Rr]eshape"):
            ctx.async_wait()
        ctx.async_wait()
        with refused("INVALID_ARGUMENT", "[Rr]eshape"):
            poisoned.numpy()
        assert (good * 2).numpy().tolist() == [4, 6]


def test_an_error_that_nobody_read_surfaces_at_the_end(ctx):
    with refused("INVALID_ARGUMENT"), ctx.async_scope():
        ctx.constant([1, 2], device=T0).reshape([3])


def test_a_failed_update_surfaces_at_the_next_read(ctx):
    w = ctx.variable([1, 2], device=T0)
    with ctx.async_scope():
        ctx.execute("AssignAddVariableOp", w, [1, 2, 3])
        with refused("INVALID_ARGUMENT"):
            w.numpy()
        assert w.numpy().tolist() == [1, 2]


def test_a_function_is_ordered_with_the_ops_on_all_its_tasks(ctx):
    w = ctx.variable(1, device=T1)
    triple = ctx.function(lambda: w.assign(w * 3))
    with ctx.async_scope(), ctx.device(T0):
        for _ in range(5):
            triple()
            w.assign_add(1)
        assert w.numpy() == 364


def test_the_scope_keeps_the_blocks_own_exception(numpy_ctx):
    with pytest.raises(KeyError), numpy_ctx.async_scope():
        raise KeyError
