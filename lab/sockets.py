"""Socket utilities shared by the fault-injection proxies."""

import contextlib
import socket
import socketserver
import threading
from collections.abc import Callable


class Listener(socketserver.ThreadingTCPServer):
    """Listens on an ephemeral loopback port and runs `handle_client` in a thread per connection."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, handle_client: Callable[[socket.socket], None]) -> None:
        clients: set[socket.socket] = set()
        self._clients = clients

        class Handler(socketserver.BaseRequestHandler):
            def handle(self) -> None:
                clients.add(self.request)
                with contextlib.suppress(OSError):
                    handle_client(self.request)
                clients.remove(self.request)

        super().__init__(("127.0.0.1", 0), Handler)
        self.port = self.server_address[1]
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def drop_connections(self) -> None:
        """Shuts down every open client connection, including those with requests in flight."""
        for client in list(self._clients):
            with contextlib.suppress(OSError):
                client.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self.shutdown()
        self.server_close()


def relay_bytes(source: socket.socket, target: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while data := source.recv(65536):
            target.sendall(data)
    with contextlib.suppress(OSError):
        target.shutdown(socket.SHUT_RDWR)
