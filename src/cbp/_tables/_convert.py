"""Conversion of a table's columns to inputs by a stored schema. No type is inferred here."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from cbp._schema import CYCLE_DAYS, Column, count_inputs
from cbp._tables._cells import Cells
from cbp._tables._dates import parse_dates
from cbp._tables._messages import format_count, format_list
from cbp._tables._numbers import (
    ParsedNumbers,
    check_numbers,
    find_non_booleans,
    is_number,
    list_missing_codes,
    parse_float,
    parse_numbers,
)
from cbp._tables._table import Table
from cbp._tables._texts import (
    MISSING_MARKERS,
    UNKNOWN_CATEGORY,
    EncodedTexts,
    encode_texts,
    match_categories,
    match_markers,
)
from cbp._util._arrays import Array, Vector

#: The category index of a missing value.
MISSING_CATEGORY = -2
_BLOCK_VALUES = 1 << 18  # inputs per block, so that a block stays in cache
_MIN_BLOCK_ROWS = 1024
_MAX_FRACTION_MAGNITUDE = 2  # a column of larger numbers does not accept percentages


class ConvertedColumn(NamedTuple):
    column: Column
    values: Array | Cells  # as `convert_column` returns them
    missing_count: int


def has_numeric_categories(columns: Sequence[Column]) -> bool:
    """Return whether a category looks like a number, which the parser must then leave as text."""
    return any(is_number(text) for column in columns for text in column.get("categories", ()))


def convert_table(table: Table, columns: Sequence[Column]) -> list[ConvertedColumn]:
    """Convert `columns`, and remove their cells from the table."""

    def convert(column: Column) -> ConvertedColumn:
        values = convert_column(table, column)
        if np.isnan(column.get("fill", 0)) and (is_missing := np.isnan(values)).any():
            problem = "is missing, and this model has no value to fill in"
            raise table.make_cell_error(column["name"], is_missing, problem)
        return release_cells(table, column, values)

    note_count = len(table.notes)
    converted = table.map_in_parallel(convert, columns)
    table.notes[note_count:] = sorted(table.notes[note_count:])  # threads append in any order
    report_missing_values(table, converted)
    return converted


def convert_column(table: Table, column: Column) -> Array:
    """Return category indices, or else numbers or days with NaN for a missing value."""
    name, column_type = column["name"], column["type"]
    if column_type == "category":
        return convert_categories(table, column, encode_texts(table.columns[name]), report=True)
    if column_type in ("date", "time"):
        dates = parse_dates(table, name, column_type, stored_order=column.get("order"))
        if dates.is_invalid.any():
            problem = f"is not a {column_type}, as in training"
            raise table.make_cell_error(name, dates.is_invalid, problem)
        return dates.values
    return _convert_numbers(table, column)


def _convert_numbers(table: Table, column: Column) -> Vector:
    name, hint = column["name"], "correct or empty the cell"
    numbers = parse_numbers(table, name, column)
    check_numbers(table, name, numbers, hint)
    if column["type"] == "boolean" and (is_invalid := find_non_booleans(numbers.values)).any():
        raise table.make_cell_error(name, is_invalid, "is not true or false, as in training")
    # Words such as "yes" are accepted for a column of 0 and 1; typed booleans for any column.
    rejects_booleans = numbers.texts is not None and column.get("magnitude", 1) != 1
    if numbers.is_boolean is not None and rejects_booleans:
        raise table.make_cell_error(name, numbers.is_boolean, f"is not a number; {hint}")
    if "magnitude" not in column and numbers.is_percent is not None:
        # Format version 1 ignored the percent sign in training.
        return np.where(numbers.is_percent, 100 * numbers.values, numbers.values)
    check_percentages(table, column, numbers)
    return numbers.values


def check_percentages(table: Table, column: Column, numbers: ParsedNumbers) -> None:
    """50% is 0.5. Raise `ValueError` where the column's magnitude suggests that 50 was meant."""
    name, magnitude = column["name"], column.get("magnitude", 0.0)
    if column["type"] == "percent":
        lacks_sign = np.abs(numbers.values) > 2 * magnitude
        if numbers.is_percent is not None:
            lacks_sign &= ~numbers.is_percent
        if lacks_sign.any():
            problem = "has no %, unlike the column's other values; add it"
            raise table.make_cell_error(name, lacks_sign, problem)
    elif numbers.is_percent is not None and magnitude > _MAX_FRACTION_MAGNITUDE:
        problem = "has a %, but the model's column does not contain fractions; write a plain number"
        raise table.make_cell_error(name, numbers.is_percent, problem)


def convert_categories(table: Table, column: Column, texts: EncodedTexts, *, report: bool) -> Array:
    """Return each row's category index, `UNKNOWN_CATEGORY` or `MISSING_CATEGORY`.

    With `report`, unknown categories are added to the table's notes.
    """
    categories, values = column["categories"], texts.values.to_pylist()
    indices = match_categories(values, categories)
    is_missing = match_markers(texts.values, ["", *table.options.missing])
    is_missing = is_missing | (
        match_markers(texts.values, MISSING_MARKERS) & (indices == UNKNOWN_CATEGORY)
    )
    if missing_codes := list_missing_codes(table):
        is_missing |= np.isin(list(map(parse_float, values)), missing_codes)
    indices[is_missing] = MISSING_CATEGORY
    if table.has_declared_types and "nullable" not in column:
        # pandas reads a category such as NA as a null, which must still match that category.
        candidates = (categories.index(text) for text in MISSING_MARKERS if text in categories)
        indices[match_markers(texts.values, [""])] = next(candidates, MISSING_CATEGORY)

    if report and (is_unknown := indices == UNKNOWN_CATEGORY).any():
        row_counts = np.bincount(texts.codes, minlength=len(values))
        table.notes.append(
            f"In {format_count(int(row_counts[is_unknown].sum()), 'row')} of {table.source_name}, "
            f"{column['name']!r} has a value unseen or rare in training, which matches no "
            f"category: {format_list(texts.values.filter(is_unknown).to_pylist())}."
        )
    compact_indices: Array = indices.astype(np.int16 if len(categories) < 2**15 else np.int32)
    return compact_indices[texts.codes]


def release_cells(table: Table, column: Column, values: Array) -> ConvertedColumn:
    """Remove a converted column from the table, so that only one copy of its data remains."""
    cells = table.columns.pop(column["name"])
    is_missing = values == MISSING_CATEGORY if column["type"] == "category" else np.isnan(values)
    missing_count = int(np.count_nonzero(is_missing))
    cells_equal_values = (
        column["type"] == "number"
        and cells.type in (pa.float64(), pa.int64())
        and cells.null_count == missing_count
    )
    return ConvertedColumn(column, cells if cells_equal_values else values, missing_count)


def report_missing_values(table: Table, columns: Sequence[ConvertedColumn]) -> None:
    if names := [converted.column["name"] for converted in columns if converted.missing_count]:
        total = sum(converted.missing_count for converted in columns)
        table.notes.append(
            f"Filled {format_count(total, 'missing value')} in {table.source_name}, "
            f"in {format_list(names)}."
        )


def build_inputs(
    table: Table,
    columns: Sequence[ConvertedColumn],
    rows: range,
    scaling: tuple[Vector, Vector] | None = None,
    output_indices: Array | None = None,
) -> Array:
    """Return the input matrix of `rows`.

    It is unscaled float64 or, given the mean and the scale as `scaling`, standardized float32.
    `output_indices` gives each row's index in the result; by default the order is unchanged.
    """
    offsets = [0, *itertools.accumulate(count_inputs(converted.column) for converted in columns)]
    input_count = offsets[-1]
    X = np.empty((len(rows), input_count), np.float64 if scaling is None else np.float32)
    block_size = max(_MIN_BLOCK_ROWS, _BLOCK_VALUES // input_count)

    def fill_block(start: int) -> None:
        block = slice(start, start + block_size)
        block_rows = rows[block]
        inputs = np.empty((input_count, len(block_rows)))  # transposed, so writes are contiguous
        for converted, (first, end) in zip(columns, itertools.pairwise(offsets), strict=True):
            values = np.asarray(converted.values[block_rows.start : block_rows.stop])
            _encode_column(converted.column, values, inputs[first:end])
        if scaling is not None:
            mean, scale = scaling
            inputs -= mean[:, None]
            inputs *= 1 / scale[:, None]
        destination = block if output_indices is None else output_indices[block]
        X[destination] = inputs.T.astype(X.dtype, order="C")

    table.map_in_parallel(fill_block, range(0, len(rows), block_size))
    return X


def _encode_column(column: Column, values: Array, inputs: Array) -> None:
    """Write the column's unscaled inputs to `inputs`, of shape (inputs, rows)."""
    if column["type"] == "category":
        np.equal(values, np.arange(len(inputs))[:, None], out=inputs)
        return
    inputs[0] = values
    for index, cycle in enumerate(column.get("cycles", ())):
        periods = values / CYCLE_DAYS[cycle]
        angle = (2 * np.pi * (periods - np.floor(periods))).astype(np.float32)
        inputs[1 + 2 * index], inputs[2 + 2 * index] = np.sin(angle), np.cos(angle)
    if (is_missing := np.isnan(values)).any():
        inputs[0, is_missing], inputs[1:, is_missing] = column["fill"], 0
    if "indicator" in column:
        inputs[-1] = is_missing
