# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True
# cython: initializedcheck=False, freethreading_compatible=True, auto_pickle=False
"""Passes arrays to the C core and starts its workers. Callers explain bad arguments to users."""

from cpython.buffer cimport (
    PyBUF_ANY_CONTIGUOUS,
    PyBUF_ND,
    PyBUF_RECORDS_RO,
    PyBUF_SIMPLE,
    PyBUF_WRITABLE,
    PyBuffer_Release,
    PyObject_GetBuffer,
)
from cpython.exc cimport PyErr_CheckSignals
from cython cimport final, floating
from cython.parallel cimport parallel, threadid
from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy, memset, strchr, strlen

from cbp cimport _internals as c

import sys

import numpy as np

from cbp import _threads

VERSION = c.CBP_VERSION.decode()
OPENMP = c.CBP_HAS_OPENMP
MAX_LAYERS, MAX_WIDTH, MAX_PARAMS = c.CBP_MAX_LAYERS, c.CBP_MAX_WIDTH, c.CBP_MAX_PARAMS
OUTPUTS, ACTIVATIONS = c.CBP_OPERATION_OUTPUTS, c.CBP_OPERATION_ACTIVATIONS
JACOBIAN, INPUT_HESSIAN = c.CBP_OPERATION_JACOBIAN, c.CBP_OPERATION_INPUT_HESSIAN
PARAMETER_JACOBIAN, VJP_BOTH = c.CBP_OPERATION_PARAMETER_JACOBIAN, c.CBP_OPERATION_VJP_BOTH
VJP_THETA, VJP_X, JVP = c.CBP_OPERATION_VJP_THETA, c.CBP_OPERATION_VJP_X, c.CBP_OPERATION_JVP
ISAS = tuple([c.cbp_get_isa_name(i).decode() for i in range(c.cbp_detect_isa(), -1, -1)])

cdef c.cbp_isa isa = c.cbp_detect_isa()
cdef c.cbp_overrides overrides  # all automatic, except in tests
cdef c.cbp_governor governor
c.cbp_init_governor(&governor)

cdef char OTHER_BYTE_ORDER = ord(">" if sys.byteorder == "little" else "<")
cdef object empty = np.empty, ndarray = np.ndarray
cdef object FLOAT32 = np.dtype(np.float32), FLOAT64 = np.dtype(np.float64)
cdef object INT32 = np.dtype(np.int32), INT64 = np.dtype(np.int64)


class ArgumentError(ValueError):
    """An argument of a prediction is invalid, or needs conversion."""


def get_isa():
    return c.cbp_get_isa_name(isa).decode()


def set_isa(name):
    global isa
    if name not in ISAS:
        raise ValueError(f"cannot use instruction set {name!r}: this CPU has {', '.join(ISAS)}")
    isa = len(ISAS) - 1 - ISAS.index(name)


cdef const c.cbp_kernel *get_kernel(bint is_float32) noexcept nogil:
    return c.cbp_get_kernel(isa, c.CBP_F32 if is_float32 else c.CBP_F64)


cpdef int get_default_thread_count(bint allow_cached=False) except -1:
    """The CPUs that this process may use, capped by OpenMP's settings."""
    cdef int count = min(_threads.count_usable_cpus(allow_cached), c.CBP_MAX_THREADS)
    if c.CBP_HAS_OPENMP:
        count = min(count, c.cbp_get_openmp_max_threads(), c.cbp_count_bound_cpus() or count)
    return count


include "_buffers.pxi"


@final
cdef class Runner:
    """A job, its memory and its team. One caller owns it at a time."""

    cdef c.cbp_job job
    cdef c.cbp_epoch *epoch  # if not NULL, the workers run its current segment
    cdef c.cbp_team team
    cdef long task_claims[c.CBP_MAX_TASKS]
    cdef unsigned char[::1] memory
    cdef size_t memory_size
    cdef bint uses_openmp
    cdef int caller_cpu
    cdef object signal_error  # what a signal handler raised
    cdef object buffers  # what the job points into: a pool thread may outlive an interrupted caller

    cdef size_t prepare(self) noexcept:
        cdef void *memory = &self.memory[0] if self.memory_size else NULL
        return c.cbp_prepare_job(&self.job, memory, self.memory_size)

    cdef int plan(self, n_threads) except -1:
        """Plan the job, for several workers if they are worthwhile, and allocate its memory."""
        cdef c.cbp_request *request = &self.job.request
        cdef bint is_step = self.epoch != NULL
        request.max_workers = 1
        cdef size_t size = self.prepare()
        cdef double cycles = self.job.plan.schedule.cycles
        if request.overrides.parallelize == c.CBP_ALWAYS or (
            cycles >= 2 * request.cycles_per_worker
            and c.cbp_should_parallelize(&governor, c.cbp_get_seconds(), cycles, is_step)
        ):
            self.caller_cpu = c.cbp_get_current_cpu()
            self.uses_openmp = c.CBP_HAS_OPENMP and not _threads.is_forked
            if n_threads is None:
                n_threads = get_default_thread_count(cycles < c.CBP_CACHED_CPU_COUNT_CYCLES)
            # The steps of an epoch need every worker, and the pool's threads may start late.
            if self.uses_openmp or not is_step:
                request.max_workers = min(n_threads, c.CBP_MAX_THREADS)
                if not self.uses_openmp:
                    request.cycles_per_worker = c.CBP_POOL_WORKER_CYCLES
                size = self.prepare()
        if size > self.memory_size:
            self.memory, self.memory_size = None, 0  # so that both blocks never exist at once
            self.memory = empty(size, np.uint8)
            self.memory_size = size
            self.prepare()
        return 0

    cdef void run_worker(self, int index, int team_size) noexcept nogil:
        if index:
            c.cbp_migrate_from_cpu(self.caller_cpu)
        if self.epoch:
            c.cbp_execute_segment(self.epoch, &self.job, &self.team, index, team_size)
        else:
            c.cbp_execute_job(&self.job, &self.team, index, team_size)

    def run_pool_worker(self, int index):
        with nogil:
            self.run_worker(index, self.job.plan.schedule.worker_count)

    cdef int run_team(self, int team_size) except -1:
        """Start the workers and wait for them, without the GIL."""
        c.cbp_init_team(&self.team)
        if self.job.plan.schedule.cycles > c.CBP_POLL_CYCLES:  # shorter jobs never take the GIL
            self.team.abort_callback = check_signals
            self.team.context = <void *>self
        self.team.get_seconds = c.cbp_get_seconds
        if team_size == 1 or (self.uses_openmp and not c.cbp_can_start_team(team_size)):
            with nogil:
                self.run_worker(0, 1)
            return 0

        cdef double start = c.cbp_get_seconds()
        if not self.epoch:
            memset(self.task_claims, 0, sizeof(self.task_claims))
            self.team.task_claims = self.task_claims
        if self.uses_openmp:
            with nogil, parallel(num_threads=team_size):
                self.run_worker(threadid(), c.cbp_get_team_size())
        else:
            try:
                _threads.run_in_pool(self.run_pool_worker, team_size)
            except BaseException:  # such as Ctrl-C, while some workers have started
                c.cbp_abort_team(&self.team)
                raise
        cdef double end = c.cbp_get_seconds(), serial_seconds = self.team.serial_seconds
        if 0 < serial_seconds < INFINITY and (
            self.epoch or self.job.plan.schedule.cycles <= c.CBP_SHORT_JOB_CYCLES
        ):
            c.cbp_update_backoff(&governor, end, end - start - serial_seconds)
        return 0

    cdef int raise_signal_error(self) except -1:
        if self.signal_error is not None:
            error, self.signal_error = self.signal_error, None
            raise error
        return 0


cdef int check_signals(void *runner) noexcept nogil:
    """The abort callback: runs Python's signal handlers, and aborts the job if one raises."""
    with gil:
        try:
            PyErr_CheckSignals()
        except BaseException as error:
            (<Runner>runner).signal_error = error
        return (<Runner>runner).signal_error is not None


@final
cdef class Net:
    """A network's architecture, and the runners of its finished jobs for later jobs to reuse."""

    cdef c.cbp_net net
    cdef const int[::1] sizes, activations
    cdef Py_ssize_t param_count
    cdef list idle_runners

    def __cinit__(self, sizes, activations, int loss, double loss_parameter):
        if len(sizes) != len(activations) + 2:
            raise ValueError("expected one activation per hidden layer")
        self.sizes = np.array(sizes, np.intc)
        self.activations = np.array([*activations, 0], np.intc)
        self.net.n_layers = len(sizes)
        self.net.sizes = &self.sizes[0]
        self.net.activations = <const c.cbp_activation *><const void *>&self.activations[0]
        self.net.loss = loss
        self.net.loss_parameter = loss_parameter
        self.param_count = c.cbp_n_params(&self.net)
        if self.param_count == 0:
            raise ValueError(c.cbp_strerror(c.cbp_check_net(&self.net)).decode())
        self.idle_runners = []

    cdef Runner acquire_runner(self, c.cbp_operation_id operation, Matrix x, bint is_float32):
        """A runner with the start of a request. It returns to `idle_runners` only on success."""
        cdef Runner runner
        x.require_shape(x.row_count, self.sizes[0])
        try:
            runner = self.idle_runners.pop()
        except IndexError:
            runner = Runner.__new__(Runner)
        c.cbp_init_job(&runner.job, get_kernel(is_float32), operation, &self.net)
        runner.epoch = NULL
        runner.job.request.x = x.source
        runner.job.request.batch.row_count = x.row_count
        runner.job.request.cycles_per_worker = c.CBP_AWAKE_WORKER_CYCLES
        runner.job.request.overrides = overrides
        return runner

    cdef double run_job(self, Runner runner, buffers, n_threads) except? -1:
        """Run the job, release its runner, and return its cost."""
        runner.buffers = buffers
        runner.plan(n_threads)
        runner.run_team(runner.job.plan.schedule.worker_count)
        runner.raise_signal_error()
        cdef double cost = c.cbp_sum_cost(&runner.job, &runner.team)
        runner.buffers = None
        self.idle_runners.append(runner)
        return cost


include "_predictor.pxi"
include "_products.pxi"
include "_loss_callback.pxi"
include "_problem.pxi"
include "_symmetric.pxi"
include "_introspection.pxi"
