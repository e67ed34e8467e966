"""Learning-rate schedules: policies that give the learning rate of each epoch."""

import math
from collections.abc import Callable
from typing import NamedTuple, Protocol

from cbp._optimize._stopping import PlateauRule
from cbp._util._arrays import check_number

__all__ = [
    "ConstantSchedule",
    "FunctionSchedule",
    "LearningRate",
    "Schedule",
    "create_schedule",
    "parse_learning_rate",
]

#: The `learning_rate` argument of `minimize`.
type LearningRate = float | str | tuple[str, float] | Callable[[int], float]


class Schedule(Protocol):
    def get_rate(self, epoch: int, epoch_count: int) -> float:
        """Return the learning rate of `epoch`, counted from 0, in a fit of `epoch_count` epochs."""


class ConstantSchedule(NamedTuple):
    rate: float

    def get_rate(self, epoch: int, epoch_count: int) -> float:
        return self.rate


class InverseScalingSchedule(NamedTuple):
    initial_rate: float

    def get_rate(self, epoch: int, epoch_count: int) -> float:
        return self.initial_rate * (1 / math.sqrt(epoch + 1))


class CosineSchedule(NamedTuple):
    initial_rate: float

    def get_rate(self, epoch: int, epoch_count: int) -> float:
        return self.initial_rate * ((1 + math.cos(math.pi * epoch / epoch_count)) / 2)


class AdaptiveSchedule(NamedTuple):
    """Divides the rate by 5 at each plateau that `plateau_rule` detects."""

    initial_rate: float
    plateau_rule: PlateauRule

    def get_rate(self, epoch: int, epoch_count: int) -> float:
        return self.initial_rate * 0.2**self.plateau_rule.state.plateau_count


class FunctionSchedule(NamedTuple):
    """Calls the user's function of the epoch."""

    function: Callable[[int], float]

    def get_rate(self, epoch: int, epoch_count: int) -> float:
        return check_number(self.function(epoch), f"learning_rate({epoch})")


# Each factory takes the initial rate and the fit's plateau rule.
_SCHEDULES: dict[str, Callable[[float, PlateauRule], Schedule]] = {
    "constant": lambda rate, plateau_rule: ConstantSchedule(rate),
    "invscaling": lambda rate, plateau_rule: InverseScalingSchedule(rate),
    "cosine": lambda rate, plateau_rule: CosineSchedule(rate),
    "adaptive": AdaptiveSchedule,
}


def parse_learning_rate(learning_rate: LearningRate, default_rate: float) -> tuple[str, float]:
    """Return the schedule's name, which is "function" for a callable, and its initial rate."""
    if callable(learning_rate):
        return "function", default_rate
    if isinstance(learning_rate, str):
        learning_rate = learning_rate, default_rate
    pair = learning_rate if isinstance(learning_rate, tuple | list) else ("constant", learning_rate)
    if len(pair) != 2 or not isinstance(pair[0], str) or pair[0] not in _SCHEDULES:
        raise ValueError(
            "learning_rate must be a number, a function of the epoch, a schedule's name "
            f"({', '.join(_SCHEDULES)}) or a pair (name, initial rate), not {learning_rate!r}"
        )
    return pair[0], check_number(pair[1], "learning_rate", open_low=True)


def create_schedule(name: str, initial_rate: float, plateau_rule: PlateauRule) -> Schedule:
    """Create the schedule called `name`."""
    return _SCHEDULES[name](initial_rate, plateau_rule)
