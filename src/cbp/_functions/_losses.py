"""The losses, with their first and second derivatives by the last layer's z."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from cbp._functions._activations import apply_sigmoid, compute_softplus_tail
from cbp._functions._output_functions import (
    EXP_OUTPUT,
    IDENTITY_OUTPUT,
    SIGMOID_OUTPUT,
    SOFTMAX_OUTPUT,
    OutputFunction,
)
from cbp._util._arrays import Array

__all__ = ["LOSS_TABLE", "Loss", "get_default_loss"]


@dataclass(frozen=True, kw_only=True, eq=False)
class Loss:
    """A loss function, with the output function that it implies.

    Attributes
    ----------
    name
        The value of `Network`'s `loss` argument.
    output_function
        Maps the last layer's z to h.
    compute
        Maps (z, y, parameter) to the loss of each output and to delta, the derivative of the row's
        loss with respect to z. Both have z's shape and dtype. It may overwrite z.
    multiply_hessian
        Maps (z, y, parameter, v) to the product of each row's Hessian by z with v. The Hessian is 0
        at a kink. It must not modify its arguments.
    is_elementwise
        Whether the loss of each output depends on that output's z alone. Otherwise the loss must
        be linear in y, through which target weights are then applied.
    parameter_name
        The attribute of `Network` that holds `parameter`, if the loss has one.
    target_range
        The closed interval of valid y. Targets must also be finite.
    is_robust
        Whether the loss grows linearly with large errors, so that the median describes the targets
        better than the mean.
    has_curvature
        Whether the second derivative is positive anywhere, as Levenberg-Marquardt requires.
    estimate_derivative
        Maps (absolute error, parameter) to the order of magnitude of delta. The preconditioner
        reads it for losses with the identity output function.
    """

    name: str
    output_function: OutputFunction
    compute: Callable[[Array, Array, float], tuple[Array, Array]]
    multiply_hessian: Callable[[Array, Array, float, Array], Array]
    is_elementwise: bool = True
    parameter_name: str | None = None
    target_range: tuple[float, float] = (-math.inf, math.inf)
    is_robust: bool = False
    has_curvature: bool = True
    estimate_derivative: Callable[[float, float], float] = lambda error, parameter: 1.0

    @property
    def is_classification(self) -> bool:
        """Whether y holds class indices or probabilities, rather than regression targets."""
        return self.output_function.is_probability


def _compute_logistic(z: Array, y: Array, parameter: float) -> tuple[Array, Array]:
    # -y log h - (1 - y) log(1 - h) = softplus(z) - y z
    loss = np.maximum(z, 0)
    loss -= y * z
    loss += compute_softplus_tail(z)
    delta = apply_sigmoid(z)
    delta -= y
    return loss, delta


def _multiply_logistic_hessian(z: Array, y: Array, parameter: float, v: Array) -> Array:
    return SIGMOID_OUTPUT.multiply_derivative(apply_sigmoid(z.copy()), v)


def _compute_softmax(z: Array, y: Array, parameter: float) -> tuple[Array, Array]:
    # y_k (logsumexp(z) - z_k); a row of y need not sum to 1
    ones = np.ones((z.shape[1], 1), z.dtype)  # BLAS sums short rows faster than .sum
    z -= z.max(axis=1, keepdims=True)
    delta = np.exp(z)
    total = delta @ ones
    loss = np.subtract(np.log(total), z, out=z)
    loss *= y
    delta *= (y @ ones) / total
    delta -= y
    return loss, delta


def _multiply_softmax_hessian(z: Array, y: Array, parameter: float, v: Array) -> Array:
    product = SOFTMAX_OUTPUT.multiply_derivative(SOFTMAX_OUTPUT.apply(z.copy()), v)
    product *= y.sum(axis=1, keepdims=True)
    return product


def _compute_squared_error(z: Array, y: Array, parameter: float) -> tuple[Array, Array]:
    z -= y
    loss = np.square(z)
    loss *= 0.5
    return loss, z


def _compute_absolute_error(z: Array, y: Array, parameter: float) -> tuple[Array, Array]:
    z -= y
    return np.abs(z), np.sign(z)


def _compute_huber(z: Array, y: Array, huber_delta: float) -> tuple[Array, Array]:
    z -= y
    delta = np.clip(z, -huber_delta, huber_delta)
    z -= 0.5 * delta
    z *= delta
    return z, delta


def _compute_quantile(z: Array, y: Array, quantile: float) -> tuple[Array, Array]:
    z -= y
    delta = np.sign(z)
    delta *= np.where(z > 0, 1 - quantile, quantile)
    z *= delta
    return z, delta


def _compute_poisson(z: Array, y: Array, parameter: float) -> tuple[Array, Array]:
    # h - y log h + y log y - y = (h - y) + y (log y - z), with 0 log 0 = 0
    delta = np.exp(z)
    delta -= y
    loss = np.log(y, out=np.zeros_like(z), where=y > 0)
    loss -= z
    loss *= y
    loss += delta
    return loss, delta


_LOSSES = (
    Loss(
        name="logistic",
        output_function=SIGMOID_OUTPUT,
        compute=_compute_logistic,
        multiply_hessian=_multiply_logistic_hessian,
        target_range=(0, 1),
    ),
    Loss(
        name="softmax",
        output_function=SOFTMAX_OUTPUT,
        compute=_compute_softmax,
        multiply_hessian=_multiply_softmax_hessian,
        is_elementwise=False,
        target_range=(0, 1),
    ),
    Loss(
        name="squared_error",
        output_function=IDENTITY_OUTPUT,
        compute=_compute_squared_error,
        multiply_hessian=lambda z, y, parameter, v: v,
        estimate_derivative=lambda error, parameter: error,
    ),
    Loss(
        name="absolute_error",
        has_curvature=False,
        output_function=IDENTITY_OUTPUT,
        compute=_compute_absolute_error,
        multiply_hessian=lambda z, y, parameter, v: np.zeros_like(v),
        is_robust=True,
    ),
    Loss(
        name="huber",
        output_function=IDENTITY_OUTPUT,
        compute=_compute_huber,
        multiply_hessian=lambda z, y, huber_delta, v: v * (np.abs(z - y) <= huber_delta),
        parameter_name="huber_delta",
        is_robust=True,
        estimate_derivative=lambda error, huber_delta: min(error, huber_delta),
    ),
    Loss(
        name="quantile",
        has_curvature=False,
        output_function=IDENTITY_OUTPUT,
        compute=_compute_quantile,
        multiply_hessian=lambda z, y, quantile, v: np.zeros_like(v),
        parameter_name="quantile",
        is_robust=True,
    ),
    Loss(
        name="poisson",
        output_function=EXP_OUTPUT,
        compute=_compute_poisson,
        multiply_hessian=lambda z, y, parameter, v: np.exp(z) * v,
        target_range=(0, math.inf),
    ),
)
LOSS_TABLE: Mapping[str, Loss] = {record.name: record for record in _LOSSES}


def get_default_loss(output_name: str) -> Loss:
    """Return the first loss in `LOSS_TABLE` whose output function is named `output_name`."""
    for loss in _LOSSES:
        if loss.output_function.name == output_name:
            return loss
    raise ValueError(f"no loss has the output function {output_name!r}")
