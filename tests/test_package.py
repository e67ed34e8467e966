"""Importing cbp, `cbp.info` and the choice of instruction set."""

import inspect
import platform
import signal
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest
from problems import DTYPES, get_python_output, make_random_problem, run_python

import cbp

PRINT_ISA = "import cbp; print(cbp.info()['isa'])"


def test_info():
    info = cbp.info()
    assert set(info) >= {"isa", "isas", "openmp", "threads", "version"}
    assert info["isa"] in info["isas"]
    assert info["version"] == version("cbp-mlp")


@pytest.mark.skipif(
    (platform.system(), platform.machine()) != ("Linux", "x86_64"), reason="reads /proc"
)
def test_widest_instruction_set_is_the_default():
    flags = set(Path("/proc/cpuinfo").read_text().split())
    required_flags = {"avx512": {"avx512f", "avx512dq"}, "avx2": {"avx2", "fma"}, "sse2": set()}
    supported = [name for name in required_flags if required_flags[name] <= flags]
    assert get_python_output(PRINT_ISA) == supported[0]
    assert set(supported) <= set(cbp.info()["isas"])


@pytest.mark.parametrize("name", cbp.info()["isas"])
def test_cbp_isa_forces_an_instruction_set(name):
    assert get_python_output(PRINT_ISA, CBP_ISA=name) == name


@pytest.mark.parametrize("name", ["mmx", "avx2" if "neon" in cbp.info()["isas"] else "neon"])
def test_cbp_isa_rejects_an_unsupported_instruction_set(name):
    process = run_python(PRINT_ISA, CBP_ISA=name)
    assert process.returncode == 1
    message = process.stderr.splitlines()[-1]
    for word in ("CBP_ISA", name, *cbp.info()["isas"]):
        assert word in message


def test_public_signatures_can_be_inspected():
    """Annotations are evaluated on demand, so they must not name what only a type checker sees."""
    owners = [cbp.course, cbp.plot, cbp.distributed, cbp.datasets, cbp]
    members = [getattr(owner, name) for owner in owners for name in owner.__all__]
    methods = [m for c in members if inspect.isclass(c) for m in vars(c).values()]
    assert all(map(inspect.signature, filter(inspect.isfunction, members + methods)))


def test_import_loads_neither_scipy_nor_an_extra():
    loaded = get_python_output("import sys, cbp; print(*sys.modules)").split()
    assert not {"scipy", "sklearn", "matplotlib", "pandas", "dask"} & set(loaded)


@pytest.mark.parametrize("dtype", DTYPES)
def test_evaluation_preserves_the_long_double_state(isa, dtype):
    for rows in range(1, 34):
        net, X, y, theta = make_random_problem(rows, [rows, 5, 3], dtype=dtype)
        cbp.Objective(net, X, y)(theta)
        assert np.sqrt(np.longdouble(rows) ** 2) == rows


def test_evaluation_restores_subnormal_support():
    result = get_python_output(
        """
        import sys, cbp
        from problems import make_random_problem

        net, X, y, theta = make_random_problem(2000, [100, 25, 10], dtype="float32")
        cbp.Objective(net, X, y)(theta)
        print(sys.float_info.min / 2 > 0)
        """
    )
    assert result == "True"


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs interval timers")
@pytest.mark.parametrize("method", ["lbfgs", "adam"])
def test_signal_handlers_run_with_subnormal_support(method):
    result = get_python_output(
        f"""
        import signal, sys, cbp
        from problems import make_random_problem

        net, X, y, theta = make_random_problem(8000, [400, 400, 10], dtype="float32")
        objective, halves = cbp.Objective(net, X, y), []
        signal.signal(signal.SIGALRM, lambda *_: halves.append(sys.float_info.min / 2))
        signal.setitimer(signal.ITIMER_REAL, 0.002, 0.002)
        options = {{"batch_size": 8000}} if {method!r} == "adam" else {{}}
        cbp.minimize(objective, theta, method={method!r}, max_iter=2, **options)
        signal.setitimer(signal.ITIMER_REAL, 0)
        print(min(halves) > 0)
        """
    )
    assert result == "True"
