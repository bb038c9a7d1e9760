"""Shared helpers for the dump and restore tests."""

import contextlib

import pytest

from lab.shards import USER
from .cluster import Cluster

APP_DEFINER = f"DEFINER = {USER}@'127.0.0.1'"


@pytest.fixture
def create_cluster(request, tmp_path):
    """A Cluster factory. It uses MariaDB unless `request.param` names another server fixture."""
    servers = request.getfixturevalue(getattr(request, "param", "mariadb_servers"))
    with contextlib.ExitStack() as exit_stack:

        def create_test_cluster(*arguments, shard_count=3, **options):
            directory = tmp_path / f"cluster{len(list(tmp_path.iterdir()))}"
            directory.mkdir()
            return exit_stack.enter_context(
                Cluster(servers[:shard_count], directory, *arguments, **options)
            )

        yield create_test_cluster


@contextlib.contextmanager
def override_global_variable(cluster, variable_name, value):
    old_value = cluster.execute(0, f"SELECT @@{variable_name}")[0][0]
    cluster.execute_on_all(f"SET GLOBAL {variable_name} = {value}")
    try:
        yield
    finally:
        cluster.execute_on_all(f"SET GLOBAL {variable_name} = {old_value}")


def run_dump(shunt, cluster, *flags, expected_exit_code=0):
    dump_path = cluster.directory / f"{len(shunt.processes)}.dump"
    process = shunt(
        "shards",
        "dump",
        cluster.write_map(),
        dump_path,
        *flags,
        expected_exit_code=expected_exit_code,
    )
    return dump_path if expected_exit_code == 0 else process.stderr


def start_restore(shunt, cluster, dump_path, *flags):
    return shunt.start("shards", "restore", cluster.write_map(), dump_path, "--execute", *flags)


def run_restore(shunt, cluster, dump_path, *flags, expected_exit_code=0):
    return start_restore(shunt, cluster, dump_path, *flags).assert_exit_code(expected_exit_code)


def list_tables(cluster, shard):
    """Returns the table names on `shard`, excluding views and the active map's metadata tables."""
    return {
        table_name
        for table_name, table_type in cluster.execute(shard, "SHOW FULL TABLES")
        if table_type != "VIEW"
        and (not table_name.startswith("_shunt_") or table_name.startswith("_shunt_re"))
    }


def read_shard_contents(cluster, shard):
    """Returns a dict from each table name on `shard` to the table's DDL and sorted rows."""
    with cluster.servers[shard].connect(cluster.database) as client:
        return {
            table_name: (
                client(f"SHOW CREATE TABLE `{escaped_name}`")[0][1],
                sorted(client(f"SELECT * FROM `{escaped_name}`"), key=repr),
            )
            for table_name in list_tables(cluster, shard)
            for escaped_name in [table_name.replace("`", "``")]
        }


def read_cluster_contents(cluster):
    return [read_shard_contents(cluster, shard) for shard in range(len(cluster.servers))]
