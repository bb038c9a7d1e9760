shunt_add_library(DEPENDS sharding/metadata)
