"""Regenerates map.png from the shipped bundle, with Playwright and Chromium: python docs/map.py"""

import io
import shutil
from pathlib import Path

from PIL import Image
from playwright.sync_api import sync_playwright

from taxi_eta import travel_map

with sync_playwright() as playwright:
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
    page = browser.new_page(viewport={"width": 700, "height": 900}, device_scale_factor=1.5)
    hospitals = ["Bellevue Hospital", "Kings County Hospital"]
    page.set_content(travel_map(hospitals, "2024-03-13 08:00", direction="to").html())
    page.locator(".zone", has_text="JFK").hover()
    screenshot = Image.open(io.BytesIO(page.screenshot(full_page=True)))
screenshot.convert("RGB").quantize(128).save(Path(__file__).with_name("map.png"), optimize=True)
