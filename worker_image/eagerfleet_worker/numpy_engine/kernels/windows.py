"""The geometry of a window that slides over an image, as convolution and pooling share it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from eagerfleet_proto.tensorflow.tensors import Array, DType, check_size
from eagerfleet_worker.numpy_engine.kernels.registry import ranked, require, zeros


@dataclass(frozen=True)
class Layout:
    """Kernels work with the channels last. This converts from and to the op's `data_format`."""

    rank: int
    channels_first: bool

    @classmethod
    def of(cls, attrs: Mapping[str, Any]) -> "Layout":
        """The layout that an op's `data_format` names."""
        data_format = attrs.get("data_format", "NHWC")
        require(data_format != "NCHW_VECT_C", "The format NCHW_VECT_C is for quantized tensors")
        return cls(len(data_format), data_format.startswith("NC"))

    def inward(self, x: Array) -> Array:
        """A view of an input with its channels last."""
        ranked(x, "The input", self.rank)
        return np.moveaxis(x, 1, -1) if self.channels_first else x

    def outward(self, x: Array) -> Array:
        """A view of a result in the op's own format."""
        return np.moveaxis(x, -1, 1) if self.channels_first else x

    def reordered(self, values: Sequence[Any], name: str) -> tuple[Any, ...]:
        """An attribute with one entry for each axis, in channels-last order."""
        require(len(values) == self.rank, f"{name} must have {self.rank} entries, not {len(values)}")
        return (values[0], *values[2:], values[1]) if self.channels_first else tuple(values)

    def spatial(self, values: Sequence[int], name: str) -> tuple[int, ...]:
        """The entries for the image's axes, of an attribute that must be 1 for batch and channels."""
        batch, *sizes, channels = self.reordered(values, name)
        require(batch == channels == 1 and min(sizes) > 0, f"{name} must be positive, and 1 for batch and channels")
        return tuple(sizes)


class Window:
    """A window's strides, dilations and padding on one shape of image, and the positions that it takes there."""

    def __init__(self, shape: Sequence[int], size: Sequence[int], attrs: Mapping[str, Any]) -> None:
        """`shape` is the image's, with its batch and channels; `size` is the window's, without them."""
        self._layout = layout = Layout.of(attrs)
        self.shape, self.size = tuple(shape), tuple(size)
        self.strides = layout.spatial(attrs["strides"], "strides")
        self.dilations = layout.spatial(attrs.get("dilations", [1] * layout.rank), "dilations")
        require(min(size) > 0, "The window must not be empty")
        spans = [(taps - 1) * dilation + 1 for taps, dilation in zip(size, self.dilations, strict=True)]
        pads = self._pads(spans, attrs, layout)
        padded = [length + before + after for length, (before, after) in zip(shape[1:-1], pads, strict=True)]
        slack = [length - span + stride for length, span, stride in zip(padded, spans, self.strides, strict=True)]
        positions = [int(room / stride) for room, stride in zip(slack, self.strides, strict=True)]
        require(min(positions) >= 0, f"A window of {spans} does not fit into {padded}")
        self.positions = tuple(positions)
        self._padded_shape = (shape[0], *padded, shape[-1])
        self._inside = (slice(None), *(slice(b, b + n) for n, (b, _) in zip(shape[1:-1], pads, strict=True)))

    def _pads(self, spans: list[int], attrs: Mapping[str, Any], layout: Layout) -> list[tuple[int, int]]:
        explicit = attrs.get("explicit_paddings") or attrs.get("padding_list") or []
        if attrs["padding"] == "EXPLICIT" or attrs.get("padding_list"):
            pairs = list(zip(explicit[::2], explicit[1::2], strict=True))
            batch, *pads, channels = layout.reordered(pairs, "explicit_paddings")
            require(batch == channels == (0, 0) and min(explicit) >= 0, "Only images can be padded, and not below 0")
            return pads
        require(not explicit, "explicit_paddings needs the padding EXPLICIT")
        if attrs["padding"] == "VALID":
            return [(0, 0)] * len(spans)
        axes = zip(self.shape[1:-1], spans, self.strides, strict=True)
        totals = [max((length - 1) // stride * stride + span - length, 0) for length, span, stride in axes]
        return [(total // 2, total - total // 2) for total in totals]

    def result_shape(self, channels: int, dtype: DType) -> tuple[int, ...]:
        """The shape of a result with one value for each position and channel, checked to fit into memory."""
        shape = (self.shape[0], *self.positions, channels)
        check_size(shape, dtype)
        return shape

    def gradient(self, dy: Array, channels: int) -> Array:
        """The gradient of the result, checked and with its channels last."""
        dy, wanted = self._layout.inward(dy), self.result_shape(channels, dy.dtype)
        require(dy.shape == wanted, f"The gradient has the shape {list(dy.shape)}, and the result {list(wanted)}")
        return dy

    def pad(self, x: Array, value: float = 0) -> Array:
        """The image with its padding, filled with `value`."""
        if self._padded_shape == x.shape:
            return x
        padded = self.canvas(x.dtype)
        if value:
            padded[...] = value
        padded[self._inside] = x
        return padded

    def canvas(self, dtype: DType) -> Array:
        """Zeros in the shape of the padded image."""
        return zeros(self._padded_shape, dtype)

    def unpad(self, padded: Array) -> Array:
        """A view of a padded image without its padding."""
        return padded[self._inside]

    def taps(self, padded: Array) -> Iterator[tuple[tuple[int, ...], Array]]:
        """For each cell of the window, a view of what it covers at every position."""
        if not padded.size or not all(self.positions):
            return
        for tap in np.ndindex(self.size):
            axes = zip(tap, self.dilations, self.positions, self.strides, strict=True)
            yield tap, padded[(slice(None), *(slice(t * d, t * d + n * s, s) for t, d, n, s in axes))]

    def patches(self, x: Array) -> Array:
        """A copy with the axes batch, positions, window and channels."""
        patches = zeros((len(x), *self.positions, *self.size, x.shape[-1]), x.dtype)
        for tap, covered in self.taps(self.pad(x)):
            cell: tuple[Any, ...] = (..., *tap, slice(None))
            patches[cell] = covered
        return patches
