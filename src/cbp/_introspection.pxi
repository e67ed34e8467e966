# Access to the C core's plans, registries and vector functions, for tests. Included by _core.pyx.

cdef extern from "_math_functions.h":
    int cbp_apply_math(c.cbp_isa, c.cbp_type, const char *name, void *values, c.cbp_int count)


def apply_math(str name, const floating[:] values):
    """The kernel's vector function `name` of each value."""
    result = np.array(values)
    cdef floating[::1] view = result
    cdef c.cbp_type real_type = c.CBP_F32 if floating is float else c.CBP_F64
    if not cbp_apply_math(isa, real_type, name.encode(), &view[0], view.shape[0]):
        raise ValueError(f"unknown vector function {name!r}")
    return result


def list_activations():
    """In the order of cbp_activation: each name, and whether the tile stores the derivative."""
    cdef const c.cbp_kernel *kernel = get_kernel(False)
    return [
        (kernel.activation_records[i].name.decode(), kernel.activation_records[i].stores_derivative)
        for i in range(kernel.activation_count)
    ]


def list_losses():
    """In the order of cbp_loss: each name, and the range of the targets."""
    cdef const c.cbp_loss_record *records = get_kernel(False).loss_records
    return [
        (records[i].name.decode(), records[i].min_target, records[i].max_target)
        for i in range(get_kernel(False).loss_count)
    ]


cdef int to_choice(value) except -1:
    return c.CBP_AUTO if value is None else c.CBP_ALWAYS if value else c.CBP_NEVER


def set_overrides(
    *,
    parallelize=None,
    share_tile=None,
    split_layers=None,
    use_rounds=None,
    units_in_lanes=None,
    inputs_in_lanes=None,
    skip_zeros=None,
    shard_count=0,
    k_partition_count=0,
):
    """Force the planner's decisions for all later jobs of the process: see cbp_overrides."""
    overrides.parallelize = to_choice(parallelize)
    overrides.share_tile = to_choice(share_tile)
    overrides.split_layers = to_choice(split_layers)
    overrides.use_rounds = to_choice(use_rounds)
    overrides.units_in_lanes = to_choice(units_in_lanes)
    overrides.inputs_in_lanes = to_choice(inputs_in_lanes)
    overrides.skip_zeros = to_choice(skip_zeros)
    overrides.shard_count = shard_count
    overrides.k_partition_count = k_partition_count


def get_last_plan(Net net not None):
    """The plan of the network's last finished job."""
    cdef Runner runner = net.idle_runners[len(net.idle_runners) - 1]
    cdef const c.cbp_plan *plan = &runner.job.plan
    cdef const c.cbp_layer *layers = plan.layers
    indices = range(plan.layer_count)
    return {
        "operation": runner.job.request.operation.name.decode(),
        "worker_count": plan.schedule.worker_count,
        "shares_tile": plan.schedule.shares_tile,
        "splits_layers": plan.schedule.splits_layers,
        "flushes_sums": plan.schedule.flushes_sums,
        "uses_rounds": plan.schedule.uses_rounds,
        "round_count": plan.schedule.round_count,
        "shard_count": plan.schedule.shard_count,
        "k_partition_count": plan.schedule.k_partition_count,
        "tile_rows": plan.schedule.tile_rows,
        "reads_x_in_place": plan.reads_x_in_place,
        "units_in_lanes": [layers[i].units_in_lanes for i in indices],
        "inputs_in_lanes": [layers[i].inputs_in_lanes for i in indices],
        "stores_derivative": [
            layers[i].derivative_offset != layers[i].activation_offset for i in indices
        ],
    }
