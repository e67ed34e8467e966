"""Builds and runs the NLopt, Cython, logic gate, surrogate and ODE examples."""

import importlib.util
import re
import runpy
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from c_support import ROOT, SCALAR_ONLY, compile_c, run

import cbp


def test_nlopt_trains_a_network(tmp_path):
    (tmp_path / "probe.c").write_text("#include <nlopt.h>\n")
    try:
        compile_c("-fsyntax-only", tmp_path / "probe.c")
    except AssertionError:
        pytest.skip("needs NLopt: Debian's libnlopt-dev")
    source = ROOT / "examples/nlopt/train.c"
    compile_c(SCALAR_ONLY, source, "-lnlopt", "-lm", "-o", tmp_path / "train")
    output = run(tmp_path / "train").decode()
    cost, accuracy = map(float, re.findall(r"\d+\.\d+", output))
    assert cost < 0.05
    assert accuracy > 98


def test_cython_rollout_matches_forward(tmp_path, monkeypatch):
    if not (shutil.which("cc") and all(map(importlib.util.find_spec, ["Cython", "setuptools"]))):
        pytest.skip("needs cc, Cython and setuptools")
    for name in ("setup.py", "rollout.pyx"):
        shutil.copy(ROOT / "examples/cython" / name, tmp_path)
    monkeypatch.setenv("CFLAGS", f"-O1 -g0 {SCALAR_ONLY}")
    run(sys.executable, "setup.py", "build_ext", "--inplace", cwd=tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    compute_rollout = importlib.import_module("rollout").compute_rollout

    net = cbp.Network([3, 20, 3], "tanh", "squared_error")
    theta = net.init(seed=0)
    initial_states = np.random.default_rng(0).standard_normal((8, 3))
    with ThreadPoolExecutor(4) as pool:
        trajectories = list(
            pool.map(
                lambda initial_state: compute_rollout(theta, 20, initial_state, 500), initial_states
            )
        )
    for initial_state, states in zip(initial_states, trajectories, strict=True):
        np.testing.assert_array_equal(states[0], initial_state)
        np.testing.assert_allclose(states[1:], net.forward(theta, states[:-1]), atol=1e-13)

    with pytest.raises(ValueError, match="NaN"):
        compute_rollout(theta, 20, np.full(3, np.nan), 1)
    with pytest.raises(ValueError, match="theta must have"):
        compute_rollout(theta, 21, initial_states[0], 1)


def test_logic_gates_match_truth_tables(tmp_path):
    output = run(sys.executable, ROOT / "examples/logic_gates/gates.py", tmp_path / "gates.png")
    truth_tables = re.findall(r"\[(.*)\]", output.decode())
    assert truth_tables == ["0 0 0 1", "0 1 1 1", "1 0 0 1", "1 0 0 1"]
    assert (tmp_path / "gates.png").stat().st_size > 0


def test_surrogate_finds_the_constrained_optimum(capsys):
    example = runpy.run_path(ROOT / "examples/surrogate/optimize.py", run_name="__main__")
    numbers = np.array(re.findall(r"-?\d+\.\d+", capsys.readouterr().out), float)
    (baseline_error, error), optimum, true_optimum = numbers.reshape(3, 2)
    assert error < min(0.03, baseline_error / 3)

    # The oracle is a search of a polar grid on the feasible disk.
    points = np.outer(np.linspace(0, 0.5, 11), np.exp(1j * np.linspace(0, 2 * np.pi, 4000))).ravel()
    grid = np.column_stack([points.real, points.imag])
    values, _ = example["simulate"](grid)
    np.testing.assert_allclose(true_optimum, grid[values.argmin()], atol=2e-3)
    np.testing.assert_allclose(optimum, grid[values.argmin()], atol=1e-2)


def test_ode_recovers_the_friction(capsys):
    example = runpy.run_path(ROOT / "examples/ode/pendulum.py", run_name="__main__")
    velocities, learned, _ = np.loadtxt(capsys.readouterr().out.splitlines()[1:], unpack=True)
    expected = 0.2 * np.tanh(3 * velocities) + 0.1 * velocities**3
    assert len(velocities) == 7
    np.testing.assert_allclose(learned, expected, atol=0.03)

    net, trajectories = example["NET"], example["measure_trajectories"]([[1, -1], [0.5, 2]])
    error = cbp.check_gradient(
        lambda theta: example["compute_cost"](theta, trajectories), net.init(seed=1), net=net
    )
    assert error < 1e-7
