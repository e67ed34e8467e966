/* The vector-Jacobian products: the gradient of sum(y .* h) with respect to theta, or to each row
 * of x. The request's y is the cotangent. */

/* Returns 0, or NaN if a value of the forward pass is not finite. */
CBP_KERNEL real K(backpropagate_cotangents)(const K(tile) *tile)
{
    const real nonfinite_flag = K(compute_outputs)(tile);
    const real *cotangents = K(load_buffer)(tile, K(target_buffer), &tile->request->y);
    K(apply_output_jacobian)(tile, K(get_logits)(tile), cotangents, K(get_logits)(tile), NULL);
    K(run_backward_pass)(tile);
    return nonfinite_flag;
}

CBP_KERNEL double K(process_vjp_theta_tile)(void *state)
{
    const K(task) *task = (const K(task) *)state;
    const real nonfinite_flag = K(backpropagate_cotangents)(&task->tile);
    memset(K(get_row_losses)(&task->tile), 0,
           (size_t)cbp_round_up(task->tile.row_count, LANES) * sizeof(double));
    K(accumulate_tile)(task, 0);
    return nonfinite_flag;
}

CBP_DEFINE_GRADIENT_OPERATION(vjp_theta, 0, count_training_passes, size_target_buffers);

CBP_KERNEL cbp_int K(count_inputs)(const cbp_net *net) { return net->sizes[0]; }

CBP_KERNEL void K(size_vjp_x_buffers)(cbp_int sizes[CBP_MAX_OPERATION_BUFFERS],
                                      const cbp_request *request, cbp_int row_count,
                                      cbp_int lane_stride)
{
    K(size_target_buffers)(sizes, request, row_count, lane_stride);
    sizes[K(row_buffer)] = row_count * K(pad_row)(request->net.sizes[0]);
}

CBP_KERNEL double K(process_vjp_x_tile)(void *task)
{
    const K(tile) *tile = &((K(task) *)task)->tile;
    const cbp_int input_count = tile->request->net.sizes[0];
    const real nonfinite_flag = K(backpropagate_cotangents)(tile);
    return nonfinite_flag +
           K(write_input_deltas)(tile, K(get_result_rows)(tile, input_count), input_count, 1);
}

static const cbp_operation K(vjp_x_operation) = {"vjp_x",
                                                 CBP_BACKPROPAGATES | CBP_DIFFERENTIATES_INPUTS,
                                                 K(count_training_passes),
                                                 K(count_inputs),
                                                 K(size_vjp_x_buffers),
                                                 K(process_vjp_x_tile),
                                                 NULL,
                                                 NULL};

/* Both products, from one forward and one backward pass. */
CBP_KERNEL double K(process_vjp_both_tile)(void *task)
{
    const K(tile) *tile = &((K(task) *)task)->tile;
    const cbp_int input_count = tile->request->net.sizes[0];
    const double nonfinite_flag = K(process_vjp_theta_tile)(task);
    return nonfinite_flag + K(write_input_deltas)(tile,
                                                  (real *)tile->request->input_result +
                                                      tile->first_row * input_count,
                                                  input_count, 1);
}

CBP_DEFINE_GRADIENT_OPERATION(vjp_both, CBP_DIFFERENTIATES_INPUTS, count_training_passes,
                              size_vjp_x_buffers);
