/* The work item of each stage, and the instance's cbp_kernel. */

CBP_KERNEL void K(round_theta)(const K(task) *task, cbp_range range)
{
    K(convert)((real *)(void *)task->workspace->rounded_theta + range.first,
               (const double *)task->tile.request->theta + range.first, sizeof(double), range.count,
               CBP_F64);
}

/* Points the task at tile `tile_index` of its shard. Returns 0 if the shard has no such tile. */
CBP_KERNEL_INLINE int K(select_shard_tile)(K(task) *task, cbp_range shard_rows, cbp_int tile_index)
{
    const cbp_int tile_rows = task->tile.plan->schedule.tile_rows,
                  remaining = shard_rows.count - tile_index * tile_rows;
    task->tile_index = tile_index;
    task->is_last_tile = remaining <= tile_rows;
    task->tile.first_row = shard_rows.first + tile_index * tile_rows;
    task->tile.row_count = cbp_min(tile_rows, remaining);
    return remaining > 0;
}

CBP_KERNEL_INLINE cbp_range K(get_shard_rows)(const K(task) *task)
{
    return cbp_divide_range(task->tile.request->batch.row_count, task->shard,
                            task->tile.plan->schedule.shard_count);
}

CBP_KERNEL_INLINE void K(select_tile_memory)(K(task) *task, cbp_int index)
{
    task->tile.memory = (real *)(void *)task->workspace->tiles + index * task->tile.plan->tile.size;
}

/* Points the task at tile `index` of a round. Returns 0 if that is empty. */
CBP_KERNEL int K(select_round_tile)(K(task) *task, cbp_int round, cbp_int index)
{
    const cbp_int tiles_per_shard = task->tile.plan->schedule.tiles_per_shard;
    K(select_tile_memory)(task, index);
    task->shard = index / tiles_per_shard;
    return K(select_shard_tile)(task, K(get_shard_rows)(task),
                                round * tiles_per_shard + index % tiles_per_shard);
}

/* Prefetches the first tile that the same item will read in the next job. */
CBP_KERNEL_INLINE void K(prefetch_next_batch)(const K(tile) *tile, cbp_range rows)
{
    const cbp_batch *batch = &tile->request->batch;
    if (batch->next_row_count && !tile->plan->schedule.k_partition_count)
        K(schedule_prefetch)(&tile->gemm->prefetcher, &tile->request->x,
                             batch->row_count + rows.first,
                             cbp_min(cbp_min(tile->plan->schedule.tile_rows, rows.count),
                                     batch->next_row_count - rows.first));
}

/* The outputs stage's tile function. */
CBP_KERNEL double K(prepare_loss_callback)(void *task)
{
    const K(tile) *tile = &((K(task) *)task)->tile;
    const real nonfinite_flag = K(compute_outputs)(tile);
    K(write_outputs)(tile, tile->request->loss_callback->values, K(get_logits)(tile));
    return nonfinite_flag;
}

/* Calls `process_tile` for each tile of a shard, and returns the sum of the results. */
CBP_KERNEL double K(process_shard)(K(task) *task, double (*process_tile)(void *task),
                                   cbp_worker *worker)
{
    K(tile) *tile = &task->tile;
    const cbp_schedule *schedule = &tile->plan->schedule;
    const cbp_range rows = K(get_shard_rows)(task);
    double loss = 0;
    for (cbp_int index = 0; K(select_shard_tile)(task, rows, index); index++) {
        if (cbp_should_abort(worker, (double)tile->row_count * schedule->row_cycles)) break;
        const cbp_int next_row = tile->first_row + tile->row_count;
        K(select_tile_memory)(task, tile->request->loss_callback
                                        ? task->shard * schedule->tiles_per_shard + index
                                        : worker->index);
        if (task->is_last_tile)
            K(prefetch_next_batch)(tile, rows);
        else
            K(schedule_prefetch)(&tile->gemm->prefetcher, &tile->request->x, next_row,
                                 cbp_min(schedule->tile_rows, rows.first + rows.count - next_row));
        loss += process_tile(task);
    }
    return loss;
}

/* Runs an item of a stage that divides tiles. Returns 0, or NaN if a value is not finite. */
CBP_KERNEL double K(process_tile_part)(K(task) *task, const cbp_phase *phase, cbp_int item,
                                       cbp_worker *worker)
{
    K(tile) *tile = &task->tile;
    const cbp_schedule *schedule = &tile->plan->schedule;
    const cbp_int l = phase->layer_index, part_count = phase->row_parts * phase->unit_parts;
    cbp_int row_part = item, unit_part = 0;
    if (schedule->uses_rounds) {
        if (!K(select_round_tile)(task, phase->round, item / part_count)) return 0;
        row_part %= part_count;
    }
    if (phase->unit_parts > 1)
        unit_part = row_part % phase->unit_parts, row_part /= phase->unit_parts;
    const cbp_range rows = cbp_divide_range(tile->row_count, row_part, phase->row_parts);
    const cbp_range units =
        cbp_divide_range(tile->plan->layers[l].unit_count, unit_part, phase->unit_parts);
    if (!rows.count) return 0;
    tile->first_row += rows.first;
    tile->row_offset = rows.first;
    tile->row_count = rows.count;

    if (phase->stage == CBP_STAGE_FORWARD) return K(forward_layer)(tile, l, units);
    if (CBP_HAS_TRAINING && phase->stage == CBP_STAGE_BACKWARD) K(backward_layer)(tile, l, units);
    if (phase->stage == CBP_STAGE_LOAD) K(load_x)(tile);
    if (phase->stage != CBP_STAGE_ROWS ||
        cbp_should_abort(worker, (double)rows.count * schedule->row_cycles))
        return 0;
    if (schedule->shares_tile) K(prefetch_next_batch)(tile, rows);
    return tile->request->operation->process_tile(task);
}

/* Adds a round's tiles of one shard, in order, to one patch of its partial sum. The first patch
 * also adds their losses. */
CBP_KERNEL void K(accumulate_round)(K(task) *task, const cbp_phase *phase, cbp_int item)
{
    const cbp_plan *plan = task->tile.plan;
    const cbp_operation *operation = task->tile.request->operation;
    const cbp_int patch_count = phase->item_count / plan->schedule.shard_count,
                  tile_count = plan->schedule.tiles_per_shard;
    const cbp_int shard = item / patch_count, index = item % patch_count;
    const cbp_layer *layer = &plan->layers[plan->layer_count - 1];
    while (layer->first_patch > index) layer--;
    const cbp_int position = index - layer->first_patch;
    const cbp_patch patch = {layer - plan->layers, position / layer->unit_parts, layer->input_parts,
                             position % layer->unit_parts, layer->unit_parts};
    double *loss = &task->workspace->shard_losses[shard];
    if (index == 0 && phase->round == 0) *loss = 0;
    for (cbp_int i = 0;
         i < tile_count && K(select_round_tile)(task, phase->round, shard * tile_count + i); i++) {
        if (index == 0)
            *loss += K(sum_row_losses)(K(get_row_losses)(&task->tile), task->tile.row_count);
        if (operation->accumulate_patch) operation->accumulate_patch(task, &patch);
    }
}

/* Completes the item's blocks. Each large layer is divided equally, like its k partitions. A block
 * of a small layer belongs to the item whose share of theta contains its midpoint. */
CBP_KERNEL void K(process_blocks)(K(task) *task, cbp_int item, cbp_int item_count)
{
    const cbp_plan *plan = task->tile.plan;
    const cbp_operation *operation = task->tile.request->operation;
    for (cbp_int l = 0; l < plan->layer_count; l++) {
        const cbp_layer *layer = &plan->layers[l];
        const int is_large =
            layer->input_count >= CBP_MIN_BLOCKS_PER_WORKER * item_count * layer->block_inputs;
        const cbp_int share = cbp_ceil_div(is_large ? (layer->input_count + 1) * layer->unit_count
                                                    : plan->param_count,
                                           item_count);
        cbp_int index = layer->first_block, count = 1;
        for (cbp_int first = -1; first < layer->input_count; first += count, index++) {
            if (first >= 0) count = cbp_min(layer->block_inputs, layer->input_count - first);
            const cbp_block block = {l, first, count,
                                     layer->theta_offset + (first + 1) * layer->unit_count,
                                     count * layer->unit_count};
            const cbp_int midpoint =
                block.offset + block.size / 2 - (is_large ? layer->theta_offset : 0);
            if (midpoint < item * share || midpoint >= (item + 1) * share) continue;
            task->workspace->block_squares[index] =
                first >= 0 ? K(sum_squares)(task->tile.theta + block.offset, block.size) : 0;
            if (operation->finish_block) operation->finish_block(task, &block);
        }
    }
}

CBP_KERNEL void K(run_item)(const cbp_job *job, const cbp_phase *phase, cbp_int item,
                            cbp_worker *worker)
{
    const cbp_request *request = &job->request;
    const cbp_plan *plan = &job->plan;
    const cbp_workspace *workspace = &job->workspace;
    real *panel = (real *)(void *)(workspace->scratch + worker->index * workspace->scratch_bytes);
    const void *theta = workspace->rounded_theta ? workspace->rounded_theta : request->theta;
    K(gemm_context) gemm;
    K(init_gemm_context)(&gemm, panel, request->overrides.skip_zeros, &request->batch,
                         plan->schedule.prefetch_rate);
    K(task) task = {{request, plan, (const real *)theta, (real *)(void *)workspace->tiles, 0,
                     request->batch.row_count, 0, &gemm},
                    workspace,
                    panel + CBP_PANEL_BYTES / sizeof(real),
                    worker->index,
                    item,
                    0,
                    0};

    double loss = 0;
    if (CBP_HAS_TRAINING && phase->stage == CBP_STAGE_ROUND_THETA)
        K(round_theta)(&task, cbp_divide_range(plan->param_count, item, phase->item_count));
    else if (CBP_HAS_TRAINING && phase->stage == CBP_STAGE_K_PARTITIONS)
        K(forward_k_partition)(&task.tile, item / phase->unit_parts,
                               cbp_divide_range(plan->layers[0].unit_count,
                                                item % phase->unit_parts, phase->unit_parts));
    else if (CBP_HAS_TRAINING && phase->stage == CBP_STAGE_ACCUMULATE)
        K(accumulate_round)(&task, phase, item);
    else if (CBP_HAS_ALL_OPERATIONS && phase->stage == CBP_STAGE_MATRIX)
        K(add_matrix_patch)(&task, item);
    else if (CBP_HAS_TRAINING && phase->stage == CBP_STAGE_WEIGHTS)
        K(process_blocks)(&task, item, phase->item_count);
    else if (CBP_HAS_ALL_OPERATIONS && phase->stage == CBP_STAGE_OUTPUTS)
        loss = K(process_shard)(&task, K(prepare_loss_callback), worker);
    else if (cbp_divides_tiles(&plan->schedule))
        loss = K(process_tile_part)(&task, phase, item, worker);
    else
        loss = workspace->shard_losses[item] =
            K(process_shard)(&task, request->operation->process_tile, worker);
    if (loss != loss) cbp_add_counter(&worker->team->nonfinite_count, 1);
}

#define CBP_ADDRESS(id, name) CBP_HAS_OPERATION(id) ? &K(name##_operation) : NULL,
static const cbp_kernel K(kernel) = {CBP_REAL_TYPE,
                                     LANES,
                                     K(activation_records),
                                     sizeof K(activation_records) / sizeof(cbp_activation_record),
                                     K(loss_records),
                                     sizeof K(loss_records) / sizeof(cbp_loss_record),
                                     {CBP_EACH_OPERATION(CBP_ADDRESS)},
                                     K(run_item),
                                     K(is_within),
                                     CBP_HAS_ALL_OPERATIONS ? K(update_and_multiply_symmetric)
                                                            : NULL};
#undef CBP_ADDRESS
