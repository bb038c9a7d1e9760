"""Local ClickHouse nodes and clusters."""

import http.client
import os
import sys
import urllib.parse
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from xml.sax.saxutils import escape

from lab import downloads
from lab.process import Server, allocate_port
from lab.zookeeper import ZooKeeper

USER = "lab"
# The special characters test escaping in URLs, XML and SQL.
PASSWORD = "lab secret'\"&%/"


class QueryError(Exception):
    pass


@dataclass
class Shard:
    replicas: Sequence["Node"]
    weight: int = 1


@dataclass
class ClusterConfig:
    """The settings written to config.xml and users.xml on every node."""

    clusters: Mapping[str, Sequence[Shard]] = field(default_factory=dict)
    # The "database.table" names for which users.xml declares shunt's row filter.
    guarded_tables: Iterable[str] = ()
    zookeeper: ZooKeeper | None = None
    # Appended to config.xml. The placeholders {directory} and {https_port} are expanded per node.
    extra_config_xml: str = ""
    # Appended to the <users> element of users.xml.
    extra_users_xml: str = ""


def get_guard_function_name(table: str) -> str:
    return "shunt_guard_" + table.replace(".", "_")


class Node(Server):
    """A ClickHouse 26.7 node run through chDB, or the server binary set in SHUNT_LAB_CLICKHOUSE."""

    def __init__(self, directory: Path) -> None:
        super().__init__(directory)
        self.tcp_port = allocate_port()
        self.interserver_port = allocate_port()
        self.https_port = allocate_port()
        self.data_directory = directory / "data"

    @property
    def url(self) -> str:
        return f"http://{USER}:{urllib.parse.quote(PASSWORD, safe='')}@127.0.0.1:{self.port}"

    def query(self, sql: str, user: str = USER, **settings: object) -> str:
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=300)
        try:
            connection.request(
                "POST",
                "/?" + urllib.parse.urlencode({"wait_end_of_query": 1, **settings}),
                sql.encode(),
                {"X-ClickHouse-User": user, "X-ClickHouse-Key": PASSWORD},
            )
            response = connection.getresponse()
            response_text = response.read().decode(errors="replace")
        except (OSError, http.client.HTTPException) as error:
            raise QueryError(f"{self.directory.name}: {error!r}") from error
        finally:
            connection.close()
        if response.status != 200:
            raise QueryError(f"{self.directory.name}: {response_text.strip()}")
        return response_text.rstrip("\n")

    def query_int(self, sql: str) -> int:
        return int(self.query(sql))

    def is_ready(self) -> bool:
        try:
            return (
                self.query(
                    f"SELECT * FROM remote('127.0.0.1:{self.tcp_port}', system.one,"
                    f" '{USER}', {quote_literal(PASSWORD)})"
                )
                == "0"
            )
        except QueryError:
            return False

    def build_command(self) -> Sequence[str | Path]:
        if server_binary := os.environ.get("SHUNT_LAB_CLICKHOUSE"):
            return [server_binary, "server", "--config-file=config.xml"]
        return [
            sys.executable,
            Path(__file__).with_name("chdb_node.py"),
            downloads.fetch_chdb_library(),
            "--config-file=config.xml",
            f"--path={self.data_directory}",
            "--listen_host=127.0.0.1",
            "--log-level=warning",
            "--query",
            "SYSTEM START LISTEN HTTP; SYSTEM START LISTEN TCP; SELECT sleepEachRow(1)"
            " FROM numbers(20000) SETTINGS max_block_size = 1 FORMAT Null",
        ]

    def build_environment(self) -> Mapping[str, str]:
        return {"CLICKHOUSE_WATCHDOG_ENABLE": "0"}

    def configure(self, config: ClusterConfig) -> None:
        zookeeper_xml = ""
        if config.zookeeper:
            zookeeper_xml = (
                "<zookeeper><node><host>127.0.0.1</host>"
                f"<port>{config.zookeeper.port}</port></node>"
                "<session_timeout_ms>4000</session_timeout_ms></zookeeper>"
            )
        clusters_xml = "".join(
            _build_cluster_xml(cluster_name, shards)
            for cluster_name, shards in config.clusters.items()
        )
        extra_xml = config.extra_config_xml.format(
            directory=self.directory, https_port=self.https_port
        )
        (self.directory / "config.xml").write_text(
            f"""<yandex>
  <logger><level>warning</level><log>{self.directory}/server.log</log></logger>
  <listen_host>127.0.0.1</listen_host>
  <http_port>{self.port}</http_port>
  <tcp_port>{self.tcp_port}</tcp_port>
  <interserver_http_host>127.0.0.1</interserver_http_host>
  <interserver_http_port>{self.interserver_port}</interserver_http_port>
  <path>{self.data_directory}/</path>
  <user_files_path>{self.data_directory}/user_files/</user_files_path>
  <mark_cache_size>268435456</mark_cache_size>
  <timezone>UTC</timezone>
  <users_config>{self.directory}/users.xml</users_config>
  <remote_servers>{clusters_xml}
  </remote_servers>
  <macros>{self._build_macros_xml(config)}</macros>
  {zookeeper_xml}{extra_xml}
</yandex>
"""
        )
        (self.directory / "users.xml").write_text(
            f"""<yandex>
  <profiles><default/></profiles>
  <quotas><default/></quotas>
  <users>
    {build_user_xml("default", config.guarded_tables, "")}
    {build_user_xml(USER, config.guarded_tables)}{config.extra_users_xml}
  </users>
</yandex>
"""
        )

    def _build_macros_xml(self, config: ClusterConfig) -> str:
        """Returns the macros XML. {shard} is the node's shard number in its first cluster, or 0."""
        shard_numbers = (
            shard_number
            for shards in config.clusters.values()
            for shard_number, shard in enumerate(shards, 1)
            if self in shard.replicas
        )
        return f"<shard>{next(shard_numbers, 0)}</shard><replica>{self.directory.name}</replica>"


class LegacyNode(Node):
    """Debian's ClickHouse 18.16, which supports replication but not row policies."""

    def build_command(self) -> Sequence[str | Path]:
        return [
            downloads.fetch_legacy_clickhouse() / "usr/sbin/clickhouse-server",
            "--config-file=config.xml",
        ]

    def spawn(self) -> None:
        """Spawns the server with the force_restore_data flag set if it has run before.

        A node killed between writing parts and registering them in ZooKeeper requires this flag.
        Without it, startup fails, crashes, or intermittently completes without loading the table.
        """
        if self._has_exited() and (self.data_directory / "flags").exists():
            (self.data_directory / "flags/force_restore_data").touch()
        super().spawn()

    def build_environment(self) -> Mapping[str, str]:
        library_path = next(
            downloads.fetch_legacy_clickhouse().glob("usr/lib/*/libclickhouse.so.*")
        )
        return {"LD_LIBRARY_PATH": str(library_path.parent)}


def quote_literal(text: str) -> str:
    return "'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'"


def build_user_xml(
    user_name: str, guarded_tables: Iterable[str] = (), password: str = PASSWORD
) -> str:
    filters_by_database: dict[str, str] = {}
    for qualified_name in guarded_tables:
        database, table = qualified_name.split(".")
        filters_by_database[database] = filters_by_database.get(database, "") + (
            f"<{table}><filter>{get_guard_function_name(qualified_name)}(_part, _partition_id)"
            f"</filter></{table}>"
        )
    filters_xml = "".join(
        f"<{database}>{xml}</{database}>" for database, xml in filters_by_database.items()
    )
    return (
        f"<{user_name}><password>{escape(password)}</password><profile>default</profile>"
        "<quota>default</quota><networks><ip>127.0.0.1</ip></networks>"
        "<access_management>1</access_management>"
        f"<databases>{filters_xml}</databases></{user_name}>"
    )


def build_noop_guard_sql(table: str) -> str:
    """Returns the DDL of a no-op guard function, which the row filter needs to read `table`."""
    return f"CREATE OR REPLACE FUNCTION {get_guard_function_name(table)} AS (part, partition) -> 1"


def _build_cluster_xml(cluster_name: str, shards: Sequence[Shard]) -> str:
    def build_replica_xml(node: Node) -> str:
        return (
            f"<replica><host>127.0.0.1</host><port>{node.tcp_port}</port>"
            f"<user>{USER}</user><password>{escape(PASSWORD)}</password></replica>"
        )

    return (
        f"\n<{cluster_name}>"
        + "".join(
            f"<shard><weight>{shard.weight}</weight>"
            "<internal_replication>true</internal_replication>"
            f"{''.join(map(build_replica_xml, shard.replicas))}</shard>"
            for shard in shards
        )
        + f"</{cluster_name}>"
    )


class Cluster:
    """Nodes that share one ClusterConfig. As a context manager, it kills them on exit."""

    def __init__(self, directory: Path, node_count: int, node_class: type[Node] = Node) -> None:
        self.nodes = [
            node_class(directory / f"node{node_number}") for node_number in range(1, node_count + 1)
        ]

    def build_shards(self, *weights: int) -> list[Shard]:
        """Returns one single-replica shard per entry of `weights`, assigning the nodes in order."""
        return [Shard([node], weight) for node, weight in zip(self.nodes, weights)]

    def start(self, config: ClusterConfig) -> None:
        """Starts all nodes with `config`, first killing any that are running."""
        self.kill()
        for node in self.nodes:
            node.configure(config)
        self.restart_failed_nodes()

    def restart_failed_nodes(self) -> None:
        for node in self.nodes:
            # ClickHouse 26.7 can abort when a peer is killed during an INSERT.
            if not node.is_ready():
                node.kill()
                node.spawn()
        for node in self.nodes:
            node.start()

    def get_node_flags(self) -> list[str]:
        """Returns --node flags that map TCP ports to HTTP ports, which 18.16 does not report."""
        return [f"--node=127.0.0.1:{node.tcp_port}=127.0.0.1:{node.port}" for node in self.nodes]

    def query_all_nodes(self, sql: str) -> list[str]:
        return [node.query(sql) for node in self.nodes]

    def kill(self) -> None:
        for node in self.nodes:
            node.kill()

    def __enter__(self) -> "Cluster":
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
