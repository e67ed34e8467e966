"""The result of a fit."""

from typing import NamedTuple

from cbp._encoding import Encoding
from cbp._network import Network
from cbp._util._arrays import Array

__all__ = ["EnsembleFit"]


class EnsembleFit(NamedTuple):
    net: Network
    theta: Array  # float32: (members, n_params), or a vector for one member
    encoding: Encoding | None
    errors: Array | None  # of a regression: the absolute out-of-fold errors, as (rows, outputs)
    history: dict[str, Array]  # of one member
    description: str
    interrupted: bool = False

    @property
    def iteration_count(self) -> int:
        return len(self.history["cost"])
