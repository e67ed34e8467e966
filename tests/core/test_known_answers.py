"""Published values and closed-form results."""

import numpy as np
import pytest
import scipy.io
import scipy.optimize
from problems import BACKENDS, DTYPES, TOLERANCE, assert_close

import cbp

COURSE_COSTS = {0: 0.287629165161319, 1: 0.383769859090924, 3: 0.576051246950133}


@pytest.fixture(params=BACKENDS)
def backend(request, isa):
    return request.param


@pytest.fixture(scope="module")
def exercise(data_dir):
    directory = data_dir / "exercise4"
    data = scipy.io.loadmat(directory / "ex4data1.mat")
    octave_results = scipy.io.loadmat(directory / "octave_answers.mat")
    weights = scipy.io.loadmat(directory / "ex4weights.mat")
    return cbp.Network([400, 25, 10]), data["X"], data["y"] - 1, octave_results | weights


@pytest.mark.parametrize(("column", "l2"), list(enumerate(COURSE_COSTS)))
def test_course_costs_and_octave_gradients(exercise, backend, column, l2):
    net, X, y, octave = exercise
    cost, grad = cbp.Objective(net, X, y, l2=l2, backend=backend)(octave["nn_params"])
    assert cost == pytest.approx(COURSE_COSTS[l2], rel=0, abs=1e-13)
    np.testing.assert_allclose(grad, octave["grad"][:, column], rtol=0, atol=1e-12)


def test_octave_gradient_in_float32(exercise, backend):
    net, X, y, octave = exercise
    objective = cbp.Objective(net, X, y, l2=1, dtype="float32", backend=backend)
    expected = COURSE_COSTS[1], octave["grad"][:, 1]
    assert_close(objective(octave["nn_params"]), expected, TOLERANCE["float32"])


def test_course_weights_unroll_as_in_octave_and_score_97_52(exercise, isa):
    net, X, y, octave = exercise
    theta = net.unroll([octave["Theta1"], octave["Theta2"]])
    np.testing.assert_array_equal(theta, octave["nn_params"].ravel())
    assert np.sum(net.forward(theta, X).argmax(axis=1) == y.ravel()) == 4876


@pytest.mark.parametrize(("l2", "expected"), [(0, 2.100950569902465), (3, 2.146359815024358)])
def test_the_courses_debugging_network(backend, l2, expected):
    def make_sine_matrix(rows, columns):
        return np.sin(np.arange(rows * columns) + 1).reshape(columns, rows).T / 10

    net = cbp.Network([3, 5, 3])
    objective = cbp.Objective(net, make_sine_matrix(5, 3), [1, 2, 0, 1, 2], l2=l2, backend=backend)
    cost, grad = objective(net.unroll([make_sine_matrix(5, 4), make_sine_matrix(3, 6)]))
    assert cost == pytest.approx(expected, rel=1e-14)
    np.testing.assert_allclose(
        net.reshape(grad)[1][:, 0],
        [0.314544970054, 0.111056588217, 0.0974006969644],
        rtol=1e-11,
    )


def test_the_courses_logistic_regression(data_dir, backend):
    table = np.loadtxt(data_dir / "exercise4" / "ex2data1.txt", delimiter=",")
    objective = cbp.Objective(cbp.Network([2, 1]), table[:, :2], table[:, 2], backend=backend)
    cost, grad = objective(np.zeros(3))
    assert cost == pytest.approx(0.693147, abs=1e-6)
    np.testing.assert_allclose(grad, [-0.1, -12.0092, -11.2628], atol=1e-4)
    result = scipy.optimize.minimize(objective, np.zeros(3), jac=True, method="BFGS")
    assert result.fun == pytest.approx(0.203, abs=1e-3)
    np.testing.assert_allclose(result.x, [-25.16, 0.206, 0.201], rtol=3e-3)


def evaluate_at_logits(logits, targets, backend, dtype="float64", **options):
    """Return the loss of one row and its gradient with respect to `logits`."""
    net = cbp.Network([1, len(logits)], **options)
    objective = cbp.Objective(net, [[0.0]], [targets], dtype=dtype, backend=backend)
    cost, grad = objective(np.concatenate([logits, np.zeros(len(logits))]))
    return cost, grad[: len(logits)]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("magnitude", [40, 1000])
def test_large_logits_are_not_clipped(backend, dtype, magnitude):
    def assert_cost_and_delta(logits, targets, delta, loss):
        result = evaluate_at_logits(logits, targets, backend, dtype, loss=loss)
        assert_close(result, (magnitude, delta), 1e-7 if dtype == "float32" else 1e-15)

    assert_cost_and_delta([magnitude], [0.0], [1], "logistic")
    assert_cost_and_delta([-magnitude], [1.0], [-1], "logistic")
    assert_cost_and_delta([magnitude, 0], [0.0, 1.0], [1, -1], "softmax")


@pytest.mark.parametrize("dtype", DTYPES)
def test_thousands_of_zero_logits_do_not_overflow(backend, dtype):
    result = evaluate_at_logits(np.zeros(3000), np.zeros(3000), backend, dtype)
    assert_close(result, (3000 * np.log(2), np.full(3000, 0.5)), TOLERANCE[dtype])


@pytest.mark.parametrize(
    ("options", "z", "y", "cost", "delta"),
    [
        ({"loss": "squared_error"}, [1, 5], [4, 3], 6.5, [-3, 2]),
        ({"loss": "absolute_error"}, [1, 5, 2], [4, 3, 2], 5, [-1, 1, 0]),
        ({"loss": "huber", "huber_delta": 2}, [1, 4], [6, 3], 8.5, [-2, 1]),
        (
            {"loss": "quantile", "quantile": 0.9},
            [1, 5, 2],
            [4, 3, 2],
            2.9,
            [-0.9, 0.1, 0],
        ),
        ({"loss": "poisson"}, [0, 0], [0, 2], 2 * np.log(2), [1, -1]),
        ({"loss": "softmax"}, [0, np.log(3)], [1, 0], np.log(4), [-0.75, 0.75]),
        ({"loss": "softmax"}, [0, np.log(3)], [1, 1], np.log(16 / 3), [-0.5, 0.5]),
    ],
)
def test_losses_match_closed_form_values(backend, options, z, y, cost, delta):
    assert_close(evaluate_at_logits(z, y, backend, **options), (cost, delta))


@pytest.mark.parametrize(
    ("activation", "derivative"), [("relu", 0), ("leaky_relu", 0.01), ("elu", 1)]
)
def test_derivative_at_the_nondifferentiable_point(backend, activation, derivative):
    net = cbp.Network([1, 1, 1], activation=activation, loss="squared_error")
    _, grad = cbp.Objective(net, [[1.0]], [-1.0], backend=backend)([0, 0, 0, 1])
    np.testing.assert_allclose(grad, [derivative, derivative, 1, 0], rtol=1e-15)


def test_the_penalty_excludes_the_biases(backend):
    net = cbp.Network([1, 1], loss="squared_error")
    objective = cbp.Objective(net, [[0.0], [0.0]], [5.0, 5.0], l2=4, backend=backend)
    assert_close(objective([5, 3]), (9, [0, 6]))


# The cost and Theta1's gradient from PyTorch 2.16's `gelu`, `silu` and `cross_entropy`, in float64.
PYTORCH_RESULTS = {
    "gelu": (
        0.7065951000179108,
        [
            0.277015348964501,
            -0.17052462239785018,
            -0.03572648285111793,
            0.2817182045555491,
            -0.19065838275249689,
            -0.14226773336438445,
        ],
    ),
    "silu": (
        0.6591633701117453,
        [
            0.15729917068145977,
            -0.11066464613910909,
            -0.0012127069725488895,
            0.16061147488247574,
            -0.12617975435495352,
            -0.06304110622903668,
        ],
    ),
}


@pytest.mark.parametrize("activation", PYTORCH_RESULTS)
def test_the_gradient_matches_pytorch(isa, backend, activation):
    net = cbp.Network([1, 3, 2], activation, "softmax")
    objective = cbp.Objective(net, [[-2], [0.3], [1.5]], [0, 1, 0], backend=backend)
    cost, gradient = objective(2 * np.sin(np.arange(1, 15)))
    assert_close((cost, gradient[:6]), PYTORCH_RESULTS[activation], 1e-13)
