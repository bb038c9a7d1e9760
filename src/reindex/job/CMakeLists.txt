shunt_add_library(DEPENDS reindex/state)
