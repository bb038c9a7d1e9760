"""A sharded database that is private to one test, and fault injection helpers for it."""

import contextlib
import itertools
import os
import signal

import pymysql
import pytest

from lab.mysql import MariaDb
from lab.mysql_proxy import MySqlProxy
from lab.process import run_servers, wait_until
from lab.shards import PASSWORD, USER, Router, create_database, build_shards_yaml

ER_NOT_SUPPORTED_YET, ER_CONNECT_TO_FOREIGN_DATA_SOURCE = 1235, 1429

NAMESPACES = """\
namespaces:
  - namespace: users
    index: id
    default_shard: 0
    keys: &by_user
      - {shard_id: 1, values: [[100, 199], 7]}
      - {shard_id: 2, values: [[200, 299]]}
  - namespace: orders
    index: user_id
    default_shard: 0
    keys: *by_user
  - namespace: stores
    index: city
    default_shard: 0
    keys:
      - {shard_id: 1, values: [Moscow, Zürich]}
      - {shard_id: 2, values: [London, "7"]}
shared: [plans]
"""
TABLE_DDL = [
    "CREATE TABLE users (id INT PRIMARY KEY, name VARCHAR(20), plan INT, FULLTEXT (name))",
    "CREATE TABLE orders (id INT AUTO_INCREMENT PRIMARY KEY, user_id INT, total DECIMAL(8, 2),"
    " body LONGBLOB, KEY (user_id))",
    "CREATE TABLE stores (city VARCHAR(10), id INT)",
    "CREATE TABLE plans (id INT AUTO_INCREMENT PRIMARY KEY, name VARCHAR(20) UNIQUE,"
    " made DATETIME(6) DEFAULT CURRENT_TIMESTAMP(6))",
    "CREATE TABLE notes (id INT AUTO_INCREMENT PRIMARY KEY, user_id INT, note VARCHAR(20))",
]
USER_ROWS = [(1, "ann"), (100, "bob"), (200, "cid")]  # Row i belongs to shard i.

_database_ids = itertools.count()


@contextlib.contextmanager
def expect_mysql_error(error_code, message_part=""):
    with pytest.raises(pymysql.MySQLError) as error_info:
        yield
    assert (
        error_info.value.args[0] == error_code and message_part in error_info.value.args[1]
    ), error_info.value


def mark_thorough(*values):
    return pytest.param(*values, marks=pytest.mark.thorough)


def make_kill_action(process, fault):
    """Returns a failpoint action that kills `process` and sets the statement's `fault` flag."""

    def kill_and_inject_fault(statement):
        process.kill()
        setattr(statement, fault, True)

    return kill_and_inject_fault


@contextlib.contextmanager
def suspend_process(pid):
    os.kill(pid, signal.SIGSTOP)
    os.waitpid(pid, os.WUNTRACED)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


@contextlib.contextmanager
def run_replica(cluster, shard, table_ddl=TABLE_DDL, semi_sync=False):
    """Runs a read-only replica of `shard`. The shard must not contain any rows yet."""
    primary = cluster.servers[shard]
    server = MariaDb(
        cluster.directory / "replica",
        "--read-only",
        "--log-bin-trust-function-creators",
        time_zone="Europe/Berlin",
    )
    with run_servers(server):
        create_database(server, cluster.database)
        server.connect(cluster.database)(
            *table_ddl, f"SET GLOBAL rpl_semi_sync_slave_enabled = {semi_sync}"
        )
        binlog_name = primary.connect()("FLUSH LOGS", "SHOW BINARY LOGS")[-1][0]
        if semi_sync:
            cluster.execute(
                shard,
                "SET GLOBAL rpl_semi_sync_master_enabled = 1,"
                " rpl_semi_sync_master_wait_point = AFTER_SYNC,"
                " rpl_semi_sync_master_timeout = 600000",
            )
        server.connect()(
            f"CHANGE MASTER TO MASTER_HOST = '127.0.0.1', MASTER_PORT = {primary.port},"
            f" MASTER_USER = 'root', MASTER_LOG_FILE = '{binlog_name}', MASTER_LOG_POS = 4",
            "START SLAVE",
        )
        wait_until(lambda: cluster.execute(shard, "SHOW SLAVE HOSTS"), "the replica to connect")
        try:
            yield server
        finally:
            if semi_sync:
                # A semi-synchronous primary would block waiting for the stopped replica.
                primary.kill()


class Cluster:
    def __init__(self, servers, directory, table_ddl=TABLE_DDL, namespaces=NAMESPACES):
        self.servers, self.directory, self.namespaces = servers, directory, namespaces
        self.database = f"shop{next(_database_ids)}"
        self.nodes = {i: [(server.port, self.database)] for i, server in enumerate(servers)}
        self.map_settings = "reconnect_timeout_msec: 1000\n"
        self.routers = []
        self._exit_stack = contextlib.ExitStack()
        for shard, server in enumerate(servers):
            create_database(server, self.database)
            self.execute(shard, "DO 0", *table_ddl)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for router in self.routers:
            router.kill()
        self._exit_stack.close()
        for server in self.servers:
            server.start()
        for router in self.routers:
            assert "internal error" not in router.log and PASSWORD not in router.log

    def execute(self, shard, *statements):
        """Runs `statements` on `shard` as root, bypassing the routers."""
        with self.servers[shard].connect(self.database) as client:
            return client(*statements)

    def execute_on_all(self, *statements):
        return [self.execute(shard, *statements) for shard in range(len(self.servers))]

    def fetch_column_by_shard(self, query):
        """Returns the values of the first column of `query`, as one list per shard."""
        return [[row[0] for row in rows] for rows in self.execute_on_all(query)]

    def fetch_all_rows(self, query):
        """Returns the rows of `query` from all shards, concatenated."""
        return sum(self.execute_on_all(query), [])

    def list_reshard_artifacts(self):
        """Returns the tables, triggers and metadata rows that exist only during a reshard."""
        object_names = [
            row[0]
            for row in self.fetch_all_rows("SHOW TABLES") + self.fetch_all_rows("SHOW TRIGGERS")
        ]
        return [
            name
            for name in object_names
            if name.startswith(("_shunt_log", "_shunt_fence", "_shunt_capture"))
        ] + self.fetch_all_rows("""SELECT 1 FROM _shunt_shards WHERE state LIKE '%"move":%'""")

    def write_new_map(self, namespaces):
        self.namespaces = namespaces
        return self.write_map("new.conf")

    def reset_rows(self):
        for shard, (user_id, name) in enumerate(USER_ROWS):
            self.execute(
                shard,
                *(
                    f"DELETE FROM {table}"
                    for table in ("users", "orders", "stores", "plans", "notes")
                ),
                f"INSERT INTO users VALUES ({user_id}, '{name}', 1)",
                f"INSERT INTO orders (user_id, total) VALUES ({user_id}, {shard + 1}.50)",
                "INSERT INTO plans VALUES (1, 'free', '2020-01-01')",
                f"INSERT INTO notes VALUES (1, {user_id}, 'of shard {shard}')",
            )

    def write_map(self, file_name="sharding.conf"):
        path = self.directory / file_name
        path.write_text(
            "version: 1\n" + self.namespaces + build_shards_yaml(self.nodes) + self.map_settings
        )
        return path

    def create_router(self, *options, map_file=None):
        self.routers.append(
            Router(
                self.directory / f"router{len(self.routers)}",
                map_file or self.write_map(),
                *options,
            )
        )
        return self.routers[-1]

    def start_router(self, *options, map_file=None):
        router = self.create_router(*options, map_file=map_file)
        router.start()
        return router

    @property
    def router(self):
        return self.routers[0]

    def connect(self, **options):
        return pymysql.connect(
            **{
                "host": "127.0.0.1",
                "port": self.router.port,
                "user": USER,
                "password": PASSWORD,
                "read_timeout": 60,
                **options,
            }
        )

    def start_proxy(self, shard):
        """Starts a proxy for `shard`. Map files written after this call use the proxy's port."""
        proxy = MySqlProxy(self.servers[shard].port)
        self._exit_stack.callback(proxy.close)
        self.nodes[shard] = [(proxy.port, self.database)]
        return proxy
