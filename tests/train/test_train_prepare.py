"""The training and held-out sets of `cbp.train`."""

import numpy as np
import pytest
from table_support import QUICK_OPTIONS, make_tree_rows, write_csv

import cbp

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def test_schema_is_independent_of_the_test_table():
    rows = make_tree_rows()
    test = write_csv([rows[0], ["1000", "", "Mars", "fir"], rows[1]], "test.csv")
    model, report = cbp.train(write_csv(rows), test=test, **QUICK_OPTIONS)
    mean = np.mean([float(row[0]) for row in rows[1:]])
    assert model.x_mean[0] == pytest.approx(mean) == model.preparation["columns"][0]["fill"]
    assert report.score == 0.5 and "'Mars'" in str(report) and "'fir'" in str(report)
