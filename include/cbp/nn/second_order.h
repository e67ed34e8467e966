/* Backpropagation through the tangent pass: the gradient of a function of both z and its tangent.
 *
 * Each layer has two deltas. `delta` is the derivative with respect to z, as in any backward pass,
 * and `tangent delta` is that with respect to z's tangent. With a dot for a tangent:
 *
 *     tangent error  = tangent_delta_next Theta
 *     tangent delta  = tangent_error .* g'(z)
 *     curvature term = tangent_error .* g''(z) .* z_dot
 *     delta          = (delta_next Theta + tangent_delta_next Theta_dot) .* g'(z) + curvature_term
 *     gradient       = a_previous' delta + a_previous_dot' tangent_delta
 *
 * The tangent deltas do not depend on the tangents, so either can be computed first. The curvature
 * terms of several directions add up, and then share one pass for the deltas. */

/* The last layer's tangent deltas as [output][row]. */
CBP_KERNEL_INLINE real *K(get_logit_tangent_deltas)(const K(tile) *tile)
{
    return K(get_unit_major)(tile, tile->plan->tile.logit_tangent_delta_offset);
}

CBP_KERNEL_INLINE K(view) K(view_tangent_deltas)(const K(tile) *tile, const cbp_layer *layer)
{
    return K(view_matrix)(tile, layer, layer->tangent_delta_offset);
}

/* Propagates the last layer's tangent deltas back to `first_layer`. */
CBP_KERNEL void K(propagate_tangent_deltas)(const K(tile) *tile, cbp_int first_layer)
{
    const cbp_plan *plan = tile->plan;
    K(scatter_outputs)(tile, K(get_output_layer)(tile)->tangent_delta_offset,
                       plan->tile.logit_tangent_delta_offset);
    for (cbp_int l = plan->layer_count - 2; l >= first_layer; l--) {
        const cbp_layer *layer = &plan->layers[l], *next = layer + 1;
        K(multiply_into_layer)(tile, l, layer->tangent_error_offset,
                               K(view_tangent_deltas)(tile, next),
                               K(transpose_view)(K(view_weights)(tile, next)), next->unit_count, 0);
        K(apply_derivative)(tile, l, layer, K(get_matrix)(tile, layer, layer->tangent_delta_offset),
                            K(get_matrix)(tile, layer, layer->tangent_error_offset));
    }
}

CBP_KERNEL void K(compute_curvature_terms)(const K(tile) *tile, int accumulate)
{
    for (cbp_int l = tile->request->frozen.first_trainable_layer; l < tile->plan->layer_count - 1;
         l++) {
        const cbp_layer *layer = &tile->plan->layers[l];
        K(multiply_curvature)(tile->request->net.activations[l],
                              K(get_matrix)(tile, layer, layer->curvature_term_offset),
                              K(get_matrix)(tile, layer, layer->tangent_error_offset),
                              K(get_matrix)(tile, layer, layer->z_tangent_offset),
                              K(get_matrix)(tile, layer, layer->curvature_offset),
                              (real)(1 - K(get_dropout)(tile, l)), layer, tile->row_count,
                              accumulate);
    }
}

/* As K(run_backward_pass), with the curvature terms and the request's theta_tangent. */
CBP_KERNEL void K(run_second_order_pass)(const K(tile) *tile)
{
    const cbp_plan *plan = tile->plan;
    const real *theta_tangent = (const real *)tile->request->theta_tangent;
    K(scatter_outputs)(tile, K(get_output_layer)(tile)->delta_offset, plan->tile.logits_offset);
    for (cbp_int l = plan->layer_count - 2; l >= tile->request->frozen.first_trainable_layer; l--) {
        const cbp_layer *layer = &plan->layers[l], *next = layer + 1;
        real *delta = K(get_matrix)(tile, layer, layer->delta_offset);
        K(multiply_into_layer)(tile, l, layer->delta_offset,
                               K(view_matrix)(tile, next, next->delta_offset),
                               K(transpose_view)(K(view_weights)(tile, next)), next->unit_count, 0);
        if (theta_tangent)
            K(multiply_into_layer)(tile, l, layer->delta_offset, K(view_tangent_deltas)(tile, next),
                                   K(transpose_view)(K(view_parameters)(tile, next, theta_tangent)),
                                   next->unit_count, 1);
        K(apply_derivative)(tile, l, layer, delta, delta);
        K(add_matrix)(delta, K(get_matrix)(tile, layer, layer->curvature_term_offset), layer,
                      tile->row_count);
    }
}

/* As K(multiply_inputs_and_deltas), for the tangents' term of layer l's gradient, if it has one. */
CBP_KERNEL void K(add_tangent_gradient)(const K(tile) *tile, cbp_int l, K(view) x_tangent,
                                        cbp_range inputs, cbp_range units, real *sum,
                                        cbp_int stride, int accumulate)
{
    const cbp_layer *layer = &tile->plan->layers[l];
    const cbp_layer slice = K(slice_layer)(layer, units);
    const K(view) input_tangents = K(view_input_tangents)(tile, l, x_tangent);
    if (input_tangents.data)
        K(multiply_inputs_and_deltas)(
            tile, &slice, input_tangents,
            K(slice_view)(K(view_tangent_deltas)(tile, layer), 0, units.first), inputs.first,
            inputs.count, sum, stride, accumulate);
}
