/* Copies that change the layout of a matrix. */

/* Transposes a square of `row_count` x `column_count`, writing `width` reals to each row. The
 * constants `max_rows` and `max_columns`, up to LANES, remove most shuffles for a thin square. */
CBP_KERNEL_INLINE void K(copy_square)(const int max_rows, const int max_columns, real *destination,
                                      cbp_int destination_stride, const real *source,
                                      cbp_int source_stride, cbp_int row_count,
                                      cbp_int column_count, cbp_int width)
{
    vec square[LANES];
    CBP_UNROLL
    for (int j = 0; j < LANES; j++) {
        square[j] = K(splat)(0);
        if (j >= max_columns || j >= column_count) continue;
        square[j] = K(keep_in_register)(K(load_up_to)(source, row_count));
        if (j + 1 < column_count) source += source_stride;
        CBP_HIDE_FROM_OPTIMIZER(source);
    }
    K(transpose)(square, max_rows < max_columns);
    CBP_UNROLL
    for (int i = 0; i < max_rows; i++) {
        if (i >= row_count) break;
        K(store_up_to)(destination, square[i], width);
        destination += destination_stride;
        CBP_HIDE_FROM_OPTIMIZER(destination);
    }
}

/* If `padded`, zeros fill the copy up to a whole vector. */
CBP_KERNEL_INLINE void K(copy_row)(real *destination, const real *source, cbp_int count, int padded)
{
    const cbp_int full_count = count & -LANES, remainder = count - full_count;
    for (cbp_int j = 0; j < full_count; j += LANES) {
        K(store)(destination + j, K(load)(source + j));
        CBP_HIDE_FROM_OPTIMIZER(source);
    }
    if (remainder)
        K(store_up_to)(destination + full_count, K(load_partial)(source + full_count, remainder),
                       padded ? LANES : remainder);
}

/* K(copy_matrix) for a column-major matrix: full squares, then each kind of edge. */
CBP_NOINLINE CBP_TARGET void K(copy_transposed)(real *destination, cbp_int stride,
                                                const real *source, cbp_int column_stride,
                                                cbp_int row_count, cbp_int column_count, int padded,
                                                K(prefetcher) *prefetcher)
{
    enum { half = (LANES + 1) / 2, quarter = (LANES + 3) / 4 };
    const cbp_int edge_rows = row_count & (LANES - 1), full_rows = row_count - edge_rows;
    const cbp_int edge_columns = column_count & (LANES - 1),
                  full_columns = column_count - edge_columns;
    const cbp_int edge_width = padded ? LANES : edge_columns;
    cbp_int i, j;
#define CBP_SQUARE(MAX_ROWS, MAX_COLUMNS, edge_row_count, edge_column_count, width)                \
    K(copy_square)(MAX_ROWS, MAX_COLUMNS, destination + i * stride + j, stride,                    \
                   source + j * column_stride + i, column_stride, edge_row_count,                  \
                   edge_column_count, width)
    for (j = 0; j < full_columns; j += LANES) {
        for (i = 0; i < full_rows; i += LANES) {
            K(prefetch)(prefetcher, LANES * CBP_TRANSPOSE_COST);
            CBP_SQUARE(LANES, LANES, LANES, LANES, LANES);
        }
        if (!edge_rows) continue;
        K(prefetch)(prefetcher, edge_rows * CBP_TRANSPOSE_COST);
        if (edge_rows <= quarter)
            CBP_SQUARE(quarter, LANES, edge_rows, LANES, LANES);
        else if (edge_rows <= half)
            CBP_SQUARE(half, LANES, edge_rows, LANES, LANES);
        else
            CBP_SQUARE(LANES, LANES, edge_rows, LANES, LANES);
    }
    if (!edge_columns) return;
    for (i = 0; i < full_rows; i += LANES) {
        K(prefetch)(prefetcher, edge_columns * CBP_TRANSPOSE_COST);
        if (edge_columns <= quarter)
            CBP_SQUARE(LANES, quarter, LANES, edge_columns, edge_width);
        else
            CBP_SQUARE(LANES, LANES, LANES, edge_columns, edge_width);
    }
    if (edge_rows) CBP_SQUARE(LANES, LANES, edge_rows, edge_columns, edge_width);
#undef CBP_SQUARE
}

/* K(copy_transposed) to contiguous rows that end in a partial vector, which is slow to store. Most
 * rows store a whole vector instead, and what it spills into the next rows is then overwritten. */
CBP_KERNEL void K(copy_to_contiguous)(real *destination, K(view) matrix, cbp_int row_count,
                                      cbp_int column_count)
{
    const cbp_int full_columns = column_count & -LANES;
    const cbp_int spilling_rows = (row_count - cbp_ceil_div(LANES, column_count)) & -LANES;
    K(copy_transposed)(destination + full_columns, column_count,
                       matrix.data + full_columns * matrix.column_stride, matrix.column_stride,
                       spilling_rows, column_count - full_columns, 1, NULL);
    K(copy_transposed)(destination, column_count, matrix.data, matrix.column_stride, spilling_rows,
                       full_columns, 0, NULL);
    K(copy_transposed)(destination + spilling_rows * column_count, column_count,
                       matrix.data + spilling_rows, matrix.column_stride, row_count - spilling_rows,
                       column_count, 0, NULL);
}

/* Copies `matrix` to row-major order. If `padded`, zeros fill each row's last vector. `prefetcher`
 * may be NULL. */
CBP_KERNEL void K(copy_matrix)(real *destination, cbp_int stride, K(view) matrix, cbp_int row_count,
                               cbp_int column_count, int padded, K(prefetcher) *prefetcher)
{
    if (column_count == 1 && matrix.row_stride == 1 && stride == 1 && !padded) {
        K(copy_row)(destination, matrix.data, row_count, 0);
    } else if (matrix.column_stride == 1) {
        for (cbp_int i = 0; i < row_count; i++)
            K(copy_row)(destination + i * stride, matrix.data + i * matrix.row_stride, column_count,
                        padded);
    } else if (!padded && stride == column_count && column_count % LANES &&
               row_count >= 2 * LANES) {
        K(copy_to_contiguous)(destination, matrix, row_count, column_count);
    } else {
        K(copy_transposed)(destination, stride, matrix.data, matrix.column_stride, row_count,
                           column_count, padded, prefetcher);
    }
}
