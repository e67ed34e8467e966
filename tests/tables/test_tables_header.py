"""Headers that consist of numbers."""

import numpy as np
import pandas as pd
import pytest
from table_support import QUICK_OPTIONS, Y, make_tree_rows, train_quickly, write_csv

import cbp

pytestmark = pytest.mark.usefixtures("in_tmp_path")


@pytest.mark.parametrize("axis", [range(900, 1100, 10), np.linspace(4000, 400, 12).round(1)])
def test_header_of_wavelengths_is_not_a_row(axis):
    spectra = np.random.default_rng(0).uniform(0, 5000, (60, len(axis))).round()
    pd.DataFrame(spectra, columns=axis).assign(kind=Y).to_csv("t.csv", index=False)
    assert train_quickly("t.csv")[0].feature_names == tuple(map(str, axis))


@pytest.mark.parametrize("names", [("2019", "2020", "2021"), ("0", "1", "2")])
def test_header_of_numbers_is_detected_or_raises(names):
    rows = [[*row[:2], row[0], row[3]] for row in make_tree_rows()[1:]]
    assert (
        cbp.train(write_csv([[*names, "kind"], *rows]), **QUICK_OPTIONS)[0].feature_names == names
    )
    first = int(names[0])
    write_csv(
        [[*names, "kind"], *([first + i, first + 2 * i, i % 7, "ab"[i % 2]] for i in range(40))]
    )
    with pytest.raises(ValueError, match="could be a header or a row"):
        cbp.train("data.csv")


def test_year_can_name_the_target():
    rows = [["2000", "2010", "place", "2020"], *make_tree_rows(("1", "2"))[1:]]
    assert cbp.train(write_csv(rows), target="2020", **QUICK_OPTIONS)[0].target_name == "2020"
