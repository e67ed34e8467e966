/* Calls the forward, Jacobian, gradient and VJP functions on h = 1 + 2 x at x = 3, y = 4.
 * y is also the cotangent. Compiles as both C and C++. */
#include <math.h>

static double compute_total_error(void)
{
    static char workspace[1 << 16];
    const int sizes[] = {1, 1};
    const cbp_net net = {2, sizes, NULL, CBP_SQUARED_ERROR, 0};
    const double theta[] = {1, 2}, x = 3, y = 4, expected[] = {7, 2, 4.5, 3, 9, 8};
    double actual[6], error = 0;
    if (cbp_forward_f64(&net, theta, &x, 1, 1, &actual[0], workspace, sizeof workspace, 1) ||
        cbp_jacobian_f64(&net, theta, &x, 1, 1, &actual[1], workspace, sizeof workspace, 1) ||
        cbp_cost_grad_f64(&net, theta, &x, 1, 1, NULL, &y, NULL, 0, &actual[2], &actual[3],
                          workspace, sizeof workspace, 1) ||
        cbp_vjp_x_f64(&net, theta, &x, 1, 1, &y, &actual[5], workspace, sizeof workspace, 1))
        return INFINITY;
    for (int i = 0; i < 6; i++) error += fabs(actual[i] - expected[i]);
    return error;
}
