from concurrent.futures import ThreadPoolExecutor

import pytest

from lab.mysql import MariaDb, MySql, find_mysqld
from .cluster import Cluster

TIME_ZONE = "Europe/Berlin"  # Has daylight saving time, so some local times are ambiguous.
SERVER_OPTIONS = [
    "--max-connections=1200",
    "--innodb-flush-log-at-trx-commit=2",
    "--log-bin-trust-function-creators",
]


def run_three_servers(create_server):
    with ThreadPoolExecutor() as pool:
        servers = list(pool.map(create_server, range(3)))
        try:
            list(pool.map(lambda server: server.start(), servers))
            yield servers
        finally:
            for server in servers:
                server.kill()


@pytest.fixture(scope="session")
def mariadb_servers(tmp_path_factory):
    directory = tmp_path_factory.mktemp("shards")
    yield from run_three_servers(
        lambda shard: MariaDb(directory / f"shard{shard}", *SERVER_OPTIONS, time_zone=TIME_ZONE)
    )


@pytest.fixture(scope="session")
def mysql_servers(tmp_path_factory):
    mysqld_path = find_mysqld() or pytest.skip(
        "mysqld not found: install micromamba or set SHUNT_LAB_MYSQL"
    )
    directory = tmp_path_factory.mktemp("shards")
    yield from run_three_servers(
        lambda shard: MySql(
            directory / f"shard{shard}", mysqld_path, *SERVER_OPTIONS, time_zone=TIME_ZONE
        )
    )


@pytest.fixture
def cluster(mariadb_servers, tmp_path):
    """A cluster of three shards with empty tables and no running router."""
    with Cluster(mariadb_servers, tmp_path) as new_cluster:
        yield new_cluster


@pytest.fixture(
    params=["mariadb_servers", pytest.param("mysql_servers", marks=pytest.mark.thorough)]
)
def any_flavor_cluster(request, tmp_path):
    with Cluster(request.getfixturevalue(request.param), tmp_path) as new_cluster:
        yield new_cluster


@pytest.fixture(scope="module")
def module_cluster(mariadb_servers, tmp_path_factory):
    with Cluster(mariadb_servers, tmp_path_factory.mktemp("module_cluster")) as new_cluster:
        new_cluster.start_router()
        yield new_cluster


@pytest.fixture
def populated_cluster(module_cluster):
    """The module-scoped cluster and its router, with the tables reset to the default rows."""
    module_cluster.reset_rows()
    return module_cluster


@pytest.fixture
def client(populated_cluster):
    with populated_cluster.router.connect() as connection:
        yield connection
