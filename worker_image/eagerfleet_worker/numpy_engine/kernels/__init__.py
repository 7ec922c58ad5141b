"""The ops of the `numpy` engine: a table of kernels, with one family of them in each module of `families`."""

from eagerfleet_proto.tensorflow.signatures import Output
from eagerfleet_worker.numpy_engine.kernels.environment import ANONYMOUS, Environment, Resources, Variable
from eagerfleet_worker.numpy_engine.kernels.kernel import BoundKernel, Kernel
from eagerfleet_worker.numpy_engine.kernels.table import KernelTable

__all__ = ["ANONYMOUS", "BoundKernel", "Environment", "Kernel", "KernelTable", "Output", "Resources", "Variable"]
