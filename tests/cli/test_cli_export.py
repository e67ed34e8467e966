"""`cbp export`."""

import json

import pytest
from models import make_version_3_models
from table_support import make_tree_rows, run_command, write_csv

import cbp

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def test_exports_describe_their_inputs(capsys, tmp_path):
    onnx = pytest.importorskip("onnx")
    run_command(capsys, f"train {write_csv(make_tree_rows())} -o m.npz --l2 1")
    for suffix in ("h", "onnx", "mat"):
        run_command(capsys, f"export m.npz m.{suffix}")
    preparation = cbp.load("m.npz").preparation
    assert cbp.load("m.mat").preparation == preparation
    metadata = {entry.key: entry.value for entry in onnx.load("m.onnx").metadata_props}
    assert json.loads(metadata["columns"]) == preparation["columns"]
    values = (tmp_path / "m.h").read_text().split("m_input_values[] = {")[1].split("}")[0]
    assert values.split() == ['"",', '"",', '"007",', '"EU",', '"NA",']
    assert "columns: width, mass, región" in run_command(capsys, "info m.npz").out


def test_onnx_converts_to_standalone_code(capsys, tmp_path):
    pytest.importorskip("onnx")
    model = make_version_3_models("float32")["ensemble_softmax"]
    model.export("m.onnx")
    model.export("expected.h", prefix="m", standalone=True)
    run_command(capsys, "export m.onnx m.h --standalone")
    assert "int m_predict_row(const float *x, float *y)" in (tmp_path / "m.h").read_text()
    assert (tmp_path / "m.h").read_text() == (tmp_path / "expected.h").read_text()
