/* The kernels of standalone code, in the notation of the C core's templates. _standalone.py has the
 * macros that they use.
 *
 * A layer's weights are its biases and then one row for each input, `stride` reals apart. A vector
 * may extend past a row's end, and the weights and all buffers are padded for that. In z, the lanes
 * past the last unit are 0. A narrow last layer is transposed instead: it has one row for each
 * unit, padded with zeros, and then its biases. */

/* Computes `width` vectors of z. Spare accumulators take the inputs round-robin, which shortens the
 * chain of dependent additions. */
CBP_SPECIALIZED void K(multiply_block)(const real *weights, cbp_int stride, const real *x,
                                       cbp_int input_count, const int width, real *z)
{
    const int chain_count = width * 4 <= CBP_ACCUMULATORS   ? 4
                            : width * 2 <= CBP_ACCUMULATORS ? 2
                                                            : 1;
    const int sum_count = chain_count * width;
    vec sums[CBP_ACCUMULATORS];
    cbp_int i = 0;
    CBP_UNROLL
    for (int s = 0; s < CBP_ACCUMULATORS; s++)
        sums[s] = s < width ? K(load)(weights + s * LANES) : K(splat)(0);
    for (; i < input_count - input_count % chain_count; i += chain_count) {
        CBP_UNROLL
        for (int s = 0; s < CBP_ACCUMULATORS; s++)
            if (s < sum_count)
                sums[s] =
                    K(fma)(K(load)(weights + (1 + i + s / width) * stride + s % width * LANES),
                           K(splat)(x[i + s / width]), sums[s]);
    }
    CBP_UNROLL
    for (int s = 0; s < CBP_ACCUMULATORS; s++)
        if (s < input_count % chain_count * width)
            sums[s] = K(fma)(K(load)(weights + (1 + i + s / width) * stride + s % width * LANES),
                             K(splat)(x[i + s / width]), sums[s]);
    CBP_UNROLL
    for (int s = 0; s < CBP_ACCUMULATORS; s++) {
        if (s >= width) continue;
        vec sum = chain_count > 1 ? sums[s] + sums[s + width] : sums[s];
        if (chain_count > 2) sum += sums[s + 2 * width] + sums[s + 3 * width];
        K(store)(z + s * LANES, sum);
    }
}

/* z = Theta [1; x] */
CBP_SPECIALIZED void K(multiply_layer)(const real *weights, cbp_int stride, const real *x,
                                       cbp_int input_count, cbp_int unit_count, real *z)
{
    const cbp_int vector_count = (unit_count + LANES - 1) / LANES;
    const int last_width = (int)(vector_count % CBP_ACCUMULATORS);
    const cbp_int last = (vector_count - last_width) * LANES;
    if (LANES > 1) CBP_HIDE_FROM_OPTIMIZER(x); /* broadcasts from memory are faster than shuffles */
    for (cbp_int k = 0; k < last; k += CBP_ACCUMULATORS * LANES)
        K(multiply_block)(weights + k, stride, x, input_count, CBP_ACCUMULATORS, z + k);
    if (last_width) K(multiply_block)(weights + last, stride, x, input_count, last_width, z + last);
    if (stride % LANES) { /* the spare lanes used the next row's weights, and may have overflowed */
        real *tail = z + unit_count / LANES * LANES;
        const K(mask) is_unit = K(less)(K(lane_indices)(), K(splat)((real)(unit_count % LANES)));
        K(store)(tail, K(select)(is_unit, K(load)(tail), K(splat)(0)));
    }
}

/* The dot product of one row of weights with `values`. One of the two is padded with zeros. */
CBP_SPECIALIZED real K(multiply_row)(const real *row, const real *values, cbp_int count)
{
    vec sum = K(load)(row) * K(load)(values);
    for (cbp_int k = LANES; k < count; k += LANES)
        sum = K(fma)(K(load)(row + k), K(load)(values + k), sum);
    return K(sum_lanes)(sum);
}

/* The delta of the last hidden layer for one logit, whose weights are `stride` apart. */
CBP_SPECIALIZED void K(start_backward_pass)(const real *weights, cbp_int stride,
                                            const real *derivatives, cbp_int input_count,
                                            real *delta)
{
    K(store)(delta + (input_count - 1) / LANES * LANES, K(splat)(0));
    for (cbp_int i = 0; i < input_count; i++) delta[i] = weights[i * stride] * derivatives[i];
}

/* The delta of a layer's inputs, from that of its units. */
CBP_SPECIALIZED void K(backpropagate_layer)(const real *weights, cbp_int stride, const real *delta,
                                            const real *derivatives, cbp_int input_count,
                                            cbp_int unit_count, real *input_delta)
{
    K(store)(input_delta + (input_count - 1) / LANES * LANES, K(splat)(0));
    for (cbp_int i = 0; i < input_count; i++)
        input_delta[i] =
            K(multiply_row)(weights + (1 + i) * stride, delta, unit_count) * derivatives[i];
}
