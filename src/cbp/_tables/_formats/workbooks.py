"""Excel and OpenDocument workbooks."""

import datetime
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from cbp._tables._cells import Cells
from cbp._tables._header import SAMPLE_ROWS, count_title_rows, is_header
from cbp._tables._limits import check_archive
from cbp._tables._messages import format_count, format_list
from cbp._tables._names import make_column_names, make_name_finder
from cbp._tables._options import ReadOptions
from cbp._tables._table import Table
from cbp._util._npz import report_corruption

_WORKBOOK_MEMBERS = {"[Content_Types].xml", "mimetype"}  # of an .xlsx and of an .ods archive


def read_workbook(path: Path, options: ReadOptions) -> Table:
    rows_by_line = _read_sheet(path, options.sheet)
    lines, rows = list(rows_by_line), list(rows_by_line.values())
    sample = [list(map(_format_cell, row)) for row in rows[:SAMPLE_ROWS]]
    title_count = count_title_rows(sample, len(sample[0]))
    header, *body = sample[title_count:]
    has_header = is_header(header, body, options, lines[title_count])
    start = title_count + has_header
    lines, rows = lines[start:], rows[start:]

    names = make_column_names(header if has_header else [""] * len(header))
    columns = {name: _to_cells([row[index] for row in rows]) for index, name in enumerate(names)}
    table = Table(columns=columns, has_header=has_header, find_line=lines.__getitem__)
    if title_count:
        table.notes.append(f"Skipped {format_count(title_count, 'row')} above the table.")
    return table


def _read_sheet(path: Path, key: str | int | None) -> dict[int, list[Any]]:
    """Return the non-empty rows of a sheet, by their row number in the spreadsheet."""
    import python_calamine as calamine

    with open(path, "rb") as file:
        if file.read(2) == b"PK" and _WORKBOOK_MEMBERS.isdisjoint(members := check_archive(path)):
            raise ValueError(f"it is a ZIP archive of {format_list(members)}: extract the table")
        file.seek(0)
        with report_corruption():
            workbook = calamine.CalamineWorkbook.from_filelike(file)
            names = _list_data_sheets(workbook) if key is None else workbook.sheet_names
    name = _choose_sheet(names, key)
    with report_corruption():
        sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
        first_line = 1 + (sheet.start or (0, 0))[0]
        rows = {
            line: row
            for line, row in enumerate(sheet.to_python(), first_line)
            if row.count("") < len(row)
        }
    if not rows:
        raise ValueError(f"its sheet {name!r} is empty")
    return rows


def _list_data_sheets(workbook: Any) -> list[str]:
    """Return the visible sheets. If there are several, omit those of one column or a few rows."""
    from python_calamine import SheetVisibleEnum

    names = [
        sheet.name
        for sheet in workbook.sheets_metadata
        if sheet.visible == SheetVisibleEnum.Visible
    ]
    if len(names) <= 1:
        return names
    sheets = (workbook.get_sheet_by_name(name, load_merged_cells=False) for name in names)
    return [sheet.name for sheet in sheets if sheet.width > 1 and sheet.height > 4] or names


def _choose_sheet(names: list[str], key: str | int | None) -> str:
    if not names:
        raise ValueError("it is empty")
    if key is None and len(names) == 1:
        return names[0]
    if isinstance(key, str) and (name := make_name_finder(names)(key)):
        return name
    if str(key).isdecimal() and 1 <= (position := int(str(key))) <= len(names):
        return names[position - 1]
    raise ValueError(f"its sheets are {format_list(names, 12)}: choose one with --sheet")


def _is_exact_integer(value: float) -> bool:
    return abs(value) < 2**53 and value % 1 == 0


def _format_cell(value: Any) -> str:
    if isinstance(value, float):
        if _is_exact_integer(value):
            return str(int(value))
        # A trailing zero keeps the point in a number such as 1.125 from resembling a separator.
        return re.sub(r"\.\d{3}$", r"\g<0>0", repr(value))
    if isinstance(value, datetime.timedelta):
        minutes, seconds = divmod(value.total_seconds(), 60)
        return f"{int(minutes // 60)}:{int(minutes % 60):02}:{seconds:09.6f}"
    return str(value).strip()


def _to_cells(column: Sequence[Any]) -> Cells:
    """Numbers and booleans keep their types. Dates, and columns of mixed types, become text."""
    values = [None if value == "" else value for value in column]
    types = set(map(type, values)) - {type(None)}
    if types and types <= {int, float}:
        cells = pa.array(values, pa.float64())
        if all(value is None or _is_exact_integer(value) for value in values):
            cells = cells.cast(pa.int64())
    elif types == {bool}:
        cells = pa.array(values)
    else:
        texts = [None if value is None else _format_cell(value) for value in values]
        cells = pa.array(texts, pa.large_string())
    return pa.chunked_array([cells])
