/* The template files of this layer and of those below it. */
#include "../gemm/template.h"

#include "loader.h"
#include "activations.h"
#include "elementwise.h"
#include "dropout.h"
#include "output_functions.h"
#include "losses.h"
#include "update.h"
#include "tile.h"
#include "passes.h"
#include "tangents.h"
#include "second_order.h"
