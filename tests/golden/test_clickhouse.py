"""A move of partition 2 from shard 1 to shard 2, in which fe6aabb was killed during the swap."""

import pytest

from clickhouse import conftest as clickhouse_fixtures
from clickhouse.cluster_harness import GUARDED_TABLES
from lab.clickhouse import PASSWORD, ClusterConfig, LegacyNode, Node
from .golden_fixture import JOB_ID, GoldenFixture, assert_has_fields, format_address

start_custom_cluster = clickhouse_fixtures.start_custom_cluster

ROWS_SQL = "SELECT day, id, text FROM db.events_local ORDER BY day, id"
PARTS_SQL = (
    "SELECT name, hash_of_all_files, uuid FROM system.parts WHERE active AND database = 'db'"
)
# The 20 rows of a partition, as inserted on shard 1 before the job started.
PARTITION_SQL = (
    "SELECT {0}, number, hex(cityHash64(number)) FROM numbers(40) WHERE number % 2 + 1 = {0}"
)
PREEXISTING_TARGET_ROW = "2\t100\ton the target"


@pytest.fixture
def load_fixture(request, shunt, start_custom_cluster):
    def load_named_fixture(fixture_name, node_class=Node):
        guarded_tables = GUARDED_TABLES if node_class is Node else []
        harness = start_custom_cluster(
            2,
            lambda cluster: ClusterConfig({"two": cluster.build_shards(1, 1)}, guarded_tables),
            node_class,
        )
        harness.create_table("two")
        fixture = GoldenFixture(fixture_name, shunt)
        for node_index, node in enumerate(harness.nodes):
            fixture.placeholders |= {
                f"server{node_index}": format_address(node.port),
                f"native{node_index}": format_address(node.tcp_port),
                f"native_port{node_index}": node.tcp_port,
            }
        for node_index, statements in fixture.read_server_scripts():
            node = harness.nodes[node_index]
            for statement in statements:
                node.query(fixture.substitute_placeholders(statement))
            if not harness.is_legacy:
                fixture.placeholders |= fetch_part_placeholders(node, node_index)
        fixture.load_journal(request)
        return fixture, harness

    return load_named_fixture


def fetch_part_placeholders(node, node_index):
    """Returns the hash and the UUID that `node` has assigned to each of its parts."""
    placeholders = {}
    for line in node.query(PARTS_SQL).splitlines():
        part_name, part_hash, part_uuid = line.split("\t")
        placeholders[f"hash{node_index}_{part_name}"] = part_hash
        placeholders[f"uuid{node_index}_{part_name}"] = part_uuid
    return placeholders


def assert_swap_finished(harness, is_moved):
    partition1, partition2 = (harness.query(PARTITION_SQL.format(day)) for day in (1, 2))
    if is_moved:
        expected_rows = [partition1, f"{partition2}\n{PREEXISTING_TARGET_ROW}"]
    else:
        expected_rows = [f"{partition1}\n{partition2}", PREEXISTING_TARGET_ROW]
    assert harness.query_each_shard(ROWS_SQL) == expected_rows
    harness.assert_no_leftover_state()
    harness.assert_merges_enabled()


def test_committed_online_swap_rolls_forward_on_resume(load_fixture, shunt):
    fixture, harness = load_fixture("online_swap_committed")
    job = shunt.get_job(JOB_ID)
    assert_has_fields(job, kind="clickhouse move", state="stopped", measure="bytes")
    assert [(unit["state"], unit["step"]) for unit in job["open_units"]] == [("staged", "verify")]
    assert [(shard["shard"], shard["planned"] > 0) for shard in job["shards"]] == [
        ("1", False),
        ("2", True),
    ]

    fixture.resume_job(SHUNT_PASSWORD=PASSWORD)

    # A second copy of the partition would have another UUID.
    assert fixture.placeholders["uuid1_2_2_2_0"] in harness.nodes[1].query(PARTS_SQL)
    assert_swap_finished(harness, is_moved=True)


@pytest.mark.parametrize(
    "fixture_name, node_class, is_committed",
    [("online_swap_uncommitted", Node, False), ("offline_swap_committed", LegacyNode, True)],
)
def test_repair_without_journal_follows_stored_phase(
    load_fixture, shunt, fixture_name, node_class, is_committed
):
    _, harness = load_fixture(fixture_name, node_class)
    shunt.delete_journal()
    harness.flags = harness.cluster.get_node_flags()

    # `repair` plans no moves, so only the stored record determines where the rows end up.
    harness.run_shunt("repair", "--execute")

    assert_swap_finished(harness, is_moved=is_committed)
