shunt_add_library(DEPENDS job/engine reindex/documents reindex/metadata)
