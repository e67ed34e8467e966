"""The scikit-learn estimators."""

from cbp._util._extras import import_extra

import_extra("sklearn", "sklearn")

from cbp._estimators._classifier import MLPClassifier  # noqa: E402
from cbp._estimators._regressor import MLPRegressor  # noqa: E402

__all__ = ["MLPClassifier", "MLPRegressor"]
