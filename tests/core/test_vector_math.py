"""The kernel's own exp, log and tanh, against a wider float over their whole range."""

import numpy as np
import pytest
import scipy.special
from problems import DTYPES

from cbp._core import apply_math

MAX_ULPS = 4


def sigmoid(x):
    return np.exp(np.minimum(x, 0)) / (1 + np.exp(-np.abs(x)))


REFERENCE_FUNCTIONS = {
    "exp": np.exp,
    "expm1_negative": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "tanh": np.tanh,
    "sigmoid": sigmoid,
}


def sample_domain(name, dtype):
    """Sample every binade, and more densely where a function switches approximation."""
    rng = np.random.default_rng(0)
    limits = np.finfo(dtype)
    bits = np.dtype(f"u{limits.bits // 8}")
    extremes = [limits.smallest_subnormal, limits.smallest_normal, 1, limits.max]
    x = np.concatenate(
        [
            rng.integers(1, limits.max.view(bits), 40_000, dtype=bits).view(dtype),
            rng.uniform(0, -1.05 * np.log(limits.smallest_subnormal), 20_000),
            np.log(limits.max) + rng.uniform(-1, 1, 2_000),
            rng.uniform(0, 3, 20_000),
            rng.uniform(0, 40, 10_000),
            1 + np.geomspace(limits.eps, 0.5, 1_000),
            1 - np.geomspace(limits.eps, 0.5, 1_000),
            np.geomspace(limits.smallest_subnormal, limits.smallest_normal, 1_000),
            extremes,
        ]
    ).astype(dtype)
    # The domains that math.h supports.
    signs = {"log": [1], "log1p": [1], "expm1_negative": [-1]}.get(name, [1, -1])
    return np.concatenate([sign * x for sign in signs])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", REFERENCE_FUNCTIONS)
def test_within_a_few_ulps(isa, name, dtype):
    x = sample_domain(name, dtype)
    actual = apply_math(name, x)
    assert actual.dtype == dtype
    with np.errstate(all="ignore"):
        exact = REFERENCE_FUNCTIONS[name](x.astype(np.longdouble if dtype == "float64" else float))
        rounded = exact.astype(dtype)
        ulps = np.abs(actual - exact) / (np.abs(rounded) - np.nextafter(np.abs(rounded), -1))
    overflows = np.isinf(rounded)
    np.testing.assert_array_equal(actual[overflows], rounded[overflows])
    ulps[overflows] = 0
    if name == "sigmoid":  # its subnormal results may be 0
        ulps[(exact < np.finfo(dtype).smallest_normal) & (actual == 0)] = 0
    worst_index = np.argmax(ulps)  # or the first NaN
    assert ulps[worst_index] <= MAX_ULPS, (
        f"{name}({x[worst_index]!r}) returned {actual[worst_index]!r}"
    )


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("name", "x", "expected"),
    [
        ("exp", [0, np.inf, -np.inf], [1, np.inf, 0]),
        ("expm1_negative", [0, -np.inf], [0, -1]),
        ("log", [1, np.inf], [0, np.inf]),
        ("log1p", [0], [0]),
        ("tanh", [0, np.inf, -np.inf], [0, 1, -1]),
        ("sigmoid", [0, np.inf, -np.inf], [0.5, 1, 0]),
    ],
)
def test_exact_values_infinities_and_nan(isa, name, x, expected, dtype):
    actual = apply_math(name, np.array([*x, np.nan], dtype))
    np.testing.assert_array_equal(actual, [*expected, np.nan])


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_value_does_not_depend_on_its_lane(isa, dtype):
    x = np.linspace(-3, 3, 37, dtype=dtype)
    scalar_results = [apply_math("tanh", x[i : i + 1])[0] for i in range(x.size)]
    np.testing.assert_array_equal(apply_math("tanh", x), scalar_results)


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_normal_cdf_is_accurate_in_both_tails(isa, dtype):
    limits = np.finfo(dtype)
    x = np.random.default_rng(0).uniform(-1, 1, 60_000) * np.repeat([1, 6, 45], 20_000)
    x = np.append(x, [0, -limits.max, limits.max, -np.inf, np.inf]).astype(dtype)
    expected = scipy.special.ndtr(x.astype(float))
    # This allows for the errors of both. Each rounds x^2, and SciPy also rounds x / sqrt 2.
    tolerance = (2 * MAX_ULPS + 1.5 * np.clip(x, -45, 0) ** 2) * limits.eps * expected
    error = np.abs(apply_math("normal_cdf", x) - expected)
    assert (error <= np.maximum(tolerance, limits.smallest_normal)).all()
    assert np.isnan(apply_math("normal_cdf", np.array([np.nan], dtype)))
