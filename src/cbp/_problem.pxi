# The requests of training: one evaluation, and one epoch. Included by _core.pyx.


cdef int set_update(c.cbp_update *update, rule, double learning_rate) except -1:
    if rule.method == "adam":
        update.method = c.CBP_ADAM
        update.beta_1 = rule.beta_1
        update.beta_2 = rule.beta_2
        update.epsilon = rule.epsilon
    else:
        update.method = c.CBP_NESTEROV if rule.nesterov else c.CBP_MOMENTUM
        update.beta_1 = rule.momentum
    update.learning_rate = learning_rate
    update.decay = learning_rate * rule.weight_decay
    return 0


cdef int check_order(const int64_t[::1] order, Py_ssize_t row_count) except -1:
    cdef Py_ssize_t i
    for i in range(order.shape[0]):
        if not 0 <= order[i] < row_count:
            raise IndexError(f"order names row {order[i]} of {row_count}")
    return 0


@final
cdef class Problem:
    """A network with its training data: the fused counterpart of the NumPy path."""

    cdef Net net
    cdef Matrix x, y, weight, target_weight, y_jacobian
    cdef const double[:, ::1] scaling, y_scaling, jacobian_weights
    cdef bint y_is_labels, is_float32
    cdef bint is_serial  # it never has several threads, so its sums need not match theirs
    cdef object loss_function, n_threads
    cdef object frozen_mask
    cdef unsigned char[::1] layer_states
    cdef c.cbp_frozen frozen
    cdef dict serial_step_seconds  # by batch size, for the next epoch

    def __cinit__(
        self,
        Net net not None,
        x,
        scaling,
        y,
        bint y_is_labels,
        weight,
        bint is_float32,
        n_threads,
        *,
        y_scaling=None,
        target_weights=None,
        y_jacobian=None,
        jacobian_weights=None,
        frozen=None,
        loss_function=None,
        encoding=None,
        bint is_serial=False,
    ):
        self.net = net
        self.x, self.scaling = Matrix(x), scaling
        self.x.set_scaling(self.scaling)
        if encoding is not None:
            self.x.set_encoding(encoding, is_float32)
        cdef Py_ssize_t row_count = self.x.row_count, output_count = c.cbp_count_outputs(&net.net)
        if y_scaling is not None:
            self.y_scaling = y_scaling
            if y_is_labels or y_scaling.shape != (2, output_count):
                raise ValueError("expected y_scaling of shape (2, outputs), and no labels")
        if loss_function is None:
            self.y = make_dense_matrix(y, row_count, 1 if y_is_labels else output_count)
        if weight is not None:
            get_address(weight, 8 * row_count)  # an epoch reads it as contiguous float64
            self.weight = make_dense_matrix(weight, row_count, 1)
        if target_weights is not None:
            self.target_weight = make_dense_matrix(target_weights, row_count, output_count)
        if y_jacobian is not None:
            self.y_jacobian = make_dense_matrix(y_jacobian, row_count, output_count * net.sizes[0])
            self.jacobian_weights = jacobian_weights
            has_shape = jacobian_weights.shape == (output_count, net.sizes[0])
            if self.x.source.indices != NULL or not has_shape:
                raise ValueError("expected a dense x, and a weight for each output and input")
        if frozen is not None:
            self.set_frozen(frozen)
        self.y_is_labels = y_is_labels and loss_function is None
        self.is_float32, self.is_serial = is_float32, is_serial
        self.loss_function = loss_function
        self.n_threads = n_threads
        self.serial_step_seconds = {}

    cdef int set_frozen(self, mask) except -1:
        cdef const int[::1] sizes = self.net.sizes
        cdef Py_ssize_t layer, start = 0, size
        self.frozen_mask = np.array(mask, bool)
        self.frozen.mask = <unsigned char *>get_address(self.frozen_mask, self.net.param_count)
        self.layer_states = empty(len(sizes) - 1, np.uint8)
        self.frozen.layer_states = &self.layer_states[0]
        for layer in range(len(sizes) - 1):
            size = (<Py_ssize_t>sizes[layer] + 1) * sizes[layer + 1]
            count = np.count_nonzero(self.frozen_mask[start : start + size])
            self.layer_states[layer] = (
                c.CBP_FROZEN if count == size else c.CBP_PARTLY_FROZEN if count else c.CBP_TRAINABLE
            )
            if count == size and self.frozen.first_trainable_layer == layer:
                self.frozen.first_trainable_layer += 1
            start += size
        if self.frozen.first_trainable_layer == len(sizes) - 1:
            raise ValueError("expected a weight that is not frozen")
        return 0

    cdef c.cbp_operation_id get_operation(self, bint with_gradient) noexcept:
        if self.y_jacobian is None:
            return c.CBP_OPERATION_GRADIENT if with_gradient else c.CBP_OPERATION_COST
        if with_gradient:
            return c.CBP_OPERATION_DERIVATIVE_GRADIENT
        return c.CBP_OPERATION_DERIVATIVE_COST

    cdef Runner acquire_runner(self, c.cbp_operation_id operation, double penalty):
        cdef Runner runner = self.net.acquire_runner(operation, self.x, self.is_float32)
        cdef c.cbp_request *request = &runner.job.request
        request.y_is_labels = self.y_is_labels
        request.penalty = penalty
        request.frozen = self.frozen
        if self.is_serial:  # shards only serve threads
            request.overrides.share_tile = c.CBP_ALWAYS
        if self.y is not None:
            request.y = self.y.source
        if self.y_scaling is not None:
            request.y.mean, request.y.factor = &self.y_scaling[0, 0], &self.y_scaling[1, 0]
        if self.weight is not None:
            request.weight = self.weight.source
        if self.target_weight is not None:
            request.target_weight = &self.target_weight.source
        if self.y_jacobian is not None:
            request.y_jacobian = &self.y_jacobian.source
            request.jacobian_weights = &self.jacobian_weights[0, 0]
        return runner

    cdef object set_parameters(
        self, c.cbp_request *request, theta, double loss_scale, bint has_result
    ):
        """Complete a request at a float64 `theta`, and return the new vector for its result."""
        request.theta = get_address(theta, 8 * self.net.param_count)
        request.has_float64_parameters = True
        request.loss_scale = loss_scale
        if not has_result:
            return None
        result = empty(self.net.param_count)
        request.result = get_address(result, 8 * self.net.param_count)
        return result

    cdef LossCallback make_loss_callback(self, Py_ssize_t row_count):
        return LossCallback(
            self.loss_function, row_count, c.cbp_count_outputs(&self.net.net), self.is_float32
        )

    def evaluate(self, theta, double loss_scale, double penalty, bint with_gradient):
        """The cost at a float64 `theta`, and a new float64 gradient or None."""
        if self.loss_function is not None:
            return self.evaluate_in_blocks(theta, loss_scale, penalty, with_gradient)
        cdef Runner runner = self.acquire_runner(self.get_operation(with_gradient), penalty)
        gradient = self.set_parameters(&runner.job.request, theta, loss_scale, with_gradient)
        return self.net.run_job(runner, (self, theta, gradient), self.n_threads), gradient

    cdef evaluate_in_blocks(self, theta, double loss_scale, double penalty, bint with_gradient):
        """`evaluate` with a loss function: one job and one call for each block of rows."""
        cdef Runner runner = self.acquire_runner(self.get_operation(True), 0)
        cdef Py_ssize_t block_size = c.cbp_count_callback_rows(&runner.job.request)
        self.net.idle_runners.append(runner)
        cdef LossCallback callback = self.make_loss_callback(block_size)
        cdef c.cbp_request *request
        cdef double cost = 0
        gradient = None
        for start in range(0, self.x.row_count, block_size):
            runner = self.acquire_runner(self.get_operation(with_gradient), 0 if start else penalty)
            request = &runner.job.request
            request.batch.first_row = start
            request.batch.row_count = min(block_size, self.x.row_count - start)
            request.loss_callback = &callback.callback
            term = self.set_parameters(request, theta, loss_scale, with_gradient)
            cost += self.net.run_job(runner, (self, theta, term, callback), self.n_threads)
            callback.raise_error()
            if gradient is None:
                gradient = term
            else:
                with np.errstate(all="ignore"):
                    gradient += term
        return cost, gradient

    def multiply_curvature(self, theta, vector, double loss_scale, double penalty, bint is_exact):
        """The product of `vector` with the Hessian or, unless `is_exact`, the Gauss-Newton matrix.

        All vectors are float64. The product is not finite after an overflow.
        """
        if self.loss_function is not None or self.y_jacobian is not None:
            raise ValueError("expected a problem without loss_function and y_jacobian")
        get_address(vector, 8 * self.net.param_count)
        if self.frozen_mask is not None:
            vector = np.where(self.frozen_mask, 0, vector)
        cdef double scale = 1
        if self.is_float32:  # a power of two brings the vector into range, and changes no bit
            scale = np.ldexp(1.0, np.frexp(max(vector.max(), -vector.min()))[1] - 1)
            vector = (vector / scale).astype(FLOAT32)
        cdef Runner runner = self.acquire_runner(
            c.CBP_OPERATION_HESSIAN_PRODUCT if is_exact else c.CBP_OPERATION_GAUSS_NEWTON_PRODUCT,
            penalty,
        )
        product = self.set_parameters(&runner.job.request, theta, loss_scale, True)
        runner.job.request.theta_tangent = get_address(vector, vector.nbytes)
        cdef double cost = self.net.run_job(runner, (self, theta, vector, product), self.n_threads)
        if cost != cost:
            product.fill(cost)
        elif scale != 1:
            with np.errstate(all="ignore"):
                product *= scale
        return product

    cdef int require_linearizable(self) except -1:
        if self.is_float32 or self.loss_function is not None:
            raise ValueError("expected a float64 problem without loss_function")
        return 0

    def evaluate_chord(self, theta, base_theta, double loss_scale, double penalty):
        """As `evaluate`, but the gradient uses the Jacobian at `base_theta`."""
        self.require_linearizable()
        cdef Runner runner = self.acquire_runner(
            c.CBP_OPERATION_CHORD if self.y_jacobian is None else c.CBP_OPERATION_DERIVATIVE_CHORD,
            penalty,
        )
        runner.job.request.base_theta = get_address(base_theta, 8 * self.net.param_count)
        gradient = self.set_parameters(&runner.job.request, theta, loss_scale, True)
        buffers = self, theta, base_theta, gradient
        return self.net.run_job(runner, buffers, self.n_threads), gradient

    cdef c.cbp_operation_id get_factors_operation(self) noexcept:
        if self.y_jacobian is None:
            return c.CBP_OPERATION_FACTORS
        return c.CBP_OPERATION_DERIVATIVE_FACTORS

    def count_factor_columns(self):
        cdef const c.cbp_kernel *kernel = get_kernel(False)
        return kernel.operations[self.get_factors_operation()].count_result_columns(&self.net.net)

    def compute_factors(self, theta, x_center, Py_ssize_t first_row, factors, normal_matrix=None):
        """Write the factors of ops/factors.h for the rows from `first_row` on.

        They fill all rows of `factors` but the last, which is padding. Their products are added to
        `normal_matrix`, if that is given.
        """
        self.require_linearizable()
        cdef Py_ssize_t row_count = len(factors) - 1, size = 0, layer
        if not 0 <= first_row < first_row + row_count <= self.x.row_count:
            raise ValueError(f"expected {row_count} rows from row {first_row} on")
        cdef Runner runner = self.acquire_runner(self.get_factors_operation(), 0)
        cdef c.cbp_request *request = &runner.job.request
        self.set_parameters(request, theta, 1, False)
        request.batch.first_row, request.batch.row_count = first_row, row_count
        request.x_center = <double *>get_address(x_center, 8 * self.net.sizes[0])
        request.result = get_address(
            factors, 8 * len(factors) * self.count_factor_columns(), PyBUF_WRITABLE
        )
        if normal_matrix is not None:
            if self.y_jacobian is not None:
                raise ValueError("expected no normal_matrix for a problem with y_jacobian")
            for layer in range(self.net.net.n_layers - 1):
                if self.frozen_mask is None or self.layer_states[layer] != c.CBP_FROZEN:
                    size += (<Py_ssize_t>self.net.sizes[layer] + 1) * self.net.sizes[layer + 1]
            request.normal_matrix = get_address(normal_matrix, 8 * size * size, PyBUF_WRITABLE)
        self.net.run_job(runner, (self, theta, x_center, factors, normal_matrix), self.n_threads)

    def run_epoch(
        self,
        theta,
        state,
        rule,
        double learning_rate,
        Py_ssize_t batch_size,
        const int64_t[::1] order,
        seed,
        double penalty,
    ):
        """Update `theta` and `state` in place, and return the batches' mean loss and penalty."""
        cdef Runner runner = self.acquire_runner(self.get_operation(True), penalty)
        cdef c.cbp_request *request = &runner.job.request
        cdef c.cbp_epoch epoch
        cdef const double[::1] dropout
        cdef const int64_t *rows = NULL
        cdef Py_ssize_t row_count = self.x.row_count if order is None else order.shape[0]
        if row_count < 1 or batch_size < 1:
            raise ValueError("an epoch needs at least one row, and a batch size of at least 1")
        if order is not None:
            check_order(order, self.x.row_count)
            rows = &order[0]
        set_update(&request.update, rule, learning_rate)
        if any(rule.dropout):
            dropout = np.array(rule.dropout, FLOAT64)
            if dropout.shape[0] != request.net.n_layers - 2:
                raise ValueError("expected one dropout rate per hidden layer")
            request.dropout = &dropout[0]
        c.cbp_init_epoch(&epoch, request, rows, row_count, batch_size, state.steps, seed)
        epoch.normalizes_per_batch = rule.normalizes_per_batch
        epoch.serial_step_seconds = self.serial_step_seconds.get(batch_size, INFINITY)
        runner.epoch = &epoch
        cdef LossCallback callback = None
        if self.loss_function is not None:
            callback = self.make_loss_callback(request.batch.row_count)
            request.loss_callback = &callback.callback

        cdef Py_ssize_t byte_count = self.net.param_count * (4 if self.is_float32 else 8)
        cdef bint is_adam = request.update.method == c.CBP_ADAM
        vectors = originals = [theta, *state.moments[: 1 + is_adam]]
        if c.cbp_is_long_epoch(&epoch) and byte_count <= c.CBP_MAX_ALIGNED_BYTES:
            vectors = [copy_aligned(vector) for vector in originals]
        request.theta = get_address(vectors[0], byte_count, PyBUF_WRITABLE)
        request.update.first_moment = get_address(vectors[1], byte_count, PyBUF_WRITABLE)
        if is_adam:
            request.update.second_moment = get_address(vectors[2], byte_count, PyBUF_WRITABLE)
        try:
            while c.cbp_has_segment(&epoch):
                runner.plan(self.n_threads)
                epoch.max_lost_seconds = governor.credit
                runner.run_team(c.cbp_plan_segment(&epoch, &runner.job.plan.schedule))
                state.steps = epoch.step_count
                runner.raise_signal_error()
                if callback is not None:
                    callback.raise_error()
                PyErr_CheckSignals()
        finally:
            if vectors is not originals:
                for original, vector in zip(originals, vectors):
                    original[:] = vector
        self.serial_step_seconds[batch_size] = epoch.serial_step_seconds
        self.net.idle_runners.append(runner)
        cdef double counted_rows = max(epoch.counted_rows, 1)
        return epoch.loss_sum / counted_rows, epoch.penalty_sum / counted_rows
