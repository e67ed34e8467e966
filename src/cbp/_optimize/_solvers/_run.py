"""One run of a full-batch method: its iterations under one preconditioner."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from cbp._objectives._cost_function import (
    CostFunction,
    Point,
    evaluate_objective,
    get_frozen_mask,
    has_loss_function,
)
from cbp._objectives._loss_function import NanLossError
from cbp._optimize._preconditioner import Preconditioner
from cbp._optimize._solver import Recorder
from cbp._util._arrays import Vector

__all__ = ["EndOfRun", "Evaluator", "Run", "RunLimits"]

_MAX_REJECTED_STEPS = 20  # trust-region methods count a rejected step as an iteration
_MAX_BACKOFFS = 20  # in one iteration


class EndOfRun(Exception):
    """Ends a run from within `Run.evaluate` or `Run.record_iteration`, through any library code."""


class Evaluator:
    """Evaluates the objective, and counts the evaluations of a fit.

    Every point gets the frozen weights of `start`, so no step or conversion can change them.
    """

    #: The point with the lowest cost that the fit has reached. It is valid at every moment.
    best: Point

    def __init__(self, objective: CostFunction, start: Vector) -> None:
        self._objective: Any = objective
        self._frozen, self._start = get_frozen_mask(objective), start
        self.has_loss_function = has_loss_function(objective)
        self.evaluation_count = self.product_count = 0
        #: The cause of the latest failure of `probe`, unless that was an overflow.
        self.nan_error: NanLossError | None = None

    def probe(self, x: Vector) -> Point | None:
        """Evaluate at `x`.

        Returns None if any value overflows, including the squared norms, or a `loss_function`
        returns NaN.
        """
        x = self._restore_frozen(x)
        if math.isfinite(x @ x):
            self.evaluation_count += 1
            try:
                point = evaluate_objective(self._objective, x)
            except NanLossError as error:
                self.nan_error = error
                return None
            if math.isfinite(point.cost + point.grad @ point.grad):
                return point
        self.nan_error = None
        return None

    def multiply_hessian(self, x: Vector, vector: Vector) -> Vector | None:
        """Return the product of the Hessian at `x`, or None if any value overflows."""
        if not math.isfinite(x @ x + vector @ vector):
            return None
        self.product_count += 1
        product: Vector = self._objective.multiply_hessian(self._restore_frozen(x), vector)
        return product if math.isfinite(product @ product) else None

    def _restore_frozen(self, x: Vector) -> Vector:
        return x if self._frozen is None else np.where(self._frozen, self._start, x)


@dataclass(slots=True, kw_only=True)
class RunLimits:
    """The conditions that end a run.

    Attributes
    ----------
    tol, cost_resolution
        A reduction of the cost is negligible if it is at most the fraction `tol` of the cost, or at
        most `cost_resolution`.
    max_negligible_count
        The number of consecutive negligible reductions.
    gtol
        The tolerance for the gradient's largest magnitude.
    max_iteration_count, max_evaluation_count
        Limits on the totals of the fit.
    """

    tol: float
    cost_resolution: float
    max_negligible_count: int
    gtol: float
    max_iteration_count: float
    max_evaluation_count: float


class Run:
    """The problem that a method solves: minimize `evaluate`, starting from `start`.

    The method's variables u are those of `preconditioner`, or the weights if that is None.

    Attributes
    ----------
    start
        The initial u, which is `evaluator.best`. The method must not modify it.
    gtol
        The gradient tolerance that the method applies. Under a preconditioner it is 0 and the run
        applies the tolerance, to the gradients in both sets of variables: one can be small while
        the other is large.
    """

    def __init__(
        self,
        evaluator: Evaluator,
        recorder: Recorder,
        preconditioner: Preconditioner | None,
        limits: RunLimits,
        *,
        copies_argument: bool,
    ) -> None:
        self._evaluator = evaluator
        self._recorder = recorder
        self._preconditioner = preconditioner
        self._limits = limits
        self._copies_argument = copies_argument
        self._origin = self._recorded = evaluator.best
        self._is_first_evaluation = True
        self._rejected_count = self._negligible_count = self._backoff_count = 0
        self.start = self._origin.x if preconditioner is None else np.zeros(self._origin.x.size)
        self.gtol = limits.gtol if preconditioner is None else 0.0

    def evaluate(self, u: Vector) -> tuple[float, Vector]:
        """Return the cost and its gradient at `u`. Raises `EndOfRun` if they are not finite.

        Outside the domain of a `loss_function`, it returns values that shorten the step instead.
        """
        evaluator, preconditioner = self._evaluator, self._preconditioner
        if self._is_first_evaluation and np.array_equal(u, self.start):
            point = self._origin
        else:
            x = self._to_weights(u)
            point = evaluator.probe(x) or self._make_backoff_point(x)
        self._is_first_evaluation = False
        if point.cost < evaluator.best.cost:
            evaluator.best = point
        if preconditioner is None:
            return point.cost, point.grad
        return point.cost / preconditioner.cost_unit, preconditioner.to_gradient(point.grad)

    def multiply_hessian(self, u: Vector, vector: Vector) -> Vector:
        """Return the Hessian of `evaluate` times `vector`. Raises `EndOfRun` if it overflows."""
        preconditioner = self._preconditioner
        vector = np.asarray(vector, np.float64).ravel()  # SciPy also passes integers and columns
        if not vector.any():  # trust-constr infers each operator's dtype from this product
            return np.zeros(vector.size)
        step = vector if preconditioner is None else preconditioner.to_step(vector)
        product = self._evaluator.multiply_hessian(self._to_weights(u), step)
        if product is None:
            raise EndOfRun
        return product if preconditioner is None else preconditioner.to_gradient(product)

    def _to_weights(self, u: Vector) -> Vector:
        if self._preconditioner is None:
            return u.copy() if self._copies_argument else u
        return self._origin.x + self._preconditioner.to_step(u)

    def _make_backoff_point(self, x: Vector) -> Point:
        """Return a substitute for the evaluation at `x`, which failed, or raise `EndOfRun`.

        It lies on the parabola from the last iterate whose minimum is at a quarter of the step. Its
        cost is above the iterate's, so every method rejects it.
        """
        x_recorded, cost, grad = self._recorded
        cost += abs(grad @ (x - x_recorded))
        self._backoff_count += 1
        can_back_off = self._evaluator.has_loss_function and self._backoff_count <= _MAX_BACKOFFS
        if not (can_back_off and self._recorded.cost < cost < math.inf):
            raise EndOfRun
        return Point(x, cost, -3 * grad)

    def record_iteration(self) -> None:
        """Record the best point as an iteration. Raises `EndOfRun` if a limit is reached."""
        limits, best = self._limits, self._evaluator.best
        reduction = self._recorded.cost - best.cost
        self._recorded, self._backoff_count = best, 0
        self._rejected_count = 0 if reduction else self._rejected_count + 1
        if reduction:
            is_negligible = reduction <= max(limits.tol * abs(best.cost), limits.cost_resolution)
            self._negligible_count = self._negligible_count + 1 if is_negligible else 0
        if (
            self._recorder.record(*best)
            or self._recorder.iteration_count >= limits.max_iteration_count
            or self.meets_gtol()
            or self._rejected_count == _MAX_REJECTED_STEPS
            or self._negligible_count == limits.max_negligible_count
            or self._evaluator.evaluation_count > limits.max_evaluation_count
        ):
            raise EndOfRun

    def record_remaining_progress(self) -> None:
        """Record any point that an incomplete line search found after the last iteration."""
        if self._evaluator.best is not self._recorded and self._recorder.stop_reason is None:
            self._recorder.record(*self._evaluator.best)

    def meets_gtol(self) -> bool:
        """Return whether a preconditioned run's last iteration meets the gradient tolerance."""
        gtol, grad = self._limits.gtol, self._recorded.grad
        if not gtol or self._preconditioner is None or np.abs(grad).max() > gtol:
            return False
        return bool(np.abs(self._preconditioner.to_gradient(grad)).max() <= gtol)
