/* The source file of the CMake target cbp::cbp. It compiles as C and as C++. */
#define CBP_IMPLEMENTATION
#include <cbp.h>
