/* The Jacobian-vector product: the derivative of h along the request's tangents, as rows x outputs.
 */

/* The forward pass, and a product with each of the two tangents. */
CBP_KERNEL double K(count_jvp_passes)(const cbp_net *net)
{
    (void)net;
    return 3;
}

CBP_KERNEL_INLINE int K(should_load_x_tangent)(const cbp_request *request)
{
    return request->x_tangent &&
           !cbp_can_read_in_place(request->x_tangent, &request->batch, CBP_REAL_TYPE);
}

CBP_KERNEL void K(size_jvp_buffers)(cbp_int sizes[CBP_MAX_OPERATION_BUFFERS],
                                    const cbp_request *request, cbp_int row_count,
                                    cbp_int lane_stride)
{
    if (!K(should_load_x_tangent)(request)) return;
    if (cbp_is_row_major(request->x_tangent))
        sizes[K(row_buffer)] = row_count * K(pad_row)(request->net.sizes[0]);
    else
        sizes[K(direction_buffer)] = request->net.sizes[0] * lane_stride;
}

CBP_KERNEL K(view) K(load_x_tangent)(const K(tile) *tile)
{
    const cbp_source *source = tile->request->x_tangent;
    const cbp_batch *batch = &tile->request->batch;
    if (!source) return K(make_zero_tangent)();
    if (!K(should_load_x_tangent)(tile->request))
        return K(view_source)(source, cbp_get_row_address(source, batch, tile->first_row));
    const int is_row_major = cbp_is_row_major(source);
    const cbp_int stride =
        is_row_major ? K(pad_row)(source->column_count) : tile->plan->tile.lane_stride;
    real *buffer = is_row_major ? K(get_row_buffer)(tile, K(row_buffer), stride)
                                : K(get_buffer)(tile, K(direction_buffer));
    K(load_rows)(buffer, stride, source, batch, tile->first_row, tile->row_count);
    return is_row_major ? K(make_view)(buffer, stride, 1, NULL) : K(view_unit_major)(tile, buffer);
}

CBP_KERNEL double K(process_jvp_tile)(void *task)
{
    const K(tile) *tile = &((K(task) *)task)->tile;
    const real nonfinite_flag = K(compute_outputs)(tile);
    real *tangents = K(get_logit_tangents)(tile);
    K(run_tangent_pass)(tile, K(load_x_tangent)(tile));
    K(apply_output_jacobian)(tile, tangents, tangents, K(get_logits)(tile), NULL);
    return nonfinite_flag +
           K(check_finite)(K(write_outputs)(tile, tile->request->result, tangents),
                           tile->row_count * K(get_output_layer)(tile)->unit_count);
}

static const cbp_operation K(jvp_operation) = {"jvp",
                                               CBP_BACKPROPAGATES | CBP_PROPAGATES_TANGENTS,
                                               K(count_jvp_passes),
                                               cbp_count_outputs,
                                               K(size_jvp_buffers),
                                               K(process_jvp_tile),
                                               NULL,
                                               NULL};
