from collections.abc import Callable, Sequence
from typing import Any, final

import numpy as np
from numpy.typing import DTypeLike, NDArray

from cbp._encoding import Encoding
from cbp._optimize._epoch import OptimizerState, UpdateRule

VERSION: str
OPENMP: bool
MAX_LAYERS: int
MAX_WIDTH: int
MAX_PARAMS: int
OUTPUTS: int
ACTIVATIONS: int
JACOBIAN: int
INPUT_HESSIAN: int
PARAMETER_JACOBIAN: int
VJP_THETA: int
VJP_X: int
VJP_BOTH: int
JVP: int
ISAS: tuple[str, ...]

class ArgumentError(ValueError): ...

def get_isa() -> str: ...
def set_isa(name: str) -> None: ...
def get_default_thread_count(allow_cached: bool = False) -> int: ...
def is_within(array: NDArray[Any], low: float, high: float) -> bool: ...

@final
class Net:
    def __new__(
        cls, sizes: Sequence[int], activations: Sequence[int], loss: int, loss_parameter: float
    ) -> Net: ...

@final
class Predictor:
    def __new__(
        cls,
        net: Net,
        theta: NDArray[Any],
        scaling: NDArray[np.float64] | None,
        dtype: DTypeLike | None,
    ) -> Predictor: ...
    def run(self, x: Any, operation: int, n_threads: int | None) -> NDArray[Any] | None: ...

def predict(
    net: Net,
    theta: NDArray[Any],
    scaling: NDArray[np.float64] | None,
    dtype: DTypeLike | None,
    x: Any,
    operation: int,
    n_threads: int | None,
) -> NDArray[Any] | None: ...
def multiply_jacobian(
    net: Net,
    theta: NDArray[Any],
    scaling: NDArray[np.float64] | None,
    is_float32: bool,
    x: Any,
    operation: int,
    n_threads: int | None,
    cotangent: NDArray[Any] | None = None,
    theta_tangent: NDArray[Any] | None = None,
    x_tangent: NDArray[Any] | None = None,
) -> list[NDArray[Any]] | None: ...

@final
class SymmetricMatrix:
    def __new__(cls, size: int) -> SymmetricMatrix: ...
    @property
    def vectors(self) -> NDArray[np.float64]: ...
    def update_and_multiply(self, scale: float) -> None: ...

@final
class Problem:
    def __new__(
        cls,
        net: Net,
        x: Any,
        scaling: NDArray[np.float64] | None,
        y: NDArray[Any] | None,
        y_is_labels: bool,
        weight: NDArray[Any] | None,
        is_float32: bool,
        n_threads: int | None,
        *,
        y_scaling: NDArray[np.float64] | None = None,
        target_weights: NDArray[Any] | None = None,
        y_jacobian: NDArray[Any] | None = None,
        jacobian_weights: NDArray[np.float64] | None = None,
        frozen: NDArray[np.bool_] | None = None,
        loss_function: Callable[[NDArray[Any], Any], tuple[Any, Any]] | None = None,
        encoding: Encoding | None = None,
        is_serial: bool = False,
    ) -> Problem: ...
    def multiply_curvature(
        self,
        theta: NDArray[np.float64],
        vector: NDArray[np.float64],
        loss_scale: float,
        penalty: float,
        is_exact: bool,
    ) -> NDArray[np.float64]: ...
    def evaluate(
        self, theta: NDArray[np.float64], loss_scale: float, penalty: float, with_gradient: bool
    ) -> tuple[float, NDArray[np.float64] | None]: ...
    def evaluate_chord(
        self,
        theta: NDArray[np.float64],
        base_theta: NDArray[np.float64],
        loss_scale: float,
        penalty: float,
    ) -> tuple[float, NDArray[np.float64]]: ...
    def count_factor_columns(self) -> int: ...
    def compute_factors(
        self,
        theta: NDArray[np.float64],
        x_center: NDArray[np.float64],
        first_row: int,
        factors: NDArray[np.float64],
        normal_matrix: NDArray[np.float64] | None = None,
    ) -> None: ...
    def run_epoch(
        self,
        theta: NDArray[Any],
        state: OptimizerState,
        rule: UpdateRule,
        learning_rate: float,
        batch_size: int,
        order: NDArray[np.int64] | None,
        seed: int,
        penalty: float,
    ) -> tuple[float, float]: ...
