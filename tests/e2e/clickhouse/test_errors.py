"""Checks that failed preconditions and runtime faults report an error and cause no data loss."""

import shlex
import subprocess
import sys

import pytest

from lab.clickhouse import PASSWORD, USER, ClusterConfig, LegacyNode, Shard, build_user_xml
from lab.process import wait_until
from .cluster_harness import GUARDED_TABLES


def assert_rebalance_rejected(harness, *flags, **options):
    """Asserts that a rebalance and its dry run exit with 2 and the same stderr, and returns it."""
    error_output = harness.run_shunt(
        "rebalance", *flags, "--execute", expected_exit_code=2, **options
    ).stderr
    assert (
        harness.run_shunt("rebalance", *flags, expected_exit_code=2, **options).stderr
        == error_output
    )
    assert harness.shunt("jobs", "list").stdout == "No jobs.\n"
    assert harness.query("SELECT name FROM system.databases WHERE name LIKE 'shunt%'") == ""
    return error_output


def test_invalid_password_is_rejected_and_not_printed(populated_harness):
    url = f"http://{USER}:wrong-secret@127.0.0.1:{populated_harness.nodes[0].port}"
    for flags in [], ["--json"], ["--no-such-flag"], [url]:
        shunt_process = populated_harness.shunt(
            "clickhouse", "rebalance", url, "db.events", *flags, expected_exit_code=2
        )
        assert "wrong-secret" not in shunt_process.stdout + shunt_process.stderr
    assert "rejected the user name or password" in populated_harness.shunt.processes[0].stderr
    assert populated_harness.shunt.processes[1].json["state"] == "refused"


def test_password_is_read_from_environment_or_file(populated_harness, tmp_path):
    url = f"http://{USER}@127.0.0.1:{populated_harness.nodes[0].port}"
    command = ["clickhouse", "status", url, "db.events"]
    populated_harness.shunt(*command, SHUNT_PASSWORD=PASSWORD)
    file_path = tmp_path / "password"
    for encoding, line_ending in ("utf-8", ""), ("utf-8", "\n"), ("utf-8-sig", "\r\n\r\n"):
        file_path.write_bytes((PASSWORD + line_ending).encode(encoding))
        populated_harness.shunt(*command, "--password-file", file_path)
    file_path.write_text(PASSWORD, "utf-16")
    assert (
        "UTF-16"
        in populated_harness.shunt(
            *command, "--password-file", file_path, expected_exit_code=2
        ).stderr
    )


def test_password_is_absent_from_journal_child_environment_and_command_line(
    populated_harness, tmp_path
):
    capture_path = tmp_path / "capture"
    capturing_shell = f"env >> {capture_path}; cat /proc/$PPID/cmdline >> {capture_path}; sh -c"
    populated_harness.shunt(
        *populated_harness.build_arguments("rebalance", "--shell", capturing_shell, "--execute"),
        SHUNT_PASSWORD=PASSWORD,
    )
    assert b"rebalance" in capture_path.read_bytes()
    for file_path in [capture_path, *populated_harness.shunt.journal_path.parent.iterdir()]:
        assert b"secret" not in file_path.read_bytes()


def test_tls_certificate_is_verified(start_custom_cluster, tmp_path):
    key_path, certificate_path = tmp_path / "key", tmp_path / "certificate"
    subprocess.run(
        [
            "openssl",
            "req",
            "-x509",
            "-newkey",
            "rsa:2048",
            "-nodes",
            "-keyout",
            key_path,
            "-out",
            certificate_path,
            "-subj",
            "/CN=lab",
            "-addext",
            "subjectAltName=IP:127.0.0.1",
        ],
        check=True,
        capture_output=True,
    )
    tls_config_xml = (
        f"<https_port>{{https_port}}</https_port><openSSL><server><certificateFile>"
        f"{certificate_path}</certificateFile><privateKeyFile>{key_path}</privateKeyFile>"
        "<verificationMode>none</verificationMode></server></openSSL>"
    )
    harness = start_custom_cluster(
        2,
        lambda cluster: ClusterConfig(
            {"two": cluster.build_shards(1, 1)}, extra_config_xml=tls_config_xml
        ),
        LegacyNode,
    )
    harness.create_table("two")
    harness.insert_rows(1)
    command = [
        "clickhouse",
        "rebalance",
        f"https://127.0.0.1:{harness.nodes[0].https_port}",
        "db.events",
        "--allow-inexact-reads",
        *(
            f"--node=127.0.0.1:{node.tcp_port}=127.0.0.1:{node.https_port}"
            for node in harness.nodes
        ),
    ]
    assert "--ca-file" in harness.shunt(*command, expected_exit_code=2).stderr
    harness.shunt(*command, "--insecure")
    harness.shunt(*command, "--ca-file", certificate_path, "--execute")
    assert harness.get_row_counts() == [8000, 8000]


def test_unreachable_node_error_includes_address(populated_harness):
    populated_harness.nodes[1].kill()
    for flags in [], ["--execute"]:
        error_output = populated_harness.run_shunt("rebalance", *flags, expected_exit_code=1).stderr
        assert (
            f"node 127.0.0.1:{populated_harness.nodes[1].tcp_port} of shard 2 is unreachable"
            in error_output
        )
    assert populated_harness.shunt("jobs", "list").stdout == "No jobs.\n"


def test_native_protocol_port_is_rejected(populated_harness):
    url = f"http://127.0.0.1:{populated_harness.nodes[0].tcp_port}"
    shunt_process = populated_harness.shunt(
        "clickhouse", "status", url, "db.events", expected_exit_code=2
    )
    assert "is not ClickHouse's HTTP port" in shunt_process.stderr


def test_invalid_table_name_error_suggests_correct_name(populated_harness):
    assert "the Distributed table over it, db.events" in assert_rebalance_rejected(
        populated_harness, table="db.events_local"
    )
    assert "available tables: db.events" in assert_rebalance_rejected(
        populated_harness, table="db.customers"
    )
    for table_argument, expected_suggestion in (
        ("db.evnets", "db.events"),
        ("DB.events", "db.events"),
        ("DB.*", "db"),
    ):
        assert (
            f"did you mean {expected_suggestion}?"
            in populated_harness.run_shunt(
                "status", table=table_argument, expected_exit_code=2
            ).stderr
        )


@pytest.mark.parametrize(
    "alter_clause, expected_message",
    [
        ("ADD COLUMN extra UInt8", "column extra UInt8"),
        ("MODIFY COLUMN text LowCardinality(String)", "column text LowCardinality(String)"),
        ("ADD INDEX i id TYPE minmax GRANULARITY 1", "INDEX i id"),
    ],
)
def test_schema_mismatch_error_includes_difference(
    populated_harness, alter_clause, expected_message
):
    populated_harness.nodes[1].query(f"ALTER TABLE db.events_local {alter_clause}")
    assert expected_message in assert_rebalance_rejected(populated_harness)


def test_inconsistent_cluster_or_sharding_key_is_rejected(start_custom_cluster):
    harness = start_custom_cluster(
        2, lambda cluster: ClusterConfig({"two": cluster.build_shards(1, 1)}, GUARDED_TABLES)
    )
    harness.create_table("two")
    harness.nodes[1].query(
        "CREATE OR REPLACE TABLE db.events AS db.events_local"
        " ENGINE = Distributed(two, db, events_local, id)"
    )
    assert "the sharding key of db.events" in assert_rebalance_rejected(harness)
    harness.nodes[1].kill()
    harness.nodes[1].configure(
        ClusterConfig({"two": harness.cluster.build_shards(1, 2)}, GUARDED_TABLES)
    )
    harness.cluster.restart_failed_nodes()
    assert "cluster two differs between nodes" in assert_rebalance_rejected(harness)


def test_non_replicated_table_on_replicated_shard_is_rejected(start_custom_cluster):
    harness = start_custom_cluster(
        2, lambda cluster: ClusterConfig({"one": [Shard(cluster.nodes)]}, GUARDED_TABLES)
    )
    harness.create_table("one")
    assert "is not a Replicated table" in assert_rebalance_rejected(harness)


def test_two_shards_that_resolve_to_same_server_are_rejected(populated_harness, start_proxy):
    proxy = start_proxy(populated_harness)
    first_node_address = proxy.get_node_flags()[0].split("=")[2]
    populated_harness.flags = [
        f"--node=127.0.0.1:{populated_harness.nodes[1].tcp_port}={first_node_address}"
    ]
    shunt_process = populated_harness.run_shunt(
        "move",
        "--partition",
        1,
        "--from-shard",
        1,
        "--to-shard",
        2,
        "--execute",
        expected_exit_code=2,
    )
    assert "resolve to the same server" in shunt_process.stderr
    assert populated_harness.get_row_counts() == [16000, 0]


@pytest.mark.parametrize(
    "statement, expected_message",
    [
        (
            "CREATE TABLE db.both AS db.events_local ENGINE = Merge(db, '^events_l')",
            "Merge table db.both",
        ),
        ("CREATE VIEW db.open SQL SECURITY NONE AS SELECT * FROM db.events_local", "view db.open"),
        (
            "CREATE TABLE db.keyed AS db.events ENGINE = Distributed(two, db, events_local, id)",
            "db.keyed distributes the rows",
        ),
    ],
)
def test_incompatible_dependent_object_is_rejected_during_planning(
    populated_harness, statement, expected_message
):
    populated_harness.query(statement)
    assert expected_message in assert_rebalance_rejected(populated_harness)


def test_missing_read_guard_error_includes_required_filter(harness):
    harness.create_table("two", table_name="unguarded")
    assert (
        "<unguarded_local><filter>shunt_guard_db_unguarded_local(_part, _partition_id)</filter>"
        in assert_rebalance_rejected(harness, table="db.unguarded")
    )


def test_missing_filter_error_includes_user_name(start_custom_cluster):
    harness = start_custom_cluster(
        2,
        lambda cluster: ClusterConfig(
            {"two": cluster.build_shards(1, 1)},
            GUARDED_TABLES,
            extra_users_xml=build_user_xml("analyst"),
        ),
    )
    harness.create_table("two")
    assert "for user analyst" in assert_rebalance_rejected(harness)


def test_filter_that_bypasses_read_guard_fails_probe(start_custom_cluster):
    harness = start_custom_cluster(
        2, lambda cluster: ClusterConfig({"two": cluster.build_shards(1, 1)}, GUARDED_TABLES)
    )
    users_xml_path = harness.nodes[1].directory / "users.xml"
    users_xml_path.write_text(
        users_xml_path.read_text().replace("_partition_id)<", "_partition_id) OR id > 5<")
    )
    harness.nodes[1].kill()
    harness.cluster.restart_failed_nodes()
    harness.create_table("two")
    harness.insert_rows(2, parts_per_day=1)
    harness.insert_rows(1)
    assert (
        "the probe failed"
        in harness.run_shunt("rebalance", "--execute", expected_exit_code=2).stderr
    )
    assert harness.get_row_counts() == [20000, 4000]
    harness.assert_no_leftover_state()


def test_incorrect_self_test_result_stops_job(populated_harness, start_proxy):
    def corrupt_guard_function(request):
        # The replacement has the same length, so that Content-Length remains valid.
        if "__twin AS" in request.sql:
            request.raw_bytes = request.raw_bytes.replace(b"_part_uuid IN", b"shunt_part IN")
        return True

    start_proxy(populated_harness).request_hook = corrupt_guard_function
    assert (
        "the swap self-test failed"
        in populated_harness.run_shunt("rebalance", "--execute", expected_exit_code=2).stderr
    )
    assert populated_harness.get_row_counts() == [16000, 0]
    populated_harness.assert_no_leftover_state()


def test_keyed_rebalance_rejects_account_with_restrictive_row_filter(start_custom_cluster):
    harness = start_custom_cluster(
        2, lambda cluster: ClusterConfig({"two": cluster.build_shards(1, 1)}, GUARDED_TABLES)
    )
    for node in harness.nodes:
        users_xml_path = node.directory / "users.xml"
        users_xml_path.write_text(users_xml_path.read_text().replace("_id)<", "_id) AND id > 99<"))
    harness.cluster.kill()
    harness.cluster.restart_failed_nodes()
    harness.create_table("two", "id")
    harness.insert_rows(1, parts_per_day=1)
    assert "this user can read only 1950 of the 2000 rows" in assert_rebalance_rejected(harness)
    harness.query_all_nodes(
        "CREATE OR REPLACE TABLE db.events AS db.events_local"
        " ENGINE = Distributed(two, db, events_local)"
    )
    harness.run_shunt("drain", "--shard", 1, "--execute")
    assert harness.nodes[1].query("SELECT sum(rows) FROM system.parts WHERE active") == "4000"


def test_rebalance_rejects_replacing_table_without_sharding_key(harness):
    harness.create_table("two", "", engine="ReplacingMergeTree()")
    assert "would not reach a moved row" in assert_rebalance_rejected(harness)


def test_missing_table_with_materialized_views_is_rejected(harness):
    harness.create_table("two", nodes=harness.nodes[:1])
    harness.query(
        "CREATE MATERIALIZED VIEW db.feed ENGINE = Null AS SELECT id FROM db.events_local"
    )
    assert "is the source of the materialized views db.feed" in assert_rebalance_rejected(harness)


def test_concurrent_process_is_rejected_with_same_or_different_journal(populated_harness, tmp_path):
    first_process = populated_harness.start_shunt("rebalance", "--rate", 1, "--execute")
    wait_until(
        lambda: populated_harness.shunt.get_job().get("units"), "the first process to plan its job"
    )
    assert (
        "another shunt process is already running this command as job 1"
        in populated_harness.run_shunt("rebalance", "--execute", expected_exit_code=2).stderr
    )
    for subcommand in "rebalance", "repair":
        second_process = populated_harness.run_shunt(
            subcommand,
            "--journal",
            tmp_path / "other",
            "--execute",
            seed_index=1,
            expected_exit_code=2,
        )
        assert (
            f"holds the lock on db.events_local: process {first_process.process.pid}"
            in second_process.stderr
        )
    populated_harness.shunt("jobs", "set", 1, "--rate", 0)
    first_process.assert_exit_code(0)
    assert populated_harness.get_row_counts() == [8000, 8000]


def test_schema_change_during_job_fails_without_data_loss(populated_harness, start_proxy):
    initial_checksum = populated_harness.get_checksum()
    start_proxy(populated_harness).add_failpoint(
        "attach",
        lambda _: [
            node.query("ALTER TABLE db.events_local COMMENT COLUMN id 'x'")
            for node in populated_harness.nodes[:2]
        ],
    )
    assert (
        "db.events_local changed on"
        in populated_harness.run_shunt("rebalance", "--execute", expected_exit_code=1).stderr
    )
    assert populated_harness.get_row_counts() == [16000, 0]
    populated_harness.run_shunt("rebalance", "--execute")
    assert populated_harness.get_row_counts() == [8000, 8000]
    assert populated_harness.get_checksum() == initial_checksum


CORRUPT_ARCHIVE_SCRIPT = """
import subprocess, sys
archive = subprocess.run(["sh", "-c", sys.argv[3]], stdout=subprocess.PIPE).stdout
old, new = sys.argv[1].encode(), sys.argv[2].encode()
sys.stdout.buffer.write(archive[:16384] if new == b"truncate" else archive.replace(old, new))
"""


@pytest.mark.parametrize(
    "search_text, replacement_text",
    [("needle", "noodle"), ("`text`", "`test`"), ("", "truncate")],
    ids=["data", "column-name", "truncated"],
)
def test_corrupted_transfer_is_detected_before_source_is_dropped(
    harness, search_text, replacement_text
):
    harness.create_table("two", columns="(day UInt32, id UInt64, text String CODEC(NONE))")
    harness.query("INSERT INTO db.events_local SELECT 1, number, 'needle' FROM numbers(5000)")
    initial_checksum = harness.get_checksum()
    shell_template = shlex.join(
        [sys.executable, "-c", CORRUPT_ARCHIVE_SCRIPT, search_text, replacement_text]
    )
    shunt_process = harness.start_shunt(
        "drain", "--shard", 1, "--shell", shell_template, "--retries", 1, "--execute"
    )
    assert shunt_process.process.wait(120) == 1, shunt_process.stderr
    assert harness.get_row_counts() == [5000, 0]
    assert harness.get_checksum() == initial_checksum
    harness.assert_no_leftover_state()


def test_rows_modified_in_transit_are_detected_and_recopied(populated_harness, start_proxy):
    def corrupt_id_column(request):
        request.raw_bytes = request.raw_bytes.replace(
            b"SELECT `day`, `id`,", b"SELECT `day`, id+1,"
        )
        return True

    initial_checksum = populated_harness.get_checksum()
    start_proxy(populated_harness).add_failpoint("insert", corrupt_id_column)
    assert (
        "checksum mismatch between the copy"
        in populated_harness.run_shunt("rebalance", "--execute").stderr
    )
    assert populated_harness.get_checksum() == initial_checksum


def test_insufficient_disk_space_is_rejected_during_planning(start_custom_cluster):
    harness = start_custom_cluster(
        2, lambda cluster: ClusterConfig({"two": cluster.build_shards(1, 1)}, GUARDED_TABLES)
    )
    harness.create_table("two")
    harness.insert_rows(1)
    harness.config.extra_config_xml = (
        "<storage_configuration><disks><default><keep_free_space_ratio>1"
        "</keep_free_space_ratio></default></disks></storage_configuration>"
    )
    harness.nodes[1].kill()
    harness.nodes[1].configure(harness.config)
    harness.cluster.restart_failed_nodes()
    assert "has 0 B of free disk space, but the job requires" in assert_rebalance_rejected(harness)


def test_write_failure_during_transfer_causes_no_data_loss(populated_harness):
    shunt_process = populated_harness.run_shunt(
        "rebalance",
        "--shell",
        "ulimit -f 8; sh -c",
        "--retries",
        0,
        "--execute",
        expected_exit_code=1,
    )
    assert "the --shell command for" in shunt_process.stderr
    assert populated_harness.get_row_counts() == [16000, 0]
    populated_harness.assert_no_leftover_state()
