"""Elasticsearch compatibility, tested with a proxy in front of OpenSearch.

Elasticsearch is not available to the tests. The proxy reports an Elasticsearch version, asserts
that requests follow that version's documentation, and converts responses to its format.
"""

import json
import re

import pytest

from lab.http_proxy import Response
from .clusters import COPY_LOGS_FLAGS, is_bulk_request, is_scroll_request

pytestmark = pytest.mark.xdist_group("reindex")

LEGACY_FIELD_MAPPINGS = {
    "text": {"type": "string", "index": "not_analyzed"},
    "at": {"type": "date", "format": "dateOptionalTime||epoch_millis"},
}


def emulate_elasticsearch(proxy, version, handler=lambda request: request.forward()):
    proxy.handler = lambda request: (
        Response.from_json({"version": {"number": version}, "cluster_uuid": proxy.url})
        if request.path == "/"
        else handler(request)
    )


def forward_with_mapping_types(request, **mappings):
    response = request.forward()
    if request.path != "/logs":
        return response
    return Response.from_json({"logs": {**response.json["logs"], "mappings": mappings}})


def test_version_1_source_is_scanned_per_shard_and_mapping_types_are_merged(clusters, start_proxy):
    clusters.create_source_index(300, shard_count=2, max_result_window=100)
    clusters.source.load_documents("logs", [({"_id": "routed", "routing": "r"}, "{}")])
    deferred_pages = {}

    def emulate_version_1_7(request):
        is_scan = "scroll=10m&" in request.path
        if is_scroll_request(request) and request.body in deferred_pages:
            return Response.from_json(deferred_pages.pop(request.body))
        if request.path.startswith("/_search/scroll"):
            request.body = json.dumps({"scroll_id": request.body.decode()}).encode()
        elif "/_search" in request.path and "size=0" not in request.path:
            body = json.loads(request.body)
            assert body.pop("fields") == ["_routing", "_parent"] and len(body) == 2
            assert is_scan == ("search_type=scan" in request.path)
            request.path = request.path.replace("search_type=scan&", "")
            request.body = json.dumps(body).encode()
        response = forward_with_mapping_types(
            request,
            tweet={"_all": {"enabled": True}, "properties": LEGACY_FIELD_MAPPINGS},
            user={"properties": {"name": {"type": "string"}}},
        )
        page = response.json
        if "hits" not in page:
            return response
        page["hits"]["total"] = page["hits"]["total"]["value"]
        for hit in page["hits"]["hits"]:
            hit["_type"] = "tweet"
            if "_routing" in hit:
                hit["fields"] = {"_routing": hit.pop("_routing")}
        if not is_scan:
            return Response.from_json(page)
        deferred_pages[page["_scroll_id"].encode()] = page
        return Response.from_json({**page, "hits": {**page["hits"], "hits": []}})

    emulate_elasticsearch(start_proxy("--source"), "1.7.6", emulate_version_1_7)
    assert clusters.run_reindex(*COPY_LOGS_FLAGS, "--unit-size", 100).json["units_done"] == 2

    clusters.assert_copied()
    fields = clusters.dest.request_json("GET", "/logs")["logs"]["mappings"]["properties"]
    assert (fields["text"], fields["name"]) == ({"type": "keyword"}, {"type": "text"})


def test_version_5_source_uses_sliced_scroll(clusters, start_proxy):
    clusters.create_source_index(1000, shard_count=2)
    source_proxy = start_proxy("--source")
    emulate_elasticsearch(
        source_proxy, "5.6.16", lambda request: forward_with_mapping_types(request, log={})
    )

    clusters.run_reindex(*COPY_LOGS_FLAGS, "--unit-size", 200)

    clusters.assert_copied()
    assert sum(b'"slice"' in request.body for request in source_proxy.requests) == 5


def test_unsupported_parent_mapping_is_rejected_without_mutator(clusters, start_proxy):
    clusters.create_source_index(1)
    emulate_elasticsearch(
        start_proxy("--source"),
        "2.4.6",
        lambda request: forward_with_mapping_types(request, child={"_parent": {"type": "post"}}),
    )
    assert "logs has _parent" in clusters.assert_rejected(*COPY_LOGS_FLAGS)


def test_version_9_2_source_requests_include_vectors(clusters, start_proxy):
    clusters.create_source_index(10)
    vector_source_option = b'"_source":{"exclude_vectors":false}'

    def emulate_version_9_2(request):
        assert b'"_source":true' not in request.body
        request.body = request.body.replace(vector_source_option, b'"_source":true')
        return request.forward()

    emulate_elasticsearch(start_proxy("--source"), "9.2.0", emulate_version_9_2)
    clusters.run_reindex(*COPY_LOGS_FLAGS)
    clusters.assert_copied()


def test_version_9_2_destination_verification_requests_include_vectors(clusters, start_proxy):
    clusters.create_source_index(10)

    def emulate_version_9_2(request):
        if request.path.startswith("/_mget"):
            assert request.path == "/_mget?_source_exclude_vectors=false"
            request.path = "/_mget"
        request.body = request.body.replace(b'{"exclude_vectors":false}', b"true")
        return request.forward()

    emulate_elasticsearch(start_proxy("--dest"), "9.2.0", emulate_version_9_2)
    assert clusters.run_reindex(*COPY_LOGS_FLAGS, "--verify", "full").json["compared"] == 10


def test_version_9_4_index_without_sequence_numbers_uses_sliced_scroll(clusters, start_proxy):
    clusters.create_source_index(600)
    source_proxy = start_proxy("--source")

    def emulate_version_9_4(request):
        assert b"_seq_no" not in request.body
        request.body = request.body.replace(b'{"exclude_vectors":false}', b"true")
        response = request.forward()
        if request.path != "/logs":
            return response
        body = response.json
        body["logs"]["settings"]["index"]["disable_sequence_numbers"] = "true"
        return Response.from_json(body)

    emulate_elasticsearch(source_proxy, "9.4.0", emulate_version_9_4)
    assert clusters.run_reindex(*COPY_LOGS_FLAGS, "--unit-size", 200).json["units_done"] == 3
    clusters.assert_copied()


def test_version_6_destination_uses_single_mapping_type(clusters, start_proxy):
    clusters.create_source_index(10)
    typed_action_counts = []

    def emulate_version_6_8(request):
        if request.method == "PUT" and re.fullmatch("/[^/]+", request.path):
            body = json.loads(request.body)
            request.body = json.dumps({**body, "mappings": body["mappings"]["_doc"]}).encode()
        if is_bulk_request(request):
            typed_action_counts.append(request.body.count(b',"_type":"_doc"'))
        request.body = request.body.replace(b',"_type":"_doc"', b"")
        return request.forward()

    emulate_elasticsearch(start_proxy("--dest"), "6.8.23", emulate_version_6_8)
    clusters.run_reindex(*COPY_LOGS_FLAGS)

    clusters.assert_copied()
    assert typed_action_counts == [10]


def test_opensearch_reporting_version_7_10_2_is_detected(clusters):
    clusters.create_source_index(1)
    setting_name = "compatibility.override_main_response_version"
    clusters.source.request_json("PUT", "/_cluster/settings", {"transient": {setting_name: True}})
    try:
        assert clusters.source.request_json("GET", "/")["version"]["number"] == "7.10.2"
        assert "Elasticsearch" not in clusters.plan_reindex(*COPY_LOGS_FLAGS).stdout
    finally:
        clusters.source.request_json(
            "PUT", "/_cluster/settings", {"transient": {setting_name: None}}
        )
