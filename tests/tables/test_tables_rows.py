"""Rows that training and scoring drop."""

import pytest
from table_support import make_tree_rows, train_quickly, write_csv

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def test_training_and_scoring_drop_trailing_empty_rows():
    rows = [*make_tree_rows(), ["180.5", "30.5", "Total", "oak"], *[[""] * 4] * 2]
    _, report = train_quickly(write_csv(rows), test=write_csv(rows, "test.csv"))
    assert (report.training_rows, report.held_out_rows) == (60, 60)
    for name in ("data.csv", "test.csv"):
        assert f"Skipped 2 empty rows at the end of {name}." in report.notes
