"""MinIO on this machine, and a proxy that makes it as slow as an object store far away."""

import contextlib
import itertools
import os
import secrets
import socket
import socketserver
import subprocess
import threading
import time
import urllib.request
from collections.abc import Iterator
from pathlib import Path

import psutil
import tenacity

DELAY, SPIKE, SPIKE_EVERY = 0.03, 0.5, 100


class _Relay(socketserver.BaseRequestHandler):
    server: "Proxy"

    def handle(self) -> None:
        with socket.create_connection(("127.0.0.1", self.server.upstream)) as store:
            threading.Thread(target=self._copy, args=(store, self.request), daemon=True).start()
            self._copy(self.request, store)

    def _copy(self, source: socket.socket, target: socket.socket) -> None:
        with contextlib.suppress(OSError):
            target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 20):
                if source is self.request and data.startswith((b"GET ", b"HEAD ")):
                    time.sleep(DELAY + SPIKE * (next(self.server.requests) % SPIKE_EVERY == 0))
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)


class Proxy(socketserver.ThreadingTCPServer):
    daemon_threads, request_queue_size = True, 128

    def __init__(self, upstream: int) -> None:
        super().__init__(("127.0.0.1", 0), _Relay)
        self.upstream, self.requests = upstream, itertools.count(1)


@contextlib.contextmanager
def minio(folder: Path) -> Iterator[tuple[dict[str, str], psutil.Process]]:
    """Its storage options, and its process."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    options = {"endpoint_url": f"http://{address}", "key": "bench", "secret": secrets.token_hex(12)}
    settings = {"MINIO_ROOT_USER": "bench", "MINIO_ROOT_PASSWORD": options["secret"], "MINIO_UPDATE": "off"}
    command = ["minio", "server", f"{folder}/data", "--address", address, "--certs-dir", str(folder)]
    with subprocess.Popen(
        command, env=os.environ | settings, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as server:
        try:
            patiently = tenacity.Retrying(stop=tenacity.stop_after_delay(60), wait=tenacity.wait_fixed(0.2))
            patiently(urllib.request.urlopen, f"http://{address}/minio/health/cluster").close()
            yield options, psutil.Process(server.pid)
        finally:
            server.kill()


@contextlib.contextmanager
def slow_store(folder: Path) -> Iterator[tuple[dict[str, str], dict[str, str]]]:
    """Storage options that reach MinIO directly, and an environment that reaches it through the proxy."""
    with minio(folder) as (direct, _), Proxy(int(direct["endpoint_url"].rpartition(":")[2])) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{proxy.server_address[1]}"
        keys = {"AWS_ACCESS_KEY_ID": direct["key"], "AWS_SECRET_ACCESS_KEY": direct["secret"]}
        try:
            yield (
                direct,
                keys | {"AWS_ENDPOINT_URL": url, "S3_ENDPOINT_URL": url, "AWS_EC2_METADATA_DISABLED": "true"},
            )
        finally:
            proxy.shutdown()
