"""Tests `shards apply` with maps that move rows: row placement, preconditions and job control."""

import pytest

from lab.process import wait_until
from .cluster import (
    Cluster,
    ER_NOT_SUPPORTED_YET,
    NAMESPACES,
    TABLE_DDL,
    expect_mysql_error,
    make_kill_action,
    run_replica,
    suspend_process,
)

pytestmark = pytest.mark.xdist_group("shards-resharding")

PRIMARY_KEY_TABLE_DDL = [
    ddl.replace("city VARCHAR(10), id INT", "city VARCHAR(10), id INT PRIMARY KEY")
    for ddl in TABLE_DDL
]
SPLIT_NAMESPACES = NAMESPACES.replace("[[100, 199], 7]", "[[100, 149], 7]").replace(
    "200, 299", "150, 299"
)
SELECT_USER_IDS_SQL = "SELECT id FROM users ORDER BY id"


@pytest.fixture(params=["mariadb_servers"])
def cluster(request, tmp_path):
    with Cluster(
        request.getfixturevalue(request.param), tmp_path, PRIMARY_KEY_TABLE_DDL
    ) as new_cluster:
        new_cluster.reset_rows()
        new_cluster.execute(
            1,
            "INSERT INTO users VALUES (150, 'dan', 1), (160, 'eve', 1)",
            "INSERT INTO orders (id, user_id) VALUES (1000, 150)",
            "UPDATE orders SET id = 500 WHERE user_id = 100",
        )
        new_cluster.execute(2, "UPDATE orders SET id = 600")
        yield new_cluster


on_both_flavors = pytest.mark.parametrize(
    "cluster", ["mariadb_servers", "mysql_servers"], indirect=True
)


def start_postponed_reshard(cluster, shunt, new_map_path):
    """Applies `new_map_path` up to the cutover. Returns the process and its postpone file."""
    postpone_file = cluster.directory / "postpone"
    postpone_file.touch()
    process = shunt.start(
        "shards", "apply", new_map_path, "--execute", "--json", "--postpone-file", postpone_file
    )
    wait_until(lambda: "ready to switch" in process.stderr, "the copy phase to finish")
    return process, postpone_file


def test_plan_lists_only_rows_whose_shard_changes(cluster, shunt):
    cluster.start_router()
    old_artifacts = cluster.list_reshard_artifacts()
    new_map_path = cluster.write_new_map(SPLIT_NAMESPACES)
    assert shunt("shards", "apply", new_map_path, "--json").json["moves"] == [
        {"table": "orders", "from": 1, "to": 2, "rows": 1},
        {"table": "users", "from": 1, "to": 2, "rows": 2},
    ]
    assert "would become version 2" in shunt("shards", "apply", new_map_path).stdout
    assert cluster.list_reshard_artifacts() == old_artifacts == []


@on_both_flavors
def test_direct_writes_are_captured_before_cutover_and_rejected_after(cluster, shunt):
    client = cluster.start_router().connect()
    old_map_path = cluster.write_map("old.conf")
    process, postpone_file = start_postponed_reshard(
        cluster, shunt, cluster.write_new_map(SPLIT_NAMESPACES)
    )
    cluster.execute(
        1,
        "INSERT INTO users VALUES (170, 'new', 1)",
        "DELETE FROM users WHERE id = 160",
        "UPDATE users SET id = 110 WHERE id = 150",
        "UPDATE users SET id = 180 WHERE id = 100",
        "INSERT INTO orders (user_id, total) VALUES (170, 9)",
    )
    postpone_file.unlink()
    assert process.assert_exit_code(0).json["chunks_repaired"] == 0
    assert cluster.fetch_column_by_shard(SELECT_USER_IDS_SQL) == [[1], [110], [170, 180, 200]]
    assert client("SELECT total FROM orders WHERE user_id = 170") == [(9,)]
    for statement in (
        "INSERT INTO users (id) VALUES (171)",
        "REPLACE users (id) VALUES (171)",
        "INSERT IGNORE users (id) VALUES (171)",
        "UPDATE IGNORE users SET id = 171",
    ):
        with expect_mysql_error(1644, "does not belong on shard 1"):
            cluster.execute(1, statement)
    cluster.execute(1, "INSERT INTO users (id) VALUES (111)")
    assert cluster.list_reshard_artifacts() == []

    shunt("shards", "apply", old_map_path, "--execute")
    client("INSERT INTO users (id) VALUES (171)")
    assert cluster.fetch_column_by_shard(SELECT_USER_IDS_SQL) == [
        [1],
        [110, 111, 170, 171, 180],
        [200],
    ]
    for shard in 1, 2:
        with expect_mysql_error(1644):
            cluster.execute(shard, "INSERT INTO users (id) VALUES (2)")
    assert "No errors" in shunt("shards", "check", old_map_path).stdout


def test_rows_on_both_source_and_target_are_read_and_written_once(cluster, shunt):
    client = cluster.start_router("--this-shard", "2").connect()
    process, postpone_file = start_postponed_reshard(
        cluster, shunt, cluster.write_new_map(SPLIT_NAMESPACES)
    )
    assert cluster.fetch_column_by_shard(SELECT_USER_IDS_SQL) == [
        [1],
        [100, 150, 160],
        [150, 160, 200],
    ]
    assert client(SELECT_USER_IDS_SQL) == [(1,), (100,), (150,), (160,), (200,)]
    assert client("SELECT COUNT(*) FROM (SELECT id FROM users u WHERE id > 1 OR id = 0) d") == [
        (4,)
    ]
    assert client("SELECT COUNT(o.id) FROM users u LEFT JOIN orders o ON user_id = u.id") == [(4,)]
    assert client("LOCAL " + SELECT_USER_IDS_SQL) == [(200,)]
    with expect_mysql_error(ER_NOT_SUPPORTED_YET, "rows are being moved"):
        client("LOCAL SELECT * FROM notes LEFT JOIN users ON TRUE")
    with expect_mysql_error(ER_NOT_SUPPORTED_YET, "rows are being moved"):
        client("TRUNCATE users")
    assert client("UPDATE users SET plan = plan + 1", "SELECT ROW_COUNT()") == [(5,)]
    assert (
        "resharding is in progress"
        in shunt("shards", "check", cluster.write_map(), expected_exit_code=1).stdout
    )
    assert (
        "another shunt job"
        in shunt(
            "shards",
            "apply",
            cluster.write_map(),
            "--execute",
            "--journal",
            cluster.directory / "other.db",
            expected_exit_code=2,
        ).stderr
    )
    postpone_file.unlink()
    process.assert_exit_code(0)
    assert client.query_scalar("SELECT SUM(plan) FROM users") == 10


@pytest.mark.parametrize("cancel_method", ["abort", "apply_active_map"])
def test_reshard_cancelled_before_cutover_is_rolled_back(cluster, shunt, cancel_method):
    client = cluster.start_router().connect()
    old_map_path = cluster.write_map("old.conf")
    process, _ = start_postponed_reshard(cluster, shunt, cluster.write_new_map(SPLIT_NAMESPACES))
    process.kill()
    client("INSERT INTO users (id) VALUES (170)")
    if cancel_method == "abort":
        shunt("jobs", "abort", "1")
    else:
        other_map_path = cluster.write_new_map(SPLIT_NAMESPACES.replace("299", "999"))
        assert (
            "for another map"
            in shunt("shards", "apply", other_map_path, "--execute", expected_exit_code=2).stderr
        )
        shunt(
            "shards",
            "apply",
            old_map_path,
            "--execute",
            "--journal",
            cluster.directory / "other.db",
        )
    assert cluster.fetch_column_by_shard(SELECT_USER_IDS_SQL) == [[1], [100, 150, 160, 170], [200]]
    assert cluster.list_reshard_artifacts() == [] and cluster.fetch_all_rows("SHOW TRIGGERS") == []
    assert client("SHOW SHARDS")[0][3] == "1"


def test_mismatched_chunk_is_repaired_before_cutover(cluster, shunt):
    cluster.start_router()
    new_map_path = cluster.write_new_map(SPLIT_NAMESPACES)
    start_postponed_reshard(cluster, shunt, new_map_path)[0].kill()
    cluster.execute(
        2,
        "SET @_shunt_job = 1",
        "UPDATE users SET name = 'Dan' WHERE id = 150",
        "INSERT users (id) VALUES (199)",
    )
    assert (
        shunt("shards", "apply", new_map_path, "--execute", "--json").json["chunks_repaired"] == 1
    )
    assert cluster.execute(2, "SELECT name FROM users") == [("dan",), ("eve",), ("cid",)]


def test_writes_to_copied_rows_on_target_are_rejected_before_cutover(cluster, shunt):
    client = cluster.start_router().connect()
    old_map_path = cluster.write_map("old.conf")
    process, postpone_file = start_postponed_reshard(
        cluster, shunt, cluster.write_new_map(SPLIT_NAMESPACES)
    )
    for statement in (
        "REPLACE INTO orders (id, user_id) VALUES (1000, 200)",
        "INSERT INTO orders (id, user_id) VALUES (1000, 200) ON DUPLICATE KEY UPDATE total = 1",
    ):
        with expect_mysql_error(1644, "being moved here"):
            client(statement)
    postpone_file.unlink()
    process.assert_exit_code(0)
    process, postpone_file = start_postponed_reshard(cluster, shunt, old_map_path)
    for statement in "UPDATE users SET plan = 2 WHERE id = 150", "INSERT users (id) VALUES (170)":
        with expect_mysql_error(1644, "being moved here"):
            cluster.execute(1, statement)
    postpone_file.unlink()
    process.assert_exit_code(0)
    assert cluster.execute(1, "SELECT user_id, total FROM orders WHERE id = 1000") == [(150, None)]


def test_reshard_waits_for_previously_prepared_xa_transaction(cluster, shunt):
    cluster.start_router()
    cluster.execute(
        1,
        "XA START 'x'",
        "UPDATE users SET name = 'late' WHERE id = 150",
        "XA END 'x'",
        "XA PREPARE 'x'",
    )
    try:
        process = shunt.start(
            "shards", "apply", cluster.write_new_map(SPLIT_NAMESPACES), "--execute"
        )
        wait_until(
            lambda: "prepared XA transactions on shard 1" in process.stderr,
            "the job to report the prepared XA transaction",
        )
    finally:
        cluster.execute(1, "XA COMMIT 'x'")
    process.assert_exit_code(0)
    assert cluster.execute(2, "SELECT name FROM users WHERE id = 150") == [("late",)]


def test_suspended_job_deletes_no_rows_when_resumed_after_takeover(cluster, shunt):
    old_map_path = cluster.write_map("old.conf")
    journal_flags = ["--journal", cluster.directory / "other.db"]
    cluster.start_router().kill()
    suspended_job, postpone_file = start_postponed_reshard(
        cluster, shunt, cluster.write_new_map(SPLIT_NAMESPACES)
    )
    with suspend_process(suspended_job.process.pid):
        # Closes the job's idle connections, as the servers do after 30 seconds.
        for shard in range(3):
            for session_id, user, _, database, *_ in cluster.execute(shard, "SHOW PROCESSLIST"):
                if (user, database) == ("app", cluster.database):
                    cluster.execute(shard, f"KILL {session_id}")
        shunt("shards", "apply", old_map_path, "--execute", *journal_flags)
        shunt(
            "shards",
            "apply",
            cluster.write_new_map(NAMESPACES.replace("299", "999")),
            "--execute",
            *journal_flags,
        )
        postpone_file.unlink()
    assert "taken over" in suspended_job.assert_exit_code(1).stderr
    assert cluster.fetch_column_by_shard(SELECT_USER_IDS_SQL) == [[1], [100, 150, 160], [200]]


def test_target_failover_fails_job_and_rerun_copies_rows_to_new_primary(
    mariadb_servers, tmp_path, shunt
):
    with Cluster(mariadb_servers, tmp_path, PRIMARY_KEY_TABLE_DDL) as cluster, run_replica(
        cluster, 2, PRIMARY_KEY_TABLE_DDL
    ) as replica:
        cluster.nodes[2].append((replica.port, cluster.database))
        client = cluster.start_router().connect()
        new_map_path = cluster.write_new_map(SPLIT_NAMESPACES)
        cluster.execute(2, "GRANT READ_ONLY ADMIN ON *.* TO app@'127.0.0.1'")
        process, postpone_file = start_postponed_reshard(cluster, shunt, new_map_path)
        try:
            cluster.execute(2, "SET GLOBAL read_only = 1")
            replica.wait_for_replication(mariadb_servers[2])
            replica.connect()("SET GLOBAL read_only = 0")
            client("INSERT INTO users (id) VALUES (170)")
            assert "no longer writable" in process.assert_exit_code(1).stderr
            replica.connect()("STOP SLAVE")
            shunt("shards", "apply", new_map_path, "--execute", "--replica", "none")
            assert (
                replica.connect(cluster.database)(SELECT_USER_IDS_SQL)
                == client(SELECT_USER_IDS_SQL)
                == [(170,)]
            )
        finally:
            cluster.execute(
                2, "SET GLOBAL read_only = 0", "REVOKE READ_ONLY ADMIN ON *.* FROM app@'127.0.0.1'"
            )


def test_transaction_started_before_reshard_gets_retryable_error(cluster, shunt):
    client = cluster.start_router().connect()
    client("BEGIN", "SELECT * FROM stores")
    start_postponed_reshard(cluster, shunt, cluster.write_new_map(SPLIT_NAMESPACES))
    with expect_mysql_error(1213):
        client("UPDATE users SET plan = 2 WHERE id = 150")


@pytest.mark.parametrize("cluster", ["mysql_servers"], indirect=True)
def test_reshard_rejects_json_values_that_do_not_round_trip(cluster, shunt):
    cluster.execute_on_all("ALTER TABLE users ADD facts JSON")
    cluster.start_router()
    cluster.execute(1, "UPDATE users SET facts = JSON_ARRAY(CURDATE())")
    assert (
        "has a JSON value"
        in shunt(
            "shards", "apply", cluster.write_new_map(SPLIT_NAMESPACES), expected_exit_code=2
        ).stderr
    )
    cluster.execute(1, "UPDATE users SET facts = JSON_ARRAY(1.50)")
    shunt("shards", "apply", cluster.write_new_map(SPLIT_NAMESPACES), "--execute")
    assert cluster.execute(2, "SELECT facts FROM users WHERE id = 150") == [("[1.5]",)]


def test_reshard_fails_when_source_table_is_altered(cluster, shunt):
    client = cluster.start_router().connect()
    process, postpone_file = start_postponed_reshard(
        cluster, shunt, cluster.write_new_map(SPLIT_NAMESPACES)
    )
    cluster.execute(1, "ALTER TABLE users ADD age INT")
    postpone_file.unlink()
    assert "users was altered on shard 1" in process.assert_exit_code(1).stderr
    client("INSERT INTO users (id) VALUES (170)")
    assert 170 in cluster.fetch_column_by_shard(SELECT_USER_IDS_SQL)[1]


def test_cutover_waits_for_uncommitted_write_and_reports_session_id(cluster, shunt):
    cluster.start_router()
    process, postpone_file = start_postponed_reshard(
        cluster, shunt, cluster.write_new_map(SPLIT_NAMESPACES)
    )
    with cluster.servers[1].connect(cluster.database) as direct_client:
        direct_client("BEGIN", "UPDATE users SET name = 'late' WHERE id = 150")
        postpone_file.unlink()
        session_id = direct_client.query_scalar("SELECT CONNECTION_ID()")
        wait_until(
            lambda: f"open writes to users: {session_id}" in process.stderr,
            "the job to report the blocking session",
        )
        direct_client("COMMIT")
    process.assert_exit_code(0)
    assert cluster.execute(2, "SELECT name FROM users WHERE id = 150") == [("late",)]


def test_transaction_spanning_cutover_fails_only_when_reading_moved_table(cluster, shunt):
    client, long_transaction_client = cluster.start_router().connect(), cluster.router.connect()
    old_map_path = cluster.write_map("old.conf")
    for connection in client, long_transaction_client:
        connection("BEGIN", "SELECT * FROM stores")
    shunt("shards", "apply", cluster.write_new_map(SPLIT_NAMESPACES), "--execute")
    client("SELECT * FROM stores")
    with expect_mysql_error(1213, "the map has changed"):
        client("SELECT * FROM users WHERE id = 150")
    assert client.query_scalar("SELECT name FROM users WHERE id = 150") == "dan"

    # Reapplying the old map restores the row placement, but one row was updated on shard 2.
    client("UPDATE users SET name = 'moved' WHERE id = 150")
    shunt("shards", "apply", old_map_path, "--execute")
    with expect_mysql_error(1213, "the map has changed"):
        long_transaction_client("SELECT * FROM users WHERE id = 150")
    assert long_transaction_client.query_scalar("SELECT name FROM users WHERE id = 150") == "moved"


@pytest.mark.parametrize(
    "shards, setup_sql, expected_error",
    [
        ([2], "UPDATE orders SET id = 1000", "(id) = (1000), and both would be on shard 2"),
        (
            [0, 1, 2],
            "UPDATE users SET name = 'DAN' WHERE id = 200; ALTER TABLE users ADD UNIQUE (name)",
            "(name) = (DAN)",
        ),
        ([0, 1, 2], "ALTER TABLE users DROP PRIMARY KEY", "table users has no primary key"),
        (
            [0, 1, 2],
            "ALTER TABLE users DROP PRIMARY KEY, ADD PRIMARY KEY (name(2))",
            "has a prefix",
        ),
        ([0, 1, 2], "ALTER TABLE users ENGINE = MyISAM", "only the rows of InnoDB"),
        (
            [0, 1, 2],
            "ALTER TABLE orders ADD FOREIGN KEY (user_id) REFERENCES users (id) ON DELETE"
            " CASCADE",
            "without firing triggers",
        ),
        ([2], "CREATE TRIGGER t AFTER INSERT ON users FOR EACH ROW DO 0", "its trigger t"),
        ([2], "ALTER TABLE users ADD age INT", "defined differently on shard 2"),
        (
            [2],
            "INSERT INTO users (id) VALUES (199)",
            "holds rows that the active map assigns to shard 1",
        ),
        ([1], "SET GLOBAL log_bin_trust_function_creators = 0", "cannot capture changes"),
        ([1], "SET GLOBAL binlog_format = 'STATEMENT'", "needs ROW or MIXED"),
    ],
)
def test_preflight_rejects_unsupported_schema_data_or_settings(
    cluster, shunt, shards, setup_sql, expected_error
):
    cluster.start_router().kill()
    try:
        for shard in shards:
            cluster.execute(shard, *setup_sql.split(";"))
        for flags in [], ["--execute"]:
            assert (
                expected_error
                in shunt(
                    "shards",
                    "apply",
                    cluster.write_new_map(SPLIT_NAMESPACES),
                    *flags,
                    expected_exit_code=2,
                ).stderr
            )
        assert cluster.list_reshard_artifacts() == []
    finally:
        cluster.execute(
            1, "SET GLOBAL log_bin_trust_function_creators = 1, binlog_format = 'MIXED'"
        )


@on_both_flavors
def test_string_keys_move_by_collation_and_null_keys_move_to_default_shard(cluster, shunt):
    client = cluster.start_router().connect()
    client(
        "INSERT INTO stores VALUES ('moscow', 1), ('zurich', 2), ('Oslo', 3), (NULL, 4), ('7', 5)"
    )
    prefix, _, suffix = (
        NAMESPACES.replace("[Moscow, Zürich]", "[Zürich]")
        .replace('"7"', "MOSCOW")
        .rpartition("default_shard: 0")
    )
    shunt(
        "shards", "apply", cluster.write_new_map(prefix + "default_shard: 1" + suffix), "--execute"
    )
    assert cluster.fetch_column_by_shard("SELECT id FROM stores ORDER BY id") == [
        [],
        [2, 3, 4, 5],
        [1],
    ]


@on_both_flavors
def test_apply_distributes_rows_of_unsharded_database(cluster, shunt):
    for shard in 0, 2:
        cluster.execute(shard, "DROP TABLE users, orders, stores, plans, notes")
    cluster.execute(
        1,
        "INSERT INTO users (id) VALUES (1), (200)",
        "ALTER TABLE users ADD code VARCHAR(5) COLLATE utf8mb4_bin",
        "CREATE TABLE more (word VARCHAR(5)) COLLATE utf8mb4_bin",
        "ALTER TABLE stores COLLATE utf8mb4_unicode_ci, ADD word VARCHAR(5)",
    )
    map_path = cluster.write_map()
    assert (
        "`shunt shards apply` to shard it"
        in shunt("shards", "serve", map_path, expected_exit_code=2).stderr
    )
    assert "Version 1 would have all rows on shard 1" in shunt("shards", "apply", map_path).stdout
    shunt("shards", "apply", map_path, "--execute")
    client = cluster.start_router().connect()
    client(
        "INSERT INTO orders (user_id) VALUES (1), (100), (200)", "INSERT plans (name) VALUES ('')"
    )
    assert cluster.fetch_column_by_shard(SELECT_USER_IDS_SQL) == [[1], [100, 150, 160], [200]]
    assert cluster.fetch_column_by_shard("SELECT id FROM plans ORDER BY id") == [[1, 2]] * 3
    assert (
        client.query_scalar("SELECT MIN(id) FROM orders WHERE user_id <> 150 AND total IS NULL")
        > 1000
    )
    assert "No errors" in shunt("shards", "check", map_path).stdout


def test_abort_builds_deferred_indexes_on_new_shard(mariadb_servers, tmp_path, shunt):
    two_shard_namespaces = "".join(
        line for line in NAMESPACES.splitlines(True) if "shard_id: 2" not in line
    )
    with Cluster(mariadb_servers, tmp_path, PRIMARY_KEY_TABLE_DDL, two_shard_namespaces) as cluster:
        cluster.execute(2, "DROP TABLE orders")
        proxy = cluster.start_proxy(2)
        third_shard_nodes = cluster.nodes.pop(2)
        cluster.start_router().connect()("INSERT INTO orders (user_id) VALUES (200)")
        cluster.nodes[2] = third_shard_nodes
        proxy.add_failpoint(
            "^ALTER TABLE `orders` ADD KEY",
            lambda statement: make_kill_action(process, "disconnect")(statement),
        )
        process = shunt.start("shards", "apply", cluster.write_new_map(NAMESPACES), "--execute")
        process.assert_exit_code(-9)
        shunt("jobs", "abort", "1")
        assert [len(rows) for rows in cluster.execute_on_all("SHOW INDEX FROM orders")] == [2, 2, 2]
        assert cluster.fetch_column_by_shard("SELECT user_id FROM orders") == [[200], [], []]


def test_shard_added_without_keys_receives_schema_at_cutover(mariadb_servers, tmp_path, shunt):
    with Cluster(mariadb_servers, tmp_path, [], "namespaces: []\n") as cluster:
        third_shard_nodes = cluster.nodes.pop(2)
        client = cluster.start_router().connect()
        client("CREATE TABLE notes (id INT)")
        cluster.nodes[2] = third_shard_nodes
        process, postpone_file = start_postponed_reshard(
            cluster, shunt, cluster.write_map("new.conf")
        )
        client("ALTER TABLE notes ADD note TEXT")
        postpone_file.unlink()
        process.assert_exit_code(0)
        assert cluster.fetch_column_by_shard("SHOW COLUMNS FROM notes") == [["id", "note"]] * 3


def test_metadata_shard_can_be_drained_and_removed(cluster, shunt):
    shard0_client = cluster.start_router().connect()
    shard1_router = cluster.start_router("--this-shard", "1")
    del cluster.nodes[0]
    shunt(
        "shards",
        "apply",
        cluster.write_new_map(NAMESPACES.replace("shard: 0", "shard: 1")),
        "--execute",
    )
    shard1_router.connect()(
        "INSERT INTO users (id) VALUES (2)", "INSERT plans (name) VALUES ('paid')"
    )
    assert cluster.fetch_column_by_shard(SELECT_USER_IDS_SQL) == [[], [1, 2, 100, 150, 160], [200]]
    assert cluster.fetch_column_by_shard("SELECT COUNT(*) FROM plans") == [[1], [2], [2]]
    assert shard0_client.query_scalar("SELECT COUNT(*) FROM users") == 6
    with expect_mysql_error(ER_NOT_SUPPORTED_YET, "own shard, 0, is no longer in the map"):
        shard0_client("SELECT * FROM notes")


@pytest.mark.parametrize("server_fixture", ["mariadb_servers", "mysql_servers"])
def test_sharding_key_change_replicates_updates_with_composite_primary_key(
    request, tmp_path, shunt, server_fixture
):
    table_ddl = (
        "CREATE TABLE odd (at TIMESTAMP(1), word VARCHAR(5), kind ENUM('b', 'a'),"
        " raw BINARY(2), k INT, j INT, u INT UNIQUE, PRIMARY KEY (at, word, kind, raw))"
    )
    namespaces_template = (
        "namespaces: [{{namespace: odd, index: {}, default_shard: 0,"
        " keys: [{{shard_id: 1, values: [1]}}]}}]\n"
    )
    with Cluster(
        request.getfixturevalue(server_fixture),
        tmp_path,
        [table_ddl],
        namespaces_template.format("k"),
    ) as cluster:
        # The first two UTC timestamps have the same local time in Europe/Berlin.
        cluster.execute(
            0,
            "SET time_zone = '+00:00'",
            "INSERT INTO odd VALUES"
            " ('2024-10-27 00:30:00.5', 'é\\'', 'a', X'005C', 0, 1, 1),"
            " ('2024-10-27 01:30:00.5', 'é\\'', 'a', X'005C', 0, 1, 2),"
            " ('2001-01-01 00:00:00', 'x', 'b', '', 0, 0, 3)",
        )
        cluster.execute(1, "INSERT INTO odd VALUES ('2002-01-01 00:00:00', 'y', 'b', '', 1, 0, 4)")
        cluster.start_router()
        process, postpone_file = start_postponed_reshard(
            cluster, shunt, cluster.write_new_map(namespaces_template.format("j"))
        )
        for old_value, new_value in (2, 9), (1, 2), (9, 1):
            cluster.execute(
                0, f"UPDATE odd SET u = {new_value}, word = UPPER(word) WHERE u = {old_value}"
            )
        cluster.execute(0, "UPDATE odd SET k = 5 WHERE u = 1")
        postpone_file.unlink()
        process.assert_exit_code(0)
        assert cluster.execute_on_all("SELECT u, k, word FROM odd ORDER BY UNIX_TIMESTAMP(at)") == [
            [(3, 0, "x"), (4, 1, "y")],
            [(2, 0, "É'"), (1, 5, "É'")],
            [],
        ]
