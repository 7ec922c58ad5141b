"""The kernel of the manual's example, and some that misbehave, in a real Cluster."""

import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import eagerfleet as ef
from eagerfleet.kernels import kernel
from eagerfleet_worker.numpy_engine.kernels import KernelTable
from tests.support.local import LocalCluster

MODULE, PROGRAM = re.findall(r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs/kernels.md").read_text(), re.S)
MORE = """
@kernel("Halves", outputs=["low", "high"])
def halves(x):
    return np.split(x, 2)

@kernel("Neg")
def overwrite(x):
    x[...] = 0

@kernel("Forgetful")
def forgetful(x):
    pass
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    directory = tmp_path_factory.mktemp("kernels")
    (directory / "my_kernels.py").write_text(MODULE + MORE)
    with LocalCluster(
        directory, {"worker": {"kernels": ["my_kernels"], "env": {"PYTHONPATH": str(directory)}}}
    ) as local:
        local.ready()
        yield local


def test_the_example(cluster, monkeypatch, capsys):
    for name, value in cluster.env.items():
        monkeypatch.setenv(name, value)
    exec(PROGRAM, {})
    assert capsys.readouterr().out.strip() == PROGRAM.rpartition("# ")[2].strip()


def test_a_failing_kernel_is_named_and_harms_nothing(cluster):
    with cluster.connect() as ctx:
        x = ctx.constant(np.arange(3.0), device="/job:worker/task:0")
        for op, attrs, cause in [("Neg", {}, "read-only"), ("Forgetful", {"output_dtypes": [x.dtype]}, "no tensor")]:
            with pytest.raises(ef.Error, match=f"{op}: .*{cause}"), ctx.device("/job:worker/task:0"):
                ctx.execute(op, x, **attrs).numpy()
        assert_array_equal(x.numpy(), [0, 1, 2])


def test_several_outputs(cluster):
    with cluster.connect() as ctx, ctx.device("/job:worker/task:0"):
        low, high = ctx.execute("Halves", ctx.constant([1, 2, 3, 4]), output_dtypes=[np.int32] * 2)
        assert (low.numpy().tolist(), high.numpy().tolist()) == ([1, 2], [3, 4])


def test_mistakes_in_registering():
    with pytest.raises(ValueError, match="name of an op"):
        kernel(len)
    with pytest.raises(ValueError, match="distinct names"):
        kernel("Twice", outputs="output")
    with pytest.raises(ImportError, match="no_such_module, which the job's `kernels` names"):
        KernelTable(["no_such_module"])
