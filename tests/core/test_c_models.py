"""The C library loads the .cbp files that Python writes, and predicts as Python does."""

import subprocess

import numpy as np
import pytest
from c_library import StatusError
from c_support import ROOT, compile_c, run
from models import (
    SPECIAL_STRINGS,
    make_all_models,
    make_inputs,
    make_model,
    make_saturated_models,
    predict_outputs,
)
from numpy.testing import assert_allclose, assert_array_equal
from problems import DTYPES


@pytest.fixture
def load_in_c(tmp_path, library):
    def load_in_c(model):
        model.export(tmp_path / "model.cbp")
        return library.load_model((tmp_path / "model.cbp").read_bytes())

    return load_in_c


@pytest.mark.parametrize("dtype", DTYPES)
def test_predictions_match_python(library, load_in_c, dtype):
    models = make_all_models(dtype)
    models["wide"] = make_model([70, 9, 37], loss="huber", y_scale=np.arange(1, 38), dtype=dtype)
    for name, model in models.items():
        loaded, X = load_in_c(model), make_inputs(model, 3000)
        outputs = library.predict(loaded, np.hstack([X, X * np.nan])[:, : X.shape[1]])
        offset, tolerance = 0 if model.y_mean is None else model.y_mean, 100 * np.finfo(dtype).eps
        expected = predict_outputs(model, X)
        scale = 1 if model.y_scale is None else model.y_scale
        # A fused multiply-add changes the rounding at the magnitude of y_mean.
        tolerance += np.spacing(np.max(offset))
        assert_allclose(outputs / scale, expected / scale, tolerance, tolerance, err_msg=name)
        assert_array_equal(library.predict(loaded, X, n_threads=2), outputs, err_msg=name)
        assert_array_equal(library.predict(loaded, X[:1]), outputs[:1], err_msg=name)


def test_ties_are_broken_by_the_logits(library, load_in_c):
    models = make_saturated_models()
    for name, model in models.items():
        outputs = library.predict(load_in_c(model), np.ones((37, 1)))
        assert_array_equal(outputs.argmax(axis=1), 1, err_msg=name)
    multilabel = models["binary_32"]._replace(multilabel=True, classes=None)
    assert (library.predict(load_in_c(multilabel), np.ones((37, 1))) > 0.5).all()


def test_names_and_labels_are_reachable(library, load_in_c):
    names = {"classes": SPECIAL_STRINGS, "feature_names": SPECIAL_STRINGS[::-1]}
    loaded = load_in_c(make_model([8, 8], target_name="espèce", **names))
    assert library.list_strings(loaded.labels) == SPECIAL_STRINGS
    assert library.list_strings(loaded.input_names) == SPECIAL_STRINGS[::-1]
    assert library.list_strings(loaded.target_names) == ["espèce"]


def test_a_damaged_python_section_is_detected(tmp_path, library):
    make_model([2, 2]).export(tmp_path / "model.cbp")
    content = (tmp_path / "model.cbp").read_bytes()
    with pytest.raises(StatusError, match="CBP_ERROR_CHECKSUM"):
        library.load_model(content.replace(b"softmax", b"softmay"))


def test_a_small_build_with_short_enums_loads_only_its_float_width(tmp_path):
    model, program = make_model([2, 3, 4, 2], ["relu", "gelu"], "huber"), tmp_path / "load"
    sources = ROOT / "examples/load/load.c", ROOT / "examples/predict/cbp.c"
    switches = "-DCBP_ONE_LANE", "-DCBP_NO_F64", "-DCBP_NO_TRAINING", "-fshort-enums"
    compile_c(*switches, *sources, "-lm", "-o", program)
    for dtype in ("float32", "float64"):
        model.export(tmp_path / f"{dtype}.cbp", dtype=dtype)
    output = run(program, tmp_path / "float32.cbp", input=b"0.5 -1")
    assert_allclose(np.array(output.split(), float), model.predict([[0.5, -1]])[0], 1e-5)
    process = subprocess.run([program, tmp_path / "float64.cbp"], input=b"", capture_output=True)
    assert process.returncode == 1
    assert b"left the model's float width out of this build" in process.stderr


def test_the_example(tmp_path, link_arguments):
    model, path = make_all_models("float32")["ensemble_binary"], tmp_path / "model.cbp"
    model.export(path)
    X = make_inputs(model, 20)
    compile_c(ROOT / "examples/load/load.c", *link_arguments, "-o", tmp_path / "load")
    output = run(tmp_path / "load", path, input=" ".join(map(str, X.ravel())).encode())
    assert output.decode().split()[::2] == model.predict(X).tolist()
