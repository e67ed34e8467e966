"""The record of an objective's validated data, which backends and solvers read."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from cbp._util._arrays import Array, Vector, compute_checksum

__all__ = ["Dataset"]

# The arguments of `Objective` that each optional field comes from.
_ARGUMENT_NAMES = {
    "y_scaling": "y_mean/y_scale",
    "target_weights": "target_weight",
    "y_jacobian": "y_jacobian",
    "frozen": "frozen",
    "loss_function": "loss_function",
}


class Dataset(NamedTuple):
    """An objective's validated data. The fields with a default are the options."""

    X: Any  # (rows, inputs), unscaled: an array or a CSR matrix
    scaling: Vector | None  # (2, inputs): the means and the reciprocal scales
    # Unscaled. (rows, 1) if `y_is_labels`, (rows, ...) of any dtype with a `loss_function`, and
    # otherwise (rows, outputs).
    y: Array
    y_is_labels: bool
    weights: Vector | None  # (rows,), with a mean of 1
    y_scaling: Vector | None = None  # (2, outputs): the means and the reciprocal scales
    target_weights: Array | None = None  # (outputs,) or (rows, outputs); y may be NaN where it is 0
    y_jacobian: Array | None = None  # (rows, outputs * inputs), unscaled, NaN where unknown
    jacobian_weights: Vector | None = None  # (outputs, inputs), if there is a `y_jacobian`
    frozen: Array | None = None  # a mask over theta that holds both True and False
    loss_function: Callable[..., Any] | None = None  # the user's; `LossAdapter` calls it

    def get_options(self) -> dict[str, Any]:
        """Return the optional fields that are set."""
        if (  # the loop below would add 15% to the construction of a small plain objective
            self.y_scaling is None
            and self.target_weights is None
            and self.y_jacobian is None
            and self.frozen is None
            and self.loss_function is None
        ):
            return {}
        return {
            name: value
            for name in self._field_defaults
            if (value := getattr(self, name)) is not None
        }

    def list_option_names(self) -> list[str]:
        """Return the names, as arguments of `Objective`, of the options that are set."""
        return [name for field, name in _ARGUMENT_NAMES.items() if getattr(self, field) is not None]

    def broadcast_target_weights(self) -> Array | None:
        """Return `target_weights` as a view of shape (rows, outputs)."""
        weights = self.target_weights
        if weights is None:
            return None
        return np.broadcast_to(weights, (self.X.shape[0], weights.shape[-1]))

    def compute_hash(self) -> str:
        """Return the checksums of the numeric arrays. Checkpoint files store the result."""
        y = self.y if self.y.dtype.kind in "fiub" else None
        arrays = [array for array in (self.X, y, self.weights, self.scaling) if array is not None]
        text = "".join(f"{compute_checksum(array):08x}" for array in arrays)
        for name, value in self.get_options().items():
            text += f",{name}" if callable(value) else f",{name}={compute_checksum(value):08x}"
        return text
