/* Every hidden layer's activations and then h, side by side in each row. */

CBP_KERNEL double K(process_activations_tile)(void *task)
{
    const K(tile) *tile = &((K(task) *)task)->tile;
    const cbp_layer *output = K(get_output_layer)(tile);
    const cbp_int stride = output->first_unit + output->unit_count;
    const real nonfinite_flag = K(compute_outputs)(tile);
    for (const cbp_layer *layer = tile->plan->layers; layer <= output; layer++)
        K(copy_matrix)(K(get_result_rows)(tile, stride) + layer->first_unit, stride,
                       layer == output ? K(view_logits)(tile)
                                       : K(view_matrix)(tile, layer, layer->activation_offset),
                       tile->row_count, layer->unit_count, 0, NULL);
    return nonfinite_flag;
}

static const cbp_operation K(activations_operation) = {
    "activations", 0,   K(count_forward_passes), cbp_count_units, NULL, K(process_activations_tile),
    NULL,          NULL};
