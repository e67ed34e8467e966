"""Detection of title rows and of the header among the first rows of a file or a sheet."""

import itertools
import re
from collections.abc import Collection, Sequence

import numpy as np

from cbp._tables._names import make_name_finder
from cbp._tables._numbers import is_number, parse_float
from cbp._tables._options import ReadOptions
from cbp._tables._texts import MISSING_MARKERS

SAMPLE_ROWS = 300
_MAX_TITLE_ROWS = 100
_EXAMINED_COLUMNS_PER_SIDE = 100
_DATE_OR_TIME = re.compile(r"\d+[-/.:]\d+[-/.:]\d+([ T].*)?")

type Row = Sequence[str]  # trimmed cells


def count_title_rows(rows: Sequence[Row], width: int) -> int:
    """Count the leading rows that are too short, or that have empty cells and precede a header."""
    for index, (cells, next_cells) in enumerate(itertools.pairwise(rows[:_MAX_TITLE_ROWS])):
        if len(cells) == width and all(cells):  # the first full row
            are_names = not any(is_number(cell) or cell in MISSING_MARKERS for cell in cells)
            if are_names and any(map(is_number, next_cells)):
                return index
            break
    for index, cells in enumerate(rows[:_MAX_TITLE_ROWS]):
        filled = list(filter(None, cells))
        if width == 1:
            return index
        if len(filled) > 1 and (is_number(filled[0]) or abs(len(cells) - width) <= 1):
            return index
        if len(cells) == width:
            # One filled cell: a title if a header follows, and otherwise a data row.
            next_cells = next((row for row in rows[index + 1 :] if sum(map(bool, row)) > 1), ())
            if not next_cells or any(map(is_number, next_cells)):
                return index
    return 0


def is_header(first_row: Row, rows: Sequence[Row], options: ReadOptions, line_number: int) -> bool:
    """Return whether `first_row` is the header of `rows`. Raise `ValueError` if it is ambiguous."""
    if options.header is not None:
        return options.header
    if _contains_expected_name(first_row, options.expected_names):
        return True

    start = 1 if first_row[0] == "" else 0  # after the unnamed index column that pandas writes
    if _is_range_from_zero(first_row[start:]):  # the default column names of pandas
        if rows and any("." in cell for cell in rows[0][start : start + 2]):
            return True
    elif (categories := options.known_categories) is not None and all(
        cell in categories or not _is_name(cell) for cell in first_row
    ):
        return False
    return _differs_from_rows(_limit_width(first_row), list(map(_limit_width, rows)), line_number)


def is_certain_header(first_row: Row, rows: Sequence[Row], options: ReadOptions) -> bool:
    """Return whether `first_row` has only names that do not recur, some of them above numbers."""
    first_row = _limit_width(first_row)
    if not rows or not all(_is_name(cell) and cell not in options.missing for cell in first_row):
        return False
    columns = list(zip(*map(_limit_width, rows), strict=True))
    recurs = any(cell in column for cell, column in zip(first_row, columns, strict=True))
    return not recurs and any(
        _has_mostly_values(column) and not any(map(_is_name, column)) for column in columns
    )


def _differs_from_rows(first_row: Row, rows: Sequence[Row], line_number: int) -> bool:
    """Compare each cell of `first_row` with the column below it."""
    pairs = [(cell, [row[index] for row in rows]) for index, cell in enumerate(first_row)]
    value_pairs = [(cell, column) for cell, column in pairs if _has_mostly_values(column)]
    if not value_pairs:  # in a table of text, a name seldom recurs in its column
        recurrence_count = sum(cell in column for cell, column in pairs)
        return not any(map(is_number, first_row)) and 2 * recurrence_count <= len(pairs)

    names = [cell for cell, _ in value_pairs if _is_name(cell)]
    number_count = sum(is_number(cell) for cell, _ in value_pairs)
    outlier_count = sum(_is_outlier(cell, column) for cell, column in value_pairs)
    are_outliers = outlier_count > max(1, 0.8 * number_count)
    if _is_axis(first_row) and not any(map(_is_axis, rows)):
        has_integers_above_fractions = _has_fraction(rows[0]) and not _has_fraction(first_row)
        if number_count >= 8 or are_outliers or has_integers_above_fractions:
            return True
        ambiguity = "its numbers increase like years or indices"
    elif names and number_count > len(names) and not are_outliers:
        ambiguity = f"{names[0]!r:.40} is among numbers"
    elif are_outliers and not names:
        ambiguity = "its numbers are far from those below"
    else:
        return bool(names)
    raise ValueError(
        f"line {line_number}: {ambiguity}, so it could be a header or a row; "
        "give --header or --no-header"
    )


def _contains_expected_name(row: Row, expected_names: Collection[str]) -> bool:
    def is_position(name: str) -> bool:
        return is_number(name) and abs(parse_float(name)) <= len(row)

    find_name = make_name_finder(set(row))
    return any(find_name(name) for name in expected_names if not is_position(name))


def _limit_width(row: Row) -> Row:
    """Return the first and the last cells of a wide row."""
    size = _EXAMINED_COLUMNS_PER_SIDE
    return [*row[:size], *row[size:][-size:]]


def _is_range_from_zero(cells: Row) -> bool:
    return len(cells) > 1 and all(cell == str(index) for index, cell in enumerate(cells))


def _is_value(cell: str) -> bool:
    """Return whether a cell is a number, a date or a time."""
    return is_number(cell) or bool(_DATE_OR_TIME.fullmatch(cell))


def _is_name(cell: str) -> bool:
    return cell not in MISSING_MARKERS and not _is_value(cell)


def _has_mostly_values(column: Sequence[str]) -> bool:
    present = [cell for cell in column[:50] if cell not in MISSING_MARKERS]
    return 2 * sum(map(_is_value, present)) > len(present)


def _has_fraction(row: Row) -> bool:
    return any("." in cell or "," in cell for cell in row if is_number(cell))


def _parse_finite_numbers(cells: Sequence[str]) -> list[float]:
    """Skip text, and magnitudes whose sums could overflow."""
    return [value for value in map(parse_float, cells) if abs(value) < 1e300]


def _is_outlier(cell: str, column: Sequence[str]) -> bool:
    values = np.array(_parse_finite_numbers(column))
    if len(values) < 10:
        return False
    return bool(abs(parse_float(cell) - values.mean()) > 3 * np.ptp(values) > 0)


def _is_axis(row: Row) -> bool:
    """Return whether the numbers in a row progress like years, wavelengths or indices."""
    steps = np.diff(_parse_finite_numbers(row))
    if len(steps) < 2:
        return False
    if len(steps) < 7:
        numbers = filter(is_number, row)
        are_years = all(cell.isdecimal() and 1900 < parse_float(cell) < 2100 for cell in numbers)
        return bool((steps > 0).all() if are_years else (steps == 1).all())
    is_monotonic = (steps[0] * steps > 0).all()
    return bool(is_monotonic and np.median(np.abs(steps / np.median(steps) - 1)) < 0.2)
