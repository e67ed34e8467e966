# Defines cbp's targets, for find_package and for add_subdirectory:
#
#   cbp::cbp      a static library that the consuming project compiles, with its own toolchain.
#   cbp::headers  the headers alone, for a target that defines CBP_IMPLEMENTATION itself.
#
# Both are imported targets, so a library that links one can be exported with install(EXPORT).

if(CMAKE_VERSION VERSION_LESS 3.22)
    set(cbp_FOUND FALSE)
    set(cbp_NOT_FOUND_MESSAGE "cbp requires CMake 3.22 or newer")
    return()
endif()
cmake_policy(VERSION 3.22...4.4)

include("${CMAKE_CURRENT_LIST_DIR}/cbp-header.cmake")
if(TARGET cbp::cbp)
    return()
endif()

if(NOT CMAKE_C_COMPILER_LOADED AND NOT CMAKE_CXX_COMPILER_LOADED)
    enable_language(C)
endif()

option(CBP_OPENMP "Compile cbp::cbp with OpenMP, so that a call can use several threads" OFF)
set(CBP_COMPILE_OPTIONS "${CBP_COMPILE_OPTIONS}" CACHE STRING
    "A list of compiler options for cbp::cbp, which override its own")

function(_cbp_add_header_target language)
    add_library(cbp::headers INTERFACE IMPORTED GLOBAL)
    target_include_directories(cbp::headers INTERFACE "${cbp_INCLUDE_DIR}")
    foreach(switch IN ITEMS
            CBP_ONE_LANE CBP_NO_AVX512 CBP_NO_AVX2 CBP_NO_SSE2 CBP_NO_F32 CBP_NO_F64 CBP_NO_TRAINING)
        option(${switch} "Define ${switch}, which cbp.h describes" OFF)
        if(${switch})
            target_compile_definitions(cbp::headers INTERFACE ${switch})
        endif()
    endforeach()
    if(UNIX OR (NOT WIN32 AND CMAKE_${language}_COMPILER_ID MATCHES "^(GNU|Clang)$"))
        target_link_libraries(cbp::headers INTERFACE m)
    endif()
endfunction()

# These options follow the project's own on the command line, so they take precedence. Unoptimized
# kernels are many times slower and ignore the CBP_NO_ switches, and cbp.h rejects fast math.
function(_cbp_set_compile_options target language)
    set(compiler "${CMAKE_${language}_COMPILER_ID}")
    if(compiler STREQUAL "MSVC")
        # The Debug configuration has /RTC1, with which /O2 is an error.
        set(options $<$<NOT:$<CONFIG:Debug,MinSizeRel>>:/O2> /fp:precise)
    elseif(CMAKE_${language}_COMPILER_FRONTEND_VARIANT STREQUAL "MSVC")
        set(options $<$<NOT:$<CONFIG:MinSizeRel>>:/O2> /fp:precise /w)
    elseif(compiler MATCHES "GNU|Clang|IntelLLVM")
        # As one group, which CMake does not drop if the project has one of the options earlier.
        set(options "SHELL:$<IF:$<CONFIG:MinSizeRel>,-Os,-O2> -fno-fast-math -w")
    else()
        set(options "")
    endif()
    # GCC does not align the stack of 64-bit Windows for the AVX registers that it spills.
    if(WIN32 AND compiler STREQUAL "GNU")
        include(CheckCompilerFlag)
        set(option -Wa,-muse-unaligned-vector-move)
        check_compiler_flag(${language} ${option} CBP_HAS_UNALIGNED_VECTOR_MOVE)
        if(CBP_HAS_UNALIGNED_VECTOR_MOVE)
            list(APPEND options ${option})
        endif()
    endif()
    target_compile_options(${target} PRIVATE ${options} ${CBP_COMPILE_OPTIONS})
endfunction()

function(_cbp_add_targets)
    if(CMAKE_C_COMPILER_LOADED)
        set(language C)
    else()
        set(language CXX)
    endif()
    _cbp_add_header_target(${language})

    set(source "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/cbp.c")
    set_source_files_properties("${source}" PROPERTIES LANGUAGE ${language})
    add_library(cbp_implementation STATIC EXCLUDE_FROM_ALL "${source}")
    target_link_libraries(cbp_implementation PRIVATE cbp::headers)
    if(CBP_OPENMP)
        find_package(OpenMP REQUIRED COMPONENTS ${language})
        target_link_libraries(cbp_implementation PRIVATE OpenMP::OpenMP_${language})
    endif()
    _cbp_set_compile_options(cbp_implementation ${language})
    set_target_properties(cbp_implementation PROPERTIES
        ${language}_STANDARD 11 ${language}_EXTENSIONS ON)
    get_property(has_shared_libraries GLOBAL PROPERTY TARGET_SUPPORTS_SHARED_LIBS)
    if(has_shared_libraries AND NOT DEFINED CMAKE_POSITION_INDEPENDENT_CODE)
        set_target_properties(cbp_implementation PROPERTIES POSITION_INDEPENDENT_CODE ON)
    endif()

    add_library(cbp::cbp INTERFACE IMPORTED GLOBAL)
    target_include_directories(cbp::cbp INTERFACE "${cbp_INCLUDE_DIR}")
    target_link_libraries(cbp::cbp INTERFACE cbp_implementation)
endfunction()

_cbp_add_targets()
