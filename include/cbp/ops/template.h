/* The template files of this layer and of those below it. */
#include "../nn/template.h"

#include "task.h"
#include "outputs.h"
#include "activations.h"
#include "jacobian.h"
#include "cost.h"
#include "gradient.h"
