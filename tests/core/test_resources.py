"""Size limits, failures to allocate memory or start threads, and leaks."""

import sys

import pytest
from problems import assert_close, get_python_output, make_random_problem

import cbp
from cbp import _core

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc and RLIMIT_AS")


@pytest.mark.parametrize(
    ("largest", "too_large"),
    [
        ([1] * 4096, [1] * 4097),
        ([2**24, 1], [2**24 + 1, 1]),
        ([1, 2**24], [1, 2**24 + 1]),
        ([65534, 32767, 1, 32767], [65534, 32767, 1, 32768]),  # 2^31 - 1 parameters, and 2 more
    ],
    ids=["layers", "inputs", "outputs", "parameters"],
)
def test_python_and_c_have_the_same_limits(largest, too_large):
    assert cbp.Network(largest).n_params < 2**31  # which also passes cbp_check_net
    with pytest.raises(ValueError, match="the limit of"):
        cbp.Network(too_large)
    with pytest.raises(ValueError, match="exceeds CBP_MAX_LAYERS"):
        _core.Net(too_large, [0] * (len(too_large) - 2), 0, 0)


def test_excessive_layer_counts_and_widths_are_rejected():
    for sizes in (range(1, 10**18), [3, 10**30, 1]):
        with pytest.raises(ValueError, match="the limit of"):
            cbp.Network(sizes)
    with pytest.raises(ValueError, match="the limit of"):
        cbp.MLPRegressor(hidden_layer_sizes=[10**6] * 2).fit([[0], [1]], [0, 1])


@pytest.mark.parametrize("sizes", [[2] * 4096, [2**20, 1], [1, 2**18, 1]], ids=len)
def test_gradients_of_extreme_shapes_match_numpy(sizes):
    net, X, y, theta = make_random_problem(3, sizes, "tanh")
    assert_close(cbp.Objective(net, X, y)(theta), cbp.Objective(net, X, y, backend="numpy")(theta))


@linux_only
def test_a_failed_allocation_raises_memory_error_and_preserves_state():
    get_python_output(
        """
        import numpy as np, cbp
        from limits import limit_memory_growth

        X, y = np.ones((20, 1500)), np.arange(20) % 3
        net = cbp.Network([1500, 1500, 3])
        theta, fitted = net.init(seed=0), cbp.MLPClassifier([2], max_iter=1).fit(X, y)
        fitted.set_params(hidden_layer_sizes=[1500])
        objective = cbp.Objective(net, X, y, dtype="float32", n_threads=1)
        many_rows = np.broadcast_to(X[0], (10**7, 1500))
        wide_net = cbp.Network([1, 2**20, 1])
        calls = [
            lambda: objective(theta),
            lambda: cbp.minimize(objective, theta, method="adam", max_iter=1),
            lambda: net.forward(theta, many_rows),
            # Only the workspace allocation of this call fails.
            lambda t=wide_net.init(seed=0): wide_net.forward(t, many_rows[:99, :1]),
            lambda: fitted.fit(X, y),
            lambda: cbp.Network([40_000, 40_000]).init(),
        ]
        cbp.minimize(cbp.Objective(cbp.Network([1500, 3]), X, y), theta[:4503], method="adam")
        for index, call in enumerate(calls):
            try:
                with limit_memory_growth(4 << 20):
                    call()
            except MemoryError:
                continue
            raise AssertionError(f"call {index} succeeded")
        expected = cbp.Objective(cbp.Network(net.sizes), X, y, dtype="float32")(theta)
        assert np.array_equal(objective(theta)[1], expected[1])
        assert fitted.model_.net.sizes == (1500, 2, 3)
        """,
        MALLOC_MMAP_THRESHOLD_="65536",  # so that freed blocks are returned to the operating system
    )


@linux_only
@pytest.mark.parametrize("pool", [False, True], ids=["default", "pool"])
def test_jobs_run_serially_when_thread_creation_fails(pool):
    get_python_output(
        f"""
        import concurrent.futures.thread, cbp
        from limits import limit_memory_growth, read_process_status
        from problems import assert_same_bits, make_random_problem

        cbp._threads.is_forked = {pool}
        net, X, y, theta = make_random_problem(20_000, [30, 30, 3])
        serial, parallel = (cbp.Objective(net, X, y, n_threads=n) for n in (1, 4))
        fit = lambda f: cbp.minimize(f, theta, method="adam", batch_size=500, max_iter=2, seed=0).x
        expected, fitted = serial(theta), fit(serial)
        threads = read_process_status("Threads")
        with limit_memory_growth(3 << 19):  # less than a thread's stack
            for _ in range(20):
                assert_same_bits(parallel(theta), expected)
            assert (fit(parallel) == fitted).all()
            assert read_process_status("Threads") == threads
        assert cbp._threads._get_pool()._work_queue.empty()  # a stale call would join the next job
        net, X, y, theta = make_random_problem(5000, [400, 300, 10])  # always uses threads
        cbp.Objective(net, X, y, n_threads=4)(theta)
        assert read_process_status("Threads") > threads
        """
    )


@linux_only
def test_100_000_calls_and_1000_fits_leak_nothing():
    growth = get_python_output(
        """
        import gc, sys, threading, warnings, numpy as np, scipy.sparse, cbp
        from limits import read_process_status
        from problems import make_random_problem

        warnings.simplefilter("ignore")
        net, X, y, theta = make_random_problem(20, [3, 4, 2])
        sparse, nan_X, model = scipy.sparse.csr_array(X), X * np.nan, cbp.Model(net, theta)
        objective = cbp.Objective(net, X, y)
        large_net, *rows, weights = make_random_problem(1000, [30, 30, 2])
        threaded = cbp.Objective(large_net, *rows, n_threads=2)

        def assert_rejected(call, *arguments):
            try:
                call(*arguments)
            except ValueError:
                return
            raise AssertionError("expected ValueError")

        def run_workload(round_count):  # each round has 1,000 calls and 10 fits
            for _ in range(round_count):
                for _ in range(310):
                    objective(theta), objective.cost(theta), model.predict(X)
                for _ in range(10):
                    cbp.Objective(net, sparse, y, sample_weight=y[:, 0], x_scale=2)(theta)
                    net.jacobian(theta, X), net.activations(theta, X, x_mean=1)
                    assert_rejected(model.predict, nan_X), assert_rejected(objective, theta[1:])
                    threaded(weights), large_net.forward(weights, rows[0], n_threads=2)
                for method in ("L-BFGS-B", "CG", "adam", "sgd"):
                    cbp.minimize(objective, theta, method=method, max_iter=2, validation=(X, y))
                for method in ("L-BFGS-B", "adam"):
                    cbp.minimize(threaded, weights, method=method, max_iter=1)
                for solver in ("adam", "sgd", "lbfgs", "cg"):
                    cbp.MLPRegressor(hidden_layer_sizes=[3], solver=solver, max_iter=2).fit(X, y)
                threading.Thread(target=threaded, args=[weights]).start()  # it gets its own team
                for thread in threading.enumerate()[1:]:
                    if not thread.name.startswith("cbp"):
                        thread.join()
            gc.collect()
            references = sum(map(sys.getrefcount, (X, y, theta, net, sparse.data, weights)))
            objects = sys.getallocatedblocks()
            memory, threads = map(read_process_status, ("RssAnon", "Threads"))
            return np.array([memory, objects, threads, references])

        before = run_workload(10)
        print(*run_workload(100) - before)
        """
    )
    kib, objects, threads, references = map(int, growth.split())
    assert kib < 1000  # a leak of 16 bytes per call would exceed this
    assert objects < 900  # a leak of one object per fit would exceed this
    assert threads <= 3  # the pool may have started since, and the last team may still be exiting
    assert references == 0
