"""`update --latest`: downloads and learns the TLC's newest months, one at a time."""

import datetime as dt
from collections.abc import Collection
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

from taxi_eta.bundle.format import Bundle
from taxi_eta.bundle.lineage import get_date_ranges, list_learned_tlc_months, parse_tlc_month
from taxi_eta.io.bad_rows import BadRows
from taxi_eta.io.options import ReadOptions
from taxi_eta.system.errors import TaxiEtaError
from taxi_eta.updating.download import (
    TLC_SITE,
    ZONE_LOOKUP_PATH,
    TlcClient,
    get_month_path,
    list_months_after,
)
from taxi_eta.updating.update import UpdateResult, read_input_trips, update_bundle

_MAX_MONTHS = 12


def update_to_latest(
    source: Bundle,
    options: ReadOptions,
    site: str | None,
    skipped_months: Collection[str] = (),
    *,
    force: bool = False,
) -> UpdateResult:
    """Update `source` with each of the newest months at `site`, a URL or directory, that it has not
    learned and that is not in `skipped_months`. A month that fails does not stop the others.
    """
    site, fleet = site or TLC_SITE, options.fleet or "yellow"
    training_end = get_date_ranges(source.manifest)[0].last_day
    probe_months = list_months_after(training_end - dt.timedelta(366))
    probe_paths = [ZONE_LOOKUP_PATH, *(get_month_path(fleet, month) for month in probe_months)]
    client = TlcClient(site, probe_paths)
    known_months = {*list_learned_tlc_months(source.manifest), *skipped_months}
    try:
        paths = _list_new_paths(client, fleet, training_end, known_months)
    except OSError as error:
        return UpdateResult(source, [], [f"cannot get {fleet} trips from {site}: {error}"])

    bundle, errors = source, []
    reports: list[dict[str, object]] = []
    for path in paths:
        with TemporaryDirectory(prefix="taxi-eta-") as directory:
            local_path = Path(directory, Path(path).name)
            try:
                client.download(path, local_path)
                # The TLC's files always have a few bad rows, so those do not affect the status.
                trips = read_input_trips(bundle, [local_path], options, BadRows())
            except (OSError, TaxiEtaError) as error:
                cause = str(error).removeprefix(f"{local_path}: ")
                errors.append(f"cannot get {path} from {site}: {cause}.")
                continue
        result = update_bundle(bundle, trips, force=force)
        bundle, reports, errors = result.bundle, reports + result.reports, errors + result.errors
    return UpdateResult(bundle, reports, errors)


def _list_new_paths(
    client: TlcClient, fleet: str, training_end: dt.date, known_months: Collection[str]
) -> list[str]:
    """Return the site paths of the newest published months that are not known, oldest first."""

    def is_known(path: str) -> bool:
        return parse_tlc_month(Path(path).name) in known_months

    paths = (get_month_path(fleet, month) for month in list_months_after(training_end))
    published = (path for path in paths if is_known(path) or client.get_size(path) is not None)
    newest = list(islice(published, _MAX_MONTHS))
    if not client.has_served and not client.has_any_probe_file():
        raise OSError(f"it has no file like {get_month_path(fleet, training_end)}")
    return [path for path in reversed(newest) if not is_known(path)]
