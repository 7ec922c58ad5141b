import os
import shutil

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from eagerfleet_proto.status import StatusError
from eagerfleet_proto.tensorflow import checkpoint
from eagerfleet_proto.tensorflow.checkpoint.files import Files
from eagerfleet_worker.numpy_engine.kernels import Environment
from tests.kernels import comparing
from tests.kernels.drawing import call, text
from tests.kernels.running import fails, run

MATRIX = np.arange(1200, dtype=np.float32).reshape(300, 4)


def save(prefix, *parts):
    names, specs, values = zip(*parts, strict=True)
    return "SaveV2", call(text(os.fsencode(prefix)), text(names), text(specs), *values)


def restore(prefix, *parts):
    names, specs, dtypes = zip(*parts, strict=True)
    return "RestoreV2", call(text(os.fsencode(prefix)), text(names), text(specs), dtypes=list(map(np.dtype, dtypes)))


def merge(sources, prefix, **attrs):
    return "MergeV2Checkpoints", call(text(list(map(os.fsencode, sources))), text(os.fsencode(prefix)), **attrs)


@pytest.fixture
def sides(apart, tmp_path):
    """Each runs an op, and returns its outputs or its failure."""
    return {
        "ours": lambda op_call: comparing.Ours([str(tmp_path)]).run(*op_call),
        "theirs": lambda op_call: apart(comparing.run_in_tensorflow, *op_call),
    }


@pytest.mark.parametrize(("writer", "reader"), [("ours", "theirs"), ("theirs", "ours")])
def test_each_reads_what_the_other_wrote(sides, tmp_path, writer, reader):
    draws = [comparing.Draw("", comparing.tensors.dtype_named(name), 0) for name in comparing.TYPES]
    saved = {f"{d.dtype}/é{shape}".encode(): d.array(shape) for d in draws for shape in [(), (0, 2), (3, 50)]}
    # Enough for an index of several blocks.
    saved |= {b"%0300d" % number: np.array(number) for number in range(1500)}
    assert sides[writer](save(tmp_path / "c", *((name, b"", x) for name, x in saved.items()))) == []
    read = sides[reader](restore(tmp_path / "c", *((name, b"", x.dtype) for name, x in saved.items())))
    assert not comparing.outputs_differ(read, list(saved.values()), 0)


@pytest.mark.parametrize("writer", ["ours", "theirs"])
@pytest.mark.parametrize("merger", ["ours", "theirs"])
def test_slices_from_several_tasks_merge_and_are_read_in_any_other_slices(sides, tmp_path, writer, merger):
    name, words = b"w\xff/\0x", text([b"a", b"bc", b""])
    shards = [tmp_path / "temp" / "0", tmp_path / "temp" / "1"]
    sides[writer](save(shards[0], (name, b"300 4 0,70:-", MATRIX[:70]), (b"s", b"3 0,1", words[:1])))
    sides[writer](
        save(shards[1], (name, b"300 4 70,230:0,4", MATRIX[70:]), (b"s", b"3 1,2", words[1:]), (b"m", b"", MATRIX))
    )
    assert sides[merger](merge([*shards, tmp_path / "absent"], tmp_path / "c", allow_missing_files=True)) == []
    assert sorted(os.listdir(tmp_path)) == ["c.data-00000-of-00002", "c.data-00001-of-00002", "c.index"]
    wanted = [
        (name, b"", "f4"),
        (name, b"300 4 60,20:1,2", "f4"),
        (b"m", b"300 4 -:3,1", "f4"),
        (b"s", b"3 1,2", object),
    ]
    for side in sides.values():
        read = side(restore(tmp_path / "c", *wanted))
        assert isinstance(read, list), read
        assert not comparing.outputs_differ(read, [MATRIX, MATRIX[60:80, 1:3], MATRIX[:, 3:], words[1:]], 0)
    # TensorFlow cannot join slices of strings.
    assert_array_equal(checkpoint.Reader(tmp_path / "c").read("s"), words)


MISTAKES = {
    "no checkpoint": lambda at: restore(at / "absent", (b"m", b"", "f4")),
    "no such tensor": lambda at: restore(at / "c", (b"absent", b"", "f4")),
    "another type": lambda at: restore(at / "c", (b"m", b"", "i4")),
    "another shape": lambda at: restore(at / "c", (b"m", b"30 4 0,1:-", "f4")),
    "a malformed slice": lambda at: restore(at / "c", (b"m", b"300 4 x", "f4")),
    "a name twice": lambda at: save(at / "d", (b"m", b"", MATRIX), (b"m", b"", MATRIX)),
    "a slice of another shape": lambda at: save(at / "d", (b"m", b"300 4 0,1:-", MATRIX)),
    "nothing to merge": lambda at: merge([at / "absent"], at / "d", allow_missing_files=True),
    "no such file": lambda at: ("ReadFile", call(text(os.fsencode(at / "absent")))),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_mistakes_get_tensorflows_codes(sides, tmp_path, mistake):
    checkpoint.write(tmp_path / "c", {"m": MATRIX})
    ours, theirs = (side(MISTAKES[mistake](tmp_path)) for side in sides.values())
    assert ours.code == theirs.code
    assert_array_equal(checkpoint.Reader(tmp_path / "c").read("m"), MATRIX)


@pytest.mark.parametrize(("writer", "reader"), [("ours", "theirs"), ("theirs", "ours")])
def test_plain_files(sides, tmp_path, writer, reader):
    path = text(os.fsencode(tmp_path / "new" / "file"))
    sides[writer](("WriteFile", call(path, text(b"\0content"))))
    assert sides[reader](("ReadFile", call(path))) == [b"\0content"]


@pytest.mark.parametrize("shards", [1, 2])
def test_a_writer_that_dies_at_any_step_leaves_the_old_checkpoint_or_the_new(tmp_path, monkeypatch, shards):
    def write(value):
        parts = [str(tmp_path / f"part-{shard}") for shard in range(shards)]
        for shard, part in enumerate(parts):
            checkpoint.write(part if shards > 1 else tmp_path / "live" / "c", {f"t{shard}": MATRIX + value})
        if shards > 1:
            checkpoint.merge(parts, str(tmp_path / "live" / "c"))

    write(0)
    snapshots = []

    def observed(step):
        def run_then_look(*arguments):
            step(*arguments)
            snapshots.append(shutil.copytree(tmp_path / "live", tmp_path / f"after-{len(snapshots)}"))

        return run_then_look

    monkeypatch.setattr(Files, "move", observed(Files.move))
    monkeypatch.setattr(Files, "remove", observed(Files.remove))
    write(1)
    readers = [checkpoint.Reader(snapshot / "c") for snapshot in snapshots]
    seen = [{reader.read(f"t{shard}")[0, 0] for shard in range(shards)} for reader in readers]
    assert seen == [{0}] * seen.count({0}) + [{1}] * seen.count({1})
    assert (seen[0], seen[-1]) == ({0}, {1})
    names = [f"c.data-{shard:05}-of-{shards:05}" for shard in range(shards)]
    assert sorted(os.listdir(tmp_path / "live")) == [*names, "c.index"]


def test_a_failed_write_leaves_nothing_behind(tmp_path):
    with fails("INVALID_ARGUMENT", "cannot hold"):
        checkpoint.write(tmp_path / "c", {"m": MATRIX, "s": np.array([None])})
    assert os.listdir(tmp_path) == []


def test_a_slice_outside_its_tensor_is_refused():
    with fails("INVALID_ARGUMENT", "does not lie within"):
        checkpoint.Slice.parse("300 4 299,2:-")


def test_missing_and_overlapping_slices_are_damage(tmp_path):
    for specs in (["300 4 0,200:-"], ["300 4 0,200:-", "300 4 50,200:-"]):
        checkpoint.write(
            tmp_path / "c", [checkpoint.Part("m", MATRIX[:200], checkpoint.Slice.parse(spec)) for spec in specs]
        )
        with fails("DATA_LOSS", "slices"):
            checkpoint.Reader(tmp_path / "c").read("m")


@pytest.fixture
def root(tmp_path):
    """A file root, beside a directory with a checkpoint that must stay out of reach."""
    checkpoint.write(tmp_path / "root-outside" / "c", {"m": MATRIX})
    (tmp_path / "root").mkdir()
    (tmp_path / "root" / "link").symlink_to(tmp_path / "root-outside")
    return tmp_path / "root"


@pytest.mark.parametrize(
    "path", ["{}-outside/c", "{}/../root-outside/c", "{}/link/c", "file://{}/link/c", "{}", "simplecache::file://{}/c"]
)
def test_file_ops_stay_under_the_roots(root, path):
    path, before = path.format(root), sorted(root.parent.rglob("*"))
    checkpoint.write(root / "own", {"m": MATRIX})
    attempts = [
        save(path, (b"m", b"", MATRIX)),
        restore(path, (b"m", b"", "f4")),
        merge([path], root / "merged"),
        merge([root / "own"], path),
        ("ReadFile", call(text(os.fsencode(f"{path}.index")))),
        ("WriteFile", call(text(os.fsencode(f"{path}.index")), text(b""))),
    ]
    for op, attempt in attempts:
        with fails("PERMISSION_DENIED", "fileRoots"):
            run(Environment("", file_roots=[str(root)]), op, *attempt.inputs, **attempt.attrs)
    assert_array_equal(checkpoint.Reader(root / "own").read("m"), MATRIX)
    assert [path for path in sorted(root.parent.rglob("*")) if not path.name.startswith("own.")] == before


def test_a_link_in_place_of_a_data_file_is_not_followed_out(root):
    data = "c.data-00000-of-00001"
    shutil.copy(root / "link" / "c.index", root)
    (root / data).symlink_to(root / "link" / data)
    refusal = comparing.Ours([str(root)]).run(*restore(root / "c", (b"m", b"", "f4")))
    assert "fileRoots" in refusal.message


def test_a_root_may_be_a_link_or_a_url_and_there_is_none_by_default(root):
    url = f"memory://{root}"
    for roots, prefix in [([str(root / "link")], root / "link" / "new"), ([url], f"{url}/new")]:
        for _ in range(2):
            assert comparing.Ours(roots).run(*save(prefix, (b"m", b"", MATRIX))) == []
        assert_array_equal(comparing.Ours(roots).run(*restore(prefix, (b"m", b"", "f4")))[0], MATRIX)
    for roots, prefix in [([], root / "c"), ([url], f"{url}/../c"), ([url], f"{url}x/c"), ([url], f"{url}/c::x")]:
        refusal = comparing.Ours(roots).run(*save(prefix, (b"m", b"", MATRIX)))
        assert isinstance(refusal, StatusError)
        assert "fileRoots" in refusal.message
