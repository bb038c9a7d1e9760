import pytest

from lab.http_proxy import HttpProxy
from lab.node_packages import copy_example_scripts
from lab.opensearch import NEW_VERSION, OLD_VERSION, OpenSearch
from lab.process import run_servers
from .clusters import ClusterPair


@pytest.fixture(scope="session")
def opensearch_pair(tmp_path_factory):
    directory = tmp_path_factory.mktemp("opensearch")
    servers = OpenSearch(directory / "old", OLD_VERSION), OpenSearch(directory / "new", NEW_VERSION)
    with run_servers(*servers):
        yield servers


@pytest.fixture
def clusters(opensearch_pair, shunt, monkeypatch):
    """OpenSearch 2.19 as the source, and 3.5 as the destination."""
    monkeypatch.chdir(shunt.directory)
    yield ClusterPair(*opensearch_pair, shunt)
    for shunt_process in shunt.processes:
        shunt_process.kill()
    for server in opensearch_pair:
        server.start()
        for path in (
            "_data_stream/*",
            "*?expand_wildcards=all",
            "_index_template/*",
            "_component_template/*",
            "_template/*",
            "_ingest/pipeline/*",
            "_search/scroll/_all",
        ):
            server.request_bytes("DELETE", f"/{path}", allow_not_found=True)


@pytest.fixture
def start_proxy(clusters):
    """Returns a function that routes requests for --source or --dest through a new HttpProxy."""
    proxies = []

    def start_cluster_proxy(flag, tls_context=None):
        server = clusters.source if flag == "--source" else clusters.dest
        proxies.append(HttpProxy(server.port, tls_context))
        clusters.urls[flag] = proxies[-1].url
        return proxies[-1]

    yield start_cluster_proxy
    for proxy in proxies:
        proxy.close()


@pytest.fixture
def examples_directory(tmp_path):
    return copy_example_scripts(tmp_path / "examples")
