"""One server and one Chromium for all browser tests. Each test uses distinct patient ids."""

import contextlib
import functools
import os

import pytest
from playwright.sync_api import expect

from harness.browser import DESKTOP, find_accessibility_violations, launch_chromium, sign_in, wait_for_render
from harness.service import issue_token, run_server
from trajecta.auth.roles import Role
from trajecta.auth.service import add_user
from trajecta.core.settings import Settings
from trajecta.db.database import open_database

TIMEOUT_MS = int(os.environ.get("TRAJECTA_TEST_TIMEOUT_MS", 60_000))

expect.set_options(timeout=TIMEOUT_MS)


@pytest.fixture(scope="package")
def password():
    return "a password for tests"


@pytest.fixture(scope="package")
def clinic_settings(tmp_path_factory):
    """New data trigger no fit, so a forecast changes only when a test changes it."""
    return Settings(
        data_dir=tmp_path_factory.mktemp("browser") / "data",
        fit_quiet_seconds=3600,
        fit_paper_model=False,
        backtest_by_itself=False,
    )


@pytest.fixture(scope="package")
def admin_token(clinic_settings, password):
    """Also adds a user named after each role."""
    database = open_database(clinic_settings)
    for role in Role:
        add_user(database, role.value, role, password)
    token = issue_token(database, "admin")
    database.close()
    return token


@pytest.fixture(scope="package")
def server(clinic_settings, admin_token):
    with run_server(clinic_settings) as instance:
        yield instance


@pytest.fixture(scope="package")
def api(server, admin_token):
    with server.create_client(admin_token) as client:
        yield client


@pytest.fixture(scope="package")
def browser():
    with launch_chromium() as launched:
        yield launched


@contextlib.contextmanager
def open_monitored_page(browser, url, errors):
    with browser.new_context(base_url=url, viewport=DESKTOP) as context:
        page = context.new_page()
        page.set_default_timeout(TIMEOUT_MS)
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on("console", lambda message: "Content Security Policy" in message.text and errors.append(message.text))
        page.on(
            "request", lambda request: request.url.removeprefix("blob:").startswith(url) or errors.append(request.url)
        )
        yield page


@pytest.fixture
def open_page(browser, server, password):
    """Return a function that opens `path` in a new browser context, signed in as `role` unless that is None.

    The test fails if a page raises an error, violates the content security policy or requests another host.
    """
    errors = []
    with contextlib.ExitStack() as pages:

        def open_signed_in(role, path="/", base_url=server.url):
            page = pages.enter_context(open_monitored_page(browser, base_url, errors))
            page.goto(path)
            return sign_in(wait_for_render(page), role, password) if role else wait_for_render(page)

        yield open_signed_in
    assert errors == []


@pytest.fixture(scope="package")
def use_shared_page(browser, server, password):
    """Return a fixture's generator for a role's page. Tests share it, since loading Dash and Plotly takes seconds."""
    errors = []
    with contextlib.ExitStack() as pages:

        @functools.cache
        def open_signed_in(role):
            page = pages.enter_context(open_monitored_page(browser, server.url, errors))
            page.goto("/account")
            return sign_in(wait_for_render(page), role, password)

        def use_page(role):
            page = open_signed_in(role)
            if not page.evaluate("'trajecta' in window"):  # a test that failed may have left the dashboard
                page.goto("/")
                wait_for_render(page)
            errors.clear()
            page.set_viewport_size(DESKTOP)
            yield page
            assert errors == []

        yield use_page


@pytest.fixture
def page(use_shared_page):
    yield from use_shared_page("admin")


@pytest.fixture(scope="package")
def assert_accessible():
    def check_page(page):
        report = find_accessibility_violations(page)
        assert not report, report

    return check_page
