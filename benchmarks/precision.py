"""Test error against wall time on noise-free functions, for cbp's solvers and other libraries'.

The error is the RMSE on new rows, in standard deviations of y. Every solver starts from the same
weights of a tanh network, on standardized data. The other libraries get twice the time, which
excludes JAX's compilation.
"""

import argparse
import contextlib
import math
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg
import scipy.optimize
from smooth_functions import FUNCTIONS
from threadpoolctl import ThreadpoolController

import cbp
from cbp import _bench
from cbp._optimize._gauss_newton._step import correct_step
from cbp._optimize._solvers._lm import update_damping

ROW_COUNT, HIDDEN_SIZES = 2500, (16, 16)


class Task(NamedTuple):
    net: cbp.Network
    theta: np.ndarray
    X: np.ndarray
    y: np.ndarray
    X_test: np.ndarray
    y_test: np.ndarray


def make_task(name: str, seed: int) -> Task:
    X, y = FUNCTIONS[name].draw_sample(np.random.default_rng(seed), 2 * ROW_COUNT)
    X, y = ((values - values.mean(axis=0)) / values.std(axis=0) for values in (X, y))
    net = cbp.Network([X.shape[1], *HIDDEN_SIZES, 1], "tanh", "squared_error")
    return Task(net, net.init(seed), X[:ROW_COUNT], y[:ROW_COUNT], X[ROW_COUNT:], y[ROW_COUNT:])


class Trace:
    """A solver's iterates, with their times since `start`."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self.iterates: list[tuple[float, np.ndarray]] = []

    def start(self) -> None:
        time.sleep(_bench.PAUSE_SECONDS)
        self._start_time = time.perf_counter()

    def record(self, theta: Any) -> None:
        """Raises StopIteration once the time is over."""
        elapsed = time.perf_counter() - self._start_time
        if elapsed > self.seconds:
            raise StopIteration
        if not self.iterates or elapsed > 1.01 * self.iterates[-1][0]:
            self.iterates.append((elapsed, np.array(theta)))


def fit_with_cbp(method: str, task: Task, trace: Trace) -> None:
    trace.start()
    objective = cbp.Objective(task.net, task.X, task.y)
    cbp.minimize(
        objective, task.theta, method=method, max_iter=10**6, callback=lambda r: trace.record(r.x)
    )


def run_numpy_forward(task: Task, theta: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
    """Return each layer's inputs as (inputs, rows), and the residuals."""
    *hidden, last = task.net.reshape(theta)
    inputs = [task.X.T]
    for Theta in hidden:
        z = Theta[:, 1:] @ inputs[-1]
        z += Theta[:, :1]
        inputs.append(np.tanh(z, out=z))
    return inputs, last[0, 1:] @ inputs[-1] + (last[0, 0] - task.y)


def compute_numpy_jacobian(task: Task, theta: np.ndarray) -> np.ndarray:
    """Return J', which is (weights, rows)."""
    inputs, matrices = run_numpy_forward(task, theta)[0], task.net.reshape(theta)
    Jt, delta, end = np.empty((theta.size, ROW_COUNT)), np.ones((1, ROW_COUNT)), theta.size
    for a, Theta in zip(inputs[::-1], matrices[::-1], strict=True):
        block = Jt[end - Theta.size : end].reshape(-1, len(Theta), ROW_COUNT)
        block[0], end = delta, end - Theta.size
        np.multiply(a[:, None], delta, out=block[1:])
        if end:
            delta = (Theta[:, 1:].T @ delta) * (1 - a * a)
    return Jt


def fit_with_numpy(task: Task, trace: Trace) -> None:
    """cbp's Levenberg-Marquardt in NumPy, with an explicit J and BLAS's syrk."""
    blas = scipy.linalg.blas
    trace.start()
    theta, damping = task.theta, 0.01 * ROW_COUNT

    def evaluate(step: np.ndarray) -> tuple[float, np.ndarray]:
        residuals = run_numpy_forward(task, theta + step)[1]
        return residuals @ residuals / 2, blas.dgemv(1, J, residuals, trans=1) + damping * step

    def solve(b: np.ndarray) -> np.ndarray:
        return blas.dtrsv(factor, blas.dtrsv(factor, b, lower=1), lower=1, trans=1)

    while True:
        J = compute_numpy_jacobian(task, theta).T
        normal_matrix, (cost, gradient) = blas.dsyrk(1, J, trans=1, lower=1), evaluate(0 * theta)
        for attempt in range(1, 30):
            damped = normal_matrix.copy("F")
            damped.flat[:: theta.size + 1] += damping
            factor, status = scipy.linalg.lapack.dpotrf(damped, lower=1, clean=0, overwrite_a=1)
            if status == 0:
                velocity = solve(-gradient)
                predicted = (damping * velocity - gradient) @ velocity / 2
                trial = correct_step(evaluate, solve, velocity, cost, predicted)
                if trial.cost < cost:
                    theta, damping = (
                        theta + trial.step,
                        update_damping(damping, cost - trial.cost, predicted),
                    )
                    break
            damping *= 2**attempt
        trace.record(theta)


def fit_with_scipy(method: str, task: Task, trace: Trace) -> None:
    def compute_jacobian(theta: np.ndarray) -> np.ndarray:
        trace.record(theta)
        return compute_numpy_jacobian(task, theta).T

    trace.start()
    tolerances = dict.fromkeys(["ftol", "xtol", "gtol"], 1e-15)
    scipy.optimize.least_squares(
        lambda theta: run_numpy_forward(task, theta)[1],
        task.theta,
        compute_jacobian,
        method=method,
        x_scale=1.0,
        **tolerances,
    )


def fit_with_optimistix(task: Task, trace: Trace) -> None:
    """With its Cholesky solver, which is faster here than the default QR."""
    import equinox
    import jax
    import lineax
    import optimistix

    jax.config.update("jax_enable_x64", True)
    ends = np.cumsum([math.prod(shape) for shape in task.net.shapes])[:-1]

    def compute_residuals(theta: Any, data: Any) -> Any:
        a, y = data
        for index, part in enumerate(jax.numpy.split(theta, ends)):
            block = part.reshape(task.net.shapes[index][::-1])
            a = (jax.numpy.tanh(a) if index else a) @ block[1:] + block[0]
        return a[:, 0] - y, None

    solver = optimistix.LevenbergMarquardt(
        1e-15, 1e-15, linear_solver=lineax.Normal(lineax.Cholesky())
    )
    theta, data = jax.device_put((task.theta, (task.X, task.y)))
    function = equinox.filter_closure_convert(compute_residuals, theta, data)
    structure = jax.ShapeDtypeStruct(task.y.shape, task.y.dtype)
    state = solver.init(function, theta, data, {}, structure, None, frozenset())
    step = equinox.filter_jit(partial(solver.step, function, options={}, tags=frozenset()))
    for is_timed in (False, False, True):  # the first two calls compile
        if is_timed:
            trace.start()
        theta, state, _ = jax.block_until_ready(step(y=theta, args=data, state=state))
    while True:
        trace.record(theta)
        theta, state, _ = jax.block_until_ready(step(y=theta, args=data, state=state))


type Fit = Callable[[Task, Trace], None]
OWN_FITS: dict[str, Fit] = {name: partial(fit_with_cbp, name) for name in ("lm", "ssbfgs", "lbfgs")}
PEER_FITS: dict[str, Fit] = {
    "numpy": fit_with_numpy,
    "scipy": partial(fit_with_scipy, "trf"),
    "optimistix": fit_with_optimistix,
}


def measure_curve(fit: Fit, task: Task, seconds: float) -> np.ndarray:
    """Return the times and the test errors of the fit's iterates, as two rows."""
    trace = Trace(seconds)
    # The peers are fastest if the idle threads of NumPy's BLAS do not compete with SciPy's.
    controller = ThreadpoolController()
    paths = [
        each["filepath"]
        for each in controller.info()
        if "numpy" in Path(each["filepath"]).parent.name
    ]
    with contextlib.suppress(StopIteration), controller.select(filepath=paths).limit(limits=1):
        fit(task, trace)
    iterates = [(0.0, task.theta), *trace.iterates]
    errors = [task.net.forward(theta, task.X_test)[:, 0] - task.y_test for _, theta in iterates]
    return np.array(
        [[elapsed for elapsed, _ in iterates], np.sqrt(np.mean(np.square(errors), axis=1))]
    )


def draw_chart(curves: dict[str, list[np.ndarray]], seconds: float, path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7.5, 4), layout="constrained")
    axes = figure.subplots()
    for name, runs in curves.items():
        times = np.geomspace(0.02, seconds * (1 if name in OWN_FITS else 2), 50)
        errors = [run[1, run[0].searchsorted(times, "right") - 1] for run in runs]
        label, style = (f"cbp {name}", "-") if name in OWN_FITS else (name, "--")
        axes.loglog(times, np.exp(np.log(errors).mean(axis=0)), style, label=label)
    axes.set(xlabel="seconds", ylabel="test RMSE / std(y), geometric mean")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("functions", nargs="*", default=list(FUNCTIONS), help="(default: all)")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=2)
    parser.add_argument("--chart", type=Path, help="write the plot of error against time here")
    args = parser.parse_args()
    fits = OWN_FITS | PEER_FITS
    curves: dict[str, list[np.ndarray]] = {name: [] for name in fits}
    print(f"{_bench.describe_machine()}\n\n{_bench.format_table_header(['Function', *fits])}")

    def print_errors(title: str, runs: slice) -> None:
        errors = (
            statistics.geometric_mean(run[1, -1] for run in curves[name][runs]) for name in fits
        )
        print(_bench.format_table_row([title, *(f"{error:.1e}" for error in errors)]), flush=True)

    for method in OWN_FITS:  # imports SciPy's modules
        measure_curve(fits[method], make_task(args.functions[0], 0), 0.1)
    for function in args.functions:
        for seed in range(args.seeds):
            for name, fit in fits.items():
                seconds = args.seconds * (1 if name in OWN_FITS else 2)
                curves[name].append(measure_curve(fit, make_task(function, seed), seconds))
        print_errors(function, slice(-args.seeds, None))
    print_errors("Geometric mean", slice(None))

    print("\nThe time that lm takes to reach each peer's last error, as a speedup:")
    for name in PEER_FITS:
        pairs = list(zip(curves["lm"], curves[name], strict=True))
        speedups = [
            peer[0, -1] / own[0, 1:][own[1, 1:] <= peer[1, -1]][0]
            for own, peer in pairs
            if own[1, 1:].min() <= peer[1, -1]
        ]
        mean = statistics.geometric_mean(speedups) if speedups else math.nan
        print(f"{name}: {mean:.1f}x, in the {len(speedups)} of {len(pairs)} runs that reach it")
    if args.chart:
        draw_chart(curves, args.seconds, args.chart)


if __name__ == "__main__":
    main()
