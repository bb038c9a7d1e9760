"""Compares the router's results with those of an unsharded reference database."""

import os
import unicodedata

import pymysql
import pytest

from lab.shards import create_database
from . import generator, node
from .cluster import Cluster, mark_thorough

pytestmark = pytest.mark.xdist_group("shards-differential")


def normalize_text(value):
    if not isinstance(value, str):
        return value
    decomposed_text = unicodedata.normalize("NFD", value.casefold())
    return "".join(
        character for character in decomposed_text if not unicodedata.combining(character)
    ).rstrip(" ")


def normalize_rows(statement, rows):
    rows = [
        [
            normalize_text(value) if column_index in statement.collated_columns else value
            for column_index, value in enumerate(row)
        ]
        for row in rows
    ]
    return rows if statement.is_ordered else sorted(rows, key=repr)


def execute_statement(connection, statement):
    """Returns (row count, column names, unconverted rows), or (code, message) on an error."""
    with connection.cursor() as cursor:
        try:
            row_count = cursor.execute(statement.sql)
        except pymysql.MySQLError as error:
            return error.args
        return (
            row_count,
            [column[0] for column in cursor.description or []],
            normalize_rows(statement, cursor.fetchall()),
        )


def format_difference(statement, actual, expected):
    start_offset = max(0, len(os.path.commonprefix([str(actual), str(expected)])) - 100)
    return "\n   ".join(
        [statement.marked_sql, str(actual)[start_offset:][:300], str(expected)[start_offset:][:300]]
    )


class DifferentialHarness:
    def __init__(self, cluster, table_ddl, seed):
        server, self.reference_database = cluster.servers[0], cluster.database + "_whole"
        create_database(server, self.reference_database)
        cluster.start_router()
        self.connection_options = [
            {"port": cluster.router.port, "database": cluster.database},
            {"port": server.port, "database": self.reference_database},
        ]
        self.connections = [
            cluster.connect(**options, autocommit=True, conv={bool: int}, charset="utf8mb4")
            for options in self.connection_options
        ]
        self.statement_generator = generator.StatementGenerator(seed)
        for sql in table_ddl:
            self.connections[1].query(sql)
        self.execute_on_both(*self.statement_generator.generate_setup_sql())

    def execute_on_both(self, *statements):
        for sql in statements:
            for connection in self.connections:
                connection.query(sql)


@pytest.fixture
def harness(request, tmp_path):
    servers_fixture, seed = request.param
    table_ddl = generator.build_table_ddl(servers_fixture == "mariadb_servers")
    with Cluster(
        request.getfixturevalue(servers_fixture), tmp_path, table_ddl, generator.NAMESPACES
    ) as cluster:
        harness = DifferentialHarness(cluster, table_ddl, seed)
        # On MySQL, the sort order within the repeated DST hour depends on the query plan.
        if servers_fixture == "mariadb_servers":
            harness.execute_on_both("SET time_zone = 'SYSTEM'")
        yield harness
        assert all(
            row_count > 10
            for [row_count] in cluster.fetch_column_by_shard("SELECT COUNT(*) FROM people")
        )


@pytest.mark.parametrize(
    "harness, statement_count, sql_mode",
    [
        (("mariadb_servers", 1), 10_000, None),
        mark_thorough(("mariadb_servers", 2), 20_000, None),
        mark_thorough(("mariadb_servers", 3), 10_000, "ONLY_FULL_GROUP_BY"),
        mark_thorough(("mysql_servers", 4), 10_000, None),
        mark_thorough(("mysql_servers", 5), 10_000, ""),
    ],
    indirect=["harness"],
)
def test_generated_statements_match_reference_server(harness, statement_count, sql_mode):
    if sql_mode is not None:
        harness.execute_on_both(f"SET sql_mode = '{sql_mode}'")
    differences, nonempty_result_count = [], 0
    for _ in range(statement_count):
        statement = harness.statement_generator.generate_statement()
        actual, expected = (
            execute_statement(connection, statement) for connection in harness.connections
        )
        nonempty_result_count += len(expected) == 3 and bool(expected[2])
        # If the reference server rejects a statement, the router's error may differ. MariaDB's
        # ONLY_FULL_GROUP_BY also rejects some valid statements at execution time (error 1055).
        if actual != expected and not (
            len(expected) == 2 and (len(actual) == 2 or expected[0] == 1055)
        ):
            differences.append(format_difference(statement, actual, expected))
    assert not differences, "\n".join(sorted(differences, key=len)[:20])
    assert nonempty_result_count > statement_count * 0.6


@pytest.mark.parametrize(
    "harness, statement_count",
    [(("mariadb_servers", 6), 1500), mark_thorough(("mysql_servers", 7), 3000)],
    indirect=["harness"],
)
def test_prepared_statements_match_reference_server(harness, statement_count):
    statements = [harness.statement_generator.generate_statement() for _ in range(statement_count)]
    with harness.connections[0].cursor() as cursor:
        cursor.execute("SELECT @@time_zone")
        time_zone_step = {"sql": "SET time_zone = ?", "values": cursor.fetchone(), "text": True}
    actual_results, expected_results = (
        node.execute_steps(
            options, [time_zone_step, *(statement.to_prepared() for statement in statements)]
        )[1:]
        for options in harness.connection_options
    )
    differences = [
        format_difference(statement, actual, expected)
        for statement, actual, expected in zip(
            statements, actual_results, expected_results, strict=True
        )
        if normalize_rows(statement, actual.get("rows", []))
        != normalize_rows(statement, expected.get("rows", []))
        or ("error" in actual, actual.get("affected"))
        != ("error" in expected, expected.get("affected"))
    ]
    assert not differences, "\n".join(sorted(differences, key=len)[:20])
    assert sum(bool(result.get("rows")) for result in expected_results) > statement_count * 0.6
