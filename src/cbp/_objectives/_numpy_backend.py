"""The cost and its gradient in plain NumPy.

This is the reference implementation: the oracle for the fused pass, and its timing baseline. Every
matrix has one row per example. Block j of the flat `theta`, read in row-major order, is the
transpose of Theta_j: the bias row, then the weights.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from cbp._functions import ACTIVATION_TABLE
from cbp._network import Network
from cbp._objectives._loss_function import LossAdapter
from cbp._objectives._numpy_derivatives import ForwardPass
from cbp._util._arrays import Array, Vector

__all__ = ["JacobianTargets", "NumpyBackend"]


class JacobianTargets(NamedTuple):
    """The targets for dh/dx, where x is in the data's units."""

    values: Array  # (rows, outputs, inputs), divided by y_scale; NaN where unknown
    weights: Array  # (outputs, inputs)
    x_factors: Array  # (inputs,): the reciprocals of x_scale


class NumpyBackend:
    """A `Backend` that runs the forward pass and backpropagation over whole matrices.

    `X` is (rows, inputs), dense or CSR, and `targets` is (rows, outputs), both of `dtype`.
    A `LossAdapter` may replace `targets`. `row_weights` is (rows,), `target_weights` is
    (rows, outputs) and `frozen` is a mask over theta; each may be None.
    """

    def __init__(
        self,
        net: Network,
        X: Any,
        targets: Array | LossAdapter,
        row_weights: Array | None,
        dtype: DTypeLike,
        *,
        target_weights: Array | None = None,
        jacobian_targets: JacobianTargets | None = None,
        frozen: Array | None = None,
    ) -> None:
        self._net = net
        self._activations = [ACTIVATION_TABLE[name] for name in net.activation]
        # A view keeps its shape if the caller reshapes the array in place.
        self._X = X.view() if isinstance(X, np.ndarray) else X
        self._targets = targets.view() if isinstance(targets, np.ndarray) else targets
        self._target_weights = target_weights
        self._jacobian_targets = jacobian_targets
        self._frozen = frozen
        self._row_weights = row_weights
        self._dtype = np.dtype(dtype)
        self._ones = np.ones(X.shape[0], dtype)
        # These rows are zeroed in every layer, since 0 * inf would make the sums NaN.
        self._zero_weight_rows = (
            np.empty(0, np.intp) if row_weights is None else np.flatnonzero(row_weights == 0)
        )
        self._layout = []  # each layer's slice of theta, and the shape of its block
        start = 0
        for unit_count, column_count in net.shapes:
            stop = start + unit_count * column_count
            self._layout.append((slice(start, stop), (column_count, unit_count)))
            start = stop

    def evaluate(
        self, theta: Array, loss_scale: float, penalty: float, with_gradient: bool
    ) -> tuple[float, Vector | None]:
        with np.errstate(all="ignore"):
            blocks = self._split_blocks(theta.astype(self._dtype, copy=False))
            inputs, saved_z, logits = self._propagate_forward(blocks, with_gradient)
            loss, delta = self._compute_loss(logits)
            loss_sum = float(self._apply_row_weights(loss).sum(dtype=np.float64))
            gradient = None
            if with_gradient:
                delta = self._apply_row_weights(delta)
                gradient = self._backpropagate(blocks, inputs, saved_z, delta)
            if self._jacobian_targets is not None:
                loss_sum += self._add_jacobian_term(self._jacobian_targets, theta, gradient)
            weights = [block[1:] for block in self._split_blocks(theta)] if penalty else []
            cost = loss_scale * loss_sum + penalty / 2 * sum(float(np.vdot(W, W)) for W in weights)
            if gradient is not None:
                self._finish_gradient(gradient, loss_scale, penalty, theta)
            return cost, gradient

    def multiply_curvature(
        self, theta: Array, vector: Array, loss_scale: float, penalty: float, is_exact: bool
    ) -> Vector:
        loss, parameter = self._net._loss_record, self._net._loss_parameter
        if self._frozen is not None:
            vector = np.where(self._frozen, 0, vector)
        with np.errstate(all="ignore"):
            rows, row_weights = self._select_weighted_rows()
            forward = ForwardPass(self._net, theta, self._X[rows], self._dtype)
            tangents = forward.push_forward(theta_tangent=vector)
            y, term_weights = self._get_targets(rows)
            delta_tangent = loss.multiply_hessian(forward.logits, y, parameter, tangents.z[-1])
            delta_tangent = _weight_terms(delta_tangent, term_weights) * row_weights
            if is_exact:
                delta = loss.compute(forward.logits.copy(), y, parameter)[1]
                deltas = forward.pull_back(_weight_terms(delta, term_weights) * row_weights)
                product = forward.sum_gradient_tangent(deltas, delta_tangent, tangents)
            else:
                product = forward.sum_gradient(forward.pull_back(delta_tangent))
            self._finish_gradient(product, loss_scale, penalty, vector)
            return product

    def _get_targets(self, rows: Any) -> tuple[Array, Array | None]:
        """Return the rows' y without NaN, and the weights to apply to the loss's terms."""
        assert isinstance(self._targets, np.ndarray)
        if self._target_weights is None:
            return self._targets[rows], None
        weights = self._target_weights[rows].astype(self._dtype)
        y = np.where(weights == 0, 0, self._targets[rows])
        return (y, weights) if self._net._loss_record.is_elementwise else (y * weights, None)

    def _compute_loss(self, logits: Array) -> tuple[Array, Array]:
        """Return new matrices of the loss's terms, and of their sum's derivative by z."""
        record = self._net._loss_record
        if isinstance(self._targets, LossAdapter):
            h = record.output_function.apply(logits)
            losses, derivatives = self._targets(h.copy(), slice(0, len(h)))
            delta = record.output_function.multiply_derivative(h, derivatives.astype(self._dtype))
            return losses.astype(np.float64)[:, None], delta
        y, term_weights = self._get_targets(slice(None))
        loss, delta = record.compute(logits, y, self._net._loss_parameter)
        return _weight_terms(loss, term_weights), _weight_terms(delta, term_weights)

    def _add_jacobian_term(
        self, targets: JacobianTargets, theta: Array, gradient: Vector | None
    ) -> float:
        """Return the sum of the rows' `y_jacobian` terms, and add its gradient to `gradient`."""
        rows, row_weights = self._select_weighted_rows()
        forward = ForwardPass(self._net, theta, self._X[rows], self._dtype)
        total = 0.0
        for output, cotangent in enumerate(forward.make_unit_cotangents()):
            deltas = forward.pull_back(forward.multiply_output_derivative(cotangent))
            expected = targets.values[rows, output]
            errors = forward.pull_back_to_inputs(deltas) * targets.x_factors - expected
            errors[np.isnan(expected)] = 0
            weighted_errors = errors * targets.weights[output] * row_weights
            total += float((weighted_errors * errors).sum(dtype=np.float64)) / 2
            if gradient is not None:
                # The gradient of v . dh/dx is the derivative of h's gradient as x moves along v.
                tangents = forward.push_forward(x_tangent=weighted_errors * targets.x_factors)
                delta_tangent = forward.multiply_output_second_derivative(cotangent, tangents)
                gradient += forward.sum_gradient_tangent(deltas, delta_tangent, tangents)
        return total

    def _select_weighted_rows(self) -> tuple[Any, Any]:
        """Return an index of the rows with a positive weight, and their weights as a column."""
        if self._row_weights is None:
            return slice(None), 1
        rows = np.flatnonzero(self._row_weights) if self._zero_weight_rows.size else slice(None)
        return rows, self._row_weights[rows, None]

    def _finish_gradient(
        self, gradient: Vector, loss_scale: float, penalty: float, theta: Array
    ) -> None:
        """Scale a sum over rows, add the penalty's gradient at `theta`, and apply `frozen`."""
        gradient *= loss_scale
        if penalty:
            blocks = zip(self._split_blocks(gradient), self._split_blocks(theta), strict=True)
            for gradient_block, block in blocks:
                gradient_block[1:] += penalty * block[1:]
        if self._frozen is not None:
            gradient[self._frozen] = 0

    def _split_blocks(self, flat: Array) -> list[Array]:
        return [flat[span].reshape(shape) for span, shape in self._layout]

    def _apply_row_weights(self, matrix: Array) -> Array:
        if self._row_weights is not None:
            matrix[self._zero_weight_rows] = 0
            matrix *= self._row_weights[:, None]
        return matrix

    def _compute_z(self, a: Any, block: Array) -> Array:
        z: Array = a @ block[1:]
        z += block[0]
        if self._zero_weight_rows.size:
            z[self._zero_weight_rows] = 0
        return z

    def _propagate_forward(
        self, blocks: list[Array], with_gradient: bool
    ) -> tuple[list[Any], list[Array], Array]:
        """Return each layer's input, the z that backpropagation needs, and the last layer's z."""
        inputs, saved_z = [self._X], []
        for block, activation in zip(blocks[:-1], self._activations, strict=True):
            inputs.append(self._compute_z(inputs[-1], block))
            if activation.derivative_needs_z and with_gradient:
                saved_z.append(inputs[-1].copy())
            inputs[-1] = activation.apply(inputs[-1])
        return inputs, saved_z, self._compute_z(inputs[-1], blocks[-1])

    def _backpropagate(
        self, blocks: list[Array], inputs: list[Any], saved_z: list[Array], delta: Array
    ) -> Vector:
        """Sum the rows' gradients. This consumes `inputs` and `saved_z`."""
        gradient = np.empty(self._net.n_params)
        for j, block in reversed(list(enumerate(self._split_blocks(gradient)))):
            a = inputs.pop()
            block[0] = self._ones @ delta
            block[1:] = a.T @ delta
            if j > 0:
                activation = self._activations[j - 1]
                delta = delta @ blocks[j][1:].T
                delta *= activation.compute_derivative(
                    saved_z.pop() if activation.derivative_needs_z else a
                )
        return gradient


def _weight_terms(terms: Array, weights: Array | None) -> Array:
    """Multiply `terms` by `weights`. A weight of 0 gives 0, even for a term that overflowed."""
    return terms if weights is None else np.where(weights == 0, 0, terms * weights)
