/* The products of the request's theta_tangent with the cost's Gauss-Newton matrix and with its
 * Hessian. */

/* Replaces the logits with the loss's delta, and their tangents with that delta's tangents. Returns
 * the tile's loss, or NaN if a value is not finite. */
CBP_KERNEL double K(differentiate_loss_twice)(const K(tile) *tile)
{
    const real nonfinite_flag = K(run_forward_pass)(tile);
    K(run_tangent_pass)(tile, K(make_zero_tangent)());
    const K(targets) targets = K(load_targets)(tile);
    for (cbp_int group = 0; group < targets.group_count; group++)
        for (cbp_int i = 0; i < tile->row_count; i += LANES) {
            const K(outputs) outputs = K(select_outputs)(tile, &targets, group, i);
            K(multiply_loss_hessian)(tile->request->net.loss, &outputs,
                                     K(get_logit_tangents)(tile) + group * outputs.stride + i);
        }
    K(compute_loss)(tile, &targets);
    return nonfinite_flag + K(sum_tile_losses)(tile);
}

CBP_KERNEL double K(count_gauss_newton_passes)(const cbp_net *net)
{
    return K(count_training_passes)(net) + 2;
}

CBP_KERNEL double K(process_gauss_newton_product_tile)(void *state)
{
    const K(task) *task = (const K(task) *)state;
    const K(tile) *tile = &task->tile;
    const double loss = K(differentiate_loss_twice)(tile);
    K(copy_outputs)(tile, K(get_logits)(tile), K(get_logit_tangents)(tile));
    K(run_backward_pass)(tile);
    K(accumulate_tile)(task, 0);
    return loss;
}

CBP_DEFINE_GRADIENT_OPERATION(gauss_newton_product, CBP_PROPAGATES_TANGENTS,
                              count_gauss_newton_passes, size_target_buffers);

CBP_KERNEL double K(count_hessian_passes)(const cbp_net *net)
{
    return 3 * K(count_training_passes)(net);
}

/* The gradient of the cost's derivative along the tangent, whose tangent deltas are the cost's own
 * deltas. */
CBP_KERNEL double K(process_hessian_product_tile)(void *state)
{
    const K(task) *task = (const K(task) *)state;
    const K(tile) *tile = &task->tile;
    const double loss = K(differentiate_loss_twice)(tile);
    K(copy_outputs)(tile, K(get_logit_tangent_deltas)(tile), K(get_logits)(tile));
    K(copy_outputs)(tile, K(get_logits)(tile), K(get_logit_tangents)(tile));
    K(propagate_tangent_deltas)(tile, tile->request->frozen.first_trainable_layer);
    K(compute_curvature_terms)(tile, 0);
    K(run_second_order_pass)(tile);
    K(accumulate_tile)(task, 0);
    return loss;
}

CBP_DEFINE_GRADIENT_OPERATION(hessian_product, CBP_PROPAGATES_TANGENTS | CBP_SECOND_ORDER,
                              count_hessian_passes, size_target_buffers);
