/* The functions from the logits z to the outputs h. Each takes one vector of rows, with output k at
 * z[k * stride], so a sum over the outputs needs no operation across lanes. */

CBP_KERNEL_INLINE vec K(find_max_logit)(const real *z, cbp_int count, cbp_int stride)
{
    vec maximum = K(load)(z);
    for (cbp_int k = 1; k < count; k++) maximum = K(max)(maximum, K(load)(z + k * stride));
    return maximum;
}

/* Replaces z with h. Returns 0, or NaN in lanes that overflow. */
CBP_KERNEL vec K(apply_output_function)(cbp_output_function function, real *z, cbp_int count,
                                        cbp_int stride)
{
    const cbp_int end = count * stride;
    vec nonfinite_flag = K(splat)(0);
    if (function == CBP_OUTPUT_SIGMOID) {
        for (cbp_int i = 0; i < end; i += stride) K(store)(z + i, K(sigmoid)(K(load)(z + i)));
    } else if (function == CBP_OUTPUT_EXP) {
        for (cbp_int i = 0; i < end; i += stride) {
            K(store)(z + i, K(exp)(K(load)(z + i)));
            nonfinite_flag += K(load)(z + i) * 0;
        }
    } else if (function == CBP_OUTPUT_SOFTMAX) {
        const vec maximum = K(find_max_logit)(z, count, stride);
        vec total = K(splat)(0);
        for (cbp_int i = 0; i < end; i += stride) {
            K(store)(z + i, K(exp_negative)(K(load)(z + i) - maximum));
            total += K(load)(z + i);
        }
        const vec reciprocal = 1 / total;
        for (cbp_int i = 0; i < end; i += stride) K(store)(z + i, K(load)(z + i) * reciprocal);
    }
    return nonfinite_flag;
}

/* The sum of a .* b over the outputs. */
CBP_KERNEL_INLINE vec K(sum_products)(const real *a, const real *b, cbp_int count, cbp_int stride)
{
    vec sum = K(splat)(0);
    for (cbp_int i = 0; i < count * stride; i += stride)
        sum = K(fma)(K(load)(a + i), K(load)(b + i), sum);
    return sum;
}

/* A row of weight 0 contributes 0, even if `value` is not finite. */
CBP_KERNEL_INLINE vec K(weigh)(vec weight, vec value)
{
    return K(select)(K(equal)(weight, K(splat)(0)), K(splat)(0), value * weight);
}

/* product = weight * (dh / dz) v, possibly in place of v or h. The matrix is symmetric, so this
 * serves both tangents and cotangents. */
CBP_KERNEL void K(multiply_output_jacobian)(cbp_output_function function, real *product,
                                            const real *v, const real *h, vec weight, cbp_int count,
                                            cbp_int stride)
{
    const vec mean =
        function == CBP_OUTPUT_SOFTMAX ? K(sum_products)(h, v, count, stride) : K(splat)(0);
    for (cbp_int i = 0; i < count * stride; i += stride) {
        vec value = K(load)(v + i) - mean;
        if (function != CBP_OUTPUT_IDENTITY) value *= K(load)(h + i);
        if (function == CBP_OUTPUT_SIGMOID) value *= 1 - K(load)(h + i);
        K(store)(product + i, K(weigh)(weight, value));
    }
}

/* Adds to `sum` the derivative of delta = (dh / dz) v along the `tangent` of z, for a constant v.
 */
CBP_KERNEL void K(add_output_curvature)(cbp_output_function function, real *sum, const real *delta,
                                        const real *tangent, const real *h, cbp_int count,
                                        cbp_int stride)
{
    if (function == CBP_OUTPUT_IDENTITY) return;
    vec mean = K(splat)(0), total = K(splat)(0);
    if (function == CBP_OUTPUT_SOFTMAX) {
        mean = K(sum_products)(h, tangent, count, stride);
        total = K(sum_products)(delta, tangent, count, stride);
    }
    for (cbp_int i = 0; i < count * stride; i += stride) {
        vec term = K(load)(delta + i) * (K(load)(tangent + i) - mean);
        if (function == CBP_OUTPUT_SIGMOID) term *= 1 - 2 * K(load)(h + i);
        if (function == CBP_OUTPUT_SOFTMAX) term -= K(load)(h + i) * total;
        K(store)(sum + i, K(load)(sum + i) + term);
    }
}
