/* cbp_load_model on valid and damaged files, and cbp_predict against a row-by-row reference. */
#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "model_writer.h"
#include "problem.h"

enum { MAX_WIDTH = 40 };
static const cbp_activation activations[] = {CBP_TANH, CBP_SILU};
static const int regressor_sizes[] = {5, 4, 2};
/* This has every section but the labels. */
static const model_shape regressor = {
    {3, regressor_sizes, activations, CBP_HUBER, 0.5}, 64, 2, 3, 0, 1, 1};
static char workspace[1 << 20];

static double read_real(const cbp_model *model, const void *values, size_t index)
{
    return model->float_bits == 32 ? ((const float *)values)[index]
                                   : ((const double *)values)[index];
}

/* Adds one member's logits to `z`, in float64. */
static void add_member_logits(const cbp_model *model, int member, const double *inputs, double *z)
{
    static double theta[2 * MAX_WIDTH * MAX_WIDTH];
    double logits[MAX_WIDTH];
    cbp_net net = model->net;
    const size_t param_count = cbp_n_params(&net);
    net.loss = CBP_SQUARED_ERROR;
    for (size_t i = 0; i < param_count; i++)
        theta[i] = read_real(model, model->theta, (size_t)member * param_count + i);
    CHECK_OK(
        cbp_forward_f64(&net, theta, inputs, 1, MAX_WIDTH, logits, workspace, sizeof workspace, 1));
    for (int k = 0; k < net.sizes[net.n_layers - 1]; k++) z[k] += logits[k] / model->n_members;
}

static void compute_reference_prediction(const cbp_model *model, const double *x, double *outputs)
{
    const size_t width = (size_t)model->net.sizes[0];
    const int unit_count = model->net.sizes[model->net.n_layers - 1];
    const cbp_loss loss = model->net.loss;
    double inputs[MAX_WIDTH], z[MAX_WIDTH] = {0}, exp_sum = 0;
    for (size_t j = 0; j < width; j++) {
        const size_t column = model->encoding_columns ? (size_t)model->encoding_columns[j] : j;
        double table[4];
        inputs[j] = x[column];
        if (model->x_mean)
            inputs[j] = (x[column] - model->x_mean[column]) * model->x_factor[column];
        if (!model->encoding_columns) continue;
        for (size_t i = 0; i < 4; i++)
            table[i] = read_real(model, model->encoding_table, i * width + j);
        inputs[j] = fmin(fmax((inputs[j] - table[0]) * table[1], table[2]), table[3]);
    }
    for (int member = 0; member < model->n_members; member++)
        add_member_logits(model, member, inputs, z);
    for (int k = 0; k < unit_count; k++) exp_sum += exp(z[k]);
    for (int k = 0; k < unit_count; k++) {
        const double h = loss == CBP_LOGISTIC  ? 1 / (1 + exp(-z[k]))
                         : loss == CBP_SOFTMAX ? exp(z[k]) / exp_sum
                         : loss == CBP_POISSON ? exp(z[k])
                                               : z[k];
        outputs[k] = model->y_scale ? h * model->y_scale[k] + model->y_mean[k] : h;
    }
    if (model->n_outputs > unit_count) outputs[1] = outputs[0], outputs[0] = 1 - outputs[0];
}

/* Returns guarded predictions, from a workspace of exactly the size that cbp requires. */
static double *predict_guarded(const cbp_model *model, const double *x, size_t row_count,
                               size_t x_stride, int n_threads)
{
    const size_t size = cbp_predict_workspace_size(model, row_count, n_threads);
    void *memory = allocate_guarded(size, GUARD_AFTER);
    double *outputs = allocate_guarded(row_count * (size_t)model->n_outputs * 8, GUARD_AFTER);
    CHECK_OK(cbp_predict(model, x, row_count, x_stride, outputs, memory, size, n_threads));
    free_guarded(memory);
    return outputs;
}

static void test_predictions(const model_shape *shape, size_t row_count)
{
    const model_file file = write_model_file(shape);
    void *buffer = memcpy(allocate_guarded(file.size, GUARD_AFTER), file.bytes, file.size);
    cbp_model model;
    free(file.bytes);
    const cbp_status status = cbp_load_model(&model, buffer, file.size);
    CHECK_OK(status);
    if (status != CBP_OK) return;

    /* A NaN follows each row but the last. */
    const size_t stride = (size_t)model.n_inputs + 1, n = (size_t)model.n_outputs;
    double *x = allocate_guarded((row_count * stride - 1) * sizeof *x, GUARD_AFTER);
    for (size_t i = 0; i < row_count * stride; i++)
        if ((i + 1) % stride) x[i] = (double)(i * 37 % 101) / 50 - 1;
    double *outputs = predict_guarded(&model, x, row_count, stride, 1);
    double *threaded = predict_guarded(&model, x, row_count, stride, 3);
    CHECK(memcmp(outputs, threaded, row_count * n * sizeof *outputs) == 0);
    for (size_t i = row_count - 1; i < row_count; i -= 1 + row_count / 7) {
        double expected[MAX_WIDTH];
        compute_reference_prediction(&model, x + i * stride, expected);
        for (size_t k = 0; k < n; k++)
            CHECK_NEAR(outputs[i * n + k], expected[k],
                       (1 + fabs(expected[k])) * (model.float_bits == 32 ? 1e-4 : 1e-12));
    }
    x[row_count * stride - 2] = INFINITY;
    CHECK_STATUS(cbp_predict(&model, x, row_count, stride, outputs, workspace, sizeof workspace, 1),
                 CBP_ERROR_NOT_FINITE);
    void *buffers[] = {buffer, x, outputs, threaded};
    for (size_t i = 0; i < ARRAY_LENGTH(buffers); i++) free_guarded(buffers[i]);
}

static void test_all_predictions(void)
{
    const int sizes[][4] = {{1, 3, 2, 1}, {7, 9, 5, 3}, {35, 17, 6, 21}};
    const cbp_loss losses[] = {CBP_LOGISTIC, CBP_SOFTMAX, CBP_SQUARED_ERROR, CBP_POISSON};
    const size_t row_counts[] = {1, 19, 1, 40, 401};
    for (int c = 0; c < 3 * 4 * 2 * 2; c++) {
        const int variant = c * 7 / 3, has_encoding = c / 24;
        const model_shape shape = {{4, sizes[c % 3], activations, losses[c / 3 % 4], 0},
                                   c / 12 % 2 ? 32 : 64,
                                   1 + variant % 3,
                                   has_encoding * (1 + variant % 11),
                                   c / 3 % 4 == 0 && variant % 8 < 3,
                                   variant % 4 > 0,
                                   variant % 2};
        set_description("model %d", c);
        if (cbp_check_net(&shape.net) == CBP_OK) test_predictions(&shape, row_counts[c % 5]);
    }
}

static void test_damaged_files(void)
{
    const model_file file = write_model_file(&regressor);
    unsigned char *end = (unsigned char *)allocate_guarded(file.size, GUARD_AFTER) + file.size;
    cbp_model model = {0};
    set_description("truncation");
    for (size_t size = 0; size < file.size; size++)
        CHECK_STATUS(cbp_load_model(&model, memcpy(end - size, file.bytes, size), size),
                     CBP_ERROR_TRUNCATED);
    unsigned char *bytes = memcpy(end - file.size, file.bytes, file.size);
    for (size_t i = 0; i < file.size; i++) {
        set_description("flipped bit in byte %d", (int)i);
        bytes[i] ^= (unsigned char)(1 << i % 8);
        const cbp_status status = cbp_load_model(&model, bytes, file.size);
        const int is_size = i >= SIZE_OFFSET && i < SIZE_OFFSET + 8;
        CHECK(status == (i < 8 ? CBP_ERROR_SIGNATURE : CBP_ERROR_CHECKSUM) ||
              (is_size && status == CBP_ERROR_TRUNCATED));
        bytes[i] = file.bytes[i];
    }
    CHECK(model.theta == NULL);

    set_description("buffers");
    unsigned char *padded = allocate_guarded(file.size + 16, GUARD_BEFORE);
    for (size_t shift = 0; shift <= 8; shift++)
        CHECK_STATUS(
            cbp_load_model(&model, memcpy(padded + shift, bytes, file.size), file.size + 5),
            shift % 8 ? CBP_ERROR_ALIGNMENT : CBP_OK);
    CHECK_STATUS(cbp_load_model(NULL, bytes, file.size), CBP_ERROR_NULL);
    CHECK_STATUS(cbp_load_model(&model, NULL, file.size), CBP_ERROR_NULL);
    free_guarded(padded);
    free_guarded(bytes);
    free(file.bytes);
}

/* Files with a correct checksum and one wrong 32-bit word. */
static void test_invalid_fields(void)
{
    const model_file file = write_model_file(&regressor);
    const size_t *offsets = file.offsets;
    /* The high words of doubles. */
    const uint32_t nan = 0x7FF80000, infinity = 0x7FF00000, negative = 0xBFF00000, big = 0x40590000;
    const struct {
        size_t offset;
        uint32_t value;
        cbp_status status;
    } cases[] = {
        {VERSION_OFFSET, 2, CBP_ERROR_VERSION},
        {VERSION_OFFSET, 0, CBP_ERROR_LAYOUT},
        {SIZE_OFFSET + 4, 1, CBP_ERROR_TRUNCATED},
        {LOSS_PARAMETER_OFFSET + 4, nan, CBP_ERROR_LOSS},
        {LOSS_OFFSET, 256, CBP_ERROR_LOSS},
        {LOSS_OFFSET, CBP_SOFTMAX, CBP_ERROR_MODEL},
        {FLOAT_BITS_OFFSET, 16, CBP_ERROR_MODEL},
        {FLOAT_BITS_OFFSET, 32, CBP_ERROR_LAYOUT},
        {LAYER_COUNT_OFFSET, 0x80000000, CBP_ERROR_SIZES},
        {LAYER_COUNT_OFFSET, 0x40000003, CBP_ERROR_LAYOUT},
        {MEMBER_COUNT_OFFSET, 0, CBP_ERROR_MODEL},
        {MEMBER_COUNT_OFFSET, INT32_MAX, CBP_ERROR_LAYOUT},
        {INPUT_COUNT_OFFSET, 0x10000003, CBP_ERROR_LAYOUT},
        {OUTPUT_COUNT_OFFSET, 3, CBP_ERROR_LAYOUT},
        {MULTILABEL_OFFSET, 1, CBP_ERROR_MODEL},
        {RESERVED_OFFSET, 1, CBP_ERROR_LAYOUT},
        {offsets[SIZES] - 4, UINT32_MAX, CBP_ERROR_LAYOUT},
        {offsets[SIZES] + 4, 0, CBP_ERROR_SIZES},
        {offsets[SIZES] + 4, 5, CBP_ERROR_LAYOUT},
        {offsets[SIZES] + 4, INT32_MAX, CBP_ERROR_LIMIT},
        {offsets[ACTIVATIONS], 256 + CBP_TANH, CBP_ERROR_ACTIVATION},
        {offsets[SHORT_ACTIVATIONS], CBP_RELU, CBP_ERROR_LAYOUT},
        {offsets[THETA] - 8, UINT32_MAX, CBP_ERROR_LAYOUT},
        {offsets[THETA] + 4, nan, CBP_ERROR_NOT_FINITE},
        {offsets[X_SCALING] - 12, infinity,
         CBP_ERROR_NOT_FINITE}, /* the last member's last weight */
        {offsets[X_SCALING] + 4, nan, CBP_ERROR_SCALING},
        {offsets[X_SCALING] + 5 * 8 + 4, negative, CBP_ERROR_SCALING},
        {offsets[Y_SCALING] + 3 * 8 + 4, infinity, CBP_ERROR_SCALING},
        {offsets[ENCODING_COLUMNS], UINT32_MAX, CBP_ERROR_ENCODING},
        {offsets[ENCODING_COLUMNS] + 4, 2, CBP_ERROR_ENCODING},
        {offsets[ENCODING_COLUMNS] + 4 * 4, 3, CBP_ERROR_ENCODING},
        {offsets[ENCODING_TABLE] + 4, nan, CBP_ERROR_ENCODING},
        {offsets[ENCODING_TABLE] + 10 * 8 + 4, big, CBP_ERROR_ENCODING}, /* low > high */
        {offsets[INPUT_NAMES], 0x7FFFFFFC, CBP_ERROR_LAYOUT},
        {offsets[INPUT_NAMES] + 4, 0, CBP_ERROR_LAYOUT},
        {offsets[INPUT_NAMES] + 4 * 4, 0x41414141, CBP_ERROR_LAYOUT}, /* no NUL */
        {offsets[LABELS] - 8, 8, CBP_ERROR_LAYOUT},
    };
    unsigned char *bytes = allocate_guarded(file.size, GUARD_AFTER);
    for (size_t c = 0; c < ARRAY_LENGTH(cases); c++) {
        cbp_model model;
        set_description("invalid field %d", (int)c);
        memcpy(bytes, file.bytes, file.size);
        memcpy(bytes + cases[c].offset, &cases[c].value, 4);
        update_checksum(bytes, file.size);
        CHECK_STATUS(cbp_load_model(&model, bytes, file.size), cases[c].status);
    }
    free_guarded(bytes);
    free(file.bytes);
}

static void test_arguments(void)
{
    const model_file file = write_model_file(&regressor);
    const size_t size = sizeof workspace;
    const double x[3] = {0}, huge_scale[] = {1e308, 1e308}, huge_mean[] = {1.797e308, -1.797e308};
    double outputs[2];
    size_t length;
    cbp_model model, copy;
    set_description("model arguments");
    CHECK_OK(cbp_load_model(&model, file.bytes, file.size));
    CHECK_OK(cbp_predict(&model, NULL, 0, 0, NULL, NULL, 0, 1));
    CHECK_STATUS(cbp_predict(NULL, x, 1, 3, outputs, workspace, size, 1), CBP_ERROR_NULL);
    CHECK_STATUS(cbp_predict(&model, NULL, 1, 3, outputs, workspace, size, 1), CBP_ERROR_NULL);
    CHECK_STATUS(cbp_predict(&model, x, 1, 3, NULL, workspace, size, 1), CBP_ERROR_NULL);
    CHECK_STATUS(cbp_predict(&model, x, 1, 2, outputs, workspace, size, 1), CBP_ERROR_STRIDE);
    CHECK_STATUS(cbp_predict(&model, x, SIZE_MAX, 3, outputs, workspace, size, 1), CBP_ERROR_ROWS);
    CHECK_STATUS(cbp_predict(&model, x, 1, 3, outputs, workspace, 99, 1), CBP_ERROR_WORKSPACE);
    CHECK_STATUS(cbp_predict(&model, x, 1, 3, outputs, workspace, size, 0), CBP_ERROR_THREADS);
    CHECK(cbp_predict_workspace_size(NULL, 1, 1) == 0);
    CHECK(cbp_predict_workspace_size(&model, 1, 0) == 0);
    CHECK(cbp_predict_workspace_size(&model, SIZE_MAX, 1) < size);

    copy = model, copy.n_inputs = 2;
    CHECK_STATUS(cbp_predict(&copy, x, 1, 3, outputs, workspace, size, 1), CBP_ERROR_ENCODING);
    copy = model, copy.n_inputs = INT_MAX;
    CHECK_STATUS(cbp_check_model(&copy), CBP_ERROR_LIMIT);
    copy = model, copy.x_factor = NULL;
    CHECK_STATUS(cbp_check_model(&copy), CBP_ERROR_NULL);
    copy = model, copy.net.loss = CBP_POISSON, copy.y_scale = huge_scale, copy.y_mean = huge_mean;
    CHECK_STATUS(cbp_predict(&copy, x, 1, 3, outputs, workspace, size, 1), CBP_ERROR_NOT_FINITE);

    CHECK(strcmp(cbp_get_string(&model.input_names, 2, &length), "2") == 0 && length == 1);
    CHECK(strcmp(cbp_get_string(&model.target_names, 0, NULL), "0") == 0);
    CHECK(!cbp_get_string(&model.input_names, 3, &length) && length == 0);
    CHECK(!cbp_get_string(&model.input_names, -1, NULL) && !cbp_get_string(&model.labels, 0, NULL));
    CHECK(cbp_choose_class(&model, (const double[]){1, 2}) == 1);
    CHECK(cbp_choose_class(&model, NULL) == -1);
    free(file.bytes);
}

void test_models(void)
{
    test_all_predictions();
    test_damaged_files();
    test_invalid_fields();
    test_arguments();
}
