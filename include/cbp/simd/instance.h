/* One instance of CBP_TEMPLATE.
 *
 * K(name) expands to this instance's own copy of `name`. K, LANES, real and vec are defined only
 * while the template is included. */

#define CBP_JOIN(name, isa, bits) name##_##isa##_##bits
#define CBP_NAME(name, isa, bits) CBP_JOIN(name, isa, bits)
#define K(name) CBP_NAME(cbp_##name, CBP_ISA_TAG, CBP_BITS)
#define CBP_FLOAT64(name) CBP_NAME(cbp_##name, CBP_ISA_TAG, 64)
#define CBP_KERNEL CBP_LOCAL CBP_TARGET
#define CBP_KERNEL_INLINE CBP_INLINE CBP_TARGET
#define LANES (CBP_VECTOR_BYTES ? CBP_VECTOR_BYTES * 8 / CBP_BITS : 1)
#define CBP_REAL_TYPE (CBP_BITS == 32 ? CBP_F32 : CBP_F64)
#define real K(real)
#define vec K(vec)

#if CBP_BITS == 64 ? CBP_HAS_F64 : CBP_HAS_F32
#include CBP_TEMPLATE
#elif CBP_BITS == 64
#include "template.h" /* the primitives that the float32 instance uses through CBP_FLOAT64 */
#endif

#undef K
#undef LANES
#undef real
#undef vec
