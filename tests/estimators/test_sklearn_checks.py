"""scikit-learn's own conformance checks, and its meta-estimators."""

import inspect

import numpy as np
import pytest
from sklearn import neural_network
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import load_iris
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    check_param_validation,
    parametrize_with_checks,
)

import cbp

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
NAMES = ["MLPClassifier", "MLPRegressor"]


@parametrize_with_checks(
    [
        getattr(cbp, name)(solver=solver, max_iter=100)
        for name in NAMES
        for solver in ("adam", "sgd", "lbfgs", "cg")
    ]
)
@pytest.mark.filterwarnings("ignore:Can't check dok sparse matrix")
def test_conformance(estimator, check):
    check(estimator)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    "check", [check_dataframe_column_names_consistency, check_param_validation]
)
def test_checks_outside_the_public_conformance_suite(name, check):
    check(name, getattr(cbp, name)(max_iter=5))


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("method", ["__init__", "fit", "partial_fit"])
def test_arguments_start_with_those_of_scikit_learn(name, method):
    def get_parameters(module):
        signature = inspect.signature(getattr(getattr(module, name), method))
        return [(p.name, p.kind, p.default) for p in signature.parameters.values()]

    expected = get_parameters(neural_network)
    assert get_parameters(cbp)[: len(expected)] == expected


def test_a_parallel_grid_search_equals_a_serial_one():
    X, y = load_iris(return_X_y=True)
    pipeline = make_pipeline(StandardScaler(), cbp.MLPClassifier(random_state=0))
    grid = {"mlpclassifier__alpha": [1e-3, 100], "mlpclassifier__solver": ["adam", "lbfgs"]}
    serial, parallel = (GridSearchCV(pipeline, grid, n_jobs=n).fit(X, y) for n in (1, 2))
    scores = parallel.cv_results_["mean_test_score"]
    np.testing.assert_array_equal(scores, serial.cv_results_["mean_test_score"])
    assert parallel.best_score_ > 0.93
    assert parallel.best_params_["mlpclassifier__alpha"] == 1e-3


def test_calibration_agrees_with_scikit_learn():
    X, y = load_iris(return_X_y=True)
    actual, expected = (
        CalibratedClassifierCV(module.MLPClassifier(max_iter=30, random_state=0), cv=3).fit(X, y)
        for module in (cbp, neural_network)
    )
    np.testing.assert_allclose(actual.predict_proba(X), expected.predict_proba(X), atol=1e-6)
