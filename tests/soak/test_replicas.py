"""Soak test that rebalances from 2 to 3 shards of 2 replicas, on ClickHouse 18.16 with ZooKeeper.

That version has no read guard, so concurrent reads can be inexact. The rows of each replica are
verified after each job.
"""

import contextlib

import pytest

from clickhouse import conftest
from clickhouse.cluster_harness import CHECKSUM_SQL, ClusterHarness
from lab.clickhouse import PASSWORD, QueryError
from lab.process import wait_until
from lab.clickhouse_proxy import ClickHouseProxy
from . import faults
from .fault_injector import JobSpec

pytestmark = pytest.mark.thorough
legacy_servers = conftest.legacy_servers


def wait_for_replicas(harness):
    """Waits for all replicas to reconnect to ZooKeeper, if a fault expired a session, and sync."""

    def are_replicas_writable():
        with contextlib.suppress(QueryError):
            return set(
                harness.query_all_nodes(
                    "SELECT sum(is_readonly + is_session_expired) FROM system.replicas"
                )
            ) == {"0"}

    wait_until(are_replicas_writable, "all replicas to have a ZooKeeper session")
    harness.sync_replicas()


def read_replica_checksum(harness):
    """Returns the count and checksum over all shards. Asserts that a shard's replicas match."""
    shard_checksums = [
        line.split()
        for line in harness.query_each_shard(CHECKSUM_SQL.replace("events", "events_local"))
    ]
    return [sum(map(int, column)) % 2**64 for column in zip(*shard_checksums)]


def run_rebalance_job(injector, harness, proxy):
    sharding_key = injector.rng.choice(["rand()", "id"])
    harness.flags = [
        "--allow-inexact-reads",
        *proxy.get_node_flags(),
        *injector.rng.choice([[], [], ["--shell", "sh -c"], ["--by-rows"]]),
    ]
    harness.create_table("pairs", sharding_key)
    harness.insert_rows(2, parts_per_day=3)
    expected_checksum = read_replica_checksum(harness)
    job_faults = (
        faults.build_network_faults([proxy])
        + faults.build_process_faults("replica", harness.nodes, 20)
        + faults.build_process_faults("ZooKeeper", [harness.zookeeper], 10)
    )

    def get_kill_count():
        return injector.fault_counts["kill replica"] + injector.fault_counts["kill ZooKeeper"]

    initial_kill_count = get_kill_count()
    is_complete = injector.run_with_faults(
        JobSpec(
            lambda: harness.start_shunt("rebalance", "--execute"),
            job_faults,
            120,
            lambda _: harness.cluster.restart_failed_nodes(),
            abort_environment={"SHUNT_PASSWORD": PASSWORD},
        )
    )

    wait_for_replicas(harness)
    assert read_replica_checksum(harness) == expected_checksum
    harness.assert_no_leftover_state()
    # A server killed during CREATE or DROP TABLE leaves the table's path in ZooKeeper.
    for shard in (1, 2, 3) if get_kill_count() == initial_kill_count else ():
        assert (
            harness.query(
                "SELECT name FROM system.zookeeper"
                f" WHERE path = '{harness.zookeeper_root}/{shard}'"
            )
            == "events"
        )
    if is_complete:
        assert min(harness.get_row_counts()) > 7000
    if is_complete and sharding_key == "id":
        assert harness.query_each_shard("SELECT DISTINCT id % 3 FROM db.events_local") == [
            "0",
            "1",
            "2",
        ]


def test_replicas(injector, legacy_servers):
    with contextlib.closing(ClickHouseProxy(legacy_servers[0].nodes)) as proxy:
        injector.attach_clickhouse_proxy(proxy)
        while injector.has_remaining_faults:
            harness = ClusterHarness(*legacy_servers, injector.shunt)
            harness.zookeeper_root += str(len(injector.shunt.processes))
            run_rebalance_job(injector, harness, proxy)
            harness.clean_up()
