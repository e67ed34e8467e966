/* The derivatives of the outputs with respect to the inputs, as outputs x inputs in each row. */

CBP_KERNEL_INLINE cbp_int K(pad_row)(cbp_int count)
{
    return cbp_pad_stride(count, CBP_CACHE_LINE / sizeof(real));
}

CBP_KERNEL double K(count_jacobian_passes)(const cbp_net *net)
{
    return 1.0 + (double)cbp_count_outputs(net);
}

CBP_KERNEL cbp_int K(count_jacobian_columns)(const cbp_net *net)
{
    return cbp_multiply_saturating(cbp_count_outputs(net), net->sizes[0]);
}

CBP_KERNEL void K(size_jacobian_buffers)(cbp_int sizes[CBP_MAX_OPERATION_BUFFERS],
                                         const cbp_request *request, cbp_int row_count,
                                         cbp_int lane_stride)
{
    sizes[K(output_buffer)] = cbp_count_outputs(&request->net) * lane_stride;
    sizes[K(row_buffer)] = row_count * K(pad_row)(request->net.sizes[0]);
}

/* Runs the forward pass and keeps h in its buffer. Returns 0, or NaN if a value is not finite. */
CBP_KERNEL real K(store_outputs)(const K(tile) *tile)
{
    const real nonfinite_flag = K(compute_outputs)(tile);
    K(copy_outputs)(tile, K(get_buffer)(tile, K(output_buffer)), K(get_logits)(tile));
    return nonfinite_flag;
}

/* Continues a backward pass to the inputs, in their unscaled units, and writes them to rows that
 * are `result_stride` apart. `scale` multiplies the inputs' scaling factors, if there are any.
 * Returns 0, or NaN if a value is not finite. */
CBP_KERNEL real K(write_input_deltas)(const K(tile) *tile, real *result, cbp_int result_stride,
                                      double scale)
{
    const cbp_layer *first = tile->plan->layers;
    const double *factor = tile->request->x.factor;
    const cbp_int input_count = first->input_count, stride = K(pad_row)(input_count);
    real *row = K(get_row_buffer)(tile, K(row_buffer), stride);
    vec nonfinite_flag = K(splat)(0);
    K(multiply)(row, stride, K(view_matrix)(tile, first, first->delta_offset),
                K(transpose_view)(K(view_weights)(tile, first)), tile->row_count, first->unit_count,
                input_count, 0, tile->gemm);
    for (cbp_int i = 0; i < tile->row_count; i++, row += stride, result += result_stride) {
        for (cbp_int j = 0; factor && j < input_count; j++)
            row[j] = (real)(row[j] * factor[j] * scale);
        for (cbp_int j = 0; j < input_count; j += LANES) {
            const vec derivative = K(load_up_to)(row + j, input_count - j);
            nonfinite_flag += derivative * 0;
            K(store_up_to)(result + j, derivative, input_count - j);
        }
    }
    return K(sum_lanes)(nonfinite_flag);
}

/* One backward pass per output. */
CBP_KERNEL double K(process_jacobian_tile)(void *task)
{
    const K(tile) *tile = &((K(task) *)task)->tile;
    const cbp_net *net = &tile->request->net;
    const cbp_int column_count = K(count_jacobian_columns)(net);
    real nonfinite_flag = K(store_outputs)(tile);
    for (cbp_int k = 0; k < cbp_count_outputs(net); k++) {
        K(seed_output_delta)(tile, K(get_logits)(tile), K(get_buffer)(tile, K(output_buffer)), k);
        K(run_backward_pass)(tile);
        nonfinite_flag += K(write_input_deltas)(
            tile, K(get_result_rows)(tile, column_count) + k * net->sizes[0], column_count, 1);
    }
    return nonfinite_flag;
}

static const cbp_operation K(jacobian_operation) = {"jacobian",
                                                    CBP_BACKPROPAGATES | CBP_DIFFERENTIATES_INPUTS,
                                                    K(count_jacobian_passes),
                                                    K(count_jacobian_columns),
                                                    K(size_jacobian_buffers),
                                                    K(process_jacobian_tile),
                                                    NULL,
                                                    NULL};
