"""One Chromium for all the tests of pages. Ask for the fixture `browser`."""

import json
import os
import shutil
import time
from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest

FLAGS = ["headless", "disable-gpu", "disable-quic", "no-first-run", "disable-background-networking"]
FLAGS += ["disable-component-update", "disable-sync", "mute-audio"]
# Names that would break a page that took them for markup, a template or an object's keys.
ODD_NAMES = [
    '</script><b class="marked">x</b>',
    "$\\frac{$ {{ 1 }} <!-- &amp;",
    "手势 مرحبا",
    "__proto__",
    "items",
]


# Only a test that fails waits this long. The page's workers give way to all else on a busy machine.
PATIENCE_SECONDS = 600


def until(probe, what="the condition"):
    """Return what `probe` returns, as soon as that is true. A long wait asks less often."""
    began = time.monotonic()
    while not (found := probe()):
        waited = time.monotonic() - began
        assert waited < PATIENCE_SECONDS, f"never true: {what}"
        time.sleep(min(0.03 + waited / 50, 0.5))
    return found


class Browser:
    """What a user can do with a page. `driver` is Selenium's.

    Attributes:
        expected: Parts of the console messages that this test provokes, such as "409 (Conflict)".
    """

    def __init__(self, driver):
        self.driver, self.expected, self._origins = driver, [], set()

    def open(self, page):
        """Load a path or an address."""
        url = page if isinstance(page, str) else page.as_uri()
        self._origins.add(urlsplit(url)[:2])
        self.driver.get(url)

    def emulate(self, *, width=1280, height=900, dark=False, forced_colours=False):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        media = {"prefers-color-scheme": "dark" if dark else "light"}
        media["forced-colors"] = "active" if forced_colours else "none"
        features = [{"name": name, "value": value} for name, value in media.items()]
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
        self.driver.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})

    def find(self, selector):
        return self.driver.find_element("css selector", selector)

    def find_all(self, selector):
        return self.driver.find_elements("css selector", selector)

    def texts(self, selector):
        return self.value("[...document.querySelectorAll(arguments[0])].map((e) => e.textContent)", selector)

    def value(self, expression, *arguments):
        """Return a JavaScript expression's value, or what its promise gives."""
        return self.driver.execute_script(f"return {expression}", *arguments)

    def wait(self, expression):
        """Return a JavaScript expression's value as soon as it is true."""
        return until(lambda: self.value(expression), expression)

    def actions(self):
        """Start a chain of mouse and keyboard actions, which do not wait between steps."""
        from selenium.webdriver import ActionChains

        return ActionChains(self.driver, duration=0)

    def click_timeline(self, canvas, seconds, lane):
        """Click a time in one lane of a timeline's canvas."""
        canvas_js = "(arguments[0].scrollIntoView({block: 'nearest'}), arguments[0].timeline)"
        point = self.value(f"{canvas_js}.pointOf(arguments[1], arguments[2])", canvas, seconds, lane)
        actions = self.actions()
        actions.w3c_actions.pointer_action.move_to_location(round(point["x"]), round(point["y"])).click()
        actions.perform()

    def press(self, *keys):
        """Type into whatever has the focus. A key is text, or one of Selenium's names, such as ARROW_LEFT."""
        from selenium.webdriver import Keys

        self.actions().send_keys(
            *(getattr(Keys, key) if key in vars(Keys) else key for key in keys)
        ).perform()

    def check(self):
        """Fail if a page has logged anything, asked another origin, or made an element out of a name."""
        logged = [entry["message"] for entry in self.driver.get_log("browser")]
        assert [each for each in logged if not any(part in each for part in self.expected)] == []
        events = [json.loads(entry["message"])["message"] for entry in self.driver.get_log("performance")]
        sent = [each["params"] for each in events if each["method"] == "Network.requestWillBeSent"]
        asked = {urlsplit(each["request"]["url"])[:2] for each in sent}
        assert asked - {("data", ""), ("blob", "")} <= self._origins
        assert not self.find_all(".marked")
        assert self.value("[...document.images].every((image) => image.naturalWidth || !image.complete)")

    def clear(self):
        """Leave the page, and forget what it did."""
        self.driver.get("about:blank")
        self.driver.get_log("browser"), self.driver.get_log("performance")


@contextmanager
def start_chromium():
    webdriver = pytest.importorskip("selenium.webdriver")
    binary, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (binary and driver):
        pytest.skip("needs chromium and chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = binary
    for flag in FLAGS + ["no-sandbox"] * (os.name == "posix" and os.geteuid() == 0):
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as started:
        Browser(started).clear()
        yield started


@pytest.fixture(scope="session")
def chromium():
    with start_chromium() as driver:
        yield driver


@pytest.fixture
def browser(chromium):
    """A `Browser` of 1280 × 900 pixels, which is checked when the test ends."""
    found = Browser(chromium)
    found.emulate()
    yield found
    try:
        found.check()
    finally:
        found.clear()
