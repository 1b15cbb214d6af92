"""As much of the Hugging Face Hub's HTTP interface as reading models and datasets needs, with faults."""

import contextlib
import hashlib
import json
import re
import socket
import struct
import threading
import time
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import PurePosixPath
from types import SimpleNamespace
from urllib.parse import parse_qs, unquote, urlsplit

_PAGE = 4  # entries of a listing
_NAME = r"(?P<name>[^/]+/[^/]+)"
_API = re.compile(
    rf"/api/(?P<kind>datasets|models)/{_NAME}(/(?P<call>[\w-]+)(/(?P<revision>[^/]+))?/?(?P<path>.*))?"
)
_FILE = re.compile(rf"/((?P<kind>datasets)/)?{_NAME}/(?P<call>resolve)/(?P<revision>[^/]+)/(?P<path>.+)")


@dataclass(frozen=True)
class Request:
    method: str
    path: str  # with its query


def blob_id(data):
    return hashlib.sha1(b"blob %d\0%b" % (len(data), data)).hexdigest()


def _entries(files):
    folders = {str(folder) for path in files for folder in PurePosixPath(path).parents} - {"."}
    for folder in sorted(folders):
        yield {"type": "directory", "path": folder, "oid": "0" * 40}
    for path, data in sorted(files.items()):
        yield {"type": "file", "path": path, "size": len(data), "oid": blob_id(data)}


class _Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def _reply(self, status, body, **headers):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content_Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def _refuse(self, status, code, **headers):
        self._reply(status, {"error": code}, X_Error_Code=code, **headers)

    def _fail(self, fault):
        if fault == "silence":
            self.rfile.read(1)  # until the client gives up
        elif fault == "reset":
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.connection.close()
        else:
            status, headers = fault if isinstance(fault, tuple) else (fault, {})
            self._reply(status, {"error": "The test says so."}, **headers)

    def _serve(self):
        hub, url = self.server, urlsplit(self.path)
        form = parse_qs(self.rfile.read(int(self.headers.get("Content-Length", 0))).decode())
        hub.requests.append(request := Request(self.command, self.path))
        if fault := hub.fault(request):
            return self._fail(fault)
        asked = _API.fullmatch(url.path) or _FILE.fullmatch(url.path)
        repository = asked and "datasets/" * (asked["kind"] == "datasets") + asked["name"]
        if repository not in hub.revisions:
            return self._refuse(404 if "Authorization" in self.headers else 401, "RepoNotFound")
        if not (commit := hub.revisions[repository].get(unquote(asked["revision"] or "main"))):
            return self._refuse(404, "RevisionNotFound")
        files, path, is_gated = hub.files[commit], unquote(asked["path"] or ""), repository in hub.gated
        match asked["call"]:
            case "resolve" | "auth-check" if is_gated and "Authorization" not in self.headers:
                return self._refuse(401, "GatedRepo")
            case "resolve" if path in files:
                return self._send(files[path], X_Repo_Commit=commit, ETag=f'"{blob_id(files[path])}"')
            case "tree" if not path or any(name.startswith(f"{path}/") for name in files):
                return self._list(files, path, url)
            case "paths-info":
                return self._reply(200, [each for each in _entries(files) if each["path"] in form["paths"]])
            case None | "revision" | "auth-check":
                details = {"id": asked["name"], "sha": commit, "gated": is_gated and "manual"}
                return self._reply(200, {**details, "siblings": [{"rfilename": name} for name in files]})
        return self._refuse(404, "EntryNotFound", X_Repo_Commit=commit)

    do_GET = do_HEAD = do_POST = _serve

    def _send(self, data, **headers):
        if span := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", "")):
            data = data[int(span[1]) : int(span[2] or len(data)) + 1]
        self.server.bytes_sent += len(data) * (self.command == "GET")
        self._reply((206 if data else 416) if span else 200, data, **headers)

    def _list(self, files, folder, url):
        query = parse_qs(url.query.lower())
        deep, start = query.get("recursive", ["false"])[0], int(query.get("cursor", [0])[0])
        below = f"{re.escape(folder)}/" * bool(folder) + (".+" if deep == "true" else "[^/]+")
        found = [entry for entry in _entries(files) if re.fullmatch(below, entry["path"])]
        link = f'<{self.server.url}{url.path}?recursive={deep}&cursor={start + _PAGE}>; rel="next"'
        self._reply(200, found[start : start + _PAGE], **({"Link": link} if found[start + _PAGE :] else {}))


class Hub(ThreadingHTTPServer):
    """`fault` takes a request and gives None, a status, a status with headers, "reset" or "silence"."""

    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.revisions, self.files, self.gated = {}, {}, set()
        self.requests, self.bytes_sent, self.fault = [], 0, lambda _: None
        self.pauses = []  # that raypipe would have made between tries
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def commit(self, repository, changes, branch="main"):
        """`repository` is owner/name or datasets/owner/name. A file that is given as None is deleted."""
        revisions = self.revisions.setdefault(repository, {})
        files = {**self.files.get(revisions.get(branch), {}), **changes}
        commit = hashlib.sha1(b"%d" % len(self.files)).hexdigest()
        self.files[commit] = {path: data for path, data in files.items() if data is not None}
        revisions[branch] = revisions[commit] = commit
        return commit


@contextlib.contextmanager
def hub_for_this_process(monkeypatch, folder):
    """A Hub that the libraries in this process take for theirs, with empty caches and no pause in retries."""
    import datasets
    from huggingface_hub import HfFileSystem, constants, file_download
    from huggingface_hub.utils import _http

    from raypipe.storage import faults

    with Hub() as hub:
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, hub.url)
        no_pause = SimpleNamespace(**{**vars(time), "sleep": lambda _: None})
        for module, settings in {
            constants: {
                "ENDPOINT": hub.url,
                "HUGGINGFACE_CO_URL_TEMPLATE": template,
                "HF_HUB_OFFLINE": False,
                "HF_HUB_CACHE": str(folder / "hub"),
                "HF_TOKEN_PATH": str(folder / "token"),
            },
            datasets.config: {
                "HF_ENDPOINT": hub.url,
                "HF_HUB_OFFLINE": False,
                "HF_DATASETS_CACHE": folder / "datasets",
                "USE_PARQUET_EXPORT": False,  # another service
            },
            _http: {"time": no_pause},
            file_download: {"time": no_pause},
            faults: {"sleep": hub.pauses.append},
        }.items():
            for name, value in settings.items():
                monkeypatch.setattr(module, name, value)
        monkeypatch.delenv("HF_TOKEN", raising=False)
        yield hub
        HfFileSystem.clear_instance_cache()
