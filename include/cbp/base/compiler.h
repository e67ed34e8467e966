/* Compiler attributes and hints. */
#ifndef CBP_BASE_COMPILER_H
#define CBP_BASE_COMPILER_H

#if defined(__GNUC__) || defined(__clang__)
#define CBP_INLINE static inline __attribute__((always_inline, unused))
#define CBP_LOCAL static __attribute__((unused))
#define CBP_NOINLINE static __attribute__((noinline, unused))
#define CBP_COUNT_TRAILING_ZEROS __builtin_ctzll
#define CBP_PREFETCH(address) __builtin_prefetch(address, 0, 3)
/* Prevents the optimizer from replacing a short loop with a call to memcpy, and from spilling the
 * precomputed addresses of an unrolled loop. */
#define CBP_HIDE_FROM_OPTIMIZER(pointer) __asm__("" : "+r"(pointer))
#else
#define CBP_INLINE static __forceinline
#define CBP_LOCAL static
#define CBP_NOINLINE static __declspec(noinline)
#define CBP_COUNT_TRAILING_ZEROS(mask) 0 /* not used by the scalar kernel */
#define CBP_PREFETCH(address) ((void)(address))
#define CBP_HIDE_FROM_OPTIMIZER(pointer) ((void)0)
#endif

/* Lets GCC interleave the instructions of independent computations in a function, as Clang does by
 * default. Before version 12, this attribute would discard the command line's other options. */
#if defined(__GNUC__) && __GNUC__ >= 12 && !defined(__clang__) && defined(__OPTIMIZE__)
#define CBP_INTERLEAVE __attribute__((optimize("schedule-insns", "sched-pressure")))
#else
#define CBP_INTERLEAVE
#endif

#if defined(__clang__)
#define CBP_UNROLL _Pragma("unroll")
#elif defined(__GNUC__)
#define CBP_UNROLL _Pragma("GCC unroll 16")
#else
#define CBP_UNROLL
#endif

#endif
