"""Every path that users call, on seeded random problems, against the fastest peer.

Each cell is cbp's time and its speedup. "Of limit" is the lower bound on one evaluation's time,
from the FMA peak or the memory bandwidth, as a fraction of cbp's time.
"""

import argparse
import math
import statistics
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import peers
import scipy.optimize
import scipy.sparse
from objective import measure_fma_peak
from sklearn.utils import check_array

import cbp
from cbp import _bench
from cbp._bench import Candidate, Problem, Shape
from cbp._network import ACTIVATIONS, LOSSES

# A problem that exceeds either limit is drawn again, so that a run takes minutes.
MAX_FLOPS, MAX_VALUES = 6e9, 3e7
LBFGS_ITERATIONS, MAX_STEPS = 10, 100


def draw_problem(seed: int, number: int) -> tuple[Shape, str, Problem, int]:
    """Return a problem, with its shape, the layout of X and a batch size. Sizes are log-uniform."""
    rng = np.random.default_rng([seed, number])

    def draw_size(low: int, high: int) -> int:
        return round(math.exp(rng.uniform(math.log(low), math.log(high))))

    loss = LOSSES[number % len(LOSSES)]
    while True:
        hidden = [draw_size(1, 1024) for _ in range(rng.integers(7))]
        shape = Shape(
            draw_size(10, 10**6),
            (draw_size(1, 2000), *hidden, draw_size(1 + (loss == "softmax"), 30)),
        )
        if shape.flops <= MAX_FLOPS and shape.row_count * sum(shape.sizes) <= MAX_VALUES:
            break
    problem = _bench.make_problem(
        shape,
        dtype=rng.choice(["float32", "float64"]),
        activation=str(rng.choice(ACTIVATIONS)),
        loss=loss,
        seed=number,
    )
    layout, X = rng.choice(["C", "C", "Fortran", "sparse"]), problem.X / 2
    if layout == "sparse":
        density = max(1 / shape.sizes[0], 1 / draw_size(10, 200))
        X = scipy.sparse.csr_array(X * (rng.random(X.shape) < density))
    elif layout == "Fortran":
        X = np.asfortranarray(X)
    return shape, layout, replace(problem, X=X), min(draw_size(1, 1024), shape.row_count)


def take_first_rows(problem: Problem, count: int) -> Problem:
    return replace(problem, X=problem.X[:count], y=problem.y[:count])


def make_evaluation_calls(problem: Problem, batch_size: int) -> dict[str, Any]:
    call = partial(problem.make_objective(), problem.theta)
    return {"cbp": call} | {name: peer(problem, call()) for name, peer in peers.OBJECTIVES.items()}


def make_lbfgs_calls(problem: Problem, batch_size: int) -> dict[str, Any]:
    """cbp's L-BFGS, against SciPy's on the NumPy backend and on JAX."""
    options = {"maxiter": LBFGS_ITERATIONS, "ftol": 0, "gtol": 0}
    minimize_with_scipy = partial(
        scipy.optimize.minimize, jac=True, method="L-BFGS-B", options=options
    )
    cbp_fit = partial(cbp.minimize, method="lbfgs", max_iter=LBFGS_ITERATIONS)
    functions = {
        "numpy": problem.make_objective(backend="numpy"),
        "jax": peers.make_jax_cost_function(problem),
    }
    return {"cbp": partial(cbp_fit, problem.make_objective(), problem.theta)} | {
        name: _bench.make_blas_candidates(partial(minimize_with_scipy, function, problem.theta))
        for name, function in functions.items()
    }


def make_adam_calls(problem: Problem, batch_size: int) -> dict[str, Any]:
    """About MAX_STEPS steps, in whole epochs."""
    problem = take_first_rows(problem, MAX_STEPS * batch_size)
    epochs = min(10, round(MAX_STEPS / math.ceil(len(problem.y) / batch_size)))
    settings = {"batch_size": batch_size, "learning_rate": peers.RATE, "max_iter": epochs}
    cbp_fit = partial(
        cbp.minimize, problem.make_objective(), problem.theta, method="adam", **settings
    )
    return {"cbp": cbp_fit} | {
        n: peer(problem, batch_size, epochs) for n, peer in peers.ADAMS.items()
    }


def make_prediction_calls(problem: Problem, batch_size: int) -> dict[str, Any]:
    call = partial(problem.net.forward, problem.theta.astype(problem.X.dtype), problem.X)
    factories = {"numpy": peers.make_numpy_predict, "jax": peers.make_jax_predict}
    if not scipy.sparse.issparse(problem.X):
        factories["onnxruntime"] = peers.make_onnxruntime_predict
    return {"cbp": call} | {name: peer(problem, call()) for name, peer in factories.items()}


def make_one_row_calls(problem: Problem, batch_size: int) -> dict[str, Any]:
    return make_prediction_calls(take_first_rows(problem, 1), batch_size)


def make_construction_calls(problem: Problem, batch_size: int) -> dict[str, Any]:
    """An Objective checks its data, as scikit-learn does before a fit."""

    def check() -> None:
        check_array(problem.X, accept_sparse=True)
        check_array(problem.y)

    return {"cbp": problem.make_objective, "sklearn": [Candidate(check)]}


JOBS = {
    "evaluate": make_evaluation_calls,
    "lbfgs": make_lbfgs_calls,
    "adam": make_adam_calls,
    "predict": make_prediction_calls,
    "one-row": make_one_row_calls,
    "make": make_construction_calls,
}


def measure_bandwidth() -> float:
    """Return the bytes per second that BLAS reads, on all cores, from the largest matrix."""
    matrix = np.ones((int(MAX_VALUES) // 1000, 1000))
    call = _bench.make_blas_candidates(partial(np.dot, matrix, matrix[0]))
    return matrix.nbytes / _bench.time_calls({"read": call}, seconds=0.2, rounds=1)["read"]


def compute_min_seconds(
    shape: Shape, problem: Problem, peak: float, bytes_per_second: float
) -> float:
    X, width = problem.X, problem.X.dtype.itemsize
    skipped = 4 * (math.prod(X.shape) - X.size) * shape.sizes[1]  # a sparse size counts non-zeros
    traffic = X.size * width + problem.y.nbytes + 2 * problem.theta.nbytes
    return max((shape.flops - skipped) / (peak * 8 / width), traffic / bytes_per_second)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("numbers", nargs="*", type=int, default=range(40), help="(0 to 39)")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--jobs", nargs="+", choices=JOBS, default=list(JOBS), help="(default: all)"
    )
    parser.add_argument("--seconds", type=float, default=0.04, help="for each candidate")
    args = parser.parse_args()
    limits = measure_fma_peak(), measure_bandwidth()
    print(_bench.describe_machine())
    print(f"{limits[0] / 1e9:.0f} GFLOP/s in float64, {limits[1] / 1e9:.0f} GB/s. Median ms.\n")
    print(_bench.format_table_header(["Problem", *args.jobs, "Of limit"]), flush=True)
    ratios: dict[str, list[float]] = {job: [] for job in args.jobs}
    for number in args.numbers:
        shape, layout, problem, batch_size = draw_problem(args.seed, number)
        net, cells, limit_fraction = problem.net, [], "-"
        for job in args.jobs:
            calls = JOBS[job](problem, batch_size)
            times = _bench.time_calls(calls, seconds=args.seconds, rounds=1, pause=0.1)
            cbp_time = times.pop("cbp")
            ratios[job].append(min(times.values()) / cbp_time)
            cells.append(f"{_bench.format_milliseconds(cbp_time)} ({ratios[job][-1]:.1f}x)")
            if job == "evaluate":
                limit_fraction = f"{compute_min_seconds(shape, problem, *limits) / cbp_time:.0%}"
        settings = [
            *net.activation[:1],
            net.loss,
            str(problem.X.dtype),
            layout,
            f"batch {batch_size}",
        ]
        print(
            _bench.format_table_row(
                [f"{number}: {shape} {' '.join(settings)}", *cells, limit_fraction]
            ),
            flush=True,
        )
    for title, summary in (("Geometric mean", statistics.geometric_mean), ("Lowest", min)):
        print(
            _bench.format_table_row([title, *(f"{summary(r):.2f}x" for r in ratios.values()), ""])
        )


if __name__ == "__main__":
    main()
