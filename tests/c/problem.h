/* Seeded problems in either float width, with a guard page adjacent to every buffer. */
#ifndef PROBLEM_H
#define PROBLEM_H

#include "check.h"

/* reference.c implements those up to these. The Python tests cover all that are registered. */
#define LAST_ACTIVATION CBP_SILU
#define LAST_LOSS CBP_POISSON

typedef enum operation_id {
    GRADIENT,
    COST,
    FORWARD,
    JACOBIAN,
    VJP_THETA,
    VJP_X,
    JVP,
    HESSIAN_PRODUCT,
    GAUSS_NEWTON_PRODUCT,
    PARAMETER_JACOBIAN,
    INPUT_HESSIAN,
    OPERATION_COUNT
} operation_id;
/* cbp_workspace_size covers this many operations, and cbp_derivative_workspace_size the rest. */
#define BASIC_OPERATION_COUNT VJP_THETA

/* The side of a buffer that is adjacent to its guard page. */
typedef enum guard_position { GUARD_AFTER, GUARD_BEFORE } guard_position;

typedef struct problem {
    /* The inputs of init_problem. */
    cbp_net net;
    size_t row_count;
    size_t padding;      /* NaNs between the rows of x */
    size_t element_size; /* sizeof(float) or sizeof(double) */
    int has_labels, has_weights;
    int has_zeros; /* whether 85% of x is zero, as in images */
    double l2;
    guard_position guard;

    /* Its outputs. The void pointers are to floats or doubles, according to `element_size`. */
    size_t input_count, output_count, n_params, x_stride;
    void *theta, *x, *targets, *weights;
    void *cotangent, *x_tangent;
    void *theta_tangent; /* also the vector of the Hessian and Gauss-Newton products */
    int32_t *labels;
} problem;

/* A call's results: `count` values, and the cost if the operation computes one. */
typedef struct call_result {
    cbp_status status;
    double cost;
    void *values;
    size_t count;
} call_result;

/* Allocates `size` bytes of 0xff, which read as NaN. Exits if the allocation fails. */
void *allocate_guarded(size_t size, guard_position guard);
void free_guarded(void *buffer);

double get_element(const problem *p, const void *array, size_t i);
void set_element(const problem *p, void *array, size_t i, double value);

void init_problem(problem *p);
void make_read_only(const problem *p);
void free_problem(problem *p);

/* The number of values that `operation` writes, apart from the cost. */
size_t count_results(const problem *p, operation_id operation);
/* Calls the size query that covers `operation`. */
size_t query_workspace_size(const problem *p, operation_id operation, int n_threads);

/* Calls the API function that `operation` and p->element_size select. */
cbp_status call_api(const problem *p, operation_id operation, double *cost, void *values,
                    void *workspace, size_t workspace_size, int n_threads);

/* As call_api, but allocates the results and a workspace of exactly the size that cbp requires. */
call_result run_operation(const problem *p, operation_id operation, int n_threads);
int are_bitwise_equal(const problem *p, call_result a, call_result b);

/* The reference implementation: the textbook formulas in double, one row at a time. */
enum { MAX_UNITS = 1024 };
void compute_reference_outputs(const problem *p, size_t row, double *h);
double compute_reference_cost(const problem *p);

#endif
