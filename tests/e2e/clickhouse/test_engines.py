"""Checks that moves preserve the data of each MergeTree engine and feature."""

import pytest

from lab.clickhouse import ClusterConfig
from lab.process import wait_until
from lab.read_checker import ReadChecker
from .cluster_harness import NO_MERGES_SETTING, SHELL_FLAGS

PARAMETRIZE_TRANSFER_METHOD = pytest.mark.parametrize(
    "transfer_flags", [SHELL_FLAGS, []], ids=["files", "rows"]
)
SINGLE_PARTITION_CLAUSES = "ORDER BY id " + NO_MERGES_SETTING
MOVE_ALL_FLAGS = ["--partition", "all", "--from-shard", 1, "--to-shard", 2, "--execute"]

# Each value is (engine, columns, successive row versions for the same keys, `v` under FINAL).
ROW_MERGING_ENGINES = {
    "replacing": ("ReplacingMergeTree()", "v Int64", ["1", "2"], 2),
    "replacing-version": ("ReplacingMergeTree(v)", "v UInt64", ["2", "1"], 2),
    "replacing-deleted": (
        "ReplacingMergeTree(n, gone)",
        "v Int64, n UInt8, gone UInt8",
        ["4, 1, 0", "4, 2, number % 2"],
        2,
    ),
    "collapsing": ("CollapsingMergeTree(s)", "v Int64, s Int8", ["1, 1", "1, -1", "2, 1"], 2),
    "versioned": (
        "VersionedCollapsingMergeTree(s, n)",
        "v Int64, s Int8, n UInt8",
        ["2, 1, 2", "1, 1, 1", "1, -1, 1"],
        2,
    ),
    "summing": ("SummingMergeTree()", "v Int64", ["1", "2"], 3),
    "aggregating": (
        "AggregatingMergeTree()",
        "v SimpleAggregateFunction(anyLast, Int64)",
        ["1", "2"],
        2,
    ),
    "coalescing": ("CoalescingMergeTree()", "v Nullable(Int64)", ["1", "2", "NULL"], 2),
}


@pytest.mark.parametrize("sharding_key", ["id", "rand()"])
@pytest.mark.parametrize("engine_variant", ROW_MERGING_ENGINES)
def test_select_final_is_consistent_during_rebalance(harness, engine_variant, sharding_key):
    engine, columns, row_versions, final_value = ROW_MERGING_ENGINES[engine_variant]
    harness.create_table(
        "two", sharding_key, f"(id UInt64, {columns})", engine, SINGLE_PARTITION_CLAUSES
    )
    for values in row_versions:
        harness.query(f"INSERT INTO db.events_local SELECT number, {values} FROM numbers(4000)")
    query = "SELECT sum(v), count() FROM db.events FINAL"
    assert harness.query(query).split()[0] == str(4000 * final_value)
    with ReadChecker(harness.nodes[:2], [query], interval_seconds=0.02) as read_checker:
        harness.run_shunt("rebalance", *SHELL_FLAGS, "--execute")
    assert read_checker.mismatches == []
    assert min(harness.get_row_counts()) > 0
    harness.assert_merges_enabled()
    assert harness.query(query).split()[0] == str(4000 * final_value)


@pytest.mark.parametrize(
    "sharding_key, subcommand, flags",
    [
        ("id", "rebalance", ["--execute"]),
        ("", "move", MOVE_ALL_FLAGS),
        ("", "move", MOVE_ALL_FLAGS + SHELL_FLAGS),
    ],
)
@pytest.mark.parametrize("update_step", [None, "intent"], ids=["before", "during"])
def test_moved_row_does_not_replace_newer_row_on_target(
    harness, start_proxy, sharding_key, subcommand, flags, update_step
):
    harness.create_table(
        "two",
        sharding_key,
        "(id UInt64, v String)",
        "ReplacingMergeTree()",
        SINGLE_PARTITION_CLAUSES,
    )
    harness.query("INSERT INTO db.events_local SELECT number, 'old' FROM numbers(100)")

    def update_rows(_=None):
        harness.nodes[1].query("INSERT INTO db.events_local VALUES (1, 'new')", async_insert=0)
        return True

    start_proxy(harness).add_failpoint(update_step, update_rows) if update_step else update_rows()
    harness.run_shunt(subcommand, *flags)
    assert harness.query("SELECT v FROM db.events FINAL WHERE id = 1") == "new"
    assert harness.query("SELECT count() FROM db.events FINAL") == "100"


def test_retained_row_does_not_replace_row_inserted_during_copy(harness, start_proxy):
    harness.create_table(
        "two", "id", "(id UInt64, v String)", "ReplacingMergeTree()", SINGLE_PARTITION_CLAUSES
    )
    harness.query("INSERT INTO db.events_local SELECT number, 'old' FROM numbers(100)")
    start_proxy(harness).add_failpoint(
        "intent",
        lambda _: harness.query("INSERT INTO db.events_local VALUES (2, 'new')", async_insert=0)
        == "",
    )
    harness.run_shunt("rebalance", "--execute")
    assert harness.query("SELECT v FROM db.events FINAL WHERE id = 2") == "new"


def test_drain_moves_newer_row_inserted_on_source_during_copy(harness, start_proxy):
    harness.create_table(
        "two", "", "(id UInt64, v String)", "ReplacingMergeTree()", SINGLE_PARTITION_CLAUSES
    )
    harness.query("INSERT INTO db.events_local SELECT number, 'old' FROM numbers(100)")
    start_proxy(harness).add_failpoint(
        "intent",
        lambda _: harness.query("INSERT INTO db.events_local VALUES (2, 'new')", async_insert=0)
        == "",
    )
    harness.run_shunt("drain", "--shard", 1, "--execute")
    assert harness.query("SELECT v FROM db.events FINAL WHERE id = 2") == "new"


def test_reattaching_existing_target_part_does_not_corrupt_original(harness, start_proxy):
    harness.create_table(
        "two",
        "",
        "(id UInt64, v String)",
        "ReplacingMergeTree()",
        SINGLE_PARTITION_CLAUSES + ", min_bytes_for_wide_part = 0, assign_part_uuids = 1",
    )
    for node_index, node in enumerate(harness.nodes[:2]):
        node.query(
            f"INSERT INTO db.events_local SELECT number, '' FROM numbers({node_index}00, 100)"
        )
    failpoint = start_proxy(harness).add_failpoint("intent", lambda _: shunt_process.kill())
    shunt_process = harness.start_shunt("move", *MOVE_ALL_FLAGS, *SHELL_FLAGS)
    assert failpoint.triggered.wait(120)
    assert (
        harness.nodes[1].query("CHECK TABLE db.events_local", check_query_single_value_result=1)
        == "1"
    )


def test_sorting_key_in_multiple_partitions_moves_in_single_commit(harness):
    harness.create_table("two", "id", engine="ReplacingMergeTree(day)")
    harness.query(
        "INSERT INTO db.events_local SELECT number % 3, intDiv(number, 3), '' FROM numbers(300)"
    )
    single_partition_process = harness.run_shunt(
        "rebalance", "--partitions", 1, "--execute", expected_exit_code=2
    )
    assert "one sorting key in several partitions" in single_partition_process.stderr
    with ReadChecker(
        harness.nodes[:2], ["SELECT count(), sum(day) FROM db.events FINAL"]
    ) as read_checker:
        shunt_process = harness.run_shunt("rebalance", "--batch-size", 1, "--execute", "--json")
    assert shunt_process.json["units_done"] == 1
    assert read_checker.mismatches == []
    assert harness.get_row_counts() == [150, 150]


COLUMN_VALUES = {
    "Nullable(Float64)": "[NULL, nan, inf, -0., 0.1][number % 5 + 1]",
    "LowCardinality(Nullable(String))": "if(number % 3, NULL, toString(number % 7))",
    "String": "concat(char(0, 255, 9, 10, 39, 92), toString(number))",
    "FixedString(3)": "toFixedString(toString(number % 1000), 3)",
    "Array(Nullable(Int32))": "[NULL, number]",
    "Array(Array(LowCardinality(String)))": "[[], ['a', toString(number % 9)]]",
    "Map(String, Array(UInt64))": "map('b', [number], 'a', [])",
    "Tuple(a Nullable(UInt8), b String)": "(NULL, toString(number))",
    "Nested(x UInt8, y String)": "[(1, 'a')]",
    "Decimal(38, 10)": "number / 7",
    "Decimal(76, 5)": "number",
    "Int256": "-number",
    "UInt128": "number",
    "BFloat16": "number",
    "Date32": "number",
    "DateTime64(9, 'Europe/Berlin')": "1761440400 + number",
    "UUID": "generateUUIDv4(number)",
    "IPv4": "number",
    "IPv6": "toIPv6('::1')",
    "Bool": "number % 2",
    "Enum8('a, b' = 1, 'it''s' = 2)": "number % 2 + 1",
    "Point": "(number, 1)",
    "Polygon": "[[(0, 0), (number, 1)]]",
    "JSON(max_dynamic_paths = 2)": 'concat(\'{"k\', toString(number % 5), \'": [1], "z": "s"}\')',
    "Dynamic": "if(number % 2, number::Dynamic, 'x'::Dynamic)",
    "Variant(String, UInt64)": "if(number % 2, number::Variant(String, UInt64), NULL)",
    "SimpleAggregateFunction(max, Nullable(UInt64))": "number",
    "AggregateFunction(uniq, UInt64)": "arrayReduce('uniqState', range(number, number + 40))",
    "AggregateFunction(uniqExact, String)": (
        "arrayReduce('uniqExactState', arrayMap(toString, range(number % 50)))"
    ),
    "AggregateFunction(quantileTDigest, UInt64)": (
        "arrayReduce('quantileTDigestState', range(toUInt64(number % 300 + 1), toUInt64(999)))"
    ),
    "AggregateFunction(groupBitmap, UInt64)": (
        "arrayReduce('groupBitmapState', range(number, number + 50))"
    ),
}


@PARAMETRIZE_TRANSFER_METHOD
def test_move_preserves_values_of_all_column_types(harness, transfer_flags):
    columns = ", ".join(f"c{i} {column_type}" for i, column_type in enumerate(COLUMN_VALUES))
    harness.create_table(
        "two", "", f"(id UInt64, {columns})", table_clauses=SINGLE_PARTITION_CLAUSES
    )
    harness.query(
        f"INSERT INTO db.events_local SELECT number, {', '.join(COLUMN_VALUES.values())}".replace(
            "[(1, 'a')]", "[1], ['a']"
        )
        + " FROM numbers(300)"
    )
    aggregate_columns = [
        f"c{i}"
        for i, column_type in enumerate(COLUMN_VALUES)
        if column_type.startswith("Aggregate")
    ]
    select_all_sql = (
        f"SELECT * EXCEPT ({', '.join(aggregate_columns)}),"
        f" {', '.join(f'finalizeAggregation({column})' for column in aggregate_columns)}"
        " FROM db.events ORDER BY id"
    )
    expected_result = harness.query(select_all_sql)
    harness.run_shunt("move", *MOVE_ALL_FLAGS, *transfer_flags, "--retries", 0)
    assert harness.get_row_counts() == [0, 300]
    assert harness.query(select_all_sql) == expected_result


@PARAMETRIZE_TRANSFER_METHOD
def test_move_preserves_computed_columns_indexes_and_projections(harness, transfer_flags):
    harness.create_table(
        "two",
        "",
        """(id UInt64, text String, stamp UInt64 MATERIALIZED rand64(),
        twice ALIAS id * 2, seed UInt8 EPHEMERAL 3, grown UInt8 DEFAULT seed CODEC(ZSTD),
        INDEX words text TYPE bloom_filter GRANULARITY 1,
        PROJECTION totals (SELECT text, count() GROUP BY text))""",
        table_clauses=SINGLE_PARTITION_CLAUSES,
    )
    harness.query(
        "INSERT INTO db.events_local (id, text) SELECT number, toString(number % 9)"
        " FROM numbers(500)"
    )
    for node in harness.nodes[:2]:  # The existing rows violate this constraint.
        node.query("ALTER TABLE db.events_local ADD CONSTRAINT large CHECK id > 1000")
    query = "SELECT sum(stamp), sum(twice), sum(grown) FROM db.events"
    expected_result = harness.query(query)
    harness.run_shunt("move", *MOVE_ALL_FLAGS, *transfer_flags)
    assert harness.query(query) == expected_result
    assert (
        harness.nodes[1].query(
            "SELECT count() FROM db.events_local GROUP BY text ORDER BY text LIMIT 1",
            force_optimize_projection=1,
        )
        == "56"
    )
    assert (
        harness.nodes[1].query_int(
            "SELECT sum(secondary_indices_compressed_bytes) FROM system.parts"
            " WHERE active AND table = 'events_local'"
        )
        > 0
    )


@PARAMETRIZE_TRANSFER_METHOD
def test_move_does_not_deduplicate_identical_parts_or_rows(harness, transfer_flags):
    harness.create_table(
        "two",
        "",
        "(id UInt64)",
        table_clauses=SINGLE_PARTITION_CLAUSES + ", non_replicated_deduplication_window = 100",
    )
    for _ in range(3):
        harness.query(
            "INSERT INTO db.events_local SELECT 7 FROM numbers(10)",
            insert_deduplicate=0,
            deduplicate_insert="disable",
        )
    harness.run_shunt("move", *MOVE_ALL_FLAGS, *transfer_flags)
    assert harness.get_row_counts() == [0, 30]


@PARAMETRIZE_TRANSFER_METHOD
def test_move_preserves_lightweight_deletes(harness, transfer_flags):
    harness.create_table("two", table_clauses="ORDER BY id")
    harness.insert_rows(1, parts_per_day=1)
    harness.query("DELETE FROM db.events_local WHERE id % 4 = 0")
    harness.run_shunt("move", *MOVE_ALL_FLAGS, *transfer_flags)
    assert harness.get_row_counts() == [0, 3000]


def test_rebalance_of_keyed_table_preserves_lightweight_deletes(harness):
    harness.create_table("two", "id", table_clauses="PARTITION BY day ORDER BY id")
    harness.insert_rows(1, parts_per_day=1)
    harness.query("DELETE FROM db.events_local WHERE id < 1000")
    harness.run_shunt("rebalance", "--execute")
    assert harness.get_row_counts() == [1500, 1500]


@pytest.mark.parametrize("step", [None, "intent", "attach"])
def test_move_preserves_lightweight_update(harness, start_proxy, step):
    harness.create_table(
        "two",
        table_clauses="ORDER BY id SETTINGS enable_block_number_column = 1,"
        " enable_block_offset_column = 1",
    )
    harness.insert_rows(1, parts_per_day=1)

    def update_rows(_=None):
        return harness.query("UPDATE db.events_local SET text = 'patched' WHERE id < 10") == ""

    start_proxy(harness).add_failpoint(step, update_rows) if step else update_rows()
    harness.run_shunt("move", *MOVE_ALL_FLAGS, *SHELL_FLAGS)
    assert harness.get_row_counts("text = 'patched'") == [0, 10]
    assert harness.get_row_counts() == [0, 4000]


@pytest.mark.parametrize("step", ["snapshot", "intent", "attach"])
def test_mutation_during_move_applies_to_moved_rows(harness, start_proxy, step):
    harness.create_table("two", table_clauses="ORDER BY id")
    harness.insert_rows(1, parts_per_day=1)
    start_proxy(harness).add_failpoint(
        step,
        lambda _: [
            node.query("ALTER TABLE db.events_local DELETE WHERE id < 1000")
            for node in harness.nodes[:2]
        ],
    )
    harness.run_shunt("move", *MOVE_ALL_FLAGS)
    assert harness.get_row_counts() == [0, 3000]
    harness.assert_no_leftover_state()


def test_move_waits_for_pending_mutation(harness):
    harness.create_table("two", table_clauses="ORDER BY id")
    harness.insert_rows(1, parts_per_day=1)
    harness.query("SYSTEM STOP MERGES db.events_local")
    harness.query(
        "ALTER TABLE db.events_local DELETE WHERE id < 1000", mutations_sync=0, alter_sync=0
    )
    shunt_process = harness.start_shunt("move", *MOVE_ALL_FLAGS)
    wait_until(
        lambda: "waiting for a mutation" in shunt_process.stderr, "the job to wait for the mutation"
    )
    harness.query("SYSTEM START MERGES db.events_local")
    shunt_process.assert_exit_code(0)
    assert harness.get_row_counts() == [0, 3000]


@pytest.mark.parametrize("step", ["create", "intent"])
def test_parts_merged_during_copy_are_moved_in_later_round(harness, start_proxy, step):
    harness.create_table("two", "id")
    harness.insert_rows(1)
    start_proxy(harness).add_failpoint(
        step, lambda _: harness.query("OPTIMIZE TABLE db.events_local FINAL") == ""
    )
    harness.run_shunt("rebalance", "--execute")
    assert harness.get_row_counts() == [8000, 8000]
    assert harness.get_row_counts("id % 2 = 0") == [8000, 0]
    harness.assert_no_leftover_state()


@PARAMETRIZE_TRANSFER_METHOD
def test_rows_with_expired_ttl_pass_verification_and_expire_after_move(harness, transfer_flags):
    harness.create_table(
        "two",
        "",
        "(id UInt64, at DateTime)",
        table_clauses="ORDER BY id TTL at SETTINGS max_bytes_to_merge_at_max_space_in_pool = 0",
    )
    harness.query(
        "INSERT INTO db.events_local SELECT number, now() + if(number % 2, -60, 86400)"
        " FROM numbers(100)"
    )
    harness.run_shunt("move", *MOVE_ALL_FLAGS, *transfer_flags, "--retries", 0)
    assert harness.get_row_counts() == [0, 100]
    harness.assert_no_leftover_state()
    harness.assert_merges_enabled()
    assert harness.get_row_counts() == [0, 50]


def test_move_preserves_disk_assignment_of_parts(harness):
    harness.create_table(
        "two", table_clauses=SINGLE_PARTITION_CLAUSES + ", storage_policy = 'tiered'"
    )
    harness.insert_rows(1, parts_per_day=2)
    harness.query("ALTER TABLE db.events_local MOVE PART 'all_1_1_0' TO DISK 'cold'")
    initial_checksum = harness.get_checksum()
    harness.run_shunt("move", *MOVE_ALL_FLAGS, *SHELL_FLAGS)
    assert harness.get_checksum() == initial_checksum
    disk_names = harness.nodes[1].query(
        "SELECT disk_name FROM system.parts WHERE active AND rows > 0"
        " AND table = 'events_local' ORDER BY 1"
    )
    assert disk_names.split() == ["cold", "default"]


def test_wide_parts_with_hashed_partition_ids_move_as_files(harness):
    harness.create_table(
        "two",
        table_clauses="PARTITION BY (toString(day), day) ORDER BY (id DESC)"
        " SETTINGS min_bytes_for_wide_part = 0, allow_experimental_reverse_key = 1",
    )
    harness.insert_rows(1, parts_per_day=2)
    initial_checksum = harness.get_checksum()
    harness.run_shunt("rebalance", *SHELL_FLAGS, "--execute")
    assert harness.get_checksum() == initial_checksum
    harness.assert_balanced()


@pytest.mark.parametrize("sharding_key, transfer_flags", [("rand()", SHELL_FLAGS), ("`i\\`d`", [])])
def test_identifiers_with_special_characters_are_quoted(
    start_custom_cluster, sharding_key, transfer_flags
):
    harness = start_custom_cluster(
        2, lambda cluster: ClusterConfig({"a_b-c": cluster.build_shards(1, 1)})
    )
    database, local_table = "`it's; $(a) db`", "`t\\`x\\\\ é.%`"
    harness.query_all_nodes(f"CREATE DATABASE {database}")
    harness.query_all_nodes(
        f"CREATE TABLE {database}.{local_table} (`i\\`d` UInt64, `SETTINGS` String,"
        " `a b.c` String) ENGINE = MergeTree ORDER BY (`SETTINGS`, `i\\`d`) " + NO_MERGES_SETTING
    )
    harness.query_all_nodes(
        f"CREATE TABLE {database}.`all of it` AS {database}.{local_table} ENGINE ="
        f" Distributed('a_b-c', {database}, {local_table}, {sharding_key})"
    )
    for _ in range(2):
        harness.query(
            f"INSERT INTO {database}.{local_table} SELECT number, '', '' FROM numbers(1000)"
        )
    harness.run_shunt(
        "rebalance",
        *transfer_flags,
        "--allow-inexact-reads",
        "--execute",
        table=f"{database}.`all of it`",
    )
    assert harness.query_all_nodes(f"SELECT count() FROM {database}.{local_table}") == [
        "1000",
        "1000",
    ]
