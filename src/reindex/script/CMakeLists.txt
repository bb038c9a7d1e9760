shunt_add_library(DEPENDS reindex/model LIBRARIES PkgConfig::jsc)
shunt_embed_file(shunt_reindex_script modules.js)
shunt_embed_file(shunt_reindex_script runtime.js)
