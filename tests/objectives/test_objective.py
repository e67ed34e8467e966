"""`Objective`: accepted inputs, rejected inputs and guarantees."""

import pickle

import numpy as np
import pytest
from problems import (
    BACKENDS,
    DTYPES,
    LOSSES,
    TOLERANCE,
    assert_close,
    assert_same_bits,
    make_random_problem,
)

import cbp

pytestmark = pytest.mark.parametrize("backend", BACKENDS)


def make_read_only(X):
    X = X.copy()
    X.flags.writeable = False
    return X


def make_unaligned(X):
    result = np.frombuffer(bytearray(X.nbytes + 1), X.dtype, offset=1).reshape(X.shape)
    result[:] = X
    assert not result.flags.aligned
    return result


def make_record_field(X):
    records = np.zeros(X.shape, [("value", X.dtype), ("flag", "u1")])
    records["value"] = X
    return records["value"]


# Each function returns the same values in a different memory layout or container.
LAYOUTS = {
    "read-only": make_read_only,
    "Fortran": np.asfortranarray,
    "every other row": lambda X: np.repeat(X, 2, axis=0)[::2],
    "every other column": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "every other Fortran row": lambda X: np.asfortranarray(X.repeat(2, axis=0))[::2],
    "rows reversed": lambda X: X[::-1].copy()[::-1],
    "columns reversed": lambda X: X[:, ::-1].copy()[:, ::-1],
    "unaligned": make_unaligned,
    "record field": make_record_field,
    "byte-swapped": lambda X: X.astype(X.dtype.newbyteorder()),
    "DataFrame": lambda X: pytest.importorskip("pandas").DataFrame(X),
}


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_matches_a_contiguous_copy(backend, isa, layout, dtype):
    for row_count in (2, 131):
        net, X, y, theta = make_random_problem(row_count, [21, 6, 3], dtype=dtype)
        converted_X, converted_y = LAYOUTS[layout](X), LAYOUTS[layout](y)
        objective = cbp.Objective(net, converted_X, converted_y, backend=backend)
        expected = cbp.Objective(net, X.copy(), y.copy(), backend=backend)(theta)
        assert objective.dtype == dtype
        assert_close(objective(theta), expected, TOLERANCE[dtype])
        np.testing.assert_array_equal(converted_X, X)
        np.testing.assert_array_equal(converted_y, y)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int8", "int32", "int64", "float16"])
def test_other_dtypes_are_computed_in_float64(backend, isa, dtype):
    net, X, y, theta = make_random_problem(70, [19, 4, 2])
    X = np.round(60 * X).astype(int).astype(dtype)
    objective = cbp.Objective(net, X, y, backend=backend)
    assert objective.dtype == "float64"
    assert_close(objective(theta), cbp.Objective(net, X.astype(float), y)(theta))


def test_lists_and_broadcast_rows(backend):
    net, X, y, theta = make_random_problem(70, [3, 4, 2])
    X = np.broadcast_to(X[0], X.shape)
    expected = cbp.Objective(net, X.copy(), y)(theta)
    assert_close(cbp.Objective(net, X, y, backend=backend)(theta), expected)
    from_lists = cbp.Objective(net, X.tolist(), y.tolist(), backend=backend)
    assert_close(from_lists(theta.tolist()), expected)


@pytest.mark.parametrize("loss", ["logistic", "softmax"])
def test_labels_in_any_form_equal_one_hot_rows(backend, isa, loss):
    net, X, _, theta = make_random_problem(70, [3, 4, 10], loss=loss)
    labels = np.arange(70) * 7 % 10
    expected = cbp.Objective(net, X, np.eye(10)[labels], backend=backend)(theta)
    for dtype in ("uint8", "int64", "float32", "float64"):
        for y in (labels.astype(dtype), labels.astype(dtype)[:, None]):
            assert_close(cbp.Objective(net, X, y, backend=backend)(theta), expected)


def test_a_vector_is_the_targets_of_a_single_output(backend):
    net, X, y, theta = make_random_problem(9, [3, 1])
    vector, column = (cbp.Objective(net, X, t, backend=backend) for t in (y[:, 0], y))
    assert_same_bits(vector(theta), column(theta))


@pytest.mark.parametrize("label", [10, -1, 2.5])
def test_error_names_an_invalid_label_and_its_row(backend, label):
    y = [0] * 20
    y[17] = label
    with pytest.raises(ValueError, match=r"\b17\b") as error:
        cbp.Objective(cbp.Network([2, 10]), np.ones((20, 2)), y, backend=backend)
    assert str(label) in str(error.value)


def test_error_for_one_based_labels_suggests_the_course_module(backend):
    with pytest.raises(ValueError, match=r"cbp\.course"):
        cbp.Objective(cbp.Network([2, 10]), np.ones((10, 2)), np.arange(1, 11), backend=backend)


def make_ones_ending_in(shape, value):
    array = np.ones(shape)
    array.flat[-1] = value
    return array


NOT_FINITE = [np.nan, np.inf, -np.inf]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("X", make_ones_ending_in((5, 3), value)) for value in NOT_FINITE),
        *(("y", make_ones_ending_in((5, 2), value)) for value in NOT_FINITE),
        *(("sample_weight", make_ones_ending_in(5, value)) for value in [*NOT_FINITE, -1]),
        ("X", np.ones((0, 3))),
        ("X", np.ones((5, 4))),
        ("X", np.ones((5, 3, 1))),
        ("X", np.full((5, 3), "a")),
        ("X", np.full((5, 3), 1j)),
        ("y", np.ones((4, 2))),
        ("y", np.ones((5, 3))),
        ("y", np.ones(5)),
        ("sample_weight", np.zeros(5)),
        ("sample_weight", np.ones(4)),
        ("l2", -1.0),
        ("l2", np.nan),
        ("x_mean", np.ones(2)),
        ("x_mean", make_ones_ending_in(3, np.nan)),
        ("x_scale", make_ones_ending_in(3, 0)),
        ("dtype", "int32"),
        ("n_threads", 0),
        ("backend", "gpu"),
    ],
)
def test_error_names_the_invalid_argument(backend, name, value):
    net = cbp.Network([3, 2], loss="squared_error")
    arguments = {"X": np.ones((5, 3)), "y": np.ones((5, 2)), "backend": backend}
    with pytest.raises((ValueError, TypeError), match=rf"\b{name}\b"):
        cbp.Objective(net, **arguments | {name: value})


@pytest.mark.parametrize(("loss", "target"), [("poisson", -1), ("logistic", 2), ("softmax", -0.5)])
def test_targets_outside_the_loss_domain_are_rejected(backend, loss, target):
    net = cbp.Network([3, 2], loss=loss)
    with pytest.raises(ValueError, match=r"\by\b"):
        cbp.Objective(net, np.ones((5, 3)), make_ones_ending_in((5, 2), target), backend=backend)


def test_theta_may_be_a_column_or_a_view_but_not_another_size(backend):
    net, X, y, theta = make_random_problem(9, [3, 4, 2])
    objective = cbp.Objective(net, X, y, backend=backend)
    for argument in (theta[:, None], theta.repeat(2)[::2], make_read_only(theta)):
        assert_close(objective(argument), objective(theta))
    with pytest.raises(ValueError, match=rf"theta.*\b{net.n_params}\b"):
        objective(theta[:-1])


def test_results_are_a_float_and_a_new_float64_array(backend):
    net, X, y, theta = make_random_problem(9, [3, 4, 2], dtype="float32")
    objective = cbp.Objective(net, X, y, l2=1, backend=backend)
    before = theta.copy()
    cost, grad = objective(theta)
    assert type(cost) is type(objective.cost(theta)) is float
    assert (grad.dtype, grad.shape) == (np.float64, (net.n_params,))
    assert not np.shares_memory(grad, objective(theta)[1])
    np.testing.assert_array_equal(theta, before)


@pytest.mark.parametrize("loss", LOSSES)
def test_integer_weights_equal_repeated_rows(backend, isa, loss):
    net, X, y, theta = make_random_problem(3, [4, 5, 3], loss=loss)
    weighted = cbp.Objective(net, X, y, l2=2, sample_weight=[2, 1, 0], backend=backend)
    repeated = cbp.Objective(net, X[[0, 0, 1]], y[[0, 0, 1]], l2=2, backend=backend)
    assert_close(weighted(theta), repeated(theta))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("row_count", [3, 70])
@pytest.mark.parametrize("loss", ["squared_error", "poisson"])
def test_loss_of_a_zero_weight_row_may_overflow(backend, isa, loss, row_count, dtype):
    net, X, y, theta = make_random_problem(row_count, [4, 5, 3], "relu", loss, dtype)
    X[0] = np.finfo(dtype).max ** 0.75
    weights = np.arange(row_count) > 0
    weighted = cbp.Objective(net, X, y, sample_weight=weights, backend=backend)
    reduced = cbp.Objective(net, X[1:], y[1:], backend=backend)
    assert_close(weighted(theta), reduced(theta), TOLERANCE[dtype])


@pytest.mark.parametrize("dtype", DTYPES)
def test_overflow_gives_nan_and_no_warning(backend, isa, dtype):
    """L-BFGS-B would interpret an infinite cost as convergence."""
    net = cbp.Network([1, 1], loss="poisson")
    objective = cbp.Objective(net, [[1e6]], [1.0], dtype=dtype, backend=backend)
    assert np.isnan(objective([0, 1])[0])
    assert np.isnan(objective.cost([0, 1]))


@pytest.mark.parametrize("value", NOT_FINITE)
@pytest.mark.parametrize("activation", ["sigmoid", "relu"])
def test_non_finite_theta_is_rejected(backend, isa, activation, value):
    net, X, y, theta = make_random_problem(9, [2, 2, 2], activation)
    objective = cbp.Objective(net, X, y, backend=backend)
    for index in range(net.n_params):
        with pytest.raises(ValueError, match=rf"theta\[{index}\]"):
            objective(np.where(np.arange(net.n_params) == index, value, theta))


def test_pickling_changing_l2_and_other_rows(backend):
    net, X, y, theta = make_random_problem(20, [3, 4, 2])
    options = {"x_mean": 1, "x_scale": [1, 2, 4], "backend": backend}
    objective = cbp.Objective(net, X, y, l2=1, **options)
    objective.l2 = 3
    expected = cbp.Objective(net, X, y, l2=3, **options)(theta)
    assert_same_bits(pickle.loads(pickle.dumps(objective))(theta), expected)
    expected = cbp.Objective(net, X[:5], y[:5], **options)(theta)
    assert_same_bits(objective.on(X[:5], y[:5])(theta), expected)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("row_count", [2, 70])
def test_scaling_keeps_the_precision_of_a_unix_time(backend, isa, row_count, order, dtype):
    net, X, y, theta = make_random_problem(row_count, [19, 4, 2])
    mean, scale = np.linspace(0, 1.7e9, 19), np.linspace(1, 50, 19)
    raw = np.array(X * scale + mean, order=order)
    objective = cbp.Objective(net, raw, y, x_mean=mean, x_scale=scale, dtype=dtype, backend=backend)
    expected = cbp.Objective(net, (raw - mean) / scale, y)(theta)
    assert_close(objective(theta), expected, TOLERANCE[dtype])


def test_labels_changed_afterwards_have_no_effect(backend):
    net, X, _, theta = make_random_problem(70, [3, 4, 3])
    for dtype in ("int32", "int64"):
        y = (np.arange(70) % 3).astype(dtype)
        objective = cbp.Objective(net, X, y, backend=backend)
        before = objective(theta)
        y[:] = 2**30
        assert_same_bits(objective(theta), before)


def test_a_float_X_is_read_in_place_and_kept_alive(backend):
    net, X, y, theta = make_random_problem(70, [3, 4, 3])
    objective = cbp.Objective(net, X, y, backend=backend)
    X *= 2
    expected = cbp.Objective(net, X.copy(), y, backend=backend)(theta)
    X.resize((3, 70), refcheck=False)  # the same size, so the buffer is not reallocated
    del X, y
    assert_close(objective(theta), expected)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("invalid_value", [np.nan, np.inf, -np.inf, -1e-40, 1.0000002])
def test_invalid_target_is_detected_in_any_simd_lane(backend, isa, dtype, invalid_value):
    net, X = cbp.Network([1, 1]), np.ones((37, 1), dtype)
    for row in range(len(X)):
        y = np.resize(np.array([0, -0.0, 0.5, 1], dtype), len(X))
        y[row] = invalid_value
        with pytest.raises(ValueError, match=rf"y\[{row}\] is"):
            cbp.Objective(net, X, y, backend=backend)
