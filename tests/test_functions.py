"""Properties that every activation and loss record must have. A new record needs no new test."""

import dataclasses

import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose
from problems import (
    ACTIVATIONS,
    DTYPES,
    LOSS_PARAMETERS,
    LOSSES,
    assert_close,
    draw_targets,
    make_random_problem,
    measure_peak_bytes,
)

import cbp
from cbp._functions import (
    ACTIVATION_TABLE,
    EXP_OUTPUT,
    LOSS_TABLE,
    SIGMOID_OUTPUT,
    SOFTMAX_OUTPUT,
    get_default_loss,
)

STEP = 1e-6  # of the central differences
Z = np.linspace(-8, 8, 60).reshape(20, 3)  # excludes 0, where rectifiers have no derivative


def compute_derivative(activation, z):
    argument = z.copy() if activation.derivative_needs_z else activation.apply(z.copy())
    return activation.compute_derivative(argument)


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activation_derivative_matches_finite_differences(name):
    activation = ACTIVATION_TABLE[name]
    expected = (activation.apply(Z + STEP) - activation.apply(Z - STEP)) / (2 * STEP)
    assert_allclose(compute_derivative(activation, Z), expected, atol=1e-8)


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activation_second_derivative_matches_finite_differences(name):
    activation, z = ACTIVATION_TABLE[name], Z.copy()
    z.flags.writeable = False
    above, below = (1.0 * compute_derivative(activation, z + step) for step in (STEP, -STEP))
    assert_allclose(
        activation.compute_second_derivative(z), (above - below) / (2 * STEP), atol=1e-8
    )


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activation_preserves_dtype_and_is_finite_at_extremes(name, dtype):
    activation, z = ACTIVATION_TABLE[name], np.array([[-1e30, -1e3, 0, 1e3, 1e30]], dtype)
    with np.errstate(all="ignore"):  # as in the NumPy backend
        a, derivative = activation.apply(z.copy()), compute_derivative(activation, z)
        second_derivative = activation.compute_second_derivative(z)
    assert a.dtype == np.result_type(a, derivative, second_derivative) == dtype
    assert np.isfinite(second_derivative).all()
    assert np.isfinite(a).all()
    assert np.isfinite(derivative).all()


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_is_rectifier_matches_the_asymptotes(name):
    activation = ACTIVATION_TABLE[name]
    negative, positive = activation.apply(np.array([-50.0, 50.0]))
    assert activation.is_rectifier == (abs(negative) < 5 and positive > 25)


@pytest.mark.parametrize("name", LOSSES)
def test_loss_derivative_matches_finite_differences(name):
    loss, z = LOSS_TABLE[name], Z / 4
    y = draw_targets(np.random.default_rng(0), name, z.shape).astype(float)
    y.flags.writeable = False
    parameter = LOSS_PARAMETERS.get(loss.parameter_name)
    values, delta = loss.compute(z.copy(), y, parameter)
    assert values.shape == delta.shape == z.shape
    for column, offset in enumerate(STEP * np.eye(z.shape[1])):
        above, below = (loss.compute(z + d, y, parameter)[0].sum(axis=1) for d in (offset, -offset))
        assert_allclose(delta[:, column], (above - below) / (2 * STEP), atol=1e-7)


@pytest.mark.parametrize("name", LOSSES)
def test_loss_hessian_matches_finite_differences(name):
    loss, z, rng = LOSS_TABLE[name], Z / 4, np.random.default_rng(0)
    y, v = 0.9 * draw_targets(rng, name, z.shape), rng.standard_normal(z.shape)
    z.flags.writeable = y.flags.writeable = v.flags.writeable = False
    parameter = LOSS_PARAMETERS.get(loss.parameter_name)
    above, below = (loss.compute(z + step * v, y, parameter)[1] for step in (STEP, -STEP))
    expected = (above - below) / (2 * STEP)
    assert_allclose(loss.multiply_hessian(z, y, parameter, v), expected, atol=1e-7)


@pytest.mark.parametrize("name", LOSSES)
def test_output_function_derivatives_match_finite_differences(name):
    function, z = LOSS_TABLE[name].output_function, Z / 4
    v, t = np.random.default_rng(0).standard_normal((2, *z.shape))
    h, above, below = (function.apply(z + step * t) for step in (0, STEP, -STEP))
    assert_allclose(function.multiply_derivative(h, t), (above - below) / (2 * STEP), atol=1e-7)
    difference = function.multiply_derivative(above, v) - function.multiply_derivative(below, v)
    assert_allclose(
        function.multiply_second_derivative(h, v, t), difference / (2 * STEP), atol=1e-7
    )


@pytest.mark.parametrize("name", LOSSES)
def test_targets_outside_target_range_are_rejected(name):
    low, high = LOSS_TABLE[name].target_range
    for target in (low - 1, high + 1):
        with pytest.raises(ValueError, match=r"y\[0, 0\] is"):
            cbp.Objective(cbp.Network([1, 2], loss=name), [[0]], [[target, target]])


# Independent definitions. This list need not be complete.
@pytest.mark.parametrize(
    ("record", "definition"),
    [
        (ACTIVATION_TABLE["sigmoid"], scipy.special.expit),
        (ACTIVATION_TABLE["tanh"], np.tanh),
        (ACTIVATION_TABLE["relu"], lambda z: np.where(z > 0, z, 0)),
        (ACTIVATION_TABLE["leaky_relu"], lambda z: np.where(z > 0, z, 0.01 * z)),
        (ACTIVATION_TABLE["elu"], lambda z: np.where(z > 0, z, np.expm1(z))),
        (ACTIVATION_TABLE["softplus"], lambda z: np.logaddexp(0, z)),
        (ACTIVATION_TABLE["identity"], lambda z: z),
        (SIGMOID_OUTPUT, scipy.special.expit),
        (SOFTMAX_OUTPUT, lambda z: scipy.special.softmax(z, axis=1)),
        (EXP_OUTPUT, np.exp),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_function_matches_its_textbook_definition(record, definition):
    assert_allclose(record.apply(Z.copy()), definition(Z), rtol=1e-14)


def test_default_losses_are_scikit_learns():
    names = [get_default_loss(name).name for name in ("logistic", "softmax", "identity", "exp")]
    assert names == ["logistic", "softmax", "squared_error", "poisson"]
    with pytest.raises(ValueError, match="probit"):
        get_default_loss("probit")


def test_numpy_backend_saves_z_only_on_request(monkeypatch):
    net, X, y, theta = make_random_problem(2000, [3, 50, 40, 30, 2], ["tanh", "elu", "tanh"])
    from_a = cbp.Objective(net, X, y, backend="numpy")
    tanh_from_z = dataclasses.replace(
        ACTIVATION_TABLE["tanh"],
        compute_derivative=lambda z: np.cosh(z) ** -2,
        derivative_needs_z=True,
    )
    monkeypatch.setitem(ACTIVATION_TABLE, "tanh", tanh_from_z)
    from_z = cbp.Objective(net, X, y, backend="numpy")
    assert_close(from_z(theta), from_a(theta))
    z_bytes = 2000 * 50 * 8
    assert (
        measure_peak_bytes(lambda: from_a(theta))
        < measure_peak_bytes(lambda: from_z(theta)) - z_bytes / 2
    )
    assert measure_peak_bytes(lambda: from_z.cost(theta)) < 1.05 * measure_peak_bytes(
        lambda: from_a.cost(theta)
    )
