"""Scoring a model on the held-out set."""

from typing import NamedTuple

import numpy as np

from cbp._model import Model
from cbp._train._metrics import (
    compute_accuracy,
    compute_auc,
    compute_log_loss,
    compute_mae,
    compute_r2,
    compute_rmse,
)
from cbp._train._prepare import Dataset, PreparedData
from cbp._util._arrays import Array, Examples

_MAX_PROBABILITIES = 1 << 24  # above this, log loss and AUC are estimated on a sample of the rows


class Evaluation(NamedTuple):
    actual: Array
    predicted: Array
    score: float | None  # accuracy or R2
    baseline: float | None  # the score of the best constant prediction for the training set
    metrics: dict[str, float]
    baseline_metrics: dict[str, float]


def evaluate_model(model: Model, data: PreparedData, n_threads: int | None) -> Evaluation:
    """Score a model that takes standardized inputs."""
    if data.held_out is None:
        return Evaluation(np.empty(0), np.empty(0), None, None, {}, {})
    X, y, weights = data.held_out
    predicted = model.predict(X, n_threads=n_threads)
    constant = _compute_constant_prediction(data)
    if model.classes is None or data.held_out_classes is None:
        values = predicted.reshape(y.shape)
        functions = {"rmse": compute_rmse, "mae": compute_mae}
        return Evaluation(
            y.reshape(predicted.shape),
            predicted,
            compute_r2(y, values, weights),
            compute_r2(y, constant, weights),
            {name: compute(y, values, weights) for name, compute in functions.items()},
            {name: compute(y, constant, weights) for name, compute in functions.items()},
        )

    if model.multilabel:
        actual = y.astype(int)
        baseline = compute_accuracy(y, constant > 0.5, weights)
    else:
        labels = data.held_out_classes
        if len(labels) > len(model.classes):  # labels only in the test table may be of any type
            labels, predicted = labels.astype(str), predicted.astype(str)
        actual = labels[y.astype(int)]
        baseline = compute_accuracy(y, constant.argmax(), weights)
    score = compute_accuracy(actual, predicted, weights)
    metrics = _score_probabilities(model, data.held_out, constant, n_threads)
    return Evaluation(actual, predicted, score, baseline, *metrics)


def predict_probabilities(model: Model, X: Examples, n_threads: int | None) -> Array:
    """Return probabilities that, unless the model is multilabel, sum to 1 in each row."""
    probabilities = model.predict_proba(X, n_threads=n_threads)
    if not model.multilabel and model.net.loss != "softmax":
        totals = probabilities.sum(axis=1, keepdims=True)
        probabilities = probabilities / np.where(totals > 0, totals, 1)
    return probabilities


def _compute_constant_prediction(data: PreparedData) -> Array:
    """Return the training set's class frequencies, or the mean of each target."""
    (_, y, weights), classes = data.training, data.target.classes
    if classes is None or data.target.multilabel:
        return np.asarray(np.average(y, axis=0, weights=weights))
    totals = np.bincount(y.astype(int), weights, len(classes))
    return np.asarray(totals / totals.sum())


def _score_probabilities(
    model: Model, held_out: Dataset, frequencies: Array, n_threads: int | None
) -> tuple[dict[str, float], dict[str, float]]:
    """Return the log loss and the AUC of the model, and those of the constant `frequencies`."""
    X, y, weights = held_out
    if len(y) > (max_row_count := _MAX_PROBABILITIES // len(frequencies)):
        rows = np.random.default_rng(0).choice(len(y), max_row_count, replace=False)
        X, y, weights = X[rows], y[rows], None if weights is None else weights[rows]
    probabilities = predict_probabilities(model, X, n_threads)
    metrics = {"log_loss": compute_log_loss(y, probabilities, weights)}
    baseline_metrics = {"log_loss": compute_log_loss(y, frequencies, weights)}
    if (auc := compute_auc(y, probabilities, weights)) is not None:
        metrics["auc"], baseline_metrics["auc"] = auc, 0.5
    return metrics, baseline_metrics
