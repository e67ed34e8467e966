/* The instances of the kernel template, and the choice between them. */
#ifndef CBP_RUNTIME_DISPATCH_H
#define CBP_RUNTIME_DISPATCH_H

#include "job.h"

#define CBP_TEMPLATE "../runtime/template.h"
#include "../simd/instantiate.h"

/* `isa` must be no wider than cbp_detect_isa(), and `real_type` is CBP_F32 or CBP_F64. */
CBP_LOCAL const cbp_kernel *cbp_get_kernel(cbp_isa isa, cbp_type real_type)
{
    (void)real_type; /* unused if the build has one float width */
    return CBP_SELECT_INSTANCE(&cbp_kernel, isa, real_type);
}

#endif
