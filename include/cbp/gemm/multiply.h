/* The dense matrix product: blocking, packing, and the choice of micro-kernel. */

/* The state of one thread's products. */
typedef struct K(gemm_context) {
    real *panel; /* CBP_PANEL_BYTES, aligned to a cache line */
    cbp_choice skip_zeros;
    K(prefetcher) prefetcher;
} K(gemm_context);

/* Nothing is prefetched until K(schedule_prefetch) names rows of `batch`, which may be NULL. */
CBP_KERNEL_INLINE void K(init_gemm_context)(K(gemm_context) *context, real *panel,
                                            cbp_choice skip_zeros, const cbp_batch *batch,
                                            cbp_int prefetch_rate)
{
    context->panel = panel;
    context->skip_zeros = skip_zeros;
    context->prefetcher.batch = batch;
    context->prefetcher.rate = prefetch_rate;
    context->prefetcher.span_count = 0;
}

/* Whether to read a panel of B in place. Packing is required to transpose it or to pad its rows,
 * and is faster if many rows of A would reread a panel with a poor cache layout. */
CBP_KERNEL_INLINE int K(should_read_in_place)(K(view) b, cbp_int row_count, cbp_int depth,
                                              cbp_int width)
{
    const size_t row_bytes = (size_t)b.row_stride * sizeof(real);
    const int has_poor_layout = (row_bytes % CBP_ALIASING_STRIDE == 0 && b.row_stride > width) ||
                                ((uintptr_t)b.data | row_bytes) % sizeof(vec) != 0;
    if (b.column_stride != 1 || (row_count >= CBP_MIN_ROWS_TO_PACK && has_poor_layout)) return 0;
    return width % LANES == 0 ||
           (b.limit && b.limit - b.data >= (depth - 1) * b.row_stride + cbp_round_up(width, LANES));
}

/* K(multiply) for one block of rows. */
CBP_KERNEL void K(multiply_block)(real *c, cbp_int c_stride, K(view) a, K(view) b,
                                  cbp_int row_count, cbp_int depth, cbp_int column_count,
                                  int accumulate, K(gemm_context) *context)
{
    const cbp_int total_vectors = cbp_ceil_div(column_count, LANES);
    const cbp_int step =
        depth <= K(max_depth)
            ? depth
            : cbp_round_up(cbp_ceil_div(depth, cbp_ceil_div(depth, K(max_depth))), CBP_GROUP_SIZE);
    for (cbp_int k = 0; k < depth; k += step, accumulate = 1) {
        const cbp_int block_depth = cbp_min(step, depth - k);
        const K(view) block = K(slice_view)(a, 0, k);
        const int skips_zeros =
            K(should_skip_zeros)(block, row_count, block_depth, total_vectors, context->skip_zeros);
        cbp_int vector_count,
            panel_count = skips_zeros || row_count == 1
                              ? cbp_ceil_div(total_vectors, CBP_MAX_PANEL_VECTORS)
                              : cbp_ceil_div(total_vectors, K(dense_panel_vectors));
        for (cbp_int j = 0; j < column_count; j += vector_count * LANES, panel_count--) {
            vector_count = total_vectors - j / LANES;
            if (panel_count > 1) vector_count = cbp_ceil_div(vector_count, panel_count);
            const cbp_int width = cbp_min(vector_count * LANES, column_count - j);
            K(view) panel = K(slice_view)(b, k, j);
            if (!K(should_read_in_place)(panel, row_count, block_depth, width)) {
                K(copy_matrix)(context->panel, vector_count * LANES, panel, block_depth, width, 1,
                               &context->prefetcher);
                panel = K(make_view)(context->panel, vector_count * LANES, 1, NULL);
            }
            if (skips_zeros)
                K(multiply_panel_skipping_zeros)(c + j, c_stride, block, panel, row_count,
                                                 block_depth, vector_count, accumulate,
                                                 &context->prefetcher);
            else
                K(multiply_dense_panel)(c + j, c_stride, block, panel, row_count, block_depth,
                                        vector_count, accumulate, &context->prefetcher);
        }
    }
}

/* C = A B, or C += A B. A is `row_count` x `depth`, B is `depth` x `column_count`, and C is
 * row-major, with room for whole vectors in each row. Every dimension is divided into nearly equal
 * parts, so no edge is thin. */
CBP_KERNEL_INLINE void K(multiply)(real *c, cbp_int c_stride, K(view) a, K(view) b,
                                   cbp_int row_count, cbp_int depth, cbp_int column_count,
                                   int accumulate, K(gemm_context) *context)
{
    const cbp_int step =
        row_count <= CBP_MAX_BLOCK_ROWS
            ? row_count
            : cbp_round_up(cbp_ceil_div(row_count, cbp_ceil_div(row_count, CBP_MAX_BLOCK_ROWS)),
                           CBP_BLOCK_ROW_MULTIPLE);
    for (cbp_int i = 0; i < row_count; i += step)
        K(multiply_block)(c + i * c_stride, c_stride, K(slice_view)(a, i, 0), b,
                          cbp_min(step, row_count - i), depth, column_count, accumulate, context);
}

/* As K(multiply), but C is column-major if `is_transposed`, with room for whole vectors in each
 * column. The bits are the same either way. */
CBP_KERNEL_INLINE void K(multiply_oriented)(real *c, cbp_int c_stride, int is_transposed, K(view) a,
                                            K(view) b, cbp_int row_count, cbp_int depth,
                                            cbp_int column_count, int accumulate,
                                            K(gemm_context) *context)
{
    if (is_transposed)
        K(multiply)(c, c_stride, K(transpose_view)(b), K(transpose_view)(a), column_count, depth,
                    row_count, accumulate, context);
    else
        K(multiply)(c, c_stride, a, b, row_count, depth, column_count, accumulate, context);
}
