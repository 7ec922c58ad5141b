"""Saves and reads of one prefix that overlap, on a disk and on S3."""

import errno
import fcntl
import itertools
import os
import subprocess
import sys
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import fsspec
import numpy as np
import pytest

import eagerfleet as ef
from eagerfleet_proto.status import StatusError
from eagerfleet_proto.tensorflow import checkpoint
from eagerfleet_proto.tensorflow.checkpoint import lock
from eagerfleet_proto.tensorflow.checkpoint.files import Files
from eagerfleet_proto.tensorflow.tensors import strings
from eagerfleet_worker.numpy_engine.kernels.environment import Environment
from eagerfleet_worker.numpy_engine.kernels.families import files
from tests.client.support import T0, refused

USUAL_NAMES = ["model.data-00000-of-00001", "model.index"]
PLACES = ["disk", "memory", pytest.param("s3", marks=pytest.mark.slow)]


@pytest.fixture(params=PLACES)
def prefix(request, tmp_path):
    if request.param == "disk":
        return f"{tmp_path}/model"
    return f"{request.getfixturevalue('s3') if request.param == 's3' else 'memory://'}/{uuid.uuid4().hex}/model"


def save(prefix, step):
    ef.save_checkpoint(prefix, {"w": np.full(100 + step, step), "step": step})


def saved_step(prefix):
    reader = ef.CheckpointReader(prefix)
    step = int(reader.read("step"))
    assert reader.read("w").tolist() == [step] * (100 + step)
    return step


def names_beside(prefix):
    system, folder = fsspec.url_to_fs(prefix.rpartition("/")[0])
    system.invalidate_cache()
    return sorted(path.rpartition("/")[2] for path in system.ls(folder, detail=False))


def interrupt(patch, steps, moment, action):
    """Runs `action` once, just before the file operation of that number. The list says whether it has."""
    calls, done = itertools.count(), []

    def counted(step):
        def run(*arguments):
            if next(calls) == moment:
                done.append(moment)
                action()
            return step(*arguments)

        return run

    for name in steps:
        patch.setattr(Files, name, counted(getattr(Files, name)))
    return done


def test_saving_over_a_checkpoint_leaves_the_usual_files(prefix):
    for step in range(3):
        save(prefix, step)
        assert (saved_step(prefix), names_beside(prefix)) == (step, USUAL_NAMES)


@pytest.mark.parametrize("is_first", [True, False])
def test_a_writer_that_freezes_at_any_step_neither_blocks_nor_spoils_its_successor(prefix, monkeypatch, is_first):
    monkeypatch.setattr(lock, "WAIT_SECONDS", 0)
    for moment in itertools.count():
        at = f"{prefix}-{moment}/model"

        def succeed(at=at):
            for step in (2, 3):
                save(at, step)
                assert saved_step(at) == step

        if not is_first:
            save(at, 0)
        with monkeypatch.context() as patch:
            was_frozen = interrupt(patch, ("move", "remove", "duplicate", "suffixes"), moment, succeed)
            save(at, 1)
        assert saved_step(at) in (1, 3)
        save(at, 4)
        assert saved_step(at) == 4
        assert set(USUAL_NAMES) <= set(names_beside(at))
        if not was_frozen:
            break
    assert moment > 3


def test_writers_that_start_together_leave_one_of_their_checkpoints(prefix):
    start = threading.Barrier(3)
    with ThreadPoolExecutor(3) as pool:
        for _ in range(10):
            list(pool.map(lambda step: (start.wait(60), save(prefix, step)), range(3)))
            assert saved_step(prefix) in range(3)
    assert "://" in prefix or names_beside(prefix) == USUAL_NAMES


def test_a_restore_gets_one_whole_save_at_whichever_step_the_next_comes(numpy_ctx, prefix, monkeypatch):
    variables = {name: numpy_ctx.variable(0, device=T0) for name in "ab"}
    for moment in itertools.count():
        ef.save_checkpoint(prefix, {"a": 1, "b": 1})
        with monkeypatch.context() as patch:
            saved = interrupt(patch, ("open", "size"), moment, lambda: ef.save_checkpoint(prefix, {"b": 2, "a": 2}))
            ef.restore_checkpoint(prefix, variables)
        assert [int(variable) for variable in variables.values()] in ([1, 1], [2, 2])
        if not saved:
            break
    assert moment > 2


def test_so_does_the_kernel_of_a_task(prefix, monkeypatch):
    names, slices = strings([b"a", b"b"], (2,)), strings([b"", b""], (2,))
    env, dtypes = Environment(T0, file_roots=(prefix.rpartition("/")[0],)), [np.dtype("int32")] * 2
    for moment in itertools.count():
        ef.save_checkpoint(prefix, {"a": 1, "b": 1})
        with monkeypatch.context() as patch:
            saved = interrupt(patch, ("open", "size"), moment, lambda: ef.save_checkpoint(prefix, {"b": 2, "a": 2}))
            values = files._restore(strings([prefix.encode()], ()), names, slices, dtypes=dtypes, env=env)
        assert values in ([1, 1], [2, 2])
        if not saved:
            break
    assert moment > 2


def test_a_reader_keeps_the_save_that_it_opened_or_says_that_it_is_gone(prefix):
    save(prefix, 1)
    reader = ef.CheckpointReader(prefix)
    save(prefix, 2)
    if "://" in prefix:
        with refused("FAILED_PRECONDITION", "saved again"):
            reader.read("w")
    else:
        assert reader.read("w").tolist() == [1] * 101


def test_a_reader_that_opens_in_the_middle_of_a_save_can_read_after_it(prefix, monkeypatch):
    save(prefix, 1)
    readers = []
    interrupt(monkeypatch, ["duplicate"], 0, lambda: readers.append(ef.CheckpointReader(prefix)))
    save(prefix, 2)
    assert readers[0].read("step") == 2


def test_a_part_that_is_saved_again_during_a_merge_does_not_spoil_it(prefix, monkeypatch):
    monkeypatch.setattr(lock, "WAIT_SECONDS", 0)
    save(f"{prefix}-part", 1)
    interrupt(monkeypatch, ["move"], 0, lambda: save(f"{prefix}-part", 2))
    checkpoint.merge([f"{prefix}-part"], prefix)
    assert saved_step(prefix) == 1
    save(f"{prefix}-part", 3)
    with lock.locked(Files(f"{prefix}-part")):
        with pytest.raises(StatusError, match="Another writer"):
            checkpoint.merge([f"{prefix}-part"], prefix)
        save(f"{prefix}-part", 4)
        checkpoint.merge([f"{prefix}-part"], prefix)
    assert saved_step(prefix) == 4


def test_a_volume_without_locks_or_hard_links_will_do(tmp_path, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", unsupported)
    monkeypatch.setattr(os, "link", unsupported)
    test_saving_over_a_checkpoint_leaves_the_usual_files(f"{tmp_path}/model")


def test_every_new_name_is_synced_before_the_next_step(tmp_path, monkeypatch):
    folder, events = tmp_path / "new", []
    fsync, replace = os.fsync, os.replace
    monkeypatch.setattr(os, "fsync", lambda fd: (fsync(fd), events.append(os.readlink(f"/proc/self/fd/{fd}"))))
    monkeypatch.setattr(os, "replace", lambda *paths: (replace(*paths), events.append("rename")))
    for step in range(2):
        save(folder / "model", step)
    assert events[0] == str(tmp_path)
    assert {after for event, after in itertools.pairwise([*events, None]) if event == "rename"} == {str(folder)}


@pytest.mark.slow
def test_a_save_on_s3_by_another_process_is_seen_despite_a_cached_listing(s3):
    save(prefix := f"{s3}/cached/model", 1)
    assert names_beside(prefix) == USUAL_NAMES
    program = f"import eagerfleet as ef; ef.save_checkpoint({prefix!r}, {{'w': [500] * 600, 'step': 500}})"
    subprocess.run([sys.executable, "-c", program], check=True, timeout=120)
    assert saved_step(prefix) == 500


@pytest.mark.slow
def test_tensorflow_reads_what_was_saved_without_the_lock(tmp_path, monkeypatch):
    monkeypatch.setattr(lock, "WAIT_SECONDS", 0)
    with lock.locked(Files(tmp_path / "model")):
        save(tmp_path / "model", 7)
    assert names_beside(f"{tmp_path}/model") != USUAL_NAMES
    program = "import tensorflow as tf; assert tf.train.load_checkpoint('./model').get_tensor('step') == 7"
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True, timeout=300)
