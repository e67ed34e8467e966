/* The vector type and its primitives: all that differs between instruction sets. The operators
 * +, -, * and / apply to each lane. */

#if CBP_BITS == 32
typedef float real;
typedef uint32_t K(uint);
#define CBP_X86_SUFFIX(name) name##_ps
#define CBP_ARM_SUFFIX(name) name##_f32
#else
typedef double real;
typedef uint64_t K(uint);
#define CBP_X86_SUFFIX(name) name##_pd
#define CBP_ARM_SUFFIX(name) name##_f64
#endif

#if CBP_VECTOR_BYTES
typedef real vec __attribute__((vector_size(CBP_VECTOR_BYTES)));
typedef K(uint) K(uvec) __attribute__((vector_size(CBP_VECTOR_BYTES)));
#else
typedef real vec;
typedef K(uint) K(uvec);
#endif

#if CBP_VECTOR_BYTES == 64
#define CBP_NATIVE(name) CBP_X86_SUFFIX(_mm512_##name)
#elif CBP_VECTOR_BYTES == 32
#define CBP_NATIVE(name) CBP_X86_SUFFIX(_mm256_##name)
#elif CBP_VECTOR_BYTES && defined(CBP_X86)
#define CBP_NATIVE(name) CBP_X86_SUFFIX(_mm_##name)
#endif

/* CBP_EACH_LANE(F, x) is F(0, x), F(1, x), ... for every lane. */
#define CBP_LANES_2(F, x, i) F(i, x), F(i + 1, x)
#define CBP_LANES_4(F, x, i) CBP_LANES_2(F, x, i), CBP_LANES_2(F, x, i + 2)
#define CBP_LANES_8(F, x, i) CBP_LANES_4(F, x, i), CBP_LANES_4(F, x, i + 4)
#if LANES == 16
#define CBP_EACH_LANE(F, x) CBP_LANES_8(F, x, 0), CBP_LANES_8(F, x, 8)
#elif LANES == 8
#define CBP_EACH_LANE(F, x) CBP_LANES_8(F, x, 0)
#elif LANES == 4
#define CBP_EACH_LANE(F, x) CBP_LANES_4(F, x, 0)
#elif LANES == 2
#define CBP_EACH_LANE(F, x) CBP_LANES_2(F, x, 0)
#else
#define CBP_EACH_LANE(F, x) F(0, x)
#endif
#define CBP_LANE_VALUE(lane, x) (x)
#define CBP_LANE_INDEX(lane, type) (type)(lane)

CBP_KERNEL_INLINE vec K(splat)(real x)
{
    const vec v = {CBP_EACH_LANE(CBP_LANE_VALUE, x)};
    return v;
}

/* 0, 1, 2, ... */
CBP_KERNEL_INLINE vec K(lane_indices)(void)
{
    const vec v = {CBP_EACH_LANE(CBP_LANE_INDEX, real)};
    return v;
}

CBP_KERNEL_INLINE vec K(load)(const real *p)
{
    vec v;
    memcpy(&v, p, sizeof v);
    return v;
}

CBP_KERNEL_INLINE void K(store)(real *p, vec v)
{
#if CBP_VECTOR_BYTES
    /* Unlike memcpy, this tells the compiler that only reals change. */
    typedef real unaligned __attribute__((vector_size(CBP_VECTOR_BYTES), aligned(sizeof(real))));
    *(unaligned *)p = v;
#else
    *p = v;
#endif
}

/* Prevents the compiler from reloading v for each use, which is slow across cache lines. */
CBP_KERNEL_INLINE vec K(keep_in_register)(vec v)
{
#if CBP_VECTOR_BYTES >= 32
    __asm__("" : "+v"(v));
#endif
    return v;
}

CBP_KERNEL_INLINE K(uvec) K(to_bits)(vec v)
{
    K(uvec) w;
    memcpy(&w, &v, sizeof w);
    return w;
}

CBP_KERNEL_INLINE vec K(from_bits)(K(uvec) w)
{
    vec v;
    memcpy(&v, &w, sizeof v);
    return v;
}

/* Comparisons give a mask, false where either side is NaN, for K(select). */
#if CBP_VECTOR_BYTES == 64
#if CBP_BITS == 32
typedef __mmask16 K(mask);
#define CBP_COMPARE _mm512_cmp_ps_mask
#else
typedef __mmask8 K(mask);
#define CBP_COMPARE _mm512_cmp_pd_mask
#endif
CBP_KERNEL_INLINE K(mask) K(less)(vec a, vec b) { return CBP_COMPARE(a, b, _CMP_LT_OQ); }
CBP_KERNEL_INLINE K(mask) K(equal)(vec a, vec b) { return CBP_COMPARE(a, b, _CMP_EQ_OQ); }
CBP_KERNEL_INLINE vec K(select)(K(mask) m, vec if_true, vec if_false)
{
    return CBP_NATIVE(mask_blend)(m, if_false, if_true);
}
#undef CBP_COMPARE
#else
typedef K(uvec) K(mask);
CBP_KERNEL_INLINE K(mask) K(less)(vec a, vec b) { return (K(mask))(a < b); }
CBP_KERNEL_INLINE K(mask) K(equal)(vec a, vec b) { return (K(mask))(a == b); }
CBP_KERNEL_INLINE vec K(select)(K(mask) m, vec if_true, vec if_false)
{
#if CBP_VECTOR_BYTES
    return K(from_bits)((m & K(to_bits)(if_true)) | (~m & K(to_bits)(if_false)));
#else
    return m ? if_true : if_false;
#endif
}
#endif

/* Bit i is set if lane i is not zero. */
CBP_KERNEL_INLINE unsigned K(get_nonzero_mask)(vec v)
{
    unsigned zeros = 0;
#if CBP_VECTOR_BYTES == 64
    zeros = K(equal)(v, K(splat)(0));
#elif defined(CBP_NATIVE)
    zeros = (unsigned)CBP_NATIVE(movemask)(K(from_bits)(K(equal)(v, K(splat)(0))));
#else
    real lanes[LANES];
    K(store)(lanes, v);
    for (int i = 0; i < LANES; i++) zeros |= (unsigned)(lanes[i] == 0) << i;
#endif
    return zeros ^ ((1u << LANES) - 1);
}

/* a * b + c, rounded once where the instruction set can. */
CBP_KERNEL_INLINE vec K(fma)(vec a, vec b, vec c)
{
#if CBP_VECTOR_BYTES >= 32
    return CBP_NATIVE(fmadd)(a, b, c);
#elif CBP_VECTOR_BYTES && defined(CBP_ARM)
    return CBP_ARM_SUFFIX(vfmaq)(c, a, b);
#else
    return a * b + c;
#endif
}

/* These four propagate a NaN in x. */
#ifdef CBP_NATIVE
CBP_KERNEL_INLINE vec K(min)(vec x, vec y) { return CBP_NATIVE(min)(y, x); }
CBP_KERNEL_INLINE vec K(max)(vec x, vec y) { return CBP_NATIVE(max)(y, x); }
#else
CBP_KERNEL_INLINE vec K(min)(vec x, vec y) { return K(select)(K(less)(y, x), y, x); }
CBP_KERNEL_INLINE vec K(max)(vec x, vec y) { return K(select)(K(less)(x, y), y, x); }
#endif
CBP_KERNEL_INLINE vec K(clamp_max)(vec x, real limit) { return K(min)(x, K(splat)(limit)); }
CBP_KERNEL_INLINE vec K(clamp_min)(vec x, real limit) { return K(max)(x, K(splat)(limit)); }

CBP_KERNEL_INLINE vec K(sqrt)(vec x)
{
#if defined(CBP_NATIVE)
    return CBP_NATIVE(sqrt)(x);
#elif CBP_VECTOR_BYTES
    return CBP_ARM_SUFFIX(vsqrtq)(x);
#else
    return (real)sqrt(x);
#endif
}

/* a / b within about one unit in the last place, for finite b that is not tiny. On AVX-512 this
 * does not use the divider. */
CBP_KERNEL_INLINE vec K(divide_fast)(vec a, vec b)
{
#if CBP_VECTOR_BYTES == 64
    vec reciprocal = CBP_NATIVE(rcp14)(b);
    if (CBP_BITS == 64)
        reciprocal = K(fma)(K(fma)(-b, reciprocal, K(splat)(1)), reciprocal, reciprocal);
    const vec estimate = a * reciprocal;
    return K(fma)(K(fma)(-b, estimate, a), reciprocal, estimate);
#else
    return a / b;
#endif
}

CBP_KERNEL_INLINE K(uvec) K(sign_bit)(vec x)
{
    return K(to_bits)(x) & (K(uint))1 << (CBP_BITS - 1);
}
CBP_KERNEL_INLINE vec K(abs)(vec x) { return K(from_bits)(K(to_bits)(x) ^ K(sign_bit)(x)); }

/* The first `count` lanes, 1 to LANES of them; memory beyond is not touched, and loads as 0. */
CBP_KERNEL_INLINE vec K(load_partial)(const real *p, cbp_int count)
{
#if CBP_VECTOR_BYTES == 64
    return CBP_NATIVE(maskz_loadu)((K(mask))((1u << count) - 1), p);
#elif CBP_VECTOR_BYTES == 32
    return CBP_NATIVE(maskload)(p, (__m256i)K(less)(K(lane_indices)(), K(splat)((real)count)));
#else
#define CBP_LOAD_LANE(lane, p) (lane < count ? p[lane] : 0)
    const vec v = {CBP_EACH_LANE(CBP_LOAD_LANE, p)};
    return v;
#endif
}

CBP_KERNEL_INLINE void K(store_partial)(real *p, vec v, cbp_int count)
{
#if CBP_VECTOR_BYTES == 64
    CBP_NATIVE(mask_storeu)(p, (K(mask))((1u << count) - 1), v);
#else
    real lanes[LANES];
    K(store)(lanes, v);
    CBP_UNROLL
    for (int i = 0; i < LANES; i++)
        if (i < count) p[i] = lanes[i];
#endif
}

/* p[indices[lane]] in the first `count` lanes. The others repeat the first. */
CBP_KERNEL_INLINE vec K(gather)(const real *p, const int32_t *indices, cbp_int count)
{
#define CBP_GATHER_LANE(lane, p) p[indices[lane < count ? lane : 0]]
    const vec v = {CBP_EACH_LANE(CBP_GATHER_LANE, p)};
    return v;
}

/* A whole vector, or as much of one as the `remaining` reals (at least 1) fill. */
CBP_KERNEL_INLINE vec K(load_up_to)(const real *p, cbp_int remaining)
{
    return remaining >= LANES ? K(load)(p) : K(load_partial)(p, remaining);
}

CBP_KERNEL_INLINE void K(store_up_to)(real *p, vec v, cbp_int remaining)
{
    if (remaining >= LANES)
        K(store)(p, v);
    else
        K(store_partial)(p, v, remaining);
}

/* Treats a and b as blocks of `span` lanes, and swaps a's odd blocks with b's even ones. */
#if defined(__clang__)
#define CBP_SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define CBP_SHUFFLE(a, b, ...) __builtin_shuffle(a, b, __extension__(K(uvec)){__VA_ARGS__})
#endif
#define CBP_EVEN_BLOCKS(lane, span) (((lane) & span) ? (lane) - span + LANES : (lane))
#define CBP_ODD_BLOCKS(lane, span) (((lane) & span) ? (lane) + LANES : (lane) + span)
#define CBP_SWAP_BLOCKS(width)                                                                     \
    if (span == width) {                                                                           \
        *a = CBP_SHUFFLE(first, second, CBP_EACH_LANE(CBP_EVEN_BLOCKS, width));                    \
        *b = CBP_SHUFFLE(first, second, CBP_EACH_LANE(CBP_ODD_BLOCKS, width));                     \
    }
CBP_KERNEL_INLINE void K(swap_blocks)(vec *a, vec *b, const int span)
{
    const vec first = *a, second = *b;
    (void)first, (void)second, (void)span;
#if LANES > 1
    CBP_SWAP_BLOCKS(1)
#endif
#if LANES > 2
    CBP_SWAP_BLOCKS(2)
#endif
#if LANES > 4
    CBP_SWAP_BLOCKS(4)
#endif
#if LANES > 8
    CBP_SWAP_BLOCKS(8)
#endif
}

enum { K(log2_lanes) = (LANES > 1) + (LANES > 2) + (LANES > 4) + (LANES > 8) };

/* The steps may come in either order. Long spans first is less work if only the first few vectors
 * of the result are used, and short spans first if only the first few given are not zero. */
CBP_KERNEL_INLINE void K(transpose)(vec square[LANES], const int long_spans_first)
{
    CBP_UNROLL
    for (int n = 0; n < K(log2_lanes); n++) {
        const int step = long_spans_first ? K(log2_lanes) - 1 - n : n;
        CBP_UNROLL
        for (int i = 0; i < LANES; i++)
            if (!(i >> step & 1)) K(swap_blocks)(&square[i], &square[i | 1 << step], 1 << step);
    }
}

CBP_KERNEL_INLINE real K(sum_lanes)(vec v)
{
    real first;
    CBP_UNROLL
    for (int step = 0; step < K(log2_lanes); step++) {
        vec other = v;
        K(swap_blocks)(&v, &other, 1 << step);
        v += other;
    }
    memcpy(&first, &v, sizeof first);
    return first;
}

#undef CBP_X86_SUFFIX
#undef CBP_ARM_SUFFIX
#undef CBP_NATIVE
#undef CBP_EACH_LANE
