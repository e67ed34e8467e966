/* A cbp_model's predictions in the data's units, as rows x n_outputs doubles. */

/* Writes `row_count` rows of the request's float64 x, scaled in float64 and then rounded. Each row
 * of `destination` has room for whole vectors. */
CBP_KERNEL void K(scale_rows)(real *destination, cbp_int stride, const cbp_source *x,
                              cbp_int first_row, cbp_int row_count)
{
    typedef CBP_FLOAT64(vec) doubles;
    enum { width = sizeof(doubles) / sizeof(double) };
#if CBP_VECTOR_BYTES
    typedef real rounded __attribute__((vector_size(width * sizeof(real)), aligned(sizeof(real))));
#define CBP_STORE_ROUNDED(address, v) (*(rounded *)(address) = __builtin_convertvector(v, rounded))
#else
#define CBP_STORE_ROUNDED(address, v) (*(address) = (real)(v))
#endif
    const double *mean = x->mean, *factor = x->factor;
    const cbp_int last = (x->column_count - 1) & -(cbp_int)width,
                  tail_count = x->column_count - last;
    const doubles last_mean =
        mean ? CBP_FLOAT64(load_up_to)(mean + last, tail_count) : CBP_FLOAT64(splat)(0);
    const doubles last_factor =
        mean ? CBP_FLOAT64(load_up_to)(factor + last, tail_count) : CBP_FLOAT64(splat)(1);
    for (cbp_int i = 0; i < row_count; i++, destination += stride) {
        const double *row =
            (const double *)(const void *)(x->data + (first_row + i) * x->row_stride);
        for (cbp_int j = 0; mean && j < last; j += width)
            CBP_STORE_ROUNDED(destination + j,
                              (CBP_FLOAT64(load)(row + j) - CBP_FLOAT64(load)(mean + j)) *
                                  CBP_FLOAT64(load)(factor + j));
        for (cbp_int j = 0; !mean && j < last; j += width)
            CBP_STORE_ROUNDED(destination + j, CBP_FLOAT64(load)(row + j));
        CBP_STORE_ROUNDED(destination + last,
                          (CBP_FLOAT64(load_up_to)(row + last, tail_count) - last_mean) *
                              last_factor);
    }
#undef CBP_STORE_ROUNDED
}

/* Scales and encodes the tile's rows of x. Returns 0, or NaN if the encoding would clip a value
 * that is not finite. */
CBP_KERNEL_INLINE double K(load_model_inputs)(const K(tile) *tile)
{
    const cbp_source *x = &tile->request->x;
    const cbp_int stride = cbp_round_up(x->column_count, LANES);
    if (tile->plan->reads_x_in_place) return 0;
    if (!cbp_is_row_major(x)) { /* there is one input */
        const double *column = (const double *)(const void *)x->data;
        const double mean = x->mean ? *x->mean : 0, factor = x->mean ? *x->factor : 1;
        const cbp_int step = x->row_stride / (cbp_int)sizeof(double);
        real *values = K(get_x_buffer)(tile);
        for (cbp_int i = 0; i < tile->row_count; i++)
            values[i] = (real)((column[(tile->first_row + i) * step] - mean) * factor);
        return 0;
    }
    if (!x->encoding) {
        K(scale_rows)(K(get_x_buffer)(tile), tile->plan->tile.x_stride, x, tile->first_row,
                      tile->row_count);
        return 0;
    }
    real *scaled = K(get_row_buffer)(tile, K(staging_buffer), stride);
    for (cbp_int i = 1; i <= tile->row_count; i++)
        K(store)(scaled + i * stride - LANES, K(splat)(0));
    K(scale_rows)(scaled, stride, x, tile->first_row, tile->row_count);
    const cbp_batch batch = {NULL, 0, tile->row_count, 0};
    cbp_source source = *x;
    source.data = (const char *)scaled;
    source.row_stride = stride * (cbp_int)sizeof(real);
    K(encode_rows)(K(get_x_buffer)(tile), tile->plan->tile.x_stride, &source, &batch, 0,
                   tile->row_count);
    return K(check_finite)(scaled, tile->row_count * stride);
}

/* Sets the tile's logits to the mean of the members'. For a classifier, the [output][row] matrix
 * `z` keeps a copy. Returns 0, or NaN if a value is not finite. */
CBP_KERNEL_INLINE real K(average_logits)(const K(tile) *tile, real *z)
{
    const int member_count = tile->request->model->n_members;
    const cbp_int stride = tile->plan->tile.lane_stride, row_count = tile->row_count;
    const cbp_int end = K(get_output_layer)(tile)->unit_count * stride;
    real *logits = K(get_logits)(tile), nonfinite_flag = 0;
    const int needs_z = member_count > 1 || cbp_is_classification(K(get_output_function)(tile));
    K(tile) member = *tile;
    for (int m = 0; m < member_count; m++, member.theta += tile->plan->param_count) {
        nonfinite_flag += K(run_forward_pass)(&member);
        for (cbp_int i = 0; needs_z && i < row_count; i += LANES)
            for (cbp_int j = i; j < end; j += stride)
                K(store)(z + j, m ? K(load)(z + j) + K(load)(logits + j) : K(load)(logits + j));
    }
    for (cbp_int i = 0; member_count > 1 && i < row_count; i += LANES) {
        vec flag = K(splat)(0);
        for (cbp_int j = i; j < end; j += stride) {
            const vec mean = K(load)(z + j) / (real)member_count;
            K(store)(z + j, mean);
            K(store)(logits + j, mean);
            flag += mean * 0;
        }
        nonfinite_flag += K(sum_lanes)(K(select)(K(get_row_mask)(tile, i), flag, K(splat)(0)));
    }
    return nonfinite_flag;
}

/* For one vector of rows of a classifier's h, bit i is set if rounding may have changed the
 * decision of row i: a probability is close to 0.5 or, if `compares_outputs`, to the largest. */
CBP_KERNEL_INLINE unsigned K(find_ties)(const real *h, cbp_int count, cbp_int stride,
                                        int compares_outputs)
{
    const real margin = (real)(8 * (CBP_BITS == 32 ? FLT_EPSILON : DBL_EPSILON));
    const real smallest = (real)(CBP_BITS == 32 ? FLT_MIN : DBL_MIN);
    const vec center = compares_outputs ? K(find_max_logit)(h, count, stride) : K(splat)(0.5);
    const vec radius = center * margin + smallest;
    vec tie_count = K(splat)((real)-compares_outputs);
    for (cbp_int k = 0; k < count; k++)
        tie_count += K(select)(K(less)(K(abs)(K(load)(h + k * stride) - center), radius),
                               K(splat)(1), K(splat)(0));
    return K(get_nonzero_mask)(tie_count);
}

/* Changes one row of probabilities by a rounding error, so that they give the same decision as its
 * `count` logits, which are `stride` apart. */
CBP_KERNEL void K(break_ties)(const cbp_model *model, const real *z, cbp_int count, cbp_int stride,
                              double *outputs)
{
    if (model->is_multilabel) {
        for (cbp_int k = 0; k < count; k++)
            if (z[k * stride] > 0 && outputs[k] <= 0.5) outputs[k] = 0.5 + DBL_EPSILON;
        return;
    }
    cbp_int argmax = count == 1 && z[0] > 0;
    for (cbp_int k = 1; k < count; k++) argmax = z[k * stride] > z[argmax * stride] ? k : argmax;
    if (outputs[argmax] < DBL_MIN) outputs[argmax] = DBL_MIN;
    for (cbp_int k = 0; k < model->n_outputs; k++)
        if (k != argmax && outputs[k] >= outputs[argmax])
            outputs[k] = outputs[argmax] * (1 - DBL_EPSILON);
}

/* values = values .* scales + means, with one scale and mean for all if `is_column`. */
CBP_KERNEL_INLINE void K(unscale)(double *values, cbp_int count, const double *scales,
                                  const double *means, const int is_column)
{
    typedef CBP_FLOAT64(vec) doubles;
    for (cbp_int i = 0; i < count; i += (cbp_int)(sizeof(doubles) / sizeof(double))) {
        const cbp_int n = count - i;
        const doubles scale =
            is_column ? CBP_FLOAT64(splat)(*scales) : CBP_FLOAT64(load_up_to)(scales + i, n);
        const doubles mean =
            is_column ? CBP_FLOAT64(splat)(*means) : CBP_FLOAT64(load_up_to)(means + i, n);
        CBP_FLOAT64(store_up_to)(values + i, CBP_FLOAT64(load_up_to)(values + i, n) * scale + mean,
                                 n);
    }
}

/* K(write_predictions) by whole vectors. */
CBP_KERNEL_INLINE void K(transpose_predictions)(const K(tile) *tile, double *outputs)
{
    const cbp_int n = tile->request->model->n_outputs, row_count = tile->row_count;
    const double *means = tile->request->model->y_mean, *scales = tile->request->model->y_scale;
    real *h = CBP_BITS == 64 ? (real *)(void *)outputs : K(get_row_buffer)(tile, K(row_buffer), n);
    K(copy_matrix)(h, n, K(view_logits)(tile), row_count, n, 0, NULL);
    if (CBP_BITS == 32) CBP_FLOAT64(convert)(outputs, h, sizeof(real), row_count * n, CBP_F32);
    if (scales && n == 1) K(unscale)(outputs, row_count, scales, means, 1);
    for (cbp_int i = 0; scales && n > 1 && i < row_count; i++)
        K(unscale)(outputs + i * n, n, scales, means, 0);
}

/* Converts the tile's h, which has replaced its logits, to rows of predictions. */
CBP_KERNEL_INLINE void K(write_predictions)(const K(tile) *tile, double *outputs)
{
    const cbp_model *model = tile->request->model;
    const cbp_int n = model->n_outputs, row_count = tile->row_count;
    const real *h = K(get_logits)(tile);
    if (n > K(get_output_layer)(tile)->unit_count) {
        for (cbp_int i = 0; i < row_count; i++)
            outputs[2 * i] = 1 - h[i], outputs[2 * i + 1] = h[i];
    } else if (n >= CBP_MIN_TRANSPOSED_PREDICTIONS ||
               (row_count >= CBP_MIN_TRANSPOSED_PREDICTIONS && (n == 1 || !model->y_scale))) {
        K(transpose_predictions)(tile, outputs);
    } else {
        for (cbp_int k = 0; k < n; k++, h += tile->plan->tile.lane_stride) {
            const double scale = model->y_scale ? model->y_scale[k] : 1,
                         mean = model->y_scale ? model->y_mean[k] : 0;
            for (cbp_int i = 0; i < row_count; i++) outputs[i * n + k] = h[i] * scale + mean;
        }
    }
}

/* Makes a classifier's rows of `outputs` give the decisions of the [output][row] logits `z`. */
CBP_KERNEL_INLINE void K(resolve_ties)(const K(tile) *tile, const real *z, double *outputs)
{
    const cbp_model *model = tile->request->model;
    const cbp_int count = K(get_output_layer)(tile)->unit_count, n = model->n_outputs;
    const cbp_int stride = tile->plan->tile.lane_stride, row_count = tile->row_count;
    if (n == 1 && !model->is_multilabel) { /* there is only one class */
        for (cbp_int i = 0; i < row_count; i++) outputs[i] = 1;
        return;
    }
    for (cbp_int first = 0; first < row_count; first += LANES) {
        unsigned ties = K(find_ties)(K(get_logits)(tile) + first, count, stride,
                                     count > 1 && !model->is_multilabel);
        for (cbp_int i = first; ties && i < row_count; i++, ties >>= 1)
            if (ties & 1) K(break_ties)(model, z + i, count, stride, outputs + i * n);
    }
}

CBP_KERNEL double K(process_prediction_tile)(void *task)
{
    const K(tile) *tile = &((K(task) *)task)->tile;
    const cbp_model *model = tile->request->model;
    real *z = K(get_buffer)(tile, K(output_buffer));
    double *outputs = (double *)tile->request->result + tile->first_row * model->n_outputs;
    double nonfinite_flag = K(load_model_inputs)(tile);
    nonfinite_flag += K(average_logits)(tile, z);
    nonfinite_flag += K(convert_logits)(tile, K(get_logits)(tile));
    K(write_predictions)(tile, outputs);
    if (cbp_is_classification(K(get_output_function)(tile))) K(resolve_ties)(tile, z, outputs);
    if (model->y_scale)
        nonfinite_flag += CBP_FLOAT64(check_finite)(outputs, tile->row_count * model->n_outputs);
    return nonfinite_flag;
}

CBP_KERNEL void K(size_prediction_buffers)(cbp_int sizes[CBP_MAX_OPERATION_BUFFERS],
                                           const cbp_request *request, cbp_int row_count,
                                           cbp_int lane_stride)
{
    sizes[K(output_buffer)] = cbp_count_outputs(&request->net) * lane_stride;
    if (CBP_BITS == 32) sizes[K(row_buffer)] = row_count * request->model->n_outputs;
    if (request->x.encoding)
        sizes[K(staging_buffer)] = row_count * cbp_round_up(request->x.column_count, LANES);
}

static const cbp_operation K(prediction_operation) = {"prediction",
                                                      0,
                                                      K(count_forward_passes),
                                                      NULL,
                                                      K(size_prediction_buffers),
                                                      K(process_prediction_tile),
                                                      NULL,
                                                      NULL};
