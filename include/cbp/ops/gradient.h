/* The cost and its gradient, which is written out or used for an optimizer step.
 *
 * Each shard adds its tiles' gradients to a partial sum, and the weights stage adds the partial
 * sums in order. With a shared tile, the weights stage computes each block from the tile instead.
 */

CBP_KERNEL_INLINE real *K(get_partial)(const K(task) *task, cbp_int shard)
{
    return (real *)(void *)task->workspace->partials + shard * task->tile.plan->partial_size;
}

/* For a sparse X: whether each input has a sum in the shard's partial sum. */
CBP_KERNEL_INLINE char *K(get_input_flags)(const K(task) *task, cbp_int shard)
{
    return (char *)(K(get_partial)(task, shard) + task->tile.plan->sum_count);
}

/* Moves `count` float32 sums to float64 before they have enough terms to lose precision, and back
 * after the shard's last tile. */
CBP_KERNEL void K(flush_sums)(const K(task) *task, real *__restrict sums, cbp_int count,
                              int is_first_flush)
{
    const cbp_plan *plan = task->tile.plan;
    const cbp_int owner = cbp_flushes_by_shard(&plan->schedule) ? task->shard : task->worker_index;
    double *__restrict totals = task->workspace->flushed_sums + owner * plan->partial_size +
                                (sums - K(get_partial)(task, task->shard));
    if (is_first_flush) memset(totals, 0, (size_t)count * sizeof(double));
    for (cbp_int i = 0; i < count; i++) totals[i] += sums[i];
    if (task->is_last_tile) K(convert)(sums, totals, sizeof(double), count, CBP_F64);
}

/* The first layer's part of K(accumulate_gradient_patch), for a sparse X. */
CBP_KERNEL void K(accumulate_sparse_inputs)(const K(task) *task, cbp_range inputs, int accumulate)
{
    const K(tile) *tile = &task->tile;
    const cbp_layer *layer = tile->plan->layers;
    real *sums = K(get_partial)(task, task->shard) + layer->weight_sum_offset;
    char *input_flags = K(get_input_flags)(task, task->shard);
    if (!accumulate) {
        /* A flush reads the sum of every input, so all must be initialized. */
        const int flushes = tile->plan->schedule.flushes_sums;
        if (flushes)
            memset(sums + inputs.first * layer->unit_count, 0,
                   (size_t)(inputs.count * layer->unit_count) * sizeof(real));
        memset(input_flags + inputs.first, flushes, (size_t)inputs.count);
    }
    K(multiply_sparse_transposed)(sums, input_flags, &tile->request->x, &tile->request->batch,
                                  tile->first_row, tile->row_count,
                                  K(get_matrix)(tile, layer, layer->delta_offset), layer->stride,
                                  layer->unit_count, inputs.first, inputs.first + inputs.count);
}

/* The gradient of some weights of dense layer l, oriented as in a partial sum. */
CBP_KERNEL void K(compute_weight_gradient)(const K(tile) *tile, cbp_int l, cbp_range inputs,
                                           cbp_range units, real *sum, cbp_int stride,
                                           int accumulate)
{
    const cbp_layer slice = K(slice_layer)(&tile->plan->layers[l], units);
    K(multiply_inputs_and_deltas)(tile, &slice, K(view_inputs)(tile, l),
                                  K(view_matrix)(tile, &slice, slice.delta_offset), inputs.first,
                                  inputs.count, sum, stride, accumulate);
    if (tile->request->theta_tangent && cbp_has_flag(tile->request, CBP_SECOND_ORDER))
        K(add_tangent_gradient)(tile, l, K(make_zero_tangent)(), inputs, units, sum, stride, 1);
}

/* The tiles that add up between flushes, or 0 if there are none. */
CBP_KERNEL_INLINE cbp_int K(get_flush_period)(const K(task) *task)
{
    const cbp_schedule *schedule = &task->tile.plan->schedule;
    return schedule->flushes_sums ? cbp_ceil_div(CBP_FLUSH_ROWS, schedule->tile_rows) : 0;
}

/* The earlier tiles whose terms the shard's partial sum holds. */
CBP_KERNEL_INLINE cbp_int K(count_summed_tiles)(const K(task) *task)
{
    const cbp_int period = K(get_flush_period)(task);
    return period ? task->tile_index % period : task->tile_index;
}

/* If `has_weight_terms`, this tile has already added to the sums of the non-bias weights. */
CBP_KERNEL void K(add_to_partial)(const K(task) *task, const cbp_patch *patch, int has_weight_terms)
{
    const K(tile) *tile = &task->tile;
    const cbp_int l = patch->layer_index;
    if (cbp_get_frozen_state(tile->request, l) == CBP_FROZEN) return;
    const cbp_layer *layer = &tile->plan->layers[l];
    const cbp_range inputs =
        cbp_divide_range(layer->input_count, patch->input_part, patch->input_parts);
    const cbp_range units =
        cbp_divide_range(layer->unit_count, patch->unit_part, patch->unit_parts);
    const cbp_range lines = layer->inputs_in_lanes ? units : inputs,
                    span = layer->inputs_in_lanes ? inputs : units;
    const cbp_layer slice = K(slice_layer)(layer, units);
    real *biases = K(get_partial)(task, task->shard) + layer->bias_sum_offset + units.first;
    real *weights = K(get_partial)(task, task->shard) + layer->weight_sum_offset +
                    lines.first * layer->sum_stride + span.first;

    const cbp_int period = K(get_flush_period)(task), position = K(count_summed_tiles)(task);
    if (patch->input_part == 0) K(compute_bias_gradient)(tile, &slice, biases, position > 0);
    if (l == 0 && tile->request->x.indices)
        K(accumulate_sparse_inputs)(task, inputs, position > 0);
    else
        K(compute_weight_gradient)(tile, l, inputs, units, weights, layer->sum_stride,
                                   position > 0 || has_weight_terms);

    const int is_first_flush = task->tile_index < period;
    if (!period || (task->is_last_tile ? is_first_flush : position < period - 1)) return;
    if (patch->input_part == 0) K(flush_sums)(task, biases, units.count, is_first_flush);
    for (cbp_int i = 0; i < lines.count; i++)
        K(flush_sums)(task, weights + i * layer->sum_stride, span.count, is_first_flush);
}

CBP_KERNEL void K(accumulate_gradient_patch)(void *task, const cbp_patch *patch)
{
    K(add_to_partial)((const K(task) *)task, patch, 0);
}

/* After the backward pass: adds the whole tile to the partial sum, unless a later stage will. */
CBP_KERNEL void K(accumulate_tile)(const K(task) *task, int has_weight_terms)
{
    if (cbp_divides_tiles(&task->tile.plan->schedule)) return;
    for (cbp_int l = task->tile.plan->layer_count - 1; l >= 0; l--) {
        const cbp_patch layer = {l, 0, 1, 0, 1};
        K(add_to_partial)(task, &layer, has_weight_terms);
    }
}

CBP_KERNEL double K(process_gradient_tile)(void *state)
{
    const K(task) *task = (const K(task) *)state;
    const double loss = K(process_cost_tile)(state);
    K(run_backward_pass)(&task->tile);
    K(accumulate_tile)(task, 0);
    return loss;
}

/* A batch may have fewer rows than it was planned for, which leaves some shards empty. */
CBP_KERNEL_INLINE int K(is_shard_empty)(const K(task) *task, cbp_int shard)
{
    const cbp_int row_count = task->tile.request->batch.row_count,
                  shard_count = task->tile.plan->schedule.shard_count;
    return row_count < shard_count * CBP_GROUP_SIZE &&
           !cbp_divide_range(row_count, shard, shard_count).count;
}

/* Adds, in shard order, the `row_count` x `length` matrix at `offset` in each partial sum. */
CBP_KERNEL void K(reduce_partials)(real *sum, cbp_int sum_stride, const K(task) *task,
                                   cbp_int offset, cbp_int stride, cbp_int row_count,
                                   cbp_int length)
{
    for (cbp_int shard = 0; shard < task->tile.plan->schedule.shard_count; shard++) {
        if (K(is_shard_empty)(task, shard)) continue;
        const real *partial = K(get_partial)(task, shard) + offset;
        for (cbp_int row = 0; row < row_count; row++)
            for (cbp_int i = 0; i < length; i += LANES) {
                real *destination = sum + row * sum_stride + i;
                const vec term = K(load)(partial + row * stride + i);
                K(store)(destination, shard ? K(load)(destination) + term : term);
            }
    }
}

/* The same for a block of layer 0 with a sparse X. */
CBP_KERNEL void K(reduce_sparse_partials)(real *sum, const K(task) *task, const cbp_block *block)
{
    const cbp_plan *plan = task->tile.plan;
    const cbp_int unit_count = plan->layers[0].unit_count, input_count = block->input_count;
    memset(sum, 0, (size_t)block->size * sizeof(real));
    for (cbp_int shard = 0; shard < plan->schedule.shard_count; shard++) {
        if (K(is_shard_empty)(task, shard)) continue;
        const real *partial = K(get_partial)(task, shard) + plan->layers[0].weight_sum_offset +
                              block->first_input * unit_count;
        const char *input_flags = K(get_input_flags)(task, shard) + block->first_input;
        for (cbp_int i = 0; i < input_count; i++)
            if (input_flags[i])
                K(add_scaled_row)(sum + i * unit_count, 1, partial + i * unit_count, unit_count, 1);
    }
}

/* Returns the block's unscaled gradient in theta's order, in one of the two block buffers. */
CBP_KERNEL real *K(compute_block_gradient)(const K(task) *task, const cbp_block *block)
{
    const K(tile) *tile = &task->tile;
    const cbp_layer *layer = &tile->plan->layers[block->layer_index];
    const cbp_int first = block->first_input, count = block->input_count;
    const int shares_tile = tile->plan->schedule.shares_tile;
    real *sum = task->block_buffers;
    if (first < 0) {
        if (shares_tile)
            K(compute_bias_gradient)(tile, layer, sum, 0);
        else
            K(reduce_partials)(sum, 0, task, layer->bias_sum_offset, 0, 1, layer->unit_count);
        return sum;
    }
    if (block->layer_index == 0 && tile->request->x.indices) {
        K(reduce_sparse_partials)(sum, task, block);
        return sum;
    }
    const int is_transposed = layer->inputs_in_lanes;
    const cbp_range inputs = {first, count};
    const cbp_int length = is_transposed ? count : layer->unit_count,
                  stride = cbp_round_up(length, LANES);
    if (shares_tile)
        K(compute_weight_gradient)(tile, block->layer_index, inputs,
                                   K(get_all_units)(tile, block->layer_index), sum, stride, 0);
    else
        K(reduce_partials)(sum, stride, task,
                           layer->weight_sum_offset +
                               first * (is_transposed ? 1 : layer->sum_stride),
                           layer->sum_stride, is_transposed ? layer->unit_count : count, length);
    if (is_transposed ? layer->unit_count == 1 : stride == length) return sum;

    real *contiguous = sum + tile->plan->block_size;
    K(copy_matrix)(contiguous, layer->unit_count,
                   is_transposed ? K(make_view)(sum, 1, stride, NULL)
                                 : K(make_view)(sum, stride, 1, NULL),
                   count, layer->unit_count, 0, NULL);
    return contiguous;
}

/* K(finish_gradient_block) in a layer with frozen weights. */
CBP_KERNEL void K(finish_frozen_block)(const K(task) *task, const cbp_block *block)
{
    const cbp_request *request = task->tile.request;
    const unsigned char *mask = request->frozen.mask + block->offset;
    const int updates = request->update.method != CBP_NO_UPDATE;
    if (cbp_get_frozen_state(request, block->layer_index) == CBP_PARTLY_FROZEN) {
        real *sum = K(compute_block_gradient)(task, block);
        real *saved =
            task->block_buffers + (sum == task->block_buffers ? task->tile.plan->block_size : 0);
        real *weights = (real *)(uintptr_t)task->tile.theta + block->offset;
        if (updates) K(copy_row)(saved, weights, block->size, 0);
        K(apply_gradient)(request, block, task->tile.theta, sum);
        real *moment = (real *)request->update.first_moment;
        for (cbp_int i = 0; updates && i < block->size; i++)
            if (mask[i]) weights[i] = saved[i], moment[block->offset + i] = 0;
    }
    for (cbp_int i = 0; !updates && i < block->size; i++) {
        if (!mask[i]) continue;
        if (request->has_float64_parameters)
            ((double *)request->result)[block->offset + i] = 0;
        else
            ((real *)request->result)[block->offset + i] = 0;
    }
}

CBP_KERNEL void K(finish_gradient_block)(void *state, const cbp_block *block)
{
    const K(task) *task = (const K(task) *)state;
    if (cbp_get_frozen_state(task->tile.request, block->layer_index) != CBP_TRAINABLE)
        K(finish_frozen_block)(task, block);
    else
        K(apply_gradient)(task->tile.request, block, task->tile.theta,
                          K(compute_block_gradient)(task, block));
}

/* The descriptor of an operation that leaves deltas in a tile and sums their gradient. */
#define CBP_DEFINE_GRADIENT_OPERATION(name, flags, count_passes, size_buffers)                     \
    static const cbp_operation K(name##_operation) = {#name,                                       \
                                                      CBP_COMPUTES_COST | CBP_BACKPROPAGATES |     \
                                                          CBP_SUMS_GRADIENT | (flags),             \
                                                      K(count_passes),                             \
                                                      NULL,                                        \
                                                      K(size_buffers),                             \
                                                      K(process_##name##_tile),                    \
                                                      K(accumulate_gradient_patch),                \
                                                      K(finish_gradient_block)}

CBP_DEFINE_GRADIENT_OPERATION(gradient, 0, count_training_passes, size_target_buffers);
