/* The orientation of each layer's matrices: which dimension lies in the vector lanes. */
#ifndef CBP_PLAN_ORIENTATION_H
#define CBP_PLAN_ORIENTATION_H

#include "../base/switches.h"
#include "schedule.h"

/* The weights that lead to one layer, and the layer's location in a tile and in a partial sum.
 * Offsets and strides count reals. */
typedef struct cbp_layer {
    cbp_int input_count, unit_count;
    cbp_int theta_offset; /* of the bias row, which `input_count` rows of weights follow */
    cbp_int first_unit;   /* the number of units in earlier layers, without the input layer */

    /* A tile holds the layer's matrices as [unit][row], which wastes no lanes on a narrow layer, or
     * with units in the lanes as [row][unit], which wastes none on few rows. */
    int units_in_lanes;
    cbp_int activation_offset, delta_offset, stride;
    /* What the backward pass reads: the stored derivatives, or else the activations. */
    cbp_int derivative_offset;

    /* Only for operations with tangents: those of z and of a, which are one matrix unless the
     * operation is of second order. */
    cbp_int z_tangent_offset, tangent_offset;
    /* Only for second-order operations: see nn/second_order.h. As for the derivatives, the
     * curvatures are either stored or follow from the activations. */
    cbp_int tangent_delta_offset, tangent_error_offset, curvature_term_offset, curvature_offset;

    /* A partial sum holds the bias row, then the weights as [input][unit], or with inputs in the
     * lanes as [unit][input]. */
    int inputs_in_lanes;
    cbp_int bias_sum_offset, weight_sum_offset, sum_stride;

    /* The weights stage takes the bias row as one block, then `block_inputs` rows at a time. */
    cbp_int first_block, block_inputs;

    /* The accumulation stage divides the weights into this grid of patches. */
    cbp_int first_patch, input_parts, unit_parts;
} cbp_layer;

/* Whether a dense layer's forward product is gemm/dot.h's. That changes the bits, so only the sizes
 * decide. */
CBP_INLINE int cbp_uses_dot_product(cbp_int input_count, cbp_int unit_count)
{
    return unit_count <= CBP_MAX_DOT_UNITS &&
           input_count >= CBP_DOT_INPUTS_PER_UNIT * (unit_count + 1);
}

/* Chooses the orientations with the fewest vector operations. `next_unit_count` is 0 for the last
 * layer. */
CBP_LOCAL void cbp_orient_layer(cbp_layer *layer, const cbp_request *request, cbp_int tile_rows,
                                int is_input_row_major, cbp_int next_unit_count)
{
    const cbp_int lane_count = request->lane_count;
    const double rows = (double)tile_rows, inputs = (double)layer->input_count,
                 units = (double)layer->unit_count;
    const double row_vectors = (double)cbp_ceil_div(tile_rows, lane_count);
    const double unit_vectors = (double)cbp_ceil_div(layer->unit_count, lane_count);
    const double input_vectors = (double)cbp_ceil_div(layer->input_count, lane_count);
    const double read_cost = unit_vectors > CBP_COLUMN_READ_VECTORS ? CBP_COLUMN_READ_COST : 1;

    /* With units in the lanes, the last layer's outputs are transposed there and back, and a narrow
     * next layer either transposes its inputs or wastes lanes. */
    const cbp_int wasted_lanes = cbp_uses_dot_product(layer->unit_count, next_unit_count)
                                     ? 0
                                     : cbp_round_up(next_unit_count, lane_count) - next_unit_count;
    const double share =
        cbp_has_flag(request, CBP_SUMS_GRADIENT) ? CBP_GRADIENT_TRANSPOSE_SHARE : 1;
    const double output_cost = next_unit_count
                                   ? share * (double)cbp_min(wasted_lanes, CBP_TRANSPOSE_COST)
                                   : 2 * CBP_TRANSPOSE_COST;

    const double discount = unit_vectors >= CBP_MIN_SKIPPING_VECTORS ? CBP_SKIPPING_DISCOUNT : 1;
    const double input_cost =
        is_input_row_major || tile_rows < CBP_MIN_ROWS_TO_PACK ? 1 : CBP_COLUMN_READ_COST;
    const double rows_in_lanes_cost =
        row_vectors *
        (inputs * (units * read_cost + (is_input_row_major ? CBP_TRANSPOSE_COST : 0)) +
         units * CBP_ELEMENTWISE_COST);
    const double units_in_lanes_cost =
        unit_vectors * (inputs * (rows + CBP_WEIGHT_READ_ROWS) * discount * input_cost +
                        rows * CBP_ELEMENTWISE_COST) +
        output_cost * units * row_vectors;
    layer->units_in_lanes = !cbp_uses_dot_product(layer->input_count, layer->unit_count) &&
                            cbp_resolve_choice(request->overrides.units_in_lanes,
                                               units_in_lanes_cost < rows_in_lanes_cost);

    layer->inputs_in_lanes = 0;
    if (!CBP_HAS_TRAINING || !request->operation->flags) return;

    /* The gradient's product, per row. With inputs in the lanes, its result is transposed once. */
    const double unit_major_cost =
        input_vectors * (units + (is_input_row_major ? 0 : CBP_TRANSPOSE_COST));
    const double input_major_cost =
        unit_vectors * (inputs + (layer->units_in_lanes ? 0 : CBP_TRANSPOSE_COST));
    const double result_cost = input_vectors * units * CBP_TRANSPOSE_COST;
    layer->inputs_in_lanes =
        cbp_resolve_choice(request->overrides.inputs_in_lanes,
                           rows * unit_major_cost + result_cost < rows * input_major_cost);
}

#endif
