"""Every private name of scikit-learn that the estimators use.

They provide scikit-learn's own argument validation and messages. If a release of scikit-learn
moves them, only this module changes.
"""

from typing import Any

from sklearn.neural_network import MLPClassifier
from sklearn.utils._param_validation import Interval, Options, StrOptions
from sklearn.utils.validation import _check_sample_weight as check_sample_weight

__all__ = [
    "MLP_CONSTRAINTS",
    "Interval",
    "Options",
    "StrOptions",
    "check_sample_weight",
    "validate_parameters",
]

MLP_CONSTRAINTS: dict[str, Any] = MLPClassifier._parameter_constraints


def validate_parameters(estimator: Any) -> None:
    """Check the constructor's arguments against the class's `_parameter_constraints`."""
    estimator._validate_params()
