/* A product that skips the zeros of A, as in images and after a ReLU. Adding zero changes no sum,
 * so the result has the bits of the dense product, and each block can use the faster of the two. */

/* Estimates the density of A from 32 samples. */
CBP_KERNEL_INLINE int K(should_skip_zeros)(K(view) a, cbp_int row_count, cbp_int depth,
                                           cbp_int total_vectors, cbp_choice choice)
{
    if (LANES == 1 || total_vectors < CBP_MIN_SKIPPING_VECTORS) return 0;
    if (choice != CBP_AUTO || depth < CBP_MIN_SKIPPING_DEPTH) return choice == CBP_ALWAYS;
    int allowed = CBP_SKIPPING_BASE_NONZEROS + (int)cbp_min(total_vectors, CBP_MAX_PANEL_VECTORS);
    if (row_count == 1) allowed *= 2; /* the dense kernel also loads once per multiply-add then */
    for (cbp_int s = 0; s < 32 && allowed >= 0; s++)
        allowed -= a.data[(s * row_count >> 5) * a.row_stride +
                          ((s * 13 & 31) * depth >> 5) * a.column_stride] != 0;
    return allowed >= 0;
}

/* Sets bit k of masks[i] where A(i, k) is not zero, for up to LANES rows and 64 columns. */
CBP_KERNEL_INLINE void K(find_nonzeros)(uint64_t masks[LANES], K(view) a, cbp_int row_count,
                                        cbp_int depth)
{
    const vec zero = K(splat)(0);
    if (a.column_stride == 1) {
        for (cbp_int i = 0; i < row_count; i++)
            for (cbp_int k = 0; k < depth; k += LANES)
                masks[i] |= (uint64_t)K(get_nonzero_mask)(
                                K(load_up_to)(a.data + i * a.row_stride + k, depth - k))
                            << k;
        return;
    }
    for (cbp_int first = 0; first < depth; first += CBP_BITS) {
        K(uvec) nonzero_bits = K(to_bits)(zero), bit = nonzero_bits + 1;
        K(uint) lanes[LANES];
        for (cbp_int k = first; k < cbp_min(first + CBP_BITS, depth); k++, bit += bit) {
            const K(mask) is_zero =
                K(equal)(K(load_up_to)(a.data + k * a.column_stride, row_count), zero);
            nonzero_bits |= K(to_bits)(K(select)(is_zero, zero, K(from_bits)(bit)));
        }
        memcpy(lanes, &nonzero_bits, sizeof lanes);
        for (int i = 0; i < LANES; i++) masks[i] |= (uint64_t)lanes[i] << first;
    }
}

CBP_KERNEL_INLINE void K(multiply_row_skipping_zeros)(const int vector_count, real *c,
                                                      const real *a, cbp_int a_column_stride,
                                                      const uint64_t *masks, K(view) b,
                                                      int accumulate)
{
    vec sum[CBP_MAX_PANEL_VECTORS];
    if (accumulate && !(masks[0] | masks[(K(max_depth) / 64 - 1) * LANES])) return;
    CBP_UNROLL
    for (int j = 0; j < vector_count; j++) sum[j] = K(splat)(0);
    for (int word = 0; word < K(max_depth) / 64; word++)
        for (uint64_t nonzeros = masks[word * LANES]; nonzeros; nonzeros &= nonzeros - 1) {
            const cbp_int k = 64 * word + CBP_COUNT_TRAILING_ZEROS(nonzeros);
            const vec a_element = K(splat)(a[k * a_column_stride]);
            const real *b_row = b.data + k * b.row_stride;
            CBP_UNROLL
            for (int j = 0; j < vector_count; j++)
                sum[j] = K(fma)(a_element, K(load)(b_row + j * LANES), sum[j]);
        }
    CBP_UNROLL
    for (int j = 0; j < vector_count; j++)
        K(store)(c + j * LANES, accumulate ? sum[j] + K(load)(c + j * LANES) : sum[j]);
}

/* As K(multiply_dense_panel), for 4 to CBP_MAX_PANEL_VECTORS vectors. */
CBP_NOINLINE CBP_TARGET void K(multiply_panel_skipping_zeros)(real *c, cbp_int c_stride, K(view) a,
                                                              K(view) b, cbp_int row_count,
                                                              cbp_int depth, cbp_int vector_count,
                                                              int accumulate,
                                                              K(prefetcher) *prefetcher)
{
    for (cbp_int first = 0; first < row_count; first += LANES) {
        const cbp_int count = cbp_min(LANES, row_count - first);
        uint64_t masks[K(max_depth) / 64 * LANES] = {0};
        for (cbp_int k = 0; k < depth; k += 64)
            K(find_nonzeros)(masks + k / 64 * LANES, K(slice_view)(a, first, k), count,
                             cbp_min(64, depth - k));
#define CBP_CASE(VECTORS)                                                                          \
    if (vector_count == VECTORS)                                                                   \
        for (cbp_int i = first; i < first + count; i++) {                                          \
            K(prefetch)(prefetcher, depth * VECTORS);                                              \
            K(multiply_row_skipping_zeros)(VECTORS, c + i * c_stride, a.data + i * a.row_stride,   \
                                           a.column_stride, masks + (i - first), b, accumulate);   \
        }
        CBP_CASE(4)
        CBP_CASE(5)
        CBP_CASE(6)
        CBP_CASE(7)
        CBP_CASE(8)
#undef CBP_CASE
    }
}
