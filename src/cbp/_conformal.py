"""Split conformal prediction: the stored calibration residuals, and an interval's half-width."""

import math

import numpy as np
from numpy.typing import ArrayLike

from cbp._util import _arrays
from cbp._util._arrays import FLOAT64, MAX_FINITE, Array

__all__ = ["MAX_RESIDUALS", "check_residuals", "select_half_widths"]

MAX_RESIDUALS = 2000
_RANK_TOLERANCE = 1e-9  # 100 * 0.55 exceeds 55 in floating point


def check_residuals(residuals: ArrayLike, output_count: int) -> Array:
    """Return a read-only matrix with sorted columns and at most `MAX_RESIDUALS` rows."""
    array = _arrays.as_numeric_array(residuals, "residuals")
    matrix = array[:, None] if array.ndim == 1 else array
    if matrix.ndim != 2 or matrix.shape[1] != output_count or not len(matrix):
        raise ValueError(
            f"residuals must have shape (count, {output_count}) with a count of at least 1, "
            f"but has shape {array.shape}"
        )
    _arrays.require_range(array, "residuals", 0, MAX_FINITE[FLOAT64], "finite absolute errors")
    matrix = np.sort(matrix.astype(FLOAT64, order="C"), axis=0)
    if len(matrix) > MAX_RESIDUALS:
        # Row j serves coverages up to j / (MAX_RESIDUALS + 1), so it gets the order statistic that
        # this coverage selects among all rows. No interval becomes narrower.
        numerators = np.arange(1, MAX_RESIDUALS + 1, dtype=np.int64) * (len(matrix) + 1)
        matrix = matrix[(numerators - 1) // (MAX_RESIDUALS + 1)]
    matrix.flags.writeable = False
    return matrix


def select_half_widths(residuals: Array, coverage: float) -> Array:
    """Return the `ceil((count + 1) * coverage)`-th smallest value of each sorted column."""
    coverage = _arrays.check_number(coverage, "coverage", 0, 1, open_low=True)
    count = len(residuals)
    rank = max(1, math.ceil((count + 1) * coverage - _RANK_TOLERANCE))
    if rank > count:
        required_count = max(count + 1, math.ceil(coverage / (1 - coverage) - _RANK_TOLERANCE))
        limit = f", and can store {MAX_RESIDUALS:,}" if required_count > MAX_RESIDUALS else ""
        raise ValueError(
            f"coverage={coverage} needs at least {required_count:,} calibration rows, but the "
            f"model has {count:,} residuals{limit}: use a coverage of at most {count}/{count + 1}"
        )
    half_widths: Array = residuals[rank - 1]
    return half_widths
