# The version check of find_package(cbp). A later release is compatible with a requested version if
# it has the same major version and, before 1.0, the same minor version. A range is taken literally.
include("${CMAKE_CURRENT_LIST_DIR}/cbp-header.cmake")
set(PACKAGE_VERSION "${cbp_VERSION}")

if(PACKAGE_FIND_VERSION_RANGE)
    set(upper_bound "${PACKAGE_FIND_VERSION_MAX}")
elseif(PACKAGE_FIND_VERSION_MAJOR EQUAL 0 AND PACKAGE_FIND_VERSION_COUNT GREATER 1)
    math(EXPR next_minor_version "${PACKAGE_FIND_VERSION_MINOR} + 1")
    set(upper_bound "0.${next_minor_version}")
else()
    math(EXPR upper_bound "${PACKAGE_FIND_VERSION_MAJOR} + 1")
endif()

if(PACKAGE_VERSION VERSION_GREATER_EQUAL PACKAGE_FIND_VERSION AND
   (PACKAGE_VERSION VERSION_LESS upper_bound OR
    (PACKAGE_VERSION VERSION_EQUAL upper_bound AND PACKAGE_FIND_VERSION_RANGE_MAX STREQUAL "INCLUDE"
     AND PACKAGE_FIND_VERSION_RANGE)))
    set(PACKAGE_VERSION_COMPATIBLE TRUE)
endif()
if(PACKAGE_VERSION VERSION_EQUAL PACKAGE_FIND_VERSION)
    set(PACKAGE_VERSION_EXACT TRUE)
endif()
