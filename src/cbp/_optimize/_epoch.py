"""One epoch of mini-batch steps in compiled code, and the checks of its arguments and results."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from cbp import _core
from cbp._objectives._cost_function import has_loss_function
from cbp._objectives._loss_function import NanLossError
from cbp._objectives._objective import Objective
from cbp._util._arrays import FLOAT64, MAX_FINITE, Array, check_number

__all__ = [
    "DIVERGENCE_FACTOR",
    "OptimizerState",
    "UpdateRule",
    "check_divergence",
    "check_dropout",
    "run_epoch",
]

#: A fit has diverged if it ends at this multiple of both its initial cost and that of zero weights.
DIVERGENCE_FACTOR = 100


@dataclass(frozen=True, kw_only=True)
class UpdateRule:
    """How a batch's gradient g updates the weights w. The caller validates the values.

    sgd:  v = momentum v - rate g, and then w += v, or with `nesterov`, w += momentum v - rate g.
    adam: m and v are moving averages of g and g^2, and at step t,
          w -= rate sqrt(1 - beta_2^t) / (1 - beta_1^t) m / (sqrt(v) + epsilon).
    """

    #: "adam" or "sgd".
    method: str
    momentum: float = 0.0
    nesterov: bool = False
    beta_1: float = 0.9
    beta_2: float = 0.999
    epsilon: float = 1e-8
    #: Each step first multiplies the non-bias weights by 1 - rate * weight_decay.
    weight_decay: float = 0.0
    #: Each hidden layer's dropout probability; empty for no dropout.
    dropout: tuple[float, ...] = ()
    #: Whether the loss and the penalty are divided by the batch's total sample weight, as in
    #: scikit-learn. Otherwise a batch is an unbiased estimate of the whole objective.
    normalizes_per_batch: bool = False

    @property
    def moment_count(self) -> int:
        """The number of rows of `OptimizerState.moments`."""
        return 2 if self.method == "adam" else 1


@dataclass
class OptimizerState:
    """The optimizer's state between steps. With the weights, it resumes a fit exactly."""

    #: SGD's v, or Adam's m and v, as rows of n_params in the objective's dtype.
    moments: Array
    #: The number of steps taken.
    steps: int = 0

    @classmethod
    def create_initial(cls, objective: Objective, rule: UpdateRule) -> Self:
        """Create the state before the first step."""
        return cls(np.zeros((rule.moment_count, objective.net.n_params), objective.dtype))


def run_epoch(
    objective: Objective,
    theta: Array,
    state: OptimizerState,
    rule: UpdateRule,
    *,
    learning_rate: float,
    batch_size: int,
    order: Array | None = None,
    seed: int = 0,
) -> tuple[float, float]:
    """Take one step for each batch, updating `theta` and `state` in place.

    `objective` must use the fused backend, and `theta` is a contiguous vector of its dtype. `order`
    holds the int64 indices of the rows to visit, and may omit rows; the default is all rows in
    sequence. Dropout masks are a function of the 64-bit `seed`, `state.steps` and a row's index in
    its batch.

    Returns the loss and the penalty, each computed before a batch's step and averaged over the
    batches with their row counts as weights.

    Raises FloatingPointError if the fit overflows, which leaves `theta` and `state` invalid. After
    KeyboardInterrupt they reflect a whole number of steps.
    """
    problem: Any = objective._backend
    penalty_scale = objective._l2 / objective._total_weight
    loss, penalty = problem.run_epoch(
        theta, state, rule, learning_rate, batch_size, order, seed, penalty_scale
    )
    limit = MAX_FINITE[FLOAT64]
    if not (-limit <= loss + penalty <= limit and _core.is_within(theta, -limit, limit)):
        raise FloatingPointError(
            f"training diverged: the cost or the weights overflowed by step {state.steps:,}; "
            f"lower the learning rate from {learning_rate:g}, or scale the features and targets"
        )
    return loss, penalty


def check_divergence(
    objective: Objective, initial_cost: float, cost: float, factor: float = DIVERGENCE_FACTOR
) -> None:
    """Raise if `cost` is NaN, or over `factor` times both `initial_cost` and zero weights' cost.

    Those two may be negative, so the test is whether `cost` exceeds the higher by `factor - 1`
    times the larger magnitude.
    """
    if cost <= initial_cost + (factor - 1) * abs(initial_cost):
        return
    try:
        zero_cost = objective.cost(np.zeros(objective.net.n_params))
    except NanLossError:
        zero_cost = math.nan
    if math.isnan(zero_cost):  # `initial_cost` alone does not give the scale of a user's loss
        has_diverged = math.isnan(cost) or not has_loss_function(objective)
    else:
        magnitude = max(abs(initial_cost), abs(zero_cost))
        has_diverged = not cost <= max(initial_cost, zero_cost) + (factor - 1) * magnitude
    if has_diverged:
        raise FloatingPointError(
            f"training diverged: the cost rose from {initial_cost:.3g} to {cost:.3g}; "
            "lower the learning rate, or scale the features and targets"
        )


def check_dropout(dropout: Any, hidden_layer_count: int) -> tuple[float, ...]:
    """Validate one rate or one per hidden layer, and return the value of `UpdateRule.dropout`."""
    if type(dropout) is float and dropout == 0:  # the default, checked on every `partial_fit`
        return ()
    is_scalar = isinstance(dropout, float) or np.ndim(dropout) == 0
    rates = tuple(
        check_number(rate, "dropout", 0, 1) for rate in ([dropout] if is_scalar else dropout)
    )
    if not is_scalar and len(rates) != hidden_layer_count:
        raise ValueError(
            f"dropout must be one rate or {hidden_layer_count}, one per hidden layer, "
            f"not {len(rates)}"
        )
    if not any(rates):
        return ()
    if hidden_layer_count == 0:
        raise ValueError("dropout applies to hidden units, and this network has no hidden layer")
    return rates * hidden_layer_count if is_scalar else rates
