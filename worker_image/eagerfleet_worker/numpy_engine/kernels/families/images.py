"""Resizing images, and moving blocks of them between axes."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from eagerfleet_proto.tensorflow.tensors import Array, check_size
from eagerfleet_worker.numpy_engine.kernels.families.shapes import pad
from eagerfleet_worker.numpy_engine.kernels.registry import Family, ranked, require, vector, widened, zeros
from eagerfleet_worker.numpy_engine.kernels.windows import Layout, Window

kernel = Family(__name__)

# For each position along a resized axis: the positions that it is taken from, with their weights.
Sources = Callable[[int, int, Any], list[tuple[Array, Any]]]


def _centres(old: int, new: int, attrs: Any) -> Array:
    require(not (attrs["align_corners"] and attrs["half_pixel_centers"]), "align_corners excludes half_pixel_centers")
    scale = np.float32((old - 1) / (new - 1) if attrs["align_corners"] and new > 1 else old / new)
    return (np.arange(new, dtype=np.float32) + (0.5 if attrs["half_pixel_centers"] else 0)) * scale


def _nearest(old: int, new: int, attrs: Any) -> list[tuple[Array, Any]]:
    rounded = np.floor(_centres(old, new, attrs) + (0.5 if attrs["align_corners"] else 0))
    return [(np.minimum(rounded, old - 1).astype(np.intp), 1)]


def _linear(old: int, new: int, attrs: Any) -> list[tuple[Array, Any]]:
    centres = _centres(old, new, attrs) - (0.5 if attrs["half_pixel_centers"] else 0)
    below, above = (np.clip(edge(centres), 0, old - 1).astype(np.intp) for edge in (np.floor, np.ceil))
    fraction = (centres - np.floor(centres))[:, None, None, None]
    return [(below, 1 - fraction), (above, fraction)]


def _resize(x: Array, size: list[int], sources: Sources, attrs: Any, *, backward: bool = False) -> Array:
    require(len(size) == 2 and min(*size, *ranked(x, "images", 4).shape[1:]) > 0, "Sizes must be positive")
    check_size((max(len(x), 1), *map(max, size, x.shape[1:3]), x.shape[3]), np.dtype(np.float64))
    x = widened(x)
    for axis, length in enumerate(size, start=1):
        lines = np.moveaxis(x, axis, 0)
        if backward:
            result = zeros((length, *lines.shape[1:]), x.dtype)
            for positions, weights in sources(length, len(lines), attrs):
                np.add.at(result, positions, lines * weights)
        else:
            result = np.add.reduce([lines[at] * weights for at, weights in sources(len(lines), length, attrs)])
        x = np.moveaxis(result, 0, axis)
    return x


@kernel("ResizeNearestNeighbor")
def _resize_nearest(x: Array, size: Array, *, attrs: Any) -> Array:
    return _resize(x, vector(size, "size"), _nearest, attrs)


@kernel("ResizeNearestNeighborGrad")
def _resize_nearest_gradient(dy: Array, size: Array, *, attrs: Any) -> Array:
    return _resize(dy, vector(size, "size"), _nearest, attrs, backward=True)


@kernel("ResizeBilinear")
def _resize_bilinear(x: Array, size: Array, *, attrs: Any) -> Array:
    return _resize(x.astype(np.float32), vector(size, "size"), _linear, attrs)


@kernel("ResizeBilinearGrad")
def _resize_bilinear_gradient(dy: Array, x: Array, *, attrs: Any) -> Array:
    return _resize(dy, list(ranked(x, "original_image", 4).shape[1:3]), _linear, attrs, backward=True)


@kernel("ExtractImagePatches")
def _extract_patches(x: Array, *, ksizes: list[int], rates: list[int], attrs: Any) -> Array:
    layout = Layout.of(attrs)
    patches = Window(layout.inward(x).shape, layout.spatial(ksizes, "ksizes"), attrs | {"dilations": rates}).patches(x)
    return patches.reshape(*patches.shape[:3], math.prod(patches.shape[3:]))


@kernel("SpaceToDepth")
def _space_to_depth(x: Array, *, block_size: int, attrs: Any) -> Array:
    layout = Layout.of(attrs)
    batch, height, width, depth = (x := layout.inward(x)).shape
    require(height % block_size == width % block_size == 0, f"Height and width must be multiples of {block_size}")
    blocks = x.reshape(batch, height // block_size, block_size, width // block_size, block_size, depth).swapaxes(2, 3)
    return layout.outward(blocks.reshape(*blocks.shape[:3], depth * block_size**2))


@kernel("DepthToSpace")
def _depth_to_space(x: Array, *, block_size: int, attrs: Any) -> Array:
    layout = Layout.of(attrs)
    batch, height, width, depth = (x := layout.inward(x)).shape
    require(depth % block_size**2 == 0, f"The depth {depth} must be a multiple of {block_size**2}")
    blocks = x.reshape(batch, height, width, block_size, block_size, depth // block_size**2).swapaxes(2, 3)
    return layout.outward(blocks.reshape(batch, height * block_size, width * block_size, blocks.shape[-1]))


def _block(x: Array, block_shape: Array, margins: Array) -> list[int]:
    block = vector(block_shape, "block_shape")
    require(len(block) < x.ndim and min(block, default=1) > 0, f"Blocks of {block} do not fit {list(x.shape)}")
    require(margins.shape == (len(block), 2) and (margins >= 0).all(), "Each block axis needs two margins of 0 or more")
    return block


@kernel("SpaceToBatchND")
def _space_to_batch(x: Array, block_shape: Array, paddings: Array) -> Array:
    block = _block(x, block_shape, paddings)
    count, rest = len(block), x.shape[len(block) + 1 :]
    x = pad(x, np.pad(paddings, [(1, len(rest)), (0, 0)]))
    split = [size for length, step in zip(x.shape[1:], block, strict=False) for size in (length // step, step)]
    require(
        tuple(np.multiply(split[::2], block)) == x.shape[1 : count + 1], f"Padded sizes must be multiples of {block}"
    )
    blocks = np.moveaxis(x.reshape(len(x), *split, *rest), range(2, 2 * count + 1, 2), range(count))
    return blocks.reshape(len(x) * math.prod(block), *split[::2], *rest)


@kernel("BatchToSpaceND")
def _batch_to_space(x: Array, block_shape: Array, crops: Array) -> Array:
    block = _block(x, block_shape, crops)
    count, batch = len(block), len(x) // math.prod(block)
    require(len(x) % math.prod(block) == 0, f"The batch of {len(x)} is no multiple of the block {block}")
    blocks = np.moveaxis(x.reshape(*block, batch, *x.shape[1:]), range(count), range(2, 2 * count + 1, 2))
    sizes = [length * step for length, step in zip(x.shape[1:], block, strict=False)]
    require((crops.sum(1) <= sizes).all(), "The crops are larger than the image")
    kept = [slice(before, size - after) for size, (before, after) in zip(sizes, crops.tolist(), strict=True)]
    return blocks.reshape(batch, *sizes, *x.shape[count + 1 :])[(slice(None), *kept)]
