"""Every dialect and file format of a table gives the same model."""

import bz2
import csv
import datetime
import gzip
import io
import lzma
import sys
from compression import zstd
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse
from numpy.testing import assert_array_equal
from problems import get_seeds
from table_support import (
    QUICK_OPTIONS,
    count_rows,
    format_csv,
    make_tree_rows,
    run_command,
    train_quickly,
    write_csv,
)

import cbp

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def make_random_table(seed):
    """Return columns of Python values, with None for a missing one. The last is the target."""
    rng = np.random.default_rng(seed)
    count = int(rng.integers(30, 500))
    words = ["oak", "red elm", "a, b", 'say "hi"', "Île", "x;y", "it's"]
    generators = [
        lambda: (rng.normal(size=count) * 10.0 ** rng.integers(0, 6)).round(2).tolist(),
        lambda: np.sort(rng.integers(0, 3000, count)).tolist(),
        lambda: (rng.random(count) < 0.4).tolist(),
        lambda: rng.choice(words, count).tolist(),
        lambda: (
            np.datetime64("2019-06-01") + rng.integers(900, size=count).astype("m8[D]")
        ).tolist(),
    ]
    columns = [
        generators[0](),
        *(generators[k]() for k in rng.integers(len(generators), size=rng.integers(1, 6))),
    ]
    for values in columns[1:]:
        for row in rng.integers(count, size=rng.integers(3)):
            values[row] = None
    target = generators[0]() if seed % 2 else rng.choice(words[:3], count).tolist()
    return {f"column {chr(97 + index)}": values for index, values in enumerate([*columns, target])}


def format_text(table, delimiter=",", decimal=".", group="", dates="%Y-%m-%d", null="", **style):
    def format_cell(value):
        if value is None:
            return null
        if isinstance(value, bool):
            return style.get("format_boolean", str)(value)
        if isinstance(value, str):
            return value
        if isinstance(value, datetime.date):
            return value.strftime(dates)
        return f"{value:,}".translate({ord(","): group, ord("."): decimal})

    text = io.StringIO()
    writer = csv.writer(
        text,
        delimiter=delimiter,
        lineterminator=style.get("end", "\n"),
        quoting=style.get("quoting", 0),
    )
    writer.writerows([table, *(map(format_cell, row) for row in zip(*table.values(), strict=True))])
    return text.getvalue()


def format_spaced(table, separator, *, row_names=False):
    def format_cell(value):
        is_text = isinstance(value, str) or value is None
        return '"' + (value or "").replace('"', '""') + '"' if is_text else str(value)

    rows = [map(format_cell, row) for row in (table, *zip(*table.values(), strict=True))]
    return "\n".join(
        f'"{index}" ' * (row_names and index > 0)
        + separator.join(f"{cell:>{len(separator) * 4}}" for cell in row)
        for index, row in enumerate(rows)
    )


def format_arff(table):
    kinds = {str: "string", bool: "string", datetime.date: "date 'yyyy-MM-dd'"}
    lines = ["% A comment", "@RELATION test"]
    for name, values in table.items():
        kind = type(next(value for value in values if value is not None))
        lines.append(f"@attribute '{name}' {kinds.get(kind, 'NUMERIC')}")
    rows = (
        ", ".join("?" if v is None else repr(v) if isinstance(v, str) else str(v) for v in row)
        for row in zip(*table.values(), strict=True)
    )
    return "\n".join([*lines, "@data", *rows])


def format_xls(table):
    xlwt = pytest.importorskip("xlwt")
    sheet, date_style = (
        (book := xlwt.Workbook()).add_sheet("data"),
        xlwt.easyxf(num_format_str="yyyy-mm-dd"),
    )
    for column, (name, values) in enumerate(table.items()):
        for row, value in enumerate([name, *values]):
            sheet.write(row, column, value, *[date_style][: isinstance(value, datetime.date)])
    book.save(content := io.BytesIO())
    return content.getvalue()


def format_workbook(table, engine, **options):
    pd.DataFrame(table, dtype=object).to_excel(
        content := io.BytesIO(), index=False, engine=engine, **options
    )
    return content.getvalue()


DIALECTS = {
    "plain": format_text,
    "Windows": lambda t: (
        "\ufeff"
        + format_text(
            t, end="\r\n", dates="%m/%d/%Y", group=",", format_boolean=lambda v: str(v).upper()
        )
    ),
    "old Mac": lambda t: format_text(t, "\t", end="\r", dates="%d-%b-%y", format_boolean=int),
    "German": lambda t: "sep=;\n" + format_text(t, ";", ",", ".", "%d.%m.%Y"),
    "French": lambda t: format_text(
        t, ";", ",", "\u202f", "%d/%m/%Y", format_boolean=lambda v: "yes" if v else "no"
    ),
    "all quoted": lambda t: format_text(t, "|", quoting=csv.QUOTE_ALL),
    "comma twice": lambda t: format_text(t, ",", ","),
    "report": lambda t: (
        "Stock report\nMade on,2024-01-01\n\n" + format_text(t) + "\nEnd of report\n"
    ),
    "aligned": lambda t: format_spaced(t, "   "),
    "R": lambda t: format_spaced(t, " ", row_names=True),
    "padded": lambda t: format_spaced(t, ", "),
    "ARFF": format_arff,
    "gzip": lambda t: gzip.compress(format_text(t).encode()),
    "bz2": lambda t: bz2.compress(format_text(t).encode()),
    "xz": lambda t: lzma.compress(format_text(t).encode()),
    "zstd": lambda t: zstd.compress(format_text(t).encode()),
    "Parquet": lambda t: pd.DataFrame(t).to_parquet(),
    "xlsx": lambda t: format_workbook(t, "openpyxl", startrow=2, startcol=1),
    "ods": lambda t: format_workbook(t, "odf"),
    "xls": format_xls,
}


@pytest.mark.parametrize("seed", get_seeds(6))
def test_every_dialect_gives_the_same_model(seed):
    table = make_random_table(seed)
    expected, _ = train_quickly(table, max_iter=5)
    for name, format_table in DIALECTS.items():
        content = format_table(table)
        Path("table").write_bytes(
            content := content.encode() if isinstance(content, str) else content
        )
        model, _ = train_quickly(io.BytesIO(content) if seed % 2 else "table", max_iter=5)
        assert model.feature_names == expected.feature_names, name
        assert_array_equal(model.x_mean, expected.x_mean, name)
        assert_array_equal(model.theta, expected.theta, name)


@pytest.mark.parametrize("name", ["d.csv.gz", "-", "d.parquet", "d.npz", "d.mat", "d.svm"])
def test_every_format_gives_the_same_model(name, capsys, monkeypatch):
    X = np.array([row[:2] for row in make_tree_rows()[1:]], float)
    y = np.where(X[:, 0] > 3, 10, 1)
    text = format_csv([*x, label] for x, label in zip(X.tolist(), y, strict=True))
    expected, _ = cbp.train(write_csv(text), **QUICK_OPTIONS)
    with gzip.open("d.csv.gz", "wt") as file:
        file.write(text)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
    pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": y}).to_parquet("d.parquet")
    np.savez("d.npz", X=X, y=y)
    scipy.io.savemat("d.mat", {"X": X, "y": y[:, None].astype(float)})
    if name == "d.svm":
        pytest.importorskip("sklearn.datasets").dump_svmlight_file(X, y, name, zero_based=False)
    model, _ = cbp.train(name, **QUICK_OPTIONS)
    np.testing.assert_allclose(model.theta, expected.theta, atol=1e-5)
    model.save("m.npz")
    sys.stdin.buffer.seek(0)
    run_command(capsys, f"predict m.npz {name} -o out.mat")
    np.testing.assert_array_equal(scipy.io.loadmat("out.mat")["y"], y[:, None])


def test_text_streams_and_other_encodings_are_read():
    text = format_text(make_random_table(0))
    Path("wide.csv").write_text(text, "utf-16")
    assert (
        count_rows(io.StringIO(text))
        == count_rows("wide.csv", encoding="utf-16")
        == len(text.splitlines()) - 1
    )
    with pytest.raises(ValueError, match="--encoding utf-16"):
        count_rows("wide.csv")


@pytest.mark.parametrize("name", ["gzip", "zstd", "Parquet", "xlsx", "xls"])
def test_truncated_file_raises(name):
    Path("table").write_bytes(
        (content := DIALECTS[name](make_random_table(1)))[: len(content) // 2]
    )
    with pytest.raises(ValueError, match="cannot read table: it is truncated or corrupt"):
        count_rows("table")


@pytest.mark.parametrize(
    ("name", "target", "row_count", "column_count"),
    [
        ("housing.data", -1, 506, 13),
        ("auto-mpg.data", "mpg", 398, 7),
        ("prostate.data", "lpsa", 97, 9),
        ("glass.data", -1, 214, 9),
        ("AirQualityUCI.csv", "T", 8991, 14),
        ("diabetes.arff", -1, 758, 8),
        ("Default.xlsx", "default", 10_000, 3),
    ],
)
def test_published_files_have_the_expected_shape(data_dir, name, target, row_count, column_count):
    _, report = train_quickly(data_dir / "files" / name, target=target, missing=-200, max_iter=1)
    assert report.training_rows + report.validation_rows + report.held_out_rows == row_count
    assert len(report.columns) == column_count
