/* The forward pass, the backward pass and the gradient of one tile, while it is in cache. */

/* The `units` of a layer, as a layer of their own. */
CBP_KERNEL_INLINE cbp_layer K(slice_layer)(const cbp_layer *layer, cbp_range units)
{
    const cbp_int shift = units.first * (layer->units_in_lanes ? 1 : layer->stride);
    cbp_layer slice = *layer;
    slice.unit_count = units.count;
    slice.first_unit += units.first;
    slice.activation_offset += shift;
    slice.delta_offset += shift;
    slice.derivative_offset += shift;
    return slice;
}

CBP_KERNEL_INLINE cbp_range K(get_all_units)(const K(tile) *tile, cbp_int l)
{
    const cbp_range units = {0, tile->plan->layers[l].unit_count};
    return units;
}

CBP_KERNEL_INLINE void K(load_x)(const K(tile) *tile)
{
    K(load_rows)(K(get_x_buffer)(tile), tile->plan->tile.x_stride, &tile->request->x,
                 &tile->request->batch, tile->first_row, tile->row_count);
}

/* One partition's part of the sums of layer 0's `units`, for all rows of a shared tile. */
CBP_KERNEL void K(forward_k_partition)(const K(tile) *tile, cbp_int partition, cbp_range units)
{
    const cbp_plan *plan = tile->plan;
    const cbp_batch *batch = &tile->request->batch;
    const cbp_layer *layer = plan->layers;
    const cbp_int count = plan->schedule.k_partition_count;
    const cbp_int first = layer->input_count * partition / count & -CBP_GROUP_SIZE;
    const cbp_int end = partition + 1 < count
                            ? layer->input_count * (partition + 1) / count & -CBP_GROUP_SIZE
                            : layer->input_count;
    cbp_source x = tile->request->x;
    x.data += first * x.column_stride;
    x.column_count = end - first;
    if (x.mean) x.mean += first, x.factor += first;
    if (!plan->reads_x_in_place && !cbp_has_load_stage(plan))
        K(load_rows)(K(get_x_buffer)(tile) +
                         first * (cbp_is_row_major(&x) ? 1 : plan->tile.x_stride),
                     plan->tile.x_stride, &x, batch, 0, tile->row_count);
    K(schedule_prefetch)(&tile->gemm->prefetcher, &x, batch->row_count, batch->next_row_count);
    real *sums = tile->memory + plan->tile.k_partition_offset +
                 partition * plan->tile.k_partition_size +
                 units.first * (layer->units_in_lanes ? 1 : layer->stride);
    K(multiply_oriented)(sums, layer->stride, !layer->units_in_lanes,
                         K(slice_view)(K(view_inputs)(tile, 0), 0, first),
                         K(slice_view)(K(view_weights)(tile, layer), first, units.first),
                         tile->row_count, x.column_count, units.count, 0, tile->gemm);
}

/* Layer 0's sums, from its partitions in order. */
CBP_KERNEL void K(add_k_partitions)(const K(tile) *tile, real *sums)
{
    const cbp_plan *plan = tile->plan;
    const K(strips) strips = K(get_strips)(plan->layers, tile->row_count);
    const real *parts = K(get_matrix)(tile, plan->layers, plan->tile.k_partition_offset);
    for (cbp_int i = 0; i < strips.length; i += strips.step)
        for (cbp_int offset = i; offset < i + strips.count * strips.stride;
             offset += strips.stride) {
            vec sum = K(load)(parts + offset);
            for (cbp_int part = 1; part < plan->schedule.k_partition_count; part++)
                sum += K(load)(parts + part * plan->tile.k_partition_size + offset);
            K(store)(sums + offset, sum);
        }
}

/* The drop probability of hidden layer l. */
CBP_KERNEL_INLINE double K(get_dropout)(const K(tile) *tile, cbp_int l)
{
    return CBP_HAS_TRAINING && tile->request->dropout ? tile->request->dropout[l] : 0;
}

CBP_KERNEL_INLINE void K(drop_units)(const K(tile) *tile, cbp_int l, const cbp_layer *slice,
                                     real *values)
{
    if (K(get_dropout)(tile, l) > 0)
        K(apply_dropout)(values, slice, K(get_output_layer)(tile)->first_unit,
                         K(get_dropout)(tile, l), tile->request->dropout_key, tile->first_row,
                         tile->row_count);
}

/* sums = a_previous weights, for the units of `slice` in layer l. */
CBP_KERNEL_INLINE void K(multiply_inputs)(const K(tile) *tile, cbp_int l, const cbp_layer *slice,
                                          K(view) weights, real *sums)
{
    const cbp_request *request = tile->request;
    if (CBP_HAS_ALL_OPERATIONS && l == 0 && request->x.indices)
        K(multiply_sparse)(sums, slice->stride, &request->x, &request->batch, tile->first_row,
                           tile->row_count, weights.data, slice->unit_count);
    else if (cbp_uses_dot_product(slice->input_count, tile->plan->layers[l].unit_count))
        K(multiply_narrow)(sums, slice->stride, K(view_inputs)(tile, l), weights.data,
                           tile->row_count, slice->input_count, slice->unit_count, tile->gemm);
    else
        K(multiply_oriented)(sums, slice->stride, !slice->units_in_lanes, K(view_inputs)(tile, l),
                             weights, tile->row_count, slice->input_count, slice->unit_count, 0,
                             tile->gemm);
}

/* product = factor .* da / dz, for the units of `slice` in hidden layer l. Dropout changes
 * `factor`. */
CBP_KERNEL_INLINE void K(apply_derivative)(const K(tile) *tile, cbp_int l, const cbp_layer *slice,
                                           real *product, real *factor)
{
    K(drop_units)(tile, l, slice, factor);
    K(multiply_derivative)(tile->request->net.activations[l], product, factor,
                           K(get_matrix)(tile, slice, slice->derivative_offset),
                           (real)(1 - K(get_dropout)(tile, l)), slice, tile->row_count);
}

/* a = g([1 a_previous] Theta') for the `units` of layer l; in the last layer, the logits. Returns 0
 * or NaN, like K(activate). */
CBP_KERNEL real K(forward_layer)(const K(tile) *tile, cbp_int l, cbp_range units)
{
    const cbp_request *request = tile->request;
    const cbp_plan *plan = tile->plan;
    const cbp_layer *layer = &plan->layers[l];
    const int is_last = l == plan->layer_count - 1;
    const cbp_int first = units.first;
    const cbp_layer slice = K(slice_layer)(layer, units);
    const K(view) weights = K(slice_view)(K(view_weights)(tile, layer), 0, first);
    real *a = K(get_matrix)(tile, &slice, slice.activation_offset);
    if (CBP_HAS_TRAINING && l == 0 && plan->schedule.k_partition_count) {
        K(add_k_partitions)(tile, a);
    } else {
        if (l == 0 && !request->x.indices && !plan->reads_x_in_place &&
            !plan->schedule.splits_layers && !request->model)
            K(load_x)(tile);
        K(multiply_inputs)(tile, l, &slice, weights, a);
    }
    if (CBP_HAS_TRAINING && cbp_has_flag(request, CBP_SECOND_ORDER) &&
        cbp_needs_derivative_buffer(request, l))
        K(store_curvature)(request->net.activations[l],
                           K(get_matrix)(tile, layer, layer->curvature_offset), a, layer,
                           tile->theta + layer->theta_offset, tile->row_count);
    const real nonfinite_flag =
        K(activate)(is_last ? CBP_IDENTITY : request->net.activations[l], a,
                    K(get_matrix)(tile, &slice, slice.derivative_offset), &slice,
                    tile->theta + slice.theta_offset + first, tile->row_count);
    if (!is_last) K(drop_units)(tile, l, &slice, a);
    return nonfinite_flag;
}

/* delta = (delta_next Theta) .* g'(z) for the `units` of hidden layer l. */
CBP_KERNEL void K(backward_layer)(const K(tile) *tile, cbp_int l, cbp_range units)
{
    const cbp_layer *next = &tile->plan->layers[l + 1];
    const cbp_int first = units.first;
    const cbp_layer slice = K(slice_layer)(&tile->plan->layers[l], units);
    real *delta = K(get_matrix)(tile, &slice, slice.delta_offset);
    K(multiply_oriented)(delta, slice.stride, !slice.units_in_lanes,
                         K(view_matrix)(tile, next, next->delta_offset),
                         K(transpose_view)(K(slice_view)(K(view_weights)(tile, next), first, 0)),
                         tile->row_count, next->unit_count, slice.unit_count, 0, tile->gemm);
    K(apply_derivative)(tile, l, &slice, delta, delta);
}

/* Computes every layer, unless the forward stage has, and leaves the logits with rows in the lanes.
 * Returns 0 or NaN. */
CBP_KERNEL real K(run_forward_pass)(const K(tile) *tile)
{
    const cbp_plan *plan = tile->plan;
    const cbp_layer *output = K(get_output_layer)(tile);
    real nonfinite_flag = 0;
    for (cbp_int l = 0; !plan->schedule.splits_layers && l < plan->layer_count; l++)
        nonfinite_flag += K(forward_layer)(tile, l, K(get_all_units)(tile, l));
    K(gather_outputs)(tile, plan->tile.logits_offset, output->activation_offset);
    return nonfinite_flag;
}

/* Propagates the delta that replaced the logits to every layer that needs one, unless the backward
 * stage will. */
CBP_KERNEL void K(run_backward_pass)(const K(tile) *tile)
{
    const cbp_plan *plan = tile->plan;
    K(scatter_outputs)(tile, K(get_output_layer)(tile)->delta_offset, plan->tile.logits_offset);
    for (cbp_int l = plan->layer_count - 2;
         !plan->schedule.splits_layers && l >= tile->request->frozen.first_trainable_layer; l--)
        K(backward_layer)(tile, l, K(get_all_units)(tile, l));
}

/* The gradient inputs' deltas of `input_count` inputs from `first_input` on, for the units of
 * `slice`, oriented as in a partial sum. */
CBP_KERNEL void K(multiply_inputs_and_deltas)(const K(tile) *tile, const cbp_layer *slice,
                                              K(view) inputs, K(view) deltas, cbp_int first_input,
                                              cbp_int input_count, real *sum, cbp_int stride,
                                              int accumulate)
{
    K(multiply_oriented)(sum, stride, slice->inputs_in_lanes,
                         K(transpose_view)(K(slice_view)(inputs, 0, first_input)), deltas,
                         input_count, tile->row_count, slice->unit_count, accumulate, tile->gemm);
}

/* A long strip has several sums, which hides the latency of an addition. */
CBP_KERNEL_INLINE vec K(sum_strip)(const real *strip, K(strips) strips)
{
    const cbp_int span = CBP_INTERLEAVED_VECTORS * strips.step;
    vec total = K(splat)(0);
    cbp_int i = 0;
    if (strips.length >= 2 * span) {
        vec sums[CBP_INTERLEAVED_VECTORS];
        CBP_UNROLL
        for (int j = 0; j < CBP_INTERLEAVED_VECTORS; j++) sums[j] = K(splat)(0);
        for (; i + span <= strips.length; i += span) {
            CBP_UNROLL
            for (int j = 0; j < CBP_INTERLEAVED_VECTORS; j++)
                sums[j] += K(load)(strip + i + j * strips.step);
        }
        CBP_UNROLL
        for (int j = 0; j < CBP_INTERLEAVED_VECTORS; j++) total += sums[j];
    }
    for (; i < strips.length; i += strips.step) total += K(load)(strip + i);
    return total;
}

/* The sum of delta over the rows, in whole vectors. Lanes past the last row hold a delta of 0. */
CBP_KERNEL void K(compute_bias_gradient)(const K(tile) *tile, const cbp_layer *layer, real *sum,
                                         int accumulate)
{
    const K(strips) strips = K(get_strips)(layer, tile->row_count);
    const real *delta = K(get_matrix)(tile, layer, layer->delta_offset);
    if (!accumulate) memset(sum, 0, (size_t)cbp_round_up(layer->unit_count, LANES) * sizeof(real));
    for (cbp_int s = 0; s < strips.count; s++) {
        const vec total = K(sum_strip)(delta + s * strips.stride, strips);
        if (layer->units_in_lanes)
            K(store)(sum + s * LANES, K(load)(sum + s * LANES) + total);
        else
            sum[s] += K(sum_lanes)(total);
    }
}
