"""Levenberg-Marquardt: the damping, the penalty's updates, and convergence.

The damping is a multiple of the identity in the variables of a preconditioner, which cancels the
data's units. The fit has converged when no damping reduces the cost, under both the robust and the
exact preconditioner.
"""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from cbp._objectives._cost_function import CostFunction, Point, find_override
from cbp._objectives._objective import Objective
from cbp._optimize._gauss_newton._evidence import EvidenceRule
from cbp._optimize._gauss_newton._step import correct_step
from cbp._optimize._gauss_newton._systems import create_system
from cbp._optimize._preconditioner import Preconditioner
from cbp._optimize._solver import Recorder, SavedState, SolverConfig
from cbp._optimize._solvers._descent import DescentSolver, DescentState
from cbp._optimize._stop_reason import StopReason
from cbp._util._arrays import FLOAT64, Vector

__all__ = ["LevenbergMarquardtSolver", "update_damping"]

_INITIAL_DAMPING, _MIN_DAMPING, _MAX_DAMPING = 1e-2, 1e-20, 1e30
_MAX_RESUMED_DAMPING = 1e6  # a stalled fit saves an arbitrarily large one
# A step that achieves the first fraction of its predicted reduction lowers the damping, and one
# that achieves less than the second raises it.
_GOOD_RATIO, _POOR_RATIO = 0.8, 0.4
_DECREASE_FACTOR, _INCREASE_FACTOR = 2.5, 2.0
_SEARCH_FACTOR = 100.0  # lowers a damping under which the predicted reduction is negligible
# The evidence needs a positive diagonal for the biases: this fraction of the smallest penalty.
_EVIDENCE_DAMPING = 1e-4


@dataclass(slots=True, kw_only=True)
class LevenbergMarquardtState(DescentState):
    """The state of a fit.

    Attributes
    ----------
    uses_exact_scales
        Which of the two preconditioners scales the damping.
    has_stalled
        Whether the previous step could not reduce the cost, under the other preconditioner.
    has_overflowed
        Whether the latest search rejected a significantly lower cost because of an overflow.
    l2, effective_weight_count
        The penalty of `evaluator.best`, and the evidence rule's latest count.
    """

    damping: float = _INITIAL_DAMPING
    uses_exact_scales: bool = False
    has_stalled: bool = False
    has_overflowed: bool = False
    l2: float = 0.0
    effective_weight_count: float = math.nan
    preconditioners: dict[bool, Preconditioner] = field(default_factory=dict)


class LevenbergMarquardtSolver(DescentSolver[LevenbergMarquardtState]):
    """It fits a float64 copy of the objective, since J'J squares the condition number."""

    is_precise = True
    _objective: Objective

    def __init__(self, objective: CostFunction, config: SolverConfig) -> None:
        objective = _check_objective(objective)
        self._has_automatic_penalty = objective.l2 == "auto"
        copy = objective._replace(
            l2=0.0 if self._has_automatic_penalty else objective._l2, dtype=FLOAT64, backend="fused"
        )
        super().__init__(copy, config)
        self._prediction_dtype = objective.dtype
        self._check_options()
        self._system = create_system(copy)
        self._is_penalized = np.ones(copy.net.n_params, bool)
        for Theta in copy.net.reshape(self._is_penalized):
            Theta[:, 0] = False
        self._is_weight = (
            self._is_penalized if copy._frozen is None else self._is_penalized & ~copy._frozen
        )
        self._evidence_rule: EvidenceRule | None = None

    def init(self, x: Vector, saved: SavedState | None) -> LevenbergMarquardtState:
        state = self._create_state(x, LevenbergMarquardtState)
        state.l2 = self._objective._l2
        if saved is not None:
            state.damping = min(max(_MIN_DAMPING, float(saved["damping"])), _MAX_RESUMED_DAMPING)
            state.uses_exact_scales = bool(saved["uses_exact_scales"])
        if self._has_automatic_penalty:
            assert state.data_scales is not None
            self._evidence_rule = EvidenceRule(
                self._objective, self._is_weight, self._is_penalized, state.data_scales.output_scale
            )
            saved_l2 = 0.0 if saved is None else float(saved["l2"])
            self._set_penalty(
                state, saved_l2 or self._evidence_rule.guess_penalty(state.evaluator.best)
            )
            if saved is not None:
                state.effective_weight_count = float(saved["effective_weight_count"][0])
        return state

    def step(self, state: LevenbergMarquardtState, recorder: Recorder) -> StopReason | None:
        evaluator, preconditioner = state.evaluator, self._get_preconditioner(state)
        assert preconditioner.center is not None
        if evaluator.evaluation_count >= self._max_evaluation_count:
            return StopReason.MAX_EVALUATIONS
        if not self._system.linearize(evaluator.best.x, preconditioner.center):
            return StopReason.OVERFLOW
        metric = preconditioner.cost_unit / preconditioner.scales**2
        has_new_penalty = self._update_penalty(state, metric)
        origin = evaluator.best
        min_reduction = max(self._tol * abs(origin.cost), state.cost_resolution)
        centering = replace(preconditioner, scales=np.isfinite(metric) * 1.0, cost_unit=1.0)
        point, is_exhausted = self._search_damping(state, centering, metric, min_reduction)
        if point is not None:
            evaluator.best = point
        if (point is not None or has_new_penalty) and recorder.record(*evaluator.best):
            return None

        gradient, gtol = evaluator.best.grad, self._config.options.get("gtol", 0.0)
        meets_gtol = (
            gtol > 0
            and max(np.abs(gradient).max(), np.abs(preconditioner.to_gradient(gradient)).max())
            <= gtol
        )
        has_stalled = is_exhausted and origin.cost - evaluator.best.cost <= min_reduction
        if has_stalled and state.has_stalled and state.has_overflowed:
            return StopReason.OVERFLOW
        if not has_new_penalty and (meets_gtol or (has_stalled and state.has_stalled)):
            return self._verify_convergence(state)
        state.has_stalled = has_stalled
        if has_stalled:
            state.uses_exact_scales = not state.uses_exact_scales
            state.damping = min(state.damping, _INITIAL_DAMPING)
        return None

    def summarize(self, state: LevenbergMarquardtState) -> dict[str, Any]:
        fields = super().summarize(state)
        if self._evidence_rule is None:
            return fields
        return fields | {"l2": state.l2, "effective_weight_count": state.effective_weight_count}

    def finalize(
        self, state: LevenbergMarquardtState, fields: dict[str, Any], stop_reason: StopReason
    ) -> dict[str, Any]:
        if self._evidence_rule is None or "best_iteration" not in fields:
            return fields
        # Early stopping restored an iteration whose cost has an earlier penalty than the result's.
        self._objective.l2 = state.l2
        cost, gradient = self._objective(fields["x"])
        return fields | {"fun": cost, "jac": gradient}

    def export_state(self, state: LevenbergMarquardtState) -> dict[str, Any]:
        return super().export_state(state) | {
            "damping": state.damping,
            "uses_exact_scales": state.uses_exact_scales,
            "l2": state.l2,
            "effective_weight_count": np.array([state.effective_weight_count]),
        }

    @classmethod
    def get_state_schema(cls, parameter_count: int) -> dict[str, Any]:
        return {
            "damping": float,
            "uses_exact_scales": bool,
            "l2": float,
            "effective_weight_count": (1,),
        }

    def _get_preconditioner(self, state: LevenbergMarquardtState) -> Preconditioner:
        is_exact, scales = state.uses_exact_scales, state.data_scales
        assert scales is not None
        if is_exact not in state.preconditioners:
            inputs = scales.exact_inputs if is_exact else scales.inputs
            state.preconditioners[is_exact] = scales.make_preconditioner(inputs, whiten=False)
        return state.preconditioners[is_exact]

    def _factor_system(
        self, state: LevenbergMarquardtState, metric: Vector, damping: float
    ) -> bool:
        penalty = state.l2 / self._objective._total_weight
        return self._system.factor(damping * metric + penalty * self._is_penalized)

    def _search_damping(
        self,
        state: LevenbergMarquardtState,
        centering: Preconditioner,
        metric: Vector,
        min_reduction: float,
    ) -> tuple[Point | None, bool]:
        """Return a point of lower cost or None, and whether no damping promises `min_reduction`."""
        evaluator, objective, system = state.evaluator, self._objective, self._system
        origin = evaluator.best
        problem: Any = objective._backend
        gradient = centering.to_gradient(origin.grad)
        trained_metric = np.where(centering.scales > 0, metric, 0)
        arguments = origin.x, 1 / objective.n_rows, state.l2 / objective._total_weight

        def evaluate(step: Vector) -> tuple[float, Vector]:
            evaluator.evaluation_count += 1
            cost, chord = problem.evaluate_chord(origin.x + centering.to_step(step), *arguments)
            return cost, centering.to_gradient(chord) + state.damping * trained_metric * step

        increase_factor, state.has_overflowed = _INCREASE_FACTOR, False
        while state.damping < _MAX_DAMPING:
            if self._factor_system(state, metric, state.damping):
                velocity = system.solve(-gradient)
                predicted = (state.damping * trained_metric * velocity - gradient) @ velocity / 2
                is_negligible = abs(predicted) <= min_reduction
                if (
                    is_negligible
                    and increase_factor == _INCREASE_FACTOR
                    and state.damping > _MIN_DAMPING
                ):
                    state.damping = max(state.damping / _SEARCH_FACTOR, _MIN_DAMPING)
                    continue
                trial = correct_step(evaluate, system.solve, velocity, origin.cost, predicted)
                point = None
                if trial.cost < origin.cost:
                    point = evaluator.probe(origin.x + centering.to_step(trial.step))
                if point is None and trial.cost < origin.cost - min_reduction:
                    state.has_overflowed = True
                if point is not None and point.cost < origin.cost:
                    state.damping = update_damping(
                        state.damping, origin.cost - point.cost, predicted
                    )
                    return point, is_negligible
                if is_negligible:
                    break
            state.damping *= increase_factor
            increase_factor *= 2
        return None, True

    def _update_penalty(self, state: LevenbergMarquardtState, metric: Vector) -> bool:
        """Apply the evidence rule, if there is one, and return whether it changed the penalty."""
        if self._evidence_rule is None or state.l2 == 0:  # 0 if the initial penalty overflowed
            return False
        largest = metric[np.isfinite(metric)].max()
        damping = _EVIDENCE_DAMPING * state.l2 / self._objective._total_weight / largest
        if not self._factor_system(state, metric, damping):
            return False  # the penalty is already below the rounding error of the matrix
        counts = self._system.count_effective_weights(self._is_weight)
        state.effective_weight_count = counts[0]
        if state.evaluator.best.cost <= state.cost_resolution:
            return False  # in an exact fit, the rule would lower the penalty until it underflows
        l2 = self._evidence_rule.update_penalty(state.evaluator.best, *counts)
        return l2 != state.l2 and self._set_penalty(state, l2)

    def _set_penalty(self, state: LevenbergMarquardtState, l2: float) -> bool:
        """Evaluate the best point under `l2`. On overflow, change nothing and return False."""
        self._objective.l2 = l2
        point = state.evaluator.probe(state.evaluator.best.x)
        if point is not None:
            state.evaluator.best, state.l2, state.initial_point = point, l2, None
        self._objective.l2 = state.l2
        return point is not None


def update_damping(damping: float, reduction: float, predicted_reduction: float) -> float:
    """Return the damping after a step that has reduced the cost."""
    if reduction > _GOOD_RATIO * predicted_reduction:
        return max(damping / _DECREASE_FACTOR, _MIN_DAMPING)
    return damping * _INCREASE_FACTOR if reduction < _POOR_RATIO * predicted_reduction else damping


def _check_objective(objective: object) -> Objective:
    if not isinstance(objective, Objective):
        raise TypeError(
            "lm needs the residuals of a local cbp.Objective; for a function or a "
            'cbp.distributed.Objective, use method="ssbfgs"'
        )
    if override := find_override(objective):
        raise TypeError(
            f"lm computes the residuals in compiled code, and would ignore {override}; "
            'use method="ssbfgs"'
        )
    if objective._data.loss_function is not None:
        raise ValueError(
            "lm needs the second derivative of the loss, which a loss_function lacks; "
            'use method="ssbfgs"'
        )
    if not objective.net._loss_record.has_curvature:
        raise ValueError(
            f"lm needs the curvature of the loss, and the {objective.net.loss} loss has none; "
            'use loss="huber", or method="ssbfgs"'
        )
    return objective
