"""Tests --hook and the JSON fields common to plans and results."""

import json
import time

import pytest

from lab.process import wait_until
from .database import INCREMENT_SQL

pytestmark = pytest.mark.xdist_group("mysql")


def get_inactive_window():
    hour = time.localtime().tm_hour
    return f"{(hour + 3) % 24}:00-{(hour + 4) % 24}:00"


class HookRecorder:
    """A --hook command that records the stdin JSON and the environment of each invocation."""

    def __init__(self, directory):
        self._log_path = directory / "calls"
        self._log_path.touch()
        script_path = directory / "hook.py"
        script_path.write_text(
            "import json, os, sys\n" "print(json.dumps([json.load(sys.stdin), dict(os.environ)]))\n"
        )
        self.flags = "--hook", f"echo noise; /usr/bin/python3 -S {script_path} >> {self._log_path}"

    def read_invocations(self):
        return [json.loads(line) for line in self._log_path.read_text().split("\n")[:-1]]

    def read_events(self):
        return [environment["SHUNT_EVENT"] for _, environment in self.read_invocations()]


@pytest.fixture
def hook(db, tmp_path):
    db.create_counter_table(1000)
    return HookRecorder(tmp_path)


def test_hook_receives_waiting_resumed_and_done_events(db, shunt, hook):
    plan = db.plan_dml(INCREMENT_SQL, *hook.flags)
    assert (plan["state"], plan["kind"], hook.read_invocations()) == ("planned", "dml", [])
    shunt_process = shunt.start(
        "dml",
        db.url,
        INCREMENT_SQL,
        "--execute",
        "--json",
        "--window",
        get_inactive_window(),
        *hook.flags,
        SHUNT_JOURNAL_PASSWORD="s3cret",
        SHUNT_DEST_API_KEY="s3cret",
        SHUNT_EVENT="stale",
    )
    wait_until(hook.read_invocations, "the first hook invocation")
    shunt("jobs", "set", 1, "--window", "always", "--rate", 1)
    wait_until(lambda: len(hook.read_invocations()) > 1, "the second hook invocation")
    shunt("jobs", "set", 1, "--rate", 0)
    shunt_process.assert_exit_code(0)

    assert hook.read_events() == ["waiting", "resumed", "done"]
    (
        (waiting_payload, first_environment),
        _,
        (done_payload, last_environment),
    ) = hook.read_invocations()
    assert (
        "waiting for the window" in waiting_payload["status"] in first_environment["SHUNT_MESSAGE"]
    )
    assert (
        done_payload == shunt_process.json
        and done_payload["subject"] == waiting_payload["subject"] == plan["subject"]
    )
    assert (
        last_environment["SHUNT_JOB"] == "1"
        and "1,000 rows changed" in last_environment["SHUNT_MESSAGE"]
    )
    assert "s3cret" not in json.dumps(hook.read_invocations())


def test_hook_receives_refused_failed_and_aborted_events(db, shunt, hook, tmp_path):
    journal_flags = "--journal", tmp_path / "a journal"
    db.run_dml("DELETE FROM `$(exit 1)`", *hook.flags, expected_exit_code=2)
    shunt_process = db.run_dml(
        "UPDATE t SET n = NULL", *hook.flags, *journal_flags, expected_exit_code=1
    )
    assert f"`shunt jobs abort 1 --journal '{journal_flags[1]}'`" in shunt_process.stderr
    shunt("jobs", "abort", 1, *journal_flags)

    assert hook.read_events() == ["refused", "failed", "aborted"]
    rejection_message, failure_message, _ = (
        environment["SHUNT_MESSAGE"] for _, environment in hook.read_invocations()
    )
    assert ".$(exit 1)" in rejection_message and "cannot be null" in failure_message


def test_hook_failure_is_reported_without_failing_job(db, hook):
    shunt_process = db.run_dml(INCREMENT_SQL, "--hook", "echo no network >&2; exit 7")
    assert "the hook failed: no network" in shunt_process.stderr and db.count_by_value() == {
        1: 1000
    }
