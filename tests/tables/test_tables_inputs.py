"""Prediction from data frames, dicts and files."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from problems import measure_peak_bytes
from table_support import (
    DOSES,
    X,
    Y,
    make_tree_rows,
    run_command,
    train_quickly,
    write_csv,
    write_lines,
)

import cbp
from cbp._cli import main

pytestmark = pytest.mark.usefixtures("in_tmp_path")


@pytest.fixture
def frame():
    towns = np.array(["north", "south", "None"])[np.arange(120) % 3]
    return pd.DataFrame(
        {"town": towns, "open": DOSES > 2, "x": DOSES, "y": DOSES + 50 * (towns == "north")}
    )


def test_frames_dicts_and_files_give_the_same_predictions(frame, capsys):
    model, _ = train_quickly(frame)
    rows = frame.head(3)
    expected = model.predict(rows)
    polars = pytest.importorskip("polars").DataFrame(rows.to_dict("list"))
    for given in (
        rows.to_dict("list"),
        rows.to_dict("records"),
        polars,
        rows.astype(str),
        rows.astype("category"),
    ):
        assert_array_equal(pickle.loads(pickle.dumps(model)).predict(given), expected)
    assert_allclose(model.predict(rows.iloc[0].to_dict()), expected[:1], rtol=1e-6)
    model.save("m.npz")
    rows.to_csv("new.csv")
    assert_array_equal(
        model.predict(pd.read_csv("new.csv")), expected
    )  # which reads None as a null
    assert main(["predict", "m.npz", "new.csv", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["predictions"] == expected.tolist()


def test_warnings_equal_the_notes_of_the_command(frame, capsys):
    train_quickly(frame)[0].save("m.npz")
    main(["predict", "m.npz", write_lines(["town,open,x", "east,true,"], "new.csv")])
    with pytest.warns(UserWarning) as caught:
        cbp.load("m.npz").predict({"town": "east", "open": True, "x": None})
    messages = [str(warning.message).replace("the data frame", "new.csv") for warning in caught]
    assert messages == capsys.readouterr().err.splitlines()
    assert "'east'" in messages[0] and "Filled 1 missing value" in messages[1]
    assert caught[0].filename == __file__


def test_model_without_a_schema_accepts_a_dict():
    model = cbp.Model(
        cbp.Network([2, 1], loss="squared_error"), [0, 1, 10], feature_names=["a", "b"]
    )
    assert model.predict({"b": 2, "a": [1, 3]}).tolist() == [21, 23]
    with pytest.raises(ValueError, match=r"column 'a', row 2.*no value to fill in"):
        model.predict({"b": 2, "a": [1, None]})


def test_data_frame_is_matched_by_name(capsys):
    run_command(capsys, f"train {write_csv(make_tree_rows())} -o m.npz --l2 1")
    expected = json.loads(run_command(capsys, "predict m.npz data.csv --proba --json").out)[
        "probabilities"
    ]
    frame, model = pd.read_csv("data.csv"), cbp.load("m.npz")
    np.testing.assert_array_equal(model.predict_proba(frame[frame.columns[::-1]]), expected)
    with pytest.raises(ValueError, match="lacks the model's columns 'mass'"):
        model.predict(frame.drop(columns="mass"))


def test_numbered_columns_and_nested_dicts_match_by_label():
    frame = pd.DataFrame(X, columns=[2019, 2020, 2021])
    model, _ = train_quickly(frame, target=2021)
    for given in (frame[[2020, 2019]], frame.to_dict()):
        assert_array_equal(model.predict(given), model.predict(frame))


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["low,5,6,7"], 1),
        (["low,5,6,7", "high,4.5,2.5,1.5"], 2),
        (["k,a,b,c", "low,1,5,2,3"], "line 1: it has 4 cells"),
        (["k,a,b,c", "low,1,2,3", "high,1,2,3", "low"], "line 4: it has 1 cell"),
    ],
)
def test_prediction_keeps_every_row_or_reports_the_line(lines, expected, capsys):
    frame = pd.DataFrame(X, columns=list("abc")).assign(y=Y)
    frame.insert(0, "k", ["low", "high"] * 30)
    train_quickly(frame)[0].save("m.npz")
    status = main(["predict", "m.npz", write_lines(lines), "--json"])
    out, err = capsys.readouterr()
    assert expected in err if status else len(json.loads(out)["predictions"]) == expected


def test_predicting_labels_allocates_no_probability_matrix():
    net = cbp.Network([1, 2000], loss="softmax")
    model, X = cbp.Model(net, net.init(seed=0)), np.linspace(-1, 1, 30_000)[:, None]
    assert measure_peak_bytes(lambda: model.predict(X)) < 30_000 * 2000 * 8 / 10
    assert_array_equal(model.predict(X)[::100], model.predict_proba(X[::100]).argmax(axis=1))


@pytest.mark.parametrize(
    "lines",
    [
        ["a,b", "1,2", ",", ","],
        ["@relation r", "@attribute a real", "@attribute b real", "@data", "1,2", "?,?", "?,?"],
    ],
)
def test_prediction_keeps_trailing_empty_rows(lines, capsys):
    model, _ = train_quickly({"a": X[:, 0], "b": X[:, 1], "y": X[:, 2]})
    model.save("m.npz")
    out, err = run_command(capsys, f"predict m.npz {write_lines(lines)} --json")
    expected = model.predict({"a": [1, None, None], "b": [2, None, None]})
    assert json.loads(out)["predictions"] == expected.tolist()
    assert "Filled 4 missing values" in err
