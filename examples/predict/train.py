"""Train a digit classifier, and write digits.h and three images for predict.c to read."""

import numpy as np

import cbp

X, y = cbp.datasets.load_digits()
net = cbp.Network([400, 25, 10], loss="softmax")
result = cbp.minimize(cbp.Objective(net, X, y, l2=1.0), net.init(seed=0), max_iter=50)
cbp.Model(net, result.x).export("digits.h", dtype="float32")

sample_rows = [np.flatnonzero(y == digit)[0] for digit in (3, 1, 4)]
np.savetxt("images.txt", X[sample_rows])
