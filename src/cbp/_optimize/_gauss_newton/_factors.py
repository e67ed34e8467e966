"""The Jacobian J of an objective's residuals, in the factored form of ops/factors.h.

J'J is the Gauss-Newton matrix of the summed losses. The variables are the weights of a network
whose inputs are centered, so that a large offset costs no precision.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from cbp._objectives._objective import Objective
from cbp._util._arrays import Array, Vector

__all__ = ["FactorSource", "LayerJacobian"]

_BLOCK_VALUES = 1 << 20  # of factors, or of an explicit J, in memory at once
_MIN_BLOCK_ROWS = 256  # amortizes a pass over the normal matrix


class Layer(NamedTuple):
    """Where one layer is in theta, in an input set and in a delta set."""

    weights: slice
    inputs: slice
    units: slice


class LayerJacobian(NamedTuple):
    """One layer's columns of J. Each row is a sum of Kronecker products, one for each term."""

    weights: slice  # in theta
    inputs: Array  # (terms, residuals, inputs + 1)
    deltas: Array  # (terms, residuals, units)

    def expand(self, inputs: slice = slice(None)) -> Array:
        """Return the columns for the weights of `inputs`."""
        columns: Array = self.inputs[..., inputs].transpose(1, 2, 0) @ self.deltas.swapaxes(0, 1)
        return columns.reshape(len(columns), -1)

    def multiply(self, vector: Vector) -> Vector:
        """Multiply these columns by their part of `vector`, which is like theta."""
        matrix = vector[self.weights].reshape(self.inputs.shape[2], -1)
        product: Vector = np.vecdot(self.inputs @ matrix, self.deltas).sum(axis=0)
        return product

    def multiply_transposed(self, vector: Vector) -> Vector:
        product: Vector = (self.inputs.mT @ (self.deltas * vector[:, None])).sum(axis=0)
        return product.ravel()


class FactorSource:
    """Computes the factors of a float64 objective with the fused backend.

    Attributes
    ----------
    layers
        Those with a weight that is not frozen.
    weight_indices
        The index in theta of each of their weights.
    residual_count
        The rows of J, including those of weight 0.
    """

    def __init__(self, objective: Objective) -> None:
        problem: Any = objective._backend
        self._problem = problem
        self._row_count = objective.n_rows
        self._has_jacobian = objective._data.y_jacobian is not None
        net, frozen = objective.net, objective._frozen
        self._input_count, self._output_count = net.sizes[0], net.sizes[-1]
        self.layers = []
        ends = [0, 0, 0]
        for unit_count, column_count in net.shapes:
            starts, sizes = ends, (unit_count * column_count, column_count, unit_count)
            ends = [start + size for start, size in zip(starts, sizes, strict=True)]
            layer = Layer(*map(slice, starts, ends, strict=True))
            if frozen is None or not frozen[layer.weights].all():
                self.layers.append(layer)
        _, self._input_set_size, self._delta_set_size = ends
        indices = np.arange(net.n_params)
        self.weight_indices = np.concatenate([indices[layer.weights] for layer in self.layers])
        self._row_residuals = self._output_count * (1 + self._has_jacobian * self._input_count)
        self.residual_count = self._row_count * self._row_residuals
        self._buffer = np.empty((0, problem.count_factor_columns()))

    def compute_jacobian(self, theta: Vector, center: Vector) -> list[LayerJacobian]:
        return self._split_factors(self._compute_factors(theta, center, range(self._row_count)))

    def compute_normal_matrix(self, theta: Vector, center: Vector, matrix: Array) -> None:
        """Set the upper triangle of the row-major `matrix` to J'J, for `weight_indices`."""
        from scipy.linalg.blas import dsyrk

        matrix.fill(0)
        if not self._has_jacobian:
            for rows in self._divide_rows(self._buffer.shape[1], _MIN_BLOCK_ROWS):
                self._compute_factors(theta, center, rows, matrix)
            return
        # A derivative's row of J is a sum of two products, which lacks the structure of one.
        row_size = max(self._row_residuals * len(matrix), self._buffer.shape[1])
        for rows in self._divide_rows(row_size, 1 + _MIN_BLOCK_ROWS // self._row_residuals):
            layers = self._split_factors(self._compute_factors(theta, center, rows))
            J = np.hstack([layer.expand() for layer in layers])
            dsyrk(1.0, J.T, beta=1.0, c=matrix.T, lower=1, overwrite_c=1)

    def _divide_rows(self, row_size: int, min_rows: int) -> Iterator[range]:
        rows, step = range(self._row_count), max(_BLOCK_VALUES // row_size, min_rows)
        return (rows[start : start + step] for start in rows[::step])

    def _compute_factors(
        self, theta: Vector, center: Vector, rows: range, normal_matrix: Array | None = None
    ) -> Array:
        """Return a view that the next call overwrites."""
        if len(self._buffer) <= len(rows):
            self._buffer = np.zeros((len(rows) + 1, self._buffer.shape[1]))
        padded = self._buffer[: len(rows) + 1]
        self._problem.compute_factors(theta, center, rows.start, padded, normal_matrix)
        return padded[:-1]

    def _split_factors(self, factors: Array) -> list[LayerJacobian]:
        row_count, output_count = len(factors), self._output_count
        input_size, delta_size = self._input_set_size, self._delta_set_size
        end = input_size + output_count * delta_size
        # The axes: terms, rows, the loss and then each input, outputs, the values of a set.
        shape = (
            1 + self._has_jacobian,
            row_count,
            self._row_residuals // output_count,
            output_count,
        )
        inputs, deltas = np.zeros((*shape, input_size)), np.zeros((*shape, delta_size))
        inputs[0] = factors[:, None, None, :input_size]
        deltas[0, :, 0] = factors[:, input_size:end].reshape(row_count, output_count, -1)
        if self._has_jacobian:
            tangents = factors[:, end:].reshape(row_count, self._input_count, -1)
            inputs[1, :, 1:] = tangents[:, :, None, :input_size]
            pairs = tangents[..., input_size:].reshape(row_count, -1, output_count, 2, delta_size)
            deltas[:, :, 1:] = np.moveaxis(pairs, 3, 0)
        inputs, deltas = (sets.reshape(len(sets), -1, sets.shape[-1]) for sets in (inputs, deltas))
        return [
            LayerJacobian(layer.weights, inputs[..., layer.inputs], deltas[..., layer.units])
            for layer in self.layers
        ]
