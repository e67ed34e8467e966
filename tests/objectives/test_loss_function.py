"""`Objective`'s `loss_function`: its results, its arguments and its errors."""

import numpy as np
import pytest
import scipy.sparse
from problems import BACKENDS, DTYPES, TOLERANCE, assert_close, make_random_problem

import cbp

NET, X, Y, THETA = make_random_problem(20, [3, 5, 2], "tanh", "squared_error")
ROW_INDICES = np.arange(20)
# The built-in losses, as functions of h: each output's loss, and its derivative.
TERMS = {
    "squared_error": lambda h, y: ((h - y) ** 2 / 2, h - y),
    "logistic": lambda h, y: (-y * np.log(h) - (1 - y) * np.log1p(-h), (h - y) / (h - h * h)),
    "softmax": lambda h, y: (-y * np.log(h), -y / h),
    "poisson": lambda h, y: (h - y + y * np.log(np.maximum(y, 1) / h), 1 - y / h),
}
pytestmark = pytest.mark.parametrize("backend", BACKENDS)


def make_loss_function(name):
    def compute_loss(h, y):
        terms, derivatives = TERMS[name](h, y)
        return terms.sum(axis=1), derivatives

    return compute_loss


def make_faulty_objective(backend, loss=0.0, derivative=0.0, **options):
    """Return an objective whose loss function gives these values in row 13, and otherwise 0."""

    def compute_loss(h, rows):
        return np.where(rows == 13, loss, 0), np.where(rows[:, None] == 13, derivative, 0 * h)

    return cbp.Objective(
        NET, X, ROW_INDICES, loss_function=compute_loss, backend=backend, **options
    )


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("has_y_jacobian", [False, True])
@pytest.mark.parametrize("loss", TERMS)
def test_loss_function_equals_the_built_in_loss(loss, has_y_jacobian, dtype, backend):
    net, X, y, theta = make_random_problem(300, [3, 5, 4, 2], "tanh", loss)
    options = {"l2": 0.5, "sample_weight": np.arange(300) % 3, "x_scale": 2, "frozen": 1}
    if loss == "squared_error":
        options |= {"y_mean": [1, 2], "y_scale": [3, 4]}
    if has_y_jacobian:
        options["y_jacobian"] = np.stack([X, X**2], axis=1)
    X = scipy.sparse.csr_array(X * (X > 0))
    expected = cbp.Objective(net, X, y, backend="numpy", **options)(theta)
    options |= {"loss_function": make_loss_function(loss), "dtype": dtype, "backend": backend}
    objective = cbp.Objective(net, X, y, **options)
    assert_close(objective(theta), expected, TOLERANCE[dtype])
    assert objective.cost(theta) == pytest.approx(expected[0], rel=TOLERANCE[dtype])


@pytest.mark.parametrize(
    ("output_count", "y", "shape"),
    [
        (1, ROW_INDICES, (20, 1)),
        (2, ROW_INDICES.astype(str), (20,)),
        (2, np.full((20, 4, 5), np.nan, np.float16), (20, 4, 5)),
        (2, np.array([{}] * 20), (20,)),
    ],
    ids=["column", "strings", "3-D", "objects"],
)
def test_y_is_passed_unchanged_and_read_only(output_count, y, shape, backend):
    calls = []

    def record_arguments(h, y):
        calls.append((h.dtype, y.shape, y.dtype, y.flags.writeable))
        return np.zeros(len(h)), np.zeros_like(h)

    net = cbp.Network([3, output_count])
    options = {"loss_function": record_arguments, "dtype": "float32", "backend": backend}
    objective = cbp.Objective(net, X, y, **options)
    objective(net.init(seed=0))
    assert calls == [(np.float32, shape, y.dtype, False)]
    assert y.flags.writeable
    assert objective._hash_data().endswith("loss_function")


def test_function_may_overwrite_h_and_return_stored_arrays(backend):
    derivatives = np.asfortranarray(Y)
    derivatives.flags.writeable = False

    def compute_loss(h, y):
        h *= y
        return h.sum(axis=1).tolist(), derivatives

    net = cbp.Network(NET.sizes, "tanh", "softmax")
    objective = cbp.Objective(
        net, X, Y, sample_weight=ROW_INDICES, loss_function=compute_loss, backend=backend
    )
    assert cbp.check_gradient(objective, THETA) < 1e-6


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda h, y: h, TypeError, "loss_function must return a pair .* not ndarray"),
        (lambda h, y: (h, h), ValueError, r"loss_function .* \(20,\).*\(20, 2\); sum them"),
        (lambda h, y: (h.sum(), h), ValueError, r"loss_function .* \(20,\).*shape \(\)"),
        (lambda h, y: (h[:, 0], h.T), ValueError, r"derivatives of shape \(20, 2\).*\(2, 20\)"),
        (lambda h, y: (h[:, 0], 1j * h), TypeError, "loss_function's derivatives must hold real"),
        (lambda h, y: y.fill(0), ValueError, "read-only"),
        (lambda h, y: next(iter([])), StopIteration, None),
    ],
)
def test_invalid_result_or_exception_is_raised(function, error, message, backend):
    with pytest.raises(error, match=message):
        cbp.Objective(NET, X, Y, loss_function=function, backend=backend)(THETA)


@pytest.mark.parametrize("name", ["loss", "derivative"])
def test_nan_is_raised_unless_its_row_has_no_weight(name, backend):
    with pytest.raises(ValueError, match=f"loss_function returned a {name} of NaN for row 13"):
        make_faulty_objective(backend, **{name: np.nan})(THETA)
    objective = make_faulty_objective(backend, sample_weight=ROW_INDICES != 13, **{name: np.nan})
    cost, gradient = objective(THETA)
    assert cost == 0
    assert not gradient.any()


def test_overflow_gives_a_nan_cost(backend):
    assert np.isnan(make_faulty_objective(backend, np.inf, np.nan)(THETA)[0])
    net = cbp.Network([3, 2], loss="poisson")
    options = {"loss_function": make_loss_function("poisson"), "backend": backend}
    objective = cbp.Objective(net, X, Y**2, **options)
    assert np.isnan(objective(np.full(8, 1e3))[0])
    with pytest.raises(ValueError, match=r"theta\[0\] is NaN"):
        objective(np.full(8, np.nan))


def test_check_gradient_names_a_wrong_derivative(backend):
    def compute_loss(h, y):
        return ((h - y) ** 2).sum(axis=1), h - y

    objective = cbp.Objective(NET, X, Y, loss_function=compute_loss, frozen=0, backend=backend)
    error = cbp.check_gradient(objective, THETA)
    assert set(error.blocks) == {"Theta2, bias column", "Theta2, weights"}
    assert error.cause.startswith("loss_function's derivatives")
    assert "0.5 times" in error.cause
