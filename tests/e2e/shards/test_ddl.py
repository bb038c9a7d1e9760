"""Tests statements that the router broadcasts to all shards: DDL and writes to shared tables."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from lab.process import wait_until
from .cluster import ER_NOT_SUPPORTED_YET, make_kill_action, expect_mysql_error

pytestmark = pytest.mark.xdist_group("shards-differential")

NOTE_INDEX_COUNT_SQL = (
    "SELECT COUNT(*) FROM information_schema.STATISTICS WHERE TABLE_SCHEMA = DATABASE()"
    " AND TABLE_NAME = 'notes' AND COLUMN_NAME = 'note'"
)


def test_ddl_is_applied_to_all_shards_and_immediately_visible_to_all_routers(any_flavor_cluster):
    first_client, second_client = (
        any_flavor_cluster.start_router().connect(),
        any_flavor_cluster.start_router().connect(),
    )
    first_client(
        "CREATE TABLE extra (id INT)",
        "CREATE INDEX i ON extra (id)",
        "TRUNCATE extra",
        "RENAME TABLE extra TO more",
        "ALTER TABLE users ADD age INT FIRST, MODIFY id BIGINT",
    )
    second_client("INSERT INTO users VALUES (100, 200, 'cid', 1)")
    assert any_flavor_cluster.fetch_column_by_shard("SELECT age FROM users") == [[], [], [100]]
    assert [len(rows) for rows in any_flavor_cluster.execute_on_all("SHOW INDEX FROM more")] == [
        1,
        1,
        1,
    ]
    assert [row[0] for row in first_client("ANALYZE TABLE more")] == [0, 1, 2]
    with expect_mysql_error(1050):
        first_client("CREATE TABLE more (id INT)")
    first_client("DROP TABLE more, stores")
    assert any_flavor_cluster.fetch_column_by_shard("SHOW TABLES LIKE 'more'") == [[], [], []]
    with expect_mysql_error(1146):
        second_client("SELECT * FROM stores")


def test_ddl_waits_for_restarting_shard(cluster):
    client = cluster.start_router().connect()
    cluster.servers[2].kill()
    wait_until(
        lambda: client("SHOW SHARDS")[2][2] == "unavailable",
        "SHOW SHARDS to report shard 2 as unavailable",
    )
    with ThreadPoolExecutor() as executor:
        ddl_future = executor.submit(client, "ALTER TABLE notes ADD KEY (note)")
        with pytest.raises(TimeoutError):
            ddl_future.result(1.5)
        assert cluster.execute(0, NOTE_INDEX_COUNT_SQL) == [(0,)]
        cluster.servers[2].start()
        ddl_future.result()
    assert cluster.fetch_column_by_shard(NOTE_INDEX_COUNT_SQL) == [[1], [1], [1]]


def test_ddl_rejected_by_one_shard_completes_on_retry(cluster, shunt):
    cluster.execute(1, "INSERT INTO notes (note) VALUES ('twice'), ('twice')")
    client = cluster.start_router().connect()
    with expect_mysql_error(1062, "done on shard 0; send it again"):
        client("ALTER TABLE notes ADD UNIQUE (note)")
    with expect_mysql_error(
        ER_NOT_SUPPORTED_YET, "undo it on each shard: ALTER TABLE notes ADD UNIQUE (note)"
    ):
        client("CREATE TABLE extra (id INT)")
    assert (
        "only partially applied"
        in shunt("shards", "check", cluster.write_map(), expected_exit_code=1).stdout
    )
    assert (
        "a schema change is incomplete"
        in shunt("shards", "apply", cluster.write_map(), expected_exit_code=2).stderr
    )
    cluster.execute(1, "DELETE FROM notes")
    cluster.start_router().connect()("alter table notes add unique(note);")
    assert cluster.fetch_column_by_shard(NOTE_INDEX_COUNT_SQL) == [[1], [1], [1]]


def test_partial_ddl_record_is_cleared_after_manual_rollback(cluster):
    cluster.execute(1, "CREATE TABLE extra (id INT)")
    client = cluster.start_router().connect()
    with expect_mysql_error(1050, "done on shard 0"):
        client("CREATE TABLE extra (id BIGINT)")
    cluster.execute_on_all("DROP TABLE IF EXISTS extra")
    client("ALTER TABLE notes ADD KEY (note)")
    cluster.execute(1, "ALTER TABLE users ADD age INT")
    with expect_mysql_error(ER_NOT_SUPPORTED_YET, "the shards' tables differ"):
        client("SELECT * FROM users")


@pytest.mark.parametrize("fault", ["disconnect", "drop_response"])
def test_ddl_is_applied_once_per_shard_after_router_crash(cluster, fault):
    proxy = cluster.start_proxy(1)
    crashing_router, surviving_router = cluster.start_router(), cluster.start_router()
    proxy.add_failpoint("^ALTER", make_kill_action(crashing_router, fault))
    with expect_mysql_error(2013):
        crashing_router.connect()("ALTER TABLE notes ADD KEY (note)")
    surviving_router.connect()("ALTER TABLE notes ADD KEY (note)")
    assert cluster.fetch_column_by_shard(NOTE_INDEX_COUNT_SQL) == [[1], [1], [1]]


def test_shared_table_is_identical_on_all_shards(any_flavor_cluster):
    routers = [any_flavor_cluster.start_router(), any_flavor_cluster.start_router()]

    def write_plans(writer_index):
        client = routers[writer_index % 2].connect()
        for iteration in range(5):
            client(
                f"INSERT INTO plans (name)"
                f" VALUES ('{writer_index}-{iteration}'), ('{writer_index}+{iteration}')",
                f"UPDATE plans SET made = made + INTERVAL {writer_index} DAY"
                " WHERE id < LAST_INSERT_ID()",
            )

    with ThreadPoolExecutor() as executor:
        list(executor.map(write_plans, range(4)))
    client = routers[0].connect()
    with expect_mysql_error(1062):
        client("INSERT INTO plans (name) VALUES ('new'), ('0-0')")
    client("INSERT INTO plans (name) VALUES ('last')")
    first_shard_rows, *other_shards_rows = any_flavor_cluster.execute_on_all(
        "SELECT * FROM plans ORDER BY id"
    )
    assert len(first_shard_rows) == 41 and other_shards_rows == [first_shard_rows, first_shard_rows]
    assert client("SELECT name FROM plans WHERE id = LAST_INSERT_ID()") == [("last",)]

    any_flavor_cluster.execute(2, "DELETE FROM plans WHERE name = 'last'")
    with expect_mysql_error(ER_NOT_SUPPORTED_YET, "differs between shards 0 and 2"):
        client("DELETE FROM plans")
    assert any_flavor_cluster.fetch_column_by_shard("SELECT COUNT(*) FROM plans") == [
        [41],
        [41],
        [40],
    ]


def test_shared_table_write_commits_on_all_shards_after_router_crash(cluster):
    proxy = cluster.start_proxy(1)
    crashing_router, surviving_router = cluster.start_router(), cluster.start_router()
    proxy.add_failpoint("^XA COMMIT", make_kill_action(crashing_router, "disconnect"))
    with expect_mysql_error(2013):
        crashing_router.connect()("INSERT INTO plans (name) VALUES ('paid')")
    surviving_router.connect()("UPDATE plans SET name = UPPER(name)")
    assert cluster.fetch_column_by_shard("SELECT name FROM plans") == [["PAID"]] * 3
