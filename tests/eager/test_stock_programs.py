import pytest

from tests.eager.stock import run_against
from tests.support.engines import Engines

pytestmark = pytest.mark.slow


def test_ordinary_tensorflow_and_keras_code_runs_remotely(fleet):
    assert run_against(fleet, "tests.eager.programs.ordinary") == ["33/33 match"]


def test_partitioned_variables_train_and_are_restored(tmp_path):
    with Engines(ps=2, file_roots=[tmp_path]) as fleet:
        lines = run_against(fleet, "tests.eager.programs.sharded_training", tmp_path)
    assert lines == ["trained and restored"]
