"""`Network.jacobian` against finite differences and the chain rule."""

import numpy as np
import pytest
import scipy.sparse
from problems import ACTIVATIONS, DTYPES, LOSSES, TOLERANCE, make_random_problem

import cbp


def compute_central_differences(net, theta, X, step=1e-6, **options):
    X = X.astype(float)
    differences = [
        net.forward(theta, X + d, **options) - net.forward(theta, X - d, **options)
        for d in step * np.eye(X.shape[1])
    ]
    return np.stack(differences, axis=2) / (2 * step)


def apply_chain_rule(net, theta, X):
    """Return the Jacobian of a network with tanh units and linear outputs."""
    *hidden, last = net.reshape(theta)
    a, jacobian = X.astype(float), np.eye(X.shape[1])[None].repeat(len(X), axis=0)
    for Theta in hidden:
        a = np.tanh(Theta[:, 0] + a @ Theta[:, 1:].T)
        jacobian = (1 - a**2)[:, :, None] * (Theta[:, 1:] @ jacobian)
    return last[:, 1:] @ jacobian


def assert_near(result, expected, tolerance):
    assert result.shape == expected.shape
    np.testing.assert_allclose(result, expected, rtol=0, atol=tolerance * abs(expected).max())


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_matches_finite_differences(isa, activation, loss):
    net, X, _, theta = make_random_problem(37, [5, 9, 6, 3], activation, loss, "float32")
    expected = compute_central_differences(net, theta, X)
    for dtype, tolerance in [("float64", 1e-7), ("float32", TOLERANCE["float32"])]:
        result = net.jacobian(theta, X, dtype=dtype)
        assert result.dtype == dtype
        assert_near(result, expected, tolerance)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("rows", [1, 2, 17, 65, 300])
@pytest.mark.parametrize(
    "sizes", [[1, 1], [17, 33], [1, 9, 1], [33, 15, 17], [70, 130, 65, 2], [3, 4, 5, 6, 7, 40]]
)
def test_matches_the_chain_rule_on_any_shape(isa, sizes, rows, dtype):
    net, X, _, theta = make_random_problem(rows, sizes, "tanh", "squared_error", dtype)
    assert_near(net.jacobian(theta, X), apply_chain_rule(net, theta, X), TOLERANCE[dtype])


@pytest.mark.parametrize("dtype", DTYPES)
def test_is_in_the_units_of_unscaled_inputs(isa, dtype):
    net, Z, _, theta = make_random_problem(40, [3, 8, 2], "tanh", "squared_error")
    mean, scale = np.array([1.7e9, -3, 0]), np.array([1e3, 1e-3, 1])
    X = Z * scale + mean
    result = net.jacobian(theta, X, x_mean=mean, x_scale=scale, dtype=dtype)
    assert_near(result * scale, apply_chain_rule(net, theta, (X - mean) / scale), TOLERANCE[dtype])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("sparse_format", ["csr", "csc", "coo"])
def test_sparse_rows_have_derivatives_at_implicit_zeros(isa, sparse_format, dtype):
    net, X, _, theta = make_random_problem(150, [41, 10, 3], "tanh", "squared_error", dtype)
    X[abs(X) < 1.5] = 0
    X[7] = 0
    scale = np.linspace(0.5, 2, 41)
    result = net.jacobian(theta, scipy.sparse.csr_array(X).asformat(sparse_format), x_scale=scale)
    assert_near(result, apply_chain_rule(net, theta, X / scale) / scale, TOLERANCE[dtype])


@pytest.mark.parametrize("layout", [np.asfortranarray, lambda X: X[::-2], lambda X: X.astype("i2")])
def test_any_layout(isa, layout):
    net, X, _, theta = make_random_problem(140, [19, 7, 3], "tanh", "squared_error")
    X = layout(X)
    assert_near(net.jacobian(theta, X), apply_chain_rule(net, theta, X), 1e-12)


@pytest.mark.parametrize(("rows", "sizes"), [(3003, [40, 25, 4]), (70, [300, 300, 5])])
def test_results_are_bitwise_identical_for_any_thread_count(rows, sizes):
    net, X, _, theta = make_random_problem(rows, sizes, "relu", "softmax")
    assert len({net.jacobian(theta, X, n_threads=n).tobytes() for n in (1, 2, 3, 8)}) == 1


@pytest.mark.parametrize("loss", ["logistic", "softmax"])
def test_a_saturated_output_has_a_zero_derivative(loss):
    net = cbp.Network([1, 2], loss=loss)
    result = net.jacobian([0, 0, 1, -1], [[1000.0], [-1000.0]])
    np.testing.assert_allclose(result, 0, atol=1e-300)


def test_no_rows():
    net = cbp.Network([4, 5, 3])
    assert net.jacobian(net.init(seed=0), np.empty((0, 4))).shape == (0, 3, 4)


def test_errors_name_the_invalid_argument():
    net, X, _, theta = make_random_problem(20, [4, 5, 3])
    with pytest.raises(ValueError, match="X"):
        net.jacobian(theta, X[:, :3])
    with pytest.raises(ValueError, match="theta"):
        net.jacobian(theta * np.nan, X)
    X[11, 2] = np.inf
    with pytest.raises(ValueError, match=r"X\[11, 2\]"):
        net.jacobian(theta, X)


def test_derivative_overflow_raises_overflow_error():
    net = cbp.Network([1, 1, 1], "identity", "squared_error")
    theta, X = [0, 1e30, 0, 1e30], np.zeros((1, 1), np.float32)
    assert net.forward(theta, X) == 0
    with pytest.raises(OverflowError):
        net.jacobian(theta, X)
