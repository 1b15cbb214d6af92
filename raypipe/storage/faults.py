"""Which storage faults are worth another try, and how many they get."""

import itertools
from collections.abc import Callable, Iterator
from typing import TypeVar

import tenacity

Result = TypeVar("Result")

ATTEMPTS = 5  # on S3, botocore makes up to five requests of its own in each
WAIT = tenacity.wait_random_exponential(max=10)

_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)
_PASSING_CODES = ("RequestTimeout", "ConditionalRequestConflict", "IncompleteBody")
_CREDENTIAL_CODES = ("ExpiredToken", "InvalidToken", "TokenRefreshRequired", "400")  # HEAD gives no reason

retries = 0  # made by this process so far


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """fsspec wraps what its clients raise, at times as a missing file."""
    while error is not None:
        yield error
        error = error.__cause__


def reply(error: BaseException) -> tuple[int | None, str | None]:
    """The HTTP status and the S3 error code behind an exception, where it has them."""
    for cause in _causes(error):
        if isinstance(response := getattr(cause, "response", None), dict):
            status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
            return status, response.get("Error", {}).get("Code")
        if status := getattr(cause, "status", None) or getattr(response, "status_code", None):
            return status, None
    return None, None


def is_transient(error: BaseException) -> bool:
    import aiohttp
    from botocore import exceptions, parsers

    status, code = reply(error)
    if status:
        return status in _PASSING_STATUSES or code in _PASSING_CODES
    broken = (
        *(ConnectionError, TimeoutError, aiohttp.ClientConnectionError, aiohttp.ClientPayloadError),
        *(exceptions.ConnectionError, exceptions.HTTPClientError, exceptions.IncompleteReadError),
        parsers.ResponseParserError,
    )
    return any(isinstance(cause, broken) for cause in _causes(error))


def is_denied(error: BaseException) -> bool:
    from botocore.exceptions import NoCredentialsError

    status, code = reply(error)
    missing = isinstance(error, PermissionError | NoCredentialsError)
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
        wait=WAIT,
        before_sleep=_count,
        reraise=True,
    )(action)


def _count(_: object) -> None:
    global retries
    retries += 1
