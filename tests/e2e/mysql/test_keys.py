"""Chunk boundaries are exact and use the index for every key type."""

import pytest

from .database import INCREMENT_SQL, build_sequence_sql

pytestmark = pytest.mark.xdist_group("mysql")

ENUM_MEMBERS = ", ".join(f"'{name}'" for name in ["zebra", "10", "2", "apple", "it''s", "mango"])

# Maps a key type to (column definitions, index definition, SQL values for i from 1 to 60).
KEY_CASES = {
    "composite": (
        "a INT, b VARCHAR(9), c DATE",
        "PRIMARY KEY (a, b, c)",
        "i % 3, CHAR(97 + i % 4), DATE '2024-01-01' + INTERVAL i DAY",
    ),
    "enum": (f"a ENUM({ENUM_MEMBERS}), b INT", "PRIMARY KEY (a, b)", "1 + i % 6, i"),
    "bit": ("a BIT(64)", "PRIMARY KEY (a)", "i << 58"),
    "binary": ("a VARBINARY(20)", "PRIMARY KEY (a)", "CONCAT(CHAR(i * 4), X'00275CFF', i)"),
    "padded binary": ("a BINARY(4)", "PRIMARY KEY (a)", "CHAR(i * 4)"),
    "case-insensitive": (
        "a VARCHAR(9) COLLATE utf8mb4_general_ci, b INT",
        "PRIMARY KEY (a, b)",
        "ELT(1 + i % 8, 'a', 'A', 'b ', 'B', 'é', 'E', '', '😀'), i",
    ),
    "latin1": ("a VARCHAR(9) CHARSET latin1", "PRIMARY KEY (a)", "CONCAT('ü\\\\''', i)"),
    "utf16": ("a VARCHAR(9) CHARSET utf16", "PRIMARY KEY (a)", "CONCAT('中', i)"),
    "numeric strings": ("a VARCHAR(9)", "PRIMARY KEY (a)", "i * 7"),
    "negative": ("a BIGINT", "PRIMARY KEY (a)", "-9223372036854775807 + (i - 2)"),
    "unsigned maximum": ("a BIGINT UNSIGNED", "PRIMARY KEY (a)", "18446744073709551615 - (i - 1)"),
    "tinyint maximum": ("a TINYINT", "PRIMARY KEY (a)", "128 - i"),
    "sparse": ("a BIGINT", "PRIMARY KEY (a)", "(i % 3 - 1) * 9000000000000000000 + i"),
    "decimal": ("a DECIMAL(40, 20)", "PRIMARY KEY (a)", "1 + i * 0.00000000000000000001"),
    "float": ("a FLOAT", "PRIMARY KEY (a)", "1 + i / 1000003e0"),
    "time": ("a TIME(3), b YEAR", "PRIMARY KEY (a, b)", "SEC_TO_TIME((i - 30) * 9999.5), 2000 + i"),
    "nullable": (
        "a INT NULL, b INT NULL",
        "UNIQUE KEY (a, b)",
        "NULLIF(i % 4, 0), NULLIF(i, i - i % 3)",
    ),
    "non-unique": ("a INT", "KEY (a)", "i DIV 5"),
    "descending": ("a INT, b INT", "PRIMARY KEY (a, b DESC)", "i DIV 3, i"),
}


def create_keyed_table(db, key_type, row_count=60):
    columns, index, values = KEY_CASES[key_type]
    db.execute_sql(
        f"CREATE TABLE t ({columns}, n INT, {index})",
        f"INSERT INTO t SELECT {values}, 0 FROM {build_sequence_sql(row_count)}",
        "ANALYZE TABLE t",
    )


@pytest.mark.parametrize("key_type", KEY_CASES)
def test_rows_are_updated_once_for_each_key_type(any_db, key_type):
    create_keyed_table(any_db, key_type)
    result = any_db.run_dml(INCREMENT_SQL, "--chunk-size", 4, "--json").json
    assert any_db.count_by_value() == {1: 60}
    assert result["rows"] == 60 and result["chunks"] >= 10


@pytest.mark.parametrize("key_type", ["negative", "unsigned maximum", "sparse"])
@pytest.mark.parametrize("chunk_method", ["id", "key"])
def test_chunk_count_is_bounded_for_extreme_ids(db, key_type, chunk_method):
    create_keyed_table(db, key_type)
    assert (
        db.run_dml(INCREMENT_SQL, "--by", chunk_method, "--chunk-size", 7, "--json").json["chunks"]
        < 40
    )
    assert db.count_by_value() == {1: 60}


def test_rows_are_updated_once_with_mariadb_uuid_sort_order(db):
    db.execute_sql(
        "CREATE TABLE t (a UUID PRIMARY KEY, n INT)",
        f"INSERT INTO t SELECT UUID(), 0 FROM {build_sequence_sql(60)}",
    )
    db.run_dml(INCREMENT_SQL, "--chunk-size", 4)
    assert db.count_by_value() == {1: 60}


@pytest.mark.parametrize("chunk_method", ["key", "time"])
def test_rows_are_updated_once_across_daylight_saving_transition(any_db, chunk_method):
    any_db.execute_sql(
        "CREATE TABLE t (at TIMESTAMP(1) PRIMARY KEY, n INT)",
        "SET time_zone = '+00:00'",
        "INSERT INTO t SELECT TIMESTAMP '2024-10-26 23:00:00.5' + INTERVAL i * 5 MINUTE, 0"
        f" FROM {build_sequence_sql(48)}",
        "SET time_zone = SYSTEM",
    )
    assert any_db.execute_sql.query_scalar("SELECT COUNT(DISTINCT CONCAT(at)) FROM t") == 36
    assert (
        any_db.run_dml(INCREMENT_SQL, "--by", chunk_method, "--chunk-size", 3, "--json").json[
            "chunks"
        ]
        >= 16
    )
    assert any_db.count_by_value() == {1: 48}


def test_statement_uses_server_time_zone_with_timestamp_key(any_db):
    any_db.execute_sql(
        "CREATE TABLE t (at TIMESTAMP PRIMARY KEY, n INT)",
        "INSERT INTO t SELECT TIMESTAMP '2024-06-01 00:00:00' + INTERVAL i HOUR, 0"
        f" FROM {build_sequence_sql(48)}",
    )
    any_db.assert_matches_single_statement(
        "UPDATE t SET n = HOUR(at) WHERE at < '2024-06-02'", "--chunk-size", 5
    )


@pytest.mark.parametrize(
    "columns, values",
    [
        ("a INT, b INT", "i % 2, i"),
        ("a VARCHAR(9), b INT", "CONCAT('é', i % 2), i"),
        (f"a ENUM({ENUM_MEMBERS}), b INT", "1 + i % 6, i"),
        ("a BIT(32), b INT", "i, i"),
        ("a TIMESTAMP, b INT", "FROM_UNIXTIME(1700000000 + i), i"),
    ],
)
def test_handler_read_count_is_linear_in_row_count(any_db, columns, values):
    any_db.execute_sql(
        f"CREATE TABLE t ({columns}, n INT, PRIMARY KEY (a, b), KEY (n))",
        f"INSERT INTO t SELECT {values}, 0 FROM {build_sequence_sql(10000)}",
        "ANALYZE TABLE t",
    )

    def get_handler_read_count():
        return sum(
            int(count) for _, count in any_db.execute_sql("SHOW GLOBAL STATUS LIKE 'Handler_read%'")
        )

    initial_read_count = get_handler_read_count()
    any_db.run_dml("UPDATE t SET n = n + 1 WHERE n = 0", "--chunk-size", 250)
    assert get_handler_read_count() - initial_read_count < 7 * 10000
    assert any_db.count_by_value() == {1: 10000}


def test_dense_ids_use_id_ranges_and_sparse_ids_use_index_scan(any_db):
    any_db.create_counter_table(1000)
    assert any_db.plan_dml(INCREMENT_SQL)["way"] == "id"
    any_db.execute_sql("INSERT INTO t (id) VALUES (1000000000)")
    assert any_db.plan_dml(INCREMENT_SQL)["way"] == "key"


def test_chunk_size_is_not_exceeded_with_skewed_id_distribution(db):
    db.create_counter_table(300)
    db.execute_sql("INSERT INTO t (id) VALUES (1000)")
    assert db.run_dml(INCREMENT_SQL, "--by", "id", "--chunk-size", 10, "--json").json["chunks"] > 30


def test_key_predicate_narrows_scanned_range(any_db):
    any_db.create_counter_table(1000)
    assert (
        "from 101 to 200" in any_db.plan_dml("DELETE FROM t WHERE id > 100 AND 200 >= t.id")["key"]
    )
    assert (
        "from 1 to 1000" in any_db.plan_dml("DELETE FROM t WHERE id > 100 AND id < 9 OR n")["key"]
    )


def test_narrow_time_predicate_selects_time_chunking_only_for_delete(any_db):
    any_db.create_counter_table(5000)
    where_clause = " WHERE at < '2024-01-01 02:00'"
    assert any_db.plan_dml("DELETE FROM t" + where_clause)["way"] == "time"
    assert any_db.plan_dml(INCREMENT_SQL + where_clause)["way"] == "id"
    assert any_db.assert_matches_single_statement("DELETE FROM t" + where_clause)["rows"] == 119


def test_id_bounds_are_inclusive(db):
    db.create_counter_table(100)
    db.run_dml(INCREMENT_SQL, "--from-id", 10, "--to-id", 20, "--chunk-size", 3)
    assert db.execute_sql("SELECT MIN(id), MAX(id), SUM(n) FROM t WHERE n") == [(10, 20, 11)]


def test_time_chunking_covers_null_zero_duplicate_and_maximum_timestamps(db):
    db.create_counter_table(300)
    db.execute_sql(
        "UPDATE t SET at = CASE id % 6 WHEN 0 THEN NULL WHEN 1 THEN '0000-00-00'"
        " WHEN 2 THEN '9999-12-31 23:59:59' WHEN 3 THEN '2000-01-01' ELSE at END"
    )
    assert (
        db.run_dml(INCREMENT_SQL, "--by", "time", "--chunk-size", 10, "--json").json["chunks"] >= 30
    )
    assert db.count_by_value() == {1: 300}


@pytest.mark.parametrize(
    "column_type, value, flags",
    [
        ("DATE", "DATE '2024-01-01' + INTERVAL i DAY", []),
        ("DATETIME(6)", "DATE '2024-01-01' + INTERVAL i DAY", ["--interval", "100h"]),
        ("INT", "1704067200 + i * 86400", []),
        ("BIGINT", "(1704067200 + i * 86400) * 1000", ["--precision", 3]),
        ("BIGINT UNSIGNED", "(1704067200 + i * 86400) * 1000000", []),
    ],
)
def test_time_bounds_are_inclusive(any_db, column_type, value, flags, monkeypatch):
    monkeypatch.setenv("TZ", "UTC")
    any_db.execute_sql(
        f"CREATE TABLE t (id INT PRIMARY KEY, at {column_type}, n INT, KEY (at))",
        f"INSERT INTO t SELECT i, {value}, 0 FROM {build_sequence_sql(30)}",
        "INSERT INTO t VALUES (0, NULL, 0)",
    )
    any_db.run_dml(
        INCREMENT_SQL,
        "--time-column",
        "AT",
        "--from-time",
        "2024-01-11",
        "--to-time",
        "2024/1/21 00:00",
        *flags,
    )
    assert any_db.execute_sql("SELECT MIN(id), MAX(id), SUM(n) FROM t WHERE n") == [(10, 20, 11)]
    any_db.run_dml("DELETE FROM t", "--time-column", "at", "--to-time", "2024-01-03")
    assert any_db.count_rows() == 29


def test_mismatched_time_precision_is_rejected(db):
    db.execute_sql("CREATE TABLE t (at BIGINT PRIMARY KEY)", "INSERT INTO t VALUES (1704067200)")
    assert "have 0 fractional-second digits" in db.assert_rejected(
        "DELETE FROM t", "--time-column", "at", "--precision", 3, "--to-time", "2020-01-01"
    )


def test_primary_key_update_is_chunked_by_secondary_index(any_db):
    any_db.create_counter_table(200)
    assert any_db.plan_dml("UPDATE t SET id = id + 1000")["key"].startswith("by index scan of at ")
    any_db.assert_matches_single_statement("UPDATE t SET id = id + 1000", "--chunk-size", 9)


def test_job_on_empty_table_completes_with_zero_rows(any_db):
    any_db.execute_sql("CREATE TABLE t (id INT PRIMARY KEY, n INT)")
    assert "no row is in range" in any_db.plan_dml(INCREMENT_SQL)["key"]
    assert any_db.run_dml(INCREMENT_SQL, "--json").json["rows"] == 0
