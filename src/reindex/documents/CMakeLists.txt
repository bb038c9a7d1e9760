shunt_add_library(DEPENDS reindex/client LIBRARIES simdjson::simdjson)
