"""The encoding of a table: each column's clipped value, and piecewise linear quantile bins."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cbp._encoding import Encoding
from cbp._util._arrays import Array

__all__ = ["Features", "choose_features"]

_MAX_SAMPLE_ROWS = 20_000
_MAX_BINS, _ROWS_PER_BIN, _MAX_TOTAL_BINS = 32, 20, 600
_TAIL_FRACTION = 0.005  # at each end: these values do not count towards a column's spread
_MIN_ROWS_FOR_TAILS = 20
# A value's standard deviation, and the height of a bin or of a column with two values.
_VALUE_SCALE, _STEP_HEIGHT = 0.5, 1.5
_MIN_WIDTH = 1e-33  # of a ramp, so that its slope is finite in float32
_CYCLIC_DECIMALS = 4  # sines and cosines of float32 angles have errors of up to 5e-7


class Features(NamedTuple):
    """Encoded inputs with a mean of about 0."""

    encoding: Encoding
    is_bin: Array
    is_step: Array  # a bin, or a column with two values

    def select(self, mask: Array, scales: Array | float = 1.0) -> Encoding:
        """Return the encoding of the inputs in `mask`, multiplied by their `scales`."""
        full = self.encoding
        scaled = (scales * values[mask] for values in (full.factor, full.low, full.high))
        return Encoding(full.input_count, full.columns[mask], full.offset[mask], *scaled)

    def get_unit_scales(self, mask: Array) -> Array:
        """Return the `scales` that give values a deviation of 1, and steps a height of 1."""
        return 1 / np.where(self.is_step[mask], _STEP_HEIGHT, _VALUE_SCALE)


def choose_features(
    X: Array, rng: np.random.Generator, cyclic_inputs: Sequence[int] = ()
) -> Features:
    """Constant columns get no encoded input, unless all are constant.

    The columns `cyclic_inputs` are rounded, so that no bin separates values that differ only by
    rounding error, such as the cosines of two weekdays.
    """
    if len(X) > _MAX_SAMPLE_ROWS:
        sample = X[np.sort(rng.choice(len(X), _MAX_SAMPLE_ROWS, replace=False))]
        sample[0], sample[1] = X.min(axis=0), X.max(axis=0)  # no column becomes constant
        X = sample
    columns = np.array(X.T, order="C")
    for index in cyclic_inputs:
        columns[index] = columns[index].round(_CYCLIC_DECIMALS)
    columns.sort()
    value_counts = 1 + np.count_nonzero(columns[:, 1:] != columns[:, :-1], axis=1)
    numeric_count = max(int(np.count_nonzero(value_counts > 2)), 1)
    bin_count = min(_MAX_BINS, _MAX_TOTAL_BINS // numeric_count, len(X) // _ROWS_PER_BIN)
    indices, tables = [], []
    for index in np.flatnonzero(value_counts > 1).tolist() or [0]:
        values, value_count = columns[index].astype(np.float64), value_counts[index]
        start, end, height = _make_value_ramp(values, value_count)
        edges = np.empty(0)
        if value_count > 2 and bin_count > 1:
            edges = _choose_edges(values.clip(start, end), value_count, bin_count)
        starts, ends = np.append(start, edges[:-1]), np.append(end, edges[1:])
        heights = np.append(height, np.full(len(ends) - 1, _STEP_HEIGHT))
        indices += [index] * len(ends)
        tables.append(_center_ramps(values, starts, ends, heights))
    is_bin = np.diff(indices, prepend=-1) == 0
    encoding = Encoding(len(columns), indices, *np.hstack(tables))
    return Features(encoding, is_bin, is_bin | (value_counts[indices] <= 2))


def _make_value_ramp(values: Array, value_count: int) -> tuple[float, float, float]:
    """Return the start, the end and the height of the ramp for a sorted column's own value."""
    if value_count <= 2:
        return values[0], values[-1], _STEP_HEIGHT * (value_count - 1)
    tail_count = max(int(_TAIL_FRACTION * len(values)), int(len(values) >= _MIN_ROWS_FOR_TAILS))
    low, high = values[tail_count], values[-1 - tail_count]
    if low == high:
        low, high = values[0], values[-1]
    spread = values.clip(low, high).std()
    return low - spread, high + spread, _VALUE_SCALE * ((high - low) / spread + 2)


def _choose_edges(values: Array, value_count: int, bin_count: int) -> Array:
    """Return quantiles of a sorted column, and of its distinct values if many of those coincide."""

    def take_quantiles(ascending: Array, count: int) -> Array:
        quantiles: Array = ascending[np.linspace(0, len(ascending) - 1, count).round().astype(int)]
        return quantiles

    if value_count <= bin_count + 1:
        return np.unique(values)
    edges = np.unique(take_quantiles(values, bin_count + 1))
    if len(edges) >= bin_count // 2:
        return edges
    return np.union1d(edges, take_quantiles(np.unique(values), bin_count + 2 - len(edges)))


def _center_ramps(values: Array, starts: Array, ends: Array, heights: Array) -> Array:
    """Return the offsets, factors, lows and highs of ramps with a mean near 0 over `values`."""
    widths = np.maximum(ends - starts, _MIN_WIDTH)
    step = 1 + len(values) // 200
    means = ((values[step // 2 :: step, None] - starts) / widths).clip(0, 1).mean(axis=0)
    return np.array(
        [starts + means * widths, heights / widths, -means * heights, (1 - means) * heights]
    )
