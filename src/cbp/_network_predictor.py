"""Predictions and input derivatives of a model that has one member and no encoding."""

import functools
from typing import Any

from numpy import ndarray

from cbp._core import OUTPUTS, ArgumentError, Predictor
from cbp._network import Network
from cbp._util._arrays import Array, Vector

__all__ = ["NetworkPredictor"]


class NetworkPredictor:
    """The interface of `EnsemblePredictor` for a single network. It reads `theta` in place."""

    def __init__(self, net: Network, theta: Array, scaling: Vector | None) -> None:
        self._net, self._theta, self._scaling, self._dtype = net, theta, scaling, theta.dtype
        self._compiled = Predictor(net._compiled, theta, scaling, theta.dtype)

    def run(self, X: Any, operation: int, n_threads: int | None) -> Array:
        """Return the result of `OUTPUTS` or `JACOBIAN`, with one row for each of X's."""
        if type(X) is ndarray:
            try:
                if (result := self._compiled.run(X, operation, n_threads)) is not None:
                    return result
            except ArgumentError:
                pass  # the general path converts the argument, or explains the error
        return self._net._predict(self._theta, X, self._scaling, self._dtype, n_threads, operation)

    def compute_logits(self, X: Any, n_threads: int | None) -> Array:
        """Return the last z, with shape (rows, outputs)."""
        return self._logit_predictor.run(X, OUTPUTS, n_threads)

    def compute_hessian(self, X: Any, n_threads: int | None) -> Array:
        """Return the outputs' second derivatives, with shape (rows, outputs, inputs, inputs)."""
        return self._net._compute_hessian(self._theta, X, self._scaling, self._dtype, n_threads)

    @functools.cached_property
    def _logit_predictor(self) -> NetworkPredictor:
        return NetworkPredictor(self._net._logit_network, self._theta, self._scaling)
