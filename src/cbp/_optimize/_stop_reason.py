"""The reasons for which a fit ends."""

import enum


class StopReason(enum.Enum):
    """Why a fit ended. The value is the result's `status`, `success` and `message`.

    Checkpoint files store a member's name in lower case, so the names must not change.
    """

    CONVERGED = 0, True, "Converged: the cost no longer falls."
    MAX_ITER = 1, False, "Reached max_iter before converging."
    MAX_EVALUATIONS = 1, False, "Reached the limit on evaluations before converging."
    OVERFLOW = 2, False, "Every descent step gives a cost or gradient that is not finite."
    BAD_GRADIENT = (
        3,
        False,
        "The cost rises where the gradient says that it falls; try cbp.check_gradient.",
    )
    PATIENCE = 4, True, "Stopped early: the validation cost no longer falls."
    PRECISION = (
        5,
        False,
        "The dtype cannot resolve the data: a column of X or y varies too little about its mean, "
        "or two columns differ too little. Center them, as x_mean does, or use float64.",
    )
    STALLED = (
        6,
        False,
        "Stalled above the cost of a constant prediction; look for extreme values in X, or start "
        "from other weights.",
    )
    CALLBACK = 99, False, "The callback raised StopIteration."
    INTERRUPTED = 130, False, "Interrupted by Ctrl-C; the weights so far are kept."
