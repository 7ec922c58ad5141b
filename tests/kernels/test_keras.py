import pytest

from tests.eager.stock import run_against
from tests.support.engines import Engines

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("mode", "onednn", "models"),
    [
        ("eager", "0", []),
        ("function", "0", ["dense", "convolution", "dropout", "embedding"]),
        ("function", "1", ["dense", "convolution", "normalization", "attention"]),
    ],
)
def test_layers_losses_and_optimizers_give_the_same_on_a_task(monkeypatch, mode, onednn, models):
    """With oneDNN, the client rewrites a function into other fused ops. No models means all of them."""
    monkeypatch.setenv("TF_ENABLE_ONEDNN_OPTS", onednn)
    with Engines(worker=1) as fleet:
        lines = run_against(fleet, "tests.kernels.programs.keras_layers", mode, *models)
    assert lines
    assert all(line.endswith(" matches") for line in lines), "\n".join(lines)
