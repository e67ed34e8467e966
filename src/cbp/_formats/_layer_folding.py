"""Folding a sequence of affine maps and activations into a model, for the importers."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from cbp._encoding import Encoding
from cbp._formats._record import ModelRecord
from cbp._functions import ACTIVATION_TABLE, get_default_loss
from cbp._network import Network
from cbp._util._arrays import Array

__all__ = [
    "Encode",
    "Function",
    "Linear",
    "Mean",
    "Scale",
    "Shift",
    "Step",
    "count_outputs",
    "expand_batch_norm",
    "fold_steps",
]

# The name of the output function that each final `Function` becomes.
_OUTPUT_NAMES = {"sigmoid": "logistic", "softmax": "softmax", "exp": "exp"}
_MAX_IDENTITY_WIDTH = 4096  # an inserted identity layer has the square of its width in weights


class Linear(NamedTuple):
    """`x @ weights.T`. The `source` of a step names its layer or operator in error messages."""

    source: str
    weights: Array


class Shift(NamedTuple):
    """`x + values`, for a scalar or one value per column."""

    source: str
    values: Array


class Scale(NamedTuple):
    """`x * values`, for a scalar or one value per column."""

    source: str
    values: Array


class Function(NamedTuple):
    """An activation of `ACTIVATION_TABLE`, or "softmax" or "exp" as the output function."""

    source: str
    name: str


class Encode(NamedTuple):
    """`encoding.apply(x)`. Only the inputs' scaling may precede it."""

    source: str
    encoding: Encoding


class Mean(NamedTuple):
    """The mean of the members' results. It is the first step, and no member contains another."""

    source: str
    members: list[list[Step]]


type Step = Linear | Shift | Scale | Function | Encode | Mean


def count_outputs(steps: Sequence[Step]) -> int | None:
    """Return the number of units in the last linear layer, or None if there is no such layer."""
    for step in reversed(steps):
        if isinstance(step, Linear):
            return len(step.weights)
        if isinstance(step, Mean):
            return count_outputs(step.members[0])
    return None


def expand_batch_norm(
    source: str, mean: Array, variance: Array, epsilon: float, gain: ArrayLike, bias: ArrayLike
) -> list[Step]:
    """Return the steps of batch normalization with fixed statistics."""
    with np.errstate(all="ignore"):  # `fold_steps` rejects values that are not finite
        factor = 1 / np.sqrt(variance.astype(np.float64) + epsilon)
    return [
        Shift(source, -mean),
        Scale(source, factor),
        Scale(source, np.asarray(gain)),
        Shift(source, np.asarray(bias)),
    ]


@np.errstate(all="ignore")  # `ModelRecord` rejects weights that overflow
def fold_steps(steps: Sequence[Step], *, keep_y_scaling: bool = False) -> ModelRecord:
    """Return the model that applies `steps` in order, in the dtype of their `Linear` weights.

    A leading `Shift` and `Scale` become `x_mean` and `x_scale`, which are applied in float64. With
    `keep_y_scaling`, a trailing `Scale` and `Shift` become `y_scale` and `y_mean`. Several sigmoid
    outputs make a multilabel classifier.
    """
    if count_outputs(steps) is None:
        raise ValueError("the network has no linear layer")
    for member in _list_members(steps):
        _check_steps(member)
    remaining = list(steps)
    y_scaling = _pop_y_scaling(remaining) if keep_y_scaling else {}
    output_name = "identity"
    if isinstance(last := remaining[-1], Function) and (not y_scaling or last.name == "exp"):
        output_name = _OUTPUT_NAMES.get(last.name, output_name)
    if output_name != "identity":
        remaining.pop()
    if output_name == "softmax" and count_outputs(steps) == 1:
        raise ValueError(f"{last.source} has one input, so its output is always 1")
    # Affine steps commute with a mean, so they can be folded into each member. Activations cannot.
    if isinstance(steps[0], Mean):
        for step in remaining:
            if isinstance(step, Function):
                raise ValueError(f"{step.source} is not supported after the mean of an ensemble")
    first, *others = (_fold_member(member, output_name) for member in _list_members(remaining))
    for index, other in enumerate(others, 2):
        for name in ("net", "dtype", "encoding", "x_mean", "x_scale"):
            if not np.array_equal(getattr(other, name), getattr(first, name)):
                raise ValueError(
                    f"{steps[0].source} is not supported: the members of an ensemble must differ "
                    f"only in their weights, but members 1 and {index} differ in {name}"
                )
    return first._replace(theta=[member.theta for member in (first, *others)], **y_scaling)


def _list_members(steps: Sequence[Step]) -> list[list[Step]]:
    """Return each member's steps, followed by those after the mean."""
    if isinstance(mean := steps[0], Mean):
        return [[*member, *steps[1:]] for member in mean.members]
    return [list(steps)]


def _fold_member(steps: list[Step], output_name: str) -> ModelRecord:
    first_weights = next(step.weights for step in steps if isinstance(step, Linear))
    scaling = _pop_x_scaling(steps)
    encoding = steps[0].encoding if isinstance(steps[0], Encode) else None
    input_count = first_weights.shape[1]
    matrices, activations = _fold_layers(steps if encoding is None else steps[1:], input_count)
    sizes = [input_count, *map(len, matrices)]
    net = Network(sizes, activations, get_default_loss(output_name).name)
    return ModelRecord(
        net,
        net.unroll(matrices),
        encoding,
        multilabel=output_name == "logistic" and sizes[-1] > 1,
        dtype=first_weights.dtype,
        **scaling,
    )


def _check_steps(steps: list[Step]) -> None:
    """Check the position, shape and values of each of one member's steps."""
    first_weights = next(step.weights for step in steps if isinstance(step, Linear))
    dtype, width = first_weights.dtype, first_weights.shape[1]
    for index, step in enumerate(steps):
        if isinstance(step, Encode):
            _pop_x_scaling(preceding := steps[:index])
            if preceding:
                raise ValueError(f"{preceding[0].source} is not supported before {step.source}")
            width = step.encoding.input_count
    for step in steps:
        if isinstance(step, Encode):
            width = len(step.encoding.columns)
        if not isinstance(step, Linear | Shift | Scale):
            continue
        if isinstance(step, Linear):
            values = step.weights
            if values.dtype != dtype:
                raise ValueError(f"{step.source} is {values.dtype}, but the first layer is {dtype}")
            is_compatible = values.shape[1] == width
        else:
            values = step.values
            is_compatible = values.shape in ((), (width,))
        if not is_compatible or not values.size:
            raise ValueError(
                f"{step.source} has parameters of shape {values.shape}, but {width} inputs"
            )
        if not np.isfinite(values).all():
            raise ValueError(f"{step.source} has a parameter that is not finite")
        if isinstance(step, Linear):
            width = len(values)


def _pop_x_scaling(steps: list[Step]) -> dict[str, Any]:
    scaling = {}
    if steps and isinstance(shift := steps[0], Shift):
        scaling["x_mean"] = -shift.values.astype(np.float64)
        del steps[0]
    if steps and isinstance(scale := steps[0], Scale) and (scale.values > 0).all():
        scaling["x_scale"] = 1 / scale.values.astype(np.float64)
        del steps[0]
    return scaling


def _pop_y_scaling(steps: list[Step]) -> dict[str, Any]:
    match steps[-2:]:
        case [Scale(_, scale), Shift(_, mean)] if (scale > 0).all():
            del steps[-2:]
            return {"y_mean": mean, "y_scale": scale}
    return {}


def _fold_layers(steps: Sequence[Step], width: int) -> tuple[list[Array], list[str]]:
    """Return each layer's `Theta`, and each hidden layer's activation.

    A `Shift` or `Scale` is folded into the preceding layer or, after an activation, into the next.
    """
    matrices: list[Array] = []
    activations: list[str] = []
    factor, offset = np.ones(width), np.zeros(width)  # to apply to the next layer's inputs

    def append_layer(weights: Array) -> None:
        nonlocal factor, offset
        matrices.append(np.column_stack([weights @ offset, weights * factor]))
        factor, offset = np.ones(len(weights)), np.zeros(len(weights))

    def append_identity_layer(source: str) -> None:
        if len(factor) > _MAX_IDENTITY_WIDTH:
            raise ValueError(
                f"{source} needs an adjacent linear layer, since it has more than "
                f"{_MAX_IDENTITY_WIDTH:,} inputs"
            )
        append_layer(np.eye(len(factor)))

    for step in steps:
        follows_layer = len(matrices) > len(activations)
        match step:
            case Linear(_, weights):
                if follows_layer:
                    activations.append("identity")
                append_layer(weights)
            case Shift(_, values) if follows_layer:
                matrices[-1][:, 0] += values
            case Shift(_, values):
                offset += values
            case Scale(_, values) if follows_layer:
                matrices[-1] *= values.reshape(-1, 1)
            case Scale(_, values):
                factor *= values
                offset *= values
            case Function(source, name):
                if name not in ACTIVATION_TABLE:
                    raise ValueError(f"{source} is supported only as the output function")
                if not follows_layer:
                    append_identity_layer(source)
                activations.append(name)
    if len(matrices) == len(activations):
        append_identity_layer(steps[-1].source)
    return matrices, activations
