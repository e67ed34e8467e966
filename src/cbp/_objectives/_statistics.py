"""Statistics of an objective's data for the preconditioner: a row sample and column moments."""

from typing import Any, NamedTuple

import numpy as np

from cbp._util._arrays import FLOAT64, Array, Vector, apply_scaling, is_sparse

__all__ = ["Sample", "choose_rows", "sum_deviations"]

_CHUNK_VALUES = 1 << 16  # in a temporary array, which then fits in cache


class Sample(NamedTuple):
    """Rows drawn in proportion to their weights."""

    X: Any  # as the network reads it, in float64: an array or a CSR matrix
    # One column of class indices, or one scaled column per output. None with a `loss_function`.
    y: Array | None
    target_weights: Array | None = None  # (rows, outputs); y may be NaN where it is 0


def choose_rows(row_count: int, weights: Vector | None, sample_size: int) -> Array:
    """Return ascending row indices, one from each of `sample_size` strata of equal weight."""
    if weights is None and row_count <= sample_size:
        return np.arange(row_count)
    # Random jitter prevents periodic data from aliasing with the strata.
    fractions = (
        np.arange(sample_size) + np.random.default_rng(0).random(sample_size)
    ) / sample_size
    if weights is None:
        return (fractions * row_count).astype(np.intp)
    cumulative_weights = weights.cumsum()
    return cumulative_weights.searchsorted(fractions * cumulative_weights[-1], "right")


def sum_deviations(X: Any, scaling: Vector | None, weights: Vector | None, center: Vector) -> Array:
    """Return each scaled column's weighted means of `x - center` and its square: (2, columns).

    `weights` have a mean of 1. A `center` near the mean avoids cancellation in the variance.
    """
    row_count, column_count = X.shape
    values_per_row = X.nnz / row_count if is_sparse(X) else column_count
    chunk_rows = max(1, int(max(_CHUNK_VALUES, column_count) / max(values_per_row, 1)))
    sums: Array = np.zeros((2, column_count))
    for start in range(0, row_count, chunk_rows):
        rows = apply_scaling(X[start : start + chunk_rows], scaling, FLOAT64)
        row_weights = (
            np.ones(rows.shape[0]) if weights is None else weights[start : start + chunk_rows]
        )
        if not row_weights.all():  # their values may be large enough to overflow
            rows, row_weights = rows[row_weights > 0], row_weights[row_weights > 0]
        sums += (_sum_sparse if is_sparse(rows) else _sum_dense)(rows, row_weights, center)
    sums /= row_count
    return sums


def _sum_dense(rows: Array, weights: Vector, center: Vector) -> Array:
    deviations = rows - center
    return np.array([weights @ deviations, weights @ np.square(deviations, out=deviations)])


def _sum_sparse(rows: Any, weights: Vector, center: Vector) -> Array:
    def sum_columns(values: Vector | None) -> Array:
        return np.bincount(rows.indices, values, len(center))

    value_weights = weights.repeat(np.diff(rows.indptr))
    deviations = rows.data - center[rows.indices]
    has_zeros = sum_columns(None) < len(weights)
    zeros_weight = has_zeros * (weights.sum() - sum_columns(value_weights))
    return np.array(
        [sum_columns(value_weights * deviations**k) + zeros_weight * (-center) ** k for k in (1, 2)]
    )
