"""The filesystem behind `hf://`.

huggingface_hub's own keeps listings for the life of the process, waits for them without a time limit,
calls the API before it reads a file, and reads ahead. So only writing and the listing of buckets are left
to it.
"""

import posixpath
import threading
from typing import Any
from urllib.parse import quote

from huggingface_hub import HfFileSystem, constants, get_session
from huggingface_hub.errors import HfHubHTTPError, RemoteEntryNotFoundError
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status  # type: ignore[attr-defined]

from raypipe.storage import faults
from raypipe.storage.snapshots import HubPath, Snapshot

TIMEOUT_SECONDS = max(60, constants.HF_HUB_DOWNLOAD_TIMEOUT)  # of silence, not for a whole reply

_listing = threading.Lock()  # so that threads which need one folder list it once


class HubFileSystem(HfFileSystem):
    """Reads at the snapshot's commit or, without one, whatever the path's revision holds at the time."""

    cachable = False
    snapshot: Snapshot | None = None

    def _request(self, method: str, url: str, headers: dict[str, str] | None = None, **more: Any) -> Any:
        headers = build_hf_headers(token=self.token, headers=headers)
        reply = get_session().request(method, url, headers=headers, timeout=TIMEOUT_SECONDS, **more)
        try:
            if reply.status_code != 416:
                hf_raise_for_status(reply)
        except HfHubHTTPError as error:
            is_file = not url.startswith(f"{self.endpoint}/api/")
            if isinstance(error, RemoteEntryNotFoundError) or (is_file and faults.is_missing_on_hub(error)):
                raise FileNotFoundError(url) from error
            raise
        return reply

    def _revision(self, place: HubPath) -> str:
        return self.snapshot.commit if self.snapshot else quote(place.revision, safe="")

    def _api_url(self, place: HubPath, call: str) -> str:
        return f"{self.endpoint}/api/{place.kind}/{place.name}/{call}"

    def commit_of(self, place: HubPath) -> str:
        url = self._api_url(place, f"revision/{self._revision(place)}")
        details = self._request("GET", url, params={"expand": ["sha", "gated"]}).json()
        if details.get("gated"):  # anyone may list it, so only a worker would meet the refusal
            self._request("GET", self._api_url(place, "auth-check"))
        return details["sha"]

    def _tree(self, place: HubPath, folder: str, deep: bool) -> list[dict[str, Any]]:
        known = self.snapshot or Snapshot("")
        with _listing:
            if (folder, deep) not in known.listings:
                url = self._api_url(place, f"tree/{self._revision(place)}/{quote(folder, safe='')}")
                reply = self._request("GET", url.rstrip("/"), params={"recursive": deep})
                entries = reply.json()
                while "next" in reply.links:
                    reply = self._request("GET", reply.links["next"]["url"])
                    entries += reply.json()
                known.entries.update((each["path"], _details(each)) for each in entries)
                known.listings[folder, deep] = [each["path"] for each in entries]
        paths = known.listings[folder, deep]
        return [{"name": f"{place.root}/{path}", **known.entries[path]} for path in paths]

    def info(self, path: str, *_: Any, **options: Any) -> dict[str, Any]:
        place = HubPath.parse(path)
        if place.kind == "buckets":
            return super().info(path, **options)
        found: dict[str, Any] | None
        if not place.inside:
            if not self.snapshot:
                self.commit_of(place)
            found = {"type": "directory", "size": 0}
        elif self.snapshot:
            if place.inside not in self.snapshot.entries:  # its neighbours are likely to be asked for next
                self._tree(place, posixpath.dirname(place.inside), deep=False)
            found = self.snapshot.entries.get(place.inside)
        else:
            url = self._api_url(place, f"paths-info/{self._revision(place)}")
            found = next(map(_details, self._request("POST", url, data={"paths": place.inside}).json()), None)
        if found is None:
            raise FileNotFoundError(path)
        return {"name": f"{place.root}/{place.inside}".rstrip("/"), **found}

    def exists(self, path: str, **options: Any) -> bool:
        try:
            return bool(self.info(path, **options))
        except FileNotFoundError:  # and no other error, which would let `create` overwrite a file
            return False

    def ls(self, path: str, detail: bool = True, *_: Any, **options: Any) -> list[Any]:
        place = HubPath.parse(path)
        if place.kind == "buckets":
            return super().ls(path, detail, **options)
        return [each if detail else each["name"] for each in self._tree(place, place.inside, deep=False)]

    def find(self, path: str, *_: Any, detail: bool = False, **options: Any) -> Any:
        place = HubPath.parse(path)
        if place.kind == "buckets":
            return super().find(path, detail=detail, **options)
        entries = self._tree(place, place.inside, deep=True)
        files = {each["name"]: each for each in entries if each["type"] == "file"}
        return files if detail else sorted(files)

    def cat_file(self, path: str, start: int | None = None, end: int | None = None, **_: Any) -> bytes:
        place, start = HubPath.parse(path), start or 0
        if end is not None and end <= start:
            return b""
        repository = place.name if place.kind == "models" else f"{place.kind}/{place.name}"
        revision = "" if place.kind == "buckets" else f"{self._revision(place)}/"
        span = {"Range": f"bytes={start}-{'' if end is None else end - 1}"} if start or end else {}
        reply = self._request(
            "GET", f"{self.endpoint}/{repository}/resolve/{revision}{quote(place.inside)}", span
        )
        if reply.status_code == 416:  # the range starts past the end
            return b""
        return reply.content if reply.status_code == 206 else reply.content[start:end]


def _details(entry: dict[str, Any]) -> dict[str, Any]:
    if entry["type"] == "file":
        return {"type": "file", "size": entry["size"], "blob_id": entry["oid"]}
    return {"type": "directory", "size": 0}
