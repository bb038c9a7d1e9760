"""A MySQL protocol proxy that records and rewrites statements and injects faults."""

import contextlib
import itertools
import re
import socket
import threading
from collections.abc import Callable
from dataclasses import dataclass

from lab.sockets import Listener

COM_QUERY = b"\x03"


@dataclass
class Statement:
    """An intercepted statement. A handler may rewrite `sql` and set one of the fault fields."""

    sql: str
    # Per-connection storage for handlers. It is cleared when the connection closes.
    session_state: dict[str, str]
    # The SQL comment that shunt prepends to the statements it generates.
    tag: str = ""
    # Fault: close the connection without forwarding the statement.
    disconnect: bool = False
    # Fault: forward the statement, then discard the response and close the connection.
    drop_response: bool = False
    # Fault: return this MySQL error code to the client without forwarding the statement.
    error_code: int = 0


def build_packet(sequence_id: int, payload: bytes) -> bytes:
    return len(payload).to_bytes(3, "little") + bytes([sequence_id]) + payload


class MySqlProxy:
    def __init__(self, upstream_port: int, upstream_host: str = "127.0.0.1") -> None:
        self.statements: list[str] = []
        self.handlers: list[Callable[[Statement], object]] = []
        self._upstream_address = upstream_host, upstream_port
        self._listener = Listener(self._handle_client)
        self.port = self._listener.port

    def add_failpoint(
        self,
        pattern: str,
        action: Callable[[Statement], object],
        skip_count: int = 0,
        trigger_count: int = 1,
    ) -> threading.Event:
        """Calls `action` on `trigger_count` statements that match `pattern`.

        The first `skip_count` matches are ignored. Returns an event that is set after the last
        call of `action`.
        """
        triggered = threading.Event()
        match_counter = itertools.count()

        def handle_statement(statement: Statement) -> None:
            if (
                re.search(pattern, statement.sql)
                and 0 <= (trigger_index := next(match_counter) - skip_count) < trigger_count
            ):
                action(statement)
                if trigger_index == trigger_count - 1:
                    triggered.set()

        self.handlers.append(handle_statement)
        return triggered

    def drop_connections(self) -> None:
        self._listener.drop_connections()

    def close(self) -> None:
        self._listener.close()

    def _handle_client(self, client: socket.socket) -> None:
        session_state: dict[str, str] = {}
        drop_responses = threading.Event()
        with (
            socket.create_connection(self._upstream_address) as server,
            client.makefile("rb") as stream,
        ):
            for connection in client, server:
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            response_thread = threading.Thread(
                target=self._relay_responses, args=[server, client, drop_responses], daemon=True
            )
            response_thread.start()
            try:
                while len(header := stream.read(4)) == 4:
                    payload = stream.read(int.from_bytes(header[:3], "little"))
                    if header[3] != 0 or payload[:1] != COM_QUERY:
                        server.sendall(header + payload)
                        continue
                    tag, sql = payload[1:].decode(errors="surrogateescape").partition("*/ ")[::2]
                    statement = (
                        Statement(sql, session_state, tag) if sql else Statement(tag, session_state)
                    )
                    self.statements.append(statement.sql)
                    for handler in self.handlers:
                        handler(statement)
                    if statement.disconnect:
                        return
                    if statement.error_code:
                        error_code_bytes = statement.error_code.to_bytes(2, "little")
                        client.sendall(
                            build_packet(1, b"\xff" + error_code_bytes + b"#HY000injected")
                        )
                        continue
                    if statement.drop_response:
                        drop_responses.set()
                    query_text = (tag + "*/ " if sql else "") + statement.sql
                    server.sendall(
                        build_packet(0, COM_QUERY + query_text.encode(errors="surrogateescape"))
                    )
            finally:
                session_state.clear()
                server.shutdown(socket.SHUT_RDWR)

    @staticmethod
    def _relay_responses(
        server: socket.socket, client: socket.socket, drop_responses: threading.Event
    ) -> None:
        with contextlib.suppress(OSError):
            while (data := server.recv(65536)) and not drop_responses.is_set():
                client.sendall(data)
        with contextlib.suppress(OSError):
            client.shutdown(socket.SHUT_RDWR)
