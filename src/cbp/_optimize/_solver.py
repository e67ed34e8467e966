"""The interface between the training loop and a solver."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from cbp._optimize._stop_reason import StopReason
from cbp._optimize._stopping import StoppingRule
from cbp._util._arrays import Array, Vector

__all__ = ["Recorder", "SavedState", "Solver", "SolverConfig"]

#: The `state` of a result or checkpoint: a flat mapping of NumPy arrays and numbers.
type SavedState = Mapping[str, Any]


class SolverConfig(NamedTuple):
    """The arguments of `minimize` that configure a solver.

    Attributes
    ----------
    method
        The solver's key in `SOLVERS`.
    tol
        The convergence tolerance, or None for the solver's default.
    options
        The `options` argument without "maxiter". The solver validates it.
    settings
        The keyword arguments that were given, among those in `Solver.default_settings`.
    seed
        The `seed` argument.
    saved
        The state of the resumed fit, if that fit used the same method.
    is_resumed
        Whether the initial weights come from earlier iterations of any method.
    """

    method: str
    tol: float | None = None
    options: Mapping[str, Any] = {}
    settings: Mapping[str, Any] = {}
    seed: int | np.random.Generator | None = None
    saved: SavedState | None = None
    is_resumed: bool = False


class Recorder(Protocol):
    """The part of the training loop that a solver uses.

    Attributes
    ----------
    iteration_count
        The number of iterations recorded, including those of a resumed fit.
    max_iter
        The `iteration_count` at which the fit ends.
    stop_reason
        Not None once the loop has decided to end the fit.
    """

    iteration_count: int
    max_iter: int
    stop_reason: StopReason | None

    def record(
        self,
        x: Array,
        cost: float,
        grad: Vector | None = None,
        cost_terms: tuple[float, float] | None = None,
    ) -> StopReason | None:
        """Record one iteration and return `stop_reason`. The arrays may be reused afterwards.

        `cost_terms` is the loss and the penalty whose sum is `cost`, if the solver has them.
        """


class Solver[State](ABC):
    """An optimization algorithm: `init` creates a `State`, and each `step` advances it in place.

    A class in `SOLVERS` is constructed as `cls(objective, config)`, with a `SolverConfig`. The
    constructor validates the configuration and does not evaluate the objective. Ctrl-C can
    interrupt `step` at any point, and `summarize` must still accept the state.
    """

    #: The iteration limit if the caller gives no `max_iter`.
    default_max_iter: ClassVar[int] = 1000
    #: The solver's settings, with their defaults. `minimize` rejects keyword arguments such as
    #: `batch_size` that are not listed here.
    default_settings: ClassVar[Mapping[str, Any]] = {}
    #: Whether the result depends on `seed`.
    is_stochastic: ClassVar[bool] = False
    #: Whether an interrupted step cannot be resumed, so that the loop must call `copy_state`
    #: before each step.
    needs_snapshots: ClassVar[bool] = False
    #: Whether NumPy's floating-point warnings are disabled, as trial steps that overflow require.
    ignores_float_errors: ClassVar[bool] = False
    #: Whether BLAS is limited to one thread, so that its idle workers do not compete with ours.
    limits_blas_threads: bool = False
    #: The rules that the loop evaluates for this solver, before the caller's.
    stopping_rules: tuple[StoppingRule[Any], ...] = ()

    @abstractmethod
    def init(self, x: Array, saved: SavedState | None) -> State:
        """Create the state at the weights `x`, or restore it from the `export_state` in `saved`."""

    @abstractmethod
    def step(self, state: State, recorder: Recorder) -> StopReason | None:
        """Advance `state`, and call `recorder.record` after each completed iteration.

        A step is normally one iteration. A solver that wraps a library's own loop runs several,
        and must return as soon as `record` returns a reason.

        Returns the solver's own reason to end the fit, or None. The loop's takes precedence.
        """

    @abstractmethod
    def summarize(self, state: State) -> dict[str, Any]:
        """Return the solver's fields of the result: at least a float64 `x`, and `fun`."""

    def finalize(
        self, state: State, fields: dict[str, Any], stop_reason: StopReason
    ) -> dict[str, Any]:
        """Check or complete the result's `fields`, after early stopping has replaced `x`."""
        return fields

    def export_state(self, state: State) -> dict[str, Any]:
        """Return the arrays and numbers that resume the fit, including the float64 weights `x`."""
        return {"x": self.summarize(state)["x"]}

    @classmethod
    def get_state_schema(cls, parameter_count: int) -> dict[str, Any]:
        """Return the shape or type of each entry of `export_state` other than `x`."""
        return {}

    def copy_state(self, state: State) -> State:
        """Return a copy of `state` that is valid until the next call, if `needs_snapshots`."""
        raise NotImplementedError
