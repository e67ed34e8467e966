"""The report of a fit, as text, HTML, JSON or a figure."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any

from cbp._train._summary import Summary, format_html, format_metric, format_text, get_metric_label
from cbp._util._arrays import Array
from cbp._util._extras import import_extra
from cbp._util._pickling import split_version
from cbp.plot import confusion, history, importance, residuals

if TYPE_CHECKING:
    from matplotlib.figure import Figure

__all__ = ["Report"]

_PICKLE_VERSION = 2


@dataclass(frozen=True, kw_only=True)
class Report:
    """The settings that `cbp.train` used, and the model's score on held-out rows.

    `str(report)` is the summary that the `cbp train` command prints. A notebook shows it as
    HTML.

    Attributes
    ----------
    task : str
        `"classification"` or `"regression"`.
    task_reason : str
        Why that task was chosen.
    target : str or list of str
        The name of the target column, or a list if there are several.
    weight : str or None
        The name of the column of row weights.
    columns : dict
        The type of each column that the model uses, by name: `"number"`, `"percent"`,
        `"boolean"`, `"date"`, `"time"` or `"category"`. It is empty for sparse LIBSVM rows.
    classes : list or None
        The class labels, or the targets' names for multilabel classification. It is None for
        regression.
    metric : str
        `"accuracy"` or `"r2"`.
    score : float or None
        The metric on the held-out rows, or None if there are none. With several targets, each
        metric is their mean.
    baseline : float or None
        The metric of a constant prediction: the training rows' most frequent class or mean.
    metrics : dict of float
        `"log_loss"` and `"auc"`, or `"rmse"` and `"mae"`, on the held-out rows. AUC is the mean
        over the classes, each against the rest. It is absent if those rows have a single class.
    baseline_metrics : dict of float
        The same for a constant prediction: the training rows' class frequencies or mean.
    training_rows : int
        The number of rows that the weights were fitted to.
    validation_rows : int
        The number of rows used only for a plain network's early stopping, or 0.
    held_out_rows : int
        The number of rows that were scored. They had no influence on the fit.
    model_type : str
        `"ensemble"`, or `"network"` for one plain network.
    members : int
        The number of networks in the model.
    layers : list of int
        The size of each layer of a network, including the encoded inputs and the outputs.
    activation : list of str
        The activation of each hidden layer.
    loss : str
        The loss that was minimized.
    l2 : float or None
        The penalty, as given or as chosen. It is None for an ensemble.
    solver : str or None
        The method of `cbp.minimize`. It is None for an ensemble.
    seed : int
        The random seed.
    iterations : int
        The number of iterations, or of epochs for a mini-batch solver.
    message : str
        Why the solver stopped, or a description of the ensemble.
    interrupted : bool
        Whether Ctrl-C stopped the fit.
    notes : list of str
        What was skipped, excluded or filled, and any suspicious columns.
    history : dict of ndarray
        The learning curve, as in the result of `cbp.minimize`.
    actual : ndarray
        The targets of the held-out rows.
    predicted : ndarray
        The model's predictions for the held-out rows.
    """

    __module__ = "cbp"

    task: str
    task_reason: str
    target: str | list[str]
    weight: str | None
    columns: dict[str, str]
    classes: list[Any] | None
    metric: str
    score: float | None
    baseline: float | None
    metrics: dict[str, float]
    baseline_metrics: dict[str, float]
    training_rows: int
    validation_rows: int
    held_out_rows: int
    model_type: str
    members: int
    layers: list[int]
    activation: list[str]
    loss: str
    l2: float | None
    solver: str | None
    seed: int
    iterations: int
    message: str
    interrupted: bool
    notes: list[str]
    history: dict[str, Array] = field(repr=False)
    actual: Array = field(repr=False)
    predicted: Array = field(repr=False)
    _importance: dict[str, float] | Callable[[], dict[str, float]] = field(
        repr=False, compare=False
    )

    @property
    def importance(self) -> dict[str, float]:
        """The permutation importance of each column, in descending order.

        It is the increase in log loss or RMSE when the column is shuffled among a sample of the
        held-out rows, and is computed on first use. It is empty without held-out rows, for sparse
        rows, and for a table with too many columns for its rows.
        """
        values = self._importance
        if callable(values):
            values = vars(self)["_importance"] = values()
        return values

    def __getstate__(self) -> dict[str, Any]:
        return {"version": _PICKLE_VERSION, **vars(self), "_importance": self.importance}

    def __setstate__(self, state: dict[str, Any]) -> None:
        version, values = split_version(state, "Report", _PICKLE_VERSION)
        if version == 0:
            values.setdefault("columns", {})  # version 0 did not record them
        if version < 2:
            values |= {"weight": None, "model_type": "network", "members": 1}
            values |= {"metrics": {}, "baseline_metrics": {}, "_importance": {}}
        vars(self).update(values)

    def as_dict(self) -> dict[str, Any]:
        """Return the report as a dict of JSON types.

        Returns
        -------
        dict
            Every attribute except `history`, `actual` and `predicted`.
        """
        values = {entry.name: getattr(self, entry.name) for entry in fields(self) if entry.repr}
        return values | {"importance": self.importance}

    def __str__(self) -> str:
        return format_text(self._make_summary())

    def _repr_html_(self) -> str:
        return format_html(self._make_summary())

    def figure(self) -> "Figure":
        """Plot the learning curve, the confusion matrix or residuals, and the columns' importance.

        Returns
        -------
        matplotlib.figure.Figure
            A figure with one axes for each of those that the report has. It is not managed by
            pyplot, so it needs no display.

        Raises
        ------
        ModuleNotFoundError
            If matplotlib, from the `[plot]` extra, is not installed.
        """
        axes_count = 1 + (self.score is not None) + bool(self.importance)
        figure: Figure = import_extra("matplotlib.figure", "plot").Figure(
            (5.5 * axes_count, 5), layout="constrained"
        )
        (axes,) = figure.subplots(1, axes_count, squeeze=False)
        history(self.history, ax=axes[0]).set_title("Learning curve")
        if self.score is not None:
            plot_errors = residuals if self.classes is None else confusion
            plot_errors(self.actual.ravel(), self.predicted.ravel(), ax=axes[1])
            score = f"{get_metric_label(self.metric)} {format_metric(self.metric, self.score)}"
            axes[1].set_title(f"Held-out rows: {score}")
        if self.importance:
            importance(self.importance, ax=axes[2]).set(
                title="Permutation importance",
                xlabel=f"increase in {get_metric_label(self._importance_metric)}",
            )
        return figure

    @property
    def _importance_metric(self) -> str:
        return "rmse" if self.classes is None else "log_loss"

    def _make_summary(self) -> Summary:
        rows = f"{self.training_rows:,} training"
        if self.validation_rows:
            rows += f", {self.validation_rows:,} validation"
        rows += f", {self.held_out_rows:,} held out"
        if self.weight is not None:
            rows += f", weighted by {self.weight!r}"
        scores = {}
        if self.score is not None and self.baseline is not None:
            scores[self.metric] = self.score, self.baseline
        for name, value in self.metrics.items():
            scores[name] = value, self.baseline_metrics[name]
        return Summary(
            lines=[
                f"Task: {self.task} of {self.target!r} ({self.task_reason})",
                f"Rows: {rows}",
                *self.notes,
                *self._describe_model(),
            ],
            scores=scores,
            baseline="the training mean" if self.classes is None else "the most frequent class",
            importance=self.importance,
            importance_metric=self._importance_metric,
        )

    def _describe_model(self) -> list[str]:
        layers = ["-".join(map(str, self.layers)), *dict.fromkeys(self.activation)]
        network = f"{', '.join(layers)}, {self.loss} loss"
        if self.model_type == "ensemble":
            return [f"Ensemble: {self.members} x {network}", f"Fit: {self.message}"]
        return [
            f"Network: one plain network, {network}, l2 {self.l2:g}",
            f"Solver: {self.solver}, {self.iterations:,} iterations. {self.message}",
        ]
