/* The template files of this layer and of those below it. */
#include "../simd/template.h"

#include "view.h"
#include "prefetcher.h"
#include "pack.h"
#include "micro_kernel.h"
#include "zero_skipping.h"
#include "multiply.h"
#include "dot.h"
#include "sparse.h"
#include "symmetric.h"
