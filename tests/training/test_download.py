"""Downloads, against a server on loopback."""

import datetime as dt
import email.utils
import functools

import polars as pl
import pytest

from helpers import make_tlc_trips, write_parquet
from taxi_eta.system.errors import TaxiEtaError
from taxi_eta.updating import download
from taxi_eta_train.data import tlc
from taxi_eta_train.data.geography import load_shipped_geography, read_geography
from tlc_site import Response, serve_directory

DECEMBER, NOVEMBER, OCTOBER = tlc.list_months_by_priority()[:3]
HTML = b"\n<!DOCTYPE html><html><body>Down for maintenance</body></html>"
HTML_PAGE = Response(200, (("Content-Type", "text/html; charset=utf-8"),), HTML)
TRANSIENT_FAILURES = {
    "500": Response(500),
    "502": Response(502),
    "504": Response(504),
    "HTML page": HTML_PAGE,
}


@pytest.fixture
def server(tmp_path, monkeypatch):
    trips = make_tlc_trips(500, "2023-12-01", 35)
    for path in (DECEMBER, NOVEMBER, OCTOBER):
        write_parquet(trips, tmp_path / "site" / path)
    with serve_directory(tmp_path / "site", monkeypatch) as server:
        yield server


@pytest.fixture(params=["TLC", "mirror"])
def tlc_or_mirror(request, server, monkeypatch):
    if request.param == "TLC":
        monkeypatch.setattr(download, "TLC_SITE", server.url)
    return server


@pytest.fixture
def download_months(server, tmp_path):
    def download_months(*optional_paths):
        """Download December and `optional_paths`, and return the paths that are then on disk."""
        directory = tmp_path / "data"
        tlc.download_files(server.url, directory, [DECEMBER], list(optional_paths), 1e9)
        return {path.relative_to(directory).as_posix() for path in directory.rglob("*.parquet")}

    return download_months


def test_dev_only_downloads_one_month_despite_truncated_transfers(server, tmp_path, capsys):
    server.truncated_transfer_count = 2
    tlc.prepare_data(server.url, tmp_path / "data", dev_only=True, gigabytes=1)
    assert server.sent_paths == [f"/{DECEMBER}"] * 3
    assert capsys.readouterr().err.startswith("Downloading 1 file")
    times = pl.read_parquet(tmp_path / "data/dev.parquet")["requested_at"]
    assert (times[0][:10], times[-1][:10]) == ("2023-12-18", "2023-12-31")


def test_truncated_download_leaves_no_file(server, download_months, tmp_path):
    server.truncated_transfer_count = 99
    with pytest.raises(TaxiEtaError, match="truncated at 100 of"):
        download_months()
    assert not [path for path in (tmp_path / "data").rglob("*") if path.is_file()]


def test_budget_holds_across_runs_and_only_corrupt_files_are_downloaded_again(server, tmp_path):
    budget_bytes = 2.5 * (tmp_path / "site" / DECEMBER).stat().st_size
    optional_paths = ["trip-data/absent.parquet", NOVEMBER, OCTOBER]
    download_files = functools.partial(
        tlc.download_files, server.url, tmp_path / "data", [DECEMBER], optional_paths, budget_bytes
    )
    download_files()
    download_files()
    assert server.sent_paths == [f"/{DECEMBER}", f"/{NOVEMBER}"]
    (tmp_path / "data" / NOVEMBER).write_bytes(b"PAR1 and no more")
    download_files()
    assert server.sent_paths[2:] == [f"/{NOVEMBER}"]


@pytest.mark.parametrize("refused", [range(1, 3), range(2, 3), range(2, 10), range(5, 12)], ids=str)
def test_temporary_throttling_loses_no_month(tlc_or_mirror, download_months, refused):
    tlc_or_mirror.is_throttled = refused.__contains__
    assert len(download_months(NOVEMBER, OCTOBER)) == 3


@pytest.mark.parametrize("served_count", [0, 1, 4])
def test_permanent_throttling_is_an_error(tlc_or_mirror, download_months, served_count):
    tlc_or_mirror.is_throttled = lambda request_number: request_number > served_count
    with pytest.raises(TaxiEtaError, match="403, which may indicate rate limiting"):
        download_months(NOVEMBER, OCTOBER)


def test_mirror_that_throttles_alternate_requests_loses_no_month(server, download_months):
    server.is_throttled = lambda request_number: request_number in (2, 4, 6)
    assert len(download_months(NOVEMBER, OCTOBER)) == 3


def test_status_429_after_a_403_does_not_mean_a_missing_month(server, download_months):
    server.injected_responses = {2: Response(403), 5: Response(429)}  # 3 and 4 are probes
    assert download_months(NOVEMBER) == {DECEMBER, NOVEMBER}


@pytest.mark.parametrize("failure", TRANSIENT_FAILURES)
@pytest.mark.parametrize("first_request", [1, 2], ids=["HEAD", "GET"])
def test_server_failure_is_retried_for_minutes(server, download_months, failure, first_request):
    failed_requests = range(first_request, first_request + 10)
    server.injected_responses = dict.fromkeys(failed_requests, TRANSIENT_FAILURES[failure])
    assert download_months() == {DECEMBER}
    assert sum(server.sleep_seconds) > 8 * 60


@pytest.mark.parametrize(
    "failure", [Response(200, body=HTML), Response(None)], ids=["unlabelled HTML", "disconnect"]
)
def test_failed_transfer_is_retried_for_minutes(server, download_months, failure):
    server.injected_responses = dict.fromkeys(range(2, 12), failure)
    assert download_months() == {DECEMBER}


def test_permanent_html_page_is_named_and_not_saved(server, download_months, tmp_path):
    server.injected_responses = dict.fromkeys(range(2, 99), HTML_PAGE)
    with pytest.raises(TaxiEtaError, match="an HTML page instead of the file, on attempt 11"):
        download_months()
    assert not (tmp_path / "data" / DECEMBER).exists()


def test_corrupt_file_and_status_401_fail_within_seconds(server, download_months, tmp_path):
    server.injected_responses = {1: Response(401)}
    with pytest.raises(TaxiEtaError, match="HTTP status 401"):
        download_months()
    (tmp_path / "site" / DECEMBER).write_bytes(b"PAR1 and no more")
    with pytest.raises(TaxiEtaError, match=r"not a valid \.parquet file"):
        download_months()
    assert sum(server.sleep_seconds) < 10


@pytest.mark.parametrize("status", [403, 429, 502, 503])
@pytest.mark.parametrize("header_format", ["seconds", "date"])
def test_retry_after_sets_the_delay(server, download_months, capsys, status, header_format):
    retry_time = dt.datetime.now(dt.UTC) + dt.timedelta(seconds=900)
    values = {"seconds": "900", "date": email.utils.format_datetime(retry_time, usegmt=True)}
    server.injected_responses = {2: Response(status, (("Retry-After", values[header_format]),))}
    assert download_months(NOVEMBER) == {DECEMBER, NOVEMBER}
    assert max(server.sleep_seconds) == pytest.approx(900, abs=60 if header_format == "date" else 0)
    assert f"HTTP status {status}" in capsys.readouterr().err


@pytest.mark.parametrize("value", ["soon", "-5", "Wed, 21 Oct 2015 07:28:00 GMT"])
def test_invalid_or_past_retry_after_uses_the_backoff(server, download_months, value):
    server.injected_responses = {1: Response(429, (("Retry-After", value),))}
    assert download_months() == {DECEMBER}
    assert max(server.sleep_seconds) == 0.5


def test_retry_after_of_over_an_hour_fails_immediately(server, download_months):
    server.injected_responses = {1: Response(429, (("Retry-After", "7200"),))}
    with pytest.raises(TaxiEtaError, match="asks to retry after 7,200 s"):
        download_months()
    assert (server.request_count, sum(server.sleep_seconds)) == (1, 0)


@pytest.mark.parametrize("status", [403, 404])
def test_missing_old_month_is_skipped_on_a_mirror_and_an_error_on_the_tlc(
    server, download_months, tmp_path, monkeypatch, capsys, status
):
    server.absent_status = status
    (tmp_path / "site" / NOVEMBER).unlink()
    for _ in range(2):  # in the second run, the first request is for the missing file
        assert download_months(NOVEMBER, OCTOBER) == {DECEMBER, OCTOBER}
        assert f"Not found at {server.url}: {NOVEMBER.partition('/')[2]}" in capsys.readouterr().err
    monkeypatch.setattr(download, "TLC_SITE", server.url)
    with pytest.raises(TaxiEtaError, match=NOVEMBER):
        download_months(NOVEMBER, OCTOBER)


def test_request_interval_doubles_after_throttling(server, download_months, monkeypatch):
    monkeypatch.setattr(download, "TLC_SITE", server.url)
    server.is_throttled = lambda request_number: request_number == 3
    download_months(NOVEMBER)
    backoff_seconds = server.sleep_seconds.pop(3)
    assert (server.sleep_seconds, backoff_seconds) == ([0.5, 0.5, 0.5, 1, 1], 0.5)


def test_offline_run_names_the_required_files_or_uses_those_on_disk(server, tmp_path, capsys):
    server.shutdown()
    server.server_close()
    with pytest.raises(TaxiEtaError, match=f"download {DECEMBER} .* under {tmp_path / 'data'}"):
        tlc.download_files(server.url, tmp_path / "data", [DECEMBER], [], 0)
    assert sum(server.sleep_seconds) < 10
    tlc.download_files(server.url, tmp_path / "site", [DECEMBER], ["trip-data/absent.parquet"], 1e9)
    assert "continuing with" in capsys.readouterr().err


def test_real_files_reproduce_the_dev_set_and_the_shipped_zones(real_trips, tmp_path):
    tlc.prepare_data(str(real_trips / "tlc"), tmp_path, gigabytes=0)
    actual = pl.read_parquet(tmp_path / "dev.parquet")
    expected = pl.read_parquet(real_trips / "samples/dev.parquet")
    assert actual.sort(pl.all()).equals(expected.sort(pl.all()))
    directory = tmp_path / "tlc"
    geography = read_geography(directory / tlc.ZONE_LOOKUP_PATH, directory / tlc.ZONE_SHAPES_PATH)
    assert geography.zones["east"].to_list() == pytest.approx(
        load_shipped_geography().zones["east"].to_list()
    )
