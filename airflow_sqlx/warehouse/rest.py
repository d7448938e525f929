"""Calls to BigQuery's REST API, through the client's own connection, with backoff on what is transient.

The client's helpers poll and retry by rules of their own, which cost calls and hide a job's failure among the API's,
and it has none for row access policies.
"""

import logging
import random
import time
from typing import Any, TypeVar
from urllib.parse import quote

import msgspec
from google.api_core.exceptions import GoogleAPICallError
from google.auth.exceptions import GoogleAuthError, TransportError
from google.cloud.bigquery import Client
from requests import RequestException

log = logging.getLogger(__name__)
T = TypeVar("T")

TRANSIENT_REASONS = ("backendError", "internalError", "rateLimitExceeded", "tableUnavailable")
_TRANSIENT_STATUSES = (0, 408, 429, 500, 502, 503, 504)
_REQUEST_TIMEOUT_SECONDS = 240


class Backoff(msgspec.Struct, frozen=True):
    """The pauses between tries double from `first_seconds`. With the defaults a call is tried for half a minute."""

    first_seconds: float = 0.5
    tries: int = 7

    def pause(self, failures: int) -> None:
        time.sleep(self.first_seconds * 2 ** (failures - 1) * random.uniform(0.75, 1.25))


class ApiError(Exception):
    """A call that failed. `status` is 0 where no reply came."""

    def __init__(self, status: int, reason: str, message: str) -> None:
        super().__init__(message)
        self.status = status
        self.reason = reason
        self.message = message

    @property
    def transient(self) -> bool:
        return self.status in _TRANSIENT_STATUSES or self.reason in TRANSIENT_REASONS

    @property
    def not_found(self) -> bool:
        """BigQuery's own word that the thing does not exist, and not a 404 from something on the way."""
        return self.status == 404 and self.reason == "notFound"


def path(*parts: str) -> str:
    return "".join("/" + quote(part, safe=":") for part in parts)


class Api:
    def __init__(self, client: Client, backoff: Backoff) -> None:
        self.backoff = backoff
        self._client = client

    def call(self, method: str, url: str, reply: type[T], *, body: object = None, etag: str = "", **query: object) -> T:
        failures = 0
        while True:
            try:
                return msgspec.convert(self._send(method, url, body, etag, query), reply, strict=False)
            except ApiError as error:
                failures += 1
                if not error.transient or failures == self.backoff.tries:
                    raise
                log.info("Trying %s %s again after: %s", method, url, error)
                self.backoff.pause(failures)

    def with_tries(self, tries: int) -> "Api":
        return Api(self._client, Backoff(self.backoff.first_seconds, tries))

    def _send(self, method: str, url: str, body: object, etag: str, query: dict[str, object]) -> Any:
        try:
            return self._client._connection.api_request(
                method,
                url,
                query_params={name: value for name, value in query.items() if value not in ("", None)},
                data=body,
                headers={"If-Match": etag} if etag else None,
                timeout=_REQUEST_TIMEOUT_SECONDS,
            )
        except GoogleAPICallError as error:
            detail: dict[str, str] = next(iter(error.errors), {})
            raise ApiError(error.code or 0, detail.get("reason", ""), detail.get("message") or error.message) from error
        except (RequestException, ConnectionError, TransportError) as error:
            raise ApiError(0, "", f"no reply from BigQuery: {error}") from error
        except GoogleAuthError as error:
            raise ApiError(401, "", f"cannot sign in to Google: {error}") from error
