"""A network's derivative products, Jacobians and Hessians, against finite differences."""

import numpy as np
import pytest
from problems import ACTIVATION_LOSS_PAIRS, ACTIVATIONS, LOSSES, make_random_problem

import cbp

STEP = 1e-7  # small enough not to cross a kink
SIZES = [4, 9, 6, 3]
PAIRS = sorted({*ACTIVATION_LOSS_PAIRS, *((name, "softmax") for name in ACTIVATIONS)})
SCALING = {"x_mean": [1, -2, 0.5, 0], "x_scale": [2, 0.5, 1, 4]}


def differentiate(function):
    """The central difference of a function of one number, at 0."""
    return (function(STEP) - function(-STEP)) / (2 * STEP)


def draw_vectors(net, X):
    """Return a cotangent, a tangent of theta and a tangent of X."""
    rng = np.random.default_rng(0)
    shapes = (len(X), net.sizes[-1]), net.n_params, X.shape
    return [rng.standard_normal(shape) for shape in shapes]


@pytest.mark.parametrize(("activation", "loss"), PAIRS)
def test_products_match_finite_differences_and_each_other(isa, activation, loss):
    net, X, _, theta = make_random_problem(21, SIZES, activation, loss)
    cotangent, u, v = draw_vectors(net, X)
    by_theta = net.compute_jvp(theta, X, theta_tangent=u, **SCALING)
    by_x = net.compute_jvp(theta, X, x_tangent=v, **SCALING)
    expected = differentiate(lambda t: net.forward(theta + t * u, X, **SCALING))
    np.testing.assert_allclose(by_theta, expected, rtol=1e-6, atol=3e-7)
    expected = differentiate(lambda t: net.forward(theta, X + t * v, **SCALING))
    np.testing.assert_allclose(by_x, expected, rtol=1e-6, atol=3e-7)
    both = net.compute_jvp(theta, X, u, v, **SCALING)
    np.testing.assert_allclose(both, by_theta + by_x, atol=1e-11)

    vjp_theta = net.compute_vjp(theta, X, cotangent, **SCALING)
    assert vjp_theta @ u == pytest.approx(np.vdot(cotangent, by_theta), rel=1e-11)
    vjp_x = net.compute_vjp(theta, X, cotangent, wrt="x", **SCALING)
    np.testing.assert_allclose(np.vecdot(vjp_x, v), np.vecdot(cotangent, by_x), atol=1e-11)
    pair = net.compute_vjp(theta, X, cotangent, wrt="both", **SCALING)
    np.testing.assert_allclose(np.append(*pair), np.append(vjp_theta, vjp_x), atol=1e-12)

    jacobian = net.compute_parameter_jacobian(theta, X, **SCALING)
    np.testing.assert_allclose(jacobian @ u, by_theta, atol=1e-11)
    np.testing.assert_allclose(np.tensordot(cotangent, jacobian), vjp_theta, atol=1e-11)

    hessian = net.compute_hessian(theta, X, **SCALING)
    expected = differentiate(lambda t: net.jacobian(theta, X + t * v, **SCALING))
    np.testing.assert_allclose(np.einsum("rkab,rb->rka", hessian, v), expected, 1e-6, 3e-7)
    np.testing.assert_array_equal(hessian, hessian.swapaxes(2, 3))


@pytest.mark.parametrize("loss", LOSSES)
def test_a_model_hessian_is_in_the_units_of_the_data(loss):
    net, X, _, theta = make_random_problem(5, SIZES, "tanh", loss)
    y_scaling = {} if loss in ("logistic", "softmax") else {"y_scale": [3, 0.1, 50]}
    model, v = cbp.Model(net, theta, **SCALING, **y_scaling), draw_vectors(net, X)[2]
    product = np.einsum("rkab,rb->rka", model.compute_hessian(X), v)
    np.testing.assert_allclose(product, differentiate(lambda t: model.jacobian(X + t * v)), 0, 1e-6)


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_second_derivatives_are_zero_far_from_the_origin(isa, activation, dtype):
    net = cbp.Network([1, 1, 1], activation, "squared_error")
    X = np.array([[-1e30], [-800], [800], [1e30]], dtype)
    np.testing.assert_allclose(net.compute_hessian([0, 1, 0, 1], X), 0, atol=1e-30)


def test_one_output_takes_a_vector_and_no_rows_give_an_empty_sum():
    net, X, _, theta = make_random_problem(7, [3, 4, 1], "tanh", "squared_error")
    expected = net.compute_vjp(theta, X, X[:, :1])
    np.testing.assert_array_equal(net.compute_vjp(theta, X, X[:, 0].tolist()), expected)
    np.testing.assert_array_equal(net.compute_vjp(theta, X[:0], X[:0, 0]), np.zeros(net.n_params))
    assert net.compute_vjp(theta, X[:0], X[:0, 0], wrt="x").shape == (0, 3)
    assert net.compute_jvp(theta, X[:0], theta).shape == (0, 1)
    assert net.compute_parameter_jacobian(theta, X[:0]).shape == (0, 1, net.n_params)
    assert net.compute_hessian(theta, X[:0]).shape == (0, 1, 3, 3)


def test_invalid_arguments_are_named():
    net, X, y, theta = make_random_problem(7, [3, 4, 2], "relu", "squared_error")

    def with_nan(array):
        array = array.copy()
        array.flat[1] = np.nan
        return array

    calls = {
        r"cotangent must have shape \(7, 2\)": lambda: net.compute_vjp(theta, X, y.T),
        r"cotangent\[0, 1\] is NaN": lambda: net.compute_vjp(theta, X, with_nan(y)),
        r"X\[0, 1\] is NaN": lambda: net.compute_vjp(theta, with_nan(X), y, wrt="x"),
        "wrt must be one of theta, x": lambda: net.compute_vjp(theta, X, y, wrt="y"),
        "theta_tangent must be a vector": lambda: net.compute_jvp(theta, X, theta[1:]),
        r"theta_tangent\[1\] is NaN": lambda: net.compute_jvp(theta, X, with_nan(theta)),
        r"x_tangent\[0, 1\] is NaN": lambda: net.compute_jvp(theta, X, x_tangent=with_nan(X)),
        r"theta\[1\] is NaN": lambda: net.compute_parameter_jacobian(with_nan(theta), X),
        "exceeds the limit": lambda: net.compute_hessian(theta, np.broadcast_to(X[0], (10**9, 3))),
    }
    for message, call in calls.items():
        with pytest.raises(ValueError, match=message):
            call()
    with pytest.raises(TypeError, match="needs theta_tangent, x_tangent or both"):
        net.compute_jvp(theta, X)
    with pytest.raises(OverflowError, match="cotangent is too large"):
        net.compute_vjp(theta, 1e200 * X, 1e200 * y)
