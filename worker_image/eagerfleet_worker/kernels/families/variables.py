"""Variables, with dense and sparse updates."""

from collections.abc import Callable
from typing import Any

import numpy as np

from eagerfleet_proto.status import Code, StatusError, invalid
from eagerfleet_proto.tensors import Array, DType, ResourceHandle, Shape, Value, dtype_name
from eagerfleet_worker.kernels.environment import ANONYMOUS, Environment, Variable, missing
from eagerfleet_worker.kernels.registry import Family, same_shape

kernel = Family(__name__)


def typed(variable: Variable, dtype: DType) -> Variable:
    if variable.value.dtype != dtype:
        raise invalid(f"The variable has the dtype {dtype_name(variable.value.dtype)}, not {dtype_name(dtype)}")
    return variable


@kernel("VarHandleOp")
def var_handle(*, container: str, shared_name: str, dtype: DType, shape: Shape, env: Environment) -> ResourceHandle:
    handle = ResourceHandle(env.device, container or "localhost", shared_name, 0, "tensorflow::Var", ((dtype, shape),))
    return env.resources.adopt(handle, Variable()) if shared_name == ANONYMOUS else handle


@kernel("ReadVariableOp")
def read(handle: ResourceHandle, *, dtype: DType, env: Environment) -> Any:
    try:
        variable = env.variable(handle)
    except StatusError as error:
        raise missing(handle, Code.FAILED_PRECONDITION) if error.code == Code.NOT_FOUND else error from None
    with variable.lock:
        return typed(variable, dtype).value


@kernel("AssignVariableOp")
def assign(handle: ResourceHandle, value: Value, *, validate_shape: bool, env: Environment) -> None:
    variable = env.resource(handle, Variable, create=True)
    with variable.lock:
        if variable.value is not None:
            typed(variable, value.dtype)
            if validate_shape and variable.value.shape != value.shape:
                raise invalid(f"The variable has the shape {list(variable.value.shape)}, not {list(value.shape)}")
        variable.value = value


def _dense_update(combine: np.ufunc) -> Callable[..., None]:
    def update(handle: ResourceHandle, value: Array, *, env: Environment) -> None:
        variable = env.variable(handle)
        with variable.lock:
            same_shape(typed(variable, value.dtype).value, value)
            target = variable.writable()
            combine(target, value, out=target)

    return update


kernel("AssignAddVariableOp")(_dense_update(np.add))
kernel("AssignSubVariableOp")(_dense_update(np.subtract))
