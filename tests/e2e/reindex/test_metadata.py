"""Copying of settings, mappings, aliases, templates, pipelines and data streams."""

import pytest

from .clusters import (
    COPY_LOGS_FLAGS,
    LOG_MAPPINGS,
    fetch_documents,
    make_log_document,
    list_indices,
    get_index_settings,
)

pytestmark = pytest.mark.xdist_group("reindex")

ALIASES = {
    "recent": {
        "filter": {"range": {"n": {"gte": 5}}},
        "index_routing": "1",
        "search_routing": "1",
        "is_write_index": True,
    }
}


def test_index_definition_is_copied_without_cluster_specific_settings(clusters):
    clusters.create_source_index(
        10,
        "small",
        aliases={},
        refresh_interval="7s",
        number_of_replicas=0,
        analysis={"analyzer": {"custom": {"tokenizer": "keyword", "filter": ["trim"]}}},
    )
    clusters.source.request_json(
        "PUT",
        "/small/_settings",
        {"index.blocks.write": True, "index.routing.allocation.require.rack": "one"},
    )
    clusters.source.request_json(
        "POST",
        "/small/_split/logs?wait_for_active_shards=1",
        {
            "settings": {"index.number_of_shards": 2, "index.number_of_replicas": 0},
            "aliases": ALIASES,
        },
    )
    clusters.source.request_json("GET", "/_cluster/health/logs?wait_for_status=green")

    shunt_process = clusters.run_reindex(*COPY_LOGS_FLAGS)

    clusters.assert_copied()
    source_index, dest_index = (
        server.request_json("GET", "/logs")["logs"] for server in (clusters.source, clusters.dest)
    )
    assert (dest_index["mappings"], dest_index["aliases"]) == (source_index["mappings"], ALIASES)
    for key in "analysis", "refresh_interval", "number_of_shards", "number_of_replicas":
        assert dest_index["settings"]["index"][key] == source_index["settings"]["index"][key]
    assert {"resize", "blocks"} <= set(source_index["settings"]["index"])
    assert not {"resize", "blocks", "routing"} & set(dest_index["settings"]["index"])
    assert "index.blocks.write, index.routing.allocation.require.rack" in shunt_process.stderr


def test_wildcard_excludes_system_indices(clusters):
    clusters.create_source_index(3)
    clusters.create_source_index(3, ".tasks-system")
    clusters.run_reindex("-i", "*", "-d", "*")
    assert list_indices(clusters.dest) == ["logs"]
    clusters.run_reindex("-i", ".tasks*", "-d", ".tasks*")
    clusters.assert_copied(".tasks-system")


def test_metadata_and_documents_can_be_copied_by_separate_jobs(clusters):
    clusters.create_source_index(10)
    clusters.run_reindex("-i", "logs")
    assert clusters.dest.count_documents("logs") == 0
    assert "target logs already exists" in clusters.assert_rejected("-i", "logs")
    clusters.run_reindex("-d", "logs")
    clusters.assert_copied()


def create_data_stream_with_dependencies(server):
    def make_append_processor(name):
        return {"append": {"field": "seen_by", "value": name}}

    server.request_json(
        "PUT", "/_ingest/pipeline/inner", {"processors": [make_append_processor("inner")]}
    )
    server.request_json(
        "PUT", "/_ingest/pipeline/first", {"processors": [{"pipeline": {"name": "inner"}}]}
    )
    server.request_json(
        "PUT", "/_ingest/pipeline/last", {"processors": [make_append_processor("last")]}
    )
    server.request_json("PUT", "/_ingest/pipeline/unused", {"processors": []})
    server.request_json(
        "PUT",
        "/_component_template/base",
        {
            "template": {
                "mappings": LOG_MAPPINGS,
                "settings": {"default_pipeline": "first", "final_pipeline": "last"},
            }
        },
    )
    server.request_json(
        "PUT",
        "/_index_template/events",
        {"index_patterns": ["events*"], "composed_of": ["base"], "data_stream": {}, "priority": 5},
    )
    server.request_json(
        "PUT",
        "/_template/events-legacy",
        {
            "index_patterns": ["old-*"],
            "order": 3,
            "version": 2,
            "mappings": LOG_MAPPINGS,
            "settings": {"number_of_shards": 2},
            "aliases": {"old": {}},
        },
    )
    for first_id in 0, 100:
        server.load_documents(
            "events",
            (make_log_document(n, **{"@timestamp": n}) for n in range(first_id, first_id + 100)),
        )
        server.request_json("POST", "/events/_rollover")


def test_data_stream_is_copied_with_dependencies_without_rerunning_pipelines(clusters):
    create_data_stream_with_dependencies(clusters.source)

    clusters.run_reindex("-i", "events", "-t", "events*", "-d", "*", "--verify", "full")

    clusters.assert_copied("events")
    assert fetch_documents(clusters.dest, "events")[0][2]["seen_by"] == ["inner", "last"]
    assert clusters.dest.request_json("GET", "/_data_stream")["data_streams"][0]["name"] == "events"
    assert get_index_settings(clusters.dest, "events")["index.final_pipeline"] == "last"
    assert sorted(clusters.dest.request_json("GET", "/_ingest/pipeline")) == [
        "first",
        "inner",
        "last",
    ]
    for path in "/_template/events*", "/_index_template/events", "/_component_template/base":
        assert clusters.dest.request_json("GET", path) == clusters.source.request_json("GET", path)
    assert clusters.run_reindex("-t", "events*", "--pipelines", "*").json["made"] == 1


def test_data_stream_copy_reports_missing_template(clusters):
    create_data_stream_with_dependencies(clusters.source)
    assert (
        "copy its template with -t"
        in clusters.run_reindex("-d", "events", expected_exit_code=1).json["error"]
    )


def test_conflicting_template_is_replaced_only_with_existing_overwrite(clusters):
    for server, order in (clusters.source, 1), (clusters.dest, 2):
        server.request_json("PUT", "/_template/t", {"index_patterns": ["t*"], "order": order})
    assert "a different legacy template t" in clusters.assert_rejected("-t", "t")
    clusters.run_reindex("-t", "t", "--existing", "append")
    assert clusters.dest.request_json("GET", "/_template/t")["t"]["order"] == 2
    clusters.run_reindex("-t", "t", "--existing", "overwrite")
    assert clusters.dest.request_json("GET", "/_template/t")["t"]["order"] == 1


def test_metadata_error_fails_job_before_document_copy_and_is_recoverable(clusters):
    clusters.create_source_index(10, "logs-1")
    clusters.create_source_index(10, "logs-2")
    copy_flags = "-i", "logs-*", "-d", "logs-*"
    failing_mutator_flags = clusters.write_mutator(
        "if (doc.name === 'logs-2') doc.settings.nonsense = 1;", "index"
    )

    assert (
        "unknown setting [index.nonsense]"
        in clusters.run_reindex(*copy_flags, *failing_mutator_flags, expected_exit_code=1).stderr
    )
    assert clusters.dest.count_documents("logs-*") == 0

    clusters.run_reindex(*copy_flags, *clusters.write_mutator("", "index"))
    clusters.assert_copied("logs-*")


def test_resharding_within_cluster_does_not_duplicate_documents_in_alias(clusters):
    clusters.set_clusters(clusters.dest, clusters.dest)
    clusters.create_source_index(200, aliases={"read": {}})

    assert "one of the job's sources" in clusters.assert_rejected(
        *COPY_LOGS_FLAGS, "--existing", "overwrite"
    )
    assert "one of the job's sources" in clusters.assert_rejected(
        "-d", "logs", "--rename", "logs=read", "--existing", "append"
    )
    clusters.run_reindex("-i", "logs*", "-d", "logs*", "--rename", "logs=logs-v2", "--shards", 4)

    clusters.assert_copied("logs", "logs-v2")
    assert get_index_settings(clusters.dest, "logs-v2")["index.number_of_shards"] == "4"
    assert clusters.dest.count_documents("read") == 200


def test_merging_daily_indices_into_monthly_indices_merges_mappings(clusters):
    clusters.set_clusters(clusters.source, clusters.source)
    for n, day in enumerate(["01-30", "01-31", "02-01"]):
        clusters.create_source_index(
            20, f"d-{day}", first_id=20 * n, mappings={"properties": {f"only{n}": {"type": "ip"}}}
        )
    flags = "-i", "d-*", "-d", "d-*", "--rename", r"d-(\d\d)-\d\d=m-$1"

    clusters.run_reindex(*flags)

    clusters.assert_copied("d-01-*", "m-01")
    clusters.assert_copied("d-02-*", "m-02")
    assert {"only0", "only1"} <= set(
        clusters.dest.request_json("GET", "/m-01")["m-01"]["mappings"]["properties"]
    )
    clusters.create_source_index(0, "d-01-01", mappings={"properties": {"only0": {"type": "long"}}})
    assert 'only0.type as both "long" and "ip"' in clusters.assert_rejected(*flags)


def test_existing_destination_index_with_final_pipeline_is_rejected(clusters):
    clusters.create_source_index(3)
    clusters.dest.request_json("PUT", "/logs", {"settings": {"final_pipeline": "p"}})
    assert "has a final pipeline" in clusters.assert_rejected("-d", "logs")
