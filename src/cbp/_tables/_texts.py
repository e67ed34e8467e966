"""Text columns: dictionary encoding, missing-value markers, and matching of categories."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cbp._tables._cells import Cells, decode_categorical, is_ascii, to_numpy
from cbp._tables._names import fold_text
from cbp._util._arrays import Array

#: Markers of a missing number, boolean or date. In a category column they are ordinary values.
MISSING_MARKERS = (
    *("NA", "N/A", "n/a", "na", "NaN", "nan", "NAN", "NULL", "null", "None", "?", "", "."),
    *("<NA>", "NaT", "\\N", "#N/A", "#DIV/0!", "#NUM!", "#VALUE!"),
)
#: The index of a text that matches no category.
UNKNOWN_CATEGORY = -1


class EncodedTexts(NamedTuple):
    """A column's distinct, trimmed texts, and each row's index into them. A null is ""."""

    values: Cells
    codes: Array


def encode_texts(cells: Cells, *, merge_numbers: bool = False) -> EncodedTexts:
    """Dictionary-encode a column. With `merge_numbers`, 2 and 2.0 share the first spelling."""
    encoded = decode_categorical(cells).dictionary_encode(null_encoding="encode")
    if isinstance(encoded, pa.ChunkedArray):
        encoded = encoded.combine_chunks()
    values = pc.utf8_trim_whitespace(encoded.dictionary.cast(pa.large_string()).fill_null(""))
    if not is_ascii(values):
        values = pc.utf8_normalize(values, "NFC")
    keys = values
    if merge_numbers:
        keys = pc.replace_substring_regex(values, r"^(-?\d+)[.,]0+$", r"\1")
    # Normalization can make values equal, so they are encoded again. Codes are assigned in order
    # of first occurrence, so a first occurrence is where their running maximum increases.
    merged_codes = to_numpy(keys.dictionary_encode().indices)
    first_indices = np.flatnonzero(np.diff(np.maximum.accumulate(merged_codes), prepend=-1))
    return EncodedTexts(values.take(first_indices), merged_codes.take(to_numpy(encoded.indices)))


def match_markers(texts: Cells, markers: Sequence[str]) -> Array:
    """Return a mask of the texts that equal one of `markers`."""
    return to_numpy(pc.is_in(texts, pa.array(markers, texts.type)))


def match_categories(texts: Sequence[str], categories: Sequence[str]) -> Array:
    """Return each text's index in `categories`, or `UNKNOWN_CATEGORY`.

    A text matches the identical category, or else the only category with the same value.
    """
    index_by_text = {category: index for index, category in enumerate(categories)}
    index_by_value: dict[object, int] = {}
    for index, value in enumerate(map(_parse_category, categories)):
        index_by_value[value] = UNKNOWN_CATEGORY if value in index_by_value else index

    def find_index(text: str) -> int:
        if text in index_by_text:
            return index_by_text[text]
        return index_by_value.get(_parse_category(text), UNKNOWN_CATEGORY)

    return np.fromiter(map(find_index, texts), np.int32, len(texts))


def _parse_category(text: str) -> object:
    """Return a value that is equal for 2, 02 and 2.0; for TRUE, true and 1; and for any case."""
    folded = fold_text(text)
    if match := re.fullmatch(r"([+-]?\d{1,100})([.,]0{0,2})?", folded):
        return int(match[1])  # exact, because a code may have more digits than a float
    if re.fullmatch(r"[+-]?(\d*[.,])?\d+(e[+-]?\d+)?", folded):
        return float(folded.replace(",", "."))
    return {"true": 1, "false": 0}.get(folded, folded)
