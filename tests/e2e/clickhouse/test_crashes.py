"""Recovery from a shunt crash, a server crash or a dropped response at each protocol step."""

import time

import pytest

from lab.clickhouse import PASSWORD, QueryError
from lab.process import wait_until
from lab.read_checker import ReadChecker
from .cluster_harness import CHECKSUM_SQL

# The steps that modify a server, in execution order for a run that moves files and splits a part.
MUTATING_STEPS = [
    "open",
    "install",
    "probe",
    "create",
    "snapshot",
    "insert",
    "receive",
    "check",
    "stamp",
    "flush",
    "discard",
    "intent",
    "hide",
    "hold",
    "mark",
    "attach",
    "arm",
    "commit",
    "switch",
    "fence",
    "drop",
    "settled",
    "prune",
    "trail",
    "release",
    "released",
    "clear",
    "leave",
]
NON_MUTATING_STEPS = {
    "look",
    "gauge",
    "lock",
    "unlock",
    "ping",
    "read",
    "digest",
    "rehearse",
    "wake",
}
# Each of these steps leaves a state that requires a different recovery action.
RECOVERY_STEPS = [
    "insert",
    "hide",
    "hold",
    "attach",
    "arm",
    "commit",
    "switch",
    "drop",
    "release",
    "clear",
]
REBALANCE_ARGUMENTS = ["rebalance", "--shell", "sh -c", "--execute"]


@pytest.fixture
def proxied_harness(harness, start_proxy):
    """A harness with a proxy and concurrent readers, whose results are checked at teardown.

    Day 1 has four parts, of which two move as files. Day 2 has one part, which is split.
    """
    harness.create_table("two")
    harness.insert_rows(1, day_count=1)
    harness.query(
        "INSERT INTO db.events_local SELECT 2, number, hex(cityHash64(number))"
        " FROM numbers(100000, 8000)"
    )
    harness.proxy = start_proxy(harness)
    harness.initial_checksum = harness.get_checksum()
    harness.read_checker = ReadChecker(harness.nodes[:2], [CHECKSUM_SQL], interval_seconds=0.25)
    with harness.read_checker:
        yield harness
    assert harness.read_checker.mismatches == []


def kill_shunt_at_step(harness, step, *command, forward=True):
    """Kills shunt at the first statement of `step`. The server executes it if `forward` is set."""

    def kill_process(request):
        if forward:
            request.forward()
        shunt_process.kill()

    failpoint = harness.proxy.add_failpoint(step, kill_process)
    shunt_process = harness.start_shunt(*command or REBALANCE_ARGUMENTS)
    assert failpoint.triggered.wait(120), shunt_process.stderr


def assert_recovered(harness):
    assert harness.get_checksum() == harness.initial_checksum
    harness.assert_no_leftover_state()
    harness.assert_merges_enabled()


def test_mutating_steps_list_matches_executed_steps(proxied_harness):
    proxied_harness.run_shunt(*REBALANCE_ARGUMENTS)
    assert set(proxied_harness.proxy.steps) - NON_MUTATING_STEPS == set(MUTATING_STEPS)


@pytest.mark.parametrize("step", MUTATING_STEPS)
def test_rerun_completes_after_shunt_is_killed(proxied_harness, step):
    kill_shunt_at_step(proxied_harness, step)
    # In these states, sleep so that the readers also query after the switch timestamp.
    time.sleep(1.5 if step in ("arm", "commit", "switch") else 0)
    proxied_harness.run_shunt(*REBALANCE_ARGUMENTS)
    proxied_harness.assert_balanced()
    assert_recovered(proxied_harness)


@pytest.mark.parametrize("killed_node_index", [0, 1], ids=["source", "target"])
@pytest.mark.parametrize(
    "step",
    [
        step if step in RECOVERY_STEPS else pytest.param(step, marks=pytest.mark.thorough)
        for step in MUTATING_STEPS
    ],
)
def test_rerun_completes_after_server_is_killed(proxied_harness, step, killed_node_index):
    def kill_process(request):
        if request.node is proxied_harness.nodes[killed_node_index]:
            request.forward()
        proxied_harness.nodes[killed_node_index].kill()
        return request.node is not proxied_harness.nodes[killed_node_index]

    failpoint = proxied_harness.proxy.add_failpoint(step, kill_process)
    shunt_process = proxied_harness.start_shunt(
        *REBALANCE_ARGUMENTS, "--retries", 0, "--patience", "1s"
    )
    assert failpoint.triggered.wait(120), shunt_process.stderr
    assert shunt_process.process.wait(120) in (0, 1)
    proxied_harness.cluster.restart_failed_nodes()
    proxied_harness.run_shunt(*REBALANCE_ARGUMENTS)
    proxied_harness.assert_balanced()
    assert_recovered(proxied_harness)


@pytest.mark.parametrize("step_offset", range(7))
def test_job_completes_after_dropped_responses(proxied_harness, step_offset):
    failpoints = [
        proxied_harness.proxy.add_failpoint(step, lambda request: request.forward() and False)
        for step in MUTATING_STEPS[step_offset::7]
    ]
    proxied_harness.run_shunt(*REBALANCE_ARGUMENTS)
    assert all(failpoint.triggered.is_set() for failpoint in failpoints)
    proxied_harness.assert_balanced()
    assert_recovered(proxied_harness)


@pytest.mark.parametrize("step", RECOVERY_STEPS)
@pytest.mark.parametrize("recovery_method", ["abort", "repair"])
def test_abort_and_repair_recover_killed_job(proxied_harness, step, recovery_method):
    kill_shunt_at_step(proxied_harness, step, forward=recovery_method == "abort")
    if recovery_method == "abort":
        proxied_harness.shunt("jobs", "abort", 1, SHUNT_PASSWORD=PASSWORD)
        assert proxied_harness.shunt.get_job()["state"] == "aborted"
    else:
        proxied_harness.shunt.delete_journal()
        proxied_harness.run_shunt("repair", "--execute")
    if MUTATING_STEPS.index(step) != MUTATING_STEPS.index("commit"):
        assert (proxied_harness.get_row_counts()[1] > 0) == (
            MUTATING_STEPS.index(step) > MUTATING_STEPS.index("commit")
        )
    assert_recovered(proxied_harness)


@pytest.mark.parametrize("step", ["hide", "attach", "arm", "commit", "drop"])
def test_delayed_statement_from_killed_process_is_rejected(proxied_harness, step):
    delayed_requests = []
    failpoint = proxied_harness.proxy.add_failpoint(
        step, lambda request: delayed_requests.append(request) or shunt_process.kill()
    )
    shunt_process = proxied_harness.start_shunt(*REBALANCE_ARGUMENTS)
    assert failpoint.triggered.wait(120)
    responses = []
    proxied_harness.proxy.add_failpoint(
        "recover", lambda _: responses.append(delayed_requests[0].forward()) or True
    )
    proxied_harness.run_shunt(*REBALANCE_ARGUMENTS)
    assert b"X-ClickHouse-Exception-Code: 372" in responses[0]  # SESSION_NOT_FOUND
    assert_recovered(proxied_harness)


def test_job_waits_for_server_restart_during_commit(proxied_harness):
    failpoint = proxied_harness.proxy.add_failpoint(
        "arm", lambda _: proxied_harness.nodes[1].kill()
    )
    shunt_process = proxied_harness.start_shunt(*REBALANCE_ARGUMENTS)
    assert failpoint.triggered.wait(120)
    wait_until(lambda: "waiting: " in shunt_process.stderr, "the job to detect the outage")
    proxied_harness.cluster.restart_failed_nodes()
    shunt_process.assert_exit_code(0)
    proxied_harness.assert_balanced()
    assert_recovered(proxied_harness)


@pytest.mark.parametrize("step", ["attach", "switch", "drop"])
@pytest.mark.parametrize(
    "command",
    [
        ["move", "--part", "2_5_5_0", "--from-shard", 1, "--to-shard", 2, "--execute"],
        ["drain", "--shard", 1, "--shell", "sh -c", "--execute"],
    ],
    ids=["move", "drain"],
)
def test_move_and_drain_complete_after_shunt_is_killed(proxied_harness, command, step):
    kill_shunt_at_step(proxied_harness, step, *command)
    proxied_harness.run_shunt(*command)
    assert proxied_harness.get_row_counts() == (
        [8000, 8000] if command[0] == "move" else [0, 16000]
    )
    assert_recovered(proxied_harness)


def test_repair_does_not_drop_part_whose_name_is_reused_after_restart(proxied_harness):
    kill_shunt_at_step(
        proxied_harness,
        "drop",
        "move",
        "--partition",
        2,
        "--from-shard",
        1,
        "--to-shard",
        2,
        "--execute",
    )
    proxied_harness.nodes[0].kill()
    proxied_harness.cluster.restart_failed_nodes()
    for row_id in range(3):
        proxied_harness.query(f"INSERT INTO db.events_local VALUES (2, {row_id}, 'late')")
    proxied_harness.run_shunt("repair", "--execute")
    assert proxied_harness.get_row_counts("text = 'late'") == [3, 0]
    assert_recovered(proxied_harness)


def test_repair_retains_source_parts_when_target_rows_are_missing(harness, start_proxy):
    harness.create_table("two")
    harness.insert_rows(1, day_count=1)
    harness.proxy = start_proxy(harness)
    kill_shunt_at_step(harness, "switch")
    harness.nodes[1].query("ALTER TABLE db.events_local DROP PARTITION 1")
    assert (
        "so the source parts were not dropped"
        in harness.run_shunt("repair", "--execute", expected_exit_code=1).stderr
    )
    harness.run_shunt("repair", "--force", "--execute")
    assert harness.get_row_counts() == [8000, 0]
    harness.assert_no_leftover_state()


def test_repair_reports_swap_made_unrecoverable_by_optimize(harness, start_proxy):
    harness.create_table("two")
    harness.insert_rows(1, day_count=1)
    harness.proxy = start_proxy(harness)
    kill_shunt_at_step(harness, "attach")
    with pytest.raises(QueryError):
        harness.nodes[1].query("OPTIMIZE TABLE db.events_local FINAL")
    harness.nodes[1].kill()
    harness.cluster.restart_failed_nodes()
    harness.nodes[1].query("OPTIMIZE TABLE db.events_local FINAL")
    assert (
        "may now be on two shards"
        in harness.run_shunt("repair", "--execute", expected_exit_code=1).stderr
    )
    assert harness.get_row_counts()[0] == 8000


@pytest.mark.parametrize("harness_fixture", ["harness", "legacy_harness"])
@pytest.mark.parametrize(
    "command",
    [["rebalance"], ["move", "--partition", 1, "--from-shard", 1, "--to-shard", 2]],
    ids=["partial-partition", "full-partition"],
)
def test_moved_rows_do_not_reappear_on_source_after_server_restart(
    request, harness_fixture, command
):
    """The inactive parts that were merged into the moved parts are still on disk at the restart."""
    harness = request.getfixturevalue(harness_fixture)
    harness.create_table("two", table_clauses="PARTITION BY day ORDER BY id")
    harness.insert_rows(1)
    harness.query("OPTIMIZE TABLE db.events_local FINAL")
    initial_checksum = harness.get_checksum()

    harness.run_shunt(*command, "--execute")
    harness.cluster.kill()
    harness.cluster.restart_failed_nodes()

    assert harness.get_checksum() == initial_checksum
    assert harness.get_row_counts() == [8000, 8000]
