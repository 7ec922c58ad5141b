"""Checkpoints and files."""

import functools
import os
from typing import Any

from eagerfleet_proto.tensorflow import checkpoint
from eagerfleet_proto.tensorflow.checkpoint.files import Files, Guard
from eagerfleet_proto.tensorflow.tensors import Array, DType, dtype_name, strings
from eagerfleet_worker.numpy_engine.kernels import file_roots
from eagerfleet_worker.numpy_engine.kernels.environment import Environment
from eagerfleet_worker.numpy_engine.kernels.registry import Family, ranked, require, scalar, unimplemented

kernel = Family(__name__)


def _guard(env: Environment) -> Guard:
    return functools.partial(file_roots.check, env.file_roots)


def _path(x: Array) -> str:
    require(x.size == 1, f"Expected one path, got {x.size}")
    return os.fsdecode(x.item())


def _wanted(names: Array, specs: Array, count: int) -> list[tuple[str, checkpoint.Slice | None]]:
    require(names.shape == specs.shape == (count,), f"Expected {count} names and {count} slices")
    return [
        (name.decode(errors="surrogateescape"), checkpoint.Slice.parse(spec.decode()) if spec else None)
        for name, spec in zip(names, specs, strict=True)
    ]


@kernel("SaveV2")
def _save(prefix: Array, names: Array, specs: Array, values: list[Any], *, env: Environment) -> None:
    if any(value.dtype.names for value in values):
        raise unimplemented("saving resources and variants")
    wanted = _wanted(names, specs, len(values))
    parts = [checkpoint.Part(name, value, part) for (name, part), value in zip(wanted, values, strict=True)]
    checkpoint.write(_path(prefix), parts, _guard(env))


@kernel("RestoreV2")
def _restore(prefix: Array, names: Array, specs: Array, *, dtypes: list[DType], env: Environment) -> list[Array]:
    wanted = _wanted(names, specs, len(dtypes))

    def read(reader: checkpoint.Reader) -> list[Array]:
        for (name, _), dtype in zip(wanted, dtypes, strict=True):
            saved = reader.entry(name).dtype
            require(saved == dtype, f"{name} was saved as {dtype_name(saved)}, not {dtype_name(dtype)}")
        return [reader.read(name, part) for name, part in wanted]

    return checkpoint.read_one_save(_path(prefix), read, _guard(env))


@kernel("MergeV2Checkpoints")
def _merge(
    sources: Array, target: Array, *, delete_old_dirs: bool, allow_missing_files: bool, env: Environment
) -> None:
    prefixes = [os.fsdecode(source) for source in ranked(sources, "checkpoint_prefixes", 1)]
    checkpoint.merge(prefixes, _path(target), _guard(env), allow_missing=allow_missing_files)
    for prefix in prefixes if delete_old_dirs else ():
        Files(prefix, _guard(env)).remove_directory_if_empty()


@kernel("ShardedFilename")
def _sharded_filename(basename: Array, shard: Array, shards: Array) -> Array:
    parts = scalar(basename, "basename"), scalar(shard, "shard"), scalar(shards, "num_shards")
    return strings([b"%s-%05d-of-%05d" % parts], ())


@kernel("ReadFile")
def _read_file(filename: Array, *, env: Environment) -> Array:
    file = Files(_path(ranked(filename, "filename", 0)), _guard(env))
    return strings([file.read_all("")], ())


@kernel("WriteFile")
def _write_file(filename: Array, contents: Array, *, env: Environment) -> None:
    Files(_path(ranked(filename, "filename", 0)), _guard(env)).replace("", scalar(contents, "contents"))
