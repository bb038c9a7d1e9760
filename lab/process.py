"""Server process management, loopback port allocation and condition polling."""

import contextlib
import fcntl
import itertools
import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

ServerT = TypeVar("ServerT", bound="Server")

# Ports are allocated below the kernel's ephemeral range, so that an outgoing connection cannot
# bind the port of a server that is restarting.
_port_counter = itertools.count(os.getpid() % 40 * 500)
# Each process locks the byte at offset `port` for every port it allocates, which prevents port
# collisions between parallel test runs.
_port_lock_file = open(Path(tempfile.gettempdir()) / f"shunt-lab-ports-{os.getuid()}", "ab")

# OpenSearch takes over a minute to start while other tests keep all cores busy.
STARTUP_TIMEOUT_SECONDS = 300


def allocate_port() -> int:
    while True:
        port = 12000 + next(_port_counter) % 20000
        with socket.socket() as probe_socket:
            try:
                fcntl.lockf(_port_lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, port)
                probe_socket.bind(("127.0.0.1", port))
            except OSError:
                continue
        return port


def wait_until(
    condition: Callable[[], object], description: str, timeout_seconds: float = 60
) -> None:
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"timed out after {timeout_seconds} s waiting for {description}")
        time.sleep(0.05)


def is_port_open(port: int) -> bool:
    with socket.socket() as probe_socket:
        return probe_socket.connect_ex(("127.0.0.1", port)) == 0


class Server:
    """A context manager for a server process. Subclasses define its command and readiness check."""

    def __init__(self, directory: Path) -> None:
        directory.mkdir(parents=True)
        self.directory = directory
        self.port = allocate_port()
        self._process: subprocess.Popen[bytes] | None = None

    def build_command(self) -> Sequence[str | Path]:
        raise NotImplementedError

    def build_environment(self) -> Mapping[str, str]:
        return {}

    def is_ready(self) -> bool:
        return is_port_open(self.port)

    @property
    def pid(self) -> int:
        assert self._process
        return self._process.pid

    def spawn(self) -> None:
        if self._process:
            return
        with open(self.directory / "output.log", "ab") as log_file:
            self._process = subprocess.Popen(
                self.build_command(),
                cwd=self.directory,
                env={**os.environ, **self.build_environment()},
                stdin=subprocess.DEVNULL,
                stdout=log_file,
                stderr=log_file,
            )

    def start(self) -> None:
        self.spawn()
        wait_until(
            lambda: self._has_exited() or self.is_ready(),
            f"{self.directory.name} to start",
            STARTUP_TIMEOUT_SECONDS,
        )
        if self._has_exited():
            log_text = (self.directory / "output.log").read_text(errors="replace")
            raise RuntimeError(f"{self.directory.name} exited during startup:\n{log_text[-2000:]}")

    def kill(self) -> None:
        """Sends SIGKILL to the server process and waits for it to exit."""
        if self._process:
            self._process.kill()
            self._process.wait()
            self._process = None

    def __enter__(self: ServerT) -> ServerT:
        try:
            self.start()
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def _has_exited(self) -> bool:
        return self._process is None or self._process.poll() is not None


@contextlib.contextmanager
def run_servers(*servers: Server) -> Iterator[None]:
    """Starts `servers` concurrently and kills them when the context exits."""
    with contextlib.ExitStack() as stack:
        for server in servers:
            stack.callback(server.kill)
            server.spawn()
        for server in servers:
            server.start()
        yield
