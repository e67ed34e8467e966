"""Run the handwritten-digit exercise from start to end."""

import argparse
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cbp import _bench
from cbp._info import info
from cbp._model import Model
from cbp._network import Network
from cbp._objectives._gradient_check import check_gradient
from cbp._objectives._objective import Objective
from cbp._optimize._minimize import minimize
from cbp._util._arrays import Vector, check_integer
from cbp._util._atomic import require_writable
from cbp._util._extras import import_extra
from cbp.course import check_nn_gradients
from cbp.datasets import load_digits
from cbp.plot import confusion, history, images, weights

__all__ = ["add_arguments", "run"]

_RUNS = ((1.0, 50), (0.1, 200))  # lambda and iterations of the course's two fits
_HELD_OUT_ROWS = 1000
_EPSILON = 0.12
_FIGURE_NAMES = ("digits", "hidden-units", "cost", "confusion")


class _Dataset(NamedTuple):
    X: NDArray[np.float64]
    y: NDArray[np.int64]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--output",
        type=Path,
        default=Path("demo-output"),
        metavar="DIRECTORY",
        help="where to write the figures, if matplotlib is installed (default: %(default)s)",
    )
    parser.add_argument(
        "--seed",
        type=int,
        default=0,
        help="the seed of the weights and the held-out rows (default: %(default)s)",
    )


def run(args: argparse.Namespace) -> None:
    check_integer(args.seed, "--seed", 0)
    plot_error = _prepare_output_directory(args.output)

    digits = _Dataset(*load_digits())
    order = np.random.default_rng(args.seed).permutation(len(digits.y))
    held_out, training = (
        _Dataset(digits.X[rows], digits.y[rows]) for rows in np.split(order, [_HELD_OUT_ROWS])
    )
    net = Network([400, 25, 10])
    theta = net.init(seed=args.seed, epsilon=_EPSILON)
    objective = Objective(net, *digits, l2=1.0)
    print(f"{len(digits.y):,} handwritten digits of 20 x 20 pixels, from MNIST")
    print(f"Network 400-25-10: {net.n_params:,} weights, drawn uniformly from +-{_EPSILON}")
    print(f"Cost before training: {objective.cost(theta):.4f}")

    print("\nBackpropagation against central differences, relative error")
    print(f"  the course's 3-5-3 net  {check_nn_gradients(3.0):.1e}")
    print(f"  this net                {check_gradient(objective, theta):.1e}")

    print("\nTraining by conjugate gradients")
    print(f"{'':28}{'accuracy on':>13}   refit on {len(training.y):,} rows, accuracy on")
    print(f"  lambda  iterations    cost{'all rows':>13}{'those rows':>13}{'the other 1,000':>21}")
    fits = {}
    for l2, max_iter in _RUNS:
        fit, refit = (_fit_network(net, theta, rows, l2, max_iter) for rows in (digits, training))
        fits[f"lambda = {l2:g}"] = fit
        print(
            f"{l2:8g}{fit.nit:12}{fit.fun:8.4f}{_compute_accuracy(net, fit.x, digits):13.2%}"
            f"{_compute_accuracy(net, refit.x, training):13.2%}"
            f"{_compute_accuracy(net, refit.x, held_out):21.2%}",
            flush=True,
        )
    print("The gap between the last two columns is overfitting.")

    _print_times(objective, Objective(net, *digits, l2=1.0, backend="numpy"), theta)

    if plot_error:
        print(f"\nNo figures: {plot_error}")
    else:
        _write_figures(args.output, net, fits, held_out, _predict_labels(net, refit.x, held_out))


def _fit_network(net: Network, theta: Vector, rows: _Dataset, l2: float, max_iter: int) -> Any:
    fit = minimize(Objective(net, *rows, l2=l2), theta, method="CG", max_iter=max_iter)
    if fit["interrupted"]:
        raise KeyboardInterrupt
    return fit


def _predict_labels(net: Network, theta: Vector, rows: _Dataset) -> NDArray[np.intp]:
    labels: NDArray[np.intp] = Model(net, theta).predict(rows.X)
    return labels


def _compute_accuracy(net: Network, theta: Vector, rows: _Dataset) -> float:
    return float(np.mean(_predict_labels(net, theta, rows) == rows.y))


def _print_times(fused: Objective, numpy: Objective, theta: Vector) -> None:
    times = _bench.time_calls(
        {
            "fused": partial(fused, theta),
            "numpy": _bench.make_blas_candidates(partial(numpy, theta)),
        },
        seconds=0.15,
        rounds=2,
    )
    runtime = info()
    fused_ms, numpy_ms = (_bench.format_milliseconds(times[name]) for name in ("fused", "numpy"))
    print("\nOne cost and gradient")
    print(f"  fused pass    {fused_ms:>7} ms  ({runtime['isa']}, threads: {runtime['threads']})")
    print(f"  NumPy backend {numpy_ms:>7} ms  (at its best thread count)")
    print(f"  speedup       {times['numpy'] / times['fused']:7.1f}x")


def _prepare_output_directory(directory: Path) -> str | None:
    """Create the directory. If matplotlib is missing, return that error's message instead."""
    try:
        import_extra("matplotlib.figure", "plot")
    except ModuleNotFoundError as error:
        return str(error)
    try:
        directory.mkdir(parents=True, exist_ok=True)
        for name in _FIGURE_NAMES:
            require_writable(directory / f"{name}.png")
    except OSError as error:
        raise OSError(
            f"cannot write in the --output directory {directory}: {error.strerror}"
        ) from error
    return None


def _write_figures(
    directory: Path,
    net: Network,
    fits: dict[str, Any],
    held_out: _Dataset,
    predicted: NDArray[Any],
) -> None:
    # Figures made without pyplot need no display.
    figure_class = import_extra("matplotlib.figure", "plot").Figure
    first_label, last_label = fits
    titles = {
        "digits": "100 of the digits",
        "hidden-units": f"Weights of the hidden units, {first_label}",
        "cost": "Cost during training",
        "confusion": f"Held-out digits, {last_label}",
    }
    figures = {
        name: figure_class(figsize=(5.5, 5.5), layout="constrained") for name in _FIGURE_NAMES
    }
    axes = {name: figure.add_subplot(title=titles[name]) for name, figure in figures.items()}
    images(held_out.X[:100], ax=axes["digits"])
    weights(net, fits[first_label].x, ax=axes["hidden-units"])
    for label, fit in fits.items():
        history(fit, label=label, ax=axes["cost"])
    confusion(held_out.y, predicted, ax=axes["confusion"])

    print("\nFigures")
    for name, figure in figures.items():
        path = directory / f"{name}.png"
        figure.savefig(path, dpi=130)
        print(f"  {path}")
