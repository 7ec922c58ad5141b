import contextlib

import pytest

from tests.support.local import LocalCluster


@pytest.fixture
def run(tmp_path):
    """Starts a Cluster under `eagerfleet run`, for the length of the test."""
    with contextlib.ExitStack() as stack:
        yield lambda jobs, **spec: stack.enter_context(LocalCluster(tmp_path, jobs, **spec))
