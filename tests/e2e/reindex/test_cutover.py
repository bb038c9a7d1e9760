"""Catch-up passes and alias switching with concurrent writes to the source."""

import threading
import time

import pytest

from lab.http_proxy import Response
from .clusters import COPY_LOGS_FLAGS, is_bulk_request, make_log_document, match_nth_request

pytestmark = pytest.mark.xdist_group("reindex")

CATCH_UP_FLAGS = "--catch-up", "at"


def upsert_document(server, document_id, index="logs", **fields):
    server.request_json(
        "PUT",
        f"/{index}/_doc/d{document_id}",
        {"n": document_id, "at": int(time.time() * 1000), "text": "changed", **fields},
    )


def run_before_bulk_request(dest_proxy, action, ordinal=1):
    return dest_proxy.add_failpoint(
        match_nth_request(ordinal, is_bulk_request),
        lambda request: (action(), request.forward())[1],
    )


def list_alias_indices(server, alias):
    return sorted(server.request_json("GET", f"/_alias/{alias}"))


@pytest.mark.parametrize("has_index_stats", [True, False])
def test_catch_up_applies_updates_and_deletes(clusters, start_proxy, has_index_stats):
    clusters.create_source_index(2000, shard_count=2)
    clusters.source.load_documents("logs", [make_log_document(2000, at="2999-01-01")])
    if not has_index_stats:
        start_proxy("--source").handler = lambda request: (
            Response.from_json({}, 403) if "/_stats" in request.path else request.forward()
        )
    run_before_bulk_request(
        start_proxy("--dest"),
        lambda: [
            upsert_document(clusters.source, 3),
            upsert_document(clusters.source, 5000),
            clusters.source.request_json("DELETE", "/logs/_doc/d4"),
        ],
    )

    shunt_process = clusters.run_reindex(*COPY_LOGS_FLAGS, *CATCH_UP_FLAGS, "--delete-missing")

    clusters.assert_copied()
    assert shunt_process.json["written"] == 2001 and "comparing all" not in shunt_process.stderr


def test_concurrent_write_fails_job_without_catch_up(clusters, start_proxy):
    clusters.create_source_index(2000)
    run_before_bulk_request(start_proxy("--dest"), lambda: upsert_document(clusters.source, 3))
    assert (
        "was written to while it was read"
        in clusters.run_reindex(*COPY_LOGS_FLAGS, expected_exit_code=1).json["error"]
    )
    assert clusters.run_reindex(*COPY_LOGS_FLAGS).json["job"] == 1
    clusters.assert_copied()


def test_deletes_are_propagated_only_with_delete_missing(clusters, start_proxy):
    clusters.create_source_index(100)
    run_before_bulk_request(
        start_proxy("--dest"), lambda: clusters.source.request_json("DELETE", "/logs/_doc/d4")
    )

    error = clusters.run_reindex(*COPY_LOGS_FLAGS, *CATCH_UP_FLAGS, expected_exit_code=1).json[
        "error"
    ]

    assert "logs has 1 document that the source does not have" in error
    assert clusters.dest.count_documents("logs") == 100
    clusters.run_reindex(*COPY_LOGS_FLAGS, *CATCH_UP_FLAGS, "--delete-missing")
    clusters.assert_copied()


def test_alias_is_switched_atomically_after_source_writes_stop(clusters, start_proxy):
    server = clusters.dest
    clusters.set_clusters(server, server)
    alias = {"filter": {"exists": {"field": "n"}}, "is_write_index": True}
    clusters.create_source_index(1000, aliases={"live": alias})
    clusters.create_source_index(10, "unrelated", aliases={"live": {}})
    flags = (
        *COPY_LOGS_FLAGS,
        *CATCH_UP_FLAGS,
        "--rename",
        "logs=v2",
        "--shards",
        2,
        "--switch-alias",
        "live",
    )
    document_ids = iter(range(500, 5000))
    dest_proxy = start_proxy("--dest")
    dest_proxy.handler = lambda request: (
        upsert_document(server, next(document_ids), "live"),
        request.forward(),
    )[1]

    assert (
        "still being written to" in clusters.run_reindex(*flags, expected_exit_code=1).json["error"]
    )
    assert list_alias_indices(server, "live") == ["logs", "unrelated"]

    dest_proxy.handler = lambda request: request.forward()
    server.request_json("POST", "/logs/_refresh")
    observed_counts, stop_event = set(), threading.Event()

    def poll_document_count():
        while not stop_event.wait(0.005):
            observed_counts.add(server.count_documents("live"))

    reader_thread = threading.Thread(target=poll_document_count)
    reader_thread.start()
    try:
        clusters.run_reindex(*flags)
    finally:
        stop_event.set()
        reader_thread.join()

    clusters.assert_copied("logs", "v2")
    assert observed_counts == {server.count_documents("logs") + 10}
    assert list_alias_indices(server, "live") == ["unrelated", "v2"]
    assert server.request_json("GET", "/v2/_alias")["v2"]["aliases"] == {"live": alias}


def test_write_between_verification_and_alias_switch_is_reported(clusters, start_proxy):
    clusters.create_source_index(10)
    start_proxy("--dest").add_failpoint(
        lambda request: request.path == "/_aliases",
        lambda request: upsert_document(clusters.source, 1) or request.forward(),
    )
    shunt_process = clusters.run_reindex(
        *COPY_LOGS_FLAGS, "--switch-alias", "live", expected_exit_code=3
    )
    assert "written to after the last verification" in shunt_process.stderr


def test_alias_is_not_switched_when_documents_are_rejected(clusters):
    clusters.create_source_index(10)
    clusters.dest.request_json("PUT", "/before", {"aliases": {"live": {}}})
    invalid_value_flags = clusters.write_mutator("if (doc._id === 'd1') doc._source.n = 'word';")
    shunt_process = clusters.run_reindex(
        *COPY_LOGS_FLAGS, *invalid_value_flags, "--switch-alias", "live", expected_exit_code=3
    )
    assert "no alias has been switched" in shunt_process.stderr and list_alias_indices(
        clusters.dest, "live"
    ) == ["before"]


def test_catch_up_after_completed_job_copies_only_changed_documents(clusters):
    clusters.create_source_index(2000)
    clusters.run_reindex(*COPY_LOGS_FLAGS)
    upsert_document(clusters.source, 1)
    upsert_document(clusters.source, 7000)

    shunt_process = clusters.run_reindex(*COPY_LOGS_FLAGS, *CATCH_UP_FLAGS, "--since", "2025-01-01")

    clusters.assert_copied()
    assert shunt_process.json["amount_done"] == 2


def test_catch_up_applies_mutators_copies_new_indices_and_reports_collisions(clusters, start_proxy):
    clusters.create_source_index(100, "logs-1")
    clusters.create_source_index(100, "logs-2", first_id=100)
    merge_mutator_flags = clusters.write_mutator(
        "if (doc._source.hide) return null; doc._index = 'all';"
    )
    run_before_bulk_request(
        start_proxy("--dest"),
        lambda: [
            upsert_document(clusters.source, 150, "logs-2", hide=True),
            upsert_document(clusters.source, 5, "logs-2"),
            clusters.source.request_json("DELETE", "/logs-1/_doc/d6"),
            clusters.create_source_index(5, "logs-3", first_id=300),
        ],
        ordinal=2,
    )

    shunt_process = clusters.run_reindex(
        "-d",
        "logs-*",
        *merge_mutator_flags,
        *CATCH_UP_FLAGS,
        "--delete-missing",
        "-c",
        1,
        expected_exit_code=3,
    )

    assert [
        (reject_record["_index"], reject_record["_id"])
        for reject_record in clusters.read_rejects(shunt_process)
    ] == [("logs-2", "d5")]
    assert clusters.dest.request_json("GET", "/all/_source/d5")["text"] == "a b c"
    assert {hit["_id"] for hit in clusters.dest.scroll_documents("all")} == {
        f"d{n}" for n in [*range(200), *range(300, 305)] if n not in (6, 150)
    }


def test_delete_missing_fails_when_mutator_changes_ids(clusters):
    clusters.create_source_index(100)
    assert "matches documents by id" in clusters.assert_rejected(
        *COPY_LOGS_FLAGS, *clusters.write_mutator("doc._id += 'x';"), "--delete-missing"
    )
    clusters.dest.load_documents("logs", [make_log_document(999)])
    shunt_process = clusters.run_reindex(
        *COPY_LOGS_FLAGS,
        *clusters.write_mutator("if (doc._id === 'd90') doc._id = 'x';"),
        "--delete-missing",
        "--existing",
        "overwrite",
        expected_exit_code=1,
    )
    assert (
        "matches documents by id" in shunt_process.stderr
        and clusters.dest.count_documents("logs") == 101
    )
