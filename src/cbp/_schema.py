"""The schema that a model stores, in JSON types: how a table's columns become its inputs."""

import copy
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, NotRequired, TypedDict, TypeGuard

import numpy as np

from cbp._util._arrays import Array

#: The period of each cycle of a date column, in days.
CYCLE_DAYS = {"day": 1.0, "week": 7.0, "year": 365.2425}


class Column(TypedDict):
    """How one column is converted. The keys are part of the model file format."""

    name: str
    type: str  # "number", "percent", "boolean", "date", "time" or "category"
    # Of a category column:
    categories: NotRequired[list[str]]  # one for each input
    nullable: NotRequired[bool]  # present if training had empty cells
    # Of every other column:
    fill: NotRequired[float]  # replaces a missing value
    indicator: NotRequired[bool]  # present if a last input is 1 for a missing value, and else 0
    # Of a number, percent or boolean column:
    magnitude: NotRequired[float]  # the largest in training; absent in format version 1
    decimal: NotRequired[str]  # the decimal mark in training
    thousands: NotRequired[bool]  # present if training had thousands separators
    # Of a date or time column:
    cycles: NotRequired[list[str]]  # keys of CYCLE_DAYS; each adds a sine and a cosine input
    order: NotRequired[str]  # "dmy" or "mdy"


class Preparation(TypedDict):
    """How a table is converted. The keys are part of the model file format."""

    columns: list[Column]  # in the order of the inputs; empty for sparse rows
    layout: list[str]  # every column of the training table, for matching by position
    named: bool  # whether the training table had a header
    first_index: int | None  # the index base, if the training table was a LIBSVM file
    indices: NotRequired[list[int]]  # of its features, minus `first_index`; by default 0, 1, ...
    missing: NotRequired[list[str]]  # the user's markers of a missing value


class Input(NamedTuple):
    """One input of the network."""

    column: Column
    kind: str  # "value", "category", "sin", "cos" or "missing"
    detail: str  # the category or the cycle


def count_inputs(column: Column) -> int:
    if "categories" in column:
        return len(column["categories"])
    return 1 + 2 * len(column.get("cycles", ())) + ("indicator" in column)


def list_inputs(preparation: Preparation) -> Iterator[Input]:
    """Yield the network's inputs in order."""
    for column in preparation["columns"]:
        if "categories" in column:
            yield from (Input(column, "category", category) for category in column["categories"])
            continue
        yield Input(column, "value", "")
        for cycle in column.get("cycles", ()):
            yield Input(column, "sin", cycle)
            yield Input(column, "cos", cycle)
        if "indicator" in column:
            yield Input(column, "missing", "")


def make_input_names(preparation: Preparation) -> list[str] | None:
    """Return any unique names, such as "age", "age:missing", "island=Dream" or "date:sin(year)"."""
    if not preparation["columns"] and "indices" in preparation:
        base = preparation["first_index"] or 0
        return [f"x{base + index}" for index in preparation["indices"]]
    names: dict[str, None] = {}
    for column, kind, detail in list_inputs(preparation):
        name = column["name"]
        if kind == "category":
            name += f"={detail}"
        elif kind == "missing":
            name += ":missing"
        elif kind != "value":
            name += f":{kind}({detail})"
        while name in names:
            name += "'"
        names[name] = None
    return list(names) or None


def select_features(X: Any, indices: Array) -> Any:
    """Return the columns of a CSR matrix at the ascending `indices`, which may exceed its width."""
    import scipy.sparse

    new_indices = np.searchsorted(indices, X.indices)
    is_selected = indices.take(new_indices, mode="clip") == X.indices
    row_offsets = np.concatenate([[0], is_selected.cumsum()])[X.indptr]
    return scipy.sparse.csr_array(
        (X.data[is_selected], new_indices[is_selected], row_offsets), (X.shape[0], len(indices))
    )


def check_preparation(preparation: object, n_inputs: int) -> Preparation | None:
    """Return a copy in the current format, if it is well formed and produces `n_inputs` inputs."""
    if preparation is None:
        return None
    schema = copy.deepcopy(preparation)
    _migrate_version_1(schema)
    if not _is_preparation(schema):
        raise ValueError("preparation is malformed, or needs a newer cbp")
    names = [column["name"] for column in schema["columns"]]
    if not _is_unique_strings(names) or not set(names) <= set(schema["layout"]):
        raise ValueError("preparation must list each column once, and in its layout too")
    input_count = sum(map(count_inputs, schema["columns"])) or len(schema.get("indices", ()))
    if input_count not in (0, n_inputs):
        raise ValueError(
            f"preparation makes {input_count} inputs, but the network takes {n_inputs}"
        )
    return schema


def _migrate_version_1(schema: object) -> None:
    """Add each column's `type`. Format version 1 had only numbers and categories."""
    match schema:
        case {"columns": list(columns)}:
            for column in columns:
                if isinstance(column, dict):
                    column.setdefault("type", "category" if "categories" in column else "number")


def _is_preparation(schema: object) -> TypeGuard[Preparation]:
    match schema:
        case {
            "columns": list(columns),
            "layout": layout,
            "named": bool(),
            "first_index": int(0 | 1) | None,
            **optional,
        }:
            return (
                _is_unique_strings(layout)
                and _are_valid_fields(optional, _PREPARATION_FIELDS)
                and all(map(_is_column, columns))
            )
    return False


def _is_column(column: object) -> bool:
    match column:
        case {"name": str(), "type": "category", "categories": list([_, *_]) as texts, **optional}:
            return optional in ({}, {"nullable": True}) and _is_unique_strings(texts)
        case {"name": str(), "type": "number" | "percent" | "boolean", "fill": fill, **optional}:
            return _is_finite(fill) and _are_valid_fields(optional, _NUMBER_FIELDS)
        case {"name": str(), "type": "date" | "time", "fill": fill, **optional}:
            return _is_finite(fill) and _are_valid_fields(optional, _DATE_FIELDS)
    return False


def _are_valid_fields(fields: Mapping[Any, Any], validators: _Validators) -> bool:
    """An unknown field is invalid, because ignoring it could change the predictions."""
    return all(name in validators and validators[name](value) for name, value in fields.items())


def _is_finite(value: object) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)


def _is_unique_strings(values: object) -> bool:
    return (
        isinstance(values, list)
        and all(isinstance(value, str) for value in values)
        and len(set(values)) == len(values)
    )


def _is_ascending_indices(values: object) -> bool:
    return (
        isinstance(values, list)
        and len(values) > 0
        and all(type(value) is int and 0 <= value < 2**62 for value in values)
        and values == sorted(set(values))
    )


type _Validators = Mapping[str, Callable[[Any], bool]]

_PREPARATION_FIELDS: _Validators = {"indices": _is_ascending_indices, "missing": _is_unique_strings}
_NUMBER_FIELDS: _Validators = {
    "indicator": lambda flag: flag is True,
    "magnitude": _is_finite,
    "decimal": lambda mark: mark in (".", ","),
    "thousands": lambda flag: flag is True,
}
_DATE_FIELDS: _Validators = {
    "indicator": lambda flag: flag is True,
    "cycles": lambda cycles: _is_unique_strings(cycles) and set(cycles) <= set(CYCLE_DAYS),
    "order": lambda order: order in ("dmy", "mdy"),
}
