"""Start a build's job or find it running, pass on its log, and end as it ends."""

import contextlib
import json
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from raypipe.display import printable
from raypipe.errors import ConfigError, RaypipeError, describe
from raypipe.submission.jobs_api import CONNECT_SECONDS, JobsApi
from raypipe.submission.request import JobRequest

# The Jobs API returns only a log, so the job's last word is a line of it.
RESULT = "raypipe-result "

_POLL_SECONDS = 1.0


def run_job(request: JobRequest, address: str | None, show_log: bool) -> dict[str, Any]:
    """The build's summary. An interrupt or SIGTERM stops the job before it goes on to the caller."""

    def say(message: str) -> None:
        if show_log:
            print(printable(message), file=sys.stderr, flush=True)

    api = JobsApi(address)
    if request.withheld:
        say(f"Not sent: {', '.join(request.withheld)}. The nodes use their own credentials.")
    job_id, is_running = api.running(request)
    with _stopping_on_interrupt(api, job_id, say):
        if not is_running:
            api.start(request, job_id)
        say(f"{'Reattached to' if is_running else 'Submitted'} the job {job_id} at {api.name}")
        job, result = _follow(api, job_id, say)
    if job.status != "STOPPED" and "stats" in result:  # published, however the process then ended
        return result["stats"]
    message = result.get("error") or job.message or ""
    hint = " If the nodes lack raypipe's dependencies, pass --install." * ("ModuleNotFoundError" in message)
    if "error" in result:
        raise (ConfigError if job.driver_exit_code == 2 else RaypipeError)(message + hint)
    if job.status == "STOPPED":
        raise RaypipeError(f"The job {job_id} was stopped. Finished work is kept; submit it again to go on.")
    cause = describe(Exception(message)).partition(", last available logs")[0]
    raise RaypipeError(f"The job {job_id} ended without a result: {cause.rstrip('.')}.{hint}")


def _follow(api: JobsApi, job_id: str, say: Callable[[str], None]) -> tuple[Any, dict[str, Any]]:
    # Polled, not streamed: after an outage a stream would start again from its first line.
    shown, result, started = "", {}, time.monotonic()
    while True:
        job = api.info(job_id)  # before the log, so that the log of a finished job is whole
        if job.status.is_terminal():
            log = _final_log(api, job_id, job)
        else:
            log = api.log_if_available(job_id) or ""
            log = log[: log.rfind("\n") + 1]
        for line in log.removeprefix(shown).split("\n"):
            if line.startswith(RESULT):
                result = json.JSONDecoder().raw_decode(line, len(RESULT))[0]
            elif line:
                say(line)
        shown = log or shown
        if job.status.is_terminal():
            if job.error_type == "RUNTIME_ENV_SETUP_FAILURE":
                say(job.message)
            return job, result
        time.sleep(_POLL_SECONDS * min(10, 1 + (time.monotonic() - started) / 120))


def _final_log(api: JobsApi, job_id: str, job: Any) -> str:
    try:
        return api.log(job_id)
    except RaypipeError as error:
        raise RaypipeError(f"The job ended as {job.status}, but its log holds the result. {error}") from None


@contextlib.contextmanager
def _stopping_on_interrupt(api: JobsApi, job_id: str, say: Callable[[str], None]) -> Iterator[None]:
    # By default SIGTERM ends Python on the spot, and the job would run on.
    unhandled = threading.current_thread() is threading.main_thread() and (
        signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    )
    if unhandled:
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    except (KeyboardInterrupt, SystemExit):
        say(f"Stopping the job {job_id}")
        try:
            api.stop(job_id)
            # A retry that came at once would otherwise attach to the job as it dies.
            deadline = time.monotonic() + CONNECT_SECONDS
            while not api.info(job_id, CONNECT_SECONDS).status.is_terminal() and time.monotonic() < deadline:
                time.sleep(0.2)
        except RaypipeError as error:
            say(f"The job may still be running. {error}")
        raise
    except RaypipeError as error:
        advice = f"If the job {job_id} is running, submitting again reattaches."
        raise RaypipeError(f"{str(error).rstrip('.')}. {advice}") from None
    finally:
        if unhandled:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
