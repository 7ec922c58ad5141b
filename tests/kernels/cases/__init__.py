"""How to draw a call of each op."""

from tests.kernels.cases import arrays, math, networks, sparse, state, strings  # noqa: F401
from tests.kernels.drawing import CASES

__all__ = ["CASES"]
