"""Fits by Levenberg-Marquardt and self-scaled BFGS, against closed forms and other solvers."""

import pickle

import numpy as np
import pytest
import scipy.optimize
from problems import (
    assert_same_fit,
    make_raising_callback,
    make_random_problem,
    measure_peak_bytes,
    override_planner,
)

import cbp
from cbp._quasi_newton import QuasiNewtonState, SelfScaledInverse

METHODS = ["lm", "ssbfgs"]
NET = cbp.Network([2, 8, 1], "tanh", "squared_error")


def draw_smooth_data(row_count, seed=0, noise=0):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (row_count, 2))
    return X, np.sin(2 * X[:, 0]) + X[:, 0] * X[:, 1] + noise * rng.standard_normal(row_count)


def compute_rmse(net, theta, X, y):
    return np.sqrt(np.mean((net.forward(theta, X)[:, 0] - y) ** 2))


@pytest.mark.parametrize(("method", "max_iter"), [("lm", 60), ("ssbfgs", 1000)])
def test_the_error_is_far_below_that_of_lbfgs(method, max_iter):
    objective, test_data = cbp.Objective(NET, *draw_smooth_data(200)), draw_smooth_data(200, 1)
    result = cbp.minimize(objective, NET.init(0), method=method, max_iter=max_iter)
    lbfgs = cbp.minimize(objective, NET.init(0), method="lbfgs", max_iter=1000)
    assert compute_rmse(NET, result.x, *test_data) < compute_rmse(NET, lbfgs.x, *test_data) / 5
    assert result.fun == objective.cost(result.x)
    assert (np.diff(result.history["cost"]) <= 0).all()
    assert not result.success


@pytest.mark.parametrize("loss", ["squared_error", "logistic", "softmax", "huber", "poisson"])
@pytest.mark.parametrize("row_count", [4, 90])
@pytest.mark.parametrize("method", METHODS)
def test_a_convex_fit_reaches_the_minimum(method, row_count, loss):
    net, X, y, theta = make_random_problem(row_count, [5, 3], loss=loss)
    objective = cbp.Objective(
        net, X, y + 0.1 * (loss == "poisson"), 0.3, sample_weight=1 + X[:, 0] ** 2
    )
    result = cbp.minimize(objective, theta, method=method)
    expected = scipy.optimize.minimize(objective, theta, jac=True, method="BFGS", tol=1e-10)
    assert result.success
    assert result.fun == pytest.approx(expected.fun, rel=1e-7)


@pytest.mark.parametrize(
    ("x_unit", "x_offset", "y_unit"), [(1e-6, 0, 1e5), (1e4, 1e8, 1e-7), (12, 0, 0.05)]
)
def test_lm_does_not_depend_on_the_units(x_unit, x_offset, y_unit):
    X, y = draw_smooth_data(200)
    objective = cbp.Objective(NET, X * [x_unit, 1] + x_offset, y * y_unit)
    result = cbp.minimize(objective, NET.init(0), method="lm", max_iter=60)
    assert np.sqrt(result.fun) / y_unit < 1e-4


def test_lm_solves_correlated_least_squares_from_float32_data():
    rng = np.random.default_rng(0)
    X = (rng.standard_normal((300, 1)) + 1e-4 * rng.standard_normal((300, 4))).astype("float32")
    y, net = rng.standard_normal(300), cbp.Network([4, 1], loss="squared_error")
    result = cbp.minimize(cbp.Objective(net, X, y), np.zeros(5), method="lm")
    expected = np.linalg.lstsq(np.insert(X.astype(float), 0, 1, axis=1), y)[0]
    assert result.success
    np.testing.assert_allclose(result.x, expected, rtol=1e-4)


@pytest.mark.parametrize("row_count", [6, 40])
def test_lm_recovers_a_network_from_gaps_and_derivatives_with_frozen_weights(row_count):
    net, X, _, truth = make_random_problem(row_count, [2, 9, 2], "tanh", "squared_error")
    rng, y = np.random.default_rng(0), net.forward(truth, X)
    is_present, frozen = rng.random(y.shape) < 0.7, rng.random(net.n_params) < 0.3
    y[~is_present] = np.nan
    objective = cbp.Objective(
        net, X, y, target_weight=is_present, y_jacobian=net.jacobian(truth, X), frozen=frozen
    )
    start = truth + 0.1 * rng.standard_normal(net.n_params) * ~frozen
    result = cbp.minimize(objective, start, method="lm", max_iter=300)
    assert result.fun < 1e-18
    np.testing.assert_array_equal(result.x[frozen], truth[frozen])


def test_lm_needs_no_memory_for_each_row():
    net, X, y, theta = make_random_problem(400_000, [2, 3, 1], "tanh", "squared_error")
    objective = cbp.Objective(net, X, y)
    cbp.minimize(objective.on(X[:9], y[:9]), theta, method="lm", max_iter=1)  # imports SciPy
    peak_bytes = measure_peak_bytes(lambda: cbp.minimize(objective, theta, method="lm", max_iter=1))
    assert peak_bytes < 1e7  # J would take 4e7


@pytest.mark.parametrize("shape", [(200, 8), (12, 30)])
def test_the_evidence_rule_matches_bayesian_ridge_regression(shape):
    """A flat prior on the bias is the same as projecting the mean out of the data."""
    BayesianRidge = pytest.importorskip("sklearn.linear_model").BayesianRidge
    rng = np.random.default_rng(1)
    X = rng.standard_normal(shape) * np.geomspace(1, 0.01, shape[1])
    y = 3 + X @ rng.standard_normal(shape[1]) + rng.standard_normal(shape[0])
    net, basis = cbp.Network([shape[1], 1], loss="squared_error"), scipy.linalg.helmert(shape[0])
    result = cbp.minimize(cbp.Objective(net, X, y, l2="auto"), np.zeros(net.n_params))
    priors = dict.fromkeys(["alpha_1", "alpha_2", "lambda_1", "lambda_2"], 0)
    ridge = BayesianRidge(fit_intercept=False, tol=1e-9, **priors).fit(basis @ X, basis @ y)
    assert result.success
    assert result.l2 == pytest.approx(ridge.lambda_ / ridge.alpha_, rel=0.1)
    squares = np.linalg.svd(basis @ X, compute_uv=False) ** 2
    expected_count = 1 + (squares / (squares + result.l2)).sum()
    assert result.effective_weight_count == pytest.approx(expected_count, rel=1e-3)


def test_the_evidence_rule_prevents_overfitting():
    net = cbp.Network([2, 20, 1], "tanh", "squared_error")
    data, test_data = draw_smooth_data(100, noise=0.1), draw_smooth_data(500, 1)
    automatic, unpenalized = (
        cbp.minimize(cbp.Objective(net, *data, l2), net.init(0), method="lm", max_iter=150)
        for l2 in ("auto", 0)
    )
    assert (
        compute_rmse(net, automatic.x, *test_data)
        < 0.07
        < compute_rmse(net, unpenalized.x, *test_data)
    )
    assert 8 < automatic.effective_weight_count < 35
    assert automatic.fun == cbp.Objective(net, *data, automatic.l2).cost(automatic.x)


@pytest.mark.parametrize(("sizes", "slope"), [([2, 1], 1), ([2, 5, 1], 0)])
def test_the_evidence_rule_converges_on_an_exact_fit(sizes, slope):
    net, X = cbp.Network(sizes, "tanh", "squared_error"), draw_smooth_data(80)[0]
    result = cbp.minimize(cbp.Objective(net, X, 3 + slope * X[:, 0], l2="auto"), net.init(0))
    assert result.success
    assert result.nit < 150
    assert result.fun < 1e-28
    assert 1 <= result.effective_weight_count <= net.n_params


@pytest.mark.parametrize("huber_delta", [0.1, 1])
def test_an_outlier_does_not_inflate_the_automatic_penalty_of_a_huber_fit(huber_delta):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((200, 5))
    y = X.sum(axis=1) + 0.5 * rng.standard_normal(200)
    net = cbp.Network([5, 1], loss="huber", huber_delta=huber_delta)
    expected, result = (
        cbp.minimize(cbp.Objective(net, X, targets, l2="auto"), net.init(0))
        for targets in (y, np.r_[1e5, y[1:]])
    )
    assert result.l2 == pytest.approx(expected.l2, rel=0.2)
    np.testing.assert_allclose(result.x, expected.x, atol=0.05)


def test_early_stopping_reports_the_cost_under_the_automatic_penalty():
    data, validation = draw_smooth_data(30, noise=0.2), draw_smooth_data(50, 1, noise=0.2)
    objective = cbp.Objective(NET, *data, l2="auto")
    result = cbp.minimize(objective, NET.init(0), validation=validation, patience=3)
    assert result.best_iteration < result.nit
    objective.l2 = result.l2
    cost, gradient = objective(result.x)
    assert result.fun == cost
    np.testing.assert_array_equal(result.jac, gradient)


@pytest.mark.parametrize("l2", [0, "auto"])
@pytest.mark.parametrize("y_unit", [1e80, 1e100])
def test_lm_does_not_report_an_overflow_as_convergence(y_unit, l2):
    X, y = draw_smooth_data(80)
    result = cbp.minimize(cbp.Objective(NET, X, y_unit * y, l2), NET.init(0), method="lm")
    assert not result.success


def test_lm_reports_weights_that_float32_cannot_evaluate():
    X, y = draw_smooth_data(80, noise=0.1)
    X, net = (X + 1e6).astype("float32"), cbp.Network([2, 1], loss="squared_error")
    for dtype, status in ("float32", 5), ("float64", 0):
        objective = cbp.Objective(net, X, y, dtype=dtype)
        assert cbp.minimize(objective, net.init(0), method="lm").status == status


def test_an_automatic_penalty_is_for_lm_alone():
    objective = pickle.loads(pickle.dumps(cbp.Objective(NET, *draw_smooth_data(20), l2="auto")))
    assert objective.l2 == "auto"
    assert "l2=auto" in repr(objective)
    calls = [objective, objective.cost, lambda theta: objective.multiply_hessian(theta, theta)]
    calls += [
        lambda x, name=name: cbp.minimize(objective, x, method=name) for name in ("adam", "CG")
    ]
    for call in calls:
        with pytest.raises(ValueError, match=r'l2="auto" has no cost until .*"lm"'):
            call(NET.init(0))


@pytest.mark.parametrize("l2", [0, "auto"])
def test_an_interrupted_lm_fit_continues_from_its_checkpoint(tmp_path, l2):
    objective = cbp.Objective(NET, *draw_smooth_data(60, noise=0.05), l2)
    arguments = {"method": "lm", "max_iter": 12, "validation": draw_smooth_data(30, 1)}
    expected = cbp.minimize(objective, NET.init(0), **arguments)
    arguments["checkpoint"] = tmp_path / "fit.npz"
    callback = make_raising_callback(5, KeyboardInterrupt)
    assert cbp.minimize(objective, NET.init(0), callback=callback, **arguments).interrupted
    assert_same_fit(cbp.minimize(objective, NET.init(0), **arguments), expected)


@pytest.mark.parametrize("method", METHODS)
def test_the_thread_count_changes_no_bit(method):
    net, X, y, theta = make_random_problem(700, [5, 14, 9, 2], "tanh", "softmax")
    with override_planner(parallelize=True):
        fits = [
            cbp.minimize(cbp.Objective(net, X, y, n_threads=n), theta, method=method, max_iter=4)
            for n in (1, 3)
        ]
    assert_same_fit(*fits)


def test_unsupported_problems_name_another_method():
    X, y = draw_smooth_data(7000)
    large, robust = (
        cbp.Network([2, 110, 110, 1], "tanh", "huber"),
        cbp.Network([2, 1], loss="quantile"),
    )
    cases = [
        ("lm", cbp.Objective(large, X, y), 'at most 6,000 weights.*"lbfgs"'),
        ("ssbfgs", cbp.Objective(large, X, y), 'limited to 10,000 weights; use method="L-BFGS-B"'),
        ("lm", cbp.Objective(robust, X, y), 'quantile loss has none.*"ssbfgs"'),
        ("lm", cbp.Objective(NET, X, y, loss_function=print), 'loss_function.*"ssbfgs"'),
    ]
    for method, objective, message in cases:
        with pytest.raises(ValueError, match=message):
            cbp.minimize(objective, objective.net.init(0), method=method)
    with pytest.raises(TypeError, match=r'for a function .*"ssbfgs"'):
        cbp.minimize(lambda x: (x @ x, 2 * x), [1.0], method="lm")


@pytest.mark.parametrize("size", [2, 16, 37])
def test_ssbfgs_follows_the_textbook_update(isa, size):
    rng, points = np.random.default_rng(size), []
    curvatures = np.geomspace(0.05, 1, size)

    def evaluate(x):
        points.append((x, curvatures * x + 0.1 * x**3))
        return curvatures @ x**2 / 2 + 0.025 * (x**4).sum(), points[-1][1]

    state, H = (
        QuasiNewtonState(evaluate, rng.standard_normal(size), SelfScaledInverse(size), 0),
        None,
    )
    for _ in range(6):
        (x, gradient), first_trial = points[-1], len(points)
        assert state.step()
        if H is not None:
            np.testing.assert_allclose(points[first_trial][0], x - H @ gradient, 1e-8, 1e-12)
        s, y = points[-1][0] - x, points[-1][1] - gradient
        H = (
            np.eye(size) * (s @ y) / (y @ y)
            if H is None
            else H * max(s @ np.linalg.solve(H, s) / (s @ y), 1)
        )
        V = np.eye(size) - np.outer(s, y) / (s @ y)
        H = V @ H @ V.T + np.outer(s, s) / (s @ y)


def test_ssbfgs_minimizes_a_plain_function():
    result = cbp.minimize(
        lambda x: (scipy.optimize.rosen(x), scipy.optimize.rosen_der(x)),
        [-1.2, 1] * 4,
        method="ssbfgs",
    )
    assert result.success
    np.testing.assert_allclose(result.x, 1, atol=1e-7)


@pytest.mark.filterwarnings("ignore:.*failed to converge")
@pytest.mark.parametrize("solver", METHODS)
def test_the_estimators_take_the_solver(solver):
    pytest.importorskip("sklearn")
    (X, y), test_data = draw_smooth_data(200), draw_smooth_data(200, 1)
    settings = {"activation": "tanh", "solver": solver, "random_state": 0}
    assert (
        cbp.MLPRegressor(hidden_layer_sizes=8, alpha=0, **settings).fit(X, y).score(*test_data)
        > 1 - 1e-4
    )
    classifier = cbp.MLPClassifier(4, max_iter=40, **settings).fit(X, y > 0)
    assert classifier.score(test_data[0], test_data[1] > 0) > 0.95
