# Stops the configuration unless the standard library is that of GCC 16 or later. Clang 22 may
# compile against it, for the sanitizers.
include(CheckSourceCompiles)

set(compiler "${CMAKE_CXX_COMPILER} is ${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}")
check_source_compiles(CXX [[
  #include <version>
  static_assert(_GLIBCXX_RELEASE >= 16);
  #ifdef __clang__
  static_assert(__clang_major__ >= 22);
  #endif
  int main() {}
]] SHUNT_HAS_GCC_16)
if(NOT SHUNT_HAS_GCC_16)
  message(FATAL_ERROR "shunt needs GCC 16 or later, but ${compiler}. "
    "Put GCC 16's g++ first in PATH or name it in CXX, and delete ${PROJECT_BINARY_DIR}.")
endif()
