"""A ClickHouse HTTP proxy that injects faults at the step named in a request's query_id."""

import re
import socket
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial

from lab.clickhouse import Node
from lab.sockets import Listener, relay_bytes


@dataclass
class Request:
    node: Node
    step: str
    sql: str
    raw_bytes: bytes

    def forward(self) -> bytes:
        """Sends the request to `node` and returns the response, read to the end of its headers."""
        with socket.create_connection(("127.0.0.1", self.node.port)) as server:
            server.sendall(self.raw_bytes)
            headers = b""
            while b"\r\n\r\n" not in headers and (chunk := server.recv(65536)):
                headers += chunk
            return headers


@dataclass
class Failpoint:
    """Calls `action` on the first request of `step`, optionally restricted to `node`.

    If `action` returns True, the request is forwarded. Otherwise the connection is closed.
    """

    step: str
    action: Callable[[Request], bool | None]
    node: Node | None = None
    triggered: threading.Event = field(default_factory=threading.Event)


class ClickHouseProxy:
    def __init__(self, nodes: Iterable[Node]) -> None:
        self.steps: list[str] = []
        # Called on every request before it is forwarded. It may modify the request.
        self.request_hook: Callable[[Request], object] = lambda _: None
        self._failpoints: list[Failpoint] = []
        self._lock = threading.Lock()
        self._listeners = [(node, Listener(partial(self._handle_client, node))) for node in nodes]

    def get_node_flags(self) -> list[str]:
        return [
            f"--node=127.0.0.1:{node.tcp_port}=127.0.0.1:{listener.port}"
            for node, listener in self._listeners
        ]

    def add_failpoint(
        self, step: str, action: Callable[[Request], bool | None], node: Node | None = None
    ) -> Failpoint:
        self._failpoints.append(Failpoint(step, action, node))
        return self._failpoints[-1]

    def drop_connections(self) -> None:
        for _, listener in self._listeners:
            listener.drop_connections()

    def close(self) -> None:
        for _, listener in self._listeners:
            listener.close()

    def _handle_client(self, node: Node, client: socket.socket) -> None:
        with (
            socket.create_connection(("127.0.0.1", node.port)) as server,
            client.makefile("rb") as stream,
        ):
            for connection in client, server:
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=relay_bytes, args=[server, client], daemon=True).start()
            try:
                while headers := b"".join(iter(lambda: stream.readline() or b"\r\n", b"\r\n")):
                    body = stream.read(int(re.findall(rb"Content-Length: (\d+)", headers)[0]))
                    step = re.findall(rb"query_id=shunt-(\w+)-", headers)[0].decode()
                    request = Request(node, step, body.decode(), headers + b"\r\n" + body)
                    if not self._intercept_request(request):
                        return
                    server.sendall(request.raw_bytes)
            finally:
                server.shutdown(socket.SHUT_RDWR)

    def _intercept_request(self, request: Request) -> bool:
        """Runs `request_hook` and any matching failpoint. Returns True to forward `request`."""
        self.request_hook(request)
        # Queries of shunt's self-test use the same step names and must not trigger failpoints.
        if "twin" in request.sql or "(`k`" in request.sql:
            return True
        with self._lock:
            self.steps.append(request.step)
            failpoint = next(
                (
                    failpoint
                    for failpoint in self._failpoints
                    if failpoint.step == request.step and failpoint.node in (None, request.node)
                ),
                None,
            )
            if not failpoint:
                return True
            self._failpoints.remove(failpoint)
        try:
            return bool(failpoint.action(request))
        finally:
            failpoint.triggered.set()
