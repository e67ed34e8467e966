/* A tile: some rows of a batch, and views of their matrices in each layer. */

typedef struct K(tile) {
    const cbp_request *request;
    const cbp_plan *plan;
    const real *theta;
    real *memory;
    cbp_int first_row, row_count; /* in the batch */
    cbp_int row_offset;           /* of these rows in `memory`: 0 unless the tile is shared */
    K(gemm_context) *gemm;
} K(tile);

/* The tile's rows in the [unit][row] matrix at `offset`. */
CBP_KERNEL_INLINE real *K(get_unit_major)(const K(tile) *tile, cbp_int offset)
{
    return tile->memory + offset + tile->row_offset;
}

/* Such a matrix, as rows x units. */
CBP_KERNEL_INLINE K(view) K(view_unit_major)(const K(tile) *tile, const real *matrix)
{
    return K(make_view)(matrix, 1, tile->plan->tile.lane_stride, NULL);
}

/* The tile's rows in the matrix at `offset`, which has the orientation of `layer`. */
CBP_KERNEL_INLINE real *K(get_matrix)(const K(tile) *tile, const cbp_layer *layer, cbp_int offset)
{
    return tile->memory + offset + tile->row_offset * (layer->units_in_lanes ? layer->stride : 1);
}

/* The same, as rows x units. */
CBP_KERNEL_INLINE K(view)
    K(view_matrix)(const K(tile) *tile, const cbp_layer *layer, cbp_int offset)
{
    const real *data = K(get_matrix)(tile, layer, offset),
               *limit = tile->memory + tile->plan->tile.size;
    return layer->units_in_lanes ? K(make_view)(data, layer->stride, 1, limit)
                                 : K(make_view)(data, 1, layer->stride, limit);
}

CBP_KERNEL_INLINE const cbp_layer *K(get_output_layer)(const K(tile) *tile)
{
    return &tile->plan->layers[tile->plan->layer_count - 1];
}

/* The logits as [output][row]. They are replaced with h, or with the last layer's delta. */
CBP_KERNEL_INLINE real *K(get_logits)(const K(tile) *tile)
{
    return K(get_unit_major)(tile, tile->plan->tile.logits_offset);
}

/* The same, as rows x outputs. */
CBP_KERNEL_INLINE K(view) K(view_logits)(const K(tile) *tile)
{
    return K(view_unit_major)(tile, K(get_logits)(tile));
}

/* Copies the last layer's matrix at `offset` to its [output][row] form, if that is another one. */
CBP_KERNEL_INLINE void K(gather_outputs)(const K(tile) *tile, cbp_int unit_major_offset,
                                         cbp_int offset)
{
    const cbp_layer *output = K(get_output_layer)(tile);
    if (output->units_in_lanes)
        K(copy_matrix)(K(get_unit_major)(tile, unit_major_offset), tile->plan->tile.lane_stride,
                       K(transpose_view)(K(view_matrix)(tile, output, offset)), output->unit_count,
                       tile->row_count, 1, NULL);
}

/* The inverse of K(gather_outputs). */
CBP_KERNEL_INLINE void K(scatter_outputs)(const K(tile) *tile, cbp_int offset,
                                          cbp_int unit_major_offset)
{
    const cbp_layer *output = K(get_output_layer)(tile);
    if (output->units_in_lanes)
        K(copy_matrix)(K(get_matrix)(tile, output, offset), output->stride,
                       K(view_unit_major)(tile, K(get_unit_major)(tile, unit_major_offset)),
                       tile->row_count, output->unit_count, 1, NULL);
}

/* Copies one [column][row] matrix to another. */
CBP_KERNEL void K(copy_columns)(const K(tile) *tile, real *destination, const real *source,
                                cbp_int column_count)
{
    K(copy_matrix)(destination, tile->plan->tile.lane_stride,
                   K(transpose_view)(K(view_unit_major)(tile, source)), column_count,
                   tile->row_count, 1, NULL);
}

/* The same, with one column per output. */
CBP_KERNEL_INLINE void K(copy_outputs)(const K(tile) *tile, real *destination, const real *source)
{
    K(copy_columns)(tile, destination, source, K(get_output_layer)(tile)->unit_count);
}

/* The loader's copy of X, if X cannot be read in place. */
CBP_KERNEL_INLINE real *K(get_x_buffer)(const K(tile) *tile)
{
    const cbp_tile_layout *layout = &tile->plan->tile;
    return tile->memory + layout->x_offset +
           tile->row_offset * (cbp_is_row_major(&tile->request->x) ? layout->x_stride : 1);
}

/* The inputs of layer l, as rows x inputs. */
CBP_KERNEL_INLINE K(view) K(view_inputs)(const K(tile) *tile, cbp_int l)
{
    const cbp_plan *plan = tile->plan;
    const cbp_source *x = &tile->request->x;
    if (l > 0)
        return K(view_matrix)(tile, &plan->layers[l - 1], plan->layers[l - 1].activation_offset);
    if (plan->reads_x_in_place)
        return K(view_source)(x, cbp_get_row_address(x, &tile->request->batch, tile->first_row));
    return cbp_is_row_major(x) ? K(make_view)(K(get_x_buffer)(tile), plan->tile.x_stride, 1, NULL)
                               : K(make_view)(K(get_x_buffer)(tile), 1, plan->tile.x_stride, NULL);
}

/* The weights of `layer` as inputs x units, read in place from theta or from its tangent. */
CBP_KERNEL_INLINE K(view)
    K(view_parameters)(const K(tile) *tile, const cbp_layer *layer, const real *theta)
{
    return K(make_view)(theta + layer->theta_offset + layer->unit_count, layer->unit_count, 1,
                        theta + tile->plan->param_count);
}

CBP_KERNEL_INLINE K(view) K(view_weights)(const K(tile) *tile, const cbp_layer *layer)
{
    return K(view_parameters)(tile, layer, tile->theta);
}

/* Which lanes of the vector that starts at `row` hold rows of the tile. */
CBP_KERNEL_INLINE K(mask) K(get_row_mask)(const K(tile) *tile, cbp_int row)
{
    return K(less)(K(lane_indices)(), K(splat)((real)(tile->row_count - row)));
}

/* The weights of those lanes: from `weights`, which is padded with zeros, or 1 if that is NULL. */
CBP_KERNEL_INLINE vec K(load_row_weights)(const K(tile) *tile, const real *weights, cbp_int row)
{
    return weights ? K(load)(weights + row)
                   : K(select)(K(get_row_mask)(tile, row), K(splat)(1), K(splat)(0));
}
