# The dense matrix of a quasi-Newton method. Included by _core.pyx.


@final
cdef class SymmetricMatrix:
    """A float64 matrix in the layout of gemm/symmetric.h, which starts as the identity.

    The rows of `vectors` are that header's s, t, p, q, x and y.
    """

    cdef readonly object vectors
    cdef double[::1] elements
    cdef double[:, ::1] padded_vectors

    def __cinit__(self, Py_ssize_t size):
        cdef Py_ssize_t padded_size = (size + c.CBP_GROUP_SIZE - 1) & -c.CBP_GROUP_SIZE
        cdef Py_ssize_t row, start = 0
        elements = allocate_aligned(padded_size * (padded_size + c.CBP_GROUP_SIZE) // 2, FLOAT64)
        vectors = allocate_aligned(6 * padded_size, FLOAT64).reshape(6, padded_size)
        elements[:] = vectors[:] = 0
        self.elements, self.padded_vectors, self.vectors = elements, vectors, vectors[:, :size]
        for row in range(size):
            self.elements[start + row] = 1
            start += (row & -c.CBP_GROUP_SIZE) + c.CBP_GROUP_SIZE

    def update_and_multiply(self, double scale):
        """A = scale A + p s' + q t', and then y = A x."""
        with nogil:
            get_kernel(False).update_and_multiply_symmetric(
                &self.elements[0], self.padded_vectors.shape[1], scale, &self.padded_vectors[0, 0]
            )
