"""The module that cbp 0.1.0's pickles of `Objective` name. It exists only so that they load."""

from cbp._objectives._objective import Objective

__all__ = ["Objective"]
