"""Class labels: which values of a target column are classes, and their order and type."""

import re
from collections.abc import Collection

import numpy as np

from cbp._tables._cells import (
    Cells,
    decode_categorical,
    is_categorical,
    is_text,
    match_cells,
    to_numpy,
)
from cbp._tables._dates import get_declared_temporal_type
from cbp._tables._messages import format_list
from cbp._tables._names import fold_text
from cbp._tables._numbers import ParsedNumbers, parse_numbers
from cbp._tables._table import Table
from cbp._tables._texts import UNKNOWN_CATEGORY, encode_texts, match_categories
from cbp._util._arrays import Array, Vector

MAX_CLASSES = 2000


def read_labels(
    table: Table, name: str, numbers: ParsedNumbers, known_labels: Collection[str]
) -> tuple[Vector, Array]:
    """Return each row's class index, or NaN, and the sorted labels in their own type or spelling.

    `known_labels` are classes even if they are also markers of a missing value.
    """
    cells = decode_categorical(table.columns[name])
    if is_text(cells) or get_declared_temporal_type(cells):
        return _read_text_labels(table, name, numbers, known_labels)
    is_present = ~np.isnan(numbers.values)
    labels, indices = np.unique(to_numpy(cells.filter(is_present)), return_inverse=True)
    y = np.full(len(cells), np.nan)
    y[is_present] = indices
    is_dtype_declared = table.has_declared_types and table.has_header
    if labels.dtype.kind == "f" and not is_dtype_declared and not (labels % 1).any():
        return y, labels.astype(np.int64)
    return y, np.array(labels.tolist())


def match_labels(table: Table, name: str, classes: Array) -> tuple[Vector, Array]:
    """Return a test table's class indices, and `classes` followed by its unseen labels."""
    known_labels = list(map(str, classes.tolist()))
    y, labels = read_labels(table, name, parse_numbers(table, name), known_labels)
    indices = match_categories(list(map(str, labels.tolist())), known_labels)
    is_unseen = indices == UNKNOWN_CATEGORY
    if unseen_labels := labels[is_unseen].tolist():
        _check_spelling(table, unseen_labels, known_labels, are_all_unseen=bool(is_unseen.all()))
        table.notes.append(
            f"Classes only in {table.source_name} count as errors: {format_list(unseen_labels)}."
        )
    indices[is_unseen] = len(known_labels) + np.arange(len(unseen_labels))
    is_present = ~np.isnan(y)
    y[is_present] = indices[y[is_present].astype(int)]
    return y, np.array([*classes.tolist(), *unseen_labels], object)


def _check_spelling(
    table: Table, unseen_labels: list[object], known_labels: list[str], *, are_all_unseen: bool
) -> None:
    """Raise `ValueError` if the unseen labels are probably other spellings of known ones."""
    known_by_key = {_strip_punctuation(label): label for label in known_labels}
    similar = {
        label: known_by_key[key]
        for label in unseen_labels
        if (key := _strip_punctuation(str(label))) and key in known_by_key
    }
    if similar:
        unseen_labels, known_labels = list(similar), list(similar.values())
    if similar or are_all_unseen:
        raise ValueError(
            f"{table.source_name} has the labels {format_list(unseen_labels)}, but the training "
            f"rows have {format_list(known_labels)}: spell them the same way"
        )


def _strip_punctuation(label: str) -> str:
    """Return the case-folded label without enclosing quotes or final punctuation."""
    return re.sub(r"""^['"]|['".,;:!]+$""", "", fold_text(label))


def _read_text_labels(
    table: Table, name: str, numbers: ParsedNumbers, known_labels: Collection[str]
) -> tuple[Vector, Array]:
    encoded = encode_texts(table.columns[name], merge_numbers=True)
    if len(encoded.values) > 10 * MAX_CLASSES:  # the caller rejects these, so skip the sorting
        return encoded.codes.astype(np.float64), to_numpy(encoded.values)
    texts = encoded.values.to_pylist()
    values = np.zeros(len(texts))  # of each text: NaN if it is missing, and inf if it is a word
    values[encoded.codes] = numbers.values
    if numbers.is_invalid is not None:
        values[encoded.codes[numbers.is_invalid]] = np.inf
        known_labels = [*known_labels, *_list_plausible_markers(encoded.values)]
    if is_categorical(table.columns[name]):
        known_labels = texts
    always_labels = set(known_labels) - {"", *table.options.missing}

    order = [i for i, text in enumerate(texts) if text in always_labels or not np.isnan(values[i])]
    format_labels = {texts[i] for i in order}
    if missing_texts := sorted(set(texts) - format_labels - {""}):
        table.notes.append(f"In the target, {format_list(missing_texts)} counts as missing.")
    if "NA" in format_labels:
        table.notes.append("In the target, 'NA' is a class; --missing NA excludes it.")

    are_numbers = numbers.is_invalid is None and not np.isnan(values[order]).any()
    order.sort(key=lambda i: (values[i] if are_numbers else 0, texts[i]))
    class_indices = np.full(len(texts), np.nan)
    class_indices[order] = np.arange(len(order))
    are_plain_integers = are_numbers and all(
        abs(values[i]) < 2**53 and texts[i] == str(int(values[i])) for i in order
    )
    if are_plain_integers:
        return class_indices[encoded.codes], values[order].astype(np.int64)
    return class_indices[encoded.codes], np.array([texts[i] for i in order], object)


def _list_plausible_markers(texts: Cells) -> list[str]:
    """Return the missing-value markers that are plausible classes among these words.

    None is a common level, and among two-letter codes NA is North America or Namibia.
    """
    has_two_letter_codes = match_cells(texts, "[A-Z]{2}").sum() > 1
    return ["None", "NA"] if has_two_letter_codes else ["None"]
