"""Selection of the default journal, and errors for an invalid journal location."""

import pytest

from legacy_journal import write_redis_journal, write_sqlite_journal


def test_default_journal_is_environment_variable_then_sqlite_file(shunt, redis):
    write_sqlite_journal(shunt.journal_path, "in the file")
    assert shunt.get_job()["subject"] == "in the file"

    shunt.environment.update(
        SHUNT_JOURNAL=f"redis://127.0.0.1:{redis.port}", SHUNT_JOURNAL_PASSWORD="s3cret-of-redis"
    )
    assert shunt("jobs", "list").stdout == f"No jobs in redis://127.0.0.1:{redis.port}.\n"
    write_redis_journal(redis, "in Redis")
    assert (
        shunt.get_job()["subject"]
        == shunt.start_ui().call_api("GET", "/jobs/1")["subject"]
        == "in Redis"
    )
    assert "job 1 has the kind 'dml'" in shunt("worker", "--job", 1, expected_exit_code=2).stderr
    assert "in the file" in shunt("jobs", "list", "--journal", shunt.journal_path).stdout
    assert (
        "must be an absolute path"
        in shunt("jobs", "list", expected_exit_code=2, SHUNT_JOURNAL="journal.db").stderr
    )


def test_redis_host_variable_applies_only_to_chillastic_compatible_commands(shunt, redis):
    write_sqlite_journal(shunt.journal_path, "in the file")
    write_redis_journal(redis, "in Redis")
    shunt.environment.update(
        REDIS_HOST="127.0.0.1", REDIS_PORT=str(redis.port), SHUNT_JOURNAL_PASSWORD="s3cret-of-redis"
    )

    list_process = shunt("jobs", "list")
    assert (
        "in the file" in list_process.stdout
        and f"redis://127.0.0.1:{redis.port}" in list_process.stderr
    )
    assert "job 1 has the kind 'dml'" in shunt("worker", "--job", 1, expected_exit_code=2).stderr
    assert (
        "REDIS_PORT is not" in shunt("worker", expected_exit_code=2, REDIS_PORT="tcp://x:1").stderr
    )
    assert "in the file" in shunt("jobs", "list", REDIS_PORT="tcp://x:1").stdout


@pytest.mark.parametrize(
    "command, journal_location, expected_message",
    [
        ("jobs list", "missing.db", "missing.db does not exist; check the --journal path"),
        ("jobs list", "notes", "not a journal"),
        ("ui", "localhost:6379", "specify a server as redis://host:port"),
        ("ui", "no/such/directory", "No such file or directory"),
    ],
)
def test_invalid_journal_location_is_rejected_without_creating_file(
    shunt, tmp_path, monkeypatch, command, journal_location, expected_message
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes").write_text("These are my notes.")
    assert (
        expected_message
        in shunt(*command.split(), "--journal", journal_location, expected_exit_code=2).stderr
    )
    assert [file_path.name for file_path in tmp_path.iterdir()] == ["notes"]
