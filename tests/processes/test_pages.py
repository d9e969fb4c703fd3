"""The HTML report and the dashboard, in a real browser."""

import csv
import json
import os
import shutil
import signal
import urllib.error
import urllib.request

import pytest
from helpers import (
    FAST_RUN_FLAGS,
    FAULTY_MODULE_PATH,
    SINGLE_ROUND_FLAGS,
    find_free_port,
    make_frame,
    wait_until,
)
from playwright.sync_api import expect, sync_playwright

import distopt

MARKUP_NAME = "=</script><img src=x onerror=alert(1)><a href='//x'>&amp;"
LONG_COLUMN_NAMES = {
    "a": f"{MARKUP_NAME} {'spend_' * 12}march",
    "b": f"{MARKUP_NAME} {'spend_' * 12}april",
}
PHONE_OPTIONS = {"viewport": {"width": 390, "height": 800}, "has_touch": True, "is_mobile": True}
TIMEOUT_MS = 60_000
A4_WIDTH_PIXELS = 703  # between the margins
GET_PLOT_WIDTHS_JS = """() => [...document.querySelectorAll(".plot")].map(
    (plot) => [plot.querySelector("svg")?.clientWidth, plot.clientWidth])"""
GET_AXIS_RANGES_JS = """(plot) => [plot.layout.xaxis, plot.layout.yaxis].map(
    (axis) => [axis.autorange, axis.range])"""
GET_POINT_COUNT_JS = "(plot) => plot.data[0].x.length"


@pytest.fixture(scope="module")
def browser():
    chromium_path = shutil.which("chromium") or shutil.which("google-chrome")
    if chromium_path is None:
        pytest.skip("needs Chromium on PATH")
    expect.set_options(timeout=TIMEOUT_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium_path, args=["--disable-quic"])


@pytest.fixture
def open_page(browser):
    """Return a function that opens a URL in a new page.

    The test fails on a JavaScript error, a dialog or a Content Security Policy violation.
    """
    pages = []
    errors = []

    def record_policy_violation(message):
        if "Security Policy" in message.text:
            errors.append(message)

    def open_page(url, **page_options):
        page = browser.new_page(permissions=["clipboard-read"], **page_options)
        page.on("pageerror", lambda error: errors.append(error))
        page.on("dialog", lambda dialog: errors.append(dialog))
        page.on("console", record_policy_violation)
        page.set_default_timeout(TIMEOUT_MS)
        page.requested_urls = []
        page.on("request", lambda request: page.requested_urls.append(request.url))
        page.goto(url)
        pages.append(page)
        return page

    yield open_page
    for page in pages:
        page.close()
    assert errors == []


def get_card(page, title):
    return page.get_by_role("region", name=title, exact=True)


def copy_first_snippet(page, card):
    card.get_by_role("button", name="Copy").first.click()
    return page.evaluate("navigator.clipboard.readText()")


def wait_for_url(dashboard):
    return wait_until(dashboard.out).strip()


def test_standalone_report_works_offline_on_desktop_phone_and_print(cluster, open_page, tmp_path):
    make_frame().rename(columns=LONG_COLUMN_NAMES).to_parquet(tmp_path / "t.parquet")
    flags = "--target", "y", "--name", MARKUP_NAME, "--trials", 25, "--workers", 1
    report = cluster.run_json("run", "t.parquet", *flags, *FAST_RUN_FLAGS)
    terminal_text = " ".join(cluster.run("report", "--html", "report.html").out().split())
    page = open_page((tmp_path / "report.html").as_uri())

    expect(page).to_have_title(f"{MARKUP_NAME} · distopt")
    result_lines = get_card(page, "Result").locator("dd").all_inner_texts()[:4]
    assert all(line in terminal_text for line in [page.locator("h1").inner_text(), *result_lines])
    assert (
        copy_first_snippet(page, get_card(page, "Train it with plain LightGBM")) == report["code"]
    )
    names = get_card(page, "Feature importance").locator("td:first-child").all_inner_texts()
    assert sorted(names) == sorted([*LONG_COLUMN_NAMES.values(), "c", "colour"])

    trial_table = get_card(page, "All trials")
    best = report["best"]
    trial_table.get_by_role("button", expanded=False).first.click()
    expect(trial_table.get_by_role("button", expanded=True)).to_have_text(str(best["trial"]))
    copied_params = json.loads(copy_first_snippet(page, trial_table))
    assert copied_params.pop("num_iterations") == best["num_boost_round"]
    assert copied_params.items() <= best["params"].items()
    assert len(copied_params) > 10
    rows = list(csv.DictReader(cluster.run("trials", "--csv").out().splitlines()))
    assert len(rows) == 25
    assert float(rows[best["trial"] - 1]["score"]) == best["score"]

    page.evaluate(
        f"addEventListener('beforeprint', () => window.printedWidths = ({GET_PLOT_WIDTHS_JS})())"
    )
    page.pdf(format="A4")
    widths = page.evaluate("printedWidths")
    assert len(widths) == 8
    for svg_width, container_width in widths:
        assert svg_width == container_width < A4_WIDTH_PIXELS
    assert page.locator("img, main a").count() == 0
    assert len(page.requested_urls) == 1

    phone_page = open_page(page.url, **PHONE_OPTIONS)
    plot = get_card(phone_page, "Scores over time").locator(".plot")
    plot.scroll_into_view_if_needed()
    expect(plot.locator(".point").first).to_be_visible()
    box = plot.locator(".nsewdrag").first.bounding_box()
    initial_scroll_y = phone_page.evaluate("scrollY")
    cdp_session = phone_page.context.new_cdp_session(phone_page)
    for step, event_type in enumerate(["touchStart", *["touchMove"] * 6]):
        point = {"x": 200, "y": box["y"] + box["height"] / 2 - 15 * step}
        cdp_session.send("Input.dispatchTouchEvent", {"type": event_type, "touchPoints": [point]})
    phone_page.wait_for_function(f"scrollY > {initial_scroll_y}")
    assert phone_page.evaluate("document.documentElement.scrollWidth") == 390


def test_notebook_summary_escapes_markup(cluster_address, open_page):
    frame = make_frame().rename(columns={"y": MARKUP_NAME})
    result = distopt.tune(
        frame, MARKUP_NAME, mongo=cluster_address, trials=2, validation=2, quiet=True
    )
    page = open_page("about:blank")
    page.set_content(result._repr_html_())
    expect(page.get_by_text(f"Predicting {MARKUP_NAME!r}")).to_be_visible()
    expect(page.get_by_text("'num_iterations'").first).to_be_visible()
    assert page.locator("img, a, script").count() == 0


def test_dashboard_preserves_ui_state_across_refreshes(cluster, table, open_page):
    flags = [
        "--target",
        "y",
        "--name",
        MARKUP_NAME,
        "--metric",
        f"{FAULTY_MODULE_PATH}:compute_brier_score",
    ]
    flags += ["--algo", "random", "--time", "1h", "--detach"]
    cluster.run("submit", table, *flags, *SINGLE_ROUND_FLAGS)
    page = open_page(wait_for_url(cluster.start("dashboard", "--port", 0)))
    page.get_by_role("link", name=MARKUP_NAME).click()
    expect(page.get_by_role("alert")).to_contain_text("distopt worker --trust-code")
    worker = cluster.start_worker("--trust-code", SLEEP_SECONDS="0.3")
    trial_table = get_card(page, "All trials")
    progress_chart = get_card(page, "Scores over time")
    expect(trial_table.locator(".pager")).to_be_visible()
    expect(page.get_by_role("status")).to_contain_text("left")

    def wait_for_more_trials():
        row_range = trial_table.locator(".pager span")
        expect(row_range).not_to_have_text(row_range.inner_text())

    progress_chart.scroll_into_view_if_needed()
    progress_chart.locator(".legend .traces", has_text="default LightGBM").click()
    expect(progress_chart.locator(".legend .traces[style*='0.5']")).to_have_count(1)
    box = progress_chart.locator(".nsewdrag").bounding_box()
    page.mouse.move(box["x"] + 100, box["y"] + 20)
    page.mouse.down()
    page.mouse.move(box["x"] + 500, box["y"] + 120, steps=3)
    page.mouse.up()
    plot = progress_chart.locator(".plot")
    zoomed_ranges = plot.evaluate(GET_AXIS_RANGES_JS)
    assert not any(is_autorange for is_autorange, _ in zoomed_ranges)
    point_count = plot.evaluate(GET_POINT_COUNT_JS)
    wait_until(lambda: plot.evaluate(GET_POINT_COUNT_JS) > point_count)
    assert plot.evaluate(GET_AXIS_RANGES_JS) == zoomed_ranges
    expect(progress_chart.locator(".legend .traces[style*='0.5']")).to_have_text("default LightGBM")

    view_selector = get_card(page, "Trials by parameter").get_by_role("combobox")
    view_selector.select_option("num_leaves")
    heading = trial_table.get_by_role("button", name="Trial", exact=True)
    heading.hover()
    page.mouse.down()
    with page.expect_response("**/content?*"):
        pass  # wait for a refresh between mouse down and mouse up
    page.mouse.up()
    heading.click()  # descending order: new trials push the last row off the page
    trial_table.locator("[aria-expanded]").last.click()
    trial_table.locator(".scroll").evaluate("(box) => box.scrollLeft = 150")
    trial_table.evaluate("(card) => card.scrollIntoView()")
    top = trial_table.bounding_box()["y"]
    expect(trial_table.locator("[aria-expanded]")).to_have_count(16)
    wait_for_more_trials()
    expect(trial_table.locator("[aria-sort=descending]")).to_have_text("Trial")
    expect(trial_table.get_by_role("button", expanded=True)).to_be_focused()
    expect(view_selector).to_have_value("num_leaves")
    assert trial_table.locator(".scroll").evaluate("(box) => box.scrollLeft") == 150
    assert trial_table.bounding_box()["y"] == pytest.approx(top, abs=2)

    trial_table.locator(".pager span").select_text()
    selected_text = page.evaluate("String(getSelection())")
    expect(trial_table).to_contain_text("Paused while text is selected")
    assert page.evaluate("String(getSelection())") == selected_text
    page.evaluate("getSelection().empty()")
    wait_for_more_trials()

    os.killpg(worker.pid, signal.SIGKILL)
    alert = page.get_by_role("alert")
    expect(alert).to_contain_text("1 worker stopped responding")
    expect(page.locator("nav")).to_contain_text("stalled")
    expect(alert).to_be_in_viewport()
    page.get_by_role("link", name="All jobs").click()
    expect(get_card(page, "Jobs").locator("tbody")).to_contain_text("stalled")
    cells = get_card(page, "Worker processes").locator("td")
    assert cells.all_inner_texts()[1:3] == ["not responding", ""]


def test_dashboard_compares_jobs_and_reports_a_restart_and_a_deleted_job(cluster, table, open_page):
    cluster.start_worker()
    for name, metric in (("a", "auc"), ("b", "binary_logloss"), ("c", "auc")):
        options = {"name": name, "metric": metric, "validation": 2, "quiet": True}
        distopt.tune(table, "y", mongo=cluster.address, trials=2, **options)
    port = find_free_port()
    dashboard = cluster.start("dashboard", "--port", port)
    dashboard_url = wait_for_url(dashboard)
    page = open_page(dashboard_url, viewport={"width": 1280, "height": 500})
    base_url = f"http://127.0.0.1:{port}/"
    for url, body, expected_status in (
        (base_url, None, 403),
        (f"{base_url}content?token=%C3%A9", None, 403),
        (dashboard_url, b"", 405),
    ):
        with pytest.raises(urllib.error.HTTPError, match=str(expected_status)) as error_info:
            urllib.request.urlopen(url, body)
        error_info.value.close()

    rows = get_card(page, "Jobs").locator("tbody tr")
    page.get_by_role("button", name="Score").click()
    expect(rows).to_contain_text(["higher is better", "higher is better", "lower is better"])
    expect(rows.last).to_contain_text("train.csv")
    expect(rows.last.get_by_role("link")).to_have_text(["b"])
    rows.first.get_by_role("link", name="with 1 job").click()
    expect(get_card(page, "Verdicts")).to_contain_text("that both have")

    page.get_by_role("link", name="a", exact=True).click()
    get_card(page, "All trials").scroll_into_view_if_needed()
    dashboard.kill()
    expect(page.get_by_role("alert")).to_contain_text("does not answer")
    expect(page.get_by_role("alert")).to_be_in_viewport()
    dashboard = cluster.start("dashboard", "--port", port)
    expect(page.get_by_role("alert")).to_contain_text("Open the new link")

    page.goto(f"{wait_for_url(dashboard)}&job=a")
    expect(get_card(page, "Result")).to_be_visible()
    cluster.run("delete", "a", "--yes")
    expect(page.locator("h1")).to_have_text("There is no job 'a'")
    expect(page.get_by_role("region")).to_have_count(0)
