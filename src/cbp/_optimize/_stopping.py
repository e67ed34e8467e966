"""Stopping rules: policies that the training loop evaluates after each iteration."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from cbp._optimize._stop_reason import StopReason
from cbp._util._arrays import Array, Vector

__all__ = ["BestIteration", "EarlyStoppingRule", "Iteration", "PlateauRule", "StoppingRule"]

_PLATEAU_EPOCHS = 10


@dataclass(slots=True)
class Iteration:
    """One completed iteration. `x` and `grad` may be the solver's buffers: copy them to keep them.

    Attributes
    ----------
    number
        The iteration's number, counted from 1.
    cost_terms
        The loss and the penalty whose sum is `cost`, if the solver has them.
    validation_cost, validation_score
        NaN if they are not computed.
    """

    number: int
    x: Array
    cost: float
    grad: Vector | None
    cost_terms: tuple[float, float] | None
    validation_cost: float
    validation_score: float


class StoppingRule[State](ABC):
    """Decides from the iterations whether a fit ends.

    A rule that checkpoints store must replace `state` rather than mutate it, because the loop
    holds the previous value in order to undo an interrupted step.
    """

    state: State

    @abstractmethod
    def update(self, iteration: Iteration) -> StopReason | None:
        """Account for `iteration`, and return the reason to end the fit, if there is one."""

    def export_state(self, state: State) -> dict[str, Any]:
        """Return the entries of a checkpoint that restore `state`."""
        return {}


class PlateauState(NamedTuple):
    reference_cost: float = math.inf  # the cost at the last improvement
    no_improvement_count: int = 0  # epochs since that improvement, or since the last plateau
    plateau_count: int = 0


class PlateauRule(StoppingRule[PlateauState]):
    """Converges at the first plateau after `max_plateau_count` earlier ones.

    A plateau is ten epochs that together reduce the cost by less than the fraction `tol`. A `tol`
    of 0 disables the rule.
    """

    def __init__(self, tol: float, max_plateau_count: int, saved: Mapping[str, Any] | None) -> None:
        self._tol = tol
        self._max_plateau_count = max_plateau_count
        if saved is None:
            self.state = PlateauState()
        else:
            reference_cost, no_improvement_count, plateau_count = saved["plateaus"]
            self.state = PlateauState(
                float(reference_cost), int(no_improvement_count), int(plateau_count)
            )

    def update(self, iteration: Iteration) -> StopReason | None:
        if not self._tol:
            return None
        reference_cost, no_improvement_count, plateau_count = self.state
        if iteration.cost + self._tol * abs(iteration.cost) < reference_cost:
            self.state = PlateauState(iteration.cost, 0, plateau_count)
        elif no_improvement_count + 1 < _PLATEAU_EPOCHS:
            self.state = PlateauState(reference_cost, no_improvement_count + 1, plateau_count)
        else:
            self.state = PlateauState(reference_cost, 0, plateau_count + 1)
            if plateau_count >= self._max_plateau_count:
                return StopReason.CONVERGED
        return None

    def export_state(self, state: PlateauState) -> dict[str, Any]:
        return {"plateaus": np.array(state)}


class BestIteration(NamedTuple):
    """The iteration with the lowest validation cost. It owns its arrays."""

    number: int
    x: Vector
    cost: float
    grad: Vector | None
    validation_cost: float


class EarlyStoppingRule(StoppingRule[BestIteration | None]):
    """Ends a fit after `patience` iterations without a new minimum of the validation cost.

    `state` is None until an iteration has a finite validation cost, and the fit then continues.
    """

    def __init__(
        self,
        patience: int,
        saved: Mapping[str, Any] | None,
        compute_validation_cost: Callable[[Vector], float],
    ) -> None:
        self._patience = patience
        self.state = None
        if saved is not None and "best_x" in saved:
            x = np.array(saved["best_x"])
            self.state = BestIteration(
                int(saved["best_iteration"]),
                x,
                float(saved["best_fun"]),
                np.array(saved["best_jac"]) if "best_jac" in saved else None,
                compute_validation_cost(x),  # the validation set may have changed
            )

    def update(self, iteration: Iteration) -> StopReason | None:
        best = self.state
        if iteration.validation_cost < (math.inf if best is None else best.validation_cost):
            self.state = BestIteration(
                iteration.number,
                iteration.x.astype(np.float64),
                iteration.cost,
                None if iteration.grad is None else iteration.grad.copy(),
                iteration.validation_cost,
            )
        elif best is not None and iteration.number - best.number >= self._patience:
            return StopReason.PATIENCE
        return None

    def export_state(self, state: BestIteration | None) -> dict[str, Any]:
        if state is None:
            return {}
        entries = {
            "best_x": state.x,
            "best_fun": state.cost,
            "best_iteration": state.number,
            "best_jac": state.grad,
        }
        return {name: np.array(value) for name, value in entries.items() if value is not None}
