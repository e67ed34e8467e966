"""The table of formats, and the independence of the formats from `Model`."""

import pytest
from models import assert_same_model, make_model
from problems import get_python_output

import cbp
from cbp._formats._file_format import ExportOptions
from cbp._formats._registry import FORMATS

READABLE_SUFFIXES = [suffix for suffix, file_format in FORMATS.items() if file_format.read]


@pytest.mark.parametrize("suffix", READABLE_SUFFIXES)
@pytest.mark.parametrize("name", ["model", "model.npz", "model.mat", "model.h", "model.cbp"])
def test_signature_takes_precedence_over_the_suffix(tmp_path, suffix, name):
    model, path = make_model([2, 3, 2], classes=["a", "b"]), tmp_path / name
    with open(path, "wb") as file:
        FORMATS[suffix].write(model, file, **FORMATS[suffix].check_options(path, ExportOptions()))
    loaded = cbp.load(path)
    assert type(loaded) is cbp.Model
    assert_same_model(loaded, model)
    with pytest.raises(AttributeError, match="make a new Model"):
        loaded.classes = None


def test_file_in_an_export_only_format_is_rejected(tmp_path):
    make_model([2, 2]).export(tmp_path / "model.h")
    with pytest.raises(ValueError, match="not a cbp model file"):
        cbp.load(tmp_path / "model.h")


def test_formats_import_neither_model_nor_scipy_nor_an_extra():
    code = "import sys, cbp._formats._export, cbp._formats._from_sklearn; print(*sys.modules)"
    modules = set(get_python_output(code).split())
    assert not modules & {"cbp._model", "cbp._estimators", "scipy", "sklearn", "onnx", "h5py"}
