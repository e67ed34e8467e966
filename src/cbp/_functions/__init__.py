"""One record for each activation and each loss.

Argument validation, weight initialization, the NumPy backend, the exporters and the tests'
parameters all derive from `ACTIVATION_TABLE` and `LOSS_TABLE`. Both are in the order of the
enumerations in cbp.h: a record's index is its code in C, and `CBP_` followed by its name in upper
case is its enumerator.

Notation: z is a layer's pre-activation, a = g(z) its output, h the network's output and y the
target. Each is a matrix with one row per example.
"""

from cbp._functions._activations import ACTIVATION_TABLE, Activation, GraphBuilder
from cbp._functions._losses import LOSS_TABLE, Loss, get_default_loss
from cbp._functions._output_functions import (
    EXP_OUTPUT,
    IDENTITY_OUTPUT,
    SIGMOID_OUTPUT,
    SOFTMAX_OUTPUT,
    OutputFunction,
)

__all__ = [
    "ACTIVATION_TABLE",
    "EXP_OUTPUT",
    "IDENTITY_OUTPUT",
    "LOSS_TABLE",
    "SIGMOID_OUTPUT",
    "SOFTMAX_OUTPUT",
    "Activation",
    "GraphBuilder",
    "Loss",
    "OutputFunction",
    "get_default_loss",
]
