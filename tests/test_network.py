"""`Network`: its arguments, the flat vector, initial weights and prediction."""

import pickle

import numpy as np
import pytest
from problems import ACTIVATIONS, DTYPES, LOSSES, TOLERANCE, make_random_problem

import cbp
from cbp import _core
from cbp._functions import ACTIVATION_TABLE, LOSS_TABLE


def compute_expected_activations(net, theta, X):
    functions = [ACTIVATION_TABLE[name].apply for name in net.activation]
    functions.append(LOSS_TABLE[net.loss].output_function.apply)
    layers = [X]
    for Theta, g in zip(net.reshape(theta), functions, strict=True):
        layers.append(g(np.c_[np.ones(len(X)), layers[-1]] @ Theta.T))
    return layers


def assert_matches_reference(net, theta, X):
    expected = compute_expected_activations(net, theta, X)
    tolerance = dict.fromkeys(["rtol", "atol"], TOLERANCE[X.dtype.name])
    h = net.forward(theta, X)
    assert (h.dtype, h.shape) == (X.dtype, expected[-1].shape)
    np.testing.assert_allclose(h, expected[-1], **tolerance)
    for actual, a in zip(net.activations(theta, X), expected, strict=True):
        np.testing.assert_allclose(actual, a, **tolerance)


def test_defaults_and_shapes_match_the_exercise():
    net = cbp.Network([400, 25, 10])
    assert (net.activation, net.loss) == (("sigmoid",), "logistic")
    assert list(net.shapes) == [(25, 401), (10, 26)]
    assert net.n_params == 10_285


def test_logistic_is_an_alias_of_sigmoid():
    net = cbp.Network([2, 3, 3, 1], activation=["logistic", "relu"])
    assert net.activation == ("sigmoid", "relu")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sizes": [3]}, "sizes"),
        ({"sizes": [3, 0, 2]}, "sizes"),
        ({"sizes": [3, -1]}, "sizes"),
        ({"sizes": [3, 2.5]}, "sizes"),
        ({"sizes": [2**40, 2**40]}, "limit"),
        ({"activation": "unknown"}, "unknown"),
        ({"activation": ["relu", "relu"]}, "activation"),
        ({"loss": "unknown"}, "unknown"),
        ({"sizes": [3, 1], "loss": "softmax"}, "softmax"),
        ({"loss": "huber", "huber_delta": 0}, "huber_delta"),
        ({"loss": "quantile", "quantile": 1.5}, "quantile"),
        ({"loss": "quantile", "quantile": np.nan}, "quantile"),
    ],
)
def test_invalid_argument_is_rejected(options, message):
    options = {"sizes": [3, 4, 2]} | options
    with pytest.raises((ValueError, TypeError), match=message):
        cbp.Network(options.pop("sizes"), **options)


def test_reshape_returns_column_major_views():
    net = cbp.Network([2, 2, 1])
    theta = np.arange(9.0)
    Theta1, Theta2 = net.reshape(theta)
    assert Theta1.tolist() == [[0, 2, 4], [1, 3, 5]]
    assert Theta2.tolist() == [[6, 7, 8]]
    Theta1[1, 0] = -1
    assert theta[1] == -1


@pytest.mark.parametrize("order", "CF")
def test_unroll_inverts_reshape(order):
    net, _, _, theta = make_random_problem(1, [4, 3, 2])
    matrices = [np.array(Theta, order=order) for Theta in net.reshape(theta[:, None])]
    np.testing.assert_array_equal(net.unroll(matrices), theta)


def test_unroll_rejects_transposed_or_missing_matrices():
    net = cbp.Network([4, 3, 2])
    Theta1, Theta2 = net.reshape(net.init(seed=0))
    with pytest.raises(ValueError, match=r"Theta.*3(, | x )5"):
        net.unroll([Theta1.T, Theta2])
    with pytest.raises(ValueError, match="2"):
        net.unroll([Theta1])


def test_init_is_seeded_and_uniform_within_epsilon():
    net = cbp.Network([400, 25, 10])
    theta = net.init(seed=0, epsilon=0.12)
    np.testing.assert_array_equal(theta, net.init(seed=0, epsilon=0.12))
    assert not np.array_equal(theta, net.init(seed=1, epsilon=0.12))
    assert 0.119 < np.abs(theta).max() <= 0.12
    assert theta.std() == pytest.approx(0.12 / np.sqrt(3), rel=0.03)


def test_default_init_is_smaller_in_wider_layers():
    net = cbp.Network([2000, 20, 20])
    wide, narrow = net.reshape(net.init(seed=0))
    assert 0 < 3 * wide[:, 1:].std() < narrow[:, 1:].std()


def test_pickle_round_trip_preserves_predictions():
    net, X, _, theta = make_random_problem(3, [3, 4, 2], "elu", "quantile")
    copy = pickle.loads(pickle.dumps(net))
    assert copy.quantile == net.quantile
    np.testing.assert_array_equal(copy.forward(theta, X), net.forward(theta, X))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("loss", LOSSES)
def test_prediction_with_every_activation_and_loss(isa, loss, dtype):
    for activation in ACTIVATIONS:
        for row_count in (1, 67):
            net, X, _, theta = make_random_problem(
                row_count, [5, 17, 9, 3], activation, loss, dtype
            )
            assert_matches_reference(net, theta, X)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("sizes", [[1, 2], [3, 1, 1000], [401, 130, 33]])
def test_prediction_at_any_size_and_order(isa, sizes, dtype):
    for row_count in (1, 2, 7, 16, 17, 64, 65, 515):
        net, X, _, theta = make_random_problem(row_count, sizes, loss="softmax", dtype=dtype)
        assert_matches_reference(net, theta, X)
        assert_matches_reference(net, theta, np.asfortranarray(X)[::-1])


@pytest.mark.parametrize(
    "X", [np.ones((2, 4)), np.array([[1, np.nan, 1]]), np.full((70, 3), np.inf)]
)
def test_prediction_rejects_invalid_inputs(X):
    net = cbp.Network([3, 4, 2])
    with pytest.raises(ValueError, match=r"\bX\b"):
        net.forward(net.init(seed=0), X)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("sizes", [[48, 1], [1411, 1], [3, 131, 1], [65, 1, 50, 1]])
def test_single_unit_layer_is_bitwise_independent_of_layout_and_batch(isa, sizes, dtype):
    for row_count in (1, 3, 16, 37, 300):
        net, X, y, theta = make_random_problem(row_count, sizes, loss="squared_error", dtype=dtype)
        h = net.forward(theta, X)
        expected_cost = cbp.Objective(net, X, y, backend="numpy").cost(theta)
        assert np.mean((h - y) ** 2) / 2 == pytest.approx(expected_cost, rel=10 * TOLERANCE[dtype])
        assert (net.forward(theta, np.asfortranarray(X)) == h).all()
        assert (net.forward(theta, X[-1:]) == h[-1]).all()


@pytest.mark.parametrize("operation", [_core.VJP_THETA, _core.VJP_X, _core.VJP_BOTH])
def test_product_count_is_independent_of_the_row_count(operation):
    net = cbp.Network([3, 2])

    def count_products(row_count):
        X, vectors = np.ones((row_count, 3)), {"cotangent": np.ones((row_count, 2))}
        return len(net._multiply_jacobian(net.init(0), X, None, None, 1, operation, vectors))

    assert count_products(0) == count_products(1)


def test_product_does_not_modify_its_vectors():
    net = cbp.Network([3, 2])
    vectors = {"theta_tangent": (tangent := net.init(1))}
    net._multiply_jacobian(net.init(0), np.ones((1, 3)), None, "float32", 1, _core.JVP, vectors)
    assert vectors["theta_tangent"] is tangent
