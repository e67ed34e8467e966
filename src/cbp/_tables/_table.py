"""An in-memory table of cells, independent of its source."""

import re
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cbp._core import get_default_thread_count
from cbp._tables._cells import Cells, is_text
from cbp._tables._messages import format_list
from cbp._tables._names import make_default_name, make_name_finder
from cbp._tables._options import ReadOptions
from cbp._util._arrays import Array

_SAMPLE_CELLS = 1000  # per column, as evidence for the notation of the other columns
_MIN_PARALLEL_ROWS = 10_000

type ColumnKeys = Sequence[str | int]
type NotationDetector = Callable[[Cells], str | None]


@dataclass(kw_only=True)
class Table:
    """Columns of unparsed text, or of the type that their source declares."""

    columns: dict[str, Cells]
    #: Without a header the names are generated, and columns are matched by position.
    has_header: bool = True
    #: None if the source declares the column types.
    delimiter: str | None = None
    #: The decimal mark of the columns that the CSV parser converted.
    decimal: str | None = None
    #: The target columns, if the format distinguishes them from the features.
    target_names: list[str] | None = None
    #: A LIBSVM file's features, as a CSR matrix with the file's indices. `columns` has its label.
    sparse: Any = None
    #: Maps a row index to its line number, if the source has lines.
    find_line: Callable[[int], int] | None = None
    #: Messages for the user about what was skipped, excluded or filled.
    notes: list[str] = field(default_factory=list)
    source_name: str = "the data"
    options: ReadOptions = field(default_factory=ReadOptions)

    def __post_init__(self) -> None:
        self.row_count = len(next(iter(self.columns.values()), ()))
        self._source_rows: Array | None = None  # each row's original index, after filtering
        # Sampled here, because conversion removes columns from the table.
        self._samples = [cells[:_SAMPLE_CELLS] for cells in self.columns.values() if is_text(cells)]
        self._notations: dict[NotationDetector, str | None] = {}

    @property
    def has_declared_types(self) -> bool:
        return self.delimiter is None

    def find_common_notation(self, detect: NotationDetector) -> str | None:
        """Return what `detect` finds in the text columns' first cells, unless they disagree."""
        if detect not in self._notations:
            notations = set(map(detect, self._samples)) - {None}
            self._notations[detect] = notations.pop() if len(notations) == 1 else None
        return self._notations[detect]

    def filter_rows(self, mask: Array) -> None:
        """Remove the rows where `mask` is false."""
        if mask.all():
            return
        rows = np.flatnonzero(mask)
        for name, cells in self.columns.items():  # in place, to copy one column at a time
            self.columns[name] = cells.filter(mask)
        self.sparse = None if self.sparse is None else self.sparse[rows]
        self._source_rows = rows if self._source_rows is None else self._source_rows[rows]
        self.row_count = len(rows)

    def map_in_parallel[T, R](self, function: Callable[[T], R], items: Iterable[T]) -> list[R]:
        """Apply `function` to each item, on a thread pool if the table is large."""
        worker_count = self.options.n_threads or get_default_thread_count()
        if worker_count == 1 or self.row_count < _MIN_PARALLEL_ROWS:
            return list(map(function, items))
        with ThreadPoolExecutor(worker_count) as pool:
            return list(pool.map(function, items))

    def make_cell_error(self, name: str, is_invalid: Array, problem: str) -> ValueError:
        """Return an error for the first invalid cell of a column. `problem` follows its value."""
        row = int(is_invalid.argmax())
        cell = str(self.columns[name][row].as_py()).strip()
        source_row = row if self._source_rows is None else int(self._source_rows[row])
        location = f"{self.source_name}, column {name!r}, row {source_row + 1}"
        if self.find_line is not None:
            location += f" (line {self.find_line(source_row)})"
        return ValueError(f"{location}: {cell!r:.60} {problem}")

    def list_used_columns(self) -> list[str]:
        """Return the names, without the empty, unnamed columns that trailing delimiters create."""
        names = list(self.columns)
        while names and names[-1] == make_default_name(len(names)):
            if self.columns[names[-1]].null_count < self.row_count:
                break
            names.pop()
        return names

    def find_columns(self, keys: ColumnKeys) -> list[str]:
        """Return the names of the columns that `keys` select, without duplicates.

        A key is a name, a position (1 is the first and -1 the last), or a comma-separated list of
        those. A string is tried as a name first, and an integer as a position first.
        """
        if not keys:
            return []
        names, find_name = list(self.columns), make_name_finder(self.columns)
        selected = []
        for key in keys:
            is_string = isinstance(key, str)
            if find_name(str(key)) and (is_string or not self.has_header):
                parts = [str(key)]
            else:
                parts = [part.strip() for part in str(key).split(",") if part.strip()]
            for part in parts:
                name = find_name(part) if is_string else None
                selected.append(name or self._find_column_by_position(part, names))
        return list(dict.fromkeys(selected))

    def _find_column_by_position(self, key: str, names: list[str]) -> str:
        """A key that is not a valid position may still be a name, such as the integer 2021."""
        if re.fullmatch(r"-?\d+", key) and 1 <= abs(position := int(key)) <= len(names):
            return names[position - 1 if position > 0 else position]
        if key in self.columns:
            return key
        if self.has_header:
            hint = f"its columns are {format_list(names, 12)}"
        else:
            hint = f"give a position from 1 to {len(names)}"
        raise ValueError(f"{self.source_name} has no column {key!r}: {hint}")
