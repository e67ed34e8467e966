/* The reader of .cbp files, which docs/file-formats.md specifies. A model points into its file. */
#ifndef CBP_API_MODEL_FILE_H
#define CBP_API_MODEL_FILE_H

#include "model.h"

enum {
    CBP_FILE_VERSION = 1,
    CBP_FILE_ALIGNMENT = 8,
    CBP_FILE_CHECKSUM_START = 12,
    CBP_FILE_PREFIX_SIZE = 24 /* the fields up to `size`, which every version has */
};

typedef struct cbp_file_header {
    char signature[8];
    uint32_t checksum, version;
    uint64_t size;
    double loss_parameter;
    int32_t loss, float_bits, n_layers, n_members, n_inputs, n_outputs, is_multilabel, reserved;
} cbp_file_header;

/* The sections that C reads, in the order of the file. Those for Python follow them. */
typedef enum cbp_section_id {
    CBP_SECTION_SIZES,
    CBP_SECTION_ACTIVATIONS,
    CBP_SECTION_SHORT_ACTIVATIONS, /* the same in one byte each, for -fshort-enums */
    CBP_SECTION_THETA,
    CBP_SECTION_X_SCALING,
    CBP_SECTION_Y_SCALING,
    CBP_SECTION_ENCODING_COLUMNS,
    CBP_SECTION_ENCODING_TABLE,
    CBP_SECTION_INPUT_NAMES,
    CBP_SECTION_TARGET_NAMES,
    CBP_SECTION_LABELS,
    CBP_SECTION_COUNT
} cbp_section_id;

typedef struct cbp_section {
    const void *data; /* NULL if the section is empty */
    uint64_t size;    /* bytes */
} cbp_section;

/* The CRC-32 of zlib, four bits at a time. */
CBP_LOCAL uint32_t cbp_compute_crc32(const unsigned char *bytes, size_t count)
{
    uint32_t table[16], crc = UINT32_MAX;
    for (uint32_t i = 0; i < 16; i++) {
        table[i] = i;
        for (int bit = 0; bit < 4; bit++) table[i] = table[i] >> 1 ^ (table[i] & 1) * 0xEDB88320;
    }
    for (size_t i = 0; i < count; i++) {
        crc ^= bytes[i];
        crc = crc >> 4 ^ table[crc & 15];
        crc = crc >> 4 ^ table[crc & 15];
    }
    return ~crc;
}

/* Reads the header, and verifies that `bytes` holds a whole, intact file of this version. */
CBP_LOCAL cbp_status cbp_read_file_header(cbp_file_header *header, const unsigned char *bytes,
                                          size_t size)
{
    const uint32_t one = 1;
    if (memcmp(bytes, "\211CBP\r\n\032\n", size < 8 ? size : 8) != 0) return CBP_ERROR_SIGNATURE;
    if (size < CBP_FILE_PREFIX_SIZE) return CBP_ERROR_TRUNCATED;
    if (*(const unsigned char *)&one != 1 || sizeof(int) != 4 || sizeof(double) != 8 ||
        (sizeof(cbp_activation) != 4 && sizeof(cbp_activation) != 1))
        return CBP_ERROR_PLATFORM;
    memcpy(header, bytes, CBP_FILE_PREFIX_SIZE);
    if (header->size > size) return CBP_ERROR_TRUNCATED;
    if (header->size < CBP_FILE_PREFIX_SIZE ||
        header->checksum != cbp_compute_crc32(bytes + CBP_FILE_CHECKSUM_START,
                                              (size_t)header->size - CBP_FILE_CHECKSUM_START))
        return CBP_ERROR_CHECKSUM;
    if (header->version > CBP_FILE_VERSION) return CBP_ERROR_VERSION;
    if (header->version < 1 || header->size < sizeof *header || header->size % CBP_FILE_ALIGNMENT)
        return CBP_ERROR_LAYOUT;
    memcpy(header, bytes, sizeof *header);
    return header->reserved ? CBP_ERROR_LAYOUT : CBP_OK;
}

/* Each section is its size, its data and padding. Returns whether all are inside the file. */
CBP_LOCAL int cbp_find_sections(cbp_section *sections, const unsigned char *bytes, size_t size)
{
    size_t offset = sizeof(cbp_file_header);
    for (cbp_section *section = sections; section < sections + CBP_SECTION_COUNT; section++) {
        if (offset == size) return 0;
        memcpy(&section->size, bytes + offset, sizeof section->size);
        offset += sizeof section->size;
        if (section->size > size - offset) return 0;
        section->data = section->size ? bytes + offset : NULL;
        offset += (size_t)section->size + (size_t)(0 - section->size) % CBP_FILE_ALIGNMENT;
    }
    return 1;
}

/* Each value is range-checked before it is read as an enumeration, which may be narrower. */
CBP_LOCAL cbp_status cbp_read_net(cbp_net *net, const cbp_file_header *header,
                                  const cbp_section *sections)
{
    const cbp_kernel *kernel = cbp_get_kernel(CBP_ISA_BASE, CBP_F64);
    const cbp_section *wide = &sections[CBP_SECTION_ACTIVATIONS],
                      *narrow = &sections[CBP_SECTION_SHORT_ACTIVATIONS];
    if (header->n_layers < 2) return CBP_ERROR_SIZES;
    if (sections[CBP_SECTION_SIZES].size != 4 * (uint64_t)header->n_layers ||
        narrow->size != (uint64_t)header->n_layers - 2 || wide->size != 4 * narrow->size)
        return CBP_ERROR_LAYOUT;
    for (size_t l = 0; l < narrow->size; l++) {
        uint32_t activation;
        memcpy(&activation, (const char *)wide->data + 4 * l, sizeof activation);
        if (activation >= kernel->activation_count) return CBP_ERROR_ACTIVATION;
        if (activation != ((const unsigned char *)narrow->data)[l]) return CBP_ERROR_LAYOUT;
    }
    if ((uint32_t)header->loss >= kernel->loss_count) return CBP_ERROR_LOSS;
    net->n_layers = (int)header->n_layers;
    net->sizes = (const int *)sections[CBP_SECTION_SIZES].data;
    net->activations = (const cbp_activation *)(sizeof(cbp_activation) == 1 ? narrow : wide)->data;
    net->loss = (cbp_loss)header->loss;
    net->loss_parameter = header->loss_parameter;
    return CBP_OK;
}

/* A section of strings is count + 1 offsets from its start, and then the NUL-terminated texts.
 * Returns whether it is valid. */
CBP_LOCAL int cbp_read_strings(cbp_strings *strings, const cbp_section *section)
{
    const uint32_t *offsets = (const uint32_t *)section->data;
    if (!offsets) return 1;
    if (section->size < 8 || offsets[0] < 8 || offsets[0] % 4 || offsets[0] > section->size)
        return 0;
    strings->count = (int)(offsets[0] / 4 - 1);
    strings->offsets = offsets;
    for (int i = 1; i <= strings->count; i++)
        if (offsets[i] <= offsets[i - 1] || offsets[i] > section->size ||
            ((const char *)section->data)[offsets[i] - 1] != '\0')
            return 0;
    return offsets[strings->count] == section->size;
}

/* A section of scaling is empty, or two vectors of `count` doubles. Returns whether it is. */
CBP_LOCAL int cbp_read_scaling(const double **means, const double **scales,
                               const cbp_section *section, int count)
{
    if (!section->data) return 1;
    if (count < 1 || section->size != 2 * sizeof(double) * (uint64_t)count) return 0;
    *means = (const double *)section->data;
    *scales = *means + count;
    return 1;
}

/* Whether the arrays of a model of valid shape have the lengths that the shape implies. */
CBP_LOCAL int cbp_has_valid_lengths(const cbp_model *model, const cbp_section *sections)
{
    const cbp_kernel *kernel = cbp_get_kernel(CBP_ISA_BASE, CBP_F64);
    const uint64_t real_size = (uint64_t)model->float_bits / 8;
    const uint64_t member_size = real_size * (uint64_t)cbp_count_params(&model->net);
    const uint64_t encoded_count = model->encoding_columns ? (uint64_t)model->net.sizes[0] : 0;
    const int is_classifier =
        cbp_is_classification(kernel->loss_records[model->net.loss].output_function);
    return sections[CBP_SECTION_THETA].size % member_size == 0 &&
           sections[CBP_SECTION_THETA].size / member_size == (uint64_t)model->n_members &&
           sections[CBP_SECTION_ENCODING_COLUMNS].size == 4 * encoded_count &&
           sections[CBP_SECTION_ENCODING_TABLE].size == 4 * real_size * encoded_count &&
           (!model->input_names.count || model->input_names.count == model->n_inputs) &&
           (model->target_names.count <= 1 ||
            model->target_names.count == cbp_count_outputs(&model->net)) &&
           model->labels.count == (is_classifier ? model->n_outputs : 0);
}

CBP_API cbp_status cbp_load_model(cbp_model *model, const void *buffer, size_t size)
{
    const unsigned char *bytes = (const unsigned char *)buffer;
    cbp_file_header header;
    cbp_section sections[CBP_SECTION_COUNT];
    cbp_model loaded;
    memset(&loaded, 0, sizeof loaded);
    if (!model || !buffer) return CBP_ERROR_NULL;
    cbp_status status = cbp_read_file_header(&header, bytes, size);
    if (status != CBP_OK) return status;
    if ((uintptr_t)buffer % CBP_FILE_ALIGNMENT) return CBP_ERROR_ALIGNMENT;
    if (!cbp_find_sections(sections, bytes, (size_t)header.size)) return CBP_ERROR_LAYOUT;
    status = cbp_read_net(&loaded.net, &header, sections);
    if (status != CBP_OK) return status;

    loaded.float_bits = (int)header.float_bits;
    loaded.n_members = (int)header.n_members;
    loaded.n_inputs = (int)header.n_inputs;
    loaded.n_outputs = (int)header.n_outputs;
    loaded.is_multilabel = (int)header.is_multilabel;
    loaded.theta = sections[CBP_SECTION_THETA].data;
    loaded.encoding_columns = (const int32_t *)sections[CBP_SECTION_ENCODING_COLUMNS].data;
    loaded.encoding_table = sections[CBP_SECTION_ENCODING_TABLE].data;
    if (!loaded.theta || !loaded.encoding_columns != !loaded.encoding_table ||
        (uint32_t)header.is_multilabel > 1 ||
        !cbp_read_scaling(&loaded.x_mean, &loaded.x_factor, &sections[CBP_SECTION_X_SCALING],
                          loaded.n_inputs) ||
        !cbp_read_scaling(&loaded.y_mean, &loaded.y_scale, &sections[CBP_SECTION_Y_SCALING],
                          loaded.n_outputs) ||
        !cbp_read_strings(&loaded.input_names, &sections[CBP_SECTION_INPUT_NAMES]) ||
        !cbp_read_strings(&loaded.target_names, &sections[CBP_SECTION_TARGET_NAMES]) ||
        !cbp_read_strings(&loaded.labels, &sections[CBP_SECTION_LABELS]))
        return CBP_ERROR_LAYOUT;
    status = cbp_check_model_shape(&loaded);
    if (status != CBP_OK) return status;
    if (!cbp_has_valid_lengths(&loaded, sections)) return CBP_ERROR_LAYOUT;
    status = cbp_check_model(&loaded);
    if (status == CBP_OK) *model = loaded;
    return status;
}

#endif
