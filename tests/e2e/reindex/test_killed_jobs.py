"""The status that the CLI, API and metrics report for a job whose process was killed."""

import pytest

from lab.process import wait_until
from .clusters import COPY_LOGS_FLAGS

pytestmark = pytest.mark.xdist_group("reindex")


def kill_paused_job(clusters, shunt):
    clusters.create_source_index(300)
    shunt_process = clusters.start_reindex(*COPY_LOGS_FLAGS, "--rate", 1)
    wait_until(lambda: shunt.get_job().get("units"), "the job to plan its work units")
    shunt("jobs", "pause", 1)
    wait_until(lambda: shunt.get_job()["status"] == "paused by the operator", "the job to pause")
    shunt_process.kill()
    shunt("jobs", "set", 1, "--rate", 0)


def test_job_killed_while_paused_is_reported_as_stopped_by_cli_api_and_metrics(clusters, shunt):
    kill_paused_job(clusters, shunt)
    ui, job = shunt.start_ui(), shunt.get_job()

    assert (job["state"], job["status"]) == (
        "stopped",
        "the job's process exited without cleaning up",
    )
    assert job == ui.call_api("GET", "/jobs/1")
    assert " stopped " in shunt("jobs", "list").stdout
    assert f"stopped ({job['status']})" in shunt("jobs", "show", 1).stdout
    metrics = ui.get_metrics()
    assert metrics["shunt_job_info", "1", "reindex", "documents", "stopped", job["subject"]] == 1
    assert metrics["shunt_job_held_back", "1"] == 0


@pytest.mark.thorough
def test_killed_job_is_resumable_before_lease_expires(clusters, shunt, redis):
    shunt.environment["SHUNT_JOURNAL"] = redis.url
    kill_paused_job(clusters, shunt)

    assert shunt("jobs", "resume", 1, "--json").json["state"] == "done"
    clusters.assert_copied()
