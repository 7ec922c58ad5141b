import contextlib

import pytest

from eagerfleet_proto.status import Code, StatusError
from eagerfleet_worker.numpy_engine.kernels import KernelTable

TABLE = KernelTable()


def run(env, op, *inputs, **attrs):
    return TABLE.lookup(op).bind(attrs)(env, inputs)


@contextlib.contextmanager
def fails(code, match=None):
    with pytest.raises(StatusError, match=match) as caught:
        yield
    assert caught.value.code == Code[code], caught.value
