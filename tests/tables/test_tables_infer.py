"""Each column's type is inferred from all of its values."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from table_support import (
    DOSES,
    infer_cells,
    make_tree_rows,
    run_command,
    train_quickly,
    write_csv,
    write_lines,
)

import cbp
from cbp._cli import main
from cbp._tables._infer import ExcludedColumn

pytestmark = pytest.mark.usefixtures("in_tmp_path")


@pytest.mark.parametrize(
    ("name", "cells", "expected"),
    [
        ("No.", range(40), "IDs"),
        ("size", range(40), "number"),
        ("ticket", [f"{'PC ' * (i % 4 == 0)}{7000 + i}" for i in range(40)], "IDs or free text"),
        ("zip", ["00501", "10115", "01234"] * 9, "category"),
        ("doors", ["2", "3", "4", "5more"] * 9, "category"),
        ("version", ["1.2.3", "1.2.4", "2.0.1"] * 9, "category"),
        ("sex", ["M", "F"] * 9, "category"),
        ("total", [1.0, 0.9999999999999999, 1.0000000000000002] * 9, "constant"),
        ("rest", [0.0, 2**-53, -(2**-54)] * 9, "constant"),
        ("charge", 1.6e-19 * DOSES, "number"),
        ("seconds", [1_700_000_000, 1_700_000_001, 1_700_000_000] * 9, "number"),
    ],
)
def test_column_type_or_exclusion_reason(name, cells, expected):
    inferred = infer_cells(cells, name=name)
    assert (
        inferred.reason if isinstance(inferred, ExcludedColumn) else inferred.column["type"]
    ) == expected


@pytest.mark.parametrize(
    ("cells", "delimiter", "message"),
    [
        ([*map(str, range(700)), "1.250"], "\t", r"row 701 \(line 702\): '1.250'.*--decimal"),
        (["1,250", "2,375"], "\t", "decimals or thousands"),
        (["1.5", "2.5", "3,5"], ";", "'3,5' is not a number; write the numbers one way"),
        ([*DOSES, "<0.1"], ",", "'<0.1' is not a number.*--missing"),
        ([*DOSES, "N"], ",", "'N' is not a number"),
        (["50%", "20%", "35"], ",", "'35' has no %"),
        (["01/02/2024", "03/04/2024"], ",", "--date-order"),
        (
            [*(f"2024-01-{day}" for day in range(10, 30)), "2024-02-30"],
            ",",
            "'2024-02-30' is not a date",
        ),
    ],
)
def test_ambiguous_or_invalid_cell_raises(cells, delimiter, message):
    with pytest.raises(ValueError, match=message):
        infer_cells(cells, delimiter)


def test_numbers_with_a_unit_do_not_become_categories(capsys):
    rows = [[f"{50 + i % 15} kg", *row] for i, row in enumerate(make_tree_rows())]
    rows[0][0] = "load, net"
    assert "all end in 'kg'" in run_command(capsys, f"train {write_csv(rows)}", 1).err
    flags = ["--ignore", "load, net", "--ignore", "mass,4", "--l2", "1", "-o", "m.npz"]
    assert main(["train", "data.csv", *flags]) == 0
    assert cbp.load("m.npz").feature_names == ("width",)


def test_missing_value_code_is_reported_and_can_be_declared():
    x = np.where(np.arange(120) % 7, DOSES, -999)
    path = write_lines(
        [
            "x,kind,y",
            *(f"{a},{'ab-'[i % 3]},{b}" for i, (a, b) in enumerate(zip(x, DOSES, strict=True))),
        ]
    )
    assert "--missing=-999" in str(train_quickly(path)[1])
    model, report = train_quickly(path, missing=[-999, "-"])
    assert "-999" not in str(report)
    assert model.feature_names == ("x", "kind=a", "kind=b")
    assert_array_equal(*(model.predict({"x": value, "kind": "a"}) for value in ("-999.0", np.nan)))


@pytest.mark.parametrize(
    ("spelling", "is_reported"),
    [("Male", True), ("male.", True), ("\uff4dale", True), ("other", False)],
)
def test_similar_categories_stay_distinct_and_are_reported(spelling, is_reported):
    inferred = infer_cells(["male", "female", spelling] * 9)
    assert len(inferred.column["categories"]) == 3
    assert (f"{spelling!r}" in (inferred.note or "")) == is_reported
