"""Renders metrics as one self-contained HTML page. All text goes through `escape`."""

import math
from collections.abc import Iterable, Iterator, Sequence
from html import escape

from taxi_eta.domain.zones import Zones
from taxi_eta.evaluation import summary
from taxi_eta.evaluation.accumulators import DENSITY_BIN_COUNT, DENSITY_BIN_MINUTES
from taxi_eta.evaluation.metrics import Metrics
from taxi_eta.rendering import charts
from taxi_eta.rendering.text_table import format_cell

TITLE = "taxi-eta: graded trips"  # also identifies an earlier report, which may be replaced

_MIN_MAP_TRIPS = 3
_NOMINAL_COVERAGE_PERCENT = 80
# A key of the metrics, the chart's title, and its x label.
_SEGMENT_CHARTS = (
    ("by_hour", "Error by hour", "hour of pickup"),
    ("by_day", "Error by day", "day"),
    ("by_trip_minutes", "Error by trip duration", "actual minutes"),
    ("by_pair_frequency", "Error by pair frequency", "training trips on the pair"),
)


def render_report(metrics: Metrics, zones: Zones) -> str:
    verdict_class = "" if metrics["calls_for_action"] else metrics["verdict"]["status"]
    notices = (f'<p class="notice">{escape(text)}</p>' for text in summary.iter_notices(metrics))
    body = f"""<h1>How well taxi-eta predicts these trips</h1>
<p class="notice verdict {verdict_class}">{escape(summary.format_verdict(metrics))}</p>
{"".join(notices)}
<p>{escape(summary.format_scope(metrics))} {escape(_format_provenance(metrics))}</p>
<div class="tiles">{_render_tiles(metrics)}</div>
<main>{"".join(_iter_sections(metrics, zones))}</main>
<footer><p>{escape(summary.ERROR_DEFINITION)}
Zone shapes: NYC Taxi &amp; Limousine Commission.</p></footer>"""
    return charts.render_page(TITLE, body)


def _format_provenance(metrics: Metrics) -> str:
    training, updates = metrics["training"], metrics["updates"]
    text = (
        f"The bundle was trained with the {metrics['recipe']} recipe on "
        f"{training['rows']:,} trips of {training['first_day']} to {training['last_day']}"
    )
    if updates:
        trip_count = sum(update["rows"] for update in updates)
        last_day = max(update["last_day"] for update in updates)
        text += f", and updated with {trip_count:,} trips up to {last_day}"
    return f"{text}."


def _render_tiles(metrics: Metrics) -> str:
    mae = {model["name"]: model["mae"] for model in metrics["models"]}
    median_error = math.expm1(metrics["verdict"]["median_log_error"])
    tiles = {
        "mean absolute error (MAE)": f"{metrics['models'][0]['mae']:,.1f} s",
        "MAE of the pair median": f"{mae['pair median']:.1f} s",
        "MAE of the city median": f"{mae['city median']:.1f} s",
        "median error of the bundle": f"{median_error:+z.1%}",
        "inside p10 to p90": f"{metrics['coverage']:.1%}",
    }
    return "".join(f"<div><b>{value}</b>{label}</div>" for label, value in tiles.items())


def _iter_sections(metrics: Metrics, zones: Zones) -> Iterator[str]:
    yield _render_zone_errors(metrics, zones)
    yield _render_worst_routes(metrics)
    model_table = _render_table(*summary.build_model_table(metrics))
    yield _render_section("Models and baselines", "", model_table)
    if metrics["is_challenge_data"]:
        yield _render_challenge_limits(metrics)
    if metrics["error_correlation"]:
        yield _render_correlations(metrics["error_correlation"])
    for key, title, x_label in _SEGMENT_CHARTS:
        labels, mae, mean_error = _to_columns(metrics[key], "segment", "mae", "bias")
        labels = (
            [date[len("YYYY-") :] for date in labels] if key == "by_day" else [*map(str, labels)]
        )
        chart = charts.render_bar_chart(labels, mae, mean_error, x_label)
        yield _render_section(title, "Bars are MAE and the line is mean error, in seconds.", chart)
    yield _render_density(metrics)
    yield _render_coverage(metrics)
    for name, values in metrics["learning_curves"].items():
        x_label = "round" if name in ("lightgbm", "xgboost") else "epoch"
        yield _render_section(
            f"Learning curve: {name}",
            "MAE in seconds on the training window's held-out days.",
            charts.render_line_chart(values, x_label),
        )


def _render_zone_errors(metrics: Metrics, zones: Zones) -> str:
    mae_by_zone = {
        zone["segment"]: zone["mae"]
        for zone in metrics["by_pickup_zone"]
        if zone["trips"] >= _MIN_MAP_TRIPS
    }
    return _render_section(
        "Error by pickup zone",
        f"MAE in seconds. Gray zones have fewer than {_MIN_MAP_TRIPS} trips.",
        charts.render_zone_map(zones, mae_by_zone, "MAE by pickup zone"),
    )


def _render_worst_routes(metrics: Metrics) -> str:
    rows = (
        [route["segment"], *(round(route[key]) for key in ("trips", "mae", "bias", "excess_error"))]
        for route in metrics["worst_routes"]
    )
    return _render_section(
        "Worst routes",
        "Ranked by excess error: the route's trips times the amount by which its MAE exceeds the "
        "overall MAE. Errors are in seconds.",
        _render_table(["route", "trips", "MAE", "mean error", "excess"], rows),
    )


def _render_challenge_limits(metrics: Metrics) -> str:
    latency = metrics["latency_ms"]
    rows = [
        ["Slowest request", f"{latency['limit']} ms", f"{latency['slowest']:.2f} ms"],
        ["Scoring these trips", "30 min (likely)", f"{metrics['batch_seconds']:.2f} s"],
        ["Size", "image 2,500 MB", f"bundle {metrics['bundle_megabytes']:.1f} MB"],
    ]
    table = _render_table(["the challenge", "limit", "measured"], rows)
    return _render_section("The challenge's limits", "", table)


def _render_correlations(correlations: dict[str, dict[str, float | None]]) -> str:
    rows = (
        [name, *("" if value is None else f"{value:.3f}" for value in row.values())]
        for name, row in correlations.items()
    )
    table = _render_table(["errors", *correlations], rows)
    return _render_section("Correlation of the models' errors", "", table)


def _render_density(metrics: Metrics) -> str:
    counts = metrics["predicted_against_actual"]
    return _render_section(
        "Predicted against actual",
        "The vertical axis is predicted minutes. Darker cells hold more trips, and the last row "
        "and column include all longer trips.",
        charts.render_density_chart(
            counts, DENSITY_BIN_COUNT, DENSITY_BIN_MINUTES, "actual minutes"
        ),
    )


def _render_coverage(metrics: Metrics) -> str:
    hours, coverages = _to_columns(metrics["by_hour"], "segment", "coverage")
    chart = charts.render_bar_chart(
        [str(hour) for hour in hours],
        [100 * coverage for coverage in coverages],
        [_NOMINAL_COVERAGE_PERCENT] * len(hours),
        "hour of pickup",
    )
    caption = (
        f"{summary.format_coverage(metrics)} The line is the nominal {_NOMINAL_COVERAGE_PERCENT}%."
    )
    return _render_section("Interval coverage", caption, chart)


def _to_columns(rows: list[Metrics], *keys: str) -> list[list]:
    return [[row[key] for row in rows] for key in keys]


def _render_section(title: str, caption: str, body_html: str) -> str:
    return f"<section><h2>{escape(title)}</h2><p>{escape(caption)}</p>{body_html}</section>"


def _render_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    body = "".join(_render_row("td", cells) for cells in rows)
    return f'<div class="scroll"><table>{_render_row("th", header)}{body}</table></div>'


def _render_row(tag: str, cells: Sequence[object]) -> str:
    content = "".join(f"<{tag}>{escape(format_cell(cell))}</{tag}>" for cell in cells)
    return f"<tr>{content}</tr>"
