"""`cbp predict`."""

import csv
import json

import numpy as np
import pytest
import scipy.io
from numpy.testing import assert_array_equal
from table_support import DOSES, make_tree_rows, run_command, train_quickly, write_csv

pytestmark = pytest.mark.usefixtures("in_tmp_path")


@pytest.mark.parametrize(
    ("labels", "in_csv"),
    [
        (["007", "1.0", "-2"], ["007", "1.0", "-2"]),
        (["NA", "EU", "a, b"], ["NA", "EU", "a, b"]),
        (["=1+1", "@x", "+1", "-y"], ["'=1+1", "'@x", "+1", "'-y"]),
        (["+", "-", "+/-"], ["+", "-", "+/-"]),
    ],
)
def test_labels_keep_their_spelling_and_formulas_are_escaped(labels, in_csv, capsys):
    run_command(capsys, f"train {write_csv(make_tree_rows(labels))} -o m.npz --layers 8 --l2 0.01")
    write_csv([row[2::-1] for row in make_tree_rows(labels)], "new.csv")
    header, *rows = csv.reader(
        run_command(capsys, "predict m.npz new.csv --proba").out.splitlines()
    )
    assert header[0] == "kind" and [row[0] for row in rows] == in_csv * (60 // len(labels))
    assert sum(map(float, rows[0][1:])) == pytest.approx(1)
    exact = json.loads(run_command(capsys, "predict m.npz data.csv --json").out)["predictions"]
    assert exact == labels * (60 // len(labels))


@pytest.mark.parametrize("targets", [["u"], ["u", "=v"]])
def test_interval_is_written_in_every_format(targets, capsys):
    table = {"x": DOSES} | {name: np.sin(DOSES + len(name)) for name in targets}
    model, _ = train_quickly(table, target=targets)
    model.save("m.npz")
    command = f"predict m.npz {write_csv([['x'], [1], [2], [3]])} --interval"
    new_table = {"x": [1, 2, 3]}

    header, *rows = csv.reader(run_command(capsys, command).out.splitlines())
    names = [name.replace("=", "'=") for name in targets]
    assert header == [name + suffix for suffix in ("", "_lower", "_upper") for name in names]
    expected = np.column_stack([model.predict(new_table), *model.predict_interval(new_table, 0.9)])
    assert_array_equal(np.array(rows, float), expected)

    for path in ("out.npz", "out.mat"):
        run_command(capsys, f"{command} 0.5 -o {path}")
    printed = json.loads(run_command(capsys, f"{command} 0.5 --json").out)
    with np.load("out.npz") as archive:
        for arrays in (printed, archive, scipy.io.loadmat("out.mat", squeeze_me=True)):
            bounds = arrays["lower"], arrays["upper"]
            assert_array_equal(bounds, model.predict_interval(new_table, 0.5))


@pytest.mark.parametrize(
    ("options", "coverage", "message"),
    [
        ({"target": "kind"}, "", "--interval needs a regressor"),
        ({"target": "mass", "holdout": 0}, "", "has none: train an ensemble on at least 20 rows"),
        ({"target": "mass"}, "90", "--interval must be above 0 and below 1, not 90"),
        ({"target": "mass"}, "0", "--interval must be above 0"),
    ],
)
def test_invalid_interval_is_reported(options, coverage, message, capsys):
    train_quickly(write_csv(make_tree_rows()), **options)[0].save("m.npz")
    assert message in run_command(capsys, f"predict m.npz data.csv --interval {coverage}", 1).err
