"""Tests session state in the router: transactions, variables, locks and temporary tables."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from pymysql.constants import CLIENT

from lab.process import wait_until
from .cluster import ER_NOT_SUPPORTED_YET, expect_mysql_error
from .router_helpers import fetch_user_names

pytestmark = pytest.mark.xdist_group("shards")


def test_writes_are_invisible_until_commit_when_autocommit_is_off(populated_cluster):
    connection = populated_cluster.connect()
    connection.query("UPDATE users SET name = 'one' WHERE id = 200")
    assert connection.server_status & 3 == 1 and fetch_user_names(populated_cluster) == [
        "ann",
        "bob",
        "cid",
    ]
    connection.commit()
    connection.query("UPDATE users SET name = 'two' WHERE id = 1")
    connection.autocommit(True)
    connection.query("BEGIN")
    connection.query("UPDATE users SET name = 'never' WHERE id = 100")
    connection.close()
    assert fetch_user_names(populated_cluster) == ["two", "bob", "one"]


def test_savepoint_applies_to_shard_that_joins_transaction_later(populated_cluster, client):
    client(
        "BEGIN",
        "SAVEPOINT a",
        "UPDATE users SET name = 'undone' WHERE id = 100",
        "ROLLBACK TO SAVEPOINT a",
        "INSERT INTO users VALUES (101, 'kept', 1)",
        "RELEASE SAVEPOINT a",
    )
    with expect_mysql_error(1305):
        client("ROLLBACK TO a")
    client("COMMIT")
    assert fetch_user_names(populated_cluster) == ["ann", "bob", "kept", "cid"]


def test_snapshot_and_isolation_level_apply_to_all_shards(populated_cluster, client):
    client("START TRANSACTION WITH CONSISTENT SNAPSHOT")
    populated_cluster.execute_on_all("UPDATE users SET plan = 2")
    assert client.query_scalar("SELECT SUM(plan) FROM users") == 3
    for scope in "", "SESSION":
        client("COMMIT", f"SET {scope} TRANSACTION ISOLATION LEVEL READ COMMITTED", "BEGIN")
        initial_sum = client.query_scalar("SELECT SUM(plan) FROM users")
        populated_cluster.execute_on_all("UPDATE users SET plan = plan + 1")
        assert client.query_scalar("SELECT SUM(plan) FROM users") == initial_sum + 3
    with expect_mysql_error(1792):
        client("START TRANSACTION READ ONLY", "DELETE FROM users WHERE id = 200")


def test_transaction_options_ignore_sql_comments(populated_cluster, client):
    client("BEGIN /* the only snapshot */", "UPDATE users SET name = 'new'", "COMMIT")
    assert fetch_user_names(populated_cluster) == ["new"] * 3
    with expect_mysql_error(1792):
        client(
            "SET TRANSACTION READ ONLY", "BEGIN /* no write */", "DELETE FROM users WHERE id = 1"
        )
    client(
        "ROLLBACK",
        "START TRANSACTION READ ONLY",
        "COMMIT",
        "SET autocommit = 0",
        "SELECT * FROM users",
        "COMMIT AND CHAIN",
        "UPDATE users SET name = 'newer'",
        "COMMIT",
    )
    assert fetch_user_names(populated_cluster) == ["newer"] * 3


def test_chained_transaction_inherits_only_isolation_level_and_access_mode(
    populated_cluster, client
):
    client("SET TRANSACTION ISOLATION LEVEL READ COMMITTED", "BEGIN", "COMMIT AND CHAIN")
    initial_sum = client.query_scalar("SELECT SUM(plan) FROM users")
    populated_cluster.execute_on_all("UPDATE users SET plan = plan + 1")
    assert client.query_scalar("SELECT SUM(plan) FROM users") == initial_sum + 3
    for begin_statements in ["SET TRANSACTION READ ONLY", "BEGIN"], ["START TRANSACTION READ ONLY"]:
        with expect_mysql_error(1792):
            client(
                "ROLLBACK", *begin_statements, "COMMIT AND CHAIN", "DELETE FROM users WHERE id = 1"
            )
    client(
        "ROLLBACK",
        "START TRANSACTION WITH CONSISTENT SNAPSHOT",
        "COMMIT AND CHAIN",
        "UPDATE users SET name = 'new'",
        "COMMIT",
    )
    assert fetch_user_names(populated_cluster) == ["new"] * 3


def test_deadlock_rolls_back_transaction_on_all_shards(populated_cluster, client):
    with populated_cluster.servers[1].connect(
        populated_cluster.database
    ) as other_client, ThreadPoolExecutor() as executor:
        other_client(
            "INSERT INTO users (id) SELECT seq FROM seq_101_to_120",
            "BEGIN",
            "UPDATE users SET plan = 2 WHERE id > 100",
        )
        client(
            "BEGIN",
            "UPDATE users SET name = 'lost' WHERE id = 1",
            "SELECT * FROM users WHERE id = 100 FOR UPDATE",
        )
        blocked_update = executor.submit(other_client, "UPDATE users SET plan = 2 WHERE id = 100")
        with expect_mysql_error(1213):
            client("SELECT * FROM users WHERE id = 101 FOR UPDATE")
        blocked_update.result()
    client("COMMIT")
    assert populated_cluster.execute(0, "SELECT name FROM users") == [("ann",)]


def test_session_and_user_variables_are_identical_on_all_shards(client):
    client(
        "SET @r = RAND(), @t = _latin1 X'E9' COLLATE latin1_bin, @d = 1.50, time_zone = '+05:00'",
        "/*!40101 SET SESSION sql_mode = 'ANSI_QUOTES,NO_BACKSLASH_ESCAPES' */",
    )
    rows = client("""SELECT @r, @t, COLLATION(@t), @d, FROM_UNIXTIME(0), '\\' FROM "users" """)
    assert len(rows) == 3 and len(set(rows)) == 1
    assert [str(value) for value in rows[0][1:]] == [
        "é",
        "latin1_bin",
        "1.50",
        "1970-01-01 05:00:00",
        "\\",
    ]


def test_latin1_client_is_routed_and_grouped_correctly(populated_cluster):
    cursor = populated_cluster.connect(charset="latin1", autocommit=True).cursor()
    cursor.execute("INSERT INTO stores VALUES ('ZÜRICH', 1)")
    populated_cluster.execute(0, "INSERT INTO stores VALUES ('Москва', 1), ('Казань', 1)")
    assert populated_cluster.execute(1, "SELECT city FROM stores") == [("ZÜRICH",)]
    assert cursor.execute("SELECT city FROM stores GROUP BY CONCAT(city)") == 3
    with expect_mysql_error(ER_NOT_SUPPORTED_YET, "need the character set utf8mb4"):
        cursor.execute("SELECT 1 AS é")


def test_warnings_and_found_rows_refer_to_last_statement(client):
    client("SELECT name + 0 FROM users")
    assert sorted(row[2][-4:-1] for row in client("SHOW WARNINGS")) == ["ann", "bob", "cid"]
    client("SELECT SQL_CALC_FOUND_ROWS * FROM users JOIN seq_1_to_5 WHERE id = 200 LIMIT 1")
    assert client.query_scalar("SELECT FOUND_ROWS()") == 5


def test_multi_statement_request_stops_at_first_error(populated_cluster):
    cursor = populated_cluster.connect(
        client_flag=CLIENT.MULTI_STATEMENTS, autocommit=True
    ).cursor()
    cursor.execute(
        "DELETE FROM users WHERE id = 100; SELECT ';', COUNT(*) FROM users;"
        " UPDATE users SET id = 2; DELETE FROM users WHERE id = 1"
    )
    assert cursor.nextset() and cursor.fetchall() == ((";", 2),)
    with expect_mysql_error(ER_NOT_SUPPORTED_YET):
        cursor.nextset()
    assert fetch_user_names(populated_cluster) == ["ann", "cid"]


def test_only_sharded_database_can_be_selected(populated_cluster, client):
    assert client(
        f"USE {populated_cluster.database}",
        f"SELECT COUNT(*) FROM {populated_cluster.database}.users",
    ) == [(3,)]
    with expect_mysql_error(1049, populated_cluster.database):
        client("USE mysql")
    with expect_mysql_error(1049):
        populated_cluster.connect(database="mysql")


def test_kill_query_interrupts_statement_on_all_shards(populated_cluster, client):
    def list_sleeping_queries():
        return sum(
            populated_cluster.fetch_column_by_shard(
                "SELECT 1 FROM information_schema.PROCESSLIST" " WHERE STATE = 'User sleep'"
            ),
            [],
        )

    connection_id = client.query_scalar("SELECT CONNECTION_ID()")
    with ThreadPoolExecutor() as executor:
        query_future = executor.submit(client, "SELECT SLEEP(100) FROM users")
        wait_until(lambda: len(list_sleeping_queries()) == 3, "SLEEP() to run on all three shards")
        populated_cluster.router.connect()(f"KILL QUERY {connection_id}")
        with expect_mysql_error(1317):
            query_future.result()
    assert not list_sleeping_queries() and client.query_scalar("SELECT COUNT(*) FROM users") == 3


def test_session_closes_after_losing_named_lock_or_temporary_table(populated_cluster, client):
    client(
        "CREATE TEMPORARY TABLE scratch (n INT)", "INSERT INTO scratch VALUES (GET_LOCK('job', 0))"
    )
    assert client("SELECT * FROM scratch") == [(1,)]
    populated_cluster.execute(
        0, "KILL " + str(populated_cluster.execute(0, "SELECT IS_USED_LOCK('job')")[0][0])
    )
    threading.Event().wait(0.1)
    with expect_mysql_error(1158, "named locks"):
        client("SELECT 1")


def test_ddl_mixing_temporary_and_permanent_tables_is_rejected(client):
    client("CREATE TEMPORARY TABLE scratch (n INT)")
    with expect_mysql_error(ER_NOT_SUPPORTED_YET, "statements of their own"):
        client("DROP TABLE scratch, notes")
    assert client("SELECT COUNT(*) FROM notes, scratch") == [(0,)]


def test_named_locks_are_shared_by_routers_with_different_local_shards(populated_cluster, client):
    other_client = populated_cluster.start_router("--this-shard", "2").connect()
    other_client("DO GET_LOCK('once', 0)")
    assert client.query_scalar("SELECT GET_LOCK('once', 0)") == 0
    other_client("SET @freed = RELEASE_LOCK('once')")
    assert client.query_scalar("SELECT GET_LOCK('once', 0)") == 1


def test_row_larger_than_one_packet_round_trips(cluster):
    cluster.execute_on_all("SET GLOBAL max_allowed_packet = 64 * 1024 * 1024")
    try:
        client = cluster.start_router().connect()
        body = "x" * (17 << 20)
        client(f"INSERT INTO orders (user_id, body) VALUES (100, '{body}')")
        assert client("SELECT body FROM orders ORDER BY id") == [(body.encode(),)]
    finally:
        cluster.execute_on_all("SET GLOBAL max_allowed_packet = DEFAULT")
