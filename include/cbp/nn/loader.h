/* The tile loader: rows of any source, as reals. */

/* Gathers `count` elements in native byte order: those at `indices`, or consecutive ones if that is
 * NULL, which needs a byte-swapped source. */
CBP_KERNEL void K(gather_elements)(char *__restrict destination, const cbp_source *source,
                                   const char *data, cbp_int stride, const int64_t *indices,
                                   cbp_int count)
{
    const cbp_int size = cbp_get_type_size(source->type);
    if (!source->is_byte_swapped && size == 8)
        for (cbp_int i = 0; i < count; i++)
            memcpy(destination + 8 * i, data + indices[i] * stride, 8);
    else if (!source->is_byte_swapped && size == 4)
        for (cbp_int i = 0; i < count; i++)
            memcpy(destination + 4 * i, data + indices[i] * stride, 4);
    else
        for (cbp_int i = 0; i < count; i++)
            for (cbp_int byte = 0; byte < size; byte++)
                *destination++ = data[(indices ? indices[i] : i) * stride +
                                      (source->is_byte_swapped ? size - 1 - byte : byte)];
}

/* (x - mean) * factor, for values of one row from `column` on, or of that column if `is_column`. */
CBP_KERNEL_INLINE void K(standardize)(double *x, cbp_int count, const cbp_source *source,
                                      cbp_int column, int is_column)
{
    typedef CBP_FLOAT64(vec) doubles;
    const double *mean = source->mean + column, *factor = source->factor + column;
    for (cbp_int i = 0; i < count; i += (cbp_int)(sizeof(doubles) / sizeof(double))) {
        const cbp_int n = count - i;
        const doubles centered =
            CBP_FLOAT64(load_up_to)(x + i, n) -
            (is_column ? CBP_FLOAT64(splat)(*mean) : CBP_FLOAT64(load_up_to)(mean + i, n));
        CBP_FLOAT64(store)(x + i, centered * (is_column ? CBP_FLOAT64(splat)(*factor)
                                                        : CBP_FLOAT64(load_up_to)(factor + i, n)));
    }
}

/* Loads `count` values from the batch's `row` and `column` on: along the row, or along the column
 * if `is_column`. Scaling is done in float64, so that a large mean costs no precision. */
CBP_KERNEL void K(load_span)(real *destination, const cbp_source *source, const cbp_batch *batch,
                             cbp_int row, cbp_int column, cbp_int count, int is_column)
{
    enum { chunk_size = 256 };
    const int64_t *indices = is_column && batch->order ? batch->order + row : NULL;
    const char *data = (indices ? source->data : cbp_get_row_address(source, batch, row)) +
                       column * source->column_stride;
    const cbp_int stride = is_column ? source->row_stride : source->column_stride;
    const int gathers = CBP_HAS_TRAINING && (indices || source->is_byte_swapped);
    for (cbp_int offset = 0, n; offset < count; offset += n) {
        char gathered[chunk_size * 8];
        double exact[chunk_size];
        const char *start = indices ? data : data + offset * stride;
        n = gathers || source->mean ? cbp_min(chunk_size, count - offset) : count;
        if (gathers)
            K(gather_elements)(gathered, source, start, stride, indices ? indices + offset : NULL,
                               n);
        const char *values = gathers ? gathered : start;
        const cbp_int step = gathers ? cbp_get_type_size(source->type) : stride;
        if (CBP_HAS_TRAINING && source->mean) {
            CBP_FLOAT64(convert)(exact, values, step, n, source->type);
            K(standardize)(exact, n, source, is_column ? column : offset, is_column);
            K(convert)(destination + offset, exact, sizeof(double), n, CBP_F64);
        } else {
            K(convert)(destination + offset, values, step, n, source->type);
        }
    }
}

/* The rows of a source of reals, from the one at `address` on. */
CBP_KERNEL_INLINE K(view) K(view_source)(const cbp_source *source, const char *address)
{
    const cbp_int size = sizeof(real);
    return K(make_view)((const real *)(const void *)address, source->row_stride / size,
                        source->column_stride / size, NULL);
}

/* Converts `row_count` rows of the batch from `first_row` on: to [row][column] if the source is
 * row-major, and otherwise to [column][row]. */
CBP_KERNEL void K(load_rows)(real *destination, cbp_int stride, const cbp_source *source,
                             const cbp_batch *batch, cbp_int first_row, cbp_int row_count)
{
    const cbp_int column_count = source->column_count;
    const int is_row_major = cbp_is_row_major(source),
              is_native = cbp_has_native_type(source, CBP_REAL_TYPE);
    if (CBP_HAS_ALL_OPERATIONS && source->encoding) {
        K(encode_rows)(destination, stride, source, batch, first_row, row_count);
    } else if (CBP_HAS_TRAINING && !is_row_major && batch->order && is_native) {
        const K(view) matrix = K(view_source)(source, source->data);
        const int64_t *const order = batch->order + first_row;
        for (cbp_int j = 0; j < column_count; j++)
            for (cbp_int i = 0; i < row_count; i++)
                destination[j * stride + i] =
                    matrix.data[order[i] * matrix.row_stride + j * matrix.column_stride];
    } else if (!is_row_major) {
        for (cbp_int j = 0; j < column_count; j++)
            K(load_span)(destination + j * stride, source, batch, first_row, j, row_count, 1);
    } else if (is_native && source->column_stride == (cbp_int)sizeof(real)) {
        for (cbp_int i = 0; i < row_count; i++) {
            const void *row = cbp_get_row_address(source, batch, first_row + i);
            K(copy_row)(destination + i * stride, (const real *)row, column_count, 0);
        }
    } else {
        for (cbp_int i = 0; i < row_count; i++)
            K(load_span)(destination + i * stride, source, batch, first_row + i, 0, column_count,
                         0);
    }
}

/* The same rows as [column][row], padded with zeros. `staging` has room for all of their values. */
CBP_KERNEL void K(load_columns)(real *destination, cbp_int stride, real *staging,
                                const cbp_source *source, const cbp_batch *batch, cbp_int first_row,
                                cbp_int row_count)
{
    const cbp_int column_count = source->column_count;
    const int is_row_major = cbp_is_row_major(source);
    K(view) matrix = is_row_major ? K(make_view)(staging, column_count, 1, NULL)
                                  : K(make_view)(staging, 1, row_count, NULL);
    if (cbp_can_read_in_place(source, batch, CBP_REAL_TYPE))
        matrix = K(view_source)(source, cbp_get_row_address(source, batch, first_row));
    else
        K(load_rows)(staging, is_row_major ? column_count : row_count, source, batch, first_row,
                     row_count);
    K(copy_matrix)(destination, stride, K(transpose_view)(matrix), column_count, row_count, 1,
                   NULL);
}
