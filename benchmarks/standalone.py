"""One row of a small float32 regressor from C: standalone code against loops, emlearn and FANN.

All source is compiled with -O3 -march=native, and FANN is Debian's libfann-dev. The loops are
the faster of two orders.
"""

import argparse
import ctypes
import os
import shlex
import statistics
import subprocess
import tempfile
from pathlib import Path

import emlearn
import numpy as np
from c_loops import FORMULAS, PROTOTYPE, format_array, format_loops
from emlearn.net import c_generate_net_loadable

import cbp

SHAPES = ["8-20-3", "16-32-32-4", "4-8-3", "3-50-50-1", "30-100-7", "13-27-19-11-2"]
ROW_COUNT, ROUND_COUNT = 64, 9
COMPILER = shlex.split(os.environ.get("CC", "cc"))
FANN_SOURCE = """#include <floatfann.h>
#include <string.h>
{weights}
static struct fann *ann;
__attribute__((constructor)) static void create_network(void)
{{
    ann = fann_create_standard({layer_count}, {sizes});
    fann_set_activation_function_hidden(ann, FANN_SIGMOID_SYMMETRIC);
    fann_set_activation_function_output(ann, FANN_LINEAR);
    fann_set_activation_steepness_hidden(ann, 1);
    fann_set_activation_steepness_output(ann, 1);
    memcpy(ann->weights, weights, sizeof weights);
}}
{prototype} {{ memcpy(y, fann_run(ann, (float *)x), sizeof(float) * {output_count}); return 0; }}
"""


def format_emlearn(model: cbp.Model) -> str:
    """Use emlearn's default form. Its "inline" generator raises ValueError in version 0.23.2."""
    matrices = model.net.reshape(model.theta)
    source = c_generate_net_loadable(
        [*model.net.activation, "identity"],
        [Theta[:, 1:].T for Theta in matrices],
        [Theta[:, 0] for Theta in matrices],
        "peer",
    )
    call = f"eml_net_regress(&peer, x, {model.input_count}, y, {model.net.sizes[-1]})"
    return f"{source}\n{PROTOTYPE} {{ return {call}; }}\n"


def format_fann(model: cbp.Model) -> str:
    """FANN stores each unit's weights, then its bias."""
    weights = [np.roll(Theta, -1, axis=1).ravel() for Theta in model.net.reshape(model.theta)]
    return FANN_SOURCE.format(
        weights=format_array("weights", np.concatenate(weights)),
        layer_count=len(model.net.sizes),
        sizes=", ".join(map(str, model.net.sizes)),
        prototype=PROTOTYPE,
        output_count=model.net.sizes[-1],
    )


def load_library(source: Path, directory: Path) -> ctypes.CDLL:
    library = directory / f"{source.stem}.so"
    flags = ["-O3", "-march=native", "-shared", "-fPIC", "-fno-semantic-interposition"]
    flags += ["-Wl,-Bsymbolic", f"-I{emlearn.includedir}"]
    subprocess.run([*COMPILER, *flags, source, "-lfloatfann", "-lm", "-o", library], check=True)
    return ctypes.CDLL(library)


def measure_object_size(model: cbp.Model, directory: Path) -> int:
    """Return the bytes of code and constants for `predict_row` at -Os."""
    model.export(directory / "model.h", standalone=True)
    source, output = directory / "size.c", directory / "size.o"
    source.write_text(f'#include "model.h"\n{PROTOTYPE} {{ return model_predict_row(x, y); }}\n')
    subprocess.run([*COMPILER, "-Os", "-c", source, "-o", output], check=True)
    return int(subprocess.check_output(["size", output]).splitlines()[1].split()[3])


def compare_model(model: cbp.Model, directory: Path, seconds: float) -> list[str]:
    """Return a row of the table, without its label."""
    model.export(directory / "standalone.c", prefix="net")
    variants = {
        ("cbp", 0): (directory / "standalone.c").read_text(),
        **{("loops", flag): format_loops(model, is_input_major=flag) for flag in (False, True)},
        ("emlearn", 0): format_emlearn(model),
    }
    if set(model.net.activation) == {"tanh"}:  # FANN 2.2 has no ReLU
        variants["FANN", 0] = format_fann(model)
    X = np.random.default_rng(0).standard_normal((ROW_COUNT, model.input_count), np.float32)
    expected = model.predict(X).reshape(ROW_COUNT, -1)
    functions = {}
    for (name, variant), text in variants.items():
        source = directory / f"{name}_{variant}.c"
        source.write_text(text)
        functions[name, variant] = predict = load_library(source, directory).net_predict_row
        actual = np.empty_like(expected)
        for x, y in zip(X, actual, strict=True):
            predict(x.ctypes, y.ctypes)
        np.testing.assert_allclose(actual, expected, atol=1e-4, err_msg=name)

    measure = load_library(Path(__file__).with_suffix(".c"), directory).measure_row_seconds
    measure.restype = ctypes.c_double
    cells = []
    for is_dependent in (False, True):
        samples = {key: [] for key in functions}
        for _ in range(ROUND_COUNT):
            for key, predict in functions.items():
                estimate = measure(predict, X.ctypes, *X.shape, 10, is_dependent)
                repeat_count = 1 + int(seconds / ROUND_COUNT / ROW_COUNT / estimate)
                samples[key].append(
                    measure(predict, X.ctypes, *X.shape, repeat_count, is_dependent)
                )
        times: dict[str, float] = {}
        for (name, _), values in samples.items():
            times[name] = min(times.get(name, np.inf), 1e9 * statistics.median(values))
        cells.append(f"{times['cbp']:.0f}")
        for name in ("loops", "emlearn", "FANN"):
            cells.append(f"{times[name] / times['cbp']:.1f}x" if name in times else "-")
    return [*cells, f"{measure_object_size(model, directory):,}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", default=SHAPES, help="layer sizes, such as 8-20-3")
    parser.add_argument("--activation", choices=FORMULAS, default="tanh")
    parser.add_argument("--seconds", type=float, default=0.3, help="the duration of each timing")
    args = parser.parse_args()
    peers = "Loops | emlearn | FANN"
    print(f"| Layers | Independent rows, ns | {peers} | Dependent rows, ns | {peers} | Bytes |")
    print("| --- |" + " ---: |" * 9)
    for shape in args.shapes:
        net = cbp.Network(list(map(int, shape.split("-"))), args.activation, "squared_error")
        model = cbp.Model(net, net.init(seed=0), dtype="float32")
        with tempfile.TemporaryDirectory() as directory:
            cells = compare_model(model, Path(directory), args.seconds)
        print(f"| {shape} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
