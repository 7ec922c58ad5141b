import numpy as np
import pytest

import eagerfleet as ef
from tests.client.support import T0, T1, Steered, cpu, gauge, in_background, refused
from tests.support.waiting import eventually

NAME = "/job:me/replica:0/task:0/device:LOG:0"


class Logging(ef.CustomDevice):
    def __init__(self):
        self.log = []

    def execute(self, call, inputs):
        self.log.append(call.name)
        return call.run(inputs, T1)

    def copy_in(self, tensor):
        return tensor

    def copy_out(self, value):
        self.log.append("out")
        return value

    def close(self):
        self.log.append("closed")


def test_a_custom_device_handles_the_ops_placed_on_it(ctx):
    ctx.register_device(NAME, device := Logging())
    a = ctx.constant([1, 2], device=NAME) * 3
    assert a.device == NAME
    with ctx.device(T0):
        b = -a
    assert (b.device, b.numpy().tolist()) == (cpu(T0), [-3, -6])
    ctx.close()
    ctx.close()
    assert device.log == ["Identity", "Mul", "out", "closed"]


@pytest.mark.parametrize(
    ("name", "code"),
    [
        ("LOG", "INVALID_ARGUMENT"),
        ("/device:LOG:1", "INVALID_ARGUMENT"),
        (NAME, "ALREADY_EXISTS"),
        (cpu(T0), "ALREADY_EXISTS"),
    ],
)
def test_a_refused_device_is_still_cleaned_up(numpy_ctx, name, code):
    numpy_ctx.register_device(NAME, Logging())
    with refused(code):
        numpy_ctx.register_device(name, device := Logging())
    assert device.log == ["closed"]


def test_a_parallel_device_runs_each_op_on_every_component(ctx):
    both = ctx.parallel_device([T0, T1])
    x = both.pack([np.float32([1, 2]), np.float32([3, 4])])
    w = ctx.variable([1.0, 1.0], device=both.name)
    with ctx.gradient_tape() as tape:
        loss = (w * x * x).sum()
    w.assign_add(tape.gradient(loss, w))
    assert [(part.device, part.numpy().tolist()) for part in both.unpack(w)] == [(cpu(T0), [2, 5]), (cpu(T1), [10, 17])]
    for text, attempt in {
        "unpack it": x.numpy,
        "one tensor for each": lambda: both.pack([1]),
        "is not on": lambda: both.unpack(1),
        "differ in shape": lambda: both.pack([[1], [1, 2]]).shape,
        "[Rr]eshape": lambda: both.pack([[1], [1, 2]]).reshape([2]),
    }.items():
        with refused("INVALID_ARGUMENT", text):
            attempt()


@pytest.mark.parametrize(
    ("expression", "first", "second"),
    [
        ("sum(both.unpack(both.pack([x, x]) * 2)) + x * x", 10, 2),
        ("both.unpack(both.pack([x, 5.0]))[0] * x", 6, 2),
        ("both.unpack(both.pack([x, x * x]) ** 2)[1]", 108, 108),
        # A plain input goes to each component, so its gradient is the sum of theirs.
        ("sum(both.unpack(both.pack([1.0, 2.0]) * (x * x))) + x", 19, 6),
        ("both.pack([x, 2.0]) * x", 8, 2),
    ],
)
def test_a_tape_sees_through_pack_and_unpack(ctx, expression, first, second):
    both, x = ctx.parallel_device([T0, T1]), ctx.constant(3.0, device=T0)
    with ctx.gradient_tape() as outer:
        outer.watch(x)
        with ctx.gradient_tape() as tape:
            tape.watch(x)
            y = eval(expression, {"both": both, "x": x})
        gradient = tape.gradient(y, x)
    assert (float(gradient), float(outer.gradient(gradient, x))) == pytest.approx((first, second))


def test_the_components_run_at_once():
    with Steered(worker=2) as engines, engines.connect() as ctx:
        both = ctx.parallel_device([T0, T1])
        x = both.pack([1, 2])
        engines["worker/0"].freeze()
        negated = in_background(lambda: -x)
        eventually(lambda: gauge(engines["worker/1"], "handles") == 2)
        engines["worker/0"].thaw()
        assert [part.numpy() for part in both.unpack(negated.result(60))] == [-1, -2]


def test_the_summary_shows_only_what_differs(numpy_ctx):
    assert numpy_ctx.parallel_device([T0, T1]).summary() == ["/task:0/device:CPU:0", "/task:1/device:CPU:0"]
    assert numpy_ctx.parallel_device([T0, f"{T0}/gpu:1"]).summary() == ["/device:CPU:0", "/device:GPU:1"]
    assert numpy_ctx.parallel_device([T0, "/job:ps/task:0"]).summary()[1] == "/job:ps/device:CPU:0"
