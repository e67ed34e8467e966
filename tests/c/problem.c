#define _DEFAULT_SOURCE /* for MAP_ANONYMOUS */
#define _DARWIN_C_SOURCE
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#ifdef _WIN32
#include <windows.h>
#else
#include <sys/mman.h>
#include <unistd.h>
#endif

#include "problem.h"

static void require(int condition, const char *name)
{
    if (condition) return;
    fprintf(stderr, "%s failed\n", name);
    exit(2);
}

#ifdef _WIN32
enum { NO_ACCESS = PAGE_NOACCESS, READ_ONLY = PAGE_READONLY };

static size_t get_page_size(void)
{
    SYSTEM_INFO system_info;
    GetSystemInfo(&system_info);
    return system_info.dwPageSize;
}

static char *map_pages(size_t length)
{
    char *pages = VirtualAlloc(NULL, length, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
    require(pages != NULL, "VirtualAlloc");
    return pages;
}

static void protect_pages(char *pages, size_t length, int protection)
{
    DWORD old_protection;
    require(!length || VirtualProtect(pages, length, (DWORD)protection, &old_protection),
            "VirtualProtect");
}

static void unmap_pages(char *pages, size_t length)
{
    (void)length;
    require(VirtualFree(pages, 0, MEM_RELEASE), "VirtualFree");
}
#else
enum { NO_ACCESS = PROT_NONE, READ_ONLY = PROT_READ };

static size_t get_page_size(void) { return (size_t)sysconf(_SC_PAGESIZE); }

static char *map_pages(size_t length)
{
    char *pages = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    require(pages != MAP_FAILED, "mmap");
    return pages;
}

static void protect_pages(char *pages, size_t length, int protection)
{
    require(!mprotect(pages, length, protection), "mprotect");
}

static void unmap_pages(char *pages, size_t length) { require(!munmap(pages, length), "munmap"); }
#endif

/* Layout: a page that stores the buffer's length, a guard page, the buffer, a guard page. */
void *allocate_guarded(size_t size, guard_position guard)
{
    const size_t page_size = get_page_size(),
                 length = (size + page_size - 1) / page_size * page_size;
    char *base = map_pages(length + 3 * page_size);
    char *first_page = base + 2 * page_size;
    memcpy(base, &length, sizeof length);
    memset(first_page, 0xff, length);
    protect_pages(first_page - page_size, page_size, NO_ACCESS);
    protect_pages(first_page + length, page_size, NO_ACCESS);
    return guard == GUARD_BEFORE ? first_page : first_page + length - size;
}

static char *find_first_page(void *buffer, size_t *length)
{
    char *first_page = (char *)buffer - (uintptr_t)buffer % get_page_size();
    memcpy(length, first_page - 2 * get_page_size(), sizeof *length);
    return first_page;
}

void free_guarded(void *buffer)
{
    size_t length;
    if (!buffer) return;
    char *first_page = find_first_page(buffer, &length);
    unmap_pages(first_page - 2 * get_page_size(), length + 3 * get_page_size());
}

double get_element(const problem *p, const void *array, size_t i)
{
    return p->element_size == sizeof(float) ? ((const float *)array)[i]
                                            : ((const double *)array)[i];
}

void set_element(const problem *p, void *array, size_t i, double value)
{
    if (p->element_size == sizeof(float))
        ((float *)array)[i] = (float)value;
    else
        ((double *)array)[i] = value;
}

/* Returns a value in [0, 1) that is exact as a float, so that both widths get the same problem. */
static double draw_uniform(uint64_t *state)
{
    *state = *state * 6364136223846793005u + 1442695040888963407u;
    return (double)(*state >> 40) / (1 << 24);
}

/* Allocates `count` values in [-scale, scale), where `scale` is a power of two. */
static void *draw_vector(const problem *p, size_t count, double scale, uint64_t *state)
{
    void *vector = allocate_guarded(count * p->element_size, p->guard);
    for (size_t i = 0; i < count; i++)
        set_element(p, vector, i, scale * (2 * draw_uniform(state) - 1));
    return vector;
}

void init_problem(problem *p)
{
    const cbp_net *net = &p->net;
    uint64_t rng_state = p->row_count;
    p->input_count = (size_t)net->sizes[0];
    p->output_count = (size_t)net->sizes[net->n_layers - 1];
    p->n_params = cbp_n_params(net);
    p->x_stride = p->input_count + p->padding;

    p->theta = allocate_guarded(p->n_params * p->element_size, p->guard);
    size_t index = 0;
    for (int l = 1; l < net->n_layers; l++)
        for (int i = 0; i < (net->sizes[l - 1] + 1) * net->sizes[l]; i++)
            set_element(p, p->theta, index++,
                        (float)((draw_uniform(&rng_state) - 0.5) * 3 / sqrt(net->sizes[l - 1])));

    p->x = allocate_guarded((p->row_count * p->x_stride - p->padding) * p->element_size, p->guard);
    for (size_t i = 0; i < p->row_count; i++)
        for (size_t j = 0; j < p->input_count; j++) {
            const int is_zero = p->has_zeros && draw_uniform(&rng_state) < 0.85;
            set_element(p, p->x, i * p->x_stride + j,
                        is_zero ? 0 : 2 * draw_uniform(&rng_state) - 1);
        }

    if (p->has_labels) {
        p->labels = allocate_guarded(p->row_count * sizeof *p->labels, p->guard);
        for (size_t i = 0; i < p->row_count; i++)
            p->labels[i] = (int32_t)(draw_uniform(&rng_state) * (double)p->output_count);
    } else {
        p->targets = allocate_guarded(p->row_count * p->output_count * p->element_size, p->guard);
        for (size_t i = 0; i < p->row_count * p->output_count; i++)
            set_element(p, p->targets, i, draw_uniform(&rng_state));
    }
    if (p->has_weights) {
        p->weights = allocate_guarded(p->row_count * p->element_size, p->guard);
        for (size_t i = 0; i < p->row_count; i++)
            set_element(p, p->weights, i, i % 5 == 4 ? 0 : 4 * draw_uniform(&rng_state));
    }
    p->cotangent = draw_vector(p, p->row_count * p->output_count, 1, &rng_state);
    p->x_tangent = draw_vector(p, p->row_count * p->input_count, 1, &rng_state);
    p->theta_tangent = draw_vector(p, p->n_params, 0.25, &rng_state);
}

void make_read_only(const problem *p)
{
    void *buffers[] = {p->theta,  p->x,         p->targets,   p->weights,
                       p->labels, p->cotangent, p->x_tangent, p->theta_tangent};
    for (size_t i = 0, length; i < ARRAY_LENGTH(buffers); i++) {
        if (!buffers[i]) continue;
        char *first_page = find_first_page(buffers[i], &length);
        protect_pages(first_page, length, READ_ONLY);
    }
}

void free_problem(problem *p)
{
    void *buffers[] = {p->theta,  p->x,         p->targets,   p->weights,
                       p->labels, p->cotangent, p->x_tangent, p->theta_tangent};
    for (size_t i = 0; i < ARRAY_LENGTH(buffers); i++) free_guarded(buffers[i]);
}

size_t count_results(const problem *p, operation_id operation)
{
    const size_t h_count = p->row_count * p->output_count;
    switch (operation) {
    case COST: return 0;
    case FORWARD:
    case JVP: return h_count;
    case JACOBIAN: return h_count * p->input_count;
    case VJP_X: return p->row_count * p->input_count;
    case PARAMETER_JACOBIAN: return h_count * p->n_params;
    case INPUT_HESSIAN: return h_count * p->input_count * p->input_count;
    default: return p->n_params;
    }
}

size_t query_workspace_size(const problem *p, operation_id operation, int n_threads)
{
    if (operation == FORWARD) return cbp_forward_workspace_size(&p->net, p->row_count, n_threads);
    if (operation < BASIC_OPERATION_COUNT)
        return cbp_workspace_size(&p->net, p->row_count, n_threads);
    return cbp_derivative_workspace_size(&p->net, p->row_count, n_threads);
}

cbp_status call_api(const problem *p, operation_id operation, double *cost, void *values,
                    void *workspace, size_t workspace_size, int n_threads)
{
#define CALL_WITH(function, ...)                                                                   \
    function(&p->net, p->theta, p->x, p->row_count, p->x_stride, __VA_ARGS__, workspace,           \
             workspace_size, n_threads)
#define CALL(function, ...)                                                                        \
    (p->element_size == sizeof(float) ? CALL_WITH(function##_f32, __VA_ARGS__)                     \
                                      : CALL_WITH(function##_f64, __VA_ARGS__))
#define TARGETS p->labels, p->targets, p->weights, p->l2
    switch (operation) {
    case GRADIENT: return CALL(cbp_cost_grad, TARGETS, cost, values);
    case COST: return CALL(cbp_cost_grad, TARGETS, cost, NULL);
    case FORWARD: return CALL(cbp_forward, values);
    case JACOBIAN: return CALL(cbp_jacobian, values);
    case VJP_THETA: return CALL(cbp_vjp_theta, p->cotangent, values);
    case VJP_X: return CALL(cbp_vjp_x, p->cotangent, values);
    case JVP: return CALL(cbp_jvp, p->theta_tangent, p->x_tangent, values);
    case HESSIAN_PRODUCT: return CALL(cbp_hessian_product, TARGETS, p->theta_tangent, values);
    case GAUSS_NEWTON_PRODUCT:
        return CALL(cbp_gauss_newton_product, TARGETS, p->theta_tangent, values);
    case PARAMETER_JACOBIAN: return CALL(cbp_parameter_jacobian, values);
    case INPUT_HESSIAN: return CALL(cbp_input_hessian, values);
    default: abort();
    }
}

call_result run_operation(const problem *p, operation_id operation, int n_threads)
{
    const size_t size = query_workspace_size(p, operation, n_threads);
    void *workspace = allocate_guarded(size, p->guard);
    call_result result = {.count = count_results(p, operation)};
    result.values = allocate_guarded(result.count * p->element_size, p->guard);
    result.status = call_api(p, operation, &result.cost, result.values, workspace, size, n_threads);
    free_guarded(workspace);
    return result;
}

int are_bitwise_equal(const problem *p, call_result a, call_result b)
{
    return a.status == CBP_OK && b.status == CBP_OK && a.cost == b.cost &&
           memcmp(a.values, b.values, a.count * p->element_size) == 0;
}
