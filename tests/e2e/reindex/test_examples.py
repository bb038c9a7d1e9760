"""Runs the example commands from the help text and the documentation."""

import pytest

from lab.process import wait_until
from doc_commands import find_examples, build_local_arguments
from .clusters import LOG_MAPPINGS, make_log_document, list_indices

pytestmark = pytest.mark.xdist_group("reindex")


def test_reindex_examples_succeed(clusters, shunt):
    clusters.source.request_json(
        "PUT",
        "/_index_template/logs",
        {"index_patterns": ["logs*"], "template": {"mappings": LOG_MAPPINGS}},
    )
    for index in "logs", "logs-1":
        clusters.source.load_documents(
            index, [make_log_document(1, updated_at="2024-01-01T00:00:00Z")]
        )
    for line in find_examples("reindex"):
        shunt(
            *build_local_arguments(
                line, {"old:9200": clusters.source.url, "new:9200": clusters.dest.url}
            )
        )
        [copied_index] = [name for name in list_indices(clusters.dest) if name.startswith("logs")]
        clusters.assert_copied(copied_index)
        clusters.dest.request_json("DELETE", f"/{copied_index}")


def test_worker_examples_succeed(shunt, redis):
    for line in find_examples("worker"):
        redis.run_command("CONFIG", "RESETSTAT")
        shunt_process = shunt.start(*build_local_arguments(line, {r"redis://\w+:6379": redis.url}))
        wait_until(
            lambda: "evalsha" in redis.run_command("INFO", "commandstats"),
            "the worker to poll the journal",
        )
        shunt_process.interrupt()
        shunt_process.assert_exit_code(0)


def test_misspelled_index_error_includes_suggestion(clusters):
    clusters.create_source_index(1, "logs-2024")
    for misspelled_pattern, expected_suggestion in [
        ("lgos-2024", "logs-2024"),
        ("lgos-*", "logs-*"),
        ("logs-2024,logs-2042", "logs-2024"),
    ]:
        assert f"did you mean {expected_suggestion}?" in clusters.assert_rejected(
            "-d", misspelled_pattern
        )
    assert "did you mean" not in clusters.assert_rejected("-d", "metrics")
