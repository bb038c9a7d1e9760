"""Row distribution across shards after `shunt clickhouse rebalance`."""

import pytest

from lab.sshd import Sshd
from .cluster_harness import SHELL_FLAGS


def assert_placement_matches_distributed_insert(
    harness, cluster_name, sharding_key, **table_options
):
    harness.create_table(cluster_name, sharding_key, table_name="other", **table_options)
    harness.query("INSERT INTO db.other SELECT * FROM db.events", distributed_foreground_insert=1)
    checksum_sql = "SELECT count(), sum(cityHash64(*)) FROM db.{}_local"
    assert harness.query_each_shard(checksum_sql.format("events")) == harness.query_each_shard(
        checksum_sql.format("other")
    )


def test_dry_run_prints_plan_without_side_effects(harness):
    harness.create_table()
    harness.insert_rows(3)
    initial_row_counts = harness.get_row_counts()
    plan_output = harness.run_shunt("rebalance").stdout
    assert (
        "rows by SQL" in plan_output
        and "With --shell" in plan_output
        and "Add --execute" in plan_output
    )
    table_plan = harness.run_shunt("rebalance", *SHELL_FLAGS, "--json").json["tables"][0]
    assert {(move["to"], move["method"]) for move in table_plan["moves"]} == {
        ("4", "files by shell")
    }
    assert table_plan["moved_bytes"] == pytest.approx(
        table_plan["shards"][0]["bytes"] * 0.75, rel=0.03
    )
    assert harness.get_row_counts() == initial_row_counts
    assert not harness.shunt.journal_path.exists()
    harness.assert_no_leftover_state()


@pytest.mark.parametrize("sharding_key, flags", [("rand()", SHELL_FLAGS), ("", [])])
def test_new_shard_receives_equal_fraction_of_each_partition(harness, sharding_key, flags):
    harness.create_table(sharding_key=sharding_key)
    harness.insert_rows(3, day_count=5)
    initial_checksum = harness.get_checksum()
    harness.run_shunt("rebalance", *flags, "--execute")
    assert harness.get_checksum() == initial_checksum
    harness.assert_balanced()
    for day in range(1, 6):
        assert harness.get_row_counts(f"day = {day}") == [6000] * 4
    harness.assert_no_leftover_state()
    assert harness.run_shunt("rebalance", *flags, "--execute", "--json").json["units_done"] == 0
    harness.assert_merges_enabled()


def test_parts_are_transferred_as_files_over_ssh(harness, tmp_path):
    sshd = Sshd(tmp_path / "sshd")
    harness.create_table("two")
    harness.insert_rows(1)
    initial_checksum = harness.get_checksum()
    try:
        sshd.start()
        harness.run_shunt("rebalance", "--shell", sshd.build_shell_template(), "--execute")
    finally:
        sshd.kill()
    assert "Accepted publickey" in (sshd.directory / "output.log").read_text()
    assert harness.get_checksum() == initial_checksum
    assert harness.get_row_counts() == [8000, 8000]


def test_single_large_part_is_split_by_shard_weight(harness):
    harness.create_table("weighted", table_clauses="ORDER BY id")
    harness.insert_rows(1, day_count=1, parts_per_day=1, rows_per_part=70000)
    initial_checksum = harness.get_checksum()
    harness.run_shunt("rebalance", *SHELL_FLAGS, "--execute")
    assert harness.get_checksum() == initial_checksum
    harness.assert_balanced(3, 1, 2, 1)
    assert harness.run_shunt("rebalance", "--json").json["tables"][0]["units"] == 0


@pytest.mark.parametrize(
    "sharding_key",
    ["cityHash64(text)", "toInt16(id) - toInt16(3000)", "toInt16(id * 50)", "toInt64(id) - 9000"],
)
def test_keyed_row_placement_matches_distributed_insert(harness, sharding_key):
    harness.create_table("weighted", sharding_key)
    harness.insert_rows(3, parts_per_day=2)
    initial_checksum = harness.get_checksum()
    assert (
        harness.run_shunt("status", "--json").json["tables"][0]["shards"][1]["misplaced_rows"]
        > 6000
    )
    harness.run_shunt("rebalance", "--execute")
    assert harness.get_checksum() == initial_checksum
    assert_placement_matches_distributed_insert(harness, "weighted", sharding_key)
    shards = harness.run_shunt("status", "--json").json["tables"][0]["shards"]
    assert [shard["misplaced_rows"] for shard in shards] == [0] * 4
    harness.assert_no_leftover_state()


def test_correctly_placed_partitions_are_not_rewritten(harness):
    harness.create_table(sharding_key="id")
    harness.insert_rows(2, day_count=1, parts_per_day=1)
    harness.query(
        "INSERT INTO db.events SELECT 7, number, '' FROM numbers(4000)",
        distributed_foreground_insert=1,
    )
    parts_sql = "SELECT name, modification_time FROM system.parts WHERE active AND partition = '7'"
    initial_parts = harness.query_each_shard(parts_sql)
    harness.run_shunt("rebalance", "--execute")
    assert harness.query_each_shard(parts_sql) == initial_parts
    assert harness.get_row_counts("day = 1") == [1000] * 4


def test_rows_in_distributed_queue_are_rebalanced(harness):
    harness.create_table(sharding_key="id")
    harness.query("SYSTEM STOP DISTRIBUTED SENDS db.events")
    harness.query("INSERT INTO db.events SELECT 1, number, '' FROM numbers(4000)", async_insert=0)
    assert sum(harness.get_row_counts()) < 4000
    harness.run_shunt("rebalance", "--execute")
    assert harness.get_row_counts() == [1000] * 4


def test_missing_table_is_created_on_new_shard(harness):
    harness.create_table(nodes=harness.nodes[:3])
    harness.insert_rows(3)
    harness.nodes[3].query("DROP DATABASE db SYNC")
    harness.nodes[3].query("DROP FUNCTION shunt_guard_db_events_local")
    assert "CREATE TABLE IF NOT EXISTS `db`.`events_local`" in harness.run_shunt("rebalance").stdout
    harness.run_shunt("rebalance", *SHELL_FLAGS, "--execute")
    assert harness.get_row_counts() == [12000] * 4
    assert harness.nodes[3].query_int("SELECT count() FROM db.events") == 48000
    original_ddl, *_, new_shard_ddl = harness.query_all_nodes("SHOW CREATE TABLE db.events_local")
    assert sorted(new_shard_ddl.replace(",", "").split()) == sorted(
        original_ddl.replace(",", "").split()
    )


def test_database_wildcard_rebalances_all_tables_in_one_job(harness):
    harness.create_table()
    harness.create_table(sharding_key="id", table_name="other")
    harness.insert_rows(3)
    harness.insert_rows(1, table_name="other")
    assert len(harness.run_shunt("rebalance", "--json", table="db.*").json["tables"]) == 2
    harness.run_shunt("rebalance", *SHELL_FLAGS, "--execute", table="db.*")
    assert harness.get_row_counts() == [12000] * 4
    assert harness.get_row_counts(table_name="other") == [4000] * 4
    assert [job["state"] for job in harness.shunt("jobs", "list", "--json").json["jobs"]] == [
        "done"
    ]
    harness.assert_no_leftover_state()


def test_partitions_flag_restricts_moved_partitions(harness):
    harness.create_table("two", "id")
    harness.insert_rows(1, day_count=12, parts_per_day=1, rows_per_part=100)
    harness.run_shunt("rebalance", "--partitions", "2,1?", "--execute")
    moved_days = harness.nodes[1].query("SELECT DISTINCT day FROM db.events_local ORDER BY day")
    assert moved_days.split() == ["2", "10", "12"]  # Day 11 has only even ids.


@pytest.mark.parametrize("order, first_batch", [("newest", "5 to 6"), ("oldest", "1 to 2")])
def test_small_partitions_are_batched_in_requested_order(harness, start_proxy, order, first_batch):
    harness.create_table("two", "cityHash64(id)")
    harness.insert_rows(1, day_count=6, parts_per_day=1, rows_per_part=100)
    open_unit_snapshots = []
    start_proxy(harness).add_failpoint(
        "digest",
        lambda _: open_unit_snapshots.append(harness.shunt.get_job()["open_units"]) or True,
    )
    shunt_process = harness.run_shunt(
        "rebalance", "--order", order, "--batch-size", 2, "--workers", 1, "--execute", "--json"
    )
    assert shunt_process.json["units_done"] == 3
    assert (
        open_unit_snapshots[0][0]["unit"] == f"db.events_local partitions {first_batch} of shard 1"
    )


def test_status_prints_size_bar_for_each_shard(harness):
    harness.create_table()
    harness.insert_rows(3)
    lines = harness.run_shunt("status").stdout.splitlines()[3:]
    assert [line.split()[4] for line in lines] == ["16,000"] * 3 + ["0"]
    assert [line.count("█") for line in lines] == [24, 24, 24, 0]
    assert "-100.0%" in lines[3]
