/* The validation of a cbp_model, and its predictions. */
#ifndef CBP_API_MODEL_H
#define CBP_API_MODEL_H

#include "api.h"

CBP_INLINE cbp_type cbp_get_real_type(const cbp_model *model)
{
    return model->float_bits == 32 ? CBP_F32 : CBP_F64;
}

/* Checks the fields that determine the lengths of the arrays, in a time proportional to the number
 * of layers. */
CBP_LOCAL cbp_status cbp_check_model_shape(const cbp_model *model)
{
    if (!model) return CBP_ERROR_NULL;
    const cbp_status status = cbp_check_net(&model->net);
    if (status != CBP_OK) return status;
    if (model->float_bits != 32 && model->float_bits != 64) return CBP_ERROR_MODEL;
    if (!(model->float_bits == 32 ? CBP_HAS_F32 : CBP_HAS_F64)) return CBP_ERROR_FLOAT_WIDTH;
    if (!model->theta || !model->x_mean != !model->x_factor || !model->y_mean != !model->y_scale ||
        !model->encoding_columns != !model->encoding_table)
        return CBP_ERROR_NULL;
    if (model->n_inputs > CBP_MAX_WIDTH || model->n_inputs > CBP_MAX_PARAMS) return CBP_ERROR_LIMIT;

    const cbp_output_function function =
        cbp_get_kernel(CBP_ISA_BASE, CBP_F64)->loss_records[model->net.loss].output_function;
    const cbp_int unit_count = cbp_count_outputs(&model->net);
    const int is_binary =
        function == CBP_OUTPUT_SIGMOID && unit_count == 1 && !model->is_multilabel;
    if (model->n_members < 1 || model->n_inputs < 1 ||
        (!model->encoding_columns && model->n_inputs != model->net.sizes[0]) ||
        !(model->n_outputs == unit_count || (is_binary && model->n_outputs == 2)) ||
        (model->is_multilabel && function != CBP_OUTPUT_SIGMOID) ||
        (model->y_scale && cbp_is_classification(function)))
        return CBP_ERROR_MODEL;
    return CBP_OK;
}

/* Whether the encoding's columns are non-decreasing indices of inputs. */
CBP_LOCAL int cbp_has_valid_columns(const cbp_model *model)
{
    const int32_t *columns = model->encoding_columns;
    int is_invalid = columns[0] < 0 || columns[model->net.sizes[0] - 1] >= model->n_inputs;
    for (int j = 1; j < model->net.sizes[0]; j++) is_invalid |= columns[j] < columns[j - 1];
    return !is_invalid;
}

/* Whether `means` are finite and `scales` are finite and positive, or both are NULL. */
CBP_LOCAL int cbp_is_valid_scaling(const double *means, const double *scales, int count)
{
    for (int j = 0; means && j < count; j++)
        if (!(fabs(means[j]) <= DBL_MAX && scales[j] > 0 && scales[j] <= DBL_MAX)) return 0;
    return 1;
}

CBP_API cbp_status cbp_check_model(const cbp_model *model)
{
    const cbp_status status = cbp_check_model_shape(model);
    if (status != CBP_OK) return status;
    if (cbp_select_isa() < 0) return CBP_ERROR_ISA;
    const cbp_kernel *kernel = cbp_get_kernel((cbp_isa)cbp_select_isa(), cbp_get_real_type(model));
    const int64_t weight_count = cbp_count_params(&model->net) * model->n_members;
    const cbp_int n = model->net.sizes[0];
    if (weight_count > PTRDIFF_MAX / 8) return CBP_ERROR_LIMIT;
    if (!kernel->is_within(model->theta, (cbp_int)weight_count, -INFINITY, INFINITY))
        return CBP_ERROR_NOT_FINITE;
    if (!cbp_is_valid_scaling(model->x_mean, model->x_factor, model->n_inputs) ||
        !cbp_is_valid_scaling(model->y_mean, model->y_scale, model->n_outputs))
        return CBP_ERROR_SCALING;
    if (!model->encoding_columns) return CBP_OK;
    if (!cbp_has_valid_columns(model) ||
        !kernel->is_within(model->encoding_table, 4 * n, -INFINITY, INFINITY))
        return CBP_ERROR_ENCODING;
    for (cbp_int j = 0; j < n; j++)
        if (cbp_read_real(model->encoding_table, 2 * n + j, kernel->real_type) >
            cbp_read_real(model->encoding_table, 3 * n + j, kernel->real_type))
            return CBP_ERROR_ENCODING;
    return CBP_OK;
}

/* Starts the request for a model of valid shape. The request points to `encoding`. */
CBP_LOCAL cbp_status cbp_start_prediction(cbp_job *job, cbp_encoding *encoding,
                                          const cbp_model *model, const double *x, size_t rows,
                                          size_t x_stride, int n_threads)
{
    cbp_request *request = &job->request;
    const cbp_status status = cbp_start_job(job, CBP_OPERATION_PREDICTION, cbp_get_real_type(model),
                                            &model->net, rows, n_threads);
    if (status != CBP_OK) return status;
    if (x_stride < (size_t)model->n_inputs) return CBP_ERROR_STRIDE;
    if (x && !cbp_fits_in_memory(rows, x_stride, model->n_outputs)) return CBP_ERROR_ROWS;
    cbp_set_row_major(&request->x, x, CBP_F64, model->n_inputs, (cbp_int)x_stride);
    request->x.mean = model->x_mean;
    request->x.factor = model->x_factor;
    encoding->column_count = model->net.sizes[0];
    encoding->columns = model->encoding_columns;
    encoding->table = model->encoding_table;
    request->x.encoding = encoding->columns ? encoding : NULL;
    request->model = model;
    request->theta = model->theta;
    return CBP_OK;
}

CBP_API size_t cbp_predict_workspace_size(const cbp_model *model, size_t max_rows, int n_threads)
{
    cbp_job job;
    cbp_encoding encoding;
    if (cbp_check_model_shape(model) ||
        cbp_start_prediction(&job, &encoding, model, NULL, cbp_clamp_rows(max_rows),
                             (size_t)model->n_inputs, n_threads))
        return 0;
    return cbp_bound_job_workspace(&job);
}

CBP_API cbp_status cbp_predict(const cbp_model *model, const double *x, size_t rows,
                               size_t x_stride, double *outputs, void *workspace,
                               size_t workspace_size, int n_threads)
{
    cbp_job job;
    cbp_encoding encoding;
    double nonfinite_flag;
    cbp_status status = cbp_check_model_shape(model);
    if (status != CBP_OK || rows == 0) return status;
    if (!x || !outputs) return CBP_ERROR_NULL;
    if (model->encoding_columns && !cbp_has_valid_columns(model)) return CBP_ERROR_ENCODING;
    status = cbp_start_prediction(&job, &encoding, model, x, rows, x_stride, n_threads);
    if (status != CBP_OK) return status;
    job.request.result = outputs;
    return cbp_run_job(&job, workspace, workspace_size, &nonfinite_flag);
}

CBP_API int cbp_choose_class(const cbp_model *model, const double *outputs)
{
    int argmax = 0;
    if (!model || !outputs) return -1;
    double largest = outputs[0];
    for (int k = 1; k < model->n_outputs; k++) {
        argmax = outputs[k] > largest ? k : argmax;
        largest = outputs[k] > largest ? outputs[k] : largest;
    }
    return argmax;
}

CBP_API const char *cbp_get_string(const cbp_strings *strings, int index, size_t *length)
{
    size_t ignored;
    if (!length) length = &ignored;
    *length = 0;
    if (!strings || index < 0 || index >= strings->count) return NULL;
    if (!strings->offsets) {
        if (!strings->pointers || !strings->lengths) return NULL;
        *length = strings->lengths[index];
        return strings->pointers[index];
    }
    *length = strings->offsets[index + 1] - strings->offsets[index] - 1;
    return (const char *)strings->offsets + strings->offsets[index];
}

#endif
