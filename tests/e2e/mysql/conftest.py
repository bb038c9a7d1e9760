import os
from dataclasses import dataclass
from urllib.parse import urlsplit

import pytest

from lab.mysql import Client, MariaDb, MySql, find_mysqld
from lab.mysql_proxy import MySqlProxy
from lab.process import run_servers
from lab.tidb import ROW_ID_COLUMN, FakeTiDb
from .database import Database

SERVER_TIME_ZONE = "Europe/Berlin"  # Has daylight saving time, so some local times are ambiguous.


@pytest.fixture(scope="session")
def mariadb(tmp_path_factory):
    server = MariaDb(tmp_path_factory.mktemp("mariadb") / "server", time_zone=SERVER_TIME_ZONE)
    with run_servers(server):
        yield server


@pytest.fixture(scope="session")
def mysql(tmp_path_factory):
    mysqld_path = find_mysqld() or pytest.skip("MySQL requires micromamba or SHUNT_LAB_MYSQL")
    server = MySql(
        tmp_path_factory.mktemp("mysql") / "server", mysqld_path, time_zone=SERVER_TIME_ZONE
    )
    with run_servers(server):
        yield server


def create_temporary_database(server, shunt):
    database = Database(server, shunt)
    yield database
    database.drop_database()


@pytest.fixture
def db(mariadb, shunt):
    yield from create_temporary_database(mariadb, shunt)


@pytest.fixture(params=["mariadb", "mysql"])
def any_db(request, shunt):
    yield from create_temporary_database(request.getfixturevalue(request.param), shunt)


@pytest.fixture
def start_server(tmp_path):
    """Returns a function that starts a dedicated server with the given command-line options.

    The server is MySQL if `mysqld_path` is given, and MariaDB otherwise.
    """
    servers = []

    def start_dedicated_server(*options, mysqld_path=None):
        directory = tmp_path / f"server{len(servers)}"
        servers.append(
            MySql(directory, mysqld_path, *options) if mysqld_path else MariaDb(directory, *options)
        )
        servers[-1].start()
        return servers[-1]

    yield start_dedicated_server
    for server in servers:
        server.kill()


@pytest.fixture
def start_proxy():
    """Returns a function that routes shunt's connections to `database` through a new proxy."""
    proxies = []

    def start_database_proxy(database, proxy_class=MySqlProxy):
        proxies.append(proxy_class(database.port))
        database.port = proxies[-1].port
        return proxies[-1]

    yield start_database_proxy
    for proxy in proxies:
        proxy.close()


@pytest.fixture
def fake_tidb(db, start_proxy):
    """A proxy in front of `db` that emulates TiDB."""
    return start_proxy(db, FakeTiDb)


@dataclass
class ExternalServer:
    host: str
    port: int

    def connect(self, database=None):
        return Client(self.port, database, self.host)


@pytest.fixture
def tidb(request, shunt):
    """A Database on the TiDB at SHUNT_LAB_TIDB (host:port, root without a password).

    Uses `fake_tidb` if the variable is unset. Add `row_id_clause` to a CREATE TABLE statement to
    get a row id, and `versioning_clause` to enable snapshot reads.
    """
    if address := os.environ.get("SHUNT_LAB_TIDB"):
        parsed_address = urlsplit("//" + address)
        database = Database(ExternalServer(parsed_address.hostname, parsed_address.port), shunt)
        request.addfinalizer(database.drop_database)
        database.row_id_clause, database.versioning_clause = "", ""
    else:
        request.getfixturevalue("fake_tidb")
        database = request.getfixturevalue("db")
        database.row_id_clause, database.versioning_clause = (
            ", " + ROW_ID_COLUMN,
            "WITH SYSTEM VERSIONING",
        )
    return database
