"""A client for the TLC's site, or for a mirror or directory with the same layout.

This is the only module that uses the network.
"""

import datetime as dt
import email.utils
import http.client
import sys
import time
import urllib.error
import urllib.request
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from email.message import Message
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import TypeVar

import click
import polars as pl
import tenacity

from taxi_eta.domain.zones import N_ZONES
from taxi_eta.system.atomic import open_atomic

TLC_SITE = "https://d37ci6vzurychx.cloudfront.net"
ZONE_LOOKUP_PATH = "misc/taxi_zone_lookup.csv"

_TIMEOUT_SECONDS = 30
_BLOCK_BYTES = 2**20
_TLC_REQUEST_INTERVAL_SECONDS = 0.5
_MIN_THROTTLED_INTERVAL_SECONDS, _MAX_REQUEST_INTERVAL_SECONDS = 0.125, 2.0
# The delay doubles from 0.5 s, so 4 attempts span 3.5 s and 11 attempts span 8.5 minutes.
_EXPONENTIAL_BACKOFF = tenacity.wait_exponential(multiplier=0.5)
_MAX_ATTEMPTS, _MAX_TRANSIENT_ATTEMPTS = 4, 11
_MAX_TOTAL_DELAY_SECONDS = 3_600  # per file; only a Retry-After header can reach it
_THROTTLING_STATUSES = (403, 429, 503)

_Result = TypeVar("_Result")


def get_month_path(fleet: str, month: dt.date) -> str:
    """Return the path of a month's trip file, relative to the site's root."""
    return f"trip-data/{fleet}_tripdata_{month:%Y-%m}.parquet"


def list_months_after(day: dt.date) -> list[dt.date]:
    """Return the first day of each completed month after that of `day`, newest first."""
    months = pl.date_range(day.replace(day=1), dt.date.today(), "1mo", eager=True).to_list()
    return months[1:-1][::-1]


class RetryableError(OSError):
    """A failed request that may succeed if it is repeated.

    `is_transient` means that the failure is likely to end, so it is retried for minutes and not
    seconds. `retry_after_seconds` is the delay that the server asked for, or 0.
    """

    def __init__(
        self, message: str, *, is_transient: bool = True, retry_after_seconds: float = 0
    ) -> None:
        super().__init__(message)
        self.is_transient = is_transient
        self.retry_after_seconds = retry_after_seconds


class ForbiddenError(RetryableError):
    """Status 403 without Retry-After, which S3 and CloudFront send both for a missing file and
    for throttling.
    """


class TlcClient:
    """Rate-limited requests with retries. Every method raises OSError when it fails."""

    def __init__(self, source: str, probe_paths: Sequence[str]) -> None:
        """`source` is a URL or a directory. `probe_paths` are files that a mirror probably has;
        they are requested to tell a missing file from throttling.
        """
        self._base_url = source.rstrip("/") if "://" in source else Path(source).resolve().as_uri()
        self._is_tlc = self._base_url.partition("://")[2] == TLC_SITE.partition("://")[2]
        self._probe_paths = [ZONE_LOOKUP_PATH] if self._is_tlc else probe_paths
        self._request_interval_seconds = _TLC_REQUEST_INTERVAL_SECONDS if self._is_tlc else 0
        self.has_responded = False  # with any status
        self.has_served = False  # a file

    def get_size(self, remote_path: str) -> int | None:
        """Return the file's size in bytes, or None if the source does not have it.

        The TLC has every month that is over a year old, so there a missing one is an error.
        """
        recent_months = list_months_after(dt.date.today() - dt.timedelta(days=366))
        is_recent = any(f"{month:%Y-%m}" in remote_path for month in recent_months)
        may_be_missing = is_recent or not self._is_tlc
        request = self._request_optional_size if may_be_missing else self._request_size
        return self._call_with_retries(partial(request, remote_path))

    def download(self, remote_path: str, output_path: Path) -> None:
        """Write `output_path` atomically, and only if the content is complete and valid."""
        output_path.parent.mkdir(parents=True, exist_ok=True)
        self._call_with_retries(partial(self._download_once, remote_path, output_path))

    def has_any_probe_file(self) -> bool:
        """Return whether the source serves one of the probe paths."""
        return self._call_with_retries(self._probe_source)

    def _probe_source(self) -> bool:
        for remote_path in self._probe_paths:
            with suppress(ForbiddenError, FileNotFoundError):
                self._request_size(remote_path)
                return True
        return False

    def _request_size(self, remote_path: str) -> int:
        with self._send_request("HEAD", remote_path) as response:
            return _get_content_length(response.headers)

    def _request_optional_size(self, remote_path: str) -> int | None:
        """A 403 means "missing" only if it is repeated after two successful probes."""
        try:
            return self._request_size(remote_path)
        except FileNotFoundError:
            return None
        except ForbiddenError:
            if not (self._probe_source() and self._probe_source()):
                raise
        with suppress(ForbiddenError, FileNotFoundError):
            return self._request_size(remote_path)
        return None

    def _download_once(self, remote_path: str, output_path: Path) -> None:
        with self._send_request("GET", remote_path) as response, open_atomic(output_path) as file:
            expected_size = _get_content_length(response.headers)
            with click.progressbar(
                length=expected_size,
                label=remote_path,
                file=sys.stderr,
                hidden=not sys.stderr.isatty(),
            ) as progress_bar:
                while block := self._read_block(response):
                    progress_bar.update(file.write(block))
            file.flush()
            _validate_download(Path(file.name), output_path.suffix, expected_size)

    def _read_block(self, response: http.client.HTTPResponse) -> bytes:
        with self._translate_network_errors():
            return response.read(_BLOCK_BYTES)

    def _send_request(self, method: str, remote_path: str) -> http.client.HTTPResponse:
        time.sleep(self._request_interval_seconds)
        request = urllib.request.Request(
            f"{self._base_url}/{remote_path}", method=method, headers={"User-Agent": "taxi-eta"}
        )
        with self._translate_network_errors():
            response = urllib.request.urlopen(request, timeout=_TIMEOUT_SECONDS)
        self.has_responded = True
        if response.headers.get_content_type() == "text/html":
            response.close()
            raise _make_html_error(_parse_retry_after(response.headers))
        self.has_served = True
        self._probe_paths = [remote_path]
        return response

    @contextmanager
    def _translate_network_errors(self) -> Iterator[None]:
        """Raise FileNotFoundError, RetryableError, or OSError for a permanent failure."""
        try:
            yield
        except urllib.error.HTTPError as error:
            self.has_responded = True
            error.close()
            raise self._classify_http_error(error) from error
        except (OSError, http.client.HTTPException) as error:
            cause = error.reason if isinstance(error, urllib.error.URLError) else error
            if isinstance(cause, FileNotFoundError):  # the source is a directory
                raise FileNotFoundError("not found") from error
            # Before any response, the likely cause is a wrong URL or a machine that is offline.
            is_transient = self.has_responded and not self._base_url.startswith("file:")
            message = getattr(cause, "strerror", None) or str(cause)
            raise RetryableError(message, is_transient=is_transient) from error

    def _classify_http_error(self, error: urllib.error.HTTPError) -> OSError:
        status, retry_after_seconds = error.code, _parse_retry_after(error.headers)
        if status in (HTTPStatus.NOT_FOUND, HTTPStatus.GONE):
            return FileNotFoundError("not found")
        message = f"HTTP status {status}"
        if status in _THROTTLING_STATUSES:
            message += ", which may indicate rate limiting"
        elif status < HTTPStatus.INTERNAL_SERVER_ERROR and status != HTTPStatus.REQUEST_TIMEOUT:
            return OSError(message)
        if status == HTTPStatus.FORBIDDEN and not retry_after_seconds:
            # A mirror that has served nothing is more likely private than throttling.
            return ForbiddenError(message, is_transient=self._is_tlc or self.has_served)
        return RetryableError(message, retry_after_seconds=retry_after_seconds)

    def _call_with_retries(self, request: Callable[[], _Result]) -> _Result:
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(RetryableError),
            wait=_compute_retry_delay,
            stop=_should_stop_retrying,
            before_sleep=self._prepare_retry,
            sleep=time.sleep,
            retry_error_callback=_raise_final_error,
        )
        return retrying(request)

    def _prepare_retry(self, state: tenacity.RetryCallState) -> None:
        """Halve the request rate, and report a delay that is long enough to be noticed."""
        doubled_interval = max(2 * self._request_interval_seconds, _MIN_THROTTLED_INTERVAL_SECONDS)
        self._request_interval_seconds = min(doubled_interval, _MAX_REQUEST_INTERVAL_SECONDS)
        error = _get_last_error(state)
        if state.attempt_number >= _MAX_ATTEMPTS or error.retry_after_seconds:
            message = f"{self._base_url}: {error}; retrying in {state.upcoming_sleep:.0f} s"
            click.echo(message, err=True)


def _get_last_error(state: tenacity.RetryCallState) -> RetryableError:
    error = state.outcome.exception() if state.outcome else None
    assert isinstance(error, RetryableError)
    return error


def _compute_retry_delay(state: tenacity.RetryCallState) -> float:
    return max(_EXPONENTIAL_BACKOFF(state), _get_last_error(state).retry_after_seconds)


def _should_stop_retrying(state: tenacity.RetryCallState) -> bool:
    is_transient = _get_last_error(state).is_transient
    max_attempts = _MAX_TRANSIENT_ATTEMPTS if is_transient else _MAX_ATTEMPTS
    total_delay = state.idle_for + state.upcoming_sleep
    return state.attempt_number >= max_attempts or total_delay > _MAX_TOTAL_DELAY_SECONDS


def _raise_final_error(state: tenacity.RetryCallState) -> None:
    error = _get_last_error(state)
    message = f"{error}, on attempt {state.attempt_number}"
    if error.retry_after_seconds:
        message += f"; the server asks to retry after {error.retry_after_seconds:,.0f} s"
    raise OSError(message) from error


def _parse_retry_after(headers: Message) -> float:
    """Return the Retry-After header, a number or an HTTP date, in seconds; 0 if it is invalid."""
    value = headers.get("Retry-After", "").strip()
    if value.isdecimal():
        return float(value)
    if (retry_time := email.utils.parsedate_tz(value)) is None:
        return 0
    return max(email.utils.mktime_tz(retry_time) - dt.datetime.now(dt.UTC).timestamp(), 0)


def _get_content_length(headers: Message) -> int:
    return int(headers.get("Content-Length", 0))


def _make_html_error(retry_after_seconds: float = 0) -> RetryableError:
    message = "the server sent an HTML page instead of the file"
    return RetryableError(message, retry_after_seconds=retry_after_seconds)


def _validate_download(path: Path, suffix: str, expected_size: int) -> None:
    """Raise RetryableError unless `path` holds `expected_size` bytes in the format of `suffix`."""
    # urllib does not raise when a connection closes early.
    if (size := path.stat().st_size) < expected_size:
        raise RetryableError(f"the download was truncated at {size:,} of {expected_size:,} bytes")
    if is_valid_download(path, suffix):
        return
    with path.open("rb") as file:  # a proxy's error page may have any Content-Type
        if file.read(1_024).lstrip().lower().startswith((b"<!doctype html", b"<html")):
            raise _make_html_error()
    raise RetryableError(f"the download is not a valid {suffix} file", is_transient=False)


def is_valid_download(path: Path, suffix: str) -> bool:
    """Return whether `path` is a readable `.parquet` or `.zip` file, or else the zone lookup."""
    with suppress(OSError, pl.exceptions.PolarsError), path.open("rb") as file:
        if suffix == ".parquet":
            return bool(pl.read_parquet_schema(file))
        if suffix == ".zip":
            return zipfile.is_zipfile(file)
        return len(pl.read_csv(file)) == N_ZONES
    return False
