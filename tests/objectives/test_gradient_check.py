"""`cbp.check_gradient`: correct gradients pass, and wrong ones are detected and diagnosed."""

import numpy as np
import pytest

import cbp

MAX_ERRORS = {np.float64: 1e-6, np.float32: 1e-2}


def make_problem(sizes, dtype=np.float64, activation="sigmoid", row_count=100):
    rng = np.random.default_rng(0)
    net = cbp.Network(sizes, activation=activation, loss="softmax")
    X = rng.standard_normal((row_count, sizes[0])).astype(dtype)
    return cbp.Objective(net, X, rng.integers(sizes[-1], size=row_count), l2=0.1), net.init(seed=0)


def scale_gradient_block(objective, layer, part, factor):
    def function(theta):
        cost, grad = objective(theta)
        objective.net.reshape(grad)[layer][part] *= factor
        return cost, grad.astype(objective.dtype)

    return function


@pytest.mark.parametrize("dtype", MAX_ERRORS)
@pytest.mark.parametrize("activation", ["sigmoid", "tanh", "relu"])
@pytest.mark.parametrize("sizes", [[3, 2], [3, 5, 3], [300, 200, 2, 10], [6] * 30], ids=len)
def test_correct_gradient_passes(sizes, activation, dtype):
    assert cbp.check_gradient(*make_problem(sizes, dtype, activation)) < MAX_ERRORS[dtype]


@pytest.mark.parametrize("dtype", MAX_ERRORS)
@pytest.mark.parametrize("layer", [0, 1, 2])
@pytest.mark.parametrize("part", [np.s_[:, 0], np.s_[:, 1:]], ids=["bias", "weights"])
@pytest.mark.parametrize("factor", [0, 2])
def test_one_wrong_block_of_a_large_network_is_detected(dtype, layer, part, factor):
    objective, theta = make_problem([300, 200, 3, 2], dtype, "tanh")
    wrong_objective = scale_gradient_block(objective, layer, part, factor)
    assert cbp.check_gradient(wrong_objective, theta, net=objective.net) > 0.05


@pytest.mark.parametrize("layer", [0, 1, 2])
@pytest.mark.parametrize("part", [np.s_[:, 0], np.s_[1, 2]], ids=["bias", "one weight"])
def test_small_error_is_detected_without_the_layout(layer, part):
    objective, theta = make_problem([300, 200, 3, 2], activation="tanh")
    assert cbp.check_gradient(scale_gradient_block(objective, layer, part, 0), theta) > 1e-4


def test_non_differentiable_point_passes():
    net = cbp.Network([2, 4, 1], activation="relu", loss="squared_error")
    theta = net.init(seed=0)
    net.reshape(theta)[0][:, 0] = 0
    objective = cbp.Objective(net, [[0.0, 0.0], [1.0, 2.0]], [1.0, 2.0])
    assert cbp.check_gradient(objective, theta) < 1e-6


def test_at_a_minimum():
    objective, theta = make_problem([3, 5, 3])
    assert cbp.check_gradient(objective, cbp.minimize(objective, theta).x) < 1e-6
    assert cbp.check_gradient(lambda x: ((x - 1) @ (x - 1), 2 * (x - 1)), np.ones(3)) < 1e-6


def test_plain_functions():
    x = np.arange(1.0, 6)
    assert cbp.check_gradient(lambda x: (np.sin(x).sum(), np.cos(x)), x) < 1e-8
    assert cbp.check_gradient(lambda x: (np.sin(x).sum(), -np.cos(x)), x) > 0.3
    assert cbp.check_gradient(lambda x: (np.sin(x).sum(), 0 * x), x) > 0.9
    assert cbp.check_gradient(lambda x: (1.0, x), x) > 0.1
    assert cbp.check_gradient(lambda x: (0.0, 0 * x), x) == 0


def test_evaluations_do_not_grow_with_the_weights():
    calls = []

    def square(x):
        calls.append(None)
        return x @ x, 2 * x

    assert cbp.check_gradient(square, np.linspace(-1, 1, 100_000)) < 1e-6
    assert len(calls) < 600


def test_non_finite_gradient_is_rejected():
    with pytest.raises(ValueError, match="not finite"):
        cbp.check_gradient(lambda x: (1.0, x * np.nan), [1.0])


@pytest.mark.parametrize("dtype", MAX_ERRORS)
def test_the_result_names_the_block_and_the_cause(dtype):
    objective, theta = make_problem([30, 20, 3], dtype, "tanh")
    error = cbp.check_gradient(
        scale_gradient_block(objective, 1, np.s_[:, 1:], 2), theta, net=objective.net
    )
    assert error.blocks == ("Theta2, weights",)
    assert error.cause == "the gradient is 2 times the true one"
    assert f"Theta2, weights. Likely cause: {error.cause}" in str(error)


def test_unrecognized_error_has_no_cause():
    objective, theta = make_problem([30, 20, 3])
    error = cbp.check_gradient(
        scale_gradient_block(objective, 0, np.s_[:9, 5:], 3), theta, net=objective.net
    )
    assert (error.blocks, error.cause) == (("Theta1, weights",), None)
