"""Tests client compatibility, authentication, TLS and connection limits of the router."""

import re
import signal
import socket
import subprocess
import sys

import pytest

from driver import SHUNT_BINARY
from lab.mysql import MariaDb
from lab.mysql_proxy import build_packet
from lab.shards import PASSWORD, USER, create_database, run_sysbench
from . import node
from .cluster import TABLE_DDL, Cluster, expect_mysql_error
from .router_helpers import SYSBENCH_NAMESPACES

pytestmark = pytest.mark.xdist_group("shards")


def run_mariadb_client(port, script, *options):
    return subprocess.run(
        [
            "mariadb",
            "--no-defaults",
            "-h127.0.0.1",
            f"-P{port}",
            f"-u{USER}",
            f"-p{PASSWORD}",
            *options,
        ],
        input=script,
        capture_output=True,
        text=True,
    )


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    directory = tmp_path_factory.mktemp("tls")
    subprocess.run(
        "openssl req -x509 -newkey rsa:2048 -nodes -keyout key -out cert -subj /CN=lab"
        " -addext subjectAltName=IP:127.0.0.1".split(),
        cwd=directory,
        check=True,
        capture_output=True,
    )
    return directory / "cert", directory / "key"


def test_mariadb_cli_executes_statements_through_router(any_flavor_cluster):
    any_flavor_cluster.reset_rows()
    completed_process = run_mariadb_client(
        any_flavor_cluster.start_router().port,
        f"use {any_flavor_cluster.database}\nSHOW TABLES LIKE 'u%'; DESC stores;\nstatus\n"
        "SELECT name FROM users ORDER BY name DESC; -- a comment\n",
        "--comments",
    )
    assert completed_process.returncode == 0, completed_process.stderr
    assert (
        "users\n" in completed_process.stdout
        and "varchar(10)" in completed_process.stdout
        and "-shunt" in completed_process.stdout
    )
    assert completed_process.stdout.endswith("name\ncid\nbob\nann\n")


def test_mysql2_supports_prepared_statements_and_change_user(any_flavor_cluster):
    any_flavor_cluster.reset_rows()
    insert_sql = "INSERT INTO orders (user_id, total, body) VALUES (?, ?, ?)"
    results = node.execute_steps(
        {"port": any_flavor_cluster.start_router().port},
        [
            {"sql": insert_sql, "values": [200, 7.25, {"hex": "00ff27"}]},
            {"sql": insert_sql, "values": ["7", None, "it's \\"]},
            {"sql": "SELECT LAST_INSERT_ID()"},
            {
                "sql": "SELECT user_id, total, body, ? FROM orders WHERE body IN (?, ?)"
                " ORDER BY id % 3 LIMIT ?",
                "values": ["x", {"hex": "00ff27"}, "it's \\", "5"],
            },
            {
                "sql": "SELECT COUNT(*) FROM users, plans WHERE made < ?",
                "values": [{"date": "2021-01-01"}],
            },
            {"sql": "SET @n = ?", "values": ["kept"]},
            {"sql": "INSERT INTO plans (name) VALUES (?)", "values": ["paid"]},
            {"sql": "SELECT @n FROM users WHERE id = ?", "values": [200], "text": True},
            {"sql": "SELECT id FROM users ORDER BY ?", "values": [1]},
            {"sql": "EXPLAIN SELECT id FROM users"},
            {"user": {"user": USER, "password": PASSWORD}},
            {"sql": "SELECT @n"},
            {"user": {"user": USER, "password": "wrong"}},
        ],
    )
    assert results[2] == {"names": ["LAST_INSERT_ID()"], "rows": [[results[1]["id"]]]}
    assert results[3] == {
        "names": ["user_id", "total", "body", "?"],
        "rows": [[200, "7.25", {"hex": "00ff27"}, "x"], [7, None, {"hex": b"it's \\".hex()}, "x"]],
    }
    assert [results[index]["rows"] for index in (4, 7, 11)] == [[[3]], [["kept"]], [[None]]]
    assert (
        any_flavor_cluster.fetch_column_by_shard("SELECT name FROM plans ORDER BY id")
        == [["free", "paid"]] * 3
    )
    assert "cannot stand by itself" in results[8]["error"] and "as text" in results[9]["error"]
    assert "Access denied" in results[12]["error"]


def test_sysbench_read_only_succeeds_with_and_without_prepared_statements(
    mariadb_servers, tmp_path
):
    with Cluster(mariadb_servers, tmp_path, [], SYSBENCH_NAMESPACES) as cluster:
        port = cluster.start_router().port
        run_sysbench(port, cluster.database, "oltp_read_only", "--table-size=0", "prepare")
        for shard, key_range_sql in enumerate(
            ["NOT BETWEEN 450 AND 550", "BETWEEN 450 AND 500", "BETWEEN 501 AND 550"]
        ):
            cluster.execute(
                shard,
                "INSERT INTO sbtest1 SELECT seq, seq, MD5(seq), ''"
                f" FROM seq_1_to_1000 WHERE seq {key_range_sql}",
            )
        for ps_mode in "auto", "disable":
            report = run_sysbench(
                port,
                cluster.database,
                "oltp_read_only",
                "--table-size=1000",
                "--events=100",
                "--threads=2",
                f"--db-ps-mode={ps_mode}",
                "run",
            )
            assert re.search(r"read: +1400\n", report) and re.search(r"ignored errors: +0 ", report)


def test_accounts_use_own_shard_privileges_and_invalid_logins_are_rejected(any_flavor_cluster):
    cluster, reader_user = any_flavor_cluster, f"reader_{any_flavor_cluster.database}"
    cluster.reset_rows()
    cluster.execute_on_all(
        f"CREATE USER {reader_user}@'127.0.0.1' IDENTIFIED BY 'p: #ß'",
        f"GRANT SELECT ON users TO {reader_user}@'127.0.0.1'",
    )
    accounts_path = cluster.directory / "accounts.yaml"
    accounts_path.write_text(f"accounts:\n  - user: {reader_user}\n    password: 'p: #ß'\n")
    router = cluster.start_router("--accounts", accounts_path)
    client = router.connect(reader_user, "p: #ß".encode())
    assert client("SELECT DISTINCT CURRENT_USER(), COUNT(*) FROM users") == [
        (f"{reader_user}@127.0.0.1", 3)
    ]
    for statement in (
        "DELETE FROM users WHERE id = 100",
        "SELECT COUNT(*) FROM orders",
        "DROP TABLE notes",
        "DELETE FROM plans",
    ):
        with expect_mysql_error(1142, reader_user):
            client(statement)
    with expect_mysql_error(1095):
        client(f"KILL {(other_client := router.connect()).query_scalar('SELECT CONNECTION_ID()')}")
    assert other_client.query_scalar("SELECT COUNT(*) FROM plans") == 1
    for user, password in (reader_user, PASSWORD), (USER, ""), ("root", ""), ("", ""):
        with expect_mysql_error(1045):
            router.connect(user, password)
    assert PASSWORD not in str(cluster.execute_on_all("SELECT * FROM _shunt_shards"))


def test_passwordless_account_is_accepted_only_from_loopback(populated_cluster):
    addresses = subprocess.run(["hostname", "-I"], capture_output=True, text=True).stdout.split()
    host_addresses = [address for address in addresses if "." in address] or pytest.skip(
        "the host has no non-loopback IPv4 address"
    )
    accounts_path = populated_cluster.directory / "open.yaml"
    accounts_path.write_text("accounts: [{user: root, password: ''}]\n")
    connection_options = {
        "port": populated_cluster.start_router("--accounts", accounts_path).port,
        "bind_address": host_addresses[0],
    }
    populated_cluster.connect(**connection_options).query("SELECT 1")
    with expect_mysql_error(1045):
        populated_cluster.connect(**connection_options, user="root", password="")
    populated_cluster.connect(port=connection_options["port"], user="root", password="").query(
        "SELECT 1"
    )


def test_require_tls_rejects_plaintext_clients(populated_cluster, certificate):
    cert_path, key_path = certificate
    router = populated_cluster.start_router(
        "--tls-cert", cert_path, "--tls-key", key_path, "--require-tls"
    )
    count_sql = "SELECT COUNT(*) n FROM users"
    assert (
        run_mariadb_client(
            router.port, count_sql, f"--ssl-ca={cert_path}", "--ssl-verify-server-cert"
        ).stdout
        == "n\n3\n"
    )
    assert (
        populated_cluster.connect(port=router.port, ssl_ca=cert_path, ssl_verify_cert=True)
        .cursor()
        .execute(count_sql)
    )
    assert node.execute_steps(
        {"port": router.port, "ssl": {"ca": cert_path.read_text()}}, [{"sql": count_sql}]
    )[0]["rows"] == [[3]]
    with expect_mysql_error(3159):
        router.connect()


def test_shard_tls_certificate_is_verified(cluster, certificate, shunt):
    cert_path, key_path = certificate
    server = MariaDb(
        cluster.directory / "secure", f"--ssl-cert={cert_path}", f"--ssl-key={key_path}"
    )
    try:
        server.start()
        create_database(server, cluster.database)
        server.connect(cluster.database)(*TABLE_DDL, f"ALTER USER {USER}@'127.0.0.1' REQUIRE SSL")
        cluster.nodes, cluster.namespaces = {0: [(server.port, cluster.database)]}, ""
        tls_map_path = cluster.write_map()
        tls_map_path.write_text(tls_map_path.read_text().replace("mysql://", "mysqls://"))
        assert "ertificate" in shunt("shards", "serve", tls_map_path, expected_exit_code=2).stderr
        client = cluster.start_router("--ca-file", cert_path, map_file=tls_map_path).connect()
        assert client("SHOW STATUS LIKE 'Ssl_version'")[0][1].startswith("TLS")
    finally:
        server.kill()


def test_shards_preview_prints_expected_query_results():
    stdout = subprocess.run(
        [sys.executable, "-m", "lab.shards_preview"],
        cwd=SHUNT_BINARY.parents[1],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    ).stdout
    assert re.search(r"\| Lima \| +2 \| +21.750000 \|\n\| Oslo \| +3 \| +16.000000 \|", stdout)


def test_malformed_packets_close_only_their_connection(populated_cluster, client):
    for handshake_response, expected_message in (
        (b"\xff\xff\xff\x01", b"larger than 64.0 KiB"),
        (build_packet(1, b"\x00\x02\x00\x00"), b"truncated packet"),
    ):
        with socket.create_connection(
            ("127.0.0.1", populated_cluster.router.port), 5
        ) as raw_socket:
            raw_socket.recv(1000)
            raw_socket.sendall(handshake_response)
            assert expected_message in raw_socket.recv(1000)
    raw_socket = (connection := populated_cluster.connect())._sock
    raw_socket.sendall(
        build_packet(0, b"\x03" + bytes((1 << 24) - 2))
        + build_packet(1, bytes((1 << 24) - 1)) * 3
        + b"\xff\xff\xff\x04"
    )
    assert b"larger than 64.0 MiB" in raw_socket.recv(1000) and connection.open
    assert client.query_scalar("SELECT COUNT(*) FROM users") == 3


def test_max_clients_is_enforced_and_sigterm_stops_router(populated_cluster, shunt):
    router = populated_cluster.start_router("--max-clients", "5")
    clients = []
    with expect_mysql_error(1040):
        while len(clients) < 6:
            clients.append(router.connect())
    assert clients[-1].query_scalar("SELECT COUNT(*) FROM users") == 3
    router._process.send_signal(signal.SIGTERM)
    assert router._process.wait(20) == 0
