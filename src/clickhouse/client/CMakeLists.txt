shunt_add_library(DEPENDS clickhouse/model)
