"""The table of solvers, from which `minimize` and the checkpoint reader take their methods."""

from typing import Any

from cbp._objectives._cost_function import CostFunction
from cbp._optimize._solver import Solver, SolverConfig
from cbp._optimize._solvers._adam import AdamSolver
from cbp._optimize._solvers._lm import LevenbergMarquardtSolver
from cbp._optimize._solvers._quasi_newton import LbfgsSolver, SsbfgsSolver
from cbp._optimize._solvers._scipy import SCIPY_METHODS, ScipySolver
from cbp._optimize._solvers._sgd import SgdSolver

__all__ = ["SOLVERS", "create_solver"]

#: The solver for each value of `method`. Checkpoint files store the keys.
SOLVERS: dict[str, type[Solver[Any]]] = {
    **dict.fromkeys(SCIPY_METHODS, ScipySolver),
    "lbfgs": LbfgsSolver,
    "ssbfgs": SsbfgsSolver,
    "lm": LevenbergMarquardtSolver,
    "adam": AdamSolver,
    "sgd": SgdSolver,
}


def create_solver(objective: CostFunction, config: SolverConfig) -> Solver[Any]:
    """Construct the solver for `config.method`."""
    return SOLVERS[config.method](objective, config)  # type: ignore[call-arg]
