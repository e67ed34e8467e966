"""Modelled parallel efficiency of one gradient, for more cores than this machine has.

Each plan runs on one thread, which times its tasks. The model then gives each task to the first
idle worker and adds a barrier after each phase. Efficiency is the time of the fastest plan on one
thread over the modelled time of all workers. Contention for memory and shared caches is omitted.
"""

import argparse
import heapq
import os
import shlex
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import cbp
from cbp._bench import Shape, describe_machine, format_table_header, format_table_row

# Each takes about a second on one thread.
SHAPES = (
    "40000000:2-3-1",
    "3000000:16-32-32-4",
    "400000:400-25-10",
    "60000:784-128-10",
    f"12000:100{'-64' * 60}-10",
    "3000:512-1024-1024-10",
    "12000:512-1024-1024-10",
    "200:4000-4000-2000-10",
    "100:100000-500-10",
)
BARRIER_SECONDS = 2e-5  # an assumption: an atomic counter and a scan of the claims on 64 cores
SLOW_CORE_SPEED = 0.6  # of an efficiency core


class Measurement(NamedTuple):
    worker_count: int
    workspace_bytes: int
    phases: list[list[float]]


def measure_tasks(program: Path, shape: Shape, bits: int, thread_count: int) -> Measurement:
    arguments = map(str, (program, thread_count, bits, shape.row_count, *shape.sizes))
    header, *lines = subprocess.check_output(list(arguments), text=True).splitlines()
    worker_count, workspace_bytes = map(int, header.split())
    phases = [[float(word) for word in line.split()] for line in lines]
    return Measurement(worker_count, workspace_bytes, phases)


def simulate_seconds(phases: list[list[float]], speeds: list[float]) -> float:
    total = 0.0
    for tasks in phases:
        workers = [(0.0, index) for index in range(len(speeds))]
        for seconds in tasks:
            idle_from, index = workers[0]
            heapq.heapreplace(workers, (idle_from + seconds / speeds[index], index))
        total += max(workers)[0] + BARRIER_SECONDS
    return total


def describe_shape(shape: Shape) -> str:
    if len(shape.sizes) < 8:
        return str(shape)
    return f"{shape.row_count:,}, {len(shape.sizes) - 2} layers of {shape.sizes[1]}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "shapes", nargs="*", type=Shape.parse, default=list(map(Shape.parse, SHAPES))
    )
    parser.add_argument("--threads", nargs="+", type=int, default=[8, 64, 192])
    parser.add_argument("--bits", type=int, choices=[32, 64], default=64)
    args = parser.parse_args()
    print(describe_machine())
    print("\nModelled efficiency; in parentheses, if every other core runs at", SLOW_CORE_SPEED)
    titles = [f"{count} cores" for count in args.threads]
    print(
        format_table_header(["Rows, layers", "1 thread, s", *titles, "Barriers", "Workspace, MB"])
    )
    with tempfile.TemporaryDirectory() as build_directory:
        program = Path(build_directory, "task_times")
        compiler = shlex.split(os.environ.get("CC", "cc"))
        source = Path(__file__).with_name("task_times.c")
        subprocess.run(
            [*compiler, "-O2", f"-I{cbp.get_include()}", source, "-lm", "-o", program], check=True
        )
        for shape in args.shapes:
            runs = [measure_tasks(program, shape, args.bits, count) for count in args.threads]
            serial_runs = [measure_tasks(program, shape, args.bits, 1), *runs]
            serial_seconds = min(sum(map(sum, run.phases)) for run in serial_runs)
            cells = [describe_shape(shape), f"{serial_seconds:.2f}"]
            for count, run in zip(args.threads, runs, strict=True):
                equal, unequal = (
                    serial_seconds
                    / sum(speeds)
                    / simulate_seconds(run.phases, speeds[: run.worker_count])
                    for speeds in (
                        [1.0] * count,
                        [SLOW_CORE_SPEED ** (i % 2) for i in range(count)],
                    )
                )
                cells.append(f"{equal:.0%} ({unequal:.0%})")
            cells.append(" / ".join(str(len(run.phases)) for run in runs))
            cells.append(" / ".join(f"{run.workspace_bytes / 1e6:.0f}" for run in runs))
            print(format_table_row(cells), flush=True)


if __name__ == "__main__":
    main()
