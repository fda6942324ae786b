"""Works the labelling page as a user does, with the keyboard and the mouse."""

from kinesic.data.types import Segment
from tests.browser import until

TIMELINE = "document.querySelector('canvas').timeline"
LABELS, PROPOSALS = 0, 1


class LabelPage:
    """The page at `url`, in a `Browser`. Each action returns once the page has finished it."""

    def __init__(self, browser, url, id=None):
        self.browser = browser
        browser.open(url + (f"#{id}" if id else ""))
        self.wait_until_open(id)

    def wait_until_open(self, id=None, *, video=False):
        until(lambda: id in (None, self.text("#title")), f"{id} is open")
        self.browser.wait(f"document.querySelector('canvas') && {TIMELINE}.lanes.length > 1")
        self.settle()
        if video:
            self.browser.wait("document.getElementById('time').textContent.includes('frame')")

    def wait_for_proposals(self):
        """Wait until the page shows proposals from a model that has learnt every edit so far."""
        change = self.state()["change"]
        self.browser.wait(f"document.getElementById('lanes').dataset.change >= {change}")

    def wait_until_idle(self):
        """Wait until no work is left, and the page has its results."""

        def is_idle():
            state = self.state()
            shown = self.browser.value("document.getElementById('lanes').dataset.proposed")
            return all(each["share"] is None for each in state["workers"]) and shown == str(state["proposed"])

        until(is_idle, "the workers are idle")

    def seconds_of(self, pixels):
        start, end = self.browser.value(f"{TIMELINE}.view")
        return pixels * (end - start) / self.browser.value(f"{TIMELINE}.canvas.clientWidth")

    def settle(self):
        self.browser.wait("document.getElementById('saved').textContent !== 'Working…'")

    def state(self):
        return self.browser.value("fetch('api/state?id=' + location.hash.slice(1)).then((r) => r.json())")

    def text(self, selector):
        return self.browser.texts(selector)[0]

    def labels(self, lane=LABELS, tier=""):
        """Return what a lane shows."""
        pieces = self.browser.value(
            f"{TIMELINE}.lanes[{self._lane(tier, lane)}].segments.map((s) => s.source)"
        )
        return [Segment(each["start"], each["end"], each["label"]) for each in pieces]

    def proposals(self, tier=""):
        return self.labels(PROPOSALS, tier)

    def press(self, *keys):
        self.browser.press(*keys)
        self.settle()

    def press_with(self, modifier, key):
        from selenium.webdriver import Keys

        held = getattr(Keys, modifier)
        self.browser.actions().key_down(held).send_keys(getattr(Keys, key, key)).key_up(held).perform()
        self.settle()

    def drag(self, start, end=None, *, lane=LABELS, tier="", nudge=0):
        """Drag between two times of a lane, or click at one. It starts `nudge` pixels to the right."""
        index = self._lane(tier, lane)
        first, last = (self.browser.value(f"{TIMELINE}.pointOf({t}, {index})") for t in (start, end or start))
        first["x"] += nudge
        steps = [
            ("mousePressed", first),
            *[("mouseMoved", last)] * (end is not None),
            ("mouseReleased", last),
        ]
        for kind, point in steps:
            event = {"type": kind, "button": "left", "buttons": int(kind != "mouseReleased"), "clickCount": 1}
            self.browser.driver.execute_cdp_cmd("Input.dispatchMouseEvent", event | point)
        self.settle()

    def _lane(self, tier, lane):
        return self.browser.value(f"{TIMELINE}.lanes.findIndex((l) => l.tier === arguments[0])", tier) + lane
