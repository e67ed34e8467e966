/* The build switches of cbp.h, as 0 or 1. An instance that they leave out is not parsed. An
 * operation is parsed but never referenced, so an optimizing compiler discards it. */
#ifndef CBP_BASE_SWITCHES_H
#define CBP_BASE_SWITCHES_H

#ifdef CBP_NO_AVX512
#define CBP_HAS_AVX512 0
#else
#define CBP_HAS_AVX512 1
#endif

#ifdef CBP_NO_AVX2
#define CBP_HAS_AVX2 0
#else
#define CBP_HAS_AVX2 1
#endif

#ifdef CBP_NO_SSE2
#define CBP_HAS_SSE2 0
#else
#define CBP_HAS_SSE2 1
#endif

#ifdef CBP_NO_F32
#define CBP_HAS_F32 0
#else
#define CBP_HAS_F32 1
#endif

#ifdef CBP_NO_F64
#define CBP_HAS_F64 0
#else
#define CBP_HAS_F64 1
#endif

#ifdef CBP_NO_TRAINING
#define CBP_HAS_TRAINING 0
#else
#define CBP_HAS_TRAINING 1
#endif

/* The Python extension defines this, for the operations that have no function in cbp.h. */
#ifdef CBP_ALL_OPERATIONS
#define CBP_HAS_ALL_OPERATIONS 1
#else
#define CBP_HAS_ALL_OPERATIONS 0
#endif

/* Whether the build converts a cbp_type. Prediction in C reads only reals. */
#define CBP_HAS_TYPE(type) (CBP_HAS_TRAINING || (type) <= CBP_F32)

#if !(CBP_HAS_F32 || CBP_HAS_F64) || !(CBP_HAS_AVX512 || CBP_HAS_AVX2 || CBP_HAS_SSE2)
#error "the CBP_NO_ switches must leave at least one float width and one instruction set"
#endif

#endif
