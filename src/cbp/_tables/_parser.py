"""Parsing of delimited text. Arrow's CSV reader parses samples and rows, and locates errors."""

import contextlib
import functools
import itertools
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from cbp._tables._cells import Cells, is_text
from cbp._tables._limits import check_column_count
from cbp._tables._messages import format_count
from cbp._tables._table import Table

MAX_ROW_BYTES = 1 << 26
_BLOCK_BYTES = 1 << 22
_BLOCK_BYTES_PER_COLUMN = 1 << 12
_MAX_FOOTER_BYTES = 4096
_MAX_FOOTER_LINES = 5
_MAX_PLAUSIBLE_CELL_LINES = 3
_LINE_END = re.compile(r"\r\n|\r|\n")
# A rule, a phrase or a row count, which distinguishes a footer from a truncated row.
_FOOTER = re.compile(r"^[`*=-]{3}|[^\W\d]:? .|\d rows?\b")


class NumericColumns(NamedTuple):
    """Columns for the parser to convert, which is faster. If any cell fails, all stay text."""

    indices: list[int]
    decimal: str | None  # None if all are integers


class Record(NamedTuple):
    """The text of a row, which spans several lines if a quoted cell does."""

    line_number: int  # of its first line
    width: int  # the number of cells
    text: str

    def split_lines(self) -> list[str]:
        return _LINE_END.split(self.text)

    def split_cells(self, delimiter: str) -> list[str]:
        """Return the unquoted, trimmed cells."""
        check_column_count(self.width)
        if '"' not in self.text:
            return [cell.strip() for cell in self.text.split(delimiter)]
        content = f"{self.text}\n".encode()
        options = _make_parse_options(delimiter, use_quotes=True)
        columns = _parse_columns(pa.BufferReader(content), self.width, len(content), options)
        return [(column[0].as_py() or "").strip() for column in columns]


class _ParsedRows(NamedTuple):
    columns: list[Cells]
    comments: list[str]  # the skipped comment and footer lines
    use_quotes: bool  # false if quotes were read as ordinary characters


def list_records(lines: Sequence[bytes], delimiter: str) -> list[Record]:
    """Return the records in `lines` that are not blank."""
    records: list[Record] = []
    widths = [line.count(delimiter.encode()) + 1 for line in lines]
    source = pa.BufferReader(b"".join([*lines, b"\n"]))
    _visit_records(source, widths, records.append, delimiter, use_quotes=True)
    return records


def contains_bytes(path: Path, pattern: bytes, offset: int = 0) -> bool:
    """Return whether the file contains `pattern`, of one or two bytes, at or after `offset`."""
    block = bytearray(1 << 18)
    with open(path, "rb", buffering=0) as file:
        file.seek(offset)
        while (size := file.readinto(block)) >= len(pattern):
            if block.find(pattern, 0, size) >= 0:
                return True
            file.seek(1 - len(pattern), os.SEEK_CUR)
    return False


def is_well_quoted(text: str, delimiter: str, escaped_quote: str = '""') -> bool:
    """Return whether every quote in a record encloses a cell or is part of an `escaped_quote`."""
    separator = re.escape(delimiter)
    cell = f'(?:"(?:{re.escape(escaped_quote)}|[^"])*+"|[^"{separator}\r\n]*+)'
    return re.fullmatch(f"{cell}(?:{separator}{cell})*+", text) is not None


class RowReader:
    """Reads the rows of a UTF-8 file from byte `offset`, where line `first_line` starts."""

    def __init__(
        self,
        path: Path,
        names: list[str],
        delimiter: str,
        n_threads: int | None,
        *,
        offset: int = 0,
        first_line: int = 1,
    ) -> None:
        self._path = path
        self._names = names
        self._width = len(names)
        self._delimiter = delimiter
        self._use_threads = n_threads != 1
        self._offset = offset
        self._first_line = first_line
        self._footer_candidates = self._read_footer_candidates()

    def read_table(self, numeric: NumericColumns | None = None) -> Table:
        """Read all rows. One of another width is an error, unless blank, a comment or a footer."""
        rows = self._read_rows(numeric)
        table = Table(
            columns=dict(zip(self._names, rows.columns, strict=True)),
            delimiter=self._delimiter,
            decimal=numeric.decimal if numeric and not all(map(is_text, rows.columns)) else None,
            find_line=functools.partial(self._find_line, use_quotes=rows.use_quotes),
        )
        if rows.comments:
            lines = format_count(len(rows.comments), "line")
            table.notes.append(f"Skipped {lines} of comments, such as {min(rows.comments)!r:.60}.")
        return table

    def _read_rows(self, numeric: NumericColumns | None) -> _ParsedRows:
        use_quotes = contains_bytes(self._path, b'"', self._offset)
        rows = self._try_parse(numeric, use_quotes=use_quotes)
        if rows is None and numeric is not None:
            rows = self._try_parse(None, use_quotes=use_quotes)
        if rows is not None and not self._may_contain_merged_rows(rows):
            return rows

        record = self._find_record(
            lambda record: self._is_ragged(record) or self._resembles_merged_rows(record),
            use_quotes=use_quotes,
        )
        if record is None:
            if rows is None:
                raise ValueError(f"its rows do not all have {self._width} cells")
            return rows
        if len(record.split_lines()) == 1:
            raise ValueError(
                f"line {record.line_number}: it has {format_count(record.width, 'cell')}, but the "
                f"other rows have {self._width}; correct or remove the line {record.text!r:.40}"
            )
        return self._recover_from_quote(record, rows)

    def _try_parse(self, numeric: NumericColumns | None, *, use_quotes: bool) -> _ParsedRows | None:
        """Return None if a row is ragged, or a cell in a `numeric` column is not a number."""
        if self._offset >= self._path.stat().st_size:
            return _ParsedRows([pa.chunked_array([], pa.string())] * self._width, [], use_quotes)
        # Small blocks parse in parallel, but a row must fit in a block.
        small_block_size = min(_BLOCK_BYTES + _BLOCK_BYTES_PER_COLUMN * self._width, MAX_ROW_BYTES)
        for block_size in (small_block_size, MAX_ROW_BYTES):
            try:
                return self._parse(block_size, numeric, use_quotes=use_quotes)
            except pa.ArrowInvalid as error:
                if "UTF8" in str(error):
                    raise UnicodeError from None
                if "straddl" not in str(error):  # Arrow's term for a row larger than a block
                    return None
        raise ValueError(
            f"a row exceeds the limit of {MAX_ROW_BYTES:,} bytes, or a quote is never closed"
        )

    def _parse(
        self, block_size: int, numeric: NumericColumns | None, *, use_quotes: bool
    ) -> _ParsedRows:
        comments = []

        def handle_invalid_row(row: Any) -> str:
            if self._is_ragged(Record(0, row.actual_columns, row.text)):
                return "error"
            if not self._is_blank(row.text):
                comments.append(row.text)
            return "skip"

        options = _make_parse_options(
            self._delimiter,
            use_quotes=use_quotes,
            ignore_empty_lines=self._width > 1,  # in a single column, a blank line is an empty cell
            invalid_row_handler=handle_invalid_row,
        )
        with self._open_at_offset() as file:
            columns = _parse_columns(
                file, self._width, block_size, options, numeric, use_threads=self._use_threads
            )
        return _ParsedRows(columns, comments, use_quotes)

    def _recover_from_quote(self, record: Record, rows: _ParsedRows | None) -> _ParsedRows:
        """Decide whether the quotes of a multi-line `record` are syntax or ordinary characters.

        `rows` is the result of parsing them as syntax, or None if that failed.
        """
        valid_rows = rows if is_well_quoted(record.text, self._delimiter) else None
        if valid_rows is not None and self._is_plausible_multiline_record(record):
            return valid_rows
        if recovered_rows := self._try_parse(None, use_quotes=False) or valid_rows:
            return recovered_rows
        raise ValueError(
            f"line {record.line_number}: a quote opens a cell that includes the following lines; "
            "close or remove that quote"
        )

    def _is_plausible_multiline_record(self, record: Record) -> bool:
        """Real multi-line cells do not contain tabs or many rows, or start with a ditto mark."""
        separator = re.escape(self._delimiter)
        has_ditto_mark = re.search(f'(^|{separator})"[{separator}\r\n]', record.text)
        is_short = len(record.split_lines()) <= _MAX_PLAUSIBLE_CELL_LINES
        return self._delimiter != "\t" and is_short and not has_ditto_mark

    def _may_contain_merged_rows(self, rows: _ParsedRows) -> bool:
        """Two stray quotes merge all the rows between them into one cell."""
        if self._width == 1 or not rows.use_quotes:
            return False
        for cells in filter(is_text, rows.columns):
            unprintable = cells.filter(pc.invert(pc.ascii_is_printable(cells)))  # a fast prefilter
            multiline = unprintable.filter(pc.match_substring_regex(unprintable, r"[\r\n]"))
            delimiter_counts = pc.count_substring(multiline, self._delimiter)
            if (pc.max(delimiter_counts).as_py() or 0) >= self._width - 1:
                return True
        return False

    def _resembles_merged_rows(self, record: Record) -> bool:
        lines = list(filter(None, record.split_lines()))
        is_row = [line.count(self._delimiter) == self._width - 1 for line in lines]
        if len(lines) > _MAX_PLAUSIBLE_CELL_LINES:
            return all(is_row[1:-1])
        return len(lines) > 1 and all(is_row)

    def _is_blank(self, text: str) -> bool:
        return not text.strip(f" \t\x1a{self._delimiter}")  # 0x1A is the DOS end-of-file mark

    def _is_ragged(self, record: Record) -> bool:
        """Return whether a record has the wrong width and is not blank, a comment or a footer."""
        if record.width == self._width or self._is_blank(record.text):
            return False
        is_comment = record.text.startswith("#") and (
            self._delimiter == " " or 2 * record.width <= self._width
        )
        is_footer = record.text in self._footer_candidates and _FOOTER.search(record.text)
        return not (is_comment or is_footer)

    def _read_footer_candidates(self) -> list[str]:
        """Return the lines at the end of the file that contain no delimiter."""
        with open(self._path, "rb") as file:
            file.seek(max(self._offset, self._path.stat().st_size - _MAX_FOOTER_BYTES))
            lines = file.read().decode(errors="replace").splitlines()[-_MAX_FOOTER_LINES:]
        return list(itertools.takewhile(lambda line: self._delimiter not in line, reversed(lines)))

    def _find_record(
        self, predicate: Callable[[Record], bool], *, use_quotes: bool
    ) -> Record | None:
        """Return the first record that satisfies `predicate`, with its line number in the file."""
        match = None

        def visit(record: Record) -> bool:
            nonlocal match
            if predicate(record):
                match = record._replace(line_number=record.line_number + self._first_line - 1)
            return match is not None

        with self._open_at_offset() as file, contextlib.suppress(pa.ArrowInvalid):
            _visit_records(file, [self._width], visit, self._delimiter, use_quotes=use_quotes)
        return match

    def _find_line(self, row: int, *, use_quotes: bool) -> int:
        """Return the line number of the row at index `row`."""
        if self._width > 1:
            rows = itertools.count()
            record = self._find_record(
                lambda record: record.width == self._width and next(rows) == row,
                use_quotes=use_quotes,
            )
            if record is not None:
                return record.line_number
        return self._first_line + row

    def _open_at_offset(self) -> Any:
        file = pa.OSFile(str(self._path))
        file.seek(self._offset)
        return file


def _make_parse_options(delimiter: str, *, use_quotes: bool, **options: Any) -> Any:
    return csv.ParseOptions(
        delimiter=delimiter,
        quote_char='"' if use_quotes else False,
        newlines_in_values=use_quotes,
        **options,
    )


def _parse_columns(
    source: Any,
    width: int,
    block_size: int,
    parse_options: Any,
    numeric: NumericColumns | None = None,
    *,
    use_threads: bool = False,
) -> list[Cells]:
    """Parse `width` columns: as text, except those in `numeric`. An empty cell is null."""
    read_options = csv.ReadOptions(
        column_names=list(map(str, range(width))), block_size=block_size, use_threads=use_threads
    )
    convert_options = csv.ConvertOptions(
        default_column_type=pa.string(), strings_can_be_null=True, null_values=[""]
    )
    if numeric is not None:
        number_type = pa.float64() if numeric.decimal else pa.int64()
        convert_options.column_types = {str(index): number_type for index in numeric.indices}
        convert_options.decimal_point = numeric.decimal or "."
    return list(csv.read_csv(source, read_options, parse_options, convert_options).columns)


def _visit_records(
    source: Any,
    widths: Sequence[int],
    visit: Callable[[Record], object],
    delimiter: str,
    *,
    use_quotes: bool,
) -> None:
    """Call `visit` on each record that is not blank, until it returns a true value.

    Arrow exposes the text of a row only if its width is wrong, so this requests a width that is
    not among the expected `widths`.
    """
    continuation_line_count, is_stopped = 0, False

    def handle_invalid_row(row: Any) -> str:
        nonlocal continuation_line_count, is_stopped
        record = Record(row.number + continuation_line_count, row.actual_columns, row.text)
        continuation_line_count += len(record.split_lines()) - 1
        is_stopped = bool(record.text.strip() and visit(record))
        return "error" if is_stopped else "skip"

    unused_width = next(width for width in itertools.count(97) if width not in widths)
    options = _make_parse_options(
        delimiter,
        use_quotes=use_quotes,
        ignore_empty_lines=False,
        invalid_row_handler=handle_invalid_row,
    )
    try:
        _parse_columns(source, unused_width, MAX_ROW_BYTES, options)
    except pa.ArrowInvalid:
        if not is_stopped:
            raise
