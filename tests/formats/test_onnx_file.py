"""Exported ONNX models, run in onnxruntime."""

import json
import sys

import numpy as np
import pytest
from models import (
    SPECIAL_STRINGS,
    make_all_models,
    make_indicator_model,
    make_inputs,
    make_model,
    make_saturated_models,
    predict_outputs,
)
from numpy.testing import assert_allclose
from problems import ACTIVATIONS
from scipy.special import erf

from cbp._formats._onnx_graph import OnnxGraph

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip(
    "onnxruntime",
    reason="onnxruntime has no build for Python 3.15" if sys.version_info >= (3, 15) else None,
)


def make_session(model, directory, **options):
    path = str(directory / "model.onnx")
    model.export(path, **options)
    onnx.checker.check_model(path, full_check=True)
    return onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])


@pytest.mark.parametrize("name", make_all_models("float64"))
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 2e-5), ("float64", 1e-12)])
def test_onnxruntime_matches_the_model(tmp_path, name, dtype, tolerance):
    model = make_all_models(dtype)[name]
    X = make_inputs(model).astype(dtype if model.x_mean is None else "float64")
    outputs, *labels = make_session(model, tmp_path).run(None, {"X": X})
    offset = 0 if model.y_mean is None else model.y_mean
    assert_allclose(
        outputs - offset, predict_outputs(model, X) - offset, rtol=tolerance, atol=tolerance
    )
    assert [actual.tolist() for actual in labels] == (
        [] if model.classes is None else [model.predict(X).tolist()]
    )


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_large_values_do_not_overflow(tmp_path, activation, dtype):
    model = make_model([1, 4, 1], activation, "huber")
    X = np.array([[-1e4], [1e4]], dtype)
    (values,) = make_session(model, tmp_path, dtype=dtype).run(["values"], {"X": X})
    assert_allclose(values[:, 0], model.predict(X), rtol=1e-5)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-6), ("float64", 1e-14)])
def test_erf_is_accurate_in_both_dtypes(dtype, tolerance):
    x = np.r_[np.linspace(-7, 7, 20_001), 0, 1e-30, -1e30, 1e30].astype(dtype)
    graph = OnnxGraph(x.dtype)
    graph.add_output("erf", graph.add_erf(graph.add_input("x", x.dtype, [], "")), x.dtype, [], "")
    session = onnxruntime.InferenceSession(graph.serialize({}), providers=["CPUExecutionProvider"])
    assert_allclose(session.run(None, {"x": x})[0], erf(x), rtol=0, atol=tolerance)


def test_metadata_describes_the_inputs(tmp_path):
    session = make_session(make_all_models("float32")["special_strings"], tmp_path)
    metadata = session.get_modelmeta().custom_metadata_map
    assert json.loads(metadata["feature_names"]) == SPECIAL_STRINGS[::-1]
    assert json.loads(metadata["classes"]) == SPECIAL_STRINGS
    assert [(x.name, x.shape) for x in session.get_inputs()] == [("X", ["rows", 8])]


def test_input_description_includes_missing_value_indicators(tmp_path):
    make_indicator_model().export(path := tmp_path / "model.onnx")
    assert "1 if its value is missing" in onnx.load(path).graph.input[0].doc_string


def test_error_names_the_missing_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ModuleNotFoundError, match=r"\[onnx\]"):
        make_model([2, 2]).export(tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", make_saturated_models())
def test_label_is_the_argmax_of_the_logits(tmp_path, name):
    model = make_saturated_models()[name]
    model.export(path := tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    assert session.run(["label"], {"X": np.ones((1, 1), model.dtype)})[0].tolist() == [1]
