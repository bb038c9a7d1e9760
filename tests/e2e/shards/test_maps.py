"""Tests `shards check`, `shards apply` and the shard map that is stored on the shards."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from lab.mysql import MariaDb
from lab.process import wait_until
from lab.shards import PASSWORD, create_database
from .cluster import NAMESPACES, TABLE_DDL, Cluster, make_kill_action, suspend_process

pytestmark = pytest.mark.xdist_group("shards-differential")

EXTENDED_NAMESPACES = NAMESPACES.replace("[[200, 299]]", "[[200, 999]]")


def fetch_map_versions(*routers):
    return {int(router.connect()("SHOW SHARDS")[0][3]) for router in routers}


def test_check_describes_valid_map_without_writing(any_flavor_cluster, shunt):
    any_flavor_cluster.execute_on_all(
        "ALTER TABLE orders ADD FOREIGN KEY (user_id) REFERENCES users (id),"
        " ADD buyer INT, ADD CONSTRAINT bought"
        " FOREIGN KEY (buyer) REFERENCES users (id)",
        "ALTER TABLE users ADD FOREIGN KEY (plan) REFERENCES plans (id)",
    )
    stdout = shunt("shards", "check", any_flavor_cluster.write_map()).stdout
    assert (
        "users, by id (line 3)\n  shard 0: every other key, and NULL\n" "  shard 1: 7, 100 to 199\n"
    ) in stdout
    assert [
        line.split("conf:")[1]
        for line in stdout.splitlines()
        if "does not include the sharding key" in line
    ] == [
        f"9: note: orders: the {key} does not include the sharding key user_id, so it is"
        " enforced only within each shard"
        for key in ("foreign key bought", "unique key PRIMARY")
    ]
    assert stdout.endswith("No errors.\n") and PASSWORD not in stdout
    assert any_flavor_cluster.fetch_column_by_shard("SHOW TABLES LIKE '%shunt%'") == [[], [], []]


def test_check_reports_inconsistencies_and_router_startup_fails(cluster, shunt):
    cluster.reset_rows()
    cluster.execute(1, "INSERT INTO users (id) VALUES (250), (251)", "DELETE FROM plans")
    cluster.execute(0, "INSERT INTO stores VALUES ('LONDON', 1)")
    cluster.execute(2, "ALTER TABLE orders ADD extra INT")
    map_errors = shunt("shards", "check", cluster.write_map(), "--json", expected_exit_code=1).json[
        "mistakes"
    ]
    assert [(map_error["line"], map_error["text"]) for map_error in map_errors] == [
        (0, "plans: this shared table has different rows on shard 1 and on shard 0"),
        (9, "orders: the table is missing or defined differently on shard 2 and on shard 0"),
        (
            13,
            "stores: shard 0 holds 1 row that the map assigns to another shard, such as"
            " city = LONDON",
        ),
        (3, "users: shard 1 holds 2 rows that the map assigns to another shard, such as id = 250"),
    ]
    assert (
        "shard 1 holds 2 rows"
        in shunt("shards", "serve", cluster.write_map(), expected_exit_code=2).stderr
    )


@pytest.mark.parametrize(
    "old_text, new_text, expected_message",
    [
        ("index: city", "index: city+id", "the sharding key must be a single non-generated column"),
        ("index: city", "index: made", "the sharding key made is computed by the server"),
        ("index: city", "index: place", "has type point"),
        ("index: city", "index: id", "id is numeric, but the map lists strings"),
        ("index: user_id", "index: body", "has type longblob"),
        ("index: id", "index: name", "quote them"),
        ("London", "MOSCOW", "'MOSCOW' and 'Moscow' are equal under collation utf8mb4_general_ci"),
    ],
)
def test_check_rejects_invalid_sharding_key(cluster, shunt, old_text, new_text, expected_message):
    cluster.execute_on_all("ALTER TABLE stores ADD made INT AS (id + 1), ADD place POINT")
    assert (
        expected_message
        in shunt(
            "shards",
            "check",
            cluster.write_new_map(NAMESPACES.replace(old_text, new_text)),
            expected_exit_code=1,
        ).stdout
    )


def test_check_validates_every_node(cluster, shunt):
    unrelated_server = MariaDb(
        cluster.directory / "stranger", "--read-only", f"--server-id={cluster.servers[0].port}"
    )
    cluster.nodes[1].append((unrelated_server.port, cluster.database))
    map_path = cluster.write_map()
    assert (
        f":24: shard 1: 127.0.0.1:{unrelated_server.port}"
        in shunt("shards", "check", map_path, expected_exit_code=1).stdout
    )
    try:
        unrelated_server.start()
        create_database(unrelated_server, cluster.database)
        stdout = shunt("shards", "check", map_path, expected_exit_code=1).stdout
    finally:
        unrelated_server.kill()
    assert f"both have server_id {cluster.servers[0].port}" in stdout and "time zone are" in stdout
    assert f"{unrelated_server.port} does not replicate from the writable node of shard 1" in stdout


def test_first_routers_install_map_and_later_map_files_are_ignored(cluster):
    concurrent_routers = [cluster.create_router() for _ in range(3)]
    with ThreadPoolExecutor() as executor:
        list(executor.map(lambda router: router.start(), concurrent_routers))
    later_router = cluster.start_router(map_file=cluster.write_new_map(EXTENDED_NAMESPACES))
    later_router.connect()("INSERT INTO users (id) VALUES (500)")
    assert cluster.fetch_column_by_shard("SELECT id FROM users") == [[500], [], []]
    assert (
        fetch_map_versions(*concurrent_routers, later_router) == {1}
        and "the file differs from the active map" in later_router.log
    )


def test_metadata_with_newer_format_or_wrong_shard_id_is_rejected(cluster, shunt):
    cluster.start_router().kill()
    valid_map_path = cluster.write_map("right.conf")
    cluster.nodes[1], cluster.nodes[2] = cluster.nodes[2], cluster.nodes[1]
    assert (
        "is shard 2, but the map lists it as shard 1"
        in shunt("shards", "serve", cluster.write_map(), expected_exit_code=2).stderr
    )
    cluster.execute_on_all("UPDATE _shunt_shards SET format = 2")
    assert (
        "has format version 2, but this shunt supports only 1"
        in shunt("shards", "serve", valid_map_path, expected_exit_code=2).stderr
    )


def test_server_version_without_durable_xa_is_rejected(cluster, shunt):
    def override_server_version(statement):
        statement.sql = statement.sql.replace("SELECT VERSION(),", f"SELECT '{version}',")

    cluster.start_proxy(0).handlers.append(override_server_version)
    for version in "8.0.29-log", "5.7.44", "10.5.27-MariaDB":
        stderr = shunt("shards", "serve", cluster.write_map(), expected_exit_code=2).stderr
        assert (
            f"runs server version {version}; the router requires at least MariaDB 10.6 or"
            " MySQL 8.0.30" in stderr
        )
    for version in "8.0.30", "10.6.0-MariaDB":
        assert "No errors" in shunt("shards", "check", cluster.write_map()).stdout


def test_apply_updates_map_on_all_routers_under_concurrent_writes(any_flavor_cluster, shunt):
    cluster = any_flavor_cluster
    routers = [cluster.start_router(), cluster.start_router()]
    new_map_path = cluster.write_new_map(EXTENDED_NAMESPACES)
    assert "would become version 2" in shunt(
        "shards", "apply", new_map_path
    ).stdout and fetch_map_versions(*routers) == {1}
    stop_event = threading.Event()

    def insert_orders(router):
        client, insert_count = router.connect(), 0
        while not stop_event.wait(0.01):
            client(f"INSERT INTO orders (user_id) VALUES ({200 + insert_count % 100})")
            insert_count += 1
        return insert_count

    with ThreadPoolExecutor() as executor:
        insert_counts = executor.map(insert_orders, routers)
        try:
            assert (
                shunt("shards", "apply", new_map_path, "--execute", "--json").json["version"] == 2
            )
        finally:
            stop_event.set()
        total_insert_count = sum(insert_counts)
    assert cluster.fetch_column_by_shard("SELECT COUNT(*) FROM orders") == [
        [0],
        [0],
        [total_insert_count],
    ]
    for router_index, router in enumerate(routers):
        router.connect()(f"INSERT INTO users (id) VALUES ({500 + router_index})")
    assert cluster.fetch_column_by_shard("SELECT id FROM users") == [[], [], [500, 501]]


def test_adding_or_removing_sharded_table_requires_correct_row_placement(cluster, shunt):
    cluster.reset_rows()
    client = cluster.start_router().connect()
    assert (
        "no longer be sharded"
        in shunt("shards", "apply", cluster.write_new_map(""), expected_exit_code=2).stderr
    )
    notes_namespace = (
        "  - {namespace: notes, index: user_id, default_shard: 0, keys: *by_user}\nshared:"
    )
    new_map_path = cluster.write_new_map(NAMESPACES.replace("shared:", notes_namespace))
    client("BEGIN", "INSERT INTO notes (user_id) VALUES (100)")
    shunt_process = shunt.start("shards", "apply", new_map_path, "--execute")
    wait_until(
        lambda: "waiting for client transactions" in shunt_process.stderr,
        "apply to wait for the open transaction",
    )
    client("COMMIT")
    assert "notes: shard 0 holds 1 row" in shunt_process.assert_exit_code(
        2
    ).stderr and fetch_map_versions(cluster.router) == {1}
    client("DELETE FROM notes WHERE user_id = 100")
    shunt("shards", "apply", new_map_path, "--execute")
    assert client.query_scalar("SELECT COUNT(*) FROM notes") == 3


@pytest.mark.parametrize(
    "step_pattern, fault, expected_version",
    [
        (r"^REPLACE _shunt_holds VALUES \('', '\w+', [1-9]", "drop_response", 1),
        ("^UPDATE _shunt_shards .* version = 2", "disconnect", 1),
        ("^UPDATE _shunt_shards .* version = 2", "drop_response", 2),
    ],
)
def test_map_change_is_atomic_across_routers_when_apply_is_killed(
    cluster, shunt, step_pattern, fault, expected_version
):
    proxy = cluster.start_proxy(0)
    routers = [cluster.start_router(), cluster.start_router()]
    postpone_file = cluster.directory / "postpone"
    postpone_file.touch()
    shunt_process = shunt.start(
        "shards",
        "apply",
        cluster.write_new_map(EXTENDED_NAMESPACES),
        "--execute",
        "--postpone-file",
        postpone_file,
    )
    wait_until(lambda: "ready to switch" in shunt_process.stderr, "apply to be ready for cutover")
    triggered = proxy.add_failpoint(step_pattern, make_kill_action(shunt_process, fault))
    postpone_file.unlink()
    assert triggered.wait(30)
    wait_until(
        lambda: cluster.fetch_column_by_shard(
            "SELECT version FROM _shunt_shards WHERE state LIKE" """ '%"candidate":""%'"""
        )
        == [[expected_version]] * 3,
        "all shards to store expected_version with no candidate map",
    )
    for router_index, router in enumerate(routers):
        router.connect()(f"INSERT INTO users (id) VALUES ({500 + router_index})")
    assert cluster.fetch_column_by_shard("SELECT COUNT(*) FROM users")[
        0 if expected_version == 1 else 2
    ] == [2]


def test_router_suspended_during_apply_uses_new_map(cluster, shunt):
    router = cluster.start_router()
    client = router.connect()
    client("SELECT * FROM users")
    with ThreadPoolExecutor() as executor:
        with suspend_process(router.pid):
            insert_future = executor.submit(client, "INSERT INTO users (id) VALUES (500)")
            shunt("shards", "apply", cluster.write_new_map(EXTENDED_NAMESPACES), "--execute")
        insert_future.result()
    assert cluster.fetch_column_by_shard("SELECT id FROM users") == [[], [], [500]]


def test_auto_increment_values_stay_unique_after_adding_shard(mariadb_servers, tmp_path, shunt):
    two_shard_namespaces = "".join(
        line for line in NAMESPACES.splitlines(True) if "shard_id: 2" not in line
    )
    with Cluster(mariadb_servers, tmp_path, TABLE_DDL, two_shard_namespaces) as cluster:
        third_shard_nodes = cluster.nodes.pop(2)
        cluster.execute(0, "INSERT INTO orders (user_id) SELECT 1 FROM seq_1_to_20")
        assert (
            "shard 1 would generate id = 20"
            in shunt("shards", "check", cluster.write_map(), expected_exit_code=1).stdout
        )
        client = cluster.start_router().connect()
        for user_id in [1, 100] * 5:
            client(f"INSERT INTO orders (user_id) VALUES ({user_id})")
        cluster.nodes[2] = third_shard_nodes
        client("ALTER TABLE stores ADD PRIMARY KEY (id)")
        cluster.execute(2, "DROP TABLE stores")
        shunt("shards", "apply", cluster.write_new_map(NAMESPACES), "--execute")
        for user_id in [1, 100, 200] * 20:
            client(f"INSERT INTO orders (user_id) VALUES ({user_id})")
        assert cluster.fetch_column_by_shard("SELECT COUNT(*) FROM orders") == [[45], [25], [20]]
        assert client.query_scalar("SELECT COUNT(DISTINCT id) FROM orders") == 90
