"""The task that a target implies, and several targets in one model."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from table_support import DOSES, train_quickly, write_lines

import cbp
from cbp._cli import main

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def test_several_targets_are_predicted_and_exported(capsys):
    write_lines(["u,x,v", *(f"{2 * x},{x},{1e6 - 9 * x:.2f}" for x in DOSES)])
    assert (
        main(
            [
                "train",
                "data.csv",
                "--target",
                "u",
                "--target",
                "v",
                "-o",
                "m.npz",
                "--json",
                "--members",
                "1",
            ]
        )
        == 0
    )
    report = json.loads(capsys.readouterr().out)
    assert (report["target"], report["score"] > 0.99) == (["u", "v"], True)
    main(["predict", "m.npz", write_lines(["x", "4"], "new.csv")])
    header, row = csv.reader(capsys.readouterr().out.splitlines())
    assert header == ["u", "v"]
    assert_allclose(np.array(row, float), [8, 1e6 - 36], atol=0.5)
    for suffix in ("h", "onnx", "mat"):
        assert main(["export", "m.npz", f"m.{suffix}"]) == 0
    assert cbp.load("m.mat").target_names == ("u", "v")
    assert b'["u", "v"]' in Path("m.onnx").read_bytes()
    assert 'm_target_names[] = {\n    "u",\n    "v",' in Path("m.h").read_text()


def test_several_boolean_targets_are_multilabel():
    table = {"x": DOSES, "low": DOSES < 3, "high": np.where(DOSES > 6, "yes", "no"), "kind": "a"}
    model, report = train_quickly(table, target=["low", "high"], test=table)
    assert (report.task, report.score > 0.95) == ("classification", True)
    assert model.predict({"x": [1, 4.5, 8]}).tolist() == [[1, 0], [0, 0], [0, 1]]
    with pytest.raises(ValueError, match=r"'a' is not a number.*several targets"):
        train_quickly(table, target=["low", "kind"])


@pytest.mark.parametrize(
    ("counts", "task"),
    [
        (
            [3, 2, 9, 11, 8, 19, 24, 17, 22, 25, 18, 21, 26, 19, 23, 14, 16, 9, 7, 4, 3],
            "regression",
        ),
        ([200, 120, 90, 41, 30, 22, 9, 7, 4, 2, 2, 2], "regression"),
        ([3, 9, 20, 41, 60, 55, 38, 22, 8, 2], "classification"),  # ten values at most
        (list(range(734, 812, 3)), "classification"),  # about equal, although smooth
        ([9, 10, 10, 11, 12, 14, 15, 14, 12, 11, 10, 8], "classification"),  # sampling noise
        ([245, 44, 15, 15, 13, 25, 3, 2, 9, 50, 4, 5, 22], "classification"),  # irregular
    ],
)
def test_integers_are_regression_only_if_distributed_like_a_scale(counts, task):
    y = np.repeat(np.arange(len(counts)), counts)
    assert train_quickly({"x": y % 7, "y": y}, max_iter=1)[1].task == task
