"""The estimators against scikit-learn's, step for step."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import neural_network
from sklearn.preprocessing import StandardScaler

import cbp
from cbp._estimators._settings import FULL_BATCH_METHODS

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

rng = np.random.default_rng(0)
X = rng.normal(size=(130, 6))
Z = X @ rng.normal(size=(6, 3)) / 2 + rng.normal(size=(130, 3)) / 4
WEIGHTS = rng.uniform(0, 3, 130)
TASKS = {
    "binary": ("MLPClassifier", np.where(Z[:, 0] > 0, "yes", "no"), {}),
    "multiclass": ("MLPClassifier", 10 * Z.argmax(axis=1) - 7, {}),
    "multilabel": ("MLPClassifier", (Z > 0).astype(int), {}),
    "regression": ("MLPRegressor", Z[:, 0], {}),
    "multi-output": ("MLPRegressor", Z, {}),
    "poisson": ("MLPRegressor", rng.poisson(np.exp(Z[:, 0] / 2)), {"loss": "poisson"}),
}


def make_pair(task, **options):
    name, _, task_options = TASKS[task]
    defaults = {"hidden_layer_sizes": (7, 5), "batch_size": 32, "max_iter": 8, "random_state": 3}
    defaults |= {"alpha": 0.1, "learning_rate_init": 0.01}
    return [
        getattr(module, name)(**defaults | task_options | options)
        for module in (cbp, neural_network)
    ]


def fit_pair(task, X=X, sample_weight=None, **options):
    return [model.fit(X, TASKS[task][1], sample_weight) for model in make_pair(task, **options)]


def assert_same(estimator, reference, X=X, tolerance=1e-9):
    for name, expected in vars(reference).items():
        if name.startswith("_") or not name.endswith("_"):
            continue
        actual = getattr(estimator, name)
        if name in ("coefs_", "intercepts_"):
            for a, b in zip(actual, expected, strict=True):
                assert_allclose(a, b, atol=tolerance, rtol=0, strict=True)
        elif np.asarray(expected).dtype.kind == "f":
            assert_allclose(actual, expected, atol=tolerance, err_msg=name)
        else:
            assert_array_equal(actual, expected, err_msg=name)
    if hasattr(reference, "classes_"):
        assert_array_equal(estimator.predict(X), reference.predict(X), strict=True)
        assert_allclose(
            estimator.predict_proba(X), reference.predict_proba(X), atol=tolerance, strict=True
        )
        assert_allclose(
            estimator.predict_log_proba(X), reference.predict_log_proba(X), atol=10 * tolerance
        )
    else:
        assert_allclose(estimator.predict(X), reference.predict(X), atol=tolerance, strict=True)


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("solver", ["adam", "sgd"])
@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("sample_weight", [None, WEIGHTS], ids=["plain", "weighted"])
def test_fits_match(task, solver, shuffle, sample_weight):
    assert_same(*fit_pair(task, sample_weight=sample_weight, solver=solver, shuffle=shuffle))


@pytest.mark.parametrize(
    "options",
    [
        {"activation": "logistic"},
        {"activation": "logistic", "hidden_layer_sizes": ()},
        {"activation": "tanh", "hidden_layer_sizes": 4},
        {"activation": "identity", "batch_size": "auto"},
        {"beta_1": 0.5, "beta_2": 0.9, "epsilon": 1e-3, "batch_size": 1},
        {"solver": "sgd", "nesterovs_momentum": False},
        {"solver": "sgd", "momentum": 0},
        {"solver": "sgd", "learning_rate": "invscaling", "power_t": 0.3},
        {"solver": "sgd", "learning_rate": "adaptive", "tol": 0.05, "max_iter": 200},
        {"tol": 0.01, "n_iter_no_change": 2, "max_iter": 200},
    ],
    ids=str,
)
@pytest.mark.parametrize("task", ["multiclass", "multi-output"])
def test_options_have_the_same_effect(task, options):
    assert_same(*fit_pair(task, **options))


@pytest.mark.parametrize("task", [task for task in TASKS if task != "multiclass"])
@pytest.mark.parametrize("sample_weight", [None, WEIGHTS], ids=["plain", "weighted"])
def test_early_stopping_matches(task, sample_weight):
    estimator, reference = fit_pair(
        task, sample_weight=sample_weight, early_stopping=True, n_iter_no_change=4, max_iter=300
    )
    assert reference.n_iter_ < 300
    if TASKS[task][0] == "MLPRegressor":
        assert_same(estimator, reference)
    # Where accuracy ties and the loss still falls, cbp continues.
    assert_allclose(estimator.loss_curve_[: reference.n_iter_], reference.loss_curve_, atol=1e-9)
    assert_allclose(
        estimator.validation_scores_[: reference.n_iter_], reference.validation_scores_, atol=1e-9
    )


@pytest.mark.parametrize("kind", ["csr_matrix", "csc_array", "coo_array"])
def test_sparse_rows(kind):
    sparse = getattr(scipy.sparse, kind)(X * (X > 0.5))
    assert_same(*fit_pair("regression", sparse, early_stopping=True), X=sparse)


def test_sparse_labels_give_sparse_predictions():
    y = scipy.sparse.csr_array(TASKS["multilabel"][1])
    estimator, reference = (model.fit(X, y).predict(X) for model in make_pair("multilabel"))
    assert_array_equal(estimator.toarray(), reference.toarray())


def test_float32():
    X_float32 = X.astype(np.float32)
    assert_same(*fit_pair("multiclass", X_float32), X=X_float32, tolerance=1e-4)


def test_data_frames():
    frame = pd.DataFrame(X, columns=list("abcdef")).astype({"a": int, "b": bool})
    estimator, reference = fit_pair("binary", frame)
    assert_same(estimator, reference, X=frame)
    assert estimator.model_.feature_names == tuple("abcdef")
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        estimator.predict(X)


@pytest.mark.parametrize("task", TASKS)
def test_partial_fit(task):
    name, y, _ = TASKS[task]
    classes = np.arange(3) if y.ndim == 2 else np.unique(y)
    options = {"classes": classes} if name == "MLPClassifier" else {}
    models = make_pair(task, shuffle=False, batch_size="auto")
    for model in models:
        for rows in (slice(2), slice(2, 70), slice(70, None)):
            model.partial_fit(X[rows], y[rows], **options)
    assert_same(*models)


@pytest.mark.parametrize("task", ["binary", "multiclass", "multilabel", "regression", "poisson"])
def test_lbfgs_has_the_same_objective(task, monkeypatch):
    """With SciPy's L-BFGS-B as the solver, the first steps are the same."""
    monkeypatch.setitem(FULL_BATCH_METHODS, "lbfgs", "L-BFGS-B")
    estimator, reference = fit_pair(task, solver="lbfgs", activation="tanh")
    assert_same(estimator, reference, tolerance=1e-7)


def test_lbfgs_reports_the_mean_of_several_squared_errors():
    model = make_pair("multi-output", solver="lbfgs")[0].fit(X, Z)
    penalty = 0.1 * sum((W**2).sum() for W in model.coefs_) / (2 * len(X))
    assert model.loss_ == pytest.approx(((model.predict(X) - Z) ** 2).mean() / 2 + penalty)


def test_pendigits_score(data_dir):
    train, test = (
        np.loadtxt(data_dir / f"tables/pendigits.{part}", delimiter=",") for part in ("tra", "tes")
    )
    scale = StandardScaler().fit(train[:, :-1]).transform
    estimator, reference = (
        module.MLPClassifier(max_iter=30, random_state=0)
        .fit(scale(train[:, :-1]), train[:, -1])
        .score(scale(test[:, :-1]), test[:, -1])
        for module in (cbp, neural_network)
    )
    assert estimator > 0.95
    assert estimator == pytest.approx(reference, abs=0.003)
