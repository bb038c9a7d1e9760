"""A `reindex` job of fe6aabb from `logs` to `copy`, killed after 2 of its 4 units."""

import hashlib
import json

import pytest

from lab.opensearch import NEW_VERSION, OpenSearch
from reindex.clusters import ClusterPair, get_index_settings, list_indices
from .golden_fixture import JOB_ID, GoldenFixture, assert_has_fields, format_address

pytestmark = pytest.mark.xdist_group("golden-reindex")

DOCUMENT_COUNT = 40


@pytest.fixture(scope="module")
def opensearch(tmp_path_factory):
    with OpenSearch(tmp_path_factory.mktemp("opensearch") / "server", NEW_VERSION) as server:
        yield server


@pytest.fixture
def clusters(opensearch, shunt):
    """One server as both the source and the destination, which halves the startup time."""
    yield ClusterPair(opensearch, opensearch, shunt)
    opensearch.request_bytes("DELETE", "/*?expand_wildcards=all")


def compute_state_index_name(address):
    """Returns the name that fe6aabb derives from the job key."""
    job_key = f"{address} to {address} -i logs -d logs --rename logs=copy"
    return ".shunt-" + hashlib.sha256(job_key.encode()).hexdigest()[:12]


def compute_source_fingerprint(server):
    """Returns fe6aabb's hash of the index UUID, maximum sequence number and local checkpoint."""
    sequence_numbers = [DOCUMENT_COUNT - 1] * 2
    state = {"logs": [get_index_settings(server, "logs")["index.uuid"], sequence_numbers]}
    return hashlib.sha256(json.dumps(state, separators=(",", ":")).encode()).hexdigest()[:24]


def load_indices(server, fixture):
    for index, contents in json.loads(fixture.read_file("indices.json")).items():
        documents = contents.pop("documents")
        server.request_json("PUT", f"/{index}", contents)
        server.load_documents(
            index, (({"_id": key}, json.dumps(source)) for key, source in documents.items())
        )


@pytest.mark.parametrize("fixture_name", ["reindex_sqlite", "reindex_redis"])
def test_resume_copies_remaining_units_and_restores_settings(
    request, shunt, opensearch, clusters, fixture_name
):
    clusters.create_source_index(DOCUMENT_COUNT, refresh_interval="3s", number_of_replicas=2)
    address = format_address(opensearch.port)
    fixture = GoldenFixture(
        fixture_name,
        shunt,
        server0=address,
        state_index=compute_state_index_name(address),
        source_fingerprint=compute_source_fingerprint(opensearch),
    )
    load_indices(opensearch, fixture)
    fixture.placeholders["target_uuid"] = get_index_settings(opensearch, "copy")["index.uuid"]
    fixture.load_journal(request)
    assert_has_fields(shunt.get_job(JOB_ID), kind="reindex", state="stopped", amount_done=22)

    result = fixture.resume_job()

    # A restart, or a comparison pass after misread counts, would add units.
    assert_has_fields(result, written=DOCUMENT_COUNT, amount_done=DOCUMENT_COUNT, units_done=4)
    clusters.assert_copied("logs", "live")
    assert list_indices(opensearch) == ["copy", "logs"]
    restored_settings = {"index.refresh_interval": "3s", "index.number_of_replicas": "2"}
    assert_has_fields(get_index_settings(opensearch, "copy"), **restored_settings)
