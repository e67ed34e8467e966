"""The output functions, which map the last layer's z to h, with their derivatives."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from cbp._functions._activations import apply_sigmoid
from cbp._util._arrays import Array

__all__ = ["EXP_OUTPUT", "IDENTITY_OUTPUT", "SIGMOID_OUTPUT", "SOFTMAX_OUTPUT", "OutputFunction"]


@dataclass(frozen=True, kw_only=True, eq=False)
class OutputFunction:
    """The inverse link function, which maps the last layer's z to h.

    Attributes
    ----------
    name
        scikit-learn's name for it, as in `out_activation_`.
    apply
        Maps z to h. It may overwrite z.
    multiply_derivative
        Maps (h, v) to the product of each row's dh/dz, which is symmetric, with v.
    multiply_second_derivative
        Maps (h, v, t) to the derivative of that product as z moves along t. In both, v and t may
        have further leading axes. Neither modifies its arguments, but the result may be one.
    onnx_operator
        The ONNX operator that computes it, or None for the identity.
    is_probability
        Whether h holds class probabilities.
    """

    name: str
    apply: Callable[[Array], Array]
    multiply_derivative: Callable[[Array, Array], Array]
    multiply_second_derivative: Callable[[Array, Array, Array], Array]
    onnx_operator: str | None
    is_probability: bool = False


def _apply_softmax(z: Array) -> Array:
    z -= z.max(axis=1, keepdims=True)
    np.exp(z, out=z)
    z /= z.sum(axis=1, keepdims=True)
    return z


def _multiply_softmax_derivative(h: Array, v: Array) -> Array:
    product: Array = h * (v - np.vecdot(h, v)[..., None])
    return product


def _multiply_softmax_second_derivative(h: Array, v: Array, t: Array) -> Array:
    h_tangent = _multiply_softmax_derivative(h, t)
    product: Array = h_tangent * (v - np.vecdot(h, v)[..., None])
    product -= h * np.vecdot(h_tangent, v)[..., None]
    return product


IDENTITY_OUTPUT = OutputFunction(
    name="identity",
    apply=lambda z: z,
    multiply_derivative=lambda h, v: v,
    multiply_second_derivative=lambda h, v, t: np.zeros_like(v * t),
    onnx_operator=None,
)
EXP_OUTPUT = OutputFunction(
    name="exp",
    apply=lambda z: np.exp(z, out=z),
    multiply_derivative=lambda h, v: h * v,
    multiply_second_derivative=lambda h, v, t: h * v * t,
    onnx_operator="Exp",
)
SIGMOID_OUTPUT = OutputFunction(
    name="logistic",
    apply=apply_sigmoid,
    multiply_derivative=lambda h, v: h * (1 - h) * v,
    multiply_second_derivative=lambda h, v, t: h * (1 - h) * (1 - 2 * h) * v * t,
    onnx_operator="Sigmoid",
    is_probability=True,
)
SOFTMAX_OUTPUT = OutputFunction(
    name="softmax",
    apply=_apply_softmax,
    multiply_derivative=_multiply_softmax_derivative,
    multiply_second_derivative=_multiply_softmax_second_derivative,
    onnx_operator="Softmax",
    is_probability=True,
)
