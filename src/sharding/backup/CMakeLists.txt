shunt_add_library(DEPENDS sharding/metadata LIBRARIES zstd::libzstd_shared)
