shunt_add_library(DEPENDS clickhouse/discovery clickhouse/swap)
