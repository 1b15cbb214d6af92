"""As much of the Hugging Face Hub's HTTP interface as `datasets` needs to read one dataset."""

import contextlib
import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

from tests.support import snapshot


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def _reply(self, status, body, **headers):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {
            "Content_Length": len(body),
            "X_Repo_Commit": self.server.commit,
            **headers,
        }.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def _entries(self):
        for path, data in self.server.files.items():
            yield {"type": "file", "path": path, "size": len(data), "oid": hashlib.sha1(data).hexdigest()}
        for folder in {path.rpartition("/")[0] for path in self.server.files} - {""}:
            yield {"type": "directory", "path": folder, "oid": "0" * 40}

    def do_GET(self):
        url, name = urlsplit(self.path), self.server.name
        path = unquote(url.path)
        if re.fullmatch(f"/api/datasets/{name}(/revision/[^/]+)?", path):
            return self._reply(200, {"id": name, "sha": self.server.commit})
        if match := re.fullmatch(f"/api/datasets/{name}/tree/[^/]+/?(.*)", path):
            deep = "recursive=true" in url.query.lower()
            below = f"{re.escape(match[1])}/" * bool(match[1]) + (".+" if deep else "[^/]+")
            if found := [entry for entry in self._entries() if re.fullmatch(below, entry["path"])]:
                return self._reply(200, found)
        match = re.fullmatch(f"/datasets/{name}/resolve/[^/]+/(.+)", path)
        if match and (data := self.server.files.get(match[1])):
            if span := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
                return self._reply(206, data[int(span[1]) : int(span[2]) + 1])
            return self._reply(200, data, ETag=f'"{hashlib.sha1(data).hexdigest()}"')
        return self._reply(404, {"error": "not found"}, X_Error_Code="EntryNotFound")

    do_HEAD = do_GET

    def do_POST(self):
        paths = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())["paths"]
        self._reply(200, [entry for entry in self._entries() if entry["path"] in paths])


@contextlib.contextmanager
def serve_dataset(name, folder):
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.name, server.files, server.commit = name, snapshot(folder), "a" * 40
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
