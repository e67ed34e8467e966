/* exp, log and related functions, within a few units in the last place. NaN gives NaN. */

/* K(exp_series) is the Chebyshev interpolant of (exp(r) - 1 - r) / r^2 on |r| <= ln 2 / 2. */
#if CBP_BITS == 32
enum { K(fraction_bits) = 23, K(exponent_bias) = 127, K(log_terms) = 4 };
static const real K(exp_series)[] = {0.5f, 0.16666577f, 0.041666555f, 0.0083631791f, 0.0013926184f};
#else
enum { K(fraction_bits) = 52, K(exponent_bias) = 1023, K(log_terms) = 10 };
static const real K(exp_series)[] = {
    0.5000000000000001,     0.16666666666666669,    0.04166666666662413,    0.008333333333330062,
    0.0013888888917213717,  0.00019841269863053618, 2.4801521295954376e-05, 2.7557268459997064e-06,
    2.7620088445409746e-07, 2.510038549551032e-08};
#endif

/* ln 2 in two parts. The first is short, so its product with any exponent is exact. */
#define CBP_LN2_HIGH ((real)0.693359375)
#define CBP_LN2_LOW ((real) - 2.1219444005469058277e-4)

/* Adding this rounds a small number to an integer, and leaves that in the low bits of the sum,
 * biased as an exponent. */
#define CBP_ROUNDER ((real)((K(uint))3 << (K(fraction_bits) - 1)) + (real)K(exponent_bias))

CBP_KERNEL_INLINE vec K(power_of_two)(vec rounded)
{
    return K(from_bits)(K(to_bits)(rounded) << (int)K(fraction_bits));
}

/* The polynomial with `coefficients` from the constant term up to `degree`. Terms are evaluated in
 * pairs, which halves the chain of dependent operations. */
CBP_KERNEL_INLINE vec K(evaluate_polynomial)(const real *coefficients, const int degree, vec x)
{
    const vec square = x * x;
    vec sum = K(splat)(coefficients[degree]);
    if (degree % 2) sum = K(fma)(sum, x, K(splat)(coefficients[degree - 1]));
    CBP_UNROLL
    for (int i = degree / 2 * 2 - 2; i >= 0; i -= 2)
        sum = K(fma)(sum, square,
                     K(fma)(K(splat)(coefficients[i + 1]), x, K(splat)(coefficients[i])));
    return sum;
}

/* Writes x as n ln 2 + r with |r| <= ln 2 / 2. Returns r, and n + CBP_ROUNDER in *rounded. */
CBP_KERNEL_INLINE vec K(reduce_argument)(vec x, vec *rounded)
{
    *rounded = K(fma)(x, K(splat)((real)1.4426950408889634074), K(splat)(CBP_ROUNDER));
    const vec n = *rounded - CBP_ROUNDER;
    return K(fma)(n, K(splat)(-CBP_LN2_LOW), K(fma)(n, K(splat)(-CBP_LN2_HIGH), x));
}

/* The same, but returns exp(r) - 1. */
CBP_KERNEL_INLINE vec K(reduce_exp)(vec x, vec *rounded)
{
    const int degree = sizeof K(exp_series) / sizeof(real) - 1;
    const vec r = K(reduce_argument)(x, rounded);
    return K(fma)(K(evaluate_polynomial)(K(exp_series), degree, r), r * r, r);
}

/* exp(x) = scale (even + odd) / (even - odd). This needs half the terms of the polynomial, and its
 * division is free in a function that divides anyway. */
typedef struct K(exp_ratio) {
    vec scale, even, odd;
    vec sum, difference; /* even + odd and even - odd, fused the same way by every compiler */
} K(exp_ratio);

/* odd / even interpolates tanh(r / 2) at Chebyshev nodes. `even` is slightly above 1, so that its
 * rounding error is small. */
CBP_KERNEL_INLINE K(exp_ratio) K(expand_exp_ratio)(vec x)
{
    vec rounded;
    const vec r = K(reduce_argument)(x, &rounded), square = r * r;
#if CBP_BITS == 32
    const vec even = K(splat)((real)(12.01093703350557 / 120.1313113836575));
    const vec odd = K(splat)((real)(1 / 120.1313113836575));
#else
    const vec even = K(fma)(square, K(splat)(30.01253010626279 / 30261.058255941138),
                            K(splat)(3362.256186838143 / 30261.058255941138));
    const vec odd = K(fma)(square, K(splat)(1 / 30261.058255941138),
                           K(splat)(420.25066608820265 / 30261.058255941138));
#endif
    const vec even_part = K(fma)(even, square, K(splat)(1));
    const vec odd_factor = K(fma)(odd, square, K(splat)((real)0.5));
    const K(exp_ratio) ratio = {K(power_of_two)(rounded), even_part, odd_factor * r,
                                K(fma)(odd_factor, r, even_part),
                                K(fma)(-odd_factor, r, even_part)};
    return ratio;
}

/* exp(x) overflows a little above this, and is subnormal a little above its negative. */
#define CBP_EXP_RANGE ((real)((double)K(exponent_bias) * 0.6931471805599453))

/* For x <= 0, as the activations and losses need. Subnormal results may be 0. */
CBP_KERNEL_INLINE vec K(exp_negative)(vec x)
{
    vec rounded;
    const vec fraction = K(reduce_exp)(K(clamp_min)(x, -CBP_EXP_RANGE), &rounded);
    const vec scale = K(power_of_two)(rounded);
    return K(fma)(fraction, scale, scale);
}

CBP_KERNEL_INLINE vec K(exp)(vec x)
{
    vec rounded;
    const vec clamped = K(clamp_max)(K(clamp_min)(x, -2 * CBP_EXP_RANGE), 2 * CBP_EXP_RANGE);
    const vec fraction = K(reduce_exp)(clamped, &rounded);
    /* 2^n in two halves, so that only the result overflows or underflows. */
    const vec half = K(fma)(rounded - CBP_ROUNDER, K(splat)((real)0.5), K(splat)(CBP_ROUNDER));
    const vec other_half = rounded - (half - CBP_ROUNDER);
    return (fraction + 1) * K(power_of_two)(half) * K(power_of_two)(other_half);
}

/* exp(x) - 1 for x <= 0. */
CBP_KERNEL_INLINE vec K(expm1_negative)(vec x)
{
    vec rounded;
    const vec fraction = K(reduce_exp)(K(clamp_min)(x, -CBP_EXP_RANGE), &rounded);
    const vec scale = K(power_of_two)(rounded);
    return K(fma)(fraction, scale, scale - 1);
}

/* log(2^n (1 + f)), with 1 + f within a factor of sqrt 2 of 1. log(1 + f) is 2 atanh(f / (2 + f)).
 */
CBP_KERNEL_INLINE vec K(evaluate_log)(vec n, vec f)
{
    const vec s = f / (f + 2), square = s * s;
    vec series = K(splat)((real)(2.0 / (2 * K(log_terms) + 1)));
    CBP_UNROLL
    for (int term = K(log_terms) - 1; term >= 1; term--)
        series = K(fma)(series, square, K(splat)((real)(2.0 / (2 * term + 1))));
    /* 2 s = f - s f, which keeps the division's rounding out of the leading term. */
    const vec log_m = K(fma)(s, K(fma)(series, square, -f), f);
    return K(fma)(n, K(splat)(CBP_LN2_HIGH), K(fma)(n, K(splat)(CBP_LN2_LOW), log_m));
}

/* log(1 + x) for x in [0, 1]. */
CBP_KERNEL_INLINE vec K(log1p_fraction)(vec x)
{
    const K(mask) is_halved = K(less)(K(splat)((real)0.41421356237309505), x);
    const vec half = K(splat)((real)0.5);
    return K(evaluate_log)(K(select)(is_halved, K(splat)(1), K(splat)(0)),
                           K(select)(is_halved, K(fma)(x, half, -half), x));
}

/* For x > 0. */
CBP_KERNEL_INLINE vec K(log)(vec x)
{
    const vec zero = K(splat)(0), one = K(splat)(1),
              root_half = K(splat)((real)0.70710678118654752);
    const K(mask) is_tiny = K(less)(x, K(splat)((real)1e-30));
    const vec normal = K(select)(is_tiny, x * (real)18446744073709551616.0, x);
    const K(uvec) biased_n =
        (K(to_bits)(normal) + (K(to_bits)(one) - K(to_bits)(root_half))) >> (int)K(fraction_bits);
    const vec m =
        K(from_bits)(K(to_bits)(normal) + K(to_bits)(one) - (biased_n << (int)K(fraction_bits)));
    const vec n =
        K(from_bits)(K(to_bits)(K(splat)(CBP_ROUNDER - (real)K(exponent_bias))) + biased_n) -
        CBP_ROUNDER - K(select)(is_tiny, K(splat)(64), zero);
    const vec result = K(evaluate_log)(n, m - 1);
    return K(select)(K(less)(x, K(splat)((real)INFINITY)), result, x);
}

/* log(1 + x) for finite x >= 0: the last term restores what rounding 1 + x dropped. */
CBP_KERNEL_INLINE vec K(log1p)(vec x)
{
    const vec sum = x + 1;
    return K(log)(sum) + (x - (sum - 1)) / sum;
}

/* (e - 1) / (e + 1) for e = exp(2 |x|). It rounds to 1 well before the limit on |x|. */
CBP_KERNEL_INLINE vec K(tanh)(vec x)
{
    const vec magnitude = K(clamp_max)(K(abs)(x), 22);
    const K(exp_ratio) e = K(expand_exp_ratio)(magnitude + magnitude);
    const vec numerator = K(fma)(e.scale - 1, e.even, (e.scale + 1) * e.odd);
    const vec result = numerator / K(fma)(e.even - e.odd, K(splat)(2), numerator);
    return K(from_bits)(K(to_bits)(result) | K(sign_bit)(x));
}

/* The sigmoid of z, given e = exp(-|z|). */
CBP_KERNEL_INLINE vec K(sigmoid_from_exp)(vec z, vec e)
{
    return K(select)(K(less)(z, K(splat)(0)), e, K(splat)(1)) / (e + 1);
}

/* Far below 0, the scale and the result are 0. */
CBP_KERNEL_INLINE vec K(sigmoid)(vec z)
{
    const K(exp_ratio) e = K(expand_exp_ratio)(K(clamp_max)(K(clamp_min)(z, -CBP_EXP_RANGE), 45));
    const vec numerator = e.sum * e.scale;
    return numerator / (numerator + e.difference);
}

/* The Chebyshev interpolant of (a + 5) exp(a^2 / 2) Phi(-a) in u = (a - 5) / (a + 5), from a = 0 to
 * K(max_normal_deviate), where the density has underflowed. */
#if CBP_BITS == 32
enum { K(max_normal_deviate) = 14 };
static const real K(normal_tail_series)[] = {
    0.76919305f, -0.66538244f, 0.49530646f,    -0.31353554f,  0.16500501f,
    -0.0691041f, 0.020893542f, -0.0029831862f, -0.001020417f, 0.0003829018f};
#else
enum { K(max_normal_deviate) = 39 };
static const real K(normal_tail_series)[] = {
    0.769193049750063,      -0.6653825028900567,   0.49530561596997413,     -0.3135331566712971,
    0.1650203661705007,     -0.06911863870647982,  0.020795066797569855,    -0.002993376769094473,
    -0.0007978693748911934, 0.000544899062695852,  -5.937586616736071e-05,  -4.9762853165030135e-05,
    1.668170360977268e-05,  3.981182741532577e-06, -2.7703209441469523e-06, -3.374965203524632e-07,
    4.3443907263764586e-07, 4.375841598285575e-08, -6.667529339227571e-08,  -1.0618274174239376e-08,
    7.630410417873182e-09,  2.224938767716443e-09};
#endif

#define CBP_INVERSE_SQRT_2_PI ((real)0.39894228040143267794)

/* The standard normal distribution function Phi(x) = (1 + erf(x / sqrt 2)) / 2, and in *density its
 * derivative. In the lower tail, the rounding of x^2 adds a relative error of x^2 / 2 units in the
 * last place. */
CBP_KERNEL_INLINE vec K(normal_cdf_and_density)(vec x, vec *density)
{
    const int degree = sizeof K(normal_tail_series) / sizeof(real) - 1;
    const vec a = K(clamp_max)(K(abs)(x), (real)K(max_normal_deviate));
    const vec e = K(exp_negative)(a * a * (real)-0.5), reciprocal = 1 / (a + 5);
    const vec tail = e * (reciprocal * K(evaluate_polynomial)(K(normal_tail_series), degree,
                                                              (a - 5) * reciprocal));
    *density = e * CBP_INVERSE_SQRT_2_PI;
    return K(select)(K(less)(x, K(splat)(0)), tail, 1 - tail);
}
