/* A strided view of a caller's matrix, and a selection of its rows. */
#ifndef CBP_BASE_SOURCE_H
#define CBP_BASE_SOURCE_H

#include "types.h"

/* Column j is read as clip((x[columns[j]] - offset[j]) * factor[j], low[j], high[j]). */
typedef struct cbp_encoding {
    cbp_int column_count;
    const int32_t *columns; /* non-decreasing */
    const void *table; /* offset, factor, low and high, one after another, in the source's type */
} cbp_encoding;

/* A matrix with one row per example, in any layout and alignment. */
typedef struct cbp_source {
    const char *data; /* NULL if the matrix is absent */
    cbp_int column_count;
    cbp_int row_stride, column_stride; /* bytes */
    cbp_type type;
    int is_byte_swapped;
    const double *mean, *factor; /* both or neither; per column, x is read as (x - mean) * factor */
    const cbp_encoding
        *encoding; /* if not NULL, rows are contiguous, aligned reals without a mean */

    /* Compressed sparse rows, if not NULL. Row i holds the stored values from row_starts[i] up to
     * row_starts[i + 1], which are column_stride apart in `data`. `mean` is ignored. */
    const void *row_starts, *indices; /* int32_t, or int64_t if has_wide_indices */
    int has_wide_indices;
    cbp_int stored_count;
    double stored_per_row; /* the average */
} cbp_source;

/* The source rows that one job reads. */
typedef struct cbp_batch {
    const int64_t *order; /* row i is the source's row order[i]; if NULL, first_row + i */
    cbp_int first_row;
    cbp_int row_count;
    cbp_int next_row_count; /* rows that follow these and that the next job reads, to prefetch */
} cbp_batch;

CBP_INLINE cbp_int cbp_get_source_row(const cbp_batch *batch, cbp_int row)
{
    return batch->order ? (cbp_int)batch->order[row] : batch->first_row + row;
}

CBP_INLINE const char *cbp_get_row_address(const cbp_source *source, const cbp_batch *batch,
                                           cbp_int row)
{
    return source->data + cbp_get_source_row(batch, row) * source->row_stride;
}

/* Whether `source` is dense, aligned and unscaled, with native elements of type `type`. */
CBP_INLINE int cbp_has_native_type(const cbp_source *source, cbp_type type)
{
    const size_t address_bits = (size_t)(uintptr_t)source->data | (size_t)source->row_stride |
                                (size_t)source->column_stride;
    return source->type == type && !source->is_byte_swapped && !source->mean && !source->indices &&
           !source->encoding && (address_bits & (size_t)(cbp_get_type_size(type) - 1)) == 0;
}

/* Whether a matrix product in `type` can read the batch from `source` without a copy. */
CBP_INLINE int cbp_can_read_in_place(const cbp_source *source, const cbp_batch *batch,
                                     cbp_type type)
{
    const cbp_int size = cbp_get_type_size(type);
    return !batch->order && cbp_has_native_type(source, type) &&
           (source->column_stride == size || source->row_stride == size);
}

/* Whether the elements of a row are closer together than those of a column. */
CBP_INLINE int cbp_is_row_major(const cbp_source *source)
{
    if (source->encoding) return 1;
    return source->column_count > 1 && cbp_max(source->column_stride, -source->column_stride) <=
                                           cbp_max(source->row_stride, -source->row_stride);
}

#endif
