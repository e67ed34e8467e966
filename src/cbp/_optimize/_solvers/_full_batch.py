"""The base of the full-batch gradient methods: preconditioning, restarts and convergence.

A method chooses the steps, but not when the fit ends: SciPy's tolerances are absolute, and its
methods can report an overflow as convergence. A fit is a series of runs, each under one
preconditioner. When a run stalls, a restart continues from its best point, under an aggressive or
a conservative preconditioner, which is computed from the data or measured from evaluations. The fit
has converged when restarts no longer reduce the cost.
"""

import math
from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

import numpy as np

from cbp._objectives._cost_function import (
    Point,
)
from cbp._objectives._gradient_check import check_gradient
from cbp._optimize._data_scales import DataScales
from cbp._optimize._preconditioner import Preconditioner
from cbp._optimize._solver import Recorder, SavedState
from cbp._optimize._solvers._descent import DescentSolver, DescentState
from cbp._optimize._solvers._run import EndOfRun, Run, RunLimits
from cbp._optimize._stall import measure_preconditioner, take_descent_step
from cbp._optimize._stop_reason import StopReason
from cbp._util._arrays import Vector

__all__ = ["FullBatchSolver"]

_MIN_RELATIVE_REDUCTION = 1e-6  # of the cost in a restart; above float32's rounding error
_MIN_RELATIVE_STEP = 1e-8  # of some weight in a restart; the resolution of finite differences
# Consecutive negligible reductions that end a run. CG makes single ones far from the minimum, and
# a restarted method needs several to find the direction of an ill-conditioned valley.
_MAX_NEGLIGIBLE_COUNT, _MAX_NEGLIGIBLE_COUNT_AGGRESSIVE = 3, 10
_MAX_LINEAR_ITERATIONS = 50  # a convex fit that needs more has correlated inputs, and is whitened


class RestartKind(NamedTuple):
    """The preconditioner of a restart."""

    is_aggressive: bool
    is_measured: bool  # from evaluations, rather than computed from `DataScales`


_COMPUTED_RESTARTS = (RestartKind(True, False), RestartKind(False, False))
_MEASURED_RESTARTS = (RestartKind(False, True), RestartKind(True, True))


class Restart(NamedTuple):
    """The conditions at the beginning of a restart."""

    origin: Point
    min_reduction: float  # of the cost, for the restart to count as progress
    kind: RestartKind


@dataclass(slots=True, kw_only=True)
class FullBatchState[MethodState](DescentState):
    """The state of a series of runs.

    Attributes
    ----------
    pending_restarts
        The remaining restarts. None before the first run.
    restart
        The latest restart. None during the first run.
    run, method_state
        The current run, or None between runs, and the method's state, or None before its first
        step.
    run_start_count
        The iteration count at the start of the current run.
    step_scale
        The factor on the initial step of the next restart.
    """

    pending_restarts: list[RestartKind] | None = None
    restart: Restart | None = None
    run: Run | None = None
    method_state: MethodState | None = None
    run_start_count: int = 0
    step_scale: float = 1.0


class FullBatchSolver[MethodState](DescentSolver[FullBatchState[MethodState]]):
    """A method that needs only the gradient and the cost. It has `init_run` and `step_run`."""

    #: Whether the method modifies an array after passing it to `Run.evaluate`.
    mutates_argument: ClassVar[bool] = False
    #: The limit on the number of weights n, for a method that stores n x n matrices.
    max_weight_count: float = math.inf

    @abstractmethod
    def init_run(self, run: Run) -> MethodState:
        """Create the method's state at `run.start`."""

    @abstractmethod
    def step_run(self, method_state: MethodState, run: Run) -> bool | None:
        """Advance the method, and call `run.record_iteration` after each completed iteration.

        Returns None to continue, True if the method meets its own tolerance, and False if it can
        make no more progress. `EndOfRun` must propagate.
        """

    def init(self, x: Vector, saved: SavedState | None) -> FullBatchState[MethodState]:
        if x.size > self.max_weight_count:
            raise ValueError(
                f"{self._config.method} stores {x.size:,} x {x.size:,} matrices, and is limited to "
                f'{self.max_weight_count:,} weights; use method="L-BFGS-B", whose time and '
                "memory are linear in the number of weights"
            )
        return self._create_state(x, FullBatchState)

    def step(self, state: FullBatchState[MethodState], recorder: Recorder) -> StopReason | None:
        run = state.run
        if run is None:
            return self._begin_run(state, recorder)
        try:
            if state.method_state is None:
                state.method_state = self.init_run(run)
            meets_tolerance = self.step_run(state.method_state, run)
        except EndOfRun:
            meets_tolerance = run.meets_gtol()
        if meets_tolerance is None:
            return None
        state.run = state.method_state = None
        run.record_remaining_progress()
        if recorder.stop_reason is not None:
            return None
        return self._end_run(state, recorder, meets_tolerance and self._has_method_tolerance)

    def _begin_run(
        self, state: FullBatchState[MethodState], recorder: Recorder
    ) -> StopReason | None:
        """Begin the first run or the next restart, or return why there is none."""
        scales = state.data_scales
        if state.pending_restarts is None:
            # The first run was the conservative computed one.
            kinds = _list_restart_kinds(scales)
            state.pending_restarts = [kind for kind in kinds if kind != _COMPUTED_RESTARTS[1]]
            is_linear = scales is not None and len(scales.net.shapes) == 1
            return self._create_run(
                state,
                recorder,
                None if scales is None else scales.make_robust_preconditioner(),
                recorder.iteration_count + _MAX_LINEAR_ITERATIONS if is_linear else math.inf,
                _MAX_NEGLIGIBLE_COUNT,
            )
        if state.evaluator.evaluation_count >= self._max_evaluation_count:
            return StopReason.MAX_EVALUATIONS
        if not state.pending_restarts:
            return self._verify_convergence(state)
        return self._begin_restart(state, recorder, state.pending_restarts.pop(0))

    def _begin_restart(
        self, state: FullBatchState[MethodState], recorder: Recorder, kind: RestartKind
    ) -> StopReason | None:
        """Take one safeguarded step under a new preconditioner, and begin a run there."""
        evaluator, scales = state.evaluator, state.data_scales
        origin = evaluator.best
        min_reduction = max(
            max(self._tol, _MIN_RELATIVE_REDUCTION) * abs(origin.cost), state.cost_resolution
        )
        state.restart = Restart(origin, min_reduction, kind)
        is_aggressive, is_measured = kind
        max_iteration_count = math.inf
        if scales is None or is_measured:
            cost_unit = max(abs(origin.cost), min_reduction)
            preconditioner = measure_preconditioner(
                evaluator.probe, origin, cost_unit, allow_growth=is_aggressive
            )
            # Measured scales become stale as the weights move.
            max_iteration_count = 2 * recorder.iteration_count + 30
        elif is_aggressive:
            preconditioner = scales.make_exact_preconditioner(
                evaluator.evaluation_count + evaluator.product_count
            )
        else:
            preconditioner = scales.make_robust_preconditioner() or Preconditioner(
                np.ones(origin.x.size), 1.0
            )

        outcome = take_descent_step(evaluator.probe, origin, preconditioner, min_reduction)
        if isinstance(outcome, Point):
            evaluator.best = outcome
            if recorder.record(*outcome):
                return None
        elif is_measured and is_aggressive:
            pass  # these scales may be too large, so a failure under them is not conclusive
        elif outcome is StopReason.OVERFLOW:
            if evaluator.nan_error is not None:
                evaluator.nan_error.add_note("The fit cannot reduce the cost without this NaN.")
                raise evaluator.nan_error
            return outcome
        elif outcome is StopReason.BAD_GRADIENT and self._is_gradient_wrong(state):
            return outcome

        # One step makes little progress in an ill-conditioned valley, so a whole run decides.
        scaled = replace(
            preconditioner,
            scales=state.step_scale * preconditioner.scales,
            cost_unit=state.step_scale**2 * preconditioner.cost_unit,
        )
        limit = _MAX_NEGLIGIBLE_COUNT_AGGRESSIVE if is_aggressive else _MAX_NEGLIGIBLE_COUNT
        return self._create_run(state, recorder, scaled, max_iteration_count, limit)

    def _is_gradient_wrong(self, state: FullBatchState[MethodState]) -> bool:
        """Return whether a cost that rises along a descent direction indicates a wrong gradient."""
        if state.data_scales is None:
            return True
        # For an `Objective` it is rounding error, unless a `loss_function` fails the check.
        return state.evaluator.has_loss_function and bool(
            check_gradient(self._objective, state.evaluator.best.x).blocks
        )

    def _create_run(
        self,
        state: FullBatchState[MethodState],
        recorder: Recorder,
        preconditioner: Preconditioner | None,
        max_iteration_count: float,
        max_negligible_count: int,
    ) -> StopReason | None:
        state.run_start_count = recorder.iteration_count
        if not state.evaluator.best.grad.any():  # there is no descent direction
            return self._end_run(state, recorder, meets_tolerance=False)
        limits = RunLimits(
            tol=self._tol,
            cost_resolution=state.cost_resolution,
            max_negligible_count=max_negligible_count,
            gtol=self._config.options.get("gtol", 0.0),
            max_iteration_count=max_iteration_count,
            max_evaluation_count=self._max_evaluation_count,
        )
        state.run = Run(
            state.evaluator, recorder, preconditioner, limits, copies_argument=self.mutates_argument
        )
        return None

    def _end_run(
        self, state: FullBatchState[MethodState], recorder: Recorder, meets_tolerance: bool
    ) -> StopReason | None:
        """Schedule the next restarts. `meets_tolerance` refers to a tolerance in `options`."""
        scales = state.data_scales
        if state.restart is None:
            if meets_tolerance and (scales is None or scales.is_well_scaled_in_all_rows()):
                return self._verify_convergence(state)
            return None

        origin, min_reduction, kind = state.restart
        if meets_tolerance and kind.is_aggressive and not kind.is_measured:
            return self._verify_convergence(state)
        # If the run's first step failed, the next run takes a shorter one.
        has_iterated = recorder.iteration_count > state.run_start_count
        state.step_scale = 1.0 if has_iterated else max(state.step_scale / 10, 1e-8)
        best = state.evaluator.best
        has_moved = np.abs(best.x - origin.x) > _MIN_RELATIVE_STEP * np.abs(origin.x)
        if best.cost < origin.cost - min_reduction and has_moved.any():
            others = [other for other in _list_restart_kinds(scales) if other != kind]
            state.pending_restarts = [kind, *others]
        return None


def _list_restart_kinds(scales: DataScales | None) -> tuple[RestartKind, ...]:
    """Return the restarts that must all fail to reduce the cost before the fit has converged."""
    if scales is None:
        return _MEASURED_RESTARTS
    if scales.describes_cost:
        return _COMPUTED_RESTARTS
    return (_COMPUTED_RESTARTS[0], *_MEASURED_RESTARTS)
