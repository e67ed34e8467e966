"""Models with several members or an encoding, against plain NumPy and finite differences."""

import json
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from models import ENCODING, make_ensemble, make_inputs, make_version_3_models, predict_outputs
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from scipy.special import expit, ndtr, softmax

import cbp
from cbp import _ensemble_predictor
from cbp._cli import main

MODELS = make_version_3_models("float64")
ACTIVATIONS = {"tanh": np.tanh, "silu": lambda z: z * expit(z), "gelu": lambda z: z * ndtr(z)}
OUTPUT_FUNCTIONS = {"softmax": lambda z: softmax(z, axis=1), "logistic": expit, "poisson": np.exp}
METHODS = ("predict", "predict_proba", "jacobian", "compute_hessian")


def compute_expected_logits(model, X):
    inputs = X if model.x_mean is None else (X - model.x_mean) / model.x_scale
    if e := model.encoding:
        inputs = np.clip((inputs[:, e.columns] - e.offset) * e.factor, e.low, e.high)
    logits = []
    for theta in np.atleast_2d(model.theta):
        z = inputs
        for layer, Theta in enumerate(model.net.reshape(theta)):
            a = ACTIVATIONS[model.net.activation[layer - 1]](z) if layer else z
            z = a @ Theta[:, 1:].T + Theta[:, 0]
        logits.append(z)
    return np.mean(logits, axis=0)


def make_binned_model(input_count=20, bin_count=15, output_count=3):
    edges = np.tile(np.linspace(-2, 2, bin_count), input_count)
    encoding = cbp.Encoding(input_count, np.arange(input_count).repeat(bin_count), edges, 3, 0, 1)
    options = {"encoding": encoding, "x_mean": 0.1, "x_scale": 1.1, "dtype": "float32"}
    return make_ensemble([len(edges), 64, output_count], "silu", **options)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("float64", 1e-12)])
def test_predictions_match_numpy(name, dtype, tolerance):
    model = make_version_3_models(dtype)[name]
    X = make_inputs(model)
    z = compute_expected_logits(model, X)
    h = OUTPUT_FUNCTIONS.get(model.net.loss, np.positive)(z)
    if model.classes is None:
        mean, scale = (0, 1) if model.y_mean is None else (model.y_mean, model.y_scale)
        rounding = 2 * np.spacing(np.max(mean))
        assert_allclose(
            predict_outputs(model, X) - mean, h * scale, tolerance, tolerance + rounding
        )
        return
    if z.shape[1] == 1:
        z, h = np.hstack([-z, z]), np.hstack([1 - h, h])
    assert model.predict_proba(X).dtype == dtype
    assert_allclose(model.predict_proba(X), h, tolerance, tolerance)
    assert_array_equal(model.predict(X), z > 0 if model.multilabel else model.classes[z.argmax(1)])


@pytest.mark.parametrize("name", MODELS)
def test_derivatives_match_central_differences(name):
    def differentiate(function):
        differences = [function(X + shift) - function(X - shift) for shift in step * np.eye(3)]
        return np.stack(differences, axis=-1) / (2 * step)

    model = MODELS[name]._replace(y_mean=None)
    X, step = np.round(make_inputs(model, 20) * 1024) / 1024, 2.0**-20  # exact beside 1.7e9
    expected = differentiate(lambda X: predict_outputs(model, X))[:, -model.net.sizes[-1] :]
    assert_allclose(model.jacobian(X), expected, rtol=1e-6, atol=1e-7)
    hessian = model.compute_hessian(X)
    assert_allclose(hessian, differentiate(model.jacobian), rtol=1e-6, atol=1e-7)
    assert_array_equal(hessian, hessian.swapaxes(2, 3))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("output_count", [2, 37])
def test_bits_do_not_depend_on_threads_batches_or_sparsity(monkeypatch, method, output_count):
    predict = getattr(make_binned_model(output_count=output_count), method)
    X = np.random.default_rng(0).normal(size=(12 if method == "compute_hessian" else 300, 20))
    X[X < -0.5] = 0
    expected = predict(X, n_threads=1)
    assert_array_equal(predict(X, n_threads=3), expected)
    assert_array_equal(predict(csr_array(X)), expected)
    for rows in (slice(0), slice(1), slice(7, 8), slice(3, 10), slice(None, None, -2)):
        assert_array_equal(predict(X[rows]), expected[rows], strict=True)
    monkeypatch.setattr(_ensemble_predictor, "_BLOCK_SIZE", 5000)
    assert_array_equal(predict(np.asfortranarray(X)), expected)


@pytest.mark.parametrize("method", METHODS)
def test_members_without_an_encoding_accept_sparse_rows(method):
    model = make_ensemble([3, 4, 2], x_scale=[1, 2, 3])
    X = np.maximum(make_inputs(model, 20), 0)
    assert_allclose(getattr(model, method)(csr_array(X)), getattr(model, method)(X), atol=1e-14)
    with pytest.raises(ValueError, match="x_mean must be 0"):
        getattr(model._replace(x_mean=1), method)(csr_array(X))


def test_the_encoded_rows_are_never_all_in_memory():
    model, X = make_binned_model(), np.zeros((40_000, 20), np.float32)
    tracemalloc.start()
    try:
        model.predict_proba(X)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 15 * X.nbytes / 4


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("value", "text"), [(np.nan, "NaN"), (np.inf, "inf")])
def test_error_names_the_index_of_a_nonfinite_input(monkeypatch, method, value, text):
    monkeypatch.setattr(_ensemble_predictor, "_BLOCK_SIZE", 20)
    for name in ("ensemble_softmax", "members_only"):
        for column in range(3):  # the encoding clips column 0 and ignores column 1
            X = np.ones((30, 3))
            X[25, column] = value
            for rows in (X, csr_array(X)):
                with pytest.raises(ValueError, match=rf"X\[25, {column}\] is {text}"):
                    getattr(MODELS[name], method)(rows)


def test_overflow_is_an_error():
    net = cbp.Network([1, 1], loss="poisson")
    with pytest.raises(OverflowError, match="overflow float32"):
        cbp.Model(net, [[0, 1], [0, 3]], dtype="float32").predict([[50]])
    with pytest.raises(OverflowError, match="overflow float32"):
        make_binned_model().predict(np.full((1, 20), 1e300))


def test_predictions_follow_in_place_edits():
    net = cbp.Network([1, 1], loss="squared_error")
    model = cbp.Model(net, np.asfortranarray([[1.0, 2], [3, 4]]))
    assert (model.predict([[1]]), model.member_count, model.input_count) == ([5], 2, 1)
    model.theta[1, 0] = 13
    assert model.predict([[1]]) == [10]
    model.theta[1, 0] = np.nan
    with pytest.raises(ValueError, match=r"theta\[1, 0\] is NaN"):
        model.predict([[1]])
    assert cbp.Model(net, [[1, 2]]).theta.shape == (2,)


def test_columns_are_the_inputs_before_the_encoding():
    model = MODELS["ensemble_softmax"]
    X = make_inputs(model, 5)
    frame = pd.DataFrame(X[:, ::-1], columns=list("cba"))
    assert_array_equal(model.predict_proba(frame), model.predict_proba(X))
    with pytest.raises(ValueError, match=r"shape \(rows, 3\)"):
        model.predict(np.ones((1, 5)))


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"theta": np.ones((2, 3))}, ValueError, "row per member"),
        ({"theta": np.ones((2, 2, 79))}, ValueError, "theta must be a vector"),
        ({"encoding": cbp.Encoding(3, [0], 0, 1, 0, 1)}, ValueError, "encoding makes 1 inputs"),
        ({"encoding": [0, 1]}, TypeError, "must be a cbp.Encoding"),
        ({"feature_names": list("abcde")}, ValueError, "must name 3 inputs"),
    ],
)
def test_invalid_argument_is_rejected(changes, error, message):
    with pytest.raises(error, match=message):
        MODELS["ensemble_softmax"]._replace(**changes)


def test_encoding_is_immutable_and_validates_its_rows():
    with pytest.raises(AttributeError, match="make a new Encoding"):
        ENCODING.low = 0
    with pytest.raises(TypeError, match="float32 or float64"):
        ENCODING.apply(np.ones((1, 3), int))
    with pytest.raises(ValueError, match=r"shape \(rows, 3\)"):
        ENCODING.get_slopes(np.ones((1, 4)))


def test_info_shows_the_members_and_the_encoding(tmp_path, capsys):
    MODELS["ensemble_poisson"].save(path := tmp_path / "model.npz")
    main(["info", str(path), "--json"])
    expected = {"members": 3, "encoding": "3 inputs as 5", "parameters": 102, "residuals": 19}
    assert json.loads(capsys.readouterr().out).items() >= expected.items()
