"""The HTTP endpoint: /healthz, /readyz, and the metrics on any other path."""

import socket
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from threading import Thread
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler, make_server

from prometheus_client import CollectorRegistry, make_wsgi_app
from prometheus_client.exposition import ThreadingWSGIServer

from zonal_ri.errors import InputError
from zonal_ri.service.health import Health
from zonal_ri.service.log import log

_EVERY_ADDRESS = "::"


class _QuietHandler(WSGIRequestHandler):
    timeout = 30  # so that a client that says nothing does not keep a thread for ever

    def log_message(self, format: str, *args: Any) -> None:
        """Probes and scrapes would drown the log."""


class _DualStackServer(ThreadingWSGIServer):
    address_family = socket.AF_INET6

    def server_bind(self) -> None:
        # Whether an IPv6 socket also takes IPv4 otherwise depends on the node's settings.
        self.socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        super().server_bind()


def address_to_bind(host: str) -> str:
    """`::` means every address, also where the kernel has no IPv6, so one manifest suits any cluster."""
    address = host.removeprefix("[").removesuffix("]")
    if address == _EVERY_ADDRESS and not socket.has_dualstack_ipv6():
        return "0.0.0.0"
    return address


@contextmanager
def serving(registry: CollectorRegistry, health: Health, host: str, port: int) -> Iterator[None]:
    metrics = make_wsgi_app(registry)

    def answer(environ: Any, start_response: Any) -> Iterable[bytes]:
        probes = {"/healthz": health.alive, "/readyz": health.alive and health.ready}
        if environ["PATH_INFO"] not in probes:
            body: Iterable[bytes] = metrics(environ, start_response)
            return body
        status = "200 OK" if probes[environ["PATH_INFO"]] else "503 Service Unavailable"
        start_response(status, [("Content-Type", "text/plain")])
        return [f"{status}\n".encode()]

    address = address_to_bind(host)
    is_ipv6 = ":" in address
    in_url = f"[{address}]" if is_ipv6 else address
    try:
        server = make_server(
            address, port, answer, _DualStackServer if is_ipv6 else ThreadingWSGIServer, _QuietHandler
        )
    except OSError as error:
        raise InputError(f"cannot listen on {in_url}:{port}: {error.strerror}") from error
    Thread(target=server.serve_forever, kwargs={"poll_interval": 0.25}, name="http", daemon=True).start()
    log(f"serving http://{in_url}:{server.server_port}/metrics")
    try:
        yield
    finally:
        server.shutdown()
        server.server_close()
