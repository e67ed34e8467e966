"""The choice between the ensemble and one plain network, and the inputs of each."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from table_support import (
    DOSES,
    QUICK_ENSEMBLE_OPTIONS,
    make_tree_rows,
    run_command,
    train_quickly,
    write_csv,
    write_lines,
)

import cbp

pytestmark = pytest.mark.usefixtures("in_tmp_path")


@pytest.mark.parametrize(
    ("flags", "line_start"),
    [
        ("", "Ensemble: "),
        ("--members 2 --layers 5 --activation tanh --max-iter 3 --batch-size 8", "Ensemble: "),
        ("--members 1", "Network: one plain network"),
        ("--layers 4", "Network: one plain network"),
        ("--activation relu", "Network: one plain network"),
        ("--l2 1", "Network: one plain network"),
        ("--solver lbfgs", "Network: one plain network"),
        ("--max-iter 5", "Network: one plain network"),
    ],
)
def test_flags_select_the_model_type(flags, line_start, capsys):
    assert (
        f"\n{line_start}" in run_command(capsys, f"train {write_csv(make_tree_rows())} {flags}").out
    )


def test_member_settings_reach_the_ensemble():
    options = {"members": 3, "hidden": [5, 4], "activation": "tanh", "max_iter": 3}
    model, report = cbp.train(write_csv(make_tree_rows()), **options, learning_rate=0.01)
    assert report.members == model.member_count == 3 and report.layers[1:] == [5, 4, 2]
    assert (report.model_type, report.activation) == ("ensemble", ["tanh"] * 2)
    assert (report.l2, report.solver, report.validation_rows) == (None, None, 0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"members": 0}, "members must be at least 1"),
        ({"members": 2, "l2": 1, "solver": "adam"}, "does not accept l2, solver"),
        ({"members": 2, "checkpoint": "fit.ckpt"}, "does not accept checkpoint"),
        ({"members": 2, "max_iter": 0}, "max_iter must be at least 1"),
        ({"members": 2, "learning_rate": -1}, "learning_rate must be above 0"),
        ({"holdout": -0.1}, "holdout must be at least 0"),
    ],
)
def test_invalid_settings_raise_before_the_table_is_read(options, message):
    with pytest.raises(ValueError, match=message):
        cbp.train("absent.csv", **options)


def test_sparse_table_rejects_an_ensemble():
    path = write_lines([f"{index % 2} {1 + index % 10}:1" for index in range(40)], "data.svm")
    with pytest.raises(ValueError, match="members=2 needs a dense table"):
        cbp.train(path, members=2)


def test_only_the_ensemble_gets_medians_and_indicators():
    is_missing = np.arange(120) % 3 == 0
    days = pd.date_range("2024-01-01", periods=120).where(np.arange(120) % 25 != 5)
    frame = pd.DataFrame({"age": np.where(is_missing, np.nan, DOSES**2), "dose": DOSES})
    frame = frame.assign(day=days, y=is_missing)
    model, _ = cbp.train(frame, holdout=0, **QUICK_ENSEMBLE_OPTIONS)
    day_names = ("day", "day:sin(week)", "day:cos(week)", "day:missing")
    assert model.feature_names == ("age", "age:missing", "dose", *day_names)
    assert model.x_mean[0] == model.preparation["columns"][0]["fill"] == frame.age.median()
    assert model.x_scale[0] == pytest.approx(frame.age.fillna(frame.age.median()).std(ddof=0))
    model.save("model.npz")
    inputs = cbp.load("model.npz")._convert_inputs(frame)
    assert_array_equal(inputs[:, [1, -1]].T, [is_missing, days.isna()])
    assert train_quickly(frame)[0].feature_names == ("age", "dose", *day_names[:-1])


@pytest.mark.parametrize(
    ("row_count", "missing_count", "has_indicator"),
    [(200, 4, False), (200, 5, True), (40, 1, False), (40, 2, True)],
)
def test_an_indicator_needs_enough_missing_values(row_count, missing_count, has_indicator):
    x = np.sin(np.arange(row_count))
    table = {"x": np.where(np.arange(row_count) < missing_count, np.nan, x), "y": x > 0}
    model, _ = cbp.train(table, holdout=0, **QUICK_ENSEMBLE_OPTIONS)
    assert ("x:missing" in model.feature_names) == has_indicator


def test_one_incomplete_row_does_not_decide_the_class_of_others():
    x, z, w = np.random.default_rng(0).normal(size=(3, 300))
    y = x > 0
    x[0], z[0], w[0], y[0] = 1, np.nan, np.nan, False
    model, _ = cbp.train({"x": x, "z": z, "w": w, "y": y}, holdout=0)
    assert model.predict_proba({"x": 0.7, "z": np.nan, "w": np.nan})[0, 1] > 0.8


def test_ensemble_uses_only_the_indicator_of_a_constant_column():
    is_missing = DOSES < 4
    table = {"flag": np.where(is_missing, np.nan, 7), "y": is_missing}
    model, report = cbp.train(table, **QUICK_ENSEMBLE_OPTIONS)
    assert report.score == 1
    assert_allclose(*model.predict_proba({"flag": [7, -50]}))


@pytest.mark.parametrize("options", [{"members": 1, "l2": 1}, QUICK_ENSEMBLE_OPTIONS])
def test_residuals_are_in_the_units_of_the_target(options):
    rng = np.random.default_rng(0)
    x = rng.normal(size=1500)
    table = {"x": x, "y": 1000 * (3 * x + rng.normal(size=1500))}
    model, _ = cbp.train(table, **options)
    lower, upper = model.predict_interval(table)
    assert np.mean((lower <= table["y"]) & (table["y"] <= upper)) == pytest.approx(0.9, abs=0.04)


@pytest.mark.parametrize(
    ("loss", "target"), [("logistic", "band"), (None, ["low", "high"]), ("poisson", "count")]
)
def test_ensemble_accepts_other_losses(loss, target):
    table = {"x": DOSES, "low": DOSES < 3, "high": DOSES > 6, "band": DOSES // 3}
    table["count"] = np.exp(DOSES / 2).round()
    names = ["x", *np.atleast_1d(target).tolist()]
    _, report = cbp.train({name: table[name] for name in names}, target=target, loss=loss)
    assert (report.model_type, report.loss) == ("ensemble", loss or "logistic")
    assert report.score > 0.85


def test_holdout_of_zero_trains_on_every_row_without_a_score(capsys):
    command = f"train {write_csv(make_tree_rows())} --holdout 0 --l2 1"
    report = json.loads(run_command(capsys, f"{command} --json").out)
    assert (report["training_rows"], report["held_out_rows"]) == (60, 0)
    assert (report["score"], report["baseline"]) == (None, None)
    assert report["metrics"] == report["importance"] == {}
    assert "No score" in run_command(capsys, command).out


def test_ensemble_accepts_one_activation_per_default_layer():
    options = {"members": 2, "activation": ["relu", "tanh"], "max_iter": 1}
    assert cbp.train(write_csv(make_tree_rows()), **options)[1].activation == ["relu", "tanh"]
