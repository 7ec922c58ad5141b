"""Puts the hooks into TensorFlow and Keras. If that fails, the script runs as it would without them."""

from __future__ import annotations

import os
from types import ModuleType
from typing import Callable

from eagerfleet_hooks import channel
from eagerfleet_hooks.training import keras_adapter
from eagerfleet_hooks.training.link import Link

# The private names that the adapters use are the same from the first to the last.
OLDEST, NEWEST = (2, 15), (2, 21)


def adapt_tensorflow(module: ModuleType) -> None:
    """Called when TensorFlow has been imported."""
    try:
        version = tuple(int(part) for part in module.__version__.split(".")[:2])
        if not OLDEST <= version <= NEWEST:
            raise LookupError(f"they know {'.'.join(map(str, OLDEST))} to {'.'.join(map(str, NEWEST))}")
        from eagerfleet_hooks.training import session, tensorflow_adapter

        own = session.Session(_connect_as_chief, holds_state=channel.HOLDS_STATE in os.environ)
        tensorflow_adapter.install(own)
        keras_adapter.around_save = own.around_save
    except Exception as error:
        Link.complain(f"the hooks do not fit TensorFlow {getattr(module, '__version__', '')}: {error}")


def adapt_keras_trainer(module: ModuleType) -> None:
    """Called when Keras 3's trainer has been imported."""
    keras_adapter.mend_fit(module)


def adapt_model(module: ModuleType) -> None:
    """Called when the module of any Keras's `Model` has been imported."""
    keras_adapter.watch_saves(module)


def _connect_as_chief(link: Link, connect_strategy: Callable[[], None]) -> None:
    # No other script needs these modules.
    from eagerfleet_hooks.repair import chief

    chief.connect(link, connect_strategy)
