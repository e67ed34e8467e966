/* The registry of losses: the formulas of each, then one line in CBP_EACH_LOSS.
 *
 * There are two kinds. An elementwise loss is a sum of one term per output. Its function adds the
 * term to *loss and returns the derivative of the term with respect to the logit z:
 *
 *     vec K(NAME_term)(vec z, vec y, real parameter, vec *loss)
 *     vec K(NAME_curvature)(vec z, vec y, real parameter)    returns the second derivative
 *
 * A joint loss sees all outputs. It replaces each z with K(weigh) of the derivative, and returns
 * the unweighted loss. Its second function replaces v with K(weigh) of the product of v and the
 * Hessian with respect to z:
 *
 *     vec K(NAME_loss)(const K(outputs) *outputs)
 *     void K(NAME_multiply_hessian)(const K(outputs) *outputs, real *v) */

/* One vector of rows, with output k at z[k * stride]. */
typedef struct K(outputs) {
    real *z;
    const real *y; /* laid out like z, or one vector of class indices */
    cbp_int count, stride;
    int y_is_labels;
    real parameter;
    vec weight;
} K(outputs);

CBP_KERNEL_INLINE vec K(load_target)(const K(outputs) *outputs, cbp_int k)
{
    if (!outputs->y_is_labels) return K(load)(outputs->y + k * outputs->stride);
    return K(select)(K(equal)(K(load)(outputs->y), K(splat)((real)k)), K(splat)(1), K(splat)(0));
}

/* max(z, 0) - y z + log(1 + e), with e = exp(-|z|). One log serves up to 64 outputs: `excess` is
 * the product of their (1 + e), minus 1, and 64 factors of at most 2 cannot overflow. */
CBP_KERNEL_INLINE vec K(logistic_loss)(const K(outputs) *outputs)
{
    vec loss = K(splat)(0);
    for (cbp_int first = 0; first < outputs->count; first += 64) {
        vec excess = K(splat)(0), linear = K(splat)(0);
        for (cbp_int k = first; k < cbp_min(first + 64, outputs->count); k++) {
            real *logit = outputs->z + k * outputs->stride;
            const vec z = K(load)(logit), y = K(load_target)(outputs, k);
            const vec e = K(exp_negative)(-K(abs)(z));
            excess = K(fma)(excess, e + 1, e);
            linear += K(fma)(-y, z, K(clamp_min)(z, 0));
            K(store)(logit, K(weigh)(outputs->weight, K(sigmoid_from_exp)(z, e) - y));
        }
        loss += linear + K(log1p)(excess);
    }
    return loss;
}

CBP_KERNEL_INLINE void K(logistic_multiply_hessian)(const K(outputs) *outputs, real *v)
{
    for (cbp_int i = 0; i < outputs->count * outputs->stride; i += outputs->stride) {
        const vec e = K(exp_negative)(-K(abs)(K(load)(outputs->z + i)));
        K(store)(v + i, K(weigh)(outputs->weight, K(load)(v + i) * (e / ((e + 1) * (e + 1)))));
    }
}

/* The sum of y (log sum exp z - z). The targets of a row need not add up to 1. */
CBP_KERNEL_INLINE vec K(softmax_loss)(const K(outputs) *outputs)
{
    const vec maximum = K(find_max_logit)(outputs->z, outputs->count, outputs->stride);
    vec total = K(splat)(0), target_sum = K(splat)(0), loss = K(splat)(0);
    for (cbp_int k = 0; k < outputs->count; k++) {
        real *logit = outputs->z + k * outputs->stride;
        const vec shifted = K(load)(logit) - maximum, y = K(load_target)(outputs, k);
        const vec e = K(exp_negative)(shifted);
        total += e;
        target_sum += y;
        loss = K(fma)(-y, shifted, loss);
        K(store)(logit, e);
    }
    const vec scale = target_sum / total;
    for (cbp_int k = 0; k < outputs->count; k++) {
        real *e = outputs->z + k * outputs->stride;
        K(store)(e,
                 K(weigh)(outputs->weight, K(fma)(K(load)(e), scale, -K(load_target)(outputs, k))));
    }
    return K(fma)(target_sum, K(log)(total), loss);
}

/* sum(y) (diag(h) - h h') v */
CBP_KERNEL_INLINE void K(softmax_multiply_hessian)(const K(outputs) *outputs, real *v)
{
    const cbp_int stride = outputs->stride;
    const vec maximum = K(find_max_logit)(outputs->z, outputs->count, stride);
    vec total = K(splat)(0), target_sum = K(splat)(0), weighted_sum = K(splat)(0);
    for (cbp_int k = 0; k < outputs->count; k++) {
        const vec e = K(exp_negative)(K(load)(outputs->z + k * stride) - maximum);
        total += e;
        target_sum += K(load_target)(outputs, k);
        weighted_sum = K(fma)(e, K(load)(v + k * stride), weighted_sum);
    }
    const vec mean = weighted_sum / total, scale = target_sum / total;
    for (cbp_int i = 0; i < outputs->count * stride; i += stride) {
        const vec e = K(exp_negative)(K(load)(outputs->z + i) - maximum);
        K(store)(v + i, K(weigh)(outputs->weight, e * scale * (K(load)(v + i) - mean)));
    }
}

/* Defines the curvature of an elementwise loss as an expression in z, y and `parameter`. */
#define CBP_DEFINE_CURVATURE(name, expression)                                                     \
    CBP_KERNEL_INLINE vec K(name##_curvature)(vec z, vec y, real parameter)                        \
    {                                                                                              \
        (void)z, (void)y, (void)parameter;                                                         \
        return expression;                                                                         \
    }

CBP_KERNEL_INLINE vec K(squared_error_term)(vec z, vec y, real parameter, vec *loss)
{
    const vec error = z - y;
    (void)parameter;
    *loss = K(fma)(error * (real)0.5, error, *loss);
    return error;
}
CBP_DEFINE_CURVATURE(squared_error, K(splat)(1))

/* A term that is linear in `error` on each side of 0. */
CBP_KERNEL_INLINE vec K(add_piecewise_linear)(vec error, real slope_below, real slope_above,
                                              vec *loss)
{
    const vec zero = K(splat)(0);
    const vec derivative = K(select)(K(less)(zero, error), K(splat)(slope_above),
                                     K(select)(K(less)(error, zero), K(splat)(slope_below), zero));
    *loss = K(fma)(derivative, error, *loss);
    return derivative;
}

CBP_KERNEL_INLINE vec K(absolute_error_term)(vec z, vec y, real parameter, vec *loss)
{
    (void)parameter;
    return K(add_piecewise_linear)(z - y, -1, 1, loss);
}
CBP_DEFINE_CURVATURE(absolute_error, K(splat)(0))

CBP_KERNEL_INLINE vec K(huber_term)(vec z, vec y, real parameter, vec *loss)
{
    const vec error = z - y, derivative = K(clamp_max)(K(clamp_min)(error, -parameter), parameter);
    *loss = K(fma)(derivative, error - derivative * (real)0.5, *loss);
    return derivative;
}
CBP_DEFINE_CURVATURE(huber, K(select_positive)(K(abs)(z - y) - parameter, K(splat)(0), K(splat)(1)))

CBP_KERNEL_INLINE vec K(quantile_term)(vec z, vec y, real parameter, vec *loss)
{
    return K(add_piecewise_linear)(z - y, -parameter, 1 - parameter, loss);
}
CBP_DEFINE_CURVATURE(quantile, K(splat)(0))

CBP_KERNEL_INLINE vec K(poisson_term)(vec z, vec y, real parameter, vec *loss)
{
    const vec log_y = K(log)(K(select_positive)(y, y, K(splat)(1))), derivative = K(exp)(z) - y;
    (void)parameter;
    *loss += K(fma)(y, log_y - z, derivative);
    return derivative;
}
CBP_DEFINE_CURVATURE(poisson, K(exp)(z))

/* In the order of cbp_loss. The arguments after the name are those of cbp_loss_record: the output
 * function, the range of the targets, and the range of the parameter. */
// clang-format off
#define CBP_EACH_LOSS(JOINT, ELEMENTWISE)                                                         \
    JOINT(CBP_LOGISTIC, logistic, CBP_OUTPUT_SIGMOID, 0, 1, 0, 0)                                 \
    JOINT(CBP_SOFTMAX, softmax, CBP_OUTPUT_SOFTMAX, 0, 1, 0, 0)                                   \
    ELEMENTWISE(CBP_SQUARED_ERROR, squared_error, CBP_OUTPUT_IDENTITY, -DBL_MAX, DBL_MAX, 0, 0)   \
    ELEMENTWISE(CBP_ABSOLUTE_ERROR, absolute_error, CBP_OUTPUT_IDENTITY, -DBL_MAX, DBL_MAX, 0, 0) \
    ELEMENTWISE(CBP_HUBER, huber, CBP_OUTPUT_IDENTITY, -DBL_MAX, DBL_MAX, 0, INFINITY)            \
    ELEMENTWISE(CBP_QUANTILE, quantile, CBP_OUTPUT_IDENTITY, -DBL_MAX, DBL_MAX, 0, 1)             \
    ELEMENTWISE(CBP_POISSON, poisson, CBP_OUTPUT_EXP, 0, DBL_MAX, 0, 0)
// clang-format on

#define CBP_RECORD(id, name, ...) {#name, __VA_ARGS__},
static const cbp_loss_record K(loss_records)[] = {CBP_EACH_LOSS(CBP_RECORD, CBP_RECORD)};
#undef CBP_RECORD

CBP_KERNEL_INLINE vec K(sum_loss_terms)(const cbp_loss kind, const K(outputs) *outputs)
{
    vec loss = K(splat)(0);
    for (cbp_int k = 0; k < outputs->count; k++) {
        real *logit = outputs->z + k * outputs->stride;
        const vec z = K(load)(logit), y = K(load_target)(outputs, k);
#define CBP_JOINT(id, name, ...)
#define CBP_ELEMENTWISE(id, name, ...)                                                             \
    if (kind == id)                                                                                \
        K(store)(logit, K(weigh)(outputs->weight, K(name##_term)(z, y, outputs->parameter, &loss)));
        CBP_EACH_LOSS(CBP_JOINT, CBP_ELEMENTWISE)
#undef CBP_JOINT
#undef CBP_ELEMENTWISE
    }
    return loss;
}

/* Replaces z with the weighted delta = d loss / dz, and returns the rows' weighted losses. */
CBP_KERNEL_INLINE vec K(evaluate_loss)(cbp_loss kind, const K(outputs) *outputs)
{
#define CBP_JOINT(id, name, ...)                                                                   \
    case id: return K(weigh)(outputs->weight, K(name##_loss)(outputs));
#define CBP_ELEMENTWISE(id, name, ...)                                                             \
    case id: return K(weigh)(outputs->weight, K(sum_loss_terms)(id, outputs));
    switch (kind) {
        CBP_EACH_LOSS(CBP_JOINT, CBP_ELEMENTWISE)
    }
#undef CBP_JOINT
#undef CBP_ELEMENTWISE
    return K(splat)((real)NAN);
}

/* Replaces v with its weighted product with the loss's Hessian with respect to z. */
CBP_KERNEL void K(multiply_loss_hessian)(cbp_loss kind, const K(outputs) *outputs, real *v)
{
#define CBP_JOINT(id, name, ...)                                                                   \
    if (kind == id) K(name##_multiply_hessian)(outputs, v);
#define CBP_ELEMENTWISE(id, name, ...)                                                             \
    for (cbp_int k = 0, i = 0; kind == id && k < outputs->count; k++, i += outputs->stride) {      \
        const vec curvature = K(name##_curvature)(K(load)(outputs->z + i),                         \
                                                  K(load_target)(outputs, k), outputs->parameter); \
        K(store)(v + i, K(weigh)(outputs->weight, curvature * K(load)(v + i)));                    \
    }
    CBP_EACH_LOSS(CBP_JOINT, CBP_ELEMENTWISE)
#undef CBP_JOINT
#undef CBP_ELEMENTWISE
}
