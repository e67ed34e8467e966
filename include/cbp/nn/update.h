/* The use of a completed block of the gradient: it is written out, or it updates the weights. */

typedef struct K(step) {
    real *weights, *gradient, *first_moment, *second_moment; /* each at the block's start */
    const real *sum, *penalized; /* the latter is the weights, or their tangent */
    vec scale, penalty, decay_factor, rate, beta_1, beta_2, gain_1, gain_2, epsilon;
} K(step);

/* The `lane_count` elements from i on. */
CBP_KERNEL_INLINE void K(step_vector)(const cbp_method method, const K(step) *step, cbp_int i,
                                      cbp_int lane_count)
{
    const vec w =
        K(load_up_to)((method == CBP_NO_UPDATE ? step->penalized : step->weights) + i, lane_count);
    /* Adding 0 removes the sign of a zero sum, which depends on whether zeros were skipped. */
    const vec g =
        K(fma)(w, step->penalty,
               K(fma)(K(load_up_to)(step->sum + i, lane_count), step->scale, K(splat)(0)));
    vec change = g * step->rate;
    if (method == CBP_NO_UPDATE) {
        K(store_up_to)(step->gradient + i, g, lane_count);
        return;
    }
    if (method == CBP_ADAM) {
        const vec mean = K(fma)(step->beta_1, K(load_up_to)(step->first_moment + i, lane_count),
                                step->gain_1 * g);
        const vec square = K(fma)(step->beta_2, K(load_up_to)(step->second_moment + i, lane_count),
                                  step->gain_2 * g * g);
        K(store_up_to)(step->first_moment + i, mean, lane_count);
        K(store_up_to)(step->second_moment + i, square, lane_count);
        change = K(divide_fast)(step->rate * mean, K(sqrt)(square) + step->epsilon);
    } else {
        const vec velocity =
            K(fma)(step->beta_1, K(load_up_to)(step->first_moment + i, lane_count), change);
        K(store_up_to)(step->first_moment + i, velocity, lane_count);
        change = method == CBP_NESTEROV ? K(fma)(step->beta_1, velocity, change) : velocity;
    }
    K(store_up_to)(step->weights + i, K(fma)(w, step->decay_factor, change), lane_count);
}

CBP_KERNEL_INLINE void K(step_block)(const cbp_method method, const K(step) *step, cbp_int count)
{
    /* Vectors that straddle cache lines are slow to load and store. */
    const uintptr_t address = (uintptr_t)(method == CBP_NO_UPDATE ? step->gradient : step->weights);
    cbp_int i = count < CBP_MIN_VECTORS_TO_ALIGN * LANES
                    ? 0
                    : (cbp_int)((0 - address) % sizeof(vec) / sizeof(real));
    if (i) K(step_vector)(method, step, 0, i);
    for (; i + LANES <= count; i += LANES) K(step_vector)(method, step, i, LANES);
    if (i < count) K(step_vector)(method, step, i, count - i);
}

/* Finishes one block, given its unscaled gradient in `sum`, which may be overwritten. Biases are
 * neither penalized nor decayed. */
CBP_KERNEL void K(apply_gradient)(const cbp_request *request, const cbp_block *block,
                                  const real *theta, real *sum)
{
    const cbp_update *update = &request->update;
    const cbp_int offset = block->offset, count = block->size;
    const int is_bias = block->first_input < 0,
              widens = CBP_BITS == 32 && request->has_float64_parameters;
    K(step) step;
    step.sum = sum;
    step.weights =
        (real *)(uintptr_t)theta + offset; /* only an update writes, to a writable theta */
    step.scale = K(splat)((real)request->loss_scale);
    step.penalty = K(splat)(is_bias ? 0 : (real)request->penalty);
    step.rate = K(splat)((real)-update->learning_rate);
    if (update->method == CBP_NO_UPDATE) {
        step.penalized =
            (request->theta_tangent ? (const real *)request->theta_tangent : theta) + offset;
        step.gradient = widens ? sum : (real *)request->result + offset;
        K(step_block)(CBP_NO_UPDATE, &step, count);
        if (widens)
            CBP_FLOAT64(convert)((double *)request->result + offset, sum, sizeof(real), count,
                                 CBP_F32);
        return;
    }
    step.first_moment = (real *)update->first_moment + offset;
    step.decay_factor = K(splat)(is_bias ? 1 : (real)(1 - update->decay));
    step.beta_1 = K(splat)((real)update->beta_1);
    if (update->method == CBP_MOMENTUM) K(step_block)(CBP_MOMENTUM, &step, count);
    if (update->method == CBP_NESTEROV) K(step_block)(CBP_NESTEROV, &step, count);
    if (update->method != CBP_ADAM) return;
    step.second_moment = (real *)update->second_moment + offset;
    step.beta_2 = K(splat)((real)update->beta_2);
    step.gain_1 = K(splat)((real)(1 - update->beta_1));
    step.gain_2 = K(splat)((real)(1 - update->beta_2));
    step.epsilon = K(clamp_min)(K(splat)((real)update->epsilon), (real)1e-30); /* avoids 0 / 0 */
    K(step_block)(CBP_ADAM, &step, count);
}
