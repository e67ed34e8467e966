"""Complete fits of the exercise, to measure the speedup including the optimizer.

The first table times `cbp.minimize` on both backends. The second times a plain
`scipy.optimize.minimize`, where SciPy's BLAS threads and cbp's compete. Which library
loads first matters there, so each of its rows runs in a fresh process. The last line is
the arithmetic rate of full-batch Adam on a narrow network.
"""

import argparse
import importlib
import json
import statistics
import subprocess
import sys
import time
from functools import partial
from typing import Any

# cbp and SciPy are imported inside functions, so that scikit-learn can be imported first.

SCIPY_METHODS = ["L-BFGS-B", "CG"]
METHODS = [*SCIPY_METHODS, "lbfgs"]


def make_exercise(**options: Any) -> tuple[Any, Any]:
    """Return the exercise's objective at lambda 1, and its initial weights."""
    import cbp

    X, y = cbp.datasets.load_digits()
    net = cbp.Network([400, 25, 10])
    objective = cbp.Objective(net, X, y, l2=1.0, **options)
    return objective, net.init(seed=0, epsilon=0.12)


def make_scipy_fit(method: str, iterations: int, **options: Any) -> partial[Any]:
    import scipy.optimize

    return partial(
        scipy.optimize.minimize,
        *make_exercise(**options),
        jac=True,
        method=method,
        options={"maxiter": iterations},
    )


def time_backends(method: str, args: argparse.Namespace) -> dict[str, float]:
    import cbp
    from cbp import _bench

    fit = partial(cbp.minimize, method=method, max_iter=args.iterations)
    on_numpy = partial(fit, *make_exercise(backend="numpy"))
    # cbp.minimize may set BLAS's threads itself, so NumPy is also timed with plain SciPy.
    scipy_on_numpy = make_scipy_fit(
        method.replace("lbfgs", "L-BFGS-B"), args.iterations, backend="numpy"
    )
    numpy = _bench.make_blas_candidates(on_numpy) + _bench.make_blas_candidates(scipy_on_numpy)
    calls = {"numpy": numpy, "fused": partial(fit, *make_exercise())}
    return _bench.time_calls(calls, seconds=args.seconds)


def measure_overhead_fraction(method: str, iterations: int) -> float:
    """Return the median fraction of a fused fit's time that is spent outside the objective."""
    import cbp

    objective, theta = make_exercise()
    evaluate, kernel_seconds = objective._evaluate, [0.0]

    def evaluate_timed(*arguments: Any) -> Any:
        start = time.perf_counter()
        result = evaluate(*arguments)
        kernel_seconds[0] += time.perf_counter() - start
        return result

    objective._evaluate, fractions = evaluate_timed, []
    for _ in range(5):
        kernel_seconds[0], start = 0.0, time.perf_counter()
        cbp.minimize(objective, theta, method=method, max_iter=iterations)
        fractions.append(1 - kernel_seconds[0] / (time.perf_counter() - start))
    return statistics.median(fractions)


def print_narrow_adam(seconds: float, epochs: int = 500) -> None:
    from objective import measure_fma_peak

    import cbp
    from cbp import _bench

    shape, cores = _bench.Shape(10_000, (4, 32, 16, 4)), cbp.info()["threads"]
    problem = _bench.make_problem(shape, dtype="float32", activation="tanh", loss="squared_error")
    fit = partial(
        cbp.minimize,
        theta=problem.theta,
        method="adam",
        batch_size=shape.row_count,
        max_iter=epochs,
    )
    calls = {str(n): partial(fit, problem.make_objective(n_threads=n)) for n in sorted({1, cores})}
    print(f"\nFull-batch Adam on {shape}, tanh, float32; the peak is", end=" ")
    print(f"{2 * measure_fma_peak() / cores / 1e9:.0f} GFLOP/s per core.")
    for n, elapsed in _bench.time_calls(calls, seconds=seconds).items():
        rate = epochs * shape.flops / elapsed / int(n)
        print(f"Threads: {n}, GFLOP/s per core: {rate / 1e9:.0f}")


def time_plain_scipy(method: str, args: argparse.Namespace) -> dict[str, float]:
    from cbp import _bench

    one_thread = make_scipy_fit(method, args.iterations, n_threads=1)
    calls = {
        "one thread": _bench.make_blas_candidates(one_thread),
        "default": make_scipy_fit(method, args.iterations),
    }
    return _bench.time_calls(calls, seconds=args.seconds)


def print_tables(args: argparse.Namespace) -> None:
    from cbp._bench import (
        describe_machine,
        format_milliseconds,
        format_table_header,
        format_table_row,
    )

    methods = [args.method] if args.method else METHODS
    print(describe_machine())
    if args.table in (None, "minimize"):
        print(f"\ncbp.minimize, {args.iterations} iterations, median ms.")
        print("The NumPy backend is at its best BLAS thread count.\n")
        print(
            format_table_header(["Method", "NumPy backend", "Fused", "Speedup", "Outside kernel"]),
            flush=True,
        )
        for method in methods:
            numpy, fused = time_backends(method, args).values()
            cells = [*map(format_milliseconds, (numpy, fused)), f"{numpy / fused:.2f}x"]
            overhead = measure_overhead_fraction(method, args.iterations)
            print(format_table_row([method, *cells, f"{overhead:.0%}"]), flush=True)
    if args.table in (None, "scipy"):
        print(f"\nPlain scipy.optimize.minimize, {args.iterations} iterations, median ms.")
        print("The one-thread fit is at its best BLAS thread count.\n")
        titles = ["Method", "Imported first", "One thread", "Default", "Time ratio"]
        print(format_table_header(titles), flush=True)
        for method in filter(SCIPY_METHODS.__contains__, methods):
            for first in ("cbp", "sklearn"):
                command = [sys.executable, *sys.argv, "--method", method]
                output = subprocess.check_output([*command, "--import-first", first])
                single_thread, default = json.loads(output).values()
                cells = [
                    *map(format_milliseconds, (single_thread, default)),
                    f"{default / single_thread:.2f}",
                ]
                print(format_table_row([method, first, *cells]), flush=True)
    if args.table in (None, "adam"):
        print_narrow_adam(args.seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--table", choices=["minimize", "scipy", "adam"], help="(default: all)")
    parser.add_argument("--method", choices=METHODS, help="(default: all)")
    parser.add_argument("--iterations", type=int, default=50, help="(default: %(default)s)")
    parser.add_argument(
        "--seconds", type=float, default=1.0, help="for each candidate (default: %(default)s)"
    )
    parser.add_argument("--import-first", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.import_first:
        importlib.import_module(args.import_first)
        print(json.dumps(time_plain_scipy(args.method, args)))
    else:
        print_tables(args)


if __name__ == "__main__":
    main()
