"""Delimited text: detection of the delimiter, comments and header from a file's first lines."""

import collections
import re
from collections.abc import Callable, Collection
from pathlib import Path
from typing import NamedTuple

from cbp._tables._header import SAMPLE_ROWS, count_title_rows, is_certain_header, is_header
from cbp._tables._limits import MAX_COLUMNS
from cbp._tables._messages import format_count
from cbp._tables._names import make_column_names
from cbp._tables._numbers import is_number
from cbp._tables._options import ReadOptions
from cbp._tables._parser import (
    MAX_ROW_BYTES,
    NumericColumns,
    Record,
    RowReader,
    contains_bytes,
    is_well_quoted,
    list_records,
)
from cbp._tables._table import Table

_SAMPLE_BYTES = 1 << 17
_MIN_SAMPLE_LINES = 12
_DELIMITERS = "\t;|, "  # in order of preference
_INTEGER_LINES = re.compile(r"(?:(?:0|-?[1-9]\d{0,14})?\n)*+", re.ASCII)


class _SampleRow(NamedTuple):
    record: Record
    cells: list[str]

    @property
    def starts_with_hash(self) -> bool:
        return self.cells[0].startswith("#")


class _DelimiterScore(NamedTuple):
    row_fraction: float  # of the records, that have the most frequent width
    first_line: int  # of the first such record
    number_count: int  # among the cells of the last such records


def read_delimited(path: Path, temporary_directory: Path, options: ReadOptions) -> Table:
    """Read a UTF-8 file of delimited text."""
    lines = read_first_lines(path)
    delimiter = options.delimiter or _detect_delimiter(lines, options.expected_names)
    if _needs_normalization(path, lines, delimiter):
        path = rewrite_lines(
            path, temporary_directory, lambda line: _normalize_line(line, delimiter)
        )
        lines = read_first_lines(path)

    records = list_records(lines, delimiter)
    (first_row, *body), width = _find_table_rows(records, delimiter, options)
    rows = [row.cells for row in body if len(row.cells) == width]
    header = _align_header(first_row.cells, body, width, delimiter)
    first_line = first_row.record.line_number
    has_header = len(header) == width and is_header(header, rows, options, first_line)
    if has_header:
        first_line += len(first_row.record.split_lines())

    reader = RowReader(
        path,
        make_column_names(header if has_header else [""] * width),
        delimiter,
        options.n_threads,
        offset=sum(map(len, lines[: first_line - 1])),
        first_line=first_line,
    )
    numeric = None if options.keep_text else _find_numeric_columns(rows, options.decimal)
    table = reader.read_table(numeric)
    table.has_header = has_header
    if skipped_count := records.index(first_row.record):
        table.notes.append(f"Skipped {format_count(skipped_count, 'line')} above the table.")
    return table


def read_first_lines(path: Path) -> list[bytes]:
    """Return a sample of lines, with their line ends. Raise `UnicodeError` for a binary file."""
    lines: list[bytes] = []
    size = 0
    with open(path, encoding="utf-8", newline="") as file:
        while len(lines) < SAMPLE_ROWS and (line := file.readline(MAX_ROW_BYTES)):
            if "\0" in line:
                raise UnicodeError
            if len(line) == MAX_ROW_BYTES:
                raise ValueError(
                    f"line {len(lines) + 1} exceeds the limit of {MAX_ROW_BYTES:,} bytes"
                )
            lines.append(line.encode())
            size += len(line)
            if size > (_SAMPLE_BYTES if len(lines) >= _MIN_SAMPLE_LINES else MAX_ROW_BYTES):
                break
    return lines


def rewrite_lines(path: Path, temporary_directory: Path, rewrite: Callable[[str], str]) -> Path:
    """Return a copy of the file with `rewrite` applied to each line, which keeps line numbers."""
    output_path = temporary_directory / "rewritten"
    with (
        open(path, encoding="utf-8-sig") as source,
        open(output_path, "w", encoding="utf-8") as destination,
    ):
        destination.writelines(rewrite(line.rstrip("\n")) + "\n" for line in source)
    return output_path


def _needs_normalization(path: Path, lines: list[bytes], delimiter: str) -> bool:
    """Arrow splits at every space, and reads a quote after a space as an ordinary character."""
    if delimiter == " ":
        return True
    if any(_has_backslash_quotes(line.decode().rstrip("\r\n"), delimiter) for line in lines):
        return True
    is_padded = any(f"{delimiter} ".encode() in line for line in lines)
    return is_padded and contains_bytes(path, b' "')


def _normalize_line(line: str, delimiter: str) -> str:
    """Return the line as standard CSV: without alignment padding, and with doubled quotes."""
    if delimiter == " ":
        line = b" ".join(line.encode().split()).decode()  # as bytes, to keep no-break spaces
    elif ' "' in line:
        line = re.sub(f'(^|{re.escape(delimiter)}) ++"', r'\1"', line)
    if '"' in line and _has_backslash_quotes(line, delimiter):
        return line.replace('\\"', '""')
    return line


def _has_backslash_quotes(line: str, delimiter: str) -> bool:
    """Return whether a line is valid only if a backslash escapes a quote, as in R's write.table."""
    return (
        '\\"' in line
        and is_well_quoted(line, delimiter, escaped_quote='\\"')
        and not is_well_quoted(line, delimiter)
    )


def _detect_delimiter(lines: list[bytes], expected_names: Collection[str]) -> str:
    """Among the delimiters that give most rows one width, prefer one that fits the first row too.

    The number of numeric cells breaks ties, and then the order of `_DELIMITERS`.
    """
    stripped_lines = (line.decode("utf-8-sig").strip("\r\n ") for line in lines)
    texts = [text for text in stripped_lines if text and text[0] != "#"]
    if not texts or (texts[0].strip('"') in expected_names and "\t" not in texts[-1]):
        return "\t"  # the header of a single column, whose cells may contain commas
    scores = {
        delimiter: score
        for delimiter in _DELIMITERS
        if (score := _score_delimiter(texts, delimiter)) is not None
    }
    if not scores:
        return ","
    best_fraction = max(score.row_fraction for score in scores.values())
    # Spaces are common within cells, so a space must score as well as any other delimiter.
    candidates = {
        delimiter: score
        for delimiter, score in scores.items()
        if score.row_fraction >= best_fraction * (1 if delimiter == " " else 0.8)
    }
    first_line = min(score.first_line for score in candidates.values())

    def get_rank(delimiter: str) -> tuple[bool, int]:
        score = candidates[delimiter]
        fits_best = score.row_fraction == best_fraction and score.first_line == first_line
        return fits_best, score.number_count

    return max(candidates, key=get_rank)


def _score_delimiter(texts: list[str], delimiter: str) -> _DelimiterScore | None:
    """Return None if `delimiter` does not split the lines into a plausible number of columns."""
    # A space stands for any run of white space, such as the tabs that align a column.
    if not any(delimiter in text.replace("\t\t", "\t ") for text in texts):
        return None
    lines = [f"{_normalize_line(text, delimiter)}\n".encode() for text in texts]
    records = list_records(lines, delimiter)
    width = _find_most_frequent_width(records) if records else 1
    if width == 1 or (delimiter == " " and width > MAX_COLUMNS):
        return None
    rows = [record for record in records if record.width == width]
    cells = [cell for row in rows[-5:] for cell in row.split_cells(delimiter)[:200]]
    return _DelimiterScore(
        len(rows) / len(records), rows[0].line_number, sum(map(is_number, cells))
    )


def _find_most_frequent_width(records: list[Record]) -> int:
    counts = collections.Counter(record.width for record in records)
    return max(counts, key=lambda width: (counts[width], width))


def _find_table_rows(
    records: list[Record], delimiter: str, options: ReadOptions
) -> tuple[list[_SampleRow], int]:
    """Return the non-empty rows after any leading comments and titles, and the table's width."""
    all_rows = (_SampleRow(record, record.split_cells(delimiter)) for record in records)
    rows = [row for row in all_rows if any(row.cells)]
    if not rows:
        raise ValueError("it is empty")
    uncommented = [row.record for row in rows if not row.starts_with_hash]
    width = _find_most_frequent_width(uncommented or records)
    rows = _strip_leading_comments(rows, width, delimiter, options)
    return rows[count_title_rows([row.cells for row in rows], width) :], width


def _strip_leading_comments(
    rows: list[_SampleRow], width: int, delimiter: str, options: ReadOptions
) -> list[_SampleRow]:
    """Drop the leading rows that start with #. The last may be a header, as NumPy writes it."""
    comment_count = next((index for index, row in enumerate(rows) if not row.starts_with_hash), 0)
    if comment_count == 0:
        return rows
    comments, remaining = rows[:comment_count], rows[comment_count:]
    next_cells = remaining[0].cells
    full_rows = [row.cells for row in remaining[1:] if len(row.cells) == width]
    if len(next_cells) == width and is_certain_header(next_cells, full_rows, options):
        return remaining
    if comment_count > 1 and all(len(row.cells) == width for row in comments):
        return rows  # data rows may start with # too

    first_cell, *header = comments[-1].cells
    if not (first_cell == "#" and delimiter == " "):
        header.insert(0, re.sub(r"^# +(?!of )", "", first_cell))  # "# of rooms" is a name
    # Prose often matches the width by chance, but seldom in a single line with delimiters.
    may_be_prose = comment_count > 1 or delimiter == " "
    if len(header) != width or (may_be_prose and not any(map(is_number, next_cells))):
        return remaining
    return [_SampleRow(comments[-1].record, header), *remaining]


def _align_header(
    cells: list[str], body: list[_SampleRow], width: int, delimiter: str
) -> list[str]:
    """Pad or trim a first row whose width differs by a trailing delimiter or by row names."""
    if len(cells) == width + 1 and not cells[-1]:
        return cells[:-1]
    last_cells = [row.cells[-1] for row in body if len(row.cells) == width]
    if len(cells) == width - 1 and last_cells and not any(map(is_number, cells)):
        if not any(last_cells):  # only the data rows end in a delimiter
            return [*cells, ""]
        if _has_row_names(body, delimiter):
            return ["", *cells]
    return cells


def _has_row_names(body: list[_SampleRow], delimiter: str) -> bool:
    """R's row names are unique, and are quoted unless the delimiter is white space."""
    names = {row.cells[0] for row in body if delimiter in " \t" or row.record.text[0] == '"'}
    are_unique = len(names) == len(body)
    return are_unique and all(name.isdecimal() or not is_number(name) for name in names)


def _find_numeric_columns(rows: list[list[str]], decimal: str | None) -> NumericColumns | None:
    """Find the sample's columns of integers, and of plain numbers with a certain decimal mark."""
    columns = ["\n".join(cells) + "\n" for cells in zip(*rows, strict=True)]
    integer_indices = [
        index
        for index, text in enumerate(columns)
        if text.strip() and _INTEGER_LINES.fullmatch(text)
    ]
    for mark in decimal or ".,":
        number_lines = re.compile(
            rf"(?:(?:-?\d++(?:[{mark}]\d++)?(?:[eE][+-]?\d++)?)?\n)*+", re.ASCII
        )
        # A nonzero fraction that cannot be a group of thousands.
        fraction = re.compile(rf"[{mark}](?!0+\n|\d{{3}}\n)|\b0[{mark}]0*[1-9]")
        float_indices = [
            index
            for index, text in enumerate(columns)
            if number_lines.fullmatch(text) and fraction.search(text)
        ]
        if float_indices:
            return NumericColumns(float_indices + integer_indices, mark)
    return NumericColumns(integer_indices, None) if integer_indices else None
