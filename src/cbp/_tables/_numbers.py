"""Parsing of numbers: decimal marks, thousands separators, currencies, percentages, booleans."""

import contextlib
import math
import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cbp._tables._cells import Cells, decode_categorical, is_ascii, is_text, match_cells, to_numpy
from cbp._tables._table import Table
from cbp._tables._texts import MISSING_MARKERS, EncodedTexts, encode_texts, match_markers
from cbp._util._arrays import Array, Vector

_CURRENCIES = "$€£¥₹₩₽"
_GROUP_SEPARATORS = " '\u2019"  # valid between thousands with either decimal mark
_THOUSANDS_SEPARATOR = {".": ",", ",": "."}  # by decimal mark
_MINUS_SIGN = "\u2212"
_BOOLEANS = {
    **dict.fromkeys(("true", "t", "yes", "y"), 1.0),
    **dict.fromkeys(("false", "f", "no", "n"), 0.0),
}
_HEAD_CELLS = 20
_MAX_NUMBER_LENGTH = 400
_DECIMAL_HINT = "give --decimal . or --decimal ,"


def _make_number_pattern(mark: str) -> str:
    """Return the pattern of a number with this decimal mark, valid in both Python and Arrow."""
    integers = [
        rf"[1-9]\d{{0,2}}(?:[{_THOUSANDS_SEPARATOR[mark]}]\d{{3}})+",
        rf"\d{{1,3}}(?:[{_GROUP_SEPARATORS}]\d{{3}})+",
        r"\d+",
    ]
    if mark == ".":
        integers.insert(0, r"[1-9]\d?(?:,\d\d)+,\d{3}")  # Indian grouping, as in 1,23,456
    unsigned = rf"(?:(?:{'|'.join(integers)})(?:[{mark}]\d+|\.)?|[{mark}]\d+)(?:[eE][+-]?\d+)?"
    currency = f"[{_CURRENCIES}] *"
    amount = rf"(?:{currency})?{unsigned}(?: ?[%{_CURRENCIES}])?"
    return rf"[+-]?{amount}|{currency}[+-]{unsigned}|(?:{currency})?\({amount}\)|{amount}-"


_PATTERNS = {mark: _make_number_pattern(mark) for mark in ".,"}
_MATCHERS = {mark: re.compile(pattern, re.ASCII).fullmatch for mark, pattern in _PATTERNS.items()}


class ParsedNumbers(NamedTuple):
    """A column parsed as numbers. A mask is None if it applies to no row."""

    values: Vector  # NaN where a cell is missing or invalid
    notation: dict[str, Any]  # the fields to store in the schema
    is_invalid: Array | None = None  # the cell is text that is neither a number nor missing
    is_percent: Array | None = None
    is_boolean: Array | None = None
    texts: EncodedTexts | None = None  # None if the column took a fast path


def is_number(cell: str) -> bool:
    """Return whether a cell is a number, with either decimal mark."""
    cell = unicodedata.normalize("NFKC", cell.strip()).replace(_MINUS_SIGN, "-")
    return len(cell) < _MAX_NUMBER_LENGTH and any(match(cell) for match in _MATCHERS.values())


def parse_float(text: str) -> float:
    """Parse a plain number with either decimal mark. Return NaN for any other text."""
    try:
        return float(text.replace(",", "."))
    except ValueError:
        return math.nan


def list_missing_codes(table: Table) -> list[float]:
    """Return the user's missing-value markers that are numbers, such as -999."""
    return list(filter(math.isfinite, map(parse_float, table.options.missing)))


def parse_numbers(
    table: Table, name: str, stored: Mapping[str, Any] | None = None
) -> ParsedNumbers:
    """Parse a whole column. `stored` is its schema from training, which resolves an ambiguity."""
    cells = decode_categorical(table.columns[name])
    if pa.types.is_temporal(cells.type):
        cells = cells.cast(pa.string())
    markers = [*MISSING_MARKERS, *table.options.missing]
    if not is_text(cells):
        numbers = _cast_typed_numbers(cells, table.decimal)
    elif (plain_numbers := _try_cast_text(cells, table.options.decimal, markers)) is not None:
        numbers = plain_numbers
    else:
        texts = encode_texts(cells)
        mark = _choose_decimal_mark(table, name, texts, stored)
        numbers = _parse_formatted_numbers(texts, mark, markers)
    for code in list_missing_codes(table):
        float32_code = float(np.float32(np.clip(code, -1e38, 1e38)))
        is_missing = np.isin(numbers.values, [code, float32_code])
        numbers = numbers._replace(values=np.where(is_missing, np.nan, numbers.values))
    return numbers


def check_numbers(table: Table, name: str, numbers: ParsedNumbers, hint: str) -> None:
    """Raise `ValueError` for an invalid or infinite cell. `hint` tells the user what to do."""
    if numbers.is_invalid is not None and numbers.texts is not None:
        text = numbers.texts.values[numbers.texts.codes[numbers.is_invalid.argmax()]].as_py()
        if is_number(text):  # with the other decimal mark
            hint = f"write the numbers one way, or {_DECIMAL_HINT}"
        raise table.make_cell_error(name, numbers.is_invalid, f"is not a number; {hint}")
    if (is_infinite := np.isinf(numbers.values)).any():
        raise table.make_cell_error(name, is_infinite, f"is not a finite number; {hint}")


def find_non_booleans(values: Vector) -> Array:
    """Return a mask of the values other than 0, 1 and NaN."""
    return np.asarray((values != 0) & (values != 1) & ~np.isnan(values))


def _contains_text(cells: Cells, text: str) -> bool:
    return bool(pc.any(pc.match_substring(cells, text)).as_py())


def _contains_separator(cells: Cells) -> bool:
    return _contains_text(cells, ".") or _contains_text(cells, ",")


def _normalize_cells(cells: Cells) -> Cells:
    """Return trimmed cells with ASCII digits, spaces and signs."""
    if not is_ascii(cells):
        cells = pc.replace_substring(pc.utf8_normalize(cells, "NFKC"), _MINUS_SIGN, "-")
    return pc.ascii_trim_whitespace(cells)


def _detect_decimal_mark(cells: Cells) -> str | None:
    """Return the mark under which more cells are numbers. 1,234 and 1.234 are valid with both."""
    head = cells[:_HEAD_CELLS].to_pylist()
    head = [cell.strip() for cell in head if cell and len(cell) < _MAX_NUMBER_LENGTH]
    counts = {mark: sum(map(bool, map(match, head))) for mark, match in _MATCHERS.items()}
    if counts["."] == counts[","] and _contains_separator(cells):
        cells = _normalize_cells(cells)
        counts = {mark: match_cells(cells, pattern).sum() for mark, pattern in _PATTERNS.items()}
    return None if counts["."] == counts[","] else max(counts, key=counts.__getitem__)


def _detect_decimal_mark_if_numeric(cells: Cells) -> str | None:
    head = [cell for cell in cells[:_HEAD_CELLS].to_pylist() if cell]
    return _detect_decimal_mark(cells) if 2 * sum(map(is_number, head)) > len(head) else None


def _choose_decimal_mark(
    table: Table, name: str, texts: EncodedTexts, stored: Mapping[str, Any] | None
) -> str | None:
    """Return the column's decimal mark, or None if no cell has a point or a comma.

    The evidence is, in order: the option, the column, the other columns, the stored schema, and
    the conventions of the delimiter and the currency.
    """
    if mark := table.options.decimal or _detect_decimal_mark(texts.values):
        return mark
    if not _contains_separator(texts.values):
        return None
    cells = _normalize_cells(texts.values)
    is_numeric = match_cells(cells, _PATTERNS["."])
    is_ambiguous = is_numeric & match_cells(cells, r".*[.,]\d{3}.*")
    if not is_ambiguous.any() or 2 * is_numeric.sum() < match_cells(cells, r".*[^ ].*").sum():
        return "."  # the mark changes no value, or the column is not numeric
    if mark := table.decimal or table.find_common_notation(_detect_decimal_mark_if_numeric):
        return mark
    separator = "," if "," in cells[int(is_ambiguous.argmax())].as_py() else "."
    if stored and (stored.get("decimal") == separator or stored.get("thousands")):
        return str(stored["decimal"])

    # No program writes 1.250 and 850 in one column, unless the separator is for thousands.
    has_trailing_zero = bool((is_ambiguous & match_cells(cells, r".*0\D*")).any())
    suggests_thousands = has_trailing_zero and bool((is_numeric & ~is_ambiguous).any())
    if separator == ".":
        is_version_1 = stored is not None and "magnitude" not in stored
        has_decimal_point = table.delimiter != ";" and (is_version_1 or not suggests_thousands)
    else:
        has_english_currency = bool(match_cells(cells, r"\W?[$£].*").any())
        has_decimal_point = has_english_currency or (
            table.delimiter in (",", None) and suggests_thousands
        )
    if has_decimal_point:
        return "."
    problem = f"has a {separator!r} that could mark decimals or thousands; {_DECIMAL_HINT}"
    raise table.make_cell_error(name, is_ambiguous[texts.codes], problem)


def _cast_typed_numbers(cells: Cells, decimal: str | None) -> ParsedNumbers:
    """Convert a column that already has a numeric or boolean type."""
    has_booleans = pa.types.is_boolean(cells.type)
    if has_booleans:
        cells = cells.cast(pa.int8())
    values = to_numpy(cells).astype(np.float64, copy=False)
    notation = {"decimal": decimal} if decimal else {}
    return ParsedNumbers(values, notation, is_boolean=~np.isnan(values) if has_booleans else None)


def _try_cast_text(cells: Cells, mark: str | None, markers: Sequence[str]) -> ParsedNumbers | None:
    """The fast path for text: return None unless every cell is a plain number or is missing."""
    head = [cell for cell in cells[:_HEAD_CELLS].to_pylist() if cell is not None]
    if all(cell.isdecimal() for cell in head):
        with contextlib.suppress(pa.ArrowInvalid):
            integers = cells.cast(pa.int64())
            return ParsedNumbers(to_numpy(integers.cast(pa.float64(), safe=False)), {})
    if any(math.isnan(parse_float(cell)) and cell.strip() not in markers for cell in head):
        return None
    mark = mark or _detect_decimal_mark(cells)
    if mark is None or (mark == "," and _contains_text(cells, ".")):
        return None
    cells = pc.ascii_trim_whitespace(cells)
    cells = pc.if_else(pc.is_in(cells, pa.array(markers, cells.type)), None, cells)
    if mark == ",":
        cells = pc.replace_substring(cells, ",", ".")
    try:
        return ParsedNumbers(to_numpy(cells.cast(pa.float64())), {"decimal": mark})
    except pa.ArrowInvalid:
        return None


def _parse_formatted_numbers(
    texts: EncodedTexts, mark: str | None, markers: Sequence[str]
) -> ParsedNumbers:
    """The general path: parse each distinct text, and expand the results to the rows."""
    # Accounting formats write zero as a dash.
    cells = pc.replace_substring_regex(_normalize_cells(texts.values), f"^[{_CURRENCIES}] *-$", "0")
    is_missing = match_markers(texts.values, markers)
    is_numeric = match_cells(cells, _PATTERNS[mark or "."]) & ~is_missing
    is_percent = is_numeric & to_numpy(pc.match_substring(cells, "%"))

    values = _parse_booleans(cells)
    values[is_missing] = np.nan
    is_boolean = ~np.isnan(values)
    values[match_cells(cells, r"(?i)[+-]?inf(?:inity)?") & ~is_missing] = np.inf
    values[is_numeric], notation = _parse_amounts(cells.filter(is_numeric), mark)
    values[is_percent] /= 100

    def expand_mask(mask: Array) -> Array | None:
        return mask.take(texts.codes) if mask.any() else None

    return ParsedNumbers(
        values.take(texts.codes),
        notation,
        is_invalid=expand_mask(np.isnan(values) & ~is_missing),
        is_percent=expand_mask(is_percent),
        is_boolean=expand_mask(is_boolean),
        texts=texts,
    )


def _parse_booleans(cells: Cells) -> Vector:
    """Return 1 for true, 0 for false, and NaN for any other text."""
    indices = pc.index_in(pc.ascii_lower(cells), pa.array(list(_BOOLEANS), cells.type))
    values: Vector = np.array([*_BOOLEANS.values(), np.nan])[to_numpy(indices.fill_null(-1))]
    is_initial = match_cells(cells, "[tfynTFYN]")
    initials = {text.lower() for text in cells.filter(is_initial).to_pylist()}
    if initials & {"t", "f"} and initials & {"y", "n"}:  # N and F in one column are categories
        values[is_initial] = np.nan
    return values


def _parse_amounts(amounts: Cells, mark: str | None) -> tuple[Vector, dict[str, Any]]:
    """Return the values and the notation of texts that match the pattern for `mark`."""
    digits = pc.utf8_trim(amounts, f"{_CURRENCIES}()+-% ")
    thousands_separator = _THOUSANDS_SEPARATOR[mark or "."]
    notation: dict[str, Any] = {"decimal": mark} if mark else {}
    if mark and _contains_text(pc.ascii_rtrim(digits, "."), thousands_separator):
        notation["thousands"] = True
    for separator in (thousands_separator, *_GROUP_SEPARATORS):
        digits = pc.replace_substring(digits, separator, "")
    magnitudes = to_numpy(pc.replace_substring(digits, ",", ".").cast(pa.float64()))
    signs = np.where(match_cells(amounts, r"\D*[-(].*|.*-"), -1, 1)
    return magnitudes * signs, notation
