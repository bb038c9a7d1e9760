"""Test harness that creates, populates and inspects the table db.events on a ClickHouse cluster."""

import shutil
from concurrent.futures import ThreadPoolExecutor

from lab.clickhouse import LegacyNode, build_noop_guard_sql, get_guard_function_name

DEFAULT_COLUMNS = "(day UInt32, id UInt64, text String)"
GUARDED_TABLES = ["db.events_local", "db.other_local"]
CHECKSUM_SQL = "SELECT count(), sum(cityHash64(day, id, text)) FROM db.events WHERE text != 'late'"
# Disables background merges, so that each inserted part remains a separate part.
NO_MERGES_SETTING = "SETTINGS max_bytes_to_merge_at_max_space_in_pool = 1"
SHELL_FLAGS = ["--shell", "sh -c"]


class ClusterHarness:
    def __init__(self, cluster, config, shunt):
        self.cluster = cluster
        self.config = config
        self.shunt = shunt
        self.nodes = cluster.nodes
        self.zookeeper = config.zookeeper
        self.is_legacy = isinstance(self.nodes[0], LegacyNode)
        self.shards = []
        self.flags = []
        self._table_ddls = {}
        self._next_id = 0
        self.zookeeper_root = f"/{shunt.directory.name}"
        cluster.restart_failed_nodes()
        for table_name in [] if self.is_legacy else GUARDED_TABLES:
            self.query_all_nodes(build_noop_guard_sql(table_name))
        self.query_all_nodes("CREATE DATABASE db")

    def query_all_nodes(self, sql):
        with ThreadPoolExecutor() as pool:
            return list(pool.map(lambda node: node.query(sql), self.nodes))

    def clean_up(self):
        # Legacy servers cannot drop a read-only table and start quickly, so delete their data.
        if self.is_legacy:
            self.cluster.kill()
            for node in self.nodes:
                shutil.rmtree(node.data_directory)
            return
        self.cluster.restart_failed_nodes()
        for node in self.nodes:
            for database_name in node.query(
                "SELECT name FROM system.databases WHERE name = 'db' OR name LIKE 'shunt%'"
            ).split():
                node.query(f"DROP DATABASE {database_name} SYNC")
            node.query(
                f"DROP FUNCTION IF EXISTS {get_guard_function_name(GUARDED_TABLES[0])}__twin"
            )

    def create_table(
        self,
        cluster_name="four",
        sharding_key="rand()",
        columns=DEFAULT_COLUMNS,
        engine="MergeTree()",
        table_clauses="PARTITION BY day ORDER BY id " + NO_MERGES_SETTING,
        table_name="events",
        nodes=None,
    ):
        self.shards = [shard.replicas for shard in self.config.clusters[cluster_name]]
        if self.zookeeper and len(self.shards[0]) > 1:
            engine = "Replicated" + engine.replace(
                "(", f"('{self.zookeeper_root}/{{shard}}/{table_name}', '{{replica}}', ", 1
            )
            engine = engine.replace(", )", ")")
        key_argument = ", " + sharding_key if sharding_key else ""
        for node in nodes or [node for shard in self.shards for node in shard]:
            node.query(
                f"CREATE TABLE db.{table_name}_local {columns} ENGINE = {engine} {table_clauses}"
            )
            node.query(
                f"CREATE TABLE db.{table_name} AS db.{table_name}_local ENGINE ="
                f" Distributed({cluster_name}, db, {table_name}_local{key_argument})"
            )
            self._table_ddls[node, table_name] = node.query(
                f"SHOW CREATE TABLE db.{table_name}_local"
            )

    def insert_rows(
        self, shard_count, day_count=2, parts_per_day=4, rows_per_part=2000, table_name="events"
    ):
        """Inserts `parts_per_day` parts per day into each of the first `shard_count` shards."""
        for replicas in self.shards[:shard_count]:
            for _ in range(parts_per_day):
                replicas[0].query(
                    f"INSERT INTO db.{table_name}_local SELECT number % {day_count} + 1, number,"
                    " hex(cityHash64(number))"
                    f" FROM numbers({self._next_id}, {day_count * rows_per_part})",
                    **({} if self.is_legacy else {"max_partitions_per_insert_block": 0}),
                )
                self._next_id += day_count * rows_per_part
        self.sync_replicas(table_name)

    def sync_replicas(self, table_name="events"):
        for replicas in self.shards:
            for node in replicas if len(replicas) > 1 else []:
                if (node, table_name) in self._table_ddls:
                    node.query(f"SYSTEM SYNC REPLICA db.{table_name}_local")

    def build_arguments(self, subcommand, *flags, table="db.events", seed_index=0):
        is_job_command = subcommand not in ("status", "repair")
        return [
            "clickhouse",
            subcommand,
            self.nodes[seed_index].url,
            table,
            *flags,
            *(flag for flag in self.flags if is_job_command or "--node" in flag),
        ]

    def run_shunt(self, subcommand, *flags, expected_exit_code=0, **options):
        return self.shunt(
            *self.build_arguments(subcommand, *flags, **options),
            expected_exit_code=expected_exit_code,
        )

    def start_shunt(self, subcommand, *flags, **options):
        return self.shunt.start(*self.build_arguments(subcommand, *flags, **options))

    def query(self, sql, **settings):
        return self.nodes[0].query(sql, **settings)

    def get_checksum(self):
        return self.query(CHECKSUM_SQL)

    def query_each_shard(self, sql):
        """Returns one result of `sql` per shard. Asserts that it is equal on all replicas."""
        result_sets = [{node.query(sql) for node in replicas} for replicas in self.shards]
        assert all(len(result_set) == 1 for result_set in result_sets), result_sets
        return [result_set.pop() for result_set in result_sets]

    def get_row_counts(self, predicate="1", table_name="events"):
        return [
            int(row_count)
            for row_count in self.query_each_shard(
                f"SELECT count() FROM db.{table_name}_local WHERE {predicate}"
            )
        ]

    def assert_balanced(self, *weights, table_name="events"):
        shard_sizes = [
            replicas[0].query_int(
                "SELECT sum(bytes_on_disk) FROM system.parts WHERE active"
                f" AND rows > 0 AND table = '{table_name}_local'"
            )
            for replicas in self.shards
        ]
        weights = weights or [1] * len(shard_sizes)
        for size, weight in zip(shard_sizes, weights):
            expected_size = sum(shard_sizes) * weight / sum(weights)
            assert abs(size - expected_size) <= 0.05 * expected_size, shard_sizes

    def assert_no_leftover_state(self):
        for (node, table_name), original_ddl in self._table_ddls.items():
            assert node.query(f"SHOW CREATE TABLE db.{table_name}_local") == original_ddl
        for node in self.nodes:
            assert node.query("SELECT name FROM system.databases WHERE name LIKE 'shunt%'") == ""
            # A legacy server detaches ignored_* and unexpected_* parts itself, after a crash
            # between writing a part and registering it.
            assert not [
                part
                for part in node.data_directory.glob("**/detached/*")
                if not (self.is_legacy and part.name.startswith(("ignored_", "unexpected_")))
            ]
            if self.is_legacy:
                continue
            assert (
                node.query(
                    "SELECT name FROM system.functions WHERE name LIKE 'shunt%' AND"
                    " (name LIKE '%twin' OR NOT endsWith(create_query, '-> 1'))"
                )
                == ""
            )

    def assert_merges_enabled(self):
        for node, table_name in self._table_ddls:
            # OPTIMIZE fails while SYSTEM STOP MERGES is in effect.
            node.query(f"OPTIMIZE TABLE db.{table_name}_local FINAL")
