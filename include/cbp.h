/* cbp: the training, prediction and derivatives of a multilayer perceptron, on the CPU.
 *
 * BUILDING
 *   In one C11 or C++11 file, define CBP_IMPLEMENTATION before including this header, and keep the
 *   cbp/ directory beside it. Other files just include it. Compile with -O2 and link with -lm. Add
 *   -fopenmp to use several threads. There is no need for -march: the widest of AVX-512, AVX2 and
 *   128-bit vectors is chosen at run time. -ffast-math is rejected, since it would break exp
 *   and log.
 *
 *   CBP_STATIC     gives every function internal linkage, for a private copy in one file.
 *   CBP_ONE_LANE   builds scalar code only. Compilers other than GCC and Clang always do.
 *
 *   These leave code out, for a shorter build and a smaller program. They need optimization.
 *
 *   CBP_NO_AVX512, CBP_NO_AVX2, CBP_NO_SSE2  an instruction set of x86-64.
 *   CBP_NO_F32, CBP_NO_F64                   the functions of a float width.
 *   CBP_NO_TRAINING                          every operation but cbp_predict, cbp_forward_* and
 *                                            cbp_jacobian_*.
 *
 *   The environment variable CBP_ISA, read once, forces avx512, avx2, sse2 or neon.
 *
 * NOTATION
 *   The layers have sizes s_1 .. s_L. With a_1 = x, each layer computes z = Theta [1; a] and then
 *   a = g(z). Theta_j is s_(j+1) x (s_j + 1), with the bias in its first column. The last layer's a
 *   is the output h, and its g follows from the loss. With row weights w that add up to m,
 *
 *       cost = sum of w * loss(h, y) / m  +  l2 / (2 m) * sum of squared non-bias weights.
 *
 *   theta holds Theta_1, Theta_2, ... each column by column, as Octave's [Theta1(:); Theta2(:)] and
 *   cbp's Python package do: a layer's biases, its weights from input 0, those from input 1, ...
 *   The gradient is in the same order. Row i of x starts at x[i * x_stride].
 *
 * EXAMPLE
 *   const int sizes[] = {400, 25, 10};
 *   const cbp_activation hidden[] = {CBP_SIGMOID};
 *   const cbp_net net = {3, sizes, hidden, CBP_LOGISTIC, 0};
 *   size_t size = cbp_workspace_size(&net, rows, 2);
 *   void *workspace = malloc(size);
 *   cbp_status status = cbp_cost_grad_f64(&net, theta, x, rows, 400, labels, NULL, NULL, 1.0,
 *                                         &cost, gradient, workspace, size, 2);
 *   if (status != CBP_OK) fprintf(stderr, "%s\n", cbp_strerror(status));
 *
 * GUARANTEES
 *   No function allocates, prints or aborts, and the only global state is the choice of instruction
 *   set. Threads may share a network, theta and data; each call needs a workspace and results
 *   of its own, which overlap nothing else. The number of threads never changes a bit of a result.
 *   After an error, results are unspecified. GNU OpenMP hangs in a forked child of a process that
 *   has used it: pass n_threads = 1 there. */
#ifndef CBP_H
#define CBP_H

#include <stddef.h>
#include <stdint.h>

#define CBP_VERSION "0.1.0"

#define CBP_MAX_LAYERS 4096
#define CBP_MAX_WIDTH 16777216 /* 2^24, so that float32 holds every class index */
#define CBP_MAX_PARAMS (PTRDIFF_MAX > INT32_MAX ? INT32_MAX : 262144) /* on 64 and 32-bit CPUs */
#define CBP_MAX_THREADS 256 /* a call that is offered more uses this many */

#if !defined(CBP_STATIC)
#define CBP_API extern
#elif defined(__GNUC__) || defined(__clang__)
#define CBP_API static __attribute__((unused))
#else
#define CBP_API static
#endif

#ifdef __cplusplus
extern "C" {
#endif
#if defined(CBP_STATIC) && defined(__GNUC__) /* for functions that a CBP_NO_ switch leaves out */
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wunused-function"
#endif

typedef enum cbp_activation {
    CBP_SIGMOID,
    CBP_TANH,
    CBP_RELU,
    CBP_LEAKY_RELU, /* slope 0.01 below 0 */
    CBP_ELU,        /* alpha 1 */
    CBP_SOFTPLUS,
    CBP_IDENTITY,
    CBP_GELU, /* z Phi(z), the exact form with erf */
    CBP_SILU, /* z sigmoid(z) */
} cbp_activation;

/* Each is summed over the outputs. r is y - h. */
typedef enum cbp_loss {
    CBP_LOGISTIC,       /* h = sigmoid(z); -y log h - (1 - y) log(1 - h), with y in [0, 1] */
    CBP_SOFTMAX,        /* h = softmax(z); -y log h, with y in [0, 1]; two outputs or more */
    CBP_SQUARED_ERROR,  /* h = z; r^2 / 2 */
    CBP_ABSOLUTE_ERROR, /* h = z; |r| */
    CBP_HUBER,          /* h = z; r^2 / 2 up to |r| = loss_parameter > 0, and linear beyond */
    CBP_QUANTILE,       /* h = z; max(q r, (q - 1) r), with q = loss_parameter in (0, 1) */
    CBP_POISSON         /* h = exp(z); h - y log h + y log y - y, with y >= 0 */
} cbp_loss;

/* An architecture. It holds no weights, and cbp never changes it. */
typedef struct cbp_net {
    int n_layers;                      /* L: the input and output layers count */
    const int *sizes;                  /* s_1 .. s_L, without bias units */
    const cbp_activation *activations; /* one per hidden layer; may be NULL if there is none */
    cbp_loss loss;
    double loss_parameter; /* read by CBP_HUBER and CBP_QUANTILE only */
} cbp_net;

typedef enum cbp_status {
    CBP_OK,
    CBP_ERROR_NULL,
    CBP_ERROR_SIZES,
    CBP_ERROR_ACTIVATION,
    CBP_ERROR_LOSS,
    CBP_ERROR_LIMIT,
    CBP_ERROR_ROWS,
    CBP_ERROR_STRIDE,
    CBP_ERROR_THREADS,
    CBP_ERROR_WORKSPACE,
    CBP_ERROR_LABEL,
    CBP_ERROR_TARGET,
    CBP_ERROR_WEIGHT,
    CBP_ERROR_PENALTY,
    CBP_ERROR_NOT_FINITE, /* NaN or infinity in an argument, or an overflow: try a shorter step */
    CBP_ERROR_ISA,
    /* Of training. */
    CBP_ERROR_OPTIMIZER,
    CBP_ERROR_BATCH_SIZE,
    CBP_ERROR_LEARNING_RATE,
    CBP_ERROR_DROPOUT,
    CBP_ERROR_MOMENTUM,
    CBP_ERROR_ADAM,
    CBP_ERROR_STATE,
    CBP_ERROR_DIVERGED,
    /* Of a cbp_model. */
    CBP_ERROR_MODEL,
    CBP_ERROR_FLOAT_WIDTH,
    CBP_ERROR_SCALING,
    CBP_ERROR_ENCODING,
    /* Of a .cbp file. */
    CBP_ERROR_SIGNATURE,
    CBP_ERROR_TRUNCATED,
    CBP_ERROR_CHECKSUM,
    CBP_ERROR_VERSION,
    CBP_ERROR_LAYOUT,
    CBP_ERROR_ALIGNMENT,
    CBP_ERROR_PLATFORM
} cbp_status;

/* A description of `status`. Never NULL. */
CBP_API const char *cbp_strerror(cbp_status status);

/* The instruction set in use, such as "avx2"; NULL if CBP_ISA asks for one that the CPU lacks. */
CBP_API const char *cbp_instruction_set(void);

/* Whether `net` is valid and within the limits above. Every function below checks this too. */
CBP_API cbp_status cbp_check_net(const cbp_net *net);

/* The length of theta, or 0 if `net` is not valid. */
CBP_API size_t cbp_n_params(const cbp_net *net);

/* Bytes of workspace that are enough for a cost, gradient, prediction or Jacobian, in either float
 * width, with at most `max_rows` rows and `n_threads` threads; 0 if an argument is not valid. The
 * size stops growing with the rows, so SIZE_MAX asks for one that serves any number. A workspace
 * needs no alignment or clearing, and holds nothing between calls. */
CBP_API size_t cbp_workspace_size(const cbp_net *net, size_t max_rows, int n_threads);

/* The same for cbp_forward_* alone, which needs less. */
CBP_API size_t cbp_forward_workspace_size(const cbp_net *net, size_t max_rows, int n_threads);

/* The cost and its gradient over rows >= 1 examples, in one pass. The cost is summed in double.
 *
 *   labels     class indices from 0 to s_L - 1, for CBP_LOGISTIC or CBP_SOFTMAX with s_L >= 2; or
 *   targets    rows x s_L values, row by row. Exactly one of the two is NULL.
 *   weights    one per row, not negative and not all 0; NULL for all 1.
 *   gradient   cbp_n_params(net) values; NULL for the cost alone, which is faster.
 *   n_threads  the maximum to use, at least 1. Small problems, and builds without OpenMP, use one.
 */
CBP_API cbp_status cbp_cost_grad_f32(const cbp_net *net, const float *theta, const float *x,
                                     size_t rows, size_t x_stride, const int32_t *labels,
                                     const float *targets, const float *weights, double l2,
                                     double *cost, float *gradient, void *workspace,
                                     size_t workspace_size, int n_threads);
CBP_API cbp_status cbp_cost_grad_f64(const cbp_net *net, const double *theta, const double *x,
                                     size_t rows, size_t x_stride, const int32_t *labels,
                                     const double *targets, const double *weights, double l2,
                                     double *cost, double *gradient, void *workspace,
                                     size_t workspace_size, int n_threads);

/* The outputs h: rows x s_L values, row by row. With no rows it does nothing. */
CBP_API cbp_status cbp_forward_f32(const cbp_net *net, const float *theta, const float *x,
                                   size_t rows, size_t x_stride, float *h, void *workspace,
                                   size_t workspace_size, int n_threads);
CBP_API cbp_status cbp_forward_f64(const cbp_net *net, const double *theta, const double *x,
                                   size_t rows, size_t x_stride, double *h, void *workspace,
                                   size_t workspace_size, int n_threads);

/* The derivatives of the outputs with respect to the inputs: dh_k / dx_j of row i is
 * jacobian[(i * s_L + k) * s_1 + j]. It costs one backward pass per output. */
CBP_API cbp_status cbp_jacobian_f32(const cbp_net *net, const float *theta, const float *x,
                                    size_t rows, size_t x_stride, float *jacobian, void *workspace,
                                    size_t workspace_size, int n_threads);
CBP_API cbp_status cbp_jacobian_f64(const cbp_net *net, const double *theta, const double *x,
                                    size_t rows, size_t x_stride, double *jacobian, void *workspace,
                                    size_t workspace_size, int n_threads);

/* Bytes of workspace for the derivatives below, as cbp_workspace_size gives for those above. */
CBP_API size_t cbp_derivative_workspace_size(const cbp_net *net, size_t max_rows, int n_threads);

/* The vector-Jacobian product by theta: the gradient of the sum of cotangent * h over rows >= 1
 * examples. `cotangent` is laid out like h, and `product` like theta. */
CBP_API cbp_status cbp_vjp_theta_f32(const cbp_net *net, const float *theta, const float *x,
                                     size_t rows, size_t x_stride, const float *cotangent,
                                     float *product, void *workspace, size_t workspace_size,
                                     int n_threads);
CBP_API cbp_status cbp_vjp_theta_f64(const cbp_net *net, const double *theta, const double *x,
                                     size_t rows, size_t x_stride, const double *cotangent,
                                     double *product, void *workspace, size_t workspace_size,
                                     int n_threads);

/* The same by x: rows x s_1 values, row by row. */
CBP_API cbp_status cbp_vjp_x_f32(const cbp_net *net, const float *theta, const float *x,
                                 size_t rows, size_t x_stride, const float *cotangent,
                                 float *product, void *workspace, size_t workspace_size,
                                 int n_threads);
CBP_API cbp_status cbp_vjp_x_f64(const cbp_net *net, const double *theta, const double *x,
                                 size_t rows, size_t x_stride, const double *cotangent,
                                 double *product, void *workspace, size_t workspace_size,
                                 int n_threads);

/* The Jacobian-vector product: the derivative of h along a direction, laid out like h.
 * `theta_tangent` is like theta, and `x_tangent` has rows x s_1 values. One may be NULL, for 0. */
CBP_API cbp_status cbp_jvp_f32(const cbp_net *net, const float *theta, const float *x, size_t rows,
                               size_t x_stride, const float *theta_tangent, const float *x_tangent,
                               float *product, void *workspace, size_t workspace_size,
                               int n_threads);
CBP_API cbp_status cbp_jvp_f64(const cbp_net *net, const double *theta, const double *x,
                               size_t rows, size_t x_stride, const double *theta_tangent,
                               const double *x_tangent, double *product, void *workspace,
                               size_t workspace_size, int n_threads);

/* dh_k / dtheta_p of row i is jacobian[(i * s_L + k) * cbp_n_params(net) + p]. */
CBP_API cbp_status cbp_parameter_jacobian_f32(const cbp_net *net, const float *theta,
                                              const float *x, size_t rows, size_t x_stride,
                                              float *jacobian, void *workspace,
                                              size_t workspace_size, int n_threads);
CBP_API cbp_status cbp_parameter_jacobian_f64(const cbp_net *net, const double *theta,
                                              const double *x, size_t rows, size_t x_stride,
                                              double *jacobian, void *workspace,
                                              size_t workspace_size, int n_threads);

/* d2 h_k / dx_a dx_b of row i is hessian[((i * s_L + k) * s_1 + a) * s_1 + b]. */
CBP_API cbp_status cbp_input_hessian_f32(const cbp_net *net, const float *theta, const float *x,
                                         size_t rows, size_t x_stride, float *hessian,
                                         void *workspace, size_t workspace_size, int n_threads);
CBP_API cbp_status cbp_input_hessian_f64(const cbp_net *net, const double *theta, const double *x,
                                         size_t rows, size_t x_stride, double *hessian,
                                         void *workspace, size_t workspace_size, int n_threads);

/* The product of the cost's Hessian, penalty included, with `vector`. Both it and `product` are
 * like theta, and the other arguments are those of cbp_cost_grad_*. */
CBP_API cbp_status cbp_hessian_product_f32(const cbp_net *net, const float *theta, const float *x,
                                           size_t rows, size_t x_stride, const int32_t *labels,
                                           const float *targets, const float *weights, double l2,
                                           const float *vector, float *product, void *workspace,
                                           size_t workspace_size, int n_threads);
CBP_API cbp_status cbp_hessian_product_f64(const cbp_net *net, const double *theta, const double *x,
                                           size_t rows, size_t x_stride, const int32_t *labels,
                                           const double *targets, const double *weights, double l2,
                                           const double *vector, double *product, void *workspace,
                                           size_t workspace_size, int n_threads);

/* The same for the Gauss-Newton matrix J' H J plus the penalty, where J is the Jacobian of the last
 * layer's z by theta, and H is the loss's Hessian by z. It is positive semidefinite. */
CBP_API cbp_status cbp_gauss_newton_product_f32(
    const cbp_net *net, const float *theta, const float *x, size_t rows, size_t x_stride,
    const int32_t *labels, const float *targets, const float *weights, double l2,
    const float *vector, float *product, void *workspace, size_t workspace_size, int n_threads);
CBP_API cbp_status cbp_gauss_newton_product_f64(
    const cbp_net *net, const double *theta, const double *x, size_t rows, size_t x_stride,
    const int32_t *labels, const double *targets, const double *weights, double l2,
    const double *vector, double *product, void *workspace, size_t workspace_size, int n_threads);

/* TRAINING */

/* Sets theta to the random weights of Python's Network.init(seed), rounded to the float width. */
CBP_API cbp_status cbp_init_params_f32(const cbp_net *net, uint64_t seed, float *theta);
CBP_API cbp_status cbp_init_params_f64(const cbp_net *net, uint64_t seed, double *theta);

typedef enum cbp_optimizer { CBP_OPTIMIZER_ADAM, CBP_OPTIMIZER_SGD } cbp_optimizer;

/* The arguments of Python's cbp.minimize, with their defaults. All but the optimizer may change
 * between epochs: for a schedule, set learning_rate before each. */
typedef struct cbp_train_settings {
    cbp_optimizer optimizer;
    uint64_t seed;         /* 0; determines the shuffles and the dropout masks */
    size_t batch_size;     /* 32; an epoch's last batch may be smaller */
    int shuffle;           /* 1: each epoch visits the rows in a new order */
    double learning_rate;  /* 0.003 for Adam, 0.01 for SGD */
    double l2;             /* 0; as in the cost */
    double weight_decay;   /* 0; a step multiplies non-bias weights by 1 - learning_rate * this */
    const double *dropout; /* NULL, or the drop probability of each hidden layer */
    double momentum;       /* 0; SGD only */
    int nesterov;          /* 0; SGD only */
    double beta_1, beta_2, epsilon; /* 0.9, 0.999 and 1e-8; read by Adam only */
} cbp_train_settings;

/* Fills `settings` with the defaults of `optimizer`. */
CBP_API cbp_status cbp_init_train_settings(cbp_train_settings *settings, cbp_optimizer optimizer);

/* The progress of a fit, which starts as all zeros. With theta and the moments, it resumes a fit
 * exactly. */
typedef struct cbp_train_state {
    int64_t n_epochs, n_steps;
    double cost; /* the last epoch's mean over its batches, each before its step */
} cbp_train_state;

/* Bytes of workspace for cbp_train_epoch_*, in either float width; 0 if an argument is not valid.
 * Unlike the other sizes, it grows by 16 bytes for every row. */
CBP_API size_t cbp_train_workspace_size(const cbp_net *net, size_t max_rows, size_t max_batch_size,
                                        int n_threads);

/* One pass over the rows, with one optimizer step per batch. It updates theta, `state` and
 * `moments`. The data arguments are those of cbp_cost_grad_*.
 *
 *   moments  2 * cbp_n_params(net) values for Adam, and cbp_n_params(net) for SGD. The first epoch
 *            initializes them.
 *
 * CBP_ERROR_DIVERGED means that the cost or a weight overflowed, and theta is no longer usable.
 * Any other error leaves theta, `state` and `moments` unchanged. */
CBP_API cbp_status cbp_train_epoch_f32(const cbp_net *net, float *theta, const float *x,
                                       size_t rows, size_t x_stride, const int32_t *labels,
                                       const float *targets, const float *weights,
                                       const cbp_train_settings *settings, cbp_train_state *state,
                                       float *moments, void *workspace, size_t workspace_size,
                                       int n_threads);
CBP_API cbp_status cbp_train_epoch_f64(const cbp_net *net, double *theta, const double *x,
                                       size_t rows, size_t x_stride, const int32_t *labels,
                                       const double *targets, const double *weights,
                                       const cbp_train_settings *settings, cbp_train_state *state,
                                       double *moments, void *workspace, size_t workspace_size,
                                       int n_threads);

/* MODELS */

/* A list of UTF-8 strings, for cbp_get_string. */
typedef struct cbp_strings {
    int count;
    const char *const *pointers; /* in an exported header, with `lengths` */
    const size_t *lengths;
    const uint32_t *offsets; /* in a .cbp file instead */
} cbp_strings;

/* String `index`, with a NUL after it; NULL if there is no such string. A string may also contain
 * NUL, so `length`, unless it is NULL, receives its size in bytes. */
CBP_API const char *cbp_get_string(const cbp_strings *strings, int index, size_t *length);

/* Trained networks with the scaling and the names of their data, like Python's cbp.Model. It owns
 * no memory, and may be copied. An array that the model does not have is NULL. */
typedef struct cbp_model {
    cbp_net net;
    int float_bits;    /* 32 or 64: the width of the arithmetic, theta and encoding_table */
    int n_members;     /* the output function applies to the mean of their last layers' z */
    int n_inputs;      /* the columns of x: s_1, unless there is an encoding */
    int n_outputs;     /* s_L, or 2 for both classes of a single logistic output */
    int is_multilabel; /* each logistic output is a label, which applies if it is above 0.5 */
    const void *theta; /* each member's, one after another */
    const double *x_mean, *x_factor; /* the scaled inputs are s = (x - x_mean) * x_factor */
    const double *y_mean, *y_scale;  /* a regressor predicts h * y_scale + y_mean */
    /* The network's input j is (s[encoding_columns[j]] - offset[j]) * factor[j], clipped to low[j]
     * and high[j]. The table holds offset, factor, low and high, each of s_1 values. */
    const int32_t *encoding_columns;
    const void *encoding_table;
    cbp_strings input_names, target_names;
    cbp_strings labels; /* one per output of a classifier; none for a regressor */
} cbp_model;

/* Validates the .cbp file at the start of `buffer`, and points `model` into it. The buffer must be
 * aligned to 8 bytes, as those from malloc and mmap are, and must stay unchanged while the model is
 * in use. `size` may exceed the file's. After an error, `model` is unchanged. */
CBP_API cbp_status cbp_load_model(cbp_model *model, const void *buffer, size_t size);

/* Whether a model's fields are consistent and its numbers valid. cbp_load_model checks this too. */
CBP_API cbp_status cbp_check_model(const cbp_model *model);

/* Bytes of workspace for cbp_predict with this model, as cbp_workspace_size gives for a network. */
CBP_API size_t cbp_predict_workspace_size(const cbp_model *model, size_t max_rows, int n_threads);

/* Writes rows x n_outputs values, row by row: a classifier's probabilities, or a regressor's
 * values. x and the values are in the data's own units. If rounding makes probabilities tie, the
 * one with the larger z is made larger. With no rows it does nothing. */
CBP_API cbp_status cbp_predict(const cbp_model *model, const double *x, size_t rows,
                               size_t x_stride, double *outputs, void *workspace,
                               size_t workspace_size, int n_threads);

/* The index of the largest in one row of outputs, which is the predicted class unless the model is
 * multilabel; -1 if an argument is NULL. */
CBP_API int cbp_choose_class(const cbp_model *model, const double *outputs);

#if defined(CBP_STATIC) && defined(__GNUC__)
#pragma GCC diagnostic pop
#endif
#ifdef __cplusplus
}
#endif
#endif /* CBP_H */

#if defined(CBP_IMPLEMENTATION) && !defined(CBP_IMPLEMENTED)
#define CBP_IMPLEMENTED
#if defined(__FAST_MATH__) || (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__)
#error "cbp needs IEEE arithmetic: compile the CBP_IMPLEMENTATION file without -ffast-math"
#endif
/* A program's own macros of these names are restored afterwards. */
#pragma push_macro("K")
#pragma push_macro("LANES")
#pragma push_macro("real")
#pragma push_macro("vec")
#undef K
#undef LANES
#undef real
#undef vec
#include "cbp/api/model_file.h"
#include "cbp/api/training.h"
#pragma pop_macro("K")
#pragma pop_macro("LANES")
#pragma pop_macro("real")
#pragma pop_macro("vec")
#endif
