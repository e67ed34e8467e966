"""Saving and loading: exact round trips, atomic writes, and rejection of invalid files."""

import io
import json
import os
import pickle
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from models import assert_same_model, make_all_models, make_model, make_version_3_models
from numpy.testing import assert_allclose
from problems import run_python
from scipy.special import softmax

import cbp
from cbp._util._atomic import atomic_write

VERSION_1 = Path(__file__).parents[1] / "data" / "model_v1.npz"  # never regenerated
needs_posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX files and signals")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.npz"


def write_modified_copy(path, fields=(), save=np.savez, source=VERSION_1, **arrays):
    """Write a modified copy of `source`, with valid checksums."""
    with np.load(source) as old:
        header = json.loads(old["header"].item()) | dict(fields)
        save(path, **{**old, "header": json.dumps(header).encode(), **arrays})


@pytest.mark.parametrize("suffix", [".npz", ".mat"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_round_trip(tmp_path, dtype, suffix):
    for name, model in make_all_models(dtype).items():
        path = tmp_path / (name + suffix)
        (model.save if suffix == ".npz" else model.export)(path)
        assert_same_model(cbp.load(path), model)


@pytest.mark.parametrize(
    "classes",
    [
        ["007", "1.0"],
        [1, "1"],
        [None, "\udc80"],
        [2**70, 0.5],
        np.array([2**64 - 1, 0], np.uint64),
        np.array([0.1, 2], np.float32),
        np.array(["a", "b"], object),
        np.array(["2020-01-01", "2021-06-30"], "datetime64[ns]"),
    ],
)
def test_labels_keep_their_type(path, classes):
    model = make_model([2, 2], classes=classes)
    model.save(path)
    assert_same_model(cbp.load(path), model)
    assert list(cbp.load(path).classes) == list(classes)


def test_version_1_stays_readable():
    model = cbp.load(VERSION_1)
    theta = np.sin(np.arange(1, 22))
    first, second = theta[:9].reshape(3, 3), theta[9:].reshape(4, 3)
    hidden = np.tanh(first[0] + np.array([0.5, -1.5]) @ first[1:])
    expected = softmax(second[0] + hidden @ second[1:])
    assert_allclose(model.predict_proba([[1.7e9 + 30, 1]]), [expected], rtol=1e-13)
    assert model.classes.tolist() == ["Adélie", "007", 'a"b']
    assert model.feature_names == ("time", "mass")


def test_no_suffix_is_added_and_the_bytes_are_reproducible(tmp_path):
    names = ["a", "b" * 250]
    for name in names:
        make_model([2, 2]).save(tmp_path / name)
    assert sorted(os.listdir(tmp_path)) == names
    assert (tmp_path / names[0]).read_bytes() == (tmp_path / names[1]).read_bytes()


def test_unloadable_model_is_not_saved(tmp_path, path):
    with pytest.raises(TypeError, match="cannot store the label b'a'"):
        make_model([2, 2], classes=[b"a", b"b"]).save(path)
    model = make_model([2, 2])
    with pytest.raises(ValueError, match="use export"):
        model.save(tmp_path / "model.onnx")
    with pytest.raises(FileNotFoundError, match=r"nowhere[/\\]+model\.npz"):
        model.save(tmp_path / "nowhere" / "model.npz")
    model.theta[3] = np.nan
    for write, name in ((model.save, "a.npz"), (model.export, "a.h")):
        with pytest.raises(ValueError, match=r"theta\[3\] is NaN"):
            write(tmp_path / name)
    assert not os.listdir(tmp_path)


@needs_posix
@pytest.mark.parametrize("signal_action", ["SIG_IGN", "SIG_DFL"], ids=["full", "killed"])
def test_a_failed_save_leaves_the_old_file(path, signal_action):
    path.write_bytes(b"old")
    process = run_python(
        f"""
        import resource, signal, cbp
        net = cbp.Network([400, 25, 10])
        model = cbp.Model(net, net.init())
        model.save({os.fspath(path.with_name("whole"))!r})
        signal.signal(signal.SIGXFSZ, signal.{signal_action})
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (40_000, 40_000))
        model.save({os.fspath(path)!r})
        """
    )
    assert path.read_bytes() == b"old"
    if signal_action == "SIG_DFL":
        assert process.returncode < 0
    else:
        assert f"File too large: '{path}'" in process.stderr
        assert sorted(os.listdir(path.parent)) == ["model.npz", "whole"]


@needs_posix
def test_links_permissions_and_pipes_survive_a_write(tmp_path, path):
    path.touch(0o600)
    (tmp_path / "link").symlink_to(path)
    with atomic_write(tmp_path / "link") as file:
        file.write(b"new")
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (b"new", 0o600)

    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        cbp.load(VERSION_1).save(pipe)
        path.write_bytes(reader.read())
    assert_same_model(cbp.load(path), cbp.load(VERSION_1))
    with pytest.raises(ValueError, match="a pipe or a device"):
        cbp.load(pipe)


def test_truncation_is_rejected_and_no_bit_flip_changes_the_model(path):
    content, original = VERSION_1.read_bytes(), cbp.load(VERSION_1)
    for i in range(len(content)):
        path.write_bytes(content[:i])
        with pytest.raises(ValueError, match=r"truncated|empty|not a cbp model"):
            cbp.load(path)
        path.write_bytes(content[:i] + bytes([content[i] ^ (1 << i % 8)]) + content[i + 1 :])
        try:
            assert_same_model(cbp.load(path), original)
        except ValueError as error:
            assert str(path) in str(error)


@pytest.mark.parametrize(
    ("fields", "arrays", "message"),
    [
        ({"version": 4}, {}, "newer format version 4.*upgrade"),
        ({"version": "1"}, {}, "no valid version"),
        ({"format": "cbp checkpoint"}, {}, "not a cbp model file, but a cbp checkpoint"),
        ({"calibration": 1}, {}, "'calibration', which needs a newer cbp"),
        ({"arrays": ["theta"]}, {}, "not those that its header lists"),
        ({"network": {"sizes": [10**12, 3]}}, {}, "exceeds the limit"),
        ({"network": {"sizes": [40_000, 40_000]}}, {}, "1600040000 parameters"),
        ({"network": None}, {}, "lacks the network"),
        ({"dtype": "O"}, {}, "float32 or float64"),
        ({"classes": {"dtype": "U999999999", "labels": [1, 2, 3]}}, {}, "known dtype"),
        ({"feature_names": [1, 2]}, {}, "list of strings"),
        ({}, {"theta": np.full(21, np.inf)}, "theta must be finite"),
        ({}, {"theta": np.array([print])}, "wrong type, object"),
        ({}, {"header": b"[" * 100_000}, "corrupt"),
        ({}, {"header": b"[]"}, "not a JSON object"),
        ({}, {"save": np.savez_compressed}, "compressed"),
    ],
)
def test_error_names_the_invalid_contents(path, fields, arrays, message):
    write_modified_copy(path, fields, **arrays)
    with pytest.raises(ValueError, match=message):
        cbp.load(path)


def test_a_model_gets_the_lowest_version_that_stores_it(path):
    cases = [(make_model([2, 2]), 1), (make_model([2, 2], target_name=["a", "b"]), 2)]
    cases += [(model, 3) for model in make_version_3_models("float32").values()]
    for model, expected in cases:
        model.save(path)
        with np.load(path) as archive:
            assert json.loads(archive["header"].item())["version"] == expected


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"encoding_columns": [0, 0, 0, 2, 3]}, r"columns\[4\] is 3"),
        ({"encoding_input_count": 3.5}, "one whole number"),
        ({"encoding_input_count": 2**40}, "exceeds the limit"),
        ({"encoding_input_count": 4}, "x_mean must be a number or 4"),
        ({"encoding_input_count": 2**24, "x_mean": 0}, "must be vectors"),
        ({"encoding_high": np.full(5, np.nan)}, "high must be finite"),
        ({"residuals": [[1, -1]]}, r"residuals\[0, 1\] is -1"),
        ({"theta": np.zeros((3, 7))}, "row per member"),
    ],
)
def test_error_names_the_invalid_version_3_array(tmp_path, path, arrays, message):
    make_version_3_models("float32")["ensemble_poisson"].save(source := tmp_path / "valid.npz")
    write_modified_copy(path, source=source, **arrays)
    with pytest.raises(ValueError, match=message):
        cbp.load(path)


def test_oversized_array_is_not_allocated(path):
    huge = io.BytesIO()
    description = {"descr": "<f8", "fortran_order": False, "shape": (10**15,)}
    np.lib.format.write_array_header_1_0(huge, description)
    with zipfile.ZipFile(VERSION_1) as old, zipfile.ZipFile(path, "w") as new:
        for name in old.namelist():
            new.writestr(name, huge.getvalue() if name == "theta.npy" else old.read(name))
    with pytest.raises(ValueError, match="theta declares shape"):
        cbp.load(path)


def test_other_file_types_are_rejected(path):
    with pytest.raises(FileNotFoundError):
        cbp.load(path)
    np.savez(path, X=np.eye(2))
    with pytest.raises(ValueError, match="not a cbp model file"):
        cbp.load(path)
    path.write_bytes(pickle.dumps(make_model([2, 2])))
    with pytest.raises(ValueError, match="not a cbp model file"):
        cbp.load(path)
    with pytest.raises(TypeError, match="must name a file"):
        cbp.load(io.StringIO())
