"""Replicated tables and servers without read guard support: ClickHouse 18.16 with ZooKeeper."""

import itertools
import shutil
import threading

import pytest

from lab.clickhouse import PASSWORD, QueryError
from lab.process import wait_until
from .test_crashes import kill_shunt_at_step

# The steps that modify a server, in execution order for a run that fetches parts.
MUTATING_STEPS = [
    "open",
    "create",
    "snapshot",
    "fetch",
    "receive",
    "discard",
    "replicate",
    "intent",
    "close",
    "sync",
    "assemble",
    "commit",
    "replace",
    "settled",
    "prune",
    "reopen",
    "leave",
]
NON_MUTATING_STEPS = {"look", "gauge", "lock", "unlock", "ping"}


@pytest.fixture
def proxied_harness(legacy_harness, start_proxy):
    """A harness with a proxy and three shards of two replicas each. Shard 3 is empty."""
    legacy_harness.create_table("pairs")
    legacy_harness.insert_rows(2, day_count=1, parts_per_day=3)
    legacy_harness.proxy = start_proxy(legacy_harness)
    legacy_harness.initial_checksum = legacy_harness.get_checksum()
    return legacy_harness


def assert_final_state(harness, expected_row_counts=(4000, 4000, 4000)):
    harness.sync_replicas()
    assert harness.get_row_counts() == list(expected_row_counts)
    assert harness.get_checksum() == harness.initial_checksum
    harness.assert_no_leftover_state()
    znode_names = harness.query(
        f"SELECT name FROM system.zookeeper WHERE path = '{harness.zookeeper_root}/3'"
    )
    assert znode_names == "events"


def test_servers_without_read_guard_require_allow_inexact_reads(proxied_harness):
    proxied_harness.flags.remove("--allow-inexact-reads")
    error_output = proxied_harness.run_shunt("rebalance", "--execute", expected_exit_code=2).stderr
    assert "upgrade to 25.4" in error_output and "--allow-inexact-reads" in error_output


def test_parts_are_transferred_by_fetch_to_all_replicas(proxied_harness):
    assert "files by FETCH" in proxied_harness.run_shunt("rebalance").stdout
    proxied_harness.run_shunt("rebalance", "--execute")
    assert set(proxied_harness.proxy.steps) - NON_MUTATING_STEPS == set(MUTATING_STEPS)
    assert_final_state(proxied_harness)
    assert proxied_harness.run_shunt("rebalance", "--execute", "--json").json["units_done"] == 0


@pytest.mark.parametrize(
    "transfer_flags", [["--shell", "sh -c"], ["--by-rows"]], ids=["shell", "rows"]
)
def test_parts_are_transferred_by_shell_or_by_rows(proxied_harness, transfer_flags):
    proxied_harness.run_shunt("rebalance", *transfer_flags, "--execute")
    assert_final_state(proxied_harness)


def test_keyed_table_is_rebalanced_under_concurrent_inserts(legacy_harness):
    legacy_harness.create_table(
        "pairs",
        "id",
        "(day UInt32, id UInt64, text String, stamp UInt64 MATERIALIZED rand64())",
        table_clauses="PARTITION BY day ORDER BY id",
    )
    legacy_harness.insert_rows(2, parts_per_day=1)
    stamp_sum_sql = "SELECT sum(stamp) FROM db.events WHERE text != 'late'"
    initial_stamp_sum = legacy_harness.query(stamp_sum_sql)
    acknowledged_ids, stop_event = [], threading.Event()

    def insert_until_stopped():
        for row_id in itertools.count(3 * 10**8):
            if stop_event.wait(0.2):
                return
            try:
                legacy_harness.shards[row_id % 3][row_id % 2].query(
                    f"INSERT INTO db.events_local VALUES (1, {row_id}, 'late')"
                )
                acknowledged_ids.append(row_id)
            except QueryError as error:
                assert "doesn't exist" in str(error)

    writer_thread = threading.Thread(target=insert_until_stopped)
    writer_thread.start()
    try:
        legacy_harness.run_shunt("rebalance", "--execute")
    finally:
        stop_event.set()
        writer_thread.join()
    legacy_harness.sync_replicas()
    assert legacy_harness.query_each_shard(
        "SELECT groupUniqArray(id % 3) FROM db.events_local"
    ) == ["[0]", "[1]", "[2]"]
    assert legacy_harness.query(stamp_sum_sql) == initial_stamp_sum
    inserted_ids = legacy_harness.query("SELECT id FROM db.events WHERE text = 'late' ORDER BY id")
    assert [int(row_id) for row_id in inserted_ids.split()] == acknowledged_ids


def test_move_preserves_identical_parts_and_row_version_order(legacy_harness):
    legacy_harness.create_table(
        "pairs",
        "",
        "(id UInt64, v String)",
        "ReplacingMergeTree()",
        "ORDER BY id SETTINGS max_replicated_merges_in_queue = 0",
    )
    for _ in range(2):
        legacy_harness.query(
            "INSERT INTO db.events_local VALUES (1, 'old'), (2, 'old')", insert_deduplicate=0
        )
        legacy_harness.shards[1][1].query(
            "INSERT INTO db.events_local VALUES (1, 'new')", insert_deduplicate=0
        )
    legacy_harness.sync_replicas()
    legacy_harness.run_shunt(
        "move",
        "--execute",
        seed_index=1,
        table="ALTER TABLE db.events_local MOVE PARTITION ID"
        f" 'all' TO SHARD '{legacy_harness.zookeeper_root}/2/events'",
    )
    assert legacy_harness.get_row_counts() == [0, 6, 0]
    assert (
        legacy_harness.query_each_shard("SELECT v FROM db.events_local FINAL ORDER BY id")[1]
        == "new\nold"
    )


def test_missing_table_is_created_on_new_replicas(legacy_harness):
    legacy_harness.create_table("pairs", nodes=legacy_harness.nodes[:4])
    legacy_harness.insert_rows(2, day_count=1, parts_per_day=3)
    legacy_harness.run_shunt("rebalance", "--execute")
    assert legacy_harness.get_row_counts() == [4000, 4000, 4000]


def test_unreplicated_table_is_rebalanced_on_legacy_server(legacy_harness):
    legacy_harness.create_table("two")
    legacy_harness.insert_rows(1)
    initial_checksum = legacy_harness.get_checksum()
    legacy_harness.run_shunt("rebalance", "--shell", "sh -c", "--execute")
    assert legacy_harness.get_row_counts() == [8000, 8000]
    assert legacy_harness.get_checksum() == initial_checksum


@pytest.mark.parametrize("step", MUTATING_STEPS)
def test_killed_job_commits_once_when_resumed_through_another_replica(proxied_harness, step):
    kill_shunt_at_step(proxied_harness, step, "rebalance", "--execute")
    proxied_harness.run_shunt("rebalance", "--execute", seed_index=1)
    assert [
        job["state"] for job in proxied_harness.shunt("jobs", "list", "--json").json["jobs"]
    ] == ["done"]
    assert_final_state(proxied_harness)


@pytest.mark.parametrize("killed_node_index", [0, 4, 5], ids=["source", "target", "other-replica"])
@pytest.mark.parametrize("step", ["fetch", "close", "commit", "replace", "reopen"])
def test_replica_crash_pauses_job_and_reports_address(proxied_harness, step, killed_node_index):
    node = proxied_harness.nodes[killed_node_index]
    failpoint = proxied_harness.proxy.add_failpoint(
        step,
        lambda request: request.forward() and node.kill(),
        node if step in ("close", "reopen") else None,
    )
    shunt_process = proxied_harness.start_shunt("rebalance", "--execute")
    assert failpoint.triggered.wait(120)
    address = proxied_harness.proxy.get_node_flags()[killed_node_index].split("=")[2]
    wait_until(
        lambda: f"waiting: {address}" in shunt_process.stderr,
        "the job to report the replica's address",
    )
    proxied_harness.cluster.restart_failed_nodes()
    shunt_process.assert_exit_code(0)
    assert_final_state(proxied_harness)


def test_job_recovers_replica_that_crashed_with_unregistered_parts(proxied_harness):
    node = proxied_harness.nodes[0]
    failpoint = proxied_harness.proxy.add_failpoint(
        "close", lambda request: request.forward() and node.kill(), node
    )
    shunt_process = proxied_harness.start_shunt("rebalance", "--execute")
    assert failpoint.triggered.wait(120)
    address = proxied_harness.proxy.get_node_flags()[0].split("=")[2]
    wait_until(
        lambda: f"waiting: {address}" in shunt_process.stderr,
        "the job to report the replica's address",
    )
    parts = list(node.data_directory.glob("data/db/events_local*/1_*"))
    assert parts
    for block_number, part in enumerate(parts * 3, 900):
        shutil.copytree(part, part.with_name(f"1_{block_number}_{block_number}_0"))
    proxied_harness.cluster.restart_failed_nodes()
    shunt_process.assert_exit_code(0)
    assert_final_state(proxied_harness)


def test_swap_state_is_retained_while_replica_has_not_loaded_closed_table(proxied_harness):
    node = proxied_harness.nodes[0]
    metadata_path, backup_path = (
        node.data_directory / "metadata/db/events_local_shunt_closed.sql",
        node.directory / "metadata_backup",
    )

    def crash_and_remove_metadata(request):
        request.forward()
        node.kill()
        metadata_path.rename(backup_path)

    failpoint = proxied_harness.proxy.add_failpoint("close", crash_and_remove_metadata, node)
    shunt_process = proxied_harness.start_shunt("rebalance", "--execute")
    assert failpoint.triggered.wait(120)
    proxied_harness.cluster.restart_failed_nodes()
    try:
        assert "has not loaded db.events_local" in shunt_process.assert_exit_code(1).stderr
    finally:
        node.kill()
        backup_path.rename(metadata_path)
        proxied_harness.cluster.restart_failed_nodes()
    proxied_harness.run_shunt("rebalance", "--execute")
    assert_final_state(proxied_harness)


@pytest.mark.parametrize("step", ["close", "reopen"])
def test_rename_interrupted_by_server_crash_reports_recovery_instructions(
    legacy_harness, start_proxy, step
):
    legacy_harness.create_table("two")
    legacy_harness.insert_rows(1)
    initial_checksum = legacy_harness.get_checksum()
    node = legacy_harness.nodes[0]
    table_directories = [
        node.data_directory / "data/db/events_local",
        node.data_directory / "data/db/events_local_shunt_closed",
    ]
    original_directory, renamed_directory = (
        table_directories if step == "close" else reversed(table_directories)
    )

    def simulate_partial_rename(_):
        node.kill()
        original_directory.rename(renamed_directory)

    failpoint = start_proxy(legacy_harness).add_failpoint(step, simulate_partial_rename, node)
    shunt_process = legacy_harness.start_shunt("rebalance", "--execute")
    assert failpoint.triggered.wait(120)
    legacy_harness.cluster.restart_failed_nodes()
    assert (
        "left the parts in the directory of db." + renamed_directory.name
        in shunt_process.assert_exit_code(1).stderr
    )
    node.kill()
    shutil.rmtree(original_directory)
    renamed_directory.rename(original_directory)
    legacy_harness.cluster.restart_failed_nodes()
    legacy_harness.run_shunt("rebalance", "--execute")
    assert legacy_harness.get_row_counts() == [8000, 8000]
    assert legacy_harness.get_checksum() == initial_checksum


@pytest.mark.parametrize("step", ["fetch", "assemble", "replace"])
def test_zookeeper_outage_pauses_job(proxied_harness, step):
    failpoint = proxied_harness.proxy.add_failpoint(
        step, lambda _: proxied_harness.zookeeper.kill() or True
    )
    shunt_process = proxied_harness.start_shunt("rebalance", "--execute")
    assert failpoint.triggered.wait(120)
    wait_until(lambda: "waiting: " in shunt_process.stderr, "the job to detect the outage")
    proxied_harness.zookeeper.start()
    shunt_process.assert_exit_code(0)
    proxied_harness.sync_replicas()
    assert proxied_harness.get_row_counts() == [4000, 4000, 4000]
    assert proxied_harness.get_checksum() == proxied_harness.initial_checksum
    proxied_harness.assert_no_leftover_state()


def test_job_waits_for_replica_that_is_down_at_startup(proxied_harness):
    proxied_harness.nodes[3].kill()
    expected_message = (
        f"replica 127.0.0.1:{proxied_harness.nodes[3].tcp_port} of shard 2 is unreachable"
    )
    assert expected_message in proxied_harness.run_shunt("rebalance", expected_exit_code=1).stderr
    shunt_process = proxied_harness.start_shunt("rebalance", "--execute")
    wait_until(
        lambda: expected_message in shunt_process.stderr, "the job to report the replica's address"
    )
    proxied_harness.cluster.restart_failed_nodes()
    shunt_process.assert_exit_code(0)
    assert_final_state(proxied_harness)


def test_replica_lag_pauses_job_and_reports_address(proxied_harness):
    lagging_replica = proxied_harness.nodes[1]
    lagging_replica.query("SYSTEM STOP FETCHES db.events_local")
    proxied_harness.query("INSERT INTO db.events_local VALUES (9, 1, 'late')")
    wait_until(
        lambda: lagging_replica.query_int("SELECT max(absolute_delay) FROM system.replicas") > 1,
        "replication lag above 1 s",
    )
    shunt_process = proxied_harness.start_shunt(
        "rebalance", "--partitions", 1, "--max-lag", "1s", "--execute"
    )
    address = proxied_harness.proxy.get_node_flags()[1].split("=")[2]
    wait_until(
        lambda: f"waiting: {address} lags" in shunt_process.stderr,
        "the job to report the replica's address",
    )
    assert "fetch" not in proxied_harness.proxy.steps
    lagging_replica.query("SYSTEM START FETCHES db.events_local")
    shunt_process.assert_exit_code(0)
    assert_final_state(proxied_harness, [4001, 4000, 4000])


@pytest.mark.parametrize("step", ["close", "replace"])
def test_job_completes_after_dropped_response(proxied_harness, step):
    proxied_harness.proxy.add_failpoint(step, lambda request: request.forward() and False)
    proxied_harness.run_shunt("rebalance", "--execute")
    assert_final_state(proxied_harness)


@pytest.mark.parametrize(
    "step, expected_row_counts", [("assemble", [6000, 6000, 0]), ("replace", [4000] * 3)]
)
@pytest.mark.parametrize("recovery_method", ["abort", "repair"])
def test_abort_and_repair_recover_killed_job(
    proxied_harness, recovery_method, step, expected_row_counts
):
    kill_shunt_at_step(proxied_harness, step, "rebalance", "--execute")
    if recovery_method == "abort":
        proxied_harness.shunt("jobs", "abort", 1, SHUNT_PASSWORD=PASSWORD)
    else:
        proxied_harness.shunt.delete_journal()
        assert (
            "undo" if step == "assemble" else "finish"
        ) + " a swap" in proxied_harness.run_shunt("repair").stdout
        proxied_harness.run_shunt("repair", "--execute")
    assert_final_state(proxied_harness, expected_row_counts)


@pytest.mark.parametrize(
    "command, expected_row_counts",
    [
        (["drain", "--shard", 1], [0, 6000, 6000]),
        (["move", "--part", "1_1_1_0", "--from-shard", 2, "--to-shard", 3], [6000, 4000, 2000]),
    ],
    ids=["drain", "move"],
)
def test_drain_and_move_complete_after_shunt_is_killed(
    proxied_harness, command, expected_row_counts
):
    kill_shunt_at_step(proxied_harness, "replace", *command, "--execute")
    proxied_harness.run_shunt(*command, "--execute")
    assert_final_state(proxied_harness, expected_row_counts)
