shunt_add_library(
  DEPENDS cli/parser clickhouse/job mysql/chunking reindex/metadata sharding/map
  LIBRARIES tomlplusplus::tomlplusplus)
