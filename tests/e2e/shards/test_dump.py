"""Tests the contents of a dump file and the shards to which a restore writes them."""

import random
import stat
import subprocess

import pytest

from lab.shards import PASSWORD, USER
from . import dumps
from .cluster import NAMESPACES, TABLE_DDL, mark_thorough
from .dumps import (
    APP_DEFINER,
    list_tables,
    override_global_variable,
    read_cluster_contents,
    read_shard_contents,
    run_dump,
    run_restore,
)

create_cluster = dumps.create_cluster
on_both_flavors = pytest.mark.parametrize(
    "create_cluster", ["mariadb_servers", mark_thorough("mysql_servers")], indirect=True
)


def build_namespaces(*table_names, key_column="id", keys="[{shard_id: 1, values: [[100, 199]]}]"):
    return "namespaces:\n" + "".join(
        f"  - {{namespace: {table_name}, index: {key_column}, default_shard: 0, keys: {keys}}}\n"
        for table_name in table_names
    )


def is_mariadb(cluster):
    return "MariaDB" in cluster.execute(0, "SELECT VERSION()")[0][0]


def create_populated_cluster(create_cluster):
    cluster = create_cluster()
    cluster.reset_rows()
    return cluster


LITERALS_BY_TYPE = {
    "FLOAT": ["1 / 3e0", "-0e0", "3.4028234e38", "1e-45", "16777217"],
    "FLOAT(7, 4)": ["1.2345"],
    "DOUBLE": [
        "-1.2345678901234567e-300",
        "-0.00012345678901234567e0",
        "1.7976931348623157e308",
        "5e-324",
        "1e15",
        "-0e0",
    ],
    "DOUBLE(10, 2) ZEROFILL": ["1.1"],
    "INT(6) ZEROFILL": ["42"],
    "BIGINT UNSIGNED": ["~0"],
    "BIGINT": ["-9223372036854775808"],
    "DECIMAL(65, 30)": ["-1 / 3", "REPEAT('9', 35)"],
    "BIT(64)": ["~0", "0", "49"],
    "ENUM('2', '1', 'it''s')": ["0", "1", "2", "3"],
    "SET('2', '1')": ["0", "1", "3"],
    "DATE": ["'0000-00-00'", "'2020-02-31'"],
    "DATETIME(6)": ["0", "'9999-12-31 23:59:59.999999'"],
    "TIMESTAMP(6) NULL": ["'2024-10-27 00:30:00.5'", "'2024-10-27 01:30:00.5'", "0"],
    "TIME(3)": ["'-838:59:59'"],
    "YEAR": ["0", "2000"],
    "TEXT CHARSET latin1": ["'ü\\\\'", "''"],
    "VARCHAR(5) CHARSET sjis": ["'表'"],
    "CHAR(5) CHARSET utf16": ["'a '", "'\\t'"],
    "VARCHAR(9)": ["'NULL'", "'\\\\N'", "'😀 '", "'\\n\\r''\"'"],
    "BINARY(4) DEFAULT X'FF00'": ["'a'"],
    "LONGBLOB": ["REPEAT(X'00FF275C090A', 500000)", "''"],
    "JSON": ["JSON_OBJECT('a', '😀\\\\', 'b', 0.1e0)", "'null'"],
    "GEOMETRY": ["POINT(1, 2)", "ST_GeomFromText('LINESTRING(1 2, 3 4)', 4326)"],
    "INT INVISIBLE": ["7"],
}
MARIADB_LITERALS_BY_TYPE = {
    "UUID": ["UUID()"],
    "INET6": ["'::1'"],
    "TEXT COMPRESSED": ["REPEAT('a', 999)"],
}
MYSQL_LITERALS_BY_TYPE = {"VECTOR(2)": ["STRING_TO_VECTOR('[1.5, 2]')"]}


@on_both_flavors
@pytest.mark.parametrize("local_infile", [1, 0])
def test_restore_preserves_values_of_every_column_type(create_cluster, shunt, local_infile):
    source, target = (create_cluster([], build_namespaces("t"), shard_count=2) for _ in range(2))
    literals_by_type = LITERALS_BY_TYPE | (
        MARIADB_LITERALS_BY_TYPE if is_mariadb(source) else MYSQL_LITERALS_BY_TYPE
    )
    column_names = [f"c{i}" for i in range(len(literals_by_type))]
    source.execute_on_all(
        "CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY, g INT AS (c4 + 1), "
        + ", ".join(
            f"{column_name} {column_type}"
            for column_name, column_type in zip(column_names, literals_by_type)
        )
        + ")"
    )
    source.execute(
        0,
        "SET sql_mode = 'NO_AUTO_VALUE_ON_ZERO,ALLOW_INVALID_DATES', time_zone = '+00:00'",
        *(
            f"INSERT INTO t (id, {', '.join(column_names)}) VALUES ({row_index}, "
            + ", ".join(
                (literals + ["NULL"] * 7)[row_index] for literals in literals_by_type.values()
            )
            + ")"
            for row_index in range(7)
        ),
    )
    with override_global_variable(target, "local_infile", local_infile):
        run_restore(shunt, target, run_dump(shunt, source))

    select_statements = (
        "SET time_zone = '+00:00'",
        "SELECT id, g, "
        + ", ".join(
            f"{column_name} * 1e0"
            if column_type.startswith(("FLOAT", "DOUBLE"))
            else f"CAST({column_name} AS BINARY)"
            for column_name, column_type in zip(column_names, literals_by_type)
        )
        + " FROM t",
    )
    assert len(source.execute(0, *select_statements)) == 7
    assert repr(target.execute(0, *select_statements)) == repr(
        source.execute(0, *select_statements)
    )
    checksum_sql = "CHECKSUM TABLE t"
    assert (
        is_mariadb(source)
        or target.execute(0, checksum_sql)[0][1] == source.execute(0, checksum_sql)[0][1]
    )
    default_value_sql = "SELECT HEX(DEFAULT(c20)) FROM t LIMIT 1"
    assert target.execute(0, default_value_sql) == [("FF000000",)]


@pytest.mark.thorough
@pytest.mark.parametrize("create_cluster", ["mysql_servers"], indirect=True)
def test_dump_rejects_lossy_json_without_loose_json_flag(create_cluster, shunt):
    source = create_cluster(
        ["CREATE TABLE t (id INT, j JSON)"], build_namespaces("t"), shard_count=2
    )
    source.execute(0, "INSERT INTO t VALUES (1, JSON_ARRAY(1.50))")
    run_dump(shunt, source)
    source.execute(0, "INSERT INTO t VALUES (2, JSON_ARRAY(DATE '2020-01-02'))")
    assert "--loose-json" in run_dump(shunt, source, expected_exit_code=2)
    run_restore(shunt, source, run_dump(shunt, source, "--loose-json"), "--replace")
    assert source.fetch_column_by_shard("SELECT j FROM t ORDER BY id")[0] == [
        "[1.5]",
        '["2020-01-02"]',
    ]


ALTERNATE_NAMESPACES = """\
namespaces:
  - {namespace: users, index: id, default_shard: 1, keys: [{shard_id: 0, values: [[150, 250]]}]}
  - {namespace: orders, index: user_id, default_shard: 1,
     keys: [{shard_id: 0, values: [[150, 250]]}]}
  - {namespace: stores, index: city, default_shard: 1,
     keys: [{shard_id: 0, values: [zurich, PARIS]}]}
  - {namespace: sizes, index: size, default_shard: 1, keys: [{shard_id: 0, values: ["1", L]}]}
shared: [plans]
"""


@on_both_flavors
def test_restore_with_different_map_repartitions_rows(create_cluster, shunt):
    source = create_populated_cluster(create_cluster)
    target = create_cluster([], ALTERNATE_NAMESPACES, shard_count=2)
    source.execute_on_all(
        "CREATE TABLE sizes (size ENUM('l', 'it''s', '1') CHARSET latin1)", "DELETE FROM notes"
    )
    source.execute(
        0,
        "INSERT INTO stores VALUES ('Paris', 1), ('paris', 2), (NULL, 3), ('', 4)",
        "INSERT INTO sizes VALUES (1), (2), (3), (NULL)",
        "INSERT INTO orders (id, user_id) VALUES (900, NULL)",
    )
    source.execute(
        1, "INSERT INTO stores VALUES ('Zürich', 5), ('moscow', 6)", "UPDATE orders SET id = 11"
    )
    source.execute(2, "UPDATE orders SET id = 12")
    dump_path = run_dump(shunt, source)
    plan = shunt("shards", "restore", target.write_map(), dump_path).stdout
    assert "to shards 0, 1, by city" in plan and list_tables(target, 0) == set()

    run_restore(shunt, target, dump_path)
    assert target.fetch_column_by_shard("SELECT id FROM users ORDER BY id") == [[200], [1, 100]]
    assert target.fetch_column_by_shard("SELECT id FROM orders ORDER BY id") == [[12], [1, 11, 900]]
    assert target.fetch_column_by_shard("SELECT id FROM stores ORDER BY id") == [
        [1, 2, 5],
        [3, 4, 6],
    ]
    assert target.fetch_column_by_shard("SELECT size FROM sizes ORDER BY size") == [
        ["l", "1"],
        [None, "it's"],
    ]
    assert target.fetch_column_by_shard("SELECT name FROM plans") == [["free"], ["free"]]
    assert "AUTO_INCREMENT=901" in read_shard_contents(target, 0)["orders"][0]
    shunt("shards", "check", target.write_map())


SCHEMA_DDL = [
    "CREATE TABLE `par``ent` (id INT PRIMARY KEY, code INT COMMENT 'a,\n) ''b', KEY (code))",
    "CREATE TABLE child (n INT AUTO_INCREMENT, id INT, boss INT, total INT CHECK (total < 99),"
    " PRIMARY KEY (n), KEY by_total (total DESC), CONSTRAINT positive CHECK (total >= 0),"
    " FOREIGN KEY (id) REFERENCES `par``ent` (id) ON DELETE CASCADE,"
    " CONSTRAINT above FOREIGN KEY (boss) REFERENCES child (n)) AUTO_INCREMENT = 50",
    "CREATE TABLE log (id INT, what VARCHAR(9)) COMMENT 'had AUTO_INCREMENT=5'"
    " PARTITION BY HASH (id) PARTITIONS 2",
    f"CREATE {APP_DEFINER} FUNCTION twice(n INT) RETURNS INT DETERMINISTIC RETURN 2 * n",
    f"CREATE {APP_DEFINER} TRIGGER a_second AFTER INSERT ON child FOR EACH ROW"
    " INSERT INTO log VALUES (twice(NEW.id), '2nd 😀')",
    f"CREATE {APP_DEFINER} TRIGGER z_first AFTER INSERT ON child /* for each row */ for each\nrow"
    " PRECEDES a_second INSERT INTO log VALUES (twice(NEW.id), '1st')",
    f"CREATE ALGORITHM = TEMPTABLE {APP_DEFINER} SQL SECURITY INVOKER VIEW z"
    " AS SELECT id FROM child",
    f"CREATE {APP_DEFINER} VIEW a AS SELECT twice(id) n FROM z",
    f"CREATE {APP_DEFINER} EVENT nightly ON SCHEDULE EVERY 1 DAY STARTS '2037-01-01'"
    " DO DELETE FROM log",
    "SET sql_mode = 'ANSI'",
    f"CREATE {APP_DEFINER} PROCEDURE greet() SELECT 'a' || \"id\" FROM child",
]
PARENT_CHILD_NAMESPACES = build_namespaces("child", '"par`ent"')


def read_schema_objects(cluster, shard):
    definitions = [
        cluster.execute(shard, "SHOW CREATE " + schema_object)[0][:4]
        for schema_object in (
            "FUNCTION twice",
            "PROCEDURE greet",
            "VIEW a",
            "VIEW z",
            "EVENT nightly",
        )
    ]
    return definitions, cluster.execute(
        shard,
        "SELECT TRIGGER_NAME, EVENT_OBJECT_TABLE, ACTION_ORDER, ACTION_STATEMENT, DEFINER,"
        " SQL_MODE FROM information_schema.TRIGGERS WHERE TRIGGER_SCHEMA = DATABASE() ORDER BY 1",
    )


@on_both_flavors
def test_restore_preserves_ddl_auto_increment_indexes_and_schema_objects(create_cluster, shunt):
    source = create_cluster([], PARENT_CHILD_NAMESPACES, shard_count=2)
    target = create_cluster([], PARENT_CHILD_NAMESPACES, shard_count=2)
    source.execute_on_all(*SCHEMA_DDL)
    for shard, key in enumerate([1, 100]):
        source.execute(
            shard,
            f"INSERT INTO `par``ent` VALUES ({key}, 0)",
            f"INSERT INTO child VALUES ({60 + shard}, {key}, NULL, 5)",
        )
    # Inserts enough rows that the restore defers building secondary indexes until after the load.
    source.execute(
        0,
        "INSERT INTO `par``ent` WITH RECURSIVE n AS (SELECT 1 i UNION SELECT i + 1"
        " FROM n WHERE i < 150) SELECT 1000 * a.i + b.i, b.i FROM n a, n b",
    )
    dump_path = run_dump(shunt, source)
    for flags in [], ["--replace"]:
        run_restore(shunt, target, dump_path, *flags)
        assert read_cluster_contents(target) == read_cluster_contents(source)
        assert read_schema_objects(target, 1) == read_schema_objects(source, 1)
        target.execute(1, "INSERT INTO child (id) VALUES (100)")
        assert target.execute(1, "SELECT what FROM log") == [("1st",), ("2nd 😀",)] * 2
        assert target.execute(1, "DELETE FROM `par``ent`", "SELECT * FROM a") == []

    with override_global_variable(target, "log_bin_trust_function_creators", 0):
        assert (
            "--only-tables"
            in run_restore(shunt, target, dump_path, "--replace", expected_exit_code=2).stderr
        )
    assert list_tables(target, 0) == list_tables(source, 0)


def test_restore_fails_when_foreign_key_would_be_violated(create_cluster, shunt):
    source = create_cluster(SCHEMA_DDL[:2], PARENT_CHILD_NAMESPACES, shard_count=2)
    source.execute(0, "INSERT INTO `par``ent` VALUES (1, 0)", "INSERT INTO child (id) VALUES (1)")
    conflicting_namespaces = (
        build_namespaces("child", keys="[{shard_id: 1, values: [1]}]")
        + build_namespaces('"par`ent"')[12:]
    )
    target = create_cluster([], conflicting_namespaces, shard_count=2)
    assert (
        "has no parent row (1)"
        in run_restore(shunt, target, run_dump(shunt, source), expected_exit_code=1).stderr
    )
    shunt("jobs", "abort", 1)
    assert read_cluster_contents(target) == [{}, {}]
    dump_path = run_dump(shunt, source, "--skip", "child")
    assert (
        "foreign key"
        in run_restore(shunt, source, dump_path, "--replace", expected_exit_code=2).stderr
    )


@pytest.mark.parametrize("local_infile", [1, 0])
def test_restore_fails_when_merged_shards_have_duplicate_unique_key(
    create_cluster, shunt, local_infile
):
    source = create_cluster(
        ["CREATE TABLE t (id INT, n INT UNIQUE)"], build_namespaces("t"), shard_count=2
    )
    source.execute(0, "INSERT INTO t VALUES (1, 5)")
    source.execute(1, "INSERT INTO t VALUES (100, 5)")
    target = create_cluster([], "namespaces: []\n", shard_count=1)
    with override_global_variable(target, "local_infile", local_infile):
        assert (
            "Duplicate entry '5'"
            in run_restore(shunt, target, run_dump(shunt, source), expected_exit_code=1).stderr
        )
    assert "t" not in list_tables(target, 0)


def test_dump_without_trigger_privilege_requires_only_tables_flag(create_cluster, shunt):
    source = create_cluster([], build_namespaces("t"), shard_count=2)
    source.execute(1, f"REVOKE TRIGGER ON {source.database}.* FROM {USER}@'127.0.0.1'")
    assert "privilege TRIGGER" in run_dump(shunt, source, expected_exit_code=2)
    run_dump(shunt, source, "--only-tables")


def test_restore_without_trigger_privilege_rejects_table_replacement(create_cluster, shunt):
    cluster = create_cluster(["CREATE TABLE t (id INT)"], build_namespaces("t"), shard_count=2)
    dump_path = run_dump(shunt, cluster)
    cluster.execute(1, f"REVOKE TRIGGER ON {cluster.database}.* FROM {USER}@'127.0.0.1'")
    assert (
        "privilege TRIGGER"
        in run_restore(shunt, cluster, dump_path, "--replace", expected_exit_code=2).stderr
    )
    cluster.execute_on_all("DROP TABLE t")
    run_restore(shunt, cluster, dump_path)


def test_restore_reports_view_name_when_view_creation_fails(create_cluster, shunt):
    source = create_cluster(
        ["CREATE TABLE t (id INT)", "CREATE VIEW v AS SELECT id FROM t"],
        build_namespaces("t"),
        shard_count=2,
    )
    dump_path = run_dump(shunt, source, "--mode", "local_only")
    target = create_cluster([], build_namespaces("t"), shard_count=2)
    assert "--own-definer" in run_restore(shunt, target, dump_path, expected_exit_code=2).stderr
    assert (
        "view v was not created"
        in run_restore(shunt, target, dump_path, "--own-definer", expected_exit_code=3).stderr
    )


def test_dump_mode_selects_tables_and_shards(create_cluster, shunt):
    source = create_populated_cluster(create_cluster)
    source_contents, full_dump_path = read_cluster_contents(source), run_dump(shunt, source)
    local_contents = [{"notes": shard_contents["notes"]} for shard_contents in source_contents]
    sharded_contents = [
        {
            table_name: shard_contents[table_name]
            for table_name in shard_contents
            if table_name != "notes"
        }
        for shard_contents in source_contents
    ]
    for flags, expected_contents in [
        (["--mode", "sharded_only"], sharded_contents),
        (["--mode", "full_node", "--this-shard", 1], [{}, source_contents[1], {}]),
        (["--dump-mode", "local_only", "--this-shard", 2], [{}, {}, local_contents[2]]),
    ]:
        for dump_path, restore_flags in (run_dump(shunt, source, *flags), []), (
            full_dump_path,
            flags,
        ):
            target = create_cluster([])
            run_restore(shunt, target, dump_path, *restore_flags)
            assert read_cluster_contents(target) == expected_contents

    single_shard_dump_path = run_dump(shunt, source, "--mode", "full_node", "--this-shard", 1)
    assert (
        "does not contain the data"
        in run_restore(
            shunt, source, single_shard_dump_path, "--mode", "sharded_only", expected_exit_code=2
        ).stderr
    )
    assert (
        "writes only shard 2"
        in run_restore(
            shunt,
            source,
            single_shard_dump_path,
            "--this-shard",
            2,
            "--replace",
            expected_exit_code=2,
        ).stderr
    )
    source.execute_on_all("UPDATE plans SET name = 'paid'")
    assert (
        "different rows on shard 0"
        in run_restore(
            shunt, source, single_shard_dump_path, "--replace", expected_exit_code=2
        ).stderr
    )
    two_shard_target = create_cluster([], ALTERNATE_NAMESPACES, shard_count=2)
    assert (
        "rows on shard 2"
        in run_restore(shunt, two_shard_target, full_dump_path, expected_exit_code=2).stderr
    )


def test_restore_of_unsharded_dump_distributes_rows_across_shards(create_cluster, shunt):
    source = create_cluster(TABLE_DDL, "namespaces: []\n", shard_count=1)
    source.execute(
        0,
        "INSERT INTO users (id) VALUES (1), (7), (200)",
        "INSERT INTO plans VALUES ()",
        "INSERT INTO notes VALUES ()",
    )
    target = create_cluster([])
    run_restore(shunt, target, run_dump(shunt, source))
    assert target.fetch_column_by_shard("SELECT id FROM users") == [[1], [7], [200]]
    assert target.fetch_column_by_shard("SELECT id FROM plans") == [[1], [1], [1]]
    assert target.fetch_column_by_shard("SELECT id FROM notes") == [[1], [], []]


def test_restore_rejects_truncated_or_corrupt_file_before_first_write(create_cluster, shunt):
    dump_path = run_dump(shunt, create_populated_cluster(create_cluster))
    dump_bytes, rng = dump_path.read_bytes(), random.Random(1)
    target = create_cluster([])
    proxy = target.start_proxy(0)
    for truncated_size in 0, 5, 40, len(dump_bytes) // 2, len(dump_bytes) - 1:
        dump_path.write_bytes(dump_bytes[:truncated_size])
        assert "truncated" in run_restore(shunt, target, dump_path, expected_exit_code=2).stderr
    for offset in 16, 28, 40, len(dump_bytes) - 12, *rng.sample(range(16, len(dump_bytes) - 8), 4):
        dump_path.write_bytes(
            dump_bytes[:offset] + bytes([dump_bytes[offset] ^ 4]) + dump_bytes[offset + 1 :]
        )
        assert "is corrupt" in run_restore(shunt, target, dump_path, expected_exit_code=2).stderr
    dump_path.write_bytes(dump_bytes[:12] + b"\2" + dump_bytes[13:])
    assert "upgrade shunt" in run_restore(shunt, target, dump_path, expected_exit_code=2).stderr
    assert (
        "is not a dump file"
        in run_restore(shunt, target, target.write_map(), expected_exit_code=2).stderr
    )
    assert not [
        sql for sql in proxy.statements if not sql.startswith(("SELECT", "SET", "SHOW", "DO"))
    ]


def test_dump_file_has_mode_0600_and_contains_no_password(create_cluster, shunt):
    source = create_populated_cluster(create_cluster)
    source.execute(0, "CREATE TABLE _shunt_own (n INT)")
    dump_path = run_dump(shunt, source)
    dump_bytes = dump_path.read_bytes()
    compressed_manifest = dump_bytes[int.from_bytes(dump_bytes[-16:-8], "little") + 20 : -20]
    manifest = subprocess.run(
        ["zstd", "-d"], input=compressed_manifest, check=True, capture_output=True
    ).stdout
    assert b"CREATE TABLE `users`" in manifest and b"_shunt_" not in manifest
    assert PASSWORD.encode() not in manifest and stat.S_IMODE(dump_path.stat().st_mode) == 0o600
    assert (
        "exists"
        in shunt("shards", "dump", source.write_map(), dump_path, expected_exit_code=2).stderr
    )
    assert dump_path.read_bytes() == dump_bytes


def test_restore_overwrites_existing_objects_only_with_replace_flag(create_cluster, shunt):
    source, target = create_populated_cluster(create_cluster), create_cluster()
    dump_path = run_dump(shunt, source)
    target.execute(
        2,
        "INSERT INTO stores VALUES ('London', 1)",
        "ALTER TABLE notes ADD n INT",
        "CREATE TRIGGER mine BEFORE INSERT ON users FOR EACH ROW SET @n = 1",
    )
    old_contents = read_cluster_contents(target)
    replaced_objects = "the definition of notes", "the rows of stores", "the trigger mine"
    error_output = run_restore(shunt, target, dump_path, expected_exit_code=2).stderr
    assert (
        all(description in error_output for description in replaced_objects)
        and read_cluster_contents(target) == old_contents
    )
    plan = shunt("shards", "restore", target.write_map(), dump_path, "--replace", "--json").json
    assert plan["replaces"] == {description: [2] for description in replaced_objects}
    run_restore(shunt, target, dump_path, "--replace")
    assert read_cluster_contents(target) == read_cluster_contents(source)


def test_restore_rejects_map_incompatible_with_dump(create_cluster, shunt):
    dump_path = run_dump(shunt, create_populated_cluster(create_cluster))
    for old_text, new_text, expected_error in [
        ("index: city", "index: town", "no non-generated column town"),
        ("namespace: stores", "namespace: shops", "but is not in the shard map"),
        ('"7"', "moscow", "are equal under collation"),
    ]:
        target = create_cluster([], NAMESPACES.replace(old_text, new_text))
        assert expected_error in run_restore(shunt, target, dump_path, expected_exit_code=2).stderr
        assert read_cluster_contents(target) == [{}] * 3


@pytest.mark.parametrize(
    "setup_sql, expected_error",
    [
        (["CREATE TABLE odd (n INT) ENGINE = MyISAM"], "MyISAM"),
        (["CREATE TABLE odd (n INT) WITH SYSTEM VERSIONING"], "system versioned"),
        (["CREATE SEQUENCE odd"], "sequence"),
        (["CREATE PROCEDURE odd() DO 0"], "is not permitted to read"),
    ],
)
def test_dump_rejects_unsupported_object_unless_skipped(
    create_cluster, shunt, setup_sql, expected_error
):
    source = create_cluster([], build_namespaces("t"), shard_count=2)
    source.execute(1, *setup_sql)
    error_output = run_dump(shunt, source, expected_exit_code=2)
    assert (
        expected_error in error_output
        and "--skip odd" in error_output
        and not list(source.directory.glob("*.dump*"))
    )
    run_dump(shunt, source, "--skip", "odd")


@on_both_flavors
def test_dump_rejects_enum_value_not_representable_in_ddl(create_cluster, shunt):
    source = create_cluster(
        ["CREATE TABLE t (id INT, e ENUM('why?', '😀'))"], build_namespaces("t"), shard_count=2
    )
    source.execute(0, "INSERT INTO t VALUES (1, 1)")
    run_dump(shunt, source)
    source.execute(0, "INSERT INTO t VALUES (2, 2)")
    assert source.execute(0, "SELECT e FROM t") == [("why?",), ("😀",)]
    assert "--skip t" in run_dump(shunt, source, expected_exit_code=2)
