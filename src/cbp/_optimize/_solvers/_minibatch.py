"""The base of `minimize`'s mini-batch methods: their settings, and exact resumption."""

import math
import os
from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from cbp._objectives._cost_function import CostFunction, find_override
from cbp._objectives._objective import Objective
from cbp._optimize._epoch import (
    DIVERGENCE_FACTOR,
    OptimizerState,
    UpdateRule,
    check_divergence,
    check_dropout,
)
from cbp._optimize._schedules import FunctionSchedule, create_schedule, parse_learning_rate
from cbp._optimize._solver import SavedState, SolverConfig
from cbp._optimize._solvers._epochs import EpochSolver, EpochState
from cbp._optimize._stop_reason import StopReason
from cbp._optimize._stopping import PlateauRule
from cbp._util._arrays import Array, check_integer, check_number, require_finite

__all__ = ["COMMON_SETTINGS", "MinibatchSolver", "check_flag"]

#: The defaults that all mini-batch methods share.
COMMON_SETTINGS = {
    "batch_size": 32,
    "shuffle": True,
    "dropout": 0.0,
    "weight_decay": 0.0,
    "tol": 0.0,
}

_ADAPTIVE_TOL = 1e-4
_ADAPTIVE_REDUCTIONS = 5  # the plateau after this many reductions of the rate is convergence
_CONVERGED_DIVERGENCE_FACTOR = 2  # stricter, since the fit would otherwise report success
_PCG_JUMP = 0x9E3779B97F4A7C15F39CC0605CEDC835  # as in PCG64.jumped, which is slow for short epochs


class SeededSampler:
    """Derives each epoch's row order from `seed` and the epoch's index alone."""

    def __init__(self, seed: int, row_count: int, *, shuffle: bool) -> None:
        self._seed = seed
        self._row_count = row_count
        self._shuffle = shuffle
        if shuffle:
            self._bit_generator = np.random.PCG64(seed)
            self._generator = np.random.Generator(self._bit_generator)
            self._initial_state = self._bit_generator.state

    def draw_epoch(self, epoch: int) -> tuple[Array | None, int]:
        if not self._shuffle:
            return None, self._seed
        self._bit_generator.state = self._initial_state
        self._bit_generator.advance(epoch * _PCG_JUMP)
        order = self._generator.permutation(self._row_count)
        return order.astype(np.int64, copy=False), self._seed


class MinibatchSolver(EpochSolver):
    """A subclass sets `method` and `default_settings`, and implements `parse_settings`.

    A setting that the caller omits comes from the resumed fit, or else from `default_settings`.
    """

    default_max_iter = 200
    is_stochastic = True
    needs_snapshots = True
    #: The settings that the caller gives in `options`, not as keyword arguments.
    option_names: ClassVar[tuple[str, ...]] = ()
    #: The value of `UpdateRule.method`.
    method: ClassVar[str]

    def __init__(self, objective: CostFunction, config: SolverConfig) -> None:
        settings = self._merge_settings(config)
        objective = _check_objective(objective, config.method)
        saved = config.saved
        rule_fields = self.parse_settings(settings)
        rule_fields["weight_decay"] = check_number(settings["weight_decay"], "weight_decay")
        dropout = check_dropout(settings["dropout"], len(objective.net.sizes) - 2)
        learning_rate = settings["learning_rate"]
        schedule_name, initial_rate = parse_learning_rate(
            learning_rate, self.default_settings["learning_rate"]
        )
        batch_size = check_integer(settings["batch_size"], "batch_size")
        shuffle = check_flag(settings["shuffle"], "shuffle")
        tol = check_number(settings["tol"], "tol")
        seed = _derive_seed(config.seed) if saved is None else int(saved["seed"])

        if schedule_name == "adaptive":
            plateau_rule = PlateauRule(tol or _ADAPTIVE_TOL, _ADAPTIVE_REDUCTIONS, saved)
        else:
            plateau_rule = PlateauRule(tol, 0, saved)
        row_count = objective.n_rows
        super().__init__(
            objective,
            UpdateRule(method=self.method, dropout=dropout, **rule_fields),
            FunctionSchedule(learning_rate)
            if schedule_name == "function"
            else create_schedule(schedule_name, initial_rate, plateau_rule),
            SeededSampler(seed, row_count, shuffle=shuffle and batch_size < row_count),
            min(batch_size, row_count),
        )
        self.stopping_rules = (plateau_rule,)
        self._exported_settings = rule_fields | {
            "dropout": np.array(dropout or 0.0),
            "schedule": np.array(schedule_name),
            "learning_rate": initial_rate,
            "batch_size": batch_size,
            "shuffle": shuffle,
            "tol": tol,
            "seed": seed,
        }
        self._copy: EpochState | None = None

    @abstractmethod
    def parse_settings(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """Validate the method's own settings, and return them as fields of `UpdateRule`."""

    def init(self, x: Array, saved: SavedState | None) -> EpochState:
        if saved is None:
            require_finite(x, "theta", self._objective.dtype)
        state = super().init(x, saved)
        state.cost = state.initial_cost = self._objective.cost(state.theta)
        if not math.isfinite(state.cost):
            raise FloatingPointError(
                "the cost overflows at the starting weights; scale the features and targets"
            )
        if saved is not None:  # otherwise resuming would hide an earlier divergence
            state.initial_cost = min(state.cost, float(saved["first_cost"]))
        return state

    def finalize(
        self, state: EpochState, fields: dict[str, Any], stop_reason: StopReason
    ) -> dict[str, Any]:
        is_finite = np.isfinite(fields["x"]).all()  # an interrupted epoch has not been checked
        if (
            is_finite and stop_reason is StopReason.INTERRUPTED
        ):  # a pass over all rows would delay it
            return fields
        cost = self._objective.cost(fields["x"]) if is_finite else math.nan
        has_converged = stop_reason is StopReason.CONVERGED
        factor = _CONVERGED_DIVERGENCE_FACTOR if has_converged else DIVERGENCE_FACTOR
        check_divergence(self._objective, state.initial_cost, cost, factor)
        return fields | {"fun": cost}

    def export_state(self, state: EpochState) -> dict[str, Any]:
        initial_cost = {"first_cost": state.initial_cost}
        return self._exported_settings | initial_cost | super().export_state(state)

    @classmethod
    def get_state_schema(cls, parameter_count: int) -> dict[str, Any]:
        return dict.fromkeys(cls.default_settings, object) | {  # the constructor validates these
            "theta": (parameter_count,),
            "moments": (UpdateRule(method=cls.method).moment_count, parameter_count),
            "plateaus": (3,),
            "schedule": str,
            "seed": int,
            "steps": int,
            "first_cost": float,
        }

    def copy_state(self, state: EpochState) -> EpochState:
        if self._copy is None:  # allocated once, since new pages are slow for a large network
            optimizer = OptimizerState(np.empty_like(state.optimizer.moments))
            self._copy = EpochState(np.empty_like(state.theta), optimizer)
        copy = self._copy
        copy.theta[...], copy.optimizer.moments[...] = state.theta, state.optimizer.moments
        copy.optimizer.steps = state.optimizer.steps
        copy.cost, copy.initial_cost = state.cost, state.initial_cost
        copy.frozen_values = state.frozen_values
        return copy

    def _merge_settings(self, config: SolverConfig) -> dict[str, Any]:
        for name in config.options:
            if name not in self.option_names:
                known = ", ".join(["maxiter", *self.option_names])
                raise ValueError(f"options for {config.method} may hold {known}; not {name!r}")
        given = {**config.settings, **config.options}
        if config.tol is not None:
            given["tol"] = config.tol
        if config.saved is None:
            return {**self.default_settings, **given}
        saved = {name: np.asarray(config.saved[name]).tolist() for name in self.default_settings}
        schedule_name = str(config.saved["schedule"])
        if schedule_name == "function" and "learning_rate" not in given:
            raise ValueError(
                "the resumed fit's learning_rate was a function: give it again to resume"
            )
        return saved | {"learning_rate": (schedule_name, saved["learning_rate"])} | given


def check_flag(value: object, name: str) -> bool:
    """Return `value`, which must be a Python or NumPy boolean."""
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def _check_objective(objective: object, method: str) -> Objective:
    if getattr(objective, "backend", None) == "dask":
        raise TypeError(
            f"{method} takes many small steps, and on a cluster each would incur network "
            'latency; with cbp.distributed.Objective, use method="lbfgs"'
        )
    if not isinstance(objective, Objective) or objective.backend != "fused":
        raise TypeError(
            f'{method} takes batches of rows from a cbp.Objective with backend="fused"; '
            'for any other function, use method="L-BFGS-B"'
        )
    if override := find_override(objective):
        raise TypeError(
            f"{method} computes each batch's gradient in compiled code, and would ignore "
            f'{override}; use method="lbfgs", which calls it'
        )
    return objective


def _derive_seed(seed: int | np.random.Generator | None) -> int:
    """Return the 63-bit integer that determines every shuffle and dropout mask."""
    if seed is None:
        return int.from_bytes(os.urandom(8)) >> 1
    try:
        return int(np.random.default_rng(seed).integers(2**63))
    except TypeError, ValueError:
        raise ValueError(
            f"seed must be a non-negative integer or a NumPy Generator, not {seed!r}"
        ) from None
