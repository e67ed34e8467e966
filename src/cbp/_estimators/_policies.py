"""scikit-learn's schedules, shuffling and stopping rule, as policies of the training loop."""

import math
from typing import NamedTuple

import numpy as np

from cbp._estimators._settings import FULL_BATCH_METHODS, Settings
from cbp._estimators._state import StoppingState
from cbp._estimators._validation import Validator
from cbp._estimators._weights import get_layer_views
from cbp._objectives._objective import Objective
from cbp._optimize._stop_reason import StopReason
from cbp._optimize._stopping import Iteration, StoppingRule
from cbp._util._arrays import Array

__all__ = ["AdaptiveSchedule", "InverseScalingSchedule", "NoImprovementRule", "RandomStateSampler"]

_MIN_ADAPTIVE_RATE = 1e-6


class InverseScalingSchedule(NamedTuple):
    """Decays the rate with the number of rows visited, `initial_sample_count` of them earlier."""

    initial_rate: float
    power: float
    initial_sample_count: int
    row_count: int

    def get_rate(self, epoch: int, epoch_count: int) -> float:
        sample_count = self.initial_sample_count + epoch * self.row_count
        rate: float = self.initial_rate / (sample_count + 1) ** self.power
        return rate


class AdaptiveSchedule(NamedTuple):
    """Divides the rate by 5 each time that `NoImprovementRule` would otherwise end the fit."""

    initial_rate: float
    stopping: StoppingState

    def get_rate(self, epoch: int, epoch_count: int) -> float:
        rate: float = self.initial_rate / 5**self.stopping.rate_reduction_count
        return rate

    def reduce_rate(self) -> bool:
        """Reduce the rate and return True, or return False if it has reached its minimum."""
        if self.get_rate(0, 0) <= _MIN_ADAPTIVE_RATE:
            return False
        self.stopping.rate_reduction_count += 1
        return True


class RandomStateSampler(NamedTuple):
    """Shuffles `order` in place, with the same random numbers as scikit-learn."""

    rng: np.random.RandomState
    order: Array
    shuffle: bool
    has_dropout: bool

    def draw_epoch(self, epoch: int) -> tuple[Array, int]:
        if self.shuffle:
            self.rng.shuffle(self.order)
        seed = int(self.rng.randint(2**63, dtype=np.uint64)) if self.has_dropout else 0
        return self.order, seed


class NoImprovementRule(StoppingRule[StoppingState]):
    """Ends a fit after more than `n_iter_no_change` iterations without an improvement by `tol`.

    It monitors the validation score under early stopping, and otherwise the training loss. Without
    early stopping, a full-batch solver applies its own convergence test instead.

    Attributes
    ----------
    losses, validation_losses, validation_scores
        The values of each iteration, as scikit-learn reports them.
    uses_early_stopping
        Whether the rule monitors the validation score and stores the best weights.
    adaptive_schedule
        If set, the rule reduces its rate instead of ending the fit, while that is possible.
    """

    def __init__(
        self,
        settings: Settings,
        objective: Objective,
        state: StoppingState,
        validator: Validator | None,
    ) -> None:
        self.state = state
        self.losses: list[float] = []
        self.validation_losses: list[float] = []
        self.validation_scores: list[float] = []
        self.uses_early_stopping = settings.early_stopping and validator is not None
        self.adaptive_schedule: AdaptiveSchedule | None = None
        self._can_stop = self.uses_early_stopping or settings.solver not in FULL_BATCH_METHODS
        self._settings = settings
        self._objective = objective
        self._validator = validator
        # scikit-learn reports the mean of the outputs' squared errors, but minimizes their sum.
        net = objective.net
        self._loss_divisor = net.sizes[-1] if net.loss == "squared_error" else 1

    def update(self, iteration: Iteration) -> StopReason | None:
        state, tol = self.state, self._settings.tol
        loss = iteration.cost
        if self._loss_divisor > 1:
            data_loss, penalty = iteration.cost_terms or self._split_cost(iteration)
            loss = data_loss / self._loss_divisor + penalty
        self.losses.append(loss)
        has_improved = loss <= state.best_loss - tol
        if loss < state.best_loss:
            state.best_loss = loss

        if self._validator is not None:
            validation_loss, score = iteration.validation_cost, iteration.validation_score
            self.validation_losses.append(validation_loss / self._loss_divisor)
            self.validation_scores.append(score)
            # The loss breaks ties: accuracy is constant while a rare class is never predicted.
            rank, best_rank = map(self._validator.discount_chance, (score, state.best_score))
            if self.uses_early_stopping:
                has_improved = score > -math.inf and (
                    rank >= best_rank + tol
                    or (rank == best_rank and validation_loss <= state.best_validation_loss - tol)
                )
            if (rank, -validation_loss) > (best_rank, -state.best_validation_loss):
                state.best_score, state.best_validation_loss = score, validation_loss
                state.best_theta = iteration.x.copy() if self.uses_early_stopping else None

        state.no_improvement_count = 0 if has_improved else state.no_improvement_count + 1
        if state.no_improvement_count <= self._settings.n_iter_no_change or not self._can_stop:
            return None
        if self.adaptive_schedule is not None and self.adaptive_schedule.reduce_rate():
            state.no_improvement_count = 0
            return None
        return StopReason.PATIENCE

    def format_progress(self, iteration: Iteration) -> str:
        """Return the progress bar's text for `iteration`, which `update` has received."""
        score = iteration.validation_score
        suffix = "" if self._validator is None else f", validation score={score:.6g}"
        return f"loss={self.losses[-1]:.6g}{suffix}"

    def _split_cost(self, iteration: Iteration) -> tuple[float, float]:
        """Return the loss and the penalty whose sum is `iteration.cost`."""
        objective = self._objective
        coefs, _ = get_layer_views(objective.net, iteration.x)
        squared_norm = sum(np.vdot(matrix, matrix) for matrix in coefs)
        penalty = float(objective._l2 * squared_norm / (2 * objective._total_weight))
        return iteration.cost - penalty, penalty
