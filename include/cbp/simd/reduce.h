/* Reductions over contiguous reals. */

/* Whether `count` reals are all finite and in [low, high]. Each limit is infinite, or exact as a
 * real. */
CBP_KERNEL int K(is_within)(const void *values, cbp_int count, double low, double high)
{
    const double largest = CBP_BITS == 32 ? FLT_MAX : DBL_MAX;
    const real minimum = (real)(low > -largest ? low : -largest),
               maximum = (real)(high < largest ? high : largest);
    const real *x = (const real *)values;
    K(uvec) excess = K(to_bits)(K(splat)(0));
    cbp_int i = 0;
    for (; i + LANES <= count; i += LANES) {
        const vec v = K(keep_in_register)(K(load)(x + i));
        excess |= K(to_bits)(K(clamp_max)(K(clamp_min)(v, minimum), maximum) - v);
    }
    for (; i < count; i++)
        if (!(x[i] >= minimum && x[i] <= maximum)) return 0;
    return !K(get_nonzero_mask)(K(from_bits)(excess));
}

/* Returns 0, or NaN if one of the values is not finite. */
CBP_KERNEL_INLINE double K(check_finite)(const real *values, cbp_int count)
{
    return K(is_within)(values, count, -INFINITY, INFINITY) ? 0 : NAN;
}

CBP_KERNEL double K(sum_squares)(const real *values, cbp_int count)
{
    vec sums[4] = {K(splat)(0), K(splat)(0), K(splat)(0), K(splat)(0)};
    cbp_int i = 0;
    for (; i + 4 * LANES <= count; i += 4 * LANES) {
        CBP_UNROLL
        for (int j = 0; j < 4; j++)
            sums[j] =
                K(fma)(K(load)(values + i + j * LANES), K(load)(values + i + j * LANES), sums[j]);
    }
    for (; i < count; i += LANES) {
        const vec tail = K(load_up_to)(values + i, count - i);
        sums[0] = K(fma)(tail, tail, sums[0]);
    }
    return K(sum_lanes)((sums[0] + sums[1]) + (sums[2] + sums[3]));
}
