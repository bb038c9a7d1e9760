"""Recovery after SIGKILL of shunt, a worker, Redis or the destination cluster."""

import signal
import subprocess
import threading

import pytest

from lab.process import run_servers, wait_until
from lab.redis import Redis
from .clusters import (
    COPY_LOGS_FLAGS,
    is_bulk_request,
    list_indices,
    match_nth_request,
    get_index_settings,
)

pytestmark = pytest.mark.xdist_group("reindex")

SMALL_UNIT_FLAGS = *COPY_LOGS_FLAGS, "--unit-size", 200


def make_predicate_factory(method, path_substring, ordinal=1):
    return lambda: match_nth_request(
        ordinal, lambda request: request.method == method and path_substring in request.path
    )


CRASH_POINTS = {
    "state_index_created": make_predicate_factory("PUT", "/.shunt-"),
    "index_created": make_predicate_factory("PUT", "/logs"),
    "settings_overridden": make_predicate_factory("PUT", "/logs/_settings"),
    "copying": lambda: match_nth_request(5, is_bulk_request),
    "settings_restored": make_predicate_factory("PUT", "/logs/_settings?"),
    "alias_switched": make_predicate_factory("POST", "/_aliases"),
    "state_index_deleted": make_predicate_factory("DELETE", "/.shunt-"),
}
DEFAULT_CRASH_POINTS = "settings_overridden", "copying", "alias_switched", "state_index_deleted"


def assert_settings_restored(clusters):
    index_settings = get_index_settings(clusters.dest, "logs")
    assert (
        index_settings["index.refresh_interval"],
        index_settings["index.number_of_replicas"],
    ) == ("3s", "2")


@pytest.fixture
def logs_index(clusters):
    clusters.create_source_index(3000, shard_count=2, refresh_interval="3s", number_of_replicas=2)


@pytest.mark.parametrize(
    "crash_point",
    [
        name if name in DEFAULT_CRASH_POINTS else pytest.param(name, marks=pytest.mark.thorough)
        for name in CRASH_POINTS
    ],
)
def test_rerunning_command_completes_killed_job(clusters, start_proxy, logs_index, crash_point):
    flags = *SMALL_UNIT_FLAGS, "--switch-alias", "live"
    clusters.kill_after_request(start_proxy("--dest"), CRASH_POINTS[crash_point](), *flags)

    shunt_process = clusters.run_reindex(*flags)

    clusters.assert_copied("logs", "live")
    assert_settings_restored(clusters)
    assert (
        shunt_process.json["job"],
        shunt_process.json["written"],
        shunt_process.json["amount_done"],
    ) == (1, 3000, 3000)


@pytest.mark.parametrize("recovery_action", ["abort", "delete_journal"])
def test_index_settings_are_restored_after_crash(
    clusters, start_proxy, logs_index, recovery_action
):
    clusters.kill_after_request(
        start_proxy("--dest"), match_nth_request(5, is_bulk_request), *SMALL_UNIT_FLAGS
    )
    overridden_settings = get_index_settings(clusters.dest, "logs")
    assert (
        overridden_settings["index.refresh_interval"],
        overridden_settings["index.number_of_replicas"],
    ) == ("-1", "0")

    if recovery_action == "abort":
        clusters.shunt("jobs", "abort", 1)
        assert list_indices(clusters.dest) == ["logs"]
    else:
        clusters.shunt.delete_journal()
        clusters.run_reindex(*SMALL_UNIT_FLAGS)
        clusters.assert_copied()
    assert_settings_restored(clusters)


def test_concurrent_job_is_rejected_and_sigint_restores_settings(clusters, logs_index):
    shunt_process = clusters.start_reindex(
        *SMALL_UNIT_FLAGS, "--rate", 200, *clusters.write_mutator("")
    )
    wait_until(
        lambda: clusters.shunt.get_job().get("units_done"), "the first work unit to complete"
    )

    other_journal_flags = "--journal", clusters.shunt.directory / "other.db"
    assert "with another journal" in clusters.assert_rejected(
        *COPY_LOGS_FLAGS, *clusters.write_mutator(""), *other_journal_flags
    )
    assert "belongs to an unfinished job" in clusters.assert_rejected(
        *COPY_LOGS_FLAGS, "--existing", "append", *other_journal_flags
    )
    shunt_process.interrupt()

    assert shunt_process.assert_exit_code(1).json["state"] == "stopped"
    assert_settings_restored(clusters)
    clusters.shunt("jobs", "set", 1, "--rate", 0)
    clusters.shunt("jobs", "resume", 1)
    clusters.assert_copied()


def test_job_completes_after_destination_crash(clusters, start_proxy, logs_index):
    kill_event = start_proxy("--dest").add_failpoint(
        match_nth_request(8, is_bulk_request),
        lambda request: request.forward() and clusters.dest.kill(),
    )
    shunt_process = clusters.start_reindex(*SMALL_UNIT_FLAGS)
    assert kill_event.wait(60)
    clusters.dest.start()

    assert (
        "comparing all" not in shunt_process.assert_exit_code(0).stderr
    ), "acknowledged documents were lost"
    clusters.assert_copied()
    assert_settings_restored(clusters)


def start_worker(clusters, redis):
    return clusters.shunt.start("worker", "--journal", redis.url, "--job", 1, "--json")


def get_redis_job(clusters, redis):
    shunt_process = clusters.shunt.start("jobs", "show", 1, "--journal", redis.url, "--json")
    return shunt_process.json if shunt_process.process.wait(60) == 0 else {}


def start_suspended_worker(clusters, dest_proxy, redis, shunt_process):
    """Starts a worker and sends it SIGSTOP while the proxy blocks one of its bulk requests.

    Returns the worker and an event that unblocks the request.
    """
    wait_until(
        lambda: get_redis_job(clusters, redis).get("units_done"), "the first work unit to complete"
    )
    shunt_process.process.send_signal(signal.SIGSTOP)
    worker = start_worker(clusters, redis)
    wait_until(
        lambda: get_redis_job(clusters, redis)["processes"] == 2, "the worker to join the job"
    )
    request_blocked, unblock_event = threading.Event(), threading.Event()

    def suspend_worker_and_block_request(request):
        worker.process.send_signal(signal.SIGSTOP)
        request_blocked.set()
        unblock_event.wait(60)
        return request.forward()

    dest_proxy.add_failpoint(is_bulk_request, suspend_worker_and_block_request)
    assert request_blocked.wait(30)
    shunt_process.process.send_signal(signal.SIGCONT)
    return worker, unblock_event


def test_lease_of_killed_worker_is_reassigned_to_remaining_workers(
    clusters, start_proxy, logs_index, redis
):
    dest_proxy = start_proxy("--dest")
    shunt_process = clusters.start_reindex(
        *SMALL_UNIT_FLAGS, "--journal", redis.url, "-c", 1, "--rate", 400
    )
    suspended_worker, unblock_event = start_suspended_worker(
        clusters, dest_proxy, redis, shunt_process
    )
    other_workers = [start_worker(clusters, redis) for _ in range(2)]
    suspended_worker.kill()
    unblock_event.set()

    assert shunt_process.assert_exit_code(0).json["written"] == 3000
    clusters.assert_copied()
    assert all(worker.assert_exit_code(0).json["units_done"] > 0 for worker in other_workers)


def test_resumed_stale_worker_cannot_commit_or_overwrite_newer_documents(
    clusters, start_proxy, logs_index, redis
):
    dest_proxy = start_proxy("--dest")
    flags = *SMALL_UNIT_FLAGS, "--journal", redis.url, "-c", 1, "--catch-up", "at"
    shunt_process = clusters.start_reindex(*flags, "--rate", 400)
    suspended_worker, unblock_event = start_suspended_worker(
        clusters, dest_proxy, redis, shunt_process
    )
    clusters.source.request_json(
        "POST",
        "/logs/_update_by_query?refresh",
        {"script": "ctx._source.text = 'newer'; ctx._source.at = System.currentTimeMillis()"},
    )
    clusters.shunt("jobs", "set", 1, "--rate", 0, "--journal", redis.url)
    shunt_process.assert_exit_code(0)
    completed_job = get_redis_job(clusters, redis)

    unblock_event.set()
    suspended_worker.process.send_signal(signal.SIGCONT)

    suspended_worker.assert_exit_code(0)
    assert (
        get_redis_job(clusters, redis)["units_done"]
        == completed_job["units_done"]
        == completed_job["units"]
    )
    clusters.dest.request_json("POST", "/logs/_refresh")
    clusters.assert_copied()


def start_job_with_blocked_worker(clusters, dest_proxy, redis):
    """Starts a job and a worker whose index settings update is blocked in the proxy.

    Returns the owner process, the worker, and an event that unblocks the update.
    """

    def block_settings_update():
        request_blocked, unblock_event = threading.Event(), threading.Event()
        dest_proxy.add_failpoint(
            make_predicate_factory("PUT", "/logs/_settings")(),
            lambda request: request_blocked.set() or unblock_event.wait(100) and request.forward(),
        )
        return request_blocked, unblock_event

    (owner_blocked, owner_unblock_event), (worker_blocked, worker_unblock_event) = (
        block_settings_update(),
        block_settings_update(),
    )
    shunt_process = clusters.start_reindex(*SMALL_UNIT_FLAGS, "--journal", redis.url, "-c", 1)
    assert owner_blocked.wait(60), shunt_process.stderr
    worker = start_worker(clusters, redis)
    assert worker_blocked.wait(60), worker.stderr
    owner_unblock_event.set()
    return shunt_process, worker, worker_unblock_event


@pytest.mark.thorough
def test_worker_resumed_after_job_completion_restores_index_settings(
    clusters, start_proxy, logs_index, redis
):
    shunt_process, worker, unblock_event = start_job_with_blocked_worker(
        clusters, start_proxy("--dest"), redis
    )
    worker.process.send_signal(signal.SIGSTOP)
    shunt_process.assert_exit_code(0)

    unblock_event.set()
    worker.process.send_signal(signal.SIGCONT)

    worker.assert_exit_code(0)
    clusters.assert_copied()
    assert_settings_restored(clusters)


def test_abort_waits_for_workers_before_cleanup(clusters, start_proxy, logs_index, redis):
    shunt_process, worker, unblock_event = start_job_with_blocked_worker(
        clusters, start_proxy("--dest"), redis
    )
    abort_process = clusters.shunt.start("jobs", "abort", 1, "--journal", redis.url)
    wait_until(
        lambda: get_redis_job(clusters, redis)["state"] != "running",
        "the job to leave the running state",
    )
    with pytest.raises(subprocess.TimeoutExpired):
        shunt_process.process.wait(1.5)

    unblock_event.set()

    abort_process.assert_exit_code(0)
    worker.assert_exit_code(0)
    clusters.assert_no_leftover_state()
    assert_settings_restored(clusters)


@pytest.mark.parametrize("persistence", ["durable", "stale_snapshot", "none"])
def test_job_is_recoverable_after_redis_crash(
    clusters, start_proxy, logs_index, tmp_path, persistence
):
    redis = Redis(tmp_path / "redis", durable=persistence == "durable")
    dest_proxy = start_proxy("--dest")
    if persistence == "stale_snapshot":
        dest_proxy.add_failpoint(
            match_nth_request(3, is_bulk_request),
            lambda request: redis.run_command("SAVE") and request.forward(),
        )
    kill_event = dest_proxy.add_failpoint(
        match_nth_request(8, is_bulk_request), lambda request: redis.kill() or request.forward()
    )
    with run_servers(redis):
        environment = {"REDIS_HOST": f"127.0.0.1:{redis.port}"}
        shunt_process = clusters.start_reindex(*SMALL_UNIT_FLAGS, **environment)
        clusters.shunt.start("worker", **environment)
        assert kill_event.wait(60)
        redis.start()
        if persistence == "none":
            assert "has lost records of job 1" in shunt_process.assert_exit_code(1).stderr
            shunt_process = clusters.start_reindex(*SMALL_UNIT_FLAGS, **environment)
        assert shunt_process.assert_exit_code(0).json["written"] == 3000
    clusters.assert_copied()
    assert_settings_restored(clusters)


def test_killed_job_resumes_from_redis_without_stored_passwords(
    clusters, start_proxy, logs_index, redis
):
    dest_proxy = start_proxy("--dest")
    clusters.urls["--dest"] = dest_proxy.url.replace("http://", "ann:hush-of-ann@")
    clusters.kill_after_request(
        dest_proxy, match_nth_request(5, is_bulk_request), *SMALL_UNIT_FLAGS, "--journal", redis.url
    )
    url_without_password = f"redis://127.0.0.1:{redis.port}"
    assert (
        "SHUNT_JOURNAL_PASSWORD"
        in clusters.shunt(
            "jobs", "list", "--journal", url_without_password, expected_exit_code=2
        ).stderr
    )
    wait_until(
        lambda: get_redis_job(clusters, redis)["state"] == "stopped", "the owner's lease to expire"
    )

    clusters.shunt(
        "jobs",
        "resume",
        1,
        "--journal",
        url_without_password,
        SHUNT_DEST_PASSWORD="hush-of-ann",
        SHUNT_JOURNAL_PASSWORD="s3cret-of-redis",
    )

    clusters.assert_copied()
    assert len({request.headers["Authorization"] for request in dest_proxy.requests}) == 1
    stored_bytes = b"".join(file.read_bytes() for file in redis.directory.glob("appendonlydir/*"))
    output_bytes = "".join(
        shunt_process.stdout + shunt_process.stderr for shunt_process in clusters.shunt.processes
    ).encode()
    assert b"ann@127.0.0.1" in stored_bytes
    assert (
        b"hush-of" not in stored_bytes + output_bytes
        and b"s3cret" not in stored_bytes + output_bytes
    )


def test_worker_with_mismatched_scripts_exits_with_error(clusters, logs_index, redis):
    shunt_process = clusters.start_reindex(
        *SMALL_UNIT_FLAGS,
        *clusters.write_mutator(""),
        "--journal",
        redis.url,
        "-c",
        1,
        "--rate",
        200,
    )
    wait_until(
        lambda: get_redis_job(clusters, redis).get("units_done"), "the first work unit to complete"
    )
    clusters.write_mutator("return null;")

    assert (
        "scripts on this machine differ" in start_worker(clusters, redis).assert_exit_code(1).stderr
    )
    clusters.shunt("jobs", "set", 1, "--rate", 0, "--journal", redis.url)
    shunt_process.assert_exit_code(0)
    clusters.assert_copied()
