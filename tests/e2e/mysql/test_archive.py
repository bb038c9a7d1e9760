"""--archive-to copies and deletes each row atomically."""

import pytest

from .database import make_fault

pytestmark = pytest.mark.xdist_group("mysql")

DELETE_SQL = "DELETE FROM t WHERE id % 2 = 0"


def test_rows_are_archived_unchanged_after_kills_and_dropped_responses(any_db, start_proxy):
    any_db.create_counter_table(2000)
    any_db.execute_sql(
        "ALTER TABLE t ADD twice BIGINT AS (id * 2), ADD f FLOAT DEFAULT 0.1234567",
        "INSERT INTO t (id) VALUES (0)",
        "CREATE TABLE old LIKE t",
        "ALTER TABLE old DROP twice, MODIFY id BIGINT AUTO_INCREMENT",
        "ALTER TABLE old ADD twice BIGINT AFTER at",
    )
    original_rows = any_db.fetch_rows()
    response_dropped = start_proxy(any_db).add_failpoint(
        "^COMMIT", make_fault(drop_response=True), skip_count=5, trigger_count=2
    )
    for archived_row_count in 200, 500:
        shunt_process = any_db.start_dml(
            DELETE_SQL, "--archive-to", "old", "--chunk-size", 20, "--rate", 2000
        )
        any_db.wait_for_progress(f"(SELECT COUNT(*) FROM old) > {archived_row_count}")
        shunt_process.kill()
        assert (
            any_db.execute_sql.query_scalar("SELECT (SELECT COUNT(*) FROM t) + COUNT(*) FROM old")
            == 2001
        )
    assert "1,001 rows moved to" in any_db.run_dml(DELETE_SQL, "--archive-to", "old").stdout
    assert (
        response_dropped.is_set()
        and any_db.fetch_rows() + any_db.fetch_rows("old") == original_rows
    )
    assert any_db.count_rows(where="id % 2 = 0") == 0


def test_row_inserted_between_copy_and_delete_is_archived(db, start_proxy):
    db.create_counter_table(20)
    db.execute_sql("DELETE FROM t WHERE id = 10", "CREATE TABLE old LIKE t")
    proxy = start_proxy(db)
    # READ COMMITTED takes no gap locks, which matches TiDB's behavior.
    proxy.add_failpoint(
        "REPEATABLE READ",
        make_fault(sql="SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED"),
        trigger_count=99,
    )
    row_inserted = proxy.add_failpoint(
        "^DELETE .* FROM t ", lambda _: db.execute_sql("INSERT INTO t (id) VALUES (10)")
    )
    db.run_dml(DELETE_SQL, "--archive-to", "old")
    assert row_inserted.is_set() and db.count_rows("old") == 10 and db.count_rows() == 10


def test_duplicate_key_in_archive_table_fails_without_deleting_rows(db):
    db.create_counter_table(20)
    db.execute_sql("CREATE TABLE old LIKE t", "INSERT INTO old (id) VALUES (4)")
    assert (
        "Duplicate entry"
        in db.run_dml(DELETE_SQL, "--archive-to", "old", expected_exit_code=1).stderr
    )
    assert db.count_rows() == 20


@pytest.mark.parametrize(
    "setup_sql, statement, expected_error",
    [
        ("DROP TABLE old", DELETE_SQL, "CREATE TABLE"),
        ("ALTER TABLE old DROP n", DELETE_SQL, "requires a column n int"),
        ("ALTER TABLE old MODIFY at DATE", DELETE_SQL, "requires a column at datetime"),
        ("ALTER TABLE old ENGINE = MyISAM", DELETE_SQL, "must be an InnoDB table"),
        (
            "CREATE TRIGGER g BEFORE INSERT ON old FOR EACH ROW SET NEW.n = 1",
            DELETE_SQL,
            "could change the rows",
        ),
        (
            "CREATE TABLE c (id BIGINT, FOREIGN KEY (id) REFERENCES t (id) ON DELETE CASCADE)",
            DELETE_SQL,
            "without archiving them",
        ),
        ("DO 0", "DELETE FROM t WHERE RAND() < 0.5", "requires a deterministic WHERE clause"),
        ("DO 0", "DELETE FROM t WHERE id NOT IN (SELECT id FROM old)", "must not read its archive"),
        ("DO 0", "UPDATE t SET n = 1", "requires a DELETE statement"),
    ],
)
def test_archive_configuration_with_data_loss_risk_is_rejected(
    db, setup_sql, statement, expected_error
):
    db.create_counter_table(20)
    db.execute_sql("CREATE TABLE old LIKE t", setup_sql)
    assert expected_error in db.assert_rejected(statement, "--archive-to", "old")
