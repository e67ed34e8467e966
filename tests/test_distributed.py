"""`cbp.distributed.Objective` against the local one, on two one-thread workers on loopback."""

import itertools
import os
import re
import runpy
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import scipy.optimize
from numpy.testing import assert_allclose, assert_array_equal

import cbp
from cbp._objectives._partition import TreeSum

da = pytest.importorskip("dask.array")
distributed = pytest.importorskip("distributed")

NET = cbp.Network([5, 8, 3], "tanh", "softmax")
THETA = NET.init(seed=0)
RNG = np.random.default_rng(0)
X = RNG.standard_normal((1003, 5))
Y = X[:, :3].argmax(axis=1)
LENGTHS = (0, 400, 1, 0, 37, 300, 265, 0)
LAZY_X = da.from_array(X, (LENGTHS, (2, 3)))
LOOPBACK = {
    "host": "127.0.0.1",
    "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"},
}


@pytest.fixture(scope="module")
def client():
    cluster = distributed.LocalCluster(n_workers=2, threads_per_worker=1, **LOOPBACK)
    with cluster, distributed.Client(cluster) as client:
        yield client


@pytest.fixture(scope="module")
def objective(client):
    return cbp.distributed.Objective(NET, LAZY_X, da.from_array(Y, 250), l2=0.5)


def assert_agree(remote, local, theta=THETA, tolerance=1e-12):
    (cost, grad), (expected_cost, expected_grad) = remote(theta), local(theta)
    assert (type(cost), grad.dtype) == (float, np.float64)
    assert_allclose([cost, remote.cost(theta)], expected_cost, rtol=tolerance)
    assert np.linalg.norm(grad - expected_grad) <= tolerance * np.linalg.norm(expected_grad)


def test_uneven_and_empty_partitions_match_the_local_result(objective):
    assert_agree(objective, cbp.Objective(NET, X, Y, l2=0.5))


def test_weights_scaling_and_validation(client):
    weights = np.random.default_rng(1).uniform(0, 3, len(X))
    weights[400:438] = 0  # two whole partitions
    options = {"l2": 2.0, "x_mean": X.mean(axis=0), "x_scale": np.arange(1, 6)}
    local = cbp.Objective(NET, X, Y, sample_weight=weights, **options)
    options |= {"x_mean": LAZY_X.mean(axis=0), "sample_weight": da.from_array(weights, 99)}
    remote = cbp.distributed.Objective(NET, LAZY_X, Y, client=client, **options)
    assert_agree(remote, local)
    local.l2 = remote.l2 = 7
    assert_agree(remote, local)
    for rows in (X, LAZY_X):
        validation = remote.on(rows[:500], Y[:500], weights[:500])
        assert_agree(validation, local.on(X[:500], Y[:500], weights[:500]))


@pytest.mark.parametrize("name", ["multiply_hessian", "multiply_gauss_newton"])
def test_curvature_products_match_the_local_result(objective, name, monkeypatch):
    vector = NET.init(seed=1)
    product = getattr(objective, name)(THETA, vector)
    expected = getattr(cbp.Objective(NET, X, Y, l2=0.5), name)(THETA, vector)
    assert_allclose(product, expected, rtol=0, atol=1e-13)
    # One task per partition gives the same bits.
    monkeypatch.setattr(objective, "_groups", [[i] for i in range(len(objective._partitions))])
    assert getattr(objective, name)(THETA, vector).tobytes() == product.tobytes()


def test_target_options_and_frozen_weights_match_the_local_result(client):
    net, y = cbp.Network([5, 4, 2], "tanh", "squared_error"), 100 * X[:, :2] ** 2
    theta, vector = net.init(seed=0), net.init(seed=1)
    options = {"l2": 3, "y_mean": 90, "y_scale": [50, 70], "target_weight": [1, 3], "frozen": 0}
    remote = cbp.distributed.Objective(net, LAZY_X, y, **options)
    local = cbp.Objective(net, X, y, **options)
    assert_agree(remote, local, theta)
    assert_agree(remote.on(X[:50], y[:50]), local.on(X[:50], y[:50]), theta)
    product = remote.multiply_hessian(theta, vector)
    assert_allclose(product, local.multiply_hessian(theta, vector), rtol=0, atol=1e-13)
    result = cbp.minimize(remote, theta, method="trust-ncg", max_iter=2)
    assert result.nhev > 0
    assert_array_equal(net.reshape(result.x)[0], net.reshape(theta)[0])
    with pytest.raises(ValueError, match=r"target_weight must have shape \(2,\) on a cluster"):
        cbp.distributed.Objective(net, LAZY_X, y, target_weight=np.ones_like(y))


def test_loss_function_runs_on_the_workers(client):
    def compute_loss(h, y):
        if h[0, 0] == 1:
            raise StopIteration("from the loss")
        is_nan = (h == 2) & (y == 500)
        return np.where(is_nan, np.nan, (h - y) ** 2 / 2)[:, 0], h - y

    net, y = cbp.Network([5, 1], loss="squared_error"), np.arange(len(X))
    remote = cbp.distributed.Objective(net, LAZY_X, y, loss_function=compute_loss)
    assert_agree(remote, cbp.Objective(net, X, y), net.init(seed=0))
    assert cbp.minimize(remote, net.init(seed=0), max_iter=1).nit == 1
    with pytest.raises(StopIteration, match="from the loss"):
        remote([1, 0, 0, 0, 0, 0])
    with pytest.raises(ValueError, match=r"NaN for row 62 .* starts at row 438"):
        remote([2, 0, 0, 0, 0, 0])
    with pytest.raises(ValueError, match=r"multiply_hessian is not available .* loss_function"):
        remote.multiply_hessian(np.ones(6), np.ones(6))


def test_float32_regression_on_filtered_rows(client):
    net = cbp.Network([5, 4, 2], "relu", "huber")
    data = np.hstack([X, X[:, :2] ** 2]).astype(np.float32)
    lazy = da.from_array(data, (200, -1))
    lazy, data = lazy[lazy[:, 0] > 0], data[data[:, 0] > 0]
    remote = cbp.distributed.Objective(net, lazy[:, :5], lazy[:, 5:])
    assert (remote.dtype, remote.n_rows) == (np.float32, len(data))
    assert_agree(remote, cbp.Objective(net, data[:, :5], data[:, 5:]), net.init(seed=0), 1e-5)


def test_a_data_frame(client):
    pd, dd = pytest.importorskip("pandas"), pytest.importorskip("dask.dataframe")
    frame = dd.from_pandas(pd.DataFrame(X, columns=list("abcde")).assign(y=Y), npartitions=3)
    remote = cbp.distributed.Objective(NET, frame[list("abcde")], frame["y"])
    assert_agree(remote, cbp.Objective(NET, X, Y))


@pytest.mark.parametrize("kind", ["array", "filtered array", "frame"])
def test_rows_stay_paired_through_an_unseeded_shuffle(client, kind):
    def shuffle(block):
        order = np.random.default_rng().permutation(len(block))
        return block.take(order if kind == "array" else order[: 100 + order[0] % 50], axis=0)

    table = np.c_[X[:, :2], X[:, :2] @ [3, -1], 1 + X[:, 0] ** 2]
    if kind == "frame":
        pd, dd = pytest.importorskip("pandas"), pytest.importorskip("dask.dataframe")
        frame = pd.DataFrame(table, columns=list("abyw"))
        lazy = dd.from_pandas(frame, npartitions=4).map_partitions(shuffle, meta=frame[:0])
        inputs, y, weights = lazy[["a", "b"]], lazy["y"], lazy["w"]
    else:
        chunks = {} if kind == "array" else {"chunks": ((np.nan,) * 4, (4,))}
        lazy = da.from_array(table, (251, 4)).map_blocks(shuffle, meta=table[:0], **chunks)
        inputs, y, weights = lazy[:, :2], lazy[:, 2], lazy[:, 3]
    net = cbp.Network([2, 1], loss="squared_error")
    remote = cbp.distributed.Objective(net, inputs, y, sample_weight=weights)
    assert remote.cost([0, 3, -1]) < 1e-20


def test_fit_is_preconditioned_and_its_checkpoint_detects_changed_data(client, tmp_path):
    inputs, y = X * [1e-9, 1, 1, 1, 1] + [0, 1.7e9, 0, 0, 0], X.sum(axis=1)
    net = cbp.Network([5, 1], loss="squared_error")

    def fit():
        remote = cbp.distributed.Objective(net, da.from_array(inputs, (LENGTHS, 5)), y)
        return cbp.minimize(remote, np.zeros(6), tol=1e-3, max_iter=12, checkpoint=tmp_path / "fit")

    assert fit().fun < 1e-10
    inputs[500, 0] *= 2
    with pytest.raises(FileExistsError, match="other data"):
        fit()


def test_large_network_causes_no_warning(client):
    net = cbp.Network([5, 1200, 1200, 3], "tanh", "softmax")
    remote = cbp.distributed.Objective(net, da.from_array(X[:4], (2, 5)), Y[:4])
    assert_agree(remote, cbp.Objective(net, X[:4], Y[:4]), net.init(seed=0))


def test_scipy_and_minimize_accept_the_objective(objective, tmp_path):
    def minimize_with_scipy(objective):
        return scipy.optimize.minimize(objective, THETA, jac=True, options={"maxiter": 4})

    local = cbp.Objective(NET, X, Y, l2=0.5)
    assert_allclose(minimize_with_scipy(objective).x, minimize_with_scipy(local).x, rtol=1e-8)
    expected = cbp.minimize(local, THETA, max_iter=4, validation=(X, Y))
    for _ in range(2):
        result = cbp.minimize(
            objective, THETA, max_iter=4, validation=(LAZY_X, Y), checkpoint=tmp_path / "fit"
        )
        assert_allclose(result.x, expected.x, rtol=1e-8)
        assert_allclose(result.history["validation_cost"], expected.history["validation_cost"])


def test_concurrent_calls_match_sequential_calls(objective):
    thetas = [NET.init(seed=seed) for seed in range(8)]
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_equal(list(pool.map(objective, thetas)), list(map(objective, thetas)))


@pytest.mark.parametrize("partition_count", [2, 6])
def test_rows_are_loaded_once_and_never_move(client, tmp_path, partition_count):
    def load(block):
        with open(tmp_path / "loads", "a") as log:
            log.write(".")
        return block

    def count_transfers():
        return sum(
            client.run(lambda dask_worker: dask_worker.state.transfer_incoming_count_total).values()
        )

    rows = da.from_array(X, (len(X) // partition_count + 1, 5)).map_blocks(load, meta=X[:0])
    remote = cbp.distributed.Objective(NET, rows, Y)
    before = count_transfers()
    for _ in range(20):
        remote(THETA)
    assert count_transfers() == before
    assert (tmp_path / "loads").read_text() == "." * partition_count


def test_the_scheduler_keeps_no_record_of_each_evaluation(client, objective):
    def count_task_groups():
        return sum(
            len(s.groups) for s in client.cluster.scheduler.extensions["spans"].spans.values()
        )

    objective(THETA)
    before = count_task_groups()
    for _ in range(5):
        objective(THETA)
    assert count_task_groups() == before


def test_tree_sum_is_bitwise_independent_of_grouping():
    rng = np.random.default_rng(0)
    vectors = rng.standard_normal((11, 50))
    totals = []
    for _ in range(20):
        total_tree = TreeSum()
        for group in np.array_split(rng.permutation(11), rng.integers(1, 5)):
            partial_tree = TreeSum()
            for index in group:
                partial_tree.add(0, index, vectors[index])
            for key, vector in partial_tree.nodes.items():
                total_tree.add(*key, vector)
        totals.append(total_tree.compute_total())
    assert_allclose(totals[0], vectors.sum(axis=0), atol=1e-14)
    assert_array_equal(totals, [totals[0]] * 20)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"X": X}, "X must be a Dask array"),
        ({"X": LAZY_X.T}, "transposed"),
        ({"X": LAZY_X[:0], "y": Y[:0]}, "at least one row"),
        ({"X": da.where(X[440, 1] == LAZY_X, np.nan, LAZY_X)}, r"X\[2, 1\] is NaN.*row 438"),
        ({"y": Y[1:]}, "y must have one row for each of X's 1003"),
        ({"y": np.where(np.arange(1003) == 400, 3, Y)}, "label 3 in row 0.*row 400"),
        ({"sample_weight": np.zeros(1003)}, "all zero"),
        ({"sample_weight": -np.ones(1003)}, "at least 0"),
        ({"x_scale": 0}, "x_scale must be positive"),
        ({"l2": -1}, "l2"),
        ({"client": "cluster"}, "client must be"),
    ],
)
def test_error_names_the_invalid_input(client, change, message):
    with pytest.raises((TypeError, ValueError), match=message):
        cbp.distributed.Objective(**{"net": NET, "X": LAZY_X, "y": Y} | change)


def test_invalid_theta_and_minibatch_methods_are_rejected(objective):
    with pytest.raises(ValueError, match="theta must be finite"):
        objective(THETA * np.nan)
    with pytest.raises(ValueError, match="75 parameters"):
        objective(THETA[1:])
    for method in ("adam", "sgd"):
        with pytest.raises(TypeError, match=f'{method} takes many small steps.*"lbfgs"'):
            cbp.minimize(objective, THETA, method=method)


def test_overflow_gives_nan_as_it_does_locally(client):
    net = cbp.Network([5, 1], loss="poisson")
    assert np.isnan(cbp.distributed.Objective(net, LAZY_X, Y)(np.full(6, 1e4))[0])


def test_example_reaches_its_accuracy(client, capsys):
    runpy.run_path(str(Path(__file__).parents[1] / "examples/dask/train.py"))["train"]()
    assert float(re.search(r"([\d.]+)%", capsys.readouterr().out)[1]) > 95


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs SIGKILL")
def test_killed_worker_does_not_change_the_result(client, objective):
    options = {"method": "lbfgs", "max_iter": 15}
    expected = cbp.minimize(objective, THETA, **options)
    workers_by_key = client.who_has([future for future, _ in objective._partitions])
    killed_worker = next(itertools.chain(*workers_by_key.values()))
    timer = threading.Timer(0.003, os.kill, [client.run(os.getpid)[killed_worker], signal.SIGKILL])
    result = cbp.minimize(
        objective, THETA, callback=lambda state: state.nit == 3 and timer.start(), **options
    )
    timer.join()
    assert killed_worker not in client.nthreads()
    assert_array_equal(result.x, expected.x)
    assert_array_equal(result.history["cost"], expected.history["cost"])
    client.wait_for_workers(2, timeout=60)


def test_worker_uses_its_thread_count_and_frees_its_rows(monkeypatch):
    thread_counts, evaluate = [], cbp.Objective._evaluate

    def spy(self, *arguments):
        thread_counts.append(self.n_threads)
        return evaluate(self, *arguments)

    monkeypatch.setattr(cbp.Objective, "_evaluate", spy)
    cluster = distributed.LocalCluster(
        n_workers=1, threads_per_worker=3, processes=False, protocol="tcp", **LOOPBACK
    )
    with cluster, distributed.Client(cluster, set_as_default=False) as own_client:
        for requested, expected in [(None, 3), (2, 2), (8, 3)]:
            remote = cbp.distributed.Objective(
                NET, LAZY_X, Y, n_threads=requested, client=own_client
            )
            thread_counts.clear()
            remote(THETA)
            assert thread_counts == [expected] * 5
        del remote
        deadline = time.monotonic() + 30
        while cluster.workers[0].data and time.monotonic() < deadline:
            time.sleep(0.01)
        assert not cluster.workers[0].data
        remote = cbp.distributed.Objective(NET, LAZY_X, Y, client=own_client)
    with pytest.raises(RuntimeError, match="client is closed"):
        remote(THETA)
