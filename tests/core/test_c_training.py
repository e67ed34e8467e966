"""Training from C gives the same bits as Python."""

import math

import numpy as np
import pytest
from c_library import StatusError
from c_support import ROOT, compile_c, run
from numpy.testing import assert_array_equal
from problems import ACTIVATIONS, DTYPES, LOSSES, make_random_problem

import cbp

SEEDS = [0, 1, 2**32 - 1, 2**32, 2**63 + 12345, 2**64 - 1]
ADAM_OPTIONS = {"beta_1": 0.8, "beta_2": 0.95, "epsilon": 1e-5}


def assert_same_fit(library, net, X, y, method, *, weights=None, l2=0, n_threads=1, **options):
    """Compare three epochs. Each option has the same name in C and in Python."""
    settings = library.make_settings(method, l2=l2, **options)
    rates = [settings.learning_rate] * 3
    theta, costs = library.train(net, X, y, settings, rates, weights=weights, n_threads=n_threads)
    adam_options = {name: options.pop(name) for name in ADAM_OPTIONS if name in options}
    expected = cbp.minimize(
        cbp.Objective(net, X, y, l2=l2, sample_weight=weights),
        net.init(settings.seed),
        method=method,
        max_iter=3,
        options=adam_options,
        **options | {"seed": settings.seed},
    )
    assert_array_equal(theta, expected.x)
    assert_array_equal(costs, expected.history["cost"])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("seed", SEEDS)
def test_initial_weights(library, seed, dtype):
    net = cbp.Network(range(2, len(ACTIVATIONS) + 4), list(ACTIVATIONS))
    assert_array_equal(library.init_params(net, seed, dtype), net.init(seed).astype(dtype))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("method", ["adam", "sgd"])
@pytest.mark.parametrize("seed", SEEDS)
def test_default_settings(library, seed, method, dtype):
    net, X, y, _ = make_random_problem(257, [5, 9, 2], dtype=dtype)
    assert_same_fit(library, net, X, y, method, seed=seed)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("activation", "loss"),
    [*((name, "squared_error") for name in ACTIVATIONS), *(("tanh", name) for name in LOSSES)],
)
def test_each_activation_and_loss(library, activation, loss, dtype):
    net, X, y, _ = make_random_problem(100, [11, 19, 6, 3], activation, loss, dtype)
    assert_same_fit(library, net, X, y, "adam", dropout=[0.1, 0.3], l2=0.3, weight_decay=0.1)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("n_threads", [1, 2])
@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("adam", {"batch_size": 200, "learning_rate": 0.001, **ADAM_OPTIONS}),
        ("adam", {"batch_size": 10**6, "dropout": [0.5, 0]}),
        ("sgd", {"batch_size": 64, "momentum": 0.9, "shuffle": False, "weight_decay": 0.01}),
        ("sgd", {"batch_size": 599, "momentum": 0.5, "nesterov": True, "seed": 2**40}),
    ],
)
def test_settings_labels_and_threads(library, method, options, n_threads, dtype):
    net, X, y, _ = make_random_problem(600, [200, 90, 40, 5], "relu", "softmax", dtype)
    labels = y.argmax(axis=1).astype(np.int32)
    assert_same_fit(library, net, X, labels, method, n_threads=n_threads, l2=1, **options)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("row_count", [1, 2, 7, 8, 127, 129, 1000, 20_011])
def test_row_weights(library, row_count, dtype):
    net, X, y, _ = make_random_problem(row_count, [1, 3, 1], "elu", "huber", dtype)
    weights = np.random.default_rng(0).exponential(size=row_count).astype(dtype)
    weights[1::3] = 0
    assert_same_fit(library, net, X, y, "sgd", weights=weights, l2=0.5, batch_size=5)


@pytest.mark.parametrize(
    ("schedule", "compute_factor"),
    [
        ("cosine", lambda epoch: (1 + math.cos(math.pi * epoch / 20)) / 2),
        ("invscaling", lambda epoch: 1 / math.sqrt(epoch + 1)),
    ],
)
def test_the_documented_schedules(library, schedule, compute_factor):
    net, X, y, _ = make_random_problem(70, [4, 5, 2])
    rates = [0.02 * compute_factor(epoch) for epoch in range(20)]
    theta, _ = library.train(net, X, y, library.make_settings("adam"), rates)
    options = {"method": "adam", "seed": 0, "max_iter": 20, "learning_rate": (schedule, 0.02)}
    assert_array_equal(theta, cbp.minimize(cbp.Objective(net, X, y), net.init(0), **options).x)


def test_divergence_returns_a_status(library):
    net, X, y, _ = make_random_problem(300, [4, 5, 2], "relu", "squared_error")
    with pytest.raises(StatusError, match="CBP_ERROR_DIVERGED"):
        library.train(net, X, y, library.make_settings("sgd"), [1e6] * 9)


def test_the_example(tmp_path, link_arguments):
    compile_c(ROOT / "examples/train/train.c", *link_arguments, "-o", tmp_path / "train")
    cost, predicted, expected = map(float, run(tmp_path / "train").split()[1::2])
    assert cost < 1e-4
    assert predicted == pytest.approx(expected, abs=0.02)
