"""SciPy sparse X, against the NumPy path on the dense equivalent."""

import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from problems import (
    BACKENDS,
    DTYPES,
    TOLERANCE,
    assert_close,
    assert_same_bits,
    make_random_problem,
)
from scipy import sparse

import cbp

parametrize_dtype = pytest.mark.parametrize("dtype", DTYPES)


def make_sparse_problem(rows=150, sizes=(40, 9, 3), dtype="float64", density=0.2):
    """As `make_random_problem`, with X dense but mostly zeros, and some rows and columns empty."""
    net, X, y, theta = make_random_problem(rows, list(sizes), "tanh", "logistic", dtype)
    X[np.random.default_rng(0).random(X.shape) > density] = 0
    X[1::7] = 0
    X[:, 2::5] = 0
    return net, X, y, theta


def assert_matches_dense(net, X, y, theta, backend="fused", **options):
    dense = X.toarray().astype(float)
    objective = cbp.Objective(net, X, y, l2=0.5, backend=backend, **options)
    expected = cbp.Objective(net, dense, y, l2=0.5, backend="numpy", **options)(theta)
    tolerance = TOLERANCE[objective.dtype.name]
    assert objective.dtype == (np.float32 if X.dtype == np.float32 else np.float64)
    assert_close(objective(theta), expected, tolerance)
    assert objective.cost(theta) == pytest.approx(expected[0], rel=tolerance)
    scale = options.get("x_scale")
    layers = net.activations(theta, dense, x_scale=scale)
    assert_allclose(net.forward(theta, X, x_scale=scale), layers[-1], atol=tolerance)
    inputs, *later_layers = net.activations(theta, X, x_scale=scale)
    assert sparse.issparse(inputs)
    for layer, expected_layer in zip([inputs.toarray(), *later_layers], layers, strict=True):
        assert_allclose(layer, expected_layer, atol=tolerance)


@parametrize_dtype
@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("kind", ["matrix", "array"])
@pytest.mark.parametrize("sparse_format", ["csr", "csc", "coo", "lil", "dok", "bsr"])
def test_every_format(sparse_format, kind, backend, dtype):
    net, X, y, theta = make_sparse_problem(dtype=dtype)
    assert_matches_dense(net, getattr(sparse, f"{sparse_format}_{kind}")(X), y, theta, backend)


@parametrize_dtype
@pytest.mark.parametrize("rows", [1, 3, 64, 65, 1003])
@pytest.mark.parametrize(
    "sizes", [(40, 3), (40, 1), (40, 1, 2), (1, 4, 2), (40, 17, 5, 3), (300, 131, 2)], ids=str
)
def test_shapes(isa, dtype, rows, sizes):
    net, X, y, theta = make_sparse_problem(rows, sizes, dtype)
    assert_matches_dense(net, sparse.csr_array(X), y, theta)


@pytest.mark.parametrize("indptr", [np.int32, np.int64])
@pytest.mark.parametrize("indices", [np.int32, np.int64])
def test_index_widths(indices, indptr):
    net, X, y, theta = make_sparse_problem()
    X = sparse.csr_array(X)
    converted = X.copy()
    converted.indices, converted.indptr = X.indices.astype(indices), X.indptr.astype(indptr)
    assert_same_bits(cbp.Objective(net, converted, y)(theta), cbp.Objective(net, X, y)(theta))


@pytest.mark.parametrize("input_dtype", [bool, np.uint8, np.int32, np.int64])
def test_integer_and_boolean_values(input_dtype):
    net, X, y, theta = make_sparse_problem()
    assert_matches_dense(net, sparse.csr_array(np.abs(3 * X).astype(input_dtype)), y, theta)


@pytest.mark.parametrize("sparse_format", [sparse.csr_array, sparse.csc_array])
def test_unsorted_and_duplicate_entries_are_summed_without_modifying_X(sparse_format):
    net, _, y, theta = make_sparse_problem(rows=40)
    rng = np.random.default_rng(0)
    parts = rng.standard_normal(1200), rng.integers(40, size=1200), np.arange(0, 1201, 30)
    X = sparse_format(tuple(part.copy() for part in parts), shape=(40, 40))
    assert_matches_dense(net, X, y, theta)
    for actual, original in zip((X.data, X.indices, X.indptr), parts, strict=True):
        assert_array_equal(actual, original)


def test_no_stored_values():
    net, X, y, theta = make_sparse_problem()
    assert_matches_dense(net, sparse.csr_array(X.shape), y, theta)
    assert net.forward(theta, sparse.csr_array((0, 40))).shape == (0, 3)


@parametrize_dtype
@pytest.mark.parametrize("backend", BACKENDS)
def test_scale_and_sample_weights(dtype, backend):
    net, X, y, theta = make_sparse_problem(dtype=dtype)
    options = {"x_scale": np.linspace(0.5, 3, 40), "sample_weight": np.arange(150) % 3}
    assert_matches_dense(net, sparse.csr_array(X), y, theta, backend, **options)


def test_validation_rows_inherit_x_scale():
    net, X, y, theta = make_sparse_problem()
    expected = cbp.Objective(net, X / 3, y).cost(theta)
    objective = cbp.Objective(net, sparse.csr_array(X), y, x_scale=3)
    for rows in (X, sparse.csr_array(X)):
        assert objective.on(rows, y).cost(theta) == pytest.approx(expected, rel=1e-12)


def test_x_mean_is_rejected():
    net, X, y, theta = make_sparse_problem()
    with pytest.raises(ValueError, match="x_mean"):
        cbp.Objective(net, sparse.csr_array(X), y, x_mean=0.5)
    with pytest.raises(ValueError, match="x_mean"):
        net.forward(theta, sparse.csr_array(X), x_mean=0.5)


@pytest.mark.parametrize("nonfinite_value", [np.nan, np.inf])
def test_errors_locate_a_nonfinite_value(nonfinite_value):
    net, X, y, theta = make_sparse_problem()
    X[30, 11] = nonfinite_value
    with pytest.raises(ValueError, match=r"X\[30, 11\]"):
        cbp.Objective(net, sparse.csr_array(X), y)
    with pytest.raises(ValueError, match=r"X\[30, 11\]"):
        net.forward(theta, sparse.csr_array(X))


def test_invalid_shapes_and_dtypes_are_rejected():
    net, X, y, _ = make_sparse_problem()
    with pytest.raises(ValueError, match=r"\(rows, 40\)"):
        cbp.Objective(net, sparse.csr_array(X[:, 1:]), y)
    with pytest.raises(TypeError, match="real numbers"):
        cbp.Objective(net, sparse.csr_array(X * 1j), y)


@pytest.mark.parametrize("column", [-1, 40])
def test_an_out_of_range_column_index_is_rejected(column):
    net, X, y, theta = make_sparse_problem()
    X = sparse.csr_array(X)
    X.indices[5] = column
    with pytest.raises(ValueError, match="X"):
        cbp.Objective(net, X, y)(theta)
    with pytest.raises(ValueError, match="X"):
        net.forward(theta, X)


def test_long_float32_sums_have_bounded_rounding_error():
    # Every row adds the same term, which is the worst case for a running sum in float32.
    net, rows = cbp.Network([3, 2, 1]), 1_200_000
    row, theta = np.float32([[0.1, 0, 0.7]]), net.init(seed=0)
    X = sparse.csr_array(row)[np.zeros(rows, int)]
    expected = cbp.Objective(net, row.astype(float), [1], backend="numpy")(theta)
    assert_close(cbp.Objective(net, X, np.ones(rows))(theta), expected, 2e-4)


def test_many_float32_rows_in_a_shard_of_a_wide_layer():
    # So many weights limit the plan to a few shards.
    net = cbp.Network([100_000, 40, 2])
    X = sparse.random_array((70_000, 100_000), density=3e-5, rng=0, format="csr")
    y, theta = np.arange(70_000) % 2, 100 * net.init(seed=0, epsilon=0.01)
    expected = cbp.Objective(net, X, y, backend="numpy")(theta)
    assert_close(cbp.Objective(net, X.astype(np.float32), y)(theta), expected, 1e-4)


@parametrize_dtype
def test_results_are_bitwise_identical_across_thread_counts_and_pickling(dtype):
    net, X, y, theta = make_sparse_problem(3003, (300, 64, 3), dtype)
    objectives = [cbp.Objective(net, sparse.csr_array(X), y, n_threads=n) for n in (1, 2, 3)]
    objectives.append(pickle.loads(pickle.dumps(objectives[1])))
    options = {"method": "adam", "max_iter": 1, "seed": 0, "dropout": 0.2, "batch_size": 200}
    for objective in objectives[1:]:
        assert_same_bits(objective(theta), objectives[0](theta))
    assert (
        len({cbp.minimize(objective, theta, **options).x.tobytes() for objective in objectives})
        == 1
    )


@parametrize_dtype
@pytest.mark.parametrize("sizes", [(40, 3), (40, 1, 2), (40, 9, 3), (2000, 70, 3)], ids=str)
@pytest.mark.parametrize(
    "options",
    [
        {"method": "adam", "batch_size": 32, "weight_decay": 0.1, "options": {"epsilon": 1e-3}},
        {"method": "sgd", "batch_size": 1, "momentum": 0.5},
        {"method": "sgd", "batch_size": 140, "momentum": 0.9, "nesterov": True},
        {"method": "L-BFGS-B"},
    ],
    ids=["adam", "one row", "nesterov", "lbfgs"],
)
def test_a_sparse_fit_matches_the_dense_fit(isa, dtype, sizes, options):
    net, X, y, theta = make_sparse_problem(sizes=sizes, dtype=dtype, density=0.05)
    dense, result = (
        cbp.minimize(
            cbp.Objective(net, rows, y, l2=0.5, x_scale=np.linspace(0.5, 2, sizes[0])),
            theta,
            max_iter=2,
            seed=0,
            validation=(rows[:50], y[:50]),
            **options,
        )
        for rows in (X, sparse.csr_array(X))
    )
    tolerance = 10 * TOLERANCE[dtype]
    assert_allclose(result.x, dense.x, atol=tolerance)
    for name, curve in dense.history.items():
        assert_allclose(result.history[name], curve, rtol=tolerance)


@pytest.mark.parametrize("backend", BACKENDS)
def test_X_is_never_densified(backend):
    size = 200_000  # 320 GB as a dense array
    X, y = sparse.eye_array(size, format="coo"), np.arange(size) % 2
    net = cbp.Network([size, 2, 1])
    theta = net.init(seed=0)
    tracemalloc.start()
    try:
        objective = cbp.Objective(net, X, y, x_scale=2, backend=backend)
        method = (
            {"method": "adam", "batch_size": 20_000} if backend == "fused" else {"method": "CG"}
        )
        result = cbp.minimize(objective, theta, max_iter=1, validation=(X, y), **method)
        net.activations(result.x, X, x_scale=2)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert result.fun < objective.cost(theta)
    assert peak < 500e6


@pytest.mark.parametrize("unit", [1e-50, 1e50])
def test_values_are_scaled_before_they_are_rounded_to_float32(unit):
    net, X, y, theta = make_sparse_problem()
    objective = cbp.Objective(net, sparse.csr_array(X * unit), y, x_scale=unit, dtype="float32")
    expected = cbp.Objective(net, X, y, backend="numpy")(theta)
    assert_close(objective(theta), expected, TOLERANCE["float32"])


@pytest.mark.parametrize("start", [np.iinfo(np.int64).min, -1, np.iinfo(np.int64).max])
def test_prediction_rejects_a_corrupt_indptr(start):
    net = cbp.Network([4, 5, 3])
    X = sparse.csr_array((np.ones(4), np.arange(4), np.array([0, 2, 3, 4])), shape=(3, 4))
    X.indptr = np.array([0, 2, start, 4])
    with pytest.raises(ValueError, match="indptr must rise"):
        net.forward(net.init(0), X)
