"""Several clients that create one named variable at the same moment."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest

import eagerfleet as ef
from tests.client.support import T1

CLIENTS = 4


@pytest.fixture(params=["numpy", pytest.param("stock", marks=pytest.mark.slow)])
def contexts(request):
    is_ours = request.param == "numpy"
    cluster = request.getfixturevalue("shared_engines").cluster if is_ours else request.getfixturevalue("stock_cluster")
    with ExitStack() as stack:
        contexts = [stack.enter_context(ef.Context()) for _ in range(CLIENTS)]
        for ctx in contexts:
            ctx.set_server_def(cluster)
        yield contexts


def together(contexts, work):
    start = threading.Barrier(len(contexts))

    def run(index):
        start.wait(60)
        return work(contexts[index], index)

    with ThreadPoolExecutor(len(contexts)) as pool:
        return list(pool.map(run, range(len(contexts))))


def test_no_update_is_overwritten_by_a_late_initial_value(contexts):
    def create_and_add(ctx, index):
        variable = ctx.variable(np.zeros(1000, np.int64), name="raced", device=T1)
        variable.assign_add(np.ones(1000, np.int64))
        return variable

    for _ in range(30):
        variable, *_ = together(contexts, create_and_add)
        value = variable.numpy()
        variable.delete()
        assert set(value) == {CLIENTS}


def test_of_clients_that_differ_in_shape_only_one_succeeds(contexts):
    def create(ctx, index):
        try:
            return ctx.variable([b"text"] * index, "string", name="reshaped", device=T1)
        except ef.OpError as error:
            assert "exists already" in str(error)

    for _ in range(10):
        (winner,) = [variable for variable in together(contexts, create) if variable is not None]
        winner.delete()
