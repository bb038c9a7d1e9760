"""Tests statements and transactions that write to multiple shards."""

import re
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pymysql
import pytest

from lab.process import wait_until
from lab.shards import PASSWORD, USER, create_database, fetch_mariadb_dump, run_sysbench
from . import node
from .cluster import ER_NOT_SUPPORTED_YET, TABLE_DDL, Cluster, expect_mysql_error
from .router_helpers import SYSBENCH_NAMESPACES, fetch_user_names

pytestmark = pytest.mark.xdist_group("shards-commits")


def has_row_lock_wait(populated_cluster, shard):
    return (
        populated_cluster.execute(shard, "SHOW STATUS LIKE 'Innodb_row_lock_current_waits'")[0][1]
        != "0"
    )


def test_cross_shard_transaction_commits_or_rolls_back_atomically(any_flavor_cluster):
    any_flavor_cluster.reset_rows()
    client = any_flavor_cluster.start_router().connect()
    transaction_statements = [
        "SELECT * FROM users WHERE id = 200",
        "UPDATE users SET name = 'x' WHERE id = 100",
        "DELETE FROM users WHERE id = 1",
        "INSERT INTO plans (name) VALUES ('paid')",
    ]
    client("BEGIN", *transaction_statements)
    assert client("SELECT name FROM users ORDER BY id") == [("x",), ("cid",)]
    client("ROLLBACK")
    assert fetch_user_names(any_flavor_cluster) == ["ann", "bob", "cid"]
    client(
        "SET autocommit = 0",
        *transaction_statements,
        "SAVEPOINT s",
        "DELETE FROM users",
        "ROLLBACK TO s",
    )
    assert fetch_user_names(any_flavor_cluster) == ["ann", "bob", "cid"]
    client(
        "COMMIT", "SELECT * FROM users", "DELETE FROM users WHERE id = 200", "SET autocommit = 1"
    )
    assert fetch_user_names(any_flavor_cluster) == ["x"]
    assert (
        any_flavor_cluster.fetch_column_by_shard("SELECT name FROM plans ORDER BY id")
        == [["free", "paid"]] * 3
    )


@pytest.mark.parametrize("first_statement", ["DO 0", "BEGIN"])
def test_statement_failing_on_one_shard_is_rolled_back_on_all_shards(
    populated_cluster, client, first_statement
):
    client(first_statement, "INSERT INTO users VALUES (2, 'kept', 1)")
    with expect_mysql_error(1062):
        client("INSERT INTO users (id) VALUES (3), (101), (200)")
    with expect_mysql_error(1406, "at row 3"):
        client(f"INSERT INTO users (id, name) VALUES (3, ''), (101, ''), (201, '{'x' * 21}')")
    with expect_mysql_error(1242):
        client("UPDATE users SET name = IF(id = 200, (SELECT 1 FROM plans UNION SELECT 2), 'x')")
    client("COMMIT")
    assert fetch_user_names(populated_cluster) == ["ann", "kept", "bob", "cid"]


def test_statement_fails_when_connection_to_written_shard_is_lost(populated_cluster, client):
    with populated_cluster.servers[2].connect(
        populated_cluster.database
    ) as lock_holder, ThreadPoolExecutor() as executor:
        lock_holder("BEGIN", "SELECT * FROM users FOR UPDATE")
        update_future = executor.submit(client, "UPDATE users SET name = 'new'")
        wait_until(
            lambda: has_row_lock_wait(populated_cluster, 2), "the UPDATE to block on shard 2"
        )
        [(connection_id,)] = populated_cluster.execute(
            1,
            "SELECT trx_mysql_thread_id FROM information_schema.INNODB_TRX"
            " WHERE trx_rows_modified > 0",
        )
        populated_cluster.execute(1, f"KILL {connection_id}")
        time.sleep(0.1)
        lock_holder("ROLLBACK")
        with pytest.raises(pymysql.MySQLError, match="undone|rolled back"):
            update_future.result()
    assert (
        fetch_user_names(populated_cluster) == ["ann", "bob", "cid"]
        and client.query_scalar("SELECT COUNT(*) FROM users") == 3
    )


@pytest.mark.parametrize(
    "assignments, expects_commit",
    [
        ("autocommit = 1, foreign_key_checks = 0", True),
        ("autocommit = @zero + 1", True),
        ("@@autocommit = ON", True),
        ("autocommit = @zero", False),
        ("autocommit = 'OFF'", False),
    ],
)
def test_set_autocommit_commits_all_branches_only_when_enabling_it(
    populated_cluster, client, assignments, expects_commit
):
    client(
        "SET autocommit = 0, @zero = 0",
        "DELETE FROM users WHERE id < 200",
        f"SET {assignments}",
        "ROLLBACK",
    )
    assert fetch_user_names(populated_cluster) == (
        ["cid"] if expects_commit else ["ann", "bob", "cid"]
    )


def test_cross_shard_commit_includes_temporary_table_and_preserves_wait_timeout(any_flavor_cluster):
    any_flavor_cluster.reset_rows()
    client = any_flavor_cluster.start_router().connect()
    client(
        "CREATE TEMPORARY TABLE scratch (n INT)",
        "BEGIN",
        "DELETE FROM users WHERE id > 1",
        "INSERT INTO scratch VALUES (1)",
        "COMMIT",
    )
    assert client("SELECT * FROM scratch") == [(1,)] and fetch_user_names(any_flavor_cluster) == [
        "ann"
    ]
    assert client("SELECT @@wait_timeout FROM orders") == [(28800,)] * 3


def test_single_shard_transaction_sends_no_extra_statements(cluster):
    proxy = cluster.start_proxy(1)
    client = cluster.start_router().connect()
    client("SELECT * FROM users")
    recorded_statements = []
    proxy.handlers.append(
        lambda statement: "mine" in statement.session_state
        and recorded_statements.append(statement.sql)
        or "'mine'" in statement.sql
        and statement.session_state.update(mine="")
    )
    transaction_statements = [
        "BEGIN",
        "INSERT INTO users (id, name) VALUES (101, 'x'), (102, 'y')",
        "COMMIT",
    ]
    client("SELECT 'mine' FROM users WHERE id = 100", *transaction_statements)
    assert recorded_statements == transaction_statements


def test_row_counts_warnings_and_messages_match_reference_server(any_flavor_cluster):
    cluster, reference_database = any_flavor_cluster, any_flavor_cluster.database + "_whole"
    create_database(cluster.servers[0], reference_database)
    cluster.servers[0].connect(reference_database)(*TABLE_DDL)
    cluster.start_router()
    oversized_name = "x" * 21
    results = []
    for connection_options in {}, {"port": cluster.servers[0].port, "database": reference_database}:
        connection = cluster.connect(**connection_options, autocommit=True)
        results.append([])
        for statement in [
            "INSERT INTO users (id, name) VALUES (200, 'a'), (1, 'b'), (100, 'c'), (2, 'd')",
            f"INSERT IGNORE users (id, name)"
            f" VALUES (201, '{oversized_name}'), (3, ''), (4, '{oversized_name}')",
            "INSERT IGNORE INTO users (id) VALUES (200), (5), (101)",
            "INSERT INTO users (id) VALUES (1), (202) ON DUPLICATE KEY UPDATE plan = 7",
            "REPLACE INTO users (id, plan) VALUES (100, 7), (6, 7), (1, 7)",
            "UPDATE users SET plan = 7",
            "UPDATE users SET plan = 8 WHERE id < 0 OR id > 900",
            "INSERT INTO orders (id, user_id) VALUES (50, 200), (60, 1), (40, 100)",
            "UPDATE users u JOIN orders o ON o.user_id = u.id SET plan = 1, total = 2",
            "DELETE o FROM orders o JOIN users u ON o.user_id = u.id WHERE u.id > 1",
            "UPDATE users SET plan = 7 WHERE plan = 7 LIMIT 7",
            "DELETE FROM users LIMIT 9",
        ]:
            connection.query(statement)
            result = connection._result
            results[-1].append(
                (
                    statement,
                    result.affected_rows,
                    result.insert_id,
                    result.message,
                    result.warning_count,
                    connection.show_warnings(),
                )
            )
    assert results[0] == results[1]


@pytest.mark.parametrize(
    "statement, expected_total",
    [
        ("INSERT INTO orders (user_id, total) VALUES (200, 71), (1, 72), (200, 73)", 71),
        (
            "INSERT INTO orders (id, user_id, total)"
            " VALUES (-1, 100, 71), (NULL, 200, 72), (0, 1, 73)",
            72,
        ),
        (
            "INSERT INTO orders (id, user_id, total)"
            " VALUES (9000, 1, 71), (NULL, 200, 72), (0, 1, 73)",
            72,
        ),
        ("INSERT INTO orders (user_id, total) SELECT id, 70 + id FROM users WHERE id < 101", 71),
    ],
)
def test_last_insert_id_is_first_generated_id(client, statement, expected_total):
    client(statement)
    assert client("SELECT total FROM orders WHERE id = LAST_INSERT_ID()") == [(expected_total,)]


def test_returning_preserves_row_order_and_shards_share_statement_timestamp(
    populated_cluster, client
):
    assert client("INSERT INTO users (id) VALUES (201), (2), (101), (3) RETURNING id") == [
        (201,),
        (2,),
        (101,),
        (3,),
    ]
    assert len(set(client("DELETE FROM users WHERE name IS NULL RETURNING NOW(6)"))) == 1
    assert (
        len(
            set(
                client("SELECT NOW(6) FROM users WHERE id = 1")
                + client("SELECT NOW(6) FROM users WHERE id = 1")
            )
        )
        == 2
    )


def test_prepared_writes_are_split_across_shards(populated_cluster):
    results = node.execute_steps(
        {"port": populated_cluster.router.port},
        [
            {
                "sql": "INSERT INTO users (id, name) VALUES (?, ?), (?, ?)",
                "values": [2, "o'k", 201, "?"],
            },
            {"sql": "UPDATE users SET plan = ? WHERE plan IS NULL LIMIT ?", "values": [5, 9]},
        ],
    )
    assert [result["affected"] for result in results] == [2, 2]
    assert populated_cluster.fetch_column_by_shard("SELECT name FROM users WHERE plan = 5") == [
        ["o'k"],
        [],
        ["?"],
    ]


def test_cross_shard_deadlock_returns_retryable_error_to_one_transaction(any_flavor_cluster):
    any_flavor_cluster.reset_rows()
    first_client, second_client = (
        any_flavor_cluster.start_router().connect(),
        any_flavor_cluster.start_router().connect(),
    )
    first_client("BEGIN", "UPDATE users SET name = 'one' WHERE id = 100")
    second_client("BEGIN", "UPDATE users SET name = 'other' WHERE id = 200")
    with ThreadPoolExecutor() as executor:
        ascending_update = executor.submit(
            first_client, "UPDATE users SET name = 'one' WHERE id = 200", "COMMIT"
        )
        with expect_mysql_error(1213, "deadlock across shards"):
            second_client("UPDATE users SET name = 'other' WHERE id = 100")
        ascending_update.result()
    second_client("COMMIT")
    assert fetch_user_names(any_flavor_cluster) == ["ann", "one", "one"]
    assert (
        second_client.query_scalar("SELECT @@innodb_lock_wait_timeout FROM users WHERE id = 100")
        == 50
    )


def test_deadlock_on_participant_shard_rolls_back_transaction_and_preserves_session(
    populated_cluster, client
):
    with populated_cluster.servers[2].connect(
        populated_cluster.database
    ) as other_client, ThreadPoolExecutor() as executor:
        other_client(
            "INSERT INTO users (id) SELECT seq FROM seq_201_to_220",
            "BEGIN",
            "UPDATE users SET plan = 2 WHERE id > 200",
        )
        client("BEGIN", "DELETE FROM users WHERE id = 1", "DELETE FROM users WHERE id = 200")
        blocked_update = executor.submit(other_client, "UPDATE users SET plan = 2 WHERE id = 200")
        wait_until(
            lambda: has_row_lock_wait(populated_cluster, 2),
            "the UPDATE of other_client to block on shard 2",
        )
        with expect_mysql_error(1213):
            client("DELETE FROM users WHERE id IN (100, 201)")
        blocked_update.result()
    client("COMMIT", "UPDATE users SET name = UPPER(name) WHERE id <= 200")
    assert fetch_user_names(populated_cluster)[:3] == ["ANN", "BOB", "CID"]


def test_cross_shard_write_without_rollback_or_xa_support_is_rejected(cluster):
    cluster.execute_on_all("ALTER TABLE stores ENGINE = MyISAM")
    client = cluster.start_router().connect()
    with expect_mysql_error(ER_NOT_SUPPORTED_YET, "not an InnoDB table"):
        client("DELETE FROM stores")
    client("START TRANSACTION WITH CONSISTENT SNAPSHOT", "INSERT INTO users (id) VALUES (100)")
    with expect_mysql_error(ER_NOT_SUPPORTED_YET, "cannot write to two shards"):
        client("INSERT INTO users (id) VALUES (200)")
    client("COMMIT")
    assert cluster.fetch_column_by_shard("SELECT id FROM users") == [[], [100], []]


def test_mariadb_dump_round_trips_through_router(cluster):
    cluster.reset_rows()
    client = cluster.start_router().connect()
    client(
        "INSERT INTO stores VALUES ('moscow', 1), ('O\\'Hare', 2), ('London', NULL), (NULL, 3)",
        "UPDATE orders SET body = X'00275C0AFF'",
    )
    connection_flags = [
        "--no-defaults",
        "-h127.0.0.1",
        f"-P{cluster.router.port}",
        f"-u{USER}",
        f"-p{PASSWORD}",
    ]
    queries = [
        f"SELECT * FROM {table} ORDER BY 1, 2" for table in ("users", "orders", "stores", "plans")
    ]
    expected_rows = [cluster.execute_on_all(query) for query in queries]
    dump_sql = subprocess.run(
        [fetch_mariadb_dump(), *connection_flags, "--single-transaction", cluster.database],
        check=True,
        stdout=subprocess.PIPE,
    ).stdout
    assert b"_shunt_" not in dump_sql
    client("DELETE FROM users", "DELETE FROM orders", "DELETE FROM stores", "DELETE FROM plans")
    subprocess.run(["mariadb", *connection_flags, cluster.database], input=dump_sql, check=True)
    assert [cluster.execute_on_all(query) for query in queries] == expected_rows


def test_sysbench_read_write_prepares_and_runs(mariadb_servers, tmp_path):
    with Cluster(mariadb_servers, tmp_path, [], SYSBENCH_NAMESPACES) as cluster:

        def run_read_write_workload(*options):
            return run_sysbench(
                cluster.router.port,
                cluster.database,
                "oltp_read_write",
                "--table-size=1000",
                "--auto_inc=off",
                *options,
            )

        cluster.start_router()
        run_read_write_workload("prepare")
        for ps_mode in "auto", "disable":
            assert re.search(
                r"transactions: +100 ",
                run_read_write_workload("--events=100", f"--db-ps-mode={ps_mode}", "run"),
            )
        assert cluster.fetch_column_by_shard("SELECT COUNT(*) FROM sbtest1") == [[899], [51], [50]]
