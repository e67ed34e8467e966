"""Standard test functions for surrogate models.

The formulas and domains are those in Surjanovic and Bingham's Virtual Library of Simulation
Experiments, except for MATLAB's `peaks`. Each function takes one vector per input.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy import cos, exp, log, pi, sin, sqrt

type Vector = np.ndarray


def compute_borehole(x: Vector) -> Vector:
    rw, r, tu, hu, tl, hl, length, kw = x
    ratio = log(r / rw)
    return (
        2 * pi * tu * (hu - hl) / (ratio * (1 + 2 * length * tu / (ratio * rw**2 * kw) + tu / tl))
    )


def compute_piston(x: Vector) -> Vector:
    mass, area, v0, k, p0, ta, t0 = x
    a = p0 * area + 19.62 * mass - k * v0 / area
    volume = area / (2 * k) * (sqrt(a**2 + 4 * k * p0 * v0 * ta / t0) - a)
    return 2 * pi * sqrt(mass / (k + area**2 * p0 * v0 * ta / (t0 * volume**2)))


def compute_wing_weight(x: Vector) -> Vector:
    area, fuel, aspect, sweep, pressure, taper, thickness, load, gross, paint = x
    c = cos(np.radians(sweep))
    geometry = area**0.758 * (aspect / c**2) ** 0.6 * taper**0.04 * (100 * thickness / c) ** -0.3
    return 0.036 * geometry * fuel**0.0035 * pressure**0.006 * (load * gross) ** 0.49 + area * paint


def compute_peaks(x: Vector) -> Vector:
    u, v = x
    return (
        3 * (1 - u) ** 2 * exp(-(u**2) - (v + 1) ** 2)
        - 10 * (u / 5 - u**3 - v**5) * exp(-(u**2) - v**2)
        - exp(-((u + 1) ** 2) - v**2) / 3
    )


def compute_friedman(x: Vector) -> Vector:
    return 10 * sin(pi * x[0] * x[1]) + 20 * (x[2] - 0.5) ** 2 + 10 * x[3] + 5 * x[4]


def compute_franke(x: Vector) -> Vector:
    u, v = 9 * x
    return (
        0.75 * exp(-((u - 2) ** 2 + (v - 2) ** 2) / 4)
        + 0.75 * exp(-((u + 1) ** 2) / 49 - (v + 1) / 10)
        + 0.5 * exp(-((u - 7) ** 2 + (v - 3) ** 2) / 4)
        - 0.2 * exp(-((u - 4) ** 2) - (v - 7) ** 2)
    )


def compute_ishigami(x: Vector) -> Vector:
    return sin(x[0]) * (1 + 0.1 * x[2] ** 4) + 7 * sin(x[1]) ** 2


def compute_cantilever(x: Vector) -> Vector:
    modulus, horizontal, vertical, width, thickness = x
    return (
        4e6
        / (modulus * width * thickness)
        * np.hypot(vertical / thickness**2, horizontal / width**2)
    )


def compute_zhou(x: Vector) -> Vector:
    return sum(exp(-50 * ((x - center) ** 2).sum(axis=0)) for center in (1 / 3, 2 / 3))


class TestFunction(NamedTuple):
    compute: Callable[[Vector], Vector]
    low: Sequence[float]
    high: Sequence[float]

    def draw_sample(self, rng: np.random.Generator, row_count: int) -> tuple[np.ndarray, Vector]:
        """Return uniformly distributed X and the noise-free y, in the function's own units."""
        X = rng.uniform(self.low, self.high, (row_count, len(self.low)))
        return X, self.compute(X.T)


FUNCTIONS = {
    "borehole": TestFunction(
        compute_borehole,
        [0.05, 100, 63070, 990, 63.1, 700, 1120, 9855],
        [0.15, 50000, 115600, 1110, 116, 820, 1680, 12045],
    ),
    "piston": TestFunction(
        compute_piston,
        [30, 0.005, 0.002, 1000, 90000, 290, 340],
        [60, 0.02, 0.01, 5000, 110000, 296, 360],
    ),
    "wing weight": TestFunction(
        compute_wing_weight,
        [150, 220, 6, -10, 16, 0.5, 0.08, 2.5, 1700, 0.025],
        [200, 300, 10, 10, 45, 1, 0.18, 6, 2500, 0.08],
    ),
    "peaks": TestFunction(compute_peaks, [-3] * 2, [3] * 2),
    "friedman": TestFunction(compute_friedman, [0] * 5, [1] * 5),
    "franke": TestFunction(compute_franke, [0] * 2, [1] * 2),
    "ishigami": TestFunction(compute_ishigami, [-pi] * 3, [pi] * 3),
    "cantilever": TestFunction(
        compute_cantilever, [2.6e7, 300, 800, 2, 2], [3.2e7, 700, 1200, 4, 4]
    ),
    "zhou": TestFunction(compute_zhou, [0] * 2, [1] * 2),
}
