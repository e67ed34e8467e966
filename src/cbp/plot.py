"""Plots of data, weights and fits. They need the `[plot]` extra, which is matplotlib.

Each function draws on `ax`, or on a new pyplot figure, and returns the axes.
"""

import math
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from cbp._network import Network
from cbp._util._arrays import Array, as_numeric_array, require_finite, require_unmasked
from cbp._util._extras import import_extra

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = [
    "confusion",
    "decision_boundary",
    "history",
    "images",
    "importance",
    "residuals",
    "weights",
]

_MAX_BARS = 20
_MAX_CLASSES = 1000
_MAX_TICK_COUNT = 50
_MAX_ANNOTATED_CLASSES = 25
_MAX_NAME_LENGTH = 24
_MAX_REGIONS = 20
_GRID_POINTS = 300  # along each axis
_MAX_TICK_CHARACTERS = 45  # of horizontal tick labels that fit along the x axis


def images(
    X: ArrayLike,
    *,
    shape: tuple[int, int] | None = None,
    order: str = "F",
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw the rows of `X` as a grid of images, each scaled to full contrast.

    Parameters
    ----------
    X : array_like of shape (rows, pixels) or (pixels,)
        One flattened image per row, or a single image.
    shape : (int, int), optional
        An image's (height, width). The default is square.
    order : {"F", "C"}, default="F"
        "F" for column-major images, as in the course. "C" for row-major, as in MNIST's files.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. The default is those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes.

    Raises
    ------
    ValueError
        If `X` is empty, is not finite or does not match `shape`, or `order` is unknown.
    """
    rows = np.atleast_2d(as_numeric_array(X, "X").astype(np.float64))
    if rows.ndim != 2 or rows.size == 0:
        raise ValueError(f"X must have one unrolled image per row, not shape {rows.shape}")
    require_finite(rows, "X")
    if order not in {"C", "F"}:
        raise ValueError(f'order must be "F" (by columns) or "C" (by rows), not {order!r}')
    image_count, pixel_count = rows.shape
    height, width = shape or (math.isqrt(pixel_count),) * 2
    if height * width != pixel_count or height < 1:
        raise ValueError(
            f"{pixel_count} pixels do not make a {height} x {width} image; "
            "give shape=(height, width)"
        )

    max_magnitudes = np.abs(rows).max(axis=1, keepdims=True)
    rows = rows / np.where(max_magnitudes > 0, max_magnitudes, 1)
    column_count = math.ceil(math.sqrt(image_count))
    grid = np.full(
        (math.ceil(image_count / column_count) * (height + 1) + 1, column_count * (width + 1) + 1),
        -1.0,
    )
    for index, row in enumerate(rows):
        top, left = 1 + index // column_count * (height + 1), 1 + index % column_count * (width + 1)
        image = row.reshape(height, width) if order == "C" else row.reshape(width, height).T
        grid[top : top + height, left : left + width] = image

    ax = _get_axes(ax)
    ax.imshow(grid, cmap="gray", vmin=-1, vmax=1)
    ax.set_axis_off()
    return ax


def weights(
    net: Network,
    theta: ArrayLike,
    *,
    shape: tuple[int, int] | None = None,
    order: str = "F",
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw the weights of each unit in the first layer as an image, without its bias.

    Parameters
    ----------
    net : Network
        The architecture.
    theta : array_like of shape (n_params,)
        The flat weights.
    shape, order : optional
        As for `images`.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. The default is those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes.

    Raises
    ------
    ValueError
        If `theta` does not match `net`, or the number of inputs does not match `shape`.
    """
    return images(net.reshape(theta)[0][:, 1:], shape=shape, order=order, ax=ax)


def history(
    result: Mapping[str, Any], *, label: str | None = None, ax: "Axes | None" = None
) -> "Axes":
    """Plot the training cost, and any validation cost, against the iteration.

    Parameters
    ----------
    result : mapping
        A result of `cbp.minimize`, or its `history`.
    label : str, optional
        The fit's name in the legend, for when several fits share `ax`.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. The default is those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes.

    Raises
    ------
    ValueError
        If `result` has no history.
    """
    curves = result.get("history", result) if isinstance(result, Mapping) else {}
    if "cost" not in curves:
        raise ValueError("result has no history; it must come from cbp.minimize")
    ax = _get_axes(ax)
    cost = curves["cost"]
    iterations = np.arange(1, len(cost) + 1)
    (line,) = ax.plot(iterations, cost, label=label or "training")
    if "validation_cost" in curves:
        name = f"{label}, validation" if label else "validation"
        ax.plot(iterations, curves["validation_cost"], "--", color=line.get_color(), label=name)
    plotted_costs = np.concatenate([np.asarray(curve.get_ydata()) for curve in ax.lines])
    ax.set_yscale("log" if plotted_costs.size and (plotted_costs > 0).all() else "linear")
    ax.set(xlabel="iteration", ylabel="cost")
    ax.locator_params(axis="x", integer=True)
    ax.legend()
    return ax


def confusion(y_true: ArrayLike, y_predicted: ArrayLike, *, ax: "Axes | None" = None) -> "Axes":
    """Draw the confusion matrix, with true labels as rows and predicted labels as columns.

    Parameters
    ----------
    y_true, y_predicted : array_like of shape (rows,)
        The labels: both text or both numbers.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. The default is those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes.

    Raises
    ------
    ValueError
        If the labels' lengths or types differ, or there are more than 1,000 classes.
    """
    true, predicted = _check_labels("y_true", y_true), _check_labels("y_predicted", y_predicted)
    if len(true) != len(predicted):
        raise ValueError(f"y_true has {len(true)} labels, but y_predicted has {len(predicted)}")
    if isinstance(true[0], str) != isinstance(predicted[0], str):
        raise ValueError(
            "y_true and y_predicted must both hold text or both hold numbers, "
            f"but start with {true[:1].tolist()} and {predicted[:1].tolist()}"
        )
    classes, codes = np.unique(np.concatenate([true, predicted]), return_inverse=True)
    if len(classes) > _MAX_CLASSES:
        raise ValueError(
            f"{len(classes):,} different labels are too many to draw (the limit is "
            f"{_MAX_CLASSES:,}); pass class labels, not scores"
        )
    counts = np.zeros((len(classes), len(classes)), dtype=np.int64)
    np.add.at(counts, (codes[: len(true)], codes[len(true) :]), 1)

    ax = _get_axes(ax)
    ax.imshow(counts, cmap="Blues", vmin=0)
    ax.set(xlabel="predicted", ylabel="true")
    ticks = range(0, len(classes), math.ceil(len(classes) / _MAX_TICK_COUNT))
    names = [_truncate_label(str(classes[tick])) for tick in ticks]
    ticks_overlap = len(names) * (max(map(len, names)) + 1) > _MAX_TICK_CHARACTERS
    size = "medium" if len(names) <= _MAX_ANNOTATED_CLASSES else "x-small"
    ax.set_xticks(ticks, names, parse_math=False, size=size, rotation=90 if ticks_overlap else 0)
    ax.set_yticks(ticks, names, parse_math=False, size=size)
    if len(classes) <= _MAX_ANNOTATED_CLASSES:
        for row, column in np.argwhere(counts).tolist():
            count = counts[row, column]
            color = "white" if count > counts.max() / 2 else "black"
            ax.text(column, row, str(count), ha="center", va="center", color=color, size="small")
    return ax


def decision_boundary(
    model: Any, X: ArrayLike, y: ArrayLike | None = None, *, ax: "Axes | None" = None
) -> "Axes":
    """Draw the decision regions of a classifier with two inputs, and the rows of `X` over them.

    Parameters
    ----------
    model : Model, fitted classifier or callable
        An object with a `predict` method, or a function from rows to labels.
    X : array_like or data frame of shape (rows, 2)
        The points, which also determine the axes' limits.
    y : array_like of shape (rows,), optional
        The labels that determine the points' colours. The default is the predicted labels.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. The default is those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes.

    Raises
    ------
    TypeError
        If `model` has no `predict` method and is not callable.
    ValueError
        If `X` or `y` has the wrong shape, `X` is not finite, or there are more than 20 classes.
    """
    predict: Callable[[Any], ArrayLike] = getattr(model, "predict", model)
    if not callable(predict):
        raise TypeError(
            "model must be a cbp.Model(net, theta), a fitted classifier or a function, "
            f"not {type(model).__name__}"
        )
    points = as_numeric_array(X, "X").astype(np.float64)
    if points.ndim != 2 or points.shape[1] != 2 or not len(points):
        raise ValueError(f"X must have shape (rows, 2), but has shape {points.shape}")
    require_finite(points, "X")
    labels = _check_labels("y", predict(X) if y is None else y)
    if len(labels) != len(points):
        raise ValueError(f"y has {len(labels)} labels, but X has {len(points)} rows")

    low, high = points.min(axis=0), points.max(axis=0)
    margin = np.where(high > low, (high - low) / 5, np.maximum(np.abs(high), 1) / 2)
    grid = np.meshgrid(*np.linspace(low - margin, high + margin, _GRID_POINTS).T)
    names = list(getattr(X, "columns", ["x1", "x2"]))
    rows: Any = np.column_stack([values.ravel() for values in grid])
    if hasattr(X, "columns"):  # a model may select a data frame's columns by name
        frame_type: Any = type(X)
        rows = frame_type(dict(zip(names, rows.T, strict=True)))
    predicted = _check_labels("model's prediction", predict(rows))
    classes, codes = np.unique(np.concatenate([labels, predicted]), return_inverse=True)
    if len(classes) > _MAX_REGIONS:
        raise ValueError(
            f"{len(classes):,} different labels are too many to draw (the limit is "
            f"{_MAX_REGIONS}); model must predict classes, not values"
        )

    ax = _get_axes(ax)
    palette = import_extra("matplotlib", "plot").colormaps[
        "tab10" if len(classes) <= 10 else "tab20"
    ]
    regions = codes[len(labels) :].reshape(grid[0].shape)
    extent = (grid[0].min(), grid[0].max(), grid[1].min(), grid[1].max())
    ax.imshow(palette(regions, alpha=0.25), origin="lower", extent=extent, aspect="auto")
    markers = []
    for code in range(len(classes)):
        if 0 < np.count_nonzero(regions == code) < regions.size:
            ax.contour(*grid, regions == code, [0.5], colors="black", linewidths=0.8)
        class_points = points[codes[: len(labels)] == code]
        markers.append(ax.scatter(*class_points.T, color=palette(code), edgecolors="white"))
    for text in ax.legend(markers, [_truncate_label(str(label)) for label in classes]).get_texts():
        text.set_parse_math(False)
    ax.set_xlabel(str(names[0]), parse_math=False)
    ax.set_ylabel(str(names[1]), parse_math=False)
    return ax


def residuals(y_true: ArrayLike, y_predicted: ArrayLike, *, ax: "Axes | None" = None) -> "Axes":
    """Plot each residual, `y_true - y_predicted`, against its predicted value.

    Parameters
    ----------
    y_true, y_predicted : array_like
        The true and predicted values, which are flattened.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. The default is those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes.

    Raises
    ------
    ValueError
        If their sizes differ.
    """
    true, predicted = (
        as_numeric_array(y_true, "y_true").ravel(),
        as_numeric_array(y_predicted, "y_predicted").ravel(),
    )
    if len(true) != len(predicted):
        raise ValueError(f"y_true has {len(true)} values, but y_predicted has {len(predicted)}")
    ax = _get_axes(ax)
    errors = np.subtract(true, predicted, dtype=np.float64)
    ax.plot(predicted, errors, ".", alpha=0.5, rasterized=True)
    ax.axhline(0, color="black", linewidth=0.8)
    ax.set(xlabel="predicted", ylabel="true - predicted")
    return ax


def importance(values: Mapping[str, float], *, ax: "Axes | None" = None) -> "Axes":
    """Draw a bar for each of the 20 most important columns, with the largest at the top.

    Parameters
    ----------
    values : mapping of str to float
        The importance of each column by name, such as `Report.importance`.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. The default is those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes.

    Raises
    ------
    ValueError
        If `values` is empty or not finite.
    """
    names, lengths = list(values), as_numeric_array(list(values.values()), "values")
    if not names:
        raise ValueError("values must have at least one column, but is empty")
    require_finite(lengths, "values")
    order = np.argsort(-lengths.astype(np.float64), kind="stable")[:_MAX_BARS]
    positions = -np.arange(len(order))
    ax = _get_axes(ax)
    ax.barh(positions, lengths[order])
    ax.set_yticks(positions, [_truncate_label(str(names[i])) for i in order], parse_math=False)
    ax.set_xlabel("importance")
    return ax


def _truncate_label(name: str) -> str:
    half = _MAX_NAME_LENGTH // 2
    return name if len(name) <= _MAX_NAME_LENGTH else f"{name[:half]}…{name[1 - half :]}"


def _check_labels(name: str, y: ArrayLike) -> Array:
    require_unmasked(y, name)
    labels = np.asarray(y)
    if labels.size == 0 or labels.shape not in {(labels.size,), (labels.size, 1)}:
        raise ValueError(f"{name} must hold one label per row, not have shape {labels.shape}")
    return labels.ravel()


def _get_axes(ax: "Axes | None") -> "Axes":
    if ax is None:
        _, ax = import_extra("matplotlib.pyplot", "plot").subplots(layout="constrained")
    return ax
