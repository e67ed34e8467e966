"""LIBSVM's sparse text format."""

import re
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from cbp._schema import Preparation, select_features
from cbp._tables._formats.arrays import split_matrix
from cbp._tables._limits import check_column_count
from cbp._tables._table import Table
from cbp._util._arrays import Array
from cbp._util._extras import import_extra

_ROW = re.compile(r"[+-]?[\d.]+([eE][+-]?\d+)?(\s+(qid|\d+):[-+\w.]+)++\s*(#.*)?")
_MAX_UNUSED_INDICES = 4096  # that still get inputs, so that the inputs have the file's positions
_MAX_SPARSE_DENSITY = 0.25


def is_libsvm(lines: list[str]) -> bool:
    """Return whether most of these first lines are LIBSVM rows. A label alone is no evidence."""
    rows = [line for line in lines[:50] if line and line[0] != "#"]
    match_count = sum(bool(_ROW.fullmatch(row)) for row in rows)
    return 2 * match_count > sum(len(row.split()) > 1 for row in rows)


def read_libsvm(path: Path) -> Table:
    load_svmlight_file = import_extra("sklearn.datasets", "sklearn").load_svmlight_file
    labels = []  # as text, because the loader would turn +1 into 1.0
    with open(path, encoding="utf-8-sig") as text, tempfile.TemporaryFile() as normalized:
        for line in text:
            labels += line.partition("#")[0].split(maxsplit=1)[:1]
            normalized.write(line.encode())
        normalized.seek(0)
        X = load_svmlight_file(normalized, zero_based=True)[0]
    if not (is_finite := np.isfinite(X.data)).all():
        row_number = X.indptr.searchsorted(is_finite.argmin(), "right")
        raise ValueError(f"row {row_number} has a value that is not finite")
    columns = {"y": pa.chunked_array([labels], pa.string())}
    return Table(columns=columns, has_header=False, delimiter=" ", target_names=["y"], sparse=X)


def choose_features(table: Table, preparation: Preparation, *, force_dense: bool) -> None:
    """Choose which indices of a training table become inputs, and record them in `preparation`.

    The features become columns if they are dense enough, or with `force_dense`.
    """
    used = np.unique(table.sparse.indices)
    base = table.options.index_base
    if base is None:
        base = 0 if 0 in used else 1
    preparation["first_index"] = base
    indices = used[used >= base] - base
    if not len(indices):
        raise ValueError(f"{table.source_name} has no features")
    if indices[-1] < 2 * len(indices) + _MAX_UNUSED_INDICES:
        indices = np.arange(indices[-1] + 1)
    else:
        preparation["indices"] = indices.tolist()
    if force_dense or table.sparse.nnz >= _MAX_SPARSE_DENSITY * table.row_count * len(indices):
        densify_features(table, base + indices)
    else:
        table.sparse = take_features(table, base + indices)


def find_index_base(table: Table, stored_base: int | None, feature_count: int) -> int:
    """Return the index in `table` of the first of a model's features."""
    for base in (table.options.index_base, stored_base):
        if base is not None:
            return base
    indices = table.sparse.indices
    is_zero_based, is_one_based = 0 in indices, feature_count in indices
    if is_zero_based != is_one_based or not len(indices):
        return 0 if is_zero_based else 1
    raise ValueError(
        f"the model does not store whether the indices in {table.source_name} count from 0 or "
        "from 1: give --index-base 0 or --index-base 1"
    )


def take_features(table: Table, indices: Array) -> Any:
    """Return the CSR matrix of the features at `indices`, and report the values that it omits."""
    X = select_features(table.sparse, indices)
    if omitted_count := table.sparse.nnz - X.nnz:
        table.notes.append(
            f"Values ignored in {table.source_name} for their unknown index: {omitted_count:,}."
        )
    return X


def densify_features(table: Table, indices: Array) -> None:
    """Replace the table's sparse matrix by one column for each of `indices`."""
    check_column_count(len(indices))
    X = take_features(table, indices).toarray(order="F")
    table.columns = split_matrix(X, indices) | table.columns
    table.sparse = None
