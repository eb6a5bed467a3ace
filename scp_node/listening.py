"""A TCP server with a thread for each connection, optional TLS, and an orderly end."""

import logging
import socket
import socketserver
import ssl
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from pipeline.errors import UnavailableError
from scp_node.faults import log_fault

log = logging.getLogger(__name__)

HANDSHAKE_TIMEOUT_S = 30
MAX_SILENT = 512
Handler = Callable[[socket.socket, str], None]
"""Takes a connection and its peer's address."""


@contextmanager
def serving(
    host: str, port: int, tls: ssl.SSLContext | None, handler: Handler, table: str, silence_s: float = 30
) -> Iterator[None]:
    """Serve in background threads for the length of the block. What has been read by its end is still answered."""
    try:
        server = _Server(host, port, tls, handler, silence_s)
    except OSError as error:
        raise UnavailableError(
            f"cannot listen on {host}:{port}: {error.strerror}; check {table}.host and {table}.port"
        ) from error
    with server:
        threading.Thread(target=server.serve_forever, args=[0.1], daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()
            server.stop_reading()


class _Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    request_queue_size = socket.SOMAXCONN

    def __init__(self, host: str, port: int, tls: ssl.SSLContext | None, handler: Handler, silence_s: float) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self._tls, self._handler, self._silence_s = tls, handler, silence_s
        self._lock = threading.Lock()
        self._open: set[socket.socket] = set()
        self._silent: dict[socket.socket, None] = {}
        super().__init__((host, port), socketserver.BaseRequestHandler)

    def verify_request(self, request: Any, _: Any) -> bool:
        """Probes that connect and say nothing make way, oldest first, before they use up the descriptors."""
        with self._lock:
            self._open.add(request)
            self._silent[request] = None
            if len(self._silent) > MAX_SILENT:
                del self._silent[oldest := next(iter(self._silent))]
                _stop_reading(oldest)
        return True

    def finish_request(self, request: Any, client_address: Any) -> None:
        address = str(client_address[0]).removeprefix("::ffff:")
        try:
            request.settimeout(self._silence_s)
            request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if request.recv(1, socket.MSG_PEEK):
                with self._lock:
                    self._silent.pop(request, None)
                request.settimeout(HANDSHAKE_TIMEOUT_S)
                self._serve(request, address)
        except ssl.SSLError as error:
            log.warning("TLS with %s failed: %s", address, error.reason)
        except OSError:
            pass  # The peer has left, or has gone quiet.
        except Exception as error:  # noqa: BLE001 - socketserver would print its message, which can quote a header
            log_fault(log, f"Serving {address} failed", error)
        finally:
            with self._lock:
                self._open.discard(request)
                self._silent.pop(request, None)

    def stop_reading(self) -> None:
        with self._lock:
            for connection in self._open:
                _stop_reading(connection)

    def _serve(self, connection: socket.socket, address: str) -> None:
        if not self._tls:
            self._handler(connection, address)
            return
        # Wrapping takes a socket over, and `stop_reading` still needs this one.
        with connection.dup() as copy, self._tls.wrap_socket(copy, server_side=True) as secured:
            self._handler(secured, address)


def _stop_reading(connection: socket.socket) -> None:
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RD)
