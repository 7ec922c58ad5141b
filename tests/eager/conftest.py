import pytest

from tests.eager.wire import Session
from tests.support.engines import Engines


@pytest.fixture(scope="module")
def fleet():
    with Engines(worker=2) as engines:
        yield engines


@pytest.fixture
def session(fleet):
    with Session(fleet) as context:
        yield context


@pytest.fixture
def own_fleet():
    """For a test that harms its tasks."""
    with Engines(worker=2) as engines:
        yield engines
