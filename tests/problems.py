"""Seeded problems and comparisons that the tests share."""

import contextlib
import os
import subprocess
import sys
import textwrap
import tracemalloc

import numpy as np

import cbp
from cbp._functions import ACTIVATION_TABLE, LOSS_TABLE, SOFTMAX_OUTPUT

ACTIVATIONS = list(ACTIVATION_TABLE)
LOSSES = list(LOSS_TABLE)
# Every activation and every loss at least once.
ACTIVATION_LOSS_PAIRS = [
    (ACTIVATIONS[i % len(ACTIVATIONS)], LOSSES[i % len(LOSSES)])
    for i in range(max(len(ACTIVATIONS), len(LOSSES)))
]
BACKENDS = ["fused", "numpy"]
DTYPES = ["float64", "float32"]
TOLERANCE = {"float64": 1e-12, "float32": 2e-5}
LOSS_PARAMETERS = {"huber_delta": 0.7, "quantile": 0.8}  # not the defaults


def draw_targets(rng, loss, shape):
    """Draw valid targets for the loss named `loss`."""
    low, high = LOSS_TABLE[loss].target_range
    if LOSS_TABLE[loss].output_function is SOFTMAX_OUTPUT:
        return rng.dirichlet(np.ones(shape[1]), shape[0])
    if np.isfinite(high - low):
        return rng.uniform(low, high, shape)
    if np.isfinite(low):
        return low + rng.poisson(1.5, shape)
    return np.minimum(rng.standard_normal(shape), high)


def make_random_problem(row_count, sizes, activation="sigmoid", loss="logistic", dtype="float64"):
    """Return (net, X, y, theta), with soft targets and no zero biases."""
    rng = np.random.default_rng([row_count, *sizes])
    name = LOSS_TABLE[loss].parameter_name
    options = {name: LOSS_PARAMETERS[name]} if name else {}
    net = cbp.Network(sizes, activation=activation, loss=loss, **options)
    X = rng.standard_normal((row_count, sizes[0]))
    y = draw_targets(rng, loss, (row_count, sizes[-1]))
    theta = net.unroll([rng.standard_normal(shape) / np.sqrt(shape[1]) for shape in net.shapes])
    return net, X.astype(dtype), y.astype(dtype), theta


@contextlib.contextmanager
def override_planner(**overrides):
    cbp._core.set_overrides(**overrides)
    try:
        yield
    finally:
        cbp._core.set_overrides()


def get_plan(net):
    return cbp._core.get_last_plan(net._compiled)


def make_raising_callback(nit, error):
    """Return a callback for `cbp.minimize` that raises `error` at iteration `nit`."""

    def callback(state):
        if state.nit == nit:
            raise error

    return callback


def assert_close(result, expected, tolerance=1e-12, context=""):
    """Compare (cost, gradient) pairs. The gradient's tolerance scales with its largest entry."""
    (cost, grad), (expected_cost, expected_grad) = result, expected
    assert np.isfinite(expected_cost), context
    assert np.isfinite(expected_grad).all(), context
    np.testing.assert_allclose(cost, expected_cost, rtol=tolerance, err_msg=context)
    atol = tolerance * np.abs(expected_grad).max()
    np.testing.assert_allclose(grad, expected_grad, rtol=0, atol=atol, err_msg=context)


def assert_same_bits(result, expected):
    assert result[0] == expected[0]
    assert result[1].tobytes() == expected[1].tobytes()


def assert_same_fit(result, expected):
    assert result.x.tobytes() == expected.x.tobytes()
    for name in ("fun", "nit", "status", "best_iteration"):
        assert result.get(name) == expected.get(name)
    np.testing.assert_equal(result.history, expected.history)


def measure_peak_bytes(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def run_cbp(*arguments):
    command = [sys.executable, "-m", "cbp", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def run_python(code, **environment):
    """Run `code` in a new interpreter that has no thread or instruction-set settings."""
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("OMP_", "CBP_ISA"))
    }
    inherited["PYTHONPATH"] = os.pathsep.join(
        filter(None, [os.path.dirname(__file__), os.environ.get("PYTHONPATH")])
    )
    return subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code)],
        env=inherited | environment,
        capture_output=True,
        text=True,
        timeout=120,
        check=False,
    )


def get_python_output(code, **environment):
    process = run_python(code, **environment)
    assert process.returncode == 0, process.stderr
    return process.stdout.strip()


def get_seeds(count):
    """Return the first `count` seeds, or the range in CBP_SEEDS=start:stop if that is set."""
    return range(*map(int, os.environ.get("CBP_SEEDS", f"0:{count}").split(":")))
