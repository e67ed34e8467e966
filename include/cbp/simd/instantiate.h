/* Includes the file that CBP_TEMPLATE names, once for each instruction set and float width of the
 * build. The includer has included cpu.h, and the plain headers that its template needs.
 *
 * CBP_ISA_TAG names an instance, CBP_TARGET enables its instructions, and CBP_VECTOR_BYTES (0 for
 * scalar code) and CBP_REGISTERS determine the size of its micro-kernel. */

#if CBP_INSTANTIATES_AVX512
/* G++ 12 warns of the placeholder operands in its own AVX-512 intrinsics. */
#if defined(__cplusplus) && defined(__GNUC__) && !defined(__clang__)
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#define CBP_ISA_TAG avx512
#define CBP_TARGET __attribute__((target("avx512f,avx512dq,avx512bw,avx512vl,avx2,fma")))
#define CBP_VECTOR_BYTES 64
#define CBP_REGISTERS 32
#include "instantiate_widths.h"
#if defined(__cplusplus) && defined(__GNUC__) && !defined(__clang__)
#pragma GCC diagnostic pop
#endif
#endif

#if CBP_INSTANTIATES_AVX2
#define CBP_ISA_TAG avx2
#define CBP_TARGET __attribute__((target("avx2,fma")))
#define CBP_VECTOR_BYTES 32
#define CBP_REGISTERS 16
#include "instantiate_widths.h"
#endif

#if CBP_INSTANTIATES_BASE
#define CBP_ISA_TAG base
#define CBP_TARGET
#ifdef CBP_ONE_LANE
#define CBP_VECTOR_BYTES 0
#else
#define CBP_VECTOR_BYTES 16
#endif
#ifdef CBP_ARM
#define CBP_REGISTERS 32
#else
#define CBP_REGISTERS 15 /* without FMA, one holds the product */
#endif
#include "instantiate_widths.h"
#endif

#undef CBP_TEMPLATE
