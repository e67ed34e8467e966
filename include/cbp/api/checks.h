/* Validation of the C API's arguments, and the messages of its errors. */
#ifndef CBP_API_CHECKS_H
#define CBP_API_CHECKS_H

#include "../runtime/dispatch.h"

CBP_API const char *cbp_strerror(cbp_status status)
{
    switch (status) {
    case CBP_OK: return "success";
    case CBP_ERROR_NULL: return "a required pointer is NULL";
    case CBP_ERROR_SIZES: return "a network needs at least two layers, each of at least one unit";
    case CBP_ERROR_ACTIVATION: return "an activation is not one of cbp_activation's values";
    case CBP_ERROR_LOSS:
        return "the loss is unknown, its loss_parameter is out of range, or softmax has one output";
    case CBP_ERROR_LIMIT:
        return "the network exceeds CBP_MAX_LAYERS, CBP_MAX_WIDTH or CBP_MAX_PARAMS";
    case CBP_ERROR_ROWS: return "a cost needs at least one row, and the rows must fit in memory";
    case CBP_ERROR_STRIDE: return "x_stride is less than the number of inputs";
    case CBP_ERROR_THREADS: return "n_threads must be at least 1";
    case CBP_ERROR_WORKSPACE:
        return "the workspace is too small: see the cbp_*workspace_size functions";
    case CBP_ERROR_LABEL:
        return "labels must be from 0 to outputs - 1, for a logistic or softmax loss with two or "
               "more outputs";
    case CBP_ERROR_TARGET:
        return "exactly one of labels and targets is required, and targets must be finite and in "
               "the loss's range";
    case CBP_ERROR_WEIGHT: return "weights must be finite, not negative and not all zero";
    case CBP_ERROR_PENALTY: return "l2 and weight_decay must be finite and not negative";
    case CBP_ERROR_NOT_FINITE: return "an argument contains NaN or infinity, or a value overflowed";
    case CBP_ERROR_ISA:
        return "this CPU supports no instruction set that the CBP_NO_ switches and the environment "
               "variable CBP_ISA allow";
    case CBP_ERROR_OPTIMIZER: return "the optimizer is not one of cbp_optimizer's values";
    case CBP_ERROR_BATCH_SIZE: return "batch_size must be at least 1";
    case CBP_ERROR_LEARNING_RATE: return "learning_rate must be finite and not negative";
    case CBP_ERROR_DROPOUT: return "each dropout probability must be at least 0 and below 1";
    case CBP_ERROR_MOMENTUM:
        return "momentum must be in [0, 1), positive with nesterov, and 0 for Adam";
    case CBP_ERROR_ADAM:
        return "beta_1 and beta_2 must be in [0, 1), and epsilon finite and at least 1e-30";
    case CBP_ERROR_STATE: return "the training state is invalid: zero it before the first epoch";
    case CBP_ERROR_DIVERGED:
        return "training diverged: lower learning_rate, or scale the inputs and targets";
    case CBP_ERROR_MODEL:
        return "the model's float_bits, n_members, n_inputs, n_outputs, is_multilabel or y_scale "
               "is invalid for its network";
    case CBP_ERROR_FLOAT_WIDTH:
        return "CBP_NO_F32 or CBP_NO_F64 left the model's float width out of this build";
    case CBP_ERROR_SCALING:
        return "the model's means must be finite, and its scales finite and positive";
    case CBP_ERROR_ENCODING:
        return "the model's encoding needs non-decreasing columns below n_inputs, finite values "
               "and low <= high";
    case CBP_ERROR_SIGNATURE: return "the buffer does not hold a .cbp file";
    case CBP_ERROR_TRUNCATED: return "the .cbp file is truncated";
    case CBP_ERROR_CHECKSUM: return "the .cbp file is corrupt: its checksum does not match";
    case CBP_ERROR_VERSION: return "the .cbp file is in a newer format version: upgrade cbp";
    case CBP_ERROR_LAYOUT: return "the .cbp file's sections do not match its header";
    case CBP_ERROR_ALIGNMENT: return "the buffer of a .cbp file must be aligned to 8 bytes";
    case CBP_ERROR_PLATFORM:
        return "a .cbp file needs a little-endian CPU, a 32-bit int and a 64-bit double";
    }
    return "unknown status";
}

CBP_API cbp_status cbp_check_net(const cbp_net *net)
{
    const cbp_kernel *kernel =
        cbp_get_kernel(CBP_ISA_BASE, CBP_F64); /* all have the same records */
    if (!net || !net->sizes) return CBP_ERROR_NULL;
    if (net->n_layers < 2) return CBP_ERROR_SIZES;
    if (net->n_layers > CBP_MAX_LAYERS) return CBP_ERROR_LIMIT;
    if (net->n_layers > 2 && !net->activations) return CBP_ERROR_NULL;
    for (int l = 0; l < net->n_layers; l++) {
        if (net->sizes[l] < 1) return CBP_ERROR_SIZES;
        if (net->sizes[l] > CBP_MAX_WIDTH) return CBP_ERROR_LIMIT;
        if (l >= 2 && (unsigned)net->activations[l - 2] >= kernel->activation_count)
            return CBP_ERROR_ACTIVATION;
    }
    if (cbp_count_params(net) > CBP_MAX_PARAMS) return CBP_ERROR_LIMIT;
    if ((unsigned)net->loss >= kernel->loss_count) return CBP_ERROR_LOSS;
    const cbp_loss_record *loss = &kernel->loss_records[net->loss];
    const double parameter = net->loss_parameter;
    if (loss->output_function == CBP_OUTPUT_SOFTMAX && cbp_count_outputs(net) == 1)
        return CBP_ERROR_LOSS;
    if (loss->min_parameter < loss->max_parameter &&
        !(parameter > loss->min_parameter && parameter < loss->max_parameter))
        return CBP_ERROR_LOSS;
    return CBP_OK;
}

/* Fixed-length runs without a branch let compilers vectorize. */
CBP_LOCAL int cbp_are_labels_below(const int32_t *labels, cbp_int count, uint32_t limit)
{
    int is_out_of_range = 0;
    cbp_int i = 0;
    for (; i + 32 <= count; i += 32)
        for (int j = 0; j < 32; j++) is_out_of_range |= (uint32_t)labels[i + j] >= limit;
    for (; i < count; i++) is_out_of_range |= (uint32_t)labels[i] >= limit;
    return !is_out_of_range;
}

CBP_LOCAL cbp_status cbp_check_targets(const cbp_kernel *kernel, const cbp_net *net,
                                       cbp_int row_count, const int32_t *labels,
                                       const void *targets)
{
    const cbp_loss_record *loss = &kernel->loss_records[net->loss];
    const cbp_int output_count = cbp_count_outputs(net);
    if (!labels == !targets) return CBP_ERROR_TARGET;
    if (labels)
        return cbp_is_classification(loss->output_function) && output_count > 1 &&
                       cbp_are_labels_below(labels, row_count, (uint32_t)output_count)
                   ? CBP_OK
                   : CBP_ERROR_LABEL;
    return kernel->is_within(targets, row_count * output_count, loss->min_target, loss->max_target)
               ? CBP_OK
               : CBP_ERROR_TARGET;
}

CBP_INLINE double cbp_read_real(const void *values, cbp_int index, cbp_type real_type)
{
    return real_type == CBP_F32 ? ((const float *)values)[index] : ((const double *)values)[index];
}

/* The sum of `count` reals from index `first` on, in the order of numpy.sum: pairwise down to
 * blocks of 128, each with eight accumulators. */
CBP_LOCAL double cbp_sum_pairwise(const void *values, cbp_int first, cbp_int count,
                                  cbp_type real_type)
{
    const cbp_int half = count / 2 & -8;
    if (count > 128)
        return cbp_sum_pairwise(values, first, half, real_type) +
               cbp_sum_pairwise(values, first + half, count - half, real_type);
    double s[8] = {0};
    cbp_int i = 0;
    for (; i < (count & -8); i++) s[i & 7] += cbp_read_real(values, first + i, real_type);
    double total = ((s[0] + s[1]) + (s[2] + s[3])) + ((s[4] + s[5]) + (s[6] + s[7]));
    for (; i < count; i++) total += cbp_read_real(values, first + i, real_type);
    return total;
}

/* The sum of the row weights, or 0 if they are not valid. */
CBP_LOCAL double cbp_sum_weights(const cbp_kernel *kernel, const void *weights, cbp_int row_count)
{
    if (!kernel->is_within(weights, row_count, 0, DBL_MAX)) return 0;
    const double total = cbp_sum_pairwise(weights, 0, row_count, kernel->real_type);
    return total <= DBL_MAX && total >= DBL_MIN * (double)row_count ? total : 0;
}

#endif
