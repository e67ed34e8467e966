"""Migration only: estimator pickles of version 0 name `cbp._epoch.OptimizerState`."""

from cbp._optimize._epoch import OptimizerState

__all__ = ["OptimizerState"]
