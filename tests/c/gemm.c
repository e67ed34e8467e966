/* Tests gemm/ against a plain triple loop, in every instance that the CPU supports. It includes no
 * layer above gemm/. Operands are small integers, so every sum is exact in any order. */
#ifndef K
#include <stdio.h>
#include <stdlib.h>

#include "cbp/base/source.h"
#include "cbp/base/tuning.h"
#include "cbp/simd/cpu.h"

static long check_count, failure_count;

static cbp_int draw_below(cbp_int limit)
{
    static uint64_t state = 1;
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (cbp_int)(state >> 33) % limit;
}

/* From 1 to `limit`, with small sizes more likely. */
static cbp_int draw_size(cbp_int limit) { return 1 + draw_below(1 + draw_below(limit)); }

#define CBP_TEMPLATE "gemm.c"
#include "cbp/simd/instantiate.h"

int main(void)
{
    for (int isa = CBP_ISA_BASE; isa <= (int)cbp_detect_isa(); isa++)
        for (int type = CBP_F64; type <= CBP_F32; type++)
            CBP_SELECT_INSTANCE(cbp_test_products, isa, type)();
    printf("gemm: %ld checks, %ld failed\n", check_count, failure_count);
    return failure_count > 0;
}

#else
#include "cbp/gemm/template.h"

static _Alignas(CBP_CACHE_LINE) real K(panel)[CBP_PANEL_BYTES / sizeof(real)];

/* A matrix in a buffer that ends at its last element, so that a sanitizer sees any overrun. One
 * element in `period` is not zero. */
CBP_KERNEL K(view) K(draw_matrix)(cbp_int row_count, cbp_int column_count, int is_row_major,
                                  cbp_int padding, cbp_int period)
{
    const cbp_int row_stride = is_row_major ? column_count + padding : 1;
    const cbp_int column_stride = is_row_major ? 1 : row_count + padding;
    const cbp_int size = (row_count - 1) * row_stride + (column_count - 1) * column_stride + 1;
    real *data = malloc((size_t)size * sizeof(real));
    for (cbp_int i = 0; i < size; i++) data[i] = draw_below(period) ? 0 : (real)(draw_below(9) - 4);
    return K(make_view)(data, row_stride, column_stride, draw_below(2) ? data + size : NULL);
}

/* Checks that `c` is A B + `initial`. */
CBP_KERNEL void K(check_product)(const char *name, K(view) c, K(view) a, K(view) b,
                                 cbp_int row_count, cbp_int depth, cbp_int column_count,
                                 real initial)
{
    int is_correct = 1;
    for (cbp_int i = 0; i < row_count; i++)
        for (cbp_int j = 0; j < column_count; j++) {
            real expected = initial;
            for (cbp_int k = 0; k < depth; k++)
                expected += *K(slice_view)(a, i, k).data * *K(slice_view)(b, k, j).data;
            is_correct &= *K(slice_view)(c, i, j).data == expected;
        }
    check_count++;
    if (!is_correct && failure_count++ < 20)
        fprintf(stderr, "%s of %td x %td x %td is wrong in float%d with %d lanes\n", name,
                row_count, depth, column_count, CBP_BITS, LANES);
}

CBP_KERNEL real *K(allocate_filled)(cbp_int count, real value)
{
    real *data = malloc((size_t)count * sizeof(real));
    for (cbp_int i = 0; i < count; i++) data[i] = value;
    return data;
}

CBP_KERNEL void K(test_dense)(cbp_int row_count, cbp_int depth, cbp_int column_count)
{
    const int is_transposed = (int)draw_below(2), accumulate = (int)draw_below(2);
    const K(view) a =
        K(draw_matrix)(row_count, depth, (int)draw_below(2), draw_below(3), draw_below(2) ? 1 : 8);
    const K(view) b = K(draw_matrix)(depth, column_count, (int)draw_below(2), draw_below(3),
                                     draw_below(2) ? 1 : 8);
    const cbp_int stride = cbp_round_up(is_transposed ? row_count : column_count, LANES);
    for (int skip_zeros = CBP_AUTO; skip_zeros <= CBP_ALWAYS; skip_zeros++) {
        real *c = K(allocate_filled)(stride * (is_transposed ? column_count : row_count), 7);
        K(gemm_context) context;
        K(init_gemm_context)(&context, K(panel), (cbp_choice)skip_zeros, NULL, 0);
        K(multiply_oriented)(c, stride, is_transposed, a, b, row_count, depth, column_count,
                             accumulate, &context);
        K(check_product)(
            "the dense product",
            K(make_view)(c, is_transposed ? 1 : stride, is_transposed ? stride : 1, NULL), a, b,
            row_count, depth, column_count, accumulate ? 7 : 0);
        free(c);
    }
    free((void *)a.data), free((void *)b.data);
}

CBP_KERNEL void K(test_narrow)(cbp_int row_count, cbp_int depth, cbp_int column_count)
{
    const K(view) a =
        K(draw_matrix)(row_count, depth, (int)draw_below(2), draw_below(3), draw_size(8));
    const K(view) b = K(draw_matrix)(depth, column_count, 1, 0, draw_size(8));
    const cbp_int stride = cbp_round_up(row_count, LANES);
    real *c = K(allocate_filled)(stride * column_count, 7);
    K(gemm_context) context;
    K(init_gemm_context)(&context, K(panel), (cbp_choice)draw_below(3), NULL, 0);
    K(multiply_narrow)(c, stride, a, b.data, row_count, depth, column_count, &context);
    K(check_product)("the narrow product", K(make_view)(c, 1, stride, NULL), a, b, row_count, depth,
                     column_count, 0);
    free(c), free((void *)a.data), free((void *)b.data);
}

/* The stored values are int8, which the products convert in chunks. */
CBP_KERNEL void K(test_sparse)(cbp_int row_count, cbp_int depth, cbp_int column_count)
{
    const K(view) a = K(draw_matrix)(row_count, depth, 1, 0, draw_size(9));
    int8_t *values = malloc((size_t)(row_count * depth));
    int32_t *indices = malloc((size_t)(row_count * depth) * sizeof *indices);
    int32_t *row_starts = calloc((size_t)row_count + 1, sizeof *row_starts), count = 0;
    for (cbp_int i = 0; i < row_count; row_starts[++i] = count)
        for (int32_t k = 0; k < depth; k++)
            if (a.data[i * depth + k] != 0)
                values[count] = (int8_t)a.data[i * depth + k], indices[count++] = k;
    const cbp_source x = {.data = (const char *)values,
                          .column_count = depth,
                          .column_stride = 1,
                          .type = CBP_I8,
                          .row_starts = row_starts,
                          .indices = indices,
                          .stored_count = count};
    const cbp_batch batch = {.row_count = row_count};

    const cbp_int stride = cbp_round_up(column_count, LANES);
    const K(view) b = K(draw_matrix)(depth, column_count, 1, 0, 1);
    real *c = K(allocate_filled)(row_count * stride, 7);
    K(multiply_sparse)(c, stride, &x, &batch, 0, row_count, b.data, column_count);
    K(check_product)("the sparse product", K(make_view)(c, stride, 1, NULL), a, b, row_count, depth,
                     column_count, 0);

    const K(view) delta = K(draw_matrix)(row_count, column_count, 1, 2, 1);
    real *sum = K(allocate_filled)(depth * column_count, 7);
    char *is_initialized = calloc((size_t)depth, 1);
    K(multiply_sparse_transposed)(sum, is_initialized, &x, &batch, 0, row_count, delta.data,
                                  delta.row_stride, column_count, 0, depth);
    for (cbp_int i = 0; i < depth * column_count; i++)
        if (!is_initialized[i / column_count]) sum[i] -= 7;
    K(check_product)("the transposed sparse product", K(make_view)(sum, column_count, 1, NULL),
                     K(transpose_view)(a), delta, depth, row_count, column_count, 0);

    const void *buffers[] = {a.data,     b.data, delta.data, values,        indices,
                             row_starts, c,      sum,        is_initialized};
    for (size_t i = 0; i < sizeof buffers / sizeof *buffers; i++) free((void *)buffers[i]);
}

/* The destination ends at its last element, like a caller's result. */
CBP_KERNEL void K(test_copy)(cbp_int row_count, cbp_int column_count)
{
    const K(view) matrix =
        K(draw_matrix)(row_count, column_count, (int)draw_below(2), draw_below(3), 1);
    real *copy = K(allocate_filled)(row_count * column_count, 7),
         *identity = K(allocate_filled)(column_count * column_count, 0);
    for (cbp_int j = 0; j < column_count; j++) identity[j * column_count + j] = 1;
    K(copy_matrix)(copy, column_count, matrix, row_count, column_count, 0, NULL);
    K(check_product)("the copy", K(make_view)(copy, column_count, 1, NULL), matrix,
                     K(make_view)(identity, column_count, 1, NULL), row_count, column_count,
                     column_count, 0);
    free(copy), free(identity), free((void *)matrix.data);
}

CBP_KERNEL void K(test_products)(void)
{
    for (int i = 0; i < 4; i++)
        K(test_dense)(CBP_MAX_BLOCK_ROWS + draw_size(400), draw_size(40), 70 + draw_size(100));
    for (int i = 0; i < 150; i++) {
        K(test_dense)(draw_size(100), draw_size(300), draw_size(170));
        K(test_narrow)(draw_size(150), draw_size(2500), 1 + draw_below(CBP_MAX_DOT_UNITS));
        K(test_copy)(draw_size(150), draw_size(40));
        K(test_sparse)(draw_size(20), draw_size(400), draw_size(170));
    }
}
#endif
