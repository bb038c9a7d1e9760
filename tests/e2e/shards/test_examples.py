"""Runs the `shunt shards` example commands from the help text and the documentation."""

import pytest

from lab.process import is_port_open, allocate_port, wait_until
from doc_commands import find_examples, build_local_arguments

pytestmark = pytest.mark.xdist_group("shards")


def test_serve_check_and_apply_examples_succeed(cluster, shunt, monkeypatch):
    monkeypatch.chdir(cluster.directory)
    cluster.reset_rows()
    cluster.write_map()
    for command_line in find_examples("shards", "serve"):
        port = allocate_port()
        shunt_process = shunt.start(
            *build_local_arguments(
                command_line, {r":(?!3307)\d+": f":{allocate_port()}", r":3307": f":{port}"}
            )
        )
        wait_until(
            lambda: is_port_open(port) or shunt_process.process.poll() is not None,
            "the router to listen or exit",
        )
        shunt_process.interrupt()
        shunt_process.assert_exit_code(0)
    cluster.namespaces = cluster.namespaces.replace("[[200, 299]]", "[[200, 399]]")
    for command_line in find_examples("shards", "check"):
        shunt(*build_local_arguments(command_line, {}))
    cluster.write_map("new.conf")
    for command_line in find_examples("shards", "apply"):
        shunt(*build_local_arguments(command_line, {}))


def test_dump_and_restore_examples_succeed(cluster, shunt, monkeypatch):
    monkeypatch.chdir(cluster.directory)
    cluster.reset_rows()
    for file_name in "sharding.conf", "other.conf":
        cluster.write_map(file_name)
    for command_line in find_examples("shards", "dump"):
        shunt(*build_local_arguments(command_line, {}))
    for command_line in find_examples("shards", "restore"):
        cluster.execute_on_all("DROP TABLE IF EXISTS users, orders, stores, plans, notes")
        shunt(*build_local_arguments(command_line, {}))
        if "--execute" in command_line:
            assert cluster.fetch_column_by_shard("SELECT id FROM users") == [[1], [100], [200]]
