"""Random numbers."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np

from eagerfleet_proto.tensorflow.tensors import Array, DType, ResourceHandle, check_size
from eagerfleet_worker.numpy_engine.kernels.environment import Environment
from eagerfleet_worker.numpy_engine.kernels.families.variables import typed
from eagerfleet_worker.numpy_engine.kernels.philox import MASK_64, RESERVED_BLOCKS, Philox
from eagerfleet_worker.numpy_engine.kernels.registry import Family, ranked, require, scalar, unimplemented, vector

kernel = Family(__name__, widen=True)

_PHILOX, _THREEFRY, _AUTO_SELECT = 1, 2, 3
# NumPy refuses a larger mean.
_MAX_POISSON_RATE = 1e18


def _stateful(op: str, attrs: dict[str, Any], env: Environment, blocks: int) -> Philox:
    """The next stretch of the op's stream. Without a seed, a fresh stream."""
    if not attrs["seed"] and not attrs["seed2"]:
        return Philox(int.from_bytes(os.urandom(8)), int.from_bytes(os.urandom(16)))
    drawn = env.streams.advance(f"{op} {sorted(attrs.items())}", blocks)
    return Philox(attrs["seed"] & MASK_64, ((attrs["seed2"] & MASK_64) << 64) + drawn)


def _seeded(seed: Array) -> Philox:
    require(seed.shape == (2,), f"seed must have shape [2], not {list(seed.shape)}")
    return Philox.from_seed(*seed.tolist())


def _check_algorithm(alg: Array) -> None:
    if scalar(alg, "alg") == _THREEFRY:
        raise unimplemented("the ThreeFry generator")
    require(alg.item() in (_PHILOX, _AUTO_SELECT), f"Unsupported algorithm id: {alg}")


def _keyed(key: Array, counter: Array, alg: Array) -> Philox:
    _check_algorithm(alg)
    require(key.shape == (1,) and counter.ndim == 1 and len(counter) >= 2, "Philox needs one key and two counter words")
    return Philox(int(key[0]), int(counter[0]) | int(counter[1]) << 64)


def _sizes(shape: Array) -> tuple[list[int], int]:
    sizes = ranked(shape, "shape", 0, 1).reshape(-1).tolist()
    return sizes, check_size(sizes, np.dtype(np.float64))


def _between(generator: Philox, shape: Array, low: Array, high: Array) -> Array:
    sizes, count = _sizes(shape)
    span = scalar(high, "maxval") - scalar(low, "minval")
    require(span > 0 or not count, f"Need minval < maxval, got {low} >= {high}")
    bits = generator.integers(count, low.dtype)
    return (bits % bits.dtype.type(max(span, 1))).view(low.dtype).reshape(sizes) + low  # type: ignore[no-any-return]


def _distribution(draw: Callable[[Philox, int, DType], Array], stateful: str | None, stateless: str) -> None:
    def sample(generator: Philox, shape: Array, dtype: DType) -> Array:
        sizes, count = _sizes(shape)
        return draw(generator, count, dtype).reshape(sizes)

    @kernel(stateless)
    def from_seed(shape: Array, seed: Array, *, dtype: DType) -> Array:
        return sample(_seeded(seed), shape, dtype)

    @kernel(f"{stateless}V2")
    def from_key(shape: Array, key: Array, counter: Array, alg: Array, *, dtype: DType) -> Array:
        return sample(_keyed(key, counter, alg), shape, dtype)

    if stateful:

        @kernel(stateful)
        def from_stream(shape: Array, *, dtype: DType, attrs: Any, env: Environment) -> Array:
            return sample(_stateful(stateful, attrs, env, _sizes(shape)[1] * RESERVED_BLOCKS), shape, dtype)


_distribution(Philox.uniform, "RandomUniform", "StatelessRandomUniform")
_distribution(Philox.normal, "RandomStandardNormal", "StatelessRandomNormal")
_distribution(Philox.truncated_normal, "TruncatedNormal", "StatelessTruncatedNormal")
_distribution(lambda bits, count, dtype: bits.integers(count, dtype).view(dtype), None, "StatelessRandomUniformFullInt")


@kernel("RandomUniformInt")
def _uniform_int(shape: Array, low: Array, high: Array, *, attrs: Any, env: Environment) -> Array:
    return _between(_stateful("RandomUniformInt", attrs, env, _sizes(shape)[1] * RESERVED_BLOCKS), shape, low, high)


@kernel("StatelessRandomUniformInt")
def _seeded_uniform_int(shape: Array, seed: Array, low: Array, high: Array) -> Array:
    return _between(_seeded(seed), shape, low, high)


@kernel("StatelessRandomUniformIntV2")
def _keyed_uniform_int(shape: Array, key: Array, counter: Array, alg: Array, low: Array, high: Array) -> Array:
    return _between(_keyed(key, counter, alg), shape, low, high)


@kernel("StatelessRandomGetKeyCounter")
def _key_and_counter(seed: Array) -> tuple[list[int], list[int]]:
    generator = _seeded(seed)
    return [generator.key], [generator.counter & MASK_64, generator.counter >> 64]


@kernel("StatelessRandomGetAlg")
def _algorithm() -> int:
    return _PHILOX


@kernel("StatelessRandomGetKeyCounterAlg")
def _key_counter_and_algorithm(seed: Array) -> tuple[list[int], list[int], int]:
    return *_key_and_counter(seed), _PHILOX


@kernel("RngReadAndSkip")
def _read_and_skip(handle: ResourceHandle, alg: Array, delta: Array, *, env: Environment) -> Array:
    _check_algorithm(alg)
    variable = env.variable(handle)
    with variable.lock:
        before: Array = typed(variable, np.dtype(np.int64)).value
        require(before.ndim == 1 and len(before) >= 3, "The state of Philox must be a vector of three numbers")
        counter = int.from_bytes(before[:2].tobytes(), "little") + scalar(delta, "delta") * RESERVED_BLOCKS
        variable.value = np.concatenate(
            [np.frombuffer((counter % 2**128).to_bytes(16, "little"), np.int64), before[2:]]
        )
    return before[:3]


def _shuffled(generator: Philox, x: Array) -> Array:
    if not x.ndim or x.size <= 1:
        return x
    order = list(range(len(x)))
    for position, word in enumerate(generator.words(len(x) - 1).tolist()):
        other = position + word % (len(x) - position)
        order[position], order[other] = order[other], order[position]
    return x[order]


@kernel("RandomShuffle", widen=False)
def _shuffle(x: Array, *, attrs: Any, env: Environment) -> Array:
    return _shuffled(_stateful("RandomShuffle", attrs, env, (len(x) + 2) // 4 if x.size > 1 else 0), x)


@kernel("StatelessShuffle", widen=False)
def _keyed_shuffle(x: Array, key: Array, counter: Array, alg: Array) -> Array:
    return _shuffled(_keyed(key, counter, alg), x)


def _categorical(generator: Philox, logits: Array, samples: int) -> Array:
    count = check_size((len(logits), samples), np.dtype(np.float64))
    require(logits.shape[1], "num_classes should be positive")
    finite = np.where(np.isfinite(logits), logits, -np.inf).astype(np.float64)
    totals = np.nan_to_num(np.exp(finite - finite.max(1, keepdims=True))).cumsum(1)
    targets = generator.uniform(count, np.dtype(np.float64)).reshape(len(logits), samples) * totals[:, -1:]
    chosen = [np.searchsorted(row, wanted, "right") for row, wanted in zip(totals, targets, strict=True)]
    return np.reshape(chosen, targets.shape)


@kernel("Multinomial")
def _multinomial(logits: Array, num_samples: Array, *, attrs: Any, env: Environment) -> Array:
    samples = scalar(num_samples, "num_samples")
    words = (samples + 3) // 4 * 4 * (2 if ranked(logits, "logits", 2).dtype == np.float64 else 1)
    return _categorical(_stateful("Multinomial", attrs, env, len(logits) * words * RESERVED_BLOCKS), logits, samples)


@kernel("StatelessMultinomial")
def _seeded_multinomial(logits: Array, num_samples: Array, seed: Array) -> Array:
    return _categorical(_seeded(seed), ranked(logits, "logits", 2), scalar(num_samples, "num_samples"))


def _by_distribution(draw: Callable[..., Any], generator: Philox, sizes: list[int], *parameters: Array) -> Any:
    """TensorFlow draws these by rejection sampling, with other bits. Ours only match in distribution."""
    check_size(sizes, np.dtype(np.float64))
    source = np.random.Generator(np.random.Philox(counter=generator.counter << 64, key=generator.key))
    return draw(source, *(np.broadcast_to(each.astype(np.float64), sizes) for each in parameters))


def _gamma(source: Any, alpha: Array) -> Any:
    return source.standard_gamma(np.where(alpha > 0, alpha, np.nan))


def _poisson(source: Any, rate: Array) -> Any:
    is_usual = rate < _MAX_POISSON_RATE
    return np.where(is_usual, source.poisson(np.where(is_usual, rate, 0)), rate)


def _binomial(source: Any, counts: Array, chances: Array) -> Any:
    return source.binomial(counts.astype(np.int64), chances)


@kernel("RandomGamma")
def _gamma_op(shape: Array, alpha: Array, *, attrs: Any, env: Environment) -> Any:
    return _by_distribution(
        _gamma, _stateful("RandomGamma", attrs, env, 1), [*vector(shape, "shape"), *alpha.shape], alpha
    )


@kernel("RandomPoissonV2")
def _poisson_op(shape: Array, rate: Array, *, attrs: Any, env: Environment) -> Any:
    return _by_distribution(
        _poisson, _stateful("RandomPoisson", attrs, env, 1), [*vector(shape, "shape"), *rate.shape], rate
    )


@kernel("StatelessRandomGammaV2")
def _seeded_gamma(shape: Array, seed: Array, alpha: Array) -> Any:
    return _by_distribution(_gamma, _seeded(seed), vector(shape, "shape"), alpha)


@kernel("StatelessRandomGammaV3")
def _keyed_gamma(shape: Array, key: Array, counter: Array, alg: Array, alpha: Array) -> Any:
    return _by_distribution(_gamma, _keyed(key, counter, alg), vector(shape, "shape"), alpha)


@kernel("StatelessRandomPoisson")
def _seeded_poisson(shape: Array, seed: Array, rate: Array) -> Any:
    return _by_distribution(_poisson, _seeded(seed), vector(shape, "shape"), rate)


@kernel("StatelessRandomBinomial")
def _seeded_binomial(shape: Array, seed: Array, counts: Array, chances: Array) -> Any:
    return _by_distribution(_binomial, _seeded(seed), vector(shape, "shape"), counts, chances)
