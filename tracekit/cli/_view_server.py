"""Hands one file, once, to Perfetto's UI.

A trace is private, and any page in the user's browser can send requests to loopback. So a request
must come from the UI's origin and name a path that cannot be guessed.
"""

from __future__ import annotations

import os
import re
import secrets
import sys
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import TCPServer
from typing import Any, BinaryIO
from urllib.parse import urlsplit

from .common import UsageError, UserError

_BLOCK_BYTES = 1 << 20
_DEFAULT_PORTS = {"http": 80, "https": 443}


class TraceServer(ThreadingHTTPServer):
    file: BinaryIO

    def __init__(self, ui: str, port: int, name: str) -> None:
        ui = ui.strip().partition("#")[0]
        self.origin = _origin(ui)
        self.path = f"/{secrets.token_hex(16)}/{re.sub(r'[^A-Za-z0-9_.-]', '_', name)}"
        try:
            super().__init__(("127.0.0.1", port), _Handler)
        except OSError as error:
            raise UserError(
                f"cannot serve on port {port}: {error.strerror}; stop what uses it, "
                "or write a file with `tracekit dump` and open that in the UI"
            ) from error
        self.link = f"{ui}#!/?url=http://127.0.0.1:{self.server_port}{self.path}"

    def serve_once(self, file: BinaryIO) -> None:
        """Returns when the whole file has been sent."""
        file.flush()
        self.file = file
        self.serve_forever(poll_interval=0.1)

    def server_bind(self) -> None:
        """`HTTPServer` would also look up its own name, which is slow offline."""
        TCPServer.server_bind(self)
        self.server_port = self.server_address[1]

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exc_info()[1], ConnectionError):
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    server: TraceServer

    def do_OPTIONS(self) -> None:
        if self._admit():
            self.send_header("Access-Control-Allow-Private-Network", "true")
            self.end_headers()

    def do_GET(self) -> None:
        if not self._admit():
            return
        descriptor, sent = self.server.file.fileno(), 0
        self.send_header("Content-Type", "application/octet-stream")
        self.send_header("Content-Length", str(os.fstat(descriptor).st_size))
        self.send_header("Cache-Control", "no-store")
        self.end_headers()
        while block := os.pread(descriptor, _BLOCK_BYTES, sent):
            self.wfile.write(block)
            sent += len(block)
        self.server.shutdown()

    def log_message(self, format: str, *arguments: Any) -> None:
        pass

    def _admit(self) -> bool:
        """Starts the answer, or refuses."""
        if self.headers["Origin"] != self.server.origin:
            self.send_error(HTTPStatus.FORBIDDEN)
        elif not secrets.compare_digest(self.path.encode(), self.server.path.encode()):
            self.send_error(HTTPStatus.NOT_FOUND)
        else:
            self.send_response(HTTPStatus.OK)
            self.send_header("Access-Control-Allow-Origin", self.server.origin)
            return True
        return False


def _origin(ui: str) -> str:
    """As a browser writes it."""
    try:
        parts = urlsplit(ui)
        if parts.scheme not in _DEFAULT_PORTS or not parts.hostname:
            raise ValueError(ui)
        host = f"[{parts.hostname}]" if ":" in parts.hostname else parts.hostname
        port = "" if parts.port in (None, _DEFAULT_PORTS[parts.scheme]) else f":{parts.port}"
    except ValueError:
        raise UsageError(f"--ui: '{ui}' is not a URL such as https://ui.perfetto.dev") from None
    return f"{parts.scheme}://{host}{port}"
