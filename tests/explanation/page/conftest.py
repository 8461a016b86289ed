"""Headless Chromium and Firefox, and a page as its user sees it."""

import os
import shutil
from contextlib import suppress

import pytest

import shapewright as sw

with suppress(ImportError):  # the tests are then skipped
    from selenium import webdriver

CHROMIUM_FLAGS = [
    "--headless=new",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-sync",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND",
]
FIREFOX_PREFERENCES = {
    "network.dns.disabled": True,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "network.trr.mode": 5,
    "app.normandy.enabled": False,
    "dom.push.connection.enabled": False,
}
WINDOW = 1560, 940


def _found(browsers, driver):
    """With both paths given, selenium looks for nothing and downloads nothing."""
    paths = next(filter(None, map(shutil.which, browsers)), None), shutil.which(driver)
    if not all(paths):
        pytest.skip(f"needs {browsers[0]} and {driver}")
    return paths


def chromium():
    options = webdriver.ChromeOptions()
    options.binary_location, driver = _found(
        ["chromium", "chromium-browser", "google-chrome"], "chromedriver"
    )
    for flag in CHROMIUM_FLAGS:
        options.add_argument(flag)
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        options.add_argument("--no-sandbox")  # Chromium does not start as root without it
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    return webdriver.Chrome(options, webdriver.ChromeService(driver))


def firefox():
    options = webdriver.FirefoxOptions()
    options.binary_location, driver = _found(["firefox-esr", "firefox"], "geckodriver")
    options.add_argument("-headless")
    for name, value in FIREFOX_PREFERENCES.items():
        options.set_preference(name, value)
    return webdriver.Firefox(options, webdriver.FirefoxService(driver))


class Page:
    def __init__(self, browser, path):
        self.browser, self.script = browser, browser.execute_script
        browser.get(path.as_uri())
        self.script("window.errors = []; addEventListener('error', e => errors.push(e.message))")
        assert self.texts("#verdict .card"), "the page did not start"

    def each(self, selector, expression):
        return self.script(
            f"return [...document.querySelectorAll(arguments[0])].map(e => {expression})", selector
        )

    def texts(self, selector):
        return self.each(selector, "e.textContent")

    def text(self, selector):
        (text,) = self.texts(selector)
        return text

    def boxes(self, selector):
        """The place of each element in the window."""
        return self.each(selector, "e.getBoundingClientRect().toJSON()")

    def edges(self):
        """The titles of the boxes that each drawn line begins and ends at."""
        touched = """[0, e.getTotalLength()].map((length) => {
            const { x, y } = e.getPointAtLength(length);
            const touches = (b) => Math.abs(x - b.offsetLeft - b.offsetWidth / 2) < b.offsetWidth / 2
                && Math.abs(y - b.offsetTop - b.offsetHeight / 2) < b.offsetHeight / 2 + 2;
            return [...document.querySelectorAll(".box")].find(touches)?.title;
        })"""
        return self.each("path", touched)

    def click(self, selector):
        self.browser.find_element("css selector", selector).click()

    def type(self, selector, text):
        field = self.browser.find_element("css selector", selector)
        field.send_keys(webdriver.Keys.CONTROL, "a")
        field.send_keys(webdriver.Keys.DELETE, str(text))

    def set(self, **sizes):
        for name, size in sizes.items():
            self.type(f'input[data-dim="{name}"]', size)

    def press(self, *keys):
        webdriver.ActionChains(self.browser).send_keys(*keys).perform()

    def has_focus(self, selector):
        return self.script("return document.activeElement.matches(arguments[0])", selector)

    def output(self):
        return [int(size) for size in self.texts("#outputs .chip")]


@pytest.fixture(scope="session", params=["chromium", "firefox"])
def browser(request):
    with {"chromium": chromium, "firefox": firefox}[request.param]() as driver:
        driver.set_window_size(*WINDOW)
        yield driver


@pytest.fixture
def opened(browser, tmp_path):
    """Opens a model's page as a file. No page may raise an error, or load anything."""

    def open_page(source, inputs=None, **dims):
        sw.explain(source, inputs, dims=dims).save_html(tmp_path / "page.html")
        return Page(browser, tmp_path / "page.html")

    yield open_page
    assert browser.execute_script("return window.errors") == []
    assert browser.execute_script("return performance.getEntriesByType('resource').length") == 0
    if browser.name == "chrome":
        assert browser.get_log("browser") == []
