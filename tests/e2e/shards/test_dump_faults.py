"""Tests dump and restore with concurrent writes, process crashes and connection failures."""

import pytest

from lab.mysql import MariaDb
from lab.process import allocate_port, run_servers, wait_until
from . import dumps
from .cluster import Cluster, mark_thorough
from .dumps import (
    APP_DEFINER,
    list_tables,
    read_cluster_contents,
    read_shard_contents,
    run_dump,
    run_restore,
    start_restore,
)

create_cluster = dumps.create_cluster

NAMESPACES = """\
namespaces:
  - {namespace: t, index: id, default_shard: 0, keys: [{shard_id: 1, values: [[100, 199]]}]}
"""
# The table has no unique key, so the server does not reject a row that shunt loads twice.
TABLE_DDL = "CREATE TABLE t (id INT, n INT, KEY (n))"
TRIGGER_DDL = f"CREATE {APP_DEFINER} TRIGGER mark BEFORE INSERT ON t FOR EACH ROW SET NEW.n = 7"


class RestoreScenario:
    """A dump of a single shard, and a two-shard restore target that contains different rows."""

    def __init__(self, create_cluster, shunt, row_count=200, extra_sql=()):
        source = create_cluster([TABLE_DDL], "namespaces: []\n", shard_count=1)
        source.execute(
            0, f"INSERT INTO t SELECT seq % 200, seq FROM seq_1_to_{row_count}", *extra_sql
        )
        self.shunt, self.dump_path, self.row_count = shunt, run_dump(shunt, source), row_count
        self.target = create_cluster([TABLE_DDL], NAMESPACES, shard_count=2)
        self.proxies = [self.target.start_proxy(shard) for shard in range(2)]
        self.reset_target()

    def reset_target(self):
        for shard in range(2):
            self.target.execute(
                shard, "DROP TABLE t", TABLE_DDL, f"INSERT INTO t VALUES ({100 * shard}, 0)"
            )

    def start_restore(self, *flags):
        return start_restore(self.shunt, self.target, self.dump_path, "--replace", *flags)

    def kill_restore_at(self, shard, pattern, fault, skip_count=0):
        def kill_and_inject_fault(statement):
            wait_until(lambda: processes, "the restore process to be registered")
            processes[0].kill()
            setattr(statement, fault, True)

        processes = []
        triggered_event = self.proxies[shard].add_failpoint(
            pattern, kill_and_inject_fault, skip_count
        )
        processes.append(self.start_restore())
        processes[0].assert_exit_code(-9)
        assert triggered_event.wait(60)

    def read_table_states(self):
        """Returns the set of the states of table t on both shards: "old", "new" or "missing"."""

        def read_table_state(shard):
            try:
                actual_count, actual_sum = self.target.execute(
                    shard, "SELECT COUNT(*), SUM(n) FROM t"
                )[0]
            except Exception as error:
                assert error.args[0] == 1146
                return "missing"
            restored_values = [n for n in range(1, self.row_count + 1) if (n % 200 >= 100) == shard]
            return {(1, 0): "old", (len(restored_values), sum(restored_values)): "new"}[
                actual_count, actual_sum
            ]

        return {read_table_state(0), read_table_state(1)}

    def has_no_staging_tables(self):
        return list_tables(self.target, 0) == list_tables(self.target, 1) == {"t"}


# Each entry is (shard, statement pattern, is_committed). Shard 0 is the metadata shard.
# is_committed is whether the commit decision is stored by then; None marks the commit statement.
CRASH_POINTS = [
    (0, "^CREATE TABLE _shunt_restore", False),
    (1, r"^INSERT _shunt_restore VALUES \(0", False),
    (1, "^CREATE TABLE IF NOT EXISTS `_shunt_restore_0", False),
    (1, "^CREATE .* TRIGGER `_shunt_trial", False),
    (1, "^LOAD DATA", False),
    (0, "^COMMIT", False),
    (1, r"^SELECT COUNT\(\*\), SUM\(CRC32", False),
    (1, "^RENAME TABLE `t`", False),
    (0, "^UPDATE _shunt_restore SET decided", None),
    (1, "^DROP TABLE IF EXISTS _shunt_replaced", True),
    (1, "^CREATE .* TRIGGER `mark", True),
    (1, "^RENAME TABLE `_shunt_restore_0", True),
    (1, "^DROP TABLE IF EXISTS `_shunt_restore`", True),
    (0, "^DROP TABLE IF EXISTS `_shunt_restore`", True),
]


@pytest.mark.parametrize("fault", ["drop_response", mark_thorough("disconnect")])
def test_restore_killed_at_any_step_stays_atomic_and_completes_on_rerun(
    create_cluster, shunt, fault
):
    scenario = RestoreScenario(create_cluster, shunt, extra_sql=[TRIGGER_DDL])
    for shard, pattern, is_committed in CRASH_POINTS:
        scenario.kill_restore_at(shard, pattern, fault)
        assert not {"old", "new"} <= scenario.read_table_states(), pattern
        if not is_committed:
            shunt.delete_journal()
        scenario.start_restore().assert_exit_code(0)
        assert scenario.read_table_states() == {"new"} and scenario.has_no_staging_tables(), pattern
        assert scenario.target.fetch_column_by_shard("SHOW TRIGGERS") == [["mark"], ["mark"]]
        scenario.reset_target()


@pytest.mark.parametrize(
    "crash_points", [[CRASH_POINTS[i] for i in (3, 7, 11)], mark_thorough(CRASH_POINTS)]
)
def test_abort_without_dump_file_leaves_all_old_or_all_new_tables(
    create_cluster, shunt, crash_points
):
    scenario = RestoreScenario(create_cluster, shunt, extra_sql=[TRIGGER_DDL])
    for job_id, (shard, pattern, is_committed) in enumerate(crash_points, 1):
        scenario.kill_restore_at(
            shard, pattern, "disconnect" if is_committed is None else "drop_response"
        )
        renamed_path = scenario.dump_path.rename(scenario.dump_path.with_suffix(".gone"))
        shunt("jobs", "abort", job_id)
        assert (
            scenario.read_table_states() == {"new" if is_committed else "old"}
            and scenario.has_no_staging_tables()
        ), pattern
        renamed_path.rename(scenario.dump_path)
        scenario.reset_target()


def test_resumed_restore_skips_loaded_blocks_and_builds_indexes(create_cluster, shunt):
    scenario = RestoreScenario(create_cluster, shunt, row_count=41_000)
    scenario.kill_restore_at(1, "^COMMIT", "drop_response", skip_count=1)
    scenario.kill_restore_at(1, "^ALTER TABLE .* ADD KEY", "drop_response")
    scenario.proxies[1].statements.clear()
    scenario.start_restore().assert_exit_code(0)
    assert not any(sql.startswith("LOAD") for sql in scenario.proxies[1].statements)
    assert (
        scenario.read_table_states() == {"new"}
        and "KEY `n`" in read_shard_contents(scenario.target, 1)["t"][0]
    )


def test_restore_recovery_makes_tables_available_when_replica_is_unreachable(create_cluster, shunt):
    scenario = RestoreScenario(create_cluster, shunt)
    unreachable_replica_flags = ["--replica", f"mysql://127.0.0.1:{allocate_port()}"]
    scenario.kill_restore_at(1, "^RENAME TABLE `t`", "drop_response")
    assert "replica's lag" in scenario.start_restore(*unreachable_replica_flags).assert_exit_code(
        1
    ).stderr and scenario.read_table_states() == {"old"}
    scenario.kill_restore_at(1, "^DROP TABLE IF EXISTS _shunt_replaced", "drop_response")
    scenario.start_restore(*unreachable_replica_flags).assert_exit_code(0)
    assert scenario.read_table_states() == {"new"} and scenario.has_no_staging_tables()


def test_restore_succeeds_when_responses_are_dropped(create_cluster, shunt):
    scenario = RestoreScenario(create_cluster, shunt)
    triggered_events = [
        scenario.proxies[shard].add_failpoint(
            pattern, lambda statement: setattr(statement, "drop_response", True)
        )
        for shard, pattern in [(1, "^COMMIT"), (1, "^RENAME TABLE `t`"), (0, "^UPDATE")]
    ]
    scenario.start_restore().assert_exit_code(0)
    assert (
        all(event.is_set() for event in triggered_events)
        and scenario.read_table_states() == {"new"}
        and scenario.has_no_staging_tables()
    )


def test_restore_completes_and_replicates_after_shard_crash(create_cluster, shunt, tmp_path):
    scenario = RestoreScenario(create_cluster, shunt, row_count=41_000)
    primary, replica = MariaDb(tmp_path / "primary"), MariaDb(tmp_path / "replica", "--read-only")
    with run_servers(primary, replica), Cluster(
        [primary], tmp_path, [], "namespaces: []\n"
    ) as target:
        replica.start_replication(primary)
        replica.wait_for_replication(primary)
        crash_event = target.start_proxy(0).add_failpoint(
            "^COMMIT", lambda _: primary.kill(), skip_count=1
        )
        target.nodes[0].append((replica.port, target.database))
        process = start_restore(shunt, target, scenario.dump_path)
        assert crash_event.wait(60)
        primary.start()
        process.assert_exit_code(0)
        replica.wait_for_replication(primary)
        with replica.connect(target.database) as client:
            assert client("SELECT COUNT(*), COUNT(DISTINCT n) FROM t") == [(41_000, 41_000)]
            assert client("SHOW TABLES") == [("t",)]


def test_restore_fails_and_keeps_old_tables_when_value_is_corrupted_in_transit(
    create_cluster, shunt
):
    scenario = RestoreScenario(create_cluster, shunt)

    def corrupt_value(statement):
        statement.sql = statement.sql.replace("`n`", "@n") + " SET n = IF(@n = 150, 151, @n)"

    scenario.proxies[1].add_failpoint("^LOAD DATA", corrupt_value)
    assert "differs from the dump" in scenario.start_restore().assert_exit_code(
        1
    ).stderr and scenario.read_table_states() == {"old"}


def test_restore_without_replace_flag_preserves_concurrently_inserted_row(create_cluster, shunt):
    scenario = RestoreScenario(create_cluster, shunt)
    scenario.target.execute_on_all("DELETE FROM t")
    scenario.proxies[1].add_failpoint(
        "^RENAME", lambda _: scenario.target.execute(1, "INSERT INTO t VALUES (100, 0)")
    )
    assert (
        "written to"
        in run_restore(shunt, scenario.target, scenario.dump_path, expected_exit_code=1).stderr
    )
    assert scenario.target.fetch_column_by_shard("SELECT id FROM t") == [[], [100]]
    assert "is unfinished" in scenario.start_restore("--only-tables").assert_exit_code(1).stderr
    scenario.start_restore().assert_exit_code(0)
    assert scenario.read_table_states() == {"new"}


def test_dump_waits_for_partially_committed_xa_transaction(create_cluster, shunt):
    source = create_cluster([TABLE_DDL], NAMESPACES, shard_count=2)
    source.execute(0, "INSERT INTO t VALUES (1, -5)")
    source.execute(
        1, "XA START 'half'", "INSERT INTO t VALUES (100, 5)", "XA END 'half'", "XA PREPARE 'half'"
    )
    try:
        lock_retry_event = source.start_proxy(1).add_failpoint(
            "^LOCK TABLES", lambda _: None, skip_count=1
        )
        dump_path = source.directory / "shop.dump"
        process = shunt.start("shards", "dump", source.write_map(), dump_path)
        assert lock_retry_event.wait(60)
    finally:
        source.execute(1, "XA COMMIT 'half'")
    process.assert_exit_code(0)
    target = create_cluster([], NAMESPACES, shard_count=2)
    run_restore(shunt, target, dump_path)
    assert read_cluster_contents(target) == read_cluster_contents(source)


def test_dump_excludes_writes_after_snapshot_and_fails_on_concurrent_ddl(create_cluster, shunt):
    source = create_cluster([TABLE_DDL], NAMESPACES, shard_count=2)
    proxy, old_contents = source.start_proxy(1), read_cluster_contents(source)
    proxy.add_failpoint("^SAVEPOINT", lambda _: source.execute(1, "INSERT INTO t VALUES (100, 5)"))
    dump_path = run_dump(shunt, source)
    proxy.add_failpoint("^SAVEPOINT", lambda _: source.execute(1, "ALTER TABLE t ADD more INT"))
    assert "dump again" in run_dump(shunt, source, expected_exit_code=1)
    assert list(source.directory.glob("*.dump*")) == [dump_path]
    run_restore(shunt, source, dump_path, "--replace")
    assert read_cluster_contents(source) == old_contents
