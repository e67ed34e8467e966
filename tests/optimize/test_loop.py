"""The training loop, driven by minimal solvers that are registered as a new solver would be."""

import gc
import weakref
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from problems import make_raising_callback, make_random_problem

import cbp
from cbp._optimize._solver import Solver
from cbp._optimize._solvers._full_batch import FullBatchSolver
from cbp._optimize._solvers._registry import SOLVERS
from cbp._optimize._stop_reason import StopReason

NET, X, Y, THETA = make_random_problem(40, [3, 4, 2], "tanh", "softmax")
OBJECTIVE = cbp.Objective(NET, X, Y, l2=1.0)


@dataclass
class DescentState:
    x: np.ndarray
    cost: float
    grad: np.ndarray


class DescentSolver(Solver):
    """Gradient descent with a fixed step."""

    def __init__(self, objective, config):
        self.objective, self.tol = objective, config.tol or 0

    def init(self, x, saved):
        return DescentState(x, *self.objective(x))

    def step(self, state, recorder):
        x = state.x - 0.5 * state.grad
        state.x, (state.cost, state.grad) = x, self.objective(x)
        recorder.record(state.x, state.cost, state.grad)
        return StopReason.CONVERGED if np.abs(state.grad).max() < self.tol else None

    def summarize(self, state):
        return {"x": state.x, "fun": state.cost, "jac": state.grad}


class PreconditionedDescentSolver(FullBatchSolver):
    """The same steps, with the preconditioning and convergence test of the full-batch methods."""

    def init_run(self, run):
        return DescentState(run.start, *run.evaluate(run.start))

    def step_run(self, state, run):
        state.x = state.x - 0.5 * state.grad
        state.cost, state.grad = run.evaluate(state.x)
        run.record_iteration()


@pytest.fixture(autouse=True)
def register_solvers(monkeypatch):
    monkeypatch.setitem(SOLVERS, "descent", DescentSolver)
    monkeypatch.setitem(SOLVERS, "preconditioned", PreconditionedDescentSolver)


both_solvers = pytest.mark.parametrize("method", ["descent", "preconditioned"])


@both_solvers
def test_a_registered_solver_gets_history_callback_and_progress(method, capsys):
    states = []
    result = cbp.minimize(
        OBJECTIVE, THETA, method=method.upper(), max_iter=5, callback=states.append, progress=True
    )
    assert (result.nit, result.status) == (5, 1)
    assert_array_equal(result.history["cost"], [OBJECTIVE.cost(state.x) for state in states])
    assert "5/5" in capsys.readouterr().err


@both_solvers
@pytest.mark.parametrize("error", [StopIteration, KeyboardInterrupt])
def test_a_registered_solver_resumes_from_a_checkpoint(method, error, tmp_path):
    options = {"method": method, "max_iter": 8}
    expected = cbp.minimize(OBJECTIVE, THETA, **options)
    options["checkpoint"] = tmp_path / "fit.ckpt"
    assert (
        cbp.minimize(OBJECTIVE, THETA, callback=make_raising_callback(3, error), **options).nit == 3
    )
    result = cbp.minimize(OBJECTIVE, THETA, **options)
    assert_array_equal(result.x, expected.x)
    assert_array_equal(result.history["cost"], expected.history["cost"])


@both_solvers
def test_a_registered_solver_gets_early_stopping(method):
    validation = X, np.asarray(Y)[::-1]
    result = cbp.minimize(OBJECTIVE, THETA, method=method, validation=validation, patience=2)
    assert (result.status, result.nit) == (4, result.best_iteration + 2)
    assert_array_equal(result.jac, OBJECTIVE(result.x)[1])


def test_the_loops_stop_reason_overrides_the_solvers():
    options = {"method": "descent", "tol": 1e9}
    assert cbp.minimize(OBJECTIVE, THETA, **options).status == 0
    stop = make_raising_callback(1, StopIteration)
    assert cbp.minimize(OBJECTIVE, THETA, callback=stop, **options).status == 99


def test_a_full_batch_solver_is_preconditioned():
    inputs = np.random.default_rng(0).normal(size=(50, 2))
    net = cbp.Network([2, 1], loss="squared_error")
    objective = cbp.Objective(net, inputs * [1e6, 1e-6], inputs @ [2, 3])
    result = cbp.minimize(objective, net.init(seed=0), method="preconditioned")
    assert result.success
    assert_allclose(result.x[1:], [2e-6, 3e6], rtol=1e-6)


@pytest.mark.parametrize("method", ["lbfgs", "adam"])
@pytest.mark.parametrize("error", [StopIteration, KeyboardInterrupt])
def test_no_reference_cycle_keeps_the_objective_alive(method, error):
    objective = cbp.Objective(NET, X, Y)
    reference = weakref.ref(objective)
    gc.disable()
    try:
        cbp.minimize(objective, THETA, method=method, callback=make_raising_callback(2, error))
        del objective
        assert reference() is None
    finally:
        gc.enable()
