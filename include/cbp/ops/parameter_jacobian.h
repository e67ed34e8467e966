/* The derivatives of the outputs with respect to theta, as outputs x parameters in each row, for a
 * dense X. */

CBP_KERNEL double K(count_parameter_jacobian_passes)(const cbp_net *net)
{
    return 1.0 + (double)cbp_count_outputs(net) * (1 + CBP_STORE_PASSES);
}

CBP_KERNEL cbp_int K(count_parameter_jacobian_columns)(const cbp_net *net)
{
    return cbp_multiply_saturating(cbp_count_outputs(net), (cbp_int)cbp_count_params(net));
}

CBP_KERNEL cbp_int K(get_widest_row)(const cbp_net *net)
{
    cbp_int width = 0;
    for (int l = 1; l < net->n_layers; l++) width = cbp_max(width, net->sizes[l]);
    return K(pad_row)(width);
}

CBP_KERNEL void K(size_parameter_jacobian_buffers)(cbp_int sizes[CBP_MAX_OPERATION_BUFFERS],
                                                   const cbp_request *request, cbp_int row_count,
                                                   cbp_int lane_stride)
{
    sizes[K(output_buffer)] = cbp_count_outputs(&request->net) * lane_stride;
    sizes[K(row_buffer)] = row_count * K(get_widest_row)(&request->net);
}

/* Writes each row's gradient [1 a_previous]' delta of layer l. Returns 0, or NaN if a value is not
 * finite. */
CBP_KERNEL real K(write_row_gradients)(const K(tile) *tile, cbp_int l, real *result,
                                       cbp_int result_stride)
{
    const cbp_layer *layer = &tile->plan->layers[l];
    const cbp_int stride = K(get_widest_row)(&tile->request->net), unit_count = layer->unit_count;
    const cbp_int size = (layer->input_count + 1) * unit_count;
    const K(view) inputs = K(view_inputs)(tile, l);
    real *delta = K(get_row_buffer)(tile, K(row_buffer), stride);
    K(uvec) nonfinite_flag = K(to_bits)(K(splat)(0));
    K(copy_matrix)(delta, stride, K(view_matrix)(tile, layer, layer->delta_offset), tile->row_count,
                   unit_count, 1, NULL);
    for (cbp_int i = 0; i < tile->row_count; i++, delta += stride, result += result_stride)
        for (cbp_int j = -1, offset = 0; j < layer->input_count; j++, offset += unit_count) {
            const real input = j < 0 ? 1 : *K(slice_view)(inputs, i, j).data;
            /* What a vector spills past the units, the next inputs overwrite. */
            for (cbp_int unit = 0; unit < unit_count; unit += LANES) {
                const vec product = K(load)(delta + unit) * input;
                nonfinite_flag |= K(to_bits)(product * 0);
                K(store_up_to)(result + offset + unit, product, size - offset - unit);
            }
        }
    return K(sum_lanes)(K(from_bits)(nonfinite_flag));
}

CBP_KERNEL double K(process_parameter_jacobian_tile)(void *task)
{
    const K(tile) *tile = &((K(task) *)task)->tile;
    const cbp_plan *plan = tile->plan;
    const cbp_int output_count = K(get_output_layer)(tile)->unit_count,
                  column_count = output_count * plan->param_count;
    real nonfinite_flag = K(store_outputs)(tile);
    for (cbp_int k = 0; k < output_count; k++) {
        real *result = K(get_result_rows)(tile, column_count) + k * plan->param_count;
        K(seed_output_delta)(tile, K(get_logits)(tile), K(get_buffer)(tile, K(output_buffer)), k);
        K(run_backward_pass)(tile);
        for (cbp_int l = 0; l < plan->layer_count; l++)
            nonfinite_flag += K(write_row_gradients)(tile, l, result + plan->layers[l].theta_offset,
                                                     column_count);
    }
    return nonfinite_flag;
}

static const cbp_operation K(parameter_jacobian_operation) = {"parameter_jacobian",
                                                              CBP_BACKPROPAGATES |
                                                                  CBP_DIFFERENTIATES_INPUTS,
                                                              K(count_parameter_jacobian_passes),
                                                              K(count_parameter_jacobian_columns),
                                                              K(size_parameter_jacobian_buffers),
                                                              K(process_parameter_jacobian_tile),
                                                              NULL,
                                                              NULL};
