"""Fits the pressure of a van der Waals gas, and exports it as pressure.c for newton.f90."""

import numpy as np

import cbp

# Reduced temperature and volume, above the critical point.
X = np.random.default_rng(0).uniform([1.1, 0.7], [2, 3], size=(500, 2))
temperature, volume = X.T
pressure = 8 * temperature / (3 * volume - 1) - 3 / volume**2

scaling = {"x_mean": X.mean(axis=0), "x_scale": X.std(axis=0)}
net = cbp.Network([2, 12, 1], "tanh", "squared_error")
objective = cbp.Objective(net, X, pressure, **scaling)
result = cbp.minimize(objective, net.init(seed=0), method="lm", max_iter=100)
cbp.Model(net, result.x, **scaling).export("pressure.c")
