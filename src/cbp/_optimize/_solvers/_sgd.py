"""Stochastic gradient descent, with optional classical or Nesterov momentum."""

from collections.abc import Mapping
from typing import Any, ClassVar

from cbp._optimize._solvers._minibatch import COMMON_SETTINGS, MinibatchSolver, check_flag
from cbp._util._arrays import check_number

__all__ = ["SgdSolver"]


class SgdSolver(MinibatchSolver):
    method = "sgd"
    default_settings: ClassVar[Mapping[str, Any]] = {
        "learning_rate": 0.01,
        **COMMON_SETTINGS,
        "momentum": 0.0,
        "nesterov": False,
    }

    def parse_settings(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        momentum = check_number(settings["momentum"], "momentum", 0, 1)
        nesterov = check_flag(settings["nesterov"], "nesterov")
        if nesterov and not momentum:
            raise ValueError("nesterov=True needs momentum, such as momentum=0.9")
        return {"momentum": momentum, "nesterov": nesterov}
