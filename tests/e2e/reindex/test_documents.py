"""Every document is either copied unchanged or reported as rejected."""

import json
import time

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

NON_CANONICAL_JSON = (
    '{ "big": 9223372036854775807, "one":1.0, "price":1.10,"e":1E+2, "z":-0.0,'
    ' "s":"\\u00e9 é \\/ \\"q\\" \\ud83d\\ude00", "10":1, "2":[ ] }'
)


@pytest.mark.parametrize("direction", ["upgrade", "downgrade"])
def test_source_bytes_ids_and_routing_are_preserved(clusters, direction):
    if direction == "downgrade":
        clusters.set_clusters(clusters.dest, clusters.source)
    clusters.create_source_index(2000, shard_count=3)
    clusters.source.load_documents(
        "logs",
        [
            ({"_id": "odd"}, NON_CANONICAL_JSON),
            ({"_id": 'a"/\\ é?#'}, "{}"),
            ({"_id": "routed", "routing": "tenant,1"}, "{}"),
        ],
    )

    shunt_process = clusters.run_reindex(*COPY_LOGS_FLAGS, "--unit-size", 300)

    clusters.assert_copied()
    assert clusters.dest.request_bytes("GET", "/logs/_source/odd").decode() == NON_CANONICAL_JSON
    assert shunt_process.json["written"] == shunt_process.json["source_documents"] == 2003
    assert shunt_process.json["units_done"] >= 6
    assert shunt_process.json["compared"] == 200


def test_newlines_in_pretty_printed_source_are_replaced_with_spaces(clusters):
    clusters.source.request_bytes("PUT", "/logs/_doc/1", b'{\n  "a": 1.0,\r\n  "b": "x\\ny"\n}\n')
    clusters.run_reindex(*COPY_LOGS_FLAGS, "--verify", "full")
    assert (
        clusters.dest.request_bytes("GET", "/logs/_source/1") == b'{   "a": 1.0,\r   "b": "x\\ny" }'
    )


def test_join_relations_are_preserved_when_shard_count_increases(clusters):
    clusters.create_source_index(
        0,
        shard_count=2,
        mappings={"properties": {"relation": {"type": "join", "relations": {"post": "comment"}}}},
    )
    for n in range(20):
        clusters.source.load_documents(
            "logs",
            [
                ({"_id": f"p{n}"}, '{"relation":"post"}'),
                (
                    {"_id": f"c{n}", "routing": f"p{n}"},
                    '{"relation":{"name":"comment","parent":"p%d"}}' % n,
                ),
            ],
        )

    clusters.run_reindex(*COPY_LOGS_FLAGS, "--shards", 5)

    clusters.assert_copied()
    assert get_index_settings(clusters.dest, "logs")["index.number_of_shards"] == "5"
    assert (
        clusters.dest.request_json(
            "POST",
            "/logs/_count",
            {"query": {"has_child": {"type": "comment", "query": {"match_all": {}}}}},
        )["count"]
        == 20
    )


def test_unrefreshed_nested_and_repeatedly_updated_documents_are_copied_once(clusters):
    clusters.create_source_index(
        600,
        mappings={"properties": {"children": {"type": "nested"}}},
        refresh_interval="1h",
        max_result_window=70,
    )
    for version in range(40):
        clusters.source.request_json(
            "PUT", "/logs/_doc/d5", {"children": [{"v": version}, {"v": 0}]}
        )

    assert clusters.run_reindex(*COPY_LOGS_FLAGS, "--unit-size", 100).json["written"] == 600
    assert clusters.dest.request_json("GET", "/logs/_source/d5")["children"][0] == {"v": 39}
    clusters.assert_copied()


@pytest.mark.parametrize("field", ["n", "at"])
def test_split_by_ranges_cover_missing_multivalued_duplicate_and_outlier_values(clusters, field):
    clusters.create_source_index(1000, shard_count=2)
    edge_case_documents = [
        {},
        {"n": [3, 900], "at": [1_700_000_000_000, 1_703_000_000_000]},
        {"n": 2**62, "at": "2999-01-01"},
        {"n": -5, "at": "1960-01-01"},
    ]
    edge_case_documents += [{"n": 500, "at": 1_701_000_000_000}] * 700
    clusters.source.load_documents(
        "logs",
        [
            ({"_id": f"o{i}"}, json.dumps(document))
            for i, document in enumerate(edge_case_documents)
        ],
    )

    shunt_process = clusters.run_reindex(*COPY_LOGS_FLAGS, "--split-by", field, "--unit-size", 100)

    clusters.assert_copied()
    assert shunt_process.json["written"] == 1704
    assert 11 <= shunt_process.json["units_done"] <= 20


def test_invalid_documents_are_written_to_rejects_file_without_failing_batch(clusters):
    clusters.create_source_index(500, mappings={})
    clusters.source.load_documents("logs", [({"_id": "bad"}, '{"n":1e15}')])
    clusters.dest.request_json(
        "PUT", "/logs", {"mappings": {"properties": {"n": {"type": "short"}}}}
    )
    long_id_mutator_flags = clusters.write_mutator(
        "if (doc._id === 'd7') doc._id = 'x'.repeat(600);"
    )

    shunt_process = clusters.run_reindex("-d", "logs", *long_id_mutator_flags, expected_exit_code=3)

    assert (shunt_process.json["written"], shunt_process.json["rejected"]) == (499, 2)
    assert "2 documents rejected" in shunt_process.stderr
    out_of_range_record, long_id_record = sorted(
        clusters.read_rejects(shunt_process), key=lambda reject_record: reject_record["_id"]
    )
    assert (
        out_of_range_record["_index"],
        out_of_range_record["_id"],
        out_of_range_record["_source"],
    ) == ("logs", "bad", {"n": 1e15})
    assert "mapper_parsing_exception" in out_of_range_record["reason"]
    assert long_id_record["_id"] == "d7" and "too long" in long_id_record["reason"]
    assert clusters.dest.count_documents("logs") == 499
    clusters.assert_no_leftover_state()


@pytest.mark.parametrize("text", ["different", "a b c"])
def test_id_collision_between_merged_indices_is_reported(clusters, text):
    clusters.create_source_index(50, "logs-1")
    clusters.create_source_index(50, "logs-2", first_id=50)
    clusters.source.load_documents("logs-2", [make_log_document(7, text=text)])

    shunt_process = clusters.run_reindex(
        "-i", "logs-*", "-d", "logs-*", "--rename", "logs-.*=all", expected_exit_code=3
    )

    [reject_record] = clusters.read_rejects(shunt_process)
    assert reject_record["_id"] == "d7" and "collision" in reject_record["reason"]
    assert (shunt_process.json["written"], clusters.dest.count_documents("all")) == (100, 100)
    stored_document = clusters.dest.request_json("GET", "/all/_source/d7")
    assert {stored_document["text"], reject_record["_source"]["text"]} == {text, "a b c"}


def test_id_collision_between_routing_keys_is_reported_when_shards_are_merged(clusters):
    clusters.create_source_index(0, shard_count=8)
    clusters.source.load_documents("logs", [({"_id": "x", "routing": key}, "{}") for key in "ab"])
    shunt_process = clusters.run_reindex(*COPY_LOGS_FLAGS, "--shards", 1, expected_exit_code=3)
    assert (shunt_process.json["written"], shunt_process.json["rejected"]) == (1, 1)


@pytest.mark.parametrize("extra_script, expected_reject_count", [("", 1), ("doc._source = {};", 0)])
def test_id_collision_caused_by_mutator_is_reported(clusters, extra_script, expected_reject_count):
    clusters.create_source_index(10)
    shunt_process = clusters.run_reindex(
        *COPY_LOGS_FLAGS,
        *clusters.write_mutator(f"if (doc._id === 'd1') doc._id = 'd2'; {extra_script}"),
        expected_exit_code=3,
    )
    assert shunt_process.json["rejected"] == expected_reject_count
    assert (
        expected_reject_count
        or "logs has 1 document fewer than were written" in shunt_process.stderr
    )


def test_nonempty_destination_index_requires_existing_flag(clusters):
    clusters.create_source_index(10)
    clusters.dest.load_documents(
        "logs", [make_log_document(1, text="existing"), make_log_document(99)]
    )
    existing_documents = fetch_documents(clusters.dest, "logs")

    assert "target logs already exists with 2 documents" in clusters.assert_rejected("-d", "logs")
    assert "target logs already exists" in clusters.assert_rejected(
        *COPY_LOGS_FLAGS, *clusters.write_mutator("")
    )
    assert fetch_documents(clusters.dest, "logs") == existing_documents

    shunt_process = clusters.run_reindex(
        *COPY_LOGS_FLAGS, "--existing", "append", expected_exit_code=3
    )
    assert [reject_record["_id"] for reject_record in clusters.read_rejects(shunt_process)] == [
        "d1"
    ]
    assert all(
        document in fetch_documents(clusters.dest, "logs") for document in existing_documents
    )

    clusters.run_reindex(*COPY_LOGS_FLAGS, "--existing", "overwrite")
    assert clusters.dest.count_documents("logs") == 11
    clusters.run_reindex(*COPY_LOGS_FLAGS, "--existing", "overwrite", "--delete-missing")
    clusters.assert_copied()


def test_existing_index_selected_by_mutator_at_runtime_is_not_modified(clusters):
    clusters.create_source_index(100)
    clusters.dest.load_documents("existing", [make_log_document(1)])
    reroute_mutator_flags = clusters.write_mutator(
        "if (doc._id === 'd90') doc._index = 'existing';"
    )
    assert (
        "target existing already exists"
        in clusters.run_reindex(
            *COPY_LOGS_FLAGS, *reroute_mutator_flags, expected_exit_code=1
        ).json["error"]
    )
    assert clusters.dest.count_documents("existing") == 1


def test_disabled_or_partial_source_field_is_rejected(clusters):
    clusters.create_source_index(5, "off", mappings={"_source": {"enabled": False}})
    clusters.create_source_index(5, mappings={"_source": {"excludes": ["text"]}, **LOG_MAPPINGS})
    assert "off has _source disabled" in clusters.assert_rejected("-d", "off")
    assert "excludes fields from _source" in clusters.assert_rejected(*COPY_LOGS_FLAGS)
    clusters.run_reindex(*COPY_LOGS_FLAGS, "--allow-partial-source")
    clusters.assert_copied()


@pytest.mark.parametrize(
    "flags, expected_error",
    [
        (["-d", "nothing"], "no such index"),
        (["-d", "no*"], "no open index that matches no*"),
        ([], "nothing selected to copy"),
        ([*COPY_LOGS_FLAGS, "--split-by", "text"], "require a date or numeric field"),
        ([*COPY_LOGS_FLAGS, "--catch-up", "nope"], "logs has no field nope"),
        ([*COPY_LOGS_FLAGS, "--rename", "logs=Big"], "which is not a valid index name"),
        ([*COPY_LOGS_FLAGS, "--rename", "(=x"], "not a regular expression"),
        ([*COPY_LOGS_FLAGS, "--indexFilter", "("], "SyntaxError"),
        ([*COPY_LOGS_FLAGS, "--rejects", "/no/such/directory/file"], "cannot write"),
        ([*COPY_LOGS_FLAGS, "--catch-up", "at", "--since", "01/02/2024"], "01/02/2024"),
        ([*COPY_LOGS_FLAGS, "--switch-alias", "logs"], "cannot be an alias"),
    ],
)
def test_invalid_arguments_are_rejected_before_first_write(clusters, flags, expected_error):
    clusters.create_source_index(5)
    assert expected_error in clusters.assert_rejected(*flags)


def test_source_requests_are_read_only_and_dry_run_creates_no_index(clusters, start_proxy):
    clusters.create_source_index(300, max_result_window=100)
    source_proxy = start_proxy("--source")

    plan_output = clusters.plan_reindex(*COPY_LOGS_FLAGS).stdout
    assert (
        "index logs" in plan_output and "300" in plan_output and list_indices(clusters.dest) == []
    )
    clusters.run_reindex(*COPY_LOGS_FLAGS)

    for request in source_proxy.requests:
        assert (
            request.method == "GET"
            or "/_search" in request.path
            or request.path == "/logs/_refresh"
        )
    stats = clusters.source.request_json("GET", "/logs/_stats/search")
    assert stats["_all"]["total"]["search"]["open_contexts"] == 0


def test_peak_memory_is_bounded_with_large_compressible_documents(clusters):
    clusters.create_source_index(3000, mappings={"dynamic": False})
    clusters.source.load_documents(
        "logs", (make_log_document(n, text="x" * 1_000_000) for n in range(3000, 3300))
    )

    shunt_process = clusters.start_reindex(*COPY_LOGS_FLAGS)
    peak_rss_kib = 0
    while shunt_process.process.poll() is None:
        with open(f"/proc/{shunt_process.process.pid}/status") as status_file:
            peak_rss_kib = max(
                [peak_rss_kib] + [int(line.split()[1]) for line in status_file if "VmHWM" in line]
            )
        time.sleep(0.05)

    assert shunt_process.assert_exit_code(0).json["written"] == 3300
    assert 0 < peak_rss_kib < 256 * 1024
