"""`Model.predict_proba` against onnxruntime at its best setting, and the time to import cbp."""

import argparse
import os
import statistics
import subprocess
import sys
from functools import partial

import numpy as np
import onnxruntime
from peers import make_onnxruntime_predict

import cbp
from cbp._bench import (
    Shape,
    describe_machine,
    format_table_header,
    format_table_row,
    make_problem,
    time_calls,
)

SHAPES = (Shape(1, (400, 25, 10)), Shape(5_000, (400, 25, 10)))
IMPORT_TIMER = """
import time, numpy
start = time.perf_counter()
import cbp
print(time.perf_counter() - start)
"""


def measure_import_seconds(repeats: int) -> float:
    """Return the median time of `import cbp` in a new process that has imported NumPy."""
    command = [sys.executable, "-c", IMPORT_TIMER]
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}  # an installed wheel has bytecode
    outputs = [subprocess.check_output(command, env=environment) for _ in range(repeats)]
    return statistics.median(map(float, outputs))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=0.5, help="time for each candidate")
    parser.add_argument("--imports", type=int, default=9, help="processes that import cbp")
    arguments = parser.parse_args()

    print(f"{describe_machine()}\nonnxruntime {onnxruntime.__version__}\n")
    print("Microseconds for the probabilities, in float32\n")
    print(format_table_header(["Rows, layers", "cbp", "ONNX best", "Ratio"]))
    for shape in SHAPES:
        problem = make_problem(shape, dtype=np.float32)
        model = cbp.Model(problem.net, problem.theta, dtype=np.float32)
        calls = {
            "cbp": partial(model.predict_proba, problem.X),
            "onnxruntime": make_onnxruntime_predict(problem, model.predict_proba(problem.X)),
        }
        cbp_time, onnx_time = time_calls(calls, seconds=arguments.seconds).values()
        print(
            format_table_row(
                [
                    shape,
                    f"{1e6 * cbp_time:.2f}",
                    f"{1e6 * onnx_time:.2f}",
                    f"{onnx_time / cbp_time:.2f}",
                ]
            )
        )
    print(f"\nimport cbp, after NumPy: {1e3 * measure_import_seconds(arguments.imports):.1f} ms")


if __name__ == "__main__":
    main()
