/* A strided matrix of reals. */

/* Element (i, j) is data[i * row_stride + j * column_stride], and one of the two strides is 1.
 * Memory below `limit` may be read past the end of a row, into unused lanes; NULL forbids that. */
typedef struct K(view) {
    const real *data;
    cbp_int row_stride, column_stride;
    const real *limit;
} K(view);

CBP_KERNEL_INLINE K(view)
    K(make_view)(const real *data, cbp_int row_stride, cbp_int column_stride, const real *limit)
{
    const K(view) matrix = {data, row_stride, column_stride, limit};
    return matrix;
}

CBP_KERNEL_INLINE K(view) K(transpose_view)(K(view) matrix)
{
    return K(make_view)(matrix.data, matrix.column_stride, matrix.row_stride, matrix.limit);
}

/* The submatrix that starts at row i and column j. */
CBP_KERNEL_INLINE K(view) K(slice_view)(K(view) matrix, cbp_int i, cbp_int j)
{
    return K(make_view)(matrix.data + i * matrix.row_stride + j * matrix.column_stride,
                        matrix.row_stride, matrix.column_stride, matrix.limit);
}
