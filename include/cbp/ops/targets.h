/* A tile's targets and weights, and what the loss makes of them. */

typedef struct K(targets) {
    real *y;
    int y_is_labels;
    /* The outputs are one group with the rows' weights, which may be NULL, or else each output is
     * a group with weights of its own. */
    const real *weights;
    cbp_int group_count, group_size;
} K(targets);

CBP_KERNEL void K(size_target_buffers)(cbp_int sizes[CBP_MAX_OPERATION_BUFFERS],
                                       const cbp_request *request, cbp_int row_count,
                                       cbp_int lane_stride)
{
    (void)row_count;
    sizes[K(target_buffer)] = sizes[K(staging_buffer)] =
        cbp_count_target_columns(request) * lane_stride;
    sizes[K(target_weight_buffer)] = request->target_weight ? sizes[K(target_buffer)] : 0;
    sizes[K(weight_buffer)] = lane_stride;
}

/* The rows' weights, or NULL if they are all 1. */
CBP_KERNEL_INLINE const real *K(load_weights)(const K(tile) *tile)
{
    const cbp_source *weight = &tile->request->weight;
    return weight->data ? K(load_buffer)(tile, K(weight_buffer), weight) : NULL;
}

/* The softmax loss couples the outputs but is linear in y, so its targets absorb their weights. */
CBP_KERNEL void K(apply_target_weights)(const K(tile) *tile, K(targets) *targets)
{
    const cbp_int stride = tile->plan->tile.lane_stride, output_count = targets->group_size;
    const int is_coupled = K(get_output_function)(tile) == CBP_OUTPUT_SOFTMAX;
    real *weights = K(load_buffer)(tile, K(target_weight_buffer), tile->request->target_weight);
    for (cbp_int i = 0; i < tile->row_count; i += LANES) {
        const K(outputs) outputs = {NULL,
                                    targets->y + i,
                                    output_count,
                                    stride,
                                    targets->y_is_labels,
                                    0,
                                    K(load_row_weights)(tile, targets->weights, i)};
        for (cbp_int k = output_count - 1; k >= 0;
             k--) { /* class indices are where output 0 will be */
            const vec y = K(load_target)(&outputs, k), weight = K(load)(weights + k * stride + i);
            K(store)(targets->y + k * stride + i, is_coupled ? K(weigh)(weight, y) : y);
            K(store)(weights + k * stride + i, weight * outputs.weight);
        }
    }
    targets->y_is_labels = 0;
    if (is_coupled) return;
    targets->weights = weights;
    targets->group_count = output_count;
    targets->group_size = 1;
}

CBP_KERNEL_INLINE K(targets) K(load_targets)(const K(tile) *tile)
{
    const cbp_request *request = tile->request;
    K(targets) targets = {K(load_buffer)(tile, K(target_buffer), &request->y), request->y_is_labels,
                          K(load_weights)(tile), 1, K(get_output_layer)(tile)->unit_count};
    if (request->target_weight) K(apply_target_weights)(tile, &targets);
    return targets;
}

/* One group of outputs, for the vector of rows that starts at `row`. */
CBP_KERNEL_INLINE K(outputs)
    K(select_outputs)(const K(tile) *tile, const K(targets) *targets, cbp_int group, cbp_int row)
{
    const cbp_int stride = tile->plan->tile.lane_stride, offset = group * stride + row;
    const K(outputs) outputs = {K(get_logits)(tile) + offset,
                                targets->y + offset,
                                targets->group_size,
                                stride,
                                targets->y_is_labels,
                                (real)tile->request->net.loss_parameter,
                                K(load_row_weights)(tile, targets->weights, offset)};
    return outputs;
}

CBP_KERNEL_INLINE double *K(get_row_losses)(const K(tile) *tile)
{
    return (double *)(void *)(tile->memory + tile->plan->tile.row_loss_offset) + tile->row_offset;
}

/* Replaces the logits with the last layer's delta, and stores each row's weighted loss. */
CBP_KERNEL void K(compute_loss)(const K(tile) *tile, const K(targets) *targets)
{
    double *row_losses = K(get_row_losses)(tile);
    for (cbp_int i = 0; i < tile->row_count; i += LANES) {
        vec loss = K(splat)(0);
        real losses[LANES];
        for (cbp_int group = 0; group < targets->group_count; group++) {
            const K(outputs) outputs = K(select_outputs)(tile, targets, group, i);
            loss += K(evaluate_loss)(tile->request->net.loss, &outputs);
        }
        K(store)(losses, loss);
        for (int lane = 0; lane < LANES; lane++) row_losses[i + lane] = losses[lane];
    }
}

/* The same from the results of the loss callback, where h has replaced the logits. */
CBP_KERNEL void K(read_callback_loss)(const K(tile) *tile)
{
    const cbp_loss_callback *callback = tile->request->loss_callback;
    const cbp_int output_count = K(get_output_layer)(tile)->unit_count;
    const real *weights = K(load_weights)(tile),
               *values = (const real *)callback->values + tile->first_row * output_count;
    real *derivatives = K(get_buffer)(tile, K(target_buffer));
    double *row_losses = K(get_row_losses)(tile);
    K(copy_matrix)(derivatives, tile->plan->tile.lane_stride,
                   K(make_view)(values, 1, output_count, NULL), output_count, tile->row_count, 1,
                   NULL);
    K(apply_output_jacobian)(tile, K(get_logits)(tile), derivatives, K(get_logits)(tile), weights);
    for (cbp_int i = 0; i < cbp_round_up(tile->row_count, LANES); i++) {
        const double weight = weights ? weights[i] : i < tile->row_count;
        row_losses[i] = weight == 0 ? 0 : weight * callback->losses[tile->first_row + i];
    }
}
