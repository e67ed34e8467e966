"""The network's first and second derivatives in plain NumPy: the oracle for the fused passes.

Every matrix has one row per example. A *tangent* is a derivative along a direction of theta or x,
and a *delta* is the derivative of some scalar with respect to a layer's z. Second derivatives are
the tangents of the backward pass.

The functions take validated arguments: a flat `theta`, a dense or CSR `X` in the data's units, and
`scaling`, the (2, inputs) table of means and reciprocal scales or None. Derivatives with respect to
x are in the data's units. Overflow gives NaN or infinity, without a warning.
"""

import functools
from typing import Any, Literal, NamedTuple

import numpy as np

from cbp._functions import ACTIVATION_TABLE
from cbp._network import Network
from cbp._util._arrays import FLOAT64, Array, Vector, apply_scaling, is_sparse

__all__ = [
    "ForwardPass",
    "compute_input_hessian",
    "compute_jvp",
    "compute_parameter_jacobian",
    "compute_vjp",
]


class Tangents(NamedTuple):
    """The tangents of a forward pass, by layer. None stands for zeros."""

    blocks: list[Array] | None
    inputs: list[Array | None]
    z: list[Array]


class ForwardPass:
    """The values of every layer for the scaled inputs `X`, from which derivatives follow.

    Attributes
    ----------
    inputs
        The input of each layer. The first is `X`.
    logits
        The last layer's z.
    """

    def __init__(self, net: Network, theta: Array, X: Any, dtype: np.dtype[Any]) -> None:
        self._net, self._dtype = net, dtype
        self._activations = [ACTIVATION_TABLE[name] for name in net.activation]
        self._blocks = self._split_blocks(theta)
        self.inputs: list[Any] = [X]
        self._z: list[Array] = []  # of the hidden layers
        self._derivatives: list[Any] = []  # g'(z)
        for block, activation in zip(self._blocks[:-1], self._activations, strict=True):
            z = self.inputs[-1] @ block[1:] + block[0]
            a = activation.apply(z.copy())
            argument = z if activation.derivative_needs_z else a
            self._derivatives.append(activation.compute_derivative(argument.copy()))
            self._z.append(z)
            self.inputs.append(a)
        self.logits: Array = self.inputs[-1] @ self._blocks[-1][1:] + self._blocks[-1][0]

    @functools.cached_property
    def h(self) -> Array:
        return self._net._loss_record.output_function.apply(self.logits.copy())

    @functools.cached_property
    def _second_derivatives(self) -> list[Any]:
        pairs = zip(self._activations, self._z, strict=True)
        return [activation.compute_second_derivative(z) for activation, z in pairs]

    def make_unit_cotangents(self) -> Array:
        """Return the cotangent on h that selects each output: (outputs, rows, outputs)."""
        row_count, output_count = self.logits.shape
        identity = np.eye(output_count, dtype=self._dtype)
        return np.broadcast_to(identity[:, None], (output_count, row_count, output_count))

    def multiply_output_derivative(self, vector: Array) -> Array:
        """Map a cotangent on h to the last layer's delta, or that layer's tangent to h's."""
        return self._net._loss_record.output_function.multiply_derivative(self.h, vector)

    def multiply_output_second_derivative(self, cotangent: Array, tangents: Tangents) -> Array:
        """Return the tangent of `multiply_output_derivative(cotangent)`."""
        output_function = self._net._loss_record.output_function
        return output_function.multiply_second_derivative(self.h, cotangent, tangents.z[-1])

    def push_forward(
        self, theta_tangent: Array | None = None, x_tangent: Array | None = None
    ) -> Tangents:
        """Compute the tangents. `x_tangent` is for the scaled inputs, and may have leading axes."""
        blocks = None if theta_tangent is None else self._split_blocks(theta_tangent)
        tangents = Tangents(blocks, [x_tangent], [])
        for j, block in enumerate(self._blocks):
            z_tangent = np.zeros((self.logits.shape[0], block.shape[1]), self._dtype)
            if (input_tangent := tangents.inputs[j]) is not None:
                z_tangent = z_tangent + input_tangent @ block[1:]
            if blocks is not None:
                z_tangent = z_tangent + self.inputs[j] @ blocks[j][1:] + blocks[j][0]
            tangents.z.append(z_tangent)
            if j < len(self._derivatives):
                tangents.inputs.append(z_tangent * self._derivatives[j])
        return tangents

    def pull_back(self, delta: Array) -> list[Array]:
        """Return each layer's delta from that of the last, which may have leading axes."""
        deltas = [delta]
        for j in reversed(range(len(self._derivatives))):
            deltas.append(deltas[-1] @ self._blocks[j + 1][1:].T * self._derivatives[j])
        return deltas[::-1]

    def pull_back_tangent(
        self, deltas: list[Array], delta_tangent: Array, tangents: Tangents
    ) -> list[Array]:
        """Return the tangent of each of `deltas` from that of the last."""
        results = [delta_tangent]
        for j in reversed(range(len(self._derivatives))):
            weights = self._blocks[j + 1][1:].T
            cotangent_tangent = results[-1] @ weights
            if tangents.blocks is not None:
                cotangent_tangent += deltas[j + 1] @ tangents.blocks[j + 1][1:].T
            curvature = deltas[j + 1] @ weights * self._second_derivatives[j]
            results.append(cotangent_tangent * self._derivatives[j] + curvature * tangents.z[j])
        return results[::-1]

    def pull_back_to_inputs(self, deltas: list[Array]) -> Array:
        """Return the derivative with respect to the scaled inputs."""
        cotangent: Array = deltas[0] @ self._blocks[0][1:].T
        return cotangent

    def sum_gradient(self, deltas: list[Array]) -> Vector:
        """Return the derivative with respect to theta, summed over the rows."""
        gradient = np.empty(self._net.n_params)
        for Theta, a, delta in zip(self._net.reshape(gradient), self.inputs, deltas, strict=True):
            Theta[:, 0] = delta.sum(axis=0, dtype=np.float64)
            Theta[:, 1:] = (a.T @ delta).T
        return gradient

    def sum_gradient_tangent(
        self, deltas: list[Array], delta_tangent: Array, tangents: Tangents
    ) -> Vector:
        """Return the tangent of `sum_gradient(deltas)`, from that of the last delta."""
        result = self.sum_gradient(self.pull_back_tangent(deltas, delta_tangent, tangents))
        layers = zip(self._net.reshape(result), tangents.inputs, deltas, strict=True)
        for Theta, input_tangent, delta in layers:
            if input_tangent is not None:
                Theta[:, 1:] += delta.T @ input_tangent
        return result

    def _split_blocks(self, flat: Array) -> list[Array]:
        """Return the transpose of each Theta: the bias row, then the weights."""
        return [Theta.T for Theta in self._net.reshape(flat.astype(self._dtype, copy=False))]


def _run_forward(
    net: Network, theta: Array, X: Any, scaling: Vector | None, dtype: np.dtype[Any]
) -> tuple[ForwardPass, Array]:
    """Return the forward pass, and the derivative of each scaled input by its unscaled value."""
    factors = np.ones(net.sizes[0], dtype) if scaling is None else scaling[1].astype(dtype)
    return ForwardPass(net, theta, apply_scaling(X, scaling, dtype), dtype), factors


@np.errstate(all="ignore")
def compute_vjp(
    net: Network,
    theta: Array,
    X: Any,
    cotangent: Array,
    wrt: Literal["theta", "x"] = "theta",
    *,
    scaling: Vector | None = None,
    dtype: np.dtype[Any] = FLOAT64,
) -> Array:
    """Return the gradient of sum(cotangent * h): (n_params,) in float64, or (rows, inputs)."""
    forward, factors = _run_forward(net, theta, X, scaling, dtype)
    deltas = forward.pull_back(forward.multiply_output_derivative(cotangent.astype(dtype)))
    if wrt == "theta":
        return forward.sum_gradient(deltas)
    return forward.pull_back_to_inputs(deltas) * factors


@np.errstate(all="ignore")
def compute_jvp(
    net: Network,
    theta: Array,
    X: Any,
    theta_tangent: Array | None = None,
    x_tangent: Array | None = None,
    *,
    scaling: Vector | None = None,
    dtype: np.dtype[Any] = FLOAT64,
) -> Array:
    """Return the derivative of h along the tangents: (rows, outputs)."""
    forward, factors = _run_forward(net, theta, X, scaling, dtype)
    if x_tangent is not None:
        x_tangent = x_tangent.astype(dtype) * factors
    return forward.multiply_output_derivative(forward.push_forward(theta_tangent, x_tangent).z[-1])


@np.errstate(all="ignore")
def compute_parameter_jacobian(
    net: Network,
    theta: Array,
    X: Any,
    *,
    scaling: Vector | None = None,
    dtype: np.dtype[Any] = FLOAT64,
) -> Array:
    """Return dh/dtheta: (rows, outputs, n_params)."""
    forward, _ = _run_forward(net, theta, X.toarray() if is_sparse(X) else X, scaling, dtype)
    deltas = forward.pull_back(forward.multiply_output_derivative(forward.make_unit_cotangents()))
    parts = []
    for a, delta in zip(forward.inputs, deltas, strict=True):
        products = np.einsum("ri,kru->rkiu", np.insert(a, 0, 1, axis=1), delta)
        parts.append(products.reshape(*products.shape[:2], products.shape[2] * products.shape[3]))
    return np.concatenate(parts, axis=2)


@np.errstate(all="ignore")
def compute_input_hessian(
    net: Network,
    theta: Array,
    X: Any,
    *,
    scaling: Vector | None = None,
    dtype: np.dtype[Any] = FLOAT64,
) -> Array:
    """Return the second derivatives of h by x: (rows, outputs, inputs, inputs).

    The temporary arrays hold rows * inputs values per hidden unit.
    """
    forward, factors = _run_forward(net, theta, X, scaling, dtype)
    tangents = forward.push_forward(x_tangent=np.diag(factors)[:, None])  # one per input
    hessian = np.empty((*forward.logits.shape, net.sizes[0], net.sizes[0]), dtype)
    for output, cotangent in enumerate(forward.make_unit_cotangents()):
        deltas = forward.pull_back(forward.multiply_output_derivative(cotangent))
        delta_tangent = forward.multiply_output_second_derivative(cotangent, tangents)
        delta_tangents = forward.pull_back_tangent(deltas, delta_tangent, tangents)
        hessian[:, output] = (forward.pull_back_to_inputs(delta_tangents) * factors).swapaxes(0, 1)
    return hessian
