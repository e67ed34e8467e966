/* The registry of activations: the formulas of each, then one line in CBP_EACH_ACTIVATION.
 *
 * There are two kinds. If g'(z) follows from a = g(z), nothing but a is stored:
 *
 *     vec K(NAME_forward)(vec z)              returns a
 *     vec K(NAME_backward)(vec delta, vec a)  returns delta * g'(z)
 *     vec K(NAME_curvature)(vec a)            returns g''(z)
 *
 * Otherwise the tile stores the derivative, which must be finite wherever z is:
 *
 *     vec K(NAME_forward)(vec z, vec *derivative)  returns a, and sets g'(z)
 *     vec K(NAME_curvature)(vec z)                 returns g''(z) */

CBP_KERNEL_INLINE vec K(select_positive)(vec x, vec if_positive, vec otherwise)
{
    return K(select)(K(less)(K(splat)(0), x), if_positive, otherwise);
}

/* The curvature of a piecewise linear function. */
CBP_KERNEL_INLINE vec K(get_zero)(vec x)
{
    (void)x;
    return K(splat)(0);
}

CBP_KERNEL_INLINE vec K(sigmoid_forward)(vec z) { return K(sigmoid)(z); }
CBP_KERNEL_INLINE vec K(sigmoid_backward)(vec delta, vec a) { return delta * (a * (1 - a)); }
CBP_KERNEL_INLINE vec K(sigmoid_curvature)(vec a) { return K(sigmoid_backward)(1 - (a + a), a); }

CBP_KERNEL_INLINE vec K(tanh_forward)(vec z) { return K(tanh)(z); }
CBP_KERNEL_INLINE vec K(tanh_backward)(vec delta, vec a)
{
    return delta * K(fma)(-a, a, K(splat)(1));
}
CBP_KERNEL_INLINE vec K(tanh_curvature)(vec a) { return K(tanh_backward)(a * -2, a); }

CBP_KERNEL_INLINE vec K(relu_forward)(vec z) { return K(clamp_min)(z, 0); }
CBP_KERNEL_INLINE vec K(relu_backward)(vec delta, vec a)
{
    return K(select_positive)(a, delta, K(splat)(0));
}
CBP_KERNEL_INLINE vec K(relu_curvature)(vec a) { return K(get_zero)(a); }

CBP_KERNEL_INLINE vec K(leaky_relu_forward)(vec z)
{
    return K(select_positive)(z, z, z * (real)0.01);
}
CBP_KERNEL_INLINE vec K(leaky_relu_backward)(vec delta, vec a)
{
    return K(select_positive)(a, delta, delta * (real)0.01);
}
CBP_KERNEL_INLINE vec K(leaky_relu_curvature)(vec a) { return K(get_zero)(a); }

CBP_KERNEL_INLINE vec K(elu_forward)(vec z)
{
    return K(select_positive)(z, z, K(expm1_negative)(K(clamp_max)(z, 0)));
}
CBP_KERNEL_INLINE vec K(elu_backward)(vec delta, vec a)
{
    return K(select_positive)(a, delta, delta * (a + 1));
}
CBP_KERNEL_INLINE vec K(elu_curvature)(vec a) { return K(select_positive)(a, K(splat)(0), a + 1); }

CBP_KERNEL_INLINE vec K(softplus_forward)(vec z)
{
    return K(clamp_min)(z, 0) + K(log1p_fraction)(K(exp_negative)(-K(abs)(z)));
}
CBP_KERNEL_INLINE vec K(softplus_backward)(vec delta, vec a)
{
    return delta * -K(expm1_negative)(-a);
}
CBP_KERNEL_INLINE vec K(softplus_curvature)(vec a)
{
    return K(softplus_backward)(K(exp_negative)(-a), a);
}

CBP_KERNEL_INLINE vec K(identity_forward)(vec z) { return z; }
CBP_KERNEL_INLINE vec K(identity_backward)(vec delta, vec a)
{
    (void)a;
    return delta;
}
CBP_KERNEL_INLINE vec K(identity_curvature)(vec a) { return K(get_zero)(a); }

CBP_KERNEL_INLINE vec K(gelu_forward)(vec z, vec *derivative)
{
    vec density;
    const vec cdf = K(normal_cdf_and_density)(z, &density);
    *derivative = K(fma)(z, density, cdf);
    return z * cdf;
}
CBP_KERNEL_INLINE vec K(gelu_curvature)(vec z)
{
    const vec square = K(clamp_max)(z * z, (real)1e4); /* far past the density's underflow */
    return K(exp_negative)(square * (real)-0.5) * (2 - square) * CBP_INVERSE_SQRT_2_PI;
}

CBP_KERNEL_INLINE vec K(silu_forward)(vec z, vec *derivative)
{
    const vec sigmoid = K(sigmoid)(z), a = z * sigmoid;
    *derivative = K(fma)(a, 1 - sigmoid, sigmoid);
    return a;
}
CBP_KERNEL_INLINE vec K(silu_curvature)(vec z)
{
    const vec sigmoid = K(sigmoid)(z);
    return sigmoid * (1 - sigmoid) * K(fma)(z, 1 - (sigmoid + sigmoid), K(splat)(2));
}

/* In the order of cbp_activation. */
// clang-format off
#define CBP_EACH_ACTIVATION(FROM_OUTPUT, STORED) \
    FROM_OUTPUT(CBP_SIGMOID, sigmoid)            \
    FROM_OUTPUT(CBP_TANH, tanh)                  \
    FROM_OUTPUT(CBP_RELU, relu)                  \
    FROM_OUTPUT(CBP_LEAKY_RELU, leaky_relu)      \
    FROM_OUTPUT(CBP_ELU, elu)                    \
    FROM_OUTPUT(CBP_SOFTPLUS, softplus)          \
    FROM_OUTPUT(CBP_IDENTITY, identity)          \
    STORED(CBP_GELU, gelu)                       \
    STORED(CBP_SILU, silu)
// clang-format on

/* Those that are near 0 for a very negative z, and near z for a very positive one. */
#define CBP_RECTIFIERS                                                                             \
    (1 << CBP_RELU | 1 << CBP_LEAKY_RELU | 1 << CBP_ELU | 1 << CBP_SOFTPLUS | 1 << CBP_GELU |      \
     1 << CBP_SILU)

#define CBP_FROM_OUTPUT(id, name) {#name, 0, CBP_RECTIFIERS >> id & 1},
#define CBP_STORED(id, name) {#name, 1, CBP_RECTIFIERS >> id & 1},
static const cbp_activation_record K(activation_records)[] = {
    CBP_EACH_ACTIVATION(CBP_FROM_OUTPUT, CBP_STORED)};
#undef CBP_FROM_OUTPUT
#undef CBP_STORED
