"""Tests statement routing, result merging and the rejection of unsupported statements."""

import pytest

from . import node
from .cluster import ER_NOT_SUPPORTED_YET, expect_mysql_error

pytestmark = pytest.mark.xdist_group("shards")

ALL_SHARDS = [0, 1, 2]


def get_target_shards(client, statement):
    return sorted({row[0] for row in client("EXPLAIN " + statement)})


@pytest.mark.parametrize(
    "condition, expected_shards",
    [
        ("id = 7", [1]),
        ("id = '7'", [1]),
        ("id = 7.0", [1]),
        ("(7e0) = users.id", [1]),
        ("id = 5000", [0]),
        ("id IS NULL", [0]),
        ("id IN (100, 250)", [1, 2]),
        ("id = 100 OR id = 7 AND name = 'x'", [1]),
        ("id BETWEEN 150 AND 299", [1, 2]),
        ("id > 99 AND id < 200", [1]),
        ("id >= 299", [0, 2]),
        ("id > 299", [0]),
        ("id = 7 OR name = 'x'", ALL_SHARDS),
        ("NOT id = 7", ALL_SHARDS),
        ("id = 3 + 4", ALL_SHARDS),
        ("id = '7x'", ALL_SHARDS),
    ],
)
def test_select_is_routed_only_to_shards_matching_key_condition(client, condition, expected_shards):
    assert get_target_shards(client, f"SELECT * FROM users WHERE {condition}") == expected_shards


def test_explain_shows_route_and_per_shard_plan(client):
    plans = client("EXPLAIN SELECT name FROM users WHERE id IN (100, 200) ORDER BY name")
    assert [plan[:2] for plan in plans] == [
        (shard, "shards 1, 2: rows merged in order") for shard in (1, 2)
    ]
    assert all("users" in plan and "PRIMARY" in plan for plan in plans)
    assert client("EXPLAIN DELETE FROM users WHERE id = 100")[0][:2] == (1, "shard 1: by the key")
    assert client.query_scalar("SELECT COUNT(*) FROM users") == 3


def test_string_keys_are_routed_by_column_collation(populated_cluster, client):
    for city in (
        "'moscow'",
        "'MOSCOW '",
        "'zurich'",
        "_latin1 X'5AFC72696368'",
        "7",
        "'Oslo'",
        "NULL",
    ):
        client(f"INSERT INTO stores VALUES ({city}, 1)")
    client("INSERT INTO stores (id) VALUES (2)")
    assert populated_cluster.fetch_column_by_shard("SELECT city FROM stores") == [
        ["Oslo", None, None],
        ["moscow", "MOSCOW ", "zurich", "Zürich"],
        ["7"],
    ]
    assert get_target_shards(client, "SELECT * FROM stores WHERE city = 'MOSCOW'") == [1]
    assert get_target_shards(client, "SELECT * FROM stores WHERE city = 7") == ALL_SHARDS


def test_unsharded_table_join_runs_on_shard_of_key(client):
    assert client("SELECT note FROM users u JOIN notes n ON n.user_id = u.id WHERE u.id = 200") == [
        ("of shard 2",)
    ]
    assert client(
        "SELECT note, name FROM notes LEFT JOIN (SELECT * FROM users WHERE id = 100) u"
        " ON u.id = user_id"
    ) == [("of shard 1", "bob")]
    assert client(
        "WITH one AS (SELECT * FROM users WHERE id = 100) SELECT name, ROW_NUMBER() OVER ()"
        " FROM one UNION ALL SELECT note, 2 FROM notes"
    ) == [("bob", 1), ("of shard 1", 2)]


def test_local_select_and_unsharded_tables_use_local_shard(populated_cluster, client):
    assert client("LOCAL SELECT name FROM users") == [("ann",)]
    flag_configured_router = populated_cluster.start_router("--this-shard", "2")
    map_path = populated_cluster.directory / "own.conf"
    map_path.write_text(populated_cluster.write_map().read_text() + "this_shard_id: 1\n")
    file_configured_router = populated_cluster.start_router(map_file=map_path)
    assert flag_configured_router.connect()("local select name FROM users JOIN notes") == [("cid",)]
    file_configured_router.connect()("UPDATE notes SET note = 'changed'")
    assert populated_cluster.fetch_column_by_shard("SELECT note FROM notes") == [
        ["of shard 0"],
        ["changed"],
        ["of shard 2"],
    ]


def test_auto_increment_values_are_unique_and_set_last_insert_id(populated_cluster, client):
    for index, user_id in enumerate([1, 100, 200, 200, 1, 100] * 3):
        client(f"INSERT INTO orders (user_id, total) VALUES ({user_id}, {100 + index})")
        generated_id = client.query_scalar(f"SELECT id FROM orders WHERE total = {100 + index}")
        client(f"INSERT INTO orders (id, user_id) VALUES (-{index + 1}, 100)")
        assert client.query_scalar("SELECT LAST_INSERT_ID()") == generated_id
    generated_ids = sum(
        populated_cluster.fetch_column_by_shard("SELECT id FROM orders WHERE total >= 100"), []
    )
    assert len(set(generated_ids)) == 18
    [(returned_id,)] = client("INSERT INTO orders (user_id) VALUES (1) RETURNING id")
    assert client.query_scalar("SELECT LAST_INSERT_ID()") == returned_id
    client("INSERT INTO notes (note) VALUES ('new')", "SET @note = LAST_INSERT_ID()")
    assert client.query_scalar("SELECT note FROM notes WHERE id = @note") == "new"


def test_single_shard_writes_are_accepted(populated_cluster, client):
    client(
        "INSERT INTO users VALUES (101, 'x', 1), (7, 'y', 1) ON DUPLICATE KEY UPDATE id ="
        " VALUES(id)",
        "UPDATE users SET id = 101, name = 'z' WHERE id = 101",
        "INSERT INTO orders (user_id, total) SELECT id, 9 FROM users WHERE id BETWEEN 101 AND 150",
        "UPDATE orders o JOIN users u ON u.id = o.user_id SET total = total + 1 WHERE u.id = 101",
    )
    assert client.query_scalar("SELECT ROW_COUNT()") == 1
    assert client("DELETE FROM users WHERE id = 7 RETURNING name") == [("y",)]
    assert populated_cluster.execute(
        1, "SELECT name, total FROM users u JOIN orders ON user_id = u.id" " WHERE u.id = 101"
    ) == [("z", 10)]


def test_queries_not_covered_by_generator_are_merged_correctly(client):
    assert client("SELECT COUNT(*), SUM(twice) FROM (SELECT id * 2 twice FROM users) d") == [
        (3, 602)
    ]
    assert client("SELECT user_id, GROUP_CONCAT(total) FROM orders GROUP BY user_id") == [
        (1, "1.50"),
        (100, "2.50"),
        (200, "3.50"),
    ]
    assert str(client.query_scalar("SELECT SUM(id / 3) FROM users")) == "100.3333"
    assert client(
        "SELECT id FROM users WHERE MATCH (name) AGAINST ('bob cid' IN BOOLEAN MODE)" " ORDER BY id"
    ) == [(100,), (200,)]
    assert client("SELECT id FROM users ORDER BY id OFFSET 1 ROWS FETCH FIRST 1 ROWS ONLY") == [
        (100,)
    ]
    assert (
        len(
            {client.query_scalar("SELECT id FROM users ORDER BY RAND() LIMIT 1") for _ in range(60)}
        )
        == 3
    )
    assert client("SET sql_select_limit = 2", "SELECT id FROM users ORDER BY id") == [(1,), (100,)]
    assert client("SELECT name, COUNT(*) FROM users GROUP BY name DESC") == [("cid", 1), ("bob", 1)]


@pytest.mark.parametrize(
    "statement, expected_message",
    [
        ("UPDATE users SET id = 101 WHERE id = 100", "users.id cannot be changed"),
        ("INSERT INTO users (id) VALUES (1) ON DUPLICATE KEY UPDATE id = 200", "cannot be changed"),
        ("DELETE FROM users ORDER BY name LIMIT 1", "ORDER BY together with LIMIT"),
        ("DELETE u FROM users u JOIN orders o ON o.id = u.id", "join on the sharding key"),
        ("UPDATE users, notes SET name = note", "notes is not sharded"),
        ("UPDATE users SET plan = LAST_INSERT_ID(id)", "cannot set LAST_INSERT_ID"),
        ("UPDATE users SET plan = RAND(1)", "seed RAND"),
        ("DELETE FROM users WHERE MATCH (name) AGAINST ('bob')", "rank full text"),
        ("INSERT INTO users (id, plan) VALUES (2, (SELECT MAX(id) FROM orders))", "in VALUES"),
        ("INSERT INTO orders (user_id) SELECT id FROM users LIMIT 1", "none is grouped or limited"),
        ("INSERT INTO orders (user_id) SELECT 1 FROM users", "each keeps its key"),
        ("INSERT INTO users (id) VALUES (100 + 1)", "as a plain value"),
        ("INSERT INTO users (name) VALUES ('x')", "give a value for the sharding key"),
        ("INSERT INTO users (id) VALUES (99.5)", "not exactly a value"),
        ("INSERT IGNORE INTO users (id) VALUES (4294967296)", "not exactly a value"),
        ("INSERT IGNORE INTO stores VALUES ('Moscow      far', 1)", "not exactly a value"),
        ("INSERT INTO users (id) SELECT user_id FROM notes", "as a plain value"),
        ("INSERT INTO users SELECT * FROM notes", "INSERT ... SELECT must take"),
        ("SELECT * FROM users WHERE MATCH (name) AGAINST ('bob')", "ranks full text"),
        ("SELECT MATCH (name) AGAINST ('bob' IN BOOLEAN MODE) FROM users", "ranks full text"),
        ("SELECT * FROM users u JOIN orders o ON o.id = u.id", "join on the sharding key"),
        ("SELECT * FROM users u JOIN stores s ON s.city = u.id", "join on the sharding key"),
        ("SELECT * FROM plans p LEFT JOIN users u ON u.plan = p.id", "from different shards"),
        (
            "SELECT * FROM users WHERE id = 1 AND plan IN (SELECT id FROM orders)",
            "different shards",
        ),
        ("SELECT * FROM users WHERE id NOT IN (SELECT user_id FROM orders)", "different shards"),
        ("SELECT * FROM (SELECT * FROM users LIMIT 1) u", "different shards"),
        ("SELECT * FROM users JOIN notes", "notes is not sharded"),
        ("SELECT id FROM users UNION SELECT 1", "UNION"),
        ("SELECT RANK() OVER (ORDER BY id) FROM users", "window functions"),
        ("SELECT plan, COUNT(*) FROM users GROUP BY plan WITH ROLLUP", "ROLLUP"),
        ("SELECT SQL_CALC_FOUND_ROWS * FROM users LIMIT 1", "SQL_CALC_FOUND_ROWS"),
        ("SELECT FOUND_ROWS() FROM users", "FOUND_ROWS() works only"),
        ("SELECT GROUP_CONCAT(name) FROM users", "group_concat() does not work"),
        ("SELECT name, COUNT(*) FROM users", "needs an aggregate around it"),
        ("SELECT (SELECT SUM(plan) FROM plans) FROM users", "outer query's rows"),
        ("SELECT COUNT(*) > ALL (SELECT id FROM plans) FROM users", "a subquery's rows"),
        ("SELECT CONCAT(SUM(id / 3)) FROM users", "sum of quotients"),
        ("SELECT id % 2 AS odd FROM users GROUP BY odd + 1", "alias only by itself"),
        ("SELECT id + 1 AS n FROM (SELECT * FROM users) u GROUP BY n", "derived table's column"),
        ("SELECT id AS n, plan AS n FROM users ORDER BY n", "two columns of the result"),
        ("SELECT *, 1, users.* FROM users ORDER BY 1", "stars"),
        ("SELECT id FROM users ORDER BY RAND(1)", "RAND with a seed"),
        ("SELECT id FROM users ORDER BY UUID()", "only RAND()"),
        ("SELECT RAND() r FROM users ORDER BY r", "changes with each call"),
        ("SELECT id FROM users ORDER BY CAST(name AS UUID)", "cannot be ordered"),
        ("SELECT MIN(CAST(name AS UUID)) FROM users", "min() does not work on the type"),
        ("SELECT COUNT(*) FROM users GROUP BY POINT(id, id)", "cannot be grouped"),
        ("SELECT @n := id FROM users", "use SET"),
        ("SELECT id INTO @n FROM users", "cannot parse the SQL near 'INTO"),
        ("SELECT GET_LOCK('x', 0) FROM users", "statement of its own"),
        ("SELECT LAST_INSERT_ID(id) FROM users", "would set LAST_INSERT_ID"),
        ("SET @n = (SELECT COUNT(*) FROM users)", "SET would see one shard's rows"),
        ("SET GLOBAL max_connections = 10", "run it on each"),
        ("SET auto_increment_increment = 1", "cannot be set"),
        ("SET @`odd name` = 1", "without quotes"),
        ("SET NAMES gbk", "character set gbk"),
        ("SET sql_mode = 'ORACLE'", "modes ORACLE"),
        ("UPDATE plans SET name = UUID()", "different on each shard"),
        ("DELETE FROM plans LIMIT 1", "different on each shard"),
        ("UPDATE plans p JOIN users u SET p.name = u.name WHERE u.id = 1", "only shared tables"),
        ("DELETE FROM _shunt_shards", "is shunt's"),
        ("DROP TABLE _shunt_shards", "is shunt's"),
        ("LOCAL DELETE FROM users", "only before SELECT"),
        ("ALTER TABLE users DROP COLUMN id", "changing the sharding key"),
        ("ALTER TABLE users ADD x INT, MODIFY id TINYINT", "changing the sharding key"),
        ("ALTER TABLE stores CONVERT TO CHARACTER SET latin1", "changing the sharding key"),
        ("RENAME TABLE notes TO old, users TO notes", "by its name"),
        ("ALTER TABLE notes RENAME TO users", "by its name"),
        ("CREATE TABLE copy AS SELECT * FROM users", "each shard's own rows"),
        ("CREATE TEMPORARY TABLE users (id INT)", "no temporary table"),
        ("CREATE TABLE mysql.t (id INT)", "only in the sharded database"),
        ("CREATE VIEW v AS SELECT 1", "only tables and indexes"),
        ("EXPLAIN ANALYZE SELECT * FROM users", "runs the statement"),
        ("SHOW PROCESSLIST", "read it on the shard"),
        ("CALL p()", "does not run CALL"),
        ("LOCK TABLES users READ", "does not run LOCK"),
        ("XA START 'x'", "does not run XA"),
        ("PREPARE s FROM 'DELETE FROM users'", "does not run PREPARE"),
        ("SELECT 1; DELETE FROM users WHERE id = 1", "one statement at a time"),
        ("/*!UPDATE users SET id = 2 */", "cannot be changed"),
        ("SET @_shunt_shard = 1", "cannot be set"),
        ("LOCK TABLES users WRITE", "--single-transaction"),
        ("SELECT id FROM users LIMIT 18446744073709551616", "not a whole number of rows"),
        ("SELECT COUNT(*) FROM users GROUP BY name ORDER BY CAST(name AS UUID)", "by the type of"),
        pytest.param(
            "SELECT " + ", ".join(f"MAX(id + {offset})" for offset in range(1001)) + " FROM users",
            "over 1000 expressions",
            id="many aggregates",
        ),
        pytest.param(
            "SELECT " + ", ".join(["(SELECT 1 FROM users)"] * 1001),
            "named over 1000 times",
            id="many tables",
        ),
        pytest.param("SELECT 1" + ",1" * 10_000 + " FROM users", "10000 terms", id="many columns"),
        pytest.param("SELECT " + "(" * 50_000, "nested more than 200", id="deep nesting"),
        pytest.param("SELECT 1" + ",1" * 600_000, "more than 1048576 tokens", id="many tokens"),
    ],
)
def test_unsupported_statement_is_rejected_without_side_effects(
    populated_cluster, client, statement, expected_message
):
    with expect_mysql_error(ER_NOT_SUPPORTED_YET, expected_message):
        client(statement)
    assert client("SELECT * FROM users ORDER BY id") == [
        (1, "ann", 1),
        (100, "bob", 1),
        (200, "cid", 1),
    ]
    assert client("SELECT name FROM plans") == [("free",)]


def test_unsupported_prepared_statement_is_rejected(populated_cluster):
    results = node.execute_steps(
        {"port": populated_cluster.router.port},
        [
            {"sql": sql, "values": [1] * sql.count("?")}
            for sql in (
                "EXPLAIN SELECT * FROM users",
                "EXPLAIN DELETE FROM users",
                "ANALYZE TABLE users",
                "SELECT id FROM users ORDER BY ?",
            )
        ],
    )
    for result, expected_message in zip(
        results,
        ["EXPLAIN cannot be prepared"] * 2
        + ["send this statement as text", "cannot stand by itself"],
        strict=True,
    ):
        assert expected_message in str(result["error"])


def test_parameter_count_mismatch_with_server_is_rejected(cluster):
    proxy = cluster.start_proxy(0)
    proxy.add_failpoint(
        "^SET SESSION `sql_mode`",
        lambda statement: setattr(
            statement, "sql", statement.sql + ", sql_mode = 'NO_BACKSLASH_ESCAPES'"
        ),
    )
    [result] = node.execute_steps(
        {"port": cluster.start_router().port}, [{"sql": "SELECT '\\', ? -- '", "values": [1]}]
    )
    assert "count this statement's parameters differently" in str(result["error"])


def test_this_shard_missing_from_map_is_rejected(populated_cluster, shunt):
    assert (
        "the map has no shard 9"
        in shunt(
            "shards", "serve", populated_cluster.write_map(), "--this-shard=9", expected_exit_code=2
        ).stderr
    )


def test_views_and_functions_referencing_sharded_tables_are_rejected(cluster):
    cluster.execute_on_all(
        "CREATE VIEW everyone AS SELECT * FROM users",
        "CREATE VIEW nested AS SELECT * FROM everyone",
        "CREATE VIEW harmless AS SELECT note FROM notes",
        "CREATE FUNCTION heads() RETURNS INT READS SQL DATA RETURN (SELECT COUNT(*) FROM users)",
        "CREATE FUNCTION twice(n INT) RETURNS INT NO SQL RETURN 2 * n",
    )
    cluster.reset_rows()
    client = cluster.start_router().connect()
    with expect_mysql_error(ER_NOT_SUPPORTED_YET, "the view nested"):
        client("SELECT * FROM nested")
    with expect_mysql_error(ER_NOT_SUPPORTED_YET, "stored function heads"):
        client("SELECT heads()")
    assert client("SELECT * FROM harmless") == [("of shard 0",)]
    assert client.query_scalar("SELECT SUM(twice(id)) FROM users") == 602


def test_max_timestamp_is_correct_in_repeated_dst_hour(cluster):
    cluster.execute_on_all("ALTER TABLE users ADD seen TIMESTAMP NULL")
    for shard, (user_id, utc_time) in enumerate([(1, "00:45"), (100, "01:15"), (200, "00:10")]):
        cluster.execute(
            shard,
            "SET time_zone = '+00:00'",
            f"INSERT INTO users VALUES ({user_id}, 'x', 1, '2024-10-27 {utc_time}')",
        )
    [(max_timestamp, _)] = cluster.start_router().connect()(
        "SELECT MAX(seen), COUNT(DISTINCT name) FROM users"
    )
    assert str(max_timestamp) == "2024-10-27 02:15:00"


def test_values_unsupported_by_final_merge_are_rejected(cluster):
    cluster.execute_on_all(
        "ALTER TABLE users ADD born DATE, ADD tier ENUM('b', 'a'), ADD essay TEXT"
    )
    for shard, first_user_id in enumerate([1, 100, 200]):
        cluster.execute(
            shard,
            f"INSERT INTO users (id, born, tier, essay) SELECT {first_user_id} + 2 * seq + 8,"
            " '0000-00-00', 'a', CONCAT(REPEAT('x', 60000), 99 - seq) FROM seq_0_to_40",
        )
    client = cluster.start_router().connect()
    with expect_mysql_error(ER_NOT_SUPPORTED_YET, "over 16.0 MiB"):
        client("SELECT DISTINCT CONCAT(essay, essay, id) FROM users")
    with expect_mysql_error(ER_NOT_SUPPORTED_YET, "raise max_sort_length"):
        client("SELECT id FROM users ORDER BY essay, id")
    with expect_mysql_error(ER_NOT_SUPPORTED_YET, "CAST tier before"):
        client("SELECT tier + COUNT(*) FROM users GROUP BY tier")
    with expect_mysql_error(ER_NOT_SUPPORTED_YET, "CAST tier before"):
        client("SELECT SUM(DISTINCT tier) FROM users")
    assert client("SELECT born, COUNT(*) FROM users GROUP BY born") == [("0000-00-00", 123)]
    with expect_mysql_error(ER_NOT_SUPPORTED_YET, "NO_ZERO_DATE"):
        client("SET sql_mode = 'NO_ZERO_DATE'", "SELECT born, COUNT(*) FROM users GROUP BY born")


def test_shards_can_be_separate_databases_on_one_server(cluster):
    database = cluster.database
    cluster.execute(
        0,
        f"CREATE DATABASE {database}b",
        f"GRANT ALL ON {database}b.* TO app@'127.0.0.1'",
        *(
            f"CREATE TABLE {database}b.{table} LIKE {table}"
            for table in ("users", "orders", "stores", "plans")
        ),
    )
    cluster.nodes[1] = [(cluster.servers[0].port, database + "b")]
    client = cluster.start_router().connect()
    client("INSERT INTO users (id) VALUES (100)", "INSERT INTO plans (name) VALUES ('both')")
    assert cluster.execute(
        0, f"SELECT u.id, p.name FROM {database}b.users u, {database}b.plans p"
    ) == [(100, "both")]
    with expect_mysql_error(ER_NOT_SUPPORTED_YET, "different names"):
        client(f"SELECT * FROM {database}.users")
