"""Permutation importance of a table's columns, on a sample of the held-out rows."""

import functools
from collections.abc import Callable

import numpy as np

from cbp._model import Model
from cbp._schema import Column, count_inputs
from cbp._train._metrics import compute_log_loss, compute_rmse
from cbp._train._prepare import Dataset, PreparedData
from cbp._train._score import predict_probabilities
from cbp._train._settings import FitSettings
from cbp._util._arrays import Array

# The number of predictions over all columns is limited, so that they cost a small part of the fit.
_PREDICTIONS_PER_TRAINING_ROW = 5
_MIN_PREDICTION_LIMIT = 10_000
_MIN_ROWS_PER_COLUMN = 20
_MAX_ROWS_PER_COLUMN = 1000


def defer_importance(
    model: Model, data: PreparedData, settings: FitSettings
) -> Callable[[], dict[str, float]]:
    """Return a function that computes the importance. `model` takes standardized inputs.

    The function references a copy of the sampled rows, and none of the other data.
    """
    columns = data.preparation["columns"]
    if data.held_out is None or not columns:
        return dict
    X, y, weights = data.held_out
    limit = max(_PREDICTIONS_PER_TRAINING_ROW * len(data.training.y), _MIN_PREDICTION_LIMIT)
    row_count = min(limit // len(columns), _MAX_ROWS_PER_COLUMN)
    if row_count < _MIN_ROWS_PER_COLUMN or len(y) < 2:
        return dict

    rng = np.random.default_rng(settings.seed)
    rows = rng.choice(len(y), min(row_count, len(y)), replace=False)
    repeat_count = row_count // len(rows)  # a small held-out set is shuffled several times
    permutation = np.concatenate([rng.permutation(len(rows)) for _ in range(repeat_count)])
    rows = np.tile(rows, repeat_count)
    sample = Dataset(X[rows], y[rows], None if weights is None else weights[rows])
    return functools.partial(
        _compute_importance, model, sample, permutation, columns, settings.n_threads
    )


def _compute_importance(
    model: Model, sample: Dataset, permutation: Array, columns: list[Column], n_threads: int | None
) -> dict[str, float]:
    """Return the increase in error when all inputs of a column are permuted together."""
    X, y, weights = sample.X.copy(), sample.y, sample.weights

    def compute_error() -> float:
        if model.classes is None:
            return compute_rmse(y, model.predict(X, n_threads=n_threads).reshape(y.shape), weights)
        return compute_log_loss(y, predict_probabilities(model, X, n_threads), weights)

    original_error, start = compute_error(), 0
    increases = {}
    for column in columns:
        inputs = slice(start, start + count_inputs(column))
        X[:, inputs] = sample.X[permutation, inputs]
        increases[column["name"]] = compute_error() - original_error
        X[:, inputs] = sample.X[:, inputs]
        start = inputs.stop
    return dict(sorted(increases.items(), key=lambda item: -item[1]))
