"""Validation and conversion of array and scalar arguments. Supported arrays are not copied."""

import copy
import math
import numbers
import sys
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from cbp._core import is_within


class Sparse(Protocol):
    """Any of SciPy's sparse types."""

    def tocsr(self) -> Any: ...


type Array = NDArray[Any]
type Examples = ArrayLike | Sparse
type Vector = NDArray[np.float64]

FLOAT32: np.dtype[Any] = np.dtype(np.float32)
FLOAT64: np.dtype[Any] = np.dtype(np.float64)
_INT32, _INT64 = np.dtype(np.int32), np.dtype(np.int64)
MAX_FINITE = {dtype: float(np.finfo(dtype).max) for dtype in (FLOAT32, FLOAT64)}
_CHUNK_SIZE = 1 << 18  # elements in a temporary array


def as_numeric_array(values: ArrayLike, name: str) -> Array:
    """Return `values` as an array of a real dtype that the tile loader reads."""
    if type(values) is np.ndarray:
        array = values
    elif is_sparse(values):
        raise TypeError(f"{name} must be dense, not sparse: pass {name}.toarray()")
    else:
        require_unmasked(values, name)
        try:
            array = np.asarray(values)
        except ValueError as error:
            raise ValueError(f"{name} must be a rectangular array of numbers: {error}") from None
    dtype = array.dtype
    if dtype.kind in "fiub" and dtype.itemsize <= 8:
        return array
    if dtype.kind not in "fO":
        raise TypeError(f"{name} must hold real numbers, not values of type {dtype}")
    try:
        return array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} must hold real numbers: {error}") from None


def require_unmasked(values: object, name: str) -> None:
    """Reject masked values, which `np.asarray` would silently treat as data."""
    if (ma := sys.modules.get("numpy.ma")) is None:
        return
    parts = [values]
    if isinstance(values, list | tuple):  # such as the rows of a masked array
        has_masks = any(
            issubclass(item_type, ma.MaskedArray) for item_type in set(map(type, values))
        )
        parts = list(values) if has_masks else []
    if any(isinstance(part, ma.MaskedArray) and ma.is_masked(part) for part in parts):
        raise ValueError(f"{name} has masked values: fill or drop them")


def is_sparse(values: object) -> bool:
    """Test for one of SciPy's sparse types, without importing SciPy."""
    if type(values) is np.ndarray:
        return False
    return (sparse := sys.modules.get("scipy.sparse")) is not None and sparse.issparse(values)


def as_contiguous(array: Array, dtype: np.dtype[Any]) -> Array:
    """Return `array` as contiguous, aligned values of `dtype`, copying only if necessary."""
    flags = array.flags
    if flags.c_contiguous and flags.aligned and array.dtype == dtype:
        return array
    return np.array(array, dtype, order="C")


def _convert_to_csr(X: Any) -> Any:
    """Return sparse `X` as the kernel reads it: CSR, with arrays of native dtypes."""
    csr = X.tocsr()
    data = as_numeric_array(csr.data, "X")
    data = data if data.dtype.isnative else data.astype(np.float64)
    index_type = _INT64 if csr.indices.itemsize > 4 else _INT32
    indices, row_starts = (
        as_contiguous(csr.indices, index_type),
        as_contiguous(csr.indptr, index_type),
    )
    if data is not csr.data or indices is not csr.indices or row_starts is not csr.indptr:
        csr = copy.copy(csr)
        csr.data, csr.indices, csr.indptr = data, indices, row_starts
    return csr


def check_examples(X: Any, input_count: int) -> Any:
    """Return `X` as an array or CSR matrix of the right shape. Its values are not checked."""
    matrix = _convert_to_csr(X) if is_sparse(X) else as_numeric_array(X, "X")
    if matrix.ndim == 2 and matrix.shape[1] == input_count:
        return matrix
    hint = ""
    if matrix.ndim == 1 and (input_count == 1 or matrix.size == input_count):
        hint = f"; use X.reshape(-1, {input_count})"
    elif matrix.ndim == 2 and matrix.shape[0] == input_count:
        hint = "; is it transposed?"
    elif matrix.ndim == 2 and matrix.shape[1] == input_count + 1:
        hint = "; leave out any column of ones, since cbp adds the bias"
    raise ValueError(
        f"X must have shape (rows, {input_count}), one row per example and one column per input, "
        f"but has shape {matrix.shape}{hint}"
    )


def iterate_row_chunks(array: Array) -> Iterator[tuple[int, Array]]:
    """Yield (first row index, view) for chunks of about `_CHUNK_SIZE` elements."""
    chunk_rows = max(1, _CHUNK_SIZE * len(array) // max(1, array.size))
    return (
        (start, array[start : start + chunk_rows]) for start in range(0, len(array), chunk_rows)
    )


def compute_checksum(values: Any) -> int:
    """Return the CRC-32 of an array's values, in row-major order, or of a CSR matrix."""
    parts: list[tuple[Array, Any]] = [(values, None)]
    if is_sparse(values):  # SciPy chooses the indices' type, so the checksum must not depend on it
        parts = [(values.indptr, _INT64), (values.indices, _INT64), (values.data, None)]
    checksum = 0
    for array, dtype in parts:
        for _, rows in iterate_row_chunks(array):
            checksum = zlib.crc32(np.ascontiguousarray(rows, dtype).data, checksum)
    return checksum


def _iterate_chunks(array: Array) -> Iterable[Any]:
    """Iterate over chunks in memory order, which reads a mapped file once and allows Ctrl-C."""
    if array.size <= _CHUNK_SIZE:
        return [array] if array.size else []
    return np.nditer(array, ["external_loop", "buffered"], order="K", buffersize=_CHUNK_SIZE)


def require_range(
    array: Array, name: str, low: float, high: float, expected: str, csr: Any = None
) -> None:
    """Reject the first NaN or value outside [low, high]. `array` may be `csr.data`."""
    if all(is_within(chunk, low, high) for chunk in _iterate_chunks(array)):
        return
    for start, rows in iterate_row_chunks(array):
        chunk = rows.astype(np.float64)
        for row, *column in np.argwhere(~((low <= chunk) & (chunk <= high)))[:1]:
            value = chunk[(row, *column)]
            index = (start + row, *column)
            if csr is not None:
                index = (csr.indptr.searchsorted(index[0], "right") - 1, csr.indices[index[0]])
            subscript = ", ".join(map(str, index))
            value_text = "NaN" if math.isnan(value) else f"{value:g}"
            raise ValueError(f"{name} must be {expected}, but {name}[{subscript}] is {value_text}")


def require_finite(
    array: Array, name: str, dtype: np.dtype[Any] = FLOAT64, csr: Any = None
) -> None:
    """Reject NaN, infinity, and values that overflow `dtype`."""
    # NumPy's float16 minimum is slow. Its infinities and NaNs have every exponent bit set.
    if array.dtype == np.float16 and all(
        (bits & 0x7FFF).max() < 0x7C00 for bits in _iterate_chunks(array.view(np.uint16))
    ):
        return
    if array.dtype.kind == "f":
        is_narrowing = dtype.itemsize < array.dtype.itemsize
        max_value = MAX_FINITE[dtype]
        expected = f"finite in {dtype}" if is_narrowing else "finite"
        require_range(array, name, -max_value, max_value, expected, csr)


def require_finite_examples(X: Any, dtype: np.dtype[Any] = FLOAT64) -> None:
    """Apply `require_finite` to a dense or CSR `X`, and validate a CSR matrix's indices."""
    if not is_sparse(X):
        return require_finite(X, "X", dtype)
    last_column = X.shape[1] - 1
    require_range(X.indices, "X.indices", 0, last_column, f"columns from 0 to {last_column}")
    if X.indptr[0] != 0 or X.indptr[-1] > len(X.data) or (X.indptr[1:] < X.indptr[:-1]).any():
        raise ValueError("X.indptr must rise from 0 to the number of stored values")
    return require_finite(X.data, "X", dtype, X)


def require_zero_mean_if_sparse(X: Any, table: Vector | None) -> None:
    if table is not None and is_sparse(X) and table[0].any():
        raise ValueError("x_mean must be 0 for a sparse X, which centering would make dense")


def resolve_dtype(X: Array, dtype: DTypeLike | None) -> np.dtype[Any]:
    """Return the floating-point dtype to compute in: `dtype`, or else the default for `X`."""
    if dtype is None:
        return FLOAT32 if X.dtype.char == "f" else FLOAT64
    if np.dtype(dtype) not in (FLOAT32, FLOAT64):
        raise ValueError(f"dtype must be float32 or float64, not {np.dtype(dtype)}")
    return FLOAT32 if np.dtype(dtype) == FLOAT32 else FLOAT64


def check_per_column(values: ArrayLike, name: str, column_count: int) -> Vector:
    """Return a new vector of one finite number per column. A scalar is broadcast."""
    array = as_numeric_array(values, name)
    if array.shape not in ((), (column_count,), (1, column_count)):
        raise ValueError(
            f"{name} must be a number or {column_count} of them, but has shape {array.shape}"
        )
    vector = np.full(column_count, array.ravel(), np.float64)
    require_finite(vector, name)
    return vector


def check_mean_and_scale(
    mean: ArrayLike | None, scale: ArrayLike | None, prefix: str, column_count: int
) -> tuple[Vector, Vector]:
    """Return `{prefix}_mean` and `{prefix}_scale` as new vectors, which default to 0 and 1."""
    means = check_per_column(0 if mean is None else mean, f"{prefix}_mean", column_count)
    scales = check_per_column(1 if scale is None else scale, f"{prefix}_scale", column_count)
    require_range(
        scales, f"{prefix}_scale", 1e-300, math.inf, "positive (use 1 for a constant column)"
    )
    return means, scales


def make_scaling_table(
    x_mean: ArrayLike | None, x_scale: ArrayLike | None, input_count: int
) -> Vector | None:
    """Return the (2, input_count) table of means and reciprocal scales, or None for no scaling."""
    if x_mean is None and x_scale is None:
        return None
    mean, scale = check_mean_and_scale(x_mean, x_scale, "x", input_count)
    return np.array([mean, 1 / scale])


def check_number(
    value: object, name: str, low: float = 0, high: float = math.inf, *, open_low: bool = False
) -> float:
    """Return `value` as a float in [low, high), or in (low, high) if `open_low`."""
    if isinstance(value, np.ndarray) and value.size == 1:  # loadmat returns scalars as arrays
        value = value.item()
    if not isinstance(value, (float, int, numbers.Real)):  # the abstract class is slow to check
        raise TypeError(f"{name} must be a number, not {value!r}")
    result = float(value)
    if not low <= result < high or (open_low and result == low):
        lower = f"above {low:g}" if open_low else f"at least {low:g}"
        upper = "finite" if high == math.inf else f"below {high:g}"
        raise ValueError(f"{name} must be {lower} and {upper}, not {value}")
    return result


def check_integer(value: object, name: str, low: int = 1) -> int:
    """Return `value` as an int of at least `low`."""
    if not isinstance(value, (int, numbers.Integral)) or isinstance(value, bool):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if int(value) < low:
        raise ValueError(f"{name} must be at least {low}, not {value}")
    return int(value)


def check_choice(value: object, name: str, choices: Sequence[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}; not {value!r}")
    return str(value)


def check_thread_count(n_threads: int | None) -> int | None:
    """Validate `n_threads`. None selects the default, as does -1, like scikit-learn's n_jobs."""
    return None if n_threads is None or n_threads == -1 else check_integer(n_threads, "n_threads")


def apply_scaling(X: Any, table: Vector | None, dtype: np.dtype[Any]) -> Any:
    """Return `X` scaled by the (2, inputs) `table` and cast to `dtype`, as the tile loader does."""
    if table is not None:
        X = X.multiply(table[1]).tocsr() if is_sparse(X) else (X - table[0]) * table[1]
    return X.astype(dtype, copy=False)
