"""Columns that are excluded from training, and their notes."""

import numpy as np
import pytest
from table_support import DOSES, QUICK_OPTIONS, make_tree_rows, train_quickly, write_csv

import cbp

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def test_excluded_columns_and_rows_are_reported():
    rows = [
        [i, f"2020-01-{i % 4 + 1:02}", f"remark {i}", "1", *row]
        for i, row in enumerate(make_tree_rows())
    ]
    rows[0][:4] = "id", "day", "remark", "one"
    rows[1][-1], rows[2][-1], rows[3][4] = "", "yew", "NA"
    model, report = cbp.train(write_csv(rows), **QUICK_OPTIONS)
    assert model.feature_names == ("day", "width", "mass", "región=007", "región=EU", "región=NA")
    for words in (
        "IDs: 'id'",
        "dates or times: 'day'",
        "text: 'remark'",
        "constant: 'one'",
        "'yew'",
    ):
        assert words in str(report)
    assert "1 row of data.csv without a target" in str(report)
    assert "Filled 1 missing value" in str(report)


def test_row_number_that_leaks_the_class_is_excluded_or_reported():
    table = {"n": np.arange(120), "u": DOSES, "y": np.repeat(["oak", "elm", "ash"], 40)}
    assert list(train_quickly(table)[1].columns) == ["u"]
    assert list(train_quickly(table, numeric="n")[1].columns) == ["n", "u"]
    assert "'n' increases in a table sorted" in str(train_quickly(table | {"n": 7 * table["n"]})[1])
