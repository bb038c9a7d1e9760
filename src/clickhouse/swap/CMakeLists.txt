shunt_add_library(DEPENDS clickhouse/copy clickhouse/planner)
