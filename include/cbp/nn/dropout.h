/* Dropout. The mask is a hash of the row and the unit, so it is not stored, and it
 * is the same for every orientation, instruction set, float width and number of threads. */

#if CBP_VECTOR_BYTES
typedef uint32_t K(counters) __attribute__((vector_size(4 * LANES)));
typedef int32_t K(draws) __attribute__((vector_size(4 * LANES)));
#else
typedef uint32_t K(counters);
#endif

/* Uniform on [0, 2^24). The mixer's constants are those of MurmurHash3's finalizer. */
CBP_KERNEL_INLINE vec K(draw_uniform)(uint32_t first, uint32_t step, uint64_t key)
{
    static const uint32_t lane_indices[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    K(counters) x;
    memcpy(&x, lane_indices, sizeof x);
    x = (x * step + first + (uint32_t)key) * 0x9e3779b1u ^ (uint32_t)(key >> 32);
    x = (x ^ x >> 16) * 0x85ebca6bu;
    x = (x ^ x >> 13) * 0xc2b2ae35u;
#if CBP_VECTOR_BYTES
    return __builtin_convertvector((K(draws))(x >> 8), vec);
#else
    return (real)(x >> 8);
#endif
}

/* Zeroes the `values` of a hidden layer's dropped units, for `row_count` rows of the batch from
 * `first_row` on, and scales the others so that their expectation is unchanged. */
CBP_KERNEL void K(apply_dropout)(real *values, const cbp_layer *layer, cbp_int hidden_unit_count,
                                 double probability, uint64_t key, cbp_int first_row,
                                 cbp_int row_count)
{
    const K(strips) strips = K(get_strips)(layer, row_count);
    const uint32_t row_step = (uint32_t)hidden_unit_count;
    const uint32_t lane_step = layer->units_in_lanes ? 1 : row_step;
    const vec threshold = K(splat)((real)floor(probability * (1 << 24)));
    const real scale = (real)(1 / (1 - probability));
    for (cbp_int s = 0; s < strips.count; s++) {
        const cbp_int unit = layer->first_unit + s * (layer->units_in_lanes ? LANES : 1);
        uint32_t counter = (uint32_t)first_row * row_step + (uint32_t)unit;
        for (cbp_int i = s * strips.stride; i < s * strips.stride + strips.length;
             i += strips.step) {
            const K(mask) is_dropped = K(less)(K(draw_uniform)(counter, lane_step, key), threshold);
            K(store)(values + i, K(select)(is_dropped, K(splat)(0), K(load)(values + i) * scale));
            counter += layer->units_in_lanes ? row_step : LANES * row_step;
        }
    }
}
