"""Job control through `shunt jobs`, and compatibility with clickhouse-reshard's flags."""

import json
import time

import pytest

from lab.clickhouse import PASSWORD, USER
from lab.process import wait_until


def start_throttled_rebalance(harness, *flags):
    """Starts a rebalance at 1 byte/s, so that no unit completes, and waits until it is planned."""
    shunt_process = harness.start_shunt("rebalance", "--rate", 1, *flags, "--execute")
    wait_until(lambda: harness.shunt.get_job().get("units"), "the job to plan")
    return shunt_process


def test_paused_job_moves_no_rows_until_resumed(populated_harness):
    shunt_process = start_throttled_rebalance(populated_harness)
    assert populated_harness.shunt("jobs", "pause", 1, "--json").json["state"] == "paused"
    wait_until(lambda: "paused by the operator" in shunt_process.stderr, "the job to pause")
    updated_job = populated_harness.shunt(
        "jobs", "set", 1, "--rate", "1GB", "--workers", 3, "--json"
    ).json
    assert (updated_job["rate"], updated_job["workers"]) == (10**9, 3)
    time.sleep(2)
    assert [unit["step"] for unit in populated_harness.shunt.get_job()["open_units"]] == [""]
    populated_harness.shunt("jobs", "resume", 1)
    shunt_process.assert_exit_code(0)
    assert populated_harness.get_row_counts() == [8000, 8000]
    assert "done" in populated_harness.shunt("jobs", "list").stdout
    assert (
        "is already done"
        in populated_harness.shunt("jobs", "pause", 1, expected_exit_code=2).stderr
    )


def test_job_waits_for_time_window(populated_harness):
    hour = time.localtime().tm_hour
    shunt_process = populated_harness.start_shunt(
        "rebalance", "--window", f"{(hour + 2) % 24}:00-{(hour + 3) % 24}:00", "--execute", "--json"
    )
    wait_until(lambda: '"event":"progress"' in shunt_process.stderr, "a progress event")
    assert all(json.loads(line)["event"] for line in shunt_process.stderr.splitlines())
    assert "waiting for the window" in populated_harness.shunt.get_job()["status"]
    assert populated_harness.get_row_counts() == [16000, 0]
    populated_harness.shunt("jobs", "set", 1, "--window", "always")
    assert shunt_process.assert_exit_code(0).json["state"] == "done"


def test_sigint_stops_job_and_resume_applies_updated_limits(populated_harness):
    shunt_process = start_throttled_rebalance(populated_harness, "--shell", "sh -c")
    shunt_process.interrupt()
    assert "shunt jobs resume 1" in shunt_process.assert_exit_code(1).stderr
    populated_harness.assert_no_leftover_state()
    assert populated_harness.shunt.get_job()["state"] == "stopped"
    populated_harness.shunt("jobs", "set", 1, "--rate", 0)
    assert "password" in populated_harness.shunt("jobs", "resume", 1, expected_exit_code=2).stderr
    populated_harness.shunt("jobs", "resume", 1, SHUNT_PASSWORD=PASSWORD)
    assert populated_harness.get_row_counts() == [8000, 8000]


def test_abort_rolls_back_running_job(populated_harness):
    shunt_process = start_throttled_rebalance(populated_harness)
    assert populated_harness.shunt("jobs", "abort", 1, "--json").json["state"] == "aborted"
    assert "aborted" in shunt_process.assert_exit_code(1).stdout
    assert populated_harness.get_row_counts() == [16000, 0]
    populated_harness.assert_no_leftover_state()


def test_job_waits_while_partition_has_too_many_parts(harness):
    harness.create_table(
        "two",
        table_clauses="PARTITION BY day ORDER BY id SETTINGS parts_to_delay_insert = 4,"
        " max_bytes_to_merge_at_max_space_in_pool = 1",
    )
    harness.insert_rows(1)
    shunt_process = harness.run_shunt(
        "rebalance", "--patience", "1s", "--execute", expected_exit_code=1
    )
    assert "has 4 parts in one partition" in shunt_process.stderr
    assert harness.get_row_counts() == [16000, 0]


def test_clickhouse_reshard_flags_are_supported(populated_harness):
    command = [
        "clickhouse",
        "rebalance",
        "--clickhouse-seed",
        f"127.0.0.1:{populated_harness.nodes[0].port}",
        "--clickhouse-config",
        "/on/the/seed.xml",
        "--clickhouse-cluster",
        "two",
        "--target-database",
        "db",
        "--target-table",
        "events_local",
        "--target-distribute",
        "events",
        "--batch-size",
        10,
    ]
    assert (
        "Nothing was changed" in populated_harness.shunt(*command, "--dryrun", "--execute").stdout
    )
    assert "Nothing was changed" in populated_harness.shunt(*command).stdout
    mismatched_command = ["four" if argument == "two" else argument for argument in command]
    assert (
        "does not match --target-table or --clickhouse-cluster"
        in populated_harness.shunt(*mismatched_command, expected_exit_code=2).stderr
    )
    populated_harness.shunt(*command, "--execute")
    assert populated_harness.get_row_counts() == [8000, 8000]


def test_cluster_is_resolved_from_local_config_file(populated_harness, tmp_path):
    (tmp_path / "config.d").mkdir()
    (tmp_path / "config.xml").write_text(
        '<clickhouse><http_port>1</http_port><remote_servers incl="servers"/></clickhouse>'
    )
    (tmp_path / "config.d/site.xml").write_text(
        f"<clickhouse><http_port>{populated_harness.nodes[0].port}</http_port>"
        f"<include_from>{tmp_path}/included.xml</include_from></clickhouse>"
    )
    (tmp_path / "included.xml").write_text(
        f"<clickhouse><servers><two><shard><replica><host>127.0.0.1</host><user>{USER}</user>"
        '<password from_env="LAB_PASSWORD"/></replica></shard></two></servers></clickhouse>'
    )
    dry_run_process = populated_harness.shunt(
        "clickhouse",
        "rebalance",
        "--clickhouse-config",
        tmp_path / "config.xml",
        "--clickhouse-cluster",
        "two",
        "--target-database",
        "db",
        "--target-table",
        "events_local",
        "--json",
        LAB_PASSWORD=PASSWORD,
    )
    assert dry_run_process.json["tables"][0]["units"] == 1


def test_parts_orphaned_by_clickhouse_reshard_are_reported(populated_harness):
    populated_harness.query("CREATE TABLE db.events_local_tmprshrd AS db.events_local")
    populated_harness.query("INSERT INTO db.events_local_tmprshrd VALUES (1, 1, ''), (2, 2, '')")
    populated_harness.query("ALTER TABLE db.events_local_tmprshrd DETACH PARTITION 1")
    for subcommand in "status", "rebalance":
        assert (
            "left 2 parts in db.events_local_tmprshrd"
            in populated_harness.run_shunt(subcommand).stdout
        )


@pytest.mark.parametrize(
    "flags, expected_message",
    [
        (["--workers", "0"], "from 1 to 256"),
        (["--rate", "fast"], "not a valid size"),
        (["--window", "22-6"], "not a daily window"),
        (["--order", "up"], "newest or oldest"),
        (["--exceute"], "unexpected argument --exceute"),
    ],
)
def test_invalid_flag_reports_usage_error(shunt, flags, expected_message):
    shunt_process = shunt(
        "clickhouse", "rebalance", "http://127.0.0.1:1", "db.t", *flags, expected_exit_code=2
    )
    assert expected_message in shunt_process.stderr
