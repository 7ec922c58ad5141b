import pytest

from tests.eager.stock import run_against
from tests.support.engines import Engines


def test_a_stock_client_gets_its_own_results_from_numpy_tasks():
    with Engines(worker=2) as fleet:
        assert run_against(fleet, "tests.conformance.eager_client") == ["50/50 match"]


@pytest.mark.slow
def test_parameter_server_strategy_trains_against_numpy_tasks():
    with Engines(ps=2) as fleet:
        assert run_against(fleet, "tests.conformance.ps_training") == ["9/9 match"]
