/* A private copy of cbp, compiled as C or as C++, in a program that also links a public one.
 * cbp's template also uses the names K and real, and must preserve these definitions. */
#include <math.h>
#include <stdio.h>

#define K 2
#define real double
#define CBP_STATIC
#define CBP_IMPLEMENTATION
#include "cbp.h"
#include "cbp.h"

#include "api_calls.h"

int main(void)
{
    const real error = K * compute_total_error();
    printf("private copy: error %g\n", error);
    return !(error < 1e-12);
}
