shunt_add_library(DEPENDS reindex/client reindex/script)
