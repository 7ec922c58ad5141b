"""Creates a named variable exactly once, however many clients ask for it at the same moment.

TensorFlow has no op that assigns only if there is no value yet. The `numpy` engine has one of its own. A stock server
gets a function that tests and assigns under a mutex, so a client that dies halfway leaves no lock held.
"""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from eagerfleet._eager.dispatch import Dispatcher
from eagerfleet._eager.op import Op
from eagerfleet._eager.tensor import Tensor
from eagerfleet_proto.stubs.tf_graph_pb2 import FunctionDef
from eagerfleet_proto.tensorflow import attrs, eager_rpc, tensors
from eagerfleet_proto.tensorflow.tensors import RESOURCE, DType

BOOL = np.dtype(bool)
# One mutex serves all variables of a device, because a named mutex is never freed.
MUTEX = "eagerfleet_variable_creation"
# The node whose output says whether the variable had a value when the mutex was taken.
HAD_VALUE = "test:is_initialized:0"


def initialize_once(dispatcher: Dispatcher, handle: Tensor, initial: Tensor) -> None:
    """Gives the variable its initial value, unless it has a value. Only then is `initial` sent to the task."""
    if not dispatcher.dispatch(_test_op(), [handle])[0]:
        dispatcher.dispatch(_initialize_op(initial.dtype), [handle, initial])


@functools.cache
def _test_op() -> Op:
    """A stock server shows a variable as initialised just before its creator's last write, so this locks too."""
    function = _locked_function("eagerfleet_is_initialized", last_node="test")
    function.signature.output_arg.add(name="had_value", type=tensors.encode_dtype(BOOL))
    function.ret["had_value"] = HAD_VALUE
    return Op("VarIsInitializedOp", {}, [BOOL], on_stock=Op(function.signature.name, {}, [BOOL], function=function))


@functools.cache
def _initialize_op(dtype: DType) -> Op:
    function = _locked_function(f"eagerfleet_initialize_{tensors.dtype_name(dtype)}", last_node="done")
    function.signature.input_arg.add(name="value", type=tensors.encode_dtype(dtype))
    _add(function, "branch", "Switch", [HAD_VALUE, HAD_VALUE], T=BOOL)
    _add(function, "absent", "Identity", ["branch:output_false:0"], T=BOOL)
    _add(function, "assign", "AssignVariableOp", ["handle", "value", "^absent"], dtype=dtype)
    _add(function, "assigned", "Identity", ["absent:output:0", "^assign"], T=BOOL)
    _add(function, "done", "Merge", ["assigned:output:0", "branch:output_true:0"], T=BOOL, N=2)
    return Op(eager_rpc.INITIALIZE_OP, {}, [], on_stock=Op(function.signature.name, {}, [], function=function))


def _locked_function(name: str, last_node: str) -> FunctionDef:
    """A function of a variable's handle that takes the mutex, tests the variable, and unlocks after `last_node`."""
    function = FunctionDef(signature={"name": name, "is_stateful": True, "control_output": ["unlock"]})
    function.signature.input_arg.add(name="handle", type=tensors.encode_dtype(RESOURCE))
    function.control_ret["unlock"] = "unlock"
    _add(function, "mutex", "MutexV2", [], shared_name=MUTEX)
    _add(function, "lock", "MutexLock", ["mutex:resource:0"])
    _add(function, "test", "VarIsInitializedOp", ["handle", "^lock"])
    _add(function, "unlock", "ConsumeMutexLock", ["lock:mutex_lock:0", f"^{last_node}"])
    return function


def _add(function: FunctionDef, name: str, op: str, inputs: Sequence[str], **settings: Any) -> None:
    function.node_def.add(name=name, op=op, input=inputs, attr=attrs.encode_all(settings))
