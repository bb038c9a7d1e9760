shunt_add_library(DEPENDS job/engine)

# static_files.inc holds one map entry, from path to content, for each file in static/.
file(GLOB files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/static static/*)
foreach(file ${files})
  shunt_embed_file(shunt_ui static/${file})
  string(APPEND entries "{\"/${file}\",\n#include \"${file}.inc\"\n},\n")
endforeach()
file(CONFIGURE OUTPUT embedded/static_files.inc CONTENT "${entries}")
