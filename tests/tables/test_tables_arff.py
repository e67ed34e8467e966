"""ARFF files."""

import pytest
from numpy.testing import assert_array_equal
from table_support import read_columns, train_quickly, write_lines

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def test_nominal_attributes_and_sparse_rows():
    header = [
        "@relation r",
        "@attribute a real",
        "@attribute n {7, 8}",
        "@attribute y {'no way',ok}",
        "@data",
    ]
    dense = write_lines(
        [*header, *["0,8,'no way'", "2.5,7,ok % a comment", "% remark", "?,8,ok"] * 9], "d.arff"
    )
    sparse = write_lines([*header, *["{1 8}", "{0 2.5, 2 ok}", "{0 ?, 1 8, 2 ok}"] * 9], "s.arff")
    model, report = train_quickly(sparse)
    assert (model.feature_names, report.classes) == (("a", "n=7", "n=8"), ["no way", "ok"])
    assert_array_equal(model.theta, train_quickly(dense)[0].theta)
    with pytest.raises(ValueError, match="line 6: it has 2 cells"):
        train_quickly(write_lines([*header, "1,7"], "d.arff"))


DECLARATIONS = [
    "@relation r",
    "@attribute a real",
    "@attribute b real",
    "@attribute y {'no way','a,b',ok}",
    "@data",
]


def test_rows_may_be_separated_by_white_space():
    rows = ["1.5 2 ok", "?\t 3  'no way' % a comment", "4 5 'a,b'", "6, 7, no way"]
    assert read_columns([*DECLARATIONS, *rows]) == {
        "a": [1.5, None, 4, 6],
        "b": [2, 3, 5, 7],
        "y": ["ok", "no way", "a,b", "no way"],
    }


@pytest.mark.parametrize("row", ["1 ok", "1 2 no way", "1,no way"])
def test_row_with_spaces_and_the_wrong_width_raises(row):
    with pytest.raises(ValueError, match="line 7: it has"):
        read_columns([*DECLARATIONS, "1 2 ok", row, "3 4 ok"])
