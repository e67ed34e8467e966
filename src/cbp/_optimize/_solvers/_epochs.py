"""The solver whose step is one compiled epoch. `minimize` and the estimators share it."""

import math
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from cbp._objectives._objective import Objective
from cbp._optimize._epoch import OptimizerState, UpdateRule, run_epoch
from cbp._optimize._schedules import Schedule
from cbp._optimize._solver import Recorder, SavedState, Solver
from cbp._util._arrays import Array, Vector

__all__ = ["EpochSolver", "EpochState", "Sampler"]


class Sampler(Protocol):
    def draw_epoch(self, epoch: int) -> tuple[Array | None, int]:
        """Return the `order` and `seed` arguments of `run_epoch` for `epoch`, counted from 0."""


@dataclass(slots=True)
class EpochState:
    """The state of a mini-batch fit."""

    theta: Array  # in the objective's dtype
    optimizer: OptimizerState
    cost: float = math.nan  # the mean over the batches of the last epoch
    initial_cost: float = math.nan  # the reference for `check_divergence`, if it is computed
    frozen_values: Vector | None = None  # the frozen weights, before rounding to the dtype


class EpochSolver(Solver[EpochState]):
    """Applies `rule` to batches of `batch_size` rows, in the order that `sampler` gives."""

    def __init__(
        self,
        objective: Objective,
        rule: UpdateRule,
        schedule: Schedule,
        sampler: Sampler,
        batch_size: int,
    ) -> None:
        self._objective = objective
        self._rule = rule
        self._schedule = schedule
        self._sampler = sampler
        self._batch_size = batch_size

    def init(self, x: Array, saved: SavedState | None) -> EpochState:
        dtype, frozen = self._objective.dtype, self._objective._frozen
        if saved is None:
            optimizer = OptimizerState.create_initial(self._objective, self._rule)
            state = EpochState(x.astype(dtype), optimizer)
        else:
            moments = np.array(saved["moments"], dtype, order="C")
            optimizer = OptimizerState(moments, int(saved["steps"]))
            state = EpochState(np.array(saved["theta"], dtype), optimizer)
        if frozen is not None:
            state.frozen_values = state.theta[frozen] = x[frozen]
        return state

    def step(self, state: EpochState, recorder: Recorder) -> None:
        epoch = recorder.iteration_count
        learning_rate = self._schedule.get_rate(epoch, recorder.max_iter)
        order, seed = self._sampler.draw_epoch(epoch)
        loss, penalty = run_epoch(
            self._objective,
            state.theta,
            state.optimizer,
            self._rule,
            learning_rate=learning_rate,
            batch_size=self._batch_size,
            order=order,
            seed=seed,
        )
        state.cost = loss + penalty
        x = state.theta if state.frozen_values is None else self._export_weights(state)
        recorder.record(x, state.cost, None, (loss, penalty))

    def summarize(self, state: EpochState) -> dict[str, Any]:
        return {"x": self._export_weights(state), "fun": state.cost}

    def export_state(self, state: EpochState) -> dict[str, Any]:
        return {
            "x": self._export_weights(state),
            "theta": state.theta,
            "moments": state.optimizer.moments,
            "steps": state.optimizer.steps,
        }

    def _export_weights(self, state: EpochState) -> Vector:
        """Return a float64 copy of the weights, with the frozen ones exactly as they were given."""
        x = state.theta.astype(np.float64)
        if state.frozen_values is not None:
            x[self._objective._frozen] = state.frozen_values
        return x
