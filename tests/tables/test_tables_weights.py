"""The column of row weights."""

import json

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from table_support import (
    DOSES,
    QUICK_ENSEMBLE_OPTIONS,
    QUICK_OPTIONS,
    run_command,
    train_quickly,
    write_lines,
)

import cbp

pytestmark = pytest.mark.usefixtures("in_tmp_path")


@pytest.mark.parametrize(
    ("row_count", "options"),
    [(400, {"hidden": [4]}), (2400, QUICK_OPTIONS), (400, QUICK_ENSEMBLE_OPTIONS)],
)
def test_weights_determine_the_fitted_mean(row_count, options):
    is_high = np.arange(row_count) % 2
    table = {"x": np.arange(row_count) // 2 % 3, "y": 10.0 * is_high, "w": 1 + 8 * is_high}
    model, report = cbp.train(table, weight="w", task="regression", holdout=0, **options)
    assert (report.target, report.weight, list(report.columns)) == ("y", "w", ["x"])
    assert model.predict({"x": [0, 1, 2]}) == pytest.approx([9, 9, 9], abs=0.7)


def test_zero_weights_and_the_scale_of_weights_have_no_effect():
    weights = np.arange(120) % 3
    table = {"x": DOSES, "y": np.sin(DOSES), "w": weights}
    model, report = train_quickly(table, weight="w")
    subset = {name: values[weights > 0] for name, values in table.items()}
    expected, _ = train_quickly(subset | {"w": 1024 * subset["w"]}, weight="w")
    assert_array_equal(model.theta, expected.theta)
    assert "Excluded 40 rows of the data frame with a weight of 0." in report.notes


def test_weight_column_is_optional_after_training(capsys):
    write_lines(["Count,x,y", *(f"{1 + index % 3},{x},{2 * x}" for index, x in enumerate(DOSES))])
    write_lines(["x,y", "1,2", "4,8"], "new.csv")
    out, _ = run_command(capsys, "train data.csv --weight count --test new.csv --l2 0.1 -o m.npz")
    assert "weighted by 'Count'" in out and "scores are unweighted" in out
    predictions = json.loads(run_command(capsys, "predict m.npz new.csv --json").out)["predictions"]
    assert predictions == pytest.approx([2, 8], abs=0.1)


@pytest.mark.parametrize(
    ("cells", "flags", "message"),
    [
        (["1", "-2"], "--weight w", "row 2 (line 3): '-2.0' is negative"),
        (["1", ""], "--weight w", "is missing, but every row needs a weight"),
        (["1", "heavy"], "--weight w", "'heavy' is not a number"),
        (["1", "inf"], "--weight w", "is not a finite number"),
        (["0", "0"], "--weight w", "the weights are all zero"),
        (["1", "2"], "--weight y --target y", "both the target and the weight"),
        (["1", "2"], "--weight w,x", "must select one column"),
        (["1", "2"], "--weight mass", "has no column 'mass'"),
    ],
)
def test_invalid_weights_are_reported(cells, flags, message, capsys):
    write_lines(["w,x,y", *(f"{cells[index % 2]},{x},{2 * x}" for index, x in enumerate(DOSES))])
    assert message in run_command(capsys, f"train data.csv {flags}", 1).err
