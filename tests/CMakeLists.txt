find_package(GTest REQUIRED)
find_package(rapidcheck REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} unit/*.cpp)
add_executable(unit_tests ${sources})
target_include_directories(unit_tests PRIVATE .)
target_compile_options(unit_tests PRIVATE -O0)
target_link_libraries(unit_tests PRIVATE shunt_cli GTest::gmock_main rapidcheck SQLite3::SQLite3)

# A unity build has one translation unit for each subdirectory of unit/.
set_target_properties(unit_tests PROPERTIES UNITY_BUILD_MODE GROUP)
foreach(source ${sources})
  string(REGEX REPLACE "^unit/([a-z]+).*" "\\1" group ${source})
  set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
endforeach()

add_test(NAME unit COMMAND unit_tests --gtest_brief=1)
# One pytest run, so that its workers share their servers. It takes further flags from the
# environment variable PYTEST_ADDOPTS. Debian's Python has the packages that lab/install.sh adds.
add_test(NAME pytest COMMAND /usr/bin/python3 -B -m pytest -q -n 4 --dist loadgroup tests
         WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
set_tests_properties(pytest PROPERTIES
  TIMEOUT 0 ENVIRONMENT_MODIFICATION SHUNT_LAB_BINARY=set:$<TARGET_FILE:shunt>)
