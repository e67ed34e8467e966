# Sets cbp_INCLUDE_DIR to the directory of cbp.h, and cbp_VERSION to its CBP_VERSION.

# This is the layout of a clone and of the Python package. `cmake --install` records its own.
set(cbp_INCLUDE_DIR ../include)
include("${CMAKE_CURRENT_LIST_DIR}/cbp-install-layout.cmake" OPTIONAL)
get_filename_component(cbp_INCLUDE_DIR "${cbp_INCLUDE_DIR}" ABSOLUTE
    BASE_DIR "${CMAKE_CURRENT_LIST_DIR}")

file(STRINGS "${cbp_INCLUDE_DIR}/cbp.h" cbp_VERSION REGEX "^#define CBP_VERSION ")
string(REGEX MATCH "[0-9]+(\\.[0-9]+)+" cbp_VERSION "${cbp_VERSION}")
