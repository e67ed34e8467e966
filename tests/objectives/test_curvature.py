"""`multiply_hessian` and `multiply_gauss_newton`."""

import numpy as np
import pytest
import scipy.optimize
import scipy.sparse
from numpy.testing import assert_allclose
from problems import ACTIVATION_LOSS_PAIRS, BACKENDS, DTYPES, make_random_problem

import cbp

STEP = 1e-6
pytestmark = pytest.mark.parametrize("backend", BACKENDS)


def differentiate(function, x, direction):
    return (function(x + STEP * direction) - function(x - STEP * direction)) / (2 * STEP)


def assert_near(actual, expected, dtype):
    tolerance = 1e-7 if dtype == "float64" else 2e-5
    assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max())


@pytest.mark.parametrize("has_options", [False, True])
@pytest.mark.parametrize(("activation", "loss"), ACTIVATION_LOSS_PAIRS)
def test_hessian_product_matches_differences_of_the_gradient(
    activation, loss, has_options, backend
):
    net, X, y, theta = make_random_problem(37, [4, 6, 5, 3], activation, loss)
    rng = np.random.default_rng(0)
    vector, frozen, options = rng.standard_normal(theta.size), np.zeros(theta.size, bool), {}
    if has_options:
        frozen, target_weight = rng.random(theta.size) < 0.3, rng.integers(3, size=y.shape)
        X, y = scipy.sparse.csr_array(X * (X > 0)), np.where(target_weight, y, np.nan)
        options = {
            "sample_weight": rng.integers(3, size=37),
            "x_scale": [1, 2, 3, 4],
            "y_scale": None if net._loss_record.is_classification else [1, 2, 3],
            "target_weight": target_weight,
            "frozen": frozen,
        }
    reference = cbp.Objective(net, X, y, 0.7, backend=backend, **options)
    expected = differentiate(lambda x: reference(x)[1], theta, vector * ~frozen)
    for dtype in DTYPES:
        objective = cbp.Objective(net, X, y, 0.7, dtype=dtype, backend=backend, **options)
        product = objective.multiply_hessian(theta, vector)
        assert_near(product, expected, dtype)
        assert not product[frozen].any()


@pytest.mark.parametrize(("activation", "loss"), ACTIVATION_LOSS_PAIRS)
def test_gauss_newton_product_matches_its_definition(activation, loss, backend):
    net, X, y, theta = make_random_problem(9, [2, 4, 3], activation, loss)
    rng = np.random.default_rng(0)
    vector, frozen = rng.standard_normal(theta.size), rng.random(theta.size) < 0.3
    weights, target_weight = rng.integers(3, size=9), np.array([2, 0, 0.5])
    logit_net = cbp.Network(net.sizes, activation, "squared_error")
    jacobian = np.stack(
        [
            differentiate(lambda x: logit_net.forward(x, X), theta, e)
            for e in np.diag(1.0 * ~frozen)
        ],
        axis=2,
    )

    def compute_delta(z):
        if loss == "softmax":
            return net._loss_record.compute(z, y * target_weight, 0)[1]
        return net._loss_record.compute(z, y, net._loss_parameter)[1] * target_weight

    tangent = differentiate(compute_delta, logit_net.forward(theta, X), jacobian @ vector)
    is_weight = net.unroll([np.ones(shape) * (np.arange(shape[1]) > 0) for shape in net.shapes])
    expected = np.einsum("r,rkp,rk->p", weights, jacobian, tangent)
    expected = (expected + 0.7 * vector * is_weight * ~frozen) / weights.sum()
    options = {"sample_weight": weights, "target_weight": target_weight, "frozen": frozen}
    for dtype in DTYPES:
        objective = cbp.Objective(net, X, y, 0.7, dtype=dtype, backend=backend, **options)
        assert_near(objective.multiply_gauss_newton(theta, vector), expected, dtype)


@pytest.mark.parametrize("method", ["Newton-CG", "trust-ncg", "trust-krylov", "trust-constr"])
def test_product_is_scipys_hessp(method, backend):
    net, X, y, theta = make_random_problem(30, [3, 1], loss="squared_error")
    objective = cbp.Objective(net, X, y, backend=backend)
    result = scipy.optimize.minimize(
        objective, theta, jac=True, hessp=objective.multiply_hessian, method=method, tol=1e-7
    )
    assert_allclose(result.x, np.linalg.lstsq(np.c_[np.ones(30), X], y[:, 0])[0], atol=1e-5)


@pytest.mark.parametrize("name", ["multiply_hessian", "multiply_gauss_newton"])
def test_invalid_arguments_and_overflow(name, backend):
    net, X, y, theta = make_random_problem(5, [2, 1], loss="poisson")

    def get_method(**options):
        return getattr(cbp.Objective(net, X, y, backend=backend, **options), name)

    with pytest.raises(ValueError, match=r"vector must have theta's shape \(3,\).*\(2,\)"):
        get_method()(theta, [1, 2])
    with pytest.raises(ValueError, match=r"vector\[1\] is NaN"):
        get_method()(theta, [1, np.nan, 1])
    with pytest.raises(ValueError, match=r"theta\[2\] is inf"):
        get_method()([0, 0, np.inf], theta)
    with pytest.raises(ValueError, match=f"{name} is not available .* y_jacobian"):
        get_method(y_jacobian=X)(theta, theta)
    with pytest.raises(ValueError, match=f"{name} is not available .* loss_function"):
        get_method(loss_function=lambda h, y: (h[:, 0], h))(theta, theta)
    assert not np.isfinite(get_method()([1000, 0, 0], theta)).all()
