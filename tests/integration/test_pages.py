"""Pages in a real browser, the notebook in a real kernel, and a table in a real planner."""

import json
import shutil
import sys
from itertools import pairwise, permutations

import pytest

from helpers import ROOT, TAXI_ETA_COMMAND, make_tlc_trips, run_successfully, write_parquet

pytestmark = pytest.mark.integration


def test_report_fits_viewport_and_makes_no_requests(scorer, tmp_path):
    from playwright.sync_api import sync_playwright

    report = tmp_path / "report.html"
    run_successfully(
        TAXI_ETA_COMMAND,
        "grade",
        write_parquet(make_tlc_trips(), tmp_path / "t.parquet"),
        "--report",
        report,
    )
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        events = []
        page.on("request", lambda request: events.append(request.url))
        page.on("console", lambda message: events.append(message.text))
        page.goto(report.as_uri())
        curves = scorer.bundle.manifest["validation"]["curves"]
        assert page.locator("svg").count() == 7 + len(curves)
        assert page.locator("h1 + p").inner_text().startswith("The bundle's median error is")
        assert page.locator("path.zone").count() == 263
        for width in (1280, 360):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert events == [report.as_uri()]


def test_map_shows_tooltip_on_hover_and_tap(tmp_path):
    from playwright.sync_api import sync_playwright

    path = tmp_path / "map.html"
    run_successfully(TAXI_ETA_COMMAND, "map", "times square", "--out", path)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for width, action in ((1280, "hover"), (360, "tap")):
            page = browser.new_page(viewport={"width": width, "height": 800}, has_touch=True)
            events = []
            page.on("request", lambda request, events=events: events.append(request.url))
            page.goto(path.as_uri())
            assert page.locator("svg text:visible").count() == 0
            getattr(page.locator(".zone", has_text="JFK"), action)()
            assert page.locator("svg text:visible").text_content().startswith("JFK Airport: ")
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            assert events == [path.as_uri()]


def test_or_tools_solves_tour_from_planner_table(tmp_path):
    path = tmp_path / "table.json"
    options = "--stops", ROOT / "examples/stops.csv", "--at", "2027-01-08 08:00"
    run_successfully(TAXI_ETA_COMMAND, "matrix", path, *options)
    *names, total = run_successfully(
        [sys.executable, ROOT / "examples/tour.py"], path
    ).stdout.splitlines()
    table = json.loads(path.read_bytes())
    tour = [[stop["name"] for stop in table["sources"]].index(name) for name in names]

    def sum_durations(order):
        return sum(table["durations"][a][b] for a, b in pairwise([0, *order, 0]))

    assert sorted(tour) == list(range(8))
    assert f"{sum_durations(tour[1:]) / 60:.1f} min" in total
    assert sum_durations(tour[1:]) <= 1.05 * min(map(sum_durations, permutations(range(1, 8))))


def test_notebook_runs_and_outputs_figures():
    import nbclient
    import nbformat

    notebook = nbclient.execute(nbformat.read(ROOT / "examples/demo.ipynb", as_version=4))
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert sum("image/png" in output.get("data", {}) for output in outputs) == 4
