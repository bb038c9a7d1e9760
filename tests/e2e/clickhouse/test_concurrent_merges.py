"""Jobs whose source parts are merged with new inserts between the plan and the commit."""

import threading

import pytest

from lab.clickhouse import QueryError
from lab.read_checker import ReadChecker
from .cluster_harness import CHECKSUM_SQL, NO_MERGES_SETTING

TABLE_CLAUSES = "PARTITION BY day ORDER BY id " + NO_MERGES_SETTING
COPY_STEPS = {"insert", "fetch"}
FIRST_INSERTED_ID = 6 * 10**8  # A multiple of every shard count.


class MergeInjector:
    """Inserts `row_count` equal rows on each of `shard_indices` and merges the partition,
    before every statement for which `predicate` is true."""

    def __init__(self, harness, proxy, shard_indices, predicate, row_count=2):
        self.inserted_ids = []
        self.errors = []
        self._harness = harness
        self._shard_indices = shard_indices
        self._predicate = predicate
        self._row_count = row_count
        self._lock = threading.Lock()
        proxy.request_hook = self._handle_request

    def _handle_request(self, request):
        is_self_test = "twin" in request.sql or "(`k`" in request.sql
        if is_self_test or not self._predicate(request):
            return
        with self._lock:
            try:
                for shard_index in self._shard_indices:
                    self._insert_and_merge(shard_index)
            except QueryError as error:  # OPTIMIZE fails while merges are blocked.
                self.errors.append(str(error))

    def _insert_and_merge(self, shard_index):
        node = self._harness.shards[shard_index][0]
        row_id = FIRST_INSERTED_ID + 6 * len(self.inserted_ids) + shard_index
        node.query(
            f"INSERT INTO db.events_local SELECT 1, {row_id}, 'late'"
            f" FROM numbers({self._row_count})"
        )
        self.inserted_ids += [row_id] * self._row_count
        self._harness.sync_replicas()
        node.query("OPTIMIZE TABLE db.events_local PARTITION 1 FINAL")
        self._harness.sync_replicas()


def is_copy_statement(request):
    return request.step in COPY_STEPS


def assert_rows_preserved(harness, injector, expected_checksum):
    harness.sync_replicas()
    assert injector.inserted_ids
    assert injector.errors == []
    assert harness.get_checksum() == expected_checksum
    actual_ids = harness.query("SELECT id FROM db.events WHERE text = 'late' ORDER BY id").split()
    assert [int(row_id) for row_id in actual_ids] == sorted(injector.inserted_ids)
    harness.assert_no_leftover_state()


def assert_placed_by_key(harness):
    shard_count = len(harness.shards)
    assert harness.query_each_shard(
        f"SELECT groupUniqArray(id % {shard_count}) FROM db.events_local"
    ) == [f"[{shard_index}]" for shard_index in range(shard_count)]


@pytest.fixture(
    params=["current", pytest.param("legacy", marks=pytest.mark.thorough), "legacy_replicated"]
)
def harness_and_cluster(request):
    harness = request.getfixturevalue("harness" if request.param == "current" else "legacy_harness")
    return harness, "pairs" if request.param == "legacy_replicated" else "two"


@pytest.mark.parametrize("engine", ["MergeTree()", "ReplacingMergeTree()"])
def test_keyed_rebalance_finishes_when_every_copy_overlaps_a_merge(
    harness_and_cluster, start_proxy, engine
):
    harness, cluster_name = harness_and_cluster
    harness.create_table(cluster_name, "id", engine=engine, table_clauses=TABLE_CLAUSES)
    harness.insert_rows(2, day_count=1, parts_per_day=2)
    expected_checksum = harness.get_checksum()
    injector = MergeInjector(
        harness,
        start_proxy(harness),
        [0, 1],
        is_copy_statement,
        row_count=2 if engine == "MergeTree()" else 1,
    )
    harness.run_shunt("rebalance", "--execute")
    assert_rows_preserved(harness, injector, expected_checksum)
    assert_placed_by_key(harness)


def test_keyed_rebalance_finishes_when_a_merge_precedes_every_copy(legacy_harness, start_proxy):
    legacy_harness.create_table("two", "id", table_clauses=TABLE_CLAUSES)
    legacy_harness.insert_rows(1, day_count=1)
    expected_checksum = legacy_harness.get_checksum()
    injector = MergeInjector(
        legacy_harness,
        start_proxy(legacy_harness),
        [0],
        lambda request: request.step == "create" and "snapshot" in request.sql,
    )
    legacy_harness.run_shunt("rebalance", "--execute")
    assert_rows_preserved(legacy_harness, injector, expected_checksum)
    assert_placed_by_key(legacy_harness)


@pytest.mark.parametrize(
    "command",
    [["rebalance"], ["move", "--partition", 1, "--from-shard", 1, "--to-shard", 2]],
    ids=["rebalance", "move"],
)
def test_keyless_job_finishes_when_every_copy_overlaps_a_merge(
    harness_and_cluster, start_proxy, command
):
    harness, cluster_name = harness_and_cluster
    harness.create_table(cluster_name, table_clauses=TABLE_CLAUSES)
    harness.insert_rows(1, day_count=1, parts_per_day=6)
    expected_checksum = harness.get_checksum()
    injector = MergeInjector(harness, start_proxy(harness), [0], is_copy_statement)
    harness.run_shunt(*command, "--execute")
    assert_rows_preserved(harness, injector, expected_checksum)
    if command[0] == "move":
        assert harness.get_row_counts("text != 'late'")[:2] == [0, 12000]
    else:
        harness.assert_balanced()


def test_drain_finishes_when_every_copy_overlaps_a_merge(legacy_harness, start_proxy):
    legacy_harness.create_table("two", table_clauses=TABLE_CLAUSES)
    legacy_harness.insert_rows(1, day_count=1)
    expected_checksum = legacy_harness.get_checksum()
    # A drain ends only after inserts stop, so the injector runs only while initial rows remain.
    injector = MergeInjector(
        legacy_harness,
        start_proxy(legacy_harness),
        [0],
        lambda request: is_copy_statement(request)
        and legacy_harness.get_row_counts("text != 'late'")[0] > 0,
    )
    legacy_harness.run_shunt("drain", "--shard", 1, "--execute")
    assert_rows_preserved(legacy_harness, injector, expected_checksum)
    assert legacy_harness.get_row_counts()[0] == 0


def test_queries_are_consistent_when_a_merge_follows_the_intent(harness, start_proxy):
    harness.create_table("two", "id", table_clauses=TABLE_CLAUSES)
    harness.insert_rows(1, day_count=1)
    expected_checksum = harness.get_checksum()

    def insert_duplicates_and_merge(_):
        harness.query(
            "INSERT INTO db.events_local VALUES (1, 1000000, 'late'), (1, 1000000, 'late')"
        )
        harness.query("OPTIMIZE TABLE db.events_local FINAL")
        return True

    harness.query("INSERT INTO db.events_local VALUES (1, 1000000, 'late')")
    proxy = start_proxy(harness)
    proxy.add_failpoint("intent", insert_duplicates_and_merge)
    with ReadChecker(harness.nodes[:2], [CHECKSUM_SQL], client_count=2) as read_checker:
        harness.run_shunt("rebalance", "--execute")
    assert read_checker.mismatches == [] and read_checker.match_count > 0
    assert "rebase" in proxy.steps and proxy.steps.count("insert") == 1
    assert harness.get_checksum() == expected_checksum
    assert harness.get_row_counts("text = 'late'") == [3, 0]
    harness.assert_no_leftover_state()


def test_unit_is_copied_again_when_a_merge_replaces_a_copied_row(harness_and_cluster, start_proxy):
    harness, cluster_name = harness_and_cluster
    harness.create_table(
        cluster_name, "id", engine="ReplacingMergeTree()", table_clauses=TABLE_CLAUSES
    )
    harness.insert_rows(1, day_count=1, parts_per_day=2)

    def update_and_merge(_):
        harness.query("INSERT INTO db.events_local VALUES (1, 1, 'updated')")
        harness.sync_replicas()
        harness.query("OPTIMIZE TABLE db.events_local PARTITION 1 FINAL")
        return True

    start_proxy(harness).add_failpoint("insert", update_and_merge)
    harness.run_shunt("rebalance", "--execute")
    harness.sync_replicas()
    assert harness.query("SELECT text FROM db.events WHERE id = 1") == "updated"
    assert sum(harness.get_row_counts()) == 4000
    assert_placed_by_key(harness)


@pytest.mark.parametrize(
    "harness_fixture, step",
    [
        ("harness", "attach"),
        ("harness", "drop"),
        ("legacy_harness", "assemble"),
        ("legacy_harness", "replace"),
    ],
)
def test_job_resumes_after_a_crash_in_a_rebased_commit(request, start_proxy, harness_fixture, step):
    harness = request.getfixturevalue(harness_fixture)
    harness.create_table("two", "id", table_clauses=TABLE_CLAUSES)
    harness.insert_rows(1, day_count=1)
    expected_checksum = harness.get_checksum()
    proxy = start_proxy(harness)
    injector = MergeInjector(harness, proxy, [0], is_copy_statement)
    failpoint = proxy.add_failpoint(
        step, lambda step_request: step_request.forward() and process.kill()
    )
    process = harness.start_shunt("rebalance", "--execute")
    assert failpoint.triggered.wait(120), process.stderr
    assert "rebase" in proxy.steps
    harness.run_shunt("rebalance", "--execute")
    assert_rows_preserved(harness, injector, expected_checksum)
    assert_placed_by_key(harness)


def test_insert_is_preserved_when_a_merge_only_permutes_bytes_of_an_aggregate_state(
    harness, start_proxy
):
    harness.create_table(
        "two",
        "id",
        "(day UInt32, id UInt64, total AggregateFunction(sum, UInt64))",
        "AggregatingMergeTree()",
        TABLE_CLAUSES,
    )
    insert_sql = "INSERT INTO db.events_local SELECT 1, 1, sumState(toUInt64({}))"
    harness.query(insert_sql.format(1))

    def insert_and_merge(_):
        harness.query(insert_sql.format(255))
        harness.query("OPTIMIZE TABLE db.events_local FINAL")
        return True

    proxy = start_proxy(harness)
    proxy.add_failpoint("insert", insert_and_merge)
    harness.run_shunt("rebalance", "--execute")
    assert "rebase" in proxy.steps
    assert harness.query_each_shard("SELECT sumMerge(total) FROM db.events_local") == ["0", "256"]
