#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "model_writer.h"

/* Appends to file->bytes or, while that is NULL, only counts. */
static void append_bytes(model_file *file, const void *data, size_t size)
{
    if (file->bytes) memcpy(file->bytes + file->size, data, size);
    file->size += size;
}

static void append_int32(model_file *file, int32_t value) { append_bytes(file, &value, 4); }

static void append_real(model_file *file, double value, int bits)
{
    const float rounded = (float)value;
    append_bytes(file, bits == 32 ? (const void *)&rounded : &value, (size_t)bits / 8);
}

/* A value in [-1, 1] that depends on the file's current size. */
static double draw_value(const model_file *file)
{
    return (double)((uint32_t)file->size * 2654435761u >> 12) / (1 << 19) - 1;
}

static void append_scaling(model_file *file, int count)
{
    for (int j = 0; j < 2 * count; j++)
        append_real(file, draw_value(file) + 1.5 * (j >= count), 64);
}

static void append_strings(model_file *file, int count)
{
    char text[16];
    for (int i = 0, offset = 4 * (count + 1); count && i <= count; i++) {
        append_int32(file, offset);
        offset += snprintf(text, sizeof text, "%d", i) + 1;
    }
    for (int i = 0; i < count; i++)
        append_bytes(file, text, (size_t)snprintf(text, sizeof text, "%d", i) + 1);
}

static int is_classifier(const model_shape *shape) { return shape->net.loss <= CBP_SOFTMAX; }

static int count_inputs(const model_shape *shape)
{
    return shape->encoded_input_count ? shape->encoded_input_count : shape->net.sizes[0];
}

static int count_outputs(const model_shape *shape)
{
    const int unit_count = shape->net.sizes[shape->net.n_layers - 1];
    return unit_count == 1 && is_classifier(shape) && !shape->is_multilabel ? 2 : unit_count;
}

static void append_section_data(model_file *file, const model_shape *shape, section_id section)
{
    const cbp_net *net = &shape->net;
    const int encoded_count = shape->encoded_input_count ? net->sizes[0] : 0;
    switch (section) {
    case SIZES:
        for (int l = 0; l < net->n_layers; l++) append_int32(file, net->sizes[l]);
        break;
    case ACTIVATIONS:
    case SHORT_ACTIVATIONS:
        for (int l = 0; l < net->n_layers - 2; l++) {
            const int32_t code = (int32_t)net->activations[l];
            append_bytes(file, &code, section == ACTIVATIONS ? 4 : 1);
        }
        break;
    case THETA:
        for (size_t i = cbp_n_params(net) * (size_t)shape->member_count; i > 0; i--)
            append_real(file, draw_value(file) / 2, shape->float_bits);
        break;
    case X_SCALING: append_scaling(file, shape->has_scaling * count_inputs(shape)); break;
    case Y_SCALING:
        append_scaling(file, shape->has_scaling * !is_classifier(shape) * count_outputs(shape));
        break;
    case ENCODING_COLUMNS:
        for (int j = 0; j < encoded_count; j++)
            append_int32(file, j * shape->encoded_input_count / encoded_count);
        break;
    case ENCODING_TABLE:
        for (int j = 0; j < 4 * encoded_count; j++) {
            const double centers[] = {0, 1, -1, 1};
            append_real(file, centers[j / encoded_count] + draw_value(file), shape->float_bits);
        }
        break;
    case INPUT_NAMES: append_strings(file, shape->has_names * count_inputs(shape)); break;
    case TARGET_NAMES: append_strings(file, shape->has_names); break;
    default: append_strings(file, is_classifier(shape) * count_outputs(shape));
    }
}

static void append_model(model_file *file, const model_shape *shape, uint64_t file_size)
{
    const uint64_t zero = 0;
    const int32_t fields[] = {
        (int32_t)shape->net.loss, shape->float_bits,    shape->net.n_layers,  shape->member_count,
        count_inputs(shape),      count_outputs(shape), shape->is_multilabel, 0};
    append_bytes(file, "\211CBP\r\n\032\n\0\0\0\0\1\0\0\0", 16);
    append_bytes(file, &file_size, 8);
    append_real(file, shape->net.loss_parameter, 64);
    append_bytes(file, fields, sizeof fields);
    for (int section = 0; section < SECTION_COUNT; section++) {
        append_bytes(file, &zero, 8);
        file->offsets[section] = file->size;
        append_section_data(file, shape, (section_id)section);
        const uint64_t size = file->size - file->offsets[section];
        if (file->bytes) memcpy(file->bytes + file->offsets[section] - 8, &size, 8);
        append_bytes(file, &zero, (0 - file->size) % 8);
    }
}

model_file write_model_file(const model_shape *shape)
{
    model_file measured = {0}, file = {0};
    append_model(&measured, shape, 0);
    file.bytes = malloc(measured.size);
    if (!file.bytes) abort();
    append_model(&file, shape, measured.size);
    update_checksum(file.bytes, file.size);
    return file;
}

void update_checksum(unsigned char *bytes, size_t size)
{
    static uint32_t table[256];
    uint32_t crc = UINT32_MAX;
    for (uint32_t i = 1; !table[255]; i++) {
        uint32_t entry = i;
        for (int bit = 0; bit < 8; bit++) entry = entry & 1 ? entry >> 1 ^ 0xEDB88320 : entry >> 1;
        table[i] = entry;
    }
    for (size_t i = VERSION_OFFSET; i < size; i++) crc = crc >> 8 ^ table[(crc ^ bytes[i]) & 255];
    crc = ~crc;
    memcpy(bytes + CHECKSUM_OFFSET, &crc, 4);
}
