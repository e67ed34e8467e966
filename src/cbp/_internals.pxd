# The parts of the C core's internal interface that _core.pyx uses. The headers document them.
from libc.stdint cimport int32_t, int64_t, uint64_t

cdef extern from "cbp.h" nogil:
    const char *CBP_VERSION
    const double CBP_AWAKE_WORKER_CYCLES, CBP_POOL_WORKER_CYCLES
    const double CBP_CACHED_CPU_COUNT_CYCLES, CBP_SHORT_JOB_CYCLES, CBP_POLL_CYCLES
    ctypedef Py_ssize_t cbp_int
    ctypedef int cbp_activation
    ctypedef int cbp_loss
    ctypedef int cbp_isa
    ctypedef int cbp_type
    ctypedef int cbp_operation_id
    enum:
        CBP_MAX_LAYERS, CBP_MAX_WIDTH, CBP_MAX_PARAMS, CBP_MAX_THREADS
        CBP_CACHE_LINE, CBP_GROUP_SIZE, CBP_MAX_ALIGNED_BYTES, CBP_MAX_TASKS
        CBP_F64, CBP_F32, CBP_F16, CBP_I8, CBP_U8
        CBP_AUTO, CBP_NEVER, CBP_ALWAYS
        CBP_OPERATION_OUTPUTS, CBP_OPERATION_ACTIVATIONS, CBP_OPERATION_JACOBIAN
        CBP_OPERATION_COST, CBP_OPERATION_GRADIENT, CBP_OPERATION_COUNT
        CBP_OPERATION_VJP_THETA, CBP_OPERATION_VJP_X, CBP_OPERATION_VJP_BOTH, CBP_OPERATION_JVP
        CBP_OPERATION_PARAMETER_JACOBIAN, CBP_OPERATION_INPUT_HESSIAN
        CBP_OPERATION_GAUSS_NEWTON_PRODUCT, CBP_OPERATION_HESSIAN_PRODUCT
        CBP_OPERATION_DERIVATIVE_COST, CBP_OPERATION_DERIVATIVE_GRADIENT
        CBP_OPERATION_CHORD, CBP_OPERATION_DERIVATIVE_CHORD
        CBP_OPERATION_FACTORS, CBP_OPERATION_DERIVATIVE_FACTORS
        CBP_TRAINABLE, CBP_PARTLY_FROZEN, CBP_FROZEN
        CBP_MOMENTUM, CBP_NESTEROV, CBP_ADAM

    # base/

    ctypedef struct cbp_encoding:
        cbp_int column_count
        const int32_t *columns
        const void *table

    ctypedef struct cbp_source:
        const char *data
        cbp_int column_count, row_stride, column_stride
        cbp_type type
        bint is_byte_swapped
        const double *mean
        const double *factor
        const cbp_encoding *encoding
        const void *row_starts
        const void *indices
        bint has_wide_indices
        cbp_int stored_count
        double stored_per_row

    ctypedef struct cbp_batch:
        const int64_t *order
        cbp_int first_row, row_count

    bint cbp_has_native_type(const cbp_source *source, cbp_type type)

    # simd/

    cbp_isa cbp_detect_isa()
    const char *cbp_get_isa_name(cbp_isa isa)

    # plan/

    ctypedef struct cbp_net:
        int n_layers
        const int *sizes
        const cbp_activation *activations
        cbp_loss loss
        double loss_parameter

    ctypedef struct cbp_activation_record:
        const char *name
        bint stores_derivative

    ctypedef struct cbp_loss_record:
        const char *name
        double min_target, max_target

    ctypedef struct cbp_operation:
        const char *name
        cbp_int (*count_result_columns)(const cbp_net *net) noexcept nogil

    ctypedef struct cbp_update:
        int method
        void *first_moment
        void *second_moment
        double learning_rate, decay, beta_1, beta_2, epsilon

    ctypedef struct cbp_loss_callback:
        int (*function)(void *context, const cbp_batch *batch) noexcept nogil
        void *context
        void *values
        double *losses

    ctypedef struct cbp_frozen:
        const unsigned char *mask
        const unsigned char *layer_states
        cbp_int first_trainable_layer

    ctypedef struct cbp_overrides:
        int parallelize, share_tile, split_layers, use_rounds
        int units_in_lanes, inputs_in_lanes, skip_zeros
        cbp_int shard_count, k_partition_count

    ctypedef struct cbp_request:
        const cbp_operation *operation
        cbp_net net
        const void *theta
        bint has_float64_parameters
        cbp_source x, y, weight
        bint y_is_labels
        cbp_batch batch
        double loss_scale, penalty
        void *result
        cbp_update update
        const double *dropout
        cbp_frozen frozen
        const cbp_source *target_weight
        const cbp_loss_callback *loss_callback
        const cbp_source *y_jacobian
        const double *jacobian_weights
        const void *theta_tangent
        const void *base_theta
        void *input_result
        const double *x_center
        void *normal_matrix
        const cbp_source *x_tangent
        int max_workers
        double cycles_per_worker
        cbp_overrides overrides

    ctypedef struct cbp_schedule:
        int worker_count
        bint shares_tile, uses_rounds, splits_layers, flushes_sums
        cbp_int shard_count, tile_rows, round_count, k_partition_count
        double cycles

    ctypedef struct cbp_layer:
        bint units_in_lanes, inputs_in_lanes
        cbp_int activation_offset, derivative_offset

    ctypedef struct cbp_plan:
        cbp_schedule schedule
        bint reads_x_in_place
        cbp_int layer_count
        const cbp_layer *layers

    cbp_int cbp_count_outputs(const cbp_net *net)
    cbp_int cbp_count_callback_rows(const cbp_request *request)

    # runtime/

    ctypedef struct cbp_kernel:
        const cbp_activation_record *activation_records
        size_t activation_count
        const cbp_loss_record *loss_records
        size_t loss_count
        const cbp_operation *operations[CBP_OPERATION_COUNT]
        bint (*is_within)(const void *values, cbp_int count, double low, double high) noexcept nogil
        void (*update_and_multiply_symmetric)(
            void *matrix, cbp_int size, double scale, void *vectors) noexcept nogil

    ctypedef struct cbp_job:
        cbp_request request
        cbp_plan plan

    ctypedef struct cbp_team:
        int (*abort_callback)(void *context) noexcept nogil
        void *context
        double (*get_seconds)() noexcept nogil
        long *task_claims
        double serial_seconds

    ctypedef struct cbp_epoch:
        cbp_int row_count
        bint normalizes_per_batch
        int64_t step_count
        double max_lost_seconds, serial_step_seconds
        double loss_sum, penalty_sum, counted_rows

    ctypedef struct cbp_governor:
        double credit

    const cbp_kernel *cbp_get_kernel(cbp_isa isa, cbp_type real_type)
    void cbp_init_job(
        cbp_job *job, const cbp_kernel *kernel, cbp_operation_id operation, const cbp_net *net)
    size_t cbp_prepare_job(cbp_job *job, void *memory, size_t size)
    double cbp_sum_cost(const cbp_job *job, cbp_team *team)
    void cbp_init_team(cbp_team *team)
    void cbp_abort_team(cbp_team *team)
    void cbp_execute_job(const cbp_job *job, cbp_team *team, int index, int team_size)
    void cbp_init_epoch(
        cbp_epoch *epoch, cbp_request *request, const int64_t *order, cbp_int row_count,
        cbp_int batch_size, int64_t step_count, uint64_t seed)
    bint cbp_is_long_epoch(const cbp_epoch *epoch)
    bint cbp_has_segment(const cbp_epoch *epoch)
    int cbp_plan_segment(cbp_epoch *epoch, const cbp_schedule *schedule)
    void cbp_execute_segment(
        cbp_epoch *epoch, const cbp_job *job, cbp_team *team, int index, int team_size)
    void cbp_init_governor(cbp_governor *governor)
    bint cbp_should_parallelize(cbp_governor *governor, double now, double cycles, bint is_step)
    void cbp_update_backoff(cbp_governor *governor, double now, double lost_seconds)

    # api/

    int cbp_check_net(const cbp_net *net)
    const char *cbp_strerror(int status)
    size_t cbp_n_params(const cbp_net *net)

# The functions of cbp.h need neither of these.
cdef extern from "cbp/runtime/epoch.h":
    pass

cdef extern from "cbp/runtime/governor.h":
    pass

cdef extern from "_platform.h" nogil:
    const bint CBP_HAS_OPENMP
    int cbp_get_openmp_max_threads()
    int cbp_count_bound_cpus()
    int cbp_get_team_size()
    int cbp_get_current_cpu()
    void cbp_migrate_from_cpu(int cpu)
    bint cbp_can_start_team(int size)
    double cbp_get_seconds() noexcept
