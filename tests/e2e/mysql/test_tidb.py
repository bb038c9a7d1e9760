"""TiDB-specific behavior. The `tidb` fixture uses a real server if SHUNT_LAB_TIDB is set."""

import re
import time

import pytest

from lab.process import wait_until
from .database import INCREMENT_SQL, make_fault, build_sequence_sql
from .test_flashback import (
    VERSIONING_CLAUSE,
    wait_for_copied_rows,
    run_flashback,
    get_server_time,
    start_flashback,
)

pytestmark = pytest.mark.xdist_group("mysql")


def test_table_without_key_is_chunked_by_row_id(tidb):
    tidb.execute_sql(
        f"CREATE TABLE t (n INT {tidb.row_id_clause})",
        f"INSERT INTO t SELECT 0 FROM {build_sequence_sql(200)}",
    )
    assert "_tidb_rowid" in tidb.plan_dml(INCREMENT_SQL)["key"]
    assert tidb.run_dml(INCREMENT_SQL, "--chunk-size", 10, "--json").json["chunks"] >= 20
    assert tidb.count_by_value() == {1: 200}


def test_sharded_row_ids_and_auto_random_use_index_scan(tidb):
    if tidb.row_id_clause:
        sparse_ids_sql = f"SELECT (i % 16) << 58 | i, 0 FROM {build_sequence_sql(200)}"
        tidb.execute_sql(
            f"CREATE TABLE t (n INT {tidb.row_id_clause})",
            f"INSERT INTO t (_tidb_rowid, n) {sparse_ids_sql}",
            "CREATE TABLE r (id BIGINT PRIMARY KEY, n INT)",
            f"INSERT INTO r {sparse_ids_sql}",
        )
    else:
        tidb.execute_sql(
            "CREATE TABLE t (n INT) SHARD_ROW_ID_BITS = 4",
            "CREATE TABLE r (id BIGINT PRIMARY KEY AUTO_RANDOM, n INT)",
            *[f"INSERT INTO {table} (n) VALUES (0)" for table in "tr" * 200],
        )
    for table, key in ("t", "_tidb_rowid"), ("r", "id"):
        statement = f"UPDATE {table} SET n = n + 1"
        assert tidb.plan_dml(statement)["key"].startswith("by index scan of " + key)
        assert tidb.run_dml(statement, "--chunk-size", 10, "--json").json["chunks"] <= 40
        assert tidb.count_by_value(table=table) == {1: 200}


def test_duplicate_row_ids_across_partitions_allow_delete_and_reject_partition_key_update(
    db, fake_tidb
):
    db.execute_sql(
        "CREATE TABLE t (p INT, _tidb_rowid BIGINT NOT NULL, KEY _tidb_rowid (_tidb_rowid))"
        " PARTITION BY HASH (p) PARTITIONS 3",
        f"INSERT INTO t SELECT i, i DIV 3 FROM {build_sequence_sql(90)}",
    )
    assert "can change _tidb_rowid" in db.assert_rejected("UPDATE t SET p = p + 1")
    db.assert_matches_single_statement(
        "DELETE FROM t WHERE p % 2", "--chunk-size", 4, "--by", "key"
    )


def test_transactions_are_pessimistic_and_tuple_comparisons_are_expanded(db, fake_tidb):
    db.execute_sql(
        "CREATE TABLE t (a INT, b INT, n INT, PRIMARY KEY (a, b))",
        f"INSERT INTO t SELECT i % 5, i, 0 FROM {build_sequence_sql(50)}",
    )
    db.run_dml(INCREMENT_SQL, "--chunk-size", 7)
    assert "SET SESSION tidb_txn_mode = 'pessimistic'" in fake_tidb.statements
    chunk_statements = [sql for sql in fake_tidb.statements if sql.startswith("UPDATE t ")]
    assert any(" OR " in sql for sql in chunk_statements) and not any(
        re.search(r"\) [<>]", sql) for sql in chunk_statements
    )


@pytest.mark.parametrize("error_code", [1213, 8002, 8005, 8022, 8028, 9007, 9001, 9005])
def test_transient_errors_are_retried(db, fake_tidb, error_code):
    db.create_counter_table(100)
    failpoint_events = [
        fake_tidb.add_failpoint(pattern, make_fault(error_code=error_code), skip_count=2)
        for pattern in ("^UPDATE t ", "^COMMIT")
    ]
    db.run_dml(INCREMENT_SQL, "--chunk-size", 10)
    assert all(triggered.is_set() for triggered in failpoint_events) and db.count_by_value() == {
        1: 100
    }


def test_transaction_too_large_error_reduces_chunk_size(db, fake_tidb):
    db.create_counter_table(300)

    def reject_large_transaction(statement):
        lower_bound, upper_bound = re.findall(r"[<>]=? (\d+)", statement.sql)
        statement.error_code = 8004 if int(upper_bound) - int(lower_bound) > 20 else 0

    fake_tidb.add_failpoint("^UPDATE t ", reject_large_transaction, trigger_count=10_000)
    assert db.run_dml(INCREMENT_SQL, "--json").json["chunks"] >= 15
    assert db.count_by_value() == {1: 300}


@pytest.mark.parametrize("key", ["PRIMARY KEY", ""])
def test_flashback_restores_rows_from_snapshot(tidb, key):
    tidb.execute_sql(
        f"CREATE TABLE t (id INT {key}, n INT {'' if key else tidb.row_id_clause})"
        f" {tidb.versioning_clause}",
        f"INSERT INTO t SELECT i, i FROM {build_sequence_sql(100)}",
    )
    time.sleep(0.1)
    timestamp, original_rows = get_server_time(tidb), tidb.fetch_rows()
    time.sleep(0.1)
    tidb.execute_sql("DELETE FROM t WHERE id % 2")
    run_flashback(tidb, timestamp, "--swap", "--chunk-size", 9)
    assert tidb.fetch_rows() == original_rows


@pytest.mark.parametrize(
    "safe_point, expected_exit_code",
    [
        ("20240701-21:00:01 +0800", 2),
        ("20240701-06:00:00.500 -0700 PDT", 2),
        ("20240701-20:59:59.999 +0800 CST", 0),
        ("20240701-15:59:00 +0300 +03", 0),
    ],
)
def test_flashback_rejects_timestamp_before_gc_safe_point(
    db, fake_tidb, safe_point, expected_exit_code
):
    db.execute_sql("SET timestamp = 1719835200")
    db.create_counter_table(10, table_options=VERSIONING_CLAUSE)
    fake_tidb.safe_point = safe_point
    plan = db.shunt(
        "tidb",
        "flashback",
        db.url,
        "t",
        "--to",
        "2024-07-01T13:00Z",
        expected_exit_code=expected_exit_code,
    )
    assert ("GC has passed" in plan.stderr) == bool(expected_exit_code)


def test_gc_is_blocked_during_pause_and_unblocked_after_process_kill(db, fake_tidb):
    db.create_counter_table(1000, table_options=VERSIONING_CLAUSE)
    shunt_process = start_flashback(
        db, get_server_time(db), "--into", "copy", "--chunk-size", 10, "--rate", 100
    )
    wait_for_copied_rows(db, 1)
    db.shunt("jobs", "pause", 1)
    keepalive_count = fake_tidb.statements.count("SELECT 1")
    wait_until(
        lambda: fake_tidb.statements.count("SELECT 1") > keepalive_count,
        "a keepalive query on the connection that blocks GC",
    )
    assert fake_tidb.is_blocking_gc()
    shunt_process.kill()
    wait_until(lambda: not fake_tidb.is_blocking_gc(), "GC to be unblocked")
    assert not any(sql.startswith("SET GLOBAL") for sql in fake_tidb.statements)


def test_gc_max_wait_time_is_restored_after_crash(db, fake_tidb):
    db.create_counter_table(1000, table_options=VERSIONING_CLAUSE)
    fake_tidb.gc_max_wait_time = 600
    timestamp = get_server_time(db)
    shunt_process = start_flashback(
        db, timestamp, "--into", "copy", "--chunk-size", 10, "--rate", 100
    )
    wait_for_copied_rows(db, 1)
    shunt_process.kill()
    assert fake_tidb.gc_max_wait_time > 86400
    db.shunt.delete_journal()
    run_flashback(db, timestamp, "--into", "copy")
    assert fake_tidb.gc_max_wait_time == 600 and db.count_rows("_shunt_progress") == 1
