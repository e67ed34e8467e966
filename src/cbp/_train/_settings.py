"""The settings and the result of a fit, and the choice between an ensemble and a plain network."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from cbp._encoding import Encoding
from cbp._ensemble import HIDDEN_SIZES
from cbp._network import Network
from cbp._util._arrays import Array, check_integer, check_number, check_thread_count
from cbp._util._atomic import require_writable

_MEMBER_OPTIONS = ("hidden", "activation", "max_iter", "batch_size", "learning_rate")


@dataclass(frozen=True, kw_only=True)
class FitSettings:
    """Validated arguments of `cbp.train`. None selects a default."""

    is_ensemble: bool
    members: int | None = None
    hidden: list[int] | None = None
    activation: str | Sequence[str] | None = None
    loss: str | None = None
    quantile: float = 0.5
    l2: float | Literal["auto"] | None = None
    solver: str | None = None
    seed: int = 0
    n_threads: int | None = None
    options: dict[str, Any] = field(default_factory=dict)  # of `minimize`


@dataclass(frozen=True, kw_only=True)
class FitResult:
    """The result of either type of fit, on standardized inputs and targets."""

    net: Network
    theta: Array
    iteration_count: int
    message: str
    interrupted: bool
    history: dict[str, Array]
    # Of an ensemble:
    encoding: Encoding | None = None
    errors: Array | None = None  # absolute, out of fold
    # Of a plain network:
    l2: float | None = None
    solver: str | None = None


def make_fit_settings(
    *,
    members: int | None,
    hidden: Sequence[int] | None,
    activation: str | Sequence[str] | None,
    loss: str | None,
    quantile: float,
    l2: float | Literal["auto"] | None,
    solver: str | None,
    seed: int,
    n_threads: int | None,
    options: dict[str, Any],
) -> FitSettings:
    """Validate the arguments of `cbp.train`, and decide whether they select the ensemble."""
    members = None if members is None else check_integer(members, "members")
    hidden = None if hidden is None else [check_integer(size, "a layer's size") for size in hidden]
    default_hidden = [1] if members in (None, 1) else HIDDEN_SIZES
    placeholder_sizes = [1, *(default_hidden if hidden is None else hidden), 2]
    placeholder_activation = "relu" if activation is None else activation
    Network(placeholder_sizes, placeholder_activation, loss or "softmax", quantile=quantile)

    if isinstance(l2, str) and l2 == "auto" and str(solver or "lm").lower() != "lm":
        raise ValueError(f"an l2 of auto needs the solver lm, not {solver}")

    arguments = {"hidden": hidden, "activation": activation, "l2": l2, "solver": solver} | options
    given_names = [
        name for name, value in arguments.items() if value is not None and name != "progress"
    ]
    is_ensemble = not given_names if members is None else members > 1
    if is_ensemble:
        if unsupported_names := [name for name in given_names if name not in _MEMBER_OPTIONS]:
            raise ValueError(
                f"an ensemble (members={members}) does not accept {', '.join(unsupported_names)}; "
                f"it accepts {', '.join(_MEMBER_OPTIONS)}. Omit members for one plain network"
            )
        options = _check_member_options(options)
    elif options.get("checkpoint") is not None:
        require_writable(options["checkpoint"])
    return FitSettings(
        is_ensemble=is_ensemble,
        members=members,
        hidden=hidden,
        activation=activation,
        loss=loss,
        quantile=quantile,
        l2=l2,
        solver=solver,
        seed=check_integer(seed, "seed", 0),
        n_threads=check_thread_count(n_threads),
        options=options,
    )


def _check_member_options(options: dict[str, Any]) -> dict[str, Any]:
    checked = {name: value for name, value in options.items() if value is not None}
    for name in ("max_iter", "batch_size"):
        if name in checked:
            checked[name] = check_integer(checked[name], name)
    if "learning_rate" in checked:
        rate = checked["learning_rate"]
        checked["learning_rate"] = check_number(rate, "an ensemble's learning_rate", open_low=True)
    return checked
