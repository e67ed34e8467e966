"""Trains on data that stays on the workers of a Dask cluster: python train.py

For a real cluster, connect with Client("tcp://scheduler:8786"), and read X and y with Dask.
"""

import dask
import dask.array as da
import numpy as np
from dask.distributed import Client, LocalCluster

import cbp


def make_rings(row_count, seed):
    """Return unscaled 2-D points, and for each the index of its ring: 0, 1 or 2."""
    points = da.random.default_rng(seed).standard_normal((row_count, 2), chunks=(10_000, -1))
    radius = da.hypot(points[:, 0], points[:, 1])
    return 1000 + 50 * points, (radius > 0.9).astype(int) + (radius > 1.5)


def train():
    """Train on the current Dask client, and print the cost and the test accuracy."""
    X, y = make_rings(40_000, seed=0)
    mean, scale = dask.compute(X.mean(axis=0), X.std(axis=0))
    net = cbp.Network([2, 16, 3], "tanh", "softmax")
    objective = cbp.distributed.Objective(net, X, y, l2=0.1, x_mean=mean, x_scale=scale)
    result = cbp.minimize(objective, net.init(seed=0), method="lbfgs", max_iter=70)

    model = cbp.Model(net, result.x, x_mean=mean, x_scale=scale)
    X_test, y_test = make_rings(20_000, seed=1)
    predicted = X_test.map_blocks(model.predict, drop_axis=1, meta=np.array([], int))
    print(f"cost {result.fun:.4f}, test accuracy {(predicted == y_test).mean().compute():.2%}")


if __name__ == "__main__":
    cluster = LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    )
    with cluster, Client(cluster):
        train()
