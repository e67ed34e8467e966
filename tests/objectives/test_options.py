"""`Objective`'s target scaling, target weights, derivative targets and frozen weights."""

import pickle

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from problems import (
    ACTIVATION_LOSS_PAIRS,
    BACKENDS,
    DTYPES,
    LOSSES,
    TOLERANCE,
    assert_close,
    assert_same_bits,
    make_random_problem,
)

import cbp

NET, X, Y, THETA = make_random_problem(20, [3, 5, 4, 2], "tanh", "squared_error")
Y_JACOBIAN = np.random.default_rng(0).standard_normal((20, 2, 3))
IS_PRESENT = np.arange(40).reshape(20, 2) % 3 > 0
Y_WITH_GAPS = np.where(IS_PRESENT, Y, np.nan)


def compute_squared_error(h, y):
    return ((h - y) ** 2).sum(axis=1) / 2, h - y


OPTIONS = {
    "y_mean": {"y_mean": [1, 2]},
    "y_scale": {"y_scale": 3},
    "target_weight": {"target_weight": [1, 2]},
    "target_weight per row": {"target_weight": IS_PRESENT},
    "y_jacobian": {"y_jacobian": Y_JACOBIAN},
    "jacobian_weight": {"y_jacobian": Y_JACOBIAN, "jacobian_weight": 2},
    "frozen": {"frozen": 1},
    "loss_function": {"loss_function": compute_squared_error},
}


@pytest.fixture(params=BACKENDS)
def backend(request):
    return request.param


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("loss", "mean"), [("huber", [1e9, -3]), ("poisson", [0, 0])])
def test_y_scaling_equals_scaled_targets(loss, mean, dtype, backend):
    net, X, y, theta = make_random_problem(20, [3, 5, 2], "tanh", loss)
    scale = np.array([4, 1e60])
    raw = y * scale + mean
    options = {"y_mean": mean, "y_scale": scale, "dtype": dtype, "backend": backend}
    expected = cbp.Objective(net, X, (raw - mean) / scale)(theta)
    assert_close(cbp.Objective(net, X, raw, **options)(theta), expected, TOLERANCE[dtype])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("loss", [loss for loss in LOSSES if loss != "softmax"])
def test_target_weight_equals_one_weighted_objective_per_output(loss, dtype, backend):
    net, X, y, theta = make_random_problem(20, [3, 2], loss=loss)
    single_net = cbp.Network([3, 1], loss=loss, huber_delta=net.huber_delta, quantile=net.quantile)
    for target_weight in (np.array([0.5, 3]), np.asfortranarray(IS_PRESENT * [1, 4], np.int8)):
        weights = np.broadcast_to(target_weight, y.shape)
        cost, rows = 0, []
        for Theta, column, w in zip(net.reshape(theta)[0], y.T, weights.T, strict=True):
            part = cbp.Objective(single_net, X, column, sample_weight=w)(Theta)
            cost += part[0] * w.mean()
            rows.append(part[1] * w.mean())
        options = {"target_weight": target_weight, "dtype": dtype, "backend": backend}
        objective = cbp.Objective(net, X, np.where(weights, y, np.nan), **options)
        assert_close(objective(theta), (cost, net.unroll([rows])), TOLERANCE[dtype])


def test_target_weight_weights_softmax_classes(backend):
    net, X, _, theta = make_random_problem(20, [3, 5, 3], "tanh", "softmax")
    labels, class_weights = np.arange(20) % 3, np.array([2, 0, 0.5])
    weights = class_weights[labels]
    cost, gradient = cbp.Objective(net, X, labels, sample_weight=weights)(theta)
    for y, target_weight in [
        (labels, class_weights),
        (np.where(class_weights, np.eye(3)[labels], np.nan), class_weights),
        (np.where(weights, labels, np.nan), np.outer(weights, np.ones(3))),
    ]:
        objective = cbp.Objective(net, X, y, target_weight=target_weight, backend=backend)
        assert_close(objective(theta), (cost * weights.mean(), gradient * weights.mean()))


@pytest.mark.parametrize(("activation", "loss"), ACTIVATION_LOSS_PAIRS)
def test_y_jacobian_adds_its_term_with_every_other_option(activation, loss, backend):
    net, X, y, theta = make_random_problem(20, [3, 5, 4, 2], activation, loss)
    weights, x_scale = np.arange(20) % 3, np.array([1, 2, 0.5])
    y_scale = None if net._loss_record.is_classification else np.array([2, 3])
    y_jacobian = np.where(Y_JACOBIAN > 0.5, np.nan, Y_JACOBIAN)
    scaling = {"x_mean": 0.3, "x_scale": x_scale}
    options = scaling | {
        "l2": 0.5,
        "sample_weight": weights,
        "y_scale": y_scale,
        "target_weight": [0, 2],
        "frozen": np.arange(theta.size) % 5 == 0,
        "backend": backend,
    }
    scaled_jacobian = y_jacobian if y_scale is None else y_jacobian / y_scale[:, None]
    terms = x_scale**2 * (net.jacobian(theta, X, **scaling) - scaled_jacobian) ** 2
    expected = cbp.Objective(net, X, y, **options).cost(theta)
    expected += np.average(np.nansum(terms, axis=(1, 2)), weights=weights) / 2

    options |= {"y_jacobian": y_jacobian, "jacobian_weight": x_scale**2}
    objective = cbp.Objective(net, scipy.sparse.csr_array(X), y, **options)
    assert_allclose([objective.cost(theta), objective(theta)[0]], expected, rtol=1e-12)
    assert cbp.check_gradient(objective, theta) < 1e-6
    narrow = cbp.Objective(net, X, y, dtype="float32", **options)
    assert_close(narrow(theta), objective(theta), TOLERANCE["float32"])


def test_single_output_accepts_arrays_without_an_output_axis(backend):
    net, X, y, theta = make_random_problem(20, [3, 5, 1], "tanh", "squared_error")
    full, short = (
        cbp.Objective(net, X, y, y_jacobian=jacobian, target_weight=weights, backend=backend)
        for jacobian, weights in [(X[:, None], y**2), (X, y[:, 0] ** 2)]
    )
    assert_same_bits(short(theta), full(theta))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("frozen", "layers"), [(0, [0]), (-1, [2]), ([0, 1], [0, 1]), ({1}, [1]), ([], [])], ids=str
)
def test_frozen_layers_zero_the_gradient_and_keep_the_cost(frozen, layers, dtype, backend):
    cost, gradient = cbp.Objective(NET, X, Y, 0.5)(THETA)
    for layer in layers:
        NET.reshape(gradient)[layer][:] = 0
    for value in (frozen, gradient == 0):
        result = cbp.Objective(NET, X, Y, 0.5, frozen=value, dtype=dtype, backend=backend)(THETA)
        assert_close(result, (cost, gradient), TOLERANCE[dtype])
        assert_array_equal(result[1] == 0, gradient == 0)


def test_on_inherits_the_options(backend):
    shared = {"y_mean": 1, "y_scale": [2, 4], "frozen": 0, "backend": backend}
    for options in ({"target_weight": [1, 3]}, {"loss_function": lambda h, y: (h[:, 0], h - y)}):
        derivatives = {"y_jacobian": Y_JACOBIAN, "jacobian_weight": [1, 2, 3]}
        parent = cbp.Objective(NET, X, Y, 5.0, **shared, **options, **derivatives)
        expected = cbp.Objective(NET, X[:9], Y[:9], **shared, **options)
        assert_same_bits(parent.on(X[:9], Y[:9])(THETA), expected(THETA))
        expected = cbp.Objective(NET, X, Y, **shared, **options, **derivatives)
        assert_same_bits(parent.on(X, Y, y_jacobian=Y_JACOBIAN)(THETA), expected(THETA))


def test_on_takes_nan_as_missing_only_after_weights_per_row(backend):
    parent = cbp.Objective(NET, X, Y_WITH_GAPS, target_weight=2 * IS_PRESENT, backend=backend)
    expected = cbp.Objective(NET, X[:9], Y[:9], target_weight=IS_PRESENT[:9], backend=backend)
    assert_close(parent.on(X[:9], Y_WITH_GAPS[:9])(THETA), expected(THETA))
    assert_close(parent.on(X, Y, target_weight=2 * IS_PRESENT)(THETA), parent(THETA))
    with pytest.raises(ValueError, match=r"y\[0, 0\] is NaN"):
        cbp.Objective(NET, X, Y, target_weight=[1, 2], backend=backend).on(X, Y_WITH_GAPS)


@pytest.mark.parametrize("name", OPTIONS)
def test_pickle_stores_the_option_under_a_new_version(name, backend):
    objective = cbp.Objective(NET, X, Y, backend=backend, **OPTIONS[name])
    content = pickle.dumps(objective)
    assert b"cbp._" not in content
    assert objective.__getstate__()["version"] == 2
    assert_same_bits(pickle.loads(content)(THETA), objective(THETA))
    assert repr(pickle.loads(content)) == repr(objective) != repr(cbp.Objective(NET, X, Y))


def test_plain_pickle_has_only_the_fields_of_version_1():
    state = cbp.Objective(NET, X, Y).__getstate__()
    assert state["version"] == 1
    assert list(state["data"]) == ["X", "scaling", "y", "y_is_labels", "weights"]


def test_every_option_changes_the_data_hash():
    hashes = {
        cbp.Objective(NET, X, Y, backend="numpy", **options)._hash_data()
        for options in [{}, *OPTIONS.values()]
    }
    assert len(hashes) == len(OPTIONS) + 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"y_mean": [1, 2, 3]}, r"y_mean must be a number or 2 of them"),
        ({"y_scale": [1, 0]}, r"y_scale\[1\] is 0"),
        ({"y_scale": 2, "loss": "softmax"}, "y_scale is for regression.*softmax"),
        ({"y_mean": 0, "loss": "logistic"}, "y_mean is for regression.*logistic"),
        ({"y_mean": [0, 1], "loss": "poisson"}, r"poisson.*y_mean\[1\] is 1"),
        ({"target_weight": np.ones(20)}, r"shape \(2,\) or \(20, 2\).*use sample_weight"),
        ({"target_weight": [1, -1]}, r"target_weight\[1\] is -1"),
        ({"target_weight": Y_WITH_GAPS**2}, r"target_weight\[0, 0\] is NaN"),
        ({"target_weight": [1, 1e60], "dtype": "float32"}, r"float32.*target_weight\[1\]"),
        ({"target_weight": [0, 0]}, "target_weight .* is all zero"),
        ({"target_weight": [0, 1], "y": Y_WITH_GAPS}, r"target_weight is 0.*y\[1, 1\] is NaN"),
        ({"target_weight": [0, 1], "y": [[np.inf, 0]] * 20}, r"y\[0, 0\] is inf"),
        ({"target_weight": [0, 1], "y": [[np.nan, -1]] * 20, "loss": "poisson"}, r"1\] is -1"),
        ({"target_weight": [1, 1], "loss_function": max}, "target_weight cannot .* loss_function"),
        ({"y_jacobian": Y_JACOBIAN.mT}, r"y_jacobian must have shape \(20, 2, 3\)"),
        ({"y_jacobian": Y_JACOBIAN + np.array([0, np.inf, 0])}, r"y_jacobian\[0, 0, 1\] is inf"),
        ({"jacobian_weight": 1}, "jacobian_weight needs y_jacobian"),
        ({"y_jacobian": Y_JACOBIAN, "jacobian_weight": [1, 2]}, r"broadcast to \(2, 3\)"),
        ({"y_jacobian": Y_JACOBIAN, "jacobian_weight": [1, 2, -3]}, r"_weight\[2\] is -3"),
        ({"frozen": [0, 3]}, r"from -3 to 2.*frozen\[1\] is 3"),
        ({"frozen": [0, 1, -1]}, "frozen includes every weight"),
        ({"frozen": [True, False, False]}, r"theta's shape \(54,\)"),
        ({"frozen": np.arange(54) % 2}, r"frozen\[2\] repeats layer 0.*boolean"),
        ({"frozen": [[0]]}, r"frozen must be a layer index .* shape \(1, 1\)"),
        ({"loss_function": max, "y": Y[:5]}, "y must have one row for each of X's 20 rows"),
        ({"loss_function": max, "y": X, "y_scale": 2}, r"y_scale need a y of shape \(20, 2\)"),
    ],
)
def test_invalid_option_is_rejected_by_name(options, message):
    options = dict(options)
    net = cbp.Network(NET.sizes, loss=options.pop("loss", NET.loss))
    with pytest.raises(ValueError, match=message):
        cbp.Objective(net, X, options.pop("y", Y), **options)


@pytest.mark.parametrize(
    ("name", "value"), [("frozen", [0.5]), ("frozen", "first"), ("loss_function", "huber")]
)
def test_option_of_a_wrong_type_is_rejected_by_name(name, value):
    with pytest.raises(TypeError, match=f"{name} must"):
        cbp.Objective(NET, X, Y, **{name: value})
