/* The product for a B of few columns, with the terms of each sum in the lanes. It neither
 * transposes a row-major A nor wastes lanes.
 *
 * Within each block of terms, term k goes to sum k % LANES, and those sums are added in order. That
 * holds however A is stored, so its layout changes no bit. */

/* The block's columns of B must fit in a panel, and each of its sums in one micro-kernel. */
enum {
    K(dot_depth) = K(max_depth) *LANES,
    K(dot_rows) = LANES < 4 ? LANES : 4,
    K(dot_columns) = 3
};

/* Adds one vector of terms from k on to each sum, or only `count` terms if `is_partial`. */
CBP_KERNEL_INLINE void K(add_dot_terms)(const int column_count, const int is_partial,
                                        vec sum[][K(dot_rows)], const real *const *rows,
                                        const real *b, cbp_int b_stride, cbp_int k, cbp_int count)
{
    vec columns[K(dot_columns)];
    CBP_UNROLL
    for (int j = 0; j < column_count; j++)
        columns[j] = is_partial ? K(load_partial)(b + j * b_stride + k, count)
                                : K(load)(b + j * b_stride + k);
    CBP_UNROLL
    for (int i = 0; i < K(dot_rows); i++) {
        const vec terms = K(keep_in_register)(is_partial ? K(load_partial)(rows[i] + k, count)
                                                         : K(load)(rows[i] + k));
        CBP_UNROLL
        for (int j = 0; j < column_count; j++) sum[j][i] = K(fma)(terms, columns[j], sum[j][i]);
    }
}

/* Up to LANES rows of a row-major A, times `column_count` contiguous columns of B, `b_stride`
 * apart. */
CBP_KERNEL_INLINE void K(run_dot_kernel)(const int column_count, real *c, cbp_int c_stride,
                                         K(view) a, const real *b, cbp_int b_stride,
                                         cbp_int row_count, cbp_int depth, int accumulate)
{
    vec sums[K(dot_columns)][LANES];
    CBP_UNROLL
    for (int j = 0; j < column_count; j++) {
        CBP_UNROLL
        for (int i = 0; i < LANES; i++) sums[j][i] = K(splat)(0);
    }
    for (cbp_int first = 0; first < row_count; first += K(dot_rows)) {
        const real *rows[K(dot_rows)];
        vec sum[K(dot_columns)][K(dot_rows)];
        CBP_UNROLL
        for (int i = 0; i < K(dot_rows); i++) {
            rows[i] = a.data + cbp_min(first + i, row_count - 1) * a.row_stride;
            CBP_UNROLL
            for (int j = 0; j < column_count; j++) sum[j][i] = K(splat)(0);
        }
        cbp_int k = 0;
        for (; k + LANES <= depth; k += LANES)
            K(add_dot_terms)(column_count, 0, sum, rows, b, b_stride, k, LANES);
        if (k < depth) K(add_dot_terms)(column_count, 1, sum, rows, b, b_stride, k, depth - k);
        CBP_UNROLL
        for (int j = 0; j < column_count; j++) {
            CBP_UNROLL
            for (int i = 0; i < K(dot_rows); i++) sums[j][first + i] = sum[j][i];
        }
    }
    for (int j = 0; j < column_count; j++, c += c_stride) {
        vec square[LANES];
        CBP_UNROLL
        for (int i = 0; i < LANES; i++) square[i] = sums[j][i];
        K(transpose)(square, 0);
        vec total = accumulate ? square[0] + K(load)(c) : square[0];
        CBP_UNROLL
        for (int l = 1; l < LANES; l++) total += square[l];
        K(store)(c, total);
    }
}

CBP_KERNEL_INLINE void K(dot_by_rows)(real *c, cbp_int c_stride, K(view) a, const real *b,
                                      cbp_int row_count, cbp_int depth, cbp_int column_count,
                                      int accumulate, K(gemm_context) *context)
{
    const cbp_int b_stride = cbp_round_up(depth, LANES);
    if (column_count > 1) {
        for (cbp_int j = 0; j < column_count; j++)
            for (cbp_int k = 0; k < depth; k++)
                context->panel[j * b_stride + k] = b[k * column_count + j];
        b = context->panel;
    }
    for (cbp_int i = 0; i < row_count; i += LANES)
        for (cbp_int j = 0, count; j < column_count; j += count) {
            count = cbp_ceil_div(column_count - j, cbp_ceil_div(column_count - j, K(dot_columns)));
#define CBP_CASE(COLUMNS)                                                                          \
    if (count == COLUMNS)                                                                          \
        K(run_dot_kernel)(COLUMNS, c + j * c_stride + i, c_stride, K(slice_view)(a, i, 0),         \
                          b + j * b_stride, b_stride, cbp_min(LANES, row_count - i), depth,        \
                          accumulate);
            CBP_CASE(1)
            CBP_CASE(2)
            CBP_CASE(3)
#undef CBP_CASE
        }
}

/* For a column-major A, sum l of every row is an ordinary product of every LANES-th term. */
CBP_KERNEL_INLINE void K(dot_by_columns)(real *c, cbp_int c_stride, K(view) a, const real *b,
                                         cbp_int row_count, cbp_int depth, cbp_int column_count,
                                         int accumulate, K(gemm_context) *context)
{
    for (cbp_int l = 0; l < cbp_min(LANES, depth); l++)
        K(multiply)(c, c_stride, K(make_view)(b + l * column_count, 1, LANES * column_count, NULL),
                    K(make_view)(a.data + l * a.column_stride, LANES * a.column_stride, 1, a.limit),
                    column_count, cbp_ceil_div(depth - l, LANES), row_count, accumulate || l > 0,
                    context);
}

/* C = A B, for a contiguous row-major B of at most CBP_MAX_DOT_UNITS columns. C is column-major,
 * with room for whole vectors in each column. */
CBP_NOINLINE CBP_TARGET void K(multiply_narrow)(real *c, cbp_int c_stride, K(view) a, const real *b,
                                                cbp_int row_count, cbp_int depth,
                                                cbp_int column_count, K(gemm_context) *context)
{
    for (cbp_int k = 0; k < depth; k += K(dot_depth)) {
        const cbp_int block_depth = cbp_min(K(dot_depth), depth - k);
        if (a.column_stride == 1)
            K(dot_by_rows)(c, c_stride, K(slice_view)(a, 0, k), b + k * column_count, row_count,
                           block_depth, column_count, k > 0, context);
        else
            K(dot_by_columns)(c, c_stride, K(slice_view)(a, 0, k), b + k * column_count, row_count,
                              block_depth, column_count, k > 0, context);
    }
}
