"""The column of row weights."""

import numpy as np

from cbp._tables._infer import make_numeric_column
from cbp._tables._messages import format_count, format_list
from cbp._tables._numbers import parse_numbers
from cbp._tables._table import Table
from cbp._util._arrays import Array, Vector


def find_weight_column(table: Table, key: str | int | None) -> str | None:
    """Return the name of the column that `key` selects, or None if `key` is None."""
    if key is None:
        return None
    if isinstance(key, bool) or not isinstance(key, str | int | np.integer):
        raise TypeError(f"weight must be a column's name or position, not {type(key).__name__}")
    names = table.find_columns([key])
    if len(names) != 1:
        raise ValueError(f"weight must select one column, not {format_list(names) or 'none'}")
    return names[0]


def read_weights(table: Table, name: str) -> Vector:
    """Return the column's values, which must be non-negative numbers and not all zero."""
    numbers = parse_numbers(table, name)
    make_numeric_column(table, name, numbers, "every row needs a numeric weight")
    weights = numbers.values
    if (is_missing := np.isnan(weights)).any():
        raise table.make_cell_error(name, is_missing, "is missing, but every row needs a weight")
    if (is_negative := weights < 0).any():
        raise table.make_cell_error(name, is_negative, "is negative; a weight must be at least 0")
    if not weights.any():
        raise ValueError(f"{table.source_name}, column {name!r}: the weights are all zero")
    return weights


def drop_zero_weight_rows(
    table: Table, y: Array, weights: Vector | None
) -> tuple[Array, Vector | None]:
    """Drop the rows of weight 0, and return the targets and the weights of the others."""
    if weights is None or (is_positive := weights > 0).all():
        return y, weights
    dropped = format_count(int((~is_positive).sum()), "row")
    table.notes.append(f"Excluded {dropped} of {table.source_name} with a weight of 0.")
    table.filter_rows(is_positive)
    return y[is_positive], weights[is_positive]
