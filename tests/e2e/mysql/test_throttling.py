"""Chunk sizes adapt to --chunk-time, and replica lag and server load throttle the job."""

import json
import re
import subprocess
import threading
import time

import pytest

from lab.mysql import find_mysqld
from lab.process import wait_until
from .database import INCREMENT_SQL, Database

pytestmark = pytest.mark.xdist_group("mysql")


def parse_chunk_sizes(proxy):
    matches = (re.search(r"^UPDATE t .*>=? (\d+) AND .*<= (\d+)$", sql) for sql in proxy.statements)
    return [int(match[2]) - int(match[1]) for match in matches if match]


def assert_job_throttled(db, shunt_process, expected_message):
    wait_until(
        lambda: expected_message in shunt_process.stderr, f"stderr to contain {expected_message!r}"
    )
    time.sleep(0.5)
    updated_row_count = db.count_rows(where="n > 0")
    time.sleep(1.2)
    assert (
        db.count_rows(where="n > 0") == updated_row_count and shunt_process.process.poll() is None
    )


def test_chunk_size_increases_when_chunks_finish_within_chunk_time(db, start_proxy):
    db.create_counter_table(100_000)
    proxy = start_proxy(db)
    db.run_dml(INCREMENT_SQL + " WHERE id % 1000 = 0", "--chunk-time", "10s", "--workers", 1)
    assert parse_chunk_sizes(proxy)[0] < 1100 and max(parse_chunk_sizes(proxy)) > 8000


def test_chunk_timeout_kills_query_and_reduces_chunk_size(any_db, start_proxy):
    any_db.create_counter_table(1500)
    proxy = start_proxy(any_db)
    any_db.run_dml("UPDATE t SET n = n + 1 + SLEEP(0.001)", "--chunk-time", "100ms", "--by", "id")
    assert any_db.count_by_value() == {1: 1500}
    assert any(sql.startswith("KILL QUERY") for sql in proxy.statements)
    assert parse_chunk_sizes(proxy)[0] > 400 and parse_chunk_sizes(proxy)[-1] <= 200


def test_workers_query_chunk_boundaries_concurrently(db, start_proxy):
    db.create_counter_table(5000)
    active_query_count, max_concurrency, lock = 0, 0, threading.Lock()

    def delay_boundary_query(_):
        nonlocal active_query_count, max_concurrency
        with lock:
            active_query_count += 1
            max_concurrency = max(max_concurrency, active_query_count)
        time.sleep(0.03)
        with lock:
            active_query_count -= 1

    start_proxy(db).add_failpoint("OFFSET", delay_boundary_query, trigger_count=10_000)
    db.run_dml(INCREMENT_SQL, "--by", "key", "--chunk-size", 10, "--workers", 6)
    assert max_concurrency >= 5 and db.count_by_value() == {1: 5000}


def test_first_progress_line_estimates_total_row_count(db):
    db.create_counter_table(5000)
    shunt_process = db.start_dml(INCREMENT_SQL, "--chunk-size", 10, "--rate", 100, "--json")
    wait_until(lambda: '"progress"' in shunt_process.stderr, "a progress line on stderr")
    assert 4500 < json.loads(shunt_process.stderr.splitlines()[0])["amount"] < 5500


def test_job_pauses_when_max_load_is_exceeded(any_db):
    any_db.create_counter_table(2000)
    shunt_process = any_db.start_dml(
        INCREMENT_SQL, "--chunk-size", 10, "--rate", 500, "--max-load", 6
    )
    any_db.wait_for_progress()
    any_db.execute_sql("DO GET_LOCK('busy', 0)")

    def block_on_advisory_lock():
        with any_db.connect() as client:
            client("DO GET_LOCK('busy', 60)")

    for _ in range(12):
        threading.Thread(target=block_on_advisory_lock, daemon=True).start()
    assert_job_throttled(any_db, shunt_process, "waiting: 127.0.0.1")
    any_db.execute_sql("DO RELEASE_LOCK('busy')")
    any_db.shunt("jobs", "set", 1, "--rate", 0)
    shunt_process.assert_exit_code(0)
    assert any_db.count_by_value() == {1: 2000}


def test_job_pauses_while_replica_is_lagging_stopped_or_unreachable(start_server, shunt):
    primary, replica = start_server(), start_server()
    replica.start_replication(primary)
    db = Database(primary, shunt)
    db.create_counter_table(5000)
    replica.wait_for_replication(primary)
    assert f"lag on 127.0.0.1:{replica.port}" in db.plan_dml(INCREMENT_SQL)["throttle"]

    shunt_process = db.start_dml(
        INCREMENT_SQL, "--chunk-size", 10, "--rate", 200, "--max-lag", "1s"
    )
    with replica.connect(db.name) as client:
        client("LOCK TABLES t WRITE")
        assert_job_throttled(db, shunt_process, f"waiting: replica 127.0.0.1:{replica.port} is")
        client("UNLOCK TABLES", "STOP SLAVE")
        assert_job_throttled(db, shunt_process, "is not replicating")
    replica.kill()
    assert_job_throttled(db, shunt_process, "cannot read a replica's lag")
    replica.start()
    shunt("jobs", "set", 1, "--rate", 0)
    shunt_process.assert_exit_code(0)

    # The checkpoint is replicated, so the job is not executed again after a failover.
    replica.wait_for_replication(primary)
    assert (
        "nothing to do" in shunt("dml", replica.get_url(db.name), INCREMENT_SQL, "--execute").stdout
    )
    with replica.connect(db.name) as client:
        assert client("SELECT n, COUNT(*) FROM t GROUP BY n") == [(1, 5000)]
        client("SET GLOBAL read_only = 1")
    assert (
        "is read-only"
        in shunt("dml", replica.get_url(db.name), INCREMENT_SQL, expected_exit_code=2).stderr
    )


@pytest.mark.thorough
def test_job_pauses_while_mysql_replica_is_stopped(start_server, shunt):
    mysqld_path = find_mysqld() or pytest.skip("mysqld was not found")
    primary, replica = start_server(mysqld_path=mysqld_path), start_server(mysqld_path=mysqld_path)
    with replica.connect() as client:
        client(
            f"CHANGE REPLICATION SOURCE TO SOURCE_HOST = '127.0.0.1', SOURCE_PORT = {primary.port},"
            " SOURCE_USER = 'root'",
            "START REPLICA",
        )
        db = Database(primary, shunt)
        db.create_counter_table(2000)
        wait_until(lambda: db.execute_sql("SHOW REPLICAS"), "the replica to connect")
        shunt_process = db.start_dml(INCREMENT_SQL, "--chunk-size", 10, "--rate", 500)
        db.wait_for_progress()
        client("STOP REPLICA")
        assert_job_throttled(db, shunt_process, "is not replicating")
        client("START REPLICA")
    shunt_process.assert_exit_code(0)
    assert db.count_by_value() == {1: 2000}


def test_replica_flag_rejects_non_replica_server(db):
    db.create_counter_table(10)
    assert "is not a replica" in db.assert_rejected(
        INCREMENT_SQL, "--replica", f"mysql://127.0.0.1:{db.port}"
    )


def test_tls_certificate_is_verified_and_password_is_not_persisted(
    start_server, shunt, tmp_path, mariadb
):
    key_path, certificate_path = tmp_path / "key", tmp_path / "certificate"
    subprocess.run(
        [
            "openssl",
            "req",
            "-x509",
            "-newkey",
            "rsa:2048",
            "-nodes",
            "-subj",
            "/CN=localhost",
            "-addext",
            "subjectAltName=DNS:localhost",
            "-keyout",
            key_path,
            "-out",
            certificate_path,
        ],
        check=True,
        capture_output=True,
    )
    db = Database(start_server(f"--ssl-key={key_path}", f"--ssl-cert={certificate_path}"), shunt)
    db.create_counter_table(10)
    db.execute_sql(
        "CREATE USER app@localhost IDENTIFIED BY 's3cr/t' REQUIRE SSL",
        "GRANT ALL ON *.* TO app@localhost",
    )
    url = f"mysqls://app:s3cr%2Ft@localhost:{db.port}/{db.name}"
    assert "certificate" in shunt("dml", url, INCREMENT_SQL, expected_exit_code=2).stderr
    assert (
        "TLS"
        in shunt(
            "dml",
            f"mysqls://root@127.0.0.1:{mariadb.port}",
            INCREMENT_SQL,
            "--insecure",
            expected_exit_code=2,
        ).stderr
    )
    shunt(
        "dml",
        url,
        INCREMENT_SQL,
        "--execute",
        "--ca-file",
        certificate_path,
        "-l",
        shunt.directory / "log",
    )
    assert db.count_by_value() == {1: 10}
    assert not [
        file
        for file in shunt.directory.rglob("*")
        if file.is_file() and b"s3cr" in file.read_bytes()
    ]
