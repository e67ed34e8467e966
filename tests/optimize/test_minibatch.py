"""Adam and SGD through `cbp.minimize`, and `resume` for every method."""

import pickle
import signal
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from problems import DTYPES, assert_same_fit, make_raising_callback, make_random_problem

import cbp

both_methods = pytest.mark.parametrize("method", ["adam", "sgd"])


def make_problem(dtype="float64", **options):
    net, X, y, theta = make_random_problem(103, [4, 8, 6, 3], "tanh", "softmax", dtype)
    return cbp.Objective(net, X, y, l2=0.5, **options), theta


def make_line_problem():
    X = np.linspace(-1, 1, 50)[:, None]
    net = cbp.Network([1, 8, 1], activation="tanh", loss="squared_error")
    return cbp.Objective(net, X, X), net.init(seed=0), X


def test_adam_fits_the_exercise():
    X, y = cbp.datasets.load_digits()
    net = cbp.Network([400, 25, 10])
    objective = cbp.Objective(net, X, y, l2=1.0)
    result = cbp.minimize(
        objective, net.init(seed=0), method="adam", batch_size=32, max_iter=20, seed=0
    )
    assert 0.94 < np.mean(net.forward(result.x, X).argmax(axis=1) == y) < 0.98
    assert 0.42 < result.fun < 0.58


@both_methods
def test_reaches_the_minimum_of_the_same_cost_as_lbfgs(method):
    net, X, y, theta = make_random_problem(100, [4, 3], loss="softmax")
    objective = cbp.Objective(net, X, y, l2=30.0, sample_weight=np.arange(100) % 5)
    options = {"learning_rate": ("cosine", 0.05), "batch_size": 10, "seed": 0}
    result = cbp.minimize(objective, theta, method=method, **options)
    assert result.fun == pytest.approx(cbp.minimize(objective, theta).fun, rel=1e-5)


@pytest.mark.parametrize(
    ("learning_rate", "rates"),
    [
        (0.3, [0.3] * 4),
        ("constant", [0.01] * 4),
        (("invscaling", 0.3), 0.3 / np.sqrt([1, 2, 3, 4])),
        (("cosine", 0.4), [0.4, 0.2 + 0.02**0.5, 0.2, 0.2 - 0.02**0.5]),
        (lambda epoch: epoch / 10, [0, 0.1, 0.2, 0.3]),
    ],
)
def test_sgd_on_the_whole_batch_is_gradient_descent(learning_rate, rates):
    objective, theta = make_problem()
    result = cbp.minimize(
        objective, theta, method="SGD", batch_size=10**30, learning_rate=learning_rate, max_iter=4
    )
    for rate, recorded in zip(rates, result.history["cost"], strict=True):
        cost, grad = objective(theta)
        assert recorded == pytest.approx(cost, rel=1e-12)
        theta = theta - rate * grad
    assert_allclose(result.x, theta, atol=1e-13)


@both_methods
@pytest.mark.parametrize("dtype", DTYPES)
def test_result_callback_and_progress(method, dtype, capsys):
    objective, theta = make_problem(dtype)
    original, states = theta.copy(), []
    result = cbp.minimize(
        objective, theta, method=method, max_iter=7, callback=states.append, progress=True
    )
    assert (result.nit, result.status, result.interrupted) == (7, 1, False)
    assert result.fun == objective.cost(result.x) < objective.cost(theta)
    assert result.x.dtype == states[0].x.dtype == np.float64
    assert_array_equal(result.history["cost"], [state.fun for state in states])
    assert_array_equal(states[-1].x, result.x)
    assert not np.array_equal(states[0].x, result.x)
    assert_array_equal(theta, original)
    assert "7/7" in capsys.readouterr().err


def test_each_setting_takes_effect_and_the_seed_determines_the_result():
    def fit(n_threads=1, **options):
        options = {"method": "sgd", "max_iter": 2, "seed": 0} | options
        return cbp.minimize(*make_problem(n_threads=n_threads), **options).x.tobytes()

    changes = [
        {},
        *({"seed": seed} for seed in (1, None, None)),
        {"shuffle": False},
        {"batch_size": 31},
        {"momentum": 0.5},
        {"momentum": 0.5, "nesterov": True},
        {"weight_decay": 0.1},
        *({"dropout": rates} for rates in (0.2, [0.2, 0], [0, 0.2])),
        {"method": "adam"},
        *({"method": "adam", "options": {name: 0.5}} for name in ("beta_1", "beta_2", "epsilon")),
    ]
    assert len({fit(**change) for change in changes}) == len(changes)
    assert fit() == fit(3) == fit(dropout=0) == fit(seed=np.random.default_rng(0))
    assert fit(dropout=0.2) == fit(dropout=np.array([0.2, 0.2]))
    assert fit(shuffle=False) == fit(shuffle=False, seed=1)
    assert fit(shuffle=False, dropout=0.2) != fit(shuffle=False, dropout=0.2, seed=1)
    assert fit(method="CG") == fit(method="CG", dropout=0, weight_decay=0)


def test_each_epoch_visits_every_row_in_a_new_order():
    # At a rate of 1/2 the bias is a binary fraction, whose digits encode the order.
    net, y, biases = cbp.Network([1, 1], loss="squared_error"), np.arange(30) % 2, [0.0]
    cbp.minimize(
        cbp.Objective(net, np.zeros((30, 1)), y),
        [0, 0],
        method="sgd",
        batch_size=1,
        learning_rate=0.5,
        max_iter=8,
        seed=0,
        callback=lambda state: biases.append(state.x[0]),
    )
    orders = {int(bias * 2**30) for bias in biases[1:]}
    assert [order.bit_count() for order in orders] == [15] * 8


def test_tol_and_the_adaptive_rate_end_a_fit():
    options = {"method": "sgd", "max_iter": 5000, "seed": 0}
    objective, theta = make_problem()
    constant = cbp.minimize(objective, theta, learning_rate=1.0, tol=1e-4, **options)
    adaptive = cbp.minimize(objective, theta, learning_rate=("adaptive", 1.0), **options)
    assert constant.status == adaptive.status == 0
    costs = constant.history["cost"]
    assert costs[-10:].min() * (1 + 1e-4) >= costs[:-10].min()
    assert_array_equal(adaptive.history["cost"][: constant.nit], costs)
    assert adaptive.nit >= constant.nit + 50
    assert adaptive.fun < constant.fun


@both_methods
def test_patience_restores_the_best_weights(method):
    objective, theta, X = make_line_problem()
    result = cbp.minimize(objective, theta, method=method, validation=(X, -X), patience=4, seed=0)
    assert (result.success, result.status, result.nit) == (True, 4, result.best_iteration + 4)
    assert result.history["validation_cost"].min() == objective.on(X, -X).cost(result.x)
    assert result.fun == objective.cost(result.x)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    "options",
    [
        {"learning_rate": 1e3},
        {"learning_rate": 5.0, "max_iter": 2},  # still finite at the end
        {"learning_rate": 1e6, "method": "adam", "tol": 1e-4},
    ],
    ids=str,
)
def test_divergence_is_an_error(dtype, options):
    net, X, y, theta = make_random_problem(100, [4, 2], loss="squared_error", dtype=dtype)
    with pytest.raises(FloatingPointError, match=r"diverged.*learning rate"):
        cbp.minimize(cbp.Objective(net, X, y), theta, seed=0, **{"method": "sgd"} | options)


def test_noise_around_a_perfect_fit_is_not_divergence():
    net, X, _, theta = make_random_problem(100, [4, 2], loss="squared_error")
    objective = cbp.Objective(net, X, net.forward(theta + 1e-9, X))
    result = cbp.minimize(objective, theta, method="adam", max_iter=5, seed=0)
    assert 100 * objective.cost(theta) < result.fun < 1e-3


def test_overflow_at_the_start_is_reported_as_such():
    objective = cbp.Objective(cbp.Network([1, 1], loss="poisson"), [[1e6]], [1])
    with pytest.raises(FloatingPointError, match="starting weights"):
        cbp.minimize(objective, [0, 1], method="adam")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"method": "rmsprop"}, "adam, sgd"),
        ({"method": "CG", "dropout": 0.1}, "dropout is for adam and sgd.*line search"),
        ({"method": "L-BFGS-B", "weight_decay": 0.1}, "weight_decay is for.*l2"),
        ({"method": None, "batch_size": 8}, "batch_size is for.*not for L-BFGS-B"),
        ({"method": "CG", "learning_rate": 0.1}, "learning_rate is for"),
        ({"momentum": 0.9}, "momentum is for sgd.*beta_1"),
        ({"options": {"maxcor": 3}}, "beta_1.*not 'maxcor'"),
        ({"options": {"beta_2": 1}}, "beta_2"),
        ({"options": {"epsilon": 0}}, "epsilon"),
        ({"method": "sgd", "options": {"beta_1": 0.5}}, "not 'beta_1'"),
        ({"method": "sgd", "momentum": 1}, "momentum"),
        ({"method": "sgd", "nesterov": True}, "needs momentum"),
        ({"batch_size": 0}, "batch_size"),
        ({"batch_size": 2.5}, "batch_size"),
        ({"learning_rate": 0}, "learning_rate"),
        ({"learning_rate": "fast"}, "cosine"),
        ({"learning_rate": [0.1, 0.01]}, "function of the epoch"),
        ({"learning_rate": lambda epoch: np.nan}, r"learning_rate\(0\)"),
        ({"dropout": 1}, "dropout"),
        ({"dropout": [0.1]}, "one per hidden layer"),
        ({"weight_decay": -1}, "weight_decay"),
        ({"shuffle": "no"}, "shuffle"),
        ({"seed": -1}, "seed"),
        ({"theta": None}, "starting weights"),
        ({"resume": np.ones(3)}, "resume must be"),
        ({"objective": lambda x: (0, x)}, "cbp.Objective"),
        ({"objective": make_problem(backend="numpy")[0]}, "fused"),
    ],
)
def test_errors_name_the_invalid_argument(arguments, message):
    objective, theta = make_problem()
    with pytest.raises((ValueError, TypeError), match=message):
        cbp.minimize(**({"objective": objective, "theta": theta, "method": "adam"} | arguments))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    "options",
    [
        {"method": "adam", "dropout": [0.2, 0.1], "weight_decay": 0.1, "options": {"beta_1": 0.8}},
        {"method": "adam", "learning_rate": "cosine", "batch_size": 10},
        {"method": "sgd", "learning_rate": ("adaptive", 1.0), "tol": 0.05},
        {"method": "sgd", "momentum": 0.9, "nesterov": True, "shuffle": False},
    ],
    ids=["adamw", "cosine", "adaptive", "nesterov"],
)
def test_resume_is_exact_from_a_result_a_pickle_or_plain_arrays(dtype, options, tmp_path):
    objective, theta = make_problem(dtype)
    uninterrupted = cbp.minimize(objective, theta, max_iter=40, seed=0, **options)
    stop = make_raising_callback(17, StopIteration)
    partial = cbp.minimize(objective, theta, max_iter=40, seed=0, callback=stop, **options)
    np.savez(tmp_path / "state.npz", **partial.state)
    with np.load(tmp_path / "state.npz", allow_pickle=False) as arrays:
        for resume in (partial, partial, pickle.loads(pickle.dumps(partial)), arrays):
            assert_same_fit(cbp.minimize(objective, max_iter=40, resume=resume), uninterrupted)
    repeated = cbp.minimize(objective, theta, max_iter=40, seed=0, resume=partial, **options)
    assert_same_fit(repeated, uninterrupted)


def test_resume_restores_the_early_stopping_state():
    objective, theta, X = make_line_problem()
    options = {"method": "adam", "validation": (X, -X), "patience": 8, "seed": 0}
    uninterrupted = cbp.minimize(objective, theta, **options)
    partial = cbp.minimize(objective, theta, max_iter=uninterrupted.nit - 3, **options)
    assert_same_fit(cbp.minimize(objective, resume=partial, **options), uninterrupted)
    unvalidated = cbp.minimize(objective, resume=partial, max_iter=uninterrupted.nit)
    assert_array_equal(unvalidated.history["cost"], uninterrupted.history["cost"])
    assert np.isnan(unvalidated.history["validation_cost"]).sum() == 3


def test_resume_takes_a_new_setting():
    objective, theta = make_problem()
    options = {"method": "adam", "seed": 0, "max_iter": 6}
    uninterrupted = cbp.minimize(
        objective, theta, learning_rate=lambda e: [0.1, 0.01][e // 3], **options
    )
    partial = cbp.minimize(objective, theta, learning_rate=0.1, **options | {"max_iter": 3})
    assert_same_fit(
        cbp.minimize(objective, resume=partial, learning_rate=0.01, max_iter=6), uninterrupted
    )


@pytest.mark.parametrize("first", ["L-BFGS-B", "adam"])
@pytest.mark.parametrize("second", ["L-BFGS-B", "CG"])
def test_full_batch_methods_resume_from_x_and_extend_the_history(first, second):
    objective, theta = make_problem()
    partial = cbp.minimize(objective, theta, method=first, max_iter=5)
    result = cbp.minimize(objective, method=second, max_iter=9, resume=partial)
    restarted = cbp.minimize(objective, partial.x, method=second, max_iter=4)
    assert_array_equal(result.x, restarted.x)
    assert_array_equal(
        result.history["cost"], [*partial.history["cost"], *restarted.history["cost"]]
    )
    assert cbp.minimize(objective, method="sgd", max_iter=11, resume=result).nit == 11


def test_an_inconsistent_resume_is_rejected():
    objective, theta = make_problem()
    partial = cbp.minimize(objective, theta, method="sgd", max_iter=5, learning_rate=lambda _: 0.1)
    with pytest.raises(ValueError, match="give it again"):
        cbp.minimize(objective, resume=partial)
    with pytest.raises(ValueError, match="max_iter=10"):
        cbp.minimize(objective, resume=partial, max_iter=5)
    with pytest.raises(ValueError, match=r"sizes \[4, 8, 6, 3\]"):
        cbp.minimize(make_line_problem()[0], resume=partial)


def test_ctrl_c_keeps_the_weights_and_the_fit_resumes_exactly():
    objective, theta = make_problem()
    options = {"method": "adam", "batch_size": 1, "dropout": 0.1, "seed": 0}
    timer = threading.Timer(0.02, signal.raise_signal, [signal.SIGINT])
    interrupted_fit = cbp.minimize(
        objective,
        theta,
        max_iter=10**9,
        callback=lambda state: state.nit == 1 and timer.start(),
        **options,
    )
    timer.join()
    assert (interrupted_fit.interrupted, interrupted_fit.status) == (True, 130)
    assert objective.cost(interrupted_fit.x) < objective.cost(theta)
    uninterrupted = cbp.minimize(objective, theta, max_iter=interrupted_fit.nit + 3, **options)
    assert_same_fit(
        cbp.minimize(objective, resume=interrupted_fit, max_iter=interrupted_fit.nit + 3),
        uninterrupted,
    )


def test_ctrl_c_does_not_wait_for_the_end_of_an_epoch():
    net = cbp.Network([1, 500, 500, 1], loss="squared_error")
    objective, theta = cbp.Objective(net, np.ones((30_000, 1)), np.ones(30_000)), net.init(seed=0)
    timer = threading.Timer(0.1, signal.raise_signal, [signal.SIGINT])

    def get_rate(epoch):
        timer.start()
        return 1e-4

    interrupted_fit = cbp.minimize(
        objective, theta, method="adam", batch_size=1, learning_rate=get_rate
    )
    timer.join()
    assert (interrupted_fit.interrupted, interrupted_fit.nit) == (True, 0)
    assert np.isfinite(interrupted_fit.x).all()
    assert not np.array_equal(interrupted_fit.x, theta)
    assert_array_equal(interrupted_fit.state["theta"], theta)
