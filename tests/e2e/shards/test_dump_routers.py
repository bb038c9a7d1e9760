"""Tests dump and restore while a router serves clients."""

import contextlib
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pymysql
import pytest

from lab.process import wait_until
from . import dumps
from .cluster import expect_mysql_error, mark_thorough
from .dumps import run_dump, override_global_variable, run_restore

create_cluster = dumps.create_cluster

NAMESPACES = """\
namespaces:
  - namespace: accounts
    index: id
    default_shard: 0
    keys: [{shard_id: 1, values: [[10, 19]]}, {shard_id: 2, values: [[20, 29]]}]
"""
ACCOUNTS_DDL = "CREATE TABLE accounts (id INT PRIMARY KEY, balance INT)"
RETRYABLE_ERROR_CODES = 1205, 1213, 1429, 1614


def create_bank_cluster(create_cluster):
    cluster = create_cluster([ACCOUNTS_DDL], NAMESPACES)
    for shard in range(3):
        cluster.execute(
            shard,
            "INSERT INTO accounts VALUES "
            + ", ".join(f"({10 * shard + i}, 100)" for i in range(10)),
        )
    cluster.start_router()
    return cluster


@contextlib.contextmanager
def run_clients(cluster, client_count, operation):
    """Runs `client_count` threads that each call `operation(client, rng)` in a loop.

    Yields a function that waits for 10 * `client_count` more results and returns all results.
    """
    results, stop_event = [], threading.Event()

    def run_client_loop(seed):
        rng = random.Random(seed)
        with cluster.router.connect() as client:
            while not stop_event.is_set():
                try:
                    results.append(operation(client, rng))
                except pymysql.MySQLError as error:
                    assert error.args[0] in RETRYABLE_ERROR_CODES, error
                    client("ROLLBACK")

    def wait_for_results():
        expected_count = len(results) + 10 * client_count
        wait_until(
            lambda: len(results) >= expected_count or any(future.done() for future in futures),
            "client operations to complete",
        )
        return results

    with ThreadPoolExecutor(client_count) as pool:
        futures = [pool.submit(run_client_loop, seed) for seed in range(client_count)]
        try:
            yield wait_for_results
        finally:
            stop_event.set()
    for future in futures:
        future.result()


def test_dump_during_cross_shard_transfers_preserves_total_balance(create_cluster, shunt):
    def execute_transfer(client, rng):
        payer, payee = (10 * shard + rng.randrange(10) for shard in sorted(rng.sample(range(3), 2)))
        amount = rng.randint(1, 50)
        client(
            "BEGIN",
            f"UPDATE accounts SET balance = balance - {amount} WHERE id = {payer}",
            f"UPDATE accounts SET balance = balance + {amount} WHERE id = {payee}",
            "COMMIT",
        )

    source, dump_paths = create_bank_cluster(create_cluster), []
    with run_clients(source, 4, execute_transfer) as wait_for_results:
        for _ in range(2):
            wait_for_results()
            dump_paths.append(run_dump(shunt, source))
    target, previous_balances = create_cluster([], "namespaces: []\n", shard_count=1), {(100,) * 30}
    for dump_path in dump_paths:
        run_restore(shunt, target, dump_path, "--replace")
        balances = tuple(
            target.fetch_column_by_shard("SELECT balance FROM accounts ORDER BY id")[0]
        )
        assert len(balances) == 30 and sum(balances) == 3000 and balances not in previous_balances
        previous_balances.add(balances)


def test_router_clients_switch_atomically_to_restored_table(create_cluster, shunt):
    source = create_cluster(["CREATE TABLE accounts (balance INT, id INT)"], NAMESPACES)
    for shard in range(3):
        source.execute(shard, f"INSERT INTO accounts VALUES (1, {10 * shard})")
    dump_path, target = run_dump(shunt, source), create_bank_cluster(create_cluster)

    def read_total_balance(client, _):
        total_balance = client("BEGIN", "SELECT SUM(balance) FROM accounts")[0][0]
        client("COMMIT")
        return total_balance

    with run_clients(target, 1, read_total_balance) as wait_for_results:
        wait_for_results()
        run_restore(shunt, target, dump_path, "--replace")
        totals = list(wait_for_results())
    assert set(totals) == {3000, 3} and totals == sorted(totals, reverse=True)
    with target.router.connect() as client:
        client("INSERT INTO accounts VALUES (1, 25)")
    assert target.fetch_column_by_shard("SELECT id FROM accounts") == [[0], [10], [20, 25]]

    target.namespaces = NAMESPACES.replace("29", "39")
    assert (
        "active map"
        in run_restore(shunt, target, dump_path, "--replace", expected_exit_code=2).stderr
    )


def test_read_delayed_across_table_swap_returns_only_restored_rows(create_cluster, shunt):
    cluster = create_cluster([ACCOUNTS_DDL], NAMESPACES)
    metadata_proxy, delayed_proxy = cluster.start_proxy(0), cluster.start_proxy(2)
    for shard in range(3):
        cluster.execute(shard, f"INSERT INTO accounts VALUES ({10 * shard}, 1)")
    dump_path = run_dump(shunt, cluster)
    cluster.execute_on_all("UPDATE accounts SET balance = 100")
    cluster.start_router()
    tables_renamed_event, swap_done_event, futures = threading.Event(), threading.Event(), []

    def start_blocked_read(alias, release_event):
        intercepted_event = threading.Event()
        delayed_proxy.add_failpoint(
            f"^SELECT balance AS {alias}",
            lambda _: intercepted_event.set() or release_event.wait(120),
        )
        futures.append(
            pool.submit(cluster.router.connect(), f"SELECT balance AS {alias} FROM accounts")
        )
        assert intercepted_event.wait(60)

    def start_reads_during_pause(_):
        start_blocked_read("within_lease", swap_done_event)
        start_blocked_read("during_swap", tables_renamed_event)

    metadata_proxy.add_failpoint(
        r"^REPLACE _shunt_holds VALUES \('', '\w+', [1-9]", start_reads_during_pause
    )
    metadata_proxy.add_failpoint(
        "^UPDATE _shunt_restore SET decided", lambda _: tables_renamed_event.set()
    )
    delayed_proxy.add_failpoint(
        "^DROP TABLE IF EXISTS _shunt_replaced", lambda _: swap_done_event.set()
    )
    with ThreadPoolExecutor() as pool:
        try:
            start_blocked_read("before_pause", swap_done_event)
            run_restore(shunt, cluster, dump_path, "--replace")
        finally:
            tables_renamed_event.set(), swap_done_event.set()
        assert [future.result() for future in futures] == [[(1,)] * 3] * 3


def test_read_of_restored_table_fails_when_snapshot_predates_load(create_cluster, shunt):
    cluster = create_cluster([ACCOUNTS_DDL, "CREATE TABLE notes (id INT)"], NAMESPACES)
    metadata_proxy = cluster.start_proxy(0)
    for shard in range(3):
        cluster.execute(shard, f"INSERT INTO accounts VALUES ({10 * shard}, 1)")
    dump_path = run_dump(shunt, cluster, "--skip", "notes")
    cluster.execute_on_all("UPDATE accounts SET balance = 100")
    snapshot_client, notes_client = cluster.start_router().connect(), cluster.router.connect()

    def open_snapshots(_):
        snapshot_client("START TRANSACTION WITH CONSISTENT SNAPSHOT")
        notes_client("BEGIN", "SELECT * FROM notes")

    snapshot_event = metadata_proxy.add_failpoint(
        r"^INSERT _shunt_restore VALUES \([1-9]", open_snapshots
    )
    run_restore(shunt, cluster, dump_path, "--replace")
    assert snapshot_event.is_set() and notes_client("SELECT * FROM notes") == []
    for client in snapshot_client, notes_client:
        with expect_mysql_error(1213, "tables have been restored"):
            client("SELECT balance FROM accounts")
    for client in snapshot_client, notes_client:
        assert client("BEGIN", "SELECT * FROM notes", "SELECT balance FROM accounts") == [(1,)] * 3
        client("COMMIT")


@pytest.mark.parametrize(
    "create_cluster", ["mariadb_servers", mark_thorough("mysql_servers")], indirect=True
)
def test_restore_with_replace_flag_preserves_reshard_guard_triggers(create_cluster, shunt):
    cluster = create_bank_cluster(create_cluster)
    old_map_path = cluster.write_map("old.conf")
    shunt(
        "shards",
        "apply",
        cluster.write_new_map(NAMESPACES.replace("10, 19", "10, 14")),
        "--execute",
    )
    dump_path = run_dump(shunt, cluster)
    with override_global_variable(cluster, "log_bin_trust_function_creators", 0):
        assert (
            "other shards' keys"
            in run_restore(shunt, cluster, dump_path, "--replace", expected_exit_code=2).stderr
        )
    for _ in range(2):
        run_restore(shunt, cluster, dump_path, "--replace")
        assert [len(rows) for rows in cluster.execute_on_all("SHOW TRIGGERS")] == [0, 3, 0]
        with expect_mysql_error(1644, "does not belong on shard 1"):
            cluster.execute(1, "INSERT INTO accounts VALUES (15, 0)")
        with expect_mysql_error(1644, "this router is behind"):
            cluster.execute(1, "SET @_shunt_map = 1", "DELETE FROM accounts")
    shunt("shards", "apply", old_map_path, "--execute")
    cluster.router.connect()("UPDATE accounts SET balance = 1 WHERE id = 15")
    assert cluster.fetch_column_by_shard("SELECT id FROM accounts WHERE balance = 1") == [
        [],
        [15],
        [],
    ]


def test_apply_and_restore_reject_unreachable_replica_unless_overridden(create_cluster, shunt):
    cluster = create_cluster([ACCOUNTS_DDL], NAMESPACES)
    primary_nodes, unreachable_proxy = cluster.nodes[1], cluster.start_proxy(1)
    unreachable_proxy.handlers.append(lambda statement: setattr(statement, "disconnect", True))
    cluster.nodes[1] += primary_nodes
    cluster.start_router().kill()
    dump_path = run_dump(shunt, cluster, "--mode", "full_node")
    old_map_path = cluster.write_map("old.conf")
    for job_arguments in ["apply", cluster.write_new_map(NAMESPACES.replace("19", "14"))], [
        "restore",
        old_map_path,
        dump_path,
    ]:
        assert (
            f"replica's lag: 127.0.0.1:{unreachable_proxy.port}"
            in shunt("shards", *job_arguments, expected_exit_code=2).stderr
        )
        assert (
            "no replica is monitored" in shunt("shards", *job_arguments, "--replica", "NONE").stdout
        )
        assert (
            f"{primary_nodes[0][0]} is not a replica"
            in shunt(
                "shards",
                *job_arguments,
                "--replica",
                f"mysql://127.0.0.1:{primary_nodes[0][0]}",
                expected_exit_code=2,
            ).stderr
        )


def test_dump_and_restore_are_rejected_during_unfinished_reshard(create_cluster, shunt):
    cluster, postpone_file = create_bank_cluster(create_cluster), shunt.directory / "postpone"
    dump_path = run_dump(shunt, cluster, "--mode", "full_node")
    old_map_path = cluster.write_map("old.conf")
    postpone_file.touch()
    process = shunt.start(
        "shards",
        "apply",
        cluster.write_new_map(NAMESPACES.replace("10, 19", "10, 14")),
        "--execute",
        "--postpone-file",
        postpone_file,
    )
    wait_until(lambda: "ready to switch" in process.stderr, "the copy phase to finish")
    process.kill()
    assert "reshard is unfinished" in run_dump(shunt, cluster, expected_exit_code=2)
    assert (
        "reshard is unfinished"
        in shunt(
            "shards",
            "restore",
            old_map_path,
            dump_path,
            "--replace",
            "--execute",
            expected_exit_code=2,
        ).stderr
    )
