"""The target columns: their selection, the task that they imply, and their values."""

from dataclasses import dataclass, field

import numpy as np

from cbp._schema import Column
from cbp._tables._cells import is_categorical
from cbp._tables._convert import convert_column
from cbp._tables._dates import detect_temporal_type, get_declared_temporal_type
from cbp._tables._infer import (
    detect_missing_code,
    drop_missing,
    is_mostly_numeric,
    make_numeric_column,
)
from cbp._tables._labels import MAX_CLASSES, match_labels, read_labels
from cbp._tables._messages import format_list
from cbp._tables._numbers import ParsedNumbers, parse_numbers
from cbp._tables._table import ColumnKeys, Table
from cbp._tables._texts import MISSING_MARKERS
from cbp._util._arrays import Array, Vector

TASKS = ("classification", "regression")
_MAX_INTEGER_CLASSES = 30  # more distinct integers imply regression
_MIN_SCALE_VALUES = 11  # fewer distinct integers are classes, whatever their counts
_MIN_SCALE_AUTOCORRELATION = 0.4
_SPECIFIED = "as specified"


@dataclass(frozen=True)
class Target:
    """The schema of the targets.

    Their values `y` are a vector of indices into `classes` or, for regression and multilabel
    classification, a matrix with one column for each of `columns`. NaN marks a missing value.
    """

    names: list[str]
    task_reason: str
    classes: Array | None = None
    columns: list[Column] = field(default_factory=list)
    multilabel: bool = False


def choose_target_names(table: Table, keys: ColumnKeys, weight_name: str | None) -> list[str]:
    """Return the columns that `keys` select, or the format's targets, or the last column.

    The last column is chosen among those other than `weight_name`.
    """
    names = table.list_used_columns()
    if len(names) < 2 and table.sparse is None:
        raise ValueError(
            f"{table.source_name} has a single column, but training needs features and a target; "
            "if there are more, give --delimiter"
        )
    if not keys and table.target_names == []:
        raise ValueError(f"{table.source_name} has no y: add it, or choose a column with --target")
    candidates = [name for name in names if name != weight_name]
    target_names = table.find_columns(keys) or table.target_names or candidates[-1:]
    if weight_name in target_names:
        raise ValueError(f"{weight_name!r} cannot be both the target and the weight")
    return target_names


def infer_target(
    table: Table, names: list[str], task: str | None, *, is_forced_category: bool
) -> tuple[Target, Array]:
    """Return the targets' schema and `y`. A `task` of None is inferred.

    With `is_forced_category`, every text in a single target is a class, even NA.
    """
    if len(names) > 1:
        return _infer_multiple_targets(table, names, task)
    (name,) = names
    cells, numbers = table.columns[name], parse_numbers(table, name)
    is_temporal = get_declared_temporal_type(cells) or (
        numbers.texts is not None and detect_temporal_type(numbers.texts)
    )
    if is_temporal and task != "classification":
        raise ValueError(
            f"the target {name!r} contains dates or times: choose another with --target"
        )

    reason = _SPECIFIED
    if task is None and (is_forced_category or is_categorical(cells)):
        reason = "it is declared as categorical"
    elif task is None and not is_mostly_numeric(numbers):
        reason = "it contains text"
    elif task != "classification":
        column, present = _check_numeric_target(table, name, numbers, "give --task classification")
        if task is None:
            task, reason = _infer_numeric_task(column, present)
        if task == "regression":
            _report_missing_code(table, name, present)
            return Target(names, reason, columns=[column]), numbers.values[:, None]

    y, classes = read_labels(table, name, numbers, MISSING_MARKERS if is_forced_category else ())
    _check_class_counts(table, name, y, classes)
    return Target(names, reason, classes), y


def convert_target(table: Table, target: Target) -> tuple[Array, Array | None]:
    """Return a test table's `y`, and the classes followed by any that training did not have."""
    for name in target.names:
        if name not in table.columns:
            raise ValueError(f"{table.source_name} lacks the target, {name!r}")
    if target.classes is None or target.multilabel:
        y = np.column_stack([convert_column(table, column) for column in target.columns])
        return y, target.classes
    return match_labels(table, target.names[0], target.classes)


def _infer_numeric_task(column: Column, values: Vector) -> tuple[str, str]:
    """Return the task for a target of numbers or booleans, and the reason."""
    if column["type"] == "boolean":
        return "classification", "it contains booleans"
    if (values[:1000] % 1).any() or (values % 1).any():  # the first test usually decides
        return "regression", "it contains non-integers"
    _, counts = np.unique(values, return_counts=True)
    reason = f"it contains {len(counts):,} distinct integers"
    if len(counts) > max(2, min(_MAX_INTEGER_CLASSES, len(values) // 3)):
        return "regression", reason
    if _is_scale(counts):
        return "regression", f"{reason}, distributed like a scale"
    return "classification", reason


def _is_scale(counts: Array) -> bool:
    """Return whether the row counts of ascending integers are the histogram of a quantity.

    A quantity's counts are unequal, and adjacent values have similar counts. Class codes have
    about equal counts, or counts that are unrelated to their order.
    """
    if len(counts) < _MIN_SCALE_VALUES:
        return False
    # The sampling variance of equally probable classes' counts equals their mean.
    if counts.var() <= max(1.5 * counts.mean(), (counts.mean() / 4) ** 2):
        return False
    roots = np.sqrt(counts)  # their sampling variance is independent of the count
    deviations = roots - roots.mean()
    autocorrelation = deviations[1:] @ deviations[:-1] / (deviations @ deviations)
    return bool(autocorrelation > _MIN_SCALE_AUTOCORRELATION)


def _infer_multiple_targets(
    table: Table, names: list[str], task: str | None
) -> tuple[Target, Array]:
    """Several targets are a multilabel classification if all are boolean, or else a regression."""
    hint = "train on it alone: several targets must be numbers or booleans"
    numbers = {name: parse_numbers(table, name) for name in names}
    columns, present = [], {}
    for name in names:
        column, present[name] = _check_numeric_target(table, name, numbers[name], hint)
        columns.append(column)
    y = np.column_stack([numbers[name].values for name in names])
    non_booleans = [name for name in names if not np.isin(present[name], (0, 1)).all()]
    if non_booleans and task == "classification":
        raise ValueError(
            f"multilabel classification needs boolean targets, unlike {format_list(non_booleans)}"
        )
    if non_booleans or task == "regression":
        for name in names:
            _report_missing_code(table, name, present[name])
        return Target(names, _SPECIFIED if task else "they contain numbers", columns=columns), y
    for column in columns:
        column["type"] = "boolean"
    classes = np.array(names, object)
    return Target(names, "they contain booleans", classes, columns, multilabel=True), y


def _check_numeric_target(
    table: Table, name: str, numbers: ParsedNumbers, alternative: str
) -> tuple[Column, Vector]:
    """Return the target's schema and its non-missing values. `alternative` ends any error."""
    hint = f"correct the cell, name it with --missing, or {alternative}"
    column = make_numeric_column(table, name, numbers, hint)
    present = drop_missing(numbers.values)
    if not len(present) or present.min() == present.max():
        raise _make_constant_target_error(name)
    return column, present


def _check_class_counts(table: Table, name: str, y: Vector, classes: Array) -> None:
    if len(classes) < 2:
        raise _make_constant_target_error(name)
    counts = np.bincount(y[~np.isnan(y)].astype(int))
    if len(classes) > MAX_CLASSES or 2 * (counts == 1).sum() > counts.sum():
        raise ValueError(
            f"the target {name!r} has {len(classes):,} distinct values in {counts.sum():,} rows, "
            "too many to be classes: choose another with --target"
        )
    if singletons := classes[counts == 1].tolist():
        table.notes.append(
            f"Classes with one row are trained on but not scored: {format_list(singletons)}."
        )


def _make_constant_target_error(name: str) -> ValueError:
    return ValueError(f"the target {name!r} is empty or constant: there is nothing to learn")


def _report_missing_code(table: Table, name: str, values: Vector) -> None:
    if note := detect_missing_code(name, values):
        table.notes.append(note)
