"""Metrics as sentences and tables, for the terminal and the HTML report."""

from collections.abc import Iterator
from typing import NamedTuple

from taxi_eta.evaluation.metrics import Metrics
from taxi_eta.rendering.text_table import format_table
from taxi_eta.scoring.outcomes import format_names

ERROR_DEFINITION = (
    "Error is prediction minus actual. Predictions are medians and a few trips are very slow, so "
    "an accurate bundle has a median error near 0 and a negative mean error."
)


class TextTable(NamedTuple):
    header: list[str]
    rows: list[list[object]]


def format_summary(metrics: Metrics) -> str:
    """Return all that `grade` prints. The first line is the verdict."""
    segment_keys = ("segment", "trips", "mean_duration", "mae", "bias")
    frequency_table = TextTable(
        ["pair's training trips", "trips", "mean duration", "MAE", "mean error"],
        [[segment[key] for key in segment_keys] for segment in metrics["by_pair_frequency"]],
    )
    paragraphs = [
        format_verdict(metrics),
        *iter_notices(metrics),
        format_scope(metrics),
        format_table(*build_model_table(metrics)),
        format_table(*frequency_table),
        ERROR_DEFINITION,
        format_coverage(metrics),
        _format_latency(metrics["latency_ms"]),
    ]
    return "\n\n".join(paragraphs)


def format_verdict(metrics: Metrics) -> str:
    """Return the verdict on the bundle, after any finding on the served log or the other bundle."""
    text = metrics["verdict"]["text"]
    if (served := metrics.get("served")) and served["is_clearly_worse"]:
        days = format_names([day["day"] for day in served["failed_days"]])
        return (
            f"The served predictions are clearly worse than the bundle's{days and f' on {days}'}. "
            "Check that the service uses this bundle, that the log is in seconds, and that it "
            f"pairs each prediction with its trip. {text}"
        )
    if (other := metrics.get("against")) and other["is_clearly_worse"]:
        return f"Bundle {other['bundle_id']} is clearly better: use it, or roll back to it. {text}"
    return f"{text} Nothing to do." if metrics["verdict"]["status"] == "holds" else text


def format_scope(metrics: Metrics) -> str:
    """Return which bundle was graded, and on which trips."""
    text = (
        f"Graded bundle {metrics['bundle_id']} on {metrics['trips']:,} trips of "
        f"{metrics['first_day']} to {metrics['last_day']} in {format_names(metrics['files'])}."
    )
    if dropped_count := metrics["left_out"]:
        text += (
            f" Dropped {dropped_count:,} more that last under 30 s or over 3 h, or are misdated."
        )
    return text


def iter_notices(metrics: Metrics) -> Iterator[str]:
    """Yield a paragraph for each comparison, and for each caveat on the graded dates."""
    if served := metrics.get("served"):
        if served["failed_days"]:
            yield _format_failed_days(served["failed_days"], len(metrics["by_day"]))
        # Failed days widen the interval, which would then seem to contradict the verdict.
        if served["low"] > 0 or not served["failed_days"]:
            yield _format_comparison(metrics, served, "this bundle")
    if other := metrics.get("against"):
        yield _format_comparison(metrics, other, f"bundle {other['bundle_id']}")
    if metrics["unknown_dates"]:
        yield metrics["unknown_dates"]
    if metrics["overlaps"]:
        yield _format_overlaps(metrics["overlaps"], "the bundle")
    if other and other["overlaps"]:
        yield _format_overlaps(other["overlaps"], "the other bundle")


def format_coverage(metrics: Metrics) -> str:
    return (
        f"The bundle's p10 to p90 covers {metrics['coverage']:.1%} of trips, "
        f"at a mean width of {metrics['interval_width']:.0f} s."
    )


def build_model_table(metrics: Metrics) -> TextTable:
    keys = ("name", "mae", "mae_standard_error", "bias", "bias_standard_error")
    rows = [[model[key] for key in keys] for model in metrics["models"]]
    return TextTable(["seconds", "MAE", "s.e.", "mean error", "s.e."], rows)


def _format_comparison(metrics: Metrics, comparison: Metrics, reference_name: str) -> str:
    subject = "The served log" if metrics["served_column"] else "This bundle"
    low, high, difference = comparison["low"], comparison["high"], comparison["difference"]
    if low <= 0 <= high:
        relation = "is not significantly different from"
    else:
        relation = f"is {abs(difference):,.2f} s {'worse' if difference > 0 else 'better'} than"
    caveat = "" if comparison["resampled"] == "day" else ", for this one day only"
    return (
        f"{subject} {relation} {reference_name}: "
        f"MAE {metrics['models'][0]['mae']:,.1f} s against {comparison['mae']:,.1f} s. "
        f"The difference has a 95% confidence interval of {low:+,.2f} to {high:+,.2f} s{caveat}."
    )


def _format_failed_days(failed_days: list[Metrics], day_count: int) -> str:
    worst = max(failed_days, key=lambda day: day["served_mae"] - day["bundle_mae"])
    return (
        f"The served log fails the daily check on {len(failed_days)} of {day_count} days. On "
        f"{worst['day']} its MAE is {worst['served_mae']:,.1f} s, against the bundle's "
        f"{worst['bundle_mae']:,.1f} s."
    )


def _format_overlaps(overlaps: list[Metrics], bundle_name: str) -> str:
    counts = "; ".join(
        f"{overlap['trips']:,} lie inside {bundle_name}'s {overlap['kind']} window "
        f"({overlap['first_day']} to {overlap['last_day']})"
        for overlap in overlaps
    )
    return (
        f"Of these trips, {counts}. It may have been fitted on them, so its MAE is optimistic. "
        "Grade later trips for an unbiased result."
    )


def _format_latency(latency_ms: Metrics) -> str:
    limit = f"; the challenge's limit is {latency_ms['limit']} ms" if "limit" in latency_ms else ""
    return (
        f"One request takes {latency_ms['median']:.2f} ms at the median and "
        f"{latency_ms['slowest']:.2f} ms at the slowest{limit}."
    )
