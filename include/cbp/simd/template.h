/* The template files of this layer. */
#include "vector.h"
#include "math.h"
#include "convert.h"
#include "reduce.h"
