"""`Model.predict_interval`, and the residuals that a model stores for it."""

import numpy as np
import pytest
from models import make_model
from numpy.testing import assert_allclose, assert_array_equal

import cbp

X = np.random.default_rng(0).normal(size=(10, 2))


def make_zero_model(residuals):
    return cbp.Model(cbp.Network([2, 1], loss="squared_error"), [0, 0, 0], residuals=residuals)


@pytest.mark.parametrize(
    ("count", "coverage", "rank"),
    [(9, 0.9, 9), (10, 0.9, 10), (99, 0.55, 55), (99, 0.551, 56), (5, 1e-12, 1), (2000, 0.9, 1801)],
)
def test_half_width_is_the_conformal_order_statistic(count, coverage, rank):
    model = make_zero_model(np.random.default_rng(0).permutation(count) + 1)
    lower, upper = model.predict_interval(X, coverage)
    assert (lower.tolist(), upper.tolist()) == ([-rank] * 10, [rank] * 10)


def test_each_output_has_its_own_width_and_poisson_is_clipped_at_zero():
    residuals = [[3, 0.1], [1, 0.3], [2, 0.2]]
    model = make_model([2, 2], loss="poisson", y_scale=2, residuals=residuals)
    lower, upper = model.predict_interval(X, 0.5)
    assert_allclose(upper, np.add(model.predict(X), [2, 0.2]))
    assert_allclose(lower, np.maximum(model.predict(X) - [2, 0.2], 0))
    assert lower.min() == 0


@pytest.mark.parametrize("count", [2001, 4001, 12_345])
def test_thinning_never_narrows_an_interval(count):
    model = make_zero_model(np.arange(1, count + 1))
    assert model.residuals.shape == (2000, 1)
    assert_array_equal(make_zero_model(model.residuals).residuals, model.residuals)
    for thousandths in range(1, 1000):
        exact_rank = -(-(count + 1) * thousandths // 1000)
        (upper,) = model.predict_interval(X[:1], thousandths / 1000)[1]
        assert exact_rank <= upper <= exact_rank + count / 2000 + 1


@pytest.mark.parametrize(
    ("model", "coverage", "message"),
    [
        (make_model([2, 2]), 0.9, "a classifier has no prediction intervals"),
        (make_zero_model(None), 0.9, "has no residuals"),
        (make_zero_model(np.ones(8)), 0.9, "at least 9 calibration rows.* has 8 .* at most 8/9"),
        (make_zero_model(np.ones(20_000)), 0.9999, "can store 2,000"),
        (make_zero_model(np.ones(8)), 90, "coverage must be above 0 and below 1"),
    ],
)
def test_unavailable_interval_is_an_error(model, coverage, message):
    with pytest.raises(ValueError, match=message):
        model.predict_interval(X, coverage)


@pytest.mark.parametrize(
    ("loss", "residuals", "message"),
    [
        ("logistic", [1], "residuals is for regression"),
        ("huber", [1, -2], r"residuals\[1\] is -2"),
        ("huber", [np.nan], r"residuals\[0\] is NaN"),
        ("huber", [], "count of at least 1"),
        ("huber", [[1, 2]], r"shape \(count, 1\)"),
    ],
)
def test_invalid_residuals_are_rejected(loss, residuals, message):
    with pytest.raises(ValueError, match=message):
        make_model([2, 1], loss=loss, residuals=residuals)
