/* Applies a function of simd/math.h by name, so that tests can measure its accuracy. This file is
 * its own template, and follows the implementation in cbp.h. */
#ifdef K

CBP_KERNEL_INLINE vec K(normal_cdf)(vec x)
{
    vec density;
    return K(normal_cdf_and_density)(x, &density);
}

CBP_KERNEL int K(apply_math)(const char *name, void *values, cbp_int count)
{
#define CBP_CASE(function)                                                                         \
    if (strcmp(name, #function) == 0) {                                                            \
        for (cbp_int i = 0; i < count; i += LANES) {                                               \
            real *x = (real *)values + i;                                                          \
            K(store_up_to)(x, K(function)(K(load_up_to)(x, count - i)), count - i);                \
        }                                                                                          \
        return 1;                                                                                  \
    }
    CBP_CASE(exp)
    CBP_CASE(expm1_negative)
    CBP_CASE(log)
    CBP_CASE(log1p)
    CBP_CASE(tanh)
    CBP_CASE(sigmoid)
    CBP_CASE(normal_cdf)
#undef CBP_CASE
    return 0;
}

#else
#define CBP_TEMPLATE "_math_functions.h"
#include "cbp/simd/instantiate.h"

/* Returns 0 if `name` is unknown. */
static int cbp_apply_math(cbp_isa isa, cbp_type type, const char *name, void *values, cbp_int count)
{
    return CBP_SELECT_INSTANCE(cbp_apply_math, isa, type)(name, values, count);
}
#endif
