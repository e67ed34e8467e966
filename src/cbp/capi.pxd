# cbp's C API for Cython: `from cbp cimport capi`. cbp.h is the manual.
#
# Compile with cbp.get_include() among the include directories. The module gets a private copy of
# the kernel, so it links against nothing and does not need cbp at run time.
from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t

cdef extern from *:
    """
    #ifndef CBP_STATIC
    #define CBP_STATIC
    #endif
    #ifndef CBP_IMPLEMENTATION
    #define CBP_IMPLEMENTATION
    #endif
    """

cdef extern from "cbp.h" nogil:
    const char *CBP_VERSION
    enum:
        CBP_MAX_LAYERS, CBP_MAX_WIDTH, CBP_MAX_PARAMS, CBP_MAX_THREADS

    ctypedef enum cbp_activation:
        CBP_SIGMOID, CBP_TANH, CBP_RELU, CBP_LEAKY_RELU, CBP_ELU, CBP_SOFTPLUS, CBP_IDENTITY
        CBP_GELU, CBP_SILU

    ctypedef enum cbp_loss:
        CBP_LOGISTIC, CBP_SOFTMAX, CBP_SQUARED_ERROR, CBP_ABSOLUTE_ERROR, CBP_HUBER, CBP_QUANTILE
        CBP_POISSON

    ctypedef struct cbp_net:
        int n_layers
        const int *sizes
        const cbp_activation *activations
        cbp_loss loss
        double loss_parameter

    ctypedef enum cbp_status:
        CBP_OK, CBP_ERROR_NULL, CBP_ERROR_SIZES, CBP_ERROR_ACTIVATION, CBP_ERROR_LOSS
        CBP_ERROR_LIMIT, CBP_ERROR_ROWS, CBP_ERROR_STRIDE, CBP_ERROR_THREADS, CBP_ERROR_WORKSPACE
        CBP_ERROR_LABEL, CBP_ERROR_TARGET, CBP_ERROR_WEIGHT, CBP_ERROR_PENALTY
        CBP_ERROR_NOT_FINITE, CBP_ERROR_ISA
        CBP_ERROR_OPTIMIZER, CBP_ERROR_BATCH_SIZE, CBP_ERROR_LEARNING_RATE, CBP_ERROR_DROPOUT
        CBP_ERROR_MOMENTUM, CBP_ERROR_ADAM, CBP_ERROR_STATE, CBP_ERROR_DIVERGED
        CBP_ERROR_MODEL, CBP_ERROR_FLOAT_WIDTH, CBP_ERROR_SCALING, CBP_ERROR_ENCODING
        CBP_ERROR_SIGNATURE, CBP_ERROR_TRUNCATED, CBP_ERROR_CHECKSUM, CBP_ERROR_VERSION
        CBP_ERROR_LAYOUT, CBP_ERROR_ALIGNMENT, CBP_ERROR_PLATFORM

    const char *cbp_strerror(cbp_status status)
    const char *cbp_instruction_set()
    cbp_status cbp_check_net(const cbp_net *net)
    size_t cbp_n_params(const cbp_net *net)
    size_t cbp_workspace_size(const cbp_net *net, size_t max_rows, int n_threads)
    size_t cbp_forward_workspace_size(const cbp_net *net, size_t max_rows, int n_threads)

    cbp_status cbp_cost_grad_f32(
        const cbp_net *net, const float *theta, const float *x, size_t rows, size_t x_stride,
        const int32_t *labels, const float *targets, const float *weights, double l2,
        double *cost, float *gradient, void *workspace, size_t workspace_size, int n_threads)
    cbp_status cbp_cost_grad_f64(
        const cbp_net *net, const double *theta, const double *x, size_t rows, size_t x_stride,
        const int32_t *labels, const double *targets, const double *weights, double l2,
        double *cost, double *gradient, void *workspace, size_t workspace_size, int n_threads)

    cbp_status cbp_forward_f32(
        const cbp_net *net, const float *theta, const float *x, size_t rows, size_t x_stride,
        float *h, void *workspace, size_t workspace_size, int n_threads)
    cbp_status cbp_forward_f64(
        const cbp_net *net, const double *theta, const double *x, size_t rows, size_t x_stride,
        double *h, void *workspace, size_t workspace_size, int n_threads)

    cbp_status cbp_jacobian_f32(
        const cbp_net *net, const float *theta, const float *x, size_t rows, size_t x_stride,
        float *jacobian, void *workspace, size_t workspace_size, int n_threads)
    cbp_status cbp_jacobian_f64(
        const cbp_net *net, const double *theta, const double *x, size_t rows, size_t x_stride,
        double *jacobian, void *workspace, size_t workspace_size, int n_threads)

    size_t cbp_derivative_workspace_size(const cbp_net *net, size_t max_rows, int n_threads)

    cbp_status cbp_vjp_theta_f32(
        const cbp_net *net, const float *theta, const float *x, size_t rows, size_t x_stride,
        const float *cotangent, float *product, void *workspace, size_t workspace_size,
        int n_threads)
    cbp_status cbp_vjp_theta_f64(
        const cbp_net *net, const double *theta, const double *x, size_t rows, size_t x_stride,
        const double *cotangent, double *product, void *workspace, size_t workspace_size,
        int n_threads)

    cbp_status cbp_vjp_x_f32(
        const cbp_net *net, const float *theta, const float *x, size_t rows, size_t x_stride,
        const float *cotangent, float *product, void *workspace, size_t workspace_size,
        int n_threads)
    cbp_status cbp_vjp_x_f64(
        const cbp_net *net, const double *theta, const double *x, size_t rows, size_t x_stride,
        const double *cotangent, double *product, void *workspace, size_t workspace_size,
        int n_threads)

    cbp_status cbp_jvp_f32(
        const cbp_net *net, const float *theta, const float *x, size_t rows, size_t x_stride,
        const float *theta_tangent, const float *x_tangent, float *product, void *workspace,
        size_t workspace_size, int n_threads)
    cbp_status cbp_jvp_f64(
        const cbp_net *net, const double *theta, const double *x, size_t rows, size_t x_stride,
        const double *theta_tangent, const double *x_tangent, double *product, void *workspace,
        size_t workspace_size, int n_threads)

    cbp_status cbp_parameter_jacobian_f32(
        const cbp_net *net, const float *theta, const float *x, size_t rows, size_t x_stride,
        float *jacobian, void *workspace, size_t workspace_size, int n_threads)
    cbp_status cbp_parameter_jacobian_f64(
        const cbp_net *net, const double *theta, const double *x, size_t rows, size_t x_stride,
        double *jacobian, void *workspace, size_t workspace_size, int n_threads)

    cbp_status cbp_input_hessian_f32(
        const cbp_net *net, const float *theta, const float *x, size_t rows, size_t x_stride,
        float *hessian, void *workspace, size_t workspace_size, int n_threads)
    cbp_status cbp_input_hessian_f64(
        const cbp_net *net, const double *theta, const double *x, size_t rows, size_t x_stride,
        double *hessian, void *workspace, size_t workspace_size, int n_threads)

    cbp_status cbp_hessian_product_f32(
        const cbp_net *net, const float *theta, const float *x, size_t rows, size_t x_stride,
        const int32_t *labels, const float *targets, const float *weights, double l2,
        const float *vector, float *product, void *workspace, size_t workspace_size, int n_threads)
    cbp_status cbp_hessian_product_f64(
        const cbp_net *net, const double *theta, const double *x, size_t rows, size_t x_stride,
        const int32_t *labels, const double *targets, const double *weights, double l2,
        const double *vector, double *product, void *workspace, size_t workspace_size,
        int n_threads)

    cbp_status cbp_gauss_newton_product_f32(
        const cbp_net *net, const float *theta, const float *x, size_t rows, size_t x_stride,
        const int32_t *labels, const float *targets, const float *weights, double l2,
        const float *vector, float *product, void *workspace, size_t workspace_size, int n_threads)
    cbp_status cbp_gauss_newton_product_f64(
        const cbp_net *net, const double *theta, const double *x, size_t rows, size_t x_stride,
        const int32_t *labels, const double *targets, const double *weights, double l2,
        const double *vector, double *product, void *workspace, size_t workspace_size,
        int n_threads)

    cbp_status cbp_init_params_f32(const cbp_net *net, uint64_t seed, float *theta)
    cbp_status cbp_init_params_f64(const cbp_net *net, uint64_t seed, double *theta)

    ctypedef enum cbp_optimizer:
        CBP_OPTIMIZER_ADAM, CBP_OPTIMIZER_SGD

    ctypedef struct cbp_train_settings:
        cbp_optimizer optimizer
        uint64_t seed
        size_t batch_size
        int shuffle
        double learning_rate, l2, weight_decay
        const double *dropout
        double momentum
        int nesterov
        double beta_1, beta_2, epsilon

    ctypedef struct cbp_train_state:
        int64_t n_epochs, n_steps
        double cost

    cbp_status cbp_init_train_settings(cbp_train_settings *settings, cbp_optimizer optimizer)
    size_t cbp_train_workspace_size(
        const cbp_net *net, size_t max_rows, size_t max_batch_size, int n_threads)

    cbp_status cbp_train_epoch_f32(
        const cbp_net *net, float *theta, const float *x, size_t rows, size_t x_stride,
        const int32_t *labels, const float *targets, const float *weights,
        const cbp_train_settings *settings, cbp_train_state *state, float *moments,
        void *workspace, size_t workspace_size, int n_threads)
    cbp_status cbp_train_epoch_f64(
        const cbp_net *net, double *theta, const double *x, size_t rows, size_t x_stride,
        const int32_t *labels, const double *targets, const double *weights,
        const cbp_train_settings *settings, cbp_train_state *state, double *moments,
        void *workspace, size_t workspace_size, int n_threads)

    ctypedef struct cbp_strings:
        int count
        const char *const *pointers
        const size_t *lengths
        const uint32_t *offsets

    ctypedef struct cbp_model:
        cbp_net net
        int float_bits, n_members, n_inputs, n_outputs, is_multilabel
        const void *theta
        const double *x_mean
        const double *x_factor
        const double *y_mean
        const double *y_scale
        const int32_t *encoding_columns
        const void *encoding_table
        cbp_strings input_names, target_names, labels

    const char *cbp_get_string(const cbp_strings *strings, int index, size_t *length)
    cbp_status cbp_load_model(cbp_model *model, const void *buffer, size_t size)
    cbp_status cbp_check_model(const cbp_model *model)
    size_t cbp_predict_workspace_size(const cbp_model *model, size_t max_rows, int n_threads)
    cbp_status cbp_predict(
        const cbp_model *model, const double *x, size_t rows, size_t x_stride, double *outputs,
        void *workspace, size_t workspace_size, int n_threads)
    int cbp_choose_class(const cbp_model *model, const double *outputs)
