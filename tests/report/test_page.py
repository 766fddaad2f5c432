"""report.html, in a real browser."""

import json
import os
import shutil

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.support.select import Select

HOSTILE = '<script>document.title = "run"</script><img src=x onerror="document.title = 1">'


@pytest.fixture(scope="module")
def browser():
    chromium, driver = shutil.which("chromium") or shutil.which("google-chrome"), shutil.which("chromedriver")
    if not chromium or not driver:
        pytest.skip("needs chromium and chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    for flag in [
        *flags.split(),
        "disable-component-update",
        "disable-sync",
        "host-resolver-rules=MAP * ~NOTFOUND",
        *["no-sandbox"] * (os.geteuid() == 0),
    ]:
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        yield browser


@pytest.fixture
def opened(browser, hyperloom):
    def opened(folder, width=1280):
        assert hyperloom("report", folder).returncode == 0
        size = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
        browser.get((folder / "report.html").as_uri())
        return browser

    yield opened
    assert browser.get_log("browser") == []


def names(page):
    return page.execute_script("return [...kernels.tBodies[0].rows].map(row => row.cells[0].textContent)")


def sort_by(page, title):
    page.find_element(By.XPATH, f"//th/button[text()='{title}']").click()


def test_the_table_sorts_and_filters(store, opened):
    page = opened(store("a", "zeta", "Alpha", *(f"mid{number}" for number in range(9))))
    assert names(page)[:3] == ["hot_kernel", "zeta", "Alpha"]
    sort_by(page, "Kernel")
    assert names(page)[:2] == ["Alpha", "hot_kernel"]
    sort_by(page, "Kernel")
    assert names(page)[0] == "zeta"
    sort_by(page, "Calls")
    assert [each for each in names(page) if each != "hot_kernel"][:2] == ["mid8", "mid7"]  # 12 before 9.
    page.find_element(By.ID, "filter").send_keys("ALP")
    assert (names(page), page.find_element(By.ID, "count").text) == (["Alpha"], "1 of 12")
    page.find_element(By.ID, "filter").send_keys("\b\b\b")
    Select(page.find_element(By.ID, "outcome")).select_by_visible_text("With a patch")
    assert names(page) == ["hot_kernel"]


def test_names_stay_text_and_a_phone_needs_no_sideways_scrolling(store, opened):
    page = opened(store("a", "<script>", "x" * 2000, "a\u202eb", kept=HOSTILE), width=380)
    assert names(page) == [HOSTILE, "<script>", "x" * 2000, "a\\u202eb"] and page.title == "Hyperloom run a"
    assert len(page.find_elements(By.CSS_SELECTOR, "script, img")) == 1
    assert page.find_element(By.CSS_SELECTOR, ".diff .added").text == f"+{HOSTILE}"
    assert page.execute_script("return document.documentElement.scrollWidth") <= 380


def test_of_five_thousand_kernels_a_page_is_shown_and_any_is_found(store, opened):
    page = opened(store("a", *(f"kernel_{number:04}" for number in range(5000))))
    assert len(names(page)) == 200
    page.find_element(By.ID, "more").click()
    assert len(names(page)) == 400
    sort_by(page, "Calls")
    assert names(page)[0] == "kernel_4999"
    page.find_element(By.ID, "filter").send_keys("kernel_2718")
    assert names(page) == ["kernel_2718"]


def test_analyze_writes_the_same_page(browser, hyperloom, tmp_path):
    event = {"ph": "X", "cat": "kernel", "name": "<script>", "pid": 0, "tid": 7, "ts": 0, "dur": 9}
    (tmp_path / "trace.json").write_text(json.dumps({"traceEvents": [event]}))
    assert hyperloom("analyze", "trace.json", "--html", "trace.json").returncode == 2
    assert hyperloom("analyze", "trace.json", "--html", "page.html").returncode == 0
    browser.get((tmp_path / "page.html").as_uri())
    assert (
        names(browser) == ["<script>"] and "0 of 1 kernel" in browser.find_element(By.TAG_NAME, "header").text
    )
    assert browser.find_element(By.CSS_SELECTOR, "#plan strong").text == "<script>"


def test_regions_are_shown_with_what_their_parts_leave(store, opened):
    folder = store("a")
    run = json.loads((folder / "run.json").read_text())
    lines = {"file": "kernels.py", "first": 3, "last": 9}
    loop = {"name": "loop", "lines": lines, "cycles": 1500, "entries": 1, "remainder": 1500}
    whole = loop | {"name": "kernel", "cycles": 2000, "remainder": 500, "parts": [loop]}
    run["kernels"][0]["diagnosis"] = {
        "function": "hot_kernel",
        "shapes": "",
        "target": run["conditions"]["target"],
        "cycles": {"function": "hot_kernel", "kernel": whole},
    }
    (folder / "run.json").write_text(json.dumps(run))
    regions = opened(folder).find_element(By.CLASS_NAME, "regions")
    assert regions.text.split("\n") == ["kernel", "2,000", "loop", "1,500", "(the rest)", "500"]
    assert regions.find_element(By.XPATH, "span[text()='loop']").get_attribute("title") == "kernels.py:3-9"
