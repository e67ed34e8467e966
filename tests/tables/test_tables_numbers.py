"""Parsing of numbers, and the choice of the decimal mark."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from table_support import QUICK_OPTIONS, infer_cells, train_quickly, write_csv, write_lines

import cbp

pytestmark = pytest.mark.usefixtures("in_tmp_path")


NAN = np.nan


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,234.5", "12", "1,23,456.25", "-1e3"], [1234.5, 12, 123456.25, -1000]),
        (["1.234,5", "12", "1 234,5", "1\u00a0000", "1'000"], [1234.5, 12, 1234.5, 1000, 1000]),
        (["(1.50)", "1.50-", "\u22122", "+3", "$ (4)", "$ -"], [-1.5, -1.5, -2, 3, -4, 0]),
        (["$1,250", "-$3", "$-4", "5 €"], [1250, -3, -4, 5]),
        (["50%", "12.5 %", "0", "NA"], [0.5, 0.125, 0, NAN]),
        (["\uff11\uff12", " 3. ", "?", "#DIV/0!"], [12, 3, NAN, NAN]),
        (["TRUE", "false", "", "Yes"], [1, 0, NAN, 1]),
        (["1.250", "2.375", "3.000"], [1.25, 2.375, 3]),
        ([*map(str, range(700)), "1.250", "2,5"], [*range(700), 1250, 2.5]),
        ([*["0.5"] * 700, "1,250.5", "NA"], [*[0.5] * 700, 1250.5, NAN]),
    ],
    ids=lambda cells: str(cells[-1]),
)
def test_numbers_in_every_notation(cells, expected):
    assert_array_equal(infer_cells(cells).values, expected)


def test_ambiguous_comma_raises():
    write_csv("a;y\n" + "".join(f"{i},250;{i % 2}\n" for i in range(1, 30)))
    with pytest.raises(ValueError, match="decimals or thousands"):
        cbp.train("data.csv")
    small, large = (cbp.train("data.csv", decimal=mark, **QUICK_OPTIONS)[0].x_mean for mark in ",.")
    np.testing.assert_allclose(large, 1000 * small)


def test_point_in_a_semicolon_file_is_ambiguous():
    write_csv("a;y\n" + "".join(f"{i}.250;{i % 2}\n" for i in range(1, 30)))
    with pytest.raises(
        ValueError, match=r"'1\.250' has a '\.' that could mark decimals or thousands"
    ):
        cbp.train("data.csv")
    small, large = (cbp.train("data.csv", decimal=mark, **QUICK_OPTIONS)[0].x_mean for mark in ".,")
    np.testing.assert_allclose(large, 1000 * small)


def test_another_column_or_an_option_resolves_an_ambiguity():
    rows = ["01/02/2024;13/02/2024;1.250;0,5;a", "03/04/2024;14/04/2024;2.500;1,5;b"]
    model, _ = train_quickly(write_lines(["from;to;area;share;y", *rows * 9]))
    assert model.preparation["columns"][0]["order"] == "dmy"
    assert 1250 < model.preparation["columns"][2]["fill"] < 2500
    assert np.diff(infer_cells(["01/02/2024", "01/03/2024"], date_order="mdy").values) == 1
