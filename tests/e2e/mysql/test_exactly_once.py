"""Each row is changed exactly once despite process, server and connection failures."""

import random
import signal
import threading
import time

import pytest

from lab.mysql import find_mysqld
from lab.process import wait_until
from .database import INCREMENT_SQL, Database, make_fault

pytestmark = pytest.mark.xdist_group("mysql")

RATE_LIMIT_FLAGS = ["--chunk-size", 20, "--rate", 2000]


@pytest.mark.parametrize("chunk_method", ["id", "time", "key"])
def test_rows_are_updated_once_after_repeated_shunt_kills(any_db, chunk_method):
    any_db.create_counter_table(3000)
    rng = random.Random(chunk_method)
    for _ in range(8):
        updated_row_count = any_db.count_rows(where="n > 0")
        shunt_process = any_db.start_dml(INCREMENT_SQL, "--by", chunk_method, *RATE_LIMIT_FLAGS)
        any_db.wait_for_progress(min_row_count=updated_row_count + 1)
        time.sleep(rng.random() / 50)
        shunt_process.kill()
        if rng.random() < 0.5:
            any_db.shunt.delete_journal()
    assert 0 < any_db.count_rows(where="n > 0") < 3000
    assert any_db.run_dml(INCREMENT_SQL, "--json").json["rows"] == 3000
    assert any_db.count_by_value() == {1: 3000}


@pytest.mark.parametrize(
    "flavor, flush_log_at_commit",
    [("mariadb", 1), ("mariadb", 0), pytest.param("mysql", 1, marks=pytest.mark.thorough)],
)
def test_rows_are_updated_once_after_server_kills_with_or_without_durability(
    start_server, shunt, flavor, flush_log_at_commit
):
    mysqld_path = (
        (find_mysqld() or pytest.skip("mysqld was not found")) if flavor == "mysql" else None
    )
    server = start_server(
        f"--innodb-flush-log-at-trx-commit={flush_log_at_commit}",
        "--skip-log-bin",
        mysqld_path=mysqld_path,
    )
    db = Database(server, shunt)
    db.create_counter_table(6000)
    db.execute_sql("FLUSH LOGS")
    shunt_process = db.start_dml(INCREMENT_SQL, *RATE_LIMIT_FLAGS)
    for min_row_count in 2500, 3500, 4500:
        db.wait_for_progress(min_row_count=min_row_count)
        server.kill()
        server.start()
        db.reconnect()
    shunt_process.assert_exit_code(0)
    assert "; retrying" in shunt_process.stderr
    assert db.count_by_value() == {1: 6000}


@pytest.mark.parametrize(
    "statement, table", [(INCREMENT_SQL, "t"), ("INSERT INTO copy SELECT id, 1 FROM t", "copy")]
)
def test_rows_are_written_once_when_commit_responses_are_dropped(
    any_db, start_proxy, statement, table
):
    any_db.create_counter_table(600)
    any_db.execute_sql("CREATE TABLE copy (id INT, n INT)")
    proxy = start_proxy(any_db)
    failpoint_events = [
        proxy.add_failpoint("^COMMIT", make_fault(drop_response=True), skip_count=skip_count)
        for skip_count in range(0, 60, 5)
    ]
    result = any_db.run_dml(statement, "--chunk-size", 10, "--json").json
    assert all(triggered.is_set() for triggered in failpoint_events)
    assert any_db.count_by_value(table=table) == {1: 600} and result["rows"] == 600


STATEMENT_PATTERNS = [
    "^CREATE TABLE",
    "^INSERT INTO .*progress.*DUPLICATE",
    "^UPDATE .*progress.* slot = 0",
    "^DELETE FROM .*progress.* slot = ",
    "FOR UPDATE",
    "^UPDATE t ",
    "^UPDATE .*progress.* slot = 3",
    "state = 'done'",
    "GET_LOCK",
]


@pytest.mark.parametrize("pattern", STATEMENT_PATTERNS)
@pytest.mark.parametrize(
    "fault", ["drop_response", pytest.param("disconnect", marks=pytest.mark.thorough)]
)
def test_rows_are_updated_once_after_disconnect_at_each_statement(db, start_proxy, pattern, fault):
    db.create_counter_table(200)
    triggered = start_proxy(db).add_failpoint(pattern, make_fault(**{fault: True}))
    db.run_dml(INCREMENT_SQL, "--chunk-size", 10)
    assert triggered.is_set() and db.count_by_value() == {1: 200}


def test_commit_delayed_until_after_process_kill_is_applied_once(db, start_proxy):
    db.create_counter_table(200)
    proxy = start_proxy(db)
    commit_blocked, chunk_retried = threading.Event(), threading.Event()

    def delay_chunk_commit(statement):
        if statement.sql.startswith("UPDATE t "):
            statement.session_state["chunk"] = "yes"
        elif (
            statement.sql == "COMMIT"
            and "chunk" in statement.session_state
            and not commit_blocked.is_set()
        ):
            commit_blocked.set()
            chunk_retried.wait(30)
            time.sleep(0.3)

    proxy.handlers.append(delay_chunk_commit)
    first_process = db.start_dml(INCREMENT_SQL, "--chunk-size", 10, "--workers", 1)
    assert commit_blocked.wait(30)
    first_process.kill()
    proxy.add_failpoint("slot = 1 FOR UPDATE", lambda _: chunk_retried.set())
    db.run_dml(INCREMENT_SQL, "--chunk-size", 10)
    assert chunk_retried.is_set() and db.count_by_value() == {1: 200}


def test_concurrent_processes_update_rows_once_without_advisory_lock(db, start_proxy, tmp_path):
    db.create_counter_table(2000)
    start_proxy(db).add_failpoint("GET_LOCK", make_fault(sql="SELECT 1"), trigger_count=2)
    processes = [
        db.start_dml(INCREMENT_SQL, *RATE_LIMIT_FLAGS, "--journal", tmp_path / name)
        for name in "ab"
    ]
    for shunt_process in processes:
        shunt_process.assert_exit_code(0)
        assert "nothing to do" not in shunt_process.stdout
    assert db.count_by_value() == {1: 2000}


def test_concurrent_job_on_same_table_is_rejected(any_db, tmp_path):
    any_db.create_counter_table(1000)
    any_db.start_dml(INCREMENT_SQL, "--chunk-size", 10, "--rate", 20)
    any_db.wait_for_progress()
    second_process = any_db.run_dml(
        "DELETE FROM t", "--journal", tmp_path / "other", expected_exit_code=2
    )
    assert (
        "another shunt job holds the lock" in second_process.stderr and any_db.count_rows() == 1000
    )


@pytest.mark.thorough
def test_suspended_process_loses_lock_and_repeats_no_update_after_sigcont(db, tmp_path):
    db.create_counter_table(2000)
    suspended_process = db.start_dml(INCREMENT_SQL, *RATE_LIMIT_FLAGS)
    db.wait_for_progress()
    suspended_process.process.send_signal(signal.SIGSTOP)
    wait_until(
        lambda: db.start_dml(INCREMENT_SQL, "--journal", tmp_path / "other").process.wait(60) == 0,
        "the suspended process's lock to expire",
    )
    suspended_process.process.send_signal(signal.SIGCONT)
    suspended_process.assert_exit_code(0)
    assert db.count_by_value() == {1: 2000}


def test_equivalent_statement_of_completed_job_is_noop_without_again_flag(any_db):
    any_db.create_counter_table(50)
    any_db.run_dml(INCREMENT_SQL)
    any_db.shunt.delete_journal()
    second_process = any_db.run_dml(
        f"update `{any_db.name}`.`t`\n  set N=n+1; -- once more", "--by", "key"
    )
    assert (
        "nothing to do" in second_process.stdout and any_db.plan_dml(INCREMENT_SQL)["already_done"]
    )
    assert any_db.count_by_value() == {1: 50}
    for _ in range(2):
        any_db.run_dml(INCREMENT_SQL, "--again", "tuesday")
        assert any_db.count_by_value() == {2: 50}
    assert any_db.count_rows("_shunt_progress") == 2


def test_different_bounds_create_new_job_only_for_idempotent_statement(db):
    db.create_counter_table(50)
    db.run_dml(INCREMENT_SQL, "--to-id", 30)
    assert "has a job for id [, 30]" in db.assert_rejected(INCREMENT_SQL, "--from-id", 20)
    db.run_dml("DELETE FROM t", "--to-id", 5)
    db.run_dml("DELETE FROM t", "--to-id", 10)
    assert db.count_by_value() == {1: 20, 0: 20}


def test_job_resumes_after_sigint_and_is_rejected_after_abort(db):
    db.create_counter_table(1000)
    shunt_process = db.start_dml(INCREMENT_SQL, "--chunk-size", 10, "--rate", 200)
    db.wait_for_progress()
    shunt_process.interrupt()
    assert "run the same command again" in shunt_process.assert_exit_code(1).stderr
    updated_row_count = db.count_rows(where="n = 1")
    assert f"with {updated_row_count} rows changed so far" in db.plan_dml(INCREMENT_SQL)["resumes"]
    resumed_process = db.shunt.start("jobs", "resume", 1)
    db.wait_for_progress(min_row_count=updated_row_count + 1)
    resumed_process.kill()
    db.shunt("jobs", "abort", 1)
    assert f"aborted after changing {db.count_rows(where='n = 1')} rows" in db.assert_rejected(
        INCREMENT_SQL
    )
    assert set(db.count_by_value()) == {0, 1} and db.count_rows("_shunt_progress") == 1


def test_job_terminates_and_updates_existing_rows_once_under_concurrent_writes(any_db):
    any_db.create_counter_table(3000)
    any_db.execute_sql("DELETE FROM t WHERE id % 3 = 0")
    shunt_process = any_db.start_dml(INCREMENT_SQL, *RATE_LIMIT_FLAGS, "--by", "key")
    any_db.wait_for_progress()
    rng, max_id = random.Random(1), 3000
    while shunt_process.process.poll() is None:
        max_id += 1
        reinserted_id = 3 * rng.randint(1, 999)
        any_db.execute_sql(
            f"INSERT INTO t (id) VALUES ({max_id})",
            f"DELETE FROM t WHERE id = {reinserted_id}",
            f"INSERT INTO t (id) VALUES ({reinserted_id})",
            f"UPDATE t SET at = NOW() WHERE id = {rng.randint(1, 3000)}",
        )
    shunt_process.assert_exit_code(0)
    assert any_db.count_rows(where="id <= 3000 AND id % 3 AND n = 1") == 2000
    assert any_db.count_rows(where="n > 1 OR id > 3000 AND n > 0") == 0 and max_id > 3010


def test_deadlocks_between_workers_are_retried(any_db):
    any_db.create_counter_table(400)
    any_db.execute_sql(
        "CREATE TABLE totals (id INT PRIMARY KEY, n INT)",
        "INSERT INTO totals VALUES (0, 0), (1, 0)",
        "CREATE TRIGGER g AFTER UPDATE ON t FOR EACH ROW UPDATE totals SET n = n + 1 +"
        " SLEEP(0.001)"
        " WHERE id = NEW.id % 2",
    )
    any_db.run_dml(INCREMENT_SQL, "--chunk-size", 7)
    assert any_db.count_by_value() == {1: 400} and any_db.count_by_value(table="totals") == {200: 2}
    assert "LATEST DETECTED DEADLOCK" in any_db.execute_sql("SHOW ENGINE INNODB STATUS")[0][2]


@pytest.mark.parametrize("statement", ["DELETE IGNORE FROM t", "UPDATE IGNORE t SET n = 1"])
def test_ignore_statement_waits_for_locked_row(db, statement):
    db.create_counter_table(50)
    with db.connect() as client:
        client("BEGIN", "SELECT * FROM t WHERE id = 25 FOR UPDATE")
        shunt_process = db.start_dml(statement, "--chunk-size", 10)
        time.sleep(3)
        assert shunt_process.process.poll() is None
    shunt_process.assert_exit_code(0)
    assert db.count_rows(where="n = 0") == 0


def test_alter_table_stops_job_and_changed_key_type_prevents_resume(any_db):
    any_db.create_counter_table(1000)
    shunt_process = any_db.start_dml(INCREMENT_SQL, "--chunk-size", 10, "--rate", 200)
    any_db.wait_for_progress()
    any_db.execute_sql("ALTER TABLE t MODIFY id VARCHAR(9)")
    assert "was altered while the job was running" in shunt_process.assert_exit_code(1).stderr
    assert "the chunk key of" in any_db.assert_rejected(INCREMENT_SQL)
    any_db.execute_sql("ALTER TABLE t MODIFY id INT, ADD more INT")
    any_db.run_dml(INCREMENT_SQL, "--rate", 0)
    assert any_db.count_by_value() == {1: 1000}


def test_job_with_missing_checkpoint_fails_instead_of_restarting(db):
    db.create_counter_table(1000)
    shunt_process = db.start_dml(INCREMENT_SQL, "--chunk-size", 10, "--rate", 200)
    db.wait_for_progress(min_row_count=150)
    shunt_process.kill()
    db.execute_sql("DROP TABLE _shunt_progress")
    assert (
        "is missing, so the processed rows are unknown"
        in db.run_dml(INCREMENT_SQL, expected_exit_code=1).stderr
    )
    assert set(db.count_by_value()) == {0, 1}


def test_job_resumes_from_committed_chunks_after_chunk_error_is_fixed(db):
    db.create_counter_table(200)
    db.execute_sql("UPDATE t SET n = 2147483647 WHERE id = 150")
    assert (
        "Out of range" in db.run_dml(INCREMENT_SQL, "--chunk-size", 10, expected_exit_code=1).stderr
    )
    db.execute_sql("UPDATE t SET n = 0 WHERE id = 150")
    db.run_dml(INCREMENT_SQL)
    assert db.count_by_value() == {1: 200}


def test_only_idempotent_statements_run_without_progress_table(any_db):
    any_db.create_counter_table(1000)
    any_db.use_restricted_account("SELECT, UPDATE, DELETE ON t")
    assert "is not idempotent" in any_db.assert_rejected(INCREMENT_SQL)
    statement = "UPDATE t SET n = id % 2 + 1 WHERE n = 0"
    assert "in the journal only" in any_db.plan_dml(statement)["progress"]
    shunt_process = any_db.start_dml(statement, *RATE_LIMIT_FLAGS)
    any_db.wait_for_progress(min_row_count=500)
    shunt_process.kill()
    any_db.execute_sql("UPDATE t SET n = 0 WHERE id = 1")
    any_db.run_dml(statement)
    assert "nothing to do" in any_db.run_dml(statement).stdout
    assert any_db.count_by_value() == {0: 1, 1: 500, 2: 499} and any_db.list_tables() == {"t"}


def test_existing_progress_table_is_usable_without_create_privilege(any_db):
    any_db.create_counter_table(50)
    any_db.run_dml("DELETE FROM t WHERE id > 40")
    any_db.use_restricted_account(
        "SELECT, UPDATE ON t", "SELECT, INSERT, UPDATE, DELETE ON _shunt_progress"
    )
    any_db.run_dml(INCREMENT_SQL)
    assert any_db.count_by_value() == {1: 40}
