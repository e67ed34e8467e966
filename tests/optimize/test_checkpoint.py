"""`cbp.minimize(checkpoint=...)`: surviving a kill, rerunning, and the file's format."""

import errno
import multiprocessing
import os
import shutil
import time
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from problems import assert_same_fit, make_raising_callback

import cbp
from cbp._util._npz import read_npz, write_npz

VERSION_1 = Path(__file__).parents[1] / "data/checkpoint_v1.npz"
NET = cbp.Network([3, 6, 2], "tanh", "softmax")
# No random numbers, whose streams NumPy may change: the version 1 file was made from these.
X = np.sin(np.arange(180.0) ** 2).reshape(60, 3)
Y = (X[:, 0] * X[:, 1] > 0).astype(int)
THETA = np.cos(np.arange(NET.n_params) ** 2.0) / 2
OBJECTIVE = cbp.Objective(NET, X, Y, l2=0.1)
ADAM = {"method": "adam", "max_iter": 12, "batch_size": 7, "dropout": 0.1, "seed": 0}
VERSION_1_FIT = {"method": "adam", "max_iter": 12, "batch_size": 7, "shuffle": False}
VALIDATED = {"validation": (X[:20], Y[:20]), "patience": 100}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fit.ckpt"


class Crash(Exception):
    pass


def crash_fit(path, nit, options=ADAM, objective=OBJECTIVE):
    """Leave the checkpoint of iteration `nit`, without a final write."""
    options = options | {"checkpoint_interval": 0, "callback": make_raising_callback(nit, Crash)}
    with pytest.raises(Crash):
        cbp.minimize(objective, THETA, checkpoint=path, **options)


def read_contents(path):
    with open(path, "rb") as file:
        return read_npz(file, kind="checkpoint", version=1)


def run_long_fit(method, dtype, **options):
    objective = cbp.Objective(NET, X, Y, l2=0.1, dtype=dtype)
    options |= {"momentum": 0.9} if method == "sgd" else {"learning_rate": "cosine"}
    return cbp.minimize(objective, THETA, **ADAM | {"method": method, "max_iter": 3000} | options)


def run_slow_fit(path, method, dtype, started):
    def callback(state):
        if state.nit == 20:
            started.send(None)
        if state.nit == 2999:
            time.sleep(60)

    run_long_fit(method, dtype, checkpoint=path, checkpoint_interval=0, callback=callback)


@pytest.mark.parametrize(("method", "dtype"), [("adam", "float32"), ("sgd", "float64")])
def test_a_killed_process_resumes_exactly(path, method, dtype):
    context = multiprocessing.get_context("spawn")
    listener, started = context.Pipe(duplex=False)
    process = context.Process(target=run_slow_fit, args=(path, method, dtype, started))
    process.start()
    try:
        assert listener.poll(60)
        time.sleep(0.02)  # the fit spends most of its time writing, so the kill interrupts a write
    finally:
        process.kill()
        process.join()
    iterations = []
    result = run_long_fit(
        method, dtype, checkpoint=path, callback=lambda state: iterations.append(state.nit)
    )
    assert iterations[0] > 20
    assert_same_fit(result, run_long_fit(method, dtype))


@pytest.mark.parametrize(
    "options",
    [
        ADAM | {"learning_rate": ("cosine", 0.1), "dropout": [0.2], "options": {"beta_1": 0.5}},
        ADAM | {"method": "sgd", "learning_rate": ("adaptive", 1.0), "tol": 0.05, "max_iter": 500},
        ADAM | {"validation": (X, 1 - Y), "patience": 8, "max_iter": 500},
    ],
    ids=["cosine", "converges", "patience"],
)
def test_resume_needs_only_the_file_after_any_epoch(path, options):
    uninterrupted = cbp.minimize(OBJECTIVE, THETA, **options)
    assert uninterrupted.nit < 500
    repeated = {name: options[name] for name in VALIDATED if name in options}
    for nit in (1, 5, uninterrupted.nit - 1, uninterrupted.nit):
        crash_fit(path, nit, options)
        assert_same_fit(cbp.minimize(OBJECTIVE, resume=str(path), **repeated), uninterrupted)
        path.unlink()


@pytest.mark.parametrize("method", ["lbfgs", "L-BFGS-B", "CG"])
def test_full_batch_methods_resume_from_the_saved_weights(path, method):
    options = {"method": method, "max_iter": 12}
    crash_fit(path, 5, options)
    partial = cbp.minimize(OBJECTIVE, THETA, method=method, max_iter=5)
    expected = cbp.minimize(OBJECTIVE, resume=partial, max_iter=12)
    assert_same_fit(cbp.minimize(OBJECTIVE, THETA, checkpoint=path, **options), expected)


def test_a_plain_function_has_checkpoints_too(path):
    crash_fit(path, 5, {"max_iter": 9}, lambda theta: OBJECTIVE(theta))
    assert cbp.minimize(lambda theta: OBJECTIVE(theta), resume=path).nit == 9


def test_writes_occur_at_the_start_at_intervals_and_at_the_end(path, monkeypatch):
    clock, saved = [0.0], []
    monkeypatch.setattr(
        "cbp._optimize._checkpoint.time", type("Clock", (), {"monotonic": lambda: clock[0]})
    )

    def callback(state):
        saved.append(len(read_contents(path)[1]["history"]))
        clock[0] += 10

    cbp.minimize(
        OBJECTIVE, THETA, checkpoint=path, checkpoint_interval=35, callback=callback, **ADAM
    )
    assert saved == [0, 0, 0, 0, 5, 5, 5, 5, 9, 9, 9, 9]
    assert len(read_contents(path)[1]["history"]) == 12
    assert os.listdir(path.parent) == [path.name]


@pytest.mark.parametrize("error", [KeyboardInterrupt, StopIteration])
def test_ctrl_c_and_a_callback_leave_a_resumable_checkpoint(path, error):
    cbp.minimize(
        OBJECTIVE, THETA, checkpoint=path, callback=make_raising_callback(7, error), **ADAM
    )
    assert len(read_contents(path)[1]["history"]) >= 6
    result = cbp.minimize(OBJECTIVE, THETA, checkpoint=path, **ADAM)
    assert_same_fit(result, cbp.minimize(OBJECTIVE, THETA, **ADAM))


@pytest.mark.parametrize(
    "options",
    [
        ADAM,
        {"method": "sgd", "tol": 0.1},
        ADAM | {"validation": (X, 1 - Y), "patience": 3},
        {"method": "CG", "max_iter": 5},
        {"method": "lbfgs"},
        {"validation": (X, 1 - Y), "patience": 3},
    ],
)
@pytest.mark.parametrize("gives_resume", [False, True])
def test_rerunning_a_finished_fit_changes_nothing(path, options, gives_resume):
    options = options | {"checkpoint": path, "resume": path if gives_resume else None}
    first = cbp.minimize(OBJECTIVE, THETA, **options)
    original = path.read_bytes()
    assert_same_fit(cbp.minimize(OBJECTIVE, THETA, callback=pytest.fail, **options), first)
    assert path.read_bytes() == original


def test_a_higher_max_iter_extends_a_finished_fit(path):
    cbp.minimize(OBJECTIVE, THETA, checkpoint=path, **ADAM | {"max_iter": 4})
    result = cbp.minimize(OBJECTIVE, THETA, checkpoint=path, **ADAM)
    assert_same_fit(result, cbp.minimize(OBJECTIVE, THETA, **ADAM))
    with pytest.raises(ValueError, match="12 iterations"):
        cbp.minimize(OBJECTIVE, THETA, checkpoint=path, **ADAM | {"max_iter": 4})


def test_a_converged_fit_resumes_under_another_penalty(path):
    first = cbp.minimize(OBJECTIVE, THETA, checkpoint=path)
    assert first.success
    stronger_penalty = cbp.Objective(NET, X, Y, l2=1.0)
    assert cbp.minimize(stronger_penalty, resume=path).fun < 0.9 * stronger_penalty.cost(first.x)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"learning_rate": 0.1}, "learning_rate was the default, not 0.1"),
        ({"seed": 1}, "seed was 0, not 1"),
        ({"method": "sgd"}, "method"),
        ({"theta": -THETA}, "other weights"),
        ({"objective": cbp.Objective(NET, X, Y, l2=0.2)}, "l2 was 0.1, not 0.2"),
        ({"objective": cbp.Objective(NET, X, 1 - Y, l2=0.1)}, "other data"),
        ({"objective": cbp.Objective(NET, X[1:], Y[1:], l2=0.1)}, "60 rows"),
        ({"validation": (X, Y)}, "validation data"),
    ],
)
def test_another_fit_does_not_overwrite_a_checkpoint(path, change, message):
    crash_fit(path, 5)
    original = path.read_bytes()
    with pytest.raises(FileExistsError, match=message):
        cbp.minimize(**{"objective": OBJECTIVE, "theta": THETA, "checkpoint": path} | ADAM | change)
    assert path.read_bytes() == original


@pytest.mark.parametrize(
    ("objective", "message"),
    [
        (cbp.Objective(cbp.Network([3, 7, 2], "tanh", "softmax"), X, Y), r"\[3, 6, 2\].*\[3, 7"),
        (cbp.Objective(cbp.Network([3, 6, 2], "relu", "softmax"), X, Y), "tanh.*relu"),
        (cbp.Objective(NET, X[1:], Y[1:]), "60 rows, but this fit has 59"),
    ],
)
def test_resume_rejects_another_network_or_data_size(objective, message):
    with pytest.raises(ValueError, match=f"checkpoint_v1.npz: .*{message}"):
        cbp.minimize(objective, resume=VERSION_1)


def test_a_fit_that_failed_in_its_first_epoch_does_not_block_the_next(path):
    objective = cbp.Objective(cbp.Network([3, 1], loss="squared_error"), X, Y)
    options = {"method": "sgd", "batch_size": 1, "max_iter": 3, "checkpoint": path}
    with pytest.raises(FloatingPointError):
        cbp.minimize(objective, np.ones(4), learning_rate=1e30, **options)
    assert cbp.minimize(objective, np.ones(4), learning_rate=0.01, **options).nit == 3


def test_a_rerun_still_reports_divergence(path):
    objective = cbp.Objective(cbp.Network([3, 1], loss="squared_error"), X, Y)
    options = {"method": "sgd", "batch_size": 60, "learning_rate": 3.0, "max_iter": 20}
    for _ in range(2):
        with pytest.raises(FloatingPointError, match="diverged"):
            cbp.minimize(objective, np.ones(4), checkpoint=path, checkpoint_interval=0, **options)


def write_modified(path, header=(), arrays=(), version=1):
    old_header, old_arrays = read_contents(VERSION_1)
    arrays = {name: a for name, a in (old_arrays | dict(arrays)).items() if a is not None}
    write_npz(path, old_header | dict(header), arrays, kind="checkpoint", version=version)


def flip_bit(path):
    data = bytearray(VERSION_1.read_bytes())
    data[data.index(read_contents(VERSION_1)[1]["moments"].tobytes())] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize(
    ("write_file", "message"),
    [
        (lambda path: path.write_text("a,b\n1,2\n"), "not a cbp checkpoint"),
        (lambda path: cbp.Model(NET, THETA).save(path), "but a cbp model file"),
        (lambda path: path.write_bytes(VERSION_1.read_bytes()[:-99]), "truncated or corrupt"),
        (flip_bit, "corrupt"),
        (lambda path: write_modified(path, version=2), "upgrade cbp"),
        (lambda path: write_modified(path, {"stop": "unknown"}), "does not describe a fit"),
        (lambda path: write_modified(path, {"state": {"method": "lion"}}), "lion"),
        (lambda path: write_modified(path, {"state": {"method": "adam"}}), "lacks"),
        (lambda path: write_modified(path, arrays={"moments": np.ones((2, 3))}), "moments must be"),
        (lambda path: write_modified(path, arrays={"theta": None}), "lacks theta"),
        (lambda path: write_modified(path, arrays={"theta": THETA * np.nan}), "NaN"),
    ],
)
@pytest.mark.parametrize("argument", ["resume", "checkpoint"])
def test_an_invalid_file_is_reported_and_not_modified(path, write_file, message, argument):
    write_file(path)
    original = path.read_bytes()
    with pytest.raises(ValueError, match=f"fit.ckpt: .*{message}"):
        cbp.minimize(OBJECTIVE, THETA, **{argument: path})
    assert path.read_bytes() == original


def test_invalid_paths_and_intervals_fail_before_any_work(path):
    for error, options in [
        (FileNotFoundError, {"resume": path}),
        (FileNotFoundError, {"checkpoint": path / "missing_directory"}),
        (OSError, {"checkpoint": path.parent}),
        (TypeError, {"checkpoint": True}),
        (ValueError, {"checkpoint": path, "checkpoint_interval": -1}),
        (ValueError, {"checkpoint_interval": 1}),
    ]:
        with pytest.raises(error):
            cbp.minimize(OBJECTIVE, THETA, callback=pytest.fail, **options)
    assert not os.listdir(path.parent)


def test_a_full_disk_preserves_the_fit_and_the_last_checkpoint(path, monkeypatch):
    def raise_no_space(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    def callback(state):
        if state.nit == 4:
            monkeypatch.setattr(os, "fsync", raise_no_space)

    with pytest.warns(RuntimeWarning, match="No space"):
        result = cbp.minimize(
            OBJECTIVE, THETA, checkpoint=path, checkpoint_interval=0, callback=callback, **ADAM
        )
    assert len(read_contents(path)[1]["history"]) == 4
    assert_same_fit(cbp.minimize(OBJECTIVE, resume=path), result)


def test_the_version_1_file_still_resumes(path):
    """It holds 5 epochs of this fit. It must never be regenerated."""
    options = VERSION_1_FIT | VALIDATED
    uninterrupted = cbp.minimize(OBJECTIVE, THETA, **options)
    shutil.copyfile(VERSION_1, path)
    iterations = []
    for result in (
        cbp.minimize(OBJECTIVE, resume=VERSION_1, **VALIDATED),
        cbp.minimize(OBJECTIVE, THETA, checkpoint=path, callback=iterations.append, **options),
    ):
        assert_allclose(result.x, uninterrupted.x, rtol=1e-9)
        assert_allclose(result.history["cost"], uninterrupted.history["cost"], rtol=1e-9)
    assert len(iterations) == 7


@pytest.mark.parametrize("part", ["X", "y", "sample_weight", "validation"])
@pytest.mark.parametrize("convert", [np.asfortranarray, scipy.sparse.csr_array])
def test_one_changed_value_among_many_is_another_fit(path, part, convert):
    inputs = np.random.default_rng(0).normal(size=(100_000, 3)).astype("float32")
    labels = (inputs[:, 0] > 0).astype(int)
    data = {"X": inputs, "y": labels, "sample_weight": np.ones(len(labels)), "validation": +labels}

    def fit():
        X = convert(data["X"])
        objective = cbp.Objective(NET, X, data["y"], sample_weight=data["sample_weight"])
        options = {"method": "adam", "max_iter": 1, "batch_size": 4096, "seed": 0}
        validation = (X, data["validation"])
        return cbp.minimize(objective, THETA, validation=validation, checkpoint=path, **options)

    assert_same_fit(fit(), fit())
    data[part][77_777] = 1 - data[part][77_777]
    with pytest.raises(FileExistsError, match=r"other (validation )?data"):
        fit()
