/* The library's implementation, in a separate file so that a new model does not recompile it. */
#define CBP_IMPLEMENTATION
#include "cbp.h"
