shunt_add_library(DEPENDS mysql/chunking sharding/map)
