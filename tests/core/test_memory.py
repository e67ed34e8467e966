"""`X` is never copied whole, and the workspace does not grow with the row count."""

import sys

import numpy as np
import pytest
from problems import DTYPES, get_python_output, measure_peak_bytes

import cbp


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"dtype": "float32"},
        {"dtype": "float64"},
        {"x_mean": np.ones(200), "x_scale": np.full(200, 2.0)},
        {"backend": "numpy"},
    ],
    ids=["default", "as float32", "as float64", "scaled", "numpy"],
)
def test_an_objective_does_not_copy_X(options, order, dtype):
    X, y = np.ones((50_000, 200), dtype, order), np.zeros(50_000)
    net = cbp.Network([200, 3, 1])
    theta = net.init(seed=0)
    assert measure_peak_bytes(lambda: cbp.Objective(net, X, y, **options)(theta)) < X.nbytes / 10


@pytest.mark.parametrize("order", "CF")
def test_prediction_does_not_copy_X(order):
    X = np.ones((50_000, 200), "float32", order)
    net = cbp.Network([200, 50, 1])
    theta = net.init(seed=0)
    assert measure_peak_bytes(lambda: net.forward(theta, X)) < X.nbytes / 10


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_workspace_does_not_grow_with_the_row_count():
    """Reads the peak resident set size, which includes memory allocated in C."""
    growth = get_python_output(
        """
        import numpy as np, cbp
        from limits import read_process_status

        net = cbp.Network([2, 40, 40, 1], activation="relu", loss="squared_error")
        theta = net.init(seed=0)
        X, y = np.ones((1_000_000, 2)), np.ones(1_000_000)
        cbp.Objective(net, X[:100_000], y[:100_000], n_threads=2)(theta)
        before = read_process_status("VmHWM")
        cbp.Objective(net, X, y, n_threads=2)(theta)
        print(1024 * (read_process_status("VmHWM") - before) / y.nbytes)
        """
    )
    assert float(growth) < 2.5  # in copies of y; one hidden layer would be 40
