"""Which storage faults are worth another try, how many they get, and what users are told."""

import itertools
import logging
import random
import re
from collections.abc import Callable, Iterator
from time import sleep
from typing import TypeVar

import tenacity

from raypipe.errors import (
    DeniedError,
    MissingFileError,
    OutageError,
    RepositoryError,
    StorageError,
    UnsafeStoreError,
    describe,
    scrub,
)
from raypipe.libraries import if_imported

Result = TypeVar("Result")

ATTEMPTS = 5  # a cloud's client makes several requests of its own in each
WAIT = tenacity.wait_random_exponential(max=10)

_RATE_WINDOW_SECONDS = 300  # the Hugging Face Hub counts requests in fixed windows of this length

_PASSING_STATUSES = {408, 429, *range(500, 600)} - {501, 505, 507}  # not implemented (twice), and full
# NoSuchUpload answers a repeated CompleteMultipartUpload whose first reply was lost.
_PASSING_CODES: tuple[str, ...] = (
    "RequestTimeout",
    "ConditionalRequestConflict",
    "IncompleteBody",
    "NoSuchUpload",
)
# When two writers send one large blob to Azure, the first to finish discards the blocks of the other.
_PASSING_CODES += ("InvalidBlockList",)
_CREDENTIAL_CODES = ("ExpiredToken", "InvalidToken", "TokenRefreshRequired", "400")  # HEAD gives no reason

# A private repository is reported as missing, so none of these may pass for an empty folder.
_HUB_REFUSALS = {
    "GatedRepoError": "the repository is gated. Ask for access on its page, and set HF_TOKEN on every node.",
    "RepositoryNotFoundError": "there is no such repository. Check the name; a private one needs HF_TOKEN.",
    "RevisionNotFoundError": "the repository has no such branch, tag or commit. Check the revision.",
    "DisabledRepoError": "the repository has been disabled.",
    "HFValidationError": "that is not a repository's name.",
}

log = logging.getLogger("raypipe")
retries = 0  # made by this process so far


class Unsupported(Exception):
    """A backend cannot write in the way that was asked for. The text says why."""


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """fsspec wraps what its clients raise, at times as a missing file."""
    while error is not None:
        yield error
        error = error.__cause__


def reply(error: BaseException) -> tuple[int | None, str | None]:
    """The HTTP status and the store's error code behind an exception, where it has them."""
    for cause in _causes(error):
        if isinstance(response := getattr(cause, "response", None), dict):
            status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
            return status, response.get("Error", {}).get("Code")
        if status := getattr(cause, "status", None) or getattr(response, "status_code", None):
            return status, getattr(cause, "error_code", None)
        if _is_from(cause, "gcsfs.retry", "HttpError") and (status := getattr(cause, "code", None)):
            return int(status), None
    return None, None


def _is_from(error: BaseException, module: str, *names: str) -> bool:
    """Whether one of a library's exceptions is behind this one. The library may be absent, or lack a name."""
    library = if_imported(module)
    classes = tuple(getattr(library, name) for name in names if hasattr(library, name))
    return any(isinstance(cause, classes) for cause in _causes(error))


def is_transient(error: BaseException) -> bool:
    # Before the status, which is 200 if a body is cut off.
    lost = ("ServiceRequestError", "ServiceResponseError", "IncompleteReadError")
    if _is_from(error, "azure.core.exceptions", *lost):
        return True
    status, code = reply(error)
    if status:
        return status in _PASSING_STATUSES or code in _PASSING_CODES
    if _is_from(error, "huggingface_hub.errors", "OfflineModeIsEnabled"):
        return False
    for client in ("httpx", "httpx2"):  # the Hub's, by its release
        if _is_from(error, client, "TimeoutException", "NetworkError", "RemoteProtocolError", "ProxyError"):
            return True
    if _is_from(error, "google.auth.exceptions", "TransportError", "TimeoutError"):  # in fetching a token
        return True
    if _is_from(error, "requests.exceptions", "ProxyError"):  # what gcsfs makes of a 502
        return True
    return (
        _is_from(error, "builtins", "ConnectionError", "TimeoutError")
        or _is_from(error, "aiohttp", "ClientConnectionError", "ClientPayloadError")
        or _is_from(error, "botocore.exceptions", "ConnectionError", "HTTPClientError", "IncompleteReadError")
        or _is_from(error, "botocore.parsers", "ResponseParserError")
    )


def is_missing_on_hub(error: BaseException) -> bool:
    """Whether the answer to a request for a file says that it is not there. Mirrors send a bare 404."""
    return reply(error)[0] == 404 and not _is_from(error, "huggingface_hub.errors", *_HUB_REFUSALS)


def is_denied(error: BaseException) -> bool:
    status, code = reply(error)
    missing = isinstance(error, PermissionError) or _is_from(
        error, "botocore.exceptions", "NoCredentialsError"
    )
    missing |= _is_from(error, "azure.core.exceptions", "ClientAuthenticationError")
    missing |= _is_from(error, "gcsfs.retry", "NonRetryableError")  # a token that cannot be renewed
    return missing or status in (401, 403) or code in _CREDENTIAL_CODES


def retried(action: Callable[[], Result], reconnect: Callable[[], None], attempts: int) -> Result:
    """A denial gets one more try on a new connection, which reads credentials that were renewed."""
    denials = itertools.count()

    def worth_retrying(error: BaseException) -> bool:
        if isinstance(error, Exception) and is_denied(error):
            reconnect()
            return next(denials) == 0
        return is_transient(error)

    return tenacity.Retrying(
        retry=tenacity.retry_if_exception(worth_retrying),
        stop=tenacity.stop_after_attempt(attempts),
        wait=_pause,
        sleep=sleep,
        before_sleep=_count,
        reraise=True,
    )(action)


def _pause(state: tenacity.RetryCallState) -> float:
    error = state.outcome.exception() if state.outcome else None
    if not (error and (asked := _rate_limit_seconds(error))):
        return WAIT(state)
    log.warning("A server limits the rate of requests. Waiting %d s.", asked)
    return asked + random.uniform(1, 5)  # so that the workers do not all come back at once


def _rate_limit_seconds(error: BaseException) -> float:
    """How long the server wants to be left alone."""
    for cause in _causes(error):
        if headers := getattr(getattr(cause, "response", cause), "headers", None):
            used_up = re.search(r"\br\s*=\s*0\s*;\s*t\s*=\s*(\d+)", headers.get("RateLimit", ""))
            if (seconds := used_up[1] if used_up else headers.get("Retry-After", "")).isdecimal():
                return min(int(seconds), _RATE_WINDOW_SECONDS)
    if reply(error)[0] == 429 and _is_from(error, "huggingface_hub.errors", "HfHubHTTPError"):
        return _RATE_WINDOW_SECONDS / (ATTEMPTS - 1)  # the pauses then add up to a window
    return 0


def _count(_: object) -> None:
    global retries
    retries += 1


def attempt(failure: str, action: Callable[[], Result], attempts: int | None = None) -> Result:
    """Like `Location.attempt`, for a library that makes its own connections. `failure` begins the message."""
    try:
        return retried(action, lambda: None, attempts or ATTEMPTS)
    except Exception as error:
        raise explained(failure, error, attempts or ATTEMPTS) from error


def explained(failure: str, error: Exception, attempts: int | None) -> StorageError:
    """The error for users. `attempts` is None for a local file, which is tried once."""
    if isinstance(error, Unsupported):
        return UnsafeStoreError(f"{failure}: {error}.")
    answer = describe(error.__cause__ or error).rstrip(".")
    if attempts and is_transient(error):
        return OutageError(f"{failure}: {answer}. It was tried {attempts} time{'s' * (attempts > 1)}.")
    for name, cause in _HUB_REFUSALS.items():
        if _is_from(error, "huggingface_hub.errors", name):
            return RepositoryError(f"{failure}: {cause}")
    if (
        _is_from(error, "huggingface_hub.errors", "HfHubHTTPError")
        and reply(error)[0] == 404
        and not isinstance(error, FileNotFoundError)
    ):
        return RepositoryError(f"{failure}: {answer}. Check the name.")
    if attempts and is_denied(error):
        advice = "Check that every node has credentials that allow this and have not expired."
        return DeniedError(f"{failure}: {answer}. {advice}")
    reason = scrub(getattr(error, "strerror", None) or describe(error))
    if isinstance(error, FileNotFoundError):
        return MissingFileError(f"{failure}: {reason if 'bucket' in reason.split() else 'it does not exist'}")
    return StorageError(f"{failure}: {reason}")
