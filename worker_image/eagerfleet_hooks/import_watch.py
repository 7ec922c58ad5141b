"""Waits until the script imports TensorFlow or Keras, and only then loads the rest."""

from __future__ import annotations

import importlib
import importlib.util
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# The function of `adapting` that is called with each of these modules.
WATCHED = {
    "tensorflow": "adapt_tensorflow",
    "keras.src.backend.tensorflow.trainer": "adapt_keras_trainer",
    "keras.src.models.model": "adapt_model",
    "keras.src.engine.training": "adapt_model",
    "tf_keras.src.engine.training": "adapt_model",
}


class _Finder:
    """Finds nothing itself. It adds a step to the loading of the modules that are watched."""

    def __init__(self) -> None:
        self._finding: set[str] = set()

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in WATCHED or name in self._finding:
            return None
        self._finding.add(name)
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._finding.discard(name)
        loader: Any = spec and spec.loader
        if loader:
            load = loader.exec_module

            def load_and_adapt(module: ModuleType) -> None:
                load(module)
                if module.__name__ == name:
                    getattr(importlib.import_module("eagerfleet_hooks.adapting"), WATCHED[name])(module)

            loader.exec_module = load_and_adapt
        return spec


def install() -> None:
    """Costs a process that never imports TensorFlow next to nothing."""
    sys.meta_path.insert(0, _Finder())
