"""Lookup tables that are filled once, such as vocabularies."""

import threading
from typing import Any

import numpy as np

from eagerfleet_proto.status import Code, StatusError
from eagerfleet_proto.tensorflow.tensors import Array, DType, ResourceHandle
from eagerfleet_worker.numpy_engine.kernels.environment import Environment, Variable
from eagerfleet_worker.numpy_engine.kernels.registry import Family, ranked, require, same_shape, unimplemented

kernel = Family(__name__)


class Table:
    """A hash table resource. `items` is None until it is initialized, and never changes after that."""

    def __init__(self, key_dtype: DType, value_dtype: DType) -> None:
        self.dtypes = key_dtype, value_dtype
        self.lock = threading.Lock()
        self.items: dict[Any, Any] | None = None


def _table(handle: ResourceHandle, keys: DType, values: DType, env: Environment) -> Table:
    table = env.resource(handle, Table)
    require(table.dtypes == (keys, values), "The table has keys or values of another type")
    return table


def _items(table: Table) -> dict[Any, Any]:
    if table.items is None:
        raise StatusError(Code.FAILED_PRECONDITION, "Table not initialized")
    return table.items


@kernel("HashTableV2", "AnonymousHashTable")
def _create(*, key_dtype: DType, value_dtype: DType, attrs: Any, env: Environment) -> ResourceHandle:
    name, table = attrs.get("shared_name", ""), Table(key_dtype, value_dtype)
    if not name and attrs.get("use_node_name_sharing"):
        raise unimplemented("tables that are shared by the name of their node")
    handle = ResourceHandle(env.device, attrs.get("container") or "localhost", name, 0, "tensorflow::lookup::HashTable")
    if not name:
        return env.resources.adopt(handle, table)
    env.resources.find_or_create(handle, lambda: table)
    _table(handle, key_dtype, value_dtype, env)
    return handle


@kernel("LookupTableImportV2", "InitializeTableV2")
def _initialize(handle: ResourceHandle, keys: Array, values: Array, *, env: Environment) -> None:
    table = _table(handle, keys.dtype, values.dtype, env)
    same_shape(ranked(keys, "keys", 1), values)
    require(keys.size, "keys and values cannot be empty tensors")
    items: dict[Any, Any] = {}
    for key, value in zip(keys.tolist(), values.tolist(), strict=True):
        if (known := items.setdefault(key, value)) is not value and known != value:
            raise StatusError(Code.FAILED_PRECONDITION, f"The table has different values for the key {key!r}")
    with table.lock:
        if table.items is not None and len(table.items) != len(items):
            raise StatusError(Code.FAILED_PRECONDITION, "The table was already initialized with different data")
        table.items = table.items or items


@kernel("LookupTableFindV2")
def _find(handle: ResourceHandle, keys: Array, default: Array, *, env: Environment) -> Array:
    items, fallback = _items(_table(handle, keys.dtype, default.dtype, env)), ranked(default, "default_value", 0).item()
    found = (items.get(key, fallback) for key in keys.reshape(-1).tolist())
    return np.fromiter(found, default.dtype, keys.size).reshape(keys.shape)


@kernel("LookupTableSizeV2")
def _size(handle: ResourceHandle, *, env: Environment) -> int:
    return len(env.resource(handle, Table).items or ())


@kernel("LookupTableExportV2")
def _export(handle: ResourceHandle, *, Tkeys: DType, Tvalues: DType, env: Environment) -> tuple[Array, Array]:
    # The hooks in a chief ask this way which rows of a variable to copy, since their client sends no unknown op.
    if isinstance(variable := env.resources.find(handle), Variable):
        with variable.lock:
            require(np.ndim(variable.value), "The variable has no rows")
            return variable.take_changed_rows(), np.empty(0, Tvalues)
    items = _items(_table(handle, Tkeys, Tvalues, env))
    return np.fromiter(items, Tkeys), np.fromiter(items.values(), Tvalues)
