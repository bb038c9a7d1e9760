# In dependency order: a directory can depend only on those before it, so there is no cycle.
foreach(directory
    base
    job/journal job/engine
    ui
    mysql/sql mysql/client mysql/schema mysql/chunking
    dml
    tidb
    clickhouse/model clickhouse/client clickhouse/discovery clickhouse/planner clickhouse/copy
    clickhouse/swap clickhouse/job
    reindex/model reindex/client reindex/script reindex/documents reindex/metadata reindex/state
    reindex/job
    sharding/map sharding/metadata sharding/topology sharding/reshard sharding/backup
    router/protocol router/analyzer router/planner router/executor
    cli/parser cli/flags cli/commands cli)
  add_subdirectory(${directory})
endforeach()
