"""Adam, and with `weight_decay`, AdamW."""

from collections.abc import Mapping
from typing import Any, ClassVar

from cbp._optimize._epoch import UpdateRule
from cbp._optimize._solvers._minibatch import COMMON_SETTINGS, MinibatchSolver
from cbp._util._arrays import check_number

__all__ = ["AdamSolver"]

_MIN_EPSILON = 1e-30  # nonzero in float32


class AdamSolver(MinibatchSolver):
    method = "adam"
    option_names = ("beta_1", "beta_2", "epsilon")
    default_settings: ClassVar[Mapping[str, Any]] = {
        "learning_rate": 0.003,
        **COMMON_SETTINGS,
        **{name: getattr(UpdateRule, name) for name in option_names},
    }

    def parse_settings(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        return {
            "beta_1": check_number(settings["beta_1"], "beta_1", 0, 1),
            "beta_2": check_number(settings["beta_2"], "beta_2", 0, 1),
            "epsilon": check_number(settings["epsilon"], "epsilon", _MIN_EPSILON),
        }
