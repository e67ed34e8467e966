"""The training rows of an ensemble, and their division into folds."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cbp._ensemble._recipe import FOLD_COUNT
from cbp._util._arrays import Array, Vector

__all__ = ["Fold", "Rows", "make_folds"]

_MAX_VALIDATION_ROWS = 10_000  # of each fold: more would add time, and no precision that matters
_MIN_ROWS_FOR_VALIDATION = 20  # with fewer, leaving a row out can change the answer, as in XOR


class Rows(NamedTuple):
    X: Array  # float32 and row-major
    y: Array  # a vector of class indices, or one column per output
    weights: Vector | None  # positive, with a mean of 1

    def select(self, indices: Array) -> Rows:
        return Rows(
            self.X[indices],
            self.y[indices],
            None if self.weights is None else self.weights[indices],
        )

    def select_validation(self, folds: Sequence[Fold]) -> Rows:
        return self.select(np.concatenate([fold.validation_indices for fold in folds]))

    def compute_squared_error(self, predictions: Array | float) -> float:
        """Return the weighted mean over the rows of a regression's summed squared errors."""
        return float(np.average(np.square(predictions - self.y).sum(axis=1), weights=self.weights))

    def expand_targets(self, output_count: int) -> Array:
        """Return float64 targets with one column per output."""
        y = self.y if self.y.ndim == 2 else self.y[:, None] == np.arange(output_count)
        return y.astype(np.float64)


class Fold(NamedTuple):
    validation_indices: Array  # empty for a table that is too small

    def get_training_indices(self, row_count: int) -> Array:
        return np.delete(np.arange(row_count, dtype=np.int64), self.validation_indices)


def make_folds(y: Array, count: int, rng: np.random.Generator) -> list[Fold]:
    """Return validation sets, stratified by the first target, in disjoint runs of `FOLD_COUNT`."""
    if len(y) < _MIN_ROWS_FOR_VALIDATION:
        return [Fold(np.arange(0))] * count
    folds: list[Fold] = []
    while len(folds) < count:
        indices = rng.choice(len(y), min(len(y), FOLD_COUNT * _MAX_VALIDATION_ROWS), replace=False)
        indices = indices[y.reshape(len(y), -1)[indices, 0].argsort(kind="stable")]
        folds += [Fold(np.sort(indices[start::FOLD_COUNT])) for start in range(FOLD_COUNT)]
    return folds[:count]
