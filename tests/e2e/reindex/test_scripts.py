"""Compatibility with chillastic's mutators, filters, comparators and configuration file."""

import json

import pytest

from .clusters import (
    COPY_LOGS_FLAGS,
    fetch_documents,
    is_bulk_request,
    list_indices,
    get_index_settings,
)

pytestmark = pytest.mark.xdist_group("reindex")


def test_example_configuration_merges_filters_and_sorts_indices(
    clusters, start_proxy, examples_directory, redis
):
    clusters.source.request_json(
        "PUT",
        "/_template/logs",
        {"index_patterns": ["logs-*"], "settings": {"refresh_interval": "9s"}},
    )
    for n, day in enumerate(["01-30", "01-31", "02-01"]):
        clusters.create_source_index(20, f"logs-2026-{day}", first_id=20 * n)
    clusters.create_source_index(5, "logs-2026-03-01", mappings={"_meta": {"scratch": True}})
    dest_proxy = start_proxy("--dest")
    configuration = json.loads((examples_directory / "monthly.json").read_text())
    configuration.update(
        source={"host": clusters.source.url.removeprefix("http://"), "apiVersion": "1.4"},
        destination={"host": dest_proxy.url, "apiVersion": "2.2"},
        concurrency=1,
        redis={"hostname": "127.0.0.1", "port": redis.port, "password": "s3cret-of-redis"},
    )
    (examples_directory / "custom.json").write_text(
        "\ufeff" + json.dumps(configuration, indent=2), newline="\r\n"
    )

    clusters.shunt("reindex", "--config", examples_directory / "custom.json")
    assert list_indices(clusters.dest) == []
    clusters.shunt("reindex", "--config", examples_directory / "custom.json", "--execute")

    assert list_indices(clusters.dest) == ["logs-2026-01", "logs-2026-02"]
    clusters.assert_copied("logs-2026-01-*", "logs-2026-01")
    assert get_index_settings(clusters.dest, "logs-2026-01")["index.refresh_interval"] == "9s"
    first_ids = [
        json.loads(request.body.split(b"\n")[0])["create"]["_id"]
        for request in dest_proxy.requests
        if is_bulk_request(request)
    ]
    assert first_ids == ["d40", "d20", "d0"]
    job = clusters.shunt("jobs", "show", 1, "--journal", redis.url, "--json").json
    assert (job["state"], job["workers"]) == ("done", 1)


@pytest.mark.parametrize(
    "config_text, expected_error",
    [
        (
            '{"source": {"host": "a"},\n "destination": {"host": "u:hush@b",}}',
            "not valid JSON at line 2",
        ),
        ('{"indexes": "*"}', "indexes: unknown setting"),
        ("[]", "must contain a JSON object"),
        ('{"execute": "false"}', "expected true or false"),
        ("[" * 5000, "maximum nesting depth of 100"),
    ],
)
def test_invalid_configuration_reports_cause(shunt, config_text, expected_error):
    (shunt.directory / "c.json").write_text(config_text)
    error = shunt("reindex", "--config", shunt.directory / "c.json", expected_exit_code=2).stderr
    assert expected_error in error and "hush" not in error


def test_mutators_in_directory_are_chained_and_can_import_moment_and_lodash(
    clusters, examples_directory
):
    clusters.source.load_documents(
        "logs",
        [
            (
                {"_id": "1"},
                '{"@timestamp":"2026-03-01T23:59:59Z",'
                '"big":9223372036854775807,"one":1.0,"price":10}',
            )
        ],
    )
    (examples_directory / "mutators/z-price.js").write_text(
        """
        import _ from 'lodash';
        sloppy = 2;
        module.exports = {
          type: 'data',
          predicate: (doc) => _.has(doc._source, 'day'),
          mutate: (doc, args) => _.merge(_.cloneDeep(doc), {
            _id: `${args.prefix}${doc._id}`, _source: {price: doc._source.price.toFixed(sloppy)}})
        };"""
    )

    clusters.run_reindex(
        *COPY_LOGS_FLAGS,
        "--mutators",
        examples_directory / "mutators",
        "--arguments",
        '{"prefix": "x"}',
        "-c",
        2,
    )

    assert clusters.dest.request_bytes("GET", "/logs/_source/x1") == (
        b'{"@timestamp":"2026-03-01T23:59:59Z","big":9223372036854775807,"one":1.0,'
        b'"price":"10.00","day":"2026-03-01"}'
    )
    assert get_index_settings(clusters.dest, "logs")["index.codec"] == "best_compression"


def test_index_and_template_mutators_can_rename_and_drop(clusters):
    clusters.create_source_index(5)
    clusters.create_source_index(0, "junk")
    clusters.source.request_json(
        "PUT", "/_template/t", {"index_patterns": ["t*"], "settings": {"number_of_shards": 2}}
    )
    shunt_process = clusters.run_reindex(
        "-i",
        "*",
        "-t",
        "t",
        "-d",
        "logs",
        *clusters.write_mutator("if (doc.name === 'junk') return {}; doc.name += '-2';", "index"),
        *clusters.write_mutator(
            "doc.name = 'u'; doc.settings['index.number_of_shards'] = 3;", "template"
        ),
    )

    assert (
        list_indices(clusters.dest) == ["logs-2"]
        and "Mutators drop: index junk" in shunt_process.stderr
    )
    clusters.assert_copied("logs", "logs-2")
    assert clusters.dest.request_json("GET", "/_template/u")["u"]["settings"] == {
        "index": {"number_of_shards": "3"}
    }


def test_dropped_documents_are_counted_and_dry_run_previews_mutations(clusters):
    clusters.create_source_index(100)
    drop_odd_mutator_flags = clusters.write_mutator(
        "if (doc._source.n % 2) return null; doc._source.text = 'new';"
    )

    plan_output = clusters.plan_reindex(*COPY_LOGS_FLAGS, *drop_odd_mutator_flags).stdout
    assert 'before  logs/d0  {"n": 0, "at": 1700000000000, "text": "a b c"}' in plan_output
    assert 'after   logs/d0  {"n":0,"at":1700000000000,"text":"new"}' in plan_output
    assert "after   dropped" in plan_output

    shunt_process = clusters.run_reindex(*COPY_LOGS_FLAGS, *drop_odd_mutator_flags)
    assert (
        shunt_process.json["written"],
        shunt_process.json["dropped"],
        clusters.dest.count_documents("logs"),
    ) == (50, 50, 50)


def test_filters_accept_regular_expressions(clusters):
    clusters.create_source_index(5, "logs-1")
    clusters.create_source_index(5, "logs-2")
    clusters.run_reindex("-d", "logs-*", "--indexFilter", r"-[2-9]$", "--typeFilter", "doc")
    assert list_indices(clusters.dest) == ["logs-2"]
    assert "filters exclude all indices" in clusters.assert_rejected(
        "-d", "logs-1", "--typeFilter", "^tweet$"
    )


@pytest.mark.parametrize(
    "fault, expected_message",
    [("doc._source.no.field;", "TypeError"), ("for (;;) {}", "script timed out after 0.5 s")],
)
def test_script_exception_or_timeout_reports_location_and_is_recoverable(
    clusters, fault, expected_message
):
    clusters.create_source_index(100)
    flags = *COPY_LOGS_FLAGS, "--script-timeout", "500ms", "--unit-size", 20, "-c", 1
    failing_mutator_flags = clusters.write_mutator(
        f"doc._source.text = 'first';\nif (doc._id === 'd77') {fault}"
    )

    error = clusters.run_reindex(*flags, *failing_mutator_flags, expected_exit_code=1).json["error"]

    assert (
        f"{failing_mutator_flags[1]}:3: " in error
        and expected_message in error
        and "(document d77 of logs)" in error
    )
    assert clusters.dest.count_documents("logs") > 0
    clusters.run_reindex(*flags, *clusters.write_mutator(""))
    clusters.assert_copied()


def test_script_time_random_values_and_generated_ids_are_deterministic_on_retry(
    clusters, start_proxy
):
    clusters.create_source_index(50)
    nondeterministic_mutator_flags = clusters.write_mutator(
        "doc._source = {at: Date.now(), random: Math.random()}; delete doc._id;"
    )
    clusters.kill_after_request(
        start_proxy("--dest"), is_bulk_request, *COPY_LOGS_FLAGS, *nondeterministic_mutator_flags
    )

    assert (
        clusters.run_reindex(
            *COPY_LOGS_FLAGS, *nondeterministic_mutator_flags, "--verify", "full"
        ).json["rejected"]
        == 0
    )

    documents = [document for _, _, document in fetch_documents(clusters.dest, "logs")]
    assert len(documents) == len({document["random"] for document in documents}) == 50
    assert len({document["at"] for document in documents}) == 1
