"""Parsing of dates, as days since 1970-01-01 UTC, and of times of day or durations, as days."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cbp._tables._cells import Cells, match_cells, to_numpy
from cbp._tables._table import Table
from cbp._tables._texts import MISSING_MARKERS, EncodedTexts, encode_texts, match_markers
from cbp._util._arrays import Array, Vector

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = f"(?:{'|'.join(_MONTHS)})[a-z]{{0,6}}"
_TIME = (
    r"(?P<hour>\d{1,4})[:.](?P<minute>[0-5]\d)(?:[:.](?P<second>[0-5]\d(?:\.\d+)?))?"
    r" ?(?P<meridiem>[ap]m)? ?(?:z|utc|gmt)?"
    r"(?:(?P<zone_sign>[+-])(?P<zone_hour>\d\d):?(?P<zone_minute>\d\d)?)?"
)
_DATE = (
    rf"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?(?P<first>\d{{1,4}}|{_MONTH})(?:st|nd|rd|th)?"
    rf"(?P<separator>[-/. ]) ?(?P<middle>\d\d?|{_MONTH})(?:st|nd|rd|th)?"
    rf"[-/., ] ?(?P<last>\d{{1,4}})(?:(?:t|,? +){_TIME})?"
)
# Replacements that turn a year and a month into the first day of that month.
_MONTH_REPLACEMENTS = {
    r"^(\d{4})[-/](\d\d)$": r"\1-\2-1",
    r"^(\d\d?)/(\d{4})$": r"\2-\1-1",
    rf"^({_MONTH})[- ](\d{{4}})$": r"\2-\1-1",
}
_SECONDS_PER_DAY = 86_400
_UNITS_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}


class ParsedDates(NamedTuple):
    """A column parsed as dates or times."""

    values: Vector  # NaN where a cell is missing or invalid
    notation: dict[str, Any]  # the fields to store in the schema
    is_invalid: Array


class _Fields:
    """The date or time fields of each cell. All fields are empty where a cell does not match."""

    def __init__(self, cells: Cells, column_type: str) -> None:
        cells = pc.ascii_lower(pc.replace_substring(cells, "\u202f", " "))
        if column_type == "date":
            for pattern, replacement in _MONTH_REPLACEMENTS.items():
                cells = pc.replace_substring_regex(cells, pattern, replacement)
        self._groups = pc.extract_regex(cells, f"^{_DATE if column_type == 'date' else _TIME}$")
        is_decimal_number = match_cells(cells, r"\d+\.\d+")
        self.is_match = to_numpy(self._groups.is_valid()) & ~is_decimal_number

    def get_text(self, name: str) -> Cells:
        return pc.struct_field(self._groups, name).fill_null("")

    def match_field(self, name: str, pattern: str) -> Array:
        return match_cells(self.get_text(name), pattern)

    def parse_field(self, name: str) -> Vector:
        """Return a field's numbers. A month name counts from 1, and an empty field is 0."""
        text = self.get_text(name)
        month = pc.index_in(pc.utf8_slice_codeunits(text, 0, 3), pa.array(_MONTHS, text.type))
        digits = pc.if_else(self.match_field(name, r"\d.*"), text, "0").cast(pa.float64())
        return np.asarray(to_numpy(digits) + to_numpy(month.fill_null(-1)) + 1)

    def compute_seconds(self) -> Vector:
        """Return the seconds since midnight UTC."""
        hour = self.parse_field("hour")
        is_pm = self.match_field("meridiem", "pm")
        hour = np.where(self.match_field("meridiem", ".+"), hour % 12 + 12 * is_pm, hour)
        zone_minutes = 60 * self.parse_field("zone_hour") + self.parse_field("zone_minute")
        zone_minutes = np.where(self.match_field("zone_sign", "-"), -zone_minutes, zone_minutes)
        minute = self.parse_field("minute") - zone_minutes
        return np.asarray(3600 * hour + 60 * minute + self.parse_field("second"))

    def compute_days(self, is_month_first: Array) -> tuple[Array, Array]:
        """Return the days since 1970, and a mask of the valid dates.

        `is_month_first` marks the dates that start with a numeric month.
        """
        first, middle, last = map(self.parse_field, ("first", "middle", "last"))
        is_year_first = self.match_field("first", r"\d{4}")
        is_month_first = is_month_first | self.match_field("first", _MONTH)
        year = np.where(is_year_first, first, last)
        year += np.where(year < 69, 2000, np.where(year < 100, 1900, 0))  # as in POSIX
        month = np.where(is_month_first, first, middle)
        day = np.where(is_year_first, last, np.where(is_month_first, middle, first))

        months = (12 * (year - 1970) + month - 1).astype(np.int64).astype("datetime64[M]")
        month_start = months.astype("datetime64[D]").astype(np.int64)
        month_end = (months + np.timedelta64(1, "M")).astype("datetime64[D]").astype(np.int64)
        is_valid = (month >= 1) & (month <= 12) & (day >= 1) & (day <= month_end - month_start)
        is_valid &= self.has_year() & (self.parse_field("hour") <= 24)
        return month_start + day - 1, is_valid

    def has_year(self) -> Array:
        is_year_first = self.match_field("first", r"\d{4}")
        return np.asarray(is_year_first | self.match_field("last", r"\d\d|\d{4}"))

    def needs_order(self) -> Array:
        """Return a mask of the dates that start with a numeric day and month, in either order."""
        return np.asarray(self.match_field("first", r"\d\d?") & self.match_field("middle", r"\d+"))

    def detect_order(self) -> str | None:
        """Return "dmy" or "mdy", if the dates show their order."""
        needs_order = self.needs_order()
        first, middle = (self.parse_field(name)[needs_order] for name in ("first", "middle"))
        dmy_count, mdy_count = (first > 12).sum(), (middle > 12).sum()
        if dmy_count != mdy_count:
            return "dmy" if dmy_count > mdy_count else "mdy"
        # Over several years, these are first days of months, not the first days of each January.
        if len(np.unique(self.parse_field("last")[needs_order])) > 1:
            for order, day, month in (("dmy", first, middle), ("mdy", middle, first)):
                if (day == 1).all() and len(np.unique(month)) > 3:
                    return order
        has_dots = len(first) > 0 and self.match_field("separator", r"\.")[needs_order].all()
        return "dmy" if has_dots else None


def get_declared_temporal_type(cells: Cells) -> str | None:
    """Return "date" or "time" if the column has such an Arrow type."""
    if pa.types.is_date(cells.type) or pa.types.is_timestamp(cells.type):
        return "date"
    return "time" if pa.types.is_time(cells.type) or pa.types.is_duration(cells.type) else None


def detect_temporal_type(texts: EncodedTexts) -> str | None:
    """Return "date" or "time" if most of the first distinct texts have that form."""
    head = texts.values[:200]
    head = head.filter(~match_markers(head, MISSING_MARKERS))

    def is_majority(mask: Array) -> bool:
        return bool(2 * mask.sum() > len(head))

    if not is_majority(match_cells(head, r".*\d[-/.: ,].*|.*[- ]\d{4}")):  # a fast prefilter
        return None
    dates = _Fields(head, "date")
    if is_majority(dates.has_year() & (dates.parse_field("middle") > 0)):  # not 1.2.3 or 18.00.00
        return "date"
    return "time" if is_majority(_Fields(head, "time").is_match) else None


def parse_dates(
    table: Table,
    name: str,
    column_type: str,
    *,
    stored_order: str | None = None,
    texts: EncodedTexts | None = None,
) -> ParsedDates:
    """Parse a whole column of type "date" or "time".

    `stored_order` is the order in training, which resolves an ambiguity. `texts` is the encoded
    column, if the caller has it already.
    """
    cells = table.columns[name]
    if get_declared_temporal_type(cells) == column_type:
        return ParsedDates(_cast_to_days(cells), {}, np.zeros(len(cells), bool))
    texts = texts or encode_texts(cells)
    fields = _Fields(texts.values, column_type)
    is_missing = match_markers(texts.values, [*MISSING_MARKERS, *table.options.missing])
    is_valid = fields.is_match & ~is_missing
    seconds = fields.compute_seconds()
    order = None
    if column_type == "date":
        needs_order = fields.needs_order() & is_valid
        if needs_order.any():
            order = _choose_order(table, fields) or stored_order
            if order is None:
                _check_order_is_irrelevant(table, name, fields, needs_order, texts.codes)
        days, is_valid_date = fields.compute_days(needs_order & (order == "mdy"))
        is_valid &= is_valid_date
        seconds += days * _SECONDS_PER_DAY
    values = np.where(is_valid, seconds / _SECONDS_PER_DAY, np.nan)
    is_invalid = ~is_valid & ~is_missing
    notation = {"order": order} if order else {}
    return ParsedDates(values[texts.codes], notation, is_invalid[texts.codes])


def _cast_to_days(cells: Cells) -> Vector:
    """Convert a column that already has a temporal type."""
    if pa.types.is_date(cells.type):
        cells = cells.cast(pa.timestamp("ms"))
    ticks = cells.cast(pa.int32() if cells.type.bit_width == 32 else pa.int64())
    seconds = to_numpy(ticks.cast(pa.float64(), safe=False)) / _UNITS_PER_SECOND[cells.type.unit]
    return np.asarray(seconds / _SECONDS_PER_DAY)


def _choose_order(table: Table, fields: _Fields) -> str | None:
    """Return the order from the option, the column or the other columns."""
    return (
        table.options.date_order
        or fields.detect_order()
        or table.find_common_notation(_detect_order_if_dates)
    )


def _detect_order_if_dates(cells: Cells) -> str | None:
    if match_cells(cells[:20], r" *\d\d?[-/.]\d\d?[-/.]\d\d.*").any():
        return _Fields(encode_texts(cells).values, "date").detect_order()
    return None


def _check_order_is_irrelevant(
    table: Table, name: str, fields: _Fields, needs_order: Array, codes: Array
) -> None:
    is_ambiguous = needs_order & (fields.parse_field("first") != fields.parse_field("middle"))
    if is_ambiguous.any():
        problem = "could start with the day or the month; give --date-order dmy or --date-order mdy"
        raise table.make_cell_error(name, is_ambiguous[codes], problem)
