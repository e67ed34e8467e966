"""scikit-learn's lists of weights, and their conversion to and from the flat vector."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cbp._network import Network
from cbp._util import _arrays
from cbp._util._arrays import Array


def get_layer_views(net: Network, theta: Array) -> tuple[list[Array], list[Array]]:
    """Return `coefs_`, each of shape (inputs, units), and `intercepts_`, as views of `theta`."""
    blocks = [Theta.T for Theta in net.reshape(theta)]
    return [block[1:] for block in blocks], [block[0] for block in blocks]


def flatten(
    net: Network, coefs: Sequence[Any], intercepts: Sequence[Any], dtype: np.dtype[Any]
) -> Array:
    """Validate lists that the user may have modified, and copy them into a new flat vector."""
    theta = np.empty(net.n_params, dtype)
    for name, views, arrays in zip(
        ("coefs_", "intercepts_"), get_layer_views(net, theta), (coefs, intercepts), strict=True
    ):
        if len(arrays) != len(views):
            raise ValueError(f"{name} must list {len(views)} arrays, not {len(arrays)}")
        for layer, view in enumerate(views):
            values = _arrays.as_numeric_array(arrays[layer], f"{name}[{layer}]")
            if values.shape != view.shape:
                raise ValueError(
                    f"{name}[{layer}] must have shape {view.shape}, but has shape {values.shape}"
                )
            _arrays.require_finite(values, f"{name}[{layer}]", dtype)
            view[...] = values
    return theta


def draw_initial_weights(
    net: Network, activation: str | Sequence[str], rng: np.random.RandomState, dtype: np.dtype[Any]
) -> Array:
    """Draw Glorot uniform weights, in scikit-learn's order and with its ranges."""
    theta = np.empty(net.n_params, dtype)
    # The output layer uses the range of the preceding layer's activation.
    output_name = (
        activation if isinstance(activation, str) else (*net.activation[-1:], "identity")[0]
    )
    for coefs, intercepts, name in zip(
        *get_layer_views(net, theta), (*net.activation, output_name), strict=True
    ):
        bound = np.sqrt((2 if name in ("logistic", "sigmoid") else 6) / sum(coefs.shape))
        coefs[...] = rng.uniform(-bound, bound, coefs.shape)
        intercepts[...] = rng.uniform(-bound, bound, intercepts.shape)
    return theta
