# The C library, for add_subdirectory, FetchContent and `cmake --install`. setup.py builds the Python
# package, and does not use this file.
cmake_minimum_required(VERSION 3.22...4.4)

if(CMAKE_CURRENT_SOURCE_DIR STREQUAL CMAKE_CURRENT_BINARY_DIR)
    message(FATAL_ERROR "An in-source build would overwrite cbp's Makefile. Delete CMakeCache.txt "
                        "and CMakeFiles, and pass a build directory with -B.")
endif()

project(cbp LANGUAGES NONE)

option(CBP_INSTALL "Install cbp's headers, CMake package and cbp.pc" ${PROJECT_IS_TOP_LEVEL})

# An installation contains only source files, so it needs no targets and no compiler.
if(NOT PROJECT_IS_TOP_LEVEL)
    include(cmake/cbp-config.cmake)
elseif(NOT DEFINED CMAKE_INSTALL_LIBDIR)
    set(CMAKE_INSTALL_LIBDIR lib) # unused, but GNUInstallDirs would need a compiler to choose it
endif()

if(CBP_INSTALL)
    include(GNUInstallDirs)
    include(cmake/cbp-header.cmake)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS include/cbp.h)

    file(RELATIVE_PATH relative_include_dir
        "${CMAKE_INSTALL_FULL_DATADIR}/cmake/cbp" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
    file(CONFIGURE OUTPUT cbp-install-layout.cmake @ONLY
        CONTENT "set(cbp_INCLUDE_DIR \"@relative_include_dir@\")\n")
    file(RELATIVE_PATH relative_include_dir
        "${CMAKE_INSTALL_FULL_DATADIR}/pkgconfig" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
    configure_file(cmake/cbp.pc.in cbp.pc @ONLY)

    install(DIRECTORY include/ TYPE INCLUDE FILES_MATCHING PATTERN "*.h")
    install(DIRECTORY cmake/ DESTINATION "${CMAKE_INSTALL_DATADIR}/cmake/cbp" PATTERN "*.in" EXCLUDE)
    install(FILES "${PROJECT_BINARY_DIR}/cbp-install-layout.cmake"
        DESTINATION "${CMAKE_INSTALL_DATADIR}/cmake/cbp")
    install(FILES "${PROJECT_BINARY_DIR}/cbp.pc" DESTINATION "${CMAKE_INSTALL_DATADIR}/pkgconfig")
    install(FILES LICENSE DESTINATION "${CMAKE_INSTALL_DATADIR}/licenses/cbp")
endif()
