/* The second derivatives of the outputs with respect to the inputs, as outputs x inputs x inputs in
 * each row. */

CBP_KERNEL double K(count_input_hessian_passes)(const cbp_net *net)
{
    return 1.0 + (double)cbp_count_outputs(net) * (1.0 + 2.0 * net->sizes[0]);
}

CBP_KERNEL cbp_int K(count_input_hessian_columns)(const cbp_net *net)
{
    return cbp_multiply_saturating(K(count_jacobian_columns)(net), net->sizes[0]);
}

CBP_KERNEL void K(size_input_hessian_buffers)(cbp_int sizes[CBP_MAX_OPERATION_BUFFERS],
                                              const cbp_request *request, cbp_int row_count,
                                              cbp_int lane_stride)
{
    K(size_jacobian_buffers)(sizes, request, row_count, lane_stride);
    sizes[K(direction_buffer)] = request->net.sizes[0] * lane_stride;
}

/* Runs the tangent pass along scaled input j, and returns that direction. */
CBP_KERNEL K(view) K(propagate_input_direction)(const K(tile) *tile, cbp_int j)
{
    real *direction = K(get_buffer)(tile, K(direction_buffer));
    K(set_one_hot)(tile, direction, tile->request->net.sizes[0], j);
    K(run_tangent_pass)(tile, K(view_unit_major)(tile, direction));
    return K(view_unit_major)(tile, direction);
}

/* Given the tangents, and tangent deltas that were seeded from h's buffer, computes the deltas. */
CBP_KERNEL void K(differentiate_tangent_outputs)(const K(tile) *tile)
{
    K(compute_curvature_terms)(tile, 0);
    K(set_one_hot)(tile, K(get_logits)(tile), K(get_output_layer)(tile)->unit_count, -1);
    K(add_output_curvature_term)(tile, K(get_logits)(tile), K(get_buffer)(tile, K(output_buffer)));
    K(run_second_order_pass)(tile);
}

/* Row j of output k's Hessian is the gradient, with respect to the inputs, of dh_k / dx_j. */
CBP_KERNEL double K(process_input_hessian_tile)(void *task)
{
    const K(tile) *tile = &((K(task) *)task)->tile;
    const cbp_net *net = &tile->request->net;
    const double *factor = tile->request->x.factor;
    const cbp_int n = net->sizes[0], column_count = K(count_input_hessian_columns)(net);
    const real *h = K(get_buffer)(tile, K(output_buffer));
    real nonfinite_flag = K(store_outputs)(tile);
    for (cbp_int k = 0; k < cbp_count_outputs(net); k++) {
        real *hessian = K(get_result_rows)(tile, column_count) + k * n * n;
        K(seed_output_delta)(tile, K(get_logit_tangent_deltas)(tile), h, k);
        K(propagate_tangent_deltas)(tile, 0);
        for (cbp_int j = 0; j < n; j++) {
            K(propagate_input_direction)(tile, j);
            K(differentiate_tangent_outputs)(tile);
            nonfinite_flag +=
                K(write_input_deltas)(tile, hessian + j * n, column_count, factor ? factor[j] : 1);
        }
        /* The two triangles differ by rounding. */
        for (cbp_int row = 0; row < tile->row_count; row++, hessian += column_count)
            for (cbp_int i = 1; i < n; i++)
                for (cbp_int j = 0; j < i; j++) hessian[i * n + j] = hessian[j * n + i];
    }
    return nonfinite_flag;
}

static const cbp_operation K(input_hessian_operation) = {
    "input_hessian",
    CBP_BACKPROPAGATES | CBP_DIFFERENTIATES_INPUTS | CBP_PROPAGATES_TANGENTS | CBP_SECOND_ORDER,
    K(count_input_hessian_passes),
    K(count_input_hessian_columns),
    K(size_input_hessian_buffers),
    K(process_input_hessian_tile),
    NULL,
    NULL};
