"""Absurd sizes, indices and attributes give a status, and no kernel allocates what the task does not have."""

import tracemalloc
import zlib

import numpy as np
import pytest

from eagerfleet_proto.status import Code, StatusError
from eagerfleet_proto.tensorflow import tensors
from tests.kernels.cases import CASES
from tests.kernels.comparing import ROUNDS, Ours, types_to_draw
from tests.kernels.drawing import Draw

MEMORY_LIMIT = 1 << 20
# Large enough to be seen if it is allocated, and small enough to do no harm then.
LARGE = 1 << 23
NUMBERS = [0, -1, -2, LARGE, -LARGE]


def absurd(draw, value):
    if isinstance(value, np.ndarray):
        if value.dtype.kind == "i" and value.size and draw.int(0, 2):
            value = value.copy()
            value.flat[draw.int(0, value.size - 1)] = np.array(draw.choice(*NUMBERS)).astype(value.dtype)
            return value
        return draw.array(draw.choice(draw.shape(0, 5), (0, *value.shape[1:])), dtype=value.dtype)
    if isinstance(value, list) and value:
        position = draw.int(0, len(value) - 1)
        return draw.choice([], [*value[:position], absurd(draw, value[position]), *value[position + 1 :]])
    return {int: draw.choice(*NUMBERS), str: "", float: np.nan}.get(type(value), value)


@pytest.fixture
def small_task(monkeypatch):
    monkeypatch.setattr(tensors, "memory_limit", lambda: MEMORY_LIMIT)
    tracemalloc.start()
    yield
    tracemalloc.stop()


@pytest.mark.usefixtures("small_task")
@pytest.mark.slow
def test_every_kernel():
    faults = []
    for op, case in CASES.items():
        types = types_to_draw(op)[0]
        for number in range(12 * ROUNDS):
            draw = Draw(op, tensors.dtype_named(types[number % len(types)]), [zlib.crc32(op.encode()), number])
            call = case.draw(draw)
            places = [*((call.inputs, at) for at in range(len(call.inputs))), *((call.attrs, at) for at in call.attrs)]
            if places:
                holder, at = draw.choice(*places)
                holder[at] = absurd(draw, holder[at])
            tracemalloc.reset_peak()
            result = Ours().run(op, call)
            kept, peak = tracemalloc.get_traced_memory()
            if peak - kept > 16 * MEMORY_LIMIT or (isinstance(result, StatusError) and result.code == Code.INTERNAL):
                faults.append(f"{op} {call}: {peak - kept} bytes, {result}")
    assert not faults, "\n".join(faults)
