"""An HTTP proxy that records requests and injects faults between shunt and an upstream server."""

import contextlib
import http.client
import json
import socket
import ssl
import struct
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from lab.sockets import Listener


@dataclass
class Response:
    status: int
    body: bytes

    @classmethod
    def from_json(cls, value: object, status: int = 200) -> "Response":
        return cls(status, json.dumps(value).encode())

    @property
    def json(self) -> Any:
        return json.loads(self.body)


@dataclass
class Request:
    port: int
    method: str
    path: str
    headers: http.client.HTTPMessage
    body: bytes

    def forward(self) -> Response:
        with contextlib.closing(
            http.client.HTTPConnection("127.0.0.1", self.port, 120)
        ) as connection:
            connection.request(
                self.method,
                self.path,
                self.body or None,
                {"Content-Type": self.headers["Content-Type"]},
            )
            response = connection.getresponse()
            return Response(response.status, response.read())


Handler = Callable[[Request], Response | None]
RequestPredicate = Callable[[Request], object]


@dataclass
class _Failpoint:
    predicate: RequestPredicate
    handler: Handler
    triggered: threading.Event = field(default_factory=threading.Event)


class HttpProxy:
    """Responds to each request with the result of `handler`. None resets the connection."""

    def __init__(self, upstream_port: int, tls_context: ssl.SSLContext | None = None) -> None:
        self.handler: Handler = Request.forward
        self.requests: list[Request] = []
        self._upstream_port = upstream_port
        self._tls_context = tls_context
        self._failpoints: list[_Failpoint] = []
        self._lock = threading.Lock()
        self._listener = Listener(self._handle_client)
        self.url = f"http{'s' if tls_context else ''}://127.0.0.1:{self._listener.port}"

    def add_failpoint(self, predicate: RequestPredicate, handler: Handler) -> threading.Event:
        """Routes the next request that matches `predicate` to `handler`.

        Returns an event that is set when `handler` has returned.
        """
        failpoint = _Failpoint(predicate, handler)
        self._failpoints.append(failpoint)
        return failpoint.triggered

    def drop_connections(self) -> None:
        self._listener.drop_connections()

    def close(self) -> None:
        self._listener.close()

    def _dispatch_request(self, request: Request) -> Response | None:
        with self._lock:
            self.requests.append(request)
            failpoint = next(
                (failpoint for failpoint in self._failpoints if failpoint.predicate(request)), None
            )
            if failpoint:
                self._failpoints.remove(failpoint)
        if not failpoint:
            return self.handler(request)
        try:
            return failpoint.handler(request)
        finally:
            failpoint.triggered.set()

    def _handle_client(self, raw_socket: socket.socket) -> None:
        raw_socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        client = (
            self._tls_context.wrap_socket(raw_socket, server_side=True)
            if self._tls_context
            else raw_socket
        )
        with client, client.makefile("rb") as stream:
            while request_line := stream.readline():
                method, path, _ = request_line.decode().split()
                headers = http.client.parse_headers(stream)
                content_length = int(headers.get("Content-Length", 0))
                body = stream.read(content_length)
                if len(body) < content_length:
                    return
                response = self._dispatch_request(
                    Request(self._upstream_port, method, path, headers, body)
                )
                if not response:
                    client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                    return
                response_head = (
                    f"HTTP/1.1 {response.status} -\r\n"
                    f"Content-Length: {len(response.body)}\r\n\r\n"
                )
                client.sendall(response_head.encode() + response.body)
