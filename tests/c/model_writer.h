/* Writes .cbp files with arbitrary valid numbers, from the specification in docs/file-formats.md.
 */
#ifndef MODEL_WRITER_H
#define MODEL_WRITER_H

#include "cbp.h"

/* Byte offsets in the header. */
enum {
    CHECKSUM_OFFSET = 8,
    VERSION_OFFSET = 12,
    SIZE_OFFSET = 16,
    LOSS_PARAMETER_OFFSET = 24,
    LOSS_OFFSET = 32,
    FLOAT_BITS_OFFSET = 36,
    LAYER_COUNT_OFFSET = 40,
    MEMBER_COUNT_OFFSET = 44,
    INPUT_COUNT_OFFSET = 48,
    OUTPUT_COUNT_OFFSET = 52,
    MULTILABEL_OFFSET = 56,
    RESERVED_OFFSET = 60,
    HEADER_SIZE = 64
};

typedef enum section_id {
    SIZES,
    ACTIVATIONS,
    SHORT_ACTIVATIONS,
    THETA,
    X_SCALING,
    Y_SCALING,
    ENCODING_COLUMNS,
    ENCODING_TABLE,
    INPUT_NAMES,
    TARGET_NAMES,
    LABELS,
    SECTION_COUNT
} section_id;

typedef struct model_shape {
    cbp_net net;
    int float_bits, member_count;
    int encoded_input_count; /* the model's inputs if it has an encoding, and otherwise 0 */
    int is_multilabel, has_scaling, has_names;
} model_shape;

/* A file without the sections for Python. String i of each list is the decimal text of i. */
typedef struct model_file {
    unsigned char *bytes; /* exactly `size` of them, from malloc */
    size_t size;
    size_t offsets[SECTION_COUNT]; /* of each section's data */
} model_file;

model_file write_model_file(const model_shape *shape);

/* Sets the checksum to that of `size` bytes. */
void update_checksum(unsigned char *bytes, size_t size);

#endif
