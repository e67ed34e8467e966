/* Integer helpers and the element types of input matrices. */
#ifndef CBP_BASE_TYPES_H
#define CBP_BASE_TYPES_H

#include <float.h>
#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "compiler.h"

/* Counts and strides share one signed type, because strides may be negative. */
typedef ptrdiff_t cbp_int;

enum {
    CBP_CACHE_LINE = 64, /* bytes in a cache line, and in the widest vector */
    CBP_GROUP_SIZE = 16  /* rows or units that fill whole vectors and cache lines in any instance */
};

/* Overrides a decision that only affects performance. */
typedef enum cbp_choice { CBP_AUTO, CBP_NEVER, CBP_ALWAYS } cbp_choice;

CBP_INLINE int cbp_resolve_choice(cbp_choice choice, int automatic)
{
    return choice == CBP_AUTO ? automatic : choice == CBP_ALWAYS;
}

CBP_INLINE cbp_int cbp_min(cbp_int a, cbp_int b) { return a < b ? a : b; }
CBP_INLINE cbp_int cbp_max(cbp_int a, cbp_int b) { return a > b ? a : b; }
CBP_INLINE cbp_int cbp_ceil_div(cbp_int a, cbp_int b) { return (a + b - 1) / b; }
CBP_INLINE cbp_int cbp_round_up(cbp_int a, cbp_int b) { return cbp_ceil_div(a, b) * b; }

/* The product of two counts, or PTRDIFF_MAX if it may be larger. */
CBP_INLINE cbp_int cbp_multiply_saturating(cbp_int a, cbp_int b)
{
    return (double)a * (double)b < (double)(PTRDIFF_MAX / 2) ? a * b : PTRDIFF_MAX;
}

/* Zeroes a small struct. For a constant size, GCC would emit a string instruction that takes longer
 * to start than the library's memset takes to finish. */
CBP_INLINE void cbp_zero_struct(void *address, size_t size)
{
    CBP_HIDE_FROM_OPTIMIZER(size);
    memset(address, 0, size);
}

/* The element types that the tile loader reads: enumerator, C type. */
#define CBP_EACH_TYPE(X)                                                                           \
    X(CBP_F64, double)                                                                             \
    X(CBP_F32, float)                                                                              \
    X(CBP_F16, uint16_t)                                                                           \
    X(CBP_I8, int8_t)                                                                              \
    X(CBP_I16, int16_t)                                                                            \
    X(CBP_I32, int32_t)                                                                            \
    X(CBP_I64, int64_t)                                                                            \
    X(CBP_U8, uint8_t) X(CBP_U16, uint16_t) X(CBP_U32, uint32_t) X(CBP_U64, uint64_t)

#define CBP_ENUMERATOR(name, type) name,
typedef enum cbp_type { CBP_EACH_TYPE(CBP_ENUMERATOR) } cbp_type;
#undef CBP_ENUMERATOR

CBP_INLINE cbp_int cbp_get_type_size(cbp_type type)
{
#define CBP_SIZE(name, type) sizeof(type),
    static const unsigned char sizes[] = {CBP_EACH_TYPE(CBP_SIZE)};
#undef CBP_SIZE
    return sizes[type];
}

#endif
