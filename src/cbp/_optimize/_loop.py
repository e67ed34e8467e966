"""The training loop: history, validation, stopping, progress, checkpoints, callback and Ctrl-C."""

import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

import numpy as np

from cbp._optimize._checkpoint import Checkpointer
from cbp._optimize._solver import SavedState, Solver
from cbp._optimize._stop_reason import StopReason
from cbp._optimize._stopping import BestIteration, Iteration, StoppingRule
from cbp._util._arrays import Array, Vector
from cbp._util._blas import BlasThreadLimit

if TYPE_CHECKING:
    from scipy.optimize import OptimizeResult

__all__ = ["Callback", "TrainingLoop"]

Callback = Callable[["OptimizeResult[Any]"], object]
#: The solver's state, the iteration count and the stopping rules' states.
type Snapshot[State] = tuple[State, int, list[Any]]

_NOT_VALIDATED = math.nan, math.nan
_NO_CONTEXT = nullcontext()


class TrainingLoop[State]:
    """Runs one fit by `solver`.

    Parameters
    ----------
    solver
        The optimization algorithm.
    max_iter
        The iteration count at which the fit ends.
    stopping_rules
        Evaluated in order, after the solver's own. A later reason overrides an earlier one, and
        any overrides `max_iter`.
    validate
        Maps weights to the validation cost and the validation score, which may be NaN.
    format_progress
        Maps an iteration to the text beside the progress bar. If None, there is no bar.
    callback
        Called last in each iteration. It ends the fit by raising `StopIteration`.
    checkpointer
        Receives the exported state before the first step, between iterations and at the end.
    history
        The (cost, validation cost) of each iteration of the fit that this one resumes.
    metadata
        Constant entries of the exported state.
    """

    def __init__(
        self,
        solver: Solver[State],
        *,
        max_iter: int,
        stopping_rules: Sequence[StoppingRule[Any]] = (),
        validate: Callable[[Array], tuple[float, float]] | None = None,
        format_progress: Callable[[Iteration], str] | None = None,
        callback: Callback | None = None,
        checkpointer: Checkpointer | None = None,
        history: Sequence[Sequence[float]] = (),
        metadata: SavedState | None = None,
    ) -> None:
        from scipy.optimize import OptimizeResult

        self.max_iter = max_iter
        self.iteration_count = len(history)
        #: If it is set before `run`, the fit is already complete and takes no step.
        self.stop_reason: StopReason | None = None
        self._solver = solver
        self._rules = (*solver.stopping_rules, *stopping_rules)
        self._validate = validate
        self._format_progress = format_progress
        self._callback = callback
        self._checkpointer = checkpointer
        self._history = list(history)
        self._metadata = metadata or {}
        self._result_type: Callable[..., OptimizeResult[Any]] = OptimizeResult
        self._progress_bar: Any = None
        self._blas_limit: BlasThreadLimit | None = None
        self._state: State | None = None  # set during `run`
        self._snapshot: Snapshot[State] | None = None  # from before the current step

    def run(self, x: Array, saved: SavedState | None = None) -> State:
        """Initialize the solver, step it until `stop_reason` is set, and return its state.

        Ctrl-C sets `stop_reason`, unless it precedes the first step: then there is no state, and
        `KeyboardInterrupt` propagates.
        """
        solver = self._solver
        blas_limit = BlasThreadLimit(enabled=True) if solver.limits_blas_threads else _NO_CONTEXT
        float_errors = np.errstate(all="ignore") if solver.ignores_float_errors else _NO_CONTEXT
        with blas_limit as self._blas_limit, float_errors:
            state = self._state = solver.init(x, saved)
            try:
                if self.stop_reason is None:
                    self._iterate(state)
            finally:
                # The state may refer to this loop, and the cycle would keep the data alive.
                self._state = self._blas_limit = None
        return state

    def _iterate(self, state: State) -> None:
        solver = self._solver
        if self._checkpointer is not None:  # an unwritable path fails before any work is done
            self._write_checkpoint_if_due(self._checkpointer)
        if self._format_progress is not None:
            from tqdm.auto import tqdm

            self._progress_bar = tqdm(total=self.max_iter, initial=self.iteration_count)
        try:
            while self.stop_reason is None:
                if solver.needs_snapshots:
                    self._snapshot = None  # `copy_state` overwrites the previous copy
                    self._snapshot = self._take_snapshot(solver.copy_state(state))
                solver_reason = solver.step(state, self)
                self.stop_reason = self.stop_reason or solver_reason
            self._snapshot = None
        except KeyboardInterrupt:
            self.stop_reason = StopReason.INTERRUPTED
        finally:
            if self._progress_bar is not None:
                self._progress_bar.close()

    def record(
        self,
        x: Array,
        cost: float,
        grad: Vector | None = None,
        cost_terms: tuple[float, float] | None = None,
    ) -> StopReason | None:
        """Process one iteration of the solver, and return `stop_reason`."""
        if self._blas_limit is not None:
            self._blas_limit.renew()
        validation_cost, score = _NOT_VALIDATED if self._validate is None else self._validate(x)
        self._history.append((cost, validation_cost))
        self.iteration_count = number = self.iteration_count + 1
        if number >= self.max_iter:
            self.stop_reason = StopReason.MAX_ITER

        if self._rules or self._format_progress is not None:
            iteration = Iteration(number, x, cost, grad, cost_terms, validation_cost, score)
            for rule in self._rules:
                self.stop_reason = rule.update(iteration) or self.stop_reason
            if self._progress_bar is not None and self._format_progress is not None:
                self._progress_bar.set_postfix_str(self._format_progress(iteration), refresh=False)
                self._progress_bar.update()

        if self._checkpointer is not None and self.stop_reason is None:
            self._write_checkpoint_if_due(self._checkpointer)

        if self._callback is not None:
            result = self._result_type(x=x.astype(np.float64), fun=cost, nit=number)
            if self._validate is not None:
                result["validation_cost"] = validation_cost
            try:
                self._callback(result)
            except StopIteration:
                self.stop_reason = StopReason.CALLBACK
        return self.stop_reason

    def finish(self, state: State, best: BestIteration | None) -> "OptimizeResult[Any]":
        """Build the result of `run`, at `best` if there is one, and write the last checkpoint."""
        assert self.stop_reason is not None, "finish must follow run"
        fields = self._solver.summarize(state)
        if best is not None:
            fields |= {"x": best.x, "fun": best.cost, "best_iteration": best.number}
            if "jac" in fields:
                fields["jac"] = best.grad  # None if `best` comes from a resumed mini-batch fit
        fields = self._solver.finalize(state, fields, self.stop_reason)

        # After Ctrl-C, the snapshot makes a resumed fit repeat the interrupted step.
        exported = self._export_state(self._snapshot or self._take_snapshot(state))
        exported["x"] = fields["x"].copy()
        if self._checkpointer is not None:
            self._checkpointer.write(exported, self.stop_reason)

        costs, validation_costs = self._get_history(self.iteration_count).T.copy()
        history = {"cost": costs}
        if self._validate is not None or not np.isnan(validation_costs).all():
            history["validation_cost"] = validation_costs
        status, success, message = self.stop_reason.value
        return self._result_type(
            fields,
            state=exported,
            nit=self.iteration_count,
            status=status,
            success=success,
            message=message,
            interrupted=self.stop_reason is StopReason.INTERRUPTED,
            history=history,
        )

    def _write_checkpoint_if_due(self, checkpointer: Checkpointer) -> None:
        if checkpointer.is_due():
            assert self._state is not None
            checkpointer.write(self._export_state(self._take_snapshot(self._state)))

    def _take_snapshot(self, state: State) -> Snapshot[State]:
        return state, self.iteration_count, [rule.state for rule in self._rules]

    def _export_state(self, snapshot: Snapshot[State]) -> dict[str, Any]:
        state, iteration_count, rule_states = snapshot
        exported = {"history": self._get_history(iteration_count)}
        for rule, rule_state in zip(self._rules, rule_states, strict=True):
            exported |= rule.export_state(rule_state)
        return {**exported, **self._solver.export_state(state), **self._metadata}

    def _get_history(self, iteration_count: int) -> Array:
        return np.array(self._history[:iteration_count]).reshape(-1, 2)
