"""Inference of one column's type from all of its values."""

import re
from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np

from cbp._schema import CYCLE_DAYS, Column, count_inputs
from cbp._tables._cells import is_categorical, is_text, match_cells
from cbp._tables._convert import MISSING_CATEGORY, check_percentages, convert_categories
from cbp._tables._dates import detect_temporal_type, get_declared_temporal_type, parse_dates
from cbp._tables._names import fold_text, make_default_name
from cbp._tables._numbers import ParsedNumbers, check_numbers, find_non_booleans, parse_numbers
from cbp._tables._table import Table
from cbp._tables._texts import MISSING_MARKERS, EncodedTexts, encode_texts, match_markers
from cbp._util._arrays import Array, Vector

_MAX_MAGNITUDE = 1e150  # the sum of squares in a standard deviation must stay finite
_MIN_SCALED_MAGNITUDE = 1e-20  # of a typical value
_MAX_SCALED_DEVIATION = 1e25  # keeps the largest value finite in float32
_MAX_CATEGORIES = 100
_MAX_DISCRETE_VALUES = 10  # a column with more distinct numbers is treated as a measurement
_SAMPLE_SIZE = 50_000
# With fewer missing values, a network would memorize those rows' targets through the indicator.
_MIN_INDICATOR_ROWS, _MIN_INDICATOR_FRACTION = 5, 0.05
_HINT = "correct the cell, name it with --missing, or give the column to --categorical or --ignore"
_ID_NAME = re.compile(
    r"(?i:(.*[\W_])?(id|no|nr)\.?|#|index|number|serial|row([\W_]?(id|names?|number))?|unnamed: 0)"
    r"|.*[a-z](I[dD]|No)"
)
_ALPHANUMERIC_CODE = r"[A-Za-z].*\d|\d+[A-Z-][A-Z\d-]*"
_NUMBER_WITH_UNIT = re.compile(r"[+-]?\d[\d.,]*+\s*+(?P<unit>[^\d\s.,]\S{0,9})")


class InferredColumn(NamedTuple):
    column: Column
    values: Array  # as `convert_column` returns them
    means: Sequence[float]  # the center of each input
    scale: float  # of the first input, and 0 if it is constant; other inputs are not scaled
    note: str | None = None


class ExcludedColumn(NamedTuple):
    reason: str  # completes "Excluded as ..."


type Inference = InferredColumn | ExcludedColumn


def infer_column(
    table: Table, name: str, rows: Array, forced_type: str | None, *, robust: bool = False
) -> Inference:
    """Infer a column's schema. Statistics and categories come from the training `rows` only.

    `forced_type` is "number" or "category" if the user specified it. With `robust`, numbers and
    dates are centered and filled at the median, and may get an indicator of missing values.
    """
    cells = table.columns[name]
    is_forced = forced_type is not None
    if forced_type == "category" or (not is_forced and is_categorical(cells)):
        return _infer_category(table, name, rows, is_declared=True)
    if temporal_type := get_declared_temporal_type(cells):
        return _infer_temporal(table, name, rows, temporal_type, None, robust=robust)
    if not is_forced and is_text(cells) and _has_digit_codes(table, name):
        return _infer_category(table, name, rows, is_declared=False)

    may_be_id = not is_forced and _has_id_name(table, name)
    numbers = parse_numbers(table, name)
    if not is_forced and numbers.texts is not None and numbers.is_invalid is not None:
        if temporal_type := detect_temporal_type(numbers.texts):
            return _infer_temporal(table, name, rows, temporal_type, numbers.texts, robust=robust)
        if may_be_id or not is_mostly_numeric(numbers):
            return _infer_category(table, name, rows, is_declared=False)
    return _infer_numeric(table, name, rows, numbers, may_be_id=may_be_id, robust=robust)


def drop_missing(values: Vector) -> Vector:
    return values[~np.isnan(values)] if np.isnan(values.sum()) else values


def is_mostly_numeric(numbers: ParsedNumbers) -> bool:
    """Return whether a column contains numbers or booleans, so that other text is an error."""
    if numbers.is_invalid is None or numbers.texts is None:
        return True
    is_numeric = ~np.isnan(numbers.values)
    if numbers.is_boolean is not None:  # among other words, N and F are not booleans
        is_numeric &= ~numbers.is_boolean
    number_count, invalid_count = int(is_numeric.sum()), int(numbers.is_invalid.sum())
    if len(np.unique(numbers.values[is_numeric])) <= _MAX_DISCRETE_VALUES:  # as in 1, 2, 3, "more"
        return number_count > invalid_count and invalid_count <= max(2, number_count // 10)

    is_invalid_text = np.zeros(len(numbers.texts.values), bool)
    is_invalid_text[numbers.texts.codes[numbers.is_invalid]] = True
    code_count = (is_invalid_text & match_cells(numbers.texts.values, _ALPHANUMERIC_CODE)).sum()
    if code_count > max(3, number_count // 50):  # such as ticket numbers, some with a prefix
        return False
    return number_count > min(invalid_count, 2 * int(is_invalid_text.sum()))


def make_numeric_column(table: Table, name: str, numbers: ParsedNumbers, hint: str) -> Column:
    """Validate the numbers, and return their schema with a `fill` of 0. `hint` ends any error."""
    check_numbers(table, name, numbers, hint)
    column: Column = {"name": name, "type": "number", "fill": 0.0}
    values = numbers.values
    if numbers.is_boolean is not None:
        if find_non_booleans(values).any():
            raise table.make_cell_error(name, numbers.is_boolean, f"is not a number; {hint}")
        column["type"] = "boolean"
    elif numbers.is_percent is not None:
        column["type"], values = "percent", values[numbers.is_percent]
    magnitude = float(max(np.fmax.reduce(values, initial=0), -np.fmin.reduce(values, initial=0)))
    if magnitude > _MAX_MAGNITUDE:
        is_too_large = np.abs(numbers.values) > _MAX_MAGNITUDE
        raise table.make_cell_error(name, is_too_large, f"exceeds the limit of {_MAX_MAGNITUDE}")
    column["magnitude"] = magnitude
    check_percentages(table, column, numbers)
    return cast(Column, column | numbers.notation)


def detect_missing_code(name: str, values: Vector) -> str | None:
    """Return a note if an extreme of `values` is frequent and far from all the others."""
    sample = _take_sample(values)
    for extreme in (sample.min(), sample.max()):
        is_extreme = sample == extreme
        if extreme == 0 or is_extreme.sum() < max(3, len(sample) // 500):
            continue
        others = np.unique(sample[~is_extreme])
        if len(others) <= _MAX_DISCRETE_VALUES:
            continue
        gap = np.abs(others - extreme).min()
        is_only_negative = extreme < 0 <= others[0]
        if gap > np.ptp(others) or (is_only_negative and gap > 10 * np.median(np.diff(others))):
            return (
                f"{name!r} is {extreme:g} in {is_extreme.mean():.1%} of the rows, far from its "
                f"other values. If that means missing, give --missing={extreme:.15g}."
            )
    return None


def _take_sample(values: Vector) -> Vector:
    return values[:: 1 + len(values) // _SAMPLE_SIZE]


def _has_id_name(table: Table, name: str) -> bool:
    is_unnamed_index = table.has_header and name == make_default_name(1)
    return is_unnamed_index or bool(_ID_NAME.fullmatch(name))


def _has_digit_codes(table: Table, name: str) -> bool:
    """Return whether a column has few digit strings, with leading zeros or declared as text."""
    head = [cell for cell in table.columns[name][:100].to_pylist() if cell]
    if not (table.has_declared_types or any(cell.startswith("0") for cell in head)):
        return False
    pattern = r"\d+" if table.has_declared_types else r"\d{3,}"
    if not all(re.fullmatch(pattern, cell) for cell in head):
        return False
    distinct_texts = encode_texts(table.columns[name]).values
    are_few = len(distinct_texts) <= min(_MAX_CATEGORIES, table.row_count // 2)
    return are_few and bool(match_cells(distinct_texts, f"{pattern}|").all())


def _infer_numeric(
    table: Table, name: str, rows: Array, numbers: ParsedNumbers, *, may_be_id: bool, robust: bool
) -> Inference:
    column = make_numeric_column(table, name, numbers, _HINT)
    present = drop_missing(numbers.values.take(rows))
    if not len(present):
        return ExcludedColumn("empty")
    if _is_constant(present):
        if column["type"] == "boolean" and len(present) < len(rows):  # such as "yes" or empty
            return _infer_category(table, name, rows, is_declared=True)
        if robust and _needs_indicator(len(present), len(rows)):  # only the indicator varies
            inferred = _add_statistics(column, numbers.values, present, len(rows), robust=True)
            return inferred._replace(scale=0)
        if table.has_header:
            return ExcludedColumn("constant")
        # Without a header the column stays, so that the inputs have the file's positions.
        column["fill"] = float(present[0])
        return InferredColumn(column, numbers.values, [column["fill"]], 0)
    if may_be_id and not (present % 1).any() and len(np.unique(present)) == len(present):
        return ExcludedColumn("IDs")
    note = detect_missing_code(name, present)
    inferred = _add_statistics(column, numbers.values, present, len(rows), robust=robust)
    return inferred._replace(note=note)


def _is_constant(values: Vector) -> bool:
    """Return whether the values differ only by rounding error, in float64 or float32."""
    low, high = values.min(), values.max()
    magnitude = max(-low, high)
    if high - low <= 1e-14 * magnitude:
        return bool(high - low < 1 or magnitude > 2**53)
    if magnitude < 1e-14:  # cancellation leaves few significant bits, unlike a small measurement
        return not (values * 2.0**62 % 1).any()
    return bool(high - low < min(5e-7 * magnitude, 1e-4) and len(np.unique(values)) <= 5)


def _add_statistics(
    column: Column, values: Vector, present: Vector, row_count: int, *, robust: bool
) -> InferredColumn:
    """Set the column's `fill` and `indicator`, and compute the standard deviation after filling.

    `present` has the non-missing values of the `row_count` training rows, and is overwritten.
    """
    center = float(np.median(present, overwrite_input=True) if robust else present.mean())
    column["fill"] = center
    present -= center
    variance = np.einsum("i,i", present, present) / row_count
    means = [center, *[0.0] * (count_inputs(column) - 1)]
    if not robust:
        return InferredColumn(column, values, means, float(np.sqrt(variance)))
    if _needs_indicator(len(present), row_count):
        column["indicator"] = True
        means.append(1 - len(present) / row_count)
    deviation = float(np.sqrt(variance - (present.sum() / row_count) ** 2))
    return InferredColumn(column, values, means, _limit_scale(deviation, present))


def _needs_indicator(present_count: int, row_count: int) -> bool:
    missing_count = row_count - present_count
    return missing_count >= min(_MIN_INDICATOR_ROWS, _MIN_INDICATOR_FRACTION * row_count)


def _limit_scale(deviation: float, centered: Vector) -> float:
    """Reduce a scale under which typical values would underflow float32, as beside 3.4e38."""
    magnitudes = np.abs(_take_sample(centered))
    is_tiny = magnitudes < _MIN_SCALED_MAGNITUDE * deviation
    tiny_magnitudes = magnitudes[is_tiny & (magnitudes > 0)]
    if 2 * len(tiny_magnitudes) <= np.count_nonzero(magnitudes):
        return deviation
    scale = float(np.median(tiny_magnitudes)) / _MIN_SCALED_MAGNITUDE
    return max(scale, deviation / _MAX_SCALED_DEVIATION)


def _infer_category(table: Table, name: str, rows: Array, *, is_declared: bool) -> Inference:
    texts = encode_texts(table.columns[name], merge_numbers=True)
    counts = np.bincount(texts.codes[rows], minlength=len(texts.values))
    if np.count_nonzero(counts) == 1:
        return ExcludedColumn("constant")
    counts[match_markers(texts.values, ["", *table.options.missing])] = 0
    distinct_count, present_count = np.count_nonzero(counts), counts.sum()
    if distinct_count == 0:
        return ExcludedColumn("empty")
    most_frequent = np.argsort(-counts, kind="stable")[: min(distinct_count, _MAX_CATEGORIES)]
    categories = sorted(texts.values.take(most_frequent).to_pylist())
    if not is_declared:
        _check_no_common_unit(table, name, categories)
        is_mostly_unique = distinct_count > 5 and 2 * distinct_count > present_count
        if is_mostly_unique or 10 * counts[most_frequent].sum() < present_count:
            return ExcludedColumn("IDs or free text")

    column: Column = {"name": name, "type": "category", "categories": categories}
    if present_count < len(rows):
        column["nullable"] = True
    indices = convert_categories(table, column, texts, report=False)
    offset = -MISSING_CATEGORY  # bincount needs nonnegative indices
    category_counts = np.bincount(indices.take(rows) + offset, minlength=offset + len(categories))
    note = _describe_similar_categories(name, categories)
    if len(categories) < distinct_count:
        note = f"Kept the {len(categories)} most frequent of {distinct_count:,} values of {name!r}."
    # One-hot inputs are only centered, because scaling would make a rare category large.
    return InferredColumn(column, indices, (category_counts[offset:] / len(rows)).tolist(), 1, note)


def _describe_similar_categories(name: str, categories: list[str]) -> str | None:
    """Report two spellings that may be one value. They stay distinct, as `A` and `a` must."""
    spellings: dict[str, str] = {}
    for category in categories:
        key = fold_text(category).rstrip(".")
        if (other := spellings.setdefault(key, category)) != category:
            return (
                f"{other!r} and {category!r} in {name!r} are separate categories; "
                "if they mean the same, spell them the same."
            )
    return None


def _check_no_common_unit(table: Table, name: str, categories: list[str]) -> None:
    """Raise `ValueError` for measurements such as "72 kg", which must not become categories."""
    matches = [
        _NUMBER_WITH_UNIT.fullmatch(text) for text in categories if text not in MISSING_MARKERS
    ]
    units = {match["unit"] if match else None for match in matches}
    if len(matches) > _MAX_DISCRETE_VALUES and len(units) == 1 and (unit := units.pop()):
        raise ValueError(
            f"{table.source_name}, column {name!r}: its numbers all end in {unit!r}; remove the "
            "unit, or give the column to --categorical or --ignore"
        )


def _infer_temporal(
    table: Table,
    name: str,
    rows: Array,
    column_type: str,
    texts: EncodedTexts | None,
    *,
    robust: bool,
) -> Inference:
    dates = parse_dates(table, name, column_type, texts=texts)
    if 10 * dates.is_invalid.sum() > table.row_count:
        return _infer_category(table, name, rows, is_declared=False)
    if dates.is_invalid.any():
        raise table.make_cell_error(name, dates.is_invalid, f"is not a {column_type}; {_HINT}")
    present = drop_missing(dates.values.take(rows))
    if not len(present):
        return ExcludedColumn("empty")
    if (span := float(np.ptp(present))) == 0:
        return ExcludedColumn("constant")
    if column_type == "date":
        cycles = _choose_date_cycles(present, span)
    else:
        is_time_of_day = present.min() >= 0 and present.max() < 1
        cycles = ["day"] if is_time_of_day and span > 0.5 else []
    column = {"name": name, "type": column_type, "fill": 0.0, "cycles": cycles} | dates.notation
    return _add_statistics(cast(Column, column), dates.values, present, len(rows), robust=robust)


def _choose_date_cycles(dates: Vector, span: float) -> list[str]:
    """Return the cycles that the dates span, sample densely enough, and vary within."""
    distinct = np.unique(_take_sample(dates), sorted=True)
    step = np.median(np.diff(distinct)) if len(distinct) > 1 else span
    return [
        cycle
        for cycle, period in CYCLE_DAYS.items()
        if span + step >= 0.98 * period
        and (step < period / 2 or cycle == "day")
        and np.ptp(distinct % period) > 1e-6
    ]
