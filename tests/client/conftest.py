import os

import fsspec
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


@pytest.fixture(scope="module")
def s3():
    """A bucket on moto's server. The settings keep the AWS libraries from looking anywhere else."""
    from moto.server import ThreadedMotoServer

    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in {
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ACCESS_KEY_ID": "dummy",
            "AWS_SECRET_ACCESS_KEY": "dummy",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "no_proxy": "127.0.0.1",
        }.items():
            patch.setenv(name, value)
        server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
        server.start()
        try:
            patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.get_host_and_port()[1]}")
            fsspec.filesystem("s3").mkdir("bucket")
            yield "s3://bucket"
        finally:
            fsspec.get_filesystem_class("s3").clear_instance_cache()
            server.stop()
