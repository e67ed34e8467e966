"""One cost and gradient from Python: cbp against tuned NumPy, PyTorch and JAX.

python benchmarks/objective.py                  the whole table
python benchmarks/objective.py 5000:400-25-10 --dtype float32 --peers numpy,jax
python benchmarks/objective.py --mnist          the real MNIST, from CBP_DATA_DIR
python benchmarks/objective.py --chart docs/speed.svg
python benchmarks/objective.py --avx2           cbp and NumPy, both limited to AVX2
"""

import argparse
import os
import shlex
import subprocess
import sys
import tempfile
from functools import partial
from importlib.metadata import version
from pathlib import Path

import numpy as np
from peers import OBJECTIVES as PEERS

import cbp
from cbp import _bench
from cbp._cli import bench

# Both libraries read these when they load.
AVX2_ENVIRONMENT = {"CBP_ISA": "avx2", "OPENBLAS_CORETYPE": "Haswell"}


def measure_fma_peak() -> float:
    """Measure the float64 FLOP/s of cbp's threads at cbp's vector width."""
    info = cbp.info()
    vector_bytes = {"avx512": 64, "avx2": 32}.get(info["isa"], 16)
    compiler = shlex.split(os.environ.get("CC", "cc"))
    flags = ["-O2", "-march=native", "-ffp-contract=fast", "-pthread"]
    source = Path(__file__).with_name("fma_peak.c")
    with tempfile.TemporaryDirectory() as build_directory:
        program = Path(build_directory, "fma_peak")
        subprocess.run(
            [*compiler, *flags, f"-DBYTES={vector_bytes}", source, "-o", program],
            check=True,
        )
        return 1e9 * float(subprocess.check_output([program, str(info["threads"])]))


def generate_problems(args: argparse.Namespace) -> bench.Problems:
    if not args.mnist:
        yield from bench.generate_problems(args)
        return
    from training import load_mnist

    (X, y), shape = load_mnist(), _bench.Shape(60_000, (784, 128, 10))
    net = cbp.Network(shape.sizes, activation=args.activation, loss=args.loss)
    for dtype in bench.get_dtypes(args):
        targets = np.eye(10, dtype=dtype)[y]
        yield shape, dtype, _bench.Problem(net, X.astype(dtype), targets, net.init(0))


def compare_with_peers(args: argparse.Namespace) -> None:
    speedups: dict[str, dict[str, float]] = {}
    print(", ".join(f"{name} {version(name)}" for name in args.peers))
    print("\nMedian ms; the speedup is over the fastest peer. The FMA peak, in GFLOP/s,")
    print("is measured after each row, since clocks drift.\n")
    titles = ["Rows, layers", "dtype", *args.peers, "cbp", "Speedup", "Peak", "Of peak"]
    print(_bench.format_table_header(titles), flush=True)
    for shape, dtype, problem in generate_problems(args):
        fused = partial(problem.make_objective(), problem.theta)
        peers = {name: PEERS[name](problem, fused()) for name in args.peers}
        times = _bench.time_calls({**peers, "cbp": fused}, seconds=args.seconds)
        speedup = min(times[name] for name in peers) / times["cbp"]
        speedups.setdefault(dtype, {})[str(shape)] = speedup
        peak = measure_fma_peak() * 8 / problem.X.itemsize
        peak_fraction = shape.flops / times["cbp"] / peak
        cells = [shape, dtype, *map(_bench.format_milliseconds, times.values())]
        cells += [f"{speedup:.2f}x", f"{peak / 1e9:.0f}", f"{peak_fraction:.0%}"]
        print(_bench.format_table_row(cells), flush=True)
    if args.chart:
        draw_chart(speedups, args.chart)


def draw_chart(speedups: dict[str, dict[str, float]], path: Path) -> None:
    """Draw a bar for each dtype and shape."""
    import matplotlib
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7.5, 3.4), layout="constrained")
    axes, height = figure.subplots(), 0.8 / len(speedups)
    for i, (dtype, by_shape) in enumerate(speedups.items()):
        positions = np.arange(len(by_shape))
        bars = axes.barh(positions + i * height, list(by_shape.values()), height, label=dtype)
        axes.bar_label(bars, fmt="%.1fx", padding=3)
        axes.set_yticks(positions + i * height / 2, list(by_shape))
    axes.axvline(1, color="black", linewidth=0.8)
    axes.invert_yaxis()
    axes.margins(x=0.08)
    axes.set(ylabel="rows, layers", xlabel="speedup of one cost and gradient over the fastest peer")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower right")
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(path)


def parse_peer_names(text: str) -> list[str]:
    names = text.split(",")
    if not set(names) <= set(PEERS):
        raise argparse.ArgumentTypeError(f"choose among {','.join(PEERS)}")
    return names


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    bench.add_arguments(parser)
    parser.add_argument("--peers", type=parse_peer_names, help=f"({','.join(PEERS)})")
    parser.add_argument("--mnist", action="store_true", help="use MNIST instead of the shapes")
    parser.add_argument("--chart", type=Path, help="draw the speedups in this file")
    parser.add_argument("--avx2", action="store_true", help="limit both to AVX2")
    args = parser.parse_args()
    args.peers = args.peers or (["numpy"] if args.avx2 else list(PEERS))

    if args.avx2 and not AVX2_ENVIRONMENT.items() <= os.environ.items():
        environment = os.environ | AVX2_ENVIRONMENT
        sys.exit(subprocess.call([sys.executable, *sys.argv], env=environment))
    print(_bench.describe_machine())
    if args.scaling:
        bench.compare_thread_counts(generate_problems(args), args.seconds)
    else:
        compare_with_peers(args)


if __name__ == "__main__":
    main()
