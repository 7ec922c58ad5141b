"""Runs the same calls on our kernels and on TensorFlow's, and lists the differences."""

import os
import zlib

import numpy as np

from eagerfleet_proto.status import Code, StatusError
from eagerfleet_proto.stubs.tf_tensor_pb2 import TensorProto
from eagerfleet_proto.tensorflow import attrs as attr_codec
from eagerfleet_proto.tensorflow import tensors
from eagerfleet_proto.tensorflow.signatures import signature_of
from eagerfleet_proto.tensorflow.tensors import ResourceHandle, Shape, Variant
from eagerfleet_worker.numpy_engine.kernels import ANONYMOUS, Environment
from tests.kernels.cases import CASES
from tests.kernels.drawing import Call, Draw, Filled, Var
from tests.kernels.running import TABLE

# Raise it to search further than CI does.
ROUNDS = int(os.environ.get("KERNEL_ROUNDS", 1))
TYPES = [name for name in tensors.TYPE_NUMBERS if name not in ("resource", "variant")]
TOLERANCES = {"bfloat16": 6e-2, "float16": 1e-2, "float32": 2e-4, "complex64": 2e-4}


class Runner:
    def run(self, op, call):
        """The outputs and then the variables' values, or the code and message of the failure."""
        try:
            inputs = [self.evaluate(each) for each in call.inputs]
            outputs = list(self.execute(op, inputs, call.attrs))
            for source, handle in zip(call.inputs, inputs, strict=True):
                if isinstance(source, Var):
                    outputs += self.execute("ReadVariableOp", [handle], {"dtype": source.value.dtype})
            return [self.fetch(output) for output in outputs]
        except StatusError as error:
            return error

    def evaluate(self, source):
        if isinstance(source, Call):
            return self.execute(source.op, [self.evaluate(each) for each in source.inputs], source.attrs)[0]
        if isinstance(source, Filled):
            handle = self.evaluate(source.resource)
            self.execute(source.filling.op, [handle, *map(self.constant, source.filling.inputs)], {})
            return handle
        if isinstance(source, Var):
            described = {"dtype": source.value.dtype, "shape": Shape(None), "shared_name": ANONYMOUS}
            (handle,) = self.execute("VarHandleOp", [], described)
            self.execute("AssignVariableOp", [handle, self.constant(source.value)], {})
            return handle
        return self.constant(source)


class Ours(Runner):
    """Everything crosses the wire formats, so inputs are read-only, and a kernel that writes to one fails."""

    def __init__(self, file_roots=()):
        self.env = Environment("/job:localhost/replica:0/task:0/device:CPU:0", file_roots=file_roots)

    def constant(self, value):
        return tensors.decode(tensors.encode(value))

    fetch = constant

    def execute(self, op, inputs, attrs):
        return TABLE.lookup(op).bind(attr_codec.decode_all(attr_codec.encode_all(attrs)))(self.env, inputs)


class Theirs(Runner):
    def __init__(self):
        import tensorflow as tf
        from tensorflow.python.eager import context, execute

        context.ensure_initialized()
        self.tf, self.context, self.quick_execute = tf, context.context(), execute.quick_execute

    def constant(self, value):
        return self.tf.constant(value, self.tf.string if value.dtype == object else None)

    def fetch(self, tensor):
        if tensor.dtype in (self.tf.variant, self.tf.resource):
            return tensors.decode(TensorProto.FromString(self.serialized(tensor)))
        return np.asarray(tensor.numpy(), tensors.decode_dtype(tensor.dtype.as_datatype_enum))

    def serialized(self, tensor):
        if tensor.dtype == self.tf.variant:
            return self.tf.io.serialize_tensor(tensor).numpy()
        return tensors.encode(ResourceHandle("", "", "")).SerializeToString()

    def attribute(self, value):
        if isinstance(value, list):
            return [self.attribute(item) for item in value]
        if isinstance(value, np.dtype):
            return tensors.encode_dtype(value)
        return value.dims if isinstance(value, Shape) else value

    def execute(self, op, inputs, attrs):
        reference = CASES[op].reference if op in CASES else None
        try:
            if callable(reference):
                return self.tf.nest.flatten(reference(self.tf, *inputs, **attrs))
            op = reference or op
            signature = signature_of(op)
            attrs = signature._implied(attrs, [tensors.decode_dtype(x.dtype.as_datatype_enum) for x in inputs]) | attrs
            types = {name: each for name, each in signature.attrs.items() if each.kind == "type" and each.default}
            attrs = {name: each.default_value() for name, each in types.items()} | attrs
            flat = tuple(each for name, value in attrs.items() for each in (name, self.attribute(value)))
            return self.quick_execute(op, len(signature.list_outputs(attrs)), inputs, flat, self.context) or []
        except self.tf.errors.OpError as error:
            raise StatusError(Code(error.error_code), error.message) from None


def run_in_tensorflow(op, call):
    return Theirs().run(op, call)


def listed_by_tensorflow(value, shape):
    """TensorFlow writes a tensor that repeats one value as a list of that one."""
    tf = Theirs().tf
    proto = tf.make_tensor_proto(value.item() if value.dtype == object else value, shape=shape)
    assert not proto.tensor_content
    return proto.SerializeToString()


def differs(ours, theirs, tolerance):
    if ours.dtype != theirs.dtype or ours.shape != theirs.shape:
        return True
    if isinstance(ours, Variant):
        same_kind = (ours.type_name, ours.metadata) == (theirs.type_name, theirs.metadata)
        return not same_kind or outputs_differ(ours.tensors, theirs.tensors, tolerance)
    if isinstance(ours, ResourceHandle):
        return False
    if ours.dtype.kind not in "fcV":
        return not np.array_equal(ours, theirs)
    ours, theirs = (np.asarray(x, np.complex128 if x.dtype.kind == "c" else np.float64) for x in (ours, theirs))
    if ours.dtype.kind == "c":  # Which kind of infinity or NaN a complex pole gives is left to the C library.
        ours, theirs = (np.where(np.isfinite(x), x, np.nan) for x in (ours, theirs))
    scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=1)
    return not np.allclose(ours, theirs, tolerance, tolerance * min(scale, 16), equal_nan=True)


def outputs_differ(ours, theirs, tolerance):
    return len(ours) != len(theirs) or any(differs(a, b, tolerance) for a, b in zip(ours, theirs, strict=True))


def difference(op, call, dtype):
    """Returns whether TensorFlow ran the call, and what we did otherwise, if anything."""
    case = CASES[op]
    ours, theirs = Ours().run(op, call), Theirs().run(op, call)
    failures = [result for result in (ours, theirs) if isinstance(result, StatusError)]
    if failures:
        agree = len(failures) == 2 and ours.code == theirs.code and ours.message.split(":")[0] in TABLE
    else:
        if case.canonical:
            ours, theirs = (case.canonical(*result) for result in (ours, theirs))
        names = [dtype.name, *(output.dtype.name for output in theirs)]
        tolerance = 0 if case.exact else case.tolerance or max(TOLERANCES.get(name, 1e-6) for name in names)
        agree = not outputs_differ(ours, theirs, tolerance)
    problem = None if agree else f"{op} {call}\n  ours: {ours!r}\n  theirs: {theirs!r}"
    return not isinstance(theirs, StatusError), problem


def spoiled(draw, call, *, shape):
    """The call with one input of another type, or with one more row or axis."""
    positions = [index for index, each in enumerate(call.inputs) if isinstance(each, np.ndarray)]
    if not positions:
        return call
    position = draw.choice(*positions)
    x = call.inputs[position]
    if not shape:
        x = draw.array(x.shape, 1, 1, np.dtype(np.uint16 if x.dtype.kind in "fV" else np.float32))
    else:
        x = np.concatenate([x, x[:1]]) if x.ndim and draw.flag() else np.stack([x, x])
    return Call([x if index == position else each for index, each in enumerate(call.inputs)], call.attrs)


def types_to_draw(op):
    """All that TensorFlow has a kernel for, and one that it has none for."""
    if CASES[op].types:
        return CASES[op].types, []
    attrs = signature_of(op).attrs
    main = next((attrs[name] for name in ("dtype", "T", "Tparams", "element_dtype", "SrcT") if name in attrs), None)
    if main is None or main.kind != "type":
        return ["float32"], []
    allowed = TYPES if main.allowed is None else main.allowed
    working = [name for name in TYPES if name in allowed and name not in main.lacking]
    return working, [name for name in TYPES if name in main.lacking][:1]


def compare(op):
    """Returns the differences, and the number of calls in which values were compared."""
    working, refused = types_to_draw(op)
    problems, succeeded = [], 0
    repeats = max(2, 12 // len(working))
    for number, name in enumerate([*working * repeats, *refused] * ROUNDS):
        draw = Draw(op, tensors.dtype_named(name), [zlib.crc32(op.encode()), number])
        calls = [CASES[op].draw(draw)]
        if CASES[op].spoil and not CASES[op].reference and name in working and number % 2:
            calls.append(spoiled(draw, CASES[op].draw(draw), shape=number % 8 != 1))
        for call in calls:
            ran, problem = difference(op, call, draw.dtype)
            succeeded += ran
            problems += [problem] if problem else []
    return problems, succeeded
