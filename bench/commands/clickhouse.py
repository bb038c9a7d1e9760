"""Times the ClickHouse commands on a table of parcels with Nullable, Array and Enum columns."""

import json
from functools import partial

from bench.clickhouse import SHELL_FLAGS
from bench.commands.scaling_benchmark import ScalingBenchmark
from lab.clickhouse import Cluster, ClusterConfig, build_noop_guard_sql

# Maps each column definition to the expression that generates its values.
PARCEL_COLUMNS = {
    "id UInt64": "intHash64(number)",
    "sent Date": "toDate('2025-01-01') + number % 150",
    "depot LowCardinality(String)": "concat('depot ', toString(intHash32(number) % 300))",
    "state Enum8('open' = 1, 'sent' = 2, 'lost' = 3)": "CAST(1 + number % 3 AS Int8)",
    "grams Nullable(UInt32)": "nullIf(intHash32(number + 1) % 30000, 0)",
    "stops Array(UInt16)": (
        "arrayMap(i -> toUInt16(intHash32(number + i) % 900), range(number % 4))"
    ),
    "price Decimal(9, 2)": "intHash32(number + 2) % 10000 / 100",
}
PARTITION_IDS = [202501, 202502, 202503, 202504, 202505]


class ParcelTable:
    """The Distributed table db.parcels. Shards 1 and 2 have the rows, and shard 3 starts empty."""

    def __init__(self, cluster: Cluster, row_count: int) -> None:
        self._cluster, self._nodes = cluster, cluster.nodes
        cluster.query_all_nodes("DROP DATABASE IF EXISTS db SYNC")
        cluster.query_all_nodes("CREATE DATABASE db")
        self._create_table("snapshot", "MergeTree")
        for i, node in enumerate(self._nodes[:2]):
            node.query(
                f"INSERT INTO db.snapshot SELECT {', '.join(PARCEL_COLUMNS.values())}"
                f" FROM numbers({i * row_count // 2}, {row_count // 2})"
            )
        self.reset_data("rand()")
        self._expected_checksum = self._compute_checksum()

    def _create_table(self, table_name: str, engine: str) -> None:
        self._cluster.query_all_nodes(
            f"CREATE TABLE db.{table_name} ({', '.join(PARCEL_COLUMNS)}) ENGINE = {engine}"
            " PARTITION BY toYYYYMM(sent) ORDER BY id"
            " SETTINGS max_bytes_to_merge_at_max_space_in_pool = 1"
        )

    def reset_data(self, sharding_key: str, engine: str = "MergeTree") -> None:
        for table_name in "parcels", "local":
            self._cluster.query_all_nodes(f"DROP TABLE IF EXISTS db.{table_name} SYNC")
        self._create_table("local", engine)
        self._cluster.query_all_nodes(
            "CREATE TABLE db.parcels AS db.local"
            f" ENGINE = Distributed(bench, db, local, {sharding_key})"
        )
        self._cluster.query_all_nodes(
            "ALTER TABLE db.local "
            + ", ".join(
                f"ATTACH PARTITION {partition_id} FROM db.snapshot"
                for partition_id in PARTITION_IDS
            )
        )

    def _compute_checksum(self) -> str:
        return self._nodes[0].query(
            "SELECT count(), sum(cityHash64(id, ifNull(grams, 0), stops)) FROM db.parcels"
        )

    def verify_move(self) -> bool:
        """Returns whether the table's checksum is unchanged and shard 3 has rows."""
        return (
            self._compute_checksum() == self._expected_checksum
            and self._nodes[2].query_int("SELECT count() FROM db.local") > 0
        )

    def get_first_part_name(self) -> str:
        return self._nodes[0].query(
            "SELECT min(name) FROM system.parts WHERE active"
            " AND database = 'db' AND table = 'local'"
        )


def measure_commands(
    benchmark: ScalingBenchmark, table: ParcelTable, url: str, row_count: int
) -> None:
    def measure_mode(
        mode: str, *flags: str, sharding_key: str = "rand()", engine: str = "MergeTree"
    ) -> None:
        benchmark.measure_job(
            f"clickhouse {mode}",
            "clickhouse",
            mode.split()[0].rstrip(","),
            url,
            "db.parcels",
            *flags,
            set_up=partial(table.reset_data, sharding_key, engine),
            verify_result=table.verify_move,
        )

    move_flags = ["--from-shard=1", "--to-shard=3", *SHELL_FLAGS]
    measure_mode("move --part", "--part", table.get_first_part_name(), *move_flags)
    measure_mode("move --partition", f"--partition={PARTITION_IDS[0]}", *move_flags)
    measure_mode("drain --shell", "--shard=1", *SHELL_FLAGS)
    measure_mode("rebalance --shell", *SHELL_FLAGS)
    measure_mode("rebalance, by SQL")
    measure_mode("rebalance, by key, Replacing", sharding_key="id", engine="ReplacingMergeTree")
    measure_mode("rebalance, by key", sharding_key="id")
    benchmark.measure_job(
        "clickhouse repair, no-op",
        "clickhouse",
        "repair",
        url,
        "db.parcels",
        set_up=lambda: None,
        verify_result=table.verify_move,
    )
    table.reset_data("id")
    benchmark.measure_command(
        "clickhouse rebalance, by key, dry run",
        "clickhouse",
        "rebalance",
        url,
        "db.parcels",
        "--json",
        verify_output=lambda stdout: json.loads(stdout)["state"] == "planned",
    )
    benchmark.measure_command(
        "clickhouse status",
        "clickhouse",
        "status",
        url,
        "db.parcels",
        verify_output=lambda stdout: f"{row_count // 2:,}" in stdout,
    )


def measure_all_sizes(benchmark: ScalingBenchmark) -> None:
    with Cluster(benchmark.directory, 3) as cluster:
        cluster.start(ClusterConfig({"bench": cluster.build_shards(1, 1, 1)}, ["db.local"]))
        cluster.query_all_nodes(build_noop_guard_sql("db.local"))
        for row_count in benchmark.iterate_sizes("rows", 1000, 1_000_000):
            measure_commands(
                benchmark, ParcelTable(cluster, row_count), cluster.nodes[0].url, row_count
            )
