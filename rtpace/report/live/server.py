"""The live page's web server. It answers GET alone, and only under the names of this machine."""

import contextlib
import ipaddress
import socket
from collections.abc import Awaitable, Callable, Iterator, Mapping
from urllib.parse import urlsplit

from tornado.httpserver import HTTPServer
from tornado.iostream import IOStream
from tornado.netutil import bind_sockets
from tornado.web import Application, HTTPError, RequestHandler

from rtpace.core.errors import InputError
from rtpace.report.page.html import page

LOOPBACK = "127.0.0.1"
MAX_REQUEST_BYTES = 64 * 1024
IDLE_TIMEOUT_S = 60


@contextlib.contextmanager
def live_server(listen: str | None, documents: Mapping[str, Callable[[], Awaitable[str]]]) -> Iterator[str]:
    """Serves on the running event loop, and yields the page's URL. `documents` give JSON, each for its path."""
    host, port = _parse(listen)
    try:
        sockets = bind_sockets(port, host)
    except OSError as error:
        raise InputError(f"cannot listen on {listen or host}: {error.strerror}") from None
    bound, port = sockets[0].getsockname()[:2]
    address, own_name = ipaddress.ip_address(bound), socket.gethostname().lower()
    names = {"localhost", host} | (set() if address.is_loopback else {own_name, f"{own_name}.local"})
    shell = page(None).encode()

    class Handler(RequestHandler):
        SUPPORTED_METHODS = ("GET",)

        def set_default_headers(self) -> None:
            self.set_header("Allow", "GET")
            self.set_header("Cache-Control", "no-cache")
            self.set_header("X-Content-Type-Options", "nosniff")
            self.set_header("X-Frame-Options", "DENY")
            self.set_header("Cross-Origin-Resource-Policy", "same-origin")

        async def get(self) -> None:
            # A site elsewhere can point its own name at this address, and would then be allowed to read the answer.
            stream: IOStream = self.request.connection.stream  # type: ignore[union-attr]
            if self.request.host_name.strip("[]") not in {*names, stream.socket.getsockname()[0]}:
                raise HTTPError(403)
            if self.request.path == "/":
                self.write(shell)
            elif self.request.path in documents:
                self.set_header("Content-Type", "application/json")
                self.write(await documents[self.request.path]())
            else:
                raise HTTPError(404)

    server = HTTPServer(
        Application([(".*", Handler)], log_function=lambda handler: None),
        max_header_size=MAX_REQUEST_BYTES,
        max_body_size=MAX_REQUEST_BYTES,
        idle_connection_timeout=IDLE_TIMEOUT_S,
        body_timeout=IDLE_TIMEOUT_S,
    )
    server.add_sockets(sockets)
    shown = own_name if address.is_unspecified else f"[{host}]" if ":" in host else host
    try:
        yield f"http://{shown}:{port}/"
    finally:
        server.stop()


def _parse(listen: str | None) -> tuple[str, int]:
    """Port 0 stands for any free one."""
    if listen is None:
        return LOOPBACK, 0
    try:
        parts = urlsplit(f"//{listen if ':' in listen else f':{listen}'}")
        host = parts.hostname or LOOPBACK
        host.encode("idna")
        if parts.port is None:
            raise ValueError
    except ValueError:
        raise InputError(f"--listen takes PORT or HOST:PORT, not {listen!r}") from None
    return host, parts.port
