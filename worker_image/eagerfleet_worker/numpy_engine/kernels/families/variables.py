"""Variables, with dense and sparse updates."""

from collections.abc import Callable
from typing import Any

import numpy as np

from eagerfleet_proto.status import Code, StatusError, invalid
from eagerfleet_proto.tensorflow.tensors import Array, DType, ResourceHandle, Shape, Value, dtype_name
from eagerfleet_worker.numpy_engine.kernels.environment import ANONYMOUS, Environment, Variable, missing
from eagerfleet_worker.numpy_engine.kernels.families import indexing
from eagerfleet_worker.numpy_engine.kernels.families.arithmetic import divide
from eagerfleet_worker.numpy_engine.kernels.registry import Family, check_indices, require, same_shape

kernel = Family(__name__)


def typed(variable: Variable, dtype: DType | None) -> Variable:
    """Returns the variable after checking that it holds `dtype`, if that is given."""
    if dtype is not None and variable.value.dtype != dtype:
        raise invalid(f"The variable has the dtype {dtype_name(variable.value.dtype)}, not {dtype_name(dtype)}")
    return variable


@kernel("VarHandleOp")
def _var_handle(*, container: str, shared_name: str, dtype: DType, shape: Shape, env: Environment) -> ResourceHandle:
    handle = ResourceHandle(env.device, container or "localhost", shared_name, 0, "tensorflow::Var", ((dtype, shape),))
    return env.resources.adopt(handle, Variable()) if shared_name == ANONYMOUS else handle


@kernel("ReadVariableOp")
def _read(handle: ResourceHandle, *, dtype: DType | None, env: Environment) -> Any:
    try:
        variable = env.variable(handle)
    except StatusError as error:
        raise missing(handle, Code.FAILED_PRECONDITION) if error.code == Code.NOT_FOUND else error from None
    with variable.lock:
        return typed(variable, dtype).value


@kernel("AssignVariableOp")
def _assign(handle: ResourceHandle, value: Value, *, validate_shape: bool, env: Environment) -> None:
    variable = env.resource(handle, Variable, create=True)
    with variable.lock:
        if variable.value is not None:
            typed(variable, value.dtype)
            if validate_shape and variable.value.shape != value.shape:
                raise invalid(f"The variable has the shape {list(variable.value.shape)}, not {list(value.shape)}")
        variable.value, variable.changes = value, None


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


@kernel("VarIsInitializedOp")
def _is_initialized(handle: ResourceHandle, *, env: Environment) -> bool:
    variable = env.resources.find(handle)
    return isinstance(variable, Variable) and variable.value is not None


@kernel("VariableShape")
def _variable_shape(handle: ResourceHandle, *, env: Environment) -> Any:
    return env.variable(handle).value.shape


@kernel("DestroyResourceOp")
def _destroy(handle: ResourceHandle, *, ignore_lookup_error: bool, env: Environment) -> None:
    if not env.resources.discard(handle) and not env.resources.find(handle) and not ignore_lookup_error:
        raise missing(handle)


@kernel("DisableCopyOnRead")
def _disable_copy_on_read(handle: ResourceHandle, *, env: Environment) -> None:
    """Reads never copy here, so all that is left to do is to check that the variable exists."""
    _read(handle, dtype=None, env=env)


@kernel("_ReadVariablesOp")
def _read_many(handles: list[ResourceHandle], *, dtypes: list[DType], env: Environment) -> list[Any]:
    return [_read(handle, dtype=dtype, env=env) for handle, dtype in zip(handles, dtypes, strict=True)]


@kernel("ResourceGather")
def _gather(handle: ResourceHandle, indices: Array, *, batch_dims: int, dtype: DType, env: Environment) -> Any:
    variable = env.variable(handle)
    with variable.lock:
        return indexing.gather(typed(variable, dtype).value, indices, batch_dims, batch_dims)


@kernel("ResourceGatherNd")
def _gather_nd(handle: ResourceHandle, indices: Array, *, dtype: DType, env: Environment) -> Any:
    variable = env.variable(handle)
    with variable.lock:
        return indexing.gather_nd(typed(variable, dtype).value, indices)


@kernel("ResourceStridedSliceAssign")
def _assign_slice(
    handle: ResourceHandle, begin: Array, end: Array, strides: Array, value: Array, *, attrs: Any, env: Environment
) -> None:
    variable = env.variable(handle)
    with variable.lock:
        typed(variable, value.dtype).writable()[indexing.strided_index(begin, end, strides, attrs)] = value


def _row_update(combine: np.ufunc | None) -> Callable[..., None]:
    def update(handle: ResourceHandle, indices: Array, updates: Array, *, env: Environment) -> None:
        variable = env.variable(handle)
        with variable.lock:
            shape = typed(variable, updates.dtype).value.shape
            wanted = indices.shape + shape[1:]
            require(shape and updates.shape in ((), wanted), f"updates must be a scalar or have shape {list(wanted)}")
            check_indices(indices, shape[0])
            require(combine is not np.divide or not indices.size or updates.all(), "updates must not contain 0")
            if combine is np.divide and updates.dtype.kind in "iu":
                _divide_integer_rows(variable.writable(indices), indices, np.broadcast_to(updates, wanted))
            else:
                indexing.scatter(variable.writable(indices), (indices.reshape(-1),), _rows(updates, indices), combine)

    return update


def _rows(updates: Array, indices: Array) -> Array:
    return updates.reshape(indices.size, *updates.shape[indices.ndim :]) if updates.ndim else updates


def _divide_integer_rows(target: Array, indices: Array, updates: Array) -> None:
    for position in np.ndindex(indices.shape):
        target[indices[position]] = divide(target[indices[position], ...], updates[(*position, ...)])


def _point_update(combine: np.ufunc | None) -> Callable[..., None]:
    def update(handle: ResourceHandle, indices: Array, updates: Array, *, env: Environment) -> None:
        variable = env.variable(handle)
        with variable.lock:
            index = indexing.scatter_index(typed(variable, updates.dtype).value.shape, indices, updates)
            indexing.scatter(variable.writable(index[0] if index else None), index, updates, combine)

    return update


for _name, _combine in (indexing.COMBINERS | {"Mul": np.multiply, "Div": np.divide}).items():
    kernel(f"ResourceScatter{_name}")(_row_update(_combine))
for _name, _combine in indexing.COMBINERS.items():
    kernel(f"ResourceScatterNd{_name}")(_point_update(_combine))
