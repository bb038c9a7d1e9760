"""A `dml` job of fe6aabb, killed after 40 of 100 rows, in each journal backend."""

from datetime import datetime

import pytest

from .golden_fixture import JOB_ID, GoldenFixture, assert_has_fields, format_address

pytestmark = pytest.mark.xdist_group("golden-mysql")

DATABASE = "golden"  # The stored job key is a hash that includes the database name.
RESTRICTED_USER = "golden@'127.0.0.1'"
INCREMENT_SQL = "UPDATE t SET n = n + 1, updated_at = NOW()"
PINNED_TIMESTAMP = datetime(2027, 1, 8, 14, 3, 15)  # NOW(), as stored in _shunt_progress.


@pytest.fixture
def server(mariadb_servers):
    return mariadb_servers[0]


@pytest.fixture
def client(server):
    with server.connect() as connection:
        connection(f"CREATE DATABASE {DATABASE}", f"USE {DATABASE}")
        yield connection
        connection(f"DROP DATABASE {DATABASE}", f"DROP USER IF EXISTS {RESTRICTED_USER}")


@pytest.fixture
def load_fixture(request, shunt, server, client):
    def load_named_fixture(fixture_name):
        fixture = GoldenFixture(fixture_name, shunt, server0=format_address(server.port))
        fixture.load_mysql_servers([server], DATABASE)
        fixture.load_journal(request)
        return fixture

    return load_named_fixture


def assert_incremented_exactly_once(client):
    rows = client("SELECT id, n, updated_at FROM t ORDER BY id")
    assert rows == [(row_id, 1, PINNED_TIMESTAMP) for row_id in range(1, 101)]
    assert client("SELECT slot, state, changed FROM _shunt_progress") == [(0, b"done", 100)]


@pytest.mark.parametrize("fixture_name", ["dml_sqlite", "dml_redis"])
def test_jobs_list_and_show_report_stored_progress(load_fixture, shunt, fixture_name):
    (listed_job,) = load_fixture(fixture_name).list_jobs()
    shown_job = shunt.get_job(JOB_ID)

    for job in listed_job, shown_job:
        assert_has_fields(job, job=JOB_ID, kind="dml", state="stopped", measure="rows")
        assert_has_fields(job, amount=100, amount_done=40, units=5, units_done=2)
        assert_has_fields(job, workers=1, rate=20, window="always", processes=0)
        assert job["status"]  # Non-empty only if the stored progress report has `at_work`.
    assert [(unit["unit"], unit["state"]) for unit in shown_job["open_units"]] == [
        ("40 to 60", "stopped"),
        ("60 to 80", "queued"),
        ("80 to 100", "queued"),
    ]
    assert len(shown_job["throughput"]) == 3


def test_resume_from_sqlite_journal_increments_each_row_once(load_fixture, shunt, client):
    fixture = load_fixture("dml_sqlite")
    shunt("jobs", "set", JOB_ID, "--rate", 0)

    result = fixture.resume_job()

    assert_has_fields(result, rows=100, chunks=10)
    assert_incremented_exactly_once(client)


def test_rerun_without_journal_resumes_from_progress_table(load_fixture, shunt, server, client):
    load_fixture("dml_sqlite")
    shunt.delete_journal()

    shunt("dml", server.get_url(DATABASE), INCREMENT_SQL, "--execute")

    assert_incremented_exactly_once(client)


def test_resume_from_redis_checkpoint_skips_finished_rows(load_fixture, shunt, client):
    fixture = load_fixture("dml_redis")
    # Without the CREATE privilege, the checkpoint is in the journal only.
    client(f"CREATE USER {RESTRICTED_USER}", f"GRANT SELECT, UPDATE ON t TO {RESTRICTED_USER}")
    client("UPDATE t SET n = -1 WHERE n = 1")  # A restart would overwrite this sentinel.
    shunt("jobs", "set", JOB_ID, "--rate", 0)

    result = fixture.resume_job()

    assert_has_fields(result, rows=100, chunks=10)
    assert client("SELECT n FROM t ORDER BY id") == [(-1,)] * 40 + [(1,)] * 60
    assert client("SHOW TABLES") == [("t",)]
