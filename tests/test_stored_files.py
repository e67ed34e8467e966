"""Files stored by any release load completely, and give that release's results."""

import pickle
import shutil

import numpy as np
import pandas as pd
import pytest
import stored_files as stored
from numpy.testing import assert_allclose, assert_array_equal
from problems import assert_close

import cbp
from cbp._cli import main

every_format = pytest.mark.parametrize("suffix", [".npz", ".mat", ".pickle"])


@pytest.fixture(params=sorted(stored.RELEASES.iterdir()), ids=lambda path: path.name)
def directory(request):
    return request.param


@pytest.fixture
def expected(directory):
    with np.load(directory / "expected.npz") as arrays:
        return dict(arrays)


def load_stored(path):
    return pickle.loads(path.read_bytes()) if path.suffix == ".pickle" else cbp.load(path)


def assert_same_predictions(actual, expected, tolerance=1e-5):
    if expected.dtype.kind == "f":
        assert_allclose(actual, expected, rtol=tolerance, atol=tolerance, strict=True)
    else:
        assert actual.tolist() == expected.tolist()


def test_network(directory):
    network = load_stored(directory / "network.pickle")
    assert network == cbp.Network([3, 5, 4, 2], ["relu", "elu"], "quantile", quantile=0.9)
    assert network.forward(np.zeros(network.n_params), stored.X).shape == (80, 2)


@pytest.mark.parametrize(
    "path",
    [stored.RELEASES.parent / "objectives_v0.pickle", *stored.RELEASES.glob("*/objectives.pickle")],
    ids=lambda path: path.parent.name,
)
def test_objective(path):
    objectives = load_stored(path)
    for name, expected in stored.make_objectives().items():
        actual = objectives[name]
        assert (repr(actual), actual.n_threads) == (repr(expected), expected.n_threads)
        assert_close(actual(stored.FIT_START), expected(stored.FIT_START), 1e-5)


@every_format
@pytest.mark.parametrize("name", ["classifier", "regressor", "multilabel"])
def test_model(directory, expected, name, suffix):
    model = load_stored(directory / f"{name}{suffix}")
    assert model.feature_names == ("a", "b", "ç")
    assert_same_predictions(model.predict(stored.RAW_X), expected[name])
    if name == "regressor":
        assert (model.dtype, model.net.huber_delta) == (np.float32, 0.3)
    else:
        probabilities = model.predict_proba(stored.RAW_X)
        assert_same_predictions(probabilities, expected[f"{name}_probabilities"], 1e-12)


@every_format
def test_table_model_on_a_data_frame(directory, expected, suffix):
    pytest.importorskip("pyarrow")
    model = load_stored(directory / f"table{suffix}")
    frame = pd.read_csv(directory / "table.csv", dtype={"flag": str})
    assert model.target_name == "species"
    assert_same_predictions(model.predict(frame), expected["table"])
    assert_same_predictions(model.predict_proba(frame), expected["table_probabilities"])


@pytest.mark.parametrize("suffix", [".npz", ".mat"])
@pytest.mark.parametrize("data_name", ["table.csv", "sparse.libsvm"])
def test_table_model_at_the_command_line(directory, expected, data_name, suffix, tmp_path):
    pytest.importorskip("pyarrow")
    data, output = directory / data_name, tmp_path / "predictions.npz"
    assert main(["predict", str(data.with_suffix(suffix)), str(data), "-o", str(output)]) == 0
    with np.load(output) as arrays:
        assert_same_predictions(arrays["y"], expected[data.stem])


@pytest.mark.parametrize("argument", ["checkpoint", "resume"])
@pytest.mark.parametrize("name", stored.FITS)
def test_checkpoint(directory, expected, name, argument, tmp_path):
    path = shutil.copy(directory / f"{name}.ckpt", tmp_path)
    with np.load(path) as arrays:
        saved_cost = stored.make_fit_objective().cost(arrays["x"])
    states = []
    options = stored.FITS[name] | stored.FIT_OPTIONS | {argument: path, "callback": states.append}
    result = cbp.minimize(stored.make_fit_objective(), stored.FIT_START, **options)
    costs, saved = expected[f"{name}_costs"], stored.SAVED_ITERATIONS
    assert states[0].nit == saved + 1
    assert_array_equal(result.history["cost"][:saved], costs[:saved])
    if name == "adam":
        assert_allclose(result.history["cost"], costs, rtol=1e-9)
        assert_allclose(result.x, expected["adam_theta"], rtol=1e-9)
    else:  # a new optimizer starts at the saved weights
        assert result.history["cost"][saved] < saved_cost
        assert result.history["cost"][-1] == pytest.approx(costs[-1], rel=0.01)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("name", ["MLPClassifier", "MLPRegressor", "MLPRegressor_lbfgs"])
def test_estimator(directory, expected, name):
    estimator = load_stored(directory / f"{name}.pickle")
    assert_same_predictions(estimator.predict(stored.X), expected[name], 1e-12)
    assert_array_equal(estimator.model_.theta, expected[f"{name}_theta"])

    y = stored.LABELS[stored.CLASS_INDICES] if name == "MLPClassifier" else stored.VALUES
    losses, expected_losses = estimator.fit(stored.X, y).loss_curve_, expected[f"{name}_losses"]
    assert losses[:6] == expected_losses[:6].tolist()
    if estimator.solver == "lbfgs":
        assert losses[-1] < losses[6] < losses[5]
    else:  # the optimizer's state and the shuffles continue
        assert_allclose(losses, expected_losses, rtol=1e-9)
