# cython: language_level=3, freethreading_compatible=True
"""Applies a network repeatedly to its own outputs, without the GIL."""

from cbp cimport capi

import numpy as np


def compute_rollout(
    const double[::1] theta, int n_hidden, const double[::1] initial_state, Py_ssize_t n_steps
):
    """Return the states x_0 = initial_state, ..., x_(n_steps), where x_(t+1) = h(x_t).

    `theta` holds the parameters of cbp.Network([n, n_hidden, n], "tanh", "squared_error"), where
    n = len(initial_state).
    """
    cdef int n = len(initial_state)
    cdef int[3] sizes = [n, n_hidden, n]
    cdef capi.cbp_activation activation = capi.CBP_TANH
    cdef capi.cbp_net net = capi.cbp_net(3, &sizes[0], &activation, capi.CBP_SQUARED_ERROR, 0)
    check_status(capi.cbp_check_net(&net))
    if <size_t>len(theta) != capi.cbp_n_params(&net):
        raise ValueError(f"theta must have {capi.cbp_n_params(&net)} values, not {len(theta)}")

    cdef size_t workspace_size = capi.cbp_forward_workspace_size(&net, 1, 1)
    cdef unsigned char[::1] workspace = np.empty(workspace_size, np.uint8)
    cdef double[:, ::1] states = np.empty((n_steps + 1, n))
    cdef Py_ssize_t t
    states[0, :] = initial_state
    with nogil:
        for t in range(n_steps):
            check_status(capi.cbp_forward_f64(
                &net, &theta[0], &states[t, 0], 1, n, &states[t + 1, 0],
                &workspace[0], workspace_size, 1,
            ))
    return np.asarray(states)


cdef int check_status(capi.cbp_status status) except -1 nogil:
    if status != capi.CBP_OK:
        with gil:
            raise ValueError(capi.cbp_strerror(status).decode())
    return 0
