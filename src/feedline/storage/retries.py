"""Which failures of a request are worth another attempt, and the errors for the others."""

import random
from collections.abc import Callable
from concurrent.futures import CancelledError
from typing import TypeVar

from feedline.errors import DataError
from feedline.storage import cancellation, urls
from feedline.storage.stat import ChangedFile, MissingFile, Outage, RefusedFile

ATTEMPTS = 8
FIRST_PAUSE = 0.2  # seconds; it doubles, so that an outage of about 20 s is ridden out

_PERMANENT = (FileNotFoundError, PermissionError, IsADirectoryError, NotImplementedError)
_MISUSE = (TypeError, ValueError)
_TRANSIENT_STATUSES = (408, 429)
_PROXY_REFUSAL = 407  # which says nothing about the file
_PRECONDITION_FAILED = 412

T = TypeVar("T")


def retried(url: str, request: Callable[[], T]) -> T:
    """Makes the request, and tries again after a growing pause if it fails transiently."""
    attempt = 0
    while True:
        cancellation.check()
        try:
            return request()
        except (DataError, CancelledError):
            raise
        except Exception as error:
            attempt += 1
            if attempt == ATTEMPTS or not _is_transient(error):
                # The original is left out of the traceback, since it may quote the whole URL.
                raise failure(url, error, attempt) from None
        # The global random generator is left alone, because the training script owns it.
        cancellation.sleep(FIRST_PAUSE * 2 ** (attempt - 1) * random.SystemRandom().uniform(0.5, 1))


def failure(url: str, error: BaseException, attempts: int = 1) -> DataError:
    """Our error for a client's, without any credentials that the URL holds."""
    error = _root(error)
    status = _status(error)
    if isinstance(error, FileNotFoundError) or status == 404:
        return MissingFile(url)
    if status == _PRECONDITION_FAILED:
        return ChangedFile(url)
    cause = f"{type(error).__name__}: {urls.public(str(error)).rstrip('.')}"
    tries = f" in {attempts} attempts" if attempts > 1 else ""
    message = (
        f"{urls.public(url)} could not be read{tries}: {cause}. "
        "Check the address, the connection and the credentials (storage_options=)."
    )
    refused = status in range(400, 500) and status != _PROXY_REFUSAL and not _is_transient(error)
    if refused:
        return RefusedFile(message, status)
    return Outage(message) if attempts == ATTEMPTS else DataError(message)


def _root(error: BaseException) -> BaseException:
    """fsspec's HTTP client calls every failure "not found", with the real one as its cause."""
    cause = error.__cause__
    if (
        isinstance(error, FileNotFoundError)
        and cause is not None
        and ("aiohttp" in type(cause).__module__ or isinstance(cause, TimeoutError))
    ):
        return cause
    return error


def _status(error: BaseException) -> int | None:
    """The reply's HTTP status, which each client keeps in a place of its own."""
    if isinstance(error, OSError) and str(error).startswith("Forbidden"):  # gcsfs
        return 403
    response = getattr(error.__cause__, "response", None)
    if isinstance(response, dict):  # s3fs, from botocore
        return response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    for holder in (error, getattr(error, "response", None)):
        for name in ("status", "status_code", "code"):
            if isinstance(value := getattr(holder, name, None), int) and 400 <= value < 600:
                return value
    return None


def _is_transient(error: BaseException) -> bool:
    error = _root(error)
    status = _status(error)
    # S3 answers 400 when a connection has been idle for too long.
    if status is not None and status >= 400 and (status != 400 or not isinstance(error, OSError)):
        return status >= 500 or status in _TRANSIENT_STATUSES
    about_credentials = any(word in type(error).__name__ for word in ("Credential", "Refresh"))
    return not (isinstance(error, (*_PERMANENT, *_MISUSE)) or about_credentials)
