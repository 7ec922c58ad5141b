import pytest

import eagerfleet as ef
from tests.client.support import Steered, stock_servers


@pytest.fixture(scope="session")
def shared_engines():
    """For tests that do the tasks no harm."""
    with Steered(worker=3) as engines:
        yield engines


@pytest.fixture(scope="session")
def stock_cluster():
    with stock_servers(2) as cluster:
        yield cluster


@pytest.fixture
def numpy_ctx(shared_engines):
    with shared_engines.connect(isolate=True) as context:
        yield context


@pytest.fixture(params=["numpy", pytest.param("stock", marks=pytest.mark.slow)])
def ctx(request):
    """A context on two tasks or more: ours, and then TensorFlow's."""
    if request.param == "numpy":
        yield request.getfixturevalue("numpy_ctx")
        return
    with ef.Context() as context:
        context.set_server_def(request.getfixturevalue("stock_cluster"), isolate=True)
        yield context
