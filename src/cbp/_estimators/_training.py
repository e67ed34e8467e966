"""Maps an estimator's settings onto the training loop, and runs it."""

import warnings
from typing import NamedTuple

import numpy as np

from cbp._estimators._policies import (
    AdaptiveSchedule,
    InverseScalingSchedule,
    NoImprovementRule,
    RandomStateSampler,
)
from cbp._estimators._settings import FULL_BATCH_METHODS, PRECISE_METHODS, Settings
from cbp._estimators._state import TrainingState
from cbp._estimators._validation import Validator
from cbp._objectives._objective import Objective
from cbp._optimize._epoch import UpdateRule, check_divergence, check_dropout
from cbp._optimize._loop import TrainingLoop
from cbp._optimize._schedules import ConstantSchedule, Schedule
from cbp._optimize._solver import Solver, SolverConfig
from cbp._optimize._solvers._descent import DEFAULT_TOL
from cbp._optimize._solvers._epochs import EpochSolver
from cbp._optimize._solvers._registry import create_solver
from cbp._optimize._start import check_start
from cbp._optimize._stop_reason import StopReason
from cbp._util._arrays import Array

__all__ = ["Outcome", "Trainer"]

_AUTO_BATCH_SIZE = 200


class Outcome(NamedTuple):
    """The weights at the end of a fit, and why it ended."""

    theta: Array
    is_interrupted: bool
    #: The text of a `ConvergenceWarning`, if the solver did not converge.
    convergence_message: str | None = None


class Trainer:
    """One call of `fit` or `partial_fit`. It updates `state`, and `rule` collects the curves."""

    def __init__(
        self,
        settings: Settings,
        objective: Objective,
        state: TrainingState,
        validator: Validator | None,
        max_iter: int,
    ) -> None:
        self.rule = NoImprovementRule(settings, objective, state.stopping, validator)
        self._settings = settings
        self._objective = objective
        self._state = state
        self._validator = validator
        self._max_iter = max_iter
        self._dropout = check_dropout(settings.dropout, len(objective.net.activation))

    def run(self, theta: Array) -> Outcome:
        """Train from `theta`. Under early stopping, the outcome holds the best weights."""
        is_full_batch = self._settings.solver in FULL_BATCH_METHODS
        try:
            outcome = self._run_full_batch(theta) if is_full_batch else self._run_epochs(theta)
        except KeyboardInterrupt:  # outside the solver's steps
            outcome = Outcome(theta, is_interrupted=True)

        state, losses = self._state, self.rule.losses
        state.last_theta = None
        if self.rule.uses_early_stopping and state.stopping.best_theta is not None:
            state.last_theta = outcome.theta if outcome.convergence_message else None
            return outcome._replace(theta=state.stopping.best_theta.astype(theta.dtype))
        if losses and not outcome.is_interrupted:
            # A rising loss triggers the stopping rule, often long before anything overflows.
            try:
                check_divergence(self._objective, losses[0], losses[-1])
            except FloatingPointError as error:
                raise ValueError(str(error)) from None
        return outcome

    def _create_loop[State](self, solver: Solver[State]) -> TrainingLoop[State]:
        return TrainingLoop(
            solver,
            max_iter=self._max_iter,
            stopping_rules=(self.rule,),
            validate=self._validator,
            format_progress=self.rule.format_progress if self._settings.verbose else None,
        )

    def _run_epochs(self, theta: Array) -> Outcome:
        settings, state = self._settings, self._state
        rule = UpdateRule(
            method=settings.solver,
            momentum=settings.momentum,
            nesterov=bool(settings.nesterovs_momentum),
            beta_1=settings.beta_1,
            beta_2=settings.beta_2,
            epsilon=settings.epsilon,
            weight_decay=settings.weight_decay,
            dropout=self._dropout,
            normalizes_per_batch=True,
        )
        order = state.order = state.order.astype(np.int64)
        if not settings.shuffle and not state.validation_indices.size:
            order.sort()
        solver = EpochSolver(
            self._objective,
            rule,
            self._create_schedule(order.size),
            RandomStateSampler(state.rng, order, settings.shuffle, bool(self._dropout)),
            _get_batch_size(settings, order.size),
        )
        saved = None
        if state.moments is not None and state.moments.shape == (rule.moment_count, theta.size):
            saved = {"theta": theta, "moments": state.moments, "steps": state.step_count}

        loop = self._create_loop(solver)
        try:
            result = loop.run(theta, saved)
        except FloatingPointError as error:
            raise ValueError(f"Solver produced non-finite parameter weights; {error}") from None
        state.moments, state.step_count = result.optimizer.moments, result.optimizer.steps
        state.sample_count += loop.iteration_count * order.size
        message = None
        if loop.stop_reason is StopReason.MAX_ITER:
            message = (
                f"Stochastic Optimizer: Maximum iterations ({settings.max_iter}) reached and the "
                "optimization hasn't converged yet."
            )
        return Outcome(result.theta, loop.stop_reason is StopReason.INTERRUPTED, message)

    def _create_schedule(self, row_count: int) -> Schedule:
        settings, state = self._settings, self._state
        name = settings.learning_rate if settings.solver == "sgd" else "constant"
        rate = float(settings.learning_rate_init)
        if name == "invscaling":
            return InverseScalingSchedule(rate, settings.power_t, state.sample_count, row_count)
        if name == "adaptive":
            self.rule.adaptive_schedule = AdaptiveSchedule(rate, state.stopping)
            return self.rule.adaptive_schedule
        return ConstantSchedule(rate)

    def _run_full_batch(self, theta: Array) -> Outcome:
        settings, state = self._settings, self._state
        if self._dropout or settings.weight_decay:
            raise ValueError(
                f'dropout and weight_decay need solver="adam" or "sgd": the line search of '
                f"{settings.solver} needs the same cost at every step; regularize it with alpha"
            )
        state.moments, state.step_count = None, 0
        method, options = FULL_BATCH_METHODS[settings.solver], {"maxfun": settings.max_fun}
        if settings.solver in PRECISE_METHODS:  # a gradient tolerance would cap their precision
            config = SolverConfig(method, settings.tol, options)
        else:
            config = SolverConfig(method, DEFAULT_TOL, options | {"gtol": settings.tol})
        solver = create_solver(self._objective, config)
        loop = self._create_loop(solver)
        fields = solver.summarize(loop.run(check_start(self._objective.net, theta)))

        stop_reason, iteration_count = loop.stop_reason, loop.iteration_count
        assert stop_reason is not None
        if not self.rule.losses:  # the start was already a minimum, and the curves need a value
            state.stopping.no_improvement_count = 0
            loop.record(fields["x"], fields["fun"])
        _, success, explanation = stop_reason.value
        message = (
            f"{settings.solver} failed to converge after {iteration_count} iteration(s). "
            f"{explanation} Raise max_iter, or scale the data."
        )
        is_interrupted = stop_reason is StopReason.INTERRUPTED
        return Outcome(
            fields["x"].astype(theta.dtype), is_interrupted, None if success else message
        )


def _get_batch_size(settings: Settings, row_count: int) -> int:
    if isinstance(settings.batch_size, str):
        return min(_AUTO_BATCH_SIZE, row_count)
    if settings.batch_size > row_count:
        warnings.warn(
            "Got `batch_size` less than 1 or larger than sample size. It is going to be clipped",
            stacklevel=6,  # the caller of `fit` or `partial_fit`
        )
    return min(int(settings.batch_size), row_count)
