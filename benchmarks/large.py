"""Checks at sizes that are too large for the tests. Each prints its figures, and may fail.

    python benchmarks/large.py [mapped] [linear] [float32]

`mapped` needs Linux and 2.2 GB in the temporary directory; the others need 1 GB of memory.
"""

import argparse
import re
import sys
import tempfile
import threading
import time
import timeit
from pathlib import Path

import numpy as np

import cbp


def compute_relative_error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


class MemoryMonitor(threading.Thread):
    """Samples peak anonymous memory. Mapped file pages are excluded, as Linux can evict them."""

    peak_mb = 0.0

    def run(self):
        while True:
            kib = re.search(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[1]
            self.peak_mb = max(self.peak_mb, int(kib) * 1024 / 1e6)
            time.sleep(0.002)


def check_mapped():
    """Over 2^31 elements: one block many times and then another, so that the answer is known."""
    memory = MemoryMonitor(daemon=True)
    memory.start()
    rng = np.random.default_rng(0)
    rows, columns, repeats = 10_007, 200, 1074
    assert rows * columns * repeats > 2**31  # the last block starts beyond index 2^31
    blocks = rng.integers(0, 256, (2, rows, columns), np.uint8)
    labels = blocks[:, :, :3].argmax(axis=2).astype(np.uint8)
    y = np.concatenate([np.tile(labels[0], repeats), labels[1]])
    net = cbp.Network([columns, 16, 3], "tanh", "softmax")
    theta, scaling = net.init(seed=0), {"x_mean": 128, "x_scale": 74}
    expected = cbp.Objective(
        net,
        blocks.reshape(-1, columns),
        labels.ravel(),
        sample_weight=np.repeat([repeats, 1], rows),
        backend="numpy",
        **scaling,
    )(theta)

    with tempfile.TemporaryFile() as file:
        for block in [blocks[0]] * repeats + [blocks[1]]:
            file.write(block)
        file.flush()
        X = np.memmap(file, np.uint8, "r", shape=(len(y), columns))
        objective = cbp.Objective(net, X, y, **scaling)
        cost, gradient = objective(theta)
        errors = (
            compute_relative_error(cost, expected[0]),
            compute_relative_error(gradient, expected[1]),
        )
        print(f"{X.size:,} elements: cost within {errors[0]:.1e}, gradient within {errors[1]:.1e}")
        print(f"  peak private memory: {memory.peak_mb:.0f} MB")
        fit = cbp.minimize(objective, theta, method="adam", batch_size=1024, max_iter=1, seed=0)
        print(f"  an epoch of Adam: cost {cost:.3f} to {fit.fun:.3f}, {memory.peak_mb:.0f} MB")
        linear_net = cbp.Network([columns, 1], loss="squared_error")
        h = linear_net.forward(weights := linear_net.init(seed=0), X, dtype="float32")[-rows:, 0]
        error = compute_relative_error(h, blocks[1] @ weights[1:] + weights[0])
        print(f"  the last rows' float32 outputs: within {error:.1e}, {memory.peak_mb:.0f} MB")
    # The shuffled order takes 8 bytes of each row's 200, and importing SciPy about 40 MB.
    is_bounded = memory.peak_mb * 1e6 < X.nbytes / 8
    return max(errors) < 1e-10 and error < 1e-5 and fit.fun < cost / 2 and is_bounded


def make_ten_million_rows():
    X = np.random.default_rng(0).random((10_000_000, 16), np.float32)
    return cbp.Network([16, 32, 32, 4], "tanh", "softmax"), X, X[:, :4].argmax(axis=1)


def check_linear():
    """The time per row is constant from 100,000 to 10 million rows."""
    net, X, y = make_ten_million_rows()
    theta, nanoseconds = net.init(seed=0), []
    for rows in (10**5, 10**6, 10**7):
        objective = cbp.Objective(net, X[:rows], y[:rows])
        seconds = timeit.repeat(lambda f=objective: f(theta), number=1, repeat=5 + 10**7 // rows)
        nanoseconds.append(1e9 * np.median(seconds) / rows)
        print(f"{rows:>10,} rows: {nanoseconds[-1]:.1f} ns per row")
    return max(nanoseconds) < 1.25 * nanoseconds[0]


def check_float32():
    """The float32 gradient over 10 million rows, at the start and near the optimum."""
    net, X, y = make_ten_million_rows()
    start, errors = net.init(seed=0), []
    trained = cbp.minimize(cbp.Objective(net, X[:20_000], y[:20_000]), start, max_iter=20).x
    for name, theta in (("starting", start), ("trained", trained)):
        theta = theta.astype(np.float32)
        single, double = (cbp.Objective(net, X, y, dtype=t)(theta)[1] for t in ("f4", "f8"))
        errors.append(compute_relative_error(single, double))
        print(f"float32 gradient at the {name} weights: within {errors[-1]:.1e} of float64")
    return max(errors) < 1e-5


if __name__ == "__main__":
    checks = {"mapped": check_mapped, "linear": check_linear, "float32": check_float32}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="|".join(checks), help="by default, all")
    names = parser.parse_args().names or checks
    if unknown := set(names) - set(checks):
        parser.error(f"there is no check named {min(unknown)}")
    failed = [name for name in checks if name in names and not checks[name]()]
    sys.exit(f"failed: {', '.join(failed)}" if failed else 0)
