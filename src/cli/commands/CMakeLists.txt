shunt_add_library(
  DEPENDS cli/flags dml reindex/job router/executor sharding/backup sharding/reshard tidb ui)
