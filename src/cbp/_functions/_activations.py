"""The hidden layers' activation functions, with their derivatives and ONNX subgraphs."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from cbp._util._arrays import Array

__all__ = [
    "ACTIVATION_TABLE",
    "Activation",
    "GraphBuilder",
    "apply_sigmoid",
    "compute_softplus_tail",
]

_LEAKY_SLOPE = 0.01


class GraphBuilder(Protocol):
    """An ONNX graph (opset 17) under construction. Each method returns the name of a new tensor."""

    @property
    def is_float32(self) -> bool:
        """Whether the layers compute in float32. Runtimes have fewer operators in float64."""

    def add_node(self, operator: str, *inputs: str) -> str:
        """Apply a standard ONNX operator to the tensors named by `inputs`."""

    def add_scalar(self, value: float) -> str:
        """Add a constant of the layers' dtype."""

    def add_erf(self, x: str) -> str:
        """Apply the error function, in either dtype. onnxruntime's `Erf` is float32 only."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Activation:
    """The activation function g of a hidden layer.

    Attributes
    ----------
    name
        The value of `Network`'s `activation` argument.
    apply
        Maps z to a = g(z), in z's dtype. It may overwrite z.
    compute_derivative
        Maps a, or z if `derivative_needs_z`, to g'(z). It may overwrite its argument.
    compute_second_derivative
        Maps z to g''(z), which is 0 at a kink. It must not modify z.
    derivative_needs_z
        Whether g'(z) cannot be computed from a, so that the forward pass must save z.
    is_rectifier
        Whether g suppresses negative z and passes positive z. Such layers get He initialization,
        and others Glorot initialization.
    add_to_graph
        Adds g to an ONNX graph: maps the graph and the name of z to the name of a.
    """

    name: str
    apply: Callable[[Array], Array]
    compute_derivative: Callable[[Array], Any]
    compute_second_derivative: Callable[[Array], Any]
    derivative_needs_z: bool = False
    is_rectifier: bool = False
    add_to_graph: Callable[[GraphBuilder, str], str]


def apply_sigmoid(z: Array) -> Array:
    np.exp(np.negative(z, out=z), out=z)  # overflow gives inf, and 1 / inf is the correct limit
    z += 1
    np.reciprocal(z, out=z)
    return z


def _compute_sigmoid_derivative(a: Array) -> Array:
    derivative: Array = 1 - a
    derivative *= a
    return derivative


def _compute_sigmoid_second_derivative(z: Array) -> Array:
    a = apply_sigmoid(z.copy())
    derivative: Array = a * (1 - a) * (1 - 2 * a)
    return derivative


def _compute_tanh_second_derivative(z: Array) -> Array:
    a = np.tanh(z)
    derivative: Array = -2 * a * (1 - a * a)
    return derivative


def _add_leaky_relu(graph: GraphBuilder, z: str) -> str:
    if graph.is_float32:
        return graph.add_node("LeakyRelu", z)  # ONNX's default slope is _LEAKY_SLOPE
    return graph.add_node("Max", z, graph.add_node("Mul", z, graph.add_scalar(_LEAKY_SLOPE)))


def _apply_elu(z: Array) -> Array:
    negative_part = np.expm1(np.minimum(z, 0))
    np.maximum(z, 0, out=z)
    z += negative_part
    return z


def _add_elu(graph: GraphBuilder, z: str) -> str:
    node = graph.add_node
    if graph.is_float32:
        return node("Elu", z)
    one = graph.add_scalar(1)
    negative_part = node("Sub", node("Exp", node("Min", z, graph.add_scalar(0))), one)
    return node("Add", node("Relu", z), negative_part)


def compute_softplus_tail(z: Array) -> Array:
    """Return softplus(z) - max(z, 0) = log(1 + exp(-|z|)) as a new array."""
    tail: Array = np.abs(z)
    np.exp(np.negative(tail, out=tail), out=tail)
    np.log1p(tail, out=tail)
    return tail


def _apply_softplus(z: Array) -> Array:
    tail = compute_softplus_tail(z)
    np.maximum(z, 0, out=z)
    z += tail
    return z


def _add_softplus(graph: GraphBuilder, z: str) -> str:
    node = graph.add_node
    if graph.is_float32:
        return node("Softplus", z)
    tail = node("Log", node("Add", node("Exp", node("Neg", node("Abs", z))), graph.add_scalar(1)))
    return node("Add", node("Relu", z), tail)


def _compute_normal_cdf(z: Array) -> Array:
    from scipy.special import ndtr  # imported on use, since `import cbp` must not import SciPy

    cdf: Array = ndtr(z)
    return cdf


def _compute_gelu_second_derivative(z: Array) -> Array:
    density = np.exp(-0.5 * z * z) / math.sqrt(2 * math.pi)
    derivative: Array = 2 * density - z * (z * density)  # z * z may overflow where density is 0
    return derivative


def _add_gelu(graph: GraphBuilder, z: str) -> str:
    node, scalar = graph.add_node, graph.add_scalar
    erf = graph.add_erf(node("Mul", z, scalar(math.sqrt(0.5))))
    return node("Mul", node("Mul", z, scalar(0.5)), node("Add", erf, scalar(1)))


def _compute_silu_derivative(z: Array) -> Array:
    sigmoid = apply_sigmoid(z.copy())
    derivative: Array = sigmoid * (1 + z * (1 - sigmoid))
    return derivative


def _compute_silu_second_derivative(z: Array) -> Array:
    sigmoid = apply_sigmoid(z.copy())
    derivative: Array = sigmoid * (1 - sigmoid) * (2 + z * (1 - 2 * sigmoid))
    return derivative


_ACTIVATIONS = (
    Activation(
        name="sigmoid",
        apply=apply_sigmoid,
        compute_derivative=_compute_sigmoid_derivative,
        compute_second_derivative=_compute_sigmoid_second_derivative,
        add_to_graph=lambda graph, z: graph.add_node("Sigmoid", z),
    ),
    Activation(
        name="tanh",
        apply=lambda z: np.tanh(z, out=z),
        compute_derivative=lambda a: np.subtract(1, np.square(a, out=a), out=a),
        compute_second_derivative=_compute_tanh_second_derivative,
        add_to_graph=lambda graph, z: graph.add_node("Tanh", z),
    ),
    Activation(
        name="relu",
        apply=lambda z: np.maximum(z, 0, out=z),
        compute_derivative=lambda a: a > 0,
        compute_second_derivative=lambda z: 0,
        is_rectifier=True,
        add_to_graph=lambda graph, z: graph.add_node("Relu", z),
    ),
    Activation(
        name="leaky_relu",
        apply=lambda z: np.maximum(z, _LEAKY_SLOPE * z, out=z),
        compute_derivative=lambda a: np.maximum(a > 0, a.dtype.type(_LEAKY_SLOPE)),
        compute_second_derivative=lambda z: 0,
        is_rectifier=True,
        add_to_graph=_add_leaky_relu,
    ),
    Activation(
        name="elu",
        apply=_apply_elu,
        compute_derivative=lambda a: np.minimum(a, 0, out=a) + 1,
        compute_second_derivative=lambda z: np.exp(np.minimum(z, 0)) * (z < 0),
        is_rectifier=True,
        add_to_graph=_add_elu,
    ),
    Activation(
        name="softplus",
        apply=_apply_softplus,
        compute_derivative=lambda a: -np.expm1(np.negative(a, out=a), out=a),
        compute_second_derivative=lambda z: _compute_sigmoid_derivative(apply_sigmoid(z.copy())),
        is_rectifier=True,
        add_to_graph=_add_softplus,
    ),
    Activation(
        name="identity",
        apply=lambda z: z,
        compute_derivative=lambda a: 1,
        compute_second_derivative=lambda z: 0,
        add_to_graph=lambda graph, z: graph.add_node("Identity", z),
    ),
    Activation(
        name="gelu",
        apply=lambda z: np.multiply(z, _compute_normal_cdf(z), out=z),
        compute_derivative=lambda z: (
            _compute_normal_cdf(z) + z * np.exp(-0.5 * z * z) / math.sqrt(2 * math.pi)
        ),
        compute_second_derivative=_compute_gelu_second_derivative,
        derivative_needs_z=True,
        is_rectifier=True,
        add_to_graph=_add_gelu,
    ),
    Activation(
        name="silu",
        apply=lambda z: np.multiply(z, apply_sigmoid(z.copy()), out=z),
        compute_derivative=_compute_silu_derivative,
        compute_second_derivative=_compute_silu_second_derivative,
        derivative_needs_z=True,
        is_rectifier=True,
        add_to_graph=lambda graph, z: graph.add_node("Mul", z, graph.add_node("Sigmoid", z)),
    ),
)
ACTIVATION_TABLE: Mapping[str, Activation] = {record.name: record for record in _ACTIVATIONS}
