/* The registry of operations. A file that template.h includes defines each K(NAME_operation). */
#ifndef CBP_OPS_OPERATIONS_H
#define CBP_OPS_OPERATIONS_H

#include "../base/switches.h"
#include "../plan/phase.h"
#include "../plan/workspace.h"

/* Each workspace size of api/api.h covers a range of these. */
// clang-format off
#define CBP_EACH_OPERATION(X)                                   \
    X(CBP_OPERATION_PREDICTION, prediction)                     \
    X(CBP_OPERATION_OUTPUTS, outputs)                           \
    X(CBP_OPERATION_ACTIVATIONS, activations)                   \
    X(CBP_OPERATION_JACOBIAN, jacobian)                         \
    X(CBP_OPERATION_COST, cost)                                 \
    X(CBP_OPERATION_GRADIENT, gradient)                         \
    X(CBP_OPERATION_VJP_THETA, vjp_theta)                       \
    X(CBP_OPERATION_VJP_X, vjp_x)                               \
    X(CBP_OPERATION_JVP, jvp)                                   \
    X(CBP_OPERATION_PARAMETER_JACOBIAN, parameter_jacobian)     \
    X(CBP_OPERATION_INPUT_HESSIAN, input_hessian)               \
    X(CBP_OPERATION_GAUSS_NEWTON_PRODUCT, gauss_newton_product) \
    X(CBP_OPERATION_HESSIAN_PRODUCT, hessian_product)           \
    X(CBP_OPERATION_DERIVATIVE_COST, derivative_cost)           \
    X(CBP_OPERATION_DERIVATIVE_GRADIENT, derivative_gradient)   \
    X(CBP_OPERATION_VJP_BOTH, vjp_both)                         \
    X(CBP_OPERATION_CHORD, chord)                               \
    X(CBP_OPERATION_DERIVATIVE_CHORD, derivative_chord)         \
    X(CBP_OPERATION_FACTORS, factors)                           \
    X(CBP_OPERATION_DERIVATIVE_FACTORS, derivative_factors)
// clang-format on

#define CBP_ENUMERATOR(id, name) id,
typedef enum cbp_operation_id {
    CBP_EACH_OPERATION(CBP_ENUMERATOR) CBP_OPERATION_COUNT
} cbp_operation_id;
#undef CBP_ENUMERATOR

/* Whether the build includes an operation. */
#define CBP_HAS_OPERATION(id)                                                                      \
    (CBP_HAS_ALL_OPERATIONS ||                                                                     \
     (id) <= (CBP_HAS_TRAINING ? CBP_OPERATION_HESSIAN_PRODUCT : CBP_OPERATION_JACOBIAN))

#endif
