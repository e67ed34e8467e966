"""Derivative operations and objective options on random shapes, layouts and forced plans.

Each result matches the NumPy path, and has the same bits on any number of threads.
"""

import numpy as np
import pytest
import scipy.sparse
from problems import (
    ACTIVATIONS,
    DTYPES,
    LOSSES,
    assert_same_bits,
    get_plan,
    get_seeds,
    make_random_problem,
    measure_peak_bytes,
    override_planner,
)

import cbp
from cbp._objectives import _numpy_derivatives as reference
from cbp._util._arrays import make_scaling_table

TOLERANCE = {"float64": 1e-11, "float32": 3e-4}
SMOOTH_ACTIVATIONS = [name for name in ACTIVATIONS if "elu" not in name or name == "gelu"]


def draw_case(seed):
    """Return a generator, a problem with X in a random layout, its options and the overrides."""
    rng = np.random.default_rng(seed)
    sizes = [round(np.exp(rng.uniform(0, 4.5))) for _ in range(rng.integers(2, 6))]
    loss, dtype = str(rng.choice(LOSSES)), str(rng.choice(DTYPES))
    sizes[-1] = min(sizes[-1], 11) + (loss == "softmax")
    # Rounding to float32 can move a value across a kink.
    names = rng.choice(ACTIVATIONS if dtype == "float64" else SMOOTH_ACTIVATIONS, len(sizes) - 2)
    net, X, y, theta = make_random_problem(int(rng.integers(1, 330)), sizes, names, loss, dtype)
    X *= rng.random(X.shape) < rng.choice([0.15, 1])
    layouts = [X, np.asfortranarray(X), X.astype("float16"), scipy.sparse.csr_array(X)]
    options = {"dtype": dtype, "x_scale": rng.uniform(1, 2, sizes[0]) if seed % 2 else None}
    flags = ["share_tile", "split_layers", "use_rounds", "units_in_lanes", "inputs_in_lanes"]
    overrides = {name: [None, False, True][rng.integers(3)] for name in [*flags, "skip_zeros"]}
    overrides |= {"shard_count": rng.integers(4), "k_partition_count": rng.integers(3)}
    return rng, (net, layouts[rng.integers(4)], y, theta), options, overrides


def assert_matches_on_any_threads(compute, expected, dtype, overrides):
    with override_planner(parallelize=True, **overrides):
        one, several = compute(1), compute(3)
    np.testing.assert_array_equal(several, one)
    np.testing.assert_allclose(one, expected, 0, TOLERANCE[dtype] * np.abs(expected).max() + 1e-30)


def compute_both_numpy_vjps(*arguments, scaling):
    return np.append(
        *(reference.compute_vjp(*arguments, wrt, scaling=scaling) for wrt in ("theta", "x"))
    )


@pytest.mark.parametrize("seed", get_seeds(24))
def test_network_derivatives(isa, seed):
    rng, (net, X, y, theta), options, overrides = draw_case(seed)
    order = "CF"[seed // 2 % 2]
    cotangent = np.asarray(rng.standard_normal(y.shape), order=order)
    u, v = rng.standard_normal(net.n_params), np.asarray(rng.standard_normal(X.shape), order=order)

    def compute_both_vjps(*arguments, **keywords):
        return np.append(*net.compute_vjp(*arguments, "both", **keywords))

    calls = [
        (net.compute_vjp, reference.compute_vjp, (X, cotangent, "theta")),
        (net.compute_vjp, reference.compute_vjp, (X, cotangent, "x")),
        (compute_both_vjps, compute_both_numpy_vjps, (X, cotangent)),
        (net.compute_jvp, reference.compute_jvp, (X, u, None)),
        (net.compute_jvp, reference.compute_jvp, (X, None, v)),
        (net.compute_jvp, reference.compute_jvp, (X, u, v)),
        (net.compute_parameter_jacobian, reference.compute_parameter_jacobian, (X[:35],)),
        (net.compute_hessian, reference.compute_input_hessian, (X[:19],)),
    ]
    scaling = make_scaling_table(None, options["x_scale"], net.sizes[0])
    for method, function, arguments in calls:
        assert_matches_on_any_threads(
            lambda n, method=method, arguments=arguments: method(
                theta, *arguments, n_threads=n, **options
            ),
            function(net, theta, *arguments, scaling=scaling),
            options["dtype"],
            overrides,
        )


def compute_quartic_loss(h, y):
    error = h - y
    return (error * error * error * error).sum(axis=1), 4 * error * error * error


def draw_objective_options(rng, net, y):
    options = {"l2": 0.3}
    if rng.random() < 0.5:
        options["sample_weight"] = np.append(1, rng.integers(0, 3, len(y) - 1))
    if rng.random() < 0.3:
        options["loss_function"] = compute_quartic_loss
    elif rng.random() < 0.5:
        options["target_weight"] = rng.integers(1, 4, y.shape[rng.integers(2) :]) / 2
    if net.loss not in ("logistic", "softmax") and rng.random() < 0.5:
        options["y_scale"] = rng.uniform(1, 2, y.shape[1])
    if rng.random() < 0.4:
        y_jacobian = rng.standard_normal((*y.shape, net.sizes[0]))
        y_jacobian[rng.random(y_jacobian.shape) < 0.2] = np.nan
        y_jacobian[: rng.integers(len(y))] = np.nan
        options |= {"y_jacobian": y_jacobian, "jacobian_weight": rng.random(y_jacobian.shape[1:])}
    if rng.random() < 0.5:
        fractions = [np.full(shape, rng.choice([0, 0.5, 1, 1])) for shape in net.shapes]
        options["frozen"] = rng.random(net.n_params) < net.unroll(fractions)
        options["frozen"][rng.integers(net.n_params)] = False
    return options


@pytest.mark.parametrize("seed", get_seeds(60))
def test_objective_options(isa, seed):
    rng, (net, X, y, theta), options, overrides = draw_case(seed)
    options |= draw_objective_options(rng, net, y)
    vector = rng.standard_normal(net.n_params)
    methods = [lambda each: each.cost(theta), lambda each: np.append(*each(theta))]
    if not options.keys() & {"loss_function", "y_jacobian"}:
        methods.append(lambda each: each.multiply_hessian(theta, vector))
        methods.append(lambda each: each.multiply_gauss_newton(theta, vector))
    expected = cbp.Objective(net, X, y, backend="numpy", **options | {"dtype": "float64"})
    for method in methods:
        assert_matches_on_any_threads(
            lambda n, method=method: method(cbp.Objective(net, X, y, n_threads=n, **options)),
            method(expected),
            options["dtype"],
            overrides,
        )


@pytest.mark.parametrize("activation", ["tanh", "silu"])
@pytest.mark.parametrize("sizes", [[3, 7, 5, 2], [2, 7, 5, 3]])
def test_a_step_with_dropout_follows_the_gradient_of_its_derivative_cost(sizes, activation):
    net, X, y, theta = make_random_problem(40, sizes, activation, "squared_error")
    rng = np.random.default_rng(0)
    objective = cbp.Objective(net, X, y, y_jacobian=rng.standard_normal((*y.shape, sizes[0])))
    fit = {"method": "sgd", "max_iter": 1, "batch_size": 40, "dropout": 0.3, "seed": 0}

    def take_step(start):
        return cbp.minimize(objective, start, learning_rate=1e-3, **fit)

    direction = 1e-6 * rng.standard_normal(net.n_params)
    above, below = (take_step(theta + sign * direction).history["cost"][0] for sign in (1, -1))
    gradient = (theta - take_step(theta).x) / 1e-3
    assert gradient @ direction == pytest.approx((above - below) / 2, rel=1e-6)


def test_a_long_float32_shard_with_derivatives_is_summed_in_float64():
    net, X, y, theta = make_random_problem(30_003, [3, 4, 2], "tanh", dtype="float32")
    options = {"y_jacobian": np.ones((*y.shape, 3), "float32")}
    with override_planner(shard_count=1):
        gradient = cbp.Objective(net, X, y, **options)(theta)[1]
    assert get_plan(net)["flushes_sums"]
    expected = cbp.Objective(net, X, y, dtype="float64", **options)(theta)[1]
    np.testing.assert_allclose(gradient, expected, 0, 3e-6 * np.abs(expected).max())


def test_a_loss_function_sees_each_row_once_in_blocks_of_bounded_memory():
    net, X, y, theta = make_random_problem(100_003, [3, 60, 2], "tanh", "squared_error")
    row_counts = []

    def compute_squared_error(h, y):
        row_counts.append(len(h))
        return ((h - y) ** 2).sum(axis=1) / 2, h - y

    one, three = (
        cbp.Objective(net, X, y, l2=5, loss_function=compute_squared_error, n_threads=n)
        for n in (1, 3)
    )
    assert measure_peak_bytes(lambda: one(theta)) < 2e7  # all activations are 5e7 bytes
    assert sum(row_counts) == len(X)
    assert min(row_counts) > 1000
    assert_same_bits(one(theta), three(theta))
    expected = cbp.Objective(net, X, y, l2=5)(theta)
    np.testing.assert_allclose(np.append(*one(theta)), np.append(*expected), 1e-9, 1e-13)
