"""`cbp.train`: read a table, fit a model to it, and report the scores."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal

from cbp._functions import LOSS_TABLE
from cbp._model import Model
from cbp._tables._options import ReadOptions
from cbp._tables._table import ColumnKeys
from cbp._tables._target import TASKS
from cbp._train._importance import defer_importance
from cbp._train._model_fit import FittedModel, fit_model
from cbp._train._prepare import PreparedData, prepare_data
from cbp._train._report import Report
from cbp._train._score import evaluate_model
from cbp._train._settings import FitSettings, make_fit_settings
from cbp._util._arrays import check_choice, check_number

__all__ = ["train"]


def train(
    data: Any,
    *,
    target: str | int | ColumnKeys | None = None,
    task: str | None = None,
    ignore: ColumnKeys = (),
    categorical: ColumnKeys = (),
    numeric: ColumnKeys = (),
    missing: str | float | Sequence[str | float] = (),
    weight: str | int | None = None,
    test: Any = None,
    holdout: float = 0.2,
    members: int | None = None,
    hidden: Sequence[int] | None = None,
    activation: str | Sequence[str] | None = None,
    loss: str | None = None,
    quantile: float = 0.5,
    l2: float | Literal["auto"] | None = None,
    solver: str | None = None,
    seed: int = 0,
    n_threads: int | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    header: bool | None = None,
    encoding: str = "utf-8",
    date_order: str | None = None,
    sheet: str | int | None = None,
    variables: str | Sequence[str] = (),
    index_base: int | None = None,
    **options: Any,
) -> tuple[Model, Report]:
    """Fit an ensemble of networks, or one plain network, to a table, and score it.

    Each column's type is inferred from all of its values and stored in the model, which converts
    later inputs by that schema. The same table and seed give the same model, for any number of
    threads. This function needs the `[tables]` extra.

    Parameters
    ----------
    data : data frame, dict, list of dict, path or file object
        The table: a pandas or Polars data frame, a dict of columns, a list of rows, or a file.
        The path `"-"` is standard input. A file's format (delimited text, a workbook, Parquet,
        ARFF, .npz, .mat, LIBSVM or FANN) and compression are detected from its contents.
    target : str, int or sequence of those, optional
        The column to predict: a name in any letter case, or a position, where 1 is the first
        column and -1 the last. Several targets give a multi-output regression, or a multilabel
        classification if all are boolean. The default is the last column, or the targets that
        the file format declares.
    task : {"classification", "regression"}, optional
        By default it follows from `loss`, or else from the target. Text, booleans, declared
        categories, and up to 30 distinct integers with three rows each on average are classes.
        Over 10 integers whose counts are unequal and vary smoothly, such as marks, are not.
    ignore : sequence of str or int, optional
        Columns to exclude, by name or position.
    categorical : sequence of str or int, optional
        Columns to one-hot encode, whatever their values.
    numeric : sequence of str or int, optional
        Columns to read as numbers, even if they look like IDs or codes.
    missing : str, float or sequence of those, optional
        Additional markers of a missing value in any column, such as -999. The model stores them.
    weight : str or int, optional
        A column of non-negative row weights for the fit and the scores. Only their ratios matter.
        It is not a feature, and prediction does not need it.
    test : data frame, dict, list of dict, path or file object, optional
        A table to score on, instead of holding out rows of `data`.
    holdout : float, default 0.2
        The fraction of the rows to score on, stratified by class. With 0, every row is used for
        the fit, and the report has no score.
    members : int, optional
        The number of networks in the ensemble, or 1 for one plain network. The default is the
        ensemble, unless the table is sparse, or `hidden`, `activation`, `l2`, `solver` or an
        option other than `progress` is given. With 2 or more, `hidden`, `activation`, `max_iter`,
        `batch_size` and `learning_rate` apply to the members, and the others are errors.
    hidden : sequence of int, optional
        The sizes of the hidden layers; empty for none. A plain network's default is one layer of
        100 units. Above 20,971 inputs it shrinks, down to 4, to keep about two million weights.
    activation : str or sequence of str, optional
        As in `Network`. A plain network's default is `"relu"`.
    loss : str, optional
        As in `Network`. The default is `"softmax"` for classification, `"logistic"` for
        multilabel classification, and `"squared_error"` for regression.
    quantile : float, default 0.5
        The quantile of the `"quantile"` loss.
    l2 : float or "auto", optional
        A plain network's penalty, as in `Objective`. With fewer than 2,000 rows after the holdout,
        the default is chosen by three-fold cross-validation. With more, it is 1, and the fit stops
        early on a validation set of a tenth of the rows, at most 20,000.
    solver : str, optional
        A plain network's method of `minimize`. The default is `"lbfgs"` for up to 20,000 training
        rows, and otherwise `"adam"`.
    seed : int, default 0
        The seed of the split, the initial weights and the mini-batches.
    n_threads : int, optional
        The number of threads. The default is all available CPUs.
    delimiter : str, optional
        The delimiter of a text file: one ASCII character. A space means any run of white space.
    decimal : {".", ","}, optional
        The decimal mark.
    header : bool, optional
        Whether the first row has the column names.
    encoding : str, default "utf-8"
        The encoding of a text file.
    date_order : {"dmy", "mdy"}, optional
        The order of dates such as 01/02/2024.
    sheet : str or int, optional
        The sheet of a workbook: a name, or a position from 1.
    variables : str or sequence of str, optional
        The names of the inputs and the targets in a .mat or .npz file, such as `"X,y"`.
    index_base : {0, 1}, optional
        The first feature index of a LIBSVM file.
    **options
        Passed to `minimize`, such as `max_iter`, `batch_size`, `checkpoint` or `progress`.

    Returns
    -------
    model : Model
        The model that was scored. After Ctrl-C, it is the best model so far.
    report : Report
        The settings, the scores, and notes on what was filled or excluded.

    Raises
    ------
    ValueError
        If an argument is invalid, a cell does not fit its column, or the file is ambiguous. The
        message names the cell, and the option that resolves an ambiguity.
    TypeError
        If `data` or `test` has an unsupported type.
    OSError
        If a file cannot be read, or the checkpoint cannot be written.
    ModuleNotFoundError
        If an optional dependency of the file's format is not installed.

    Notes
    -----
    The defaults of `delimiter`, `decimal`, `header`, `date_order`, `sheet`, `variables` and
    `index_base` are detected from the file.

    Examples
    --------
    >>> table = {"size": range(60), "price": [2.5 * size for size in range(60)]}
    >>> model, report = cbp.train(table, target="price", hidden=[16])
    >>> report.task, report.columns
    ('regression', {'size': 'number'})
    """
    settings = make_fit_settings(  # validates them before the table is read
        members=members,
        hidden=hidden,
        activation=activation,
        loss=loss,
        quantile=quantile,
        l2=l2,
        solver=solver,
        seed=seed,
        n_threads=n_threads,
        options=options,
    )
    task = _resolve_task(task, loss)
    read_options = ReadOptions(
        delimiter=delimiter,
        decimal=decimal,
        header=header,
        encoding=encoding,
        date_order=date_order,
        missing=list(dict.fromkeys(str(value).strip() for value in _to_list(missing))),
        sheet=sheet,
        variables=variables.split(",") if isinstance(variables, str) else variables,
        index_base=index_base,
        n_threads=settings.n_threads,
    )
    prepared = prepare_data(
        data,
        read_options,
        targets=_to_list(target),
        task=task,
        ignore=_to_list(ignore),
        categorical=_to_list(categorical),
        numeric=_to_list(numeric),
        weight=weight,
        test=test,
        holdout=check_number(holdout, "holdout", 0, 1),
        seed=settings.seed,
        for_ensemble=settings.is_ensemble,
    )
    fitted = fit_model(prepared, settings)
    return fitted.model, _make_report(fitted, prepared, settings)


def _make_report(fitted: FittedModel, data: PreparedData, settings: FitSettings) -> Report:
    (model, standardized_model, result), target = fitted, data.target
    evaluation = evaluate_model(standardized_model, data, settings.n_threads)
    return Report(
        task="regression" if target.classes is None else "classification",
        task_reason=target.task_reason,
        target=target.names[0] if len(target.names) == 1 else target.names,
        weight=data.weight_name,
        columns={column["name"]: column["type"] for column in data.preparation["columns"]},
        classes=None if target.classes is None else target.classes.tolist(),
        metric="r2" if target.classes is None else "accuracy",
        score=evaluation.score,
        baseline=evaluation.baseline,
        metrics=evaluation.metrics,
        baseline_metrics=evaluation.baseline_metrics,
        training_rows=len(data.training.y),
        validation_rows=0 if data.validation is None else len(data.validation.y),
        held_out_rows=len(evaluation.actual),
        model_type="ensemble" if data.for_ensemble else "network",
        members=model.member_count,
        layers=list(result.net.sizes),
        activation=list(result.net.activation),
        loss=result.net.loss,
        l2=result.l2,
        solver=result.solver,
        seed=settings.seed,
        iterations=result.iteration_count,
        message=result.message,
        interrupted=result.interrupted,
        notes=data.notes,
        history=result.history,
        actual=evaluation.actual,
        predicted=evaluation.predicted,
        _importance=defer_importance(standardized_model, data, settings),
    )


def _to_list(values: Any) -> list[Any]:
    if values is None:
        return []
    is_scalar = isinstance(values, str) or not isinstance(values, Iterable)
    return [values] if is_scalar else list(values)


def _resolve_task(task: str | None, loss: str | None) -> str | None:
    """Return the task that the arguments imply, or None to infer it from the target."""
    task = None if task is None else check_choice(task, "task", TASKS)
    if loss is None:
        return task
    implied_task = "classification" if LOSS_TABLE[loss].is_classification else "regression"
    if task not in (None, implied_task):
        raise ValueError(f"the {loss} loss is for {implied_task}, not {task}")
    return implied_task
