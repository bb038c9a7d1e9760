"""ClickHouse benchmark tables, loaded once and restored by hard links before each measurement."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from lab.clickhouse import LegacyNode, Node, Shard

# Maps each column definition to the expression that generates its values.
EVENT_COLUMNS = {
    "time DateTime": "toDateTime('2026-01-01 00:00:00') + {offset_seconds}",
    "user UInt64": "cityHash64(number) % 5000000",
    "url String": "concat('https://example.com/p/', toString(cityHash64(number, 1) % 100000))",
    "country String": "toString(cityHash64(number, 4) % 200)",
    "amount Float64": "cityHash64(number, 2) % 100000 / 100",
    "duration UInt32": "cityHash64(number, 3) % 1000",
}
WIDE_COLUMNS = EVENT_COLUMNS | {
    f"c{i} {'String' if i % 4 == 0 else 'UInt32'}": (
        f"{'toString' if i % 4 == 0 else ''}(intHash32(number + {i}) % {10 ** (1 + i % 5)})"
    )
    for i in range(94)
}


@dataclass(frozen=True)
class Dataset:
    title: str
    row_count: int
    partition_count: int
    parts_per_partition: int  # The part count of one partition on one source shard.
    source_shard_count: int = 3
    is_wide: bool = False


class EventTable:
    """The Distributed table db.events and its local table db.local. The last shard starts empty."""

    def __init__(self, shards: list[Shard], dataset: Dataset) -> None:
        self.shards = shards
        self.dataset = dataset
        self.first_replicas = [shard.replicas[0] for shard in shards]
        self.nodes = [node for shard in shards for node in shard.replicas]
        self.is_legacy = isinstance(self.nodes[0], LegacyNode)
        self._columns = WIDE_COLUMNS if dataset.is_wide else EVENT_COLUMNS
        self._seconds_per_partition = 360 * 86400 // dataset.partition_count
        self._generation = 0
        for node in self.nodes:
            node.query("CREATE DATABASE db")
            self.create_table(node, "snapshot", is_replicated=False)
        with ThreadPoolExecutor() as executor:
            list(executor.map(self._load_shard, range(dataset.source_shard_count)))

    def create_table(self, node: Node, table_name: str, is_replicated: bool) -> None:
        engine = (
            "MergeTree"
            if not is_replicated
            else (
                f"ReplicatedMergeTree('/{{shard}}/{table_name}{self._generation}', '{{replica}}')"
            )
        )
        # Merges are disabled: they would add the same noise to shunt and to the baselines, and
        # extra work to the baselines.
        node.query(
            f"CREATE TABLE db.{table_name} ({', '.join(self._columns)}) ENGINE = {engine}"
            f" PARTITION BY intDiv(toUInt32(time) - 1767225600, {self._seconds_per_partition})"
            " ORDER BY (user, time) SETTINGS max_bytes_to_merge_at_max_space_in_pool = 1"
        )

    def reset_data(self, sharding_key: str) -> None:
        """Recreates the tables with `sharding_key`, and restores db.local from db.snapshot."""
        self._generation += 1
        for node in self.nodes:
            for table_name in "events", "local", "staging":
                node.query(
                    f"DROP TABLE IF EXISTS db.{table_name}{'' if self.is_legacy else ' SYNC'}"
                )
            self.create_table(node, "local", is_replicated=self.is_legacy)
            self.create_table(node, "staging", is_replicated=False)
            node.query(
                "CREATE TABLE db.events AS db.local"
                f" ENGINE = Distributed(bench, db, local, {sharding_key})"
            )
        for node in self.first_replicas[: self.dataset.source_shard_count]:
            self.attach_partitions(
                node, "snapshot", "local", list(range(self.dataset.partition_count))
            )
        self.wait_for_pending_inserts()

    def attach_partitions(
        self, node: Node, source_table: str, target_table: str, partitions: list[int]
    ) -> None:
        node.query(
            f"ALTER TABLE db.{target_table} "
            + ", ".join(
                f"ATTACH PARTITION {partition} FROM db.{source_table}" for partition in partitions
            )
        )

    def wait_for_pending_inserts(self) -> None:
        """Waits until every replica has received all inserted rows."""
        for node in self.nodes:
            node.query(
                "SYSTEM SYNC REPLICA db.local"
                if self.is_legacy
                else "SYSTEM FLUSH DISTRIBUTED db.events"
            )

    def compute_checksum(self) -> str:
        return self.nodes[0].query("SELECT count(), sum(cityHash64(*)) FROM db.events")

    def _load_shard(self, shard_index: int) -> None:
        dataset = self.dataset
        rows_per_part = dataset.row_count // (
            dataset.source_shard_count * dataset.partition_count * dataset.parts_per_partition
        )
        # One pass writes one part to each partition.
        rows_per_pass = rows_per_part * dataset.partition_count
        rows_per_shard = dataset.parts_per_partition * rows_per_pass
        offset_expression = (
            f"intDiv(number % {rows_per_pass}, {rows_per_part}) * {self._seconds_per_partition}"
            f" + cityHash64(number, 5) % {self._seconds_per_partition}"
        )
        select_list = ", ".join(self._columns.values()).format(offset_seconds=offset_expression)
        batch_size = rows_per_part * max(
            1, min(100, dataset.partition_count, 10**6 // rows_per_part)
        )
        for row_offset in range(
            shard_index * rows_per_shard, (shard_index + 1) * rows_per_shard, batch_size
        ):
            row_source = (
                f"system.numbers LIMIT {row_offset}, {batch_size}"
                if self.is_legacy
                else f"numbers({row_offset}, {batch_size})"
            )
            self.first_replicas[shard_index].query(
                f"INSERT INTO db.snapshot SELECT {select_list} FROM {row_source}",
                min_insert_block_size_rows=batch_size,
                min_insert_block_size_bytes=0,
            )
