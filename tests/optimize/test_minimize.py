"""`cbp.minimize` with the full-batch methods."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.optimize
import threadpoolctl
from numpy.testing import assert_allclose, assert_array_equal
from problems import make_raising_callback

import cbp

METHODS = [
    "lbfgs",
    "L-BFGS-B",
    "CG",
    "BFGS",
    "Newton-CG",
    "TNC",
    "SLSQP",
    "trust-ncg",
    "trust-krylov",
    "trust-constr",
]
every_method = pytest.mark.parametrize("method", METHODS)
main_methods = pytest.mark.parametrize("method", METHODS[:4])


def evaluate_rosenbrock(x):
    return scipy.optimize.rosen(x), scipy.optimize.rosen_der(x)


def make_classification(dtype=np.float64, **options):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((200, 4))
    y = (X[:, :3] + 0.5 * rng.standard_normal((200, 3))).argmax(axis=1)
    net = cbp.Network([4, 5, 3])
    return cbp.Objective(net, X.astype(dtype), y, l2=1.0, **options), net.init(seed=0)


def make_count_data():
    rng = np.random.default_rng(1)
    X = rng.standard_normal((200, 3))
    return X, rng.poisson(np.exp(1 + X @ [0.5, -0.3, 0.2])).astype(float)


def get_blas_thread_counts():
    return {p["num_threads"] for p in threadpoolctl.threadpool_info() if p["user_api"] == "blas"}


@every_method
def test_finds_rosenbrocks_minimum(method):
    result = cbp.minimize(evaluate_rosenbrock, [-1.2, 1], method=method.lower())
    assert result.success
    assert_allclose(result.x, 1, atol=1e-4)


@every_method
def test_result_and_history_agree(method):
    objective, theta = make_classification()
    original = theta.copy()
    recorded = []
    result = cbp.minimize(objective, theta, method=method, max_iter=7, callback=recorded.append)
    assert (result.nit, result.status, result.success, result.interrupted) == (7, 1, False, False)
    assert [state.nit for state in recorded] == list(range(1, 8))
    assert_array_equal(result.history["cost"], [objective(state.x)[0] for state in recorded])
    assert (np.diff(result.history["cost"]) <= 0).all()
    assert result.fun == result.history["cost"][-1] < objective.cost(theta)
    assert_array_equal(result.jac, objective(result.x)[1])
    assert_array_equal(theta, original)


@pytest.mark.parametrize("method", METHODS[1:4])
def test_steps_match_scipy(method):
    objective, theta = make_classification()
    expected = scipy.optimize.minimize(
        objective, theta, jac=True, method=method, options={"maxiter": 15}
    )
    result = cbp.minimize(objective, theta[:, None], method=method, max_iter=15)
    assert_allclose(result.x, expected.x, atol=1e-9)
    assert result.nfev == expected.nfev


@main_methods
def test_function_may_reuse_its_gradient_and_overwrite_its_argument(method):
    buffer = np.empty(2)

    def evaluate_in_place(x):
        cost, buffer[:] = evaluate_rosenbrock(x)
        x[:] = np.nan
        return cost, buffer

    assert_allclose(cbp.minimize(evaluate_in_place, [-1.2, 1], method=method).x, 1, atol=1e-4)


def test_callback_may_write_to_x():
    result = cbp.minimize(evaluate_rosenbrock, [-1.2, 1], callback=lambda state: state.x.fill(7))
    assert_allclose(result.x, 1, atol=1e-4)


@main_methods
def test_logistic_regression_reaches_the_published_optimum(method, data_dir):
    table = np.loadtxt(data_dir / "exercise4" / "ex2data1.txt", delimiter=",")
    objective = cbp.Objective(cbp.Network([2, 1]), table[:, :2], table[:, 2])
    # The problem is ill-conditioned, so the point of the first stall depends on the start.
    for theta in [np.zeros(3), *1e-3 * np.random.default_rng(0).standard_normal((20, 3))]:
        result = cbp.minimize(objective, theta, method=method)
        assert result.success
        assert_allclose(result.x, [-25.16, 0.206, 0.201], rtol=5e-3)


@every_method
@pytest.mark.parametrize("scales", [1e2, 1e6, [1e6, 1, 1e3]], ids=str)
@pytest.mark.parametrize("start", ["zeros", "random"])
def test_overflow_is_recovered_from(method, scales, start):
    X, y = make_count_data()
    design = np.c_[np.ones(len(X)), X]
    w = np.linalg.lstsq(design, np.log(y + 1), rcond=None)[0]
    for _ in range(30):  # Newton's method, on the well-scaled features
        h = np.exp(design @ w)
        w -= np.linalg.solve(design.T * h @ design, design.T @ (h - y))

    net = cbp.Network([3, 1], loss="poisson")
    theta = np.zeros(4) if start == "zeros" else net.init(seed=0)
    result = cbp.minimize(cbp.Objective(net, X * scales, y), theta, method=method)
    assert result.success
    assert result.fun == pytest.approx(cbp.Objective(net, X, y).cost(w), rel=1e-4)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_overflow_with_a_hidden_layer(dtype):
    X, y = make_count_data()
    net = cbp.Network([3, 6, 1], activation="relu", loss="poisson")
    objective = cbp.Objective(net, (X * 1e6).astype(dtype), y)
    # The median, because a small ReLU net has poor local minima at any scale.
    cost = np.median(
        [cbp.minimize(objective, net.init(seed=s), max_iter=300).fun for s in range(5)]
    )
    linear = cbp.Objective(cbp.Network([3, 1], loss="poisson"), X, y)
    assert cost < 1.05 * cbp.minimize(linear, np.zeros(4)).fun


@every_method
@pytest.mark.parametrize("nonfinite", [np.inf, np.nan])
def test_the_boundary_of_finite_costs_is_not_a_minimum(method, nonfinite):
    def evaluate_up_to_boundary(x):
        return (1 - x.sum() if x.sum() < 0.5 else nonfinite), -np.ones(2)

    result = cbp.minimize(evaluate_up_to_boundary, [0, 0], method=method)
    assert (result.success, result.status) == (False, 2)
    assert result.fun == pytest.approx(0.5, abs=1e-3)


@main_methods
def test_a_wrong_gradient_is_not_success(method):
    result = cbp.minimize(lambda x: (x @ x, -2 * x), [1, 2], method=method)
    assert not result.success
    assert "check_gradient" in result.message


@main_methods
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("scale", [1e-9, 1e-6, 1, 1e6, 1e9])
def test_the_result_is_independent_of_the_target_scale(method, dtype, scale):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((200, 5)) * [1, 3, 0.3, 0.1, 1]
    y = X.sum(axis=1) + 0.1 * rng.standard_normal(200)
    residual = np.linalg.lstsq(np.c_[np.ones(200), X], y, rcond=None)[1][0]
    net = cbp.Network([5, 1], loss="squared_error")
    objective = cbp.Objective(net, X.astype(dtype), scale * y)
    result = cbp.minimize(objective, net.init(seed=0), method=method)
    assert result.success
    assert result.fun / scale**2 == pytest.approx(residual / 400, rel=1e-3)


@main_methods
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_small_targets_with_a_hidden_layer(method, dtype):
    X = np.random.default_rng(0).standard_normal((100, 2))
    y = 1e-6 * (X[:, 0] - X[:, 1])
    net = cbp.Network([2, 3, 1], activation="tanh", loss="squared_error")
    result = cbp.minimize(
        cbp.Objective(net, X.astype(dtype), y), net.init(seed=0), method=method, max_iter=200
    )
    assert result.fun < 1e-3 * y.var() / 2


@main_methods
def test_float32_converges_to_the_float64_cost(method):
    float32_result = cbp.minimize(*make_classification(np.float32), method=method)
    assert float32_result.success
    assert float32_result.fun == pytest.approx(
        cbp.minimize(*make_classification(), method=method).fun, rel=1e-3
    )


@main_methods
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("sizes", [[3, 1], [3, 8, 1]], ids=str)
@pytest.mark.parametrize("target", [0.0, 3.0])
def test_perfect_fit_is_a_success(method, dtype, sizes, target):
    X = make_count_data()[0].astype(dtype)
    net = cbp.Network(sizes, loss="squared_error")
    objective = cbp.Objective(net, X, np.full(len(X), target))
    result = cbp.minimize(objective, net.init(seed=0), method=method)
    assert result.success
    assert_allclose(net.forward(result.x, X), target, atol=0.02)


@every_method
def test_starting_at_the_minimum(method):
    result = cbp.minimize(evaluate_rosenbrock, [1, 1], method=method)
    assert (result.success, result.nit, result.history["cost"].shape) == (True, 0, (0,))


def test_tol_and_options():
    objective, theta = make_classification()
    loose, default = cbp.minimize(objective, theta, tol=1e-3), cbp.minimize(objective, theta)
    assert loose.success and default.success
    assert loose.nit < default.nit and loose.fun > default.fun

    options = {"gtol": 1e-2, "maxcor": 3}
    expected = scipy.optimize.minimize(
        objective, theta, jac=True, method="L-BFGS-B", options=options
    )
    result = cbp.minimize(objective, theta, options=options)
    assert result.success
    assert_allclose(result.x, expected.x)

    assert cbp.minimize(objective, theta, options={"maxiter": 3}).nit == 3
    limited = cbp.minimize(objective, theta, options={"maxfun": 10})
    assert not limited.success and limited.nfev < 15
    with pytest.warns(scipy.optimize.OptimizeWarning, match="maxcorr"):
        cbp.minimize(objective, theta, max_iter=1, options={"maxcorr": 3})


@every_method
def test_callback_stops_the_fit(method):
    result = cbp.minimize(
        *make_classification(), method=method, callback=make_raising_callback(3, StopIteration)
    )
    assert (result.nit, result.status, result.success) == (3, 99, False)


@every_method
def test_ctrl_c_returns_the_best_so_far(method):
    costs = []

    def evaluate_and_interrupt(x):
        if len(costs) == 12:
            signal.raise_signal(signal.SIGINT)
        costs.append(evaluate_rosenbrock(x)[0])
        return evaluate_rosenbrock(x)

    result = cbp.minimize(evaluate_and_interrupt, [-1.2, 1], method=method)
    assert (result.interrupted, result.success, result.status) == (True, False, 130)
    assert result.fun == min(costs) == evaluate_rosenbrock(result.x)[0]


@main_methods
def test_patience_restores_the_best_weights(method):
    X = np.linspace(-1, 1, 50)[:, None]
    net = cbp.Network([1, 8, 1], activation="tanh", loss="squared_error")
    objective, theta = cbp.Objective(net, X, X, l2=0.01), net.init(seed=0)
    result = cbp.minimize(objective, theta, method=method, validation=(X, -X), patience=4)
    curve = result.history["validation_cost"]
    assert (result.success, result.status) == (True, 4)
    assert result.nit == len(curve) == result.best_iteration + 4
    assert curve.min() == pytest.approx(np.mean((net.forward(result.x, X) + X) ** 2) / 2)
    assert result.fun == objective(result.x)[0]
    assert_array_equal(result.jac, objective(result.x)[1])

    monitored = cbp.minimize(objective, theta, method=method, validation=(X, -X), max_iter=12)
    assert len(monitored.history["validation_cost"]) == 12
    assert monitored.fun == monitored.history["cost"][-1]


def test_progress_bar_is_shown_on_request(capsys):
    cbp.minimize(*make_classification(), max_iter=5)
    assert capsys.readouterr() == ("", "")
    result = cbp.minimize(*make_classification(), max_iter=5, progress=True)
    output = capsys.readouterr().err
    assert "5/5" in output and f"cost={result.fun:.6g}" in output


@pytest.mark.parametrize("value", [0.0, 0.3])
@pytest.mark.parametrize("bias", [None, 0.0])
def test_symmetric_start_is_rejected(value, bias):
    objective, theta = make_classification()
    theta[:] = value
    if bias is not None:
        for matrix in objective.net.reshape(theta):
            matrix[:, 0] = bias
    with pytest.raises(ValueError, match=r"symmetry.*net\.init"):
        cbp.minimize(objective, theta)


@pytest.mark.parametrize("method", ["BFGS", "SLSQP"])
def test_dense_method_rejects_a_large_network(method):
    with pytest.raises(ValueError, match="L-BFGS-B"):
        cbp.minimize(lambda x: pytest.fail("evaluated"), np.ones(10_285), method=method)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"method": "Nelder-Mead"}, "one of L-BFGS-B, CG"),
        ({"max_iter": 0}, "max_iter"),
        ({"max_iter": 2.5}, "max_iter"),
        ({"max_iter": 2, "options": {"maxiter": 3}}, "not both"),
        ({"tol": np.nan}, "tol"),
        ({"patience": 3}, "needs validation"),
        ({"validation": (np.ones((2, 9)), [0, 1])}, "in validation"),
        ({"validation": np.ones((2, 4))}, "pair"),
        ({"callback": 3}, "callback"),
        ({"theta": np.ones((4, 4))}, "flat vector"),
        ({"theta": [0, np.nan]}, r"theta\[1\] is NaN"),
        ({"objective": lambda x: x @ x}, r"\(cost, grad\)"),
        ({"objective": lambda x: (0.0, x[1:])}, "gradient of shape"),
        ({"objective": lambda x: (np.inf, x)}, "not finite at the start"),
    ],
)
def test_errors_name_the_invalid_argument(arguments, message):
    objective, theta = make_classification()
    with pytest.raises((ValueError, TypeError), match=message):
        cbp.minimize(**({"objective": objective, "theta": theta} | arguments))


@pytest.fixture
def two_blas_threads():
    with threadpoolctl.threadpool_limits(2, user_api="blas"):
        layers = {p.get("threading_layer") for p in threadpoolctl.threadpool_info()}
        if get_blas_thread_counts() != {2} or "openmp" in layers:
            pytest.skip("this BLAS has no thread pool of its own to limit")
        yield


@pytest.mark.parametrize(("backend", "expected"), [("fused", {1}), ("numpy", {2})])
def test_blas_threads_are_limited_and_restored_after_an_error(two_blas_threads, backend, expected):
    def raise_thread_counts(state):
        raise LookupError(get_blas_thread_counts())

    with pytest.raises(LookupError) as caught:
        cbp.minimize(*make_classification(backend=backend), callback=raise_thread_counts)
    assert caught.value.args == (expected,)
    assert get_blas_thread_counts() == {2}


def test_blas_threads_are_limited_until_the_last_concurrent_fit_ends():
    original = get_blas_thread_counts()
    if "openmp" in {p.get("threading_layer") for p in threadpoolctl.threadpool_info()}:
        pytest.skip("this BLAS has no thread pool of its own to limit")
    first_started, second_started = threading.Event(), threading.Event()
    recorded = []

    def wait_for_second(state):
        first_started.set()
        assert second_started.wait(30)

    def wait_for_first(state):
        recorded.append(get_blas_thread_counts())
        second_started.set()
        first.result(30)

    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(
            cbp.minimize, *make_classification(), max_iter=1, callback=wait_for_second
        )
        assert first_started.wait(30)
        cbp.minimize(*make_classification(), max_iter=2, callback=wait_for_first)
        assert get_blas_thread_counts() == original
    assert recorded[-1] == {1}


@main_methods
def test_maxfun_counts_the_whole_fit(method):
    result = cbp.minimize(evaluate_rosenbrock, np.zeros(30), method=method, options={"maxfun": 20})
    assert result.status == 1 and "evaluations" in result.message
    assert 20 <= result.nfev < 30


def test_theta_may_be_a_row_as_savemat_writes_it():
    assert_allclose(cbp.minimize(evaluate_rosenbrock, [[0.0, 0.0]]).x, 1, atol=1e-4)


def test_an_invalid_objective_is_rejected():
    net = cbp.Network([2, 1])
    with pytest.raises(TypeError, match=r"cbp\.Objective\(net, X, y\)"):
        cbp.minimize(net, net.init())
    with pytest.raises(ValueError, match="one number as the cost"):
        cbp.minimize(lambda x: (x * x, 2 * x), [1.0, 2.0])
