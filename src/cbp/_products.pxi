# The requests of vector-Jacobian and Jacobian-vector products. Included by _core.pyx.


def multiply_jacobian(
    Net net not None,
    theta,
    const double[:, ::1] scaling,
    bint is_float32,
    x,
    int operation,
    n_threads,
    cotangent=None,
    theta_tangent=None,
    x_tangent=None,
):
    """The list of products, or None if one is not finite. `x` has at least one row.

    A VJP takes `cotangent`. A JVP takes `x_tangent`, or `theta_tangent` in the arithmetic's dtype,
    or both. The VJP by `theta` has the dtype of `theta`.
    """
    cdef Matrix inputs = Matrix.__new__(Matrix, x), rows = None
    cdef Weights weights = get_weights(net, theta)
    cdef Py_ssize_t row_count = inputs.row_count, size = 4 if is_float32 else 8
    cdef bint is_jvp = operation == c.CBP_OPERATION_JVP
    if not (is_float32 or weights.is_float64) or (
        (theta_tangent is None and x_tangent is None) if is_jvp else cotangent is None
    ):
        raise ValueError("expected a vector to multiply, and theta in the arithmetic's precision")
    inputs.set_scaling(scaling)
    cdef Runner runner = net.acquire_runner(operation, inputs, is_float32)
    cdef c.cbp_request *request = &runner.job.request
    request.theta, request.has_float64_parameters = weights.data, weights.is_float64

    tangent_scaling = None
    if not is_jvp:
        rows = make_dense_matrix(cotangent, row_count, c.cbp_count_outputs(&net.net))
        request.y = rows.source
    if is_jvp and theta_tangent is not None:
        request.theta_tangent = get_address(theta_tangent, net.param_count * size)
    if is_jvp and x_tangent is not None:
        rows = make_dense_matrix(x_tangent, row_count, net.sizes[0])
        if scaling is not None:
            tangent_scaling = np.array(scaling)
            tangent_scaling[0] = 0
            rows.set_scaling(tangent_scaling)
        request.x_tangent = &rows.source

    cdef bint sums_rows = operation in (c.CBP_OPERATION_VJP_THETA, c.CBP_OPERATION_VJP_BOTH)
    results = [empty(net.param_count, theta.dtype)] if sums_rows else []
    if operation != c.CBP_OPERATION_VJP_THETA:
        shape = row_count, c.cbp_count_outputs(&net.net) if is_jvp else net.sizes[0]
        results.append(empty(shape, FLOAT32 if is_float32 else FLOAT64))
    request.result = get_address(results[0], results[0].nbytes)
    if operation == c.CBP_OPERATION_VJP_BOTH:
        request.input_result = get_address(results[1], results[1].nbytes)
    buffers = net, theta, scaling, inputs, rows, theta_tangent, tangent_scaling, results
    if net.run_job(runner, buffers, n_threads) != 0:
        return None
    return results if not sums_rows or is_finite(results[0]) else None


cdef bint is_finite(vector) except -1:
    """Whether a contiguous, aligned float32 or float64 array has only finite values."""
    return get_kernel(vector.itemsize == 4).is_within(
        get_address(vector, vector.nbytes), vector.size, -INFINITY, INFINITY
    )
