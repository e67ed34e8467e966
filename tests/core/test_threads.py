"""Results do not depend on the thread count, whose default honors the standard CPU limits."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from problems import BACKENDS, DTYPES, assert_same_bits, get_python_output, make_random_problem

import cbp
from cbp import _threads

PRINT_THREADS = "import cbp; print(cbp.info()['threads'])"

linux_only = pytest.mark.skipif(
    not hasattr(os, "sched_setaffinity"), reason="needs affinity masks and /proc"
)


@pytest.fixture(scope="module")
def cpu_count():
    count = int(get_python_output(PRINT_THREADS))
    if count < 2:
        pytest.skip("needs two CPUs")
    return count


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("rows", "sizes"),
    [(1003, [400, 25, 10]), (1003, [3, 4, 2]), (20_011, [9, 9, 2]), (9, [700, 600, 5])],
)
def test_results_are_bitwise_identical_for_any_thread_count(isa, rows, sizes, dtype):
    net, X, y, theta = make_random_problem(rows, sizes, dtype=dtype)
    expected = cbp.Objective(net, X, y, l2=1, n_threads=1)(theta)
    for n_threads in (1, 2, 3, 8):
        objective = cbp.Objective(net, X, y, l2=1, n_threads=n_threads)
        for _ in range(3):
            assert_same_bits(objective(theta), expected)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("rows", [50, 2003])
def test_four_python_threads_may_share_an_objective(backend, rows):
    net, X, y, _ = make_random_problem(rows, [100, 25, 10])
    objective = cbp.Objective(net, X, y, l2=1, backend=backend)
    thetas = [net.init(seed=seed) for seed in range(32)]
    serial_results = [objective(theta) for theta in thetas]
    with ThreadPoolExecutor(4) as pool:
        for result, expected in zip(pool.map(objective, thetas), serial_results, strict=True):
            assert_same_bits(result, expected)


@linux_only
def test_a_forked_child_gets_the_same_result_and_still_uses_threads():
    status = get_python_output(
        """
        import os, signal, cbp
        from problems import assert_same_bits, make_random_problem

        net, X, y, theta = make_random_problem(5000, [400, 300, 10])  # large enough to use threads
        objective = cbp.Objective(net, X, y, n_threads=2)
        expected, h = objective(theta), net.forward(theta, X)
        if os.fork() == 0:
            signal.alarm(30)
            assert_same_bits(objective(theta), expected)
            assert len(os.listdir("/proc/self/task")) > 1
            assert (net.forward(theta, X) == h).all()
            os._exit(0)
        print(os.wait()[1])
        """,
        OPENBLAS_NUM_THREADS="1",
    )
    assert status == "0"


@linux_only
def test_only_large_problems_start_threads(cpu_count):
    started = get_python_output(
        """
        import os, cbp
        from problems import make_random_problem

        for rows, sizes in [(150, [4, 8, 3]), (5000, [400, 100, 10])]:
            net, X, y, theta = make_random_problem(rows, sizes)
            before = len(os.listdir("/proc/self/task"))
            cbp.Objective(net, X, y)(theta)
            print(len(os.listdir("/proc/self/task")) > before)
        """
    )
    assert started.split() == ["False", "True"]


def test_omp_num_threads_caps_the_default(cpu_count):
    assert get_python_output(PRINT_THREADS, OMP_NUM_THREADS="1") == "1"


@pytest.mark.skipif(not cbp.info()["openmp"], reason="built without OpenMP")
def test_threadpool_limits_caps_the_default(cpu_count):
    counts = get_python_output(
        """
        import cbp, threadpoolctl
        with threadpoolctl.threadpool_limits(1):
            print(cbp.info()["threads"])
        print(cbp.info()["threads"])
        """
    )
    assert counts.split() == ["1", str(cpu_count)]


@linux_only
@pytest.mark.parametrize("imports", ["os", "os, cbp"])
def test_an_affinity_mask_caps_the_default(cpu_count, imports):
    set_affinity = f"import {imports}; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])"
    assert get_python_output(f"{set_affinity}; {PRINT_THREADS}") == "1"


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, 2),
        ("0::/", {"cpu.max": "max 100000"}, None),
        ("0::/a/b", {"a/cpu.max": "300000 100000", "a/b/cpu.max": "max 100000"}, 3),
        (
            "5:memory:/b\n4:cpu,cpuacct:/a",
            {"cpu/a/cpu.cfs_quota_us": "50000", "cpu/a/cpu.cfs_period_us": "100000"},
            1,
        ),
        (
            "4:cpu:/",
            {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"},
            None,
        ),
    ],
)
def test_a_cgroup_quota_caps_the_default(tmp_path, monkeypatch, groups, files, expected):
    unlimited = cbp.info()["threads"]
    for name, text in {"groups": groups, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    cpus = _threads.read_cpu_quota(str(tmp_path / "groups"), str(tmp_path))
    assert cpus == expected
    monkeypatch.setattr(_threads, "read_cpu_quota", lambda: cpus)
    assert cbp.info()["threads"] == min(unlimited, expected or unlimited)


def test_a_joblib_worker_uses_at_most_half_of_the_cpus(cpu_count):
    pytest.importorskip("joblib")
    count = get_python_output(
        """
        import joblib
        job = joblib.delayed(lambda: __import__("cbp").info()["threads"])
        print(max(joblib.Parallel(n_jobs=2)([job(), job()])))
        """
    )
    assert int(count) <= cpu_count // 2


def test_the_environment_and_blas_thread_counts_are_unchanged():
    unchanged = get_python_output(
        """
        import os, scipy.optimize, threadpoolctl

        def get_settings():
            pools = threadpoolctl.ThreadpoolController().select(user_api="blas")
            return dict(os.environ), {p["filepath"]: p["num_threads"] for p in pools.info()}

        before = get_settings()
        import cbp
        from problems import make_random_problem

        net, X, y, theta = make_random_problem(2000, [400, 25, 10])
        objective = cbp.Objective(net, X, y)
        scipy.optimize.minimize(
            objective, theta, jac=True, method="L-BFGS-B", options={"maxiter": 3}
        )
        cbp.minimize(objective, theta, max_iter=3)
        print(get_settings() == before)
        """
    )
    assert unchanged == "True"


@linux_only
@pytest.mark.parametrize("setting", ["OMP_PROC_BIND=true", "OMP_PLACES=threads"])
@pytest.mark.parametrize("imports", ["os", "os, sklearn.neural_network"])
def test_thread_binding_uses_every_cpu(cpu_count, setting, imports):
    output = get_python_output(
        f"""
        import {imports}, cbp
        from problems import make_random_problem

        net, X, y, theta = make_random_problem(5000, [400, 300, 10])
        before = set(os.listdir("/proc/self/task"))
        cbp.Objective(net, X, y)(theta)
        workers = {{0, *map(int, set(os.listdir("/proc/self/task")) - before)}}
        print(cbp.info()["threads"], len(set().union(*map(os.sched_getaffinity, workers))))
        """,
        # BLAS's threads retain the full affinity mask if sklearn's runtime binds the main thread.
        OPENBLAS_NUM_THREADS=str(cpu_count),
        **dict([setting.split("=")]),
    )
    assert min(map(int, output.split())) == cpu_count


@linux_only
def test_an_affinity_mask_caps_bound_threads(cpu_count):
    set_affinity = "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])"
    assert get_python_output(f"{set_affinity}; {PRINT_THREADS}", OMP_PROC_BIND="true") == "1"


def test_python_cpu_count_caps_the_default(cpu_count):
    assert get_python_output(PRINT_THREADS, PYTHON_CPU_COUNT="1") == "1"


def test_an_interrupt_while_the_pool_starts_leaves_no_dangling_pointer():
    get_python_output(
        """
        import gc, numpy as np, cbp
        from concurrent.futures import ThreadPoolExecutor

        cbp._threads.is_forked = True
        submit, futures = ThreadPoolExecutor.submit, []

        def submit_and_interrupt(*arguments):
            futures.append(submit(*arguments))
            raise KeyboardInterrupt

        ThreadPoolExecutor.submit = submit_and_interrupt
        net = cbp.Network([50, 256, 256, 3], "tanh")
        try:
            net.jacobian(net.init(0), np.ones((30_000, 50)), n_threads=2)
        except KeyboardInterrupt:
            pass
        del net
        gc.collect()
        reused_memory = [np.full(n, 0x7F7F7F7F, np.intc) for n in (3, 4) for _ in range(2000)]
        futures[0].result()
        """
    )
