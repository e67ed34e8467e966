"""Operations on a column of cells, which is an Arrow array."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cbp._util._arrays import Array

type Cells = Any  # a pyarrow.Array or pyarrow.ChunkedArray

TEXT_TYPES = (pa.string(), pa.large_string())


def is_text(cells: Cells) -> bool:
    return cells.type in TEXT_TYPES


def is_categorical(cells: Cells) -> bool:
    """Return whether the source declares the column as categorical."""
    return bool(pa.types.is_dictionary(cells.type))


def is_ascii(cells: Cells) -> bool:
    return bool(pc.all(pc.string_is_ascii(cells)).as_py())


def decode_categorical(cells: Cells) -> Cells:
    """Return the values of a categorical column, and any other column unchanged."""
    return cells.cast(cells.type.value_type) if is_categorical(cells) else cells


def to_numpy(cells: Cells) -> Array:
    if isinstance(cells, pa.ChunkedArray) and cells.num_chunks > 1:
        # NumPy concatenates, because Arrow's allocator reserves address space in 1 GB steps.
        return np.concatenate(list(map(to_numpy, cells.chunks)))
    return np.asarray(cells.to_numpy(zero_copy_only=False))


def match_cells(cells: Cells, pattern: str) -> Array:
    """Return a mask of the cells that fully match the regular expression `pattern`."""
    return to_numpy(pc.match_substring_regex(cells, f"^(?:{pattern})$").fill_null(False))
