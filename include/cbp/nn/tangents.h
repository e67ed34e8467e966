/* The tangent pass: the derivatives of each layer's z and a along one direction in theta and x. */

/* The matrix of layer l at `offset` becomes left right, or that is added to it. */
CBP_NOINLINE CBP_TARGET void K(multiply_into_layer)(const K(tile) *tile, cbp_int l, cbp_int offset,
                                                    K(view) left, K(view) right, cbp_int depth,
                                                    int accumulate)
{
    const cbp_layer *layer = &tile->plan->layers[l];
    K(multiply_oriented)(K(get_matrix)(tile, layer, offset), layer->stride, !layer->units_in_lanes,
                         left, right, tile->row_count, depth, layer->unit_count, accumulate,
                         tile->gemm);
}

/* The tangents of layer l's inputs, as rows x inputs. The data is NULL if they are all 0. */
CBP_KERNEL_INLINE K(view) K(view_input_tangents)(const K(tile) *tile, cbp_int l, K(view) x_tangent)
{
    const cbp_layer *layers = tile->plan->layers;
    if (l == 0 || (!x_tangent.data && l <= tile->request->frozen.first_trainable_layer))
        return x_tangent;
    return K(view_matrix)(tile, &layers[l - 1], layers[l - 1].tangent_offset);
}

CBP_KERNEL_INLINE K(view) K(make_zero_tangent)(void) { return K(make_view)(NULL, 0, 0, NULL); }

/* The logits' tangents as [output][row]. */
CBP_KERNEL_INLINE real *K(get_logit_tangents)(const K(tile) *tile)
{
    return K(get_unit_major)(tile, tile->plan->tile.logit_tangent_offset);
}

/* After the forward pass: computes the tangents along the request's theta_tangent, which is 0 for
 * frozen weights, and along `x_tangent`, in the network's scaled inputs. One may be absent. */
CBP_KERNEL void K(run_tangent_pass)(const K(tile) *tile, K(view) x_tangent)
{
    const cbp_plan *plan = tile->plan;
    const real *theta_tangent = (const real *)tile->request->theta_tangent;
    for (cbp_int l = x_tangent.data ? 0 : tile->request->frozen.first_trainable_layer;
         l < plan->layer_count; l++) {
        const cbp_layer *layer = &plan->layers[l];
        const K(view) input_tangents = K(view_input_tangents)(tile, l, x_tangent);
        const int has_weight_term =
            theta_tangent && cbp_get_frozen_state(tile->request, l) != CBP_FROZEN;
        real *z = K(get_matrix)(tile, layer, layer->z_tangent_offset);
        if (has_weight_term)
            K(multiply_inputs)(tile, l, layer, K(view_parameters)(tile, layer, theta_tangent), z);
        if (input_tangents.data)
            K(multiply_into_layer)(tile, l, layer->z_tangent_offset, input_tangents,
                                   K(view_weights)(tile, layer), layer->input_count,
                                   has_weight_term);
        if (has_weight_term)
            K(activate)(CBP_IDENTITY, z, z, layer, theta_tangent + layer->theta_offset,
                        tile->row_count);
        if (l + 1 < plan->layer_count)
            K(apply_derivative)(tile, l, layer, K(get_matrix)(tile, layer, layer->tangent_offset),
                                z);
    }
    K(gather_outputs)(tile, plan->tile.logit_tangent_offset,
                      K(get_output_layer)(tile)->tangent_offset);
}
