"""The NumPy derivative products, against finite differences and the adjoint identity."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from problems import ACTIVATION_LOSS_PAIRS, make_random_problem

from cbp._objectives._numpy_derivatives import (
    compute_input_hessian,
    compute_jvp,
    compute_parameter_jacobian,
    compute_vjp,
)

STEP = 1e-6
MEAN, SCALE = np.array([0.5, -1, 0]), np.array([2, 0.5, 3])
SCALING = np.array([MEAN, 1 / SCALE])


@pytest.mark.parametrize("sizes", [[3, 2], [3, 5, 4, 2]], ids=str)
@pytest.mark.parametrize(("activation", "loss"), ACTIVATION_LOSS_PAIRS)
def test_products_match_finite_differences(activation, loss, sizes):
    net, X, _, theta = make_random_problem(7, sizes, activation, loss)
    rng, options = np.random.default_rng(0), {"x_mean": MEAN, "x_scale": SCALE}
    v, t, cotangent = (rng.standard_normal(shape) for shape in (theta.shape, X.shape, (7, 2)))
    arguments = net, theta, X

    jvp = compute_jvp(*arguments, v, t, scaling=SCALING)
    above, below = (net.forward(theta + s * v, X + s * t, **options) for s in (STEP, -STEP))
    assert_allclose(jvp, (above - below) / (2 * STEP), rtol=1e-7, atol=1e-8)

    by_theta, by_x = (
        compute_vjp(*arguments, cotangent, wrt, scaling=SCALING) for wrt in ("theta", "x")
    )
    assert_allclose(by_theta @ v + np.vdot(by_x, t), np.vdot(cotangent, jvp), rtol=1e-11)

    jacobian = compute_parameter_jacobian(*arguments, scaling=SCALING)
    assert_allclose(jacobian @ v, compute_jvp(*arguments, v, scaling=SCALING), atol=1e-12)

    hessian = compute_input_hessian(*arguments, scaling=SCALING)
    above, below = (net.jacobian(theta, X + s * t, **options) for s in (STEP, -STEP))
    expected = (above - below) / (2 * STEP)
    assert_allclose(np.einsum("rkij,rj->rki", hessian, t), expected, rtol=1e-7, atol=1e-8)


def test_sparse_float32_matches_dense_float64():
    net, X, y, theta = make_random_problem(7, [3, 5, 2], "gelu", "softmax")
    for function, arguments in [
        (compute_vjp, (y, "x")),
        (compute_jvp, (theta, X)),
        (compute_parameter_jacobian, ()),
        (compute_input_hessian, ()),
    ]:
        sparse = scipy.sparse.csr_array(X)
        result = function(net, theta, sparse, *arguments, dtype=np.dtype(np.float32))
        assert result.dtype == np.float32
        assert_allclose(result, function(net, theta, X, *arguments), atol=1e-5)
