"""A single-node ZooKeeper server from Debian's libzookeeper-java."""

import socket
from collections.abc import Sequence
from pathlib import Path

from lab.process import Server


class ZooKeeper(Server):
    def build_command(self) -> Sequence[str | Path]:
        config_path = self.directory / "zoo.cfg"
        config_path.write_text(
            f"tickTime=500\nmaxSessionTimeout=60000\ndataDir={self.directory}/data\n"
            f"clientPort={self.port}\nclientPortAddress=127.0.0.1\n"
            "admin.enableServer=false\nmaxClientCnxns=0\n"
        )
        return [
            "java",
            "-Xmx256m",
            "-XX:TieredStopAtLevel=1",
            "-XX:+UseSerialGC",
            "-cp",
            "/usr/share/java/zookeeper.jar:/usr/share/java/slf4j-nop.jar",
            "org.apache.zookeeper.server.ZooKeeperServerMain",
            config_path,
        ]

    def is_ready(self) -> bool:
        try:
            with socket.create_connection(("127.0.0.1", self.port), timeout=1) as connection:
                connection.sendall(b"srvr")
                return b"Zookeeper version" in connection.recv(4096)
        except OSError:
            return False
