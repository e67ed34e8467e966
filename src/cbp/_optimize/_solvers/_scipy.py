"""The solver for SciPy's gradient methods.

`scipy.optimize.minimize` owns its loop, so one step is a whole run. Its callback passes each
iteration to the training loop, and `EndOfRun` unwinds SciPy's stack when the run must end.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from cbp._objectives._cost_function import CostFunction, has_hessian
from cbp._optimize._solver import SolverConfig
from cbp._optimize._solvers._descent import NO_LIMIT
from cbp._optimize._solvers._full_batch import FullBatchSolver
from cbp._optimize._solvers._run import Run

__all__ = ["SCIPY_METHODS", "ScipySolver"]

_MAX_DENSE_WEIGHTS = 2000  # a step multiplies n x n matrices, which Ctrl-C cannot interrupt


class ScipyMethod(NamedTuple):
    """How to call one method so that cbp, not SciPy, decides when a run ends."""

    tolerances: tuple[str, ...]  # options that default to 0
    limits: tuple[str, ...] = ("maxiter",)  # options that default to `NO_LIMIT`
    is_dense: bool = False
    uses_hessian: bool = False
    hess: str | None = None  # the argument that selects differences, if there is no exact product


SCIPY_METHODS = {
    "L-BFGS-B": ScipyMethod(("ftol", "gtol"), limits=("maxiter", "maxfun")),
    "CG": ScipyMethod(("gtol",)),
    "BFGS": ScipyMethod(("gtol",), is_dense=True),
    "Newton-CG": ScipyMethod(("xtol",), uses_hessian=True),
    "TNC": ScipyMethod(("ftol", "gtol", "xtol"), limits=("maxfun",)),
    "SLSQP": ScipyMethod(("ftol",), is_dense=True),
    "trust-ncg": ScipyMethod(("gtol",), uses_hessian=True, hess="2-point"),
    "trust-krylov": ScipyMethod(("gtol",), uses_hessian=True, hess="2-point"),
    "trust-constr": ScipyMethod(("gtol",), uses_hessian=True, hess="2-point"),
}


class _CallbackError(Exception):
    """Carries its `__cause__` through SciPy, which catches StopIteration and LinAlgError."""


def _wrap_errors(function: Callable[..., Any]) -> Callable[..., Any]:
    def call_function(*arguments: Any) -> Any:
        try:
            return function(*arguments)
        except Exception as error:
            raise _CallbackError from error

    return call_function


class ScipySolver(FullBatchSolver[dict[str, Any]]):
    """One of `SCIPY_METHODS`. SciPy holds the method's state, so ours is only the run's options."""

    mutates_argument = True

    def __init__(self, objective: CostFunction, config: SolverConfig) -> None:
        super().__init__(objective, config)
        self._method = SCIPY_METHODS[config.method]
        if self._method.is_dense:
            self.max_weight_count = _MAX_DENSE_WEIGHTS
        self._has_product = self._method.uses_hessian and has_hessian(objective)
        self._options = (
            dict.fromkeys(self._method.tolerances, 0.0)
            | dict.fromkeys(self._method.limits, NO_LIMIT)
            | {name: value for name, value in config.options.items() if name != "maxfun"}
        )

    def init_run(self, run: Run) -> dict[str, Any]:
        return self._options | ({"gtol": run.gtol} if "gtol" in self._options else {})

    def step_run(self, method_state: dict[str, Any], run: Run) -> bool:
        import scipy.optimize

        def record_iteration(intermediate_result: object) -> None:  # SciPy inspects this name
            _wrap_errors(run.record_iteration)()

        minimize: Callable[..., Any] = scipy.optimize.minimize
        try:
            result = minimize(
                _wrap_errors(run.evaluate),
                run.start.copy(),
                method=self._config.method,
                jac=True,
                hess=None if self._has_product else self._method.hess,
                hessp=_wrap_errors(run.multiply_hessian) if self._has_product else None,
                callback=record_iteration,
                options=method_state,
            )
            return bool(result.success)
        except _CallbackError as wrapper:
            error = wrapper.__cause__ or wrapper
        try:
            raise error
        finally:
            del error  # its traceback refers to this frame, and the cycle would keep the data alive
