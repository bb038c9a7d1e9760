"""Tests resharding under client load while the job, routers or shards are killed or suspended."""

import contextlib
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from lab.process import wait_until
from .bank import (
    BankWorkload,
    EVEN_NAMESPACES,
    build_namespaces,
    create_bank_cluster,
    insert_accounts,
)
from .cluster import suspend_process, mark_thorough

pytestmark = pytest.mark.xdist_group("shards-moving")

SPLIT_NAMESPACES = build_namespaces(s1=[100, 149], s2=[150, 299])
# Each entry is (namespaces, shard IDs). In order, the maps split a range, merge ranges, drain a
# shard, add a shard, swap ranges, change the metadata shard and return to the initial placement.
MAP_SEQUENCE = [
    (SPLIT_NAMESPACES, "012"),
    (build_namespaces(s1=[100, 299]), "012"),
    (build_namespaces(s1=[50, 299]), "01"),
    (EVEN_NAMESPACES, "012"),
    (build_namespaces(s2=[100, 199], s1=[200, 299]), "012"),
    (build_namespaces(1, s2=[0, 99]), "12"),
    (build_namespaces(2), "2"),
    (build_namespaces(2, s0=[7, 250]), "02"),
    (build_namespaces(1, s0=[0, 9], s2=[290, 299]), "012"),
    (EVEN_NAMESPACES, "012"),
]


@pytest.fixture(params=["mariadb_servers"])
def cluster(request, tmp_path):
    with create_bank_cluster(request.getfixturevalue(request.param), tmp_path) as new_cluster:
        yield new_cluster


def start_routers_and_insert_accounts(cluster):
    cluster.start_router(), cluster.start_router()
    with cluster.router.connect() as client:
        insert_accounts(client)


@pytest.mark.parametrize(
    "cluster, cross_shard, maps",
    [
        ("mariadb_servers", False, MAP_SEQUENCE),
        ("mariadb_servers", True, MAP_SEQUENCE[2:4]),
        mark_thorough("mariadb_servers", True, MAP_SEQUENCE),
        mark_thorough("mysql_servers", False, MAP_SEQUENCE),
        mark_thorough("mysql_servers", True, MAP_SEQUENCE),
    ],
    indirect=["cluster"],
)
def test_consecutive_reshards_cause_no_client_errors_or_inconsistent_reads(
    cluster, shunt, cross_shard, maps
):
    start_routers_and_insert_accounts(cluster)
    nodes = cluster.nodes
    with BankWorkload(cluster.routers, cross_shard) as workload:
        for namespaces, shard_ids in maps:
            cluster.nodes = {int(shard): nodes[int(shard)] for shard in shard_ids}
            workload.wait_for_transfers()
            summary = shunt(
                "shards",
                "apply",
                cluster.write_new_map(namespaces),
                "--execute",
                "--json",
                f"--chunk-size={100 + len(workload.acknowledged_ids)}",
            ).json
            assert summary["rows_moved"] > 0 and summary["chunks_repaired"] == 0
        workload.wait_for_transfers()
    assert cross_shard or workload.read_count > len(maps)
    workload.assert_balances_consistent(cluster.fetch_all_rows)
    assert "No errors" in shunt("shards", "check", cluster.write_map()).stdout


# Each entry is (statement pattern, fault to inject), in the order in which the job sends them.
CRASH_POINTS = [
    ("^UPDATE _shunt_shards", "drop_response"),
    ("^CREATE TABLE .* _shunt_log", "drop_response"),
    (r"^REPLACE _shunt_holds VALUES \('', '\w+', [1-9]", "drop_response"),
    ("^CREATE TRIGGER _shunt_capture", "drop_response"),
    ("^(LOAD DATA|INSERT INTO `)", "disconnect"),
    ("^START TRANSACTION WITH", "disconnect"),
    ("^DELETE FROM `_shunt_log", "drop_response"),
    ("id = 1 FOR UPDATE", "drop_response"),
    ("SET closed = TRUE", "drop_response"),
    ("^UPDATE _shunt_shards .* version = 2", "disconnect"),
    ("^UPDATE _shunt_shards .* version = 2", "drop_response"),
    ("^CREATE TRIGGER _shunt_guard", "drop_response"),
    ("^DROP TRIGGER", "drop_response"),
    ("^DELETE FROM `accounts`", "drop_response"),
    ("^DROP TABLE .* _shunt_log", "drop_response"),
    ("^UPDATE _shunt_shards", "drop_response"),
]


@pytest.mark.parametrize("crash_target", ["job", "router", "source", "target"])
def test_reads_stay_consistent_when_process_crashes_at_each_reshard_step(
    cluster, shunt, crash_target
):
    remaining_points, lock = list(CRASH_POINTS), threading.Lock()

    def inject_fault(statement):
        if not remaining_points or not re.search(remaining_points[0][0], statement.sql):
            return
        with lock:
            if not remaining_points or not re.search(remaining_points[0][0], statement.sql):
                return
            fault = remaining_points.pop(0)[1]
            if crash_target == "job":
                shunt.processes[-1].kill()
                setattr(statement, fault, True)
                return
            server = {
                "router": cluster.routers[1],
                "source": cluster.servers[1],
                "target": cluster.servers[2],
            }[crash_target]
            server.kill()
            server.start()

    proxies = [cluster.start_proxy(shard) for shard in range(3)]
    start_routers_and_insert_accounts(cluster)
    for proxy in proxies:
        proxy.handlers.append(inject_fault)
    new_map_path = cluster.write_new_map(SPLIT_NAMESPACES)
    with BankWorkload(
        cluster.routers, cross_shard=False, allow_errors=True, writer_count=2
    ) as workload:
        for _ in range(2 * len(CRASH_POINTS)):
            with lock:
                shunt_process = shunt.start(
                    "shards", "apply", new_map_path, "--execute", "--chunk-size=100"
                )
            if shunt_process.process.wait(300) == 0:
                break
        else:
            pytest.fail(shunt_process.stderr)
        workload.wait_for_transfers()
    assert remaining_points == []
    workload.assert_balances_consistent(cluster.fetch_all_rows)
    assert cluster.fetch_column_by_shard("SELECT COUNT(DISTINCT owner) FROM accounts") == [
        [100],
        [50],
        [150],
    ]
    assert cluster.list_reshard_artifacts() == []


def test_delayed_statements_from_suspended_router_execute_correctly_after_cutover(cluster, shunt):
    proxy = cluster.start_proxy(1)
    start_routers_and_insert_accounts(cluster)
    expected_rows_by_statement = {
        "SELECT COUNT(*) FROM accounts WHERE owner = 150": [(4,)],
        "SELECT COUNT(*) FROM accounts WHERE owner > 99": [(800,)],
        "UPDATE accounts SET balance = balance + 1 WHERE owner = 160": [],
        "UPDATE accounts SET balance = balance + 10 WHERE owner IN (110, 170)": [],
        "INSERT INTO entries (owner) VALUES (180)": [],
    }
    reshard_done_event = threading.Event()
    intercepted_semaphore = threading.Semaphore(0)
    for statement in expected_rows_by_statement:
        proxy.add_failpoint(
            "^" + re.escape(statement[:-1]).replace(r"COUNT\(\*\)", ".*"),
            lambda _: intercepted_semaphore.release() or reshard_done_event.wait(120),
        )
    with ThreadPoolExecutor(len(expected_rows_by_statement)) as pool:
        futures = [
            pool.submit(cluster.router.connect(), statement)
            for statement in expected_rows_by_statement
        ]
        assert all(intercepted_semaphore.acquire(timeout=30) for _ in expected_rows_by_statement)
        with suspend_process(cluster.router.pid):
            try:
                shunt("shards", "apply", cluster.write_new_map(SPLIT_NAMESPACES), "--execute")
            finally:
                reshard_done_event.set()
        assert [future.result() for future in futures] == list(expected_rows_by_statement.values())
    assert cluster.execute_on_all(
        "SELECT DISTINCT owner, balance FROM accounts WHERE balance <> 100"
    ) == [[], [(110, 110)], [(160, 101), (170, 110)]]
    assert cluster.fetch_column_by_shard("SELECT owner FROM entries") == [[], [], [180]]


def test_cutover_under_load_preserves_balances_when_router_is_suspended(cluster, shunt):
    start_routers_and_insert_accounts(cluster)
    postpone_file = cluster.directory / "postpone"
    postpone_file.touch()
    with BankWorkload(cluster.routers, cross_shard=False, allow_errors=True) as workload:
        shunt_process = shunt.start(
            "shards",
            "apply",
            cluster.write_new_map(SPLIT_NAMESPACES),
            "--execute",
            "--postpone-file",
            postpone_file,
        )
        wait_until(lambda: "ready to switch" in shunt_process.stderr, "the copy phase to finish")
        reader = cluster.routers[1].connect()
        reader("BEGIN", "SELECT * FROM accounts WHERE owner = 250")
        with suspend_process(cluster.routers[1].pid):
            postpone_file.unlink()

            def is_cutover_complete():
                # Kills the suspended router's sessions with open writes, as an operator would.
                for session_ids in re.findall(
                    r"open writes to \w+: ([\d, ]+)", shunt_process.stderr
                ):
                    for session_id in session_ids.split(", "):
                        with contextlib.suppress(Exception):
                            cluster.execute(1, f"KILL {session_id}")
                return cluster.execute(0, "SELECT version FROM _shunt_shards") == [(2,)]

            wait_until(is_cutover_complete, "the cutover", 120)
        with pytest.raises(Exception, match="the map has changed"):
            reader("SELECT * FROM accounts WHERE owner = 150")
        shunt_process.assert_exit_code(0)
        workload.wait_for_transfers()
    workload.assert_balances_consistent(cluster.fetch_all_rows)
