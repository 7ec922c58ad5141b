"""Optimizer steps.

A rule takes the values of its variables and then the op's other inputs, and returns the variables' new values. The
sparse form of an op applies the same rule to some rows.
"""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from eagerfleet_proto.status import Code, StatusError
from eagerfleet_proto.tensorflow.tensors import Array, DType, ResourceHandle
from eagerfleet_worker.numpy_engine.kernels.environment import Environment, Variable, missing
from eagerfleet_worker.numpy_engine.kernels.families.variables import typed
from eagerfleet_worker.numpy_engine.kernels.registry import Family, check_indices, ranked, require, same_shape, widened

kernel = Family(__name__, widen=True)

Rule = Callable[..., Sequence[Any]]


@contextlib.contextmanager
def _locked(handles: Sequence[ResourceHandle], dtype: DType, env: Environment) -> Iterator[list[Variable]]:
    variables = [env.resource(handle, Variable) for handle in handles]
    with contextlib.ExitStack() as stack:
        # One order for all, so that two steps cannot wait for each other.
        for variable in sorted(variables, key=id):
            stack.enter_context(variable.lock)
        for handle, variable in zip(handles, variables, strict=True):
            if variable.value is None:
                raise StatusError(Code.FAILED_PRECONDITION, missing(handle).message)
        same_shape(*(typed(variable, dtype).value for variable in variables))
        yield variables


def _rounds(indices: Array) -> Iterator[Array]:
    """Splits the positions so that no row occurs twice in a round, and a row's updates keep their order."""
    pending = np.arange(len(indices))
    while len(pending):
        first = np.unique(indices[pending], return_index=True)[1]
        yield pending[first]
        pending = np.delete(pending, first)


def _step(name: str, slots: int, *, sparse: bool = True) -> Callable[[Rule], Rule]:
    """Registers a rule whose first `slots` parameters are variables."""

    def register(rule: Rule) -> Rule:
        spec = inspect.getfullargspec(rule)
        names = spec.args[slots:]

        def configured(values: Sequence[Array], attrs: Any) -> tuple[Rule, Array]:
            inputs = dict(zip(names, values, strict=True))
            grad = inputs.pop("grad")
            scalars = {key: ranked(value, key, 0) for key, value in inputs.items()}
            return functools.partial(rule, **scalars, **{key: attrs[key] for key in spec.kwonlyargs}), grad

        def dense(*inputs: Any, T: DType, attrs: Any, env: Environment) -> None:
            apply, grad = configured(inputs[slots:], attrs)
            with _locked(inputs[:slots], T, env) as variables:
                same_shape(variables[0].value, grad)
                results = apply(*(widened(variable.value) for variable in variables), grad=grad)
                for variable, result in zip(variables, results, strict=True):
                    variable.value = np.asarray(result, T)

        def by_row(*inputs: Any, T: DType, attrs: Any, env: Environment) -> None:
            others = list(inputs[slots:])
            indices = ranked(others.pop(names.index("grad") + 1), "indices", 1)
            apply, grad = configured(others, attrs)
            with _locked(inputs[:slots], T, env) as variables:
                shape = variables[0].value.shape
                require(shape and grad.shape == indices.shape + shape[1:], "grad must have one row for each index")
                check_indices(indices, shape[0])
                for positions in _rounds(indices):
                    rows = indices[positions]
                    results = apply(*(widened(variable.value[rows]) for variable in variables), grad=grad[positions])
                    for variable, result in zip(variables, results, strict=True):
                        variable.writable(rows)[rows] = result

        kernel(f"ResourceApply{name}")(dense)
        if sparse:
            kernel(f"ResourceSparseApply{name}")(by_row)
        return rule

    return register


@_step("GradientDescent", 1, sparse=False)
def _gradient_descent(var: Array, lr: Array, grad: Array) -> Any:
    return (var - lr * grad,)


@_step("Momentum", 2)
def _with_momentum(var: Array, accum: Array, lr: Array, grad: Array, momentum: Array, *, use_nesterov: bool) -> Any:
    accum = accum * momentum + grad
    return var - lr * (grad + accum * momentum if use_nesterov else accum), accum


@_step("KerasMomentum", 2)
def _keras_momentum(var: Array, accum: Array, lr: Array, grad: Array, momentum: Array, *, use_nesterov: bool) -> Any:
    accum = accum * momentum - lr * grad
    return var + (accum * momentum - lr * grad if use_nesterov else accum), accum


@_step("AdagradV2", 2)
def _adagrad_v2(var: Array, accum: Array, lr: Array, epsilon: Any, grad: Array, *, update_slots: bool) -> Any:
    accum = accum + grad * grad if update_slots else accum
    return var - lr * grad / (np.sqrt(accum) + epsilon), accum


@_step("Adagrad", 2)
def _adagrad(var: Array, accum: Array, lr: Array, grad: Array, *, update_slots: bool) -> Any:
    return _adagrad_v2(var, accum, lr, 0, grad, update_slots=update_slots)


@_step("Adadelta", 3)
def _adadelta(var: Array, accum: Array, moved: Array, lr: Array, rho: Array, epsilon: Array, grad: Array) -> Any:
    accum = rho * accum + (1 - rho) * grad * grad
    update = np.sqrt(moved + epsilon) / np.sqrt(accum + epsilon) * grad
    return var - lr * update, accum, rho * moved + (1 - rho) * update * update


@_step("Adam", 3, sparse=False)
def _adam(
    var: Array, m: Array, v: Array,
    beta1_power: Array, beta2_power: Array, lr: Array, beta1: Array, beta2: Array, epsilon: Array, grad: Array,
    *, use_nesterov: bool,
) -> Any:  # fmt: skip
    m, v = m + (grad - m) * (1 - beta1), v + (grad * grad - v) * (1 - beta2)
    direction = grad * (1 - beta1) + beta1 * m if use_nesterov else m
    return var - lr * np.sqrt(1 - beta2_power) / (1 - beta1_power) * direction / (np.sqrt(v) + epsilon), m, v


@_step("AdamWithAmsgrad", 4, sparse=False)
def _amsgrad(
    var: Array, m: Array, v: Array, peak: Array,
    beta1_power: Array, beta2_power: Array, lr: Array, beta1: Array, beta2: Array, epsilon: Array, grad: Array,
) -> Any:  # fmt: skip
    m, v = m + (grad - m) * (1 - beta1), v + (grad * grad - v) * (1 - beta2)
    peak = np.maximum(peak, v)
    return var - lr * np.sqrt(1 - beta2_power) / (1 - beta1_power) * m / (np.sqrt(peak) + epsilon), m, v, peak


@_step("AdaMax", 3, sparse=False)
def _adamax(
    var: Array, m: Array, v: Array, beta1_power: Array, lr: Array, beta1: Array, beta2: Array, epsilon: Any, grad: Array
) -> Any:
    m, v = m + (grad - m) * (1 - beta1), np.maximum(beta2 * v, np.abs(grad))
    return var - lr / (1 - beta1_power) * m / (v + epsilon), m, v


@_step("RMSProp", 3)
def _rmsprop(
    var: Array, ms: Array, mom: Array, lr: Array, rho: Array, momentum: Array, epsilon: Any, grad: Array
) -> Any:
    ms = ms + (grad * grad - ms) * (1 - rho)
    mom = mom * momentum + lr * grad / np.sqrt(ms + epsilon)
    return var - mom, ms, mom


@_step("CenteredRMSProp", 4)
def _centered_rmsprop(
    var: Array, mg: Array, ms: Array, mom: Array, lr: Array, rho: Array, momentum: Array, epsilon: Array, grad: Array
) -> Any:
    mg = mg + (grad - mg) * (1 - rho)
    var, ms, mom = _rmsprop(var, ms, mom, lr, rho, momentum, epsilon - mg * mg, grad)
    return var, mg, ms, mom


@_step("FtrlV2", 3)
def _ftrl_v2(
    var: Array, accum: Array, linear: Array, grad: Array, lr: Array, l1: Array, l2: Array, shrinkage: Any, power: Array,
    *, multiply_linear_by_lr: bool,
) -> Any:  # fmt: skip
    require(lr > 0 or (multiply_linear_by_lr and lr == 0), "lr must be positive")
    require(min(l1, l2, shrinkage) >= 0 >= power, "Regularization must not be negative, nor lr_power positive")
    scale, divisor = (lr, 1) if multiply_linear_by_lr else (1, lr)
    grown = accum + grad * grad
    linear = linear + (grad + 2 * shrinkage * var) * scale - (grown**-power - accum**-power) / divisor * var
    quadratic = grown**-power / divisor + 2 * l2 * scale
    return np.where(np.abs(linear) <= l1 * scale, 0, (l1 * scale * np.sign(linear) - linear) / quadratic), grown, linear


@_step("Ftrl", 3)
def _ftrl(
    var: Array, accum: Array, linear: Array, grad: Array, lr: Array, l1: Array, l2: Array, power: Array,
    *, multiply_linear_by_lr: bool,
) -> Any:  # fmt: skip
    return _ftrl_v2(var, accum, linear, grad, lr, l1, l2, 0, power, multiply_linear_by_lr=multiply_linear_by_lr)


@_step("ProximalGradientDescent", 1)
def _proximal_descent(var: Array, lr: Array, l1: Array, l2: Array, grad: Array) -> Any:
    moved = var - lr * grad
    return (np.sign(moved) * np.maximum(np.abs(moved) - lr * np.maximum(l1, 0), 0) / (1 + lr * l2),)


@_step("ProximalAdagrad", 2)
def _proximal_adagrad(var: Array, accum: Array, lr: Array, l1: Array, l2: Array, grad: Array) -> Any:
    require(lr > 0 and min(l1, l2) >= 0, "lr must be positive, and regularization not negative")
    accum = accum + grad * grad
    return *_proximal_descent(var, lr / np.sqrt(accum), l1, l2, grad), accum
