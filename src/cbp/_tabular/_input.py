"""From an estimator's `X` to a table, with scikit-learn's validation."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from sklearn.utils.validation import validate_data

from cbp._tables._formats.frames import read_frame, to_cells
from cbp._tables._limits import check_column_count
from cbp._tables._options import ReadOptions
from cbp._tables._table import Table
from cbp._util._arrays import check_thread_count, require_unmasked


def read_table(estimator: Any, X: Any, *, reset: bool) -> Table:
    """Read a data frame, or a numeric array that may have NaN.

    With `reset`, this sets the estimator's `n_features_in_` and `feature_names_in_`. Otherwise it
    checks `X` against them.
    """
    if hasattr(X, "columns"):
        validate_data(estimator, X, reset=reset, skip_check_array=True)
        table = read_frame(X)
        if not table.row_count:
            raise ValueError(f"X must have at least one row and column, but has shape {X.shape}")
    else:
        require_unmasked(X, "X")
        dtypes = [np.float64, np.float32]
        matrix = validate_data(
            estimator, X, reset=reset, dtype=dtypes, ensure_all_finite="allow-nan"
        )
        check_column_count(matrix.shape[1])
        columns = {f"x{index}": to_cells(values) for index, values in enumerate(matrix.T)}
        table = Table(columns=columns, has_header=False)
    table.source_name = "X"
    table.options = ReadOptions(n_threads=check_thread_count(estimator.n_threads))
    return table


def find_categorical_columns(table: Table, keys: Iterable[str | int]) -> list[str]:
    """Return the names of the columns that `keys` select, by name or by index from 0."""
    names, selected = list(table.columns), []
    for key in keys:
        if isinstance(key, str):
            selected += table.find_columns([key])
        elif (
            isinstance(key, int | np.integer)
            and not isinstance(key, bool)
            and 0 <= key < len(names)
        ):
            selected.append(names[key])
        else:
            raise ValueError(
                f"categorical must list column names, or indices from 0 to {len(names) - 1}, "
                f"but contains {key!r}"
            )
    return selected
