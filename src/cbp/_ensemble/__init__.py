"""The default fit of a numeric table: a calibrated ensemble of networks over encoded inputs."""

from cbp._ensemble._fit import fit_ensemble
from cbp._ensemble._recipe import HIDDEN_SIZES, EnsembleSettings
from cbp._ensemble._result import EnsembleFit

__all__ = ["HIDDEN_SIZES", "EnsembleFit", "EnsembleSettings", "fit_ensemble"]
