"""Soak test that copies an index from OpenSearch 2 to 3 and switches an alias to the copy."""

import contextlib
import http.client

import pytest

from reindex import conftest
from reindex.clusters import fetch_documents, list_indices
from reindex.test_crashes import SMALL_UNIT_FLAGS, assert_settings_restored
from . import faults
from .fault_injector import JobSpec

pytestmark = pytest.mark.thorough
clusters, start_proxy = conftest.clusters, conftest.start_proxy

DOCUMENT_COUNT = 3000


def run_reindex_jobs(injector, clusters, start_proxy, run_with_faults, *flags):
    """Runs jobs with `run_with_faults`, which behaves like FaultInjector.run_with_faults."""

    def handle_request(request):
        request_fault = request.method not in ("GET", "HEAD") and injector.get_request_fault()
        with contextlib.suppress(http.client.HTTPException):
            response = request_fault == "disconnect" or request.forward()
            return None if request_fault else response

    def check_invariants(_):
        """Asserts that the alias either does not exist or returns all documents."""
        if b'"live"' in destination.request_bytes("GET", "/_alias"):
            assert destination.count_documents("live") == DOCUMENT_COUNT

    destination, proxies = clusters.dest, [start_proxy("--source"), start_proxy("--dest")]
    for http_proxy in proxies:
        http_proxy.handler = handle_request
    # kill_weight is low because OpenSearch starts slowly.
    job_faults = faults.build_network_faults(proxies) + faults.build_process_faults(
        "server", [clusters.source, destination], 2
    )
    clusters.create_source_index(
        DOCUMENT_COUNT, shard_count=2, refresh_interval="3s", number_of_replicas=2
    )
    expected_documents = fetch_documents(clusters.source, "logs")
    while injector.has_remaining_faults:
        if run_with_faults(
            JobSpec(
                lambda: clusters.start_reindex(*SMALL_UNIT_FLAGS, "--switch-alias", "live", *flags),
                job_faults,
                90,
                check_invariants,
                needs_journal=True,
            )
        ):
            assert fetch_documents(destination, "live") == expected_documents
            assert_settings_restored(clusters)
        clusters.assert_no_leftover_state()
        for index_name in list_indices(destination):
            destination.request_json("DELETE", f"/{index_name}")
        for http_proxy in proxies:
            http_proxy.requests.clear()
    assert fetch_documents(clusters.source, "logs") == expected_documents


def test_reindex(injector, clusters, start_proxy):
    run_reindex_jobs(injector, clusters, start_proxy, injector.run_with_faults)
