"""Tests the router when a shard is unavailable, returns an error or fails over."""

import urllib.request

import pytest

from lab.process import allocate_port, wait_until
from .cluster import (
    ER_CONNECT_TO_FOREIGN_DATA_SOURCE,
    expect_mysql_error,
    suspend_process,
    run_replica,
)

pytestmark = pytest.mark.xdist_group("shards")


def wait_for_shard_state(client, shard, expected_state, expected_node=None):
    def has_expected_state():
        _, address, current_state, *_ = client("SHOW SHARDS")[shard]
        return current_state == expected_state and (
            expected_node is None or address.endswith(f":{expected_node.port}")
        )

    wait_until(has_expected_state, f"shard {shard} to be {expected_state}")


def test_unavailable_shard_fails_only_statements_routed_to_it(cluster):
    cluster.reset_rows()
    client = cluster.start_router().connect()
    client("SET @kept = 5", "SELECT * FROM users")
    cluster.servers[0].kill()  # Shard 0 is the router's local shard and the metadata shard.
    wait_for_shard_state(client, 0, "unavailable")
    for statement in "SELECT COUNT(*) FROM users", "SELECT * FROM notes", "DELETE FROM plans":
        with expect_mysql_error(ER_CONNECT_TO_FOREIGN_DATA_SOURCE, "shard 0 is not available"):
            client(statement)
    new_client = cluster.start_router().connect()
    for router_client in client, new_client:
        router_client("INSERT INTO stores VALUES ('moscow', 1)")
        assert router_client(
            "SELECT SUM(id), (SELECT name FROM plans) FROM users WHERE id IN (100, 200)"
            " GROUP BY plan"
        ) == [(300, "free")]
    cluster.servers[0].start()
    wait_for_shard_state(client, 0, "writable")
    assert client("SELECT @kept FROM users") == [(5,)] * 3


def test_metrics_report_clients_errors_and_shard_status(cluster):
    port = allocate_port()
    client = cluster.start_router("--metrics", f"127.0.0.1:{port}").connect()
    with expect_mysql_error(1146):
        client("SELECT * FROM nothing")
    cluster.servers[2].kill()
    wait_for_shard_state(client, 2, "unavailable")
    with urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics") as response:
        metric_lines = set(response.read().decode().splitlines())
    assert metric_lines > {
        "shunt_router_clients 1",
        "shunt_router_errors_total 1",
        'shunt_router_shard_up{shard="1"} 1',
        'shunt_router_shard_up{shard="2"} 0',
    }


def test_suspended_shard_returns_error_instead_of_blocking_clients(populated_cluster, client):
    client("SELECT * FROM users")
    with suspend_process(populated_cluster.servers[2].pid):
        with expect_mysql_error(ER_CONNECT_TO_FOREIGN_DATA_SOURCE, "shard 2"):
            client("SELECT * FROM users")
        assert client.query_scalar("SELECT name FROM users WHERE id = 100") == "bob"
    wait_for_shard_state(client, 2, "writable")


def test_transaction_fails_after_shard_connection_loss(cluster):
    cluster.reset_rows()
    proxy = cluster.start_proxy(2)
    client = cluster.start_router().connect()
    proxy.add_failpoint("FOR UPDATE", lambda statement: setattr(statement, "disconnect", True))
    client("BEGIN", "DELETE FROM users WHERE id = 100")
    with expect_mysql_error(ER_CONNECT_TO_FOREIGN_DATA_SOURCE, "shard 2"):
        client("SELECT * FROM users WHERE id = 200 FOR UPDATE")
    for statement in "DELETE FROM orders WHERE user_id = 100", "COMMIT":
        with expect_mysql_error(1614, "rolled back"):
            client(statement)
    assert client("SELECT COUNT(*) FROM users JOIN orders ON user_id = users.id") == [(3,)]

    proxy.add_failpoint(
        "^COMMIT|^DELETE FROM orders",
        lambda statement: setattr(statement, "drop_response", True),
        trigger_count=2,
    )
    with expect_mysql_error(ER_CONNECT_TO_FOREIGN_DATA_SOURCE, "committed is not known"):
        client("BEGIN", "DELETE FROM users WHERE id = 200", "COMMIT")
    with expect_mysql_error(ER_CONNECT_TO_FOREIGN_DATA_SOURCE, "took effect is not known"):
        client("DELETE FROM orders WHERE user_id = 200")


def test_error_on_one_shard_fails_query_instead_of_truncating_result(populated_cluster, client):
    failing_expression = "IF(id = 200, (SELECT 1 FROM plans UNION SELECT 2), 0)"
    for statement in (
        f"SELECT {failing_expression} FROM users",
        f"SELECT {failing_expression} FROM users ORDER BY id",
        f"SELECT SUM({failing_expression}) FROM users",
    ):
        with expect_mysql_error(1242):
            client(statement)
        assert client.query_scalar("SELECT COUNT(*) FROM users") == 3


@pytest.fixture
def replica(cluster):
    with run_replica(cluster, 1) as server:
        yield server


def test_router_detects_failover_and_rejects_writes_with_two_writable_nodes(
    cluster, replica, shunt
):
    primary = cluster.servers[1]
    cluster.nodes[1].insert(0, (replica.port, cluster.database))
    client = cluster.start_router().connect()
    client("INSERT INTO users VALUES (101, 'before', 1)")
    replica.wait_for_replication(primary)
    assert "No errors" in shunt("shards", "check", cluster.write_map()).stdout

    transaction_client = cluster.router.connect()
    transaction_client("BEGIN", "INSERT INTO users VALUES (102, 'never', 1)")
    replica.connect()("STOP SLAVE", "SET GLOBAL read_only = 0")
    wait_for_shard_state(client, 1, "read-only", primary)
    with expect_mysql_error(
        ER_CONNECT_TO_FOREIGN_DATA_SOURCE,
        f"{replica.port} is writable; 127.0.0.1:{primary.port} is writable",
    ):
        client("INSERT INTO users VALUES (103, 'never', 1)")
    with expect_mysql_error(ER_CONNECT_TO_FOREIGN_DATA_SOURCE, "rolled back"):
        transaction_client("COMMIT")
    assert client.query_scalar("SELECT name FROM users WHERE id = 101") == "before"
    assert (
        "shard 1 has 2 writable nodes"
        in shunt("shards", "check", cluster.write_map(), expected_exit_code=1).stdout
    )

    primary.kill()
    wait_for_shard_state(client, 1, "writable", replica)
    client("INSERT INTO users VALUES (104, 'after', 1)")
    assert replica.connect(cluster.database)("SELECT name FROM users") == [("before",), ("after",)]
