"""Soak tests for the jobs that process one table in chunks: dml and flashback."""

import contextlib

import pytest

from lab.mysql import MariaDb
from lab.mysql_proxy import MySqlProxy
from lab.process import run_servers
from lab.tidb import FakeTiDb
from mysql import test_flashback as flashback
from mysql.database import Database
from . import faults
from .fault_injector import JobSpec

ROW_COUNT, CHUNK_FLAGS = 1500, ("--chunk-size", 25)


@pytest.fixture(scope="module")
def server(disk):
    mariadb = MariaDb(disk.directory / "mariadb")
    with run_servers(mariadb):
        yield mariadb


@pytest.fixture
def create_database(injector, server, disk):
    """Returns a context manager that takes proxy_class and yields (database, job faults)."""

    @contextlib.contextmanager
    def open_database(proxy_class):
        db = Database(server, injector.shunt)
        with contextlib.closing(proxy_class(server.port)) as proxy:
            db.port = proxy.port
            injector.attach_mysql_proxy(proxy)
            yield db, (
                faults.build_network_faults([proxy])
                + faults.build_process_faults("server", [server])
                + faults.build_server_disk_faults(disk, [server])
            )
        db.drop_database()

    return open_database


def test_dml(injector, create_database):
    """Uses non-idempotent statements, so a chunk that is applied twice is detected."""

    def check_invariants(_):
        db.reconnect()
        assert db.count_rows(where="n > 1") == 0 and db.count_rows() == ROW_COUNT
        assert db.execute_sql.query_scalar("SELECT COUNT(*) - COUNT(DISTINCT id) FROM copy") == 0

    while injector.has_remaining_faults:
        statement, table = injector.rng.choice(
            [("UPDATE t SET n = n + 1", "t"), ("INSERT INTO copy SELECT id, 1 FROM t", "copy")]
        )
        chunk_method = injector.rng.choice(["id", "time", "key"])
        with create_database(MySqlProxy) as (db, job_faults):
            db.create_counter_table(ROW_COUNT)
            db.execute_sql("CREATE TABLE copy (id INT, n INT)")
            if injector.run_with_faults(
                JobSpec(
                    lambda: db.start_dml(statement, "--by", chunk_method, *CHUNK_FLAGS),
                    job_faults,
                    200,
                    check_invariants,
                )
            ):
                assert db.count_by_value(table=table) == {1: ROW_COUNT}
            check_invariants(False)
            assert db.list_tables() == {"t", "copy", "_shunt_progress"}


@pytest.mark.thorough
def test_flashback(injector, create_database):
    """Runs against MariaDB's system versioning and against FakeTiDb."""

    def check_invariants(_):
        db.reconnect()
        assert db.fetch_rows() in (current_rows, historical_rows)

    while injector.has_remaining_faults:
        with create_database(injector.rng.choice([MySqlProxy, FakeTiDb])) as (db, job_faults):
            db.create_counter_table(ROW_COUNT, table_options=flashback.VERSIONING_CLAUSE)
            timestamp, historical_rows = flashback.get_server_time(db), db.fetch_rows()
            db.execute_sql("UPDATE t SET n = 9", "DELETE FROM t WHERE id % 3 = 0")
            current_rows = db.fetch_rows()
            is_complete = injector.run_with_faults(
                JobSpec(
                    lambda: flashback.start_flashback(
                        db, timestamp, "--into", "copy", "--swap", *CHUNK_FLAGS
                    ),
                    job_faults,
                    200,
                    check_invariants,
                )
            )
            other_tables = db.list_tables() - {"t", "_shunt_progress"}
            if is_complete or db.fetch_rows() == historical_rows:
                assert db.fetch_rows() == historical_rows and [
                    db.fetch_rows(table_name) for table_name in other_tables
                ] == [current_rows]
            else:  # An abort does not drop a completely copied table.
                assert db.fetch_rows() == current_rows and all(
                    db.fetch_rows(table_name) == historical_rows for table_name in other_tables
                )
