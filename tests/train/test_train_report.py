"""The metrics, the importance and the displays of a report."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from table_support import train_quickly

from cbp._train._metrics import compute_auc

HTML_NAME = "<img src=x> & $a^$"


def make_frame(row_count, seed):
    """`y` depends mostly on `size`, less on `shop`, and not on `noise`."""
    rng = np.random.default_rng(seed)
    size, noise, error = rng.normal(size=(3, row_count))
    shop = rng.choice(["north", "south", "east"], row_count)
    frame = pd.DataFrame({"noise": noise, "shop": shop, "size": size})
    return frame.assign(w=rng.uniform(1, 9, row_count), y=3 * size + 3 * (shop == "east") + error)


def test_weighted_regression_metrics_match_scikit_learn():
    training, test = make_frame(200, 0), make_frame(100, 1)
    model, report = train_quickly(training, test=test, weight="w")
    constant = np.full(100, np.average(training.y, weights=training.w))
    functions = [metrics.r2_score, metrics.root_mean_squared_error, metrics.mean_absolute_error]
    for predicted, score, values in [
        (model.predict(test), report.score, report.metrics),
        (constant, report.baseline, report.baseline_metrics),
    ]:
        expected = [function(test.y, predicted, sample_weight=test.w) for function in functions]
        assert [score, values["rmse"], values["mae"]] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("edges", [[1], [0, 2]])
def test_weighted_classification_metrics_match_scikit_learn(edges):
    training, test = (
        frame.assign(y=np.digitize(frame.y, edges))
        for frame in (make_frame(200, 0), make_frame(100, 1))
    )
    model, report = train_quickly(training, test=test, weight="w")
    frequencies = np.bincount(training.y, training.w) / training.w.sum()
    for probabilities, score, values in [
        (model.predict_proba(test), report.score, report.metrics),
        (np.tile(frequencies, (100, 1)), report.baseline, report.baseline_metrics),
    ]:
        one_hot = np.eye(len(frequencies))[test.y]
        expected = [
            metrics.accuracy_score(test.y, probabilities.argmax(axis=1), sample_weight=test.w),
            metrics.log_loss(test.y, probabilities, sample_weight=test.w),
            metrics.roc_auc_score(one_hot, probabilities, sample_weight=test.w),
        ]
        assert [score, values["log_loss"], values["auc"]] == pytest.approx(expected, rel=1e-4)


def test_auc_counts_ties_as_half_and_needs_two_classes():
    probabilities = np.array([[0.9, 0.1], [0.5, 0.5], [0.5, 0.5]])
    assert compute_auc(np.array([0, 0, 1]), probabilities, None) == 0.75
    assert compute_auc(np.array([1, 1, 1]), probabilities, None) is None


@pytest.mark.parametrize("is_classification", [False, True])
def test_importance_ranks_the_original_columns(is_classification):
    frame = make_frame(600, 0).drop(columns="w")
    _, report = train_quickly(frame.assign(y=frame.y > 1) if is_classification else frame)
    restored = pickle.loads(pickle.dumps(report))
    assert list(report.importance) == ["size", "shop", "noise"]
    assert abs(report.importance["noise"]) < 0.2 * report.importance["shop"]
    assert json.loads(json.dumps(report.as_dict()))["importance"] == restored.importance
    assert "is shuffled:" in str(report) and "  'size'" in str(report)


def test_importance_is_omitted_for_a_table_with_too_many_columns():
    X = np.random.default_rng(0).normal(size=(600, 20))
    _, report = train_quickly({f"x{index}": values for index, values in enumerate(X)})
    assert report.importance == {} and "shuffled" not in str(report)


def test_html_escapes_names_and_notes():
    frame = make_frame(60, 0).rename(columns={"size": HTML_NAME, "y": "<b>y", "w": "<i>w"})
    _, report = train_quickly(frame.assign(**{"<script>": 1}), target="<b>y", weight="<i>w")
    text = report._repr_html_()
    assert "<td>&lt;img src=x&gt; &amp; $a^$</td>" in text and "&lt;script&gt;" in text
    assert not any(tag in text for tag in ("<img", "<b>", "<i>", "<script"))
    assert "<td>RMSE</td>" in text


@pytest.mark.parametrize(("holdout", "axes_count"), [(0.2, 3), (0, 1)])
def test_figure_has_the_available_plots(holdout, axes_count):
    pytest.importorskip("matplotlib")
    _, report = train_quickly(
        make_frame(60, 0).rename(columns={"size": HTML_NAME}), holdout=holdout
    )
    figure = report.figure()
    figure.draw_without_rendering()  # fails if the name is parsed as mathematics
    assert len(figure.axes) == axes_count
    assert (figure.axes[-1].get_yticklabels()[0].get_text() == HTML_NAME) == (holdout > 0)


def test_report_of_version_1_loads():
    _, report = train_quickly(make_frame(60, 0))
    new_names = {"weight", "metrics", "baseline_metrics", "model_type", "members", "_importance"}
    state = {name: value for name, value in vars(report).items() if name not in new_names}
    restored = object.__new__(type(report))
    restored.__setstate__(state | {"version": 1})
    assert restored.as_dict().keys() == report.as_dict().keys()
    assert f"<td>{report.score:.3f}</td>" in restored._repr_html_()
