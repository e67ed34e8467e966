/* The cost and gradient of a fit to y_jacobian as well as y, for a dense X.
 *
 * The Jacobian dh / dx is visited in slices: by output or, if that takes fewer passes, by input. A
 * slice by output comes from the tangent deltas, and its weighted residuals are then the inputs'
 * tangents. A slice by input comes from the tangents, and its residuals then seed the tangent
 * deltas. Either way, nn/second_order.h gives the gradient. */

CBP_KERNEL_INLINE int K(slices_by_output)(const cbp_net *net)
{
    return cbp_count_outputs(net) <= net->sizes[0];
}

CBP_KERNEL_INLINE cbp_int K(count_slices)(const cbp_net *net)
{
    return cbp_min(cbp_count_outputs(net), net->sizes[0]);
}

CBP_KERNEL_INLINE cbp_int K(get_slice_length)(const cbp_net *net)
{
    return cbp_max(cbp_count_outputs(net), net->sizes[0]);
}

CBP_KERNEL double K(count_derivative_passes)(const cbp_net *net)
{
    return K(count_training_passes)(net) + 3.0 * (double)K(count_slices)(net);
}

CBP_KERNEL void K(size_derivative_buffers)(cbp_int sizes[CBP_MAX_OPERATION_BUFFERS],
                                           const cbp_request *request, cbp_int row_count,
                                           cbp_int lane_stride)
{
    const cbp_net *net = &request->net;
    K(size_target_buffers)(sizes, request, row_count, lane_stride);
    sizes[K(output_buffer)] = cbp_count_outputs(net) * lane_stride;
    sizes[K(direction_buffer)] = net->sizes[0] * lane_stride;
    sizes[K(jacobian_buffer)] = sizes[K(staging_buffer)] = K(get_slice_length)(net) * lane_stride;
}

/* How one element of y_jacobian enters the cost. */
typedef struct K(jacobian_element) {
    double target_factor, weight; /* both for the network's scaled inputs and outputs */
} K(jacobian_element);

CBP_KERNEL_INLINE K(jacobian_element)
    K(get_jacobian_element)(const cbp_request *request, cbp_int output, cbp_int input)
{
    const double x_factor = request->x.factor ? request->x.factor[input] : 1;
    const K(jacobian_element) element = {
        (request->y.factor ? request->y.factor[output] : 1) / x_factor,
        request->jacobian_weights[output * request->net.sizes[0] + input] * x_factor * x_factor};
    return element;
}

/* Loads a slice of y_jacobian into its buffer, and returns whether any of its values is known. */
CBP_KERNEL int K(load_jacobian_slice)(const K(tile) *tile, cbp_int slice)
{
    const cbp_net *net = &tile->request->net;
    const int by_output = K(slices_by_output)(net);
    cbp_source source = *tile->request->y_jacobian;
    source.data += slice * source.column_stride * (by_output ? net->sizes[0] : 1);
    source.column_stride *= by_output ? 1 : net->sizes[0];
    source.column_count = K(get_slice_length)(net);
    const real *targets = K(load_buffer)(tile, K(jacobian_buffer), &source);
    for (cbp_int j = 0; j < source.column_count; j++, targets += tile->plan->tile.lane_stride)
        for (cbp_int i = 0; i < tile->row_count; i++)
            if (targets[i] == targets[i]) return 1;
    return 0;
}

/* The weights of one element in the vector of rows that starts at `row`: 0 if `target` is NaN. */
CBP_KERNEL_INLINE vec K(load_jacobian_weights)(const K(tile) *tile, vec target, real weight,
                                               cbp_int row)
{
    const real *row_weights =
        tile->request->weight.data ? K(get_buffer)(tile, K(weight_buffer)) : NULL;
    return K(select)(K(equal)(target, target), K(load_row_weights)(tile, row_weights, row) * weight,
                     K(splat)(0));
}

/* Replaces a slice of dh / dx with its weighted residuals, and returns their loss. */
CBP_KERNEL double K(compute_slice_residuals)(const K(tile) *tile, cbp_int slice, real *values)
{
    const cbp_request *request = tile->request;
    const int by_output = K(slices_by_output)(&request->net);
    const real *targets = K(get_buffer)(tile, K(jacobian_buffer));
    double loss = 0;
    for (cbp_int j = 0; j < K(get_slice_length)(&request->net); j++) {
        const K(jacobian_element) element =
            K(get_jacobian_element)(request, by_output ? slice : j, by_output ? j : slice);
        const cbp_int offset = j * tile->plan->tile.lane_stride;
        vec squares = K(splat)(0);
        for (cbp_int i = 0; i < tile->row_count; i += LANES) {
            const vec target = K(load)(targets + offset + i);
            const vec weight = K(load_jacobian_weights)(tile, target, (real)element.weight, i);
            const vec error =
                K(select)(K(equal)(weight, K(splat)(0)), K(splat)(0),
                          K(load)(values + offset + i) - target * (real)element.target_factor);
            squares = K(fma)(weight * error, error, squares);
            K(store)(values + offset + i, weight * error);
        }
        loss += K(sum_lanes)(squares);
    }
    return loss / 2;
}

/* Computes the slice of dh / dx of one output, in the direction buffer, and returns that. */
CBP_KERNEL real *K(compute_output_slice)(const K(tile) *tile, cbp_int output)
{
    const cbp_layer *first = tile->plan->layers;
    real *values = K(get_buffer)(tile, K(direction_buffer));
    K(seed_output_delta)(tile, K(get_logit_tangent_deltas)(tile),
                         K(get_buffer)(tile, K(output_buffer)), output);
    K(propagate_tangent_deltas)(tile, 0);
    K(multiply)(values, tile->plan->tile.lane_stride, K(view_weights)(tile, first),
                K(transpose_view)(K(view_tangent_deltas)(tile, first)), first->input_count,
                first->unit_count, tile->row_count, 0, tile->gemm);
    return values;
}

/* The same for one input, in place of the last layer's tangent deltas. */
CBP_KERNEL real *K(compute_input_slice)(const K(tile) *tile, cbp_int input)
{
    real *values = K(get_logit_tangent_deltas)(tile);
    K(propagate_input_direction)(tile, input);
    K(apply_output_jacobian)(tile, values, K(get_logit_tangents)(tile),
                             K(get_buffer)(tile, K(output_buffer)), NULL);
    return values;
}

/* Completes the passes of a slice whose values are now residuals, and adds up its terms. */
CBP_KERNEL void K(backpropagate_slice)(const K(task) *task, real *residuals, int is_first_slice)
{
    const K(tile) *tile = &task->tile;
    const K(view) x_tangent = K(view_unit_major)(tile, K(get_buffer)(tile, K(direction_buffer)));
    const real *h = K(get_buffer)(tile, K(output_buffer));
    if (K(slices_by_output)(&tile->request->net)) {
        K(run_tangent_pass)(tile, x_tangent);
    } else {
        K(apply_output_jacobian)(tile, residuals, residuals, h, NULL);
        K(propagate_tangent_deltas)(tile, tile->request->frozen.first_trainable_layer);
    }
    K(add_output_curvature_term)(tile, K(get_logits)(tile), h);
    K(compute_curvature_terms)(tile, !is_first_slice);
    for (cbp_int l = 0; l < tile->plan->layer_count; l++) {
        const cbp_layer *layer = &tile->plan->layers[l];
        const cbp_range inputs = {0, layer->input_count};
        if (cbp_get_frozen_state(tile->request, l) != CBP_FROZEN)
            K(add_tangent_gradient)(tile, l, x_tangent, inputs, K(get_all_units)(tile, l),
                                    K(get_partial)(task, task->shard) + layer->weight_sum_offset,
                                    layer->sum_stride,
                                    !is_first_slice || K(count_summed_tiles)(task) > 0);
    }
}

CBP_KERNEL_INLINE real *K(compute_slice)(const K(tile) *tile, cbp_int slice)
{
    return K(slices_by_output)(&tile->request->net) ? K(compute_output_slice)(tile, slice)
                                                    : K(compute_input_slice)(tile, slice);
}

/* As K(ensure_forward_pass), and leaves h in its buffer too. */
CBP_KERNEL real K(ensure_outputs)(const K(tile) *tile)
{
    real *h = K(get_buffer)(tile, K(output_buffer));
    const real nonfinite_flag = K(ensure_forward_pass)(tile);
    K(copy_outputs)(tile, h, K(get_logits)(tile));
    if (!tile->request->loss_callback) K(convert_logits)(tile, h);
    return nonfinite_flag;
}

/* Completes the gradient of a tile that may have had slices with known values. */
CBP_KERNEL void K(finish_derivative_tile)(const K(task) *task, int has_slices)
{
    if (has_slices)
        K(run_second_order_pass)(&task->tile);
    else
        K(run_backward_pass)(&task->tile);
    K(accumulate_tile)(task, has_slices);
}

CBP_KERNEL double K(process_derivative_gradient_tile)(void *state)
{
    const K(task) *task = (const K(task) *)state;
    const K(tile) *tile = &task->tile;
    const cbp_request *request = tile->request;
    const int sums_gradient = cbp_has_flag(request, CBP_SUMS_GRADIENT);
    double loss = K(ensure_outputs)(tile);
    loss += K(evaluate_tile_loss)(tile);

    int has_slices = 0;
    for (cbp_int slice = 0; slice < K(count_slices)(&request->net); slice++) {
        if (!K(load_jacobian_slice)(tile, slice)) continue;
        real *values = K(compute_slice)(tile, slice);
        loss += K(compute_slice_residuals)(tile, slice, values);
        if (sums_gradient) K(backpropagate_slice)(task, values, !has_slices);
        has_slices = 1;
    }
    if (sums_gradient) K(finish_derivative_tile)(task, has_slices);
    return loss;
}

#define CBP_DERIVATIVE_FLAGS (CBP_PROPAGATES_TANGENTS | CBP_SECOND_ORDER | CBP_NEEDS_PRIVATE_TILES)
CBP_DEFINE_GRADIENT_OPERATION(derivative_gradient, CBP_DERIVATIVE_FLAGS, count_derivative_passes,
                              size_derivative_buffers);

static const cbp_operation K(derivative_cost_operation) = {"derivative_cost",
                                                           CBP_COMPUTES_COST | CBP_BACKPROPAGATES |
                                                               CBP_DERIVATIVE_FLAGS,
                                                           K(count_derivative_passes),
                                                           NULL,
                                                           K(size_derivative_buffers),
                                                           K(process_derivative_gradient_tile),
                                                           NULL,
                                                           NULL};
