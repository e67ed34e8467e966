"""Fast multilayer perceptrons on the CPU: cost and gradient in one fused pass."""

import importlib
from typing import TYPE_CHECKING

from cbp._affinity import unbound_thread as _unbound_thread

with _unbound_thread():
    from cbp import _core

from cbp._info import apply_isa_setting as _apply_isa_setting
from cbp._info import get_include, info
from cbp._network import Network
from cbp._objectives._objective import Objective

__version__ = _core.VERSION
# Names that need an extra are omitted, so that `from cbp import *` works without any.
__all__ = [
    "Encoding",
    "GradientError",
    "Model",
    "Network",
    "Objective",
    "check_gradient",
    "course",
    "datasets",
    "distributed",
    "get_include",
    "info",
    "load",
    "minimize",
    "plot",
]

_apply_isa_setting()

if TYPE_CHECKING:
    from cbp import course, datasets, distributed, plot
    from cbp._encoding import Encoding
    from cbp._estimators import MLPClassifier as MLPClassifier
    from cbp._estimators import MLPRegressor as MLPRegressor
    from cbp._model import Model, load
    from cbp._objectives._gradient_check import GradientError, check_gradient
    from cbp._optimize._minimize import minimize
    from cbp._tabular import TabularClassifier as TabularClassifier
    from cbp._tabular import TabularRegressor as TabularRegressor
    from cbp._train import Report as Report
    from cbp._train import train as train
else:
    # These are imported on first use, so that `import cbp` loads neither SciPy nor an extra.
    _SUBMODULES = ("course", "datasets", "distributed", "plot")
    _DEFINING_MODULES = {
        "Encoding": "_encoding",
        "GradientError": "_objectives._gradient_check",
        "MLPClassifier": "_estimators",
        "MLPRegressor": "_estimators",
        "Model": "_model",
        "Report": "_train",
        "TabularClassifier": "_tabular",
        "TabularRegressor": "_tabular",
        "check_gradient": "_objectives._gradient_check",
        "load": "_model",
        "minimize": "_optimize._minimize",
        "train": "_train",
    }

    def __getattr__(name: str) -> object:
        if name in _SUBMODULES:
            return importlib.import_module(f"cbp.{name}")
        if name not in _DEFINING_MODULES:
            raise AttributeError(f"module 'cbp' has no attribute {name!r}")
        value = globals()[name] = getattr(
            importlib.import_module(f"cbp.{_DEFINING_MODULES[name]}"), name
        )
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *_SUBMODULES, *_DEFINING_MODULES})
