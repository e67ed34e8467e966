/* The template files of this layer and of those below it. */
#include "../ops/template.h"

#include "tasks.h"
