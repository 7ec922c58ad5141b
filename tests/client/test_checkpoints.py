import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import eagerfleet as ef
from tests.client.support import T0, T1, refused

A = np.array([[1, 2], [3, 4]], np.float32)


@pytest.fixture(params=["path", "url"])
def prefix(request, tmp_path):
    return tmp_path / "model" if request.param == "path" else f"memory://{tmp_path}/model"


def test_a_reader_lists_and_loads_what_was_saved(numpy_ctx, prefix):
    w = numpy_ctx.variable(A, device=T1)
    ef.save_checkpoint(prefix, {"w": w, "twice": w * 2, "step": 7, "note": "é"})
    reader = ef.CheckpointReader(prefix)
    assert reader.names == ["note", "step", "twice", "w"]
    assert (reader.shapes["w"], reader.dtypes["step"], reader.read("note")) == ((2, 2), np.int32, "é".encode())
    ef.restore_checkpoint(prefix, {"twice": w})
    assert_array_equal(w.numpy(), A * 2)


def test_a_restore_that_cannot_be_whole_changes_nothing(numpy_ctx, prefix):
    w, other = numpy_ctx.variable(A, device=T0), numpy_ctx.variable(0.0, device=T1)
    with refused("NOT_FOUND"):
        ef.CheckpointReader(prefix)
    ef.save_checkpoint(prefix, {"w": A * 2, "other": [1.0]})
    with refused("INVALID_ARGUMENT", "'other' is float32"):
        ef.restore_checkpoint(prefix, {"w": w, "other": other})
    with refused("NOT_FOUND", "missing"):
        ef.restore_checkpoint(prefix, {"w": w, "missing": other})
    assert_array_equal(w.numpy(), A)


@pytest.mark.slow
def test_tensorflow_reads_ours_and_we_read_its(numpy_ctx, tmp_path):
    w = numpy_ctx.variable(A, device=T1)
    ef.save_checkpoint(tmp_path / "ours", {"w": w})
    program = """if True:
        import tensorflow as tf
        tf.train.Checkpoint(w=tf.Variable(tf.train.load_checkpoint("./ours").get_tensor("w") + 1)).write("./theirs")
    """
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    ef.restore_checkpoint(tmp_path / "theirs", {"w/.ATTRIBUTES/VARIABLE_VALUE": w})
    assert_array_equal(w.numpy(), A + 1)
