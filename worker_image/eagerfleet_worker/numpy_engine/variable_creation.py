"""The op with which several clients can create one named variable at the same moment. TensorFlow has none."""

from eagerfleet_proto.status import invalid
from eagerfleet_proto.tensorflow import eager_rpc
from eagerfleet_proto.tensorflow.tensors import ResourceHandle, Value
from eagerfleet_worker.numpy_engine.eager.engine import Engine
from eagerfleet_worker.numpy_engine.eager.provided_ops import OpCall
from eagerfleet_worker.numpy_engine.kernels.environment import Environment, Variable


def install(engine: Engine) -> None:
    """Adds the op, which assigns a value to a variable only if that has none yet."""
    engine.provide(eager_rpc.INITIALIZE_OP, _initialize, outputs=())


def _initialize(call: OpCall) -> list[Value]:
    if len(call.inputs) != 2 or not isinstance(call.inputs[0], ResourceHandle):
        raise invalid(f"{eager_rpc.INITIALIZE_OP} takes a variable's handle and a value")
    handle, value = call.inputs
    variable = Environment(call.device, call.resources).resource(handle, Variable, create=True)
    with variable.lock:
        if variable.value is None:
            variable.value = value
    return []
