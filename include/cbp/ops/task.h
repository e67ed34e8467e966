/* The state that an operation's functions receive. */

typedef struct K(task) {
    K(tile) tile;
    const cbp_workspace *workspace;
    real *block_buffers; /* of the worker that runs the task */
    int worker_index;

    /* Unless all rows share one tile: the tile's shard, and its position in that. */
    cbp_int shard, tile_index;
    int is_last_tile;
} K(task);

/* The buffers that operations can ask for. Most are [column][row] matrices. */
typedef enum K(buffer) {
    K(target_buffer),        /* y, or the cotangents of h */
    K(weight_buffer),        /* one weight per row */
    K(target_weight_buffer), /* one per output */
    K(output_buffer),        /* h, where the logits are needed for something else */
    K(direction_buffer),     /* the tangents of the inputs */
    K(jacobian_buffer),      /* one row or column of y_jacobian */
    K(delta_buffer),         /* one value per output, while the logits hold others */
    K(residual_buffer),      /* the weighted residuals of all of y_jacobian */
    /* The others are [row][column]. */
    K(staging_buffer), /* the loader's */
    K(row_buffer)
} K(buffer);

CBP_KERNEL_INLINE real *K(get_buffer)(const K(tile) *tile, K(buffer) buffer)
{
    return K(get_unit_major)(tile, tile->plan->tile.buffer_offsets[buffer]);
}

/* The same for a [row][column] buffer. */
CBP_KERNEL_INLINE real *K(get_row_buffer)(const K(tile) *tile, K(buffer) buffer, cbp_int stride)
{
    return tile->memory + tile->plan->tile.buffer_offsets[buffer] + tile->row_offset * stride;
}

/* Loads the tile's rows of `source` into `buffer`, padded with zeros, and returns that. */
CBP_KERNEL real *K(load_buffer)(const K(tile) *tile, K(buffer) buffer, const cbp_source *source)
{
    real *values = K(get_buffer)(tile, buffer);
    K(load_columns)(
        values, tile->plan->tile.lane_stride,
        K(get_row_buffer)(tile, K(staging_buffer), cbp_count_target_columns(tile->request)), source,
        &tile->request->batch, tile->first_row, tile->row_count);
    return values;
}

/* Sets row `index` of a [column][row] matrix to 1, and its other `count` - 1 rows to 0. */
CBP_KERNEL void K(set_one_hot)(const K(tile) *tile, real *matrix, cbp_int count, cbp_int index)
{
    for (cbp_int j = 0; j < count; j++)
        for (cbp_int i = 0; i < tile->row_count; i += LANES)
            K(store)(matrix + j * tile->plan->tile.lane_stride + i, K(splat)((real)(j == index)));
}

/* The result for the tile's first row, where each row has `column_count` reals. */
CBP_KERNEL_INLINE real *K(get_result_rows)(const K(tile) *tile, cbp_int column_count)
{
    return (real *)tile->request->result + tile->first_row * column_count;
}
