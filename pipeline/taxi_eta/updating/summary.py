"""Formats the JSON report of `update` as text."""

from collections.abc import Iterator, Mapping
from typing import Any

from taxi_eta.domain.areas import REGIONS
from taxi_eta.rendering.text_table import format_percent_change, format_table
from taxi_eta.scoring.outcomes import format_names

_MIN_LISTED_LOG_CHANGE = 0.01  # relative to the enclosing group's change
_EXCLUSION_REASONS = {
    "bad": "are bad rows",
    "dropped": "last under 30 s or over 3 h, or lie outside the month of their TLC file",
    "repeated": "are repeats",
    "out_of_date": "predate what the bundle has already learned",
    "on_occasions": "fall on holidays or in the Christmas weeks, which are not representative",
    "cut_off": "are too near a limit on duration or distance by which the trips seem filtered",
    "not_sampled": "are left out by the random sample that bounds the bundle's size",
}


def format_summary(report: Mapping[str, Any]) -> str:
    paragraphs = [_format_update(update) for update in report["updates"]]
    source_id, output_directory = report["source_id"], report["out"]
    if not paragraphs and not report["errors"]:
        paragraphs.append(f"Nothing new: no further month is published for bundle {source_id}.")
    if months := report["rolled_back_months"]:
        paragraphs.append(
            f"Skipped because a rollback undid them: {', '.join(months)}. "
            "To learn them again, add --force."
        )
    if not report["written"]:
        return "\n\n".join([*paragraphs, f"Nothing was written to {output_directory}."])
    ending = f"Bundle {report['bundle_id']} is in {output_directory}."
    if archived := report["kept"]:
        ending += f" The one that it replaced is kept in {archived['folder']}."
    if archived and archived["id"] != source_id:
        ending += " This update did not start from the replaced bundle; to do so, omit --artifacts."
    return "\n\n".join([*paragraphs, ending])


def _format_update(report: Mapping[str, Any]) -> str:
    counts = report["trips"]
    input_description = f"{counts['given']:,} rows in {format_names(report['files'])}"
    if report["outcome"] == "refused":
        return f"Refused to learn from {input_description}."
    lines = [f"Learned nothing from {input_description}."]
    if report["outcome"] == "updated":
        days = f"{report['first_day']} to {report['last_day']}"
        lines = [f"Learned from {counts['learned']:,} of {input_description}, {days}."]
    lines += [
        f"  {counts[key]:,} {text}." for key, text in _EXCLUSION_REASONS.items() if counts[key]
    ]
    if report["refusal"]:
        lines.append(f"The update was forced, although {report['refusal']}.")
    paragraphs = ["\n".join(lines)]
    for fleet, changes in report.get("moves", {}).items():
        header = [f"these {fleet} trips", "share", "change in prediction"]
        paragraphs += [
            format_table(header, _iter_change_rows(changes)),
            "Each change is against the previous bundle's forecast, not against earlier traffic.\n"
            f"Width of the intervals: {format_percent_change(changes['interval_width'])}. "
            "Locations, hours and fleets that the trips do not cover are unchanged.",
        ]
    if holdout := report["held_out"]:
        header, rows = ["held out", "MAE, seconds", "median error", "inside p10 to p90"], []
        for name in ("before", "after"):
            score = holdout[name]
            median_error = format_percent_change(score["median_log_error"])
            rows.append([name, score["mae"], median_error, f"{score['coverage']:.1%}"])
        paragraphs += [
            f"Validation on the {holdout['n_trips']:,} trips from {holdout['first_day']} on, "
            "after learning only from the earlier days:",
            format_table(header, rows),
        ]
    return "\n\n".join(paragraphs)


def _iter_change_rows(changes: Mapping[str, Any]) -> Iterator[list[str]]:
    """Yield a table row for all trips, for each region, and for each group that stands out."""

    def format_row(name: str, group: Mapping[str, float]) -> list[str]:
        return [name, f"{group['share']:.1%}", format_percent_change(group["change"])]

    def select_distinct(groups: Mapping[str, Any], parent: Mapping[str, Any]) -> dict[str, Any]:
        return {
            name: group
            for name, group in groups.items()
            if abs(group["change"] - parent["change"]) >= _MIN_LISTED_LOG_CHANGE
        }

    yield format_row("All", {"share": 1, "change": changes["change"]})
    for region, group in changes["regions"].items():
        yield format_row(region, group)
        areas = select_distinct(changes["areas"], group)
        yield from (
            format_row(f"  {name}", areas[name]) for name in REGIONS[region] if name in areas
        )
    for name, group in select_distinct(changes["parts"], changes).items():
        yield format_row(name.capitalize(), group)
    for name, group in select_distinct(changes["passenger_counts"], changes).items():
        yield format_row("Flex Fare" if name == "blank" else "Metered fare", group)
