"""Entry points for prediction: from a data frame or a file to a model's unscaled inputs."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cbp._schema import Preparation
from cbp._tables._convert import build_inputs, convert_table, has_numeric_categories
from cbp._tables._match import match_columns
from cbp._tables._options import ReadOptions
from cbp._tables._source import open_table
from cbp._util._arrays import Array

_BLOCK_VALUES = 1 << 22  # inputs per block; one-hot inputs can be far larger than the table
_PACKAGE_DIRECTORY = str(Path(__file__).parents[1])


class InputSpec(NamedTuple):
    """What a model stores about its inputs. `preparation` is None unless `cbp.train` made it."""

    preparation: Preparation | None
    input_count: int
    feature_names: Sequence[str] | None
    target_names: Sequence[str]


def convert_to_inputs(frame: Any, spec: InputSpec) -> Array:
    """Return the unscaled float64 inputs for a data frame, a dict or a list of dicts.

    Unseen categories and filled values are reported as warnings.
    """
    preparation = spec.preparation or _make_numeric_schema(spec)
    with open_table(frame, ReadOptions(missing=preparation.get("missing", ()))) as table:
        match_columns(table, preparation, _get_target_names(spec), spec.input_count)
        columns = convert_table(table, preparation["columns"])
    for note in table.notes:
        warnings.warn(note, skip_file_prefixes=(_PACKAGE_DIRECTORY,))
    return build_inputs(table, columns, range(table.row_count))


def read_input_blocks(
    data: Any, spec: InputSpec, options: ReadOptions, *, allow_sparse: bool
) -> tuple[Iterator[Any], list[str]]:
    """Read a file, and return its unscaled inputs in at least one block of rows, and the notes.

    With `allow_sparse`, a LIBSVM file stays a CSR matrix for a model without a stored schema.
    """
    preparation = spec.preparation or _make_numeric_schema(spec)
    options = replace(
        options,
        missing=[*preparation.get("missing", ()), *options.missing],
        expected_names=preparation["layout"],
        keep_text=has_numeric_categories(preparation["columns"]),
        known_categories=frozenset(
            text for column in preparation["columns"] for text in column.get("categories", ())
        ),
    )
    with open_table(data, options) as table:
        if table.sparse is not None and spec.preparation is None and allow_sparse:
            preparation["columns"] = []
        match_columns(table, preparation, _get_target_names(spec), spec.input_count)
        columns = convert_table(table, preparation["columns"])
    if not columns:
        return iter([table.sparse]), table.notes
    rows, block_size = range(table.row_count), max(1, _BLOCK_VALUES // spec.input_count)
    blocks = (
        build_inputs(table, columns, rows[start : start + block_size])
        for start in range(0, max(table.row_count, 1), block_size)
    )
    return blocks, table.notes


def _get_target_names(spec: InputSpec) -> list[str]:
    return list(spec.target_names) or ["the target"]


def _make_numeric_schema(spec: InputSpec) -> Preparation:
    """Return the schema of a model that stores none: plain numbers, without fill values."""
    names = spec.feature_names or [f"x{index + 1}" for index in range(spec.input_count)]
    return {
        "columns": [
            {"name": name, "type": "number", "fill": np.nan, "magnitude": np.inf} for name in names
        ],
        "layout": [*names, *_get_target_names(spec)],
        "named": spec.feature_names is not None,
        "first_index": None,
    }
