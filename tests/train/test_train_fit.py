"""The default fit of `cbp.train`."""

import json

import numpy as np
import pandas as pd
import pytest
from table_support import make_tree_rows, run_command, write_csv

import cbp

pytestmark = pytest.mark.usefixtures("in_tmp_path")


@pytest.mark.parametrize("row_count", [300, 3000, 30_000])
def test_plain_regression_is_accurate_at_each_size(row_count):
    a, b = np.random.default_rng(0).uniform(-2, 2, (2, row_count))
    frame = pd.DataFrame({"a": a, "b": b, "y": 1e6 + a * b})
    _, report = cbp.train(frame, members=1, **({"max_iter": 5} if row_count > 3000 else {}))
    assert report.task == "regression" and report.score > 0.97 and report.baseline <= 0
    assert report.solver == ("adam" if row_count > 3000 else "lbfgs")


@pytest.mark.parametrize("flags", ["--members 1", "--l2 1"])
def test_keyboard_interrupt_saves_the_best_model(flags, capsys, monkeypatch):
    def raise_interrupt(state):
        if state.nit == 3:
            raise KeyboardInterrupt

    def minimize_with_interrupt(*arguments, **options):
        return cbp.minimize(*arguments, callback=raise_interrupt, **options)

    monkeypatch.setattr("cbp._train._plain_fit.minimize", minimize_with_interrupt)
    out, err = run_command(
        capsys, f"train {write_csv(make_tree_rows())} -o m.npz --json {flags}", 130
    )
    assert json.loads(out)["interrupted"] and "best model so far" in err
    assert cbp.load("m.npz").target_name == "kind"


@pytest.mark.parametrize(
    ("line", "min_score"),
    [
        ("{0}/tables/penguins.csv --target Species", 0.95),
        ("{0}/tables/pendigits.tra --test {0}/tables/pendigits.tes", 0.96),
        ("{0}/tables/winequality-red.csv --task regression", 0.3),
        ("{0}/exercise4/ex4data1.mat", 0.92),
    ],
)
def test_real_data_reaches_the_minimum_score(line, min_score, data_dir, capsys):
    assert (
        json.loads(run_command(capsys, f"train {line.format(data_dir)} --json").out)["score"]
        >= min_score
    )


@pytest.mark.parametrize("members", [None, 1])
def test_checkerboard_is_learned(members):
    X = np.random.default_rng(100).uniform(0, 4, (300, 2)).round(3)
    colours = np.where(np.floor(X).sum(1) % 2, "dark", "light")
    frame = pd.DataFrame(X, columns=["a", "b"]).assign(colour=colours)
    assert cbp.train(frame, members=members)[1].score > 0.85


@pytest.mark.parametrize("members", [None, 1])
def test_two_spirals_are_learned(members):
    radii, signs = np.repeat(np.linspace(0.2, 1, 150), 2), np.tile([1, -1], 150)
    a, b = signs * radii * [np.cos(4 * np.pi * radii), np.sin(4 * np.pi * radii)]
    assert cbp.train({"a": a, "b": b, "arm": signs}, members=members)[1].score > 0.9


@pytest.mark.parametrize("members", [None, 1])
def test_four_rows_of_xor_are_learned(members):
    table = {"a": [0, 0, 1, 1], "b": [0, 1, 0, 1], "out": [0, 1, 1, 0]}
    assert cbp.train(table, test=table, members=members)[1].score == 1
    model, _ = cbp.train(table, holdout=0, members=members)
    assert model.predict(table).tolist() == table["out"]


@pytest.mark.parametrize("outlier", [999, -3.4e38])
def test_one_outlier_does_not_ruin_the_default_fit(outlier):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(1000, 4)), columns=list("abcd"))
    frame["y"] = np.sin(2 * frame.a) + frame.b * frame.c
    frame.loc[1, "a"] = outlier
    assert cbp.train(frame[:800], test=frame[800:])[1].score > 0.95


def test_predictions_are_insensitive_to_rounding_errors_in_date_cycles():
    dates = pd.date_range("2020-01-01", periods=280)
    frame = pd.DataFrame({"date": dates, "y": np.array([0, 3, 1, 4, 2, 6, 5.5])[dates.day_of_week]})
    model, _ = cbp.train(frame, members=2, max_iter=5)
    assert model.feature_names == ("date", "date:sin(week)", "date:cos(week)")
    days = (dates - pd.Timestamp(0)).days.to_numpy()
    X = np.column_stack([days, np.sin(2 * np.pi * days / 7), np.cos(2 * np.pi * days / 7)])
    np.testing.assert_allclose(model.predict(X), model.predict(frame), atol=1e-4)


def test_linear_table_with_more_one_hot_inputs_than_rows_is_exact():
    codes = np.random.default_rng(0).integers(3, size=(30, 8))
    frame = pd.DataFrame(np.array(list("abc"))[codes], columns=list("stuvwxyz"))
    assert cbp.train(frame.assign(total=codes.sum(axis=1) + 0.5))[1].score > 0.9995


@pytest.mark.parametrize(
    ("outlier", "weight", "note_count"), [(999, 1, 1), (3, 1, 0), (999, 1e-9, 0)]
)
def test_target_outlier_is_reported(outlier, weight, note_count):
    table = {"x": np.arange(50.0), "y": np.sin(np.arange(50)), "w": np.ones(50)}
    table["y"][7], table["w"][7] = outlier, weight
    _, report = cbp.train(table, weight="w", members=2, max_iter=1)
    assert sum("One value of the target 'y', " in note for note in report.notes) == note_count


def test_weights_that_leave_one_class_raise():
    table = {"x": range(40), "y": ["a", "b"] * 20, "w": [0, 1] * 20}
    with pytest.raises(ValueError, match="constant in the rows where the weight 'w' is positive"):
        cbp.train(table, weight="w")
