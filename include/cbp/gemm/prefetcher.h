/* Prefetches rows of a source a little at a time, at the pace of the products that run meanwhile.
 *
 * The rows are traversed as contiguous spans: one row, all rows, or a part of one column. */

typedef struct K(prefetcher) {
    const char *next, *end; /* the remainder of the current span */
    cbp_int pending_bytes;  /* in units of 1/256 byte */
    cbp_int rate;           /* 1/256 bytes per vector multiply-add */
    const cbp_batch *batch;
    const char *data;
    cbp_int row_stride, column_stride;
    int is_row_major;
    cbp_int first_row, span, span_count, span_bytes;
} K(prefetcher);

/* Schedules `row_count` rows of the prefetcher's batch, from `first_row` on. */
CBP_KERNEL void K(schedule_prefetch)(K(prefetcher) *prefetcher, const cbp_source *source,
                                     cbp_int first_row, cbp_int row_count)
{
    const int is_row_major = cbp_is_row_major(source),
              is_shuffled = prefetcher->batch->order != NULL;
    const cbp_int step = is_row_major ? source->column_stride : source->row_stride;
    const int is_contiguous = step == cbp_get_type_size(source->type) && !source->indices &&
                              (is_row_major || !is_shuffled);
    prefetcher->next = prefetcher->end = prefetcher->data = source->data;
    prefetcher->row_stride = source->row_stride;
    prefetcher->column_stride = source->column_stride;
    prefetcher->is_row_major = is_row_major;
    prefetcher->first_row = first_row;
    prefetcher->span = prefetcher->pending_bytes = 0;
    prefetcher->span_count = row_count <= 0 || !is_contiguous ? 0
                             : is_row_major                   ? row_count
                                                              : source->column_count;
    prefetcher->span_bytes = (is_row_major ? source->column_count : row_count) * step;
    if (prefetcher->span_count && is_row_major && !is_shuffled &&
        source->row_stride == prefetcher->span_bytes) {
        prefetcher->span_bytes *= row_count;
        prefetcher->span_count = 1;
    }
}

CBP_KERNEL_INLINE void K(start_span)(K(prefetcher) *prefetcher)
{
    const cbp_int span = prefetcher->span++, column = prefetcher->is_row_major ? 0 : span;
    const cbp_int row = cbp_get_source_row(
        prefetcher->batch, prefetcher->first_row + (prefetcher->is_row_major ? span : 0));
    prefetcher->next =
        prefetcher->data + row * prefetcher->row_stride + column * prefetcher->column_stride;
    prefetcher->end = prefetcher->next + prefetcher->span_bytes;
}

CBP_NOINLINE CBP_TARGET void K(prefetch_pending)(K(prefetcher) *prefetcher)
{
    while (prefetcher->pending_bytes > 0) {
        if (prefetcher->next == prefetcher->end) {
            if (prefetcher->span == prefetcher->span_count) {
                prefetcher->span_count = 0;
                return;
            }
            K(start_span)(prefetcher);
        }
        const char *const start = prefetcher->next;
        const cbp_int byte_count = cbp_min(
            prefetcher->end - start, ((prefetcher->pending_bytes >> 8) | (CBP_CACHE_LINE - 1)) + 1);
        for (cbp_int i = 0; i < byte_count; i += CBP_CACHE_LINE) CBP_PREFETCH(start + i);
        prefetcher->next += byte_count;
        prefetcher->pending_bytes -= byte_count << 8;
    }
}

/* Prefetches the bytes that correspond to `fma_count` vector multiply-adds. */
CBP_KERNEL_INLINE void K(prefetch)(K(prefetcher) *prefetcher, cbp_int fma_count)
{
    if (prefetcher && prefetcher->span_count &&
        (prefetcher->pending_bytes += fma_count * prefetcher->rate) > CBP_PREFETCH_BURST_BYTES << 8)
        K(prefetch_pending)(prefetcher);
}
