"""What all full-batch solvers share: the start, the result, and the last test of convergence."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from cbp._objectives._cost_function import (
    CostFunction,
    Point,
    find_override,
    get_frozen_mask,
    get_network,
    is_objective,
)
from cbp._optimize._data_scales import DataScales
from cbp._optimize._solver import Solver, SolverConfig
from cbp._optimize._solvers._run import Evaluator
from cbp._optimize._start import convert_start, shrink_until_finite
from cbp._optimize._stop_reason import StopReason
from cbp._util._arrays import FLOAT64, Vector, check_number

__all__ = ["DEFAULT_TOL", "NO_LIMIT", "DescentSolver", "DescentState"]

DEFAULT_TOL = 2.2e-9  # the default of L-BFGS-B
NO_LIMIT = 2**31 - 1

_FUNCTION_RESOLUTION = 1e-32  # of a plain function's cost: the square of float64's precision
_CONSTANT_MARGIN = 0.01  # above the cost of a constant prediction, in `DataScales.cost_unit`


@dataclass(slots=True, kw_only=True)
class DescentState:
    """The state of a full-batch fit.

    Attributes
    ----------
    initial_point
        The evaluation at the caller's weights, or None if it is not finite.
    data_scales
        None unless the cost is that of an `Objective`.
    cost_resolution
        The smallest significant change in the cost, so that an exact fit terminates.
    """

    evaluator: Evaluator
    initial_point: Point | None
    data_scales: DataScales | None
    cost_resolution: float


class DescentSolver[State: DescentState](Solver[State]):
    """A method that evaluates all rows, and whose result is the point of lowest cost.

    Every such method accepts `options["maxfun"]`. Any option whose name ends in "tol" replaces the
    default `tol`.
    """

    ignores_float_errors = True
    #: Whether the method aims at an error so low that moderate units of the data matter too.
    is_precise: ClassVar[bool] = False

    def __init__(self, objective: CostFunction, config: SolverConfig) -> None:
        self._objective = objective
        self._config = config
        #: The dtype in which the caller evaluates the fitted weights.
        self._prediction_dtype: np.dtype[Any] = getattr(objective, "dtype", FLOAT64)
        options = config.options
        self.limits_blas_threads = getattr(objective, "backend", None) != "numpy"
        # SciPy counts evaluations per run, and only in some methods.
        self._max_evaluation_count = check_number(
            options.get("maxfun", NO_LIMIT), 'options["maxfun"]'
        )
        self._has_method_tolerance = any(name.endswith("tol") for name in options)
        default_tol = 0.0 if self._has_method_tolerance else DEFAULT_TOL
        self._tol = default_tol if config.tol is None else config.tol

    def _check_options(self, names: Iterable[str] = ()) -> None:
        """Reject any option but "maxfun", "gtol" and `names`."""
        options, known = self._config.options, ["maxiter", "maxfun", *names, "gtol"]
        for name in options.keys() - known:
            raise ValueError(
                f"options for {self._config.method} may hold {', '.join(known)}; not {name!r}"
            )
        check_number(options.get("gtol", 0.0), 'options["gtol"]')

    def _create_state(self, x: Vector, state_type: Callable[..., State]) -> State:
        evaluator = Evaluator(self._objective, x)
        initial_point = evaluator.probe(x)
        if evaluator.nan_error is not None:
            evaluator.nan_error.add_note("The fit cannot start from this theta.")
            raise evaluator.nan_error
        data_scales, start = self._choose_start(evaluator, x, initial_point)
        if start is None:
            raise ValueError(
                "the cost or its gradient is not finite at the starting theta; "
                "scale the features and targets, or start from smaller weights"
            )
        evaluator.best = start
        if data_scales is not None and data_scales.describes_cost:
            cost_resolution = data_scales.cost_resolution
        else:
            cost_resolution = _FUNCTION_RESOLUTION * min(1.0, abs(start.cost) or 1.0)
            if data_scales is not None:
                cost_resolution *= float(np.finfo(data_scales.dtype).eps / np.finfo(float).eps) ** 2
        return state_type(
            evaluator=evaluator,
            initial_point=initial_point,
            data_scales=data_scales,
            cost_resolution=cost_resolution,
        )

    def summarize(self, state: State) -> dict[str, Any]:
        # A converted start can cost more than the caller's, and a short fit may not compensate.
        best, initial = state.evaluator.best, state.initial_point
        x, cost, grad = initial if initial is not None and initial.cost < best.cost else best
        counts = dict.fromkeys(("nfev", "njev"), state.evaluator.evaluation_count)
        return {"x": x, "fun": cost, "jac": grad, **counts, "nhev": state.evaluator.product_count}

    def export_state(self, state: State) -> dict[str, Any]:
        return {"x": state.evaluator.best.x}

    def _choose_start(
        self, evaluator: Evaluator, x: Vector, initial_point: Point | None
    ) -> tuple[DataScales | None, Point | None]:
        """Return the data's scales, if the cost is an `Objective`'s, and a finite start."""
        objective: Any = self._objective
        data_scales = DataScales(objective) if is_objective(objective) else None
        start = initial_point
        if data_scales is not None:
            if not self._config.is_resumed:
                start = convert_start(
                    evaluator.probe,
                    x,
                    start,
                    data_scales,
                    is_strict=self.is_precise and get_frozen_mask(objective) is None,
                )
            if start is not None and find_override(objective):
                # A subclass that returns the same values is preconditioned. One that freezes
                # weights, for example, must not have them moved by centering or by a new start.
                cost, grad = objective._evaluate(start.x, True)
                if cost != start.cost or not np.array_equal(grad, start.grad):
                    data_scales, start = None, initial_point
        if start is None and get_network(objective) is not None:
            start = shrink_until_finite(evaluator.probe, x)
        return data_scales, start

    def _verify_convergence(self, state: State) -> StopReason:
        """Return CONVERGED, unless there is evidence that the best point is not a minimum."""
        evaluator, scales = state.evaluator, state.data_scales
        if scales is None:
            return StopReason.CONVERGED
        if scales.exceeds_precision(self._prediction_dtype):
            return StopReason.PRECISION
        constant_weights = scales.make_constant_weights(evaluator.best.x)
        constant = None if constant_weights is None else evaluator.probe(constant_weights)
        if constant and evaluator.best.cost > constant.cost + _CONSTANT_MARGIN * scales.cost_unit:
            return StopReason.STALLED
        return StopReason.CONVERGED
