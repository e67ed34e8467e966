/* The functions of cbp.h on a cbp_net: each validates its arguments, builds a request and runs the
 * job. */
#ifndef CBP_API_API_H
#define CBP_API_API_H

#include <stdlib.h>
#ifdef _OPENMP
#include <omp.h>
#endif

#include "../runtime/executor.h"
#include "checks.h"

/* The instruction set to use, or -1. Threads that race to find it all store the same value. */
CBP_LOCAL int cbp_select_isa(void)
{
#ifdef CBP_ONE_LANE
    return CBP_ISA_BASE;
#else
    static int cached_isa = -2;
    int isa = __atomic_load_n(&cached_isa, __ATOMIC_RELAXED);
    if (isa == -2) {
        const char *name = getenv("CBP_ISA");
        isa = (int)cbp_detect_isa();
        while (isa >= 0 && (!CBP_HAS_ISA(isa) ||
                            (name && *name && strcmp(name, cbp_get_isa_name((cbp_isa)isa)) != 0)))
            isa--;
        __atomic_store_n(&cached_isa, isa, __ATOMIC_RELAXED);
    }
    return isa;
#endif
}

CBP_API const char *cbp_instruction_set(void)
{
    return cbp_select_isa() < 0 ? NULL : cbp_get_isa_name((cbp_isa)cbp_select_isa());
}

CBP_API size_t cbp_n_params(const cbp_net *net)
{
    return cbp_check_net(net) == CBP_OK ? (size_t)cbp_count_params(net) : 0;
}

/* `stride` counts elements. */
CBP_LOCAL void cbp_set_row_major(cbp_source *source, const void *data, cbp_type type,
                                 cbp_int column_count, cbp_int stride)
{
    source->data = (const char *)data;
    source->type = type;
    source->column_count = column_count;
    source->column_stride = cbp_get_type_size(type);
    source->row_stride = stride * source->column_stride;
}

/* Starts the job's request for a valid `net`. The caller adds its data. */
CBP_LOCAL cbp_status cbp_start_job(cbp_job *job, cbp_operation_id operation, cbp_type real_type,
                                   const cbp_net *net, size_t rows, int n_threads)
{
    const int isa = cbp_select_isa();
    if (n_threads < 1) return CBP_ERROR_THREADS;
    if (isa < 0) return CBP_ERROR_ISA;
    cbp_init_job(job, cbp_get_kernel((cbp_isa)isa, real_type), operation, net);
    job->request.batch.row_count = (cbp_int)rows;
#ifdef _OPENMP
    job->request.max_workers = (int)cbp_min(n_threads, CBP_MAX_THREADS);
#endif
    return CBP_OK;
}

/* Whether byte offsets cannot overflow in x, or in another matrix of `column_count` columns. */
CBP_INLINE int cbp_fits_in_memory(size_t rows, size_t x_stride, cbp_int column_count)
{
    return (double)(rows ? rows : 1) * ((double)x_stride + (double)column_count) <=
           (double)(PTRDIFF_MAX / 16);
}

/* Validates the arguments that every call has, and starts the job's request with them. */
CBP_LOCAL cbp_status cbp_start_request(cbp_job *job, cbp_operation_id operation, cbp_type real_type,
                                       const cbp_net *net, const void *x, size_t rows,
                                       size_t x_stride, int n_threads)
{
    cbp_request *request = &job->request;
    cbp_status status = cbp_check_net(net);
    if (status == CBP_OK) status = cbp_start_job(job, operation, real_type, net, rows, n_threads);
    if (status != CBP_OK) return status;
    if (x_stride < (size_t)net->sizes[0]) return CBP_ERROR_STRIDE;
    /* The columns of the result, or else of the targets. */
    const cbp_int column_count = request->operation->count_result_columns
                                     ? request->operation->count_result_columns(net)
                                     : cbp_count_outputs(net);
    if (x && !cbp_fits_in_memory(rows, x_stride, column_count)) return CBP_ERROR_ROWS;
    cbp_set_row_major(&request->x, x, real_type, net->sizes[0], (cbp_int)x_stride);
    return CBP_OK;
}

/* The range of the build's float widths. */
#define CBP_FIRST_REAL_TYPE (CBP_HAS_F64 ? CBP_F64 : CBP_F32)
#define CBP_LAST_REAL_TYPE (CBP_HAS_F32 ? CBP_F32 : CBP_F64)

CBP_INLINE size_t cbp_clamp_rows(size_t max_rows)
{
    const size_t row_limit = PTRDIFF_MAX / 16;
    return max_rows < 1 ? 1 : max_rows < row_limit ? max_rows : row_limit;
}

/* The bytes that cover the job's request with any kind of plan, and with fewer rows or workers. */
CBP_LOCAL size_t cbp_bound_job_workspace(cbp_job *job)
{
    size_t max_size = 0;
    for (int bound = CBP_BOUND_SHARDS; bound <= CBP_BOUND_ROUNDS; bound++) {
        job->request.bound = (cbp_bound)bound;
        const size_t size = cbp_prepare_job(job, NULL, 0);
        if (size > max_size) max_size = size;
    }
    return max_size;
}

/* The bytes that cover `operation` in either float width, or 0. */
CBP_LOCAL size_t cbp_bound_workspace(cbp_operation_id operation, const cbp_net *net,
                                     size_t max_rows, int n_threads)
{
    size_t max_size = 0;
    if (cbp_check_net(net) != CBP_OK || !CBP_HAS_OPERATION(operation)) return 0;
    for (int real_type = CBP_FIRST_REAL_TYPE; real_type <= CBP_LAST_REAL_TYPE; real_type++) {
        cbp_job job;
        if (cbp_start_request(&job, operation, (cbp_type)real_type, net, NULL,
                              cbp_clamp_rows(max_rows), (size_t)net->sizes[0], n_threads))
            return 0;
        const size_t size = cbp_bound_job_workspace(&job);
        if (size > max_size) max_size = size;
    }
    return max_size;
}

/* The same for the operations from `first` to `last`. */
CBP_LOCAL size_t cbp_bound_workspaces(int first, int last, const cbp_net *net, size_t max_rows,
                                      int n_threads)
{
    size_t max_size = 0;
    for (int operation = first; operation <= last; operation++) {
        const size_t size =
            cbp_bound_workspace((cbp_operation_id)operation, net, max_rows, n_threads);
        if (size > max_size) max_size = size;
    }
    return max_size;
}

CBP_API size_t cbp_workspace_size(const cbp_net *net, size_t max_rows, int n_threads)
{
    return cbp_bound_workspaces(CBP_OPERATION_OUTPUTS, CBP_OPERATION_GRADIENT, net, max_rows,
                                n_threads);
}

CBP_API size_t cbp_derivative_workspace_size(const cbp_net *net, size_t max_rows, int n_threads)
{
    return cbp_bound_workspaces(CBP_OPERATION_VJP_THETA, CBP_OPERATION_HESSIAN_PRODUCT, net,
                                max_rows, n_threads);
}

CBP_API size_t cbp_forward_workspace_size(const cbp_net *net, size_t max_rows, int n_threads)
{
    return cbp_bound_workspace(CBP_OPERATION_OUTPUTS, net, max_rows, n_threads);
}

CBP_LOCAL void cbp_start_workers(const cbp_job *job, cbp_team *team)
{
#ifdef _OPENMP
    if (job->plan.schedule.worker_count > 1) {
        long task_claims[CBP_MAX_TASKS] = {0};
        team->task_claims = task_claims;
#pragma omp parallel num_threads(job->plan.schedule.worker_count)
        cbp_execute_job(job, team, omp_get_thread_num(), omp_get_num_threads());
        team->task_claims = NULL;
        return;
    }
#endif
    cbp_execute_job(job, team, 0, 1);
}

CBP_LOCAL cbp_status cbp_run_job(cbp_job *job, void *workspace, size_t workspace_size, double *cost)
{
    if (!job->request.theta || !job->request.x.data || !workspace) return CBP_ERROR_NULL;
    if (cbp_prepare_job(job, workspace, workspace_size) > workspace_size)
        return CBP_ERROR_WORKSPACE;
    cbp_team team;
    cbp_init_team(&team);
    cbp_start_workers(job, &team);
    *cost = cbp_sum_cost(job, &team);
    return *cost - *cost == 0 ? CBP_OK : CBP_ERROR_NOT_FINITE;
}

/* cbp_run_job for an operation whose result, like theta, is checked too. */
CBP_LOCAL cbp_status cbp_run_product(cbp_job *job, void *workspace, size_t workspace_size)
{
    double cost;
    if (!job->request.result) return CBP_ERROR_NULL;
    const cbp_status status = cbp_run_job(job, workspace, workspace_size, &cost);
    if (status != CBP_OK) return status;
    return job->kernel->is_within(job->request.result, job->plan.param_count, -INFINITY, INFINITY)
               ? CBP_OK
               : CBP_ERROR_NOT_FINITE;
}

/* Validates the arguments of a cost, and adds the targets and the penalty to the request. */
CBP_LOCAL cbp_status cbp_set_targets(cbp_job *job, const int32_t *labels, const void *targets,
                                     const void *weights, double l2, double *total_weight)
{
    cbp_request *request = &job->request;
    const cbp_int row_count = request->batch.row_count;
    const cbp_int output_count = cbp_count_outputs(&request->net);
    if (row_count < 1) return CBP_ERROR_ROWS;
    if (!(l2 >= 0 && l2 <= DBL_MAX)) return CBP_ERROR_PENALTY;
    const cbp_status status =
        cbp_check_targets(job->kernel, &request->net, row_count, labels, targets);
    if (status != CBP_OK) return status;
    *total_weight = weights ? cbp_sum_weights(job->kernel, weights, row_count) : (double)row_count;
    if (*total_weight == 0) return CBP_ERROR_WEIGHT;
    request->y_is_labels = labels != NULL;
    if (labels)
        cbp_set_row_major(&request->y, labels, CBP_I32, 1, 1);
    else
        cbp_set_row_major(&request->y, targets, request->real_type, output_count, output_count);
    request->penalty = l2 / *total_weight;
    return CBP_OK;
}

/* An operation on the cost: a product with `vector` if that is not NULL, and else one with a
 * `cost`. */
CBP_LOCAL cbp_status cbp_evaluate(cbp_operation_id operation, cbp_type real_type,
                                  const cbp_net *net, const void *theta, const void *x, size_t rows,
                                  size_t x_stride, const int32_t *labels, const void *targets,
                                  const void *weights, double l2, const void *vector, double *cost,
                                  void *result, void *workspace, size_t workspace_size,
                                  int n_threads)
{
    cbp_job job;
    cbp_request *request = &job.request;
    if (!x || (!cost && !vector)) return CBP_ERROR_NULL;
    cbp_status status =
        cbp_start_request(&job, operation, real_type, net, x, rows, x_stride, n_threads);
    if (status != CBP_OK) return status;
    double total_weight;
    status = cbp_set_targets(&job, labels, targets, weights, l2, &total_weight);
    if (status != CBP_OK) return status;

    /* Weights are divided by their mean as they are read, so that float32 cannot overflow. */
    const double zero = 0, inverse_mean = (double)rows / total_weight;
    cbp_set_row_major(&request->weight, weights, real_type, 1, 1);
    request->weight.mean = &zero;
    request->weight.factor = &inverse_mean;
    request->theta = theta;
    request->theta_tangent = vector;
    request->result = result;
    request->loss_scale = 1 / (double)rows;
    return vector ? cbp_run_product(&job, workspace, workspace_size)
                  : cbp_run_job(&job, workspace, workspace_size, cost);
}

/* The vectors of a Jacobian product. Those that the operation does not read are NULL. */
typedef struct cbp_vectors {
    const void *cotangent, *theta_tangent, *x_tangent;
} cbp_vectors;

/* An operation without targets. `vectors` is NULL unless it is a Jacobian product. */
CBP_LOCAL cbp_status cbp_apply_net(cbp_operation_id operation, cbp_type real_type,
                                   const cbp_net *net, const void *theta, const void *x,
                                   size_t rows, size_t x_stride, const cbp_vectors *vectors,
                                   void *result, void *workspace, size_t workspace_size,
                                   int n_threads)
{
    cbp_job job;
    cbp_request *request = &job.request;
    cbp_source x_tangent;
    double nonfinite_flag;
    const int sums_rows = operation == CBP_OPERATION_VJP_THETA;
    if (rows == 0) return sums_rows ? CBP_ERROR_ROWS : cbp_check_net(net);
    if (!x || !result) return CBP_ERROR_NULL;
    const cbp_status status =
        cbp_start_request(&job, operation, real_type, net, x, rows, x_stride, n_threads);
    if (status != CBP_OK) return status;
    request->theta = theta;
    request->result = result;
    if (vectors) {
        if (!vectors->cotangent && !vectors->theta_tangent && !vectors->x_tangent)
            return CBP_ERROR_NULL;
        x_tangent = request->x;
        cbp_set_row_major(&x_tangent, vectors->x_tangent, real_type, net->sizes[0], net->sizes[0]);
        cbp_set_row_major(&request->y, vectors->cotangent, real_type, cbp_count_outputs(net),
                          cbp_count_outputs(net));
        request->x_tangent = x_tangent.data ? &x_tangent : NULL;
        request->theta_tangent = vectors->theta_tangent;
    }
    return sums_rows ? cbp_run_product(&job, workspace, workspace_size)
                     : cbp_run_job(&job, workspace, workspace_size, &nonfinite_flag);
}

/* Every function of cbp.h that runs a job starts and ends with these parameters. */
#define CBP_INPUT_PARAMETERS(type)                                                                 \
    const cbp_net *net, const type *theta, const type *x, size_t rows, size_t x_stride
#define CBP_INPUTS net, theta, x, rows, x_stride
#define CBP_RESULT_PARAMETERS(type)                                                                \
    type *result, void *workspace, size_t workspace_size, int n_threads
#define CBP_RESULT result, workspace, workspace_size, n_threads
#define CBP_TARGET_PARAMETERS(type)                                                                \
    const int32_t *labels, const type *targets, const type *weights, double l2
#define CBP_TARGETS labels, targets, weights, l2

#define CBP_DEFINE_PREDICTION(name, operation, type, real_type)                                    \
    CBP_API cbp_status name(CBP_INPUT_PARAMETERS(type), CBP_RESULT_PARAMETERS(type))               \
    {                                                                                              \
        return cbp_apply_net(operation, real_type, CBP_INPUTS, NULL, CBP_RESULT);                  \
    }
#define CBP_DEFINE_VJP(name, operation, type, real_type)                                           \
    CBP_API cbp_status name(CBP_INPUT_PARAMETERS(type), const type *cotangent,                     \
                            CBP_RESULT_PARAMETERS(type))                                           \
    {                                                                                              \
        const cbp_vectors vectors = {cotangent, NULL, NULL};                                       \
        return cbp_apply_net(operation, real_type, CBP_INPUTS, &vectors, CBP_RESULT);              \
    }
#define CBP_DEFINE_JVP(name, operation, type, real_type)                                           \
    CBP_API cbp_status name(CBP_INPUT_PARAMETERS(type), const type *theta_tangent,                 \
                            const type *x_tangent, CBP_RESULT_PARAMETERS(type))                    \
    {                                                                                              \
        const cbp_vectors vectors = {NULL, theta_tangent, x_tangent};                              \
        return cbp_apply_net(operation, real_type, CBP_INPUTS, &vectors, CBP_RESULT);              \
    }
#define CBP_DEFINE_COST_GRAD(name, operation, type, real_type)                                     \
    CBP_API cbp_status name(CBP_INPUT_PARAMETERS(type), CBP_TARGET_PARAMETERS(type), double *cost, \
                            CBP_RESULT_PARAMETERS(type))                                           \
    {                                                                                              \
        return cbp_evaluate(result ? operation : CBP_OPERATION_COST, real_type, CBP_INPUTS,        \
                            CBP_TARGETS, NULL, cost, CBP_RESULT);                                  \
    }
#define CBP_DEFINE_CURVATURE_PRODUCT(name, operation, type, real_type)                             \
    CBP_API cbp_status name(CBP_INPUT_PARAMETERS(type), CBP_TARGET_PARAMETERS(type),               \
                            const type *vector, CBP_RESULT_PARAMETERS(type))                       \
    {                                                                                              \
        return cbp_evaluate(operation, real_type, CBP_INPUTS, CBP_TARGETS, vector, NULL,           \
                            CBP_RESULT);                                                           \
    }
#if CBP_HAS_F32
#define CBP_DEFINE_F32(DEFINE, name, operation) DEFINE(name, operation, float, CBP_F32)
#else
#define CBP_DEFINE_F32(DEFINE, name, operation)
#endif
#if CBP_HAS_F64
#define CBP_DEFINE_F64(DEFINE, name, operation) DEFINE(name, operation, double, CBP_F64)
#else
#define CBP_DEFINE_F64(DEFINE, name, operation)
#endif
#define CBP_DEFINE_WIDTHS(DEFINE, name, operation)                                                 \
    CBP_DEFINE_F32(DEFINE, cbp_##name##_f32, CBP_OPERATION_##operation)                            \
    CBP_DEFINE_F64(DEFINE, cbp_##name##_f64, CBP_OPERATION_##operation)

CBP_DEFINE_WIDTHS(CBP_DEFINE_PREDICTION, forward, OUTPUTS)
CBP_DEFINE_WIDTHS(CBP_DEFINE_PREDICTION, jacobian, JACOBIAN)
#if CBP_HAS_TRAINING
CBP_DEFINE_WIDTHS(CBP_DEFINE_COST_GRAD, cost_grad, GRADIENT)
CBP_DEFINE_WIDTHS(CBP_DEFINE_VJP, vjp_theta, VJP_THETA)
CBP_DEFINE_WIDTHS(CBP_DEFINE_VJP, vjp_x, VJP_X)
CBP_DEFINE_WIDTHS(CBP_DEFINE_JVP, jvp, JVP)
CBP_DEFINE_WIDTHS(CBP_DEFINE_PREDICTION, parameter_jacobian, PARAMETER_JACOBIAN)
CBP_DEFINE_WIDTHS(CBP_DEFINE_PREDICTION, input_hessian, INPUT_HESSIAN)
CBP_DEFINE_WIDTHS(CBP_DEFINE_CURVATURE_PRODUCT, hessian_product, HESSIAN_PRODUCT)
CBP_DEFINE_WIDTHS(CBP_DEFINE_CURVATURE_PRODUCT, gauss_newton_product, GAUSS_NEWTON_PRODUCT)
#endif

#endif
