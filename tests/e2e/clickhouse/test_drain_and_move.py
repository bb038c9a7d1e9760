import pytest

from lab.read_checker import ReadChecker
from .cluster_harness import CHECKSUM_SQL, NO_MERGES_SETTING


def test_drain_moves_rows_to_smallest_remaining_shards(harness):
    harness.create_table()
    harness.insert_rows(3)
    assert "set its weight to 0" in harness.run_shunt("drain", "--shard", "2,3").stdout
    with ReadChecker(harness.nodes, [CHECKSUM_SQL], interval_seconds=0.02) as read_checker:
        harness.run_shunt("drain", "--shard", 2, "--shard", 3, "--shell", "sh -c", "--execute")
    assert read_checker.mismatches == []
    assert sum(harness.get_row_counts()) == 48000
    harness.assert_balanced(1, 0, 0, 1)
    harness.assert_no_leftover_state()


def test_drain_of_keyed_table_requires_zero_shard_weight(harness):
    harness.create_table(sharding_key="id")
    harness.insert_rows(4, parts_per_day=1)
    error_output = harness.run_shunt(
        "drain", "--shard", 4, "--execute", expected_exit_code=2
    ).stderr
    assert "set <weight>0</weight> for shard 4" in error_output
    harness.query_all_nodes(
        "CREATE OR REPLACE TABLE db.events AS db.events_local"
        " ENGINE = Distributed(shrinking, db, events_local, id)"
    )
    harness.run_shunt("drain", "--shard", 4, "--execute")
    assert harness.query_each_shard("SELECT groupUniqArray(id % 3) FROM db.events_local") == [
        "[0]",
        "[1]",
        "[2]",
        "[]",
    ]
    assert sum(harness.get_row_counts()) == 16000


def test_drain_rejects_all_shards_and_out_of_range_shard(harness):
    harness.create_table("two")
    assert (
        "no shard with a positive weight"
        in harness.run_shunt("drain", "--shard", "1,2", expected_exit_code=2).stderr
    )
    assert (
        "has shards 1 to 2" in harness.run_shunt("drain", "--shard", 3, expected_exit_code=2).stderr
    )


def test_move_of_single_part_preserves_read_consistency(harness):
    harness.create_table("two")
    harness.insert_rows(2, day_count=1, parts_per_day=2)
    command = ["--part", "1_2_2_0", "--from-shard", 1, "--to-shard", 2, "--execute"]
    with ReadChecker(harness.nodes[:2], [CHECKSUM_SQL]) as read_checker:
        harness.run_shunt("move", *command)
    assert read_checker.mismatches == []
    assert harness.get_row_counts() == [2000, 6000]
    assert (
        "has no active part 1_2_2_0"
        in harness.run_shunt("move", *command, expected_exit_code=2).stderr
    )


@pytest.mark.parametrize(
    "target_clause, moved_row_count",
    [("PART '2_2_2_0'", 2000), ("PARTITION ID '2'", 4000), ("PARTITION 2", 4000)],
)
def test_alter_move_statement_uses_seed_node_shard_as_source(
    harness, target_clause, moved_row_count
):
    harness.create_table("three")
    harness.insert_rows(2, parts_per_day=2)
    harness.run_shunt(
        "move",
        "--execute",
        seed_index=1,
        table=f"alter table db.events_local MOVE {target_clause} TO SHARD '3';",
    )
    assert harness.get_row_counts() == [8000, 8000 - moved_row_count, moved_row_count]


def test_move_resolves_partition_by_value(harness):
    harness.create_table("two", table_clauses="PARTITION BY (toString(day), day) ORDER BY id")
    harness.insert_rows(1, parts_per_day=1)
    harness.run_shunt(
        "move",
        "--execute",
        table="ALTER TABLE db.events_local MOVE PARTITION ('2', 2) TO SHARD '2'",
    )
    assert harness.get_row_counts("day = 2") == [0, 2000]


def test_move_rejects_target_shard_that_violates_sharding_key(harness):
    harness.create_table("three", "day")
    harness.insert_rows(1, parts_per_day=1)
    flags = ["--partition", 2, "--from-shard", 1, "--execute"]
    assert (
        "do not belong on shard 2"
        in harness.run_shunt("move", *flags, "--to-shard", 2, expected_exit_code=2).stderr
    )
    harness.assert_no_leftover_state()
    harness.run_shunt("move", *flags, "--to-shard", 3)
    assert harness.get_row_counts() == [2000, 0, 2000]


def test_move_rejects_part_that_shares_sorting_keys_with_other_parts(harness):
    harness.create_table(
        "two", "", "(id UInt64)", "ReplacingMergeTree()", "ORDER BY id " + NO_MERGES_SETTING
    )
    for first_id in 0, 5, 100:
        harness.query(f"INSERT INTO db.events_local SELECT * FROM numbers({first_id}, 10)")
    part_names = harness.query(
        "SELECT name FROM system.parts WHERE active AND table = 'events_local' ORDER BY name"
    ).split()
    flags = ["--from-shard", 1, "--to-shard", 2, "--execute"]
    error_output = harness.run_shunt(
        "move", "--part", part_names[0], *flags, expected_exit_code=2
    ).stderr
    assert "with 5 rows in other parts" in error_output
    harness.run_shunt("move", "--part", part_names[2], *flags)
    assert harness.get_row_counts() == [20, 10]
