"""The ensemble's recipe, on tables whose best predictions are known."""

import signal
import threading
import time

import numpy as np
import pytest
import scipy.special
from problems import DTYPES, TOLERANCE, assert_close, get_seeds, measure_peak_bytes

import cbp
from cbp._ensemble import EnsembleSettings, fit_ensemble
from cbp._ensemble._features import choose_features
from cbp._ensemble._folds import Rows
from cbp._ensemble._member import MemberTrainer
from cbp._ensemble._stacking import choose_factors


def fit_model(X, y, weights=None, loss="squared_error", **settings):
    y = y if loss == "softmax" else y.reshape(len(y), -1)
    output_count = y.max() + 1 if y.ndim == 1 else y.shape[1]
    fit = fit_ensemble(
        X, y, weights, EnsembleSettings(loss=loss, output_count=output_count, **settings)
    )
    return cbp.Model(fit.net, fit.theta, encoding=fit.encoding, residuals=fit.errors), fit


def draw_inputs(row_count, column_count, seed=0):
    return np.random.default_rng(seed).standard_normal((row_count, column_count), "float32")


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("seed", get_seeds(6))
def test_the_tile_loader_encodes_like_numpy(isa, seed, dtype):
    rng = np.random.default_rng(seed)
    counts = rng.choice([[0, 1, 2, 3], [1, 1, 1, 1], [1, 9, 20, 33]][seed % 3], 1 + 9 * seed)
    counts[0] += 1
    columns = np.arange(len(counts)).repeat(counts)
    offset, factor, low = rng.standard_normal((3, len(columns)))
    encoding = cbp.Encoding(len(counts), columns, offset, factor, low, low + 1)
    X, y = rng.standard_normal((150, len(counts))).astype(dtype), rng.standard_normal(150)
    net = cbp.Network([len(columns), 7, 1], "tanh", "squared_error")
    plain = cbp.Objective(cbp.Network([len(counts), 1], loss="squared_error"), X, y)
    expected = cbp.Objective(net, encoding.apply(X), y, backend="numpy")(net.init(0))
    assert_close(plain._encode(net, encoding)(net.init(0)), expected, TOLERANCE[dtype])


def test_bins_divide_the_rows_equally_and_ignore_an_outlier():
    X = np.exp(3 * draw_inputs(2000, 1))
    X[0] = 1e30
    features = choose_features(X, np.random.default_rng(0))
    is_rising = features.encoding.get_slopes(X) > 0
    np.testing.assert_allclose(is_rising[:, features.is_bin].mean(axis=0), 1 / 32, atol=0.006)
    assert np.abs(features.encoding.apply(X)).max() < 10


def test_a_linear_table_is_fitted_exactly_and_extrapolated():
    X, coefficients = np.exp(2 * draw_inputs(300, 4)) / 10, np.array([1, -2, 0, 0.5])
    X[:, 2] = 0
    model, _ = fit_model(X, X @ coefficients + 3)
    np.testing.assert_allclose(model.predict(100 * X), 100 * X @ coefficients + 3, 1e-3, 1e-2)


def test_collinear_inputs_do_not_amplify_rounding_errors_of_the_target():
    X = draw_inputs(200, 3)
    X[:, 2] = X[:, 0] + X[:, 1]
    model, fit = fit_model(X, (2 * X[:, 0] + X[:, 1]).astype(float).round(2))
    assert "least squares" in fit.description
    np.testing.assert_allclose(model.theta, [0, 1.25, 0.25, 0.75], atol=0.05)


def test_interpolation_of_repeated_rows_is_not_an_exact_linear_fit():
    X, indices = draw_inputs(20, 30), np.arange(24) % 20
    _, fit = fit_model(X[indices], draw_inputs(20, 1, 1)[indices], epoch_count=1)
    assert "least squares" not in fit.description


def test_a_noise_free_table_is_fitted_by_levenberg_marquardt():
    X, X_test = np.random.default_rng(0).uniform(-1, 1, (2, 300, 2)).astype("float32")
    model, fit = fit_model(X, np.sin(2 * X[:, 0]) * X[:, 1])
    assert "Levenberg-Marquardt" in fit.description
    assert np.std(model.predict(X_test) - np.sin(2 * X_test[:, 0]) * X_test[:, 1]) < 1e-3


def test_a_step_among_irrelevant_columns_is_found():
    X, X_test = draw_inputs(1200, 10), draw_inputs(2000, 10, 1)
    noise = np.random.default_rng(2).normal(0, 0.2, 3200)
    model, _ = fit_model(X, (X[:, 0] > 0.3) + noise[:1200])
    y_test = (X_test[:, 0] > 0.3) + noise[1200:]
    assert np.std(model.predict(X_test) - y_test) < 0.23
    lower, upper = model.predict_interval(X_test, 0.9)
    assert 0.87 < np.mean((lower <= y_test) & (y_test <= upper)) < 0.94


def test_probabilities_are_close_to_the_true_ones():
    X, X_test = draw_inputs(1500, 4), draw_inputs(1000, 4, 1)
    truth, expected = (scipy.special.expit(2 * rows[:, 0] - rows[:, 1]) for rows in (X, X_test))
    y = (np.random.default_rng(2).random(1500) < truth).astype(int)
    model, _ = fit_model(X, y, loss="softmax")
    assert np.abs(model.predict_proba(X_test)[:, 1] - expected).mean() < 0.05


@pytest.mark.parametrize(("loss", "expected"), [("quantile", 4), ("poisson", 3)])
def test_other_losses_estimate_their_own_statistic(loss, expected):
    X, y = draw_inputs(800, 2), np.random.default_rng(1).poisson(3, 800).astype(float)
    model, _ = fit_model(X, y, loss=loss, quantile=0.75, member_count=4, epoch_count=15)
    assert model.predict(X).mean() == pytest.approx(expected, abs=0.3)


def test_weights_decide_between_conflicting_rows():
    X, y = draw_inputs(300, 2), np.arange(300) % 3.0
    model, _ = fit_model(X, y, np.array([1.0, 3, 0] * 100), epoch_count=10)
    assert model.predict(X).mean() == pytest.approx(0.75, abs=0.05)


@pytest.mark.parametrize("member_count", [None, 2, 13])
def test_the_thread_count_changes_no_bit(member_count):
    X = draw_inputs(200, 3)
    y = (X[:, 0] * X[:, 1] > 0).astype(int)
    settings = {"loss": "softmax", "epoch_count": 4, "member_count": member_count}
    one, three = (fit_model(X, y, n_threads=count, **settings)[0] for count in (1, 3))
    np.testing.assert_array_equal(one.theta, three.theta)
    assert member_count in (None, one.member_count)


def test_the_encoded_table_is_never_in_memory():
    X = draw_inputs(60_000, 8)
    y, settings = X[:, 0] * X[:, 1], {"member_count": 2, "hidden": [4], "epoch_count": 1}
    fit_model(X[:99], y[:99], **settings)  # imports SciPy
    peak_bytes = measure_peak_bytes(lambda: fit_model(X, y, n_threads=1, **settings))
    assert peak_bytes < 6 * X.nbytes  # the encoded table has 33 times the columns


@pytest.fixture
def restart_system_calls():
    """Set SA_RESTART for SIGINT, as importing Polars does."""
    signal.siginterrupt(signal.SIGINT, False)
    yield
    signal.siginterrupt(signal.SIGINT, True)


@pytest.mark.usefixtures("restart_system_calls")
@pytest.mark.parametrize("completed_count", [0, 3, 7])
def test_an_interrupted_fit_returns_the_members_so_far(monkeypatch, completed_count):
    train, calls = MemberTrainer.train, []

    def interrupt_training(trainer, fold, rng, stop_event):
        calls.append(fold)
        if len(calls) == completed_count + 1:
            time.sleep(0.05)  # until every member is queued
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            assert stop_event.wait(10)
        return train(trainer, fold, rng, stop_event)

    monkeypatch.setattr(MemberTrainer, "train", interrupt_training)
    X = draw_inputs(200, 2)
    model, fit = fit_model(X, X[:, 0] ** 2, n_threads=1, member_count=10, epoch_count=20)
    assert fit.interrupted
    assert model.member_count == max(completed_count, 1)
    assert completed_count == 0 or np.std(model.predict(X) - X[:, 0] ** 2) < 0.7


@pytest.mark.parametrize(("loss", "output_count"), [("softmax", 3), ("logistic", 1)])
def test_rows_without_an_error_do_not_justify_certainty(loss, output_count):
    y = np.arange(200) % max(2, output_count)
    one_hot = np.eye(3)[y] if loss == "softmax" else y[:, None].astype(float)
    net, logits = cbp.Network([1, output_count], loss=loss), 12 * one_hot - 6
    rows = Rows(np.arange(200), y if loss == "softmax" else one_hot, None)
    (factor,) = choose_factors(net, logits[None], rows, 0)
    h = net._loss_record.output_function.apply(factor * logits)
    # Laplace's rule of succession gives an error rate of about 1 in 200.
    assert 1 / 2000 < np.abs(h - one_hot).max() < 1 / 100
