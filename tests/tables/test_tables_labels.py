"""Class labels of the training and test tables."""

import pytest
from table_support import DOSES, train_quickly, write_lines

pytestmark = pytest.mark.usefixtures("in_tmp_path")


@pytest.mark.parametrize(
    ("labels", "options", "classes"),
    [
        (["male", "female", "NA", "?"], {}, ["female", "male"]),
        (["Mild", "None", "N/A"], {}, ["Mild", "None"]),
        (["EU", "NA"], {}, ["EU", "NA"]),
        (["EU", "AS", "NA"], {"missing": "NA"}, ["AS", "EU"]),
        (["male", "NA"], {"categorical": "y"}, ["NA", "male"]),
        (["1", "2", "2.0", "NaN"], {}, [1, 2]),
        (["0.50", "1.50"], {"task": "classification"}, ["0.50", "1.50"]),
    ],
)
def test_missing_markers_are_classes_only_where_plausible(labels, options, classes):
    path = write_lines(["x,y", *(f"{v},{labels[i % len(labels)]}" for i, v in enumerate(DOSES))])
    assert train_quickly(path, **options)[1].classes == classes


def test_labels_of_the_test_table_match_by_value_or_raise():
    def write_labels(name, low, high):
        return write_lines(["x,y", *(f"{v},{high if v > 4 else low}" for v in DOSES)], name)

    path = write_labels("t.csv", "FALSE", "TRUE")
    assert train_quickly(path, test=write_labels("test.csv", "0", "1.0"))[1].score > 0.95
    with pytest.raises(ValueError, match=r"labels 'TRUE\.', but the training rows have 'TRUE'"):
        train_quickly(path, test=write_labels("test.csv", "FALSE", "TRUE."))
