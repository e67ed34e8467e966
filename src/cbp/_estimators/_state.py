"""The training state that an estimator holds between calls, and its form in pickles."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cbp._util._arrays import Array

__all__ = [
    "PICKLE_VERSION",
    "StoppingState",
    "TrainingState",
    "export_state",
    "import_state",
    "migrate_state",
]

#: Pickles store the field names of both classes below. A renamed field needs a new version.
PICKLE_VERSION = 1


@dataclass
class StoppingState:
    """The best results on one data set. A warm start on the same data continues from them."""

    #: Identifies the data: `Rows.compute_fingerprint` of both sets, and `early_stopping`.
    fingerprint: object = None
    #: Of all of `X` and `X_val`, which `fingerprint` only samples; None if they were not computed.
    checksums: tuple[int, ...] | None = None
    best_loss: float = math.inf
    best_score: float = -math.inf
    #: The validation loss at `best_score`. It breaks ties between iterations with that score.
    best_validation_loss: float = math.inf
    #: The weights at `best_score`, under early stopping.
    best_theta: Array | None = None
    #: The number of iterations since the last improvement by `tol`.
    no_improvement_count: int = 0
    #: The number of times that the adaptive schedule has reduced the learning rate.
    rate_reduction_count: int = 0


@dataclass
class TrainingState:
    """Everything except the weights that a later call needs to continue the fit exactly."""

    rng: np.random.RandomState
    #: The indices of the training rows, in the order of the last epoch.
    order: Array = field(default_factory=lambda: np.empty(0, np.uint8))
    #: The indices of the remaining rows.
    validation_indices: Array = field(default_factory=lambda: np.empty(0, np.uint8))
    #: The optimizer's moments and its number of steps, after a fit by Adam or SGD.
    moments: Array | None = None
    step_count: int = 0
    #: The number of rows that all epochs have visited: `t_`.
    sample_count: int = 0
    #: The solver's last weights, if it did not converge and early stopping restored the best.
    last_theta: Array | None = None
    stopping: StoppingState = field(default_factory=StoppingState)


def export_state(state: TrainingState) -> dict[str, Any]:
    """Return `state` as dicts of built-in and NumPy values. The arrays are not copied."""
    return vars(state) | {"stopping": dict(vars(state.stopping))}


def import_state(fields: dict[str, Any]) -> TrainingState:
    """Invert `export_state`."""
    state = TrainingState(**fields)
    state.stopping = StoppingState(**fields["stopping"])
    return state


# Migration only: the current name of each attribute in a pickle of version 0.
_VERSION_0_NAMES = {
    "held_out": "validation_indices",
    "steps": "step_count",
    "rows_seen": "sample_count",
    "latest_theta": "last_theta",
    "data": "fingerprint",
    "idle": "no_improvement_count",
    "cuts": "rate_reduction_count",
}


def migrate_state(pickled: object) -> TrainingState:
    """Convert the `_state` in a pickle of version 0, which holds instances of private classes."""

    def rename_attributes(instance: object) -> dict[str, Any]:
        attributes = {} if instance is None else vars(instance)
        return {_VERSION_0_NAMES.get(name, name): value for name, value in attributes.items()}

    fields = rename_attributes(pickled)
    fields.update(rename_attributes(fields.pop("optimizer")))
    fields["stopping"] = rename_attributes(fields.pop("record"))
    return import_state(fields)
