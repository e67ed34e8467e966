/* The tile loader's path for a source with an encoding. */

/* How the lanes of one vector of encoded columns find their sources. */
typedef enum K(lane_pattern) {
    K(two_sources),
    K(consecutive_sources),
    K(any_sources)
} K(lane_pattern);

/* Encodes the `lane_count` columns from `first` on, for each of `rows`. */
CBP_KERNEL_INLINE void K(encode_vector)(const K(lane_pattern) pattern, real *destination,
                                        cbp_int stride, const real *const *rows, cbp_int row_count,
                                        const cbp_encoding *encoding, cbp_int first,
                                        cbp_int lane_count, cbp_int leading_count)
{
    const real *table = (const real *)encoding->table + first;
    const int32_t *columns = encoding->columns + first;
    const cbp_int n = encoding->column_count, low_column = columns[0],
                  high_column = columns[lane_count - 1];
    const vec offset = K(load_up_to)(table, lane_count),
              factor = K(load_up_to)(table + n, lane_count),
              low = K(load_up_to)(table + 2 * n, lane_count),
              high = K(load_up_to)(table + 3 * n, lane_count);
    const K(mask) is_leading = K(less)(K(lane_indices)(), K(splat)((real)leading_count));
    for (cbp_int i = 0; i < row_count; i++) {
        vec x =
            K(select)(is_leading, K(splat)(rows[i][low_column]), K(splat)(rows[i][high_column]));
        if (pattern == K(consecutive_sources)) x = K(load)(rows[i] + low_column);
        if (pattern == K(any_sources)) x = K(gather)(rows[i], columns, lane_count);
        K(store)(destination + i * stride + first,
                 K(min)(K(max)((x - offset) * factor, low), high));
    }
}

/* Writes `row_count` rows of the batch as [row][column], with room for whole vectors in each row.
 */
CBP_KERNEL void K(encode_rows)(real *destination, cbp_int stride, const cbp_source *source,
                               const cbp_batch *batch, cbp_int first_row, cbp_int row_count)
{
    const cbp_encoding *encoding = source->encoding;
    const real *rows[CBP_ENCODER_ROWS];
    for (cbp_int row = 0; row < row_count;
         row += CBP_ENCODER_ROWS, destination += CBP_ENCODER_ROWS * stride) {
        const cbp_int count = cbp_min(CBP_ENCODER_ROWS, row_count - row);
        for (cbp_int i = 0; i < count; i++)
            rows[i] =
                (const real *)(const void *)cbp_get_row_address(source, batch, first_row + row + i);
        for (cbp_int j = 0; j < encoding->column_count; j += LANES) {
            const int32_t *columns = encoding->columns + j;
            const cbp_int lane_count = cbp_min(LANES, encoding->column_count - j);
            cbp_int leading_count = 0, trailing_count = 0, consecutive_count = 0;
            for (cbp_int lane = 0; lane < lane_count; lane++) {
                leading_count += columns[lane] == columns[0];
                trailing_count += columns[lane] == columns[lane_count - 1];
                consecutive_count += columns[lane] == columns[0] + lane;
            }
#define CBP_ENCODE(pattern)                                                                        \
    K(encode_vector)(K(pattern), destination, stride, rows, count, encoding, j, lane_count,        \
                     leading_count)
            if (leading_count + trailing_count >= lane_count)
                CBP_ENCODE(two_sources);
            else if (consecutive_count == LANES)
                CBP_ENCODE(consecutive_sources);
            else
                CBP_ENCODE(any_sources);
#undef CBP_ENCODE
        }
    }
}
