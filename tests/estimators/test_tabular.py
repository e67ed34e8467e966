"""`TabularClassifier` and `TabularRegressor`."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    check_param_validation,
    parametrize_with_checks,
)

import cbp

pytest.importorskip("pyarrow")

QUICK_OPTIONS = {"members": 2, "max_iter": 10}
NAMES = ["TabularClassifier", "TabularRegressor"]
EXPECTED_FAILURES = {
    "check_sample_weight_equivalence_on_dense_data": "repeated rows fall into different folds"
}


def make_data(row_count=300):
    rng = np.random.default_rng(0)
    size, shop = rng.normal(size=row_count), rng.choice(["north", "south", None], row_count)
    y = size + 2 * (shop == "north") + rng.normal(0, 0.1, row_count)
    age = np.where(rng.random(row_count) < 0.2, np.nan, rng.uniform(20, 60, row_count))
    return pd.DataFrame({"size": size, "shop": shop, "age": age}), y


@parametrize_with_checks(
    [getattr(cbp, name)(**QUICK_OPTIONS) for name in NAMES],
    expected_failed_checks=lambda _: EXPECTED_FAILURES,
)
def test_conformance(estimator, check):
    check(estimator)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    "check", [check_dataframe_column_names_consistency, check_param_validation]
)
def test_checks_outside_the_public_conformance_suite(name, check):
    check(name, getattr(cbp, name)(**QUICK_OPTIONS))


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("members", [1, 2])
def test_fit_equals_that_of_train(name, members):
    X, y = make_data()
    y = np.where(y > 1, "high", "low") if name == "TabularClassifier" else y
    weights = 1 + np.arange(len(y)) % 2 * 2
    options = QUICK_OPTIONS | {"members": members}
    estimator = getattr(cbp, name)(**options, random_state=3).fit(X, y, weights)
    model, _ = cbp.train(X.assign(y=y, w=weights), weight="w", holdout=0, seed=3, **options)
    assert_array_equal(estimator.model_.theta, model.theta)
    assert_array_equal(estimator.predict(X), model.predict(X))


def test_default_regressor_predicts_intervals_after_pickling():
    X, y = make_data(600)
    stored = pickle.dumps(cbp.TabularRegressor().fit(X[:300], y[:300]))
    assert b"cbp._" not in stored
    regressor, X, y = pickle.loads(stored), X[300:], y[300:]
    lower, upper = regressor.predict_interval(X, coverage=0.8)
    assert regressor.score(X, y) > 0.95
    assert 0.7 < np.mean((lower <= y) & (y <= upper)) < 0.95


def test_polars_frame_and_unseen_category_are_accepted():
    polars = pytest.importorskip("polars")
    X, y = make_data()
    classifier = cbp.TabularClassifier(**QUICK_OPTIONS).fit(polars.from_pandas(X), y > 1)
    unseen, empty = (classifier.predict_proba(X.assign(shop=shop)) for shop in ("west", None))
    assert_array_equal(unseen, empty)
    assert classifier.predict(X).dtype == bool


def test_array_may_have_missing_values_and_category_codes():
    X = np.tile([[0.5, 7], [np.nan, 8], [1.5, np.nan]], (20, 1))
    regressor = cbp.TabularRegressor(**QUICK_OPTIONS, categorical=[1]).fit(X, np.arange(60) % 3)
    assert regressor.model_.feature_names == ("x0", "x0:missing", "x1=7", "x1=8")
    assert regressor.predict(X[:3]).argsort().tolist() == [0, 1, 2]


def test_failed_fit_keeps_the_previous_model():
    X, y = make_data()
    regressor = cbp.TabularRegressor(members=1, max_iter=5).fit(X, y)
    expected = regressor.predict(X)
    with pytest.raises(ValueError, match="indices from 0 to 1, but contains 2"):
        regressor.set_params(categorical=[2]).fit(X[["age", "size"]], y)
    assert_array_equal(regressor.predict(X), expected)
    with pytest.raises(ValueError, match="members=1"):
        regressor.predict_interval(X)


@pytest.mark.parametrize(
    ("name", "y", "message"),
    [
        ("TabularClassifier", ["a", None, "b"], "contains None"),
        ("TabularClassifier", pd.Series(["a", None, "b"], dtype="string"), "contains NA"),
        ("TabularRegressor", [1, 2, 1e200], "magnitude of at most 1e"),
        ("TabularClassifier", ["a", "a", "a"], "classes, but has 1"),
        ("TabularRegressor", pd.date_range("2024", periods=3), "y must contain numbers"),
        ("TabularRegressor", [1, 2], "X has 3 rows, but y has 2"),
    ],
)
def test_invalid_targets_raise(name, y, message):
    with pytest.raises(ValueError, match=message):
        getattr(cbp, name)().fit(np.eye(3), y)
