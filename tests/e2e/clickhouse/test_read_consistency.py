"""Consistency of concurrent reads and inserts while rows move between shards."""

import contextlib
import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from lab.clickhouse import QueryError
from lab.process import wait_until
from lab.read_checker import ReadChecker
from .cluster_harness import CHECKSUM_SQL, NO_MERGES_SETTING

RETRY_MESSAGE = "shunt is moving rows of this table; run the query again"
MERGES_ENABLED_CLAUSES = "PARTITION BY day ORDER BY id"


@contextlib.contextmanager
def run_concurrent_inserts(harness, table_name="events"):
    """Inserts rows into the moving partitions on a thread, and yields the acknowledged ids."""
    acknowledged_ids = []
    stop_event = threading.Event()

    def insert_until_stopped():
        for row_id in itertools.count(10**9):
            if stop_event.wait(0.1):
                return
            harness.nodes[row_id % len(harness.shards)].query(
                f"INSERT INTO db.{table_name} VALUES ({row_id // 4 % 2 + 1}, {row_id}, 'late')",
                distributed_foreground_insert=1,
                async_insert=0,
            )
            acknowledged_ids.append(row_id)

    with ThreadPoolExecutor() as pool:
        writer_future = pool.submit(insert_until_stopped)
        try:
            yield acknowledged_ids
        finally:
            stop_event.set()
        writer_future.result()


def get_concurrently_inserted_ids(harness, table="db.events"):
    ids = harness.query(f"SELECT id FROM {table} WHERE text = 'late' ORDER BY id")
    return [int(row_id) for row_id in ids.split()]


def move_rows_until(harness, is_done, *flags, table_name="events"):
    """Alternates a rebalance with a move from shard 2 back to shard 1 until `is_done()` is true."""
    for iteration in itertools.count():
        shell_flags = ["--shell", "sh -c"] * (iteration % 2)
        harness.run_shunt("rebalance", "--execute", *shell_flags, *flags, table=f"db.{table_name}")
        if is_done():
            return
        harness.run_shunt(
            "move",
            "--partition",
            iteration % 2 + 1,
            "--from-shard",
            2,
            "--to-shard",
            1,
            "--execute",
            *shell_flags,
            *flags,
            table=f"db.{table_name}",
        )


def test_reads_are_consistent_under_concurrent_inserts_and_merges(harness):
    harness.create_table("two", table_clauses=MERGES_ENABLED_CLAUSES)
    harness.insert_rows(1)
    queries = [CHECKSUM_SQL, "SELECT count() FROM db.events WHERE id < 1000000"]
    with ReadChecker(
        harness.nodes[:2], queries, client_count=6
    ) as read_checker, run_concurrent_inserts(harness) as acknowledged_ids:
        move_rows_until(
            harness, lambda: read_checker.match_count >= 10000 or read_checker.mismatches
        )
    assert read_checker.mismatches == []
    assert all(RETRY_MESSAGE in error for error in read_checker.errors)
    assert len(read_checker.errors) < 100
    assert get_concurrently_inserted_ids(harness) == acknowledged_ids
    assert harness.nodes[0].query_int("SELECT value FROM system.events WHERE event = 'Merge'") > 0
    harness.assert_no_leftover_state()


def test_reads_are_inconsistent_without_read_guard(harness):
    # users.xml has no read guard filter for this table.
    harness.create_table("two", table_clauses=MERGES_ENABLED_CLAUSES, table_name="unguarded")
    harness.insert_rows(1, table_name="unguarded")
    queries = [CHECKSUM_SQL.replace("events", "unguarded")]
    with ReadChecker(
        harness.nodes[:2], queries, client_count=3
    ) as read_checker, run_concurrent_inserts(harness, "unguarded") as acknowledged_ids:
        move_rows_until(
            harness,
            lambda: read_checker.mismatches or read_checker.match_count > 10000,
            "--allow-inexact-reads",
            table_name="unguarded",
        )
    assert read_checker.mismatches
    assert get_concurrently_inserted_ids(harness, "db.unguarded") == acknowledged_ids
    assert harness.query(queries[0]).startswith("16000\t")


def test_keyed_rebalance_preserves_concurrent_inserts_and_materialized_view(harness):
    harness.create_table(sharding_key="id", table_clauses=MERGES_ENABLED_CLAUSES)
    harness.insert_rows(3)
    harness.query_all_nodes(
        "CREATE MATERIALIZED VIEW db.feed ENGINE = MergeTree ORDER BY id"
        " AS SELECT id, text FROM db.events_local"
    )
    with ReadChecker(
        harness.nodes, [CHECKSUM_SQL], client_count=2
    ) as read_checker, run_concurrent_inserts(harness) as acknowledged_ids:
        harness.run_shunt("rebalance", "--execute")
    assert read_checker.mismatches == [] and read_checker.match_count > 0
    assert harness.get_row_counts("id % 4 != 0")[0] == 0
    assert get_concurrently_inserted_ids(harness) == acknowledged_ids
    assert get_concurrently_inserted_ids(harness, "cluster(four, db.feed)") == acknowledged_ids
    assert harness.query("SELECT count() FROM cluster(four, db.feed)") == str(len(acknowledged_ids))


@pytest.mark.parametrize("step", ["mark", "commit", "switch", "drop", "trail"])
def test_queries_and_inserts_are_correct_in_each_guard_state(harness, start_proxy, step):
    harness.create_table(
        "two",
        "id",
        columns="(day UInt32, id UInt64, text String,"
        " PROJECTION daily (SELECT day, count() GROUP BY day))",
    )
    harness.insert_rows(1, parts_per_day=1)
    for node in harness.nodes[:2]:
        node.query("CREATE VIEW db.events_view AS SELECT * FROM db.events")
        node.query(
            "CREATE MATERIALIZED VIEW db.feed ENGINE = MergeTree ORDER BY id"
            " AS SELECT id FROM db.events_local"
        )
    queries = [
        "SELECT count() FROM db.events",
        "SELECT count() FROM db.events_view",
        "SELECT day, count() FROM db.events GROUP BY day ORDER BY day",
        "SELECT count() FROM db.events SETTINGS enable_analyzer = 0",
        "SELECT count() FROM db.events WHERE id GLOBAL IN (SELECT id FROM db.events)",
        "SELECT count() FROM db.events a GLOBAL JOIN db.events b USING id",
    ]
    expected_results = [harness.query(query) for query in queries]
    proxy = start_proxy(harness)
    failpoint = proxy.add_failpoint(step, lambda _: shunt_process.kill())
    shunt_process = harness.start_shunt("rebalance", "--execute")
    assert failpoint.triggered.wait(120)
    for _ in range(2):  # Once before the switch timestamp and once after it.
        for query, expected_result in zip(queries, expected_results):
            try:
                assert harness.query(query) == expected_result
            except QueryError as error:
                assert RETRY_MESSAGE in str(error) and step in ("commit", "switch")
        time.sleep(1)
    harness.nodes[1].query(
        "INSERT INTO db.events_local VALUES (1, 1000001, 'late')", async_insert=0
    )
    assert harness.nodes[1].query("SELECT id FROM db.feed") == "1000001"


def test_query_reaching_shard_after_part_drop_fails_with_retry_error(harness, start_proxy):
    harness.create_table("two")
    harness.insert_rows(1)
    # The query sleeps for longer than --deadline before it sends subqueries to the shards.
    slow_sql = (
        "SELECT count() FROM db.events WHERE id GLOBAL NOT IN (SELECT toUInt64(1e12 +"
        " sleepEachRow(1)) FROM numbers(20) SETTINGS max_block_size = 1)"
    )
    with ThreadPoolExecutor() as pool:
        query_futures = []
        start_proxy(harness).add_failpoint(
            "intent", lambda _: query_futures.append(pool.submit(harness.query, slow_sql)) or True
        )
        harness.run_shunt("rebalance", "--shell", "sh -c", "--deadline", "1s", "--execute")
        assert query_futures[
            0
        ].done()  # shunt does not reset the guard until the query has finished.
        with pytest.raises(QueryError, match=RETRY_MESSAGE):
            query_futures[0].result()
    harness.assert_no_leftover_state()


def test_long_running_query_does_not_block_merges_past_deadline(harness):
    harness.create_table(
        "two",
        table_clauses=f"PARTITION BY day ORDER BY id {NO_MERGES_SETTING}, index_granularity = 1",
    )
    harness.insert_rows(1)
    long_running_sql = "SELECT sum(sleepEachRow(0.25)) FROM db.events SETTINGS max_block_size = 1"
    with ThreadPoolExecutor() as pool:
        query_future = pool.submit(harness.query, long_running_sql, query_id="long-running")
        try:
            wait_until(
                lambda: "long-running" in harness.query("SHOW PROCESSLIST"), "the query to start"
            )
            shunt_process = harness.start_shunt("rebalance", "--deadline", "1s", "--execute")
            wait_until(
                lambda: "the guard remains installed until query" in shunt_process.stderr,
                "the last commit",
            )
            assert harness.get_row_counts() == [8000, 8000]
            harness.assert_merges_enabled()
            assert not query_future.done()
        finally:
            harness.query("KILL QUERY WHERE query_id = 'long-running' SYNC")
    shunt_process.assert_exit_code(0)
    harness.assert_no_leftover_state()
