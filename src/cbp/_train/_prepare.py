"""From a table to the standardized training, validation and held-out sets."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from cbp._schema import Preparation
from cbp._tables._convert import (
    ConvertedColumn,
    build_inputs,
    convert_table,
    has_numeric_categories,
)
from cbp._tables._features import infer_features
from cbp._tables._formats.libsvm import choose_features
from cbp._tables._match import match_columns
from cbp._tables._messages import format_count
from cbp._tables._options import ReadOptions
from cbp._tables._rows import drop_totals_row, drop_trailing_empty_rows, drop_unlabeled_rows
from cbp._tables._source import open_table
from cbp._tables._table import ColumnKeys, Table
from cbp._tables._target import Target, choose_target_names, convert_target, infer_target
from cbp._tables._weights import drop_zero_weight_rows, find_weight_column, read_weights
from cbp._train._split import split_rows
from cbp._util._arrays import Array, Vector

# A target value is reported if it has this share of the variance, among at least this many rows.
_OUTLIER_VARIANCE_SHARE, _MIN_ROWS_FOR_OUTLIER = 0.9, 20


class Dataset(NamedTuple):
    X: Any  # standardized: a float32 array or CSR matrix
    y: Array
    weights: Vector | None = None  # positive, with a mean of 1 in the training set


@dataclass(frozen=True, kw_only=True)
class PreparedData:
    training: Dataset
    validation: Dataset | None
    held_out: Dataset | None
    held_out_classes: Array | None  # the target's classes, then any that only the test table has
    target: Target
    preparation: Preparation
    x_mean: Vector
    x_scale: Vector
    is_constant: Array  # a mask of the inputs
    notes: list[str]
    for_ensemble: bool  # false for a sparse table, even if an ensemble was requested
    weight_name: str | None = None


def prepare_data(
    data: Any,
    options: ReadOptions,
    *,
    targets: ColumnKeys = (),
    task: str | None = None,
    ignore: ColumnKeys = (),
    categorical: ColumnKeys = (),
    numeric: ColumnKeys = (),
    weight: str | int | None = None,
    test: Any = None,
    holdout: float = 0.2,
    seed: int = 0,
    for_ensemble: bool = False,
) -> PreparedData:
    """Read a table, infer its schema and split it. `cbp.train` documents the parameters."""
    feature_keys = [*ignore, *categorical, *numeric, *([] if weight is None else [weight])]
    options = replace(
        options,
        expected_names=_list_possible_names([*targets, *feature_keys]),
        keep_text=bool(categorical) or task == "classification",
    )
    with open_table(data, options) as table:
        _drop_footer_rows(table)
        if not table.row_count:
            raise ValueError(f"{table.source_name} has no rows")
        preparation = start_schema(table, force_dense=bool(feature_keys))
        forced_types = dict.fromkeys(table.find_columns(numeric), "number")
        forced_types |= dict.fromkeys(table.find_columns(categorical), "category")

        weight_name = find_weight_column(table, weight)
        target_names = choose_target_names(table, targets, weight_name)
        is_forced_category = forced_types.get(target_names[0]) == "category"
        target, y = infer_target(table, target_names, task, is_forced_category=is_forced_category)
        y = drop_unlabeled_rows(table, y)
        weights = None if weight_name is None else read_weights(table, weight_name)
        if weights is not None and not np.ptp(y[weights > 0], axis=0).all():
            raise ValueError(
                f"a target is constant in the rows where the weight {weight_name!r} is positive: "
                "there is nothing to learn"
            )

        unused_names = {*target_names, weight_name, *table.find_columns(ignore)}
        prepared = prepare_table(
            table,
            preparation,
            target,
            y,
            weights,
            feature_names=[name for name in preparation["layout"] if name not in unused_names],
            forced_types=forced_types,
            holdout=holdout if test is None else 0,
            seed=seed,
            for_ensemble=for_ensemble,
        )
    prepared = replace(prepared, weight_name=weight_name)
    return prepared if test is None else _add_test_set(prepared, test, options)


def prepare_table(
    table: Table,
    preparation: Preparation,
    target: Target,
    y: Array,
    weights: Vector | None,
    *,
    feature_names: list[str],
    forced_types: Mapping[str, str],
    holdout: float,
    seed: int,
    for_ensemble: bool,
) -> PreparedData:
    """Split an open table whose targets are `y`, and complete `preparation` from its features."""
    for_ensemble = for_ensemble and table.sparse is None
    y, weights = drop_zero_weight_rows(table, y, weights)
    if target.classes is None:
        table.notes += _describe_target_outliers(target, y, weights)
    split = split_rows(y, holdout, seed, allow_validation=not for_ensemble)
    features = infer_features(
        table, feature_names, split.training, forced_types, y, robust=for_ensemble
    )
    preparation["columns"] = [converted.column for converted in features.columns]

    is_constant = features.scale == 0
    if is_constant.all():
        raise ValueError(f"{table.source_name} has no usable feature column: all are constant")
    if is_constant.any():
        constant_columns = format_count(int(is_constant.sum()), "constant column")
        table.notes.append(f"Set the weights of {constant_columns} to zero.")
    x_scale = np.where(is_constant, 1, features.scale)

    # One matrix holds the three sets, so that each is a view.
    X = _build_matrix(table, features.columns, (features.mean, x_scale), np.concatenate(split))

    def make_dataset(start: int, rows: Array) -> Dataset:
        row_weights = None if weights is None else weights[rows] / weights[rows].mean()
        return Dataset(X[start : start + len(rows)], y[rows], row_weights)

    training, validation, held_out = split
    return PreparedData(
        training=make_dataset(0, training),
        validation=make_dataset(len(training), validation) if len(validation) else None,
        held_out=make_dataset(len(y) - len(held_out), held_out) if len(held_out) else None,
        held_out_classes=target.classes,
        target=target,
        preparation=preparation,
        x_mean=features.mean,
        x_scale=x_scale,
        is_constant=is_constant,
        notes=table.notes,
        for_ensemble=for_ensemble,
    )


def _describe_target_outliers(target: Target, y: Array, weights: Vector | None) -> list[str]:
    """Return a note for each target whose variance is dominated by one row."""
    if len(y) < _MIN_ROWS_FOR_OUTLIER:
        return []
    row_weights = np.ones(len(y)) if weights is None else weights / weights.max()
    notes = []
    for name, values in zip(target.names or ["y"] * y.shape[1], y.T, strict=True):
        squares = row_weights * (values - np.average(values, weights=row_weights)) ** 2
        if squares.max() > _OUTLIER_VARIANCE_SHARE * squares.sum():
            notes.append(
                f"One value of the target {name!r}, {values[squares.argmax()]:g}, accounts for "
                f"{squares.max() / squares.sum():.0%} of its variance, so it can dominate the fit "
                "and the scores. If it is an error, correct it or remove its row."
            )
    return notes


def _list_possible_names(keys: ColumnKeys) -> list[str]:
    """Return each string key and its comma-separated parts."""
    names = [key for key in keys if isinstance(key, str)]
    return [*names, *(part for name in names for part in name.split(",") if part.strip())]


def _drop_footer_rows(table: Table) -> None:
    drop_trailing_empty_rows(table)
    drop_totals_row(table)


def start_schema(table: Table, *, force_dense: bool = False) -> Preparation:
    """Return the schema of a training table, with `columns` still empty."""
    preparation: Preparation = {
        "columns": [],
        "layout": [],
        "named": table.has_header,
        "first_index": None,
    }
    if table.sparse is not None:
        choose_features(table, preparation, force_dense=force_dense)
    preparation["layout"] = table.list_used_columns()
    if table.options.missing:
        preparation["missing"] = list(table.options.missing)
    return preparation


def _build_matrix(
    table: Table, columns: list[ConvertedColumn], scaling: tuple[Vector, Vector], order: Array
) -> Any:
    """Return the standardized inputs. `order` is a permutation of the table's rows."""
    if columns:
        output_indices = np.empty_like(order)
        output_indices[order] = np.arange(len(order))
        return build_inputs(table, columns, range(len(order)), scaling, output_indices)
    X, (_, scale) = table.sparse[order], scaling
    X.data = (X.data / scale[X.indices]).astype(np.float32)
    return X


def _add_test_set(prepared: PreparedData, test: Any, options: ReadOptions) -> PreparedData:
    """Convert the table `test` by the training schema, and make it the held-out set."""
    preparation, target, weight_name = prepared.preparation, prepared.target, prepared.weight_name
    options = replace(
        options,
        expected_names=preparation["layout"],
        keep_text=target.classes is not None or has_numeric_categories(preparation["columns"]),
        is_test_set=True,
    )
    with open_table(test, options) as table:
        _drop_footer_rows(table)
        match_columns(table, preparation, target.names, len(prepared.x_mean), weight_name)
        y, classes = convert_target(table, target)
        y = drop_unlabeled_rows(table, y)
        weights = None
        if weight_name is not None and weight_name in table.columns:
            y, weights = drop_zero_weight_rows(table, y, read_weights(table, weight_name))
        elif weight_name is not None:
            table.notes.append(
                f"The scores are unweighted, because {table.source_name} lacks {weight_name!r}."
            )
        columns = convert_table(table, preparation["columns"])
    X = _build_matrix(table, columns, (prepared.x_mean, prepared.x_scale), np.arange(len(y)))
    notes = prepared.notes + table.notes
    return replace(prepared, held_out=Dataset(X, y, weights), held_out_classes=classes, notes=notes)
