/* The outputs h, as rows x outputs. */

CBP_KERNEL_INLINE cbp_output_function K(get_output_function)(const K(tile) *tile)
{
    return K(loss_records)[tile->request->net.loss].output_function;
}

/* Replaces an [output][row] matrix of logits with h. Returns 0, or NaN if a value overflows. */
CBP_KERNEL real K(convert_logits)(const K(tile) *tile, real *logits)
{
    vec nonfinite_flag = K(splat)(0);
    for (cbp_int i = 0; i < tile->row_count; i += LANES) {
        const vec flag = K(apply_output_function)(K(get_output_function)(tile), logits + i,
                                                  K(get_output_layer)(tile)->unit_count,
                                                  tile->plan->tile.lane_stride);
        nonfinite_flag += K(select)(K(get_row_mask)(tile, i), flag, K(splat)(0));
    }
    return K(sum_lanes)(nonfinite_flag);
}

/* Runs the forward pass and replaces the logits with h. Returns 0, or NaN if a value is not finite.
 */
CBP_KERNEL real K(compute_outputs)(const K(tile) *tile)
{
    const real forward_flag = K(run_forward_pass)(tile);
    return forward_flag + K(convert_logits)(tile, K(get_logits)(tile));
}

/* Writes an [output][row] matrix to the tile's rows of a batch rows x outputs `result`. */
CBP_KERNEL_INLINE real *K(write_outputs)(const K(tile) *tile, void *result, const real *matrix)
{
    const cbp_int output_count = K(get_output_layer)(tile)->unit_count;
    real *rows = (real *)result + tile->first_row * output_count;
    K(copy_matrix)(rows, output_count, K(view_unit_major)(tile, matrix), tile->row_count,
                   output_count, 0, NULL);
    return rows;
}

/* K(multiply_output_jacobian) for whole [output][row] matrices. `weights` may be NULL. */
CBP_KERNEL void K(apply_output_jacobian)(const K(tile) *tile, real *product, const real *v,
                                         const real *h, const real *weights)
{
    for (cbp_int i = 0; i < tile->row_count; i += LANES)
        K(multiply_output_jacobian)(K(get_output_function)(tile), product + i, v + i, h + i,
                                    K(load_row_weights)(tile, weights, i),
                                    K(get_output_layer)(tile)->unit_count,
                                    tile->plan->tile.lane_stride);
}

/* Sets `delta` to dh_k / dz. */
CBP_KERNEL void K(seed_output_delta)(const K(tile) *tile, real *delta, const real *h, cbp_int k)
{
    K(set_one_hot)(tile, delta, K(get_output_layer)(tile)->unit_count, k);
    K(apply_output_jacobian)(tile, delta, delta, h, NULL);
}

/* Adds the output function's curvature term, from the last layer's tangents and tangent deltas. */
CBP_KERNEL void K(add_output_curvature_term)(const K(tile) *tile, real *delta, const real *h)
{
    for (cbp_int i = 0; i < tile->row_count; i += LANES)
        K(add_output_curvature)(
            K(get_output_function)(tile), delta + i, K(get_logit_tangent_deltas)(tile) + i,
            K(get_logit_tangents)(tile) + i, h + i, K(get_output_layer)(tile)->unit_count,
            tile->plan->tile.lane_stride);
}

CBP_KERNEL double K(count_forward_passes)(const cbp_net *net)
{
    (void)net;
    return 1;
}

CBP_KERNEL double K(process_outputs_tile)(void *task)
{
    const K(tile) *tile = &((K(task) *)task)->tile;
    const real nonfinite_flag = K(compute_outputs)(tile);
    K(write_outputs)(tile, tile->request->result, K(get_logits)(tile));
    return nonfinite_flag;
}

static const cbp_operation K(outputs_operation) = {
    "outputs", 0,   K(count_forward_passes), cbp_count_outputs, NULL, K(process_outputs_tile),
    NULL,      NULL};
