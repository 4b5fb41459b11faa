"""Which failures of storage are transient, and how they are retried with exponential backoff.

Server errors, throttling, timeouts, dropped connections, cut-off bodies and what a network disk
reports are retried: five times over about eight seconds, or on S3 nine times by its own client. A
missing file, denied access, a full disk, an unknown host name and a bad certificate are not.
"""

import errno
import os
import random
import socket
import ssl
import time
from collections.abc import Callable, Iterator
from functools import wraps
from inspect import iscoroutinefunction
from typing import Any, ParamSpec, TypeVar, cast

import fsspec.config
from tenacity import retry, retry_if_exception, stop_after_attempt, wait_exponential_jitter

from unsupervised_core.sizes import SIZES

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

ATTEMPTS = 5
# The S3 client's own three attempts are over in a tenth of a second. These last about as long
# as the others.
S3_ATTEMPTS = 9

# What a network disk or a crowded machine reports, of a file that is intact.
_ERRNOS = {
    errno.EAGAIN,
    errno.EHOSTDOWN,
    errno.EHOSTUNREACH,
    errno.EIO,
    errno.EMFILE,
    errno.ENETDOWN,
    errno.ENETUNREACH,
    errno.ENFILE,
    errno.ENOTCONN,
    errno.ESTALE,
}
_STATUSES = {408, 429, 500, 502, 503, 504}
_STATUS_NAMES = ("status", "status_code", "code")  # of aiohttp, Azure and Hugging Face, and gcsfs
# A lost connection or a cut-off answer, by name since botocore is optional and slow to import.
_BROKEN = {
    "ClientConnectionError",
    "ClientPayloadError",
    "ConnectionError",
    "HTTPClientError",
    "IncompleteReadError",
    "ResponseParserError",
    "TimeoutError",
}


def is_transient(error: BaseException) -> bool:
    """Whether the same request may succeed later. The clients wrap what really happened."""
    causes = list(_causes(error))
    for cause in causes:
        if status := _status(cause):
            return status in _STATUSES
        if isinstance(cause, socket.gaierror):
            return cause.errno == socket.EAI_AGAIN
        if isinstance(cause, ssl.SSLCertVerificationError):
            return False
    return any(
        getattr(cause, "errno", None) in _ERRNOS
        or not _BROKEN.isdisjoint(kind.__name__ for kind in type(cause).__mro__)
        for cause in causes
    )


def _backoff(attempt: int) -> float:
    return float(SIZES.storage_retry_seconds * (2 ** (attempt - 1) + random.random()))


_retry_coroutine = retry(
    retry=retry_if_exception(is_transient),
    stop=stop_after_attempt(ATTEMPTS),
    wait=lambda state: _backoff(state.attempt_number),
    reraise=True,
)


def retry_transient(request: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """A decorator. The S3 client has retries of its own, and needs none of these.

    Tenacity would keep each error in a reference cycle. Even an expected one, such as for a missing
    file, would then hold all its callers' arrays until the next garbage collection.
    """
    if iscoroutinefunction(request):
        return cast(Callable[Arguments, Result], _retry_coroutine(cast(Any, request)))

    @wraps(request)
    def retried(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        for attempt in range(1, ATTEMPTS):
            try:
                return request(*arguments, **options)
            except Exception as error:
                if not is_transient(error):
                    raise
            time.sleep(_backoff(attempt))
        return request(*arguments, **options)

    return retried


# S3 answers 409 to a conditional write while another one to that key is under way, and its client
# does not try again.
retry_on_conflict = retry(
    retry=retry_if_exception(lambda error: status_of(error) == 409),
    stop=stop_after_attempt(S3_ATTEMPTS),
    wait=wait_exponential_jitter(multiplier=0.05, jitter=0.1),
    reraise=True,
)


def status_of(error: BaseException) -> int | None:
    """The HTTP status behind an error."""
    return next(filter(None, map(_status, _causes(error))), None)


def client_settings(url: str) -> dict[str, Any]:
    """What to open a file system with. Other processes write too, so no listing is cached."""
    settings: dict[str, Any] = {"use_listings_cache": False}
    if url.startswith(("s3://", "s3a://")) and "AWS_MAX_ATTEMPTS" not in os.environ:
        # These replace the ones that fsspec is configured with.
        own = fsspec.config.conf.get("s3", {}).get("config_kwargs", {})
        settings["config_kwargs"] = {"retries": {"total_max_attempts": S3_ATTEMPTS}} | own
    return settings


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__


def _status(error: BaseException) -> int | None:
    if isinstance(response := getattr(error, "response", None), dict):  # botocore's
        if response.get("Error", {}).get("Code") == "RequestTimeout":  # S3 sends it as 400
            return 408
        return response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    if type(error).__module__ == "aiohttp.http_exceptions":  # Its parser gives its errors a 400.
        return None
    found = (getattr(it, name, None) for it in (error, response) for name in _STATUS_NAMES)
    return next((it for it in found if isinstance(it, int) and 300 <= it < 600), None)
