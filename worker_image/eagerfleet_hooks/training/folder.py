"""States in the Cluster's `stateFolder`, which outlast all pods. It goes through TensorFlow's file systems."""

from __future__ import annotations

import os
import shutil

import tensorflow as tf

CHUNK_BYTES = 16 << 20


def store(source: str, folder: str, task: str, position: int) -> None:
    """Copies a state's file there, in place of the task's earlier ones."""
    name = os.path.join(folder, f"{task}.{position}.state")
    tf.io.gfile.makedirs(folder)
    with open(source, "rb") as file, tf.io.gfile.GFile(f"{name}.new", "wb") as target:
        shutil.copyfileobj(file, target, CHUNK_BYTES)
    discard(folder, task)
    tf.io.gfile.rename(f"{name}.new", name, overwrite=True)


def fetch(folder: str, task: str, target: str) -> bool:
    """Copies the newest state to a file, the task's own if that is as new as any. False if there is none."""
    found = [(int(name.split(".")[-2]), name.startswith(f"{task}."), name) for name in _names(folder)]
    if found:
        with tf.io.gfile.GFile(os.path.join(folder, max(found)[2]), "rb") as file, open(target, "wb") as copy:
            shutil.copyfileobj(file, copy, CHUNK_BYTES)
    return bool(found)


def discard(folder: str, task: str) -> None:
    """Removes the task's states."""
    for name in _names(folder):
        if name.startswith(f"{task}."):
            tf.io.gfile.remove(os.path.join(folder, name))


def _names(folder: str) -> list[str]:
    return (
        [name for name in tf.io.gfile.listdir(folder) if name.endswith(".state")] if tf.io.gfile.exists(folder) else []
    )
