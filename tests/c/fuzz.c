/* libFuzzer on the API's arguments. Every buffer is exactly as long as cbp.h requires, so that the
 * sanitizers detect any out-of-bounds access. */
#include <limits.h>

#include "cbp.h"
/* The planner and the operations' descriptors, for shapes that are too large to run. */
#define CBP_ONE_LANE
#include "cbp/runtime/dispatch.h"
#include "cbp/runtime/epoch.h"

#include "fuzz_input.h"

static const double EDGE_CASE_REALS[] = {0, -1, 2, 1e-310, 1e38, 1e300, INFINITY, -INFINITY, NAN};
static const int EDGE_CASE_INTS[] = {0, -1, 7, INT_MIN, INT_MAX, CBP_MAX_WIDTH, CBP_MAX_WIDTH + 1};

/* The results of the three size queries. */
typedef struct workspace_sizes {
    size_t forward, basic, derivative;
} workspace_sizes;

static size_t get_workspace_size(workspace_sizes sizes, cbp_operation_id operation)
{
    if (operation == CBP_OPERATION_OUTPUTS) return sizes.forward;
    return operation < CBP_OPERATION_VJP_THETA ? sizes.basic : sizes.derivative;
}

/* Starts the request that the library would make, for its instruction set. */
static void start_request(cbp_job *job, cbp_operation_id operation, cbp_type type,
                          const cbp_net *net, size_t row_count, int thread_count)
{
    const char *isa = cbp_instruction_set();
    const cbp_int vector_bytes = !strcmp(isa, "avx512") ? 64 : !strcmp(isa, "avx2") ? 32 : 16;
    const cbp_int element_size = cbp_get_type_size(type);
    cbp_init_job(job, cbp_get_kernel(CBP_ISA_BASE, type), operation, net);
    job->request.lane_count = vector_bytes / element_size;
    job->request.x = (cbp_source){.column_count = net->sizes[0],
                                  .row_stride = net->sizes[0] * element_size,
                                  .column_stride = element_size,
                                  .type = type};
    if (operation == CBP_OPERATION_JVP) job->request.x_tangent = &job->request.x;
    job->request.batch.row_count = (cbp_int)row_count;
    job->request.max_workers = (int)cbp_min(thread_count, CBP_MAX_THREADS);
}

/* Every plan within the max_rows and max_threads of the size query must fit in that size. */
static void check_plans(const cbp_net *net, size_t row_count, int thread_count,
                        workspace_sizes sizes)
{
    for (cbp_type type = CBP_F64; type <= CBP_F32; type++)
        /* The C API does not expose the later operations, and fuzz_model.c covers the first. */
        for (cbp_operation_id operation = CBP_OPERATION_OUTPUTS;
             operation <= CBP_OPERATION_HESSIAN_PRODUCT; operation++) {
            cbp_job job;
            start_request(&job, operation, type, net, row_count, thread_count);
            REQUIRE(cbp_prepare_job(&job, NULL, 0) <= get_workspace_size(sizes, operation));
        }
}

/* The same for the steps of an epoch, after its 16 bytes per row. */
static void check_epoch_plans(const cbp_net *net, size_t row_count, int thread_count,
                              int max_threads)
{
    const int64_t first_row = 0;
    const size_t batch_size = consume_count(14), max_batch_size = batch_size + consume_count(9) - 1;
    const size_t size = cbp_train_workspace_size(net, row_count, max_batch_size, max_threads);
    for (int i = 0; i < 4; i++) {
        cbp_job job;
        cbp_epoch epoch;
        start_request(&job, CBP_OPERATION_GRADIENT, i % 2 ? CBP_F32 : CBP_F64, net, row_count,
                      thread_count);
        cbp_init_epoch(&epoch, &job.request, i / 2 ? &first_row : NULL, (cbp_int)row_count,
                       (cbp_int)batch_size, 0, 0);
        REQUIRE(8 + 16 * row_count + cbp_prepare_job(&job, NULL, 0) <= size);
    }
}

/* Allocates values in [0, 1), some of them 0. One may be an edge case, which clears `*is_valid`. */
static void *consume_array(size_t count, size_t element_size, int *is_valid)
{
    void *array = malloc(count * element_size);
    const size_t zero_threshold = consume_integer(1),
                 edge_case_index = should_inject_fault() ? consume_integer(2) % count : count;
    const double edge_case = edge_case_index < count ? PICK_VALUE(EDGE_CASE_REALS) : 0;
    uint32_t state = (uint32_t)count;
    for (size_t i = 0; i < count; i++) {
        state = state * 1664525 + 1013904223;
        const double value = i == edge_case_index           ? edge_case
                             : state >> 24 < zero_threshold ? 0
                                                            : (state >> 8 & 255) / 4e3;
        if (element_size == sizeof(float))
            ((float *)array)[i] = (float)value;
        else
            ((double *)array)[i] = value;
    }
    *is_valid &= edge_case_index == count;
    return array;
}

/* The operations of the functions in cbp.h. */
static const cbp_operation_id API_OPERATIONS[] = {CBP_OPERATION_GRADIENT,
                                                  CBP_OPERATION_COST,
                                                  CBP_OPERATION_OUTPUTS,
                                                  CBP_OPERATION_JACOBIAN,
                                                  CBP_OPERATION_VJP_THETA,
                                                  CBP_OPERATION_VJP_X,
                                                  CBP_OPERATION_JVP,
                                                  CBP_OPERATION_PARAMETER_JACOBIAN,
                                                  CBP_OPERATION_INPUT_HESSIAN,
                                                  CBP_OPERATION_HESSIAN_PRODUCT,
                                                  CBP_OPERATION_GAUSS_NEWTON_PRODUCT};

static size_t count_results(const cbp_net *net, cbp_operation_id operation, size_t row_count)
{
    const size_t input_count = (size_t)net->sizes[0],
                 h_count = row_count * (size_t)cbp_count_outputs(net);
    switch (operation) {
    case CBP_OPERATION_COST: return 0;
    case CBP_OPERATION_OUTPUTS:
    case CBP_OPERATION_JVP: return h_count;
    case CBP_OPERATION_JACOBIAN: return h_count * input_count;
    case CBP_OPERATION_VJP_X: return row_count * input_count;
    case CBP_OPERATION_PARAMETER_JACOBIAN: return h_count * cbp_n_params(net);
    case CBP_OPERATION_INPUT_HESSIAN: return h_count * input_count * input_count;
    default: return cbp_n_params(net);
    }
}

static void check_call(const cbp_net *net, size_t row_count, int thread_count,
                       workspace_sizes sizes)
{
    const cbp_operation_id operation = PICK_VALUE(API_OPERATIONS);
    const size_t element_size = consume_integer(1) % 2 ? sizeof(float) : sizeof(double);
    const size_t input_count = (size_t)net->sizes[0],
                 output_count = (size_t)net->sizes[net->n_layers - 1];
    const size_t n_params = cbp_n_params(net), misalignment = consume_integer(1) % 64;
    const double pass_count =
        cbp_get_kernel(CBP_ISA_BASE, CBP_F64)->operations[operation]->count_passes(net);
    size_t size = get_workspace_size(sizes, operation);
    if ((double)(n_params + 200) * (double)(row_count + 16) * pass_count > 3e7 || size > 5e7)
        return;
    const size_t result_count = count_results(net, operation, row_count);
    if (result_count > 1e6) return;
    const int is_curvature_product = operation >= CBP_OPERATION_GAUSS_NEWTON_PRODUCT;
    const int has_penalty = is_curvature_product || operation == CBP_OPERATION_GRADIENT ||
                            operation == CBP_OPERATION_COST;

    int is_valid = 1;
    size_t stride = input_count + consume_integer(1) % 3;
    void *theta = consume_array(n_params, element_size, &is_valid);
    void *x = consume_array((row_count - 1) * stride + input_count, element_size, &is_valid);
    void *weights =
        consume_integer(1) % 2 ? consume_array(row_count, element_size, &is_valid) : NULL;
    const int has_labels = consume_integer(1) % 2 && net->loss <= CBP_SOFTMAX && output_count > 1;
    void *targets =
        has_labels ? NULL : consume_array(row_count * output_count, element_size, &is_valid);
    int32_t *labels = has_labels ? malloc(row_count * sizeof *labels) : NULL;
    for (size_t i = 0; labels && i < row_count; i++) labels[i] = (int32_t)(i % output_count);
    /* Bit 0 selects theta_tangent, and bit 1 x_tangent. */
    const size_t tangent_mask =
        operation == CBP_OPERATION_JVP ? 1 + consume_integer(1) % 3 : (size_t)is_curvature_product;
    void *theta_tangent =
        tangent_mask & 1 ? consume_array(n_params, element_size, &is_valid) : NULL;
    void *x_tangent =
        tangent_mask & 2 ? consume_array(row_count * input_count, element_size, &is_valid) : NULL;
    const int is_vjp = operation == CBP_OPERATION_VJP_THETA || operation == CBP_OPERATION_VJP_X;
    void *cotangent =
        is_vjp ? consume_array(row_count * output_count, element_size, &is_valid) : NULL;
    double l2 = 0.5;

    /* Injects at most one fault. cbp may accept it unless must_fail is set. */
    const size_t fault = consume_integer(1);
    int must_fail = fault >= 248;
    if (fault == 255) stride = input_count - 1;
    if (fault == 254) stride = SIZE_MAX - consume_integer(1);
    if (fault == 253) row_count = SIZE_MAX >> consume_integer(1) % 5;
    if (fault == 252) thread_count = -(int)consume_integer(1);
    if (fault == 251) size = consume_integer(1);
    if (fault == 250) free(theta), theta = NULL;
    if (fault == 249) free(x), x = NULL;
    if (fault == 248) must_fail = has_penalty, l2 = -1;
    if (fault == 247) l2 = PICK_VALUE(EDGE_CASE_REALS);
    if (fault == 246) size = size * consume_integer(1) / 256;
    if (fault == 245 && labels) labels[consume_integer(2) % row_count] = PICK_VALUE(EDGE_CASE_INTS);
    if (fault == 244) free(targets), targets = NULL;
    if (fault == 243) must_fail = is_vjp, free(cotangent), cotangent = NULL;
    if (fault == 242) must_fail = tangent_mask == 1, free(theta_tangent), theta_tangent = NULL;
    is_valid &= fault < 242;

    char *workspace = malloc(misalignment + size);
    void *results[2];
    double costs[2] = {0, 0};
    cbp_status status[2];
    for (int i = 0; i < 2; i++) { /* the second call has one thread and another fill byte */
        const int n_threads = i && thread_count > 0 ? 1 : thread_count;
        void *result = results[i] = result_count ? malloc(result_count * element_size) : NULL;
        memset(workspace, i ? 0x7f : 0xff, misalignment + size);
#define CALL(function, ...)                                                                        \
    (element_size == sizeof(float) ? function##_f32(net, theta, x, row_count, stride, __VA_ARGS__, \
                                                    workspace + misalignment, size, n_threads)     \
                                   : function##_f64(net, theta, x, row_count, stride, __VA_ARGS__, \
                                                    workspace + misalignment, size, n_threads))
        switch (operation) {
        case CBP_OPERATION_OUTPUTS: status[i] = CALL(cbp_forward, result); break;
        case CBP_OPERATION_JACOBIAN: status[i] = CALL(cbp_jacobian, result); break;
        case CBP_OPERATION_VJP_THETA: status[i] = CALL(cbp_vjp_theta, cotangent, result); break;
        case CBP_OPERATION_VJP_X: status[i] = CALL(cbp_vjp_x, cotangent, result); break;
        case CBP_OPERATION_JVP: status[i] = CALL(cbp_jvp, theta_tangent, x_tangent, result); break;
        case CBP_OPERATION_PARAMETER_JACOBIAN:
            status[i] = CALL(cbp_parameter_jacobian, result);
            break;
        case CBP_OPERATION_INPUT_HESSIAN: status[i] = CALL(cbp_input_hessian, result); break;
        case CBP_OPERATION_HESSIAN_PRODUCT:
            status[i] =
                CALL(cbp_hessian_product, labels, targets, weights, l2, theta_tangent, result);
            break;
        case CBP_OPERATION_GAUSS_NEWTON_PRODUCT:
            status[i] =
                CALL(cbp_gauss_newton_product, labels, targets, weights, l2, theta_tangent, result);
            break;
        default: status[i] = CALL(cbp_cost_grad, labels, targets, weights, l2, &costs[i], result);
        }
        REQUIRE(!must_fail || status[i] != CBP_OK);
        /* Weights may all be zero, and wide layers of positive weights may overflow. */
        REQUIRE(!is_valid || status[i] == CBP_OK || status[i] == CBP_ERROR_NOT_FINITE ||
                (weights && status[i] == CBP_ERROR_WEIGHT));
    }
    REQUIRE(!is_valid || status[0] == status[1]);
    if (is_valid && status[0] == CBP_OK) {
        REQUIRE(costs[0] == costs[1]);
        REQUIRE(!result_count || !memcmp(results[0], results[1], result_count * element_size));
    }
    void *buffers[] = {theta,     x,         weights,   targets,    labels,    theta_tangent,
                       x_tangent, cotangent, workspace, results[0], results[1]};
    for (size_t i = 0; i < sizeof buffers / sizeof *buffers; i++) free(buffers[i]);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t length)
{
    input = data, input_end = data + length;
    const cbp_kernel *kernel = cbp_get_kernel(CBP_ISA_BASE, CBP_F64);
    const int is_huge = consume_integer(1) % 2, n_layers = 2 + (int)(consume_integer(1) % 4);
    int *sizes = malloc((size_t)n_layers * sizeof *sizes);
    cbp_activation *activations = malloc((size_t)(n_layers - 2) * sizeof *activations);
    for (int l = 0; l < n_layers; l++) {
        sizes[l] = should_inject_fault() ? PICK_VALUE(EDGE_CASE_INTS)
                                         : (int)consume_count(is_huge ? 24 : 11);
        if (l >= 2)
            activations[l - 2] =
                (cbp_activation)(should_inject_fault()
                                     ? PICK_VALUE(EDGE_CASE_INTS)
                                     : (int)(consume_integer(1) % kernel->activation_count));
    }
    cbp_net net = {n_layers, sizes, activations, CBP_LOGISTIC, 0.5};
    net.loss = (cbp_loss)(should_inject_fault() ? PICK_VALUE(EDGE_CASE_INTS)
                                                : (int)(consume_integer(1) % kernel->loss_count));
    if (should_inject_fault()) net.loss_parameter = PICK_VALUE(EDGE_CASE_REALS);
    if (should_inject_fault())
        net.n_layers = consume_integer(1) % 2 ? CBP_MAX_LAYERS + 1 : 1 - (int)consume_integer(1);

    const size_t row_count = consume_count(is_huge ? 40 : 15);
    const int thread_count = (int)consume_count(is_huge ? 30 : 2);
    const size_t max_rows = should_inject_fault()
                                ? SIZE_MAX
                                : row_count + (consume_integer(1) % 2 ? consume_count(20) : 0);
    const int max_threads = thread_count + (int)(consume_integer(1) % 2);
    const workspace_sizes queried = {cbp_forward_workspace_size(&net, max_rows, max_threads),
                                     cbp_workspace_size(&net, max_rows, max_threads),
                                     cbp_derivative_workspace_size(&net, max_rows, max_threads)};
    const cbp_status status = cbp_check_net(&net);
    if (status == CBP_OK) {
        REQUIRE(0 < queried.forward && queried.forward <= queried.basic);
        check_plans(&net, row_count, thread_count, queried);
        if (!is_huge) check_call(&net, row_count, thread_count, queried);
        check_epoch_plans(&net, row_count, thread_count, max_threads);
    } else {
        double placeholder = 1;
        REQUIRE(queried.forward == 0 && queried.basic == 0 && queried.derivative == 0);
        REQUIRE(cbp_n_params(&net) == 0);
        REQUIRE(cbp_forward_f64(&net, &placeholder, &placeholder, 1, 1, &placeholder, &placeholder,
                                sizeof placeholder, 1) == status);
    }
    free(sizes);
    free(activations);
    return 0;
}
