"""The path that the planner chooses for a shape, and the result of every path when it is forced."""

import itertools

import numpy as np
import pytest
import scipy.sparse
from problems import (
    ACTIVATIONS,
    DTYPES,
    TOLERANCE,
    assert_close,
    assert_same_bits,
    get_plan,
    get_seeds,
    make_random_problem,
    measure_peak_bytes,
    override_planner,
)

import cbp
from cbp import _core


def plan_gradient(row_count, sizes, dtype="float64", convert=np.asarray, n_threads=1, **options):
    net, X, y, theta = make_random_problem(row_count, sizes, dtype=dtype, **options)
    with override_planner(parallelize=n_threads > 1):
        cbp.Objective(net, convert(X), y, n_threads=n_threads)(theta)
    return get_plan(net)


@pytest.mark.parametrize(
    ("row_count", "sizes", "options", "expected"),
    [
        (150, [4, 8, 3], {}, {"operation": "gradient", "reads_x_in_place": True}),
        (20, [4, 8, 3], {}, {"shares_tile": True, "k_partition_count": 0}),
        (5000, [400, 25, 10], {}, {"shares_tile": False, "tile_rows": 64, "flushes_sums": False}),
        (20_000, [16, 32, 4], {}, {"shares_tile": False, "tile_rows": 128}),
        (3000, [300, 300, 4], {}, {"shares_tile": False, "tile_rows": 192}),
        (32, [784, 128, 10], {}, {"shares_tile": True, "k_partition_count": 4}),
        (9, [200, 600, 5], {"n_threads": 2}, {"splits_layers": True, "worker_count": 2}),
        (64, [200, 600, 5], {"n_threads": 2}, {"splits_layers": False, "worker_count": 2}),
        (20, [4, 8, 3], {"convert": scipy.sparse.csr_array}, {"shares_tile": False}),
        (20, [4, 8, 3], {"convert": np.int16}, {"reads_x_in_place": False}),
        (5_000_000, [1, 1], {"dtype": "float32"}, {"flushes_sums": True}),
        (1, [64, 256, 64], {"dtype": "float32"}, {"units_in_lanes": [True, True]}),
        (5000, [3, 1], {"dtype": "float32"}, {"units_in_lanes": [False]}),
    ],
)
def test_a_shape_takes_the_expected_path(isa, row_count, sizes, options, expected):
    if isa == "scalar" and "units_in_lanes" in expected:
        pytest.skip("one lane has no preferred orientation")
    plan = plan_gradient(row_count, sizes, **options)
    assert {key: plan[key] for key in expected} == expected


def test_a_small_job_gets_one_worker():
    net, X, y, theta = make_random_problem(150, [4, 8, 3])
    cbp.Objective(net, X, y, n_threads=8)(theta)
    assert get_plan(net)["worker_count"] == 1


@pytest.mark.parametrize("shape", [(5000, [400, 25, 10]), (32, [784, 128, 10]), (9, [700, 600, 5])])
def test_the_thread_count_decides_nothing_that_orders_a_sum(shape):
    one, eight = (plan_gradient(*shape, n_threads=count) for count in (1, 8))
    assert eight["worker_count"] > 1
    for key in ("shard_count", "k_partition_count", "tile_rows", "units_in_lanes"):
        assert one[key] == eight[key]


@pytest.mark.parametrize(("activation", "stores_derivative"), _core.list_activations())
def test_derivatives_are_stored_only_where_they_are_needed(activation, stores_derivative):
    net, X, y, theta = make_random_problem(20, [4, 8, 3], activation)
    cbp.Objective(net, X, y)(theta)
    assert get_plan(net)["stores_derivative"] == [stores_derivative, False]
    net.forward(theta, X)
    assert get_plan(net)["stores_derivative"] == [False, False]


# The overrides of each path, and the fields of the plan that show it.
PATHS = {
    "one shard": ({"share_tile": False, "shard_count": 1}, {"shard_count": 1}),
    "shards": ({"share_tile": False, "shard_count": 5}, {"shard_count": 5}),
    "rounds": ({"share_tile": False, "shard_count": 2, "use_rounds": True}, {"uses_rounds": True}),
    "shared tile": ({"share_tile": True, "split_layers": False}, {"splits_layers": False}),
    "split layers": ({"share_tile": True, "split_layers": True}, {"splits_layers": True}),
    "k partitions": ({"share_tile": True, "k_partition_count": 3}, {"k_partition_count": 3}),
}
SIZES = [131, 133, 135, 7]  # large enough for the workers to divide each hidden layer


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("path", PATHS)
def test_every_forced_path_matches_numpy_on_any_thread_count(isa, path, dtype):
    overrides, expected_plan = PATHS[path]
    activations = itertools.cycle(reversed(ACTIVATIONS))
    for units, inputs, skip in itertools.product([False, True], repeat=3):
        net, X, y, theta = make_random_problem(77, SIZES, next(activations), "softmax", dtype)
        X[X < 0] = 0
        expected = cbp.Objective(net, X, y, l2=1, backend="numpy", dtype="float64")(theta)
        orientation = {"units_in_lanes": units, "inputs_in_lanes": inputs}
        with override_planner(parallelize=True, skip_zeros=skip, **orientation, **overrides):
            results = [cbp.Objective(net, X, y, l2=1, n_threads=n)(theta) for n in (1, 3)]
        plan = get_plan(net)
        assert plan["shares_tile"] == overrides["share_tile"]
        assert {key: plan[key] for key in expected_plan} == expected_plan
        assert {key: set(plan[key]) for key in orientation} == {
            key: {value} for key, value in orientation.items()
        }
        assert_close(results[0], expected, TOLERANCE[dtype])
        assert_same_bits(*results)


@pytest.mark.parametrize("method", ["forward", "jacobian"])
@pytest.mark.parametrize("path", PATHS)
def test_the_path_changes_no_bit_of_a_prediction(isa, path, method):
    net, X, _, theta = make_random_problem(77, SIZES, [ACTIVATIONS[-1], "relu"], "softmax")
    expected = getattr(net, method)(theta, X)
    for units, skip in itertools.product([False, True], repeat=2):
        overrides = {"parallelize": True, "units_in_lanes": units, "skip_zeros": skip}
        with override_planner(**overrides, **PATHS[path][0]):
            np.testing.assert_array_equal(getattr(net, method)(theta, X, n_threads=3), expected)


def test_a_long_float32_shard_is_summed_in_float64():
    net, X, y, theta = make_random_problem(100_003, [3, 4, 2], dtype="float32")
    with override_planner(shard_count=1):
        result = cbp.Objective(net, X, y)(theta)
    assert get_plan(net)["flushes_sums"]
    assert_close(result, cbp.Objective(net, X, y, dtype="float64")(theta), 2e-6)


@pytest.mark.parametrize("n_threads", [8, 64, 192])
@pytest.mark.parametrize(
    ("row_count", "sizes", "expected"),
    [
        (3000, [256, 512, 512, 10], {"uses_rounds": True}),
        (150, [1200, 1000, 1000, 10], {"shares_tile": True, "splits_layers": True}),
        (200_000, [16, 32, 32, 4], {"shares_tile": False}),
    ],
)
def test_a_long_job_uses_many_workers_and_keeps_its_bits(row_count, sizes, expected, n_threads):
    net, X, y, theta = make_random_problem(row_count, sizes, "relu", dtype="float32")
    one, many = (cbp.Objective(net, X, y, l2=1, n_threads=n)(theta) for n in (1, n_threads))
    plan = get_plan(net)
    assert plan["worker_count"] >= min(n_threads, 64)
    assert {key: plan[key] for key in expected} == expected
    assert_same_bits(many, one)
    h = net.forward(theta, X, n_threads=n_threads)
    np.testing.assert_array_equal(h, net.forward(theta, X, n_threads=1))


@pytest.mark.parametrize("seed", get_seeds(40))
def test_rounds_give_the_bits_of_shards(isa, seed):
    rng = np.random.default_rng(seed)
    flushes = seed % 4 == 0
    row_count = rng.integers(16_000, 40_000) if flushes else rng.integers(1, 1500)
    sizes = rng.integers(1, 40 if flushes else 200, rng.integers(2, 5)).tolist()
    dtype = "float32" if flushes else rng.choice(DTYPES)
    net, X, y, theta = make_random_problem(row_count, sizes, rng.choice(ACTIVATIONS), dtype=dtype)
    layouts = [X, np.asfortranarray(X), X.astype("float16"), scipy.sparse.csr_array(X * (X > 1))]
    options = {"dtype": dtype, "sample_weight": rng.random(row_count), "l2": 1}
    objective = cbp.Objective(
        net, layouts[rng.integers(4)], y, n_threads=int(rng.integers(2, 20)), **options
    )
    shards = {
        "parallelize": True,
        "share_tile": False,
        "shard_count": rng.integers(1, 3 + 5 * (not flushes)),
    }
    fit = {"method": "adam", "max_iter": 1, "batch_size": int(row_count * 0.7 + 1), "seed": 0}
    results = []
    for use_rounds in (False, True):
        with override_planner(use_rounds=use_rounds, split_layers=seed % 3 == 0, **shards):
            results.append((objective.cost(theta), cbp.minimize(objective, theta, **fit).x))
            results.append(objective(theta))
        assert get_plan(net)["uses_rounds"] == use_rounds
    assert_same_bits(results[2], results[0])
    assert_same_bits(results[3], results[1])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    "sizes", [[48, 1], [2500, 1], [73, 2], [1100, 3], [9, 131, 4], [700, 4, 2]]
)
def test_a_narrow_layer_has_the_same_bits_in_any_layout_and_batch(isa, sizes, dtype):
    net, X, y, theta = make_random_problem(203, sizes, "tanh", dtype=dtype)
    result = cbp.Objective(net, X, y)(theta)
    assert_close(
        result, cbp.Objective(net, X, y, backend="numpy", dtype="float64")(theta), TOLERANCE[dtype]
    )
    h = net.forward(theta, X)
    np.testing.assert_array_equal(net.forward(theta, np.asfortranarray(X)), h)
    np.testing.assert_array_equal(net.forward(theta, X[77:78]), h[77:78])


def test_float64_sums_of_a_sparse_float32_gradient_do_not_grow_with_the_workers():
    X = scipy.sparse.random_array((20_000, 50_000), density=1e-4, dtype="float32", rng=0).tocsr()
    net = cbp.Network([50_000, 4, 1], loss="squared_error")
    objective, theta = cbp.Objective(net, X, np.zeros(20_000), n_threads=32), net.init(0)
    with override_planner(parallelize=True, shard_count=1):
        peak_bytes = measure_peak_bytes(lambda: objective(theta))
    assert get_plan(net)["flushes_sums"]
    assert get_plan(net)["worker_count"] == 32
    assert peak_bytes < 8 * theta.nbytes
