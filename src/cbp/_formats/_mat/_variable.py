"""One variable of a .mat file, whatever the file's format."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from cbp._util._arrays import Array, is_sparse

__all__ = ["TEXT_KINDS", "Variable"]

TEXT_KINDS = ("char", "cell")
_MAX_VALUES = 1 << 32
_MAX_SPARSE_VALUES = 1 << 28  # zeros included, since the matrix is converted to dense


class Variable(NamedTuple):
    """A lazy variable. Its size is checked before `load` runs, since a file can declare any."""

    name: str
    kind: str  # "numeric", "logical", "sparse", "char", "cell", or a class that cbp does not read
    shape: tuple[int, ...]
    load: Callable[[], Any]  # an array, a sparse matrix, or a list of strings, or None

    @classmethod
    def from_value(cls, name: str, value: Any) -> Variable:
        if not is_sparse(value) and value.dtype.kind in "US":
            return cls(name, "char", value.shape, value.astype(str).ravel().tolist)
        return cls(name, "sparse" if is_sparse(value) else "numeric", value.shape, lambda: value)

    def read_numbers(self, max_values: int = _MAX_VALUES, *, allow_sparse: bool = True) -> Array:
        """Return the values as a dense array."""
        if self.kind not in ("numeric", "logical", *(["sparse"] if allow_sparse else [])):
            raise ValueError(f"{self.name} must be a full matrix of numbers, not a {self.kind} one")
        if self.kind != "numeric":  # a logical matrix may be sparse too
            max_values = min(max_values, _MAX_SPARSE_VALUES)
        if not 0 < math.prod(self.shape) <= max_values:
            raise ValueError(
                f"{self.name} has shape {self.shape}: it must hold 1 to {max_values:,} values"
            )
        value = self.load()
        array = value.toarray() if is_sparse(value) else np.asarray(value)
        return array.astype(bool) if self.kind == "logical" else array

    def read_texts(self) -> list[str]:
        """Return the rows of a character matrix, or the strings in a cell array."""
        texts: list[str] | None = self.load() if self.kind in TEXT_KINDS else None
        if texts is None:
            raise ValueError(f"{self.name} must be a string or a cell array of strings")
        return texts
