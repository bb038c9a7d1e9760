"""Baselines that rebalance with plain SQL and default server settings, without verification."""

from concurrent.futures import ThreadPoolExecutor

from bench.clickhouse_tables import EventTable
from lab.clickhouse import PASSWORD, USER, quote_literal

NO_PARTITION_LIMIT_CLAUSE = " SETTINGS max_partitions_per_insert_block = 0"


def rewrite_table(table: EventTable) -> None:
    """Moves all partitions to db.staging, then reinserts them through the Distributed table.

    This is the algorithm of clickhouse-reshard, run on all shards concurrently.
    """

    def stage_partitions(shard_index: int) -> None:
        node = table.first_replicas[shard_index]
        table.attach_partitions(
            node, "local", "staging", list(range(table.dataset.partition_count))
        )
        node.query("TRUNCATE TABLE db.local")

    def reinsert_rows(shard_index: int) -> None:
        node = table.first_replicas[shard_index]
        node.query("INSERT INTO db.events SELECT * FROM db.staging" + NO_PARTITION_LIMIT_CLAUSE)
        node.query("SYSTEM FLUSH DISTRIBUTED db.events")
        node.query("TRUNCATE TABLE db.staging")

    with ThreadPoolExecutor() as executor:
        for run_step in stage_partitions, reinsert_rows:
            list(executor.map(run_step, range(table.dataset.source_shard_count)))


def copy_with_insert_select(table: EventTable) -> None:
    """Copies the last shard's fraction of the rows to it from all source shards concurrently.

    The rows are not deleted from the source shards, so the duration excludes that step.
    """
    dataset = table.dataset
    shard_count = len(table.shards)
    # Each source shard sends empty_shard_count / shard_count of its parts.
    empty_shard_count = shard_count - dataset.source_shard_count

    def copy_from_shard(shard_index: int) -> None:
        source_node = table.first_replicas[shard_index]
        part_names = source_node.query(
            "SELECT name FROM system.parts WHERE active AND table = 'local'"
            " ORDER BY partition_id, name"
        ).split()
        selected_parts = [
            name for i, name in enumerate(part_names) if i % shard_count < empty_shard_count
        ]
        predicate = (
            f"_part IN ({', '.join(map(quote_literal, selected_parts))})"
            if len(part_names) > 1
            else f"duration % {shard_count} < {empty_shard_count}"
        )
        table.first_replicas[-1].query(
            f"INSERT INTO db.local SELECT * FROM remote('127.0.0.1:{source_node.tcp_port}',"
            f" db, local, '{USER}', {quote_literal(PASSWORD)}) WHERE {predicate}"
            f"{'' if table.is_legacy else NO_PARTITION_LIMIT_CLAUSE}"
        )

    with ThreadPoolExecutor() as executor:
        list(executor.map(copy_from_shard, range(dataset.source_shard_count)))
    table.wait_for_pending_inserts()
