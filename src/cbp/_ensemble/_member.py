"""The fit of one member on one fold, by Adam on a single thread."""

import math
import threading
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cbp._encoding import Encoding
from cbp._ensemble._folds import Fold, Rows
from cbp._ensemble._recipe import MemberKind
from cbp._functions import EXP_OUTPUT, SIGMOID_OUTPUT, SOFTMAX_OUTPUT
from cbp._network import Network
from cbp._objectives._objective import Objective
from cbp._optimize._epoch import OptimizerState, UpdateRule, run_epoch
from cbp._util._arrays import FLOAT32, Array

__all__ = ["Member", "MemberTrainer", "compute_logits"]

_FIRST_LAYER_SCALE, _LAST_LAYER_SCALE = 0.5, 0.1  # of the initial weights
# A segment is an epoch, or a part of a long one. Between segments the learning rate changes, the L1
# penalty applies, and a moving average of the weights is updated.
_MAX_SEGMENT_ROWS = 16_384
_AVERAGE_DECAY = 0.6
_VALIDATION_COUNT = 25  # in one fit
# The L1 penalty of a regression fades below this fraction of the initial cost, where it would
# otherwise limit a fit that has little noise.
_NOISY_COST_FRACTION = 0.2
# A fit has overfitted once the validation cost exceeds its minimum by these fractions of that
# minimum and of the initial cost, and has done so for as long as it took to reach it and then some.
_OVERFIT_OF_MINIMUM, _OVERFIT_OF_INITIAL, _OVERFIT_PROGRESS = 0.03, 0.01, 0.2
_BLOCK_VALUES = 1 << 18  # encoded values in memory at once


class Member(NamedTuple):
    theta: Array
    logits: Array  # of the fold's validation rows
    history: Array  # rows of the training cost and the latest validation cost
    best_progress: float  # the fraction of the schedule that precedes `theta`


class MemberTrainer:
    """Trains members of one kind. Several threads may call `train` concurrently."""

    def __init__(self, kind: MemberKind, net: Network, encoding: Encoding, rows: Rows) -> None:
        self._kind, self.net, self._encoding, self._rows = kind, net, encoding, rows
        self._objective = self._make_objective(rows)
        self._biases = compute_constant_logits(net, rows)
        self._rule = UpdateRule(
            method="adam",
            beta_2=0.95,
            weight_decay=kind.weight_decay,
            dropout=(kind.dropout,) * len(net.activation),
        )

    def train(self, fold: Fold, rng: np.random.Generator, stop_event: threading.Event) -> Member:
        """Return the averaged weights of the lowest validation cost, or else the last ones."""
        validation_rows = self._rows.select(fold.validation_indices)
        validation = self._make_objective(validation_rows) if len(validation_rows.y) else None
        theta = self._draw_weights(rng)
        average, state = theta.copy(), OptimizerState.create_initial(self._objective, self._rule)
        initial_cost = math.nan if validation is None else validation.cost(theta)
        best_theta, best_cost, best_progress = average, math.inf, 0.0
        history, validation_cost, seed = [], initial_cost, int(rng.integers(2**63))
        for index, (order, segment_count) in enumerate(self._iterate_segments(fold, rng)):
            if stop_event.is_set():
                break
            progress = index / segment_count
            cost = self._run_segment(theta, state, order, progress, initial_cost, seed)
            average += max(1 - _AVERAGE_DECAY, 1 / (index + 1)) * (theta - average)
            period = max(segment_count // _VALIDATION_COUNT, 1)
            if validation is not None and (segment_count - 1 - index) % period == 0:
                validation_cost = validation.cost(average)
                if validation_cost < best_cost:
                    best_theta, best_cost, best_progress = average.copy(), validation_cost, progress
            history.append((cost, validation_cost))
            margin = max(_OVERFIT_OF_MINIMUM * best_cost, _OVERFIT_OF_INITIAL * initial_cost)
            if (
                validation_cost > best_cost + margin
                and progress > 2 * best_progress + _OVERFIT_PROGRESS
            ):
                break
        logits = compute_logits(self.net, best_theta, self._encoding, validation_rows.X)
        return Member(
            best_theta,
            logits,
            np.reshape(history, (-1, 2)),
            1.0 if validation is None else best_progress,
        )

    def _iterate_segments(
        self, fold: Fold, rng: np.random.Generator
    ) -> Iterator[tuple[Array, int]]:
        """Yield the rows of each segment, with the number of segments in the whole fit."""
        kind, indices = self._kind, fold.get_training_indices(len(self._rows.y))
        part_count = math.ceil(len(indices) / max(_MAX_SEGMENT_ROWS, kind.batch_size))
        for _ in range(kind.epoch_count):
            rng.shuffle(indices)
            for part in np.array_split(indices, part_count) if part_count > 1 else [indices]:
                yield part, part_count * kind.epoch_count

    def _run_segment(
        self,
        theta: Array,
        state: OptimizerState,
        order: Array,
        progress: float,
        initial_cost: float,
        seed: int,
    ) -> float:
        """Update `theta` and `state`, and return the mean cost of the batches."""
        kind, net = self._kind, self.net
        rate = kind.learning_rate * (1 + math.cos(math.pi * progress)) / 2
        # Equal batches, since Adam would take a whole step on a last batch of a few rows.
        step_count = math.ceil(len(order) / kind.batch_size)
        batch_size = math.ceil(len(order) / step_count)
        cost, _ = run_epoch(
            self._objective,
            theta,
            state,
            self._rule,
            learning_rate=rate,
            batch_size=batch_size,
            order=order,
            seed=seed,
        )
        threshold = kind.l1_penalty * rate * step_count
        if not net._loss_record.is_classification and cost < _NOISY_COST_FRACTION * initial_cost:
            threshold *= math.sqrt(max(cost, 0) / (_NOISY_COST_FRACTION * initial_cost))
        if threshold:
            weights = theta[net.sizes[1] : (net.sizes[0] + 1) * net.sizes[1]]
            weights -= weights.clip(-threshold, threshold)
        return cost

    def _make_objective(self, rows: Rows) -> Objective:
        plain_net = Network([rows.X.shape[1], self.net.sizes[-1]], loss=self.net.loss)
        objective = Objective(plain_net, rows.X, rows.y, sample_weight=rows.weights, n_threads=1)
        return objective._encode(self.net, self._encoding)

    def _draw_weights(self, rng: np.random.Generator) -> Array:
        """Return weights that predict nearly the best constant."""
        theta = self.net.init(rng).astype(FLOAT32)
        matrices = self.net.reshape(theta)
        matrices[0][:, 1:] *= _FIRST_LAYER_SCALE
        matrices[-1] *= _LAST_LAYER_SCALE
        matrices[-1][:, 0] = self._biases
        return theta


def compute_constant_logits(net: Network, rows: Rows) -> Array:
    """Return the z that predicts the targets' means."""
    output_function, y = net._loss_record.output_function, rows.y
    if y.ndim == 1:
        means = np.bincount(y, rows.weights, net.sizes[-1]) / len(y)
    else:
        means = np.average(y, axis=0, weights=rows.weights)
    smoothed = (means * len(y) + 0.5) / (len(y) + 1)
    if output_function is SIGMOID_OUTPUT:
        return np.log(smoothed / (1 - smoothed))
    return np.log(smoothed) if output_function in (SOFTMAX_OUTPUT, EXP_OUTPUT) else means


def compute_logits(net: Network, theta: Array, encoding: Encoding, X: Array) -> Array:
    step = 1 + _BLOCK_VALUES // net.sizes[0]
    blocks = (encoding.apply(X[start : start + step]) for start in range(0, max(len(X), 1), step))
    return np.concatenate([net._logit_network.forward(theta, rows, n_threads=1) for rows in blocks])
