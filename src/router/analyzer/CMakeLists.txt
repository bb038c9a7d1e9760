shunt_add_library(DEPENDS router/protocol sharding/metadata)
