"""The solvers for the compiled methods in `cbp._quasi_newton`."""

from cbp._objectives._cost_function import CostFunction
from cbp._optimize._solver import SolverConfig
from cbp._optimize._solvers._full_batch import FullBatchSolver
from cbp._optimize._solvers._run import Run
from cbp._quasi_newton import CorrectionHistory, QuasiNewtonState, SelfScaledInverse
from cbp._util._arrays import check_integer

__all__ = ["LbfgsSolver", "SsbfgsSolver"]

_MAX_CORRECTIONS = 1000


class QuasiNewtonSolver(FullBatchSolver[QuasiNewtonState]):
    def step_run(self, method_state: QuasiNewtonState, run: Run) -> bool | None:
        if not method_state.step():
            return method_state.has_converged
        run.record_iteration()
        return None


class LbfgsSolver(QuasiNewtonSolver):
    """Limited-memory BFGS. `options["maxcor"]` is the number of correction pairs stored."""

    def __init__(self, objective: CostFunction, config: SolverConfig) -> None:
        super().__init__(objective, config)
        self._check_options(["maxcor"])
        self._maxcor = check_integer(config.options.get("maxcor", 10), 'options["maxcor"]')
        if self._maxcor > _MAX_CORRECTIONS:
            raise ValueError(
                f'options["maxcor"] is limited to {_MAX_CORRECTIONS}, not {self._maxcor}'
            )

    def init_run(self, run: Run) -> QuasiNewtonState:
        history = CorrectionHistory(self._maxcor, run.start.size)
        return QuasiNewtonState(run.evaluate, run.start, history, run.gtol)


class SsbfgsSolver(QuasiNewtonSolver):
    """Dense self-scaled BFGS."""

    is_precise = True
    default_max_iter = 10_000  # it needs several iterations per weight to learn the matrix
    max_weight_count = 10_000  # 400 MB

    def __init__(self, objective: CostFunction, config: SolverConfig) -> None:
        super().__init__(objective, config)
        self._check_options()

    def init_run(self, run: Run) -> QuasiNewtonState:
        inverse = SelfScaledInverse(run.start.size)
        return QuasiNewtonState(run.evaluate, run.start, inverse, run.gtol)
