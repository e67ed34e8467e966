/* The register-blocked micro-kernel under every dense product. */

/* The maximum width of a micro-kernel, in vectors. A single-row one has up to
 * CBP_MAX_PANEL_VECTORS. */
enum { K(dense_panel_vectors) = CBP_REGISTERS == 32 ? 4 : CBP_REGISTERS == 16 ? 3 : 2 };

/* The maximum number of terms summed in registers: the rows of a panel. */
enum {
    K(max_depth) = CBP_VECTOR_BYTES == 64 ? CBP_PANEL_BYTES / CBP_MAX_PANEL_VECTORS / 64
                                          : CBP_NARROW_PANEL_DEPTH
};

/* Rows of a micro-kernel with this many vectors. Beside the sums, registers hold one row of B and
 * one element of A. The address registers limit the rows to eight. */
#define CBP_MICRO_ROWS(vector_count)                                                               \
    ((CBP_REGISTERS - 1) / (vector_count) > 8 ? 8 : (CBP_REGISTERS - 1) / (vector_count) - 1)

/* The micro-kernel: C = A B, or C += A B, for `row_count` x `depth` of A, with any strides, and
 * `depth` x `vector_count` whole vectors of B. Each element is summed from zero in the order of k,
 * so it has the same bits whichever operand is in the lanes. */
CBP_KERNEL_INLINE void K(run_micro_kernel)(const int row_count, const int vector_count,
                                           cbp_int depth, real *c, cbp_int c_stride, const real *a,
                                           cbp_int a_row_stride, cbp_int a_column_stride,
                                           const real *b, cbp_int b_stride, int accumulate)
{
    vec sum[8][CBP_MAX_PANEL_VECTORS], b_row[CBP_MAX_PANEL_VECTORS];
    CBP_UNROLL
    for (int i = 0; i < row_count; i++) {
        CBP_UNROLL
        for (int j = 0; j < vector_count; j++) sum[i][j] = K(splat)(0);
    }
    cbp_int k = 0;
    do {
        CBP_UNROLL
        for (int j = 0; j < vector_count; j++) b_row[j] = K(load)(b + k * b_stride + j * LANES);
        CBP_UNROLL
        for (int i = 0; i < row_count; i++) {
            const vec a_element = K(splat)(a[i * a_row_stride + k * a_column_stride]);
            CBP_UNROLL
            for (int j = 0; j < vector_count; j++)
                sum[i][j] = K(fma)(a_element, b_row[j], sum[i][j]);
        }
    } while (++k < depth);
    if (accumulate) {
        CBP_UNROLL
        for (int i = 0; i < row_count; i++) {
            CBP_UNROLL
            for (int j = 0; j < vector_count; j++)
                sum[i][j] += K(load)(c + i * c_stride + j * LANES);
        }
    }
    CBP_UNROLL
    for (int i = 0; i < row_count; i++) {
        CBP_UNROLL
        for (int j = 0; j < vector_count; j++) K(store)(c + i * c_stride + j * LANES, sum[i][j]);
    }
}

/* Starts to fetch the block of C that a micro-kernel will need when its sums are complete. */
CBP_KERNEL_INLINE void K(prefetch_result)(const int row_count, const int vector_count,
                                          const real *c, cbp_int c_stride)
{
    CBP_UNROLL
    for (int i = 0; i < row_count; i++) {
        CBP_UNROLL
        for (int j = 0; j < (vector_count - 1) * LANES; j += CBP_CACHE_LINE / sizeof(real))
            CBP_PREFETCH(c + i * c_stride + j);
        CBP_PREFETCH(c + i * c_stride + vector_count * LANES - 1);
    }
}

/* `repeat_count` micro-kernels of one size, over consecutive rows of C. */
CBP_NOINLINE CBP_TARGET void K(run_micro_kernels)(cbp_int repeat_count, cbp_int row_count,
                                                  cbp_int vector_count, cbp_int depth, real *c,
                                                  cbp_int c_stride, const K(view) *a, const real *b,
                                                  cbp_int b_stride, int accumulate,
                                                  K(prefetcher) *prefetcher)
{
    const real *const a_data = a->data;
    const cbp_int a_row_stride = a->row_stride, a_column_stride = a->column_stride;
    const int is_c_large =
        repeat_count * row_count * c_stride > (cbp_int)(CBP_CACHED_RESULT_BYTES / sizeof(real));
#define CBP_CASE(ROWS, VECTORS)                                                                    \
    case VECTORS * 8 + ROWS - 9:                                                                   \
        if (ROWS == 1 || (ROWS <= CBP_MICRO_ROWS(VECTORS) && VECTORS <= K(dense_panel_vectors)))   \
            for (cbp_int i = 0; i < repeat_count * ROWS; i += ROWS) {                              \
                K(prefetch)(prefetcher, depth * (ROWS * VECTORS));                                 \
                if (VECTORS > 1 && ROWS > 1 && is_c_large)                                         \
                    K(prefetch_result)(ROWS, VECTORS, c + i * c_stride, c_stride);                 \
                K(run_micro_kernel)(ROWS, VECTORS, depth, c + i * c_stride, c_stride,              \
                                    a_data + i * a_row_stride, a_row_stride, a_column_stride, b,   \
                                    b_stride, accumulate);                                         \
            }                                                                                      \
        break;
#define CBP_CASES(VECTORS)                                                                         \
    CBP_CASE(1, VECTORS)                                                                           \
    CBP_CASE(2, VECTORS)                                                                           \
    CBP_CASE(3, VECTORS)                                                                           \
    CBP_CASE(4, VECTORS)                                                                           \
    CBP_CASE(5, VECTORS)                                                                           \
    CBP_CASE(6, VECTORS)                                                                           \
    CBP_CASE(7, VECTORS)                                                                           \
    CBP_CASE(8, VECTORS)
    switch (vector_count * 8 + row_count - 9) {
        CBP_CASES(1)
        CBP_CASES(2)
        CBP_CASES(3)
        CBP_CASES(4)
        CBP_CASE(1, 5)
        CBP_CASE(1, 6)
        CBP_CASE(1, 7)
        CBP_CASE(1, 8)
    }
#undef CBP_CASE
#undef CBP_CASES
}

/* C = A B, or C += A B, for one panel of B, in micro-kernels of nearly equal height. */
CBP_KERNEL_INLINE void K(multiply_dense_panel)(real *c, cbp_int c_stride, K(view) a, K(view) b,
                                               cbp_int row_count, cbp_int depth,
                                               cbp_int vector_count, int accumulate,
                                               K(prefetcher) *prefetcher)
{
    const cbp_int n = vector_count == 1   ? cbp_ceil_div(row_count, CBP_MICRO_ROWS(1))
                      : vector_count == 2 ? cbp_ceil_div(row_count, CBP_MICRO_ROWS(2))
                      : vector_count == 3 ? cbp_ceil_div(row_count, CBP_MICRO_ROWS(3))
                                          : cbp_ceil_div(row_count, CBP_MICRO_ROWS(4));
    const cbp_int height = n == 1 ? row_count : row_count / n, tall_count = row_count - n * height;
    K(run_micro_kernels)(n - tall_count, height, vector_count, depth, c, c_stride, &a, b.data,
                         b.row_stride, accumulate, prefetcher);
    if (!tall_count) return;
    const cbp_int i = (n - tall_count) * height;
    a = K(slice_view)(a, i, 0);
    K(run_micro_kernels)(tall_count, height + 1, vector_count, depth, c + i * c_stride, c_stride,
                         &a, b.data, b.row_stride, accumulate, prefetcher);
}
