"""Monitors and controls a rebalance through the web UI in Chromium."""

import pytest

from lab.process import wait_until

SHARD_SIZE_SQL = (
    "SELECT sum(bytes_on_disk) FROM system.parts"
    " WHERE active AND rows > 0 AND table = 'events_local'"
)


def get_shard_sizes(job, size_field):
    return [shard[size_field] for shard in job["shards"]]


def test_web_ui_displays_and_controls_rebalance(harness, shunt, browser):
    harness.create_table("two")
    harness.insert_rows(1)
    initial_sizes = [int(size) for size in harness.query_each_shard(SHARD_SIZE_SQL)]
    ui = shunt.start_ui()
    browser.open_url(f"{ui.url}#token={ui.token}")
    browser.wait_for_text("body", "no jobs yet")
    assert browser.driver.current_url == ui.url

    shunt_process = harness.start_shunt("rebalance", "--shell", "sh -c", "--rate", 1, "--execute")
    browser.wait_for_text("#shards", "db.events")
    browser.wait_for_text("#throughput", "rate limit, 1 B/s")
    browser.wait_for_text("#units", "db.events_local partition")
    job = ui.call_api("GET", "/jobs/1")
    assert get_shard_sizes(job, "before") == get_shard_sizes(job, "now") == initial_sizes
    assert get_shard_sizes(job, "planned") == pytest.approx([initial_sizes[0] / 2] * 2, rel=0.05)
    assert (
        ui.get_metrics()["shunt_job_shard_amount", "1", "1", "db.events", "now"] == initial_sizes[0]
    )
    formatted_size = f"{initial_sizes[0] / 1024:.1f} KiB"
    assert f"1\t{formatted_size}\t{formatted_size}\t" in browser.get_text("#shards")

    browser.find_element("#pause").click()
    browser.wait_for_text("#status", "paused by the operator")
    browser.wait_for_text("#state", "paused")
    browser.find_element("[name=rate]").send_keys("fast\n")
    browser.wait_for_text("#control-error", "'fast' is not a valid size")
    assert "400" in "".join(browser.get_console_errors())
    browser.find_element("[name=rate]").clear()
    browser.find_element("[name=rate]").send_keys("1 GB")
    browser.find_element("[name=workers]").send_keys("3")
    browser.find_element("#apply-limits").click()
    wait_until(lambda: shunt.get_job()["rate"] == 10**9, "the rate limit update")
    assert shunt.get_job()["workers"] == 3
    browser.wait_for_text("#resume", "Resume")
    wait_until(lambda: not browser.get_text("#control-error"), "the error message to be cleared")
    assert harness.get_row_counts() == [16000, 0]

    browser.find_element("#resume").click()
    shunt_process.assert_exit_code(0)
    browser.wait_for_text("#state", "done")
    assert "100%" in browser.get_text("#details") and browser.get_text("#controls") == ""
    job = shunt.get_job()
    assert get_shard_sizes(job, "before") == initial_sizes
    assert get_shard_sizes(job, "now") == [
        int(size) for size in harness.query_each_shard(SHARD_SIZE_SQL)
    ]
    assert browser.get_console_errors() == []

    ui.shunt_process.kill()
    browser.wait_for_text("#poll-error", "did not respond")


def test_move_job_reports_shard_sizes_of_moved_partition_only(harness, shunt):
    harness.create_table("two")
    harness.insert_rows(1)
    harness.run_shunt("move", "--partition", 1, "--from-shard", 1, "--to-shard", 2, "--execute")
    partition_sizes = harness.query_each_shard(SHARD_SIZE_SQL + " AND partition = '1'")
    assert get_shard_sizes(shunt.get_job(), "now") == [int(size) for size in partition_sizes]
    assert "before" in shunt("jobs", "show", 1).stdout
