/* CPU detection and the floating-point mode. */
#ifndef CBP_SIMD_CPU_H
#define CBP_SIMD_CPU_H

#include "../base/switches.h"
#include "../base/types.h"

/* CBP_ONE_LANE builds plain scalar C only, as compilers without vector types need. */
#if !defined(CBP_ONE_LANE) && !defined(__GNUC__) && !defined(__clang__)
#define CBP_ONE_LANE
#endif

#if defined(__x86_64__) || (defined(_M_X64) && !defined(_M_ARM64EC))
#define CBP_X86
#ifdef CBP_ONE_LANE
#include <xmmintrin.h> /* for the floating-point mode; immintrin.h takes much longer to parse */
#else
#include <immintrin.h>

#include <cpuid.h>
#endif
#elif defined(__aarch64__) && (defined(__GNUC__) || defined(__clang__))
#define CBP_ARM
#include <arm_neon.h>
#endif

#if !defined(CBP_ONE_LANE) && !defined(CBP_X86) && !defined(CBP_ARM)
#define CBP_ONE_LANE
#endif

/* Each instruction set implies those before it. */
typedef enum cbp_isa { CBP_ISA_BASE, CBP_ISA_AVX2, CBP_ISA_AVX512 } cbp_isa;

/* The switches of instruction sets apply only to vector code for x86. */
#if defined(CBP_X86) && !defined(CBP_ONE_LANE)
#define CBP_INSTANTIATES_AVX512 CBP_HAS_AVX512
#define CBP_INSTANTIATES_AVX2 CBP_HAS_AVX2
#define CBP_INSTANTIATES_BASE CBP_HAS_SSE2
#else
#define CBP_INSTANTIATES_AVX512 0
#define CBP_INSTANTIATES_AVX2 0
#define CBP_INSTANTIATES_BASE 1
#endif
#define CBP_HAS_ISA(isa)                                                                           \
    ((isa) == CBP_ISA_AVX512 ? CBP_INSTANTIATES_AVX512                                             \
     : (isa) == CBP_ISA_AVX2 ? CBP_INSTANTIATES_AVX2                                               \
                             : CBP_INSTANTIATES_BASE)

/* Unlike ?:, this drops the other operand, which may name an instance that does not exist. */
#define CBP_IF(flag, if_one, if_zero) CBP_IF_EXPANDED(flag, if_one, if_zero)
#define CBP_IF_EXPANDED(flag, if_one, if_zero) CBP_IF_##flag(if_one, if_zero)
#define CBP_IF_1(if_one, if_zero) (if_one)
#define CBP_IF_0(if_one, if_zero) (if_zero)

#define CBP_SELECT_WIDTH(name, type)                                                               \
    CBP_IF(CBP_HAS_F32, CBP_IF(CBP_HAS_F64, (type) == CBP_F32 ? name##_32 : name##_64, name##_32), \
           name##_64)
#define CBP_SELECT_NARROWEST(name, type)                                                           \
    CBP_IF(CBP_INSTANTIATES_BASE, CBP_SELECT_WIDTH(name##_base, type),                             \
           CBP_IF(CBP_INSTANTIATES_AVX2, CBP_SELECT_WIDTH(name##_avx2, type),                      \
                  CBP_SELECT_WIDTH(name##_avx512, type)))

/* The instance of K(name) for an instruction set and a float type, given cbp_name. If the build
 * lacks that one, it is another, whose code the CPU may not support. */
#define CBP_SELECT_INSTANCE(name, isa, type)                                                       \
    (CBP_INSTANTIATES_AVX512 && (isa) == CBP_ISA_AVX512                                            \
         ? CBP_IF(CBP_INSTANTIATES_AVX512, CBP_SELECT_WIDTH(name##_avx512, type), NULL)            \
     : CBP_INSTANTIATES_AVX2 && (isa) == CBP_ISA_AVX2                                              \
         ? CBP_IF(CBP_INSTANTIATES_AVX2, CBP_SELECT_WIDTH(name##_avx2, type), NULL)                \
         : CBP_SELECT_NARROWEST(name, type))

CBP_LOCAL const char *cbp_get_isa_name(cbp_isa isa)
{
    if (isa != CBP_ISA_BASE) return isa == CBP_ISA_AVX2 ? "avx2" : "avx512";
#if defined(CBP_ONE_LANE)
    return "scalar";
#elif defined(CBP_X86)
    return "sse2";
#else
    return "neon";
#endif
}

CBP_LOCAL cbp_isa cbp_detect_isa(void)
{
#if defined(CBP_X86) && !defined(CBP_ONE_LANE)
    const unsigned fma_osxsave_avx = 1u << 12 | 1u << 27 | 1u << 28, avx2 = 1u << 5;
    const unsigned avx512_f_dq_bw_vl = 1u << 16 | 1u << 17 | 1u << 30 | 1u << 31;
    const unsigned ymm_state = 0x06, zmm_state = 0xe6;
    unsigned a, b, c, d, enabled_state;
    if (!__get_cpuid(1, &a, &b, &c, &d) || (c & fma_osxsave_avx) != fma_osxsave_avx)
        return CBP_ISA_BASE;
    __asm__ volatile("xgetbv" : "=a"(enabled_state), "=d"(d) : "c"(0));
    if ((enabled_state & ymm_state) != ymm_state || !__get_cpuid_count(7, 0, &a, &b, &c, &d) ||
        !(b & avx2))
        return CBP_ISA_BASE;
    if ((enabled_state & zmm_state) == zmm_state && (b & avx512_f_dq_bw_vl) == avx512_f_dq_bw_vl)
        return CBP_ISA_AVX512;
    return CBP_ISA_AVX2;
#else
    return CBP_ISA_BASE;
#endif
}

/* Saturated units and decaying moments produce subnormal numbers, which some CPUs process 100
 * times more slowly. A training task flushes them to zero, and restores its thread's mode when it
 * ends.
 */
#if defined(CBP_X86)
#define CBP_FLUSH_TO_ZERO 0x8000u
CBP_INLINE uint64_t cbp_get_float_mode(void) { return _mm_getcsr(); }
CBP_INLINE void cbp_set_float_mode(uint64_t mode) { _mm_setcsr((unsigned)mode); }
#elif defined(CBP_ARM)
#define CBP_FLUSH_TO_ZERO (1u << 24)
CBP_INLINE uint64_t cbp_get_float_mode(void)
{
    uint64_t mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}
CBP_INLINE void cbp_set_float_mode(uint64_t mode)
{
    __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory");
}
#else
#define CBP_FLUSH_TO_ZERO 0u
CBP_INLINE uint64_t cbp_get_float_mode(void) { return 0; }
CBP_INLINE void cbp_set_float_mode(uint64_t mode) { (void)mode; }
#endif

/* GCC 12 may move half a vector through an MMX register and leave that in use. The caller's next
 * x87 instructions, as in long double or OpenBLAS's dnrm2, would then give NaN. */
CBP_INLINE void cbp_clear_mmx_state(void)
{
#if defined(CBP_X86) && defined(__MMX__) && !defined(__clang__)
    _mm_empty();
#endif
}

#endif
