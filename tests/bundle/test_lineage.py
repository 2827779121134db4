import datetime as dt

import pytest

from taxi_eta.bundle.lineage import get_date_warnings


def make_manifest(first="2016-07-01", last="2023-12-17", *, excludes_pandemic=True, updates=()):
    return {
        "training": {"first_day": first, "last_day": last},
        "recipe": {"data": {"leave_out_pandemic": excludes_pandemic}},
        "updates": [
            {"first_day": a, "last_day": b, "fleets": {"yellow": 1_000}} for a, b in updates
        ],
    }


def format_warnings(manifest, *days, fleet=None):
    return " ".join(get_date_warnings(manifest, [*map(dt.date.fromisoformat, days)], fleet))


def test_trained_and_recent_days_get_no_warning():
    assert (
        format_warnings(make_manifest(), "2016-07-01", "2020-03-09", "2021-06-01", "2024-12-16")
        == ""
    )
    assert format_warnings(make_manifest()) == ""


@pytest.mark.parametrize(
    ("day", "phrase"),
    [
        ("2016-06-30", "before its first trip (2016-07-01)"),
        ("2020-03-10", "in the pandemic"),
        ("2021-05-31", "in the pandemic"),
        ("2024-12-17", "12 months past the bundle's last trip (2023-12-17)"),
    ],
)
def test_single_untrained_day_causes_warning(day, phrase):
    (warning,) = get_date_warnings(
        make_manifest(), [dt.date(2019, 1, 1), dt.date.fromisoformat(day)]
    )
    assert phrase in warning


@pytest.mark.parametrize(
    ("manifest", "includes_pandemic"),
    [
        (make_manifest(excludes_pandemic=False), True),
        (make_manifest("2020-03-01", "2020-06-30"), True),  # training had no other trips
        (make_manifest(updates=[("2020-04-01", "2020-04-30")]), True),
        (make_manifest(last="2019-12-31", excludes_pandemic=False), False),
    ],
)
def test_pandemic_warning_depends_on_learned_ranges(manifest, includes_pandemic):
    assert ("pandemic" not in format_warnings(manifest, "2020-04-15")) == includes_pandemic


def test_update_clears_staleness_only_for_its_fleet():
    assert "update --latest --out" in format_warnings(make_manifest(), "2025-06-01")
    updated = make_manifest(updates=[("2024-06-01", "2024-06-30")])
    assert (
        format_warnings(updated, "2025-06-01")
        == format_warnings(updated, "2025-06-01", fleet="yellow")
        == ""
    )
    assert "(2023-12-17)" in format_warnings(updated, "2025-06-01", fleet="green")
    assert "--latest --fleet green" in format_warnings(updated, "2025-06-01", fleet="green")


def test_shipped_bundle_warns_about_pandemic(scorer):
    assert "pandemic" in format_warnings(scorer.bundle.manifest, "2020-04-15")
