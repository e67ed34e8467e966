"""The estimators' additions to scikit-learn's behavior, and their errors."""

import copy
import pickle

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from problems import measure_peak_bytes, run_python
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.metrics import d2_pinball_score, log_loss

from cbp import MLPClassifier, MLPRegressor
from cbp._estimators._policies import NoImprovementRule
from cbp._functions import ACTIVATION_TABLE, LOSS_TABLE

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
every_solver = pytest.mark.parametrize("solver", ["adam", "sgd", "lbfgs", "cg"])

X = np.random.default_rng(0).normal(size=(120, 4))
Y = X[:, :3].argmax(axis=1)


def make_classifier(**options):
    defaults = {"hidden_layer_sizes": (8,), "batch_size": 16, "max_iter": 5, "random_state": 0}
    return MLPClassifier(**defaults | options)


def assert_same_weights(a, b):
    assert_array_equal(a.model_.theta, b.model_.theta)


@every_solver
@pytest.mark.parametrize(
    ("class_weight", "expected"), [(None, 0.1), ("balanced", 0.5), ({1: 3}, 0.25)]
)
def test_class_weight(solver, class_weight, expected):
    model = make_classifier(solver=solver, class_weight=class_weight, alpha=0, batch_size="auto")
    model.set_params(max_iter=500, learning_rate_init=0.03, tol=1e-8, n_iter_no_change=100)
    model.fit(np.zeros((10, 2)), [0] * 9 + [1])
    assert model.predict_proba([[0, 0]])[0, 1] == pytest.approx(expected, abs=2e-3)


def test_class_weight_multiplies_sample_weight():
    labels, weights = np.array(["1", "2", "x"])[Y], np.arange(120.0)
    assert_same_weights(
        make_classifier(class_weight={"2": 4}).fit(X, labels, weights),
        make_classifier().fit(X, labels, weights * np.where(Y == 1, 4, 1)),
    )


@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, 20),
        ({"loss": "absolute_error"}, 0),
        ({"loss": "quantile", "quantile": 0.9}, 100),
        ({"loss": "huber", "huber_delta": 20}, 5),
    ],
)
def test_each_loss_estimates_its_own_statistic(solver, options, expected):
    model = MLPRegressor(solver=solver, alpha=0, random_state=0, **options)
    model.set_params(max_iter=1500, learning_rate_init=0.01, n_iter_no_change=np.inf)
    model.fit(np.zeros((5, 1)), [0, 0, 0, 0, 100])
    assert model.predict([[0]])[0] == pytest.approx(expected, abs=1)


@pytest.mark.parametrize("index", [0, (0, slice(None))], ids=["replaced", "in place"])
@pytest.mark.parametrize("clone", [lambda m: m, copy.deepcopy], ids=["fitted", "copied"])
def test_edited_weights_take_effect(index, clone):
    model = clone(MLPRegressor(hidden_layer_sizes=(), max_iter=1).fit(X, X[:, 0]))
    W = np.arange(4.0)[:, None]
    if index == 0:
        model.coefs_[0] = W
    else:
        model.coefs_[0][:] = W
    model.intercepts_ = [[5]]
    expected = X @ W[:, 0] + 5
    assert_allclose(pickle.loads(pickle.dumps(model)).predict(X), expected)
    assert_allclose(model.model_.predict(X), expected)
    assert_allclose(model.predict(X), expected)
    model.set_params(learning_rate_init=1e-12).partial_fit(X, X[:, 0])
    assert_allclose(model.predict(X), expected)


def test_replaced_weights_can_be_restored():
    model = make_classifier().fit(X, Y)
    before, coefs = model.predict_proba(X), model.coefs_
    old, coefs[0] = coefs[0], np.zeros((4, 8))
    assert_allclose(np.ptp(model.predict_proba(X), axis=0), 0, atol=1e-15)
    coefs[0] = old
    assert_array_equal(model.predict_proba(X), before)
    coefs[0] = old.T
    with pytest.raises(ValueError, match=r"coefs_\[0\] must have shape \(4, 8\)"):
        model.predict(X)


@every_solver
def test_a_validation_set_stops_the_fit_and_restores_the_best(solver):
    x = np.linspace(-1, 1, 200)[:, None]
    model = MLPRegressor(solver=solver, early_stopping=True, n_iter_no_change=3, random_state=0)
    model.fit(x, x[:, 0], X_val=x, y_val=-x[:, 0])
    assert model.n_iter_ == np.argmax(model.validation_scores_) + 5
    assert model.score(x, -x[:, 0]) == pytest.approx(max(model.validation_scores_))
    assert len(model.loss_curve_) == len(model.validation_loss_curve_) == model.n_iter_


@every_solver
def test_without_early_stopping_a_validation_set_is_only_scored(solver):
    weights = np.arange(40)
    model = make_classifier(solver=solver)
    model.fit(X, Y, X_val=X[:40], y_val=Y[:40], sample_weight_val=weights)
    assert_same_weights(model, make_classifier(solver=solver).fit(X, Y))
    assert model.validation_scores_[-1] == pytest.approx(model.score(X[:40], Y[:40], weights))
    loss = log_loss(Y[:40], model.predict_proba(X[:40]), sample_weight=weights)
    assert model.validation_loss_curve_[-1] == pytest.approx(loss)


def test_a_quantile_is_scored_by_its_own_loss():
    model = MLPRegressor("quantile", quantile=0.9, max_iter=20, random_state=0)
    model.fit(X, X[:, 0], X_val=X[:101], y_val=X[:101, 0])
    expected = d2_pinball_score(X[:101, 0], model.predict(X[:101]), alpha=0.9)
    assert model.validation_scores_[-1] == pytest.approx(expected)


@every_solver
def test_validation_rows_are_stratified_and_never_trained_on(solver):
    y = np.repeat([0, 1, 2], [80, 10, 10])
    model = make_classifier(solver=solver, early_stopping=True).fit(X[:100], y)
    validation_indices = model._state.validation_indices
    assert np.bincount(y[validation_indices]).tolist() == [8, 1, 1]
    changed = X[:100].copy()
    changed[validation_indices] = 9
    refitted = make_classifier(solver=solver, early_stopping=True).fit(changed, y)
    assert refitted.loss_curve_ == model.loss_curve_


def test_a_class_of_one_row_does_not_prevent_early_stopping():
    model = make_classifier(early_stopping=True).fit(X, [*Y[1:], 3])
    assert len(model.validation_scores_) == 5


@pytest.mark.parametrize("solver", ["lbfgs", "cg"])
def test_full_batch_solvers_have_a_loss_curve_and_preserve_float32(solver):
    X_float32 = X.astype(np.float32)
    model = make_classifier(solver=solver, max_iter=30).fit(X_float32, Y)
    assert model.coefs_[0].dtype == model.predict_proba(X_float32).dtype == np.float32
    assert len(model.loss_curve_) == model.n_iter_
    assert model.loss_curve_ == sorted(model.loss_curve_, reverse=True)
    assert model.score(X_float32, Y) > 0.97


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"dropout": 0.3},
        {"early_stopping": True},
        {"early_stopping": True, "shuffle": False, "dtype": "float32"},
        {"solver": "sgd", "learning_rate": "invscaling"},
        {"solver": "sgd", "learning_rate": "adaptive", "tol": 1, "n_iter_no_change": 2},
    ],
    ids=str,
)
def test_a_warm_start_is_exact(options):
    uninterrupted = make_classifier(max_iter=10, **options).fit(X, Y)
    resumed = pickle.loads(pickle.dumps(make_classifier(**options).fit(X, Y)))
    resumed.set_params(warm_start=True).fit(X, Y)
    assert_same_weights(uninterrupted, resumed)
    assert uninterrupted.loss_curve_ == resumed.loss_curve_
    assert uninterrupted.validation_scores_ == resumed.validation_scores_


def test_a_warm_start_on_new_data_resets_the_best_score():
    model = MLPRegressor(early_stopping=True, warm_start=True, random_state=0)
    model.set_params(learning_rate_init=0.01).fit(X, X[:, 0])
    noisy = -X[:, 0] + np.random.default_rng(1).normal(size=120) / 3
    assert model.fit(X, noisy).score(X, noisy) > 0.7


def test_repeated_partial_fits_equal_one_fit():
    model = make_classifier()
    for _ in range(5):
        model.partial_fit(X, Y, classes=[0, 1, 2])
    assert_same_weights(model, make_classifier().fit(X, Y))


@pytest.mark.parametrize("options", [{}, {"early_stopping": True}, {"warm_start": True}])
def test_partial_fit_on_one_class(options):
    model = make_classifier(**options)
    for label in (2, 0):
        model.partial_fit(X[label == Y], Y[label == Y], classes=[0, 1, 2])
    assert model.predict_proba(X).shape == (120, 3)
    with pytest.raises(ValueError, match="classes not in"):
        model.partial_fit(X, Y + 1)


def test_a_batch_of_zero_weights_is_skipped():
    weights = np.repeat([0, 1], [32, 88])
    model = make_classifier(shuffle=False, max_iter=100, learning_rate_init=0.01).fit(X, Y, weights)
    assert np.isfinite(model.loss_curve_).all()
    assert model.score(X[32:], Y[32:]) > 0.95


def test_dropout_and_weight_decay():
    plain = make_classifier().fit(X, Y)
    assert_same_weights(plain, make_classifier(dropout=0.0).fit(X, Y))
    dropped = make_classifier(dropout=[0.5]).fit(X, Y)
    assert dropped.loss_ > plain.loss_
    assert_array_equal(dropped.predict_proba(X), dropped.predict_proba(X))
    decayed = make_classifier(weight_decay=50).fit(X, Y)
    assert np.linalg.norm(decayed.coefs_[0]) < np.linalg.norm(plain.coefs_[0]) / 2


@pytest.mark.parametrize("activation", ACTIVATION_TABLE)
def test_every_registered_activation_is_accepted(activation):
    assert make_classifier(activation=activation).fit(X, Y).model_.net.activation == (activation,)


@pytest.mark.parametrize("loss", LOSS_TABLE.values(), ids=LOSS_TABLE)
def test_the_regressor_accepts_exactly_the_registered_regression_losses(loss):
    model = MLPRegressor(loss.name, max_iter=2, early_stopping=True, random_state=0)
    if loss.is_classification:
        with pytest.raises(ValueError, match="'loss' parameter"):
            model.fit(X, Y)
    else:
        assert np.isfinite(model.fit(X, Y).validation_scores_).all()
        assert model.out_activation_ == loss.output_function.name


def test_an_activation_per_layer():
    model = MLPRegressor(hidden_layer_sizes=(5, 3), activation=["tanh", "relu"], max_iter=3)
    model.fit(X, Y)
    (W1, W2, W3), (b1, b2, b3) = model.coefs_, model.intercepts_
    expected = np.maximum(np.tanh(X @ W1 + b1) @ W2 + b2, 0) @ W3 + b3
    assert_allclose(model.predict(X), expected[:, 0], atol=1e-12)


def test_threads_never_change_the_result():
    wide = np.random.default_rng(0).normal(size=(1200, 200))
    options = {"hidden_layer_sizes": 128, "batch_size": 300, "dropout": 0.1, "max_iter": 2}
    assert_same_weights(
        *(make_classifier(n_threads=n, **options).fit(wide, np.tile(Y, 10)) for n in (1, 3))
    )


def test_one_class():
    model = make_classifier().fit(X, ["only"] * 120)
    assert set(model.predict(X)) == {"only"}
    assert_array_equal(model.predict_proba(X), np.ones((120, 1)))


@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
@pytest.mark.parametrize("kind", ["memory map", "sparse"])
def test_x_is_not_copied(solver, kind, tmp_path):
    y = np.arange(40_000) % 3
    if kind == "sparse":
        data = scipy.sparse.eye_array(40_000, 500, format="csr")
    else:
        np.save(tmp_path / "X.npy", np.ones((40_000, 500), np.uint8))
        data = np.load(tmp_path / "X.npy", mmap_mode="r")
    model = make_classifier(solver=solver, hidden_layer_sizes=2, max_iter=1, early_stopping=True)
    model.fit(X, Y)  # for its imports
    assert measure_peak_bytes(lambda: model.fit(data, y).predict(data)) < 40_000 * 500 / 2


def test_divergence_is_an_error_that_keeps_the_last_fit():
    model = MLPRegressor(solver="sgd", max_iter=5, random_state=0).fit(X, Y)
    original = copy.deepcopy(model)
    model.set_params(learning_rate_init=1e6, batch_size=2)
    with pytest.raises(ValueError, match="diverged"):
        model.fit(X[:, :2], Y)
    assert_array_equal(model.predict(X), original.predict(X))
    with pytest.raises(ValueError, match="diverged"):
        model.partial_fit(X, Y)
    assert_same_weights(model, original)
    assert model.loss_curve_ == original.loss_curve_
    assert_array_equal(model._state.moments, original._state.moments)


@every_solver
def test_ctrl_c_warns_and_keeps_the_weights(solver, monkeypatch):
    expected = make_classifier(solver=solver, max_iter=3).fit(X, Y)
    update = NoImprovementRule.update

    def interrupt_third_iteration(rule, iteration):
        update(rule, iteration)
        if iteration.number == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(NoImprovementRule, "update", interrupt_third_iteration)
    with pytest.warns(UserWarning, match="Training interrupted by user"):
        model = make_classifier(solver=solver, max_iter=100).fit(X, Y)
    assert_same_weights(model, expected)


@every_solver
def test_max_iter_warns_and_verbose_shows_a_bar(solver, capsys):
    with pytest.warns(ConvergenceWarning):
        make_classifier(solver=solver, verbose=True).fit(X, Y)
    assert "5/5" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({"solver": "lbfgs", "dropout": 0.1}, {}, "dropout .* need solver"),
        ({"solver": "cg", "weight_decay": 0.1}, {}, "weight_decay need solver"),
        ({"dropout": [0.1, 0.2]}, {}, "one per hidden layer"),
        ({"activation": ["relu", "tanh"]}, {}, "one per hidden layer"),
        ({"hidden_layer_sizes": (3, 0)}, {}, "hidden_layer_sizes must be > 0"),
        ({"class_weight": {"0": 2}}, {}, "class_weight names"),
        ({"class_weight": {0: -1}}, {}, r"class_weight\[0\] must be at least 0"),
        ({"early_stopping": True, "validation_fraction": 0}, {}, "too small"),
        ({}, {"X_val": X}, "both X_val and y_val"),
        ({}, {"X_val": X[:, :2], "y_val": Y}, "X_val.* 2 features"),
        ({}, {"X_val": X, "y_val": Y.astype(str)}, "y_val.* classes not in"),
        ({}, {"X_val": X * np.nan, "y_val": Y}, "validation.* NaN"),
        ({}, {"sample_weight": Y - 1}, "Negative"),
        ({}, {"y": X[:, 0]}, "Unknown label type"),
        ({}, {"y": np.sign(X)}, "0 or 1 for each label"),
    ],
)
def test_invalid_arguments_leave_the_estimator_unfitted(options, arguments, message):
    model = make_classifier(**options)
    with pytest.raises(ValueError, match=message):
        model.fit(**{"X": X, "y": Y} | arguments)
    with pytest.raises(NotFittedError):
        model.predict(X)


def test_a_warm_start_rejects_other_classes_and_sizes():
    model = make_classifier(warm_start=True).fit(X, Y)
    with pytest.raises(ValueError, match="same classes"):
        model.fit(X, Y % 2)
    with pytest.raises(ValueError, match="keep hidden_layer_sizes"):
        model.set_params(hidden_layer_sizes=3).fit(X, Y)


@pytest.mark.parametrize("activation", ["relu", "logistic"])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("kind", [np.asarray, scipy.sparse.csr_array])
def test_values_that_are_not_finite(activation, value, kind):
    nonfinite = X.copy()
    nonfinite[7, 2] = value
    model = make_classifier(activation=activation, hidden_layer_sizes=1).fit(X, Y)
    for call in (model.predict_proba, lambda rows: model.fit(rows, Y)):
        with pytest.raises(ValueError, match=r"X(\.data)? must be finite"):
            call(kind(nonfinite))


def test_a_missing_scikit_learn_names_the_extra():
    process = run_python("import sys, cbp; sys.modules['sklearn'] = None; cbp.MLPClassifier")
    assert "[sklearn] extra" in process.stderr


def test_divergence_is_an_error_before_it_overflows():
    model = MLPRegressor(activation="tanh", solver="sgd", learning_rate_init=0.3, random_state=0)
    y = X @ [1, 2, 3, 4]
    with pytest.raises(ValueError, match="diverged: the cost rose"):
        model.fit(X, y)
    assert model.set_params(early_stopping=True).fit(X, y).score(X, y) > 0  # the best weights


@pytest.mark.parametrize("solver", ["lbfgs", "cg"])
def test_max_fun_limits_a_full_batch_solver(solver):
    with pytest.warns(ConvergenceWarning, match="evaluations"):
        assert make_classifier(solver=solver, max_iter=100, max_fun=5).fit(X, Y).n_iter_ <= 5


@pytest.mark.parametrize(
    ("options", "y", "cause"),
    [
        ({}, np.array([None, "a", "b"] * 40), "holds NoneType, str"),
        ({"class_weight": {0: 0, 1: 0, 2: 0}}, Y, "class_weight"),
        ({"early_stopping": True, "validation_fraction": 0.999}, Y, "validation_fraction"),
    ],
)
def test_errors_name_the_invalid_argument(options, y, cause):
    with pytest.raises(ValueError, match=cause):
        make_classifier(**options).fit(X, y)


def test_multilabel_classes_are_checked_on_the_first_partial_fit():
    with pytest.raises(ValueError, match="number its columns"):
        make_classifier().partial_fit(X, np.eye(3)[Y], classes=[1, 2, 3])


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_the_first_call_starts_from_assigned_weights(method):
    model = MLPRegressor(hidden_layer_sizes=(2,), solver="sgd", learning_rate_init=1e-12)
    model.set_params(warm_start=method == "fit")
    model.coefs_ = coefs = [np.arange(8.0).reshape(4, 2), np.ones((2, 1))]
    with pytest.raises(ValueError, match="both coefs_ and intercepts_, not only coefs_"):
        getattr(model, method)(X, Y)
    model.intercepts_ = [np.zeros(3), np.zeros(1)]
    with pytest.raises(ValueError, match=r"intercepts_\[0\] must have shape \(2,\)"):
        getattr(model, method)(X, Y)
    model.intercepts_[0] = np.zeros(2)
    assert_allclose(getattr(model, method)(X, Y).coefs_[0], coefs[0], atol=1e-6)


@pytest.mark.parametrize("name", ["X", "y", "sample_weight", "X_val", "y_val"])
def test_masked_values_are_rejected(name):
    arguments = {"X": X, "y": Y, "sample_weight": np.ones(len(Y)), "X_val": X, "y_val": Y}
    masked = np.ma.array(arguments[name], mask=False)
    model = make_classifier().fit(**arguments | {name: masked})
    masked[3] = np.ma.masked
    for values in (masked, list(masked)):
        with pytest.raises(ValueError, match="has masked values"):
            make_classifier().fit(**arguments | {name: values})
        if name == "X":
            for predict in (model.predict, model.predict_proba, model.model_.predict):
                with pytest.raises(ValueError, match="X has masked values"):
                    predict(values)


@pytest.mark.parametrize("solver", ["adam", "sgd", "lbfgs"])
def test_the_loss_breaks_ties_in_a_constant_validation_score(solver):
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(3000, 8))
    y = rng.random(3000) < 0.02
    model = MLPClassifier(solver=solver, early_stopping=True, random_state=0).fit(inputs, y)
    assert model.predict_proba(inputs)[:, 1].mean() == pytest.approx(y.mean(), abs=0.015)


def test_one_row_above_the_majority_accuracy_does_not_outrank_a_lower_loss():
    inputs, y = np.linspace(-1, 1, 100)[:, None], np.arange(100) % 50 == 49
    model = MLPClassifier((), early_stopping=True, warm_start=True, learning_rate_init=0.002)
    model.coefs_, model.intercepts_ = [[[1.0]]], [[-0.98]]  # correct for the last row, by chance
    model.fit(inputs, y, X_val=inputs, y_val=y)
    assert (model.validation_scores_[0], model.best_validation_score_) == (0.99, 0.98)
    assert log_loss(y, model.predict_proba(inputs)) < model.validation_loss_curve_[100]


def test_a_warm_start_detects_a_change_in_any_row():
    inputs, y = np.tile(X, (10, 1)), np.tile(Y, 10)
    model = make_classifier(warm_start=True).fit(inputs, y)
    inputs[1::19] *= 1000  # the fingerprint samples every 19th row, and so none of these
    best_loss = model.best_loss_
    assert model.set_params(max_iter=1).fit(inputs, y).best_loss_ > best_loss
