"""Splitting the rows into training, validation and held-out sets."""

from typing import NamedTuple

import numpy as np

from cbp._util._arrays import Array

# With fewer rows, a validation set is too noisy for early stopping and costs too much data.
_MIN_ROWS_FOR_VALIDATION = 2000
_MAX_VALIDATION_ROWS = 20_000
_VALIDATION_FRACTION = 0.1


class RowSplit(NamedTuple):
    """The ascending row indices of each set."""

    training: Array
    validation: Array
    held_out: Array


def split_rows(y: Array, holdout: float, seed: int, *, allow_validation: bool) -> RowSplit:
    """Split the rows of `y`. `holdout` is the held-out fraction, which may be 0."""
    if len(y) < 2:
        raise ValueError(f"there are too few rows to train on: {len(y)}")
    rng = np.random.default_rng(seed)
    training = np.arange(len(y))
    validation = held_out = np.arange(0)
    if holdout > 0:
        training, held_out = _split_off(y, training, holdout, rng)
    if allow_validation and len(training) >= _MIN_ROWS_FOR_VALIDATION:
        fraction = min(_VALIDATION_FRACTION, _MAX_VALIDATION_ROWS / len(training))
        training, validation = _split_off(y, training, fraction, rng)
    return RowSplit(training, validation, held_out)


def _split_off(
    y: Array, rows: Array, fraction: float, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Return the remaining `rows` and a random `fraction` of them.

    A vector `y` has class indices: the sample is then stratified, and each class keeps a row.
    """
    sample_size = max(2, round(fraction * len(rows)))
    if y.ndim == 2:
        candidates = rng.choice(rows, min(sample_size, len(rows)), replace=False, shuffle=False)
    else:
        shuffled = rng.permutation(rows)
        classes = y[shuffled].astype(np.int16)
        order = classes.argsort(kind="stable")
        repeats_class = np.diff(classes[order]) == 0  # false for the first row of each class
        candidates = shuffled[order][1:][repeats_class]
    if len(candidates) < sample_size or len(rows) - sample_size < 2:
        raise ValueError(
            f"there are too few rows to train on and hold some out: {len(rows)}; "
            "--holdout 0 trains on every row"
        )
    evenly_spaced = ((np.arange(sample_size) + 0.5) * len(candidates) / sample_size).astype(int)
    is_sampled = np.zeros(len(y), bool)
    is_sampled[candidates[evenly_spaced]] = True
    return rows[~is_sampled[rows]], rows[is_sampled[rows]]
