"""Data frames, dicts and Parquet files, whose columns have declared types."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from cbp._tables._cells import TEXT_TYPES, Cells, is_categorical, is_text
from cbp._tables._limits import check_column_count, check_decompressed_size
from cbp._tables._names import make_column_names
from cbp._tables._table import Table
from cbp._util._npz import report_corruption


def read_frame(data: Any) -> Table:
    """Read a data frame, a dict of columns, a dict of one row's values, or a list of such rows."""
    if _is_data_frame(data, "polars"):
        data = _cast_128_bit_integers(data)
    if _is_data_frame(data, "pandas"):
        keys, columns = list(data.columns), [values for _, values in data.items()]
    elif isinstance(data, Mapping):
        keys, columns = list(data), _broadcast_columns(data)
    elif isinstance(data, list) and data and all(isinstance(row, Mapping) for row in data):
        keys = list(dict.fromkeys(key for row in data for key in row))
        columns = [[row.get(key) for row in data] for key in keys]
    elif hasattr(data, "__arrow_c_stream__") and hasattr(data, "columns"):
        arrow_table = pa.table(data)
        keys, columns = arrow_table.column_names, arrow_table.columns
    else:
        raise TypeError(
            f"data must be a path, an open file, a data frame or a dict, not {type(data).__name__}"
        )
    return Table(
        columns=dict(zip(make_column_names(keys), map(to_cells, columns), strict=True)),
        has_header=any(isinstance(key, str) for key in keys),
    )


def read_parquet(path: Path) -> Table:
    from pyarrow import parquet

    with report_corruption():
        file = parquet.ParquetFile(path)
        metadata = file.schema_arrow.pandas_metadata or {}
    check_column_count(file.metadata.num_columns)
    check_decompressed_size(path, file.metadata.num_rows * file.metadata.num_columns)
    with report_corruption(), file:
        table = file.read()

    index_names = {name for name in metadata.get("index_columns", ()) if isinstance(name, str)}
    index_names.add("__index_level_0__")
    table = table.drop_columns([name for name in table.column_names if name in index_names])
    # Parquet restores the dictionary type of text columns only; pandas' metadata lists the others.
    categorical_names = {
        column["field_name"]
        for column in metadata.get("columns", ())
        if column["pandas_type"] == "categorical"
    }
    columns = [
        cells.dictionary_encode() if name in categorical_names and not is_text(cells) else cells
        for name, cells in zip(table.column_names, map(to_cells, table.columns), strict=True)
    ]
    return Table(columns=dict(zip(make_column_names(table.column_names), columns, strict=True)))


def to_cells(values: Any) -> Cells:
    """Return a chunked array of numbers, booleans, times or text, which may be categorical."""
    cells = values
    if not isinstance(values, pa.ChunkedArray):
        try:
            cells = pa.array(values, from_pandas=True)
        except pa.ArrowException, OverflowError, TypeError:  # mixed types, or too large integers
            return _format_items(list(values))
        if not isinstance(cells, pa.ChunkedArray):
            cells = pa.chunked_array([cells])

    value_type = cells.type.value_type if is_categorical(cells) else cells.type
    # Few of Arrow's compute functions accept string views.
    if pa.types.is_string_view(value_type) and is_categorical(cells):
        return cells.cast(pa.dictionary(pa.int32(), pa.large_string()))
    if pa.types.is_string_view(value_type) or pa.types.is_null(value_type):
        return cells.cast(pa.large_string())
    if pa.types.is_decimal(value_type) or value_type == pa.float16():
        return cells.cast(pa.float64(), safe=False)
    if pa.types.is_primitive(value_type) or value_type in TEXT_TYPES:
        return cells
    texts = _format_items(values.to_pylist() if values is cells else list(values))
    return texts.dictionary_encode() if is_categorical(cells) else texts


def _is_data_frame(data: object, module_name: str) -> bool:
    module = sys.modules.get(module_name)  # if it is not imported, none of its frames exist
    return module is not None and isinstance(data, module.DataFrame)


def _cast_128_bit_integers(frame: Any) -> Any:
    """Arrow lacks these Polars types. Like Python's integers, they become int64, or else text."""
    polars = sys.modules["polars"]
    for name, dtype in frame.schema.items():
        if str(dtype) in ("Int128", "UInt128"):
            integers = frame[name].cast(polars.Int64, strict=False)  # overflow gives null
            fits = integers.null_count() == frame[name].null_count()
            frame = frame.with_columns(integers if fits else frame[name].cast(polars.String))
    return frame


def _broadcast_columns(data: Mapping[Any, Any]) -> list[Any]:
    """Return the dict's values as columns. A scalar is repeated, and a nested dict is a column."""
    entries = [
        list(entry.values()) if isinstance(entry, Mapping) else entry for entry in data.values()
    ]
    lengths = {len(entry) for entry in entries if _is_column(entry)} or {1}
    if len(lengths) > 1:
        raise ValueError(f"the dict's columns must have one length, not {sorted(lengths)}")
    (row_count,) = lengths
    return [entry if _is_column(entry) else [entry] * row_count for entry in entries]


def _is_column(values: object) -> bool:
    is_sized = hasattr(values, "__len__") and getattr(values, "ndim", 1) > 0
    return is_sized and not isinstance(values, str | bytes)


def _format_items(items: list[object]) -> Cells:
    texts = pa.array(map(_format_item, items), pa.large_string(), size=len(items))
    return pa.chunked_array([texts])


def _format_item(item: object) -> str | None:
    """Return None for the null values of Python, NumPy and pandas."""
    if item is None or item is np.ma.masked:
        return None
    text = item.decode(errors="replace") if isinstance(item, bytes) else str(item)
    return None if text in ("nan", "NaT", "<NA>") and not isinstance(item, str) else text
