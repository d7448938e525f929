"""Headless Chromium, logged in to the live Airflow. A test module names this one in its `pytest_plugins`."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.airflow_home import IS_AIRFLOW_2

# Playwright already turns off background networking, updates and sync.
FLAGS = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
PATIENCE_MS = 90_000


def launch(playwright):
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    assert path, "chromium is not on the PATH"
    expect.set_options(timeout=PATIENCE_MS)
    return playwright.chromium.launch(executable_path=path, args=FLAGS)


def log_in(browser, url, user, **options):
    """A window in which `user` has been through Airflow's login form."""
    context = browser.new_context(**{"base_url": url, "viewport": {"width": 1600, "height": 1000}, **options})
    context.set_default_timeout(PATIENCE_MS)
    page = context.new_page()
    page.goto(f"{url}/login/" if IS_AIRFLOW_2 else f"{url}/auth/login")
    page.locator("input[name=username]").fill(user)
    page.locator("input[name=password]").fill(f"{user}-password")
    page.locator("[type=submit]").click()
    page.wait_for_url(lambda address: "/login" not in address, wait_until="commit")
    return page


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright, launch(playwright) as chromium:
        yield chromium


@pytest.fixture(scope="module")
def admin(browser, airflow):
    return log_in(browser, airflow.url, "admin")


@pytest.fixture(scope="module")
def viewer(browser, airflow):
    return log_in(browser, airflow.url, "viewer")
