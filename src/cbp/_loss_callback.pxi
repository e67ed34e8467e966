# The call of a Python loss function from within a job. Included by _core.pyx.


@final
cdef class LossCallback:
    """Connects `function(h, rows) -> (losses, derivatives)` to jobs of up to `row_count` rows."""

    cdef c.cbp_loss_callback callback
    cdef object function, values, losses, error

    def __cinit__(self, function, Py_ssize_t row_count, Py_ssize_t output_count, bint is_float32):
        self.function = function
        self.values = empty((row_count, output_count), FLOAT32 if is_float32 else FLOAT64)
        self.losses = np.zeros(row_count)
        self.callback.function = call_loss_function
        self.callback.context = <void *>self
        self.callback.values = get_address(self.values, self.values.nbytes)
        self.callback.losses = <double *>get_address(self.losses, self.losses.nbytes)

    cdef int evaluate(self, const c.cbp_batch *batch) except -1:
        cdef Py_ssize_t row_count = batch.row_count
        if batch.order:
            rows = empty(row_count, INT64)
            memcpy(get_address(rows, 8 * row_count), batch.order, 8 * row_count)
        else:
            rows = slice(batch.first_row, batch.first_row + row_count)
        values = self.values[:row_count]
        self.losses[:row_count], values[...] = self.function(values.copy(), rows)
        return 0

    cdef int raise_error(self) except -1:
        if self.error is not None:
            error, self.error = self.error, None
            raise error
        return 0


cdef int call_loss_function(void *context, const c.cbp_batch *batch) noexcept nogil:
    with gil:
        try:
            (<LossCallback>context).evaluate(batch)
        except BaseException as error:
            (<LossCallback>context).error = error
        return (<LossCallback>context).error is not None
