import pytest

from lab.clickhouse import Cluster, ClusterConfig, LegacyNode, Node, Shard
from lab.clickhouse_proxy import ClickHouseProxy
from lab.zookeeper import ZooKeeper
from .cluster_harness import GUARDED_TABLES, ClusterHarness

TIERED_STORAGE_XML = """<storage_configuration>
  <disks><cold><path>{directory}/cold/</path></cold></disks>
  <policies><tiered><volumes>
    <hot><disk>default</disk></hot><cold><disk>cold</disk></cold>
  </volumes><move_factor>0</move_factor></tiered></policies>
</storage_configuration>"""


@pytest.fixture(scope="session")
def current_servers(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("current"), 4) as cluster:
        config = ClusterConfig(
            {
                "four": cluster.build_shards(1, 1, 1, 1),
                "three": cluster.build_shards(1, 1, 1),
                "two": cluster.build_shards(1, 1),
                "weighted": cluster.build_shards(3, 1, 2, 1),
                "shrinking": cluster.build_shards(1, 1, 1, 0),
            },
            GUARDED_TABLES,
            extra_config_xml=TIERED_STORAGE_XML,
        )
        cluster.start(config)
        yield cluster, config


@pytest.fixture(scope="session")
def legacy_servers(tmp_path_factory):
    directory = tmp_path_factory.mktemp("legacy")
    zookeeper = ZooKeeper(directory / "zookeeper")
    with Cluster(directory, 6, LegacyNode) as cluster:
        replicated_shards = [Shard(cluster.nodes[i : i + 2]) for i in (0, 2, 4)]
        config = ClusterConfig(
            {
                "pairs": replicated_shards,
                "two_pairs": replicated_shards[:2],
                "two": cluster.build_shards(1, 1),
            },
            zookeeper=zookeeper,
        )
        try:
            zookeeper.start()
            cluster.start(config)
            yield cluster, config
        finally:
            zookeeper.kill()


@pytest.fixture
def harness(current_servers, shunt):
    """A ClusterHarness for four ClickHouse 26.7 nodes."""
    cluster_harness = ClusterHarness(*current_servers, shunt)
    yield cluster_harness
    for shunt_process in shunt.processes:
        shunt_process.kill()
    cluster_harness.clean_up()


@pytest.fixture
def legacy_harness(legacy_servers, shunt):
    """A ClusterHarness for six ClickHouse 18.16 nodes and ZooKeeper."""
    cluster_harness = ClusterHarness(*legacy_servers, shunt)
    cluster_harness.flags = ["--allow-inexact-reads", *cluster_harness.cluster.get_node_flags()]
    yield cluster_harness
    for shunt_process in shunt.processes:
        shunt_process.kill()
    cluster_harness.zookeeper.start()
    cluster_harness.clean_up()


@pytest.fixture
def populated_harness(harness):
    """A two-shard cluster with all 16,000 rows of db.events on shard 1."""
    harness.create_table("two")
    harness.insert_rows(1)
    return harness


@pytest.fixture
def start_custom_cluster(tmp_path, shunt):
    """Returns a function that starts `node_count` servers with a test-specific ClusterConfig."""
    clusters = []

    def start_cluster(node_count, build_config, node_class=Node):
        clusters.append(Cluster(tmp_path / "servers", node_count, node_class))
        config = build_config(clusters[-1])
        clusters[-1].start(config)
        return ClusterHarness(clusters[-1], config, shunt)

    yield start_cluster
    for cluster in clusters:
        cluster.kill()


@pytest.fixture
def start_proxy():
    """Returns a function that routes a harness's shunt commands through a new ClickHouseProxy."""
    proxies = []

    def attach_proxy(cluster_harness):
        proxies.append(ClickHouseProxy(cluster_harness.nodes))
        cluster_harness.flags = [flag for flag in cluster_harness.flags if "--node" not in flag]
        cluster_harness.flags += proxies[-1].get_node_flags()
        return proxies[-1]

    yield attach_proxy
    for proxy in proxies:
        proxy.close()
