/* Products with a matrix X in compressed sparse rows. Their cost is linear in the stored values. */

/* A chunk of one row's stored values. */
typedef struct K(entries) {
    cbp_int first, count, row_end; /* indices among the stored values */
    const real *values;            /* into the source, or into `converted` */
    real converted[128];
} K(entries);

CBP_KERNEL_INLINE cbp_int K(read_index)(const cbp_source *x, const void *indices, cbp_int i)
{
    return x->has_wide_indices ? (cbp_int)((const int64_t *)indices)[i]
                               : ((const int32_t *)indices)[i];
}

/* The caller may have changed the indices since they were validated, so each is checked. Returns 0,
 * and leaves the row empty, if its range is outside the stored values. */
CBP_KERNEL_INLINE int K(open_row)(K(entries) *entries, const cbp_source *x, cbp_int source_row)
{
    const cbp_int first = K(read_index)(x, x->row_starts, source_row);
    const cbp_int end = K(read_index)(x, x->row_starts, source_row + 1);
    const int is_valid = 0 <= first && first <= end && end <= x->stored_count;
    entries->first = is_valid ? first : 0;
    entries->row_end = is_valid ? end : 0;
    entries->count = 0;
    return is_valid;
}

CBP_KERNEL_INLINE int K(has_more_entries)(const K(entries) *entries)
{
    return entries->first + entries->count < entries->row_end;
}

/* Returns the column of entry i, and its value in *value: NaN if the column is out of range. */
CBP_KERNEL_INLINE cbp_int K(get_entry)(const K(entries) *entries, const cbp_source *x, cbp_int i,
                                       real *value)
{
    const cbp_int column = K(read_index)(x, x->indices, entries->first + i);
    const int is_in_range = (size_t)column < (size_t)x->column_count;
    *value = is_in_range ? entries->values[i] : (real)NAN;
    return is_in_range ? column : 0;
}

CBP_NOINLINE CBP_TARGET void K(convert_entries)(K(entries) *entries, const cbp_source *x,
                                                const char *stored)
{
    /* A value may be within the range of a real only after scaling. */
    double exact[sizeof entries->converted / sizeof(real)];
    entries->count = cbp_min(entries->count, sizeof exact / sizeof(double));
    entries->values = entries->converted;
    CBP_FLOAT64(convert)(exact, stored, x->column_stride, entries->count, x->type);
    for (cbp_int i = 0; i < entries->count; i++) {
        const cbp_int column = K(read_index)(x, x->indices, entries->first + i);
        const int is_scaled = x->factor && (size_t)column < (size_t)x->column_count;
        entries->converted[i] = (real)(is_scaled ? exact[i] * x->factor[column] : exact[i]);
    }
}

/* Advances to the row's next chunk, which may be empty. */
CBP_KERNEL_INLINE void K(read_entries)(K(entries) *entries, const cbp_source *x)
{
    entries->first += entries->count;
    entries->count = entries->row_end - entries->first;
    const char *stored = x->data + entries->first * x->column_stride;
    if (x->type == CBP_REAL_TYPE && x->column_stride == sizeof(real) && !x->factor &&
        (uintptr_t)x->data % sizeof(real) == 0)
        entries->values = (const real *)(const void *)stored;
    else
        K(convert_entries)(entries, x, stored);
}

/* c = the entries times their rows of B (+ c, if `accumulate`), for `vector_count` vectors of which
 * the last has `last_lane_count` lanes. */
CBP_KERNEL_INLINE void K(gather_rows)(const int vector_count, cbp_int last_lane_count, real *c,
                                      const K(entries) *entries, const cbp_source *x, const real *b,
                                      cbp_int b_stride, int accumulate)
{
    vec sum[CBP_MAX_PANEL_VECTORS];
    CBP_UNROLL
    for (int j = 0; j < vector_count; j++)
        sum[j] = accumulate ? K(load)(c + j * LANES) : K(splat)(0);
    for (cbp_int i = 0; i < entries->count; i++) {
        real value;
        const real *row = b + K(get_entry)(entries, x, i, &value) * b_stride;
        CBP_UNROLL
        for (int j = 0; j < vector_count; j++) {
            const cbp_int lane_count = j + 1 < vector_count ? LANES : last_lane_count;
            sum[j] = K(fma)(K(splat)(value), K(load_up_to)(row + j * LANES, lane_count), sum[j]);
        }
    }
    CBP_UNROLL
    for (int j = 0; j < vector_count; j++) K(store)(c + j * LANES, sum[j]);
}

/* C = X B for `row_count` rows of the batch, from `first_row` on. B is contiguous and row-major,
 * and C has room for whole vectors in each row. An invalid row of X gives NaN. */
CBP_KERNEL void K(multiply_sparse)(real *c, cbp_int c_stride, const cbp_source *x,
                                   const cbp_batch *batch, cbp_int first_row, cbp_int row_count,
                                   const real *b, cbp_int column_count)
{
    K(entries) entries;
    for (cbp_int row = first_row; row < first_row + row_count; row++, c += c_stride) {
        const int is_valid = K(open_row)(&entries, x, cbp_get_source_row(batch, row));
        for (int accumulate = 0; !accumulate || K(has_more_entries)(&entries); accumulate = 1) {
            K(read_entries)(&entries, x);
            for (cbp_int j = 0; j < column_count; j += CBP_MAX_PANEL_VECTORS * LANES) {
#define CBP_CASE(VECTORS)                                                                          \
    case VECTORS:                                                                                  \
        K(gather_rows)(VECTORS, column_count - j - (VECTORS - 1) * LANES, c + j, &entries, x,      \
                       b + j, column_count, accumulate);                                           \
        break;
                switch (cbp_min(cbp_ceil_div(column_count - j, LANES), CBP_MAX_PANEL_VECTORS)) {
                    CBP_CASE(1)
                    CBP_CASE(2)
                    CBP_CASE(3)
                    CBP_CASE(4)
                    CBP_CASE(5)
                    CBP_CASE(6)
                    CBP_CASE(7)
                    CBP_CASE(8)
                }
#undef CBP_CASE
            }
        }
        if (!is_valid) *c = (real)NAN;
    }
}

/* destination = scale * source (+ destination, if `accumulate`) */
CBP_KERNEL_INLINE void K(add_scaled_row)(real *destination, real scale, const real *source,
                                         cbp_int count, int accumulate)
{
    const vec factor = K(splat)(scale), zero = K(splat)(0);
    const cbp_int full_count = count & -LANES, remainder = count - full_count;
    for (cbp_int j = 0; j < full_count; j += LANES)
        K(store)(destination + j,
                 K(fma)(factor, K(load)(source + j), accumulate ? K(load)(destination + j) : zero));
    if (!remainder) return;
    const vec previous = accumulate ? K(load_partial)(destination + full_count, remainder) : zero;
    K(store_partial)(destination + full_count,
                     K(fma)(factor, K(load_partial)(source + full_count, remainder), previous),
                     remainder);
}

/* C += X' B, for the same rows of X and rows [first_output, end_output) of a contiguous row-major
 * C. Only the rows of C that are marked in `is_initialized` hold a sum, so a small batch does not
 * clear or read the others. */
CBP_KERNEL void K(multiply_sparse_transposed)(real *c, char *__restrict is_initialized,
                                              const cbp_source *x, const cbp_batch *batch,
                                              cbp_int first_row, cbp_int row_count, const real *b,
                                              cbp_int b_stride, cbp_int column_count,
                                              cbp_int first_output, cbp_int end_output)
{
    K(entries) entries;
    for (cbp_int row = first_row; row < first_row + row_count; row++, b += b_stride) {
        K(open_row)(&entries, x, cbp_get_source_row(batch, row));
        while (K(has_more_entries)(&entries)) {
            K(read_entries)(&entries, x);
            for (cbp_int i = 0; i < entries.count; i++) {
                real value;
                const cbp_int column = K(get_entry)(&entries, x, i, &value);
                if (column < first_output || column >= end_output) continue;
                K(add_scaled_row)(c + column * column_count, value, b, column_count,
                                  is_initialized[column]);
                is_initialized[column] = 1;
            }
        }
    }
}

/* Adds one row of the batch to the dense `row`. */
CBP_KERNEL void K(add_sparse_row)(real *row, const cbp_source *x, const cbp_batch *batch,
                                  cbp_int index)
{
    K(entries) entries;
    K(open_row)(&entries, x, cbp_get_source_row(batch, index));
    while (K(has_more_entries)(&entries)) {
        K(read_entries)(&entries, x);
        for (cbp_int i = 0; i < entries.count; i++) {
            real value;
            const cbp_int column = K(get_entry)(&entries, x, i, &value);
            row[column] += value;
        }
    }
}
