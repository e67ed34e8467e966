"""Predictions and input derivatives of a model that has several members, an encoding, or both."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from cbp._core import INPUT_HESSIAN, JACOBIAN, OUTPUTS, Predictor
from cbp._encoding import Encoding
from cbp._functions import IDENTITY_OUTPUT
from cbp._network import Network, _check_result_shape
from cbp._util import _arrays
from cbp._util._arrays import Array, Vector

__all__ = ["EnsemblePredictor"]

_BLOCK_SIZE = 1 << 20  # values in the largest temporary array, unless one row needs more


class EnsemblePredictor:
    """Applies the output function to the mean of the members' logits, a block of rows at a time.

    It reads `theta`, of shape (members, n_params), in place. The order of every sum is independent
    of the other rows and of the thread count.
    """

    def __init__(
        self, net: Network, theta: Array, encoding: Encoding | None, scaling: Vector | None
    ) -> None:
        self._net, self._theta, self._encoding, self._scaling = net, theta, encoding, scaling
        self._dtype = theta.dtype
        self._input_count = net.sizes[0] if encoding is None else encoding.input_count
        self._output_function = net._loss_record.output_function
        # Without an encoding, the tile loader scales the rows.
        loader_scaling = scaling if encoding is None else None
        self._members = [
            Predictor(net._logit_network._compiled, weights, loader_scaling, self._dtype)
            for weights in theta
        ]

    def run(self, X: Any, operation: int, n_threads: int | None) -> Array:
        """Return the result of `OUTPUTS` or `JACOBIAN`, with an axis per index."""
        if operation == OUTPUTS:
            return self._map_blocks(self._compute_outputs, X, 0, n_threads)
        return self._map_blocks(self._compute_jacobian, X, 1, n_threads)

    def compute_logits(self, X: Any, n_threads: int | None) -> Array:
        """Return the mean of the members' last z, with shape (rows, outputs)."""
        return self._map_blocks(self._compute_logits, X, 0, n_threads)

    def compute_hessian(self, X: Any, n_threads: int | None) -> Array:
        """Return the outputs' second derivatives, with shape (rows, outputs, inputs, inputs)."""
        return self._map_blocks(self._compute_hessian, X, 2, n_threads)

    def _map_blocks(
        self,
        compute_block: Callable[[Any, int | None], Array],
        X: Any,
        derivative_order: int,
        n_threads: int | None,
    ) -> Array:
        """Validate the arguments, and join the results of `compute_block` for all rows of `X`."""
        X = _arrays.check_examples(X, self._input_count)
        n_threads = _arrays.check_thread_count(n_threads)
        if _arrays.is_sparse(X):
            _arrays.require_finite_examples(X)  # SciPy's slicing does not check the indices
            if self._encoding is None:
                _arrays.require_zero_mean_if_sparse(X, self._scaling)
        row_count, output_count = X.shape[0], self._net.sizes[-1]
        shape = (row_count, output_count, *[self._input_count] * derivative_order)
        if derivative_order == 2:
            _check_result_shape(*shape)
        result = np.empty(shape, self._dtype)
        block_rows = max(1, _BLOCK_SIZE // self._count_row_values(derivative_order))
        try:
            with np.errstate(all="ignore"):
                for start in range(0, row_count, block_rows):
                    rows = X if row_count <= block_rows else X[start : start + block_rows]
                    block = compute_block(rows, n_threads)
                    result[start : start + block_rows] = _require_finite(block)
        except FloatingPointError:
            pass
        else:
            return result
        _arrays.require_finite(self._theta, "theta")
        _arrays.require_finite_examples(X)
        raise OverflowError(f"the network's values overflow {self._dtype}: X or theta is too large")

    def _count_row_values(self, derivative_order: int) -> int:
        """Return the size per row of the largest temporary array."""
        output_count = self._net.sizes[-1]
        width = max(self._input_count, self._net.sizes[0])
        if derivative_order == 0:
            return output_count if self._encoding is None else max(width, output_count)
        if derivative_order == 2:
            width = max(width, self._input_count**2)
        return output_count * width

    def _compute_logits(self, rows: Any, n_threads: int | None) -> Array:
        if self._encoding is not None:
            rows = self._encoding.apply(self._scale_rows(rows))
        return self._average_members(rows, OUTPUTS, n_threads)

    def _compute_outputs(self, rows: Any, n_threads: int | None) -> Array:
        z = self._compute_logits(rows, n_threads)
        if self._output_function is IDENTITY_OUTPUT:
            return z
        return self._output_function.apply(_require_finite(z))

    def _compute_jacobian(self, rows: Any, n_threads: int | None) -> Array:
        jacobian = self._compute_logit_jacobian(rows, n_threads)
        if self._output_function is IDENTITY_OUTPUT:
            return jacobian
        h = self._compute_outputs(rows, n_threads)
        tangents = np.ascontiguousarray(jacobian.transpose(2, 0, 1))
        return self._output_function.multiply_derivative(h, tangents).transpose(1, 2, 0)

    def _compute_hessian(self, rows: Any, n_threads: int | None) -> Array:
        hessian = self._compute_logit_hessian(rows, n_threads)
        function = self._output_function
        if function is IDENTITY_OUTPUT:
            return hessian
        h = self._compute_outputs(rows, n_threads)
        jacobian = self._compute_logit_jacobian(rows, n_threads)
        # The output function's products take the inputs' axes first.
        tangents = np.ascontiguousarray(jacobian.transpose(2, 0, 1))
        total = function.multiply_derivative(h, np.ascontiguousarray(hessian.transpose(2, 3, 0, 1)))
        total += function.multiply_second_derivative(h, tangents[:, None], tangents[None])
        symmetric: Array = (total + total.swapaxes(0, 1)) / 2
        return symmetric.transpose(2, 3, 0, 1)

    def _compute_logit_jacobian(self, rows: Any, n_threads: int | None) -> Array:
        shape = (rows.shape[0], self._net.sizes[-1], self._net.sizes[0])
        if (encoding := self._encoding) is None:
            return self._average_members(rows, JACOBIAN, n_threads).reshape(shape)
        scaled = self._scale_rows(rows)
        jacobian = self._average_members(encoding.apply(scaled), JACOBIAN, n_threads).reshape(shape)
        jacobian *= self._compute_slopes(encoding, scaled)[:, None]
        return _sum_by_column(jacobian, encoding)

    def _compute_logit_hessian(self, rows: Any, n_threads: int | None) -> Array:
        shape = (rows.shape[0], self._net.sizes[-1], self._input_count, self._input_count)
        if (encoding := self._encoding) is None:
            return self._average_members(rows, INPUT_HESSIAN, n_threads).reshape(shape)
        scaled = self._scale_rows(rows)
        pairs = zip(encoding.apply(scaled), self._compute_slopes(encoding, scaled), strict=True)
        hessians = [self._compute_row_hessian(encoding, *pair, n_threads) for pair in pairs]
        return np.reshape(hessians, shape)

    def _compute_row_hessian(
        self, encoding: Encoding, encoded: Array, slopes: Array, n_threads: int | None
    ) -> Array:
        """Fold the encoding, which is affine near one row, into each member's first layer.

        The folded network takes the displacement from that row. This avoids the Hessian by the
        encoded inputs, whose size is the square of their number.
        """
        units, columns = self._net.shapes[0]
        origin = np.zeros((1, self._input_count), self._dtype)

        def differentiate_member(theta: Array) -> Array | None:
            first_layer = theta[: units * columns].reshape(columns, units)
            biases, weights = first_layer[0], first_layer[1:].T
            folded_theta = np.concatenate([
                biases + (weights * encoded).sum(axis=1),
                _sum_by_column(weights * slopes, encoding).ravel(order="F"),
                theta[units * columns :],
            ])  # fmt: skip
            predictor = Predictor(self._folded_net._compiled, folded_theta, None, self._dtype)
            return predictor.run(origin, INPUT_HESSIAN, n_threads)

        return self._compute_mean(map(differentiate_member, self._theta))

    @functools.cached_property
    def _folded_net(self) -> Network:
        net = self._net._logit_network
        return Network([self._input_count, *net.sizes[1:]], net.activation, net.loss)

    def _scale_rows(self, rows: Any) -> Array:
        """Return dense, scaled rows. They are checked here, since clipping would hide infinity."""
        dense = rows.toarray() if _arrays.is_sparse(rows) else rows
        return _require_finite(_arrays.apply_scaling(dense, self._scaling, self._dtype))

    def _compute_slopes(self, encoding: Encoding, scaled: Array) -> Array:
        """Return the derivative of each encoded input by its source, in the data's units."""
        slopes = encoding.get_slopes(scaled)
        if self._scaling is not None:
            slopes *= self._scaling[1, encoding.columns]
        return slopes

    def _average_members(self, inputs: Any, operation: int, n_threads: int | None) -> Array:
        return self._compute_mean(
            member.run(inputs, operation, n_threads) for member in self._members
        )

    def _compute_mean(self, results: Iterable[Array | None]) -> Array:
        """Average one result per member, in order. None stands for a result that is not finite."""
        total: Any = None
        for result in results:
            if result is None:
                raise FloatingPointError
            total = result if total is None else np.add(total, result, out=total)
        mean: Array = np.divide(total, len(self._members), out=total)
        return mean


def _require_finite(values: Array) -> Array:
    """Return `values`, or raise the error whose cause `_map_blocks` then finds."""
    if not np.isfinite(values).all():
        raise FloatingPointError
    return values


def _sum_by_column(values: Array, encoding: Encoding) -> Array:
    """Reduce the last axis from the encoded inputs to their sources. An unused input gets 0."""
    columns = encoding.columns
    starts = np.flatnonzero(np.concatenate([[True], columns[1:] != columns[:-1]]))
    sums = np.zeros((*values.shape[:-1], encoding.input_count), values.dtype)
    sums[..., columns[starts]] = np.add.reduceat(values, starts, axis=-1)
    return sums
