/* The division of the normal matrix into patches: see ops/normal_matrix.h. It changes no bit. */
#ifndef CBP_PLAN_MATRIX_PATCHES_H
#define CBP_PLAN_MATRIX_PATCHES_H

#include "plan.h"

/* A range of the pairs (i, j), where i is one of counts[0] elements of one layer and j one of
 * counts[1] of another, with j varying faster. Within one layer, only pairs with i <= j exist. */
typedef struct cbp_pairs {
    cbp_int layer_indices[2], counts[2];
    cbp_range range;
} cbp_pairs;

/* Pairs of inputs, the bias included, by pairs of units, of the same two layers. */
typedef struct cbp_matrix_patch {
    cbp_pairs inputs, units;
} cbp_matrix_patch;

/* All pairs. The longer side varies faster, since it fills the vectors. */
CBP_LOCAL cbp_pairs cbp_make_pairs(cbp_int l, cbp_int l_count, cbp_int m, cbp_int m_count)
{
    const cbp_pairs pairs = {{l_count <= m_count ? l : m, l_count <= m_count ? m : l},
                             {cbp_min(l_count, m_count), cbp_max(l_count, m_count)},
                             {0, l == m ? l_count * (l_count + 1) / 2 : l_count * m_count}};
    return pairs;
}

CBP_INLINE cbp_int cbp_choose_patch_side(const cbp_plan *plan)
{
    const double task_count = CBP_MATRIX_TASKS_PER_WORKER * plan->schedule.worker_count;
    const double side = (double)plan->param_count * sqrt(CBP_NORMAL_MATRIX_SHARE / task_count);
    return cbp_round_up((cbp_int)fmax(CBP_MIN_PATCH_SIDE, fmin(side, CBP_MAX_PATCH_SIDE)),
                        CBP_GROUP_SIZE);
}

/* Sets `patch` to the one at `index` or, if that is negative, returns the number of patches. Frozen
 * layers have none. */
CBP_LOCAL cbp_int cbp_find_matrix_patch(const cbp_plan *plan, const cbp_request *request,
                                        cbp_int index, cbp_matrix_patch *patch)
{
    const cbp_layer *layers = plan->layers;
    const cbp_int side = cbp_choose_patch_side(plan);
    cbp_int count = 0;
    for (cbp_int l = 0; l < plan->layer_count; l++)
        for (cbp_int m = l; m < plan->layer_count; m++) {
            if (cbp_get_frozen_state(request, l) == CBP_FROZEN ||
                cbp_get_frozen_state(request, m) == CBP_FROZEN)
                continue;
            patch->inputs =
                cbp_make_pairs(l, layers[l].input_count + 1, m, layers[m].input_count + 1);
            patch->units = cbp_make_pairs(l, layers[l].unit_count, m, layers[m].unit_count);
            const cbp_int input_parts = cbp_ceil_div(patch->inputs.range.count, side),
                          unit_parts = cbp_ceil_div(patch->units.range.count, side),
                          position = index - count;
            count += input_parts * unit_parts;
            if (index < 0 || index >= count) continue;
            patch->inputs.range =
                cbp_divide_range(patch->inputs.range.count, position / unit_parts, input_parts);
            patch->units.range =
                cbp_divide_range(patch->units.range.count, position % unit_parts, unit_parts);
            return count;
        }
    return count;
}

#endif
