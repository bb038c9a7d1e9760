# Adds the static library of the current directory: src/job/engine becomes shunt_job_engine.
#
#   DEPENDS    Directories of src. The library can include only their headers, those of their
#              dependencies, and its own.
#   LIBRARIES  Third-party targets, which its headers must not include.
function(shunt_add_library)
  cmake_parse_arguments(PARSE_ARGV 0 arg "" "" "DEPENDS;LIBRARIES")
  file(RELATIVE_PATH directory ${PROJECT_SOURCE_DIR}/src ${CMAKE_CURRENT_SOURCE_DIR})
  string(MAKE_C_IDENTIFIER shunt_${directory} target)
  file(GLOB sources CONFIGURE_DEPENDS *.cpp *.h)
  add_library(${target} STATIC ${sources})
  set_target_properties(${target} PROPERTIES
    LINKER_LANGUAGE CXX UNITY_BUILD_BATCH_SIZE 0 ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

  # An include root that contains this directory alone.
  set(link ${PROJECT_BINARY_DIR}/include/${target}/${directory})
  cmake_path(GET link PARENT_PATH link_parent)
  file(MAKE_DIRECTORY ${link_parent})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${link} SYMBOLIC)
  target_include_directories(${target} PUBLIC ${PROJECT_BINARY_DIR}/include/${target})

  foreach(dependency ${arg_DEPENDS})
    string(MAKE_C_IDENTIFIER shunt_${dependency} dependency_target)
    if(NOT TARGET ${dependency_target})
      message(FATAL_ERROR
        "src/${directory} depends on src/${dependency}, which must precede it in src/CMakeLists.txt")
    endif()
    target_link_libraries(${target} PUBLIC ${dependency_target})
  endforeach()
  target_link_libraries(${target} PRIVATE ${arg_LIBRARIES})
endfunction()

# Makes a text file of the current directory a string literal for `target`: #include "NAME.inc".
function(shunt_embed_file target file)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
  file(READ ${file} text)
  cmake_path(GET file FILENAME name)
  file(CONFIGURE OUTPUT embedded/${name}.inc CONTENT [[R"embedded(@text@)embedded"]] @ONLY)
  target_include_directories(${target} PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/embedded)
endfunction()
