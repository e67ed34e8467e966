"""`cbp.Model`: its arguments, and its predictions and Jacobian against plain NumPy."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from models import make_all_models, make_inputs, make_model, make_saturated_models, predict_outputs
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, softmax

import cbp

POINTS = np.random.default_rng(0).normal(size=(30, 2))
Z = np.random.default_rng(0).normal(size=(60, 3))


def make_linear_model(output_count, loss, inputs=POINTS, **options):
    """Return a model without hidden layers, and its z for `inputs`."""
    net = cbp.Network([2, output_count], loss=loss)
    theta = net.init(seed=1)
    (Theta,) = net.reshape(theta)
    return cbp.Model(net, theta, **options), inputs @ Theta[:, 1:].T + Theta[:, 0]


def test_binary():
    model, z = make_linear_model(1, "logistic", classes=["no", "yes"])
    assert_allclose(model.predict_proba(POINTS), np.hstack([expit(-z), expit(z)]))
    assert_array_equal(model.predict(POINTS), np.where(z[:, 0] > 0, "yes", "no"))


@pytest.mark.parametrize("loss", ["softmax", "logistic"])
def test_multiclass(loss):
    model, z = make_linear_model(3, loss)
    assert_allclose(
        model.predict_proba(POINTS), softmax(z, axis=1) if loss == "softmax" else expit(z)
    )
    assert_array_equal(model.predict(POINTS), z.argmax(axis=1))


def test_multilabel():
    model, z = make_linear_model(3, "logistic", multilabel=True)
    assert_array_equal(model.predict(POINTS), z > 0)


def test_scaling_is_done_in_float64_and_survives_pickle():
    scaling = {"x_mean": 1e9, "x_scale": [2, 4], "y_mean": 1e9, "y_scale": 3}
    model, z = make_linear_model(1, "huber", POINTS / [2, 4], dtype="float32", **scaling)
    copy = pickle.loads(pickle.dumps(model))
    assert copy.theta.dtype == np.float32
    assert_allclose(copy.predict(POINTS + 1e9) - 1e9, 3 * z[:, 0], atol=1e-5)
    with pytest.raises(ValueError, match="no probabilities"):
        model.predict_proba(POINTS)
    with pytest.raises(AttributeError, match="make a new Model"):
        model.x_mean = 0


def test_columns_are_selected_by_name():
    model, z = make_linear_model(2, "squared_error", feature_names=["a", "b"])
    frame = pd.DataFrame({"b": POINTS[:, 1], "note": "text", "a": POINTS[:, 0]})
    assert_allclose(model.predict(frame), z)
    assert_allclose(model.predict(pd.DataFrame(POINTS)), z)
    with pytest.raises(ValueError, match=r"lacks 1 .* 'a'"):
        model.predict(frame[["b", "note"]])


@pytest.mark.parametrize(
    ("loss", "options", "message"),
    [
        ("softmax", {"classes": [1, 2]}, "must list 3 labels"),
        ("softmax", {"classes": [1, 2, 1]}, "1 occurs 2 times"),
        ("softmax", {"multilabel": True}, "multilabel needs"),
        ("softmax", {"y_mean": 1}, "for regression"),
        ("huber", {"classes": [1, 2, 3]}, "classes needs"),
        ("huber", {"y_scale": 0}, "y_scale must be positive"),
        ("huber", {"x_mean": [1, 2, 3]}, "x_mean must be a number or 2"),
        ("huber", {"feature_names": ["a"]}, "must name 2 inputs"),
    ],
)
def test_invalid_argument_is_rejected(loss, options, message):
    with pytest.raises(ValueError, match=message):
        make_linear_model(3, loss, **options)


@pytest.mark.parametrize("name", ["targets", "binary", "softmax", "special_strings"])
def test_jacobian_against_central_differences(name):
    model = make_all_models("float64")[name]
    X, step = np.round(make_inputs(model, 5) * 1024) / 1024, 2.0**-18  # exact beside 1.7e9
    derivatives = [
        (predict_outputs(model, X + shift) - predict_outputs(model, X - shift)) / (2 * step)
        for shift in step * np.eye(X.shape[1])
    ]
    expected = np.stack(derivatives, axis=2)[:, -model.net.sizes[-1] :]
    assert_allclose(model.jacobian(X), expected, rtol=1e-6, atol=1e-7)


def test_array_fast_path_gives_the_same_results_and_errors():
    model = make_model([3, 4, 3], dtype="float32")
    expected = model.predict_proba(Z.tolist())
    for X in (Z, Z.astype("f4"), Z.astype(">f8"), np.asfortranarray(Z), Z.astype(object)):
        assert_array_equal(model.predict_proba(X, n_threads=2), expected)
    assert model.predict_proba(Z[:0]).shape == (0, 3)
    for X, message in [(Z[0], "reshape"), (Z[:0, :2], "shape"), (Z * np.nan, r"X\[0, 0\] is NaN")]:
        with pytest.raises(ValueError, match=message):
            model.predict_proba(X)
    for dtype in ("c8", "U1", "S4", "V8", "m8[s]", [("a", "f4")]):
        with pytest.raises(TypeError, match="X must hold real numbers"):
            model.predict_proba(np.zeros((2, 3), dtype))
    with pytest.raises(ValueError, match=r"shape \(rows, 3\)"):
        model.predict_proba(Z[:, :2])
    with pytest.raises(ValueError, match="n_threads"):
        model.predict_proba(Z, n_threads=0)


@pytest.mark.parametrize("name", make_saturated_models())
def test_label_is_the_argmax_of_the_logits(name):
    model = make_saturated_models()[name]
    assert model.predict_proba([[1.0]]).argmax() == 0
    assert model.predict([[1.0]]).tolist() == [1]


def test_a_label_applies_if_its_logit_is_positive():
    model = cbp.Model(cbp.Network([1, 3]), [1e-18, 0, -1e-18, 0, 0, 0], multilabel=True)
    assert model.predict([[1.0]]).tolist() == [[1, 0, 0]]


def test_predictions_follow_in_place_edits_and_copies_are_independent():
    net = cbp.Network([2, 1], loss="squared_error")
    model, X = cbp.Model(net, [1.0, 2, 3], x_mean=1), np.full((1, 2), 2.0)
    assert model.predict(X) == [6]
    duplicate = copy.deepcopy(model)
    model.theta[0] = 11
    assert (model.predict(X), duplicate.predict(X)) == ([16], [6])
    with pytest.raises(ValueError, match=r"shape \(rows, 2\)"):
        model.predict(np.ones((1, 3)))
