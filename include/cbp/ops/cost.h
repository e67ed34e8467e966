/* The cost, without its gradient. */

/* The cost is planned like the gradient, so that both sum the losses in the same order. */
CBP_KERNEL double K(count_training_passes)(const cbp_net *net)
{
    (void)net;
    return CBP_TRAINING_PASSES;
}

CBP_KERNEL double K(sum_row_losses)(const double *row_losses, cbp_int row_count)
{
    const cbp_int lane_count = sizeof(CBP_FLOAT64(vec)) / sizeof(double);
    CBP_FLOAT64(vec) total = CBP_FLOAT64(splat)(0);
    for (cbp_int i = 0; i < row_count; i += lane_count) total += CBP_FLOAT64(load)(row_losses + i);
    return CBP_FLOAT64(sum_lanes)(total);
}

/* The losses of a divided tile stay in it for a later stage, because the division of its rows into
 * tasks depends on the number of workers. */
CBP_KERNEL_INLINE double K(sum_tile_losses)(const K(tile) *tile)
{
    if (cbp_divides_tiles(&tile->plan->schedule)) return 0;
    return K(sum_row_losses)(K(get_row_losses)(tile), tile->row_count);
}

/* Leaves the logits in the tile or, with a loss callback, the h of the outputs stage. Returns 0, or
 * NaN if a value is not finite. */
CBP_KERNEL_INLINE real K(ensure_forward_pass)(const K(tile) *tile)
{
    return tile->request->loss_callback ? 0 : K(run_forward_pass)(tile);
}

/* After that, sets the last layer's delta and returns the tile's loss. */
CBP_KERNEL double K(evaluate_tile_loss)(const K(tile) *tile)
{
    if (tile->request->loss_callback) {
        K(read_callback_loss)(tile);
    } else {
        const K(targets) targets = K(load_targets)(tile);
        K(compute_loss)(tile, &targets);
    }
    return K(sum_tile_losses)(tile);
}

CBP_KERNEL double K(process_cost_tile)(void *task)
{
    const K(tile) *tile = &((K(task) *)task)->tile;
    const double nonfinite_flag = K(ensure_forward_pass)(tile);
    return nonfinite_flag + K(evaluate_tile_loss)(tile);
}

static const cbp_operation K(cost_operation) = {"cost",
                                                CBP_COMPUTES_COST,
                                                K(count_training_passes),
                                                NULL,
                                                K(size_target_buffers),
                                                K(process_cost_tile),
                                                NULL,
                                                NULL};
