"""A temporary database on a real server, with helpers that run shunt against it."""

import itertools
from collections import Counter

from lab.mysql import Client
from lab.process import wait_until

INCREMENT_SQL = "UPDATE t SET n = n + 1"

_database_ids = itertools.count()


class Database:
    def __init__(self, server, shunt):
        self.server, self.shunt = server, shunt
        self.name = f"shunt_test_{next(_database_ids)}"
        self.port, self.user_name = server.port, "root"
        self.flags = []
        self.execute_sql = server.connect()
        self.execute_sql(f"CREATE DATABASE {self.name}", f"USE {self.name}")

    @property
    def url(self):
        host = getattr(self.server, "host", "127.0.0.1")
        return f"mysql://{self.user_name}@{host}:{self.port}/{self.name}"

    def connect(self) -> Client:
        return self.server.connect(self.name)

    def reconnect(self):
        self.execute_sql = self.connect()

    def drop_database(self):
        for shunt_process in self.shunt.processes:
            shunt_process.kill()
        self.execute_sql.close()
        with self.server.connect() as connection:
            connection(f"DROP DATABASE {self.name}")

    def create_counter_table(self, row_count, table="t", table_options=""):
        """Creates `table` with ids 1 to `row_count` and exact statistics.

        Column `n` is 0, and column `at` increases by one minute per row.
        """
        self.execute_sql(
            f"CREATE TABLE {table} (id BIGINT PRIMARY KEY, n INT NOT NULL DEFAULT 0,"
            f" at DATETIME, KEY (at)) STATS_AUTO_RECALC = 0 STATS_SAMPLE_PAGES = 1000"
            f" {table_options}",
            f"INSERT INTO {table} (id, at) SELECT i, TIMESTAMP '2024-01-01 00:00:00'"
            f" + INTERVAL i MINUTE FROM {build_sequence_sql(row_count)}",
            f"ANALYZE TABLE {table}",
        )

    def count_by_value(self, column="n", table="t"):
        return dict(self.execute_sql(f"SELECT {column}, COUNT(*) FROM {table} GROUP BY 1"))

    def count_rows(self, table="t", where="TRUE"):
        return self.execute_sql.query_scalar(f"SELECT COUNT(*) FROM {table} WHERE {where}")

    def fetch_rows(self, table="t"):
        return Counter(self.execute_sql(f"SELECT * FROM {table}"))

    def list_tables(self):
        return {name for name, in self.execute_sql("SHOW TABLES")}

    def start_dml(self, statement, *flags):
        return self.shunt.start("dml", self.url, statement, "--execute", *self.flags, *flags)

    def run_dml(self, statement, *flags, expected_exit_code=0):
        return self.start_dml(statement, *flags).assert_exit_code(expected_exit_code)

    def plan_dml(self, statement, *flags):
        return self.shunt("dml", self.url, statement, "--json", *self.flags, *flags).json

    def assert_rejected(self, statement, *flags):
        """Asserts that execution and dry run exit with code 2 and create no tables.

        Returns the error message, which must be the same for both.
        """
        original_tables = self.list_tables()
        error_message = self.run_dml(statement, *flags, expected_exit_code=2).stderr
        assert (
            self.shunt("dml", self.url, statement, *self.flags, *flags, expected_exit_code=2).stderr
            == error_message
        )
        assert self.list_tables() == original_tables
        return error_message

    def assert_matches_single_statement(self, statement, *flags, table="t"):
        """Asserts that chunked execution has the same result as a single `statement`.

        The expected rows come from executing `statement` on `table` and rolling it back.
        Returns shunt's JSON result.
        """
        self.execute_sql("BEGIN", statement)
        expected_rows = self.fetch_rows(table)
        self.execute_sql("ROLLBACK")
        result = self.run_dml(statement, "--json", *flags).json
        assert self.fetch_rows(table) == expected_rows, (statement, flags)
        return result

    def wait_for_progress(self, where="n > 0", min_row_count=1):
        wait_until(
            lambda: self.count_rows(where=where) >= min_row_count,
            f"at least {min_row_count} rows to match {where}",
        )

    def use_restricted_account(self, *grants):
        """Makes shunt connect as a new user that has only `grants`, such as "SELECT ON t"."""
        self.user_name = self.name
        self.execute_sql(
            f"CREATE USER {self.user_name}@'127.0.0.1'",
            *[f"GRANT {grant} TO {self.user_name}@'127.0.0.1'" for grant in grants],
        )


def build_sequence_sql(row_count):
    """Returns portable SQL for a derived table with column `i` from 1 to `row_count`."""
    digits_sql = "(" + " UNION ALL ".join(f"SELECT {digit} AS d" for digit in range(10)) + ")"
    exponents = range(len(str(row_count - 1)))
    sum_sql = " + ".join(f"d{exponent}.d * {10 ** exponent}" for exponent in exponents)
    from_clause = ", ".join(f"{digits_sql} d{exponent}" for exponent in exponents)
    return (
        f"(SELECT 1 + {sum_sql} AS i FROM {from_clause} WHERE {sum_sql} < {row_count}) AS numbers"
    )


def make_fault(**attributes):
    """Returns a failpoint action that sets `attributes` on the intercepted Statement.

    For example: make_fault(drop_response=True).
    """
    return lambda statement: vars(statement).update(attributes)
