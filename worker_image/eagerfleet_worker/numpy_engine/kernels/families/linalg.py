"""Solvers, decompositions and Fourier transforms."""

from collections.abc import Callable
from typing import Any

import numpy as np

from eagerfleet_proto.tensorflow.tensors import Array, check_size
from eagerfleet_worker.numpy_engine.kernels.families import matrices
from eagerfleet_worker.numpy_engine.kernels.registry import Family, require, scalar, vector, zeros

kernel = Family(__name__, widen=True)


def _matrices(x: Array) -> Array:
    require(x.ndim >= 2, f"The input must have rank 2 or more, but has shape {list(x.shape)}")
    return x


def _square(x: Array) -> Array:
    require(_matrices(x).shape[-1] == x.shape[-2], f"The matrices must be square, unlike {list(x.shape)}")
    return x


def _check_system(matrix: Array, rhs: Array) -> None:
    require(matrix.shape[:-1] == _matrices(rhs).shape[:-1], "matrix and rhs must have the same batch and rows")


@kernel("MatrixInverse")
def _inverse(x: Array, *, adjoint: bool) -> Array:
    return np.linalg.inv(matrices.adjoint(_square(x)) if adjoint else _square(x))


@kernel("MatrixDeterminant")
def _determinant(x: Array) -> Any:
    return np.linalg.det(_square(x))


@kernel("LogMatrixDeterminant")
def _log_determinant(x: Array) -> Any:
    return np.linalg.slogdet(_square(x))


@kernel("MatrixSolve")
def _solve(matrix: Array, rhs: Array, *, adjoint: bool) -> Array:
    _check_system(_square(matrix), rhs)
    return np.linalg.solve(matrices.adjoint(matrix) if adjoint else matrix, rhs)


@kernel("MatrixTriangularSolve")
def _triangular_solve(matrix: Array, rhs: Array, *, lower: bool, adjoint: bool) -> Array:
    size = _square(matrix).shape[-1]
    require(_matrices(rhs).shape[-2] == size, "matrix and rhs must have the same number of rows")
    if adjoint:
        matrix, lower = matrices.adjoint(matrix), not lower
    solution = zeros(np.broadcast_shapes(matrix.shape[:-2], rhs.shape[:-2]) + rhs.shape[-2:], rhs.dtype)
    require(not solution.size or matrix.diagonal(0, -2, -1).all(), "Input matrix is not invertible")
    for row in range(size) if lower else reversed(range(size)):
        known, own = slice(0, row) if lower else slice(row + 1, size), slice(row, row + 1)
        rest = rhs[..., own, :] - matrix[..., own, known] @ solution[..., known, :]
        solution[..., own, :] = rest / matrix[..., own, own]
    return solution


@kernel("MatrixSolveLs")
def _least_squares(matrix: Array, rhs: Array, l2_regularizer: Array, *, fast: bool) -> Any:
    """As in TensorFlow, only the fast way regularizes."""
    _check_system(_matrices(matrix), rhs)
    damping = scalar(l2_regularizer, "l2_regularizer")
    require(damping >= 0, "l2_regularizer must be >= 0")
    check_size((*matrix.shape[:-2], matrix.shape[-1], rhs.shape[-1]), rhs.dtype)
    s, u, v = _svd(matrix, compute_uv=True, full_matrices=False)
    floor = np.finfo(matrix.dtype).eps * min(matrix.shape[-2:]) * s.max(-1, keepdims=True, initial=0)
    inverted = np.where(s <= floor, 0, s / (s * s + damping * fast))
    return v @ (inverted[..., None] * (matrices.adjoint(u) @ rhs))


@kernel("Lu")
def _lu(x: Array) -> tuple[Array, Array]:
    """Both triangles in one matrix, and the order of the rows."""
    size = _square(x).shape[-1]
    check_size(x.shape[:-1], np.dtype(np.int64))
    if not x.size:
        return x, np.zeros(x.shape[:-1])
    factors = x.reshape(-1, size, size).copy()
    batch = np.arange(len(factors))
    order = np.tile(np.arange(size), (len(factors), 1))
    for step in range(size):
        pivot, rest = step + np.abs(factors[:, step:, step]).argmax(1), slice(step + 1, None)
        for array in (factors, order):
            array[batch, step], array[batch, pivot] = array[batch, pivot], array[batch, step]
        require(factors[:, step, step].all(), "Input is not invertible")
        factors[:, rest, step] /= factors[:, step, step, None]
        factors[:, rest, rest] -= factors[:, rest, step, None] * factors[:, step, None, rest]
    return factors.reshape(x.shape), order.reshape(x.shape[:-1])


@kernel("Cholesky")
def _cholesky(x: Array) -> Array:
    """A matrix that is not positive definite gives NaN, and spoils no other in the batch."""
    try:
        return np.linalg.cholesky(_square(x))
    except np.linalg.LinAlgError:
        return np.tril(np.full_like(x, np.nan)) if x.ndim == 2 else np.stack([_cholesky(part) for part in x])


@kernel("Qr")
def _qr(x: Array, *, full_matrices: bool) -> Any:
    if full_matrices:
        check_size((*_matrices(x).shape[:-1], x.shape[-2]), x.dtype)
    return np.linalg.qr(_matrices(x), "complete" if full_matrices else "reduced")


@kernel("Svd")
def _svd(x: Array, *, compute_uv: bool, full_matrices: bool) -> Any:
    check_size((*_matrices(x).shape[:-2], *[max(x.shape[-2:]) if full_matrices else 1] * 2), x.dtype)
    # LAPACK may never return from values that are not finite.
    finite = np.isfinite(x).all((-2, -1), keepdims=True)
    x, spoiled = np.where(finite, x, 0), np.where(finite, 0, np.nan)
    if not compute_uv:
        return np.linalg.svd(x, compute_uv=False) + spoiled[..., 0], 0, 0
    u, s, vh = np.linalg.svd(x, full_matrices)
    return s + spoiled[..., 0], u + spoiled, matrices.adjoint(vh) + spoiled


@kernel("SelfAdjointEigV2")
def _self_adjoint_eig(x: Array, *, compute_v: bool) -> Any:
    return np.linalg.eigh(_square(x)) if compute_v else (np.linalg.eigvalsh(_square(x)), 0)


@kernel("Eig")
def _eig(x: Array, *, compute_v: bool) -> Any:
    """By rising magnitude."""
    values, vectors = np.linalg.eig(_square(x)) if compute_v else (np.linalg.eigvals(_square(x)), None)
    order = np.argsort(np.abs(values), kind="stable")
    sorted_vectors = 0 if vectors is None else np.take_along_axis(vectors, order[..., None, :], -1)
    return np.take_along_axis(values, order, -1), sorted_vectors


def _last_axes(x: Array, rank: int) -> tuple[int, ...]:
    require(x.ndim >= rank, f"The input must have rank {rank} or more")
    return tuple(range(-rank, 0))


def _complex_transform(transform: Callable[..., Array], rank: int) -> Callable[[Array], Array]:
    def run(x: Array) -> Array:
        axes = _last_axes(x, rank)
        return transform(x, axes=axes) if x.size else x

    return run


def _real_transform(rank: int, *, forward: bool) -> Callable[[Array, Array], Array]:
    def run(x: Array, fft_length: Array) -> Array:
        axes, lengths = _last_axes(x, rank), vector(fft_length, "fft_length")
        require(len(lengths) == rank and min(lengths) > 0, f"fft_length must hold {rank} positive sizes")
        halved = [*lengths[:-1], lengths[-1] // 2 + 1]
        needed, made = (lengths, halved) if forward else (halved, lengths)
        require(all(x.shape[axis] >= needed[axis] for axis in axes), f"The last sizes must be at least {needed}")
        if not x.size:
            return zeros((*x.shape[:-rank], *made), np.dtype(np.float32))
        return np.fft.rfftn(x, lengths, axes) if forward else np.fft.irfftn(x, lengths, axes)

    return run


for _rank, _suffix in enumerate(("", "2D", "3D"), start=1):
    kernel(f"FFT{_suffix}")(_complex_transform(np.fft.fftn, _rank))
    kernel(f"IFFT{_suffix}")(_complex_transform(np.fft.ifftn, _rank))
    kernel(f"RFFT{_suffix}")(_real_transform(_rank, forward=True))
    kernel(f"IRFFT{_suffix}")(_real_transform(_rank, forward=False))
