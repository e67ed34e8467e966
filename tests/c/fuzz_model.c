/* libFuzzer on cbp_load_model and cbp_predict. An input chooses a valid file, and then edits of it.
 * Every buffer has its exact length, so that the sanitizers detect any out-of-bounds access. */
#include <math.h>
#include <string.h>

#include "fuzz_input.h"
#include "model_writer.h"

enum { MAX_LAYERS = 4, MAX_PREDICTED_VALUES = 1 << 16, MAX_WORKSPACE_SIZE = 1 << 26 };

static const uint32_t EDGE_CASE_WORDS[] = {
    0,          1,          2,          8,          32,         64,
    255,        256,        1 << 24,    0x10000001, 0x7F7FFFFF, 0x7F800000,
    0x7FEFFFFF, 0x7FF00000, 0x7FFFFFFF, 0x80000000, 0xFFFFFFF8, 0xFFFFFFFF};

static model_file write_valid_file(void)
{
    int sizes[MAX_LAYERS];
    cbp_activation activations[MAX_LAYERS];
    model_shape shape = {.net = {2 + (int)(consume_integer(1) % 3), sizes, activations, 0, 0.5}};
    for (int l = 0; l < shape.net.n_layers; l++) {
        sizes[l] = (int)consume_count(5);
        activations[l] = (cbp_activation)(consume_integer(1) % (CBP_SILU + 1));
    }
    shape.net.loss = (cbp_loss)(consume_integer(1) % (CBP_POISSON + 1));
    if (cbp_check_net(&shape.net) != CBP_OK) shape.net.loss = CBP_LOGISTIC; /* softmax of one */
    const size_t flags = consume_integer(1);
    shape.float_bits = flags & 1 ? 32 : 64;
    shape.is_multilabel = flags & 2 && shape.net.loss == CBP_LOGISTIC;
    shape.has_scaling = (flags & 4) != 0;
    shape.has_names = (flags & 8) != 0;
    shape.encoded_input_count = flags & 16 ? (int)consume_count(5) : 0;
    shape.member_count = 1 + (int)(flags >> 6);
    return write_model_file(&shape);
}

/* Most edits are near the start of the header or of a section, where the sizes are. */
static void edit_file(const model_file *file)
{
    const size_t section = consume_integer(1) % (SECTION_COUNT + 3);
    const size_t start = section < SECTION_COUNT ? file->offsets[section] - 8 : 0;
    const size_t offset = (start + 4 * (consume_count(12) - 1)) % file->size;
    uint32_t word;
    memcpy(&word, file->bytes + offset, 4);
    switch (consume_integer(1) % 3) {
    case 0: word = PICK_VALUE(EDGE_CASE_WORDS); break;
    case 1: word += (uint32_t)consume_integer(1) % 33 - 16; break;
    default: word = (uint32_t)consume_integer(4);
    }
    memcpy(file->bytes + offset, &word, 4);
}

static void check_strings(const cbp_strings *strings)
{
    size_t length;
    for (int i = 0; i < strings->count; i++) {
        const char *text = cbp_get_string(strings, i, &length);
        REQUIRE(text[length] == '\0' && strlen(text) <= length);
    }
    REQUIRE(!cbp_get_string(strings, strings->count, NULL));
}

static void check_predictions(const cbp_model *model, size_t row_count, size_t extra_rows,
                              int thread_count)
{
    const size_t stride = (size_t)model->n_inputs, n = (size_t)model->n_outputs;
    if (row_count * stride > MAX_PREDICTED_VALUES) row_count = 1;
    const size_t size = cbp_predict_workspace_size(model, row_count + extra_rows, thread_count);
    REQUIRE(size > 0);
    if (size > MAX_WORKSPACE_SIZE) return;
    double *x = calloc(row_count * stride, sizeof *x);
    double *outputs = malloc(row_count * n * sizeof *outputs);
    void *workspace = malloc(size);
    for (size_t i = 0; i < row_count * stride; i += 1 + i / 1024) x[i] = (double)(i % 7) - 3;
    const cbp_status status =
        cbp_predict(model, x, row_count, stride, outputs, workspace, size, thread_count);
    REQUIRE(status == CBP_OK || status == CBP_ERROR_NOT_FINITE);
    for (size_t i = 0; status == CBP_OK && i < row_count * n; i++) {
        REQUIRE(isfinite(outputs[i]));
        REQUIRE(!model->labels.count || (outputs[i] >= 0 && outputs[i] <= 1));
    }
    if (status == CBP_OK && model->labels.count)
        REQUIRE(cbp_get_string(&model->labels, cbp_choose_class(model, outputs), NULL));
    free(x);
    free(outputs);
    free(workspace);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t length)
{
    input = data, input_end = data + length;
    model_file file = write_valid_file();
    const size_t row_count = consume_count(9);
    const size_t extra_rows = consume_integer(1) % 2 ? consume_count(30) : 0;
    const int thread_count = (int)consume_count(2), is_truncated = should_inject_fault();
    const size_t edit_count = consume_integer(1) % 6;
    for (size_t i = 0; i < edit_count; i++) edit_file(&file);
    if (is_truncated) {
        const uint64_t size = file.size = 24 + consume_integer(2) % (file.size - 24);
        file.bytes = realloc(file.bytes, file.size);
        memcpy(file.bytes + SIZE_OFFSET, &size, 8);
    }
    uint64_t declared_size;
    memcpy(&declared_size, file.bytes + SIZE_OFFSET, 8);
    update_checksum(file.bytes, declared_size < file.size ? (size_t)declared_size : file.size);

    cbp_model model;
    const cbp_status status = cbp_load_model(&model, file.bytes, file.size);
    REQUIRE(status == CBP_OK || edit_count || is_truncated);
    REQUIRE(status != CBP_ERROR_CHECKSUM || declared_size < 24);
    if (status == CBP_OK) {
        check_strings(&model.input_names);
        check_strings(&model.target_names);
        check_strings(&model.labels);
        check_predictions(&model, row_count, extra_rows, thread_count);
    }
    free(file.bytes);
    return 0;
}
