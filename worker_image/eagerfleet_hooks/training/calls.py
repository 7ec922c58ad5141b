"""A traced function as it is called with one set of variables."""

from __future__ import annotations

import math
import re
import zlib
from typing import Any

import tensorflow as tf

from eagerfleet_hooks.training import tensorflow_adapter as adapter
from eagerfleet_hooks.training.graphs import Draw
from eagerfleet_hooks.training.journal import MAX_RESULT_BYTES, Mark

# Variables of up to so many elements are journaled after every call, so that a script can read them during a replay.
SMALL = 16
FINGERPRINTED = 4
COUNTER = re.compile(r"(^|/)(iter|iterations?|global_step|step)(_\d+)?(:0)?$")


def size_of(tag: adapter.Tag) -> int:
    """A variable's bytes."""
    return int(math.prod(tag.shape or ()) * tag.dtype.size)


class Call:
    """Holds only positions among the inputs, since it must not keep a variable alive."""

    def __init__(self, name: str, inputs: list[Any]) -> None:
        self.effects = effects = adapter.analyser.effects_of(name)
        tagged = ((at, adapter.tag_of(each)) for at, each in enumerate(inputs))
        self.tags = tags = {at: tag for at, tag in tagged if tag and not tag.is_draw_counter}
        self.written = [at for at in tags if at in effects.written]
        self.small = [at for at in self.written if math.prod(tags[at].shape or ()) <= SMALL]
        numbers = (at for at, each in enumerate(inputs) if each.dtype.is_integer and each.shape.rank == 0)
        self.numbers = [at for at in numbers if at not in effects.keys]
        weights = [at for at in self.written if tags[at].is_trainable and tags[at].dtype.is_floating]
        self.fingerprinted = sorted(weights, key=lambda at: size_of(tags[at]))[:FINGERPRINTED]
        counters = (at for at in self.small if tags[at].dtype.is_integer and tags[at].shape == ())
        self._any_counter = next((at for at in counters if COUNTER.search(tags[at].name)), None)
        # One on a `ps` is read only once, since that takes a call to the `ps`.
        is_local = self._any_counter is not None and adapter.is_local(inputs[self._any_counter])
        self.counter = self._any_counter if is_local else None
        # These have to run whatever happens: they give variables their first values, or are a save or a restore.
        self.is_exempt = not tags or effects.is_checkpointing or "initialize_variables" in name
        self.is_training = bool(weights) and not self.is_exempt
        self.title = re.sub(r"^__inference_|_\d+$", "", name)
        layout = ";".join(
            f"{tag.name} {tag.dtype.name} {tag.shape} {at in effects.written}" for at, tag in tags.items()
        )
        self.key = f"{self.title} {zlib.crc32(layout.encode()):08x}"
        # By counter, in the order of the inputs, which is the same in every process.
        self.draws = sorted({each[:2]: each for each in effects.draws}.values(), key=lambda each: each.counter or 0)
        self.obstacle = self._find_obstacle()

    def _find_obstacle(self) -> str:
        if self.effects.obstacle:
            return f"`{self.title}` uses {self.effects.obstacle}, which cannot be replayed"
        odd = next(
            (
                tag
                for tag in self.tags.values()
                if tag.shape is None or not tag.dtype.is_numpy_compatible or tag.dtype == tf.string
            ),
            None,
        )
        if odd:
            return f"the variable {odd.name} has no fixed size"
        if any(None in each[:2] for each in self.draws) or len({each.counter for each in self.draws}) < len(self.draws):
            return f"it is not clear which iterators `{self.title}` draws from"
        return ""

    def step_in(self, inputs: list[Any]) -> int | None:
        """The value of the script's own step variable."""
        return None if self.counter is None else int(adapter.view(adapter.read(inputs[self.counter])))

    def first_step_in(self, inputs: list[Any]) -> int:
        """The same, wherever that variable is, or zero."""
        return 0 if self._any_counter is None else int(adapter.view(adapter.read(inputs[self._any_counter])))

    def mark(self, inputs: list[Any]) -> Mark:
        """That of the weights as they are now."""
        return Mark(zlib.crc32(values_of([inputs[at] for at in self.fingerprinted])), self.step_in(inputs))

    def arguments(self, inputs: list[Any]) -> int:
        """A digest of those that are whole numbers."""
        return zlib.crc32(b"".join(adapter.view(inputs[at]).tobytes() for at in self.numbers))

    def draw_counts(self, inputs: list[Any]) -> list[int]:
        """How often each of its iterator ops has run so far."""
        return [int(adapter.view(adapter.read(inputs[each.counter or 0]))) for each in self.draws]


def values_of(handles: list[Any]) -> bytes:
    """The variables' bytes, one after another."""
    return b"".join(adapter.view(adapter.read(each)).tobytes() for each in handles)


def draw_again(draw: Draw, inputs: list[Any], count: int) -> None:
    """Takes as many elements as the call did."""
    for _ in range(count):
        adapter.draw(inputs[draw.iterator or 0], draw.node)


def pack(results: list[Any]) -> tuple[tuple[int, bytes], ...] | None:
    """A call's results for the journal. None if they are too large, or are no plain values."""
    if not all(isinstance(each, tf.Tensor) and each.dtype != tf.resource for each in results):
        return None
    if sum(each.shape.num_elements() * each.dtype.size for each in results) > MAX_RESULT_BYTES:
        return None
    try:
        with tf.device("/CPU:0"):
            packed = tuple((each.dtype.as_datatype_enum, tf.io.serialize_tensor(each).numpy()) for each in results)
    except tf.errors.OpError:
        return None
    return packed if sum(len(data) for _, data in packed) <= MAX_RESULT_BYTES else None


def unpack(results: tuple[tuple[int, bytes], ...]) -> list[Any]:
    """The inverse of `pack`."""
    return [tf.io.parse_tensor(data, tf.as_dtype(kind)) for kind, data in results]
