"""Reading and preparing tables: against pandas.read_csv, and at the documented size limits.

Each measurement runs in a new process, for its peak memory, and those of --limits under a cap on
the address space. Needs Linux.
"""

import argparse
import re
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv

from cbp._cli import main as run_command
from cbp._tables import ReadOptions
from cbp._train._prepare import prepare_data

COLUMNS = 20
MEMORY_LIMIT = 5 * 10**9
JOBS = {
    "read_csv": pd.read_csv,
    "read_csv_comma": lambda path: pd.read_csv(path, sep=";", decimal=","),
    "prepare": lambda path: prepare_data(path, ReadOptions()),
    "train": lambda path: run_command(
        ["train", path, "--max-iter", "2", "--l2", "1", "-o", f"{path}.npz"]
    ),
    "predict": lambda path: run_command(["predict", f"{path}.npz", path, "-o", f"{path}.out.csv"]),
}


def run_job(job: str, path: str) -> None:
    start = time.perf_counter()
    JOBS[job](path)
    seconds = time.perf_counter() - start
    (peak_kib,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    print(seconds, 1024 * int(peak_kib))


def measure_job(job: str, path: Path, cap: int = resource.RLIM_INFINITY) -> tuple[float, float]:
    """Return the seconds and the peak resident bytes."""
    process = subprocess.run(
        [sys.executable, __file__, "--job", job, str(path)],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (cap, cap)),
        capture_output=True,
        text=True,
    )
    if process.returncode or "error:" in process.stderr:
        sys.exit(f"{job} failed on {path.name}: {process.stderr}")
    seconds, peak = map(float, process.stdout.splitlines()[-1].split())
    return seconds, peak


def write_table(path: Path, row_count: int, column_count: int, kind: str = "numbers") -> Path:
    rng = np.random.default_rng(0)
    words = np.array([f"level {index}" for index in range(8)])
    with open(path, "wb") as file:
        for start in range(0, row_count, step := max(1, 10**7 // column_count)):
            count = min(step, row_count - start)
            columns = list(rng.uniform(0, 10, (column_count, count)).round(6))
            if kind == "mixed":
                columns[:4] = (words[rng.integers(8, size=count)] for _ in range(4))
                columns[4:8] = (rng.integers(1000, size=count) for _ in range(4))
                columns[8] = np.datetime64("2020-01-01") + rng.integers(2000, size=count).astype(
                    "m8[D]"
                )
                columns[9] = pa.array(columns[9], mask=rng.random(count) < 0.1)
            table = pa.table(columns, [f"c{index}" for index in range(column_count)])
            buffer = pa.BufferOutputStream()
            csv.write_csv(
                table, buffer, csv.WriteOptions(include_header=start == 0, quoting_style="none")
            )
            content = buffer.getvalue().to_pybytes()
            file.write(
                content.translate(bytes.maketrans(b",.", b";,")) if kind == "comma" else content
            )
    return path


def compare_with_pandas(directory: Path, row_count: int) -> None:
    print("| Table | pandas.read_csv, s | Peak, MB | cbp, s | Peak, MB | Time ratio |")
    for kind in ("numbers", "comma", "mixed"):
        path = write_table(directory / "table.csv", row_count, COLUMNS, kind)
        peer = "read_csv_comma" if kind == "comma" else "read_csv"
        runs = [(*measure_job(peer, path), *measure_job("prepare", path)) for _ in range(5)]
        pandas_time, pandas_peak, cbp_time, cbp_peak = map(
            statistics.median, zip(*runs, strict=True)
        )
        cells = (
            f"{pandas_time:.2f} | {pandas_peak / 1e6:.0f} | {cbp_time:.2f} | {cbp_peak / 1e6:.0f}"
        )
        print(f"| {kind} | {cells} | {cbp_time / pandas_time:.2f} |")


def measure_limits(directory: Path) -> None:
    print("| Table | File, MB | Prepare, s | Peak, MB | Train, s | Peak | Predict, s | Peak |")
    for shape in [(10**6, COLUMNS), (10**7, COLUMNS), (500, 2000), (500, 20_000), None]:
        if shape is None:
            name, path, rng = "LIBSVM, 200 rows", directory / "table.svm", np.random.default_rng(0)
            rows = (np.sort(rng.choice(2**20, 50, replace=False)) + 1 for _ in range(200))
            lines = (f"{k % 2} {' '.join(f'{i}:1' for i in row)}\n" for k, row in enumerate(rows))
            path.write_text("".join(lines))
        else:
            name, path = (
                f"{shape[0]:,} x {shape[1]:,}",
                write_table(directory / "table.csv", *shape),
            )
        results = [measure_job(job, path, MEMORY_LIMIT) for job in ("prepare", "train", "predict")]
        cells = [f"{value:.1f} | {peak / 1e6:,.0f}" for value, peak in results]
        print(f"| {name} | {path.stat().st_size / 1e6:,.1f} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--limits", action="store_true", help="measure the largest tables instead")
    parser.add_argument("--job", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.job:
        run_job(*args.job)
    else:
        with tempfile.TemporaryDirectory() as temporary_directory:
            if args.limits:
                measure_limits(Path(temporary_directory))
            else:
                compare_with_pandas(Path(temporary_directory), args.rows)
