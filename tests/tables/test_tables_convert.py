"""Conversion of later values by the stored schema."""

import pytest
from numpy.testing import assert_array_equal
from table_support import convert_cells, infer_cells

pytestmark = pytest.mark.usefixtures("in_tmp_path")


@pytest.mark.parametrize(
    ("trained", "given", "expected"),
    [
        (["1.234,5", "2,5"], ["2.000", "3"], [2000, 3]),
        (["1,5", "2,5"], ["1,250"], [1.25]),
        (["1,5", "2,5"], ["1.25"], [1.25]),
        (["0.25", "0.75"], ["50%", "0.5"], [0.5, 0.5]),
        (["25%", "75%"], ["50%", "0.5"], [0.5, 0.5]),
        (["TRUE", "FALSE"], ["1", "0.0", "yes", "false"], [1, 0, 1, 0]),
        (["0", "1", "1"], ["TRUE", "false"], [1, 0]),
        (["13/01/1970", "14/01/1970"], ["01/02/1970"], [31]),
        (["a", "2.0", "TRUE", "007"] * 9, ["2", "true", "7", " A ", ""], [1, 2, 0, 3, -2]),
    ],
)
def test_equivalent_notations_convert_to_the_same_value(trained, given, expected):
    assert_array_equal(convert_cells(infer_cells(trained).column, given), expected)


@pytest.mark.parametrize(
    ("trained", "given", "message"),
    [
        (["25", "75"], "50%", "has a %"),
        (["25%", "75%"], "50", "has no %"),
        (["25", "75"], "yes", "is not a number"),
        (["yes", "no"], "2", "is not true or false"),
        (["2020-01-01", "2020-01-02"], "43831", "is not a date"),
        (["1.5", "2.5"], "1,250", "decimals or thousands"),
    ],
)
def test_value_of_the_wrong_type_raises(trained, given, message):
    with pytest.raises(ValueError, match=rf"column 'x', row 1 \(line 2\): '{given}' .*{message}"):
        convert_cells(infer_cells(trained).column, [given])
