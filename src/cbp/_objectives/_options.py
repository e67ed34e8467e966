"""Validation of an objective's options for its targets: scaling, weights and derivatives."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cbp._functions import EXP_OUTPUT
from cbp._network import Network
from cbp._objectives._targets import require_range_or_missing
from cbp._util._arrays import (
    MAX_FINITE,
    Array,
    Vector,
    as_numeric_array,
    check_mean_and_scale,
    require_range,
)

__all__ = [
    "check_jacobian_weight",
    "check_target_weight",
    "check_y_jacobian",
    "check_y_scaling",
    "inherit_target_weight",
    "split_scaling_table",
]


def check_y_scaling(
    net: Network, y_mean: ArrayLike | None, y_scale: ArrayLike | None, has_loss_function: bool
) -> Vector:
    """Return the (2, outputs) table of means and reciprocal scales."""
    loss = net._loss_record
    if loss.is_classification and not has_loss_function:
        name = "y_scale" if y_mean is None else "y_mean"
        raise ValueError(f"{name} is for regression, and cannot be used with the {net.loss} loss")
    mean, scale = check_mean_and_scale(y_mean, y_scale, "y", net.sizes[-1])
    if loss.output_function is EXP_OUTPUT and not has_loss_function:
        require_range(mean, "y_mean", 0, 0, f"0 for the {net.loss} loss, whose targets are counts")
    return np.array([mean, 1 / scale])


def split_scaling_table(table: Vector | None) -> tuple[Vector | None, Vector | None]:
    """Return the means and the scales that a table was made from."""
    return (None, None) if table is None else (table[0], 1 / table[1])


def check_target_weight(
    net: Network,
    target_weight: ArrayLike,
    row_count: int,
    dtype: np.dtype[Any],
    has_y_jacobian: bool,
) -> Array:
    """Return a new float64 vector of one weight per output, or a (rows, outputs) view."""
    array = as_numeric_array(target_weight, "target_weight")
    output_count = net.sizes[-1]
    weights: Array
    if array.shape in ((), (output_count,), (1, output_count)):
        array = weights = np.full(output_count, array.ravel(), np.float64)
    elif array.shape == (row_count, output_count) or (
        array.shape == (row_count,) and output_count == 1
    ):
        weights = array.reshape(row_count, output_count)
    else:
        is_column = array.shape in ((row_count,), (row_count, 1))
        raise ValueError(
            f"target_weight must have shape ({output_count},) or ({row_count}, {output_count}), "
            f"but has shape {array.shape}"
            f"{'; for one weight per row, use sample_weight' if is_column else ''}"
        )
    _require_weights(array, "target_weight", dtype)
    if not (has_y_jacobian or weights.any()):
        raise ValueError("target_weight must have a positive value, but is all zero")
    return weights


def inherit_target_weight(weights: Array, y: ArrayLike) -> Array | None:
    """Return the default `target_weight` for the targets `y` of other rows."""
    if weights.ndim == 1:
        return weights
    targets, output_count = as_numeric_array(y, "y"), weights.shape[1]
    if targets.ndim not in (1, 2) or not (is_missing := np.isnan(targets)).any():
        return None
    is_present = ~is_missing.reshape(len(targets), -1)
    if is_present.shape[1] not in (1, output_count):  # one column may hold class indices
        return None
    return np.broadcast_to(is_present, (len(targets), output_count))


def check_y_jacobian(net: Network, y_jacobian: Any, row_count: int, dtype: np.dtype[Any]) -> Array:
    """Return `y_jacobian` with shape (rows, outputs * inputs), as a view if possible."""
    array = as_numeric_array(y_jacobian, "y_jacobian")
    input_count, output_count = net.sizes[0], net.sizes[-1]
    shapes: list[tuple[int, ...]] = [(row_count, output_count, input_count)]
    if output_count == 1:
        shapes.append((row_count, input_count))
    if array.shape not in shapes:
        raise ValueError(
            f"y_jacobian must have shape {' or '.join(map(str, shapes))}, for rows, outputs and "
            f"inputs, but has shape {array.shape}"
        )
    limit = MAX_FINITE[dtype]
    expected = f"finite in {dtype}, or NaN where unknown"
    require_range_or_missing(array, "y_jacobian", -limit, limit, expected)
    return array.reshape(row_count, output_count * input_count)


def check_jacobian_weight(
    net: Network, jacobian_weight: ArrayLike | None, dtype: np.dtype[Any], has_y_jacobian: bool
) -> Vector:
    """Return a new (outputs, inputs) matrix of weights, which default to 1."""
    if not has_y_jacobian:
        raise ValueError("jacobian_weight needs y_jacobian, the derivatives whose error it weights")
    array = as_numeric_array(1 if jacobian_weight is None else jacobian_weight, "jacobian_weight")
    shape = net.sizes[-1], net.sizes[0]
    try:
        weights = np.array(np.broadcast_to(array, shape), np.float64, order="C")
    except ValueError:
        raise ValueError(
            f"jacobian_weight must be a number or broadcast to {shape}, for outputs and inputs, "
            f"but has shape {array.shape}"
        ) from None
    _require_weights(array if array.ndim else weights, "jacobian_weight", dtype)
    return weights


def _require_weights(weights: Array, name: str, dtype: np.dtype[Any]) -> None:
    require_range(weights, name, 0, MAX_FINITE[dtype], f"at least 0 and finite in {dtype}")
