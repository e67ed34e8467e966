# Views of users' arrays for the C core. Included by _core.pyx.


cdef void *get_address(array, Py_ssize_t byte_count, int flags=PyBUF_SIMPLE) except NULL:
    """The memory of a contiguous ndarray that the caller keeps alive.

    A typed memoryview would cost a fifth of a whole call on a small network.
    """
    cdef Py_buffer buffer
    PyObject_GetBuffer(array, &buffer, flags)
    PyBuffer_Release(&buffer)
    if buffer.len != byte_count:
        raise ValueError(f"expected an array of {byte_count} bytes, not {buffer.len}")
    return buffer.buf


def is_within(array, double low, double high):
    """Whether a non-empty array lies in [low, high], and so holds no NaN."""
    cdef Py_buffer buffer
    cdef bint is_float32 = array.dtype is FLOAT32
    if (is_float32 or array.dtype is FLOAT64) and array.flags.forc:
        PyObject_GetBuffer(array, &buffer, PyBUF_ANY_CONTIGUOUS)
        PyBuffer_Release(&buffer)
        if <size_t>buffer.buf % buffer.itemsize == 0 and get_kernel(is_float32).is_within(
            buffer.buf, buffer.len // buffer.itemsize, low, high
        ):
            return True
    return low <= float(array.min()) and float(array.max()) <= high


@final
cdef class Matrix:
    """A 2-D array of any numeric type and layout, or a SciPy CSR matrix, held without a copy.

    Typed memoryviews fix the element type and need alignment, so this uses the buffer directly.
    """

    cdef Py_buffer buffer
    cdef c.cbp_source source
    cdef Py_ssize_t row_count
    cdef c.cbp_encoding encoding
    cdef object index_arrays, encoding_arrays

    def __cinit__(self, array):
        cdef bint is_sparse = not isinstance(array, ndarray)
        if is_sparse and array.format != "csr":
            raise TypeError("expected an array or a CSR matrix")
        values = array.data[:, None] if is_sparse else array
        PyObject_GetBuffer(values, &self.buffer, PyBUF_RECORDS_RO)
        cdef const char *format = self.buffer.format
        cdef char code = format[strlen(format) - 1]
        cdef Py_ssize_t size = self.buffer.itemsize
        if self.buffer.ndim != 2 or size > 8 or strchr(format, b"Z"):
            raise TypeError("expected a 2-D array of real numbers")
        if strchr(b"efd", code):
            self.source.type = c.CBP_F64 if size == 8 else c.CBP_F32 if size == 4 else c.CBP_F16
        elif strchr(b"bhilqBHILQ?", code):
            self.source.type = c.CBP_I8 if strchr(b"bhilq", code) else c.CBP_U8
            self.source.type += (size > 1) + (size > 2) + (size > 4)
        else:
            raise TypeError("expected an array of real numbers")
        self.row_count = self.buffer.shape[0]
        self.source.data = <const char *>self.buffer.buf
        self.source.column_count = self.buffer.shape[1]
        self.source.row_stride = self.buffer.strides[0]
        self.source.column_stride = self.buffer.strides[1] if self.buffer.shape[1] > 1 else size
        self.source.is_byte_swapped = format[0] == OTHER_BYTE_ORDER
        if is_sparse:
            self.read_indices(array)

    cdef int set_scaling(self, const double[:, ::1] scaling) except -1:
        """Read x as (x - scaling[0]) * scaling[1]. The caller keeps `scaling` alive."""
        if scaling is not None:
            if scaling.shape[0] != 2 or scaling.shape[1] != self.source.column_count:
                raise ArgumentError("scaling must have shape (2, columns)")
            self.source.mean = &scaling[0, 0]
            self.source.factor = &scaling[1, 0]
        return 0

    cdef int set_encoding(self, encoding, bint is_float32) except -1:
        """Read the rows through a `cbp.Encoding`. They must be contiguous, unscaled reals."""
        cdef c.cbp_type real_type = c.CBP_F32 if is_float32 else c.CBP_F64
        columns = np.array(encoding.columns, INT32)
        table = np.array(encoding._table, FLOAT32 if is_float32 else FLOAT64)
        if not (
            c.cbp_has_native_type(&self.source, real_type)
            and self.source.column_stride == table.itemsize
            and is_within(columns, 0, self.source.column_count - 1)
        ):
            raise ValueError("expected row-major x of the arithmetic's dtype, with every column")
        self.encoding_arrays = columns, table
        self.encoding.column_count = columns.size
        self.encoding.columns = <int32_t *>get_address(columns, columns.nbytes)
        self.encoding.table = get_address(table, 4 * columns.size * table.itemsize)
        self.source.encoding = &self.encoding
        return 0

    cdef int read_indices(self, csr) except -1:
        row_starts, indices = self.index_arrays = csr.indptr, csr.indices
        cdef Py_ssize_t size = 8 if indices.itemsize == 8 else 4
        if self.source.is_byte_swapped or not (
            indices.dtype == row_starts.dtype == (INT64 if size == 8 else INT32)
        ):
            raise TypeError("expected a CSR matrix whose arrays have native types")
        self.source.stored_count = self.row_count
        self.source.column_stride = self.source.row_stride
        self.row_count, self.source.column_count = csr.shape
        self.source.row_starts = get_address(row_starts, (self.row_count + 1) * size)
        self.source.indices = get_address(indices, self.source.stored_count * size)
        if (<size_t>self.source.row_starts | <size_t>self.source.indices) % size:
            raise ValueError("expected aligned indices")
        self.source.has_wide_indices = size == 8
        self.source.stored_per_row = self.source.stored_count / <double>max(self.row_count, 1)
        return 0

    def __dealloc__(self):
        PyBuffer_Release(&self.buffer)

    cdef int require_shape(self, Py_ssize_t row_count, Py_ssize_t column_count) except -1:
        cdef Py_ssize_t width = self.encoding.column_count or self.source.column_count
        if self.row_count != row_count or width != column_count or row_count < 1:
            raise ValueError(
                f"expected a matrix of {row_count} x {column_count} with at least one row"
            )
        return 0


cdef Matrix make_dense_matrix(array, Py_ssize_t row_count, Py_ssize_t column_count):
    if not isinstance(array, ndarray):
        raise TypeError("expected an array")
    cdef Matrix matrix = Matrix.__new__(Matrix, array)
    matrix.require_shape(row_count, column_count)
    return matrix


cdef allocate_aligned(Py_ssize_t size, dtype):
    """An uninitialized vector that starts a cache line."""
    cdef Py_ssize_t byte_count = size * dtype.itemsize, padded_count = byte_count + c.CBP_CACHE_LINE
    memory = empty(padded_count, np.uint8)
    cdef Py_ssize_t start = -<size_t>get_address(memory, padded_count) % c.CBP_CACHE_LINE
    return memory[start : start + byte_count].view(dtype)


cdef copy_aligned(vector):
    copy = allocate_aligned(vector.size, vector.dtype)
    copy[:] = vector
    return copy
