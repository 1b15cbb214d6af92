"""Ray's Jobs API, with time limits, patience for a short outage and errors that users can read."""

import contextlib
import logging
import os
import re
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import tenacity
import yaml

from raypipe.errors import ConfigError, RaypipeError, describe, redact, scrub
from raypipe.submission.request import JobRequest

Result = TypeVar("Result")

CONNECT_SECONDS = 10.0
OUTAGE_SECONDS = 300.0

_ADDRESS_VARIABLES = ("RAY_API_SERVER_ADDRESS", "RAY_ADDRESS")
_PACKAGE = Path(__file__).parent.parent


class JobsApi:
    def __init__(self, address: str | None) -> None:
        from_environment = next(filter(None, map(os.environ.get, _ADDRESS_VARIABLES)), None)
        address = address or from_environment or "http://127.0.0.1:8265"
        self.name = redact(address)
        if not address.startswith(("http://", "https://")):
            raise ConfigError(
                f"{self.name} is not the address of a Jobs API. Give the dashboard's, as in http://head:8265."
            )
        self._client = self._patiently(lambda: _client(address), CONNECT_SECONDS)

    def _patiently(self, call: Callable[[], Result], seconds: float) -> Result:
        from ray.exceptions import AuthenticationError

        try:
            return tenacity.Retrying(
                retry=tenacity.retry_if_exception(_is_outage),
                stop=tenacity.stop_after_delay(seconds),
                wait=tenacity.wait_exponential(0.5, max=5),
                reraise=True,
            )(call)
        except AuthenticationError:
            raise RaypipeError(
                f"The cluster at {self.name} refused the token. "
                "Set RAY_AUTH_MODE=token, and RAY_AUTH_TOKEN to the cluster's."
            ) from None
        except Exception as error:
            raise RaypipeError(f"Cannot use the Jobs API at {self.name}: {_cause(error)}") from None

    def running(self, request: JobRequest) -> tuple[str, bool]:
        """The id of this build's running job and True, or the id for its next job and False."""
        prefix = f"{request.name}-"
        jobs = {
            int(number): job
            for job in self._patiently(self._client.list_jobs, OUTAGE_SECONDS)
            if (job.submission_id or "").startswith(prefix)
            and (number := job.submission_id.removeprefix(prefix)).isdigit()
        }
        last = max(jobs, default=0)
        is_running = last > 0 and not jobs[last].status.is_terminal()
        return f"{prefix}{last if is_running else last + 1}", is_running

    def start(self, request: JobRequest, job_id: str) -> None:
        """Sends this very code, so the nodes need only its dependencies."""
        with tempfile.TemporaryDirectory(prefix="raypipe-") as folder:
            Path(folder, "job.yaml").write_bytes(yaml.safe_dump(request.settings, encoding="utf-8"))
            for name, content in request.files.items():
                Path(folder, name).write_bytes(content)
            environment = {"working_dir": folder, "py_modules": [str(_PACKAGE)], "excludes": ["__pycache__"]}
            if request.requirements:
                environment["pip"] = request.requirements
            entrypoint = "python -m raypipe.submission job.yaml" + " --rebuild" * request.rebuild

            def submit() -> None:
                try:
                    self._client.submit_job(
                        entrypoint=entrypoint, submission_id=job_id, runtime_env=environment
                    )
                except RuntimeError as error:
                    if f"{job_id} already exists" not in str(error):  # our own first try, or a twin's
                        raise

            self._patiently(submit, OUTAGE_SECONDS)

    def info(self, job_id: str, patience: float | None = None) -> Any:
        return self._patiently(lambda: self._client.get_job_info(job_id), patience or OUTAGE_SECONDS)

    def log(self, job_id: str) -> str:
        return self._patiently(lambda: self._client.get_job_logs(job_id), OUTAGE_SECONDS)

    def log_if_available(self, job_id: str) -> str | None:
        """One try. Logs come from an agent on the driver's node, which can be down while the job runs."""
        with contextlib.suppress(RaypipeError):
            return self._patiently(lambda: self._client.get_job_logs(job_id), 0)
        return None

    def stop(self, job_id: str) -> None:
        self._patiently(lambda: self._client.stop_job(job_id), CONNECT_SECONDS)


def _is_outage(error: BaseException) -> bool:
    """Ray reports a bad reply as a RuntimeError that gives the status in its text.

    The dashboard answers 500 when it cannot reach its agent or the GCS. It also does when the agent refuses
    a request, and then quotes the agent's status after its own.
    """
    statuses = re.findall(r"Request failed with status code (\d+)", str(error))
    return isinstance(error, OSError) or any(re.fullmatch(r"408|429|5\d\d", last) for last in statuses[-1:])


def _cause(error: BaseException) -> str:
    """Of a traceback from the dashboard, the line that says what happened."""
    start, traceback, rest = str(error).partition("Traceback (most recent call last):")
    return scrub(start + rest.strip(" .\n").rpartition("\n")[2]) if traceback else describe(error)


def _client(address: str) -> Any:
    from ray.job_submission import JobSubmissionClient

    class Client(JobSubmissionClient):  # type: ignore[misc]
        def _do_request(self, *arguments: Any, **options: Any) -> Any:
            return super()._do_request(*arguments, **{"timeout": 60, **options})  # Ray sets none

    for name in ("ray.dashboard.modules.dashboard_sdk", "ray._private.runtime_env.packaging"):
        logging.getLogger(name).setLevel(logging.WARNING)
    # Ray would prefer these to the address that it is given.
    hidden = {key: os.environ.pop(key) for key in _ADDRESS_VARIABLES if key in os.environ}
    try:
        return Client(address)
    finally:
        os.environ.update(hidden)
