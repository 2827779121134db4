"""Self-contained HTML pages and their inline SVG charts. page.css sets the colors and fonts."""

import json
import math
from collections.abc import Mapping, Sequence
from html import escape
from itertools import pairwise
from pathlib import Path

import numpy as np

from taxi_eta.domain.points import Point
from taxi_eta.domain.zones import Zones

OUTLINES_FILE = Path(__file__).with_name("outlines.json")  # written by tests/rendering/outlines.py
N_SHADES = 7  # the .shade-N classes of page.css

# Lengths are SVG user units.
_WIDTH, _HEIGHT = 440, 250
_LEFT, _RIGHT, _TOP, _BOTTOM = 44, 428, 12, 208
_LABEL_BASELINE = _BOTTOM + 16
_CHARACTER_WIDTH, _LABEL_GAP = 7, 10
_MAX_BAR_WIDTH = 56
# Longitude and latitude of the top left corner, and units per degree: the city is 1,000 by 1,000.
_MAP_ORIGIN, _MAP_SCALE = (-74.265, 40.925), (1743, -2300)


def render_page_header(title: str) -> str:
    """Return the start of a page, which also identifies it as an earlier output."""
    return f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{escape(title)}</title>"""


def render_page(title: str, body: str) -> str:
    """Return an HTML document with the style sheet inlined. `body` is markup."""
    style = Path(__file__).with_name("page.css").read_text(encoding="utf-8")
    return (
        f"{render_page_header(title)}<style>{style}</style></head><body>\n{body}\n</body></html>\n"
    )


class _Axes:
    """A chart with `x_count` evenly spaced x positions, and a y axis that spans `y_values`."""

    def __init__(self, x_count: int, y_values: Sequence[float], x_label: str) -> None:
        ticks = _compute_ticks(min(y_values), max(y_values))
        self._y_min, self._y_max, self._x_label = ticks[0], ticks[-1], x_label
        self.x_step = (_RIGHT - _LEFT) / x_count
        self.elements = [_render_text((_LEFT + _RIGHT) / 2, _HEIGHT - 6, x_label)]
        for tick in ticks:
            y = self.scale_y(tick)
            self.elements.append(f'<path class="grid" d="M{_LEFT} {y:.1f}H{_RIGHT}"/>')
            self.elements.append(_render_text(_LEFT - 6, y + 4, f"{tick:g}", "end"))

    def scale_x(self, index: float) -> float:
        return _LEFT + (index + 0.5) * self.x_step

    def scale_y(self, value: float) -> float:
        return _BOTTOM - (value - self._y_min) / (self._y_max - self._y_min) * (_BOTTOM - _TOP)

    def add_tick_labels(self, labels: Sequence[str]) -> None:
        """Label the x positions, skipping as many as would overlap."""
        label_width = _CHARACTER_WIDTH * max(map(len, labels)) + _LABEL_GAP
        for index in range(0, len(labels), math.ceil(label_width / self.x_step)):
            self.elements.append(_render_text(self.scale_x(index), _LABEL_BASELINE, labels[index]))

    def add_line(self, values: Sequence[float], css_class: str) -> None:
        points = (f"{self.scale_x(i):.1f},{self.scale_y(y):.1f}" for i, y in enumerate(values))
        self.elements.append(f'<polyline class="{css_class}" points="{" ".join(points)}"/>')

    def render_svg(self) -> str:
        return _render_svg(f"0 0 {_WIDTH} {_HEIGHT}", self._x_label, self.elements)


def render_bar_chart(
    labels: Sequence[str], heights: Sequence[float], line: Sequence[float], x_label: str
) -> str:
    """Return an SVG of bars from zero, with `line` drawn over them on the same scale."""
    axes = _Axes(len(labels), [0, *heights, *line], x_label)
    width = min(0.76 * axes.x_step, _MAX_BAR_WIDTH)
    for index, (label, height) in enumerate(zip(labels, heights, strict=True)):
        top = axes.scale_y(height)
        axes.elements.append(
            f'<rect class="bar" x="{axes.scale_x(index) - width / 2:.1f}" y="{top:.1f}" '
            f'width="{width:.1f}" height="{axes.scale_y(0) - top:.1f}">'
            f"<title>{escape(label)}: {height:.1f}</title></rect>"
        )
    axes.add_line(line, "accent")
    axes.add_tick_labels(labels)
    return axes.render_svg()


def render_line_chart(values: Sequence[float], x_label: str) -> str:
    """Return an SVG of `values` at x = 1, 2, 3 and so on."""
    axes = _Axes(len(values), values, x_label)
    axes.add_line(values, "main")
    axes.add_tick_labels([str(x) for x in range(1, len(values) + 1)])
    return axes.render_svg()


def render_density_chart(
    counts: Sequence[Sequence[int]], bin_count: int, bin_width: int, x_label: str
) -> str:
    """Return an SVG of a square 2D histogram, shaded on a log scale, with its diagonal.

    `counts` holds (row, column, count) for each bin that is not empty.
    """
    axes = _Axes(bin_count, [0, bin_count * bin_width], x_label)
    max_count = max(count for *_, count in counts)
    height = axes.scale_y(0) - axes.scale_y(bin_width)
    for row, column, count in counts:
        x, y = axes.scale_x(column - 0.5), axes.scale_y((row + 1) * bin_width)
        axes.elements.append(
            f'<rect class="cell" x="{x:.1f}" y="{y:.1f}" '
            f'width="{axes.x_step:.1f}" height="{height:.1f}" '
            f'opacity="{math.log1p(count) / math.log1p(max_count):.2f}"/>'
        )
    top = axes.scale_y(bin_count * bin_width)
    axes.elements.append(f'<path class="accent" d="M{_LEFT} {_BOTTOM}L{_RIGHT} {top:.1f}"/>')
    for edge in range(0, bin_count + 1, 10):
        x = axes.scale_x(edge - 0.5)
        axes.elements.append(_render_text(x, _LABEL_BASELINE, str(edge * bin_width)))
    return axes.render_svg()


def load_zone_outlines() -> dict[int, list]:
    """Return the coordinates of a GeoJSON MultiPolygon for each zone that has a shape."""
    return {int(zone): shape for zone, shape in json.loads(OUTLINES_FILE.read_bytes()).items()}


def render_zone_map(
    zones: Zones,
    values: Mapping[int, float],
    title: str,
    unit: str = "s",
    edges: np.ndarray | None = None,
    markers: Sequence[int | Point] = (),
    notes: Mapping[int, str] | None = None,
) -> str:
    """Return a choropleth of `values` by zone id, with its legend. Other zones are gray.

    Args:
        zones: The source of the zones' names.
        values: The value of each zone, in `unit`.
        title: The accessible name of the figure.
        unit: The text after each value.
        edges: The N_SHADES - 1 whole numbers between the colors. By default, quantiles.
        markers: Zone ids or (latitude, longitude) to mark with a dot.
        notes: A second line for the tooltips of some zones.
    """
    if edges is None:
        edges = np.quantile(list(values.values()) or [0], np.arange(1, N_SHADES) / N_SHADES).round()
    elements = []
    pins = [_project_to_map(marker[::-1]) for marker in markers if isinstance(marker, tuple)]
    for zone, polygons in load_zone_outlines().items():
        rings = [_project_to_map(ring) for polygon in polygons for ring in polygon]
        path = "".join("M" + " ".join(f"{x:.1f},{y:.1f}" for x, y in ring) + "Z" for ring in rings)
        shade, tooltip = "", escape(zones.get_name(zone))
        if (value := values.get(zone)) is not None:
            shade = f"shade-{edges.searchsorted(round(value), 'right')}"
            tooltip += f": {value:.0f} {unit}"
        note = escape(notes.get(zone, "")) if notes else ""
        if zone in markers:
            pins.append(max(rings, key=len).mean(axis=0))
        elements += [
            f'<path class="zone {shade}" tabindex="-1" d="{path}">',
            f"<title>{f'{tooltip} {note}'.rstrip()}</title></path>",
            # page.css shows this text while the zone is hovered or focused.
            f'<text y="-12">{tooltip}<tspan x="0" dy="1.3em">{note}</tspan></text>',
        ]
    elements += [f'<circle class="pin" cx="{x:.1f}" cy="{y:.1f}" r="9"/>' for x, y in pins]
    legend = _render_legend(edges, unit) if values else ""
    return f"<figure><ol>{legend}</ol>{_render_svg('0 -40 1000 1040', title, elements)}</figure>"


def _render_legend(edges: np.ndarray, unit: str) -> str:
    bounds = [f"{edge:.0f}" for edge in edges]
    bands = [f"&lt;{bounds[0]}", *map("&ndash;".join, pairwise(bounds)), f"{bounds[-1]}+ {unit}"]
    return "".join(f'<li class="shade-{index}">{band}</li>' for index, band in enumerate(bands))


def _compute_ticks(low: float, high: float) -> list[float]:
    """Return about five round tick values that cover `low` to `high`."""
    min_step = (high - low or 1) / 5
    magnitude = 10 ** math.floor(math.log10(min_step))
    step = next(magnitude * factor for factor in (1, 2, 5, 10) if magnitude * factor >= min_step)
    first = math.floor(low / step)
    last = max(math.ceil(high / step), first + 1)
    return [multiple * step for multiple in range(first, last + 1)]


def _project_to_map(longitude_latitude: Sequence) -> np.ndarray:
    """Convert [..., (longitude, latitude)] to the map's [..., (x, y)]."""
    return np.subtract(longitude_latitude, _MAP_ORIGIN) * _MAP_SCALE


def _render_text(x: float, y: float, text: str, anchor: str = "middle") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escape(text)}</text>'


def _render_svg(view_box: str, title: str, elements: list[str]) -> str:
    content = "".join(elements)
    return f'<svg viewBox="{view_box}" role="img" aria-label="{escape(title)}">{content}</svg>'
