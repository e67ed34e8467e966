/* The Kronecker factors of J, where J'J is the Gauss-Newton matrix of the summed losses.
 *
 * J has a row for each residual. In each layer, that row is [1 a_previous] kron delta, where delta
 * is backpropagated from a column of the square root of the loss's Hessian. An example's result is
 * made of two kinds of set, each with all layers side by side:
 *
 *     an input set  [1 a_previous] of each layer
 *     a delta set   delta of each layer
 *
 * It has one input set, and then a delta set for each output. With y_jacobian, each input j adds an
 * input set of tangents [0 a_previous_dot] and, for each output k, a delta set and a tangent delta
 * set. The row of dh_k / dx_j is the sum of two such products: see nn/second_order.h. The values of
 * frozen layers are not written. */

CBP_KERNEL_INLINE cbp_int K(get_input_set_size)(const cbp_net *net)
{
    return net->sizes[0] + cbp_count_units(net) - cbp_count_outputs(net) + net->n_layers - 1;
}

/* The offset of layer l in an input set. */
CBP_KERNEL_INLINE cbp_int K(get_input_set_offset)(const cbp_plan *plan, cbp_int l)
{
    return l ? plan->layers[0].input_count + plan->layers[l - 1].first_unit + l : 0;
}

/* The columns of one input set and `count` delta sets for each output. */
CBP_KERNEL_INLINE cbp_int K(count_set_columns)(const cbp_net *net, cbp_int count)
{
    return K(get_input_set_size)(net) + count * cbp_count_outputs(net) * cbp_count_units(net);
}

CBP_KERNEL cbp_int K(count_factors_columns)(const cbp_net *net)
{
    return K(pad_row)(K(count_set_columns)(net, 1));
}

CBP_KERNEL cbp_int K(count_derivative_factors_columns)(const cbp_net *net)
{
    return K(count_set_columns)(net, 1) + net->sizes[0] * K(count_set_columns)(net, 2);
}

CBP_KERNEL void K(size_factors_buffers)(cbp_int sizes[CBP_MAX_OPERATION_BUFFERS],
                                        const cbp_request *request, cbp_int row_count,
                                        cbp_int lane_stride)
{
    K(size_target_buffers)(sizes, request, row_count, lane_stride);
    sizes[K(output_buffer)] = sizes[K(delta_buffer)] =
        cbp_count_outputs(&request->net) * lane_stride;
    if (request->y_jacobian) K(size_derivative_buffers)(sizes, request, row_count, lane_stride);
}

/* Writes the inputs' set, or that of their tangents if `x_tangent` has data. */
CBP_KERNEL void K(write_input_set)(const K(tile) *tile, real *set, cbp_int stride,
                                   K(view) x_tangent)
{
    const cbp_request *request = tile->request;
    for (cbp_int l = 0; l < tile->plan->layer_count; l++) {
        if (cbp_get_frozen_state(request, l) == CBP_FROZEN) continue;
        const cbp_int input_count = tile->plan->layers[l].input_count;
        const int is_x = l == 0 && !x_tangent.data, is_sparse = is_x && request->x.indices;
        real *row = set + K(get_input_set_offset)(tile->plan, l) + 1;
        if (!is_sparse)
            K(copy_matrix)(row, stride,
                           x_tangent.data ? K(view_input_tangents)(tile, l, x_tangent)
                                          : K(view_inputs)(tile, l),
                           tile->row_count, input_count, 0, NULL);
        for (cbp_int i = 0; i < tile->row_count; i++, row += stride) {
            row[-1] = (real)!x_tangent.data;
            if (is_sparse) {
                memset(row, 0, (size_t)input_count * sizeof(real));
                K(add_sparse_row)(row, &request->x, &request->batch, tile->first_row + i);
            }
            for (cbp_int j = 0; is_x && j < input_count; j++)
                row[j] = (real)(row[j] - request->x_center[j]);
        }
    }
}

CBP_KERNEL void K(write_delta_set)(const K(tile) *tile, real *set, cbp_int stride, int is_tangent)
{
    for (cbp_int l = 0; l < tile->plan->layer_count; l++) {
        const cbp_layer *layer = &tile->plan->layers[l];
        if (cbp_get_frozen_state(tile->request, l) != CBP_FROZEN)
            K(copy_matrix)(
                set + layer->first_unit, stride,
                K(view_matrix)(tile, layer,
                               is_tangent ? layer->tangent_delta_offset : layer->delta_offset),
                tile->row_count, layer->unit_count, 0, NULL);
    }
}

/* Stores r in the delta buffer. The weighted Hessian of the loss is the sum over the outputs of v
 * v', with v = r_k e_k or, for softmax, v = r_k (e_k - h). */
CBP_KERNEL void K(compute_hessian_roots)(const K(tile) *tile)
{
    const int is_coupled = K(get_output_function)(tile) == CBP_OUTPUT_SOFTMAX;
    const K(targets) targets = K(load_targets)(tile);
    for (cbp_int group = 0; group < targets.group_count; group++)
        for (cbp_int i = 0; i < tile->row_count; i += LANES) {
            const K(outputs) outputs = K(select_outputs)(tile, &targets, group, i);
            const cbp_int end = outputs.count * outputs.stride;
            const real *h = K(get_buffer)(tile, K(output_buffer)) + i;
            real *roots = K(get_buffer)(tile, K(delta_buffer)) + group * outputs.stride + i;
            vec target_sum = K(splat)(0);
            for (cbp_int k = 0; is_coupled && k < outputs.count; k++)
                target_sum += K(load_target)(&outputs, k);
            for (cbp_int j = 0; j < end; j += outputs.stride)
                K(store)(roots + j, is_coupled
                                        ? K(weigh)(outputs.weight, target_sum * K(load)(h + j))
                                        : K(splat)(1));
            if (!is_coupled) K(multiply_loss_hessian)(tile->request->net.loss, &outputs, roots);
            for (cbp_int j = 0; j < end; j += outputs.stride)
                K(store)(roots + j, K(sqrt)(K(load)(roots + j)));
        }
}

/* Sets the last layer's delta to v of output k. */
CBP_KERNEL void K(seed_hessian_root)(const K(tile) *tile, cbp_int k)
{
    const int is_coupled = K(get_output_function)(tile) == CBP_OUTPUT_SOFTMAX;
    const cbp_int stride = tile->plan->tile.lane_stride;
    const real *h = K(get_buffer)(tile, K(output_buffer)),
               *root = K(get_buffer)(tile, K(delta_buffer)) + k * stride;
    for (cbp_int j = 0; j < K(get_output_layer)(tile)->unit_count; j++)
        for (cbp_int i = 0; i < tile->row_count; i += LANES) {
            const vec subtracted = is_coupled ? K(load)(h + j * stride + i) : K(splat)(0);
            K(store)(K(get_logits)(tile) + j * stride + i,
                     K(load)(root + i) * ((real)(j == k) - subtracted));
        }
}

/* Sets the last layer's tangent delta to dh_k / dz, times the root of the weight of dh_k / dx_j. */
CBP_KERNEL void K(seed_jacobian_residual)(const K(tile) *tile, cbp_int k, cbp_int j)
{
    const cbp_request *request = tile->request;
    const real weight = (real)K(get_jacobian_element)(request, k, j).weight;
    cbp_source source = *request->y_jacobian;
    source.data += (k * request->net.sizes[0] + j) * source.column_stride;
    source.column_count = 1;
    real *roots = K(load_buffer)(tile, K(jacobian_buffer), &source),
         *seed = K(get_logit_tangent_deltas)(tile);
    for (cbp_int i = 0; i < tile->row_count; i += LANES)
        K(store)(roots + i, K(sqrt)(K(load_jacobian_weights)(tile, K(load)(roots + i), weight, i)));
    K(set_one_hot)(tile, seed, cbp_count_outputs(&request->net), k);
    K(apply_output_jacobian)(tile, seed, seed, K(get_buffer)(tile, K(output_buffer)), roots);
}

CBP_KERNEL double K(process_factors_tile)(void *task)
{
    const K(tile) *tile = &((K(task) *)task)->tile;
    const cbp_request *request = tile->request;
    const cbp_net *net = &request->net;
    const cbp_int stride = request->operation->count_result_columns(net),
                  unit_count = cbp_count_units(net);
    const real nonfinite_flag = K(ensure_outputs)(tile);
    real *set = K(get_result_rows)(tile, stride);
    K(compute_hessian_roots)(tile);
    K(write_input_set)(tile, set, stride, K(make_zero_tangent)());
    set += K(get_input_set_size)(net);
    for (cbp_int k = 0; k < cbp_count_outputs(net); k++, set += unit_count) {
        K(seed_hessian_root)(tile, k);
        K(run_backward_pass)(tile);
        K(write_delta_set)(tile, set, stride, 0);
    }
    for (cbp_int j = 0; request->y_jacobian && j < net->sizes[0]; j++) {
        K(write_input_set)(tile, set, stride, K(propagate_input_direction)(tile, j));
        set += K(get_input_set_size)(net);
        for (cbp_int k = 0; k < cbp_count_outputs(net); k++, set += 2 * unit_count) {
            K(seed_jacobian_residual)(tile, k, j);
            K(propagate_tangent_deltas)(tile, request->frozen.first_trainable_layer);
            K(differentiate_tangent_outputs)(tile);
            K(write_delta_set)(tile, set, stride, 0);
            K(write_delta_set)(tile, set + unit_count, stride, 1);
        }
    }
    return nonfinite_flag;
}

static const cbp_operation K(factors_operation) = {"factors",
                                                   CBP_BACKPROPAGATES | CBP_DIFFERENTIATES_INPUTS,
                                                   K(count_jacobian_passes),
                                                   K(count_factors_columns),
                                                   K(size_factors_buffers),
                                                   K(process_factors_tile),
                                                   NULL,
                                                   NULL};

static const cbp_operation K(derivative_factors_operation) = {
    "derivative_factors",
    CBP_BACKPROPAGATES | CBP_DIFFERENTIATES_INPUTS | CBP_PROPAGATES_TANGENTS | CBP_SECOND_ORDER,
    K(count_input_hessian_passes),
    K(count_derivative_factors_columns),
    K(size_factors_buffers),
    K(process_factors_tile),
    NULL,
    NULL};
