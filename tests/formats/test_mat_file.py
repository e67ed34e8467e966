"""Models in Octave's .mat files."""

import io
import json
import os
import re
import shutil

import numpy as np
import pytest
from c_support import ROOT, run
from models import (
    assert_same_model,
    make_all_models,
    make_inputs,
    make_model,
    make_version_3_models,
)
from numpy.testing import assert_allclose
from scipy.io import loadmat, savemat
from scipy.sparse import eye_array
from scipy.special import expit, softmax
from stored_files import RELEASES

import cbp
from cbp._formats import _mat

UTF8 = {"LC_ALL": "C.UTF-8"}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "weights.mat"


def test_variables_are_sufficient_to_predict(path):
    options = {"x_mean": [1.7e9, 0, 1], "x_scale": 2, "classes": ["no", "yes"]}
    model = make_model([3, 4, 2], "sigmoid", "logistic", **options)
    model.export(path)
    variables, X = loadmat(path), make_inputs(model)
    a = (X - variables["x_mean"]) / variables["x_scale"]
    for name in ("Theta1", "Theta2"):
        a = expit(np.c_[np.ones(len(a)), a] @ variables[name].T)
    assert_allclose(a, model.predict_proba(X), rtol=1e-12)
    assert [cell.item() for cell in variables["classes"][0]] == ["no", "yes"]


def test_the_course_weights(data_dir):
    model = cbp.load(data_dir / "exercise4" / "ex4weights.mat")
    digits = loadmat(data_dir / "exercise4" / "ex4data1.mat")
    assert np.mean(model.predict(digits["X"]) == digits["y"].ravel()) == 0.9752


def test_matrices_without_settings_have_one_based_classes(path):
    model = make_model([2] * 11 + [3], "sigmoid", "logistic", classes=[1, 2, 3])
    matrices = {f"Theta{j}": T for j, T in enumerate(model.net.reshape(model.theta), 1)}
    savemat(path, dict(sorted(matrices.items())) | {"loss": 0.3, "notes": {"by": "me"}})
    with pytest.warns(UserWarning, match="sigmoid units, the logistic loss, classes 1 to 3"):
        loaded = cbp.load(path)
    assert loaded.classes.tolist() == [1, 2, 3]
    assert loaded.theta.tolist() == model.theta.tolist()


def rewrite_variables(path, *, drop=(), **changes):
    variables = loadmat(path) | changes
    savemat(path, {k: v for k, v in variables.items() if k not in drop and k[0] != "_"})


@pytest.mark.parametrize("name", make_all_models("float64"))
def test_the_variables_restore_the_model_without_the_header(path, name):
    model = make_all_models("float64")[name]
    model.export(path)
    variables = _mat.read_variables(io.BytesIO(path.read_bytes()))
    with open(path, "wb") as file:
        remaining = {name: v.load() for name, v in variables.items() if name != "cbp_header"}
        _mat.write_variables(file, remaining)
    loaded, X = cbp.load(path), make_inputs(model)
    assert loaded.predict(X).tolist() == model.predict(X).tolist()
    assert (repr(loaded.net), loaded.feature_names) == (repr(model.net), model.feature_names)


def test_edited_variables_override_the_header(path):
    make_model([2, 3, 3, 2], classes=["a", "b"]).export(path)
    rewrite_variables(path, activation="relu", loss="logistic", classes=[[7.0, 9.0]])
    model = cbp.load(path)
    assert (model.net.activation, model.net.loss) == (("relu", "relu"), "logistic")
    assert model.classes.tolist() == [7, 9]


@pytest.mark.parametrize(
    ("drop", "message"),
    [
        (["Theta2"], r"layers \(2, 3\), but its cbp_header|no Theta2"),
        (["Theta2", "cbp_header"], "no Theta2, but its activation names 1 hidden layer"),
        (["x_scale"], "lacks x_scale"),
    ],
)
def test_missing_variable_is_rejected(path, drop, message):
    make_model([2, 3, 1], "relu", "huber", x_scale=2).export(path)
    rewrite_variables(path, drop=drop)
    with pytest.raises(ValueError, match=message):
        cbp.load(path)


@pytest.mark.parametrize(
    ("drop", "message"),
    [
        (["activation"], "no variable activation, so cbp assumes sigmoid units"),
        (["huber_delta"], "assumes huber_delta=1"),
        (["x_mean"], "assumes x_mean=0"),
        (["Theta2", "activation"], "assumes that Theta1 is the only layer"),
    ],
)
def test_assumed_default_causes_a_warning(path, drop, message):
    make_model([2, 3, 1], "relu", "huber", x_scale=2).export(path)
    rewrite_variables(path, drop=["cbp_header", *drop])
    with pytest.warns(UserWarning, match=message) as caught:
        cbp.load(path)
    assert caught[0].filename == __file__


@pytest.mark.skipif(not shutil.which("octave-cli"), reason="Octave is not installed")
def test_labels_round_trip_through_octave(tmp_path):
    labels = ["Adélie", "企鹅", "🐧 x", "", "plain"]
    model = make_model([2, 3, 5], "relu", classes=labels, feature_names=["größe", "b"])
    model.export(tmp_path / "new.mat")
    old = cbp.load(shutil.copy(RELEASES / "0.1.0" / "classifier.mat", tmp_path / "old.mat"))
    script = """
        load new.mat; printf("%s|", classes{:}, feature_names{:}); clear cbp_header
        save -v7 v7.mat; save -v6 v6.mat; clear; load old.mat; save -v7 old.mat"""
    output = run("octave-cli", "--norc", "--eval", script, cwd=tmp_path, env=os.environ | UTF8)
    assert output.decode().split("|") == [*labels, "größe", "b", ""]
    for name in ("v7.mat", "v6.mat"):
        loaded = cbp.load(tmp_path / name)
        assert (loaded.classes.tolist(), loaded.feature_names) == (labels, model.feature_names)
        assert (loaded.net.activation, loaded.net.loss) == (("relu",), "softmax")
    assert_same_model(cbp.load(tmp_path / "old.mat"), old)


@pytest.mark.skipif(not shutil.which("octave-cli"), reason="Octave is not installed")
def test_the_documented_script_predicts_with_an_ensemble(tmp_path):
    model = make_version_3_models("float64")["ensemble_softmax"]
    model = model._replace(net=cbp.Network(model.net.sizes, "relu", "softmax"))
    model.export(tmp_path / "model.mat")
    savemat(tmp_path / "X.mat", {"X": (X := make_inputs(model))})
    page = (ROOT / "docs" / "models.md").read_text(encoding="utf-8")
    snippet = re.search(r"```octave\n(.*?)```", page, re.DOTALL)[1]
    script = f"load X.mat\n{snippet}save -v7 v7.mat; save -text text.mat"
    run("octave-cli", "--norc", "--eval", script, cwd=tmp_path)
    assert_allclose(softmax(loadmat(tmp_path / "v7.mat")["Z"], axis=1), model.predict_proba(X))
    for name in ("v7.mat", "text.mat"):
        assert_same_model(cbp.load(tmp_path / name), model)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"drop": ["calibration_residuals"]}, "lacks calibration_residuals"),
        ({"drop": ["encoding_low"]}, "lacks encoding_low"),
        ({"drop": ["encoding_low", "cbp_header"]}, "its encoding lacks encoding_low"),
        ({"encoding_columns": [0, 0, 0, 2, 2]}, r"indices from 1, but encoding_columns\[0\] is 0"),
    ],
)
def test_invalid_version_3_variable_is_rejected(path, changes, message):
    make_version_3_models("float64")["ensemble_poisson"].export(path)
    rewrite_variables(path, **changes)
    with pytest.raises(ValueError, match=message):
        cbp.load(path)


def test_header_has_the_version(path):
    make_version_3_models("float64")["residuals_only"].export(path)
    header = json.loads(loadmat(path)["cbp_header"].item())
    assert header["version"] == 3
    rewrite_variables(path, cbp_header=json.dumps(header | {"version": 4}))
    with pytest.raises(ValueError, match="upgrade cbp"):
        cbp.load(path)


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"X": 1, "y": 2}, "no Theta1; its variables are X, y"),
        ({"Theta1": np.eye(3), "Theta3": np.eye(3)}, "no Theta2"),
        ({"Theta1": np.eye(3), "Theta2": np.eye(3)}, r"Theta2 must have shape \(3, 4\)"),
        ({"Theta1": np.ones((2, 2, 2, 2))}, "must be a matrix"),
        ({"Theta1": np.ones((2, 2, 2)), "Theta2": np.ones((1, 3))}, "same number of members"),
        ({"Theta1": np.ones((0, 2))}, "must hold 1 to"),
        ({"Theta1": eye_array(3)}, "full matrix"),
        ({"Theta1": 1j * np.eye(3)}, "real numbers"),
    ],
)
def test_error_names_the_invalid_variable(path, variables, message):
    savemat(path, variables)
    with pytest.raises(ValueError, match=message):
        cbp.load(path)


def test_error_for_octave_binary_format_suggests_v7(path):
    path.write_bytes(b"Octave-1-L\0")
    with pytest.raises(ValueError, match="save -v7"):
        cbp.load(path)


def test_corrupt_export_never_loads_as_another_model(path):
    model = make_all_models("float64")["binary"]
    model.export(path)
    content = path.read_bytes()
    for i in range(len(content)):
        path.write_bytes(content[:i])
        with pytest.raises(ValueError, match="cannot load"):
            cbp.load(path)
        path.write_bytes(content[:i] + bytes([content[i] ^ (1 << i % 8)]) + content[i + 1 :])
        try:
            assert_same_model(cbp.load(path), model)
        except ValueError as error:
            assert "cannot load" in str(error)


@pytest.mark.parametrize("offset", [0, 1, 7], ids=["type", "large type", "length"])
def test_corrupt_tag_is_rejected_before_scipy_parses_it(path, offset):
    savemat(path, {"Theta1": np.eye(3)})
    content = bytearray(path.read_bytes())
    content[-80 + offset] = 0xFF  # the tag before the nine doubles
    path.write_bytes(content)
    with pytest.raises(ValueError, match="impossible type or length"):
        cbp.load(path)
