"""Tables from .npz, .mat and FANN files."""

import io
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse
from c_support import run
from numpy.testing import assert_allclose, assert_array_equal
from table_support import QUICK_OPTIONS, X, Y, train_quickly, write_lines

import cbp

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def write_v73(path, variables):
    """Write the variables in the HDF5 layout of MATLAB's version 7.3."""
    h5py = pytest.importorskip("h5py", reason="h5py has no build for Python 3.15")

    def add_variable(name, value):
        if isinstance(value, list):
            references = [
                add_variable(f"#refs#/{name}{index}", text).ref for index, text in enumerate(value)
            ]
            kind, data = "cell", np.array([references], h5py.ref_dtype)
        elif isinstance(value, str):
            kind, data = "char", np.frombuffer(value.encode("utf-16-le"), "<u2")[:, None]
        else:
            kind, data = "double", np.atleast_2d(value).astype(float).T
        (node := file.create_dataset(name, data=data)).attrs["MATLAB_class"] = np.bytes_(kind)
        return node

    with h5py.File(path, "w", userblock_size=512) as file:
        for item in variables.items():
            add_variable(*item)
    with open(path, "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")


def test_matlab_v73():
    write_v73("data.mat", {"X": X, "y": Y[:, None]})
    assert_array_equal(cbp.course.load_data("data.mat")[0], X)
    assert_array_equal(
        train_quickly("data.mat")[0].theta,
        train_quickly(io.StringIO(pd.DataFrame(X).assign(y=Y).to_csv(index=False)))[0].theta,
    )
    variables = {
        "Theta1": X[:4],
        "Theta2": np.ones((2, 5)),
        "activation": "relu",
        "loss": "softmax",
    }
    write_v73("model.mat", variables | {"classes": ["é", "企鹅"]})
    model = cbp.load("model.mat")
    assert (model.net, model.classes.tolist()) == (
        cbp.Network([2, 4, 2], "relu", "softmax"),
        ["é", "企鹅"],
    )
    assert_array_equal(model.net.reshape(model.theta)[0], X[:4])


@pytest.mark.skipif(not shutil.which("octave-cli"), reason="Octave is not installed")
def test_octave_text_files():
    model = cbp.Model(
        net := cbp.Network([3, 2, 2], "relu"), net.init(seed=0), classes=["é", "b\nc"], x_scale=2
    )
    model.export("model.mat")
    scipy.io.savemat("data.mat", {"X": X, "y": Y[:, None]})
    script = """load model.mat; clear cbp_header; s.Theta1 = 1; s.c = {1, 'x'};
        save model.mat; clear; load data.mat; y = uint8(y); save data.mat X y
        X = sparse(X); y = y == 2; save sparse.mat X y
        X = eye(3); y = 1:3; save small.mat X y"""
    run("octave-cli", "--norc", "--eval", script)
    assert Path("model.mat").read_bytes().startswith(b"# Created by Octave")
    with open("model.mat", "rb") as file:
        assert_array_equal(cbp.load(file).predict(X), model.predict(X))
    for name, expected in {
        "data": (X, Y),
        "sparse": (X, Y - 1),
        "small": (np.eye(3), [1, 2, 3]),
    }.items():
        np.testing.assert_equal(cbp.course.load_data(f"{name}.mat"), expected)
    assert train_quickly("data.mat")[1].classes == [1, 2]


def test_published_octave_text_file(data_dir):
    path = data_dir / "files" / "octave-text-Theta2.mat"
    with pytest.raises(ValueError, match="no Theta1; its variables are Theta2"):
        cbp.load(path)
    first_layer = b"# name: Theta1\n# type: matrix\n# rows: 25\n# columns: 2\n" + b" 0 1\n" * 25
    with pytest.warns(UserWarning, match="assumes"):
        model = cbp.load(io.BytesIO(path.read_bytes() + first_layer))
    assert_allclose(model.theta[50:], np.loadtxt(path))


@pytest.mark.parametrize(
    ("variables", "options"),
    [
        ({"Xtrain": X, "ytrain": Y, "Xtest": X[:9], "ytest": Y[:9]}, {}),
        ({"features": X, "labels": np.eye(2)[Y - 1]}, {}),
        ({"meas": X, "species": Y[:, None], "version": 2}, {}),
        ({"a": X, "b": Y, "c": -Y}, {"variables": "a,b"}),
    ],
)
@pytest.mark.parametrize("suffix", [".mat", ".npz"])
def test_variables_are_chosen_by_name_or_shape(variables, options, suffix):
    np.savez("plain.npz", X=X, y=Y)
    np.savez("t.npz", **variables)
    scipy.io.savemat("t.mat", variables)
    model, _ = train_quickly(f"t{suffix}", **options)
    assert_array_equal(model.theta, train_quickly("plain.npz")[0].theta)
    if options:
        with pytest.raises(ValueError, match=r"'a \(60 x 3\)'.*--variables"):
            train_quickly(f"t{suffix}")


def test_sparse_and_logical_matrices_in_a_mat_file():
    X = scipy.sparse.random_array((60, 200), density=0.02, format="csc", rng=0)
    y = np.arange(60) % 2
    scipy.io.savemat("full.mat", {"X": X.toarray(), "y": y})
    scipy.io.savemat("sparse.mat", {"X": X, "y": y == 1}, do_compression=True)
    full, sparse = (cbp.train(f"{name}.mat", **QUICK_OPTIONS)[0] for name in ("full", "sparse"))
    np.testing.assert_array_equal(sparse.theta, full.theta)


def test_corrupt_sparse_matrix_raises(tmp_path):
    scipy.io.savemat("d.mat", {"X": scipy.sparse.eye_array(4, format="csc"), "y": [0, 1, 0, 1]})
    path, starts = tmp_path / "d.mat", np.arange(5, dtype=np.int32).tobytes()
    path.write_bytes(path.read_bytes().replace(starts, starts[:-4] + bytes(4)))
    with pytest.raises(ValueError, match="corrupt"):
        cbp.train(path)


def test_fann_data_file():
    rows = [line for x, y in zip(X, Y, strict=True) for line in (" ".join(map(str, x)), y)]
    model, report = train_quickly(write_lines(["60 3 1", *rows], "t.data"))
    assert (model.net.sizes[0], report.classes) == (3, [1, 2])
    with pytest.raises(ValueError, match="FANN data file"):
        train_quickly(write_lines(["61 3 1", *rows], "t.data"))
