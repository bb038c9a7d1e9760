cmake_minimum_required(VERSION 4.4)
project(shunt VERSION 0.1.0 LANGUAGES CXX)
include(cmake/toolchain_check.cmake)

option(SHUNT_TESTS "Build the unit tests and the planner benchmark, and register all tests" OFF)
# A unity build parses the library headers once for each directory. File-local names must
# therefore be unique within a directory.
option(CMAKE_UNITY_BUILD "Compile each directory as one translation unit" ON)

set(CMAKE_CXX_STANDARD 23)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_FLAGS_RELEASE -O2)
add_compile_options(-Wall -Wextra -Wshadow -Wconversion -Wno-sign-conversion
                    -Wno-missing-field-initializers)

include(cmake/dependencies.cmake)
include(cmake/targets.cmake)
add_subdirectory(src)

add_executable(shunt src/main.cpp)
target_link_libraries(shunt PRIVATE shunt_cli)
# Debian 12's C++ runtime is that of GCC 12, which lacks symbols that GCC 16's headers use.
# So libstdc++ and libgcc.a, which has the arithmetic helpers, are linked statically. The unwinder
# must come from libgcc_s: with -static-libgcc, an exception that crosses a shared library aborts.
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  target_link_options(shunt PRIVATE -static-libstdc++)
  target_link_libraries(shunt PRIVATE gcc)
endif()
include(packaging/install.cmake)

if(SHUNT_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_executable(planner_bench bench/planner.cpp)
  target_link_libraries(planner_bench PRIVATE shunt_clickhouse_planner)
endif()
