"""Learns a pendulum's unknown friction by backpropagating through a Runge-Kutta integrator.

The state is (angle, velocity), with angle' = velocity and velocity' = -sin(angle) - friction. A
network of the velocity models the friction, which is never observed directly.
"""

import numpy as np
import scipy.integrate
from numpy.typing import NDArray

import cbp

type Array = NDArray[np.float64]

NET = cbp.Network([1, 8, 1], "tanh", "squared_error")
TIME_STEP, STEP_COUNT = 0.2, 10
# Classical RK4: each stage starts at state + offset * the previous stage's slope.
OFFSETS = TIME_STEP * np.array([0, 0.5, 0.5, 1])
WEIGHTS = TIME_STEP * np.array([1, 2, 2, 1]) / 6


def compute_true_friction(velocity: Array) -> Array:
    return 0.2 * np.tanh(3 * velocity) + 0.1 * velocity**3


def measure_trajectories(initial_states: Array) -> Array:
    """Return the true states, of shape (STEP_COUNT + 1, trajectories, 2)."""

    def compute_true_slope(state: Array, time: float) -> list[Array]:
        return [state[1], -np.sin(state[0]) - compute_true_friction(state[1])]

    times = TIME_STEP * np.arange(STEP_COUNT + 1)
    return np.stack(
        [scipy.integrate.odeint(compute_true_slope, state, times) for state in initial_states], 1
    )


def compute_slopes(theta: Array, states: Array) -> Array:
    friction = NET.forward(theta, states[:, 1:])[:, 0]
    return np.column_stack([states[:, 1], -np.sin(states[:, 0]) - friction])


def backpropagate_slopes(theta: Array, states: Array, cotangent: Array) -> tuple[Array, Array]:
    """Return the VJPs of `compute_slopes` with respect to `theta` and to `states`."""
    velocity, friction_cotangent = states[:, 1:], -cotangent[:, 1]
    by_theta, by_velocity = NET.compute_vjp(theta, velocity, friction_cotangent, wrt="both")
    by_angle = -np.cos(states[:, 0]) * cotangent[:, 1]
    return by_theta, np.column_stack([by_angle, cotangent[:, 0] + by_velocity[:, 0]])


def take_step(theta: Array, states: Array) -> tuple[Array, list[Array]]:
    """Return the states after one step, and each stage's input for the backward pass."""
    next_states, slopes, stages = states, np.zeros_like(states), []
    for offset, weight in zip(OFFSETS, WEIGHTS, strict=True):
        stages.append(states + offset * slopes)
        slopes = compute_slopes(theta, stages[-1])
        next_states = next_states + weight * slopes
    return next_states, stages


def backpropagate_step(theta: Array, stages: list[Array], cotangent: Array) -> tuple[Array, Array]:
    """Return the VJPs of `take_step` with respect to `theta` and to `states`."""
    by_theta, by_states, by_slopes = np.zeros_like(theta), cotangent, np.zeros_like(cotangent)
    for stage, offset, weight in zip(stages[::-1], OFFSETS[::-1], WEIGHTS[::-1], strict=True):
        term, by_stage = backpropagate_slopes(theta, stage, weight * cotangent + by_slopes)
        by_theta += term
        by_states = by_states + by_stage
        by_slopes = offset * by_stage
    return by_theta, by_states


def compute_cost(theta: Array, trajectories: Array) -> tuple[float, Array]:
    """Return half the squared error of the integrated trajectories, and its gradient."""
    states, tape = trajectories[0], []
    for measured_states in trajectories[1:]:
        states, stages = take_step(theta, states)
        tape.append((stages, states - measured_states))

    cost, gradient, cotangent = 0.0, np.zeros_like(theta), np.zeros_like(states)
    for stages, residuals in reversed(tape):
        cost += np.sum(residuals**2) / 2
        term, cotangent = backpropagate_step(theta, stages, cotangent + residuals)
        gradient += term
    return cost, gradient


def main() -> None:
    trajectories = measure_trajectories(np.random.default_rng(0).uniform(-2, 2, (20, 2)))
    result = cbp.minimize(
        lambda theta: compute_cost(theta, trajectories),
        NET.init(seed=0),
        method="BFGS",
        max_iter=200,
    )
    velocities = np.linspace(-1.5, 1.5, 7)
    learned_friction = NET.forward(result.x, velocities[:, None])[:, 0]
    print("velocity   learned      true")
    for row in zip(velocities, learned_friction, compute_true_friction(velocities), strict=True):
        print("{:8.1f} {:9.4f} {:9.4f}".format(*row))


if __name__ == "__main__":
    main()
