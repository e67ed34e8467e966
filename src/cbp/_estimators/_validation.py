"""The validation set: splitting it from the training rows, and scoring weights on it."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from sklearn.model_selection import train_test_split

from cbp._functions import LOSS_TABLE
from cbp._model import choose_classes
from cbp._network import Network
from cbp._objectives._objective import Objective
from cbp._objectives._targets import check_sample_weight
from cbp._util._arrays import Array, compute_checksum

__all__ = ["Rows", "Validator", "split_rows"]

_CHUNK_BYTES = 4 << 20  # the maximum size of a copied chunk of X
# If one class has this fraction of the rows, beating it by this many rows may be chance.
_MAJORITY_FRACTION, _CHANCE_ROW_COUNT = 0.9, 2


class Rows(NamedTuple):
    """A data set. Unless it has `indices`, its fields are arguments for `Objective`."""

    X: Any  # an array or a CSR matrix
    y: Array  # a vector of class indices, or one column per output
    weights: Array | None
    indices: Array | None = None  # the rows of X that `y` and `weights` describe; None for all

    def select_rows(self, indices: Array) -> Rows:
        """Return a subset. Its rows of `X` are copied only if they fit in one chunk."""
        is_small = len(indices) <= self._get_chunk_row_count()
        indices = indices if is_small else np.sort(indices)  # sequential reads are fastest
        y, weights = self.y[indices], None if self.weights is None else self.weights[indices]
        return Rows(self.X[indices], y, weights) if is_small else Rows(self.X, y, weights, indices)

    def iterate_chunks(self) -> Iterator[Rows]:
        """Yield the rows in chunks that have no `indices`."""
        if self.indices is None:
            yield self
            return
        step = self._get_chunk_row_count()
        for start in range(0, len(self.indices), step):
            chunk = slice(start, start + step)
            weights = None if self.weights is None else self.weights[chunk]
            yield Rows(self.X[self.indices[chunk]], self.y[chunk], weights)

    def compute_total_weight(self) -> float:
        return len(self.y) if self.weights is None else float(self.weights.sum())

    def compute_fingerprint(self) -> tuple[int, ...]:
        """Return checksums of a sample of `X`, of the targets and of the weights."""
        sample = self.X[:: 1 + self.X.shape[0] // 64]
        values = sample if isinstance(sample, np.ndarray) else sample.data
        arrays = (values, self.y, self.weights)
        return tuple(compute_checksum(array) for array in arrays if array is not None)

    def _get_chunk_row_count(self) -> int:
        X = self.X
        byte_count = X.nbytes if isinstance(X, np.ndarray) else X.data.nbytes + X.indices.nbytes
        return max(1, int(_CHUNK_BYTES * X.shape[0] / max(byte_count, 1)))


def split_rows(y: Array, fraction: float, rng: np.random.RandomState) -> tuple[Array, Array]:
    """Return the training and validation indices, stratified if every class is large enough."""
    validation_count = math.ceil(fraction * len(y))
    if validation_count < 2:
        raise ValueError(
            "The validation set is too small. Increase 'validation_fraction' or the size of "
            f"your dataset, which has n_samples={len(y)}."
        )
    if validation_count == len(y):
        raise ValueError(f"validation_fraction={fraction} leaves none of {len(y)} rows to train on")
    labels = None
    if y.ndim == 1:
        counts = np.unique(y, return_counts=True)[1]
        if counts.min() > 1 and len(counts) <= min(validation_count, len(y) - validation_count):
            labels = y
    training_indices, validation_indices = train_test_split(
        np.arange(len(y)), test_size=validation_count, stratify=labels, random_state=rng
    )
    return training_indices, validation_indices


class Validator:
    """Maps weights to their loss and score on the validation set `rows`.

    The score is accuracy or R^2, as in scikit-learn, whose own metrics spend longer validating
    their arguments than a small epoch takes. R^2 favors the mean, so the robust losses are scored
    by D^2: the fraction by which the loss is below that of a constant prediction.
    """

    def __init__(self, training_objective: Objective, rows: Rows) -> None:
        self._objective = None  # if `rows` has indices, each chunk gets one when it is read
        try:
            if rows.indices is None:
                self._objective = training_objective.on(rows.X, rows.y, rows.weights)
            elif rows.weights is not None:
                check_sample_weight(rows.weights, len(rows.y))
        except ValueError as error:
            raise ValueError(f"in the validation rows, {error}") from None
        self._training_objective = training_objective
        self._rows = rows
        self._net = training_objective.net
        loss = LOSS_TABLE[self._net.loss]
        self._is_classification, self._is_robust = loss.is_classification, loss.is_robust
        self._baseline: Any = None  # the error of a constant regression
        self._majority_accuracy = 0.0  # of always predicting the most frequent class
        if rows.y.ndim == 1:
            is_majority = rows.y == np.bincount(rows.y, rows.weights).argmax()
            self._majority_accuracy = float(np.average(is_majority, weights=rows.weights))
        if self._is_robust:
            self._baseline = self._compute_loss(_make_constant_weights(self._net, rows))
        elif not self._is_classification:
            self._baseline = self._compute_mse(np.average(rows.y, axis=0, weights=rows.weights))

    def __call__(self, theta: Array) -> tuple[float, float]:
        y, weights = self._rows.y, self._rows.weights
        loss = self._compute_loss(theta)
        if not math.isfinite(loss):
            return math.inf, -math.inf
        if self._is_robust:
            return loss, _compute_explained_fraction(np.array([loss]), np.array([self._baseline]))
        dtype, n_threads = self._training_objective.dtype, self._training_objective.n_threads
        net = self._net._logit_network if self._is_classification else self._net
        outputs = (
            net._predict(theta, X, None, dtype, n_threads) for X, *_ in self._rows.iterate_chunks()
        )
        try:
            if not self._is_classification:
                errors = self._compute_mse(np.concatenate(list(outputs)))
                return loss, _compute_explained_fraction(errors, self._baseline)
            is_correct = np.concatenate([choose_classes(z, y.ndim == 2) for z in outputs]) == y
        except OverflowError:
            return loss, -math.inf
        is_row_correct = is_correct.all(axis=1) if y.ndim == 2 else is_correct
        return loss, float(np.average(is_row_correct, weights=weights))

    def discount_chance(self, score: float) -> float:
        """Return `score`, or the majority class's accuracy if the excess over it may be chance."""
        majority = self._majority_accuracy
        excess_row_count = (score - majority) * len(self._rows.y)
        is_insignificant = 0 < excess_row_count < _CHANCE_ROW_COUNT + 0.5
        return majority if majority >= _MAJORITY_FRACTION and is_insignificant else score

    def _compute_loss(self, theta: Array) -> float:
        if self._objective is not None:
            return self._objective.cost(theta)
        total_weight, make_objective = (
            self._rows.compute_total_weight(),
            self._training_objective.on,
        )
        return sum(
            weight / total_weight * make_objective(chunk.X, chunk.y, chunk.weights).cost(theta)
            for chunk in self._rows.iterate_chunks()
            if (weight := chunk.compute_total_weight())
        )

    def _compute_mse(self, prediction: Array) -> Array:
        errors = np.subtract(self._rows.y, prediction, dtype=np.float64)
        return np.asarray(np.average(errors * errors, axis=0, weights=self._rows.weights))


def _make_constant_weights(net: Network, rows: Rows) -> Array:
    """Return weights that predict the targets' median, or the quantile loss's quantile."""
    theta = np.zeros(net.n_params)
    quantile = net.quantile if net.loss == "quantile" else 0.5
    weights = np.ones(len(rows.y)) if rows.weights is None else rows.weights
    for output, values in enumerate(rows.y.T):
        order = values.argsort()
        cumulative_weights = weights[order].cumsum()
        rank = cumulative_weights.searchsorted(quantile * cumulative_weights[-1])
        net.reshape(theta)[-1][output, 0] = values[order[rank]]
    return theta


def _compute_explained_fraction(errors: Array, baselines: Array) -> float:
    """Return the mean of 1 - error / baseline. A constant target scores 1 if exact, else 0."""
    ratios = np.divide(errors, baselines, out=np.sign(errors), where=baselines > 0)
    return 1 - float(ratios.mean())
