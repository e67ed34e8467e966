"""No training or prediction path copies `X`, or allocates a temporary of its size."""

import gc
import tracemalloc

import numpy as np
import pytest
import scipy.sparse
from problems import measure_peak_bytes

import cbp
from cbp._estimators import _validation

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

ROWS, COLUMNS = 36_000, 500  # so that the workspace, which is bounded, is small relative to X
LAYOUTS = {
    "uint8": lambda pixels: pixels,
    "bool": lambda pixels: pixels > 1,
    "int64": lambda pixels: pixels.astype("int64"),
    "float16": lambda pixels: pixels.astype("float16"),
    "float64": lambda pixels: pixels.astype("float64"),
    "fortran": lambda pixels: pixels.astype("float32", order="F"),
    "strided": lambda pixels: np.repeat(pixels, 2, axis=1).astype("float32")[::-1, ::2],
    "swapped": lambda pixels: pixels.astype(np.dtype("float32").newbyteorder()),
}


@pytest.fixture(scope="module", params=[*LAYOUTS, "mapped", "mapped fortran", "frame"])
def X(request, tmp_path_factory):
    pixels = np.random.default_rng(0).integers(0, 3, (ROWS, COLUMNS), np.uint8)
    if request.param in LAYOUTS:
        return LAYOUTS[request.param](pixels)
    if request.param == "frame":
        return pytest.importorskip("pandas").DataFrame(pixels)
    path = tmp_path_factory.mktemp("mapped") / "X.npy"
    np.save(path, np.asfortranarray(pixels, "float16") if "fortran" in request.param else pixels)
    return np.load(path, mmap_mode="r")


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    """Make a chunk of validation rows small relative to X."""
    monkeypatch.setattr(_validation, "_CHUNK_BYTES", 1 << 19)


def assert_no_copy(function, X):
    assert measure_peak_bytes(function) < X.size / 3  # a third of a byte for each value


@pytest.mark.parametrize("method", ["L-BFGS-B", "adam", "sgd"])
def test_minimize_with_scaling_weights_and_validation(X, method):
    net, y = cbp.Network([COLUMNS, 3, 3]), np.arange(ROWS) % 3
    options = {"x_mean": 1, "x_scale": 2, "sample_weight": y + 1, "dtype": "float32"}

    def fit(X=X, y=y, options=options):
        objective = cbp.Objective(net, X, y, **options)
        cbp.minimize(objective, net.init(seed=0), method=method, max_iter=1, validation=(X, y))

    fit(np.ones((3, COLUMNS)), y[:3], {})  # imports the solver
    assert_no_copy(fit, X)


@pytest.mark.parametrize(("name", "solver"), [("MLPClassifier", "adam"), ("MLPRegressor", "lbfgs")])
def test_estimators_with_early_stopping(X, name, solver):
    y = np.arange(ROWS) % 3
    estimator = getattr(cbp, name)(
        hidden_layer_sizes=[3],
        solver=solver,
        max_iter=1,
        early_stopping=True,
        validation_fraction=0.5,
        dtype="float32",
        random_state=0,
    )
    estimator.fit(X[:30], y[:30]).score(X[:30], y[:30])  # triggers the lazy imports
    assert_no_copy(lambda: estimator.fit(X, y).score(X, y), X)
    if solver == "adam":
        assert_no_copy(lambda: estimator.fit(X, y, X_val=X, y_val=y).partial_fit(X, y), X)


def test_prediction(X):
    net = cbp.Network([COLUMNS, 20, 3])
    model = cbp.Model(net, net.init(seed=0), x_mean=1, x_scale=2, dtype="float32")
    assert_no_copy(lambda: (model.predict(X), model.predict_proba(X)), X)
    assert_no_copy(lambda: net.forward(model.theta, X, x_mean=1, dtype="float64"), X)


@pytest.mark.parametrize("layout", ["float16", "float64", "fortran", "strided", "swapped"])
@pytest.mark.parametrize("value", [np.nan, -np.inf])
def test_errors_locate_a_nonfinite_value(layout, value):
    X = LAYOUTS[layout](np.ones((3000, COLUMNS), np.uint8))
    X[2998, 7] = value
    with pytest.raises(ValueError, match=r"X\[2998, 7\] is (NaN|-inf)"):
        cbp.Objective(cbp.Network([COLUMNS, 1]), X, np.zeros(3000))


@pytest.mark.parametrize("n_classes", [3, 256, 257])
def test_labels_use_at_most_two_bytes_each(n_classes):
    net, y = cbp.Network([1, n_classes]), np.arange(3_000_000) % n_classes
    X = np.broadcast_to(np.uint8(1), (len(y), 1))
    assert measure_peak_bytes(lambda: cbp.Objective(net, X, y)) < 2.5 * len(y)
    for label in (-1, n_classes, 65536):
        y[-2] = label
        with pytest.raises(ValueError, match=f"label {label} in row 2999998"):
            cbp.Objective(net, X, y)


@pytest.mark.parametrize("container", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("loss", ["log_loss", "squared_error", "quantile"])
def test_validation_scores_do_not_depend_on_the_chunk_size(monkeypatch, loss, container):
    rng = np.random.default_rng(0)
    X, weights = rng.standard_normal((400, 5)), rng.random(400)
    y = X[:, :3].argmax(axis=1)
    weights[100:250] = 0  # entire chunks with zero weight
    options = {"max_iter": 3, "early_stopping": True, "validation_fraction": 0.3, "random_state": 0}
    curves = []
    for chunk_bytes in (1 << 20, 300):
        monkeypatch.setattr(_validation, "_CHUNK_BYTES", chunk_bytes)
        is_classifier = loss == "log_loss"
        mlp = cbp.MLPClassifier(**options) if is_classifier else cbp.MLPRegressor(loss, **options)
        mlp.fit(container(X), y, weights)
        curves.append([mlp.validation_scores_, mlp.validation_loss_curve_])
    np.testing.assert_allclose(*curves, rtol=1e-10)


def test_a_fitted_estimator_retains_no_workspace():
    X, y = np.ones((20_000, 100), np.float32), np.arange(20_000) % 3
    cbp.MLPClassifier(solver="lbfgs", max_iter=1).fit(X[:9], y[:9])
    tracemalloc.start()
    try:
        estimator = cbp.MLPClassifier(solver="lbfgs", max_iter=1).fit(X, y)
        gc.collect()
        retained_bytes = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert retained_bytes < 5 * estimator.model_.theta.nbytes
