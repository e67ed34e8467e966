"""The output formats of `cbp predict`."""

import contextlib
import csv
import gzip
import io
import json
import re
import sys
from collections.abc import Iterable
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from cbp._model import Model
from cbp._util._arrays import Array
from cbp._util._atomic import atomic_write
from cbp._util._text import encode_utf8, format_labels

__all__ = ["OutputFormat", "Predictions", "choose_output_format", "write_predictions"]

# Text that starts like a spreadsheet formula, but is a number or has operators only.
_NOT_A_FORMULA = re.compile(r"[+-]?(\d++[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?%?|[-+/]+|[=@]", re.ASCII)
_BLOCK_CELLS = 100_000
_NUMERIC_KINDS = "biuf"


class OutputFormat(NamedTuple):
    suffix: str  # without .gz; any other than .json, .npz, .mat and .tsv means CSV
    is_gzip: bool


class Predictions(NamedTuple):
    values: Array  # as `Model.predict` returns them
    probabilities: Array | None
    bounds: Array | None  # the lower and the upper bounds, each with the shape of `values`


def choose_output_format(path: str | None, *, force_json: bool) -> OutputFormat:
    """Return the format that the suffix of `path` implies. None is standard output."""
    from cbp._formats._export import get_suffix

    name = path or ""
    is_gzip = get_suffix(name) == ".gz"
    suffix = get_suffix(name[: -len(".gz")] if is_gzip else name)
    if suffix in (".parquet", ".xlsx") or (is_gzip and suffix in (".npz", ".mat")):
        raise ValueError(f"cannot write {path}: choose .csv, .tsv, .json, .npz or .mat")
    return OutputFormat(".json" if force_json else suffix, is_gzip)


def write_predictions(
    path: str | None, output_format: OutputFormat, model: Model, predictions: Predictions
) -> None:
    values, probabilities, bounds = predictions
    extra_arrays = {}
    if probabilities is not None and model.classes is not None:
        extra_arrays = {"classes": model.classes, "probabilities": probabilities}
    if bounds is not None:
        extra_arrays = {"lower": bounds[0], "upper": bounds[1]}
    with contextlib.ExitStack() as stack:
        file: Any = stack.enter_context(atomic_write(path)) if path else sys.stdout.buffer
        if output_format.is_gzip:
            file = stack.enter_context(gzip.GzipFile("", "wb", fileobj=file, mtime=0))
        match output_format.suffix:
            case ".json":
                _write_json(file, {"predictions": values, **extra_arrays})
            case ".npz":
                _write_npz(file, {"y": values, **extra_arrays})
            case ".mat":
                _write_mat(file, {"y": values, **extra_arrays})
            case suffix:
                delimiter = "\t" if suffix == ".tsv" else ","
                _write_csv(file, _make_header(model, predictions), predictions, delimiter)


def _write_json(file: BinaryIO, arrays: dict[str, Array]) -> None:
    lists = {name: array.tolist() for name, array in arrays.items()}
    file.write(json.dumps(lists, default=str).encode() + b"\n")


def _write_npz(file: BinaryIO, arrays: dict[str, Array]) -> None:
    """Object arrays become text, because NumPy would pickle them."""
    converted: dict[str, Any] = {
        name: array.astype(str) if array.dtype == object else array
        for name, array in arrays.items()
    }
    np.savez(file, **converted)


def _write_mat(file: BinaryIO, arrays: dict[str, Array]) -> None:
    """Numbers become doubles, and labels a cell array, as is conventional in Octave."""
    from cbp._formats._mat import write_variables

    variables = {
        name: array.astype(float) if array.dtype.kind in _NUMERIC_KINDS else format_labels(array)
        for name, array in arrays.items()
    }
    write_variables(file, variables, columns=True)


def _make_header(model: Model, predictions: Predictions) -> list[str]:
    labels = [] if model.classes is None else format_labels(model.classes)
    has_names = len(model.target_names) > 1 or (model.preparation and model.preparation["named"])
    header = list(model.target_names if has_names else ()) or ["prediction"]
    values = predictions.values
    if values.ndim == 2 and len(header) != (output_count := values.shape[1]):
        header = list(labels) or [f"{header[0]}_{index + 1}" for index in range(output_count)]
    if predictions.bounds is not None:
        header += [f"{name}_{bound}" for bound in ("lower", "upper") for name in header]
    if predictions.probabilities is not None:
        header += [f"probability_{label}" for label in labels]
    return header


def _write_csv(file: BinaryIO, header: list[str], predictions: Predictions, delimiter: str) -> None:
    def write_rows(rows: Iterable[Iterable[object]]) -> None:
        text = io.StringIO()
        csv.writer(text, delimiter=delimiter, lineterminator="\n").writerows(rows)
        file.write(encode_utf8(text.getvalue()))

    write_rows([map(_escape_formula, header)])
    block_size = 1 + _BLOCK_CELLS // len(header)
    values, probabilities, bounds = predictions
    for start in range(0, len(values), block_size):
        block = slice(start, start + block_size)
        if values.dtype.kind in _NUMERIC_KINDS:
            columns = np.atleast_2d(values[block].T).tolist()
        else:
            columns = [map(_escape_formula, format_labels(values[block]))]
        for bound in () if bounds is None else bounds:
            columns += np.atleast_2d(bound[block].T).tolist()
        if probabilities is not None:
            columns += probabilities[block].T.tolist()
        write_rows(zip(*columns, strict=True))


def _escape_formula(text: str) -> str:
    """Prefix an apostrophe if a spreadsheet would evaluate the text as a formula."""
    has_formula_prefix = text.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{text}" if has_formula_prefix and not _NOT_A_FORMULA.fullmatch(text) else text
