/* C++ that calls a library compiled as C. */
#include <cstdio>

#include "cbp.h"

#include "api_calls.h"

int main()
{
    std::printf("C++ caller: error %g\n", compute_total_error());
    return !(compute_total_error() < 1e-12);
}
