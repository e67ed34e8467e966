"""The compiled L-BFGS, against published minima and SciPy's L-BFGS-B."""

import numpy as np
import pytest
import scipy.optimize
from numpy.testing import assert_allclose

import cbp
from cbp._quasi_newton import CorrectionHistory, QuasiNewtonState


def evaluate_rosenbrock(x):
    return scipy.optimize.rosen(x), scipy.optimize.rosen_der(x)


@pytest.mark.parametrize("maxcor", [1, 3, 10, 50])
def test_finds_the_rosenbrock_minimum(maxcor):
    result = cbp.minimize(
        evaluate_rosenbrock, [-1.2, 1.0] * 3, method="lbfgs", options={"maxcor": maxcor}
    )
    assert result.success
    assert_allclose(result.x, 1, atol=1e-4)


def test_matches_scipy_while_unit_steps_are_accepted():
    """Both are then the same recursion, also after the history's ring buffer wraps around."""
    curvatures = np.linspace(1, 2, 40)

    def evaluate_quadratic(x):
        return x @ (curvatures * x) / 2, curvatures * x

    start = np.full(40, 0.3)
    actual, expected = (
        cbp.minimize(evaluate_quadratic, start, method=method, max_iter=7, options={"maxcor": 3})
        for method in ("lbfgs", "L-BFGS-B")
    )
    assert_allclose(actual.history["cost"], expected.history["cost"], rtol=1e-8)


def test_needs_about_as_many_evaluations_as_scipy():
    X, y = cbp.datasets.load_digits()
    net = cbp.Network([400, 25, 10])
    objective = cbp.Objective(net, X[::10], y[::10], l2=1)
    costs = [
        [
            cbp.minimize(objective, net.init(seed), method=method, options={"maxfun": 80}).fun
            for seed in range(4)
        ]
        for method in ("lbfgs", "L-BFGS-B")
    ]
    assert np.mean(costs[0]) < 1.01 * np.mean(costs[1])


@pytest.mark.parametrize("options", [{"maxcor": 0}, {"maxcor": 10**6}, {"maxls": 3}, {"gtol": -1}])
def test_errors_name_the_invalid_option(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        cbp.minimize(evaluate_rosenbrock, [0.0, 0.0], method="lbfgs", options=options)


def test_each_step_is_one_iteration_until_the_gradient_meets_gtol():
    curvatures, costs = np.linspace(1, 50, 10), []

    def evaluate_quadratic(x):
        costs.append(x @ (curvatures * x) / 2)
        return costs[-1], curvatures * x

    state, accepted_costs = (
        QuasiNewtonState(evaluate_quadratic, np.ones(10), CorrectionHistory(5, 10), 1e-6),
        [],
    )
    while state.step():
        assert not state.has_converged
        accepted_costs.append(costs[-1])
    assert state.has_converged
    assert (np.diff(accepted_costs) < 0).all()
    assert accepted_costs[-1] < 1e-11
