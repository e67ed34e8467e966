from collections.abc import Callable
from typing import final

import numpy as np
from numpy.typing import NDArray

type _Vector = NDArray[np.float64]

class InverseHessian: ...

@final
class CorrectionHistory(InverseHessian):
    def __new__(cls, capacity: int, n: int) -> CorrectionHistory: ...

@final
class SelfScaledInverse(InverseHessian):
    def __new__(cls, n: int) -> SelfScaledInverse: ...

@final
class QuasiNewtonState:
    def __new__(
        cls,
        function: Callable[[_Vector], tuple[float, _Vector]],
        x: _Vector,
        inverse: InverseHessian,
        gtol: float,
    ) -> QuasiNewtonState: ...
    @property
    def has_converged(self) -> bool: ...
    def step(self) -> bool: ...
