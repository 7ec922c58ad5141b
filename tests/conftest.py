import contextlib

import pytest

from tests.support.local import LocalCluster


@pytest.fixture(autouse=True, scope="session")
def _history_apart(tmp_path_factory):
    """Keeps the tests' runs from pushing the developer's own out of the history."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture
def run(tmp_path):
    """Starts a Cluster under `eagerfleet run`, for the length of the test."""
    with contextlib.ExitStack() as stack:
        yield lambda jobs, **spec: stack.enter_context(LocalCluster(tmp_path, jobs, **spec))
