"""Random problems agree with the NumPy path, in buffers adjacent to guard pages.

For a long run, set other seeds: CBP_SEEDS=1000:50000 pytest tests/core/test_properties.py
"""

import ctypes
import math
import mmap
import sys

import numpy as np
import pytest
import scipy.sparse
import scipy.special
from problems import ACTIVATIONS, LOSSES, assert_same_bits, get_seeds

import cbp
from cbp._optimize._epoch import OptimizerState, UpdateRule, run_epoch

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")

INPUT_DTYPES = ["f8", "f8", "f4", "f4", "f2", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "?"]
# Their derivatives are discontinuous, and float32 may round an argument across the discontinuity.
NONSMOOTH = {"relu", "leaky_relu", "absolute_error", "quantile"}
SMOOTH_ACTIVATIONS = [name for name in ACTIVATIONS if name not in NONSMOOTH]


def allocate_guarded(rng, n_bytes):
    """Return `n_bytes` bytes that read as NaN and start or end at a guard page."""
    page = mmap.PAGESIZE
    length = math.ceil(n_bytes / page) * page
    memory = np.frombuffer(mmap.mmap(-1, length + 2 * page), np.uint8)
    memory[:] = 0xFF
    for guard in (memory, memory[-page:]):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(guard.ctypes.data), page, 0) == 0
    start = page + (length - n_bytes) * (rng.random() < 0.7)
    return memory[start : start + n_bytes]


def copy_contiguous(rng, vector):
    copy = allocate_guarded(rng, vector.nbytes).view(vector.dtype)
    copy[:] = vector
    return copy


def copy_with_random_layout(rng, values):
    """Copy `values` with random axis order, padding, stride signs, alignment and byte order."""
    dtype = values.dtype.newbyteorder() if rng.random() < 0.1 else values.dtype
    strides, extent = [0] * values.ndim, dtype.itemsize
    for axis in rng.permutation(values.ndim):
        padding = rng.choice([0, 1, dtype.itemsize, 3 * dtype.itemsize], p=[0.75, 0.05, 0.1, 0.1])
        stride = extent + int(padding)
        extent += stride * (values.shape[axis] - 1)
        strides[axis] = -stride if rng.random() < 0.15 else stride
    offset = sum(-min(s, 0) * (n - 1) for s, n in zip(strides, values.shape, strict=True))
    copy = np.ndarray(values.shape, dtype, allocate_guarded(rng, extent), offset, strides)
    copy[...] = values
    return copy


def draw_shape(rng):
    def draw_size(maximum):
        return int(math.exp(rng.uniform(0, math.log(maximum + 1))))

    depth = rng.integers(0, 4)
    match rng.integers(10):
        case 0 | 1:  # few rows on wide layers
            return draw_size(70), [
                int(rng.integers(250, 2100)),
                draw_size(300) + 16,
                draw_size(300),
            ]
        case 2:  # one very wide layer
            return draw_size(40), [
                int(n) for n in rng.permutation([draw_size(20), draw_size(9), 4100])
            ]
        case 3:  # long sums
            return draw_size(40_000) + 1000, [draw_size(12) for _ in range(2 + depth)]
        case 4 | 5:  # wide enough to skip zeros
            return draw_size(600), [*(draw_size(200) + 32 for _ in range(1 + depth)), draw_size(20)]
    return draw_size(1500), [draw_size(70) for _ in range(2 + depth)]


def draw_examples(rng, rows, columns):
    """Return X as passed to cbp, its values as float64, and the scaling options."""
    dtype = np.dtype(rng.choice(INPUT_DTYPES))
    values = rng.standard_normal((rows, columns)) * (
        rng.random((rows, columns)) < rng.random() ** 2
    )
    if rng.random() < 0.5:
        values = rng.standard_normal((rows, columns))
    values = (np.abs(values) if dtype.kind == "u" else values).astype(dtype)
    scaling = {"x_scale": rng.uniform(1, 3, columns)} if rng.random() < 0.3 else {}
    if rng.random() < 0.2 and dtype != np.float16:
        X = scipy.sparse.csr_array(values)
        index_dtype = rng.choice(["i4", "i8"])
        X.data = copy_contiguous(rng, X.data)
        X.indices, X.indptr = (
            copy_contiguous(rng, a.astype(index_dtype)) for a in (X.indices, X.indptr)
        )
        return X, values.astype(float), scaling
    if rng.random() < 0.2:
        scaling["x_mean"] = rng.uniform(-1, 1, columns)
    X = copy_with_random_layout(rng, values)
    if rng.random() < 0.03:
        X = np.broadcast_to(X[:1] if rng.random() < 0.5 else X[:, :1], X.shape)
    return X, X.astype(float), scaling


def draw_targets(rng, net, rows):
    outputs = net.sizes[-1]
    if net.loss in ("logistic", "softmax") and outputs > 1 and rng.random() < 0.6:
        return rng.integers(outputs, size=rows).astype(rng.choice(["i2", "i8", "u4", "f8"]))
    y = rng.random((rows, outputs)) / (outputs if net.loss == "softmax" else 1)
    return y.astype(rng.choice(["f8", "f4", "f2"]))


def assert_near(actual, expected, tolerance):
    assert np.isfinite(expected).all()
    assert np.abs(actual - expected).max() <= tolerance * max(np.abs(expected).max(), 0.1)


def check_random_problem(rng):
    rows, sizes = draw_shape(rng)
    dtype = rng.choice(["float64", "float32"])
    tolerance = 1e-11 if dtype == "float64" else 1e-4
    # NONSMOOTH derivatives are not compared in float32. Costs and outputs always are.
    smooth_only = dtype == "float32" and rng.random() < 0.6
    activations = rng.choice(SMOOTH_ACTIVATIONS if smooth_only else ACTIVATIONS, len(sizes) - 2)
    loss = rng.choice([name for name in LOSSES if name != "softmax" or sizes[-1] > 1])
    nonsmooth_functions = {*activations, loss} & NONSMOOTH
    compares_derivatives = dtype == "float64" or not nonsmooth_functions
    net = cbp.Network(sizes, activations, loss, huber_delta=0.3, quantile=0.8)
    theta = copy_contiguous(rng, net.init(rng) / 2)
    X, values, scaling = draw_examples(rng, rows, sizes[0])
    y = draw_targets(rng, net, rows)
    weights = None
    if rng.random() < 0.4:
        weights = rng.random(rows) * (np.arange(rows) % 4 != 3)
    l2, n_threads = rng.choice([0, 0.7]), int(rng.choice([2, 3, 5, 8]))
    scaled_X = (values - scaling.get("x_mean", 0)) / scaling.get("x_scale", 1)
    options = {"dtype": dtype, **scaling}

    reference = cbp.Objective(net, scaled_X, y, l2, sample_weight=weights, backend="numpy")
    serial, parallel = (
        cbp.Objective(
            net,
            X,
            copy_with_random_layout(rng, y),
            l2,
            sample_weight=weights,
            n_threads=n,
            **options,
        )
        for n in (1, n_threads)
    )
    (cost, gradient), (expected_cost, expected_gradient) = parallel(theta), reference(theta)
    assert_same_bits(serial(theta), (cost, gradient))
    assert_near(cost, expected_cost, tolerance)
    assert_near(parallel.cost(theta), expected_cost, tolerance)
    if compares_derivatives:
        assert_near(gradient, expected_gradient, tolerance)

    numpy_backend = cbp.Objective(net, scaled_X, y, backend="numpy")._backend
    hidden = numpy_backend._propagate_forward(numpy_backend._split_blocks(theta), False)[0][1:]
    layers = net.activations(theta, X, n_threads=n_threads, **options)
    for actual, expected in zip(layers[1:-1], hidden, strict=True):
        assert_near(actual, expected, tolerance)
    z = numpy_backend._compute_z([scaled_X, *hidden][-1], numpy_backend._split_blocks(theta)[-1])
    h = net._loss_record.output_function.apply(z)
    assert_near(layers[-1], h, tolerance)
    assert_near(net.forward(theta, X, n_threads=1, **options), h, tolerance)
    if rows * sizes[-1] * net.n_params < 1e7:
        jacobian = net.jacobian(theta, X, n_threads=n_threads, **options)
        if compares_derivatives:
            expected = net.jacobian(theta, scaled_X) / scaling.get("x_scale", 1)
            assert_near(jacobian, expected, tolerance)

    # An epoch of shuffled batches: bitwise identical for any thread count, and equal to NumPy SGD.
    order, batch_size = rng.permutation(rows), math.ceil(rows / rng.integers(1, 4))
    final_states = []
    for objective in (serial, parallel):
        rule, updated_theta = UpdateRule(method="sgd"), copy_contiguous(rng, theta.astype(dtype))
        state = OptimizerState(copy_contiguous(rng, np.zeros(net.n_params, dtype))[None])
        epoch_options = {
            "learning_rate": 1e-4,
            "batch_size": batch_size,
            "order": copy_contiguous(rng, order),
        }
        run_epoch(objective, updated_theta, state, rule, **epoch_options)
        final_states.append((updated_theta, state.moments[0]))
    assert np.array_equal(*final_states)
    expected = theta.copy()
    for batch in np.split(order, range(batch_size, rows, batch_size)):
        batch_backend = type(numpy_backend)(
            net,
            scaled_X[batch],
            numpy_backend._targets[batch],
            None if weights is None else weights[batch] / weights.mean(),
            float,
        )
        gradient = batch_backend.evaluate(
            expected, 1 / len(batch), l2 / parallel._total_weight, True
        )[1]
        expected -= 1e-4 * gradient
    if compares_derivatives:
        assert_near(final_states[0][0], expected, tolerance)
        assert_near(final_states[0][1] / -1e-4, gradient, tolerance)  # the last step's velocity


def test_random_problems_agree_with_numpy(isa):
    for seed in get_seeds(120):
        try:
            check_random_problem(np.random.default_rng(seed))
        except Exception as error:
            error.add_note(f"CBP_SEEDS={seed}:{seed + 1}")
            raise
