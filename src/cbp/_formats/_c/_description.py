"""The comments and arrays that describe a model's inputs and outputs in C source.

`p` is the prefix of the file's identifiers.
"""

import textwrap
from collections.abc import Iterable, Iterator

import numpy as np

from cbp._formats._c._literals import format_numbers, format_strings
from cbp._formats._record import ModelRecord
from cbp._schema import CYCLE_DAYS, Input, list_inputs
from cbp._util._text import format_labels

__all__ = ["describe_inputs", "describe_outputs", "format_paragraphs", "generate_name_arrays"]


def format_paragraphs(paragraphs: Iterable[str]) -> str:
    """Return the inner lines of a block comment."""
    return "\n".join(f" * {line}" for text in paragraphs for line in textwrap.wrap(text, 95))


def describe_inputs(model: ModelRecord, p: str, size: str) -> list[str]:
    """Return the paragraphs on `x`. `size` says how many values it holds."""
    order = "the training data's columns" if model.feature_names is None else f"{p}_input_names"
    return [
        f"x holds {size}, in the order of {order}. They are in the data's own units: do not scale "
        "them, or add a column of ones.",
        *_describe_table_inputs(model, p),
    ]


def describe_outputs(model: ModelRecord, p: str) -> str:
    """Return a phrase for one row of outputs."""
    if model.classes is None:
        return "the predictions, in the target's own units"
    suffix = ", which applies if it is above 0.5" if model.multilabel else ""
    return f"the probability of each of {p}_labels{suffix}"


def _describe_table_inputs(model: ModelRecord, p: str) -> list[str]:
    """Return a paragraph on how a table's columns become the inputs, if the model has a schema."""
    if model.preparation is None or not model.preparation["columns"]:
        return []
    paragraph = (
        f"Input j comes from the column {p}_input_columns[j], encoded as {p}_input_kinds[j]. A "
        f"category is 1 if the column holds the text {p}_input_values[j], and otherwise 0. "
        "A number is itself, a percent its fraction, a boolean 0 or 1, a date its days since "
        "1970-01-01 UTC, and a time its fraction of a day. A sin or cos is that function of "
        f"2 pi days / {p}_input_periods[j]. For a missing value, give {p}_input_fills[j]."
    )
    if any(item.kind == "missing" for item in list_inputs(model.preparation)):
        paragraph += (
            ' An input of the kind "missing" is 1 if the value of its column is missing, and '
            "otherwise 0."
        )
    return [paragraph]


def generate_name_arrays(model: ModelRecord, p: str) -> Iterator[str]:
    """Yield the arrays of the feature names, the table schema, the target names and the labels."""
    if model.feature_names is not None:
        yield from format_strings(f"{p}_input_name", model.feature_names)
    if model.preparation is not None and (inputs := list(list_inputs(model.preparation))):
        yield from _format_input_schema(inputs, p)
    if model.target_names:
        yield from format_strings(f"{p}_target_name", model.target_names)
    if model.classes is not None:
        yield from format_strings(f"{p}_label", format_labels(model.classes))


def _format_input_schema(inputs: list[Input], p: str) -> Iterator[str]:
    """Yield the arrays that describe how a table's columns become the inputs."""
    yield from format_strings(f"{p}_input_column", (item.column["name"] for item in inputs))
    categories = (item.detail if item.kind == "category" else "" for item in inputs)
    yield from format_strings(f"{p}_input_value", categories)
    kinds = (item.column["type"] if item.kind == "value" else item.kind for item in inputs)
    yield from format_strings(f"{p}_input_kind", kinds)
    fills = [
        item.column["fill"] if item.kind == "value" else int(item.kind == "missing")
        for item in inputs
    ]
    yield format_numbers(f"double {p}_input_fills", np.array(fills, np.float64))
    periods = [CYCLE_DAYS[item.detail] if item.kind in ("sin", "cos") else 0 for item in inputs]
    if any(periods):
        yield format_numbers(f"double {p}_input_periods", np.array(periods, np.float64))
