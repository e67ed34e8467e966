"""Complete fits of `cbp.MLPClassifier` against scikit-learn, PyTorch and JAX, and `predict_proba`.

Every candidate trains the same ReLU network with the same penalty, batch size, rate and number
of shuffled epochs, at its best thread setting. The estimators are timed from the constructor to
the end of `fit`. The times of PyTorch and JAX exclude compilation, and the validation and
conversion of the data. Each training accuracy is shown, as evidence that it did the same work.
"""

import argparse
import gzip
import os
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse
from peer_models import flatten_layers
from peers import ADAMS
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier

import cbp
from cbp._bench import (
    Candidate,
    Problem,
    describe_machine,
    format_milliseconds,
    format_table_header,
    format_table_row,
    make_blas_candidates,
    time_calls,
)

Data = tuple[Any, np.ndarray]
# The candidates for a fit, and a function from a fit's return value to its predicted labels.
Entry = tuple[list[Candidate], Callable[[Any], Any]]

ALPHA = 1e-4  # scikit-learn's default


def get_data_path(name: str) -> Path:
    path = Path(os.environ.get("CBP_DATA_DIR", ""), name)
    if not path.exists():
        raise SystemExit(f"this job needs {name} in the directory that CBP_DATA_DIR names")
    return path


def load_pendigits() -> Data:
    table = np.loadtxt(get_data_path("tables/pendigits.tra"), delimiter=",")
    return table[:, :-1] / 100, table[:, -1].astype(np.int64)


def load_mnist() -> Data:
    def read(name: str, header: int) -> np.ndarray:
        content = gzip.decompress(get_data_path(f"mnist/train-{name}-ubyte.gz").read_bytes())
        return np.frombuffer(content, np.uint8, offset=header)

    images = read("images-idx3", 16).reshape(-1, 784)
    return images / np.float32(255), read("labels-idx1", 8).astype(np.int64)


def make_sparse_data() -> Data:
    """20,000 x 50,000 at 0.1%, labeled by a random linear rule."""
    rng = np.random.default_rng(0)
    X = scipy.sparse.random_array((20_000, 50_000), density=0.001, format="csr", rng=rng)
    return X, (X @ rng.standard_normal((50_000, 10))).argmax(axis=1)


@dataclass(frozen=True)
class Job:
    load: Callable[[], Data]
    hidden: tuple[int, ...]
    iterations: int
    batch_size: int = 200
    solver: str = "adam"


JOBS = {
    "pendigits-100": Job(load_pendigits, (100,), 20),
    "pendigits-32-32": Job(load_pendigits, (32, 32), 10, batch_size=32),
    "exercise-lbfgs": Job(cbp.datasets.load_digits, (25,), 200, solver="lbfgs"),
    "mnist-200": Job(load_mnist, (128,), 3),
    "mnist-32": Job(load_mnist, (128,), 3, batch_size=32),
    "sparse": Job(make_sparse_data, (64,), 1),
}


def fit_estimator(estimator_class: Any, job: Job, X: Any, y: np.ndarray) -> Any:
    return estimator_class(
        job.hidden,
        solver=job.solver,
        batch_size=job.batch_size,
        max_iter=job.iterations,
        n_iter_no_change=job.iterations,
        tol=0.0,
        random_state=0,
    ).fit(X, y)


def make_cbp_entry(job: Job, X: Any, y: np.ndarray) -> Entry:
    fit = partial(fit_estimator, cbp.MLPClassifier, job, X, y)
    return [Candidate(fit)], lambda model: model.predict(X)


def make_sklearn_entry(job: Job, X: Any, y: np.ndarray) -> Entry:
    fit = partial(fit_estimator, MLPClassifier, job, X, y)
    return make_blas_candidates(fit), lambda model: model.predict(X)


def make_adam_entry(peer: str, job: Job, X: Any, y: np.ndarray) -> Entry:
    net = cbp.Network([X.shape[1], *job.hidden, y.max() + 1], "relu", "softmax")
    problem = Problem(net, X, np.eye(net.sizes[-1], dtype=X.dtype)[y], net.init(0), ALPHA)
    candidates = ADAMS[peer](problem, job.batch_size, job.iterations)
    return candidates, lambda layers: net.forward(flatten_layers(layers), X).argmax(axis=1)


PEERS = {"sklearn": make_sklearn_entry, **{peer: partial(make_adam_entry, peer) for peer in ADAMS}}


def record_outcome(outcomes: dict[str, Any], name: str, candidate: Candidate) -> Candidate:
    """Wrap `candidate`, so that it stores its last return value in `outcomes`."""
    return Candidate(lambda: outcomes.update({name: candidate.call()}), candidate.make_context)


def format_time_cells(times: dict[str, float], peers: list[str]) -> list[str]:
    cbp_time = times["cbp"]
    return [format_milliseconds(cbp_time)] + [
        f"{format_milliseconds(times[peer])} ({times[peer] / cbp_time:.1f}x)"
        if peer in times
        else "-"
        for peer in peers
    ]


def measure_fit(name: str, args: argparse.Namespace) -> list[object]:
    job = JOBS[name]
    if args.iterations:
        job = replace(job, iterations=args.iterations)
    X, y = job.load()
    peers = [peer for peer in args.peers if job.solver == "adam" or peer == "sklearn"]
    entries = {"cbp": make_cbp_entry(job, X, y)} | {peer: PEERS[peer](job, X, y) for peer in peers}
    models: dict[str, Any] = {}
    calls = {
        library: [record_outcome(models, library, candidate) for candidate in candidates]
        for library, (candidates, _) in entries.items()
    }
    times = time_calls(calls, seconds=args.seconds, rounds=args.rounds)
    scores = [
        f"{np.mean(predict(models[library]) == y):.1%}" for library, (_, predict) in entries.items()
    ]
    # L-BFGS may converge early, so the estimators' own counts are shown where they differ.
    counts = dict.fromkeys(getattr(model, "n_iter_", job.iterations) for model in models.values())
    return [
        name,
        " / ".join(map(str, counts)),
        *format_time_cells(times, args.peers),
        " / ".join(scores),
    ]


def print_predictions(args: argparse.Namespace) -> None:
    X, y = cbp.datasets.load_digits()
    job = Job(cbp.datasets.load_digits, (25,), 5)
    cbp_model, sklearn_model = (
        fit_estimator(estimator_class, job, X, y)
        for estimator_class in (cbp.MLPClassifier, MLPClassifier)
    )
    cbp_model.coefs_, cbp_model.intercepts_ = sklearn_model.coefs_, sklearn_model.intercepts_
    np.testing.assert_allclose(
        cbp_model.predict_proba(X), sklearn_model.predict_proba(X), atol=1e-10
    )
    print("\npredict_proba on the exercise, median ms, with cbp's speedup.\n")
    print(format_table_header(["Rows", "cbp", "sklearn"]), flush=True)
    for rows in (X, X[:1]):
        calls = {
            "cbp": partial(cbp_model.predict_proba, rows),
            "sklearn": make_blas_candidates(partial(sklearn_model.predict_proba, rows)),
        }
        times = time_calls(calls, seconds=args.seconds, rounds=args.rounds)
        print(
            format_table_row([f"{len(rows):,}", *format_time_cells(times, ["sklearn"])]), flush=True
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    jobs = [*JOBS, "predict"]
    parser.add_argument("--jobs", nargs="+", choices=jobs, default=jobs, help="(default: all)")
    parser.add_argument(
        "--peers", nargs="*", choices=PEERS, default=list(PEERS), help="(default: all)"
    )
    parser.add_argument(
        "--iterations", type=int, help="the iterations or epochs of each fit (the job's)"
    )
    parser.add_argument(
        "--rounds", type=int, default=3, help="the number of timing rounds (default: %(default)s)"
    )
    parser.add_argument(
        "--seconds",
        type=float,
        default=0.5,
        help="the minimum for each candidate (default: %(default)s)",
    )
    args = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)
    print(describe_machine())
    if fits := [name for name in args.jobs if name in JOBS]:
        print("\nComplete fits, median ms, with cbp's speedup.\n")
        print(
            format_table_header(["Job", "Iterations", "cbp", *args.peers, "Accuracies"]), flush=True
        )
        for name in fits:
            print(format_table_row(measure_fit(name, args)), flush=True)
    if "predict" in args.jobs:
        print_predictions(args)


if __name__ == "__main__":
    main()
