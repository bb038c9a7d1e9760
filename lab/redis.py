"""A local Redis server and a fault-injection proxy for it."""

import contextlib
import shutil
import socket
import subprocess
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path

from lab.downloads import fetch_debian_packages
from lab.process import Server
from lab.sockets import Listener, relay_bytes


class Redis(Server):
    """A Redis server. If `durable` is False, a kill loses all writes since the last SAVE."""

    def __init__(self, directory: Path, password: str = "", durable: bool = True) -> None:
        super().__init__(directory)
        self._bin_directory = fetch_debian_packages("redis", "redis-tools") / "usr/bin"
        self._password = password
        self._durable = durable
        self.url = f"redis://{f':{password}@' if password else ''}127.0.0.1:{self.port}"
        # Debian ships a multi-call binary that selects its mode from argv[0].
        shutil.copy(self._bin_directory / "redis-check-rdb", directory / "redis-server")

    def build_command(self) -> Sequence[str | Path]:
        return [
            self.directory / "redis-server",
            "--port",
            str(self.port),
            "--bind",
            "127.0.0.1",
            "--save",
            "",
            "--appendonly",
            "yes" if self._durable else "no",
            "--requirepass",
            self._password,
        ]

    def is_ready(self) -> bool:
        return self.run_command("PING") == "PONG"

    def run_command(self, *arguments: str) -> str:
        auth_environment: dict[str, str] = (
            {"REDISCLI_AUTH": self._password} if self._password else {}
        )
        return subprocess.run(
            [self._bin_directory / "redis-cli", "-p", str(self.port), *arguments],
            env=auth_environment,
            capture_output=True,
            text=True,
            errors="replace",
        ).stdout.strip()


class RedisProxy(Listener):
    """A TCP proxy for `redis` that can block connections and drop responses."""

    def __init__(self, redis: Redis) -> None:
        super().__init__(self._handle_client)
        self._redis = redis
        self._is_blocked = False
        self._pending_drops = threading.Semaphore(0)
        self._response_dropped = threading.Event()

    @contextlib.contextmanager
    def block_connections(self) -> Iterator[None]:
        self._is_blocked = True
        self.drop_connections()
        try:
            yield
        finally:
            self._is_blocked = False

    def drop_next_response(self) -> None:
        """Discards the next response and closes its connection. Waits up to 1 s for a response."""
        self._response_dropped.clear()
        self._pending_drops.release()
        self._response_dropped.wait(1)
        self._pending_drops.acquire(False)

    def _handle_client(self, client: socket.socket) -> None:
        if self._is_blocked:
            return
        with socket.create_connection(("127.0.0.1", self._redis.port)) as server:
            for connection in client, server:
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=relay_bytes, args=[client, server], daemon=True).start()
            while (response := server.recv(65536)) and not self._pending_drops.acquire(False):
                client.sendall(response)
            if response:
                self._response_dropped.set()
                client.shutdown(socket.SHUT_RDWR)
