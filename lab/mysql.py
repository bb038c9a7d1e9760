"""Local MariaDB and MySQL servers, and a SQL client for the tests and benchmarks."""

import os
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pymysql  # type: ignore[import]

from lab import downloads
from lab.process import Server, wait_until

Rows = list[tuple[Any, ...]]


class Client:
    """A single connection in autocommit mode."""

    def __init__(
        self,
        port: int,
        database: str | None = None,
        host: str = "127.0.0.1",
        user: str = "root",
        password: str = "",
    ) -> None:
        self._connection = pymysql.connect(
            host=host,
            port=port,
            user=user,
            password=password,
            database=database,
            autocommit=True,
            charset="utf8mb4",
            read_timeout=600,
        )

    def __call__(self, *statements: str) -> Rows:
        """Executes `statements` in order and returns the result rows of the last one."""
        with self._connection.cursor() as cursor:
            for statement in statements:
                cursor.execute(statement)
            return list(cursor.fetchall())

    def query_scalar(self, query: str) -> Any:
        return self(query)[0][0]

    def close(self) -> None:
        self._connection.close()

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _wait_for_binlog_position(replica_client: Client, binlog_file: str, position: int) -> None:
    timeout_seconds = 60
    wait_sql = f"SELECT MASTER_POS_WAIT('{binlog_file}', {position}, {timeout_seconds})"
    if replica_client.query_scalar(wait_sql) in (None, -1):
        raise TimeoutError(
            f"replica did not reach binlog position {binlog_file}:{position}"
            f" within {timeout_seconds} s"
        )


class MariaDb(Server):
    """A MariaDB server with binary logging enabled and a passwordless root account."""

    def __init__(self, directory: Path, *options: str, time_zone: str = "UTC") -> None:
        super().__init__(directory)
        self._options, self._time_zone = options, time_zone
        self._base_options = [
            "--no-defaults",
            f"--datadir={directory}/data",
            f"--tmpdir={directory}",
            *(["--user=root"] if os.getuid() == 0 else []),
        ]
        subprocess.run(self._build_install_command(), check=True, capture_output=True)

    def _build_install_command(self) -> Sequence[str | Path]:
        return [
            "mariadb-install-db",
            *self._base_options,
            "--auth-root-authentication-method=normal",
            "--skip-test-db",
            "--skip-name-resolve",
            "--innodb-log-file-size=8M",
        ]

    def _build_server_command(self) -> Sequence[str | Path]:
        return ["/usr/sbin/mariadbd", *self._base_options, "--character-set-server=utf8mb4"]

    def build_command(self) -> Sequence[str | Path]:
        return [
            *self._build_server_command(),
            "--bind-address=127.0.0.1",
            f"--port={self.port}",
            "--socket=socket",
            f"--server-id={self.port}",
            "--log-bin=binlog",
            "--report-host=127.0.0.1",
            *self._options,
        ]

    def build_environment(self) -> dict[str, str]:
        return {"TZ": self._time_zone}

    def is_ready(self) -> bool:
        try:
            self.connect().close()
        except pymysql.OperationalError:
            return False
        return True

    def connect(self, database: str | None = None) -> Client:
        return Client(self.port, database)

    def get_url(self, database: str = "") -> str:
        return f"mysql://root@127.0.0.1:{self.port}/{database}"

    def start_replication(self, primary: "MariaDb") -> None:
        with self.connect() as client:
            client(
                f"CHANGE MASTER TO MASTER_HOST = '127.0.0.1', MASTER_PORT = {primary.port},"
                " MASTER_USER = 'root', MASTER_CONNECT_RETRY = 1",
                "START SLAVE",
            )
        with primary.connect() as client:
            wait_until(lambda: client("SHOW SLAVE HOSTS"), "the replica to connect")

    def wait_for_replication(self, primary: "MariaDb") -> None:
        with primary.connect() as primary_client, self.connect() as replica_client:
            binlog_file, position, *_ = primary_client("SHOW MASTER STATUS")[0]
            _wait_for_binlog_position(replica_client, binlog_file, position)

    def promote_to_primary(self) -> None:
        """Applies the relay log, stops replication and disables read_only, as in a failover."""
        with self.connect() as client:
            client("STOP SLAVE IO_THREAD")
            binlog_file, position = client("SHOW SLAVE STATUS")[0][5:7]
            _wait_for_binlog_position(client, binlog_file, position)
            client("STOP SLAVE", "SET GLOBAL read_only = 0")


def find_mysqld() -> Path | None:
    """Returns the path of a MySQL server binary, which Debian does not package.

    Uses SHUNT_LAB_MYSQL if it is set, and otherwise installs MySQL 9 with micromamba. Returns None
    if neither is available.
    """
    if configured_path := os.environ.get("SHUNT_LAB_MYSQL"):
        return Path(configured_path)
    if not shutil.which("micromamba"):
        return None

    def populate(staging_directory: Path) -> None:
        subprocess.run(
            [
                "micromamba",
                "create",
                "-qy",
                "-p",
                staging_directory / "env",
                "--override-channels",
                "-c",
                "conda-forge",
                "mysql-server=9",
            ],
            check=True,
            stdout=subprocess.DEVNULL,
        )

    return downloads.ensure_cached("mysql-9", populate) / "env/bin/mysqld"


class MySql(MariaDb):
    def __init__(
        self, directory: Path, mysqld_path: Path, *options: str, time_zone: str = "UTC"
    ) -> None:
        self._mysqld_path = mysqld_path
        super().__init__(directory, "--mysqlx=OFF", *options, time_zone=time_zone)

    def _build_install_command(self) -> Sequence[str | Path]:
        return [*self._build_server_command(), "--initialize-insecure"]

    def _build_server_command(self) -> Sequence[str | Path]:
        return [self._mysqld_path, *self._base_options, f"--basedir={self._mysqld_path.parents[1]}"]
