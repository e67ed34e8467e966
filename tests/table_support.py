"""Helpers for the tests of tables and of `cbp.train`."""

import csv
import io
from pathlib import Path

import numpy as np

import cbp
from cbp._cli import main
from cbp._tables import ReadOptions
from cbp._tables._convert import convert_column
from cbp._tables._infer import infer_column
from cbp._tables._source import open_table
from cbp._train._prepare import prepare_data

QUICK_OPTIONS = {"hidden": [4], "l2": 0.1, "max_iter": 30}
QUICK_ENSEMBLE_OPTIONS = {"members": 2, "hidden": [16], "max_iter": 30}
X = np.random.default_rng(0).uniform(0, 9, (60, 3)).round(2)
Y = 1 + (X[:, 0] > 4)
DOSES = np.random.default_rng(0).uniform(0, 9, 120).round(2)


def make_tree_rows(labels=("oak", "elm")):
    """Return a header and 60 rows, in which the width determines the label."""
    rng = np.random.default_rng(0)
    rows = [["width", "mass", "región", "kind"]]
    for index in range(60):
        class_index = index % len(labels)
        width, mass = 5 * class_index + rng.random(), rng.random()
        region = ("NA", "EU", "007")[index // 7 % 3]
        rows.append([f"{width:.2f}", f"{mass:.2f}", region, labels[class_index]])
    return rows


def format_csv(rows):
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue()


def write_csv(content, name="data.csv"):
    """Write text or a list of rows, and return the file's name."""
    Path(name).write_bytes((content if isinstance(content, str) else format_csv(content)).encode())
    return name


def write_lines(lines, name="data.csv"):
    Path(name).write_bytes("".join(f"{line}\n" for line in lines).encode())
    return name


def write_column(cells, delimiter="\t", name="x"):
    """Write the cells beside a column of integers, which gives no evidence of the notation."""
    return write_lines(
        f"{cell}{delimiter}{index or 'y'}" for index, cell in enumerate([name, *cells])
    )


def infer_cells(cells, delimiter="\t", name="x", **options):
    """Return the `InferredColumn` or `ExcludedColumn` of a column of these cells."""
    with open_table(
        write_column(cells, delimiter, name), ReadOptions(header=True, **options)
    ) as table:
        return infer_column(table, name, np.arange(table.row_count), None)


def convert_cells(column, cells, delimiter="\t"):
    with open_table(write_column(cells, delimiter), ReadOptions(header=True)) as table:
        return convert_column(table, column)


def train_quickly(data, **options):
    return cbp.train(data, **QUICK_OPTIONS | options)


def read_columns(lines, **options):
    """Return the cells of a file with these lines, before inference."""
    with open_table(write_lines(lines), ReadOptions(keep_text=True, **options)) as table:
        return {name: cells.to_pylist() for name, cells in table.columns.items()}


def count_rows(path, **options):
    prepared = prepare_data(path, ReadOptions(**options))
    return len(prepared.training.y) + len(prepared.held_out.y)


def run_command(capsys, line, expected_status=0):
    """Run `cbp` with the arguments in `line`, and return its standard output and error."""
    assert main(line.split()) == expected_status, capsys.readouterr().err
    return capsys.readouterr()
