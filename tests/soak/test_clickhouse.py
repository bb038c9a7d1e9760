"""Soak tests that move rows between three ClickHouse shards under concurrent reads."""

import contextlib

import pytest

from clickhouse.cluster_harness import (
    CHECKSUM_SQL,
    GUARDED_TABLES,
    NO_MERGES_SETTING,
    ClusterHarness,
)
from lab.clickhouse import PASSWORD, Cluster, ClusterConfig, Node
from lab.clickhouse_proxy import ClickHouseProxy
from lab.read_checker import ReadChecker
from . import faults
from .fault_injector import JobSpec

pytestmark = pytest.mark.thorough


class RepairingNode(Node):
    """Deletes empty .sql metadata files before a restart.

    A CREATE on a full disk leaves such a file, and ClickHouse 26.7 then fails to start.
    """

    def spawn(self):
        for metadata_file in self.data_directory.rglob("*.sql") if self._has_exited() else []:
            if metadata_file.stat().st_size == 0:
                metadata_file.unlink()
        super().spawn()


@pytest.fixture
def servers(disk, tmp_path):
    with Cluster(disk.directory / tmp_path.name, 3, RepairingNode) as cluster:
        cluster_config = ClusterConfig({"three": cluster.build_shards(1, 1, 1)}, GUARDED_TABLES)
        cluster.start(cluster_config)
        yield cluster, cluster_config


@pytest.fixture
def run_jobs(injector, servers, disk):
    """Returns a generator function that runs `command` on new tables and yields on completion."""
    cluster, _ = servers

    def run_job(harness, command):
        def check_invariants(_):
            assert read_checker.mismatches == []
            cluster.restart_failed_nodes()

        expected_checksum = harness.get_checksum()
        job_faults = (
            faults.build_network_faults([proxy])
            + faults.build_process_faults("server", cluster.nodes)
            + faults.build_server_disk_faults(disk)
        )
        with ReadChecker(harness.nodes, [CHECKSUM_SQL], interval_seconds=0.05) as read_checker:
            is_complete = injector.run_with_faults(
                JobSpec(
                    lambda: harness.start_shunt(*command),
                    job_faults,
                    100,
                    check_invariants,
                    needs_journal=command[0] == "move",
                    abort_environment={"SHUNT_PASSWORD": PASSWORD},
                )
            )
        assert read_checker.mismatches == [] and harness.get_checksum() == expected_checksum
        injector.outcome_counts["verified reads"] += read_checker.match_count
        harness.assert_no_leftover_state()
        harness.assert_merges_enabled()
        return is_complete

    def iterate_completed_jobs(*command, sharding_keys=("rand()",)):
        while injector.has_remaining_faults:
            harness = ClusterHarness(*servers, injector.shunt)
            harness.flags = [
                *proxy.get_node_flags(),
                *injector.rng.choice([[], ["--shell", "sh -c"]]),
            ]
            harness.sharding_key = injector.rng.choice(sharding_keys)
            harness.create_table(
                "three",
                harness.sharding_key,
                table_clauses="PARTITION BY day ORDER BY id "
                + injector.rng.choice(["", NO_MERGES_SETTING]),
            )
            harness.insert_rows(2, parts_per_day=3)
            if run_job(harness, [*command, "--execute"]):
                yield harness
            harness.clean_up()

    with contextlib.closing(ClickHouseProxy(cluster.nodes)) as proxy:
        injector.attach_clickhouse_proxy(proxy)
        yield iterate_completed_jobs


def test_rebalance(run_jobs):
    for harness in run_jobs("rebalance", sharding_keys=["rand()", "id"]):
        if harness.sharding_key == "id":
            assert harness.query_each_shard("SELECT DISTINCT id % 3 FROM db.events_local") == [
                "0",
                "1",
                "2",
            ]
        assert min(harness.get_row_counts()) > 7000


def test_drain(run_jobs):
    for harness in run_jobs("drain", "--shard", 1):
        assert harness.get_row_counts()[0] == 0


def test_move(run_jobs):
    for harness in run_jobs("move", "--partition", 1, "--from-shard", 1, "--to-shard", 2):
        assert harness.get_row_counts() == [6000, 18000, 0]
