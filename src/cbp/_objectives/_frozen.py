"""Validation of an objective's `frozen` argument."""

from collections.abc import Set

import numpy as np
from numpy.typing import ArrayLike

from cbp._network import Network
from cbp._util._arrays import Array, as_numeric_array

__all__ = ["check_frozen"]


def check_frozen(net: Network, frozen: ArrayLike | Set[int]) -> Array | None:
    """Return a new boolean mask over theta, or None if no weight is frozen."""
    array = as_numeric_array(list(frozen) if isinstance(frozen, Set) else frozen, "frozen")
    if array.dtype.kind == "b":
        if array.shape not in ((net.n_params,), (net.n_params, 1), (1, net.n_params)):
            raise ValueError(
                f"frozen, as a boolean mask, must have theta's shape ({net.n_params},), but has "
                f"shape {array.shape}; to freeze whole layers, give their indices"
            )
        mask = array.flatten()
    else:
        mask = _mask_layers(net, array)
    if mask.all():
        raise ValueError("frozen includes every weight, so there is nothing to train")
    return mask if mask.any() else None


def _mask_layers(net: Network, indices: Array) -> Array:
    if indices.size and indices.dtype.kind == "f":
        raise TypeError(
            f"frozen must hold layer indices or be a boolean mask, but has dtype {indices.dtype}"
        )
    if indices.ndim > 1:
        raise ValueError(
            f"frozen must be a layer index or a list of them, but has shape {indices.shape}"
        )
    mask = np.zeros(net.n_params, bool)
    layers = net.reshape(mask)
    for position, index in enumerate(indices.ravel().tolist()):
        name = f"frozen[{position}]" if indices.ndim else "frozen"
        if not -len(layers) <= index < len(layers):
            raise ValueError(
                f"frozen must hold layer indices from {-len(layers)} to {len(layers) - 1}, "
                f"where 0 is Theta1, but {name} is {index}"
            )
        if layers[index][0, 0]:  # which also rejects a mask of zeros and ones
            raise ValueError(
                f"{name} repeats layer {index % len(layers)}; a mask over theta must be boolean"
            )
        layers[index][...] = True
    return mask
