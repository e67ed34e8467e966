"""A user's `loss_function`: its validation, and the adapter through which backends call it."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cbp._core import is_within
from cbp._network import Network
from cbp._objectives._dataset import Dataset
from cbp._util import _arrays
from cbp._util._arrays import FLOAT64, MAX_FINITE, Array

__all__ = [
    "LossAdapter",
    "LossFunction",
    "NanLossError",
    "check_loss_function",
    "check_loss_targets",
]

#: Maps (h, y) for a block of rows to each row's loss and its derivative with respect to h.
LossFunction = Callable[[Array, Array], tuple[ArrayLike, ArrayLike]]


class NanLossError(ValueError):
    """`loss_function` returned NaN for finite outputs of the network."""


def check_loss_function(loss_function: object, target_weight: object) -> None:
    if not callable(loss_function):
        hint = "; name a built-in loss in Network" if isinstance(loss_function, str) else ""
        raise TypeError(
            "loss_function must be a function (h, y) -> (losses, derivatives), "
            f"not {type(loss_function).__name__}{hint}"
        )
    if target_weight is not None:
        raise ValueError(
            "target_weight cannot be combined with loss_function, which returns one loss per row; "
            "apply the weights in the function"
        )


def check_loss_targets(net: Network, y: Any, row_count: int, is_scaled: bool) -> Array:
    """Return a view of the targets of a `loss_function`, whose values are not checked."""
    if is_scaled or _arrays.is_sparse(y):
        array = _arrays.as_numeric_array(y, "y")
    else:
        _arrays.require_unmasked(y, "y")
        try:
            array = np.asarray(y)
        except ValueError as error:
            raise ValueError(f"y must be a rectangular array: {error}") from None
    if array.shape[:1] != (row_count,):
        raise ValueError(
            f"y must have one row for each of X's {row_count} rows, but has shape {array.shape}"
        )
    output_count = net.sizes[-1]
    targets = array[:, None] if array.ndim == 1 and output_count == 1 else array.view()
    if is_scaled and targets.shape != (row_count, output_count):
        raise ValueError(
            f"y_mean and y_scale need a y of shape ({row_count}, {output_count}), one column per "
            f"output, but it has shape {array.shape}"
        )
    return targets


class LossAdapter:
    """Calls `data.loss_function` on a block of rows, and validates the result."""

    def __init__(self, data: Dataset, dtype: np.dtype[Any]) -> None:
        assert data.loss_function is not None
        self._function = data.loss_function
        self._y, self._y_scaling, self._weights = data.y, data.y_scaling, data.weights
        self._dtype = dtype

    def __call__(self, h: Array, rows: slice | Array) -> tuple[Array, Array]:
        """Return the losses, (n,), and their derivatives, (n, outputs), for the outputs `h`.

        `rows` indexes the data's rows. `h` may be overwritten, and the results must not be. They
        are finite in rows of weight 0, and elsewhere unless they or `h` overflow.
        """
        shape = h.shape
        if not _is_finite(h):
            h[self._find_ignored_rows(rows, len(h))] = 1  # valid for every output function
            if not _is_finite(h):
                return np.full(len(h), math.nan, h.dtype), np.full_like(h, math.nan)
        y = self._y[rows]
        if self._y_scaling is not None:
            y = _arrays.apply_scaling(y, self._y_scaling, self._dtype)
        y.setflags(write=False)

        result = self._function(h, y)
        if not isinstance(result, tuple | list) or len(result) != 2:
            length = f" of length {len(result)}" if isinstance(result, tuple | list) else ""
            raise TypeError(
                "loss_function must return a pair (losses, derivatives), "
                f"not {type(result).__name__}{length}"
            )
        losses = _check_result(result[0], "losses", shape[:1], "one per row")
        derivatives = _check_result(result[1], "derivatives", shape, "like h")
        if _is_finite(losses) and _is_finite(derivatives):
            return losses, derivatives
        return self._check_nonfinite_result(losses, derivatives, rows)

    def _find_ignored_rows(self, rows: slice | Array, row_count: int) -> Array:
        return np.zeros(row_count, bool) if self._weights is None else self._weights[rows] == 0

    def _check_nonfinite_result(
        self, losses: Array, derivatives: Array, rows: slice | Array
    ) -> tuple[Array, Array]:
        """Zero the rows of weight 0, and raise for a NaN in any other that has not overflowed."""
        is_ignored = self._find_ignored_rows(rows, len(losses))
        losses = np.where(is_ignored, 0, losses)
        derivatives = np.where(is_ignored[:, None], 0, derivatives)
        has_nan = np.isnan(losses) | (np.isnan(derivatives).any(axis=1) & np.isfinite(losses))
        if has_nan.any():
            index = int(has_nan.argmax())
            row = range(len(self._y))[rows][index] if isinstance(rows, slice) else rows[index]
            name = "loss" if math.isnan(losses[index]) else "derivative"
            raise NanLossError(f"loss_function returned a {name} of NaN for row {row}")
        return losses, derivatives


def _check_result(values: Any, name: str, shape: tuple[int, ...], description: str) -> Array:
    array = _arrays.as_numeric_array(values, f"loss_function's {name}")
    if array.shape != shape:
        is_unsummed = len(shape) == 1 and array.ndim == 2 and len(array) == shape[0]
        raise ValueError(
            f"loss_function must return {name} of shape {shape}, {description}, but returned "
            f"shape {array.shape}{'; sum them over axis 1' if is_unsummed else ''}"
        )
    return array


def _is_finite(array: Array) -> bool:
    limit = MAX_FINITE.get(array.dtype, MAX_FINITE[FLOAT64])
    return is_within(array, -limit, limit)
