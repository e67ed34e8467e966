"""The initial point of a fit: its validation, and its conversion to the data's units.

`net.init` draws weights for inputs and targets of unit scale. On other data they saturate every
unit, and no change of variables can restore the gradient. A full-batch fit converts such weights
to the data's units. Weights that already fit the data are left unchanged.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from cbp._functions import EXP_OUTPUT
from cbp._network import Network
from cbp._objectives._cost_function import Point, Probe, check_initial_theta
from cbp._optimize._data_scales import DataScales
from cbp._util._arrays import Array, Vector

__all__ = ["check_start", "convert_start", "shrink_until_finite"]

_MAX_SHRINKS = 60
# Weights that cost less than a constant prediction count as trained, unless that may be chance:
# they saturate the units, lie in the widest range of `net.init`, and retain much of that cost.
_SATURATED_Z, _MAX_INITIAL_WEIGHT, _MIN_CHANCE_COST = 20, math.sqrt(6), 0.1
_STRICT_SATURATED_Z = 3


def check_start(net: Network | None, theta: ArrayLike, frozen: Array | None = None) -> Vector:
    """Return `theta` as a new float64 vector. Raises ValueError if a hidden layer is symmetric.

    Units with equal incoming and outgoing weights have equal gradients, and so remain equal,
    unless the mask `frozen` distinguishes them.
    """
    x = check_initial_theta(theta)
    matrices = [] if net is None else net.reshape(x)
    for layer in range(1, len(matrices)):
        incoming, outgoing = matrices[layer - 1], matrices[layer][:, 1:].T  # one row per unit
        has_several_units = len(incoming) > 1
        if has_several_units and incoming[0, -1] != incoming[-1, -1]:
            continue  # the fast path for random weights
        if net is not None and frozen is not None:
            masks = net.reshape(frozen)
            unit_masks = np.hstack([masks[layer - 1], masks[layer][:, 1:].T])
            if masks[layer - 1].all() or (unit_masks != unit_masks[0]).any():
                continue
        is_symmetric = (
            has_several_units
            and (incoming == incoming[0]).all()
            and (outgoing == outgoing[0]).all()
        )
        if is_symmetric or (x[0] == x[-1] and np.ptp(x) == 0):
            raise ValueError(
                f"the units of hidden layer {layer} all start with the same weights, so by "
                "symmetry they would remain identical; start from random weights, "
                "theta = net.init()"
            )
    return x


def convert_start(
    probe: Probe, x: Vector, point: Point | None, data: DataScales, *, is_strict: bool
) -> Point | None:
    """Return the start in the data's units. `point` is the evaluation at `x`, and the default.

    `probe` restores the frozen weights. `is_strict` also converts for data that is well scaled,
    since even a few saturated units limit a precise fit.
    """
    if not is_strict and data.is_well_scaled():
        return point
    net = data.net
    constant_weights = data.make_constant_weights(x)
    constant = None if constant_weights is None else probe(constant_weights)
    if constant is None and (constant_weights is not None or len(net.shapes) == 1):
        return point
    if constant is not None and len(net.shapes) == 1:  # convex: this affects only the running time
        return point if point is not None and point.cost <= constant.cost else constant

    converted = x.copy()
    first, *_, last = net.reshape(converted)
    z_magnitudes = np.hypot(
        first[:, 0] + first[:, 1:] @ data.inputs.center,
        np.linalg.norm(first[:, 1:] * data.inputs.spread, axis=1),
    )
    may_be_chance = (
        np.median(z_magnitudes) > (_STRICT_SATURATED_Z if is_strict else _SATURATED_Z)
        and np.abs(x).max() <= _MAX_INITIAL_WEIGHT
    )
    if constant is None:  # no cost tells trained weights from untrained ones
        if not data.inputs.are_well_scaled():
            _convert_first_layer(first, data)
        candidate = probe(converted)
        if candidate is None or point is None:
            return candidate or point
        return candidate if may_be_chance or candidate.cost < point.cost else point
    if (
        point is not None
        and point.cost < (_MIN_CHANCE_COST if may_be_chance else 1) * constant.cost
    ):
        return point
    if is_strict or not data.inputs.are_well_scaled():
        _convert_first_layer(first, data)
    if is_strict or not data.has_well_scaled_targets():
        _convert_last_layer(last, data)
    return probe(converted) or point


def _convert_first_layer(Theta: Array, data: DataScales) -> None:
    """Convert weights for standardized inputs, unless their scale matches the raw inputs better."""
    biases, weights = Theta[:, 0], Theta[:, 1:]
    scales = data.get_weight_scales(data.inputs)[0]
    # Each input's weights, relative to the typical magnitude of 1 / sqrt(inputs).
    magnitudes = np.sqrt(np.mean(weights**2, axis=0) * len(scales))
    log_magnitudes = np.log(magnitudes[magnitudes > 0])
    log_ratios = log_magnitudes - np.log(scales[magnitudes > 0])
    if np.abs(log_magnitudes).sum() <= np.abs(log_ratios).sum():
        weights *= scales
    offsets = weights @ data.inputs.center
    if np.linalg.norm(biases) < np.linalg.norm(biases + offsets):
        biases -= offsets


def _convert_last_layer(Theta: Array, data: DataScales) -> None:
    """Match the center and spread of the outputs to those of the targets."""
    weights = Theta[:, 1:]
    Theta[:, 0] = data.compute_constant_biases()
    if data.targets is not None and data.loss.output_function is not EXP_OUTPUT and weights.any():
        magnitude = np.linalg.norm(weights) / math.sqrt(len(weights))
        scales = data.get_weight_scales(data.inputs)[-1] / data.output_scale
        weights *= np.outer(data.targets.spread / magnitude, scales)


def shrink_until_finite(probe: Probe, x: Vector) -> Point | None:
    """Shrink `x` until the cost is finite, and then for as long as each shrink halves the cost."""
    point = None
    for _ in range(_MAX_SHRINKS):
        x = x / 4
        smaller = probe(x)
        if point and (smaller is None or smaller.cost >= point.cost - abs(point.cost) / 2):
            break
        point = smaller
    return point
