/* The cost at theta, and the gradient that it would have with the Jacobian of base_theta: the
 * residuals are those of theta, and the backward passes those of base_theta. Levenberg-Marquardt's
 * corrections need it. */

CBP_KERNEL double K(count_chord_passes)(const cbp_net *net)
{
    return K(count_training_passes)(net) + 1;
}

CBP_KERNEL void K(size_chord_buffers)(cbp_int sizes[CBP_MAX_OPERATION_BUFFERS],
                                      const cbp_request *request, cbp_int row_count,
                                      cbp_int lane_stride)
{
    K(size_target_buffers)(sizes, request, row_count, lane_stride);
    sizes[K(delta_buffer)] = cbp_count_outputs(&request->net) * lane_stride;
    if (!request->y_jacobian) return;
    K(size_derivative_buffers)(sizes, request, row_count, lane_stride);
    sizes[K(residual_buffer)] = K(count_jacobian_columns)(&request->net) * lane_stride;
}

CBP_KERNEL double K(process_chord_tile)(void *state)
{
    K(task) task = *(const K(task) *)state;
    const K(tile) *tile = &task.tile;
    const cbp_request *request = tile->request;
    const cbp_int slice_count = request->y_jacobian ? K(count_slices)(&request->net) : 0;
    const cbp_int length = K(get_slice_length)(&request->net),
                  size = length * tile->plan->tile.lane_stride;
    real *residuals = K(get_buffer)(tile, K(residual_buffer)),
         *delta = K(get_buffer)(tile, K(delta_buffer));
    real (*const run_forward)(const K(tile) *) =
        slice_count ? K(ensure_outputs) : K(run_forward_pass);

    double loss = run_forward(tile);
    loss += K(evaluate_tile_loss)(tile);
    K(copy_outputs)(tile, delta, K(get_logits)(tile));
    for (cbp_int slice = 0; slice < slice_count; slice++) {
        if (!K(load_jacobian_slice)(tile, slice)) continue;
        real *values = K(compute_slice)(tile, slice);
        loss += K(compute_slice_residuals)(tile, slice, values);
        K(copy_columns)(tile, residuals + slice * size, values, length);
    }

    task.tile.theta = (const real *)request->base_theta;
    loss += run_forward(tile);
    K(copy_outputs)(tile, K(get_logits)(tile), delta);
    int has_slices = 0;
    for (cbp_int slice = 0; slice < slice_count; slice++) {
        if (!K(load_jacobian_slice)(tile, slice)) continue;
        real *values = K(compute_slice)(tile, slice);
        K(copy_columns)(tile, values, residuals + slice * size, length);
        K(backpropagate_slice)(&task, values, !has_slices);
        has_slices = 1;
    }
    K(finish_derivative_tile)(&task, has_slices);
    return loss;
}

CBP_DEFINE_GRADIENT_OPERATION(chord, CBP_NEEDS_PRIVATE_TILES, count_chord_passes,
                              size_chord_buffers);

CBP_KERNEL double K(process_derivative_chord_tile)(void *task)
{
    return K(process_chord_tile)(task);
}

CBP_DEFINE_GRADIENT_OPERATION(derivative_chord, CBP_DERIVATIVE_FLAGS, count_derivative_passes,
                              size_chord_buffers);
