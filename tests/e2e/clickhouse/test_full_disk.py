import pytest

from lab.clickhouse import Cluster, ClusterConfig
from lab.disk import TmpfsDisk
from .cluster_harness import GUARDED_TABLES, ClusterHarness
from .test_crashes import REBALANCE_ARGUMENTS, assert_recovered, kill_shunt_at_step


def test_status_is_unchanged_when_disk_is_full(tmp_path, shunt, start_proxy):
    """The disk becomes full during a commit, while the rows are stored on both shards."""
    with TmpfsDisk(tmp_path / "disk") as disk, Cluster(disk.directory, 2) as cluster:
        if not disk.is_mounted:
            pytest.skip("requires permission to mount a tmpfs")
        config = ClusterConfig({"two": cluster.build_shards(1, 1)}, GUARDED_TABLES)
        cluster.start(config)
        harness = ClusterHarness(cluster, config, shunt)
        harness.create_table("two")
        harness.insert_rows(1, day_count=1)
        harness.initial_checksum, harness.proxy = harness.get_checksum(), start_proxy(harness)
        kill_shunt_at_step(harness, "arm")
        initial_status = harness.run_shunt("status", "--json").json

        with disk.exhaust_space():
            assert harness.run_shunt("status", "--json").json == initial_status

        harness.run_shunt(*REBALANCE_ARGUMENTS)
        assert_recovered(harness)
