"""The fit of `cbp.train` as scikit-learn estimators. Needs the [sklearn] and [tables] extras."""

from cbp._util._extras import import_extra

import_extra("sklearn", "sklearn")
import_extra("pyarrow", "tables")

from cbp._tabular._classifier import TabularClassifier  # noqa: E402
from cbp._tabular._regressor import TabularRegressor  # noqa: E402

__all__ = ["TabularClassifier", "TabularRegressor"]
