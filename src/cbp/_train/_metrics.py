"""Weighted metrics. With a matrix of targets, each is the mean over its columns.

`weights` has one positive weight per row, or is None. A constant prediction may be a single row.
"""

from typing import Any

import numpy as np

from cbp._util._arrays import Array, Vector

_MIN_PROBABILITY = 1e-15  # keeps the log loss finite


def compute_accuracy(actual: Array, predicted: Any, weights: Vector | None) -> float:
    return float(_average_rows(actual == predicted, weights).mean())


def compute_r2(y: Array, predicted: Array, weights: Vector | None) -> float:
    """A constant target scores 1 if it is predicted exactly, and otherwise 0."""
    errors = _average_rows((y - predicted) ** 2, weights)
    variances = _average_rows((y - _average_rows(y, weights)) ** 2, weights)
    ratios = np.divide(errors, variances, out=np.sign(errors), where=np.ptp(y, axis=0) > 0)
    return 1 - float(ratios.mean())


def compute_rmse(y: Array, predicted: Array, weights: Vector | None) -> float:
    return float(np.sqrt(_average_rows((y - predicted) ** 2, weights)).mean())


def compute_mae(y: Array, predicted: Array, weights: Vector | None) -> float:
    return float(_average_rows(np.abs(y - predicted), weights).mean())


def compute_log_loss(y: Array, probabilities: Array, weights: Vector | None) -> float:
    """`y` has class indices, or 0 or 1 for each label. An unknown class has probability 0."""
    if y.ndim == 2:
        likelihoods = np.where(y == 1, probabilities, 1 - probabilities)
    else:
        class_count = probabilities.shape[-1]
        indices = np.minimum(y, class_count - 1).astype(np.intp)
        rows = np.broadcast_to(probabilities, (len(y), class_count))
        likelihoods = np.where(y < class_count, rows[np.arange(len(y)), indices], 0)
    losses = -np.log(np.maximum(likelihoods, _MIN_PROBABILITY, dtype=np.float64))
    return float(_average_rows(losses, weights).mean())


def compute_auc(y: Array, probabilities: Array, weights: Vector | None) -> float | None:
    """Return the mean area under the ROC curve of each class or label against the rest.

    Only those with both positive and negative rows count. If there is none, the result is None.
    """
    row_weights = np.ones(len(y)) if weights is None else weights
    areas = []
    for index, scores in enumerate(probabilities.T):
        is_positive = y[:, index] == 1 if y.ndim == 2 else y == index
        if is_positive.any() and not is_positive.all():
            _, ranks = np.unique(scores, return_inverse=True)
            positives = np.bincount(ranks, row_weights * is_positive)
            negatives = np.bincount(ranks, row_weights * ~is_positive)
            lower_negatives = negatives.cumsum() - negatives / 2  # a tie counts as half
            areas.append((positives * lower_negatives).sum() / (positives.sum() * negatives.sum()))
    return float(np.mean(areas)) if areas else None


def _average_rows(values: Array, weights: Vector | None) -> Array:
    return np.asarray(np.average(values, axis=0, weights=weights))
