/* What the planner and the argument checks know about an activation, a loss and an operation. */
#ifndef CBP_PLAN_DESCRIPTORS_H
#define CBP_PLAN_DESCRIPTORS_H

#include "../../cbp.h"
#include "../base/types.h"

/* nn/activations.h has one of these for each cbp_activation, in order. */
typedef struct cbp_activation_record {
    const char *name;
    int stores_derivative; /* g'(z) does not follow from g(z), so the forward pass stores it */
    int is_rectifier;      /* selects the range of the initial weights */
} cbp_activation_record;

/* The function from the logits z to the outputs h. */
typedef enum cbp_output_function {
    CBP_OUTPUT_IDENTITY,
    CBP_OUTPUT_SIGMOID,
    CBP_OUTPUT_SOFTMAX,
    CBP_OUTPUT_EXP
} cbp_output_function;

CBP_INLINE int cbp_is_classification(cbp_output_function function)
{
    return function == CBP_OUTPUT_SIGMOID || function == CBP_OUTPUT_SOFTMAX;
}

/* nn/losses.h has one of these for each cbp_loss, in order. */
typedef struct cbp_loss_record {
    const char *name;
    cbp_output_function output_function;
    double min_target, max_target;       /* inclusive */
    double min_parameter, max_parameter; /* exclusive; equal if the loss has no parameter */
} cbp_loss_record;

enum { CBP_MAX_OPERATION_BUFFERS = 10 };

struct cbp_request;

/* Consecutive rows of one layer's weights: the unit of work of the weights stage. */
typedef struct cbp_block {
    cbp_int layer_index;
    cbp_int first_input, input_count; /* input -1 is the bias, which is a block of its own */
    cbp_int offset, size;             /* in theta */
} cbp_block;

/* A rectangle of one layer's weights: part of a grid that divides its inputs and its units. The
 * patches with input_part 0 include the biases. */
typedef struct cbp_patch {
    cbp_int layer_index;
    cbp_int input_part, input_parts, unit_part, unit_parts;
} cbp_patch;

/* One computation over a batch of rows. Each file in ops/ defines its own. The `task` arguments are
 * the instance's K(task). */
typedef struct cbp_operation {
    const char *name;
    int flags; /* of those below */

    /* The cost of one row, in forward passes. */
    double (*count_passes)(const cbp_net *net);
    /* Reals of the result for each row. NULL if the result is not a matrix of rows. */
    cbp_int (*count_result_columns)(const cbp_net *net);
    /* Sets the sizes, in reals, of the operation's own buffers in a tile of `row_count` rows whose
     * [unit][row] matrices have `lane_stride`. May be NULL. */
    void (*size_buffers)(cbp_int sizes[CBP_MAX_OPERATION_BUFFERS],
                         const struct cbp_request *request, cbp_int row_count, cbp_int lane_stride);
    /* Processes the task's current tile. Returns its loss or 0, or NaN if a value is not finite. */
    double (*process_tile)(void *task);
    /* Adds the task's current tile to one patch of its shard's partial sum. With shards,
     * process_tile does that for every layer; in rounds, the accumulation stage does. May be NULL.
     */
    void (*accumulate_patch)(void *task, const cbp_patch *patch);
    /* Completes one block of the result, after all tiles. May be NULL. */
    void (*finish_block)(void *task, const cbp_block *block);
} cbp_operation;

enum {
    /* Sums a loss over the rows and the penalty over the weights. Subnormals are flushed to zero.
     */
    CBP_COMPUTES_COST = 1,
    /* Needs a delta, and any stored derivative, for each hidden layer. */
    CBP_BACKPROPAGATES = 2,
    /* Sums a vector like theta over the rows, so it needs partial sums and block buffers. */
    CBP_SUMS_GRADIENT = 4,
    /* Runs its own backward passes as far as the inputs, so its layers cannot be split into phases,
     * and a tile holds a dense row of inputs even if X is sparse. */
    CBP_DIFFERENTIATES_INPUTS = 8,
    /* Needs a tangent for each layer. Its layers cannot be split into phases. */
    CBP_PROPAGATES_TANGENTS = 16,
    /* Also backpropagates through the tangents: see nn/second_order.h. */
    CBP_SECOND_ORDER = 32,
    /* Adds to the partial sum several times in each tile, so one worker must own the tile. */
    CBP_NEEDS_PRIVATE_TILES = 64
};

#endif
