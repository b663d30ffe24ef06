"""Drives the dashboard in a real Chromium."""

import contextlib
import json
import os
import re
import shutil

from axe_playwright_python.base import AxeResults
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import sync_playwright

DESKTOP = {"width": 1440, "height": 900}
TABLET = {"width": 768, "height": 1024}
WCAG_22_AA = ["wcag2a", "wcag2aa", "wcag21a", "wcag21aa", "wcag22aa", "best-practice"]
# True once the page at the current URL is rendered, with its charts, grids and dropdowns, and no callback is running.
IS_RENDERED = """() => {
    const hasAll = (parent, child) => [...document.querySelectorAll(parent)].every(item => item.querySelector(child));
    return document.documentElement.dataset.renderedUrl === location.pathname + location.search
        && !document.querySelector("._dash-loading-callback, [data-submitting]")
        && hasAll("main .chart", ".trace")
        && hasAll("main .grid", ".ag-header-cell")
        && hasAll("main .grid:not(.empty)", ".ag-cell")
        && hasAll("main .field", "input, textarea, .dash-options-list");
}"""
# Dash starts a callback asynchronously after the event that triggers it, so one idle frame proves nothing.
# A dcc.Graph is pending while it is redrawn, and for Plotly's 100 ms resize timer after its first, complete drawing.
_IS_STABLE = f"""() => {{
    const isIdle = ({IS_RENDERED})() && !document.querySelector(".dash-graph--pending");
    window.idleFrameCount = isIdle ? (window.idleFrameCount ?? 0) + 1 : 0;
    return window.idleFrameCount >= 4 && !(window.idleFrameCount = 0);
}}"""


@contextlib.contextmanager
def launch_chromium():
    """Launch TRAJECTA_CHROMIUM, else the Chromium on PATH, else Playwright's."""
    # The headless shell, which is Playwright's default too, has no browser interface and so uses less CPU.
    names = "chromium-headless-shell", "chromium", "chromium-browser", "google-chrome"
    on_path = filter(None, map(shutil.which, names))
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=os.environ.get("TRAJECTA_CHROMIUM") or next(on_path, None))


def wait_for_render(page):
    page.wait_for_function(_IS_STABLE)
    return page


def navigate_to(page, url):
    """Navigate client-side as a link does, which is faster than a page load."""
    page.evaluate("url => trajecta.navigate(url)", url)
    return wait_for_render(page)


def click_control(page, name, within=None):
    """Click the button or link called `name`, and wait for the result to render."""
    scope = within or page
    scope.get_by_role("button", name=name, exact=True).or_(scope.get_by_role("link", name=name, exact=True)).click()
    return wait_for_render(page)


def sign_in(page, name, password):
    page.get_by_label("Name").fill(name)
    page.get_by_label("Password").fill(password)
    return click_control(page, "Sign in")


def find_field(scope, label):
    """Return the first field in scope whose label is label, else the first whose label starts with it."""
    quoted = json.dumps(label, ensure_ascii=False)
    exact = scope.locator(f".field[data-label={quoted}]")
    return (exact if exact.count() else scope.locator(f".field[data-label^={quoted}]")).first


def _choose_option(field, option):
    if field.locator(".dash-dropdown").count():
        field.locator(".dash-dropdown").click()
        if field.locator(".dash-dropdown-search").count():
            field.locator(".dash-dropdown-search").fill(option)
    field.locator(".dash-options-list").get_by_text(option, exact=True).first.click()


def select_option(page, label, option, within=None):
    """Choose option in the dropdown, radio items or checklist called label, and wait for the result to render."""
    _choose_option(find_field(within or page.locator("main"), label), option)
    return wait_for_render(page)


def fill_fields(page, values, within=None):
    """Set the fields labelled by the keys of values: to a text, an option's label, or a bool for a checkbox."""
    for label, value in values.items():
        field = find_field(within or page.locator("main"), label)
        if isinstance(value, bool):
            field.get_by_role("checkbox").set_checked(value)
        elif field.evaluate("field => field.matches('label')"):
            field.locator("input, textarea").fill(value)
        else:
            select_option(page, label, value, within)
    return page


def get_field_value(page, label, within=None):
    """Return the text of a text field, or the label of a dropdown's selected option."""
    field = find_field(within or page.locator("main"), label)
    dropdown = field.locator(".dash-dropdown")
    return dropdown.inner_text() if dropdown.count() else field.locator("input, textarea").input_value()


def get_table_rows(page, label):
    """Return the text of each cell of the table or grid called label, by row, without the header."""
    rows = page.get_by_role("group", name=label, exact=True).locator("tbody tr, .ag-row")
    return rows.evaluate_all("rows => rows.map(row => [...row.children].map(cell => cell.innerText.trim()))")


def find_accessibility_violations(page):
    """Return axe's report of the page's WCAG 2.2 AA violations, or "" if it has none."""
    # Axe.run would inject the 0.5 MB script on every call, and serialize the rules that passed too.
    if not page.evaluate("'axe' in window"):
        page.evaluate(Axe().axe_script)
    options = {"runOnly": WCAG_22_AA, "resultTypes": ["violations"]}
    violations = page.evaluate("async options => (await axe.run(options)).violations", options)
    return AxeResults({"violations": violations}).generate_report() if violations else ""


def count_printed_pages(page, paper_format="A4"):
    return len(re.findall(rb"/Type\s*/Page\b", page.pdf(format=paper_format)))


def get_trace_values(page, name):
    """Return the y values of the trace `name` in the rendered chart's top panel."""
    traces = page.locator("main .js-plotly-plot").first.evaluate("plot => plot.data")
    return [y for trace in traces if trace.get("name") == name and trace.get("yaxis", "y") == "y" for y in trace["y"]]
