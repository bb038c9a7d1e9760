"""Flashback on MariaDB's system-versioned tables."""

import pytest

from lab.process import wait_until
from .database import make_fault, build_sequence_sql

pytestmark = pytest.mark.xdist_group("mysql")

VERSIONING_CLAUSE = "WITH SYSTEM VERSIONING"


def get_server_time(db):
    return db.execute_sql.query_scalar("SELECT CONCAT(UTC_TIMESTAMP(6), 'Z')")


def start_flashback(db, timestamp, *flags):
    return db.shunt.start(
        "tidb", "flashback", db.url, "t", "--to", timestamp, "--execute", "--json", *flags
    )


def run_flashback(db, timestamp, *flags, expected_exit_code=0):
    return start_flashback(db, timestamp, *flags).assert_exit_code(expected_exit_code).json


def wait_for_copied_rows(db, min_row_count):
    wait_until(
        lambda: "copy" in db.list_tables() and db.count_rows("copy") >= min_row_count,
        f"table copy to have at least {min_row_count} rows",
    )


@pytest.fixture
def original_snapshot(db):
    """Creates and then modifies table t; returns the earlier timestamp and rows."""
    db.create_counter_table(1000, table_options=VERSIONING_CLAUSE)
    timestamp, original_rows = get_server_time(db), db.fetch_rows()
    db.execute_sql(
        "UPDATE t SET n = 9",
        "DELETE FROM t WHERE id % 3 = 0 OR id > 990",
        "INSERT INTO t (id) VALUES (5000)",
    )
    return timestamp, original_rows


def test_flashback_restores_all_column_types_without_modifying_source_table(db):
    db.execute_sql(
        "SET sql_mode = 'NO_AUTO_VALUE_ON_ZERO', time_zone = '+00:00'",
        "CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY, f FLOAT, d DOUBLE, m DECIMAL(40, 9),"
        " b BIT(64), e ENUM('2', '1'), s SET('a', 'b'), z DATE, ts TIMESTAMP(6) NULL, y YEAR,"
        " l TEXT CHARSET latin1, u VARCHAR(9), raw LONGBLOB, j JSON, p POINT, uu UUID,"
        f" g INT AS (id + 1), h INT INVISIBLE) {VERSIONING_CLAUSE}",
        "INSERT INTO t (id, f, d, m, b, e, s, z, ts, y, l, u, raw, j, p, uu, h)"
        " SELECT i - 1, 1 + i / 1000003e0, -1e-300 / i, i / 7, ~i, i % 3, i % 4, '0000-00-00',"
        " FROM_UNIXTIME(1729987200.5 + i * 120), i % 2 * 2000, 'ü''\\\\', ELT(i % 3, '', '😀'),"
        " REPEAT(X'00FF27', IF(i = 7, 300000, i)), JSON_ARRAY(i), POINT(i, 1), UUID(), i"
        f" FROM {build_sequence_sql(60)}",
    )
    select_template = "SELECT *, f + 0e0, h FROM {} ORDER BY id"
    timestamp, original_rows = get_server_time(db), db.execute_sql(select_template.format("t"))
    db.execute_sql("DELETE FROM t WHERE id < 50")
    result = run_flashback(db, timestamp, "--chunk-size", 7)
    assert db.execute_sql(select_template.format(result["table"])) == original_rows
    assert result["rows"] == 60 and db.count_rows() == 10


def test_dry_run_creates_no_table_and_parses_time_in_server_time_zone(db):
    db.execute_sql("SET timestamp = 1719835200")
    db.create_counter_table(10, table_options=VERSIONING_CLAUSE)
    plan = db.shunt("tidb", "flashback", db.url, "t", "--to", "2024-07-01 15:00", "--json").json
    assert plan["time"] == "2024-07-01 13:00:00 UTC" and "t_at_20240701130000" in plan["copy"]
    assert db.list_tables() == {"t"}


def test_flashback_resumes_after_kills_and_dropped_responses(db, original_snapshot, start_proxy):
    timestamp, original_rows = original_snapshot
    response_dropped = start_proxy(db).add_failpoint(
        "^COMMIT", make_fault(drop_response=True), skip_count=4, trigger_count=2
    )
    for min_row_count in 200, 500:
        shunt_process = start_flashback(
            db, timestamp, "--into", "copy", "--chunk-size", 10, "--rate", 1000
        )
        wait_for_copied_rows(db, min_row_count)
        shunt_process.kill()
        db.shunt.delete_journal()
    run_flashback(db, timestamp, "--into", "copy")
    assert response_dropped.is_set() and db.fetch_rows("copy") == original_rows


@pytest.mark.parametrize("fault", ["drop_response", "disconnect"])
def test_deferred_swap_is_idempotent_and_retains_original_table(
    db, original_snapshot, start_proxy, fault
):
    timestamp, original_rows = original_snapshot
    modified_rows = db.fetch_rows()
    run_flashback(db, timestamp)
    assert db.fetch_rows() == modified_rows
    response_dropped = start_proxy(db).add_failpoint("^RENAME", make_fault(**{fault: True}))
    for _ in range(2):
        backup_table = run_flashback(db, timestamp, "--swap")["original"]
        assert (
            response_dropped.is_set()
            and db.fetch_rows() == original_rows
            and db.fetch_rows(backup_table) == modified_rows
        )
    db.execute_sql(f"DROP TABLE {backup_table}")
    assert (
        "was dropped or renamed"
        in run_flashback(db, timestamp, "--swap", expected_exit_code=2)["error"]
    )


def test_swap_preserves_auto_increment_counter(db):
    db.execute_sql(
        f"CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY) {VERSIONING_CLAUSE}",
        "INSERT INTO t VALUES (1)",
    )
    timestamp = get_server_time(db)
    run_flashback(db, timestamp)
    db.execute_sql("INSERT INTO t VALUES (70)")
    run_flashback(db, timestamp, "--swap")
    assert db.execute_sql("INSERT INTO t VALUES (NULL)", "SELECT id FROM t") == [(1,), (71,)]


def test_value_corrupted_during_copy_fails_job_before_swap(db, original_snapshot, start_proxy):
    timestamp, _ = original_snapshot
    modified_rows = db.fetch_rows()

    def corrupt_load_statement(statement):
        statement.sql = statement.sql.replace("`n`", "@n") + " SET n = 1"

    start_proxy(db).add_failpoint("^LOAD DATA .*`copy`", corrupt_load_statement, skip_count=3)
    error = run_flashback(
        db, timestamp, "--into", "copy", "--swap", "--chunk-size", 50, expected_exit_code=1
    )["error"]
    assert (
        "differs from" in error
        and db.fetch_rows() == modified_rows
        and db.count_rows("copy", "n = 1") == 0
    )


def test_swap_fails_when_copy_was_modified(db, original_snapshot):
    timestamp, _ = original_snapshot
    run_flashback(db, timestamp, "--into", "copy")
    db.execute_sql("DELETE FROM copy WHERE id = 5")
    assert (
        "has 999 rows"
        in run_flashback(db, timestamp, "--into", "copy", "--swap", expected_exit_code=1)["error"]
    )
    assert db.count_rows(where="n = 9") > 0


def test_abort_drops_partial_copy(db, original_snapshot):
    timestamp, original_rows = original_snapshot
    shunt_process = start_flashback(
        db, timestamp, "--into", "copy", "--chunk-size", 10, "--rate", 100
    )
    wait_for_copied_rows(db, 1)
    shunt_process.kill()
    db.shunt("jobs", "abort", 1)
    assert "copy" not in db.list_tables() and db.count_rows("_shunt_progress") == 0
    run_flashback(db, timestamp, "--into", "copy")
    assert db.fetch_rows("copy") == original_rows


def test_foreign_keys_are_omitted_from_copy_and_prevent_swap(db):
    db.create_counter_table(5, "parent")
    db.execute_sql(
        "CREATE TABLE t (id BIGINT PRIMARY KEY, CONSTRAINT up FOREIGN KEY (id) REFERENCES"
        " parent (id))"
        f" {VERSIONING_CLAUSE}",
        "INSERT INTO t SELECT id FROM parent",
    )
    timestamp = get_server_time(db)
    db.execute_sql("DELETE FROM t", "DELETE FROM parent")
    assert (
        "foreign keys or triggers"
        in run_flashback(db, timestamp, "--swap", expected_exit_code=2)["error"]
    )
    assert run_flashback(db, timestamp)["rows"] == 5


@pytest.mark.parametrize(
    "setup_sql, timestamp, expected_error",
    [
        ("ALTER TABLE t DROP SYSTEM VERSIONING", None, "has no row history"),
        ("ALTER TABLE t MODIFY n INT WITHOUT SYSTEM VERSIONING", None, "column n of table"),
        ("CREATE TABLE copy (a INT)", None, "already exists; specify a new table"),
        ("DO 0", "2037-01-01", "is not in the past"),
        ("DO 0", "2001-01-01", "had no rows at the --to timestamp"),
        ("DO 0", "2024-10-27 02:30", "is ambiguous or nonexistent"),
        ("DO 0", "2024-03-31 02:30", "is ambiguous or nonexistent"),
    ],
)
def test_flashback_is_rejected_when_precondition_fails(db, setup_sql, timestamp, expected_error):
    db.create_counter_table(10, table_options=VERSIONING_CLAUSE)
    db.execute_sql("SET system_versioning_alter_history = KEEP", setup_sql)
    original_tables = db.list_tables()
    assert (
        expected_error
        in run_flashback(
            db, timestamp or get_server_time(db), "--into", "copy", expected_exit_code=2
        )["error"]
    )
    assert db.list_tables() == original_tables


def test_flashback_on_mysql_is_rejected(mysql, shunt):
    assert (
        "MySQL does not store row history"
        in shunt(
            "tidb",
            "flashback",
            mysql.get_url("mysql"),
            "t",
            "--to",
            "2024-01-01",
            expected_exit_code=2,
        ).stderr
    )
