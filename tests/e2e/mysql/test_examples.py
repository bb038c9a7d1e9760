"""Runs the example commands from the help text and the documentation."""

import pytest

from lab.process import wait_until
from doc_commands import find_examples, build_local_arguments
from .test_hook import get_inactive_window
from .test_pd_reports import pd  # noqa: F401

pytestmark = pytest.mark.xdist_group("mysql")

MYSQL_URL_PATTERN = r"mysql://\w+@[\w:]+/shop"


@pytest.fixture
def orders_db(db, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    db.execute_sql(
        "CREATE TABLE orders (id INT PRIMARY KEY, placed DATE) WITH SYSTEM VERSIONING",
        "INSERT INTO orders VALUES (1, '2023-01-01'), (2, '2024-06-01'), (3, '2025-01-01')",
    )
    return db


def test_dml_examples_succeed(orders_db, shunt, tmp_path):
    (tmp_path / "tidb.toml").write_text(
        f'[basic]\nhost = "127.0.0.1"\nport = {orders_db.port}\n'
        f'user = "root"\ndb = "{orders_db.name}"\n'
        '[dml]\nsql = "DELETE FROM orders WHERE id = 2"\n'
    )
    for line in find_examples("dml"):
        shunt(*build_local_arguments(line, {MYSQL_URL_PATTERN: orders_db.url}))
    assert orders_db.execute_sql("SELECT id FROM orders") == [(3,)]
    assert (tmp_path / "shunt.log").read_text().startswith("done: Job ")


def test_tidb_examples_succeed(orders_db, shunt, pd):  # noqa: F811
    timestamp = orders_db.execute_sql.query_scalar("SELECT CONCAT(UTC_TIMESTAMP(6), 'Z')")
    orders_db.execute_sql("DELETE FROM orders")
    for line in find_examples("tidb"):
        shunt(
            *build_local_arguments(
                line,
                {
                    "2026-03-01 09:30:00": timestamp,
                    MYSQL_URL_PATTERN: orders_db.url,
                    "pd1:2379": pd.address,
                },
            )
        )
    [copy_table] = [name for name in orders_db.list_tables() if name.startswith("orders_at_")]
    assert orders_db.count_rows(copy_table) == 3


def test_jobs_and_ui_examples_succeed(orders_db, shunt, redis):
    shunt_process = orders_db.start_dml("DELETE FROM orders", "--window", get_inactive_window())
    wait_until(
        lambda: shunt.get_job().get("status"), "the job to report that it is waiting for its window"
    )
    for line in find_examples("ui"):
        ui = shunt.start_ui(
            *build_local_arguments(line, {":8470": ":0", "redis://queue:6379": redis.url})[1:]
        )
        assert len(ui.call_api("GET", "/jobs")["jobs"]) == (0 if "redis" in line else 1)
    for line in find_examples("jobs") + find_examples("generate"):
        shunt(*build_local_arguments(line, {}))
    assert "aborted" in shunt_process.assert_exit_code(1).stdout


def test_misspelled_table_or_database_error_includes_suggestion(orders_db):
    assert "did you mean orders?" in orders_db.assert_rejected("DELETE FROM odrers")
    assert f"did you mean {orders_db.name}?" in orders_db.assert_rejected(
        f"DELETE FROM x{orders_db.name}.orders"
    )
    assert "did you mean" not in orders_db.assert_rejected("DELETE FROM customers")
