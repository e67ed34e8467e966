/* The loops that apply an activation, or its derivative, to one layer's matrix in a tile. */

/* A layer's matrix as strips of vectors that share a bias: one unit's rows, or one vector of units
 * in every row. Strides count reals. */
typedef struct K(strips) {
    cbp_int count, stride; /* between strips */
    cbp_int length, step;  /* within a strip */
} K(strips);

CBP_KERNEL_INLINE K(strips) K(get_strips)(const cbp_layer *layer, cbp_int row_count)
{
    const K(strips) by_unit = {layer->unit_count, layer->stride, row_count, LANES};
    const K(strips) by_vector = {cbp_ceil_div(layer->unit_count, LANES), LANES,
                                 row_count * layer->stride, layer->stride};
    return layer->units_in_lanes ? by_vector : by_unit;
}

CBP_KERNEL_INLINE vec K(load_strip_bias)(const cbp_layer *layer, const real *biases, cbp_int strip)
{
    return layer->units_in_lanes
               ? K(load_up_to)(biases + strip * LANES, layer->unit_count - strip * LANES)
               : K(splat)(biases[strip]);
}

CBP_KERNEL_INLINE int K(stores_derivative)(const cbp_activation g)
{
    return K(activation_records)[g].stores_derivative;
}

CBP_KERNEL_INLINE vec K(activate_vector)(const cbp_activation g, vec z, vec *derivative)
{
#define CBP_FROM_OUTPUT(id, name)                                                                  \
    if (g == id) return K(name##_forward)(z);
#define CBP_STORED(id, name)                                                                       \
    if (g == id) return K(name##_forward)(z, derivative);
    CBP_EACH_ACTIVATION(CBP_FROM_OUTPUT, CBP_STORED)
#undef CBP_FROM_OUTPUT
#undef CBP_STORED
    return z;
}

/* `count` vectors that are `step` apart. All loads precede all stores, so that the compiler can
 * interleave them. `derivative` equals `a` if no backward pass follows, so it is stored first. */
CBP_KERNEL_INLINE K(uvec) K(activate_vectors)(const cbp_activation g, const int count, real *a,
                                              real *derivative, cbp_int step, vec bias)
{
    vec values[CBP_INTERLEAVED_VECTORS], derivatives[CBP_INTERLEAVED_VECTORS];
    K(uvec) nonfinite_flag = K(to_bits)(K(splat)(0));
    CBP_UNROLL
    for (int i = 0; i < count; i++) {
        const vec z = derivatives[i] = K(load)(a + i * step) + bias;
        nonfinite_flag |= K(to_bits)(z * 0);
        values[i] = K(activate_vector)(g, z, &derivatives[i]);
    }
    CBP_UNROLL
    for (int i = 0; i < count; i++) {
        if (K(stores_derivative)(g)) K(store)(derivative + i * step, derivatives[i]);
        K(store)(a + i * step, values[i]);
    }
    return nonfinite_flag;
}

CBP_KERNEL_INLINE real K(activate_strips)(const cbp_activation g, real *a, real *derivative,
                                          const cbp_layer *layer, const real *biases,
                                          cbp_int row_count)
{
    const K(strips) strips = K(get_strips)(layer, row_count);
    K(uvec) nonfinite_flag = K(to_bits)(K(splat)(0));
    for (cbp_int s = 0; s < strips.count; s++) {
        const vec bias = K(load_strip_bias)(layer, biases, s);
        real *strip = a + s * strips.stride, *derivative_strip = derivative + s * strips.stride;
        cbp_int i = 0;
        for (; i + (CBP_INTERLEAVED_VECTORS - 1) * strips.step < strips.length;
             i += CBP_INTERLEAVED_VECTORS * strips.step)
            nonfinite_flag |= K(activate_vectors)(g, CBP_INTERLEAVED_VECTORS, strip + i,
                                                  derivative_strip + i, strips.step, bias);
        for (; i < strips.length; i += strips.step)
            nonfinite_flag |= K(activate_vectors)(g, 1, strip + i, derivative_strip + i, 0, bias);
    }
    return K(sum_lanes)(K(from_bits)(nonfinite_flag));
}

/* Replaces weighted sums with a = g(sum + bias). Returns 0, or NaN if any z is not finite, which
 * detects NaN and infinity in X or theta without another pass over them. */
CBP_NOINLINE CBP_TARGET CBP_INTERLEAVE real K(activate)(cbp_activation g, real *a, real *derivative,
                                                        const cbp_layer *layer, const real *biases,
                                                        cbp_int row_count)
{
#define CBP_CASE(id, name)                                                                         \
    if (g == id) return K(activate_strips)(id, a, derivative, layer, biases, row_count);
    CBP_EACH_ACTIVATION(CBP_CASE, CBP_CASE)
#undef CBP_CASE
    return 0;
}

CBP_KERNEL_INLINE vec K(backpropagate_vector)(const cbp_activation g, vec delta, vec stored,
                                              real keep_probability)
{
#define CBP_FROM_OUTPUT(id, name)                                                                  \
    if (g == id) return K(name##_backward)(delta, stored * keep_probability);
#define CBP_STORED(id, name)
    CBP_EACH_ACTIVATION(CBP_FROM_OUTPUT, CBP_STORED)
#undef CBP_FROM_OUTPUT
#undef CBP_STORED
    return delta * stored;
}

/* The offset of every vector in `strips`. */
#define CBP_FOR_EACH_VECTOR(i, strips)                                                             \
    for (cbp_int start = 0; start < strips.count * strips.stride; start += strips.stride)          \
        for (cbp_int i = start; i < start + strips.length; i += strips.step)

/* product = factor .* g'(z), possibly in place. `stored` holds the derivatives, or the activations,
 * which dropout has divided by `keep_probability`. */
CBP_KERNEL void K(multiply_derivative)(cbp_activation g, real *product, const real *factor,
                                       const real *stored, real keep_probability,
                                       const cbp_layer *layer, cbp_int row_count)
{
    const K(strips) strips = K(get_strips)(layer, row_count);
    if (g == CBP_IDENTITY && product == factor) return;
#define CBP_CASE(id, name)                                                                         \
    if (g == id) CBP_FOR_EACH_VECTOR(i, strips)                                                    \
    K(store)(product + i, K(backpropagate_vector)(id, K(load)(factor + i), K(load)(stored + i),    \
                                                  keep_probability));
    CBP_EACH_ACTIVATION(CBP_CASE, CBP_CASE)
#undef CBP_CASE
}

/* Stores g''(sum + bias), for an activation that stores its derivative. */
CBP_KERNEL void K(store_curvature)(cbp_activation g, real *curvature, const real *sums,
                                   const cbp_layer *layer, const real *biases, cbp_int row_count)
{
    const K(strips) strips = K(get_strips)(layer, row_count);
    for (cbp_int s = 0; s < strips.count; s++) {
        const vec bias = K(load_strip_bias)(layer, biases, s);
        for (cbp_int i = s * strips.stride; i < s * strips.stride + strips.length;
             i += strips.step) {
#define CBP_FROM_OUTPUT(id, name)
#define CBP_STORED(id, name)                                                                       \
    if (g == id) K(store)(curvature + i, K(name##_curvature)(K(load)(sums + i) + bias));
            CBP_EACH_ACTIVATION(CBP_FROM_OUTPUT, CBP_STORED)
#undef CBP_FROM_OUTPUT
#undef CBP_STORED
        }
    }
}

/* sum = first .* second .* g''(z), or sum += that. `stored` holds the curvatures, or else the
 * activations. Dropout has divided those, and both factors, by `keep_probability`. */
CBP_KERNEL void K(multiply_curvature)(cbp_activation g, real *sum, const real *first,
                                      const real *second, const real *stored, real keep_probability,
                                      const cbp_layer *layer, cbp_int row_count, int accumulate)
{
    const K(strips) strips = K(get_strips)(layer, row_count);
#define CBP_LOOP(curvature)                                                                        \
    CBP_FOR_EACH_VECTOR(i, strips)                                                                 \
    K(store)(sum + i,                                                                              \
             K(fma)(K(load)(first + i) * curvature, K(load)(second + i) * keep_probability,        \
                    accumulate ? K(load)(sum + i) : K(splat)(0)));
#define CBP_FROM_OUTPUT(id, name)                                                                  \
    if (g == id) CBP_LOOP(K(name##_curvature)(K(load)(stored + i) * keep_probability))
#define CBP_STORED(id, name)
    CBP_EACH_ACTIVATION(CBP_FROM_OUTPUT, CBP_STORED)
    if (K(stores_derivative)(g)) CBP_LOOP(K(load)(stored + i))
#undef CBP_FROM_OUTPUT
#undef CBP_STORED
#undef CBP_LOOP
}

/* sum += term */
CBP_KERNEL void K(add_matrix)(real *sum, const real *term, const cbp_layer *layer,
                              cbp_int row_count)
{
    const K(strips) strips = K(get_strips)(layer, row_count);
    CBP_FOR_EACH_VECTOR(i, strips) K(store)(sum + i, K(load)(sum + i) + K(load)(term + i));
}
