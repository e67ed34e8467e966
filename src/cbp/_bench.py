"""The benchmark harness, shared by `cbp bench` and the scripts in benchmarks/."""

import math
import re
import statistics
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray
from threadpoolctl import threadpool_info, threadpool_limits

from cbp._functions import EXP_OUTPUT, LOSS_TABLE
from cbp._info import info
from cbp._network import Network
from cbp._objectives._objective import Objective

__all__ = [
    "STANDARD_SHAPES",
    "Candidate",
    "Problem",
    "Shape",
    "check_agreement",
    "describe_blas",
    "describe_machine",
    "format_milliseconds",
    "format_table_header",
    "format_table_row",
    "list_thread_counts",
    "make_blas_candidates",
    "make_problem",
    "time_calls",
]

# OpenBLAS, OpenMP and XLA workers spin for up to 0.1 s after their last job.
PAUSE_SECONDS = 0.15
ROUNDS = 3
# Limits the weights plus the activations of all rows, which the NumPy backend stores at once.
MAX_VALUES = 10**9


@dataclass(frozen=True)
class Shape:
    """The size of a problem: its row count and its layer sizes."""

    row_count: int
    sizes: tuple[int, ...]

    @classmethod
    def parse(cls, text: str) -> Shape:
        """Parse ROWS:LAYERS, as in 5000:400-25-10."""
        positive = r"[1-9][0-9]*"
        match = re.fullmatch(
            rf"({positive}):({positive}(?:-{positive})+)",
            re.sub(r"[,_](?=[0-9]{3}[,_:])", "", text.strip()),
        )
        if not match:
            raise ValueError(
                "a shape is a row count, a colon and two or more layer sizes, all "
                f"positive, as in 5000:400-25-10; got {text!r}"
            )
        shape = cls(int(match[1]), tuple(map(int, match[2].split("-"))))
        value_count = shape.row_count * sum(shape.sizes) + shape.weight_count
        if value_count > MAX_VALUES:
            raise ValueError(
                f"shape {text} has {value_count:,} weights and activations; "
                f"the benchmark's limit is {MAX_VALUES:,}"
            )
        return shape

    @property
    def weight_count(self) -> int:
        return sum(n_in * n_out for n_in, n_out in pairwise(self.sizes))

    @property
    def flops(self) -> int:
        """The cost of one gradient: three matrix products per layer, and two for the first."""
        return 2 * self.row_count * (3 * self.weight_count - self.sizes[0] * self.sizes[1])

    def __str__(self) -> str:
        return f"{self.row_count:,}, {'-'.join(map(str, self.sizes))}"


STANDARD_SHAPES = (
    Shape(150, (4, 8, 3)),
    Shape(5_000, (400, 25, 10)),
    Shape(100_000, (16, 32, 32, 4)),
    Shape(20_000, (784, 128, 10)),
    Shape(8_192, (512, 512, 512, 10)),
)


@dataclass(frozen=True)
class Problem:
    """A network, its data (`y` has a column per output) and the weights to evaluate."""

    net: Network
    X: NDArray[Any]
    y: NDArray[Any]
    theta: NDArray[np.float64]
    l2: float = 1.0

    def make_objective(self, **options: Any) -> Objective:
        return Objective(self.net, self.X, self.y, l2=self.l2, **options)


def make_problem(
    shape: Shape,
    *,
    dtype: DTypeLike = np.float64,
    activation: str = "sigmoid",
    loss: str = "logistic",
    seed: int = 0,
) -> Problem:
    """Generate dense normal inputs, valid targets for the loss, and initial weights."""
    net = Network(shape.sizes, activation=activation, loss=loss)
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((shape.row_count, shape.sizes[0]), np.float32)
    n_outputs = shape.sizes[-1]
    y: NDArray[Any]
    if LOSS_TABLE[loss].is_classification:
        labels = rng.integers(max(n_outputs, 2), size=(shape.row_count, 1))
        y = labels == np.arange(n_outputs)
    elif LOSS_TABLE[loss].output_function is EXP_OUTPUT:
        y = rng.poisson(1.5, (shape.row_count, n_outputs))
    else:
        y = rng.standard_normal((shape.row_count, n_outputs))
    return Problem(net, X.astype(dtype), y.astype(dtype), net.init(seed=seed))


def check_agreement(
    name: str,
    result: tuple[float, NDArray[Any]],
    reference: tuple[float, NDArray[Any]],
    dtype: DTypeLike,
) -> float:
    """Return the larger relative error of a (cost, gradient). Raise if it exceeds sqrt(eps)."""
    errors = [
        abs(result[0] - reference[0]) / (abs(reference[0]) or 1),
        float(np.linalg.norm(np.subtract(result[1], reference[1])))
        / float(np.linalg.norm(reference[1]) or 1),
    ]
    error = float(np.max(errors))
    if not error <= math.sqrt(np.finfo(np.dtype(dtype).name).eps):
        raise ValueError(
            f"{name} disagrees with the reference: relative error {errors[0]:.1e} "
            f"in the cost and {errors[1]:.1e} in the gradient"
        )
    return error


@dataclass(frozen=True)
class Candidate:
    """A call to time, and a context (such as a thread limit) to time it in."""

    call: Callable[[], object]
    make_context: Callable[[], AbstractContextManager[object]] = nullcontext


def list_thread_counts() -> list[int]:
    """Return the thread counts to try for another library: 1, 4, 16, ... and all cores."""
    cores = info()["threads"]
    return sorted({cores, *(4**i for i in range(cores.bit_length()) if 4**i < cores)})


def make_blas_candidates(call: Callable[[], object]) -> list[Candidate]:
    """Return `call` under each BLAS thread limit from `list_thread_counts`."""
    return [
        Candidate(call, partial(threadpool_limits, n, user_api="blas"))
        for n in list_thread_counts()
    ]


def time_calls(
    calls: Mapping[str, Callable[[], object] | list[Candidate]],
    *,
    seconds: float = 0.5,
    rounds: int = ROUNDS,
    pause: float = PAUSE_SECONDS,
) -> dict[str, float]:
    """Return the median seconds of each call, timing each for about `seconds` in all.

    For a list of candidates, the result is the lowest median. Thread pools interfere with each
    other, so each candidate runs in separate bursts, after a pause and a warm-up. The bursts
    alternate, so that clock drift affects all candidates equally.
    """
    entries: list[tuple[str, Candidate, list[float]]] = [
        (name, candidate, [])
        for name, job in calls.items()
        for candidate in (job if isinstance(job, list) else [Candidate(job)])
    ]
    burst_seconds = seconds / rounds
    for _ in range(rounds):
        for _, candidate, samples in entries:
            with candidate.make_context():
                time.sleep(pause)
                _time_burst(candidate.call, burst_seconds / 4)
                samples += _time_burst(candidate.call, burst_seconds)
    best = dict.fromkeys(calls, math.inf)
    for name, _, samples in entries:
        best[name] = min(best[name], statistics.median(samples))
    return best


def _time_burst(call: Callable[[], object], seconds: float) -> list[float]:
    """Call at least once and until `seconds` have passed; return each duration."""
    timestamps = [time.perf_counter()]
    deadline = timestamps[0] + seconds
    while True:
        call()
        timestamps.append(time.perf_counter())
        if timestamps[-1] >= deadline:
            return [end - start for start, end in pairwise(timestamps)]


def describe_blas() -> str:
    """Return the name of each loaded BLAS library, and of the kernel that it selected."""
    descriptions = {
        f"{pool['internal_api']} {pool['version']}, {pool.get('architecture') or 'unnamed'} kernel"
        for pool in threadpool_info()
        if pool["user_api"] == "blas"
    }
    return "; ".join(sorted(descriptions)) or "not reported by the library"


def describe_machine() -> str:
    runtime = info()
    return (
        f"cbp {runtime['version']}: {runtime['isa']}, threads: {runtime['threads']}, "
        f"OpenMP: {'yes' if runtime['openmp'] else 'no'}\n"
        f"NumPy {np.__version__}, BLAS: {describe_blas()}"
    )


def format_milliseconds(seconds: float) -> str:
    """Format with three significant digits and no exponent."""
    value = 1e3 * seconds
    return f"{value:.{max(0, 2 - math.floor(math.log10(value or 1)))}f}"


def format_table_row(cells: Iterable[object]) -> str:
    """Format a row of a Markdown table, padded so that it is aligned in a terminal too."""
    first, *rest = map(str, cells)
    return f"| {' | '.join([first.ljust(22), *(cell.rjust(10) for cell in rest)])} |"


def format_table_header(titles: list[str]) -> str:
    rule = ["-" * 22, *("-" * 9 + ":" for _ in titles[1:])]
    return f"{format_table_row(titles)}\n{format_table_row(rule)}"
