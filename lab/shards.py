"""Helpers for sharding tests and benchmarks: the router, shard maps and third-party tools."""

import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from lab import downloads
from lab.demo import SHUNT_BINARY
from lab.mysql import Client, MariaDb
from lab.process import Server

USER, PASSWORD = "app", "s3cret-of-app"


class Router(Server):
    def __init__(self, directory: Path, map_file: Path, *options: str | Path) -> None:
        super().__init__(directory)
        self._arguments = [map_file, *options]

    def build_command(self) -> Sequence[str | Path]:
        return [
            SHUNT_BINARY,
            "shards",
            "serve",
            "--listen",
            f"127.0.0.1:{self.port}",
            *self._arguments,
        ]

    def connect(self, user: str = USER, password: str = PASSWORD) -> Client:
        return Client(self.port, user=user, password=password)

    @property
    def log(self) -> str:
        return (self.directory / "output.log").read_text()

    def get_peak_memory_bytes(self) -> int:
        process_status = Path(f"/proc/{self.pid}/status").read_text()
        return int(process_status.split("VmHWM:")[1].split()[0]) * 1024


def create_database(server: MariaDb, database: str) -> None:
    """Creates `database` and grants USER all privileges on it, plus replication monitoring."""
    with server.connect() as client:
        client(
            f"CREATE DATABASE {database}",
            f"CREATE USER IF NOT EXISTS {USER}@'127.0.0.1' IDENTIFIED BY '{PASSWORD}'",
            f"GRANT ALL ON {database}.* TO {USER}@'127.0.0.1'",
        )
        is_mariadb = "MariaDB" in client.query_scalar("SELECT VERSION()")
        global_privileges = (
            "SLAVE MONITOR" if is_mariadb else "REPLICATION CLIENT, XA_RECOVER_ADMIN"
        )
        client(f"GRANT {global_privileges} ON *.* TO {USER}@'127.0.0.1'")


def build_shards_yaml(shards: Mapping[int, Sequence[tuple[int, str]]]) -> str:
    """Returns the `shards` section of a shard map. `shards` maps IDs to (port, database) pairs."""
    return "shards:\n" + "".join(
        f"  - shard_id: {shard_id}\n    dsns:\n"
        + "".join(
            f"      - mysql://{USER}:{PASSWORD}@127.0.0.1:{port}/{database}\n"
            for port, database in addresses
        )
        for shard_id, addresses in shards.items()
    )


def build_sysbench_command(port: int, database: str, script: str, *options: str) -> list[str]:
    return [
        "sysbench",
        script,
        "--mysql-host=127.0.0.1",
        f"--mysql-port={port}",
        f"--mysql-user={USER}",
        f"--mysql-password={PASSWORD}",
        f"--mysql-db={database}",
        *options,
    ]


def run_sysbench(port: int, database: str, script: str, *options: str) -> str:
    result = subprocess.run(
        build_sysbench_command(port, database, script, *options), capture_output=True, text=True
    )
    if result.returncode != 0:
        raise RuntimeError(
            f"sysbench exited with code {result.returncode}: {result.stdout[-500:]}{result.stderr}"
        )
    return result.stdout


def fetch_mariadb_dump() -> Path:
    return (
        downloads.fetch_debian_packages("mariadb-client", "mariadb-client") / "usr/bin/mariadb-dump"
    )


def start_dump_pipeline(
    source: MariaDb, dump_arguments: str, target: MariaDb, database: str
) -> subprocess.Popen[bytes]:
    """Starts a pipeline from mariadb-dump on `source` to mariadb on `database` of `target`."""
    connection_flags = f"--no-defaults -h127.0.0.1 -u{USER}"
    return subprocess.Popen(
        [
            "bash",
            "-o",
            "pipefail",
            "-c",
            f"{fetch_mariadb_dump()} {connection_flags} -P{source.port}"
            f" --single-transaction {dump_arguments}"
            f" | mariadb {connection_flags} -P{target.port} {database}",
        ],
        env={"MYSQL_PWD": PASSWORD},
    )


class HaProxy(Server):
    """A TCP load balancer that distributes connections round-robin across `backend_ports`."""

    def __init__(self, directory: Path, *backend_ports: int) -> None:
        super().__init__(directory)
        (directory / "haproxy.cfg").write_text(
            "defaults\n  mode tcp\n  timeout connect 5s\n  timeout client 1h\n  timeout server 1h\n"
            f"listen relay\n  bind 127.0.0.1:{self.port}\n  balance roundrobin\n"
            + "".join(f"  server s{port} 127.0.0.1:{port}\n" for port in backend_ports)
        )

    def build_command(self) -> Sequence[str | Path]:
        return [
            downloads.fetch_debian_packages("haproxy", "haproxy") / "usr/sbin/haproxy",
            "-db",
            "-f",
            "haproxy.cfg",
        ]


def fetch_spider_plugins() -> Path:
    return (
        downloads.fetch_debian_packages("spider", "mariadb-plugin-spider") / "usr/lib/mysql/plugin"
    )
