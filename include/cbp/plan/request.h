/* A request: what to compute, on which data. It is constant while a job runs. */
#ifndef CBP_PLAN_REQUEST_H
#define CBP_PLAN_REQUEST_H

#include "../base/source.h"
#include "descriptors.h"

typedef enum cbp_method { CBP_NO_UPDATE, CBP_MOMENTUM, CBP_NESTEROV, CBP_ADAM } cbp_method;

/* An optimizer step, which changes theta in place instead of writing the gradient. */
typedef struct cbp_update {
    cbp_method method;
    void *first_moment, *second_moment; /* like theta; SGD keeps its velocity in the first */
    double learning_rate;               /* with Adam's bias correction */
    double decay;                       /* the fraction by which weights shrink */
    double beta_1, beta_2;              /* beta_1 is also the momentum */
    double epsilon;
} cbp_update;

/* A loss that the caller computes, between the forward and the backward pass of the whole batch. */
typedef struct cbp_loss_callback {
    /* Runs on the calling thread. It replaces each h in `values` with d loss / dh, and fills
     * `losses`. A non-zero result aborts the job. */
    int (*function)(void *context, const cbp_batch *batch);
    void *context;
    void *values;   /* reals: batch rows x outputs */
    double *losses; /* one per batch row, unweighted */
} cbp_loss_callback;

typedef enum cbp_frozen_state { CBP_TRAINABLE, CBP_PARTLY_FROZEN, CBP_FROZEN } cbp_frozen_state;

/* Weights that have a gradient of 0 and are never updated. */
typedef struct cbp_frozen {
    const unsigned char *mask;         /* like theta; NULL if no weight is frozen */
    const unsigned char *layer_states; /* a cbp_frozen_state for each layer */
    cbp_int first_trainable_layer;     /* the backward pass ends here */
} cbp_frozen;

/* Forces the planner's decisions, for tests and experiments. Zero leaves a decision automatic, and
 * so does a value that the request cannot support. */
typedef struct cbp_overrides {
    cbp_choice parallelize; /* CBP_ALWAYS uses max_workers however small the job is */
    cbp_choice share_tile, split_layers, use_rounds;
    cbp_choice units_in_lanes, inputs_in_lanes; /* for every layer */
    cbp_choice skip_zeros;
    cbp_int shard_count, k_partition_count;
} cbp_overrides;

/* Asks for a workspace size that covers every plan of this kind with no more rows or workers. */
typedef enum cbp_bound {
    CBP_BOUND_NONE,
    CBP_BOUND_SHARDS,
    CBP_BOUND_SHARED_TILE,
    CBP_BOUND_ROUNDS
} cbp_bound;

typedef struct cbp_request {
    /* From the kernel instance that will run the job. */
    const cbp_operation *operation;
    const cbp_activation_record *activation_records;
    cbp_type real_type;
    cbp_int lane_count;

    cbp_net net;
    const void *theta;
    int has_float64_parameters; /* theta and the gradient are float64, whatever real_type is */
    cbp_source x, y, weight;
    int y_is_labels;            /* y is one column of class indices */
    cbp_batch batch;            /* a plan also serves any other batch with no more rows */
    double loss_scale, penalty; /* cost = loss_scale * sum of losses + penalty / 2 * sum of w^2 */
    void *result;               /* the gradient, or a contiguous matrix with one row per example */
    cbp_update update;
    const double *dropout; /* the drop probability of each hidden layer, or NULL */
    uint64_t dropout_key;
    cbp_frozen frozen;

    /* Each of these may be NULL. */
    const cbp_source *target_weight;        /* multiplies each output's term of the loss */
    const cbp_loss_callback *loss_callback; /* replaces net.loss and y */
    const cbp_source *y_jacobian;           /* outputs x inputs in each row, unscaled, or NaN */
    const double *jacobian_weights;         /* outputs x inputs */
    const void *theta_tangent;              /* reals, like theta */
    const void *base_theta;      /* reals: the weights at which ops/chord.h takes the Jacobian */
    void *input_result;          /* the second result of the VJP by both theta and x */
    const double *x_center;      /* ops/factors.h subtracts it from the scaled inputs */
    void *normal_matrix;         /* reals: the matrix stage adds the factors' products to it */
    const cbp_source *x_tangent; /* dense, like x */
    /* For ops/prediction.h, which loads x once for all members, so its layers are never split. */
    const cbp_model *model;

    int max_workers;
    double cycles_per_worker; /* the minimum work that justifies one more worker */
    cbp_bound bound;
    cbp_overrides overrides;
} cbp_request;

CBP_INLINE int cbp_has_flag(const cbp_request *request, int flag)
{
    return (request->operation->flags & flag) != 0;
}

CBP_LOCAL cbp_int cbp_count_outputs(const cbp_net *net) { return net->sizes[net->n_layers - 1]; }

/* The columns of y in a tile. Class indices become one-hot rows if the outputs have weights. */
CBP_INLINE cbp_int cbp_count_target_columns(const cbp_request *request)
{
    return request->y_is_labels && !request->target_weight ? 1 : cbp_count_outputs(&request->net);
}

CBP_INLINE int cbp_needs_private_tiles(const cbp_request *request)
{
    return cbp_has_flag(request, CBP_NEEDS_PRIVATE_TILES) || request->loss_callback;
}

CBP_INLINE cbp_frozen_state cbp_get_frozen_state(const cbp_request *request, cbp_int l)
{
    return request->frozen.mask ? (cbp_frozen_state)request->frozen.layer_states[l] : CBP_TRAINABLE;
}

/* The units of all layers but the input layer. */
CBP_LOCAL cbp_int cbp_count_units(const cbp_net *net)
{
    cbp_int count = 0;
    for (int l = 1; l < net->n_layers; l++) count += net->sizes[l];
    return count;
}

CBP_LOCAL int64_t cbp_count_params(const cbp_net *net)
{
    int64_t count = 0;
    for (int l = 1; l < net->n_layers; l++)
        count += ((int64_t)net->sizes[l - 1] + 1) * net->sizes[l];
    return count;
}

/* Whether layer l, the one that Theta_(l+1) leads to, needs a buffer for its derivatives. */
CBP_INLINE int cbp_needs_derivative_buffer(const cbp_request *request, cbp_int l)
{
    return cbp_has_flag(request, CBP_BACKPROPAGATES) && l < request->net.n_layers - 2 &&
           request->activation_records[request->net.activations[l]].stores_derivative;
}

#endif
