"""cbp against FANN, both called from C, on the digits with 400-25-10 in float32.

An epoch is one gradient over the 5,000 rows and one step of the weights. FANN's gradient is that of
squared error and cbp's that of the logistic loss; the products are the same. FANN has one thread.
Needs Debian's libfann-dev.
"""

import argparse
import os
import shlex
import subprocess
import tempfile
from pathlib import Path

import numpy as np

import cbp


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=5, help="the total timing duration")
    seconds = parser.parse_args().seconds

    info = cbp.info()
    X, y = cbp.datasets.load_digits()
    arrays = (X, np.eye(10)[y], cbp.Network([400, 25, 10]).init(seed=0))
    compiler = shlex.split(os.environ.get("CC", "cc"))
    openmp = ["-fopenmp"] if info["openmp"] else []
    flags = ["-O2", "-DCBP_NO_F64", f"-I{cbp.get_include()}", *openmp]
    source = Path(__file__).with_suffix(".c")
    with tempfile.TemporaryDirectory() as build_directory:
        program = Path(build_directory, "fann")
        subprocess.run([*compiler, *flags, source, "-lfloatfann", "-lm", "-o", program], check=True)
        output = subprocess.check_output(
            [program, str(info["threads"] if info["openmp"] else 1), str(seconds)],
            input=b"".join(array.astype(np.float32).tobytes() for array in arrays),
        )

    print(f"| {info['isa']} | FANN, µs | cbp, µs | Ratio |\n|---|--:|--:|--:|")
    for line in output.decode().splitlines():
        operation, *times = line.split(",")
        fann_time, cbp_time = (1e6 * float(time) for time in times)
        cells = f"{fann_time:,.2f} | {cbp_time:,.2f} | {fann_time / cbp_time:.1f}"
        print(f"| {operation.replace(';', ',')} | {cells} |")


if __name__ == "__main__":
    main()
