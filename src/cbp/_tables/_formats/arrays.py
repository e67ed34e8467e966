"""Files that store an input matrix and its targets: NumPy's, Octave's, MATLAB's and FANN's."""

import math
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa

from cbp._formats._mat import Variable, read_variables
from cbp._tables._cells import Cells
from cbp._tables._formats.frames import to_cells
from cbp._tables._limits import check_archive, check_column_count, check_decompressed_size
from cbp._tables._messages import format_list
from cbp._tables._options import ReadOptions
from cbp._tables._table import Table
from cbp._util._arrays import Array
from cbp._util._npz import report_corruption

# A name such as "X_train" has a split, and a stem that identifies the array.
_SPLIT = re.compile(r"(?i)(train|test|val)(?:ing|id(?:ation)?)?")
_INPUT_STEM = re.compile(r"(?i)x|data|features?|inputs?|images?|fea")
_TARGET_STEM = re.compile(r"(?i)y|labels?|targets?|outputs?|class(es)?|gnd")


def read_npz(path: Path, options: ReadOptions) -> Table:
    check_archive(path)
    with report_corruption(), np.load(path, allow_pickle=False) as archive:
        variables = {name: Variable.from_value(name, archive[name]) for name in archive}
    return _read_selected_variables(path, variables, options)


def read_mat(path: Path, options: ReadOptions) -> Table:
    with open(path, "rb") as file:
        return _read_selected_variables(path, read_variables(file), options)


def try_read_fann(path: Path, lines: list[str]) -> Table | None:
    """Read a FANN data file, whose first `lines` are given. Return None for any other file.

    It has a line of three counts, and then each row's inputs and outputs.
    """
    if len(lines) < 3 or not re.fullmatch(r"\d{1,10}\s+\d{1,6}\s+\d{1,6}", lines[0]):
        return None
    row_count, input_count, output_count = map(int, lines[0].split())
    widths = [len(line.split()) for line in lines[1:] if line][:2]
    if widths not in ([input_count, output_count], 2 * [input_count + output_count]):
        return None
    values = path.read_bytes().split()[3:]
    if len(values) != row_count * (input_count + output_count):
        if widths == [3, 3]:  # an ordinary table of three columns
            return None
        raise ValueError(
            f"it is a FANN data file, but does not contain the {row_count} rows that it declares"
        )
    rows = np.array(values, np.float64).reshape(row_count, -1)
    return _make_table(rows[:, :input_count], rows[:, input_count:])


def split_matrix(X: Array, indices: Iterable[int]) -> dict[str, Cells]:
    """Return the columns of `X`, named x1, x2 and so on by `indices`."""
    check_column_count(X.shape[1])
    dtype = np.float32 if X.dtype == np.float16 else X.dtype.newbyteorder("=")
    columns = np.asarray(X.T, np.uint8 if X.dtype.kind == "b" else dtype, order="C")
    return {
        f"x{index}": pa.chunked_array([values])
        for index, values in zip(indices, columns, strict=True)
    }


def _read_selected_variables(
    path: Path, variables: Mapping[str, Variable], options: ReadOptions
) -> Table:
    names = (
        list(options.variables)
        or _choose_variables_by_name(variables, is_test_set=options.is_test_set)
        or _choose_variables_by_shape(variables)
    )
    if not names or len(names) > 2 or not set(names) <= set(variables):
        descriptions = [
            f"{name} ({' x '.join(map(str, variable.shape))})"
            for name, variable in variables.items()
        ]
        raise ValueError(
            f"it contains {format_list(descriptions, 12)}: name the inputs and the targets, "
            "as in --variables X,y"
        )
    X = _read_variable(path, variables[names[0]], allow_text=False)
    y = _read_variable(path, variables[names[1]], allow_text=True) if len(names) == 2 else None
    table = _make_table(X, y)
    if [name.lower() for name in names] not in (["x"], ["x", "y"]):
        table.notes.append(f"Read the variables {' and '.join(names)}.")
    return table


def _read_variable(path: Path, variable: Variable, *, allow_text: bool) -> Array:
    if variable.kind != "sparse":
        check_decompressed_size(path, _count_elements(variable))
    if allow_text and variable.kind in ("char", "cell"):
        return np.array(variable.read_texts(), object)
    return variable.read_numbers()


def _count_elements(variable: Variable) -> int:
    return math.prod(variable.shape)


def _choose_variables_by_name(names: Iterable[str], *, is_test_set: bool) -> list[str]:
    """Return the conventional names of the inputs and of any targets, or an empty list."""
    inputs_by_split: dict[str, str] = {}
    targets_by_split: dict[str, str] = {}
    for name in sorted(names):
        split_name = match[1].lower() if (match := _SPLIT.search(name)) else ""
        stem = _SPLIT.sub("", name).strip("_")
        if _INPUT_STEM.fullmatch(stem):
            inputs_by_split.setdefault(split_name, name)
        elif _TARGET_STEM.fullmatch(stem):
            targets_by_split.setdefault(split_name, name)
    for split_name in ("test", "", "val", "train") if is_test_set else ("", "train", "test"):
        if input_name := inputs_by_split.get(split_name):
            target_name = targets_by_split.get(split_name)
            return [input_name, target_name] if target_name else [input_name]
    return []


def _choose_variables_by_shape(variables: Mapping[str, Variable]) -> list[str]:
    """Return the only matrix and any vector with one value per row, or an empty list."""
    arrays = [variable for variable in variables.values() if _count_elements(variable) > 1]
    match sorted(arrays, key=_count_elements, reverse=True):
        case [X] if X.shape[0] > 1:
            return [X.name]
        case [X, y] if X.shape[0] == _count_elements(y) < _count_elements(X):
            return [X.name, y.name]
    return []


def _make_table(X: Array, y: Array | None) -> Table:
    if X.ndim not in (1, 2) or X.dtype.kind not in "fiub":
        raise ValueError(f"X must be a matrix of numbers, not {X.dtype} of shape {X.shape}")
    X = X.reshape(len(X), -1)
    features = split_matrix(X, range(1, X.shape[1] + 1))
    targets = {} if y is None else _split_targets(y, *X.shape)
    return Table(columns=features | targets, has_header=False, target_names=list(targets))


def _split_targets(y: Array, row_count: int, feature_count: int) -> dict[str, Cells]:
    if y.shape == (1, row_count):
        y = y.T
    if y.ndim not in (1, 2) or len(y) != row_count:
        hint = "; is X transposed?" if feature_count in y.shape else ""
        raise ValueError(
            f"y must have a row for each of X's {row_count} rows, not shape {y.shape}{hint}"
        )
    y = y.reshape(row_count, -1)
    if y.shape[1] > 1 and np.isin(y, (0, 1)).all() and (y.sum(axis=1) == 1).all():
        y = y.argmax(axis=1, keepdims=True) + 1  # one-hot classes
    if y.dtype.kind == "f" and (np.abs(y) < 2**53).all() and (y == y.round()).all():
        y = y.astype(np.int64)  # Octave stores integers as doubles
    check_column_count(y.shape[1])
    names = ["y"] if y.shape[1] == 1 else [f"y{index + 1}" for index in range(y.shape[1])]
    return {
        name: to_cells(np.array(values, values.dtype.newbyteorder("=")))
        for name, values in zip(names, y.T, strict=True)
    }
