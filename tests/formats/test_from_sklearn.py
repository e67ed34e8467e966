"""`Model.from_sklearn`, on cbp's and scikit-learn's estimators."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import neural_network
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

import cbp

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

Z = np.random.default_rng(0).normal(size=(60, 3))
FRAME = pd.DataFrame(Z * [2, 1, 3] + 1, columns=["a", "b", "c"])
TASKS = {
    "binary": ("MLPClassifier", {"activation": "logistic"}, np.where(Z[:, 0] > 0, "yes", "no")),
    "multiclass": ("MLPClassifier", {}, 10 * Z.argmax(axis=1)),
    "multilabel": ("MLPClassifier", {"activation": "tanh"}, (Z > 0).astype(int)),
    "regression": ("MLPRegressor", {"activation": "identity"}, Z[:, :2]),
    "poisson": ("MLPRegressor", {"loss": "poisson"}, Z[:, 0] ** 2),
}


@pytest.mark.parametrize("library", [cbp, neural_network])
@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("scaling", [None, {}, {"with_mean": False}, {"with_std": False}])
def test_predictions_match_the_estimator(library, task, scaling):
    name, options, y = TASKS[task]
    estimator = getattr(library, name)(hidden_layer_sizes=(5, 4), max_iter=5, random_state=0)
    estimator.set_params(**options)
    if scaling is not None:
        estimator = make_pipeline(
            make_pipeline(StandardScaler(**scaling)), "passthrough", estimator
        )
    model = cbp.Model.from_sklearn(estimator.fit(FRAME, y))
    shuffled = FRAME[["c", "a", "b"]]
    if name == "MLPRegressor":
        assert_allclose(model.predict(shuffled), estimator.predict(FRAME), atol=1e-12)
    else:
        assert_allclose(model.predict_proba(shuffled), estimator.predict_proba(FRAME), atol=1e-12)
        assert_array_equal(model.predict(shuffled), estimator.predict(FRAME))


def test_weights_are_copied_and_a_unix_time_stays_precise():
    X = Z + np.array([1.7e9, 0, 0])
    regressor = cbp.MLPRegressor(max_iter=5, dtype="float32", random_state=0)
    pipeline = make_pipeline(StandardScaler(), regressor).fit(X, Z[:, 0])
    model, expected = cbp.Model.from_sklearn(pipeline), pipeline.predict(X)
    regressor.coefs_[0][:] = 0
    assert model.dtype == np.float32
    assert_allclose(model.predict(X), expected, atol=1e-6)


def test_unsupported_estimators_are_rejected():
    class Custom(neural_network.MLPRegressor):
        pass

    for estimator, name in [
        (Ridge(), "Ridge"),
        (Custom(), "Custom"),
        (make_pipeline(MinMaxScaler(), cbp.MLPRegressor()), "MinMaxScaler then MLPRegressor"),
        (make_pipeline(StandardScaler()), "StandardScaler"),
    ]:
        with pytest.raises(TypeError, match=f"not {name}$"):
            cbp.Model.from_sklearn(estimator)
    with pytest.raises(NotFittedError):
        cbp.Model.from_sklearn(neural_network.MLPClassifier())


def test_float32_estimator_gives_a_float32_model_with_the_same_weights():
    regressor = neural_network.MLPRegressor(max_iter=2).fit(Z.astype("float32"), Z[:, 0])
    model = cbp.Model.from_sklearn(regressor)
    assert model.dtype == np.float32
    assert_array_equal(model.net.reshape(model.theta)[0][:, 1:].T, regressor.coefs_[0])


def test_subclass_with_the_name_of_a_cbp_estimator_is_rejected():
    class MLPRegressor(cbp.MLPRegressor):
        pass

    with pytest.raises(TypeError, match="not MLPRegressor"):
        cbp.Model.from_sklearn(MLPRegressor())
