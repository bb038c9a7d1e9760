shunt_add_library(DEPENDS mysql/schema LIBRARIES PkgConfig::deflate)
