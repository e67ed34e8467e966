"""Inference for a whole training table: which columns become inputs, and their scaling."""

import collections
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from cbp._tables._convert import ConvertedColumn, release_cells, report_missing_values
from cbp._tables._infer import ExcludedColumn, InferredColumn, infer_column
from cbp._tables._messages import format_list
from cbp._tables._table import Table
from cbp._util._arrays import Array, Vector

_MAX_COLUMN_NOTES = 20


class Features(NamedTuple):
    """The converted feature columns, and the statistics of their inputs on the training rows."""

    columns: list[ConvertedColumn]  # empty for a sparse table
    mean: Vector
    scale: Vector  # 0 for a constant input


class _Feature(NamedTuple):
    """An `InferredColumn` whose cells have been released."""

    converted: ConvertedColumn
    means: Sequence[float]
    scale: float
    note: str | None


def infer_features(
    table: Table,
    names: list[str],
    rows: Array,
    forced_types: Mapping[str, str],
    y: Array,
    *,
    robust: bool,
) -> Features:
    """Infer and convert the columns `names`, and remove their cells from the table.

    Statistics come from the training `rows`. `y` has the targets of all rows. `robust` is as
    for `infer_column`.
    """
    if table.sparse is not None:  # centering would make it dense
        scale = abs(table.sparse[rows]).max(axis=0).toarray().ravel()
        return Features([], np.zeros(len(scale)), scale)

    def infer_feature(name: str) -> _Feature | ExcludedColumn:
        result = infer_column(table, name, rows, forced_types.get(name), robust=robust)
        if isinstance(result, InferredColumn) and name not in forced_types:
            result = _handle_class_leakage(result, y, is_only_feature=len(names) == 1)
        if isinstance(result, ExcludedColumn):
            del table.columns[name]
            return result
        converted = release_cells(table, result.column, result.values)
        return _Feature(converted, result.means, result.scale, result.note)

    features, excluded_names = [], collections.defaultdict(list)
    for name, result in zip(names, table.map_in_parallel(infer_feature, names), strict=True):
        if isinstance(result, ExcludedColumn):
            excluded_names[result.reason].append(name)
        else:
            features.append(result)
    exclusion_notes = [
        f"Excluded as {reason}: {format_list(group)}." for reason, group in excluded_names.items()
    ]
    if not features:
        problem = f"{table.source_name} has no usable feature column."
        raise ValueError(" ".join([problem, *exclusion_notes]))

    columns = [feature.converted for feature in features]
    table.notes += exclusion_notes
    table.notes += [feature.note for feature in features if feature.note][:_MAX_COLUMN_NOTES]
    if date_names := [column["name"] for column, _, _ in columns if "cycles" in column]:
        table.notes.append(f"Read as dates or times: {format_list(date_names)}.")
    report_missing_values(table, columns)

    means: list[float] = []
    scales: list[float] = []
    for feature in features:
        means += feature.means
        scales += [feature.scale, *[1] * (len(feature.means) - 1)]
    return Features(columns, np.array(means, np.float64), np.array(scales, np.float64))


def _handle_class_leakage(
    inferred: InferredColumn, y: Array, *, is_only_feature: bool
) -> InferredColumn | ExcludedColumn:
    """Exclude a row number that reveals the class, and add a note to any similar column."""
    if not _leaks_class(inferred, y):
        return inferred
    is_row_number = inferred.values[0] <= 1 and inferred.values[-1] <= len(y) + 1
    if is_row_number and not is_only_feature:
        return ExcludedColumn("row numbers, in a table sorted by class (--numeric keeps them)")
    name = inferred.column["name"]
    return inferred._replace(
        note=f"{name!r} increases in a table sorted by class, so the score may be meaningless."
    )


def _leaks_class(inferred: InferredColumn, y: Array) -> bool:
    """Return whether a column has increasing integers, in a table with long runs of each class."""
    values = inferred.values
    if y.ndim > 1 or inferred.column["type"] != "number" or not (np.diff(values[:50]) > 0).all():
        return False
    is_sorted_by_class = np.count_nonzero(np.diff(y)) <= 2 * y.max() < len(y) / 4
    return bool(is_sorted_by_class and (np.diff(values) > 0).all() and not (values % 1).any())
