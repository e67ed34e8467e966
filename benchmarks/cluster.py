"""The overhead of a Dask cluster: local one-thread workers, against as many local threads.

The first table is the overhead of an evaluation, on so few rows that arithmetic is negligible.
The second is the speed relative to local threads, when an evaluation takes about a second.
"""

import argparse
import statistics
import time

import dask.array as da
import numpy as np
from dask.distributed import Client, LocalCluster

import cbp


def make_problem(sizes, rows, partitions):
    """Return a network, and random rows that the workers generate."""
    rng = da.random.default_rng(0)
    chunk = -(-rows // partitions)
    X = rng.standard_normal((rows, sizes[0]), chunks=(chunk, -1))
    y = rng.integers(sizes[-1], size=rows, chunks=chunk)
    return cbp.Network(sizes, "relu", "softmax"), X, y


def measure_median_seconds(objectives, theta, repeats):
    """Alternate the objectives, so that noise affects all equally. Round one is a warm-up."""
    times = [[] for _ in objectives]
    for _ in range(repeats + 1):
        for objective, samples in zip(objectives, times, strict=True):
            start = time.perf_counter()
            objective(theta)
            samples.append(time.perf_counter() - start)
    return [statistics.median(samples[1:]) for samples in times]


def print_overhead(workers):
    print("| Weights | Partitions | Overhead, ms |\n|---|---|---|")
    for sizes, partitions in [
        ([400, 25, 10], workers),
        ([400, 25, 10], 16),
        ([400, 25, 10], 128),
        ([784, 128, 10], workers),
        ([1000, 1000, 10], workers),
    ]:
        net, X, y = make_problem(sizes, partitions, partitions)
        (seconds,) = measure_median_seconds(
            [cbp.distributed.Objective(net, X, y)], net.init(seed=0), 40
        )
        print(f"| {net.n_params:,} | {partitions} | {1000 * seconds:.1f} |")


def print_efficiency(workers, seconds):
    sizes, trial_rows = [64, 256, 256, 10], 20_000
    net, X, y = make_problem(sizes, trial_rows, 1)
    theta = net.init(seed=0)
    trial = cbp.Objective(net, X.compute(), y.compute(), n_threads=workers)
    rows = int(trial_rows * seconds / measure_median_seconds([trial], theta, 3)[0])
    print("| Rows | Partitions | Local, s | Dask, s | Efficiency |\n|---|---|---|---|---|")
    for partitions in (workers, 8 * workers):
        net, X, y = make_problem(sizes, rows, partitions)
        local = cbp.Objective(net, X.compute(), y.compute(), n_threads=workers)
        remote = cbp.distributed.Objective(net, X, y)
        np.testing.assert_allclose(remote.cost(theta), local.cost(theta), rtol=1e-12)
        local_seconds, remote_seconds = measure_median_seconds([local, remote], theta, 3)
        times = f"{local_seconds:.3f} | {remote_seconds:.3f}"
        print(f"| {rows:,} | {partitions} | {times} | {local_seconds / remote_seconds:.0%} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument(
        "--seconds", type=float, default=1.0, help="the duration of a local evaluation"
    )
    parser.add_argument("--only", choices=["overhead", "share"])
    args = parser.parse_args()
    cluster = LocalCluster(
        n_workers=args.workers,
        threads_per_worker=1,
        host="127.0.0.1",
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    )
    with cluster, Client(cluster):
        if args.only != "share":
            print_overhead(args.workers)
        if args.only != "overhead":
            print_efficiency(args.workers, args.seconds)


if __name__ == "__main__":
    main()
