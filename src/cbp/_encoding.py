"""A fixed, piecewise linear map from a model's inputs to its network's inputs."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cbp._core import MAX_WIDTH
from cbp._util import _arrays
from cbp._util._arrays import Array, Vector
from cbp._util._pickling import split_version

__all__ = ["ARGUMENT_NAMES", "TABLE_ROW_NAMES", "Encoding"]

TABLE_ROW_NAMES = ("offset", "factor", "low", "high")
ARGUMENT_NAMES = ("input_count", "columns", *TABLE_ROW_NAMES)
_PICKLE_VERSION = 1


class Encoding:
    """Clipped linear functions of single inputs, such as bins or values without their outliers.

    Encoded input `j` is `clip((s[columns[j]] - offset[j]) * factor[j], low[j], high[j])`, where `s`
    is a row of scaled inputs. It is computed in the dtype of `s`.

    Each parameter is also a read-only attribute. An encoding can be compared and pickled.

    Parameters
    ----------
    input_count : int
        The length of `s`.
    columns : array_like of int
        The index in `s` of each encoded input's source, in non-decreasing order.
    offset, factor, low, high : float or array_like
        One number for each encoded input. All are finite in float32, and `low <= high`.

    Raises
    ------
    TypeError, ValueError
        If an argument has the wrong type, shape or range.
    """

    __module__ = "cbp"  # the name in pickles

    def __init__(
        self,
        input_count: int,
        columns: ArrayLike,
        offset: ArrayLike,
        factor: ArrayLike,
        low: ArrayLike,
        high: ArrayLike,
    ) -> None:
        self.input_count = _arrays.check_integer(input_count, "input_count")
        if self.input_count > MAX_WIDTH:
            raise ValueError(f"input_count exceeds the limit of {MAX_WIDTH:,}")
        indices = _arrays.as_numeric_array(columns, "columns")
        if indices.ndim != 1 or not indices.size:
            raise ValueError(f"columns must be a non-empty vector, but has shape {indices.shape}")
        last = self.input_count - 1
        _arrays.require_range(indices, "columns", 0, last, f"indices from 0 to {last}")
        self.columns: Array = indices.astype(np.int32)
        if (self.columns != indices).any() or (np.diff(self.columns) < 0).any():
            raise ValueError("columns must be whole numbers in non-decreasing order")
        table = np.empty((len(TABLE_ROW_NAMES), indices.size))
        parameters = (offset, factor, low, high)
        for row, name, values in zip(table, TABLE_ROW_NAMES, parameters, strict=True):
            row[:] = _arrays.check_per_column(values, name, indices.size)
            _arrays.require_finite(row, name, _arrays.FLOAT32)
        if (table[2] > table[3]).any():
            raise ValueError(
                f"low must not exceed high, but does at {(table[2] > table[3]).argmax()}"
            )
        self.columns.flags.writeable = table.flags.writeable = False
        self.offset, self.factor, self.low, self.high = table
        # This assignment is the last, since it freezes the encoding.
        self._table: Vector = table

    def __setattr__(self, name: str, value: object) -> None:
        if "_table" in self.__dict__:
            raise AttributeError(f"cannot set {name}: make a new Encoding instead")
        super().__setattr__(name, value)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Encoding):
            return NotImplemented
        return all(np.array_equal(getattr(self, n), getattr(other, n)) for n in ARGUMENT_NAMES)

    def __hash__(self) -> int:
        return hash((self.input_count, self.columns.tobytes()))

    def __repr__(self) -> str:
        return f"<Encoding of {self.input_count} inputs as {len(self.columns)}>"

    def __getstate__(self) -> dict[str, Any]:
        return {"version": _PICKLE_VERSION} | {name: getattr(self, name) for name in ARGUMENT_NAMES}

    def __setstate__(self, state: dict[str, Any]) -> None:
        _, arguments = split_version(state, "Encoding", _PICKLE_VERSION)
        Encoding.__init__(self, **arguments)

    def apply(self, scaled_rows: Array) -> Array:
        """Encode a float matrix of shape (rows, input_count).

        Parameters
        ----------
        scaled_rows : ndarray of shape (rows, input_count)
            Finite float32 or float64 values.

        Returns
        -------
        ndarray of shape (rows, encoded inputs)
            A new array of the same dtype.
        """
        values, (_, _, low, high) = self._map_linearly(scaled_rows)
        np.maximum(values, low, out=values)
        return np.minimum(values, high, out=values)  # type: ignore[no-any-return]

    def get_slopes(self, scaled_rows: Array) -> Array:
        """Return the derivative of each encoded input by its source, from the right at a kink.

        Parameters
        ----------
        scaled_rows : ndarray of shape (rows, input_count)
            As for `apply`.

        Returns
        -------
        ndarray of shape (rows, encoded inputs)
            `factor`, or 0 where the value is clipped.
        """
        values, (_, factor, low, high) = self._map_linearly(scaled_rows)
        is_inside = np.where(
            factor > 0, (low <= values) & (values < high), (low < values) & (values <= high)
        )
        slopes: Array = is_inside * factor
        return slopes

    def _map_linearly(self, scaled_rows: Array) -> tuple[Array, Any]:
        if not isinstance(scaled_rows, np.ndarray) or scaled_rows.dtype.char not in "fd":
            raise TypeError("scaled_rows must be an array of float32 or float64")
        if scaled_rows.shape[1:] != (self.input_count,):
            raise ValueError(
                f"scaled_rows must have shape (rows, {self.input_count}), "
                f"but has shape {scaled_rows.shape}"
            )
        table = self._table.astype(scaled_rows.dtype)
        values = scaled_rows.take(self.columns, axis=1)
        with np.errstate(over="ignore"):  # clipping restores a finite value
            values -= table[0]
            values *= table[1]
        return values, table
