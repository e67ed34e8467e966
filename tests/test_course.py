"""`cbp.course` and `cbp.datasets`, against the exercise's published results."""

import numpy as np
import pytest
import scipy.io
from numpy.testing import assert_allclose, assert_array_equal

import cbp
from cbp import course


@pytest.fixture(scope="module")
def digits():
    return course.load_data()


def make_small_problem():
    def make_sines(row_count, column_count):
        return (
            np.sin(np.arange(1, row_count * column_count + 1)).reshape(
                (row_count, column_count), order="F"
            )
            / 10
        )

    return (
        course.unroll(make_sines(5, 4), make_sines(3, 6)),
        make_sines(5, 3),
        np.array([2, 3, 1, 2, 3]),
    )


def test_shipped_digits(digits):
    X, y = cbp.datasets.load_digits()
    assert (X.shape, X.dtype, X.flags.c_contiguous) == ((5000, 400), np.float64, True)
    assert_array_equal(y, np.repeat(np.arange(10), 500))
    assert_array_equal(digits[1], np.repeat([10, *range(1, 10)], 500))


def test_shipped_digits_match_the_course(digits, data_dir):
    X, y = course.load_data(data_dir / "exercise4" / "ex4data1.mat")
    assert_allclose(digits[0], X, rtol=0, atol=1e-13)
    assert_array_equal(digits[1], y)
    with pytest.raises(ValueError, match="holds: Theta1, Theta2"):
        course.load_data(data_dir / "exercise4" / "ex4weights.mat")


def test_course_weights_give_the_published_results(digits, data_dir):
    X, y = digits
    weights = scipy.io.loadmat(data_dir / "exercise4" / "ex4weights.mat")
    octave = scipy.io.loadmat(data_dir / "exercise4" / "octave_answers.mat")
    Theta1, Theta2 = weights["Theta1"], weights["Theta2"]
    assert_array_equal(course.unroll(Theta1, Theta2), octave["nn_params"].ravel())
    assert np.mean(course.predict(Theta1, Theta2, X) == y) == 0.9752
    assert_array_equal(course.predict(Theta1, Theta2, X[0]), [10])
    published = {0: 0.287629165161319, 1: 0.383769859090924, 3: 0.576051246950133}
    for column, (lambda_, expected) in enumerate(published.items()):
        J, grad = course.nn_cost_function(octave["nn_params"], 400, 25, 10, X, y[:, None], lambda_)
        assert_allclose(J, expected, rtol=0, atol=1e-12)
        assert_allclose(grad, octave["grad"][:, column], rtol=0, atol=1e-12)


@pytest.mark.parametrize(("lambda_", "expected"), [(0, 2.100950569902465), (3, 2.146359815024358)])
def test_small_net(isa, lambda_, expected):
    params, X, y = make_small_problem()
    assert_allclose(course.nn_cost_function(params, 3, 5, 3, X, y, lambda_)[0], expected, 1e-13)
    assert course.check_nn_gradients(lambda_) < 1e-9


def test_cost_function_reads_data_changed_in_place():
    params, X, y = make_small_problem()
    before = course.nn_cost_function(params, 3, 5, 3, X, y, 0)[0]
    X *= 50
    y[0] = 1
    after = course.nn_cost_function(params, 3, 5, 3, X, y, 0)[0]
    assert after == cbp.Objective(cbp.Network([3, 5, 3]), X, y - 1)(params)[0] != before


@pytest.mark.parametrize("label", [0, 4, 2.5, np.nan])
def test_error_names_the_invalid_label(label):
    params, X, _ = make_small_problem()
    with pytest.raises(ValueError, match=rf"label {label} in row 2.*1\.\.3"):
        course.nn_cost_function(params, 3, 5, 3, X, [1, 1, label, 1, 1], 0)


@pytest.mark.parametrize(("lambda_", "max_iter", "accuracy"), [(1, 50, 0.94), (0.1, 200, 0.998)])
def test_training_reaches_the_courses_accuracy(digits, lambda_, max_iter, accuracy):
    X, y = digits
    start = course.unroll(
        course.rand_initialize_weights(400, 25, seed=0),
        course.rand_initialize_weights(25, 10, seed=1),
    )
    params, costs = course.fmincg(
        lambda p: course.nn_cost_function(p, 400, 25, 10, X, y, lambda_),
        start,
        {"MaxIter": max_iter},
    )
    assert len(costs) == max_iter
    assert np.mean(course.predict(*course.reshape(params, 400, 25, 10), X) == y) > accuracy


def test_fmincg_reports_failures_and_interrupts():
    with pytest.warns(RuntimeWarning, match="check_gradient"):
        course.fmincg(lambda x: (x @ x, -x), [1.0, 2.0])
    with pytest.raises(ValueError, match="not maxiter"):
        course.fmincg(lambda x: (x @ x, 2 * x), [1.0], {"maxiter": 3})

    def interrupted(x):
        if x[0] != 1:
            raise KeyboardInterrupt
        return x @ x, 2 * x

    with pytest.raises(KeyboardInterrupt):
        course.fmincg(interrupted, [1.0])


def test_sigmoid_and_its_gradient():
    assert_array_equal(course.sigmoid([-1000, 0, 1000]), [0, 0.5, 1])
    assert_allclose(course.sigmoid_gradient([-1, -0.5, 0]), [0.196612, 0.235004, 0.25], atol=1e-6)


def test_weights_round_trip():
    Theta1 = course.rand_initialize_weights(40, 5, seed=0)
    Theta2 = course.rand_initialize_weights(5, 3)
    assert Theta1.shape == (5, 41)
    assert 0.11 < np.abs(Theta1).max() <= 0.12
    first, second = course.reshape(course.unroll([Theta1, Theta2]), 40, 5, 3)
    assert_array_equal(first, Theta1)
    assert_array_equal(second, Theta2)
    with pytest.raises(ValueError, match="Theta1 must be"):
        course.predict(Theta1.T, Theta2.T, np.ones((1, 40)))


def test_predict_distinguishes_saturated_outputs():
    assert course.predict(np.zeros((1, 2)), [[50, 0], [60, 0]], [[0.0]]) == [2]


def test_data_saved_by_scipy_loads(tmp_path):
    scipy.io.savemat(tmp_path / "data.mat", {"X": np.eye(3), "y": [3, 1, 2]})  # y becomes a row
    assert_array_equal(course.load_data(tmp_path / "data.mat")[1], [3, 1, 2])


def test_fmincg_rejects_invalid_options():
    with pytest.raises(TypeError, match="MaxIter"):
        course.fmincg(lambda x: (x @ x, 2 * x), [1.0], 50)
    with pytest.raises(ValueError, match="not both"):
        course.fmincg(lambda x: (x @ x, 2 * x), [1.0], {"MaxIter": 5}, max_iter=3)


XNOR = np.array([[-30.0, 20, 20], [10, -20, -20]]), np.array([[-10.0, 20, 20]])
CORNERS = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])


def test_one_output_has_labels_0_and_1(tmp_path):
    assert_array_equal(course.predict(*XNOR, CORNERS), [1, 0, 0, 1])
    scipy.io.savemat(tmp_path / "data.mat", {"X": CORNERS, "y": [1, 0, 0, 1]}, format="4")
    X, y = course.load_data(tmp_path / "data.mat")
    cost = course.nn_cost_function(course.unroll(*XNOR), 2, 2, 1, X, y, 0)[0]
    assert cost == pytest.approx(np.log1p(np.exp(-10)), rel=0.01)
    with pytest.raises(ValueError, match=r"label 2 in row 1.*0 and 1 for a single output"):
        course.nn_cost_function(course.unroll(*XNOR), 2, 2, 1, X, [1, 2, 1, 1], 0)
    with pytest.raises(ValueError, match="y has masked values"):
        course.nn_cost_function(course.unroll(*XNOR), 2, 2, 1, X, np.ma.masked_equal(y, 0), 0)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"Octave-1-L\0\1", "Octave's binary format.*save -v7"),
        (b"\x1f\x8b\x08\0", "gzip.*save -v7"),
        (b"1.0 2.0\n3.0 4.0\n", "plain text.*save -v7"),
        (b"\n\n<!DOCTYPE html>", "web page.*download"),
        (b"version https://git-lfs", "Git LFS"),
        (b"\0\0\0\0\7", "truncated or corrupt"),
    ],
)
def test_error_names_an_unsupported_file_format(tmp_path, content, message):
    (tmp_path / "data.mat").write_bytes(content)
    with pytest.raises(ValueError, match=f"data.mat: it is .*{message}"):
        course.load_data(tmp_path / "data.mat")


def make_student_function(bug):
    """Return the exercise's cost function in NumPy, with a common `bug` or none."""

    def cost_function(params, inputs, hidden, labels, X, y, lambda_):
        m, order = len(y), "C" if bug == "reshape by rows" else "F"
        Theta1 = params[: hidden * (inputs + 1)].reshape(hidden, -1, order=order)
        Theta2 = params[hidden * (inputs + 1) :].reshape(labels, -1, order=order)
        a1, Y = np.c_[np.ones(m), X], np.eye(labels)[y - 1]
        a2 = np.c_[np.ones(m), course.sigmoid(a1 @ Theta1.T)]
        h = course.sigmoid(a2 @ Theta2.T)
        first = 0 if bug == "bias everywhere" else 1
        penalty = lambda_ / 2 * ((Theta1[:, first:] ** 2).sum() + (Theta2[:, first:] ** 2).sum())
        cost = (penalty - np.log(np.where(Y, h, 1 - h)).sum()) / m
        delta2 = ((h - Y) @ Theta2 * a2 * (1 - a2))[:, 1:]
        grads = [delta2.T @ a1, (h - Y).T @ a2]
        for grad, Theta in zip(grads, (Theta1, Theta2), strict=True):
            grad /= 1 if bug == "no 1/m" else m
            grad[:, first:] += (bug != "no penalty") * lambda_ / m * Theta[:, first:]
        grads[1][:, 0] += (bug == "bias") * lambda_ / m * Theta2[:, 0]
        grads[0] *= {"sign": -1, "unfinished": 0}.get(bug, 1)
        grads = grads[::-1] if bug == "reversed" else grads
        order = "C" if bug == "unroll by rows" else order
        return cost, np.concatenate([grad.ravel(order) for grad in grads])

    return cost_function


@pytest.mark.parametrize("lambda_", [0, 3])
def test_correct_student_function_passes(lambda_):
    error = course.check_nn_gradients(lambda_, make_student_function(None))
    assert error < 1e-9
    assert float(str(error)) == error


@pytest.mark.parametrize(
    ("bug", "message"),
    [
        ("bias", r"wrong in Theta2, bias column\. Likely cause: a penalised bias, in the gradient"),
        ("no 1/m", "a missing 1/m in the gradient"),
        ("no penalty", r"weights; Theta., weights\. .*lacks the penalty's term"),
        ("unroll by rows", "a transposed block: it was unrolled row by row"),
        ("reversed", "in reverse order"),
        ("sign", r"Theta1, .*; Theta1, .*wrong sign"),
        ("unfinished", "never filled in"),
        ("bias everywhere", r"The cost is .* should be 2\.146360\. Likely cause: a penalised bias"),
        ("reshape by rows", "The cost is .* a transposed block"),
    ],
)
def test_warning_names_the_student_bug(bug, message):
    with pytest.warns(UserWarning, match=message) as caught:
        course.check_nn_gradients(3, make_student_function(bug))
    assert len(caught) == 1
