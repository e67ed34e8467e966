"""Standalone C code, compiled and run against `Model`."""

import ctypes
import platform
import re
import runpy
import shutil

import numpy as np
import pytest
from c_support import ROOT, run
from models import (
    SPECIAL_STRINGS,
    make_all_models,
    make_ensemble,
    make_indicator_model,
    make_inputs,
    make_model,
    make_saturated_models,
    predict_outputs,
)
from numpy.testing import assert_allclose, assert_array_equal

import cbp
from cbp._network import ACTIVATIONS

WARNINGS = ["-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Wconversion", "-Wdouble-promotion"]
WARNINGS += ["-Wcast-qual", "-Wundef", "-Wmissing-declarations", "-Werror"]
TOLERANCES = {"float32": 1e-5, "float64": 1e-13}
NATIVE = ["-march=native"] if platform.machine() == "x86_64" else []


def compile_standalone(compiler, *arguments):
    """Compile as C99 or C++11, without cbp's include directory and without libm."""
    if not shutil.which(compiler):
        pytest.skip(f"{compiler} is not installed")
    language = ["-std=c++11", "-xc++"] if compiler.endswith("++") else ["-std=c99"]
    run(compiler, *language, *WARNINGS, *arguments)


class Library:
    """Several models in one shared library, each with its name as the prefix."""

    def __init__(self, models, directory, compiler="cc", flags=("-O1", "-DCBP_ONE_LANE")):
        for name, model in models.items():
            model.export(directory / f"{name}.c")
        source, output = directory / "all.c", directory / "all.so"
        source.write_text("".join(f'#include "{name}.c"\n' for name in models))
        compile_standalone(compiler, *flags, "-fPIC", "-c", source, "-o", directory / "all.o")
        # Linking with -ffast-math would change this process's floating-point mode.
        run(compiler, "-shared", directory / "all.o", "-o", output)
        self.models, self.cdll = models, ctypes.CDLL(output)

    def call(self, name, function, X):
        """Return the results, y and the Jacobian of each row."""
        model = self.models[name]
        X = np.ascontiguousarray(X, model.dtype)
        output_count = ctypes.c_int.in_dll(self.cdll, f"{name}_n_outputs").value
        assert ctypes.c_int.in_dll(self.cdll, f"{name}_n_inputs").value == X.shape[1]
        y = np.full((len(X), output_count), 7, model.dtype)
        jacobian = np.full((*y.shape, X.shape[1]), 7, model.dtype)
        argument_count = ["predict_class", "predict_row", "compute_jacobian"].index(function) + 1
        results = [
            getattr(self.cdll, f"{name}_{function}")(*[a.ctypes for a in row[:argument_count]])
            for row in zip(X, y, jacobian, strict=True)
        ]
        return np.array(results), y, jacobian

    def assert_matches_python(self, name, X):
        model = self.models[name]
        X = X.astype(model.dtype)
        expected, expected_jacobian = predict_outputs(model, X), model.jacobian(X)
        if expected.shape[1] > expected_jacobian.shape[1]:
            expected_jacobian = np.concatenate([-expected_jacobian, expected_jacobian], axis=1)
        elif model.classes is not None and len(model.classes) == 1:
            expected_jacobian = 0 * expected_jacobian
        tolerance = TOLERANCES[model.dtype.name]
        for function in ("predict_row", "compute_jacobian"):
            statuses, y, jacobian = self.call(name, function, X)
            assert not statuses.any()
            atol = tolerance * max(1, np.ptp(expected))
            assert_allclose(y, expected, tolerance / 20, atol, err_msg=name)
        atol = tolerance * max(1, np.abs(expected_jacobian).max())
        assert_allclose(jacobian, expected_jacobian, 0, atol, err_msg=name)
        if model.classes is not None and not model.multilabel:
            indices = self.call(name, "predict_class", X)[0]
            assert_array_equal(model.classes[indices], model.predict(X))


def make_shape_models(dtype):
    """Return models that cover each layout of weights, and blocks of every kind."""
    regressor = {"loss": "squared_error", "dtype": dtype}
    return {
        "wide": make_model([7, 75, 33, 19], ["gelu", "tanh"], dtype=dtype),
        "transposed": make_ensemble([1, 21, 2], "softplus", y_mean=3, y_scale=0.5, **regressor),
    }


@pytest.mark.parametrize(("dtype", "flags"), [("float32", NATIVE), ("float64", [])])
def test_every_kind_of_model_matches_python(tmp_path, dtype, flags):
    models = make_all_models(dtype) | make_shape_models(dtype)
    library = Library(models, tmp_path, flags=["-O0", *flags])
    for name, model in models.items():
        library.assert_matches_python(name, make_inputs(model, 40))
    for name in ACTIVATIONS:  # with saturated units
        library.assert_matches_python(name, 30 * make_inputs(models[name], 40))
        library.assert_matches_python(name, np.zeros((1, 3)))


@pytest.mark.parametrize(
    ("compiler", "dtype", "flags"),
    [
        ("gcc", "float32", ["-Ofast", *NATIVE]),
        ("gcc", "float64", ["-O2", "-DCBP_ONE_LANE"]),
        ("g++", "float32", ["-Os"]),
        ("clang", "float32", ["-Ofast", *NATIVE]),
        ("clang++", "float64", ["-O2"]),
    ],
)
def test_optimized_builds_match_python_and_detect_nan(tmp_path, compiler, dtype, flags):
    models = make_shape_models(dtype) | {"encoded": make_all_models(dtype)["ensemble_poisson"]}
    library = Library(models, tmp_path, compiler, flags)
    for name, model in models.items():
        library.assert_matches_python(name, make_inputs(model, 40))
        statuses, y, _ = library.call(name, "predict_row", np.full((1, model.input_count), np.inf))
        assert statuses.tolist() == [1]
        assert np.isnan(y).all()


def test_values_that_are_not_finite_give_nan_and_an_error(tmp_path):
    all_models = make_all_models("float32")
    names = ["tanh", "relu", "linear", "single", "ensemble_softmax"]
    models = {name: all_models[name] for name in names}
    # A saturating activation must not hide an overflow.
    models["overflow"] = cbp.Model(cbp.Network([1, 1, 1], "tanh"), [0, 1e30, 0, 1], dtype="float32")
    models["exp"] = cbp.Model(cbp.Network([1, 1], loss="poisson"), [0, 1], dtype="float32")
    models["steep"] = cbp.Model(models["exp"].net, [0, 1e30], y_scale=1e20, dtype="float32")
    library = Library(models, tmp_path)
    invalid_rows = [np.where(np.eye(3), value, 0) for value in (np.nan, np.inf, -np.inf)]
    for name in models:
        X = np.concatenate(invalid_rows) if name in names else [[1e9]]
        for function in ("predict_row", "compute_jacobian"):
            statuses, y, jacobian = library.call(name, function, X)
            assert (statuses == 1).all()
            assert np.isnan(y).all()
        assert np.isnan(jacobian).all()
    assert library.call("overflow", "predict_class", [[1e9]])[0].tolist() == [-1]
    statuses, y, _ = library.call("steep", "compute_jacobian", [[0]])  # only the Jacobian overflows
    assert statuses.tolist() == [1]
    assert np.isnan(y).all()


def test_inputs_of_very_different_scales_do_not_overflow(tmp_path):
    scales = [1e21, 1e-19]
    model = make_model([2, 10, 1], loss="huber", x_mean=scales, x_scale=scales, dtype="float32")
    # The first input has no effect, however large it is.
    unused = make_model([2, 10, 1], loss="huber", x_scale=[1, 1e-19], dtype="float32")
    unused.net.reshape(unused.theta)[0][:, 1] = 0
    library = Library({"plasma": model, "unused": unused}, tmp_path, flags=["-O0"])
    library.assert_matches_python("plasma", make_inputs(model, 10))
    library.assert_matches_python("unused", make_inputs(unused, 10) * [1e30, 1])


def test_class_is_the_argmax_of_the_logits(tmp_path):
    library = Library(make_saturated_models(), tmp_path, flags=["-O0", "-DCBP_ONE_LANE"])
    for name in library.models:
        assert library.call(name, "predict_class", [[1]])[0].tolist() == [1]


def test_jacobian_at_the_edge_of_a_bin_is_that_of_python(tmp_path):
    X = np.arange(-20.0, 20)[:, None]
    edges = ((X[:, 0] - 0.3) * (1 / 7)).astype(np.float32)
    encoding = cbp.Encoding(1, [0] * 39, edges[:-1], 1 / np.diff(edges), 0, 1)
    model = make_model([39, 4, 1], loss="huber", encoding=encoding, x_mean=0.3, x_scale=7)
    Library({"bins": model._replace(dtype="float32")}, tmp_path).assert_matches_python("bins", X)


def test_headers_have_no_memory_errors_and_keep_any_text(tmp_path):
    models = make_shape_models("float32") | {"table": make_indicator_model()}
    strings = [*SPECIAL_STRINGS, "real vec K(x) CBP_BITS"]
    models["real"] = make_model([9, 9], classes=strings, dtype="float32")
    body = "for (int k = 0; k < 9; k++) fwrite(real_labels[k], 1, real_label_lengths[k], stdout);"
    for name, model in models.items():
        model.export(tmp_path / f"{name}.h", standalone=True)
        real = "float" if model.dtype == np.float32 else "double"
        body += f"""{{
            {real} x[{name}_n_inputs] = {{0}}, y[{name}_n_outputs];
            {real} jacobian[{name}_n_outputs * {name}_n_inputs];
            if ({name}_compute_jacobian(x, y, jacobian)) return 1;
        }}"""
    includes = "".join(f'#include "{name}.h"\n' for name in models)
    source, program = tmp_path / "main.c", tmp_path / "main"
    source.write_text(f"{2 * includes}#include <stdio.h>\nint main(void) {{{body}}}\n")
    sanitizers = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    compile_standalone("gcc", *sanitizers, *NATIVE, source, "-o", program)
    assert run(program, env={"ASAN_OPTIONS": "detect_leaks=0"}) == "".join(strings).encode()


def test_a_small_model_fits_in_2500_bytes_and_imports_nothing(tmp_path):
    scaling = dict.fromkeys(["x_mean", "x_scale", "y_mean", "y_scale"], 2)
    model = make_model([8, 20, 3], loss="squared_error", **scaling)
    model.export(tmp_path / "net.h", standalone=True, dtype="float32")
    source, output = tmp_path / "main.c", tmp_path / "main.o"
    source.write_text('#include "net.h"\nint (*predict)(const float *, float *) = net_predict_row;')
    compile_standalone("gcc", "-Os", "-fno-stack-protector", "-c", source, "-o", output)
    assert 4 * model.net.n_params < int(run("size", output).splitlines()[1].split()[3]) <= 2500
    assert run("nm", "--undefined-only", output) == b""


def test_two_models_with_one_prefix_fail_to_compile(tmp_path):
    for seed in (0, 1):
        net = cbp.Network([2, 2])
        cbp.Model(net, net.init(seed)).export(tmp_path / f"{seed}.h", prefix="p", standalone=True)
    (tmp_path / "main.c").write_text('#include "0.h"\n#include "1.h"\n')
    with pytest.raises(AssertionError, match="p_n_inputs"):
        compile_standalone("cc", "-DCBP_ONE_LANE", "-fsyntax-only", tmp_path / "main.c")


@pytest.mark.parametrize(
    ("name", "sizes", "options", "message"),
    [
        ("a.mat", [2, 2], {}, r"standalone is for a \.h or \.c file"),
        ("a.h", [1, 40000, 2], {}, "limit is 256 KB"),
        ("a.c", [2, 2], {"x_mean": 1e300}, "x_mean.* float32"),
        ("a.c", [2, 2], {"x_scale": 1e-300}, "x_scale.* float32"),
        ("a.c", [2, 2], {"x_scale": 1e300}, "x_scale.* float32"),
        ("a.c", [2, 2], {"y_scale": 1e300}, "y_scale.* float32"),
        ("a.c", [2, 2], {"y_scale": 1e-50}, "y_scale.* float32"),
    ],
)
def test_unsupported_exports_are_refused(tmp_path, name, sizes, options, message):
    model = make_model(sizes, loss="squared_error", dtype="float32", **options)
    with pytest.raises(ValueError, match=message):
        model.export(tmp_path / name, standalone=True)
    assert not list(tmp_path.iterdir())


def test_the_fortran_example_solves_the_equation_of_state(tmp_path, monkeypatch):
    if not shutil.which("gfortran"):
        pytest.skip("gfortran is not installed")
    example = ROOT / "examples" / "fortran"
    monkeypatch.chdir(tmp_path)
    runpy.run_path(example / "train.py")
    run("gfortran", "-O2", "-Wall", "-Werror", example / "newton.f90", "pressure.c", "-o", "newton")
    volume, pressure = map(float, re.findall(rb"\d+\.\d+", run("./newton")))
    assert pressure == 2
    assert 8 * 1.5 / (3 * volume - 1) - 3 / volume**2 == pytest.approx(2, abs=1e-3)
