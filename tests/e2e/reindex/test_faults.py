"""The copy stays correct under injected network and cluster faults."""

import collections
import json
import random
import time

import pytest

from lab.http_proxy import Response
from .clusters import (
    COPY_LOGS_FLAGS,
    is_bulk_request,
    is_scroll_request,
    make_log_document,
    match_nth_request,
)

pytestmark = pytest.mark.xdist_group("reindex")

OVERLOAD_ERROR = {"type": "rejected_execution_exception", "reason": "the queue is full"}


def split_bulk_actions(request):
    lines = request.body.splitlines(keepends=True)
    return [lines[i] + lines[i + 1] for i in range(0, len(lines), 2)]


def reject_alternate_items(request):
    bulk_actions = split_bulk_actions(request)
    request.body = b"".join(bulk_actions[::2])
    accepted_items = iter(request.forward().json["items"])
    return Response.from_json(
        {
            "items": [
                {"create": {"status": 429, "error": OVERLOAD_ERROR}}
                if i % 2
                else next(accepted_items)
                for i in range(len(bulk_actions))
            ]
        }
    )


@pytest.mark.parametrize(
    "seed", [1, *[pytest.param(n, marks=pytest.mark.thorough) for n in (2, 3)]]
)
def test_copy_completes_with_random_429_413_resets_and_dropped_responses(
    clusters, start_proxy, seed
):
    clusters.create_source_index(4000, shard_count=2, max_result_window=200)
    rng = random.Random(seed)
    fault_counts = collections.Counter()
    fault_handlers = {
        "429": lambda _: Response.from_json({"error": OVERLOAD_ERROR}, 429),
        "reset": lambda _: None,
        "dropped_response": lambda request: request.forward() and None,
    }

    def inject_random_fault(request):
        if is_bulk_request(request) and len(request.body) > 18_000:
            fault_counts["413"] += 1
            return Response(413, b"")
        if rng.random() > 0.12:
            return request.forward()
        fault_name = min(fault_handlers, key=lambda fault: fault_counts[fault])
        fault_counts[fault_name] += 1
        return fault_handlers[fault_name](request)

    start_proxy("--source").handler = start_proxy("--dest").handler = inject_random_fault
    shunt_process = clusters.run_reindex(*COPY_LOGS_FLAGS, "--unit-size", 400)

    clusters.assert_copied()
    assert (shunt_process.json["written"], shunt_process.json["rejected"]) == (4000, 0)
    assert set(fault_counts) == {"429", "413", "reset", "dropped_response"}


def test_only_items_rejected_with_429_are_retried(clusters, start_proxy):
    clusters.create_source_index(100)
    dest_proxy = start_proxy("--dest")
    dest_proxy.add_failpoint(is_bulk_request, reject_alternate_items)

    clusters.run_reindex(*COPY_LOGS_FLAGS)

    clusters.assert_copied()
    assert [
        len(split_bulk_actions(request))
        for request in dest_proxy.requests
        if is_bulk_request(request)
    ] == [50, 50]


def test_429_responses_reduce_batch_size_and_concurrency(clusters, start_proxy):
    clusters.source.load_documents(
        "logs", (make_log_document(n, text="x" * 3000) for n in range(1000))
    )
    dest_proxy = start_proxy("--dest")
    dest_proxy.handler = lambda request: (
        Response.from_json({"error": OVERLOAD_ERROR}, 429)
        if is_bulk_request(request) and len(request.body) > 150_000
        else request.forward()
    )

    shunt_process = clusters.run_reindex(*COPY_LOGS_FLAGS)

    clusters.assert_copied()
    sizes = [len(request.body) for request in dest_proxy.requests if is_bulk_request(request)]
    assert sizes[0] > 1_000_000 and sum(size > 300_000 for size in sizes) <= 5
    assert "throttled: the destination" in shunt_process.stderr


def test_high_source_latency_reduces_page_size_and_concurrency(clusters, start_proxy):
    clusters.source.load_documents(
        "logs", (make_log_document(n, text="x" * 3000) for n in range(6000))
    )
    source_proxy = start_proxy("--source")
    source_proxy.add_failpoint(
        lambda request: "scroll=" in request.path and not is_scroll_request(request),
        lambda request: time.sleep(5.2) or request.forward(),
    )
    start_proxy("--dest").handler = (
        lambda request: is_bulk_request(request) and time.sleep(0.4) or request.forward()
    )

    shunt_process = clusters.run_reindex(*COPY_LOGS_FLAGS, "--unit-size", 2000, "-c", 1)

    assert (
        "throttled: the source" in shunt_process.stderr
        and "responds slowly" in shunt_process.stderr
    )
    sizes = [
        int(request.path.split("size=")[1])
        for request in source_proxy.requests
        if "scroll=10m&" in request.path
    ]
    assert sizes[1] < sizes[0] * 0.7


def test_oversized_document_is_rejected_without_failing_batch(clusters, start_proxy):
    clusters.create_source_index(100)
    clusters.source.load_documents("logs", [make_log_document(100, text="x" * 500_000)])
    start_proxy("--dest").handler = (
        lambda request: Response(413, b"") if len(request.body) > 100_000 else request.forward()
    )

    shunt_process = clusters.run_reindex(*COPY_LOGS_FLAGS, expected_exit_code=3)

    [reject_record] = clusters.read_rejects(shunt_process)
    assert reject_record["_id"] == "d100" and "too large" in reject_record["reason"]
    assert clusters.dest.count_documents("logs") == 100


def inject_shard_failure(request):
    response_body = request.forward().json
    response_body["_shards"].update(successful=1, failed=1, failures=[{"reason": OVERLOAD_ERROR}])
    response_body["hits"]["hits"] = response_body["hits"]["hits"][::2]
    response_body["hits"]["total"]["value"] = len(response_body["hits"]["hits"])
    return Response.from_json(response_body)


def skip_scroll_page(request):
    return request.forward() and request.forward()


@pytest.mark.parametrize(
    "fault, expected_message",
    [
        ("dropped_response", "did not respond"),
        ("skipped", "reported 500 hits but returned 400 documents"),
        ("expired", "scroll context expired"),
        ("failed shard", "partial shard results"),
    ],
)
def test_failed_scroll_is_restarted(clusters, start_proxy, fault, expected_message):
    clusters.create_source_index(500, shard_count=2, max_result_window=100)
    source_proxy = start_proxy("--source")
    if fault == "expired":
        start_proxy("--dest").add_failpoint(
            is_bulk_request,
            lambda request: clusters.source.request_json("DELETE", "/_search/scroll/_all")
            and request.forward(),
        )
    elif fault == "failed shard":
        source_proxy.add_failpoint(
            lambda request: "scroll=10m&" in request.path, inject_shard_failure
        )
    else:
        source_proxy.add_failpoint(
            is_scroll_request,
            skip_scroll_page if fault == "skipped" else lambda request: request.forward() and None,
        )

    shunt_process = clusters.run_reindex(*COPY_LOGS_FLAGS)

    clusters.assert_copied()
    assert expected_message in shunt_process.stderr and "comparing all" not in shunt_process.stderr


def test_failed_unit_is_requeued_after_pending_units(clusters, start_proxy):
    clusters.create_source_index(200, "logs-1", max_result_window=100)
    clusters.create_source_index(10, "logs-2")
    start_proxy("--source").add_failpoint(is_scroll_request, lambda _: None)
    dest_proxy = start_proxy("--dest")

    clusters.run_reindex("-d", "logs-*", "-c", 1)

    index_order = [
        json.loads(split_bulk_actions(request)[0].split(b"\n")[0])["create"]["_index"]
        for request in dest_proxy.requests
        if is_bulk_request(request)
    ]
    assert index_order == ["logs-1", "logs-2", "logs-1", "logs-1"]


@pytest.mark.parametrize(
    "corruption, flags",
    [("drop_one", []), ("modify_all", []), ("modify_one", ["--verify", "full"])],
)
def test_verification_repairs_acknowledged_but_lost_or_corrupted_writes(
    clusters, start_proxy, corruption, flags
):
    clusters.create_source_index(3000)

    def acknowledge_corrupted_write(request):
        bulk_actions = split_bulk_actions(request)
        request.body = (
            b"".join(bulk_actions[1:])
            if corruption == "drop_one"
            else request.body.replace(b"a b c", b"x y z", 1 if corruption == "modify_one" else -1)
        )
        request.forward()
        return Response.from_json({"items": [{"create": {"status": 201}}] * len(bulk_actions)})

    start_proxy("--dest").add_failpoint(is_bulk_request, acknowledge_corrupted_write)
    clusters.run_reindex(*COPY_LOGS_FLAGS, *flags)
    clusters.assert_copied()


def test_persistent_document_mismatch_fails_job(clusters):
    clusters.create_source_index(20)
    clusters.dest.request_json("PUT", "/logs", {"mappings": {"_source": {"excludes": ["text"]}}})
    assert (
        "differs in logs" in clusters.run_reindex("-d", "logs", expected_exit_code=1).json["error"]
    )


def test_write_block_fails_job_without_rejecting_documents(clusters):
    clusters.create_source_index(20)
    clusters.dest.request_json("PUT", "/logs", {"settings": {"blocks.write": True}})
    assert (
        "cluster_block_exception"
        in clusters.run_reindex("-d", "logs", expected_exit_code=1).json["error"]
    )
    clusters.dest.request_json("PUT", "/logs/_settings", {"blocks.write": False})
    clusters.run_reindex("-d", "logs")
    clusters.assert_copied()


def test_destination_index_recreated_during_copy_fails_job(clusters, start_proxy):
    clusters.create_source_index(300, max_result_window=100)
    start_proxy("--dest").add_failpoint(
        match_nth_request(2, is_bulk_request),
        lambda request: clusters.dest.request_json("DELETE", "/logs") and request.forward(),
    )
    assert (
        "deleted and recreated"
        in clusters.run_reindex(*COPY_LOGS_FLAGS, expected_exit_code=1).json["error"]
    )
