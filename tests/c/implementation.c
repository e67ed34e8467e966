#define CBP_IMPLEMENTATION
#include "cbp.h"
