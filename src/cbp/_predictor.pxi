# The requests of operations with one result row per example. Included by _core.pyx.
#
# For one row, validation in Python would cost more than the network. So these take the user's own
# arguments, and raise `ArgumentError` if one is invalid or needs conversion. `dtype` is that of the
# arithmetic, or None for that of `x`.


cdef struct Weights:
    const void *data
    bint is_float64


cdef Weights get_weights(Net net, theta) except *:
    """The memory of `theta`, which the caller keeps alive."""
    cdef Py_buffer buffer
    try:
        PyObject_GetBuffer(theta, &buffer, PyBUF_ND)
    except (TypeError, ValueError) as error:
        raise ArgumentError(error) from None
    cdef bint has_shape = buffer.ndim == 1 and buffer.shape[0] == net.param_count
    PyBuffer_Release(&buffer)
    dtype, expected_dtype = theta.dtype, FLOAT32 if buffer.itemsize == 4 else FLOAT64
    if not (
        has_shape
        and (dtype is expected_dtype or dtype == expected_dtype)
        and <size_t>buffer.buf % buffer.itemsize == 0
    ):
        raise ArgumentError("expected theta as an aligned vector of floats")
    return Weights(buffer.buf, buffer.itemsize == 8)


cdef Matrix make_inputs(x):
    try:
        return Matrix.__new__(Matrix, x)
    except (TypeError, ValueError) as error:
        raise ArgumentError(error) from None


cdef run_prediction(
    Net net, Weights weights, Matrix inputs, dtype, int operation, n_threads, owner
):
    """The result, or None if it is not finite. `owner` keeps the weights and the scaling alive."""
    cdef bint is_float32 = inputs.source.type == c.CBP_F32 if dtype is None else dtype is FLOAT32
    if not (
        inputs.source.column_count == net.sizes[0]
        and (operation != c.CBP_OPERATION_PARAMETER_JACOBIAN or inputs.source.indices == NULL)
        and (is_float32 or weights.is_float64 and (dtype is None or dtype is FLOAT64))
        and (n_threads is None or (type(n_threads) is int and n_threads > 0))
    ):
        raise ArgumentError("expected a column per input, a float dtype and a thread count")
    cdef Py_ssize_t column_count = (
        get_kernel(is_float32).operations[operation].count_result_columns(&net.net)
    )
    result = empty((inputs.row_count, column_count), FLOAT32 if is_float32 else FLOAT64)
    if inputs.row_count == 0:
        return result
    cdef Runner runner = net.acquire_runner(operation, inputs, is_float32)
    cdef c.cbp_request *request = &runner.job.request
    request.has_float64_parameters = weights.is_float64
    request.theta = weights.data
    request.result = get_address(result, inputs.row_count * column_count * (4 if is_float32 else 8))
    return result if net.run_job(runner, (net, owner, inputs, result), n_threads) == 0 else None


def predict(Net net not None, theta, scaling, dtype, x, int operation, n_threads):
    """The result of `operation`, or None if it is not finite."""
    cdef Matrix inputs = make_inputs(x)
    cdef Weights weights = get_weights(net, theta)
    if scaling is None:
        return run_prediction(net, weights, inputs, dtype, operation, n_threads, theta)
    inputs.set_scaling(scaling)
    return run_prediction(net, weights, inputs, dtype, operation, n_threads, (theta, scaling))


@final
cdef class Predictor:
    """`predict` with its first four arguments validated once. It reads `theta` in place."""

    cdef Net net
    cdef object theta, dtype
    cdef Weights weights
    cdef const double[:, ::1] scaling

    def __cinit__(self, Net net not None, theta, scaling, dtype):
        self.net, self.theta, self.scaling, self.dtype = net, theta, scaling, dtype
        self.weights = get_weights(net, theta)

    def run(self, x, int operation, n_threads):
        cdef Matrix inputs = make_inputs(x)
        inputs.set_scaling(self.scaling)
        return run_prediction(
            self.net, self.weights, inputs, self.dtype, operation, n_threads, self
        )
