"""Time the fused pass against the NumPy backend on this machine."""

import argparse
import contextlib
from collections.abc import Iterator
from functools import partial

from cbp import _bench
from cbp._functions import ACTIVATION_TABLE, LOSS_TABLE
from cbp._info import info
from cbp._network import Network

__all__ = [
    "Problems",
    "add_arguments",
    "compare_thread_counts",
    "generate_problems",
    "get_dtypes",
    "run",
]

type Problems = Iterator[tuple[_bench.Shape, str, _bench.Problem]]

MAX_SECONDS = 600


def _parse_shape(text: str) -> _bench.Shape:
    try:
        return _bench.Shape.parse(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _parse_seconds(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 < (seconds := float(text)) <= MAX_SECONDS:
            return seconds
    raise argparse.ArgumentTypeError(f"expected more than 0 and at most {MAX_SECONDS}, got {text}")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "shapes",
        nargs="*",
        type=_parse_shape,
        default=_bench.STANDARD_SHAPES,
        metavar="ROWS:LAYERS",
        help="problems to time, such as 5000:400-25-10 (default: five standard shapes)",
    )
    parser.add_argument(
        "--dtype",
        choices=["float64", "float32"],
        help="time only this dtype (default: both)",
    )
    parser.add_argument(
        "--activation",
        default="sigmoid",
        metavar="NAME",
        help=f"the hidden activation: {', '.join(ACTIVATION_TABLE)} (default: %(default)s)",
    )
    parser.add_argument(
        "--loss",
        default="logistic",
        metavar="NAME",
        help=f"the loss: {', '.join(LOSS_TABLE)} (default: %(default)s)",
    )
    parser.add_argument(
        "--seconds",
        type=_parse_seconds,
        default=0.3,
        help="how long to time each backend on each problem (default: %(default)s)",
    )
    parser.add_argument(
        "--scaling",
        action="store_true",
        help="time the fused pass on 1, 2, 4, ... threads up to the default, instead of NumPy",
    )


def get_dtypes(args: argparse.Namespace) -> list[str]:
    return [args.dtype] if args.dtype else ["float64", "float32"]


def run(args: argparse.Namespace) -> None:
    for shape in args.shapes:  # validate every network before any timing
        Network(shape.sizes, activation=args.activation, loss=args.loss)
    print(_bench.describe_machine())
    (compare_thread_counts if args.scaling else _compare_backends)(
        generate_problems(args), args.seconds
    )


def generate_problems(args: argparse.Namespace) -> Problems:
    for shape in args.shapes:
        for dtype in get_dtypes(args):
            yield (
                shape,
                dtype,
                _bench.make_problem(shape, dtype=dtype, activation=args.activation, loss=args.loss),
            )


def compare_thread_counts(problems: Problems, seconds: float) -> None:
    limit = info()["threads"]
    counts = sorted({limit, *(2**i for i in range(limit.bit_length()))})
    print("\nOne cost and gradient: median ms on one thread, then speedup and efficiency.\n")
    titles = ["Rows, layers", "dtype", "1 thread", *(f"{count} threads" for count in counts[1:])]
    print(_bench.format_table_header(titles), flush=True)
    for shape, dtype, problem in problems:
        calls = {
            str(n): partial(problem.make_objective(n_threads=n), problem.theta) for n in counts
        }
        serial_time, *times = _bench.time_calls(calls, seconds=seconds).values()
        cells = [shape, dtype, _bench.format_milliseconds(serial_time)]
        for count, time in zip(counts[1:], times, strict=True):
            cells.append(f"{serial_time / time:.1f}x, {serial_time / time / count:.0%}")
        print(_bench.format_table_row(cells), flush=True)


def _compare_backends(problems: Problems, seconds: float) -> None:
    print("\nOne cost and gradient, medians; NumPy at its best thread count.\n")
    titles = ["Rows, layers", "dtype", "NumPy, ms", "Fused, ms", "Speedup", "Rel. error"]
    print(_bench.format_table_header(titles), flush=True)
    for shape, dtype, problem in problems:
        fused = partial(problem.make_objective(), problem.theta)
        numpy = partial(problem.make_objective(backend="numpy"), problem.theta)
        error = _bench.check_agreement(
            f"on {shape} in {dtype}, the fused pass", fused(), numpy(), dtype
        )
        times = _bench.time_calls(
            {"numpy": _bench.make_blas_candidates(numpy), "fused": fused}, seconds=seconds
        )
        cells = [
            shape,
            dtype,
            *map(_bench.format_milliseconds, times.values()),
            f"{times['numpy'] / times['fused']:.1f}x",
            f"{error:.0e}",
        ]
        print(_bench.format_table_row(cells), flush=True)
