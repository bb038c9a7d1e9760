"""Tests `shunt ui` with a running job, on the SQLite and Redis journals."""

import pytest

from lab.process import wait_until
from legacy_journal import write_redis_journal, write_sqlite_journal
from .database import INCREMENT_SQL

pytestmark = pytest.mark.xdist_group("mysql")


def test_api_reports_and_controls_running_job(db, shunt, journal_flags):
    db.create_counter_table(5000)
    ui = shunt.start_ui(*journal_flags)
    shunt_process = db.start_dml(INCREMENT_SQL, "--rate", 20, "--chunk-size", 20, *journal_flags)
    job = {}

    def poll_job(condition):
        if ui.call_api("GET", "/jobs")["jobs"]:
            job.update(ui.call_api("GET", "/jobs/1"))
            return condition()

    wait_until(
        lambda: poll_job(lambda: job["speed"] > 0 and job["throughput"]),
        "the job to report nonzero throughput",
    )
    assert (job["state"], job["kind"], job["rate"]) == ("running", "dml", 20)
    assert job["amount"] == pytest.approx(5000, rel=0.1)
    remaining_row_count = job["amount"] - job["amount_done"] - job["amount_in_flight"]
    assert job["seconds_left"] == pytest.approx(remaining_row_count / job["speed"])

    paused_job = ui.call_api("POST", "/jobs/1/pause")
    assert (paused_job["state"], paused_job["speed"], paused_job["seconds_left"]) == (
        "paused",
        0,
        None,
    )
    wait_until(lambda: poll_job(lambda: job["notes"]), "an entry in the job's notes field")
    wait_until(
        lambda: poll_job(lambda: job["status"] == "paused by the operator"), "the job to pause"
    )
    assert ui.get_metrics()["shunt_job_held_back", "1"] == 1

    ui.call_api("POST", "/jobs/1/set?rate=0&workers=2&window=always")
    ui.call_api("POST", "/jobs/1/resume")
    shunt_process.assert_exit_code(0)
    assert db.count_by_value() == {1: 5000}
    completed_job = ui.call_api("GET", "/jobs/1")
    assert completed_job == shunt("jobs", "show", 1, "--json", *journal_flags).json
    assert (
        completed_job["state"] == "done"
        and completed_job["amount_done"] == completed_job["amount"] > 0
    )
    metrics = ui.get_metrics()
    assert metrics["shunt_job_amount_done", "1"] == completed_job["amount_done"]
    assert metrics["shunt_job_held_back", "1"] == 0
    assert "already done" in ui.call_api("POST", "/jobs/1/pause", 409)["error"]


def test_job_in_legacy_journal_is_displayed_and_resumed(db, shunt, journal_flags, request):
    db.create_counter_table(1000)
    # This process creates the job's checkpoint on the server.
    first_process = db.start_dml(INCREMENT_SQL, "--rate", 1)
    wait_until(lambda: shunt.get_job().get("units"), "the job to plan its work units")
    first_process.kill()
    job_key = shunt.get_job()["subject"]
    if str(journal_flags[1]).startswith("redis:"):
        write_redis_journal(request.getfixturevalue("redis"), job_key)
    else:
        write_sqlite_journal(journal_flags[1], job_key)

    job = shunt.start_ui(*journal_flags).call_api("GET", "/jobs/1")
    assert (job["state"], job["amount"], job["open_units"][0]["unit"]) == ("stopped", 20, "1 to 20")
    assert job["shards"] == job["throughput"] == job["notes"] == []
    assert db.run_dml(INCREMENT_SQL, "--rate", 0, "--json", *journal_flags).json["job"] == 1
    assert db.count_by_value() == {1: 1000}
