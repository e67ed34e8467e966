"""Removal of the rows that cannot be trained or scored on. Prediction keeps every row."""

import re

import numpy as np
import pyarrow.compute as pc

from cbp._tables._cells import is_text, to_numpy
from cbp._tables._messages import format_count
from cbp._tables._table import Table
from cbp._util._arrays import Array

_TOTAL = re.compile(r"\s*((grand )?totals?|sum):?\s*", re.IGNORECASE)


def drop_trailing_empty_rows(table: Table) -> None:
    """Drop the rows of bare delimiters that spreadsheets write below the data."""
    if table.find_line is None or table.row_count == 0:
        return
    if any(cells[-1].is_valid for cells in table.columns.values()):
        return
    is_filled = np.zeros(table.row_count, bool)
    for cells in table.columns.values():
        is_filled |= to_numpy(cells.is_valid())
    end = int(np.flatnonzero(is_filled).max(initial=-1)) + 1
    skipped = format_count(table.row_count - end, "empty row")
    table.notes.append(f"Skipped {skipped} at the end of {table.source_name}.")
    table.filter_rows(np.arange(table.row_count) < end)


def drop_totals_row(table: Table) -> None:
    """Drop a spreadsheet's last row of sums, which would be an outlier."""
    if table.row_count == 0:
        return
    for cells in filter(is_text, table.columns.values()):
        label = cells[-1].as_py()
        if label and _TOTAL.fullmatch(label) and pc.sum(pc.equal(cells, label)).as_py() == 1:
            table.filter_rows(np.arange(table.row_count) < table.row_count - 1)
            table.notes.append(f"Excluded the last row of {table.source_name}, {label.strip()!r}.")
            return


def drop_unlabeled_rows(table: Table, y: Array) -> Array:
    """Drop the rows in which a target is NaN, and return the targets of the others."""
    is_unlabeled = np.isnan(y) if y.ndim == 1 else np.isnan(y).any(axis=1)
    if is_unlabeled.all():
        raise ValueError(f"no row of {table.source_name} has a target")
    if not is_unlabeled.any():
        return y
    dropped = format_count(int(is_unlabeled.sum()), "row")
    table.notes.append(f"Excluded {dropped} of {table.source_name} without a target.")
    table.filter_rows(~is_unlabeled)
    return y[~is_unlabeled]
