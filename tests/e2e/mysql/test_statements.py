"""A statement is either rejected or has the same result in chunks as in one transaction."""

import time

import pytest

from .database import build_sequence_sql

pytestmark = pytest.mark.xdist_group("mysql")


@pytest.fixture
def populated_db(any_db):
    any_db.create_counter_table(100)
    any_db.execute_sql(
        "ALTER TABLE t ADD note VARCHAR(60) DEFAULT 'x'",
        "UPDATE t SET note = 'a WHERE b; -- LIMIT 1' WHERE id % 9 = 0",
        "CREATE TABLE o (id INT PRIMARY KEY, t_id INT, v INT, KEY (t_id))",
        f"INSERT INTO o SELECT i, i % 40 * 2, i % 40 FROM {build_sequence_sql(80)}",
        "CREATE TABLE dest (k INT PRIMARY KEY, v INT)",
    )
    return any_db


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE t SET n = n + 1 WHERE id < 10 OR id > 90",
        "update t set note = 'WHERE 1 LIMIT 2' /* WHERE */"
        " where note='a WHERE b; -- LIMIT 1' -- OR 1",
        "# note\nUPDATE `t` AS `odd name` USE INDEX (at) SET n = `odd name`.n + 1\r\n WHERE(id%2);",
        "UPDATE\tt\tSET\tnote='ftp://user:word@host'",
        "DELETE FROM {db}.t WHERE {db}.t.id MOD 3 = 0",
        "DELETE FROM t WHERE id IN (SELECT MAX(t_id) FROM o GROUP BY v HAVING v > 5)",
        "DELETE x FROM o JOIN t x ON o.t_id = x.id WHERE o.v < 20",
        "DELETE FROM t USING t LEFT JOIN o ON o.t_id = t.id WHERE o.id IS NULL",
        "UPDATE o, t SET n = n + v WHERE o.t_id = t.id",
        "UPDATE t SET n = (SELECT COUNT(*) FROM o WHERE t_id = t.id), note = CONCAT(n, '')",
        "INSERT INTO dest SELECT id, n + 1 FROM t",
        "INSERT dest (v, k) (SELECT t.id, o.id FROM t JOIN o ON o.t_id = t.id)",
        "INSERT INTO dest SELECT id, n FROM t WHERE id > (SELECT AVG(id) FROM t)",
        "INSERT INTO dest SELECT id % 7, id FROM t FORCE INDEX (PRIMARY)"
        " ON DUPLICATE KEY UPDATE v = (v * 3 + VALUES(v)) % 997",
        "INSERT IGNORE INTO dest SELECT id % 30, id FROM t FORCE INDEX (PRIMARY)",
        "REPLACE INTO dest SELECT id % 30, id FROM t FORCE INDEX (PRIMARY)",
    ],
)
def test_chunked_result_matches_single_statement(populated_db, statement):
    statement = statement.format(db=populated_db.name)
    result = populated_db.assert_matches_single_statement(
        statement, "--chunk-size", 6, table="dest" if "dest" in statement else "t"
    )
    assert result["rows"] > 0 and result["chunks"] > 10


def test_delete_with_alias_succeeds_without_default_database(populated_db):
    populated_db.shunt(
        "dml",
        populated_db.url.removesuffix(populated_db.name),
        f"DELETE FROM {populated_db.name}.t a WHERE a.id > 7",
        "-e",
    )
    assert populated_db.count_rows() == 7


def test_quotes_are_parsed_according_to_server_sql_mode(populated_db):
    populated_db.execute_sql("SET GLOBAL sql_mode = 'ANSI_QUOTES,NO_BACKSLASH_ESCAPES'")
    try:
        populated_db.run_dml(r"""UPDATE "t" SET "note" = '\' WHERE "id" <= 20""", "--chunk-size", 6)
    finally:
        populated_db.execute_sql("SET GLOBAL sql_mode = DEFAULT")
    assert populated_db.count_by_value("note")["\\"] == 20


def test_current_time_functions_are_constant_across_chunks_and_restarts(any_db):
    any_db.create_counter_table(40)
    any_db.execute_sql("ALTER TABLE t ADD a DATETIME(6), ADD b BIGINT, ADD c TIME(6), ADD d BIGINT")
    statement = (
        "UPDATE t SET n = 1, a = NOW(6), b = UNIX_TIMESTAMP(), c = CURTIME(6),"
        " d = CURRENT_TIMESTAMP + 0 WHERE at < CURRENT_DATE"
    )
    first_process = any_db.start_dml(statement, "--chunk-size", 2, "--rate", 20)
    any_db.wait_for_progress()
    first_process.kill()
    time.sleep(1)
    any_db.run_dml(statement, "--chunk-size", 2)
    assert any_db.execute_sql(
        "SELECT DISTINCT TIME(a) = c, b = FLOOR(UNIX_TIMESTAMP(a)), d = FLOOR(a + 0)," " a FROM t"
    )[0][:3] == (1, 1, 1)
    assert len(any_db.count_by_value("a")) == 1


@pytest.mark.parametrize(
    "statement, expected_error",
    [
        ("DELETE FROM t WHERE n = 0 LIMIT 5", "LIMIT would apply to each chunk"),
        ("INSERT INTO dest SELECT n, COUNT(*) FROM t GROUP BY n", "only one chunk's rows"),
        ("DELETE FROM t WHERE id IN (SELECT * FROM (SELECT MAX(id) FROM t) m)", "also reads"),
        ("UPDATE t a JOIN t b ON b.id = a.id + 1 SET a.n = b.n", "also reads"),
        ("INSERT INTO t (id) SELECT id + 1000 FROM t", "also reads"),
        ("INSERT INTO dest SELECT id, n FROM t WHERE id NOT IN (SELECT k FROM dest)", "also reads"),
        ("UPDATE t JOIN o ON o.t_id = t.id SET n = 1, v = 2", "exactly one of its tables"),
        ("INSERT INTO dest SELECT * FROM (SELECT id, n FROM t) d", "only a table"),
        ("UPDATE t SET id = id + 1000, at = NULL", "rows would move between chunks"),
        ("UPDATE o LEFT JOIN t ON o.t_id = t.id SET n = 1", "outer join"),
        ("UPDATE t SET n = 1, note = n WHERE id IN (SELECT v FROM o)", "assign n last"),
        ("DELETE FROM t WHERE missing = 1", "Unknown column"),
        ("DELETE FROM nothing", "has no table"),
    ],
)
def test_unsafe_or_invalid_statement_is_rejected(populated_db, statement, expected_error):
    original_rows = populated_db.fetch_rows()
    assert expected_error in populated_db.assert_rejected(statement)
    assert populated_db.fetch_rows() == original_rows


@pytest.mark.parametrize(
    "setup_statements, statement, expected_error",
    [
        (["CREATE TABLE x (a INT, b TEXT, KEY (b(5)))"], "DELETE FROM x", "without an index"),
        (["CREATE TABLE x (a INT PRIMARY KEY) ENGINE = MyISAM"], "DELETE FROM x", "MyISAM"),
        (
            ["CREATE VIEW x AS SELECT MAX(id) AS m FROM t"],
            "DELETE FROM t WHERE id = (SELECT m FROM x)",
            "is a view",
        ),
        (
            ["CREATE FUNCTION f() RETURNS INT READS SQL DATA RETURN (SELECT COUNT(*) FROM t)"],
            "DELETE FROM t WHERE id < F()",
            "may read rows that earlier chunks wrote",
        ),
        (
            [
                "CREATE TABLE x (at TIMESTAMP NOT NULL DEFAULT NOW() ON UPDATE NOW()"
                " PRIMARY KEY, n INT)"
            ],
            "UPDATE x SET n = 1",
            "can change at",
        ),
        (
            ["CREATE TABLE x (n INT, g INT AS (n + 1) STORED, KEY (g))"],
            "UPDATE x SET n = 1",
            "can change g",
        ),
        (["CREATE TABLE x (Ä INT PRIMARY KEY)"], "UPDATE x SET ä = ä + 9", "can change Ä"),
        (
            [
                "CREATE TABLE x (id INT PRIMARY KEY, n INT)",
                "CREATE TRIGGER g BEFORE UPDATE ON x FOR EACH ROW SET NEW.id = NEW.id + 9",
            ],
            "UPDATE x SET n = 1",
            "can change id",
        ),
        (
            [
                "CREATE TABLE log (id INT) ENGINE = MyISAM",
                "CREATE TRIGGER g AFTER DELETE ON t FOR EACH ROW INSERT INTO log VALUES (OLD.id)",
            ],
            "DELETE FROM t",
            "cannot roll back",
        ),
        (
            [
                "CREATE TABLE x (id INT PRIMARY KEY, up INT, FOREIGN KEY (up) REFERENCES x (id)"
                " ON DELETE SET NULL)"
            ],
            "DELETE FROM x WHERE up IS NULL",
            "which the statement reads",
        ),
        (
            ["CREATE TABLE _shunt_progress (a INT) COMMENT 'shunt progress, format 2'"],
            "DELETE FROM t",
            "upgrade shunt",
        ),
    ],
)
def test_statement_on_unsupported_schema_is_rejected(
    any_db, setup_statements, statement, expected_error
):
    any_db.create_counter_table(10)
    any_db.execute_sql(*setup_statements)
    assert expected_error in any_db.assert_rejected(statement)


def test_query_plan_with_full_table_scan_is_rejected(db, start_proxy):
    db.create_counter_table(30000)

    def disable_index_hint(statement):
        statement.sql = statement.sql.replace("FORCE INDEX", "IGNORE INDEX")

    start_proxy(db).add_failpoint("^EXPLAIN.*UPDATE", disable_index_hint, trigger_count=2)
    assert "would scan all of" in db.assert_rejected("UPDATE t SET n = 1")


def test_self_referencing_insert_writes_parent_rows_first(any_db):
    any_db.create_counter_table(300)
    any_db.execute_sql(
        "CREATE TABLE tree (id BIGINT PRIMARY KEY, up BIGINT,"
        " FOREIGN KEY (up) REFERENCES tree (id))"
    )
    any_db.assert_matches_single_statement(
        "INSERT INTO tree SELECT id, NULLIF(id - 1, 0) FROM t FORCE INDEX" " (PRIMARY)",
        "--chunk-size",
        10,
        table="tree",
    )


def test_dry_run_reports_plan_without_modifying_database(any_db):
    any_db.create_counter_table(5000)
    any_db.execute_sql(
        "CREATE TABLE child (id INT PRIMARY KEY, t_id BIGINT, CONSTRAINT to_t"
        " FOREIGN KEY (t_id) REFERENCES t (id) ON DELETE CASCADE)",
        "CREATE TABLE grandchild (c INT, CONSTRAINT to_child"
        " FOREIGN KEY (c) REFERENCES child (id) ON DELETE SET NULL)",
        "CREATE TRIGGER on_delete AFTER DELETE ON t FOR EACH ROW SET @a = 1",
        "CREATE TRIGGER on_insert AFTER INSERT ON t FOR EACH ROW SET @a = 1",
    )
    statement = "DELETE FROM t WHERE n = 0 OR n = 2"
    plan = any_db.plan_dml(statement)
    assert plan["key"] == "by ranges of id (index PRIMARY), from 1 to 5000"
    assert 4000 < plan["rows"] < 6000
    assert "WHERE (n = 0 OR n = 2) AND" in plan["first_chunk"][0]
    assert {"range", "PRIMARY"} <= set(plan["query_plan"][1])
    assert plan["triggers"] == ["on_delete (AFTER DELETE)"]
    assert plan["cascades"] == [
        f"to_t deletes rows of {any_db.name}.child",
        f"to_child changes rows of {any_db.name}.grandchild",
    ]
    assert "_shunt_progress, which shunt creates and replicas will see" in plan["progress"]
    output = any_db.shunt("dml", any_db.url, statement).stdout
    assert (
        plan["first_chunk"][0] in output
        and "on_delete" in output
        and "Nothing was changed" in output
    )
    assert any_db.count_rows() == 5000 and "_shunt_progress" not in any_db.list_tables()


def test_server_warning_is_printed_to_stderr(any_db):
    any_db.create_counter_table(10)
    assert "Out of range" in any_db.run_dml("UPDATE IGNORE t SET n = 99999999999").stderr
