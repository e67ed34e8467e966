/* A plan: the schedule of a request and the layout of its memory. It follows from the request
 * alone, and is constant while a job runs. */
#ifndef CBP_PLAN_PLAN_H
#define CBP_PLAN_PLAN_H

#include "orientation.h"

/* Offsets and sizes in reals. */
typedef struct cbp_tile_layout {
    cbp_int size;
    cbp_int lane_stride;        /* of each [unit][row] matrix */
    cbp_int x_offset, x_stride; /* the copy of X, unless it is sparse or read in place */
    cbp_int k_partition_offset, k_partition_size; /* each partition's part of layer 0's sums */
    cbp_int logits_offset;                        /* as [output][row] */
    cbp_int logit_tangent_offset, logit_tangent_delta_offset; /* likewise */
    cbp_int row_loss_offset;                                  /* doubles */
    cbp_int buffer_offsets[CBP_MAX_OPERATION_BUFFERS];
} cbp_tile_layout;

typedef struct cbp_plan {
    cbp_schedule schedule;
    int reads_x_in_place;
    int rounds_theta; /* from float64 to float32 */
    cbp_int param_count, block_count, patch_count;
    cbp_int layer_count; /* without the input layer: layer l is the one that Theta_(l+1) leads to */
    const cbp_layer *layers;
    cbp_tile_layout tile;

    /* In reals. For a sparse X, one flag per input follows the sums in a partial sum. */
    cbp_int sum_count, partial_size;
    cbp_int block_size; /* of each of a worker's two block buffers */
} cbp_plan;

/* Reserves `count` items at the end of a buffer, in whole cache lines, and returns their offset. */
CBP_INLINE cbp_int cbp_reserve(cbp_int *end, cbp_int count, cbp_int items_per_line)
{
    const cbp_int offset = *end;
    *end += (count + items_per_line - 1) & -items_per_line;
    return offset;
}

/* Whole cache lines and, for a long row, an odd number, so that a column uses every cache set. */
CBP_INLINE cbp_int cbp_pad_stride(cbp_int count, cbp_int items_per_line)
{
    const cbp_int stride = (count + items_per_line - 1) & -items_per_line;
    return stride > CBP_MAX_UNPADDED_LINES * items_per_line ? stride | items_per_line : stride;
}

/* The size for the chosen orientation or, for a bound, the larger of the two. */
CBP_INLINE cbp_int cbp_select_size(const cbp_request *request, int use_first, cbp_int first,
                                   cbp_int second)
{
    return request->bound ? cbp_max(first, second) : use_first ? first : second;
}

/* The [output][row] form of the last layer's matrix at `offset`. */
CBP_INLINE cbp_int cbp_reserve_unit_major(cbp_tile_layout *tile, const cbp_layer *layer,
                                          const cbp_request *request, cbp_int offset, cbp_int line)
{
    return layer->units_in_lanes || request->bound
               ? cbp_reserve(&tile->size, layer->unit_count * tile->lane_stride, line)
               : offset;
}

/* Each of the layer's matrices has `size` reals. */
CBP_LOCAL void cbp_reserve_tangent_matrices(cbp_plan *plan, cbp_layer *layer,
                                            const cbp_request *request, cbp_int l, cbp_int size,
                                            cbp_int line)
{
    cbp_tile_layout *tile = &plan->tile;
    const int is_last = l == plan->layer_count - 1;
    layer->z_tangent_offset = layer->tangent_offset = cbp_reserve(&tile->size, size, line);
    if (is_last)
        tile->logit_tangent_offset =
            cbp_reserve_unit_major(tile, layer, request, layer->tangent_offset, line);
    if (!cbp_has_flag(request, CBP_SECOND_ORDER)) return;
    layer->tangent_delta_offset = cbp_reserve(&tile->size, size, line);
    if (is_last) {
        tile->logit_tangent_delta_offset =
            cbp_reserve_unit_major(tile, layer, request, layer->tangent_delta_offset, line);
        return;
    }
    layer->z_tangent_offset = cbp_reserve(&tile->size, size, line);
    layer->tangent_error_offset = cbp_reserve(&tile->size, size, line);
    layer->curvature_term_offset = cbp_reserve(&tile->size, size, line);
    layer->curvature_offset = cbp_needs_derivative_buffer(request, l)
                                  ? cbp_reserve(&tile->size, size, line)
                                  : layer->activation_offset;
}

CBP_INLINE void cbp_reserve_layer_matrices(cbp_plan *plan, cbp_layer *layer,
                                           const cbp_request *request, cbp_int l, cbp_int line)
{
    cbp_tile_layout *tile = &plan->tile;
    const int is_last = l == plan->layer_count - 1;
    const cbp_int row_stride = cbp_pad_stride(layer->unit_count, line);
    const cbp_int unit_major_size = layer->unit_count * tile->lane_stride;
    const cbp_int size = cbp_select_size(request, layer->units_in_lanes,
                                         plan->schedule.tile_rows * row_stride, unit_major_size);
    layer->stride = layer->units_in_lanes ? row_stride : tile->lane_stride;
    layer->activation_offset = layer->delta_offset = layer->derivative_offset =
        cbp_reserve(&tile->size, size, line);
    if (l == 0) {
        tile->k_partition_size = size;
        tile->k_partition_offset =
            cbp_reserve(&tile->size, plan->schedule.k_partition_count * size, line);
    }
    if (cbp_has_flag(request, CBP_BACKPROPAGATES) && !is_last)
        layer->delta_offset = cbp_reserve(&tile->size, size, line);
    if (cbp_needs_derivative_buffer(request, l))
        layer->derivative_offset = cbp_reserve(&tile->size, size, line);
    if (is_last)
        tile->logits_offset =
            cbp_reserve_unit_major(tile, layer, request, layer->activation_offset, line);
    if (CBP_HAS_TRAINING && cbp_has_flag(request, CBP_PROPAGATES_TANGENTS))
        cbp_reserve_tangent_matrices(plan, layer, request, l, size, line);
}

/* Reserves the layer's part of a partial sum, and divides its weights into blocks. */
CBP_INLINE void cbp_reserve_layer_sums(cbp_plan *plan, cbp_layer *layer, const cbp_request *request,
                                       int is_sparse, cbp_int line)
{
    const cbp_int inputs = layer->input_count, units = layer->unit_count;
    const int is_transposed = layer->inputs_in_lanes;
    const cbp_int transposed_stride = cbp_pad_stride(inputs, line);
    const cbp_int plain_stride = is_sparse ? units : cbp_pad_stride(units, line);
    const cbp_int size =
        cbp_select_size(request, is_transposed, units * transposed_stride, inputs * plain_stride);
    layer->sum_stride = is_transposed ? transposed_stride : plain_stride;
    layer->bias_sum_offset = cbp_reserve(&plan->sum_count, units, line);
    layer->weight_sum_offset = cbp_reserve(&plan->sum_count, size, line);

    layer->block_inputs = units > CBP_WIDE_BLOCK_UNITS
                              ? (cbp_int)CBP_GROUP_SIZE
                              : CBP_BLOCK_INPUTS * cbp_max(1, CBP_BLOCK_UNITS / units);
    layer->first_block = plan->block_count;
    plan->block_count += 1 + cbp_ceil_div(inputs, layer->block_inputs);
    const cbp_int block_inputs = cbp_min(layer->block_inputs, inputs);
    const cbp_int transposed_size =
        cbp_select_size(request, is_transposed, units * cbp_round_up(block_inputs, line), 0);
    plan->block_size = cbp_max(plan->block_size,
                               cbp_max(block_inputs * cbp_round_up(units, line), transposed_size));
}

/* Patches have equal work, and are nearly square, which minimizes the rows' data that each reads.
 */
CBP_LOCAL void cbp_divide_into_patches(cbp_plan *plan, cbp_layer *layer, const cbp_request *request,
                                       int is_sparse)
{
    const cbp_schedule *schedule = &plan->schedule;
    const double sparse_inputs = (1 + CBP_SPARSE_EXTRA_COST) * request->x.stored_per_row;
    const double inputs = is_sparse ? sparse_inputs : (double)layer->input_count,
                 units = (double)layer->unit_count;
    const double unread =
        request->x.indices ? (request->net.sizes[0] - sparse_inputs) * request->net.sizes[1] : 0;
    const double count = ceil((double)schedule->item_target / (double)schedule->shard_count *
                              inputs * units / ((double)plan->param_count - unread));
    const cbp_int max_input_parts = cbp_ceil_div(layer->input_count, CBP_GROUP_SIZE);
    const double unit_parts =
        is_sparse ? 1 : fmax(sqrt(count * units / inputs), ceil(count / (double)max_input_parts));
    layer->unit_parts =
        cbp_max(1, cbp_min((cbp_int)fmin(unit_parts, count), layer->unit_count / CBP_GROUP_SIZE));
    layer->input_parts =
        cbp_max(1, cbp_min(cbp_ceil_div((cbp_int)count, layer->unit_parts), max_input_parts));
    layer->first_patch = plan->patch_count;
    plan->patch_count += layer->input_parts * layer->unit_parts;
}

CBP_INLINE void cbp_reserve_operation_buffers(cbp_plan *plan, const cbp_request *request,
                                              cbp_int line)
{
    cbp_tile_layout *tile = &plan->tile;
    cbp_int sizes[CBP_MAX_OPERATION_BUFFERS];
    cbp_zero_struct(sizes, sizeof sizes);
    if (request->operation->size_buffers)
        request->operation->size_buffers(sizes, request, plan->schedule.tile_rows,
                                         tile->lane_stride);
    for (int i = 0; i < CBP_MAX_OPERATION_BUFFERS; i++)
        tile->buffer_offsets[i] = cbp_reserve(&tile->size, sizes[i], line);
    const cbp_int reals_per_double = request->real_type == CBP_F32 ? 2 : 1;
    tile->row_loss_offset = cbp_reserve(
        &tile->size,
        cbp_has_flag(request, CBP_COMPUTES_COST) ? tile->lane_stride * reals_per_double : 0, line);
}

/* Plans `request`. `layers` has room for net.n_layers - 1 items, or is NULL to compute sizes only.
 */
CBP_LOCAL void cbp_make_plan(cbp_plan *plan, cbp_layer *layers, const cbp_request *request)
{
    const int *sizes = request->net.sizes;
    const cbp_int size = cbp_get_type_size(request->real_type), line = CBP_CACHE_LINE / size;
    /* A plain forward pass has neither partial sums nor blocks. */
    const int has_sums = CBP_HAS_TRAINING && request->operation->flags;
    cbp_tile_layout *tile = &plan->tile;

    plan->layers = layers;
    plan->layer_count = request->net.n_layers - 1;
    plan->param_count = (cbp_int)cbp_count_params(&request->net);
    plan->reads_x_in_place =
        cbp_can_read_in_place(&request->x, &request->batch, request->real_type);
    plan->rounds_theta = request->has_float64_parameters && request->real_type == CBP_F32;
    plan->patch_count = plan->block_count = plan->block_size = plan->sum_count = 0;
    cbp_make_schedule(&plan->schedule, request, plan->param_count);

    const cbp_int tile_rows = plan->schedule.tile_rows;
    int is_input_row_major = cbp_is_row_major(&request->x);
    tile->size = tile->x_offset = 0;
    tile->lane_stride = cbp_pad_stride(cbp_round_up(tile_rows, CBP_GROUP_SIZE), line);
    tile->x_stride = is_input_row_major ? cbp_pad_stride(sizes[0], line) : tile->lane_stride;
    if (!request->x.indices && !plan->reads_x_in_place)
        cbp_reserve(&tile->size, tile->x_stride * (is_input_row_major ? tile_rows : sizes[0]),
                    line);

    for (cbp_int l = 0, theta_offset = 0, first_unit = 0; l < plan->layer_count; l++) {
        const int is_sparse = l == 0 && request->x.indices;
        cbp_layer layer;
        layer.first_patch = layer.input_parts = layer.unit_parts = 0;
        layer.input_count = sizes[l];
        layer.unit_count = sizes[l + 1];
        layer.theta_offset = theta_offset;
        layer.first_unit = first_unit;
        theta_offset += (layer.input_count + 1) * layer.unit_count;
        first_unit += layer.unit_count;

        cbp_orient_layer(&layer, request, tile_rows, is_input_row_major,
                         l + 1 < plan->layer_count ? sizes[l + 2] : 0);
        if (is_sparse) layer.units_in_lanes = 1, layer.inputs_in_lanes = 0;
        is_input_row_major = layer.units_in_lanes;
        cbp_reserve_layer_matrices(plan, &layer, request, l, line);
        if (has_sums) cbp_reserve_layer_sums(plan, &layer, request, is_sparse, line);
        if (has_sums && plan->schedule.uses_rounds)
            cbp_divide_into_patches(plan, &layer, request, is_sparse);
        if (layers) layers[l] = layer;
    }
    cbp_reserve_operation_buffers(plan, request, line);

    plan->partial_size = plan->sum_count;
    if (request->x.indices) cbp_reserve(&plan->partial_size, cbp_ceil_div(sizes[0], size), line);
    if (!cbp_has_flag(request, CBP_SUMS_GRADIENT)) plan->partial_size = plan->block_size = 0;
    if (plan->schedule.shares_tile) plan->partial_size = 0;
    if (request->normal_matrix) /* one buffer for a patch, and one for its two operands */
        plan->block_size = (CBP_MAX_PATCH_SIDE + 2 * line) *
                           cbp_max(CBP_MAX_PATCH_SIDE, 2 * CBP_MATRIX_CHUNK_ROWS);
}

#endif
