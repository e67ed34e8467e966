/* Both instances of one instruction set. Float64 comes first, because float32 uses its conversions.
 */
#define CBP_BITS 64
#include "instance.h"
#undef CBP_BITS

#define CBP_BITS 32
#include "instance.h"
#undef CBP_BITS

#undef CBP_ISA_TAG
#undef CBP_TARGET
#undef CBP_VECTOR_BYTES
#undef CBP_REGISTERS
