"""Validation of an objective's targets and sample weights."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cbp._network import Network
from cbp._util._arrays import (
    MAX_FINITE,
    Array,
    as_numeric_array,
    iterate_row_chunks,
    require_finite,
    require_range,
)


def check_targets(
    net: Network,
    y: ArrayLike,
    row_count: int,
    dtype: np.dtype[Any],
    target_weights: Array | None = None,
) -> tuple[Array, bool]:
    """Return `y` as a matrix, and whether that is one column of class indices.

    A target may be NaN where `target_weights` is 0.
    """
    array = as_numeric_array(y, "y")
    if array.ndim not in (1, 2) or len(array) != row_count:
        raise ValueError(
            f"y must have one row for each of X's {row_count} rows, but has shape {array.shape}"
        )
    matrix = array.reshape(row_count, 1) if array.ndim == 1 else array
    output_count = net.sizes[-1]
    accepts_labels = net._loss_record.is_classification and output_count > 1
    if accepts_labels and matrix.shape[1] == 1:
        labels = matrix[:, 0]
        if target_weights is not None and labels.dtype.kind == "f":
            labels = np.where(np.isnan(labels) & ~target_weights.any(axis=-1), 0, labels)
        return _check_labels(labels, output_count)[:, None], True
    if matrix.shape[1] != output_count:
        raise ValueError(
            f"y must have shape ({row_count}, {output_count}), one column per output, "
            f"{'or be a vector of class indices, ' if accepts_labels else ''}"
            f"but has shape {array.shape}"
        )
    low, high = net._loss_record.target_range
    if target_weights is not None:
        weights = np.broadcast_to(target_weights, matrix.shape).reshape(array.shape)
        limit = MAX_FINITE[dtype]
        expected = f"finite in {dtype}, or NaN where target_weight is 0"
        require_range_or_missing(array, "y", -limit, limit, expected, weights)
    elif not math.isfinite(high - low):
        require_finite(array, "y", dtype)
    if math.isfinite(low) or math.isfinite(high):
        bounds = f"between {low:g} and {high:g}" if math.isfinite(high) else f"at least {low:g}"
        require = require_range if target_weights is None else require_range_or_missing
        require(array, "y", low, high, f"{bounds} for the {net.loss} loss")
    return matrix, False


def require_range_or_missing(
    array: Array, name: str, low: float, high: float, expected: str, weights: Array | None = None
) -> None:
    """Reject the first value outside [low, high], or NaN whose entry in `weights` is nonzero."""
    for start, chunk in iterate_row_chunks(array):
        is_invalid = (chunk < np.float64(low)) | (chunk > np.float64(high))
        if weights is not None:
            is_invalid |= np.isnan(chunk) & (weights[start : start + len(chunk)] != 0)
        if is_invalid.any():
            row, *columns = np.unravel_index(is_invalid.argmax(), chunk.shape)
            value = float(chunk[(row, *columns)])
            subscript = ", ".join(map(str, (start + row, *columns)))
            value_text = "NaN" if math.isnan(value) else f"{value:g}"
            raise ValueError(f"{name} must be {expected}, but {name}[{subscript}] is {value_text}")


def _check_labels(y: Array, class_count: int) -> Array:
    """Copy `y` to the narrowest integer type, since X may be a file larger than memory."""
    with np.errstate(invalid="ignore"):
        labels = y.astype(np.min_scalar_type(class_count - 1))
    for start, chunk in iterate_row_chunks(labels):
        is_invalid = (chunk != y[start : start + len(chunk)]) | (chunk > class_count - 1)
        if is_invalid.any():
            raise _make_label_error(y, start + int(is_invalid.argmax()), class_count)
    return labels


def _make_label_error(y: Array, row: int, class_count: int) -> ValueError:
    message = (
        f"y must hold class indices from 0 to {class_count - 1}, "
        f"but has label {y[row]:.15g} in row {row}"
    )
    if y.min() >= 1 and y.max() == class_count:
        message += f"; for labels 1 to {class_count}, subtract 1 or use cbp.course"
    return ValueError(message)


def check_sample_weight(sample_weight: ArrayLike, row_count: int) -> tuple[Array, float]:
    """Return the weights divided by their mean, as a new float64 vector, and their total."""
    array = as_numeric_array(sample_weight, "sample_weight")
    if array.shape not in ((row_count,), (row_count, 1)):
        raise ValueError(
            f"sample_weight must hold one number for each of X's {row_count} rows, "
            f"but has shape {array.shape}"
        )
    weights = array.astype(np.float64).reshape(row_count)
    require_finite(weights, "sample_weight")
    require_range(weights, "sample_weight", 0, math.inf, "at least 0")
    with np.errstate(over="ignore"):
        total = float(weights.sum())
    require_positive_total(total)
    weights /= total
    weights *= row_count
    return weights, total


def require_positive_total(total_weight: float) -> None:
    if not 0 < total_weight < math.inf:
        cause = "are all zero" if total_weight == 0 else "overflow when added"
        raise ValueError(f"sample_weight must have a positive total, but the weights {cause}")
