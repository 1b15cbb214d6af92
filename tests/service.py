"""A cluster that takes jobs, and the inputs that the example configs name."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import urllib.request
from pathlib import Path

from tests.support import REPOSITORY, Bucket, aws_environment, free_port, jsonl, real_texts, wait_until, zstd


def get(url):
    request = urllib.request.Request(url, headers={"Authorization": f"Bearer {os.environ['RAY_AUTH_TOKEN']}"})
    try:
        with urllib.request.urlopen(request, timeout=30) as reply:
            return reply.read().decode()
    except OSError:
        return ""


def put_example_inputs(options):
    """Returns the texts of the sources web and books."""
    raw, texts = Bucket(options, "raw"), real_texts()
    Bucket(options, "tokens")
    raw.put("web/2026/a.jsonl.zst", zstd(jsonl(texts[:300])))
    raw.put("books/a.jsonl", jsonl(texts[300:], "content"))
    return texts[:300], texts[300:]


class Service:
    def __init__(self, s3_options, proxy):
        self.proxy = proxy
        # Short, for Ray's sockets, and its own, so that no other Ray takes this one for the default.
        self.folder = Path(tempfile.mkdtemp(prefix="ray"))
        dashboard, metrics = free_port(), free_port()
        self.url, self.metrics_url = f"http://127.0.0.1:{dashboard}", f"http://127.0.0.1:{metrics}/metrics"
        environment = os.environ | aws_environment({**s3_options, "endpoint_url": proxy.url})
        environment |= {"RAY_TMPDIR": str(self.folder), "RAY_AUTH_MODE": "token"}
        environment["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), environment["PATH"]])
        self._process = subprocess.Popen(
            [sys.executable, "-P", REPOSITORY / "tests/nodes.py", str(dashboard), str(metrics)],
            env=environment,
            cwd=self.folder,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def __enter__(self):
        self.head = self._answer()
        wait_until(lambda: get(f"{self.url}/api/jobs/"))
        return self

    def __exit__(self, *_):
        self._process.communicate(timeout=120)
        shutil.rmtree(self.folder, ignore_errors=True)

    def _answer(self):
        node = self._process.stdout.readline().strip()
        assert node, "the cluster has ended"
        return node

    def command(self, line):
        print(line, file=self._process.stdin, flush=True)
        return self._answer()

    def jobs(self):
        """Those that were submitted, oldest first."""
        jobs = [job for job in json.loads(get(f"{self.url}/api/jobs/")) if job["submission_id"]]
        return sorted(jobs, key=lambda job: job["start_time"])
