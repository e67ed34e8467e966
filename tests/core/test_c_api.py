"""The C API: its own test program, and its agreement with Python."""

import os
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from c_library import HEADER, parse_enumerators
from c_support import ROOT, compile_c, run
from problems import ACTIVATIONS, DTYPES, LOSSES, TOLERANCE, assert_close, make_random_problem

import cbp
from cbp import _core
from cbp._functions import ACTIVATION_TABLE, LOSS_TABLE

SOURCE_DIRECTORY = ROOT / "tests" / "c"


@pytest.fixture(scope="module")
def program(tmp_path_factory, link_arguments):
    path = tmp_path_factory.mktemp("c") / "test_api"
    makefile = (SOURCE_DIRECTORY / "Makefile").read_text().replace("\\\n", "")
    names = re.search("^TEST_SOURCES :=(.*)", makefile, re.MULTILINE)[1].split()
    compile_c(*(SOURCE_DIRECTORY / name for name in names), *link_arguments, "-pthread", "-o", path)
    return path


@pytest.mark.parametrize("name", cbp.info()["isas"])
def test_the_c_tests_pass(program, name):
    assert b" 0 failed" in run(program, name, env=os.environ | {"CBP_ISA": name})


def test_an_unknown_instruction_set_is_rejected(program):
    if cbp.info()["isas"] == ["scalar"]:
        pytest.skip("the scalar build has no instruction set dispatch")
    assert b" 0 failed" in run(program, "none", env=os.environ | {"CBP_ISA": "mmx"})


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_c_and_python_results_match(library, activation, loss, dtype):
    net, X, y, theta = make_random_problem(203, [11, 19, 6, 3], activation, loss, dtype)
    theta = theta.astype(dtype)
    weights = np.random.default_rng(0).uniform(0, 3, len(X)).astype(dtype)
    # The two builds may fuse different multiply-adds, so the low-order bits may differ.
    tolerance = 32 * np.finfo(dtype).eps
    assert_close(
        library.compute_cost_grad(net, theta, X, targets=y, weights=weights, l2=0.3),
        cbp.Objective(net, X, y, sample_weight=weights, l2=0.3)(theta),
        tolerance,
    )
    for name in ("forward", "jacobian"):
        expected = getattr(net, name)(theta, X)
        result = np.empty(expected.shape, dtype)
        library.call_function(name, net, theta, X, result)
        np.testing.assert_allclose(result, expected, rtol=0, atol=tolerance * abs(expected).max())


@pytest.mark.parametrize("dtype", DTYPES)
def test_c_and_numpy_agree_on_the_digits(library, dtype):
    X, y = cbp.datasets.load_digits()
    X = np.ascontiguousarray(X, dtype)
    net = cbp.Network([400, 25, 10])
    theta = net.init(seed=0)
    assert_close(
        library.compute_cost_grad(net, theta, X, labels=y.astype(np.int32), l2=1),
        cbp.Objective(net, X, y, l2=1, dtype="float64", backend="numpy")(theta),
        TOLERANCE[dtype],
    )


def test_the_library_exports_its_api_and_neither_allocates_nor_prints(link_arguments):
    if sys.platform != "linux" or not shutil.which("nm"):
        pytest.skip("needs Linux with nm")
    lines = run("nm", "-g", link_arguments[0]).decode().splitlines()
    symbols = [line.split()[-2:] for line in lines]
    declared = re.findall(r"^CBP_API .*?(cbp_\w+)\(", HEADER.read_text(), re.MULTILINE)
    assert {name for kind, name in symbols if kind != "U"} == set(declared)
    imported = [name for kind, name in symbols if kind == "U"]
    assert not [name for name in imported if re.search("alloc|print|put|abort|exit|assert", name)]


def test_the_registries_of_c_and_python_agree_with_the_header():
    activations = [(name, record.derivative_needs_z) for name, record in ACTIVATION_TABLE.items()]
    assert _core.list_activations() == activations
    limit = sys.float_info.max
    losses = [
        (name, *np.clip(loss.target_range, -limit, limit)) for name, loss in LOSS_TABLE.items()
    ]
    assert _core.list_losses() == losses
    for enumeration, table in {"cbp_activation": ACTIVATION_TABLE, "cbp_loss": LOSS_TABLE}.items():
        assert parse_enumerators(enumeration) == [f"CBP_{name.upper()}" for name in table]


def test_fast_math_is_rejected():
    with pytest.raises(AssertionError, match="without -ffast-math"):
        compile_c("-ffast-math", "-fsyntax-only", SOURCE_DIRECTORY / "implementation.c")


def test_the_pxd_declares_the_whole_api():
    header = re.sub(r"/\*.*?\*/", "", HEADER.read_text(), flags=re.DOTALL)
    public = header[header.index("typedef") : header.index("CBP_IMPLEMENTATION")]
    pxd = Path(cbp.__file__).with_name("capi.pxd").read_text()
    names = re.compile(r"\b(?:cbp|CBP)_\w+")
    assert set(names.findall(public)) - set(names.findall(pxd)) == {"CBP_API"}


def test_the_command_prints_the_include_directory():
    assert run(sys.executable, "-m", "cbp", "include-dir").decode().strip() == cbp.get_include()
    assert f'#define CBP_VERSION "{cbp.__version__}"' in HEADER.read_text()
