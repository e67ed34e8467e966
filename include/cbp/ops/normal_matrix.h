/* The normal matrix J'J, from the result of the factors operation. J itself never exists.
 *
 * The element for weights (i, u) of layer l and (j, v) of layer m is the sum over the examples of
 *
 *     (a_l[i] a_m[j]) * (the sum over the outputs of delta_l[u] delta_m[v]).
 *
 * So a block is the product of a matrix of input pairs with one of unit pairs, and its cost does
 * not grow with the outputs. Within one layer both factors are symmetric, which halves each.
 *
 * The matrix has a row and a column for each weight of the layers that are not frozen, in the order
 * of theta. Only the upper triangle, in row-major order, is updated. The factors must be followed
 * by one vector of readable memory. */

/* Pairs with the same first element and consecutive second ones. */
typedef struct K(pair_run) {
    cbp_int position, count; /* in the patch */
    cbp_int first, second;
} K(pair_run);

/* The first element of the second layer that is paired with element `first`. */
CBP_KERNEL_INLINE cbp_int K(get_first_partner)(const cbp_pairs *pairs, cbp_int first)
{
    return pairs->layer_indices[0] == pairs->layer_indices[1] ? first : 0;
}

/* Lists the runs of pairs->range, and returns their number. */
CBP_KERNEL cbp_int K(list_pair_runs)(K(pair_run) *runs, const cbp_pairs *pairs)
{
    cbp_int run_count = 0, position = -pairs->range.first;
    for (cbp_int first = 0; position < pairs->range.count; first++) {
        const cbp_int partner = K(get_first_partner)(pairs, first), start = cbp_max(position, 0);
        const cbp_int end = position + pairs->counts[1] - partner;
        const K(pair_run) run = {start, cbp_min(end, pairs->range.count) - start, first,
                                 partner + start - position};
        if (run.count > 0) runs[run_count++] = run;
        position = end;
    }
    return run_count;
}

/* One operand of a patch's product. */
typedef struct K(pair_matrix) {
    const cbp_pairs *pairs;
    cbp_int offsets[2];          /* of the two layers in a row of factors */
    cbp_int set_count, set_size; /* the products of this many sets are added */
    real *values;                /* [row][pair], with a spare vector in each row */
    cbp_int stride, run_count;
    K(pair_run) runs[CBP_MAX_PATCH_SIDE];
} K(pair_matrix);

/* What a vector spills past its run, the next run overwrites. */
CBP_KERNEL K(view) K(fill_pair_matrix)(const K(pair_matrix) *matrix, const real *factors,
                                       cbp_int factor_stride, cbp_int row_count)
{
    const cbp_int stride = matrix->stride, end = matrix->set_count * matrix->set_size,
                  set_size = matrix->set_size;
    for (const K(pair_run) *run = matrix->runs; run < matrix->runs + matrix->run_count; run++)
        for (cbp_int j = 0; j < run->count; j += LANES) {
            const real *first = factors + matrix->offsets[0] + run->first;
            const real *second = factors + matrix->offsets[1] + run->second + j;
            real *pair = matrix->values + run->position + j;
            if (end == set_size) {
                for (cbp_int i = 0; i < row_count; i++)
                    K(store)(pair + i * stride,
                             K(load)(second + i * factor_stride) * first[i * factor_stride]);
                continue;
            }
            for (cbp_int i = 0; i < row_count;
                 i++, first += factor_stride, second += factor_stride) {
                vec sum = K(splat)(0);
                for (cbp_int set = 0; set < end; set += set_size)
                    sum = K(fma)(K(load)(second + set), K(splat)(first[set]), sum);
                K(store)(pair + i * stride, sum);
            }
        }
    return K(make_view)(matrix->values, stride, 1, matrix->values + row_count * stride);
}

/* The index in the normal matrix of layer l's first weight. */
CBP_KERNEL cbp_int K(get_matrix_offset)(const K(tile) *tile, cbp_int l)
{
    cbp_int offset = 0;
    for (cbp_int m = 0; m < l; m++)
        if (cbp_get_frozen_state(tile->request, m) != CBP_FROZEN)
            offset += (tile->plan->layers[m].input_count + 1) * tile->plan->layers[m].unit_count;
    return offset;
}

/* Adds a patch's `sums`, input pairs x unit pairs, to the elements that each of them stands for. */
CBP_KERNEL void K(scatter_patch)(const K(tile) *tile, const K(pair_matrix) *inputs,
                                 const K(pair_matrix) *units, K(view) sums)
{
    const cbp_int l = inputs->pairs->layer_indices[0], m = inputs->pairs->layer_indices[1];
    const cbp_int l_offset = K(get_matrix_offset)(tile, l),
                  m_offset = K(get_matrix_offset)(tile, m);
    const cbp_int l_units = tile->plan->layers[l].unit_count,
                  m_units = tile->plan->layers[m].unit_count;
    const cbp_int size = K(get_matrix_offset)(tile, tile->plan->layer_count);
    /* The distances between the elements of consecutive weights of l, of m, and of each unit. */
    const cbp_int l_step = l <= m ? size : 1, m_step = l <= m ? 1 : size;
    const cbp_int first_step = units->pairs->layer_indices[0] == l ? l_step : m_step,
                  second_step = l_step + m_step - first_step;
    for (const K(pair_run) *run = inputs->runs; run < inputs->runs + inputs->run_count; run++)
        for (cbp_int j = run->second; j < run->second + run->count; j++) {
            real *block = (real *)tile->request->normal_matrix +
                          (l_offset + run->first * l_units) * l_step +
                          (m_offset + j * m_units) * m_step;
            const real *row = sums.data + (run->position + j - run->second) * sums.row_stride;
            const int is_mirrored = l == m && j != run->first;
            for (const K(pair_run) *unit = units->runs; unit < units->runs + units->run_count;
                 unit++)
                for (cbp_int u = unit->first, v = unit->second; v < unit->second + unit->count;
                     v++) {
                    const real sum = row[(unit->position + v - unit->second) * sums.column_stride];
                    block[u * first_step + v * second_step] += sum;
                    if (is_mirrored && u != v) block[v * first_step + u * second_step] += sum;
                }
        }
}

/* Adds all rows of the batch, in order, to one patch. */
CBP_KERNEL void K(add_matrix_patch)(const K(task) *task, cbp_int index)
{
    const K(tile) *tile = &task->tile;
    const cbp_plan *plan = tile->plan;
    const cbp_net *net = &tile->request->net;
    const cbp_int factor_stride = K(count_factors_columns)(net),
                  row_count = tile->request->batch.row_count;
    cbp_matrix_patch patch;
    K(pair_matrix) inputs, units;
    cbp_find_matrix_patch(plan, tile->request, index, &patch);
    inputs.pairs = &patch.inputs, units.pairs = &patch.units;
    inputs.set_count = 1, units.set_count = cbp_count_outputs(net);
    inputs.set_size = units.set_size = cbp_count_units(net);
    for (int i = 0; i < 2; i++) {
        inputs.offsets[i] = K(get_input_set_offset)(plan, patch.inputs.layer_indices[i]);
        units.offsets[i] =
            K(get_input_set_size)(net) + plan->layers[patch.units.layer_indices[i]].first_unit;
    }
    inputs.stride = K(pad_row)(patch.inputs.range.count + LANES),
    units.stride = K(pad_row)(patch.units.range.count + LANES);
    inputs.values = task->block_buffers + plan->block_size;
    units.values = inputs.values + CBP_MATRIX_CHUNK_ROWS * inputs.stride;
    inputs.run_count = K(list_pair_runs)(inputs.runs, inputs.pairs);
    units.run_count = K(list_pair_runs)(units.runs, units.pairs);

    /* The side that wastes fewer lanes lies in them. */
    const cbp_int input_count = patch.inputs.range.count, unit_count = patch.units.range.count;
    const int is_transposed =
        cbp_round_up(input_count, K(dense_panel_vectors) *LANES) * unit_count <
        cbp_round_up(unit_count, K(dense_panel_vectors) *LANES) * input_count;
    const cbp_int stride = is_transposed ? inputs.stride : units.stride;
    real *sums = task->block_buffers;
    tile->gemm->skip_zeros = CBP_NEVER;
    for (cbp_int row = 0; row < row_count; row += CBP_MATRIX_CHUNK_ROWS) {
        const cbp_int count = cbp_min(CBP_MATRIX_CHUNK_ROWS, row_count - row);
        const real *factors = (const real *)tile->request->result + row * factor_stride;
        K(multiply_oriented)(
            sums, stride, is_transposed,
            K(transpose_view)(K(fill_pair_matrix)(&inputs, factors, factor_stride, count)),
            K(fill_pair_matrix)(&units, factors, factor_stride, count), input_count, count,
            unit_count, row > 0, tile->gemm);
    }
    K(scatter_patch)(tile, &inputs, &units,
                     is_transposed ? K(make_view)(sums, 1, stride, NULL)
                                   : K(make_view)(sums, stride, 1, NULL));
}
